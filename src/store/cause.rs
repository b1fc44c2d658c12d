//! Why a stack is not in sync. A variant's name is its `code` in the API, so it never changes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ClientLock, Pause, RequestKind, RunId};

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(CauseCode),
    derive(Serialize, Deserialize, strum::Display),
    serde(rename_all = "snake_case"),
    strum(serialize_all = "snake_case")
)]
pub enum Cause {
    // The plan is only shown.
    #[error("the plan is only shown, since `apply` is `never`")]
    ApplyNever,
    #[error("the plan has changes, and is only shown since the stack is watched")]
    Watched,
    #[error("drift is left alone, since `drift` is `report`")]
    DriftReported,
    #[error("nothing else is left to do")]
    OnlyUncertainLeft,
    #[error("applying has not removed this difference: {}", some_of(.0))]
    StuckBesideUncertain(Vec<String>),
    #[error("run {0} was rejected; `aplomb reopen {0}` offers its plan again")]
    Rejected(RunId),
    #[error("{0}")]
    PolicyCommandDenies(String),

    // The plan needs approval.
    #[error("`apply` is `manual`")]
    ApplyManual,
    #[error(
        "the stack has `approvals` or `approvers`, so no request goes through on one person's word"
    )]
    RequestNeedsApprovers,
    #[error("the stack has no state yet, and is not set to `new`")]
    NotNew,
    #[error(
        "there is no state at {0}, so the stack counts as new; check its workspace and `backend_config`"
    )]
    BackendEmpty(String),
    #[error(
        "the backend has no lock, so this drift may be a `tofu apply` that is still running; give \
         the backend a lock, or set `write_back = false`"
    )]
    BackendLacksLock,
    #[error("the plan deletes or replaces {}", some_of(.0))]
    Destroys(Vec<String>),
    #[error("the plan {} most of the stack: {} of {objects} objects", loses(*deletes, *forgets), deletes + forgets)]
    LosesMostObjects { deletes: usize, forgets: usize, objects: usize },
    #[error("the plan deletes or replaces what is protected: {}", some_of(.0))]
    DestroysProtected(Vec<String>),
    #[error("the plan forgets what is protected: {}", some_of(.0))]
    ForgetsProtected(Vec<String>),
    #[error("what is protected has disappeared, and would come back empty: {}", some_of(.0))]
    RecreatesProtected(Vec<String>),
    #[error("the plan changes what was just adopted, so check its id: {}", some_of(.0))]
    ChangesAdopted(Vec<String>),
    #[error("undoing drift deletes or replaces {}", some_of(.0))]
    CorrectionDestroys(Vec<String>),
    #[error("undoing drift runs the provisioners of {} with the credentials of an apply; check them in Git", some_of(.0))]
    CorrectionProvisions(Vec<String>),
    #[error("the plan undoes drift, and `drift` is `approve`")]
    DriftNeedsApproval,
    #[error("the plan also undoes drift, and `drift` is `report`")]
    UndoesReportedDrift,
    #[error("the plan also undoes a change that is being kept in a pull request: {}", some_of(.0))]
    UndoesKept(Vec<String>),
    #[error("these inputs were waiting before drift changed their plan")]
    DriftChangedPlan,
    #[error(
        "applying has not removed this difference, so it is not tried again unasked: {}",
        some_of(.0)
    )]
    Stuck(Vec<String>),
    #[error("{0} and do not approve")]
    LooksRenamed(Predecessor),
    #[error("the stack's state is that of the folder `{0}`, which had its name")]
    FolderChanged(String),
    #[error("the plan builds again what run {0} was to destroy")]
    RebuildsDestroyed(RunId),
    #[error(
        "the settings that the stack inherits from a glob have changed; check its policy and its \
         variables"
    )]
    InheritedSettingsChanged,
    #[error(
        "the state was written from outside; check that the plan undoes nothing, and creates \
         nothing twice"
    )]
    StateEdited,
    #[error("an earlier plan of these inputs was rejected")]
    RejectedBefore,
    #[error("run {0} was cancelled")]
    CancelledBefore(RunId),
    #[error("the apply of run {0} failed")]
    FailedBefore(RunId),
    #[error("the plan changed after {}", .0.map_or("an approval".into(), |run| format!("run {run} was approved")))]
    PlanChanged(Option<RunId>),
    #[error("{0}")]
    PolicyCommandHolds(String),

    // The change is neither new input nor drift, and `follow` does not name its source.
    #[error(
        "{} has a new answer, which changes {}. This clears by itself if the old answer returns, and \
         `follow` lets such changes through",
        some_of(sources),
        some_of(affected)
    )]
    NewAnswer { sources: Vec<String>, affected: Vec<String> },
    #[error(
        "an attribute of {} has moved by itself, which changes {}. `follow` lets such changes through",
        some_of(sources),
        some_of(affected)
    )]
    AttributeMoved { sources: Vec<String>, affected: Vec<String> },
    #[error("{} has expired. `follow` lets it be renewed unasked", some_of(.0))]
    Expired(Vec<String>),
    #[error(
        "the configuration of {} has changed through a file, a path or an earlier run. `follow` lets \
         such changes through",
        some_of(.0)
    )]
    ConfigurationChanged(Vec<String>),
    #[error(
        "its provider wants to change {}, although no input has changed and nothing has drifted. \
         `follow` lets such changes through",
        some_of(.0)
    )]
    ChangedByProvider(Vec<String>),
    #[error(
        "{} was deleted, and would come back without its data. `recreate` lets it come back unasked",
        some_of(.0)
    )]
    Recreates(Vec<String>),

    // The evidence is doubtful.
    #[error(
        "{gone} of {objects} objects of provider {provider} read as gone. Check its credentials and \
         endpoint. This clears by itself if they return"
    )]
    MostObjectsGone { provider: String, gone: usize, objects: usize, creates_them: bool },
    #[error(
        "the credentials of provider {provider} have changed, and {differing} of its {objects} objects \
         now differ. Check that they are for the same account. This clears by itself if they are put back"
    )]
    CredentialsChanged { provider: String, differing: usize, objects: usize },
    #[error(
        "a read has emptied or changed the id of {}. Check its provider's endpoint. This clears by \
         itself if the id returns, and `aplomb reconcile --refresh-only` saves the new one",
        some_of(.0)
    )]
    IdChanged(Vec<String>),
    #[error(
        "{} reads as gone within a day of its last creation. Check that it does not exist, and what \
         deletes it. This clears by itself if it returns",
        some_of(.0)
    )]
    GoneAgain(Vec<String>),
    #[error(
        "the create of {} has failed three times, with an error that does not say whether anything \
         was made. Look for copies of it",
        some_of(.0)
    )]
    CreateKeepsFailing(Vec<String>),
    #[error(
        "the database was restored, or has gone back in time, so the state may lack what was applied \
         since. Check that the plan creates nothing twice, and import what exists"
    )]
    DatabaseRestored,
    #[error(
        "the files that applies left in the working folder were too large for the database, and this \
         daemon does not have them. Check that the plan deploys nothing without them"
    )]
    FilesLost,
    #[error(
        "the configuration of provider {} is not known yet, so its objects are not checked until \
         what it depends on is applied",
        some_of(.0)
    )]
    ProviderUnknown(Vec<String>),

    // A request needs approval.
    #[error("run {run}, a request to {}, waits for approval", .kind.verb())]
    RequestNeedsApproval { run: RunId, kind: RequestKind },
    #[error("a destroy always needs approval")]
    DestroyRequested,
    #[error("other stacks depend on this one: {}", some_of(.0))]
    HasConsumers(Vec<String>),
    #[error(
        "the stack has no baseline, so check the plan's commit and what it writes to the state"
    )]
    NoBaseline,
    #[error("what is protected has disappeared, and would be forgotten: {}", some_of(.0))]
    RefreshForgetsProtected(Vec<String>),
    #[error("the stack is not in sync, so check the plan's commit and all that it changes")]
    NotInSync,

    // Nothing may be applied just now, approved or not.
    #[error("{0}")]
    Paused(Pause),
    #[error("the deny window `{cron}` is open{}", ending(*until))]
    DenyWindow { cron: String, until: Option<Timestamp> },
    #[error("no allow window is open{}", ending(*until))]
    NoAllowWindow { until: Option<Timestamp> },
    #[error("it waits for the stack `{name}`, which {state}")]
    WaitsForStack { name: String, state: ProducerState },
    #[error(
        "something keeps undoing the correction of {}: it was made {count} times within {hours} \
         hours, and the next is at {until:.0}",
        some_of(addresses)
    )]
    Contested { addresses: Vec<String>, count: i64, hours: u64, until: Timestamp },
    #[error(
        "{} keeps changing: {count} of its changes were applied of late, and the next is at {until:.0}",
        some_of(sources)
    )]
    SourceKeepsChanging { sources: Vec<String>, count: i64, until: Timestamp },
    #[error("the change to {address} is being kept{}, so it is not undone before that ends, or {until:.0}", place.as_ref().map(|it| format!(" in {it}")).unwrap_or_default())]
    BeingKept { address: String, place: Option<String>, until: Timestamp },
    #[error("{} reads as gone, and a second read must agree 10 seconds later", some_of(.0))]
    ConfirmingDeletion(Vec<String>),
    #[error("two reads of {} in a row disagree, so it is read again", some_of(.0))]
    ReadsDisagree(Vec<String>),
    #[error("run {0} is approved")]
    ApprovedRunDeferred(RunId),
    #[error("run {run}, a request to {}, waits for that", .kind.verb())]
    RequestDeferred { run: RunId, kind: RequestKind },

    // The stack is blocked.
    #[error("{0}")]
    Locked(ClientLock),
    #[error("{0}; its state and objects are kept, and `aplomb rename` gives them to another stack")]
    Vanished(String),
    /// With the commands that resolve it.
    #[error("{0}")]
    CreateInterrupted(String),
    #[error(
        "{}the stack has no state in aplomb, but it has {sign}, so a run might create everything \
         a second time. In its folder, run `tofu state pull > state.json` and then \
         `aplomb state push {stack} state.json`. If nothing exists yet, set `new = true`",
        predecessor.as_ref().map(|it| format!("{it} and push nothing. If not: ")).unwrap_or_default()
    )]
    AwaitsState { stack: String, sign: String, predecessor: Option<Predecessor> },
    #[error("cannot read the state in {place}: {cause}")]
    BackendUnreadable { place: String, cause: String },
    #[error(
        "the state at {place} is locked by {holder}. This clears by itself when the lock is freed"
    )]
    BackendLocked { place: String, holder: String },
    #[error("the state is no longer at {0}. Put it back, or point the backend at where it is now")]
    BackendLost(String),
    #[error(
        "the state is written back to {old}, and the stack now names {new}. Undo that, run \
         `aplomb migrate {stack}` to write it to a new backend, or set `write_back = false`"
    )]
    BackendChanged { stack: String, old: String, new: String },
    #[error(
        "something else has written the state at {place}, so nothing is applied. `aplomb migrate {stack} \
         --take` takes that state, and `--overwrite` replaces it with aplomb's"
    )]
    TwoWriters { stack: String, place: String },
    #[error(
        "cannot write the state back to {place}: {cause}. The state is safe here, and this is tried again"
    )]
    WriteBackFailed { place: String, cause: String },
    #[error("aplomb cannot write {0}; set `write_back = false` to keep the state only here")]
    WriteBackUnsupported(&'static str),
    #[error("another replica may still be working on {}", some_of(.0))]
    ReplicaBusy(Vec<String>),

    #[error(
        "its check is overdue, so this is what an earlier one found. An API may hang, or the daemon \
         may be overloaded or down"
    )]
    CheckOverdue,

    // Something has failed, with these diagnostics.
    #[error("{0}")]
    PlanFailed(String),
    #[error("{0}")]
    ApplyFailed(String),
    #[error("{0}")]
    AfterApplyFailed(String),
    #[error("aplomb has a bug, and gave up this reconciliation; its log has the details")]
    InternalError,

    /// What is stored is damaged, or is the bare sentence of format 1. The next check replaces it.
    #[error("{0}")]
    Unknown(String),
}

/// A vanished stack, and the new one that looks like it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "this looks like the stack `{old}`, which has vanished and still has its objects; if it has \
     moved here, run `aplomb rename {old} {new}`"
)]
pub struct Predecessor {
    pub old: String,
    pub new: String,
}

/// Why a stack keeps those that depend on it waiting.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ProducerState {
    #[error("does not exist")]
    Absent,
    #[error("has vanished")]
    Vanished,
    #[error("is locked")]
    Locked,
    #[error("has failed")]
    Failed,
    #[error("is blocked")]
    Blocked,
    #[error("is not done yet")]
    Busy,
    #[error("has not applied its commit")]
    CommitNotApplied,
    #[error("has not applied its new inputs")]
    InputsNotApplied,
}

impl Cause {
    /// Whether it only puts an apply off, and ends with no new run.
    pub fn is_deferral(&self) -> bool {
        matches!(
            self,
            Self::Paused(_)
                | Self::DenyWindow { .. }
                | Self::NoAllowWindow { .. }
                | Self::WaitsForStack { .. }
        )
    }

    /// With what approving `run` would do, where the message alone does not make that plain.
    pub fn explain(&self, run: &str) -> String {
        let aim = match self {
            Self::MostObjectsGone { creates_them: true, .. } => "to create them again",
            Self::MostObjectsGone { .. } => "to drop them from the state",
            Self::Recreates(_) | Self::GoneAgain(_) => "to create it again",
            Self::CreateKeepsFailing(_) => "to try again",
            Self::Expired(_) => "to renew it now",
            Self::CredentialsChanged { .. }
            | Self::IdChanged(_)
            | Self::DatabaseRestored
            | Self::FilesLost => "to go on",
            Self::NewAnswer { .. }
            | Self::AttributeMoved { .. }
            | Self::ConfigurationChanged(_)
            | Self::ChangedByProvider(_) => "to apply this one",
            _ => return self.to_string(),
        };
        format!("{self}; {aim}, approve {run}.")
    }
}

impl CauseCode {
    /// Whether it says that what aplomb has read or stored may be false.
    pub fn is_doubt(self) -> bool {
        matches!(
            self,
            Self::MostObjectsGone
                | Self::CredentialsChanged
                | Self::IdChanged
                | Self::GoneAgain
                | Self::CreateKeepsFailing
                | Self::DatabaseRestored
                | Self::FilesLost
                | Self::ProviderUnknown
                | Self::ReadsDisagree
        )
    }
}

/// The reason of a run.
pub fn describe(causes: &[Cause]) -> String {
    let messages = Vec::from_iter(causes.iter().map(|cause| cause.explain("this run")));
    join_messages(messages.iter().map(String::as_str)).unwrap_or_default()
}

/// Each message once. What follows several lines or a full stop begins a new line.
pub fn join_messages<'a>(messages: impl Iterator<Item = &'a str>) -> Option<String> {
    let (mut text, mut said) = (String::new(), Vec::<&str>::new());
    for message in messages {
        if said.contains(&message) {
            continue;
        }
        text += match said.last() {
            Some(last) if last.contains('\n') || last.ends_with('.') => "\n",
            Some(_) => "; ",
            None => "",
        };
        text += message;
        said.push(message);
    }
    (!said.is_empty()).then_some(text)
}

pub fn some_of(addresses: &[String]) -> String {
    match addresses.split_at_checked(3) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => addresses.join(", "),
    }
}

fn loses(deletes: usize, forgets: usize) -> &'static str {
    match (deletes, forgets) {
        (_, 0) => "deletes",
        (0, _) => "forgets",
        _ => "deletes or forgets",
    }
}

fn ending(until: Option<Timestamp>) -> String {
    until.map(|time| format!(", until {time}")).unwrap_or_default()
}
