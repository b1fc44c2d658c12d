//! From a stored object to what is really there.

use std::sync::Arc;

use super::Drift;
use super::planner::Planner;
use crate::engine::contract;
use crate::engine::proposal::Subject;
use crate::engine::run::{Done, lock};
use crate::lang::Diagnostic;
use crate::provider::Remote;
use crate::state::Object;
use crate::value::PathError;

/// An object that exists.
pub struct Live {
    /// With its stored marks and the schema's.
    pub remote: Remote,
    pub record: Object,
}

impl Planner<'_> {
    /// Upgrades the stored object, reads it if `read` is set, and notes what that shows.
    pub async fn refresh(&self, subject: &Subject<'_>, read: bool) -> Done<Option<Live>> {
        let Some(stored) = self.state.objects.get(subject.addr) else { return Ok(None) };
        let Subject { kind, provider, addr, .. } = subject;
        if stored.schema_version > kind.version {
            let error =
                Diagnostic::error("the state was written by a newer version of the provider");
            return Err(subject.fail(error.detail(format!(
                "its schema version is {}, and the provider's is {}",
                stored.schema_version, kind.version
            ))));
        }
        let damaged = |error| {
            subject.fail(Diagnostic::error(format!(
                "its private data in the state is damaged: {error}"
            )))
        };
        let private = stored.private_bytes().map_err(damaged)?;
        let upgraded = subject
            .answer(provider.upgrade(kind, stored.schema_version, &stored.attributes).await)?;
        let before = Remote::new(contract::normalize(&kind.block, &upgraded), private);
        let mut after = before.clone();
        if read {
            after = subject.answer(provider.read(kind, &before).await)?;
            after.value = contract::normalize(&kind.block, &after.value);
        }
        // Taking either for "gone" would drop a real object from the state.
        let unusable = (before.value.is_null() || !after.value.is_wholly_known())
            .then(|| PathError::new("it is missing, or has unknown values"));
        subject.hold_provider_to("an invalid object", unusable.into_iter().collect())?;

        let mark = |remote: &Remote| {
            kind.block.mark_sensitive(&remote.value.with_sensitive_paths(&stored.sensitive))
        };
        if before.value != after.value && addr.deposed.is_none() {
            let (instance, provider) = (addr.instance.clone(), subject.instance.clone());
            let drift = Drift {
                instance,
                previous: None,
                provider,
                kind: Arc::clone(kind),
                stored: mark(&before),
                actual: mark(&after),
            };
            lock(&self.findings).drift.push(drift);
        }
        if after.value.is_null() {
            lock(&self.findings).state.objects.remove(addr);
            return Ok(None);
        }
        after.value = mark(&after);
        Ok(Some(Live { record: subject.store(stored, &after)?, remote: after }))
    }

    pub fn keep(&self, subject: &Subject<'_>, record: Object) {
        lock(&self.findings).state.objects.insert(subject.addr.clone(), Arc::new(record));
    }
}
