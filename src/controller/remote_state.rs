//! Answers the runner's questions about this daemon's stacks, for `terraform_remote_state`.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::backend::{self, place_of};
use super::{Controller, producers, secrets};
use crate::provider::Location;
use crate::report::printable;
use crate::runner::{OtherStacks, SharedState};
use crate::settings::Stack;
use crate::source::Environment;
use crate::source::git::WorkingFolder;
use crate::state::State;
use crate::store::{self, BackendMode, StoreError};

pub struct RemoteStates {
    pub controller: Arc<Controller>,
    pub reader: Arc<Stack>,
    /// A preview gets no sensitive output, and has no credentials for a backend.
    pub is_preview: bool,
    pub environment: Environment,
    pub folder: WorkingFolder,
    /// The places that were asked for.
    pub reads: Arc<Mutex<BTreeSet<String>>>,
}

impl RemoteStates {
    fn place(&self, location: &Location) -> Option<String> {
        place_of(location, &self.environment, &self.reader, &self.folder).map(|it| printable(&it))
    }

    /// With whether the stack has a state yet. `None` if there is no such stack.
    async fn shared(
        &self,
        name: &str,
        place: Option<&str>,
    ) -> Result<Option<(SharedState, bool)>, StoreError> {
        let (store, setup) = (&self.controller.store, self.controller.setup());
        let Some(stack) = store::stacks::find(store, name).await? else { return Ok(None) };
        let (snapshot, table) =
            (store::revision::snapshot(store, stack.id).await?, stack.table_in(&setup.settings));
        let secrets =
            secrets::secrets_of_stack(store, &setup.settings, table, &snapshot.state).await?;
        let exists = snapshot.exists();
        let state = State {
            outputs: snapshot.state.outputs,
            serial: snapshot.state.serial,
            ..State::default()
        };
        let is_dependency =
            producers::is_dependency(store, &setup.settings, &self.reader, name).await?;
        let may_read = |output: &str| {
            !self.is_preview && (is_dependency || self.reader.may_read(output, name, table))
        };
        let withheld = state.outputs.iter().filter(|(name, it)| it.sensitive && !may_read(name));
        let withheld = withheld.map(|(name, _)| name.clone()).collect();
        let replaces_copy = match place {
            Some(place) if stack.backend_place.as_deref() == Some(place) => {
                stack.backend_mode == BackendMode::Unused
            }
            Some(place) => backend::was_at(store, stack.id, place).await?,
            None => false,
        };
        Ok(Some((SharedState { state, secrets, withheld, replaces_copy }, exists)))
    }

    /// The stack whose state stands in for the one at `place`. Only one that has shown that it can
    /// read that place does, so a commit cannot claim another stack's.
    async fn owner(&self, place: &str) -> Result<Option<String>, StoreError> {
        let is_current = |mode| match mode {
            BackendMode::Detached => true,
            BackendMode::Watched | BackendMode::WrittenBack => self.is_preview,
            BackendMode::Unused | BackendMode::Empty => false,
        };
        let all = store::backends::at(&self.controller.store, place).await?.into_iter();
        let owners = all.filter(|(_, mode)| is_current(*mode));
        Ok(owners.min_by_key(|(_, mode)| *mode == BackendMode::Watched).map(|(name, _)| name))
    }
}

#[async_trait]
impl OtherStacks for RemoteStates {
    /// Empty outputs, or the data source's defaults, would plan away whatever uses the real ones.
    async fn at(&self, location: &Location) -> Option<Result<SharedState, String>> {
        let (setup, place) = (self.controller.setup(), self.place(location));
        self.reads.lock().extend(place.clone());
        let (name, way) = match setup.settings.remote_states.iter().find(|it| it.matches(location))
        {
            Some(entry) => (entry.stack.clone(), "`remote_states`"),
            None => match self.owner(&place?).await {
                Ok(owner) => (owner?, "this backend"),
                Err(error) => return Some(Err(error.to_string())),
            },
        };
        let missing = |what| format!("{way} leads to the stack `{name}`, which {what}");
        Some(match self.shared(&name, None).await {
            Ok(Some((mut shared, true))) => {
                shared.state.outputs.retain(|name, _| !shared.withheld.contains(name));
                // A preview applies nothing, so it may go on without them.
                shared.withheld.retain(|_| !self.is_preview);
                Ok(shared)
            }
            Ok(Some(_)) => Err(missing("has no state yet")),
            Ok(None) => Err(missing("does not exist")),
            Err(error) => Err(error.to_string()),
        })
    }

    async fn with_lineage(
        &self,
        lineage: &str,
        location: &Location,
    ) -> Result<Vec<SharedState>, String> {
        let all = async {
            let (mut all, place) = (Vec::new(), self.place(location));
            for name in store::producers::with_lineage(&self.controller.store, lineage).await? {
                all.extend(self.shared(&name, place.as_deref()).await?.map(|(shared, _)| shared));
            }
            Ok::<_, StoreError>(all)
        };
        all.await.map_err(|error| error.to_string())
    }
}
