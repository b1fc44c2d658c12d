//! A stack's new inputs wait until every stack that it depends on has applied its own.

use std::collections::{BTreeMap, BTreeSet};

use super::setup::Setup;
use crate::settings::{Settings, Stack};
use crate::state::Output;
use crate::store::{
    self, Cause, CauseCode, Condition, Producer, ProducerState, StackStatus, Store, StoreError,
};

/// By the name of the stack and of the output. One that does not exist is left out.
pub type Outputs = BTreeMap<(String, String), Output>;

/// All that `stack` depends on, directly or not: the names that the settings give, and the stacks
/// that those stand for.
async fn ancestors<'a>(
    store: &Store,
    settings: &'a Settings,
    stack: &'a Stack,
) -> Result<(Vec<&'a str>, Vec<Producer>), StoreError> {
    let (mut names, mut found, mut next) = (BTreeSet::new(), BTreeMap::new(), stack.producers());
    while !next.is_empty() {
        names.extend(&next);
        let producers = store::producers::list(store, &Vec::from_iter(next)).await?;
        let tables =
            producers.iter().filter_map(|it| settings.table_of(&it.name, it.pattern.as_deref()));
        next = tables.flat_map(Stack::producers).filter(|name| !names.contains(name)).collect();
        found.extend(producers.into_iter().map(|it| (it.name.clone(), it)));
    }
    Ok((names.into_iter().collect(), found.into_values().collect()))
}

/// Why `stack` has to wait, if it has.
pub async fn unsettled(
    store: &Store,
    setup: &Setup,
    stack: &Stack,
) -> Result<Option<Cause>, StoreError> {
    let (names, producers) = ancestors(store, &setup.settings, stack).await?;
    let absent = absent(&names, &producers).map(|name| (name, ProducerState::Absent));
    let mut holds = producers.iter().filter_map(|producer| {
        Some((producer.name.as_str(), hold(producer, tip_of(setup, producer).as_deref())?))
    });
    // One that has failed says more than one that is waiting for it.
    let failed = holds.clone().find(|(_, why)| *why == ProducerState::Failed);
    let first = absent.or(failed).or_else(|| holds.next());
    Ok(first.map(|(name, state)| Cause::WaitsForStack { name: name.into(), state }))
}

/// Whether `stack` may get its turn without anybody's help, as after a push to all of them.
pub async fn may_settle(store: &Store, setup: &Setup, stack: &Stack) -> Result<bool, StoreError> {
    let (names, producers) = ancestors(store, &setup.settings, stack).await?;
    for producer in &producers {
        let tip = tip_of(setup, producer);
        let is_due = producer.check_requested || (tip.is_some() && tip != producer.commit_id);
        let needs_help = match producer.status {
            _ if producer.vanished => true,
            _ if is_due || producer.locked => false,
            StackStatus::Pending | StackStatus::Applying => false,
            // It may only be waiting its own turn.
            StackStatus::Blocked => {
                let waits = |it: &Condition| it.code == CauseCode::WaitsForStack;
                let stack = store::stacks::find(store, &producer.name).await?;
                stack
                    .is_some_and(|it| !it.conditions.is_empty() && !it.conditions.iter().any(waits))
            }
            _ => hold(producer, tip.as_deref()).is_some(),
        };
        if needs_help {
            return Ok(false);
        }
    }
    Ok(!names.is_empty() && absent(&names, &producers).is_none())
}

fn absent<'a>(names: &[&'a str], producers: &[Producer]) -> Option<&'a str> {
    let is_known = |name: &&str| {
        producers.iter().any(|it| it.name == *name || it.pattern.as_deref() == Some(name))
    };
    names.iter().copied().find(|name| !is_known(name))
}

fn tip_of(setup: &Setup, producer: &Producer) -> Option<String> {
    let source = setup.sources.get(producer.repository.as_ref()?)?;
    let tip = source.tip().borrow().clone()?;
    Some(tip.ok()?.id)
}

pub async fn outputs(store: &Store, stack: &Stack) -> Result<Outputs, StoreError> {
    let mut outputs = Outputs::new();
    for (producer, name) in stack.outputs_wanted() {
        let output = store::producers::output(store, producer, name).await?;
        outputs.extend(output.map(|output| ((producer.into(), name.into()), output)));
    }
    Ok(outputs)
}

/// Drift that the producer has, or a pause, holds nobody.
fn hold(producer: &Producer, tip: Option<&str>) -> Option<ProducerState> {
    let commit = producer.commit_id.as_deref();
    Some(match producer.status {
        _ if producer.vanished => ProducerState::Vanished,
        _ if producer.locked => ProducerState::Locked,
        StackStatus::Failed => ProducerState::Failed,
        StackStatus::Blocked => ProducerState::Blocked,
        StackStatus::Pending | StackStatus::Applying => ProducerState::Busy,
        _ if producer.check_requested || tip.is_none() || commit != tip => ProducerState::Busy,
        _ if producer.applied_commit.as_deref() != commit => ProducerState::CommitNotApplied,
        _ if producer.is_behind => ProducerState::InputsNotApplied,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use StackStatus::{Applying, AwaitingApproval, Drifted, Failed, InSync};

    use super::*;

    #[test]
    fn a_producer_holds_its_consumers_until_it_has_applied_the_newest_commit() {
        let cases = [
            (InSync, "new", "new", None),
            (Drifted, "new", "new", None),
            (AwaitingApproval, "new", "new", None),
            (AwaitingApproval, "new", "old", Some(ProducerState::CommitNotApplied)),
            (InSync, "old", "old", Some(ProducerState::Busy)),
            (Applying, "new", "new", Some(ProducerState::Busy)),
            (Failed, "new", "new", Some(ProducerState::Failed)),
        ];
        for (status, seen, applied, expected) in cases {
            let producer = Producer {
                name: "network".into(),
                pattern: None,
                repository: None,
                status,
                commit_id: Some(seen.into()),
                applied_commit: Some(applied.into()),
                vanished: false,
                locked: false,
                is_behind: false,
                check_requested: false,
            };
            assert_eq!(hold(&producer, Some("new")), expected, "{producer:?}");
        }
    }
}
