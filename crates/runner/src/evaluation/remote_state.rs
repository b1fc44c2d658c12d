//! Gives `terraform_remote_state` the outputs of the daemon's other stacks, and the states in backends.

use std::sync::Arc;

use aplomb_engine::provider::{Backends, Location};
use aplomb_lang::lang::{Diagnostic, SecretSet};
use aplomb_lang::state::{Output, State};
use aplomb_lang::value::{Name, Type, Value};
use aplomb_source::backends::{BackendAccess, BackendReader};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// What the runner may ask the controller while it evaluates. An error is a sentence for people.
#[async_trait]
pub trait OtherStacks: Send + Sync {
    /// `None` unless a stack is known to hold the state which was at `location`.
    async fn at(&self, location: &Location) -> Option<Result<SharedState, String>>;

    /// The stacks whose state has the lineage of the one that was found at `location`.
    async fn with_lineage(
        &self,
        lineage: &str,
        location: &Location,
    ) -> Result<Vec<SharedState>, String>;
}

#[derive(Serialize, Deserialize)]
pub struct SharedState {
    /// With nothing but its outputs and its serial.
    pub state: State,
    /// Those of its stack, of which the outputs may hold copies.
    pub secrets: SecretSet,
    /// The outputs that it lacks because the reader may not have them.
    pub withheld: Vec<Name>,
    /// That location is or was the backend of its stack, which does not write there.
    pub replaces_copy: bool,
}

impl SharedState {
    fn into_state(mut self) -> State {
        let unknown = Output { value: Value::unknown(Type::Dynamic), sensitive: false };
        self.state.outputs.extend(self.withheld.into_iter().map(|name| (name, unknown.clone())));
        self.state
    }
}

pub(crate) struct RemoteStates {
    others: Arc<dyn OtherStacks>,
    backends: BackendReader,
}

impl RemoteStates {
    /// `access` is that of the stack that reads.
    pub fn new(others: Arc<dyn OtherStacks>, access: BackendAccess) -> Self {
        Self { others, backends: BackendReader::new(access) }
    }
}

#[async_trait]
impl Backends for RemoteStates {
    async fn read(
        &self,
        location: &Location,
        secrets: &SecretSet,
    ) -> Option<Result<State, Diagnostic>> {
        if let Some(shared) = self.others.at(location).await {
            let shared = shared.inspect(|shared| secrets.absorb(&shared.secrets));
            return Some(shared.map(SharedState::into_state).map_err(Diagnostic::error));
        }
        Some(match self.backends.read(location, secrets).await? {
            Ok(mut state) => self.recognise(location, &mut state, secrets).await.map(|()| state),
            Err(error) => Err(error),
        })
    }

    /// A stack's state is known by its lineage, whether it was pulled or comes through the API.
    async fn recognise(
        &self,
        location: &Location,
        state: &mut State,
        secrets: &SecretSet,
    ) -> Result<(), Diagnostic> {
        for shared in
            self.others.with_lineage(&state.lineage, location).await.map_err(Diagnostic::error)?
        {
            secrets.absorb(&shared.secrets);
            if shared.replaces_copy && shared.state.serial > state.serial {
                *state = shared.into_state();
                break;
            }
            state.hide_outputs_like(&shared.state);
        }
        Ok(())
    }
}
