//! Gives `terraform_remote_state` the states that have moved into this daemon's stacks.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Controller, secrets};
use crate::lang::{Diagnostic, SecretSet};
use crate::provider::{Backends, Location};
use crate::settings::Settings;
use crate::source::{Environment, HttpBackend};
use crate::state::State;
use crate::store::Snapshot;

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
        theirs: &SecretSet,
    ) -> Result<State, Diagnostic> {
        let mut snapshot = self.snapshot(settings, name, theirs).await?;
        if !snapshot.exists() {
            return Err(missing(name, "has no state yet"));
        }
        snapshot.state.outputs.retain(|_, output| self.gives_secrets || !output.sensitive);
        Ok(snapshot.state)
    }

    /// Adds the stack's secrets to `theirs`.
    async fn snapshot(
        &self,
        settings: &Settings,
        name: &str,
        theirs: &SecretSet,
    ) -> Result<Snapshot, Diagnostic> {
        let store = &self.controller.store;
        let stack = store.stack(name).await.map_err(Diagnostic::error)?;
        let stack = stack.ok_or_else(|| missing(name, "does not exist"))?;
        let snapshot = store.snapshot(stack.id).await.map_err(Diagnostic::error)?;
        let known =
            secrets::secrets_of_stack(store, settings, stack.table_in(settings), &snapshot.state)
                .await;
        theirs.absorb(&known.map_err(Diagnostic::error)?);
        Ok(snapshot)
    }
}

fn missing(name: &str, what: &str) -> Diagnostic {
    Diagnostic::error(format!("`remote_states` leads to the stack `{name}`, which {what}"))
}

#[async_trait]
impl Backends for RemoteStates {
    async fn read(
        &self,
        location: &Location,
        secrets: &SecretSet,
    ) -> Option<Result<State, Diagnostic>> {
        let setup = self.controller.setup();
        let mappings = &setup.settings.remote_states;
        match mappings.iter().find(|mapping| mapping.matches(location)) {
            Some(mapping) => Some(self.of_stack(&setup.settings, &mapping.stack, secrets).await),
            None => Some(match self.unmapped.read(location, secrets).await? {
                Ok(mut state) => self.recognise(&mut state, secrets).await.map(|()| state),
                Err(error) => Err(error),
            }),
        }
    }

    /// A stack's state is known by its lineage, whether it was pulled or comes through the API.
    async fn recognise(&self, state: &mut State, secrets: &SecretSet) -> Result<(), Diagnostic> {
        let (store, setup) = (&self.controller.store, self.controller.setup());
        for name in store.with_lineage(&state.lineage).await.map_err(Diagnostic::error)? {
            state.hide_outputs_like(&self.snapshot(&setup.settings, &name, secrets).await?.state);
        }
        Ok(())
    }
}
