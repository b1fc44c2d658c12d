//! Stacks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::{self, Labels, Settings, StackPolicy};
use crate::store::{self, BackendMode, ConditionType, RunId, StackRecord, StackStatus, Time};

/// A root module that the daemon looks after.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    pub name: String,
    pub status: StackStatus,
    /// Why it is not in sync.
    pub reason: Option<String>,
    /// What keeps it from being in sync. `status` and `reason` follow from these.
    conditions: Vec<Condition>,
    /// The last that was seen on its branch or tag.
    pub commit: Option<String>,
    /// The last that applied whole, planned empty or left the stack alone.
    pub applied_commit: Option<String>,
    /// The number of managed objects.
    pub resources: i64,
    /// The number of objects with open drift.
    pub drifted: i64,
    /// When a check last succeeded.
    pub last_check_at: Option<Time>,
    /// The addresses with an open intent, but for those of an apply that is running.
    pub uncertain: Vec<String>,
    pub pause: Option<Pause>,
    pub repository: Option<String>,
    pub path: Option<String>,
    pub labels: Labels,
    /// Whether its state is a copy of its backend's, so that nothing is applied.
    pub watched: bool,
    /// Null unless it declares one that aplomb can read.
    pub backend: Option<Backend>,
    /// The stacks whose backends its `terraform_remote_state` reads.
    pub reads: Vec<String>,
    pub requests: Requests,
    /// The policy in force. Null once the settings no longer have the stack.
    pub settings: Option<StackPolicy>,
}

/// The stack, as it is just after the request.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Requested {
    #[serde(flatten)]
    pub stack: Stack,
    /// The run that `replace`, `refresh_only` or `destroy` has opened.
    pub run: Option<RunId>,
}

/// The backend that a stack declares.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Backend {
    /// Such as `s3://acme-state/network.tfstate`.
    pub place: String,
    pub mode: BackendMode,
}

/// One thing that keeps a stack from being in sync.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Condition {
    #[serde(rename = "type")]
    kind: ConditionType,
    /// Names the cause. A code keeps its meaning, and later releases add more.
    code: String,
    message: String,
    /// Since when checks have found it without a break. Null if that is not known.
    since: Option<Time>,
}

/// While it lasts, the stack is checked and nothing is applied.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    by: String,
    reason: Option<String>,
    since: Time,
    until: Option<Time>,
}

/// How far the requests for a reconciliation have been answered.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    /// How many have been made.
    pub requested: i64,
    /// A reconciliation that fetched after this many of them has ended.
    pub answered: i64,
    /// The status that it found, whether or not the stack is paused.
    pub status: Option<StackStatus>,
    /// The commit that it found.
    pub commit: Option<String>,
}

impl Stack {
    pub fn of(stack: StackRecord, settings: &Settings) -> Self {
        let (labels, watched) = (stack.labels_in(settings), stack.is_watched());
        let settings = stack.table_in(settings).map(settings::Stack::policy);
        let condition = |store::Condition { kind, code, message, since }| Condition {
            kind,
            code: code.to_string(),
            message,
            since,
        };
        let store::Requests { requested, answered, status, commit } = stack.requests;
        Self {
            name: stack.name,
            status: stack.status,
            reason: stack.reason,
            conditions: stack.conditions.into_iter().map(condition).collect(),
            commit: stack.commit,
            applied_commit: stack.applied_commit,
            resources: stack.resources,
            drifted: stack.drifted,
            last_check_at: stack.last_check_at,
            uncertain: stack.uncertain,
            pause: stack.pause.map(|store::Pause { by, reason, since, until }| Pause {
                by,
                reason,
                since,
                until,
            }),
            repository: stack.repository,
            path: stack.path,
            labels,
            watched,
            backend: stack.backend_place.map(|place| Backend { place, mode: stack.backend_mode }),
            reads: stack.reads,
            requests: Requests { requested, answered, status, commit },
            settings,
        }
    }
}
