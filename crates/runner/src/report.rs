//! What the runner tells the controller. Secrets are hidden, but for [`PlanReport::canonical`] and
//! [`PlanReport::pinned`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aplomb_engine::engine::apply::OperationResult;
use aplomb_engine::engine::plan::{Action, Pinned, Summary};
use aplomb_engine::provider::pool::Key;
use aplomb_engine::report::{Difference, DriftedObject, Origin, Outline};
use aplomb_lang::lang::{Diagnostic, Diagnostics, SecretSet};
use aplomb_lang::module::addr::{InstanceAddr, ObjectAddr, ResourceAddr};
use aplomb_lang::state::{Operation, RemoteId, State};
use aplomb_lang::value::Path;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{DeclaredBackend, Gone, ProviderReads, RunnerExit};

#[derive(Serialize, Deserialize)]
pub struct LoadReport {
    /// The version of each provider that the configuration uses, by source.
    pub providers: BTreeMap<String, String>,
    /// What each remote module's source resolved to.
    pub modules: BTreeMap<String, String>,
    /// The addresses of its resources.
    pub blocks: Vec<String>,
    /// Whether a provider is one of a cloud's, whose process is large.
    pub uses_cloud: bool,
    /// The error says why its arguments have no value.
    pub backend: Option<Result<DeclaredBackend, String>>,
}

pub enum LoadError {
    Failed(Errors),
    Exited(RunnerExit),
    /// `sign` names what shows that the stack has a state elsewhere.
    OtherState {
        sign: String,
        blocks: Vec<String>,
    },
}

/// What policy needs to know of a plan. Its size follows the change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PlanReport {
    pub timestamp: Timestamp,
    pub coverage: Coverage,
    /// Whether an apply would do no more than save the refresh.
    pub is_empty: bool,
    /// Those that do something to a managed object.
    pub changes: Vec<ObjectChange>,
    pub changes_outputs: bool,
    /// Also of data sources and outputs.
    pub differences: Vec<Difference>,
    /// How many managed objects exist.
    pub objects: usize,
    /// What the refresh found, and the plan would undo.
    pub drift: Vec<DriftedObject>,
    /// What it found in arguments that the configuration leaves unset.
    pub unplanned: Vec<DriftedObject>,
    pub refresh: Refresh,
    /// Where its changes come from, besides drift. Empty in a correction.
    pub origins: Vec<Origin>,
    /// The data sources whose answer the state does not have, with all that each depends on.
    pub new_answers: BTreeMap<InstanceAddr, Arc<[ResourceAddr]>>,
    pub reads_untracked_files: bool,
    /// The objects from which `ignore_drift` keeps a change of their configuration.
    pub ignored: BTreeSet<InstanceAddr>,
    /// What it takes to make the plan again. It has real values.
    pub pinned: Pinned,
    /// The places in which answers are not those that the plan was given.
    pub unpinned: BTreeMap<InstanceAddr, BTreeSet<Path>>,
    pub warnings: Vec<Note>,
    /// What an approval binds to, with real values. Store only a keyed digest of it.
    pub canonical: Vec<String>,
}

/// Which objects a plan says anything about.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Coverage {
    #[default]
    Whole,
    /// What depends on an omitted object is left out too.
    Partial { covered: BTreeSet<ObjectAddr>, omitted: Vec<Omission> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Omission {
    pub instance: InstanceAddr,
    pub cause: OmissionCause,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum OmissionCause {
    CreateInterrupted,
    /// The configuration of the provider of this name is not known yet.
    ProviderUnknown(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ObjectChange {
    pub object: ObjectAddr,
    /// The address that the object had in state, if that was another.
    pub previous: Option<InstanceAddr>,
    pub action: Action,
    /// Every resource that its block depends on, directly or not.
    pub dependencies: Arc<[ResourceAddr]>,
    /// Whether the state has it.
    pub is_stored: bool,
    pub stored_id: Option<RemoteId>,
    /// Whether it counts among [`PlanReport::objects`].
    pub exists: bool,
    /// Whether its provider keeps anything outside the state and this machine.
    pub is_remote: bool,
    /// What a `kubernetes_manifest` describes, such as `ConfigMap`.
    pub manifest_kind: Option<String>,
    /// Whether it is gone, and has `prevent_destroy`.
    pub prevents_destroy: bool,
    /// Whether it takes a value that is not as the state has it.
    pub follows_upstream: bool,
    /// Whether it is replaced, and an update would do to undo its drift.
    pub is_replaced_for_more: bool,
    /// Whether it catches up with an object that an earlier correction has changed.
    pub is_outdated: bool,
    pub runs_provisioner: bool,
}

/// What a plan has read that the state does not have.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Refresh {
    pub gone: Vec<Gone>,
    /// The objects whose `id` the read has emptied or changed.
    pub changed_ids: Vec<DriftedObject>,
    /// For each configuration of a provider that keeps anything remote.
    pub providers: Vec<ProviderReads>,
    pub has_edits: bool,
    /// Whether saving it ends an interrupted operation.
    pub closes_intents: bool,
}

/// The limits on reads that a plan was under.
pub type ReadLimits = BTreeSet<Key>;

/// A plan as it is stored and shown.
#[derive(Serialize, Deserialize)]
pub struct PlanDocument {
    pub timestamp: Timestamp,
    pub summary: Summary,
    /// Of the managed objects that it changes.
    pub addresses: Vec<String>,
    pub outline: Outline,
    /// OpenTofu's JSON plan, in the two parts that [`crate::shared_values::join`] takes.
    pub json: String,
    pub values: String,
}

#[derive(Serialize, Deserialize)]
pub enum ApplyEvent {
    Started { object: ObjectAddr, operation: Operation },
    Provisioner { object: ObjectAddr, line: String },
    Finished(OperationResult),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ApplyReport {
    /// One for each planned operation.
    pub operations: Vec<OperationResult>,
    /// The creates whose error does not say whether they were refused.
    pub unclear_creates: Vec<InstanceAddr>,
    /// They have a reason exactly if the plan was not applied whole.
    pub notes: Notes,
}

/// Why something could not be loaded or planned.
#[derive(Clone, Serialize, Deserialize)]
pub struct Errors {
    pub notes: Notes,
    /// Sorted. Unlike a provider's words, which may hold the time, they are the same at each try.
    pub places: Vec<String>,
    /// Whether evaluation has used up its time or its memory.
    pub is_exhaustion: bool,
}

/// What is said of a run. Stored data has this form.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    /// Why the run waits, failed or was not applied.
    pub reason: Option<String>,
    pub diagnostics: Vec<Note>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    /// `error` or `warning`.
    pub severity: String,
    pub summary: String,
    pub detail: Option<String>,
    pub address: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The whole message, with its source snippet.
    pub text: String,
}

impl PlanReport {
    /// Its drift, and each other object whose id has changed.
    pub fn found_drift(&self) -> impl Iterator<Item = &DriftedObject> {
        let is_more = |it: &&DriftedObject| self.drift.iter().all(|own| own.address != it.address);
        self.drift.iter().chain(self.refresh.changed_ids.iter().filter(is_more))
    }
}

impl Coverage {
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Whole)
    }

    pub fn covers(&self, address: &str) -> bool {
        let Self::Partial { covered, .. } = self else { return true };
        address.parse().is_ok_and(|address| covered.contains(&address))
    }

    /// The instances that are left out because their create was interrupted.
    pub fn uncertain(&self) -> impl Iterator<Item = &InstanceAddr> {
        let all = self.omitted().iter();
        all.filter(|it| it.cause == OmissionCause::CreateInterrupted).map(|it| &it.instance)
    }

    /// The names of the providers whose objects are left out, since they are not known yet.
    pub fn unknown_providers(&self) -> Vec<String> {
        let names = self.omitted().iter().filter_map(|it| match &it.cause {
            OmissionCause::ProviderUnknown(name) => Some(name.clone()),
            OmissionCause::CreateInterrupted => None,
        });
        BTreeSet::from_iter(names).into_iter().collect()
    }

    pub fn omitted(&self) -> &[Omission] {
        match self {
            Self::Whole => &[],
            Self::Partial { omitted, .. } => omitted,
        }
    }
}

impl ObjectChange {
    /// Its address in the state that the plan started from.
    pub fn stored_as(&self) -> ObjectAddr {
        let instance = self.previous.as_ref().unwrap_or(&self.object.instance).clone();
        ObjectAddr { instance, deposed: self.object.deposed.clone() }
    }
}

impl Errors {
    pub fn saying(summary: impl ToString) -> Self {
        Diagnostics::from(Diagnostic::error(summary)).into()
    }

    /// A load has not yet learnt the secrets of the `state`.
    pub(crate) fn of_load(errors: Diagnostics, state: &State, secrets: &SecretSet) -> Self {
        state.add_secrets_to(secrets);
        secrets.hide_in(errors).into()
    }

    /// The first in one line, and how many more there are.
    pub fn reason(&self) -> String {
        self.notes.reason.clone().unwrap_or_default()
    }
}

impl From<RunnerExit> for Errors {
    fn from(exit: RunnerExit) -> Self {
        Self { is_exhaustion: matches!(exit, RunnerExit::OutOfMemory(_)), ..Self::saying(exit) }
    }
}

impl From<RunnerExit> for LoadError {
    fn from(exit: RunnerExit) -> Self {
        Self::Exited(exit)
    }
}

impl Notes {
    /// Whether an error may come from a file of the repository that is not checked out.
    pub fn may_lack_file(&self) -> bool {
        self.diagnostics.iter().filter(|it| it.severity == "error").any(|error| {
            let text = format!("{} {}", error.summary, error.detail.as_deref().unwrap_or_default());
            let text = text.to_lowercase();
            let says = |words: &[&str]| words.iter().any(|it| text.contains(it));
            says(&["no such file or directory", "file does not exist", "cannot find the file"])
                || (says(&["../"]) && says(&["not found", "not exist", "missing"]))
        })
    }
}

impl From<Diagnostics> for Errors {
    fn from(all: Diagnostics) -> Self {
        let place = |error: &Diagnostic| match (&error.span, &error.subject) {
            (Some(span), _) => span.to_string(),
            (None, Some(subject)) => subject.clone(),
            (None, None) => error.summary.clone(),
        };
        let mut places = Vec::from_iter(all.iter().filter(|it| it.is_error()).map(place));
        places.sort();
        let is_exhaustion = all.iter().any(|it| it.is_exhaustion);
        Self { notes: Notes::from(&all), places, is_exhaustion }
    }
}

impl From<&Diagnostics> for Notes {
    fn from(all: &Diagnostics) -> Self {
        let reason = all.has_errors().then(|| all.to_string());
        Self { reason, diagnostics: all.iter().map(Note::from).collect() }
    }
}

impl From<&Diagnostic> for Note {
    fn from(diagnostic: &Diagnostic) -> Self {
        Self {
            severity: if diagnostic.is_error() { "error" } else { "warning" }.into(),
            summary: diagnostic.summary.clone(),
            detail: diagnostic.detail.clone(),
            address: diagnostic.subject.clone(),
            file: diagnostic.span.as_ref().map(|span| span.source().name.clone()),
            line: diagnostic.span.as_ref().map(|span| span.line()),
            text: diagnostic.render(),
        }
    }
}
