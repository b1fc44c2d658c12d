//! What exists: objects, outputs, the version 4 state file and the journal.

mod file;
mod journal;
mod object;
mod places;
mod pushed;
mod remote_id;
mod secrets;
mod surgery;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

pub use file::{Extras, FormatError, StateFile, decode, encode};
pub use journal::{Edit, Intent, Journal, JournalError, Operation};
pub use object::{AppliedConfig, Attributes, Object, Output, storable};
pub use places::{copied_paths, masked_paths};
pub use pushed::Pushed;
pub use remote_id::RemoteId;
pub use surgery::SurgeryError;

use crate::module::VersionConstraint;
use crate::module::addr::{ObjectAddr, ProviderSource};
use crate::value::Name;

/// The largest state file that is taken over the network.
pub const MAX_FILE_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct State {
    /// Tells this state from any other that happens to have the same serial.
    pub lineage: String,
    /// Rises with every write.
    pub serial: u64,
    pub objects: BTreeMap<ObjectAddr, Arc<Object>>,
    pub outputs: BTreeMap<Name, Output>,
    /// Provider calls that began and whose result was never recorded.
    pub intents: BTreeMap<Uuid, Intent>,
    /// Only a state file has them.
    #[serde(skip)]
    pub extras: Extras,
}

impl State {
    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Put(addr, object) => drop(self.objects.insert(addr, object)),
            Edit::Remove(addr) => drop(self.objects.remove(&addr)),
            Edit::SetOutput(name, output) => drop(self.outputs.insert(name, output)),
            Edit::RemoveOutput(name) => drop(self.outputs.remove(&name)),
            Edit::Open(intent) => drop(self.intents.insert(intent.id, intent)),
            Edit::Close(id) => drop(self.intents.remove(&id)),
        }
    }

    /// What makes its objects and outputs those of `new`.
    pub fn edits_to(&self, new: &Self) -> Vec<Edit> {
        let gone = self
            .objects
            .keys()
            .filter(|addr| !new.objects.contains_key(addr))
            .cloned()
            .map(Edit::Remove);
        let changed =
            new.objects.iter().filter(|(addr, object)| self.objects.get(addr) != Some(object));
        let unset = self
            .outputs
            .keys()
            .filter(|name| !new.outputs.contains_key(*name))
            .cloned()
            .map(Edit::RemoveOutput);
        let set =
            new.outputs.iter().filter(|(name, output)| self.outputs.get(*name) != Some(output));
        gone.chain(changed.map(|(addr, object)| Edit::Put(addr.clone(), object.clone())))
            .chain(unset)
            .chain(set.map(|(name, output)| Edit::SetOutput(name.clone(), output.clone())))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.outputs.is_empty()
    }

    /// The creates that began and were never recorded, so their objects may exist all the same.
    pub fn uncertain(&self) -> impl Iterator<Item = &Intent> {
        self.intents.values().filter(|intent| intent.operation == Operation::Create)
    }

    /// The providers that its objects need, uncertain ones included and the built-in one aside.
    pub fn providers(
        &self,
        required: &BTreeMap<ProviderSource, VersionConstraint>,
    ) -> BTreeSet<ProviderSource> {
        let planned = self.uncertain().filter_map(|intent| intent.planned.as_ref());
        let sources: BTreeSet<_> = self
            .objects
            .values()
            .chain(planned)
            .map(|object| &object.provider.block.source)
            .collect();
        sources
            .into_iter()
            .filter(|source| !source.is_built_in())
            .map(|source| source.as_stored_for(required))
            .collect()
    }
}
