//! A stack's new inputs wait until every stack that it depends on has applied its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::setup::Setup;
use crate::settings::{Settings, Stack};
use crate::state::Output;
use crate::store::{
    self, BackendMode, Cause, CauseCode, Condition, Producer, ProducerState, StackStatus, Store,
    StoreError,
};

/// By the name of the stack and of the output. One that does not exist is left out.
pub type Outputs = BTreeMap<(String, String), Output>;

/// What a stack depends on.
#[derive(Default)]
struct Producers {
    found: BTreeMap<String, Producer>,
    /// The names in the settings that stand for no stack.
    absent: BTreeSet<String>,
}

impl Producers {
    /// Those that `names` stand for, for the stack that `table` makes at `folder`.
    async fn named(
        store: &Store,
        settings: &Settings,
        (table, folder): (&Stack, &Path),
        names: BTreeSet<&str>,
    ) -> Result<Self, StoreError> {
        let (mut own, names) = (Self::default(), Vec::from_iter(names));
        let all = if names.is_empty() {
            Vec::new()
        } else {
            store::producers::list(store, &names).await?
        };
        for name in names {
            let is_paired = |it: &&Producer| {
                it.pattern.as_ref().or(it.inherits.as_ref()).is_some_and(|glob| glob == name)
                    && settings.are_paired(table, folder, name, path_of(it))
            };
            let mut chosen = Vec::from_iter(all.iter().filter(is_paired));
            if chosen.is_empty() {
                chosen.extend(
                    all.iter().filter(|it| it.name == name || it.pattern.as_deref() == Some(name)),
                );
            }
            own.absent.extend(chosen.is_empty().then(|| name.to_owned()));
            own.found.extend(chosen.into_iter().map(|it| (it.name.clone(), it.clone())));
        }
        Ok(own)
    }

    /// Directly or not. Stacks that read each other's state in a circle are not ordered by that.
    async fn of(store: &Store, settings: &Settings, stack: &Stack) -> Result<Self, StoreError> {
        let mut all = Self::ancestors(store, settings, stack, true).await?;
        if all.found.contains_key(&stack.name) {
            all = Self::ancestors(store, settings, stack, false).await?;
        }
        all.found.remove(&stack.name);
        Ok(all)
    }

    async fn ancestors(
        store: &Store,
        settings: &Settings,
        stack: &Stack,
        with_reads: bool,
    ) -> Result<Self, StoreError> {
        let (mut all, mut next) =
            (Self::default(), vec![(stack.name.clone(), stack, stack.path.clone())]);
        while let Some((name, table, folder)) = next.pop() {
            let reads =
                if with_reads { store::backends::read_by(store, &name).await? } else { Vec::new() };
            let names = table.producers().into_iter().chain(reads.iter().map(String::as_str));
            let Self { found, absent } =
                Self::named(store, settings, (table, &folder), names.collect()).await?;
            all.absent.extend(absent);
            for (name, producer) in found {
                let table = settings
                    .table_of(&name, producer.pattern.as_deref())
                    .filter(|_| !all.found.contains_key(&name));
                next.extend(
                    table.map(|table| (name.clone(), table, path_of(&producer).to_owned())),
                );
                all.found.insert(name, producer);
            }
        }
        Ok(all)
    }
}

fn path_of(producer: &Producer) -> &Path {
    producer.path.as_deref().unwrap_or_default().as_ref()
}

/// Whether the `depends_on` of `stack` stands for the stack `name`.
pub async fn is_dependency(
    store: &Store,
    settings: &Settings,
    stack: &Stack,
    name: &str,
) -> Result<bool, StoreError> {
    let direct =
        Producers::named(store, settings, (stack, &stack.path), stack.dependencies().collect());
    Ok(direct.await?.found.contains_key(name))
}

/// Why `stack` has to wait, if it has.
pub async fn unsettled(
    store: &Store,
    setup: &Setup,
    stack: &Stack,
) -> Result<Option<Cause>, StoreError> {
    let Producers { found, absent } = Producers::of(store, &setup.settings, stack).await?;
    let absent = absent.first().map(|name| (name.as_str(), ProducerState::Absent));
    let mut holds = found.values().filter_map(|producer| {
        Some((producer.name.as_str(), hold(producer, tip_of(setup, producer).as_deref())?))
    });
    // One that has failed says more than one that is waiting for it.
    let failed = holds.clone().find(|(_, why)| *why == ProducerState::Failed);
    let first = absent.or(failed).or_else(|| holds.next());
    Ok(first.map(|(name, state)| Cause::WaitsForStack { name: name.into(), state }))
}

/// Whether `stack` may get its turn without anybody's help, as after a push to all of them.
pub async fn may_settle(store: &Store, setup: &Setup, stack: &Stack) -> Result<bool, StoreError> {
    let Producers { found, absent } = Producers::of(store, &setup.settings, stack).await?;
    for producer in found.values() {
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
    Ok(!found.is_empty() && absent.is_empty())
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
    let (commit, is_watched) =
        (producer.commit_id.as_deref(), producer.backend_mode == BackendMode::Watched);
    Some(match producer.status {
        _ if producer.vanished => ProducerState::Vanished,
        _ if producer.locked => ProducerState::Locked,
        // Its own pipeline applies it, whatever aplomb makes of it.
        StackStatus::Failed | StackStatus::Blocked if is_watched => return None,
        StackStatus::Failed => ProducerState::Failed,
        StackStatus::Blocked => ProducerState::Blocked,
        StackStatus::Pending | StackStatus::Applying => ProducerState::Busy,
        _ if producer.check_requested || tip.is_none() || commit != tip => ProducerState::Busy,
        StackStatus::OutOfSync if is_watched => ProducerState::CommitNotApplied,
        _ if is_watched => return None,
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
                inherits: None,
                repository: None,
                path: None,
                backend_mode: BackendMode::Unused,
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
