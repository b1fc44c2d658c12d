//! Carries out a person's request to replace, refresh or destroy.
//!
//! Its run plans the baseline, or without one the newest inputs, and never sets a baseline. It is not
//! planned again while it waits for approval, and is applied at most once, whatever comes of that.

use jiff::Timestamp;
use tracing::Instrument;

use super::look::{Failure, Look, Planned};
use super::prepare::Preparation;
use super::record::{conclusion, notes};
use super::{Finding, Halt, Job, Reconciliation};
use crate::controller::inputs::Baseline;
use crate::controller::policy::{Asked, Decision, Deferral, some_of};
use crate::controller::{causes, digest};
use crate::engine::plan::{Goal, Plan, PlanOptions};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::InstanceAddr;
use crate::store::{Basis, OpenRequest, Request, RequestKind, RunId, RunStatus, StackStatus};

const CHANGED: &str = "the plan changed after an approval";

/// A request that stays open, for the stack's status to tell of.
pub struct Waiting {
    status: StackStatus,
    reason: String,
}

/// What becomes of a request's plan.
#[derive(Debug, PartialEq)]
enum Course {
    Apply,
    Ask(String),
    /// It stays `planning`, and is planned again once the obstacle is gone.
    Wait(Deferral),
    /// The request ends with a plan that is only shown.
    Show(String),
}

impl Waiting {
    fn for_approval(run: RunId, kind: RequestKind) -> Self {
        let reason = format!("run {run}, a request to {}, waits for approval", kind.verb());
        Self { status: StackStatus::AwaitingApproval, reason }
    }

    pub fn add_to(self, finding: Finding) -> Finding {
        finding.requested(self.status, self.reason)
    }
}

/// A refresh must see drift before that is corrected, and what is approved must not be changed by
/// other work first. Any other request follows that work, so that it plans the newest commit.
pub fn goes_first(open: &OpenRequest) -> bool {
    open.approved_by.is_some() || open.request.kind == RequestKind::RefreshOnly
}

impl Reconciliation<'_> {
    /// `found` is the stack's status if this reconciliation has found it already. After an apply all
    /// that was read of the stack is out of date, so this halts, and the stack is due again at once.
    pub(super) async fn serve(
        &mut self,
        open: &OpenRequest,
        found: Option<StackStatus>,
    ) -> Result<Option<Waiting>, Halt> {
        if open.status == RunStatus::AwaitingApproval {
            return Ok(Some(Waiting::for_approval(open.run, open.request.kind)));
        }
        if let Some(digest) = &open.digest
            && let Some(deferral) = self.job.standstill().await?
        {
            return self.defer(open.run, open, digest, deferral).await;
        }
        self.job.hurry.cancel();
        let (span, cancellation) =
            (self.span(Some(open.run)), self.job.cancellation(Some(open.run)));
        let look = tokio::select! {
            look = self.plan_request(open).instrument(span.clone()) => look?,
            _ = cancellation => return Err(Halt::Stopped),
        };
        // Quick checks must not repeat this plan.
        self.sample = None;
        match look {
            Ok(planned) => self.follow(open, &planned, found).instrument(span).await,
            Err(failure) => self.give_up(open, &failure).instrument(span).await.map(|()| None),
        }
    }

    async fn plan_request(&mut self, open: &OpenRequest) -> Result<Look, Halt> {
        let prepared = match self.prepare_for_request().await? {
            Ok(prepared) => prepared,
            Err(failure) => return Ok(Err(failure)),
        };
        let (commit, inputs_digest) =
            (prepared.what.inputs.commit.clone(), prepared.inputs_digest.clone());
        let approved_time = open.plan_timestamp.filter(|_| open.approved_by.is_some());
        let usual = self.options(
            Basis::Baseline,
            &prepared,
            approved_time.map_or(Timestamp::now(), |it| it.0),
        );
        let look = match options_for(&open.request, usual) {
            Ok(options) => self.plan(prepared, options).await?,
            Err(error) => Err(Failure::new(Some(commit), Some(inputs_digest), error.into())),
        };
        Ok(look.and_then(|planned| match shortcomings(&planned.plan).or(()) {
            Ok(()) => Ok(planned),
            Err(errors) => {
                let Planned { what, inputs_digest, .. } = *planned;
                Err(Failure::new(Some(what.inputs.commit), Some(inputs_digest), errors))
            }
        }))
    }

    async fn prepare_for_request(&mut self) -> Result<Preparation, Halt> {
        match self.job.lease.baseline::<Baseline>().await? {
            Some(baseline) => self.prepare(baseline.inputs.clone(), Some(&baseline)).await,
            None => self.prepare_wanted().await,
        }
    }

    async fn follow(
        &mut self,
        open: &OpenRequest,
        planned: &Planned,
        found: Option<StackStatus>,
    ) -> Result<Option<Waiting>, Halt> {
        let (lease, kind) = (&self.job.lease, open.request.kind);
        let is_approved =
            open.approved_by.is_some() && open.digest.as_ref() == Some(&planned.digest);
        let has_changed = open.approved_by.is_some() && !is_approved;
        let mut run = open.run;
        if has_changed {
            let Some(new) = lease.renew_request(open, &notes(Some(CHANGED.into()), [])).await?
            else {
                return Ok(None);
            };
            run = new;
        }
        if !is_approved {
            let commit = Some(&planned.what.inputs.commit);
            lease.aim_request(run, commit, Some(&planned.inputs_digest)).await?;
            self.save_plan(run, planned).await?;
        }
        if kind == RequestKind::RefreshOnly && planned.plan.is_empty() {
            self.leave(run, RunStatus::NoChanges, None, planned).await?;
            return Ok(None);
        }

        let decision = self.decide_request(kind, planned, found).await?;
        match course(decision, is_approved, has_changed || open.asks_again) {
            Course::Show(reason) => {
                self.leave(run, RunStatus::Planned, Some(reason), planned).await?;
                Ok(None)
            }
            Course::Ask(reason) => {
                self.leave(run, RunStatus::AwaitingApproval, Some(reason), planned).await?;
                Ok(Some(Waiting::for_approval(run, kind)))
            }
            Course::Wait(deferral) => self.defer(run, open, &planned.digest, deferral).await,
            Course::Apply => self.apply_request(open, planned).await.map(|()| None),
        }
    }

    async fn decide_request(
        &mut self,
        kind: RequestKind,
        planned: &Planned,
        found: Option<StackStatus>,
    ) -> Result<Decision, Halt> {
        let mut facts = self.facts_of_plan(Basis::NewInputs, planned).await?;
        let Job { setup, stack, .. } = self.job;
        facts.asked = Some(match kind {
            RequestKind::Replace => Asked::Replace { in_sync: found == Some(StackStatus::InSync) },
            RequestKind::RefreshOnly => Asked::Refresh {
                protected_gone: causes::protected_gone(&planned.plan, &stack.protect),
            },
            RequestKind::Destroy => {
                let consumers = setup.settings.consumers(&stack.name);
                Asked::Destroy { consumers: consumers.into_iter().map(Into::into).collect() }
            }
        });
        self.decide(&mut facts, planned).await
    }

    async fn apply_request(&mut self, open: &OpenRequest, planned: &Planned) -> Result<(), Halt> {
        let (job, run, kind) = (self.job, open.run, open.request.kind);
        if kind == RequestKind::RefreshOnly {
            // Once the state has it, drift can no longer be told from new input. So it is recorded
            // first, and goes on being left to the `drift` policy.
            let look = match self.prepare_for_request().await? {
                Ok(prepared) => {
                    let options = self.options(Basis::Baseline, &prepared, Timestamp::now());
                    self.plan(prepared, options).await?
                }
                Err(failure) => Err(failure),
            };
            self.sample = None;
            match look {
                Ok(usual) => self.measure(&usual).await?,
                Err(failure) => return self.give_up(open, &failure).await,
            }
        }
        let has_begun = match (kind, &open.approved_by) {
            _ if job.is_outdated() => false,
            (RequestKind::Destroy, Some(by)) => job.lease.begin_destroy(run, by).await?,
            (RequestKind::Destroy, None) => false,
            _ => job.lease.begin_apply(run).await?,
        };
        if !has_begun {
            return Err(Halt::Stopped);
        }
        let outputs_change = planned.changes_outputs();
        let commit = &planned.what.inputs.commit.id;
        match kind {
            RequestKind::Destroy => job.waive_after_apply().await?,
            RequestKind::RefreshOnly if !outputs_change => {}
            _ => job.owe_after_apply(run, commit, true).await?,
        }

        let attempt = self.attempt(Basis::Baseline, planned, run, true).await?;
        let status = match &attempt.notes.reason {
            None => RunStatus::Applied,
            Some(_) => RunStatus::Failed,
        };
        job.lease.conclude(run, &attempt.conclusion(status, planned)).await?;
        tracing::info!(%kind, %status, reason = attempt.notes.reason, "a request has ended");
        if outputs_change {
            job.tell_consumers().await?;
        }
        job.controller.wake(&job.stack.name);
        Err(Halt::Stopped)
    }

    async fn defer(
        &mut self,
        run: RunId,
        open: &OpenRequest,
        digest: &[u8],
        deferral: Deferral,
    ) -> Result<Option<Waiting>, Halt> {
        self.recheck.not_after(deferral.until);
        let verb = open.request.kind.verb();
        let reason = format!("{}; run {run}, a request to {verb}, waits for that", deferral.reason);
        let notes = notes(Some(deferral.reason), []);
        self.job.lease.conclude(run, &conclusion(RunStatus::Planning, digest, &notes)).await?;
        Ok(Some(Waiting { status: StackStatus::OutOfSync, reason }))
    }

    async fn leave(
        &self,
        run: RunId,
        status: RunStatus,
        reason: Option<String>,
        planned: &Planned,
    ) -> Result<(), Halt> {
        tracing::info!(%status, reason, "not applying");
        let notes = notes(reason, planned.shown.warnings.iter());
        Ok(self.job.lease.conclude(run, &conclusion(status, &planned.digest, &notes)).await?)
    }

    /// A request that cannot be planned is over, so that it never comes true long after it was made.
    async fn give_up(&self, open: &OpenRequest, failure: &Failure) -> Result<(), Halt> {
        let (lease, errors) = (&self.job.lease, &failure.errors);
        let inputs_digest = failure.inputs_digest.as_deref();
        if open.digest.is_none() {
            lease.aim_request(open.run, failure.commit.as_ref(), inputs_digest).await?;
        }
        let digest = digest::of_failure(self.job.controller.store.cipher(), inputs_digest, errors);
        let notes = notes(Some(errors.to_string()), errors.iter());
        tracing::error!(reason = notes.reason, "cannot plan a request");
        Ok(lease.conclude(open.run, &conclusion(RunStatus::Failed, &digest, &notes)).await?)
    }
}

fn options_for(request: &Request, usual: PlanOptions) -> Result<PlanOptions, Diagnostic> {
    let replace = request.replace.iter().map(|text| text.parse::<InstanceAddr>());
    let replace = replace.collect::<Result<_, _>>().map_err(Diagnostic::error)?;
    let goal = match request.kind {
        RequestKind::Replace => usual.goal,
        RequestKind::RefreshOnly => Goal::RefreshOnly,
        RequestKind::Destroy => Goal::Destroy,
    };
    Ok(PlanOptions { goal, replace, ..usual })
}

/// Why the plan would do less than was asked.
fn shortcomings(plan: &Plan) -> Diagnostics {
    if !plan.held.is_empty() {
        let held: Vec<_> = plan.held.iter().map(|it| it.instance.to_string()).collect();
        let held = some_of(&held);
        return Diagnostic::error(format!("resolve the interrupted creation of {held} first"))
            .into();
    }
    // An object that has disappeared is made anew, which is all that is left of replacing it.
    let is_left = |addr: &&InstanceAddr| {
        plan.change(&addr.current()).is_none_or(|change| !change.action.creates())
    };
    let refuse = |addr| {
        Diagnostic::error(format!("the configuration has no {addr}, so it cannot be replaced"))
    };
    plan.options.replace.iter().filter(is_left).map(refuse).collect()
}

/// `is_approved` means that a person has approved exactly this plan, and `asks_again` that an
/// approval was for another.
fn course(decision: Decision, is_approved: bool, asks_again: bool) -> Course {
    let (deferral, ask) = match decision {
        Decision::Show(reason) | Decision::Deny(reason) => return Course::Show(reason),
        Decision::Defer(deferral, ask) => (Some(deferral), ask),
        Decision::Ask(reason) => (None, Some(reason)),
        Decision::Apply => (None, None),
    };
    if is_approved || (ask.is_none() && !asks_again) {
        return deferral.map_or(Course::Apply, Course::Wait);
    }
    let reasons = [deferral.map(|it| it.reason), asks_again.then(|| CHANGED.into()), ask];
    Course::Ask(Vec::from_iter(reasons.into_iter().flatten()).join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_lifts_only_the_need_for_one_and_only_for_its_own_plan() {
        let later = || Deferral { reason: "later".into(), until: None };
        let (ask, asks) = (|| Decision::Ask("why".into()), |why: &str| Course::Ask(why.into()));
        let cases = [
            (Decision::Apply, false, false, Course::Apply),
            (Decision::Apply, false, true, asks(CHANGED)),
            (ask(), false, false, asks("why")),
            (ask(), true, true, Course::Apply),
            (Decision::Defer(later(), None), false, false, Course::Wait(later())),
            (Decision::Defer(later(), Some("why".into())), false, false, asks("later; why")),
            (Decision::Defer(later(), Some("why".into())), true, false, Course::Wait(later())),
            (Decision::Deny("no".into()), true, false, Course::Show("no".into())),
            (Decision::Show("never".into()), true, false, Course::Show("never".into())),
        ];
        for (decision, is_approved, asks_again, expected) in cases {
            assert_eq!(course(decision.clone(), is_approved, asks_again), expected, "{decision:?}");
        }
    }
}
