//! Runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::plan::Summary;
use crate::runner::Note;
use crate::store::approvals::Approval;
use crate::store::{self, RequestKind, RunCause, RunId, RunStatus, Time, Trigger};

/// A plan, and what became of it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: RunId,
    pub stack: String,
    pub trigger: Trigger,
    /// What has caused it, in one line.
    pub cause: String,
    /// What its changes come from, besides a commit or a variable.
    pub causes: Vec<RunCause>,
    /// Set on a preview.
    pub pull_request: Option<i64>,
    /// Set if a person asked it to replace, refresh or destroy.
    pub request: Option<Request>,
    pub status: RunStatus,
    /// Null if the fetch failed. It has only its `id` unless it has caused the run.
    pub commit: Option<RunCommit>,
    /// Null without a plan.
    pub summary: Option<RunSummary>,
    /// Why the run waits, failed or was not applied.
    pub reason: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
    pub created_at: Time,
    pub approved_by: Option<String>,
    pub approved_at: Option<Time>,
    pub rejected_by: Option<String>,
    pub rejected_at: Option<Time>,
    pub apply_started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// After a failed apply, the earliest time of the next.
    pub retry_at: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunInFull {
    #[serde(flatten)]
    pub run: Run,
    pub operations: Vec<Operation>,
    /// Null unless it waits for approval, or has been answered.
    pub approval: Option<Approval>,
}

/// What a person asked a run to do.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub kind: RequestKind,
    /// The instances to replace.
    pub replace: Vec<String>,
    /// The name of a token or a person.
    pub by: String,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunCommit {
    pub id: Option<String>,
    pub author: Option<String>,
    pub subject: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    add: Option<i64>,
    change: Option<i64>,
    destroy: Option<i64>,
    /// Objects that leave the state and go on existing. This and the next two are null for old runs.
    forget: Option<i64>,
    import: Option<i64>,
    #[serde(rename = "move")]
    moves: Option<i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    #[schemars(extend("enum" = ["error", "warning"]))]
    severity: String,
    summary: String,
    detail: Option<String>,
    address: Option<String>,
    file: Option<String>,
    line: Option<usize>,
    /// The whole message, with its source snippet.
    pub text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    pub address: String,
    pub operation: String,
    #[schemars(extend("enum" = ["done", "failed", "skipped"]))]
    pub status: String,
    pub elapsed_ms: i64,
}

impl Run {
    /// `None` without a plan.
    pub fn counts(&self) -> Option<Summary> {
        let &RunSummary { add, change, destroy, forget, import, moves } = self.summary.as_ref()?;
        store::RunSummary { add, change, destroy, forget, import, moves }.counts()
    }
}

impl From<store::Run> for Run {
    fn from(run: store::Run) -> Self {
        let diagnostic = |Note { severity, summary, detail, address, file, line, text }| {
            Diagnostic { severity, summary, detail, address, file, line, text }
        };
        let summary = |store::RunSummary { add, change, destroy, forget, import, moves }| {
            RunSummary { add, change, destroy, forget, import, moves }
        };
        Self {
            cause: run.cause(),
            causes: run.causes,
            id: run.id,
            stack: run.stack,
            trigger: run.trigger,
            pull_request: run.pull_request,
            request: run.request.map(|it| Request {
                kind: it.kind,
                replace: it.replace,
                by: it.by,
            }),
            status: run.status,
            commit: run.commit.map(|it| RunCommit {
                id: it.id,
                author: it.author,
                subject: it.subject,
            }),
            summary: run.summary.map(summary),
            reason: run.notes.reason,
            diagnostics: run.notes.diagnostics.into_iter().map(diagnostic).collect(),
            created_at: run.created_at,
            approved_by: run.approved_by,
            approved_at: run.approved_at,
            rejected_by: run.rejected_by,
            rejected_at: run.rejected_at,
            apply_started_at: run.apply_started_at,
            finished_at: run.finished_at,
            retry_at: run.retry_at,
        }
    }
}

impl From<store::OperationRecord> for Operation {
    fn from(record: store::OperationRecord) -> Self {
        let store::OperationRecord { address, operation, status, elapsed_ms } = record;
        Self { address, operation, status, elapsed_ms }
    }
}
