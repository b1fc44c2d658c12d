//! An approval applies what the person saw, so a plan that waits keeps its volatile values.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::loops::Differences;
use super::{PlanKind, Planned};
use crate::engine::plan::Pinned;
use crate::module::addr::InstanceAddr;
use crate::report::DriftedObject;
use crate::store::Memo;
use crate::value::Path;

/// A data source whose answer alone has undone so many approvals in a row is volatile.
const MAX_UNDONE: u32 = 2;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offers {
    new_inputs: Option<Offer>,
    baseline: Option<Offer>,
    /// How many approvals in a row each data source has undone.
    undone: BTreeMap<InstanceAddr, u32>,
    /// The places that move too slowly for two reads in a row to show it.
    volatile: BTreeMap<InstanceAddr, BTreeSet<Path>>,
}

/// The plan that people were last shown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Offer {
    inputs_digest: Vec<u8>,
    pinned: Pinned,
    differences: Differences,
    drift: Vec<DriftedObject>,
}

impl Memo for Offers {
    const SUBJECT: &'static str = "offers";
}

impl Offers {
    /// For the next plan of a kind. `offered` has the digest of its inputs, if one of theirs waits.
    pub fn pinned(&self, kind: PlanKind, offered: Option<&[u8]>) -> Pinned {
        let offer = self.of(kind).filter(|it| Some(it.inputs_digest.as_slice()) == offered);
        Pinned {
            volatile: self.volatile.clone(),
            ..offer.map(|it| it.pinned.clone()).unwrap_or_default()
        }
    }

    /// With `planned` as the one that waits. It `undoes_approval` if it is not the approved one.
    pub fn after_offer(&self, kind: PlanKind, planned: &Planned, undoes_approval: bool) -> Self {
        let (mut next, report) = (self.clone(), &planned.report);
        let offer = Offer {
            inputs_digest: planned.target.inputs_digest.clone(),
            pinned: report.pinned.clone(),
            differences: Differences::of(report),
            drift: report.drift.clone(),
        };
        if undoes_approval {
            let is_alike =
                |old: &Offer| (&old.differences, &old.drift) == (&offer.differences, &offer.drift);
            let changed = report.unpinned.iter().filter(|_| self.of(kind).is_some_and(is_alike));
            next.undone.clear();
            for (source, places) in changed {
                let count = self.undone.get(source).unwrap_or(&0) + 1;
                next.undone.insert(source.clone(), count);
                if count >= MAX_UNDONE {
                    next.volatile.entry(source.clone()).or_default().extend(places.iter().cloned());
                }
            }
        }
        match kind {
            PlanKind::NewInputs => next.new_inputs = Some(offer),
            PlanKind::Baseline => next.baseline = Some(offer),
            _ => {}
        }
        next
    }

    /// For a stack in which nothing waits.
    pub fn ended(&self) -> Self {
        Self { volatile: self.volatile.clone(), ..Self::default() }
    }

    fn of(&self, kind: PlanKind) -> Option<&Offer> {
        match kind {
            PlanKind::NewInputs => self.new_inputs.as_ref(),
            PlanKind::Baseline => self.baseline.as_ref(),
            _ => None,
        }
    }
}
