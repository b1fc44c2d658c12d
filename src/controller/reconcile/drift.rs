//! Keeps the stack's records of drift up to date with a plan.

use std::collections::BTreeSet;

use super::planning::Planned;
use super::{Abort, Reconciliation};
use crate::controller::attribution;
use crate::report::{self, DriftKind};
use crate::store::DriftDetail;

impl Reconciliation<'_> {
    /// An apply saves the refresh first, so after a failed correction the refresh shows no drift.
    /// Open drift therefore stays open for as long as the baseline would change its object.
    pub(super) async fn record_drift(&mut self, planned: &Planned) -> Result<(), Abort> {
        let lease = &self.job.lease;
        let found = report::drift(&planned.shown).into_iter().map(|object| {
            let kind = match object.kind {
                DriftKind::Changed => "changed",
                DriftKind::Deleted => "deleted",
            };
            let attributes = serde_json::json!(object.attributes);
            (object.address.to_string(), DriftDetail { kind: kind.into(), attributes })
        });
        let found: Vec<_> = found.collect();
        let changed: BTreeSet<_> =
            attribution::effective(&planned.plan).map(|change| change.object.to_string()).collect();
        // A plan says nothing of the objects that it holds.
        let plan = &planned.plan;
        let was_seen = |open: &String| {
            plan.held.is_empty() || open.parse().is_ok_and(|addr| plan.change(&addr).is_some())
        };
        let is_gone = |open: &String| !changed.contains(open) && was_seen(open);
        let gone: Vec<_> = self.drifted.extract_if(.., is_gone).collect();
        if !found.is_empty() || !gone.is_empty() {
            lease.record_drift(&found, &gone).await?;
        }
        for (address, detail) in found {
            if self.drifted.insert(address.clone()) {
                tracing::warn!(address, kind = detail.kind, "found drift");
            }
        }
        self.drift_is_recorded = true;
        Ok(())
    }
}
