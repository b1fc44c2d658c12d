//! Gives `terraform_remote_state` the outputs of the daemon's other stacks, and `http` backends.

use std::sync::Arc;

use aplomb_engine::provider::{Backends, Location};
use aplomb_lang::lang::{Diagnostic, SecretSet};
use aplomb_lang::state::{Output, State};
use aplomb_lang::value::{Name, Type, Value};
use aplomb_source::{Environment, HttpBackend};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// What the runner may ask the controller while it evaluates. An error is a sentence for people.
#[async_trait]
pub trait OtherStacks: Send + Sync {
    /// `None` unless the settings say that a stack holds the state which was at `location`.
    async fn at(&self, location: &Location) -> Option<Result<SharedState, String>>;

    async fn with_lineage(&self, lineage: &str) -> Result<Vec<SharedState>, String>;
}

#[derive(Serialize, Deserialize)]
pub struct SharedState {
    /// With nothing but its outputs.
    pub state: State,
    /// Those of its stack, of which the outputs may hold copies.
    pub secrets: SecretSet,
    /// The outputs that it lacks because the reader may not have them.
    pub withheld: Vec<Name>,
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
    http: HttpBackend,
}

impl RemoteStates {
    /// `environment` is that of the stack that reads.
    pub fn new(others: Arc<dyn OtherStacks>, environment: &Environment) -> Self {
        Self { others, http: HttpBackend(environment.clone()) }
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
        Some(match self.http.read(location, secrets).await? {
            Ok(mut state) => self.recognise(&mut state, secrets).await.map(|()| state),
            Err(error) => Err(error),
        })
    }

    /// A stack's state is known by its lineage, whether it was pulled or comes through the API.
    async fn recognise(&self, state: &mut State, secrets: &SecretSet) -> Result<(), Diagnostic> {
        for shared in self.others.with_lineage(&state.lineage).await.map_err(Diagnostic::error)? {
            secrets.absorb(&shared.secrets);
            state.hide_outputs_like(&shared.state);
        }
        Ok(())
    }
}
