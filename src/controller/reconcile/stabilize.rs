//! Plans again after each apply, and goes on until nothing differs or nothing helps.

use jiff::{SignedDuration, Timestamp};

use super::{Abort, ReconcileResult, Reconciliation, Verdict};
use crate::controller::loops::{self, Differences, Stuck};
use crate::controller::step::Step;
use crate::report;
use crate::store::{Basis, StackStatus, StoreError};

impl Reconciliation<'_> {
    pub(super) async fn apply_until_stable(
        &mut self,
        mut basis: Basis,
        mut verdict: Verdict,
    ) -> Result<ReconcileResult, Abort> {
        let mut applied = Vec::new();
        loop {
            let applying = match &verdict {
                Verdict::Planned(planned, Step::Apply { .. }) => {
                    applied.push(Differences::new(report::differences(&planned.shown)));
                    Some((
                        planned.what.clone(),
                        planned.plan.options.timestamp,
                        planned.plan.held.is_empty(),
                    ))
                }
                Verdict::Planned(_, Step::Settle) => {
                    self.note_stuck(Stuck::default()).await?;
                    None
                }
                _ => None,
            };
            let result = self.execute(basis, verdict).await?;
            let Some((what, timestamp, is_whole)) =
                applying.filter(|_| result.status() == StackStatus::InSync)
            else {
                return Ok(if applied.is_empty() { result } else { result.after_an_apply() });
            };

            // After a correction, the run that was opened for new inputs is still to be used.
            if basis == Basis::NewInputs {
                self.opened = None;
            }
            // With objects held, the apply has set no baseline and closed only the drift it undid.
            if is_whole {
                self.drifted.clear();
                basis = Basis::Baseline;
            } else {
                let open = self.job.lease.open_drift().await?;
                self.drifted = open.into_iter().map(|record| record.address).collect();
            }
            self.open_runs = self.job.lease.open_runs().await?;
            // What follows `plantimestamp()` must show now, or it would be applied at every check.
            let later = timestamp.checked_add(SignedDuration::from_secs(1)).unwrap_or(timestamp);
            let prepared = self.prepare(what.inputs.clone(), Some(&what)).await?;
            let plan_result = self.plan_at(basis, prepared, later.max(Timestamp::now())).await?;
            if let Ok(planned) = &plan_result {
                let left = Differences::new(report::differences(&planned.shown));
                let differences = loops::stuck(&applied, &left, !self.drifted.is_empty());
                let inputs_digest = planned.inputs_digest.clone();
                // What was stuck stays so, also when a correction has taken it along once more.
                if !differences.is_empty() {
                    self.note_stuck(Stuck { inputs_digest, differences }).await?;
                }
            }
            verdict = self.evaluate_policy(basis, plan_result).await?;
        }
    }

    async fn note_stuck(&mut self, stuck: Stuck) -> Result<(), StoreError> {
        if stuck != self.stuck {
            self.job.lease.save(&stuck).await?;
            self.stuck = stuck;
        }
        Ok(())
    }
}
