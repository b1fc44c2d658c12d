//! Gathers what policy needs to know of a plan, and asks it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::planning::{PlanResult, Planned};
use super::recover::Adopted;
use super::{Abort, Job, Reconciliation, Verdict};
use crate::controller::attribution;
use crate::controller::command::{Finished, Invocation};
use crate::controller::loops::{self, Differences};
use crate::controller::policy::{self, Decision, Deferral, Facts, Policy, PolicyCommandResult};
use crate::controller::step::{Step, next_step};
use crate::module::addr::Mode;
use crate::report;
use crate::settings::Command;
use crate::store::{Basis, Cause, OpenRun, RunPhase, StoreError};

/// Not 1 or 2, with which Conftest, Checkov and OPA report a failure or a crash.
const HOLD_STATUS: i32 = 3;
const MAX_OUTPUT_BYTES: usize = 2000;

impl Reconciliation<'_> {
    pub(super) async fn evaluate_policy(
        &mut self,
        basis: Basis,
        plan_result: PlanResult,
    ) -> Result<Verdict, Abort> {
        let planned = match plan_result {
            Ok(planned) => planned,
            Err(failure) => {
                return Ok(failure.wait.clone().map_or(Verdict::Failed(failure), Verdict::Blocked));
            }
        };
        if planned.plan.is_empty() && planned.plan.held.is_empty() {
            return Ok(Verdict::Planned(planned, Step::Settle));
        }
        let mut facts = self.facts(basis, &planned).await?;
        // Inputs cannot become the baseline while a part of them is held.
        let decision = if planned.plan.is_empty() {
            Decision::Show(Cause::OnlyUncertainLeft)
        } else if !planned.plan.held.is_empty() && !facts.stuck.is_empty() {
            Decision::Show(Cause::StuckBesideUncertain(facts.stuck))
        } else {
            self.decide(&mut facts, &planned).await?
        };
        let earlier: Vec<_> = self.open_runs.iter().filter(|run| run.basis == basis).collect();
        let step = next_step(decision, &planned.digest, &earlier, self.job.claim.retry_requested);
        Ok(Verdict::Planned(planned, step))
    }

    /// Asks policy and `policy_command`, and notes what would end a deferral.
    pub(super) async fn decide(
        &mut self,
        facts: &mut Facts,
        planned: &Planned,
    ) -> Result<Decision, Abort> {
        let stack = &self.job.stack;
        let policy = Policy::of(stack);
        let mut decision = policy::decide(facts, policy, Timestamp::now());
        if let Some(command) = &stack.policy_command
            && !matches!(decision, Decision::Show(_))
        {
            facts.command_result = self.run_policy_command(command, planned).await?;
            // A pause that came meanwhile is caught when the apply begins.
            decision = policy::decide(facts, policy, Timestamp::now());
        }
        if let Decision::Defer(Deferral { until, .. }, _) = &decision {
            self.recheck.not_after(*until);
            if facts.inputs.is_some() {
                self.recheck.producers.clone_from(&facts.producers);
            }
        }
        Ok(decision)
    }

    /// What holds for any plan, whatever came before it.
    pub(super) async fn facts_of_plan(
        &self,
        basis: Basis,
        planned: &Planned,
    ) -> Result<Facts, StoreError> {
        let drifted = self.known_drift(planned);
        Ok(Facts {
            pause: self.job.lease.pause().await?.map(Deferral::from),
            producers: self.unsettled_producer.clone(),
            ..attribution::facts(&planned.plan, basis, &drifted, &self.job.stack.protect)
        })
    }

    fn known_drift(&self, planned: &Planned) -> BTreeSet<String> {
        let mut drifted = self.drifted.clone();
        if !self.drift_is_recorded {
            drifted.extend(report::drift(&planned.shown).iter().map(|it| it.address.to_string()));
        }
        drifted
    }

    async fn facts(&self, basis: Basis, planned: &Planned) -> Result<Facts, StoreError> {
        let Job { lease, claim, .. } = self.job;
        let Planned { plan, what, inputs_digest, run_environment, .. } = planned;
        let mut facts = self.facts_of_plan(basis, planned).await?;
        // A reload may have come between the claim and the reading of the settings.
        facts.inherits_changed =
            claim.inherits_changed || claim.inherits != self.job.stack.inherits;
        facts.adopted = lease.load::<Adopted>().await?.unwrap_or_default().changed_by(plan);
        if (basis == Basis::Baseline || !plan.held.is_empty())
            && self.stuck.inputs_digest == *inputs_digest
        {
            let differences = Differences::new(report::differences(&planned.shown));
            if differences.is_within(&self.stuck.differences) {
                facts.stuck = differences.names();
            }
        }
        if basis == Basis::NewInputs {
            let waits = |run: &OpenRun| {
                run.basis == basis
                    && matches!(run.phase, RunPhase::AwaitingApproval | RunPhase::Approved)
            };
            facts.held_before = self.open_runs.iter().any(waits);
            // An object may have been adopted since the claim.
            let mut objects = plan.base.objects.keys();
            facts.first =
                !claim.has_state && objects.all(|it| it.instance.resource.mode != Mode::Managed);
            facts.edited = claim.edited;
            facts.destroyed_by = claim.destroyed_by;
            facts.moved_from = claim.moved_from.clone();
            facts.predecessor =
                self.job.predecessor(&what.inputs, &run_environment.configuration).await?;
            facts.rejected_before = lease.was_rejected(inputs_digest).await?;
            return Ok(facts);
        }
        if !claim.retry_requested {
            facts.contest = self.contest(&self.known_drift(planned)).await?;
        }
        Ok(facts)
    }

    /// Set while every drifted object is one that is being left alone for a while.
    async fn contest(&self, drifted: &BTreeSet<String>) -> Result<Option<Deferral>, StoreError> {
        let addresses = Vec::from_iter(drifted.iter().cloned());
        let corrections = self.job.lease.corrections(&addresses, loops::MEMORY).await?;
        let rests = corrections
            .iter()
            .filter_map(|it| Some((it.last.0.checked_add(loops::rest(it.count)).ok()?, it.count)));
        let soonest = rests
            .min()
            .filter(|(until, _)| corrections.len() == addresses.len() && *until > Timestamp::now());
        let hours = loops::MEMORY.as_secs() / 3600;
        Ok(soonest.map(|(until, count)| Deferral {
            cause: Cause::Contested { addresses, count, hours, until },
            until: Some(until),
        }))
    }

    /// Asks once for each plan of a reconciliation.
    async fn run_policy_command(
        &mut self,
        command: &Command,
        planned: &Planned,
    ) -> Result<PolicyCommandResult, Abort> {
        if let Some(command_result) = self.command_results.get(&planned.digest) {
            return Ok(command_result.clone());
        }
        let Job { setup, stack, stop, .. } = self.job;
        let mut environment = setup.settings.inherited_by(stack);
        environment.insert("APLOMB_STACK".into(), stack.name.clone().into());
        environment.insert("APLOMB_COMMIT".into(), planned.what.inputs.commit.id.clone().into());
        let input =
            report::policy_json(&planned.shown, planned.run_environment.secrets()).to_string();
        let (folder, environment, input) = (&command.folder, &environment, input.as_bytes());
        let Finished { status, output } =
            Invocation { command, folder, environment, input, stop }.run().await;
        if stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        let output = planned.run_environment.secrets().hide(&output);
        let start = output.floor_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES));
        let saying = |verdict: String| match output[start..].trim() {
            "" => format!("`policy_command` {verdict}"),
            words => format!("`policy_command` {verdict}: {words}"),
        };
        let command_result = match status {
            Ok(status) if status.success() => PolicyCommandResult::Pass,
            Ok(status) if status.code() == Some(HOLD_STATUS) => {
                PolicyCommandResult::Hold(saying("holds the plan".into()))
            }
            Ok(status) => PolicyCommandResult::Deny(saying(format!("denies the plan ({status})"))),
            Err(error) => {
                PolicyCommandResult::Deny(saying(format!("{error}, which denies the plan")))
            }
        };
        self.command_results.insert(planned.digest.clone(), command_result.clone());
        Ok(command_result)
    }
}
