//! Records changes that no plan would undo, apart from those that aplomb's own applies have caused.
//!
//! Creating a rule moves its group's `ingress`. So what has moved by the first plan after the state
//! has changed counts as a part of that change.

use std::collections::BTreeMap;

use aplomb_runner::PlanReport;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::report::DriftedObject;
use crate::store::{self, Lease, Memo, Memos, StoreError};

/// By address and path.
type Moves = BTreeMap<String, BTreeMap<String, Json>>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// Of the state that was last planned.
    serial: Option<u64>,
    accepted: Moves,
    open: Moves,
}

impl Memo for Seen {
    const SUBJECT: &'static str = "unplanned";
}

pub async fn record(
    lease: &Lease,
    memos: &Memos,
    report: &PlanReport,
    serial: u64,
) -> Result<(), StoreError> {
    let old: Seen = memos.get()?.unwrap_or_default();
    let (new, found) = old.after(serial, &report.unplanned);
    if new == old {
        return Ok(());
    }
    let gone = Vec::from_iter(old.open.keys().filter(|it| !new.open.contains_key(*it)).cloned());
    store::drift::record_unplanned(lease, &found, &gone, &new).await
}

/// A check has changed the state of the serial `planned`, and no real object.
pub async fn note_saved_check(
    lease: &Lease,
    memos: &Memos,
    planned: u64,
) -> Result<(), StoreError> {
    let Some(seen) = memos.get::<Seen>()?.filter(|it| it.serial == Some(planned)) else {
        return Ok(());
    };
    match lease.serial().await? {
        serial if serial == planned => Ok(()),
        serial => store::memos::save(lease, &Seen { serial: Some(serial), ..seen }).await,
    }
}

impl Seen {
    /// Also gives the changes that are open.
    fn after(&self, serial: u64, moved: &[DriftedObject]) -> (Self, Vec<DriftedObject>) {
        let (mut next, mut found) =
            (Self { serial: Some(serial), ..Self::default() }, moved.to_vec());
        for object in &mut found {
            let address = object.address.to_string();
            object.attributes.retain(|it| {
                let [accepted, open] =
                    [&self.accepted, &self.open].map(|all| all.get(&address)?.get(&it.path));
                let is_open =
                    accepted != Some(&it.actual) && (self.serial == Some(serial) || open.is_some());
                if is_open {
                    next.open
                        .entry(address.clone())
                        .or_default()
                        .insert(it.path.clone(), it.actual.clone());
                }
                // So that the notice ends if the change is taken back.
                if let Some(value) = if is_open { accepted } else { Some(&it.actual) } {
                    next.accepted
                        .entry(address.clone())
                        .or_default()
                        .insert(it.path.clone(), value.clone());
                }
                is_open
            });
            for it in &mut object.attributes {
                next.accepted
                    .get(&address)
                    .and_then(|all| all.get(&it.path))
                    .inspect(|value| it.expected.clone_from(value));
            }
        }
        found.retain(|it| !it.attributes.is_empty());
        (next, found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{DriftKind, DriftedAttribute};

    #[test]
    fn only_what_moves_between_applies_is_a_notice_until_it_moves_back() {
        let mut seen = Seen::default();
        for (serial, actual, expected) in [
            (1, 1, None),
            (1, 1, None),
            (1, 2, Some(1)),
            (2, 2, Some(1)),
            (2, 1, None),
            (3, 4, None),
        ] {
            let attributes = vec![DriftedAttribute {
                path: "ingress".into(),
                expected: 0.into(),
                actual: actual.into(),
            }];
            let moved = DriftedObject {
                address: "a.b".parse().unwrap(),
                id: None,
                kind: DriftKind::Unplanned,
                attributes,
            };
            let found;
            (seen, found) = seen.after(serial, &[moved]);
            assert_eq!(
                found.first().map(|it| it.attributes[0].expected.clone()),
                expected.map(Json::from),
                "{serial} {actual}"
            );
        }
    }
}
