//! A plan, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Selection, Unattended, UnattendedFindings};
use crate::engine::last_applied::LastApplied;
use crate::engine::program::Program;
use crate::engine::recovery::{self, HeldCreate};
use crate::engine::volatile::Kept;
use crate::lang::Diagnostics;
use crate::module::addr::{
    AttributePattern, InstanceAddr, KeyPattern, ModuleInstance, ModulePath, ObjectAddr,
    ProviderInstance, ResourceAddr,
};
use crate::module::blocks::IgnoreChanges;
use crate::module::blocks::ImportBy;
use crate::provider::ResourceType;
use crate::state::{Edit, Intent, Operation, State};
use crate::value::{Fields, Name, Path, Step, Value};

#[derive(Clone, Debug)]
pub struct PlanOptions {
    pub goal: Goal,
    /// Whether to read objects from their providers first.
    pub refresh: bool,
    /// What `plantimestamp()` gives.
    pub timestamp: Timestamp,
    pub selection: Selection,
    /// Instances to replace, whether or not anything about them has changed.
    pub replace: Vec<InstanceAddr>,
    /// They act as `ignore_changes`.
    pub ignored: Vec<AttributePattern>,
    pub volatile: Volatile,
    /// Whether any interrupted create may be repeated unasked.
    pub retry_creates: bool,
    /// Set by the daemon.
    pub unattended: Option<Unattended>,
}

/// What becomes of values from `timestamp()`, `plantimestamp()`, `uuid()` and `bcrypt()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Volatile {
    /// They are new in every plan.
    #[default]
    Fresh,
    /// The same, and a warning names each.
    Warn,
    /// What exists keeps the values that it has, with the same warnings.
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    #[default]
    Converge,
    Destroy,
    /// Bring the state up to date, and change nothing.
    RefreshOnly,
}

/// Every value in a plan carries its sensitive marks, the schema's included.
#[derive(Clone)]
pub struct Plan {
    pub options: PlanOptions,
    /// The root variables as the configuration sees them, but for the ephemeral ones.
    pub variables: Fields,
    /// In address order. Objects that stay as they are have a `NoOp`.
    pub changes: Vec<Change>,
    /// Objects that the refresh found changed or gone, whether or not the plan minds.
    pub drift: Vec<Drift>,
    /// Data sources that were read while planning.
    pub readings: Vec<DataRead>,
    pub outputs: Vec<OutputChange>,
    pub checks: Vec<CheckResult>,
    pub warnings: Diagnostics,
    /// The state that the plan started from. An apply is refused once its serial has moved.
    pub base: State,
    /// Interrupted creates. The plan leaves them out, with what depends on them.
    pub held: Vec<HeldCreate>,
    /// What the refresh learnt. An apply commits these first, unless the plan is unattended.
    pub refreshed: Vec<Edit>,
    /// What stands in for the volatile values in providers' configurations.
    pub kept: BTreeMap<ProviderInstance, Kept>,
    pub unattended: UnattendedFindings,
    /// The graph that was planned, so that the apply walks the same one.
    pub program: Arc<Program>,
}

#[derive(Clone)]
pub struct Change {
    pub object: ObjectAddr,
    /// The address that the object had in state, if that was another.
    pub previous: Option<InstanceAddr>,
    /// Set when the object is adopted by this plan.
    pub imported: Option<ImportBy<Value>>,
    pub provider: ProviderInstance,
    pub kind: Arc<ResourceType>,
    pub action: Action,
    pub reason: Option<Reason>,
    /// As refreshed. Null when there is no object.
    pub before: Value,
    /// Null when there will be none.
    pub after: Value,
    /// The attributes that force a replacement.
    pub replace_paths: Vec<Path>,
    /// What stands in for the volatile values in the configuration of an update.
    pub kept: Kept,
    pub config: Config,
    /// Every resource that its block depends on, directly or not.
    pub dependencies: Arc<[ResourceAddr]>,
    /// What the provider wants back when it deletes the object.
    pub private: Vec<u8>,
}

/// What an unattended plan knows of the configuration of an object that it changes.
#[derive(Clone)]
pub struct Config {
    /// Null for an object that is no longer declared.
    pub now: Value,
    pub applied: Option<LastApplied>,
    /// The places in which a correction has put back what was applied.
    pub held: Kept,
    /// Whether it has `prevent_destroy`. Known only for an object that is gone.
    pub prevents_destroy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    NoOp,
    Create,
    /// Of a data source, during the apply.
    Read,
    Update,
    DeleteThenCreate,
    CreateThenDelete,
    Delete,
    /// The object leaves the state, and goes on existing.
    Forget,
    /// A replacement under `destroy = false`. The old object is forgotten when the new one is stored.
    ForgetThenCreate,
    /// Of an ephemeral resource, in every run.
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Tainted,
    CannotUpdate,
    Triggered,
    Requested,
    NoMoveTarget,
    InCheck,
    EnabledFalse,
    NoResourceConfig,
    NoModule,
    WrongRepetition,
    CountIndex,
    EachKey,
    SkipDestroyInConfig,
    SkipDestroyInState,
    ConfigUnknown,
    DependencyPending,
}

#[derive(Clone)]
pub struct Drift {
    pub instance: InstanceAddr,
    pub previous: Option<InstanceAddr>,
    pub provider: ProviderInstance,
    pub kind: Arc<ResourceType>,
    pub stored: Value,
    /// Null when the object is gone. The same as `stored` when only its address moved.
    pub actual: Value,
}

#[derive(Clone)]
pub struct DataRead {
    pub instance: InstanceAddr,
    pub provider: ProviderInstance,
    pub kind: Arc<ResourceType>,
    pub value: Value,
    pub config: Value,
    /// The state's answer, if that was to the same question.
    pub earlier: Option<Value>,
    /// Whether it is not that answer, volatile places aside.
    pub is_new: bool,
}

#[derive(Clone)]
pub struct OutputChange {
    pub name: Name,
    /// `NoOp`, `Create`, `Update` or `Delete`.
    pub action: Action,
    pub before: Value,
    pub after: Value,
    pub was_sensitive: bool,
    pub sensitive: bool,
}

#[derive(Clone)]
pub struct CheckResult {
    pub module: ModulePath,
    pub name: Name,
    pub status: CheckStatus,
    pub instances: Vec<(ModuleInstance, CheckStatus)>,
}

/// In the order in which they outweigh each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Pass,
    Unknown,
    Fail,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            goal: Goal::default(),
            refresh: true,
            timestamp: Timestamp::now(),
            selection: Selection::default(),
            replace: Vec::new(),
            ignored: Vec::new(),
            volatile: Volatile::default(),
            retry_creates: false,
            unattended: None,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self { now: Value::NULL, applied: None, held: Kept::default(), prevents_destroy: false }
    }
}

impl PlanOptions {
    /// Whether objects get a record of their configuration.
    pub(in crate::engine) fn records_config(&self) -> bool {
        self.unattended.as_ref().is_some_and(|it| !it.is_quick)
    }
}

impl Plan {
    /// Whether an apply would do no more than save what the refresh learnt.
    pub fn is_empty(&self) -> bool {
        let drift_matters = self.options.goal == Goal::RefreshOnly && !self.drift.is_empty();
        !drift_matters
            && !self.changes.iter().any(Change::has_effect)
            && self.outputs.iter().all(|output| output.action == Action::NoOp)
    }

    pub fn change(&self, object: &ObjectAddr) -> Option<&Change> {
        self.changes.get(self.changes.binary_search_by(|change| change.object.cmp(object)).ok()?)
    }

    pub fn drift_of(&self, instance: &InstanceAddr) -> Option<&Drift> {
        self.drift.get(self.drift.binary_search_by(|drift| drift.instance.cmp(instance)).ok()?)
    }

    /// Whether the block's own `ignore_changes` names the argument that `path` lies in.
    pub fn ignores_changes(&self, instance: &InstanceAddr, path: &Path) -> bool {
        match self.program.resource(&instance.block()).map(|it| &it.block.lifecycle.ignore_changes)
        {
            Some(IgnoreChanges::All) => true,
            Some(IgnoreChanges::Paths(all)) => {
                all.iter().any(|(it, _)| path.starts_with(it) || it.starts_with(path))
            }
            _ => false,
        }
    }

    /// Whether the read has emptied or changed the `id` of a remote object, and that is not ignored.
    pub fn changes_id(&self, Drift { instance, provider, stored, actual, .. }: &Drift) -> bool {
        let [old, new] = [stored, actual].map(|it| it.field("id").and_then(Value::as_str));
        let names_id = |way: &&[KeyPattern]| matches!(way, [only] if only.is_name() && only.matches(&Step::Attr("id".into())));
        old.is_some_and(|id| !id.is_empty())
            && !actual.is_null()
            && old != new
            && !provider.block.source.keeps_nothing_remote()
            && !AttributePattern::ways(&self.options.ignored, instance).iter().any(names_id)
    }

    /// Those of the updates and deletes whose objects it has refreshed, and of the creates that it
    /// neither holds nor repeats.
    pub fn settled_intents(&self) -> impl Iterator<Item = &Intent> {
        let retried = recovery::retried(&self.program.root, &self.base, &self.held);
        let is_gone = |object| {
            !self.base.objects.contains_key(object)
                || self
                    .refreshed
                    .iter()
                    .any(|it| matches!(it, Edit::Remove(addr) if addr == object))
        };
        self.base.intents.values().filter(move |intent| match intent.operation {
            Operation::Create => {
                self.options.goal != Goal::RefreshOnly
                    && self.held.iter().chain(&retried).all(|held| held.intent.id != intent.id)
            }
            _ => {
                self.options.refresh
                    && (self.change(&intent.object).is_some() || is_gone(&intent.object))
            }
        })
    }
}

impl Drift {
    pub fn has_moved(&self, path: &Path) -> bool {
        let [stored, actual] =
            [&self.stored, &self.actual].map(|it| it.at(path).cloned().unwrap_or(Value::NULL));
        !stored.same_as(&actual)
    }
}

impl Change {
    /// Its address in the state that the plan started from.
    pub fn stored_as(&self) -> ObjectAddr {
        ObjectAddr {
            instance: self.previous.clone().unwrap_or_else(|| self.object.instance.clone()),
            deposed: self.object.deposed.clone(),
        }
    }

    /// The arguments that it changes, and that a correction of another object has left outdated.
    pub fn outdated_arguments(&self) -> BTreeSet<Name> {
        let places = self.config.applied.iter().flat_map(LastApplied::outdated);
        let changes = |path: &&Path| {
            !self.before.at(path).zip(self.after.at(path)).is_some_and(|(a, b)| a.same_as(b))
        };
        places.filter(changes).filter_map(|path| path.steps().first()?.name().cloned()).collect()
    }

    /// What every run does again, such as reading a check's data source, has none.
    pub fn has_effect(&self) -> bool {
        let idle = matches!(self.action, Action::NoOp | Action::Open)
            || self.reason == Some(Reason::InCheck);
        !idle || self.previous.is_some() || self.imported.is_some()
    }
}

impl Action {
    pub fn creates(self) -> bool {
        matches!(
            self,
            Self::Create | Self::DeleteThenCreate | Self::CreateThenDelete | Self::ForgetThenCreate
        )
    }

    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::DeleteThenCreate | Self::CreateThenDelete)
    }

    /// Whether an object leaves the state, and goes on existing.
    pub fn forgets(self) -> bool {
        matches!(self, Self::Forget | Self::ForgetThenCreate)
    }
}

impl Reason {
    /// As `action_reason` in a JSON plan.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tainted => "replace_because_tainted",
            Self::CannotUpdate => "replace_because_cannot_update",
            Self::Requested => "replace_by_request",
            Self::NoMoveTarget => "delete_because_no_move_target",
            Self::InCheck => "read_because_check_nested",
            Self::Triggered => "replace_by_triggers",
            Self::EnabledFalse => "delete_because_enabled_false",
            Self::NoResourceConfig => "delete_because_no_resource_config",
            Self::NoModule => "delete_because_no_module",
            Self::WrongRepetition => "delete_because_wrong_repetition",
            Self::CountIndex => "delete_because_count_index",
            Self::EachKey => "delete_because_each_key",
            Self::SkipDestroyInConfig => "forgot_because_lifecycle_destroy_in_config",
            Self::SkipDestroyInState => "forgot_because_lifecycle_destroy_in_state",
            Self::ConfigUnknown => "read_because_config_unknown",
            Self::DependencyPending => "read_because_dependency_pending",
        }
    }
}
