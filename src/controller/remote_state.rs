//! Gives `terraform_remote_state` the states that have moved into this daemon's stacks.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Controller, secrets};
use crate::lang::{Diagnostic, Mask};
use crate::provider::{Backends, Location};
use crate::settings::Settings;
use crate::source::{Environment, HttpBackend};
use crate::state::State;

pub struct RemoteStates {
    controller: Arc<Controller>,
    unmapped: HttpBackend,
    gives_secrets: bool,
}

impl RemoteStates {
    /// `environment` is that of the stack that reads.
    pub fn new(controller: &Arc<Controller>, environment: &Environment) -> Self {
        let unmapped = HttpBackend(environment.clone());
        Self { controller: Arc::clone(controller), unmapped, gives_secrets: true }
    }

    /// Leaves out the sensitive outputs of this daemon's stacks.
    pub fn without_secrets(self) -> Self {
        Self { gives_secrets: false, ..self }
    }

    /// Empty outputs, or the data source's defaults, would plan away whatever uses the real ones.
    async fn of_stack(
        &self,
        settings: &Settings,
        name: &str,
        theirs: &Mask,
    ) -> Result<State, Diagnostic> {
        let store = &self.controller.store;
        let missing = |what| {
            Diagnostic::error(format!("`remote_states` leads to the stack `{name}`, which {what}"))
        };
        let stack = store.stack(name).await.map_err(Diagnostic::error)?;
        let stack = stack.ok_or_else(|| missing("does not exist"))?;
        let mut snapshot = store.snapshot(stack.id).await.map_err(Diagnostic::error)?;
        if !snapshot.exists() {
            return Err(missing("has no state yet"));
        }
        let known =
            secrets::mask_with(store, settings, stack.table_in(settings), &snapshot.state).await;
        theirs.absorb(&known.map_err(Diagnostic::error)?);
        snapshot.state.outputs.retain(|_, output| self.gives_secrets || !output.sensitive);
        Ok(snapshot.state)
    }
}

#[async_trait]
impl Backends for RemoteStates {
    async fn read(&self, location: &Location, secrets: &Mask) -> Option<Result<State, Diagnostic>> {
        let setup = self.controller.setup();
        let mappings = &setup.settings.remote_states;
        match mappings.iter().find(|mapping| mapping.matches(location)) {
            Some(mapping) => Some(self.of_stack(&setup.settings, &mapping.stack, secrets).await),
            None => self.unmapped.read(location, secrets).await,
        }
    }
}
