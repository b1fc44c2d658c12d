//! From a stored object to what is really there.

use std::sync::Arc;

use super::Drift;
use super::planner::Planner;
use crate::engine::contract;
use crate::engine::instance_context::InstanceContext;
use crate::engine::run::Done;
use crate::engine::stored::StoredObject;
use crate::provider::{MoveSource, Remote};
use crate::state::Object;
use crate::value::{PathError, Value};

/// An object that exists.
pub struct Live {
    /// With its stored marks and the schema's.
    pub remote: Remote,
    pub record: Object,
    /// Its value before the read.
    pub stored: Value,
}

impl Planner<'_> {
    /// Upgrades the stored object, reads it if `read` is set, and notes what that shows.
    pub async fn refresh(&self, subject: &InstanceContext<'_>, read: bool) -> Done<Option<Live>> {
        let Some(stored) = self.state.objects.get(subject.addr) else { return Ok(None) };
        let InstanceContext { kind, provider, addr, .. } = subject;
        let previous = self.run.program.moves.previous.get(&addr.instance);
        let changes_provider = self.run.program.moves.explicit.contains(&addr.instance)
            && stored.provider.block.source != subject.instance.block.source;
        let old_kind = previous
            .map(|old| &old.resource.kind)
            .filter(|old| **old != kind.name || changes_provider)
            .filter(|_| !self.refreshed || self.unread.contains(addr));
        let mut before = subject.recall(stored, subject.null())?;
        let (version, attributes) = (stored.schema_version, &stored.attributes);
        match old_kind {
            None => {
                before.value = subject.answer(provider.upgrade(kind, version, attributes).await)?
            }
            Some(old) => {
                let (private, identity) = (&before.private, before.identity.as_ref());
                let source = MoveSource {
                    provider: &stored.provider.block.source,
                    kind: old,
                    version,
                    attributes,
                    private,
                    identity,
                };
                before = subject.answer(provider.move_state(kind, source).await)?;
            }
        }
        before.value = contract::normalize(&kind.block, &before.value);
        let mut after = before.clone();
        if read {
            after = subject.answer(provider.read(kind, &before).await)?;
            after.value = contract::normalize(&kind.block, &after.value);
        }
        // Taking either for "gone" would drop a real object from the state.
        let unusable = (before.value.is_null() || !after.value.is_wholly_known())
            .then(|| PathError::new("it is missing, or has unknown values"));
        subject.hold_provider_to("an invalid object", unusable.into_iter().collect())?;

        let mark = |remote: &Remote| subject.marked(&stored.mark(&remote.value));
        let differs = before.value != after.value || previous.is_some();
        if differs && addr.deposed.is_none() && old_kind.is_none() {
            let (instance, provider) = (addr.instance.clone(), subject.instance.clone());
            let drift = Drift {
                instance,
                previous: previous.cloned(),
                provider,
                kind: Arc::clone(kind),
                stored: mark(&before),
                actual: mark(&after),
            };
            self.findings.lock().drift.push(drift);
        }
        if after.value.is_null() {
            self.findings.lock().state.objects.remove(addr);
            return Ok(None);
        }
        after.value = mark(&after);
        // Another type's identity means nothing to this one.
        let template = if old_kind.is_some() {
            &Object { other: Default::default(), ..Object::clone(stored) }
        } else {
            stored
        };
        Ok(Some(Live {
            record: subject.store(template, &after)?,
            remote: after,
            stored: before.value,
        }))
    }

    pub fn keep(&self, subject: &InstanceContext<'_>, record: Object) {
        // Most objects are as they were stored, and a large state should be in memory once.
        let stored = self.state.objects.get(subject.addr).filter(|it| ***it == record);
        let record = stored.map_or_else(|| Arc::new(record), Arc::clone);
        self.findings.lock().state.objects.insert(subject.addr.clone(), record);
    }
}
