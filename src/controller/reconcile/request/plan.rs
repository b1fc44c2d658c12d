//! Plans a request, and asks policy about that plan.

use jiff::Timestamp;

use crate::controller::attribution;
use crate::controller::inputs::Baseline;
use crate::controller::policy::{Asked, Decision};
use crate::controller::reconcile::planning::{Failure, PlanResult, Planned};
use crate::controller::reconcile::{Abort, Job, Reconciliation};
use crate::engine::plan::{Goal, Plan, PlanOptions};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::InstanceAddr;
use crate::store::{Basis, Request, RequestKind, StackStatus, some_of};

impl Reconciliation<'_> {
    pub(super) async fn plan_request(
        &mut self,
        request: &Request,
        timestamp: Timestamp,
    ) -> Result<PlanResult, Abort> {
        let plan_result = self.plan_aside(timestamp, |usual| options_for(request, usual)).await?;
        Ok(plan_result.and_then(|planned| match shortcomings(&planned.plan).or(()) {
            Ok(()) => Ok(planned),
            Err(errors) => {
                let Planned { what, inputs_digest, .. } = *planned;
                Err(Failure::new(Some(what.inputs.commit), Some(inputs_digest), errors))
            }
        }))
    }

    /// Plans the baseline, or without one the newest inputs. No quick check repeats this plan.
    pub(super) async fn plan_aside(
        &mut self,
        timestamp: Timestamp,
        adjust: impl FnOnce(PlanOptions) -> Result<PlanOptions, Diagnostic>,
    ) -> Result<PlanResult, Abort> {
        let prepared = match self.job.lease.baseline::<Baseline>().await? {
            Some(baseline) => self.prepare(baseline.inputs.clone(), Some(&baseline)).await?,
            None => self.prepare_desired().await?,
        };
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(failure) => return Ok(Err(failure)),
        };
        let plan_result = match adjust(self.options(Basis::Baseline, &prepared, timestamp)) {
            Ok(options) => self.run_planner(prepared, options).await?,
            Err(error) => {
                let commit = Some(prepared.what.inputs.commit);
                Err(Failure::new(commit, Some(prepared.inputs_digest), error.into()))
            }
        };
        self.cached_plan = None;
        Ok(plan_result)
    }

    /// `found` is the stack's status if this reconciliation has found it already.
    pub(super) async fn decide_request(
        &mut self,
        kind: RequestKind,
        planned: &Planned,
        found: Option<StackStatus>,
    ) -> Result<Decision, Abort> {
        let Job { setup, stack, lease, .. } = self.job;
        let has_baseline = lease.baseline::<Baseline>().await?.is_some();
        let is_newest = self.desired.as_ref().is_ok_and(|desired| *desired == planned.what.inputs);
        let seems_in_sync = has_baseline && is_newest && self.drifted.is_empty();
        // Its own refresh may have seen drift that came after the stack was checked.
        self.drift_is_recorded = false;
        let mut facts = self.facts_of_plan(Basis::NewInputs, planned).await?;
        facts.asked = Some(match kind {
            RequestKind::Replace => Asked::Replace {
                in_sync: found.map_or(seems_in_sync, |status| status == StackStatus::InSync),
            },
            RequestKind::RefreshOnly => Asked::Refresh {
                has_baseline,
                protected_gone: attribution::protected_gone(&planned.plan, &stack.protect),
            },
            RequestKind::Destroy => {
                let consumers = setup.settings.consumers(stack);
                Asked::Destroy { consumers: consumers.into_iter().map(Into::into).collect() }
            }
        });
        self.decide(&mut facts, planned).await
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
