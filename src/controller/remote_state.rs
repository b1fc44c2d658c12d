//! Answers the runner's questions about this daemon's stacks, for `terraform_remote_state`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Controller, secrets};
use crate::provider::Location;
use crate::runner::{OtherStacks, SharedState};
use crate::settings::Stack;
use crate::state::State;
use crate::store::{self, StoreError};

pub struct RemoteStates {
    pub controller: Arc<Controller>,
    /// `None` for a preview, which gets no sensitive output.
    pub reader: Option<Arc<Stack>>,
}

impl RemoteStates {
    /// With whether the stack has a state yet. `None` if there is no such stack.
    async fn shared(&self, name: &str) -> Result<Option<(SharedState, bool)>, StoreError> {
        let (store, setup) = (&self.controller.store, self.controller.setup());
        let Some(stack) = store::stacks::find(store, name).await? else { return Ok(None) };
        let (snapshot, table) =
            (store::revision::snapshot(store, stack.id).await?, stack.table_in(&setup.settings));
        let secrets =
            secrets::secrets_of_stack(store, &setup.settings, table, &snapshot.state).await?;
        let exists = snapshot.exists();
        let state = State { outputs: snapshot.state.outputs, ..State::default() };
        let may_read = |output: &str| {
            self.reader.as_ref().is_some_and(|reader| reader.may_read(output, name, table))
        };
        let withheld = state.outputs.iter().filter(|(name, it)| it.sensitive && !may_read(name));
        let withheld = withheld.map(|(name, _)| name.clone()).collect();
        Ok(Some((SharedState { state, secrets, withheld }, exists)))
    }
}

#[async_trait]
impl OtherStacks for RemoteStates {
    /// Empty outputs, or the data source's defaults, would plan away whatever uses the real ones.
    async fn at(&self, location: &Location) -> Option<Result<SharedState, String>> {
        let setup = self.controller.setup();
        let name = &setup.settings.remote_states.iter().find(|it| it.matches(location))?.stack;
        let missing = |what| format!("`remote_states` leads to the stack `{name}`, which {what}");
        Some(match self.shared(name).await {
            Ok(Some((mut shared, true))) => {
                shared.state.outputs.retain(|name, _| !shared.withheld.contains(name));
                // A preview applies nothing, so it may go on without them.
                shared.withheld.retain(|_| self.reader.is_some());
                Ok(shared)
            }
            Ok(Some(_)) => Err(missing("has no state yet")),
            Ok(None) => Err(missing("does not exist")),
            Err(error) => Err(error.to_string()),
        })
    }

    async fn with_lineage(&self, lineage: &str) -> Result<Vec<SharedState>, String> {
        let all = async {
            let mut all = Vec::new();
            for name in store::producers::with_lineage(&self.controller.store, lineage).await? {
                all.extend(self.shared(&name).await?.map(|(shared, _)| shared));
            }
            Ok::<_, StoreError>(all)
        };
        all.await.map_err(|error| error.to_string())
    }
}
