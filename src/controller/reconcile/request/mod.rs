//! Carries out a person's request to replace, refresh or destroy.
//!
//! Its run plans the baseline, or without one the newest inputs, and never sets a baseline. It is not
//! planned again while it waits for approval, and is applied at most once, whatever comes of that.

mod course;
mod plan;

use jiff::Timestamp;
use tracing::Instrument;

use self::course::{Course, course};
use super::planning::{Failure, Planned};
use super::record::{conclusion, notes};
use super::{Abort, Reconciliation};
use crate::controller::digest;
use crate::controller::policy::Deferral;
use crate::store::{
    Basis, Cause, Condition, ConditionType, OpenRequest, Request, RequestKind, RunId, RunPhase,
    StackStatus, describe, some_of,
};

/// The conditions that a request which stays open gives its stack.
type Waiting = Vec<Condition>;

fn waiting_for_approval(run: RunId, kind: RequestKind) -> Waiting {
    let cause = Cause::RequestNeedsApproval { run, kind };
    vec![Condition::new(ConditionType::AwaitingApproval, &cause)]
}

/// A refresh must see drift before that is corrected, and what is approved must not be changed by
/// other work first. Any other request follows that work, so that it plans the newest commit.
pub fn goes_first(open: &OpenRequest) -> bool {
    open.approved_by.is_some() || open.request.kind == RequestKind::RefreshOnly
}

impl Reconciliation<'_> {
    /// `found` is the stack's status if this reconciliation has found it already. After an apply all
    /// that was read of the stack is out of date, so this aborts, and the stack is due again at once.
    pub(super) async fn serve(
        &mut self,
        open: &OpenRequest,
        found: Option<StackStatus>,
    ) -> Result<Waiting, Abort> {
        if open.phase == RunPhase::AwaitingApproval {
            return Ok(waiting_for_approval(open.run, open.request.kind));
        }
        let Some(request) = self.still_to_do(open).await? else { return Ok(Vec::new()) };
        if let Some(digest) = &open.digest
            && let Some(deferral) = self.job.standstill().await?
        {
            return self.defer(open, digest, deferral).await;
        }
        self.job.urgent.cancel();
        let (span, cancellation) =
            (self.span(Some(open.run)), self.job.cancellation(Some(open.run)));
        let approved_time = open.plan_timestamp.filter(|_| open.approved_by.is_some());
        let timestamp = approved_time.map_or(Timestamp::now(), |time| time.0);
        let plan_result = tokio::select! {
            plan_result = self.plan_request(&request, timestamp).instrument(span.clone()) => plan_result?,
            _ = cancellation => return Err(Abort::Stopped),
        };
        match plan_result {
            Ok(planned) => self.follow(open, &planned, found).instrument(span).await,
            Err(failure) => {
                self.give_up(open, &failure).instrument(span).await.map(|()| Vec::new())
            }
        }
    }

    /// A commit, a correction or a retry may have made an object anew while the request waited, and
    /// it must not be replaced a second time. If that leaves nothing, this ends the run.
    async fn still_to_do(&self, open: &OpenRequest) -> Result<Option<Request>, Abort> {
        let (lease, mut request) = (&self.job.lease, open.request.clone());
        if request.kind != RequestKind::Replace {
            return Ok(Some(request));
        }
        let new = lease.created_since_request(open.run).await?;
        request.replace.retain(|address| !new.contains(address));
        if !request.replace.is_empty() {
            return Ok(Some(request));
        }
        let reason = format!("another run has made {} anew since the request", some_of(&new));
        self.span(Some(open.run)).in_scope(|| tracing::info!(reason, "not applying"));
        let (digest, notes) = (open.digest.as_deref().unwrap_or_default(), notes(Some(reason), []));
        lease.conclude(open.run, &conclusion(RunPhase::NoChanges, digest, &notes)).await?;
        Ok(None)
    }

    async fn follow(
        &mut self,
        open: &OpenRequest,
        planned: &Planned,
        found: Option<StackStatus>,
    ) -> Result<Waiting, Abort> {
        let (lease, kind) = (&self.job.lease, open.request.kind);
        let is_approved =
            open.approved_by.is_some() && open.digest.as_ref() == Some(&planned.digest);
        let is_idle = kind == RequestKind::RefreshOnly && planned.plan.is_empty();
        let has_changed = open.approved_by.is_some() && !is_approved && !is_idle;
        let mut run = open.run;
        if has_changed {
            let notes = notes(Some(Cause::PlanChanged(None).to_string()), []);
            let Some(new) = lease.renew_request(open, &notes).await? else {
                return Ok(Vec::new());
            };
            run = new;
        }
        if !is_approved {
            let commit = Some(&planned.what.inputs.commit);
            lease.aim_request(run, commit, Some(&planned.inputs_digest)).await?;
            self.save_plan(run, planned).await?;
        }
        if is_idle {
            self.leave(run, RunPhase::NoChanges, None, planned).await?;
            return Ok(Vec::new());
        }

        let decision = self.decide_request(kind, planned, found).await?;
        match course(decision, is_approved, has_changed || open.asks_again) {
            Course::Show(cause) => {
                self.leave(run, RunPhase::Planned, Some(cause.to_string()), planned).await?;
                Ok(Vec::new())
            }
            Course::Ask(causes) => {
                self.leave(run, RunPhase::AwaitingApproval, Some(describe(&causes)), planned)
                    .await?;
                Ok(waiting_for_approval(run, kind))
            }
            Course::Wait(deferral) => self.defer(open, &planned.digest, deferral).await,
            Course::Apply => self.apply_request(open, planned).await.map(|()| Vec::new()),
        }
    }

    async fn apply_request(&mut self, open: &OpenRequest, planned: &Planned) -> Result<(), Abort> {
        let (job, run, kind) = (self.job, open.run, open.request.kind);
        if kind == RequestKind::RefreshOnly {
            // Once the state has it, drift can no longer be told from new input. So it is recorded
            // first, and goes on being left to the `drift` policy.
            match self.plan_aside(Timestamp::now(), Ok).await? {
                Ok(usual) => self.record_drift(&usual).await?,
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
            return Err(Abort::Stopped);
        }
        let outputs_change = planned.changes_outputs();
        let commit = &planned.what.inputs.commit.id;
        match kind {
            RequestKind::Destroy => job.cancel_after_apply().await?,
            RequestKind::RefreshOnly if !outputs_change => {}
            _ => job.schedule_after_apply(run, commit, true).await?,
        }

        let attempt = self.attempt(Basis::Baseline, planned, run, true).await?;
        let phase = match &attempt.notes.reason {
            None => RunPhase::Applied,
            Some(_) => RunPhase::Failed,
        };
        job.lease.conclude(run, &attempt.conclusion(phase, planned)).await?;
        let (status, reason) = (phase.status(), &attempt.notes.reason);
        tracing::info!(%kind, %status, reason, "a request has ended");
        if outputs_change {
            job.tell_consumers().await?;
        }
        job.controller.wake(&job.stack.name);
        Err(Abort::Stopped)
    }

    async fn defer(
        &mut self,
        open: &OpenRequest,
        digest: &[u8],
        deferral: Deferral,
    ) -> Result<Waiting, Abort> {
        self.recheck.not_after(deferral.until);
        let (run, notes) = (open.run, notes(Some(deferral.cause.to_string()), []));
        self.job.lease.conclude(run, &conclusion(open.phase, digest, &notes)).await?;
        let causes = [deferral.cause, Cause::RequestDeferred { run, kind: open.request.kind }];
        Ok(causes.map(|cause| Condition::new(ConditionType::OutOfSync, &cause)).into())
    }

    async fn leave(
        &self,
        run: RunId,
        phase: RunPhase,
        reason: Option<String>,
        planned: &Planned,
    ) -> Result<(), Abort> {
        tracing::info!(status = %phase.status(), reason, "not applying");
        let notes = notes(reason, planned.shown.warnings.iter());
        Ok(self.job.lease.conclude(run, &conclusion(phase, &planned.digest, &notes)).await?)
    }

    /// A request that cannot be planned is over, so that it never comes true long after it was made.
    async fn give_up(&self, open: &OpenRequest, failure: &Failure) -> Result<(), Abort> {
        let (lease, errors) = (&self.job.lease, &failure.errors);
        let inputs_digest = failure.inputs_digest.as_deref();
        if open.digest.is_none() {
            lease.aim_request(open.run, failure.commit.as_ref(), inputs_digest).await?;
        }
        let digest = digest::of_failure(self.job.controller.store.cipher(), inputs_digest, errors);
        let notes = notes(Some(errors.to_string()), errors.iter());
        tracing::error!(reason = notes.reason, "cannot plan a request");
        Ok(lease.conclude(open.run, &conclusion(RunPhase::Failed, &digest, &notes)).await?)
    }
}
