//! Approving and rejecting a run, which may take the word of several people.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::PgConnection;

use super::audit::{self, AuditEntry};
use super::run_state::RunEvent;
use super::transitions::{RunSelection, advance};
use super::{Result, RunId, RunStatus, StackId, Store, StoreError, Time, notices};
use crate::settings::{ApprovalRule, Ineligible, Principal};

pub struct Answer<'a> {
    pub approves: bool,
    pub by: &'a Principal,
    pub comment: Option<&'a str>,
}

/// How far a run has got with the approvals that its stack asks for.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub needed: usize,
    /// How many more it takes.
    pub missing: usize,
    pub answers: Vec<GivenAnswer>,
    /// Those of the stack's `approvers` who still can. Null if anyone with the role can.
    pub approvers: Option<Vec<String>>,
    /// Whoever asked for the run, if that one's approval does not count.
    pub excluded: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GivenAnswer {
    pub by: String,
    pub at: Time,
    /// False for a rejection.
    pub approves: bool,
    pub comment: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("run {0} is not awaiting approval; its status is `{1}`")]
    NotWaiting(RunId, RunStatus),
    #[error("`{0}` {1}")]
    Ineligible(String, Ineligible),
    #[error("`{0}` has approved this run already, and counts once")]
    Repeated(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The answers to a run's plan, and whoever asked for that run to replace or destroy.
pub struct Answers {
    given: Vec<Row>,
    requester: Option<Principal>,
}

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    by: Principal,
    at: Time,
    approves: bool,
    comment: Option<String>,
}

/// Records the answer. One that settles the run also asks the stack's holder to act on it.
pub async fn answer(
    store: &Store,
    run: RunId,
    rule: &ApprovalRule,
    Answer { approves, by, comment }: Answer<'_>,
) -> Result<(), AnswerError> {
    let mut transaction = store.pool.begin().await?;
    // This locks the stack, so answers are counted one after another.
    let request = sqlx::query_scalar(
        "UPDATE stacks SET check_requested = true, requested = requested + 1
         WHERE id = (SELECT stack_id FROM runs WHERE id = $1) RETURNING id",
    );
    let stack: StackId = request.bind(run).fetch_one(&mut *transaction).await?;
    let query = sqlx::query_as("SELECT status, commit_id FROM runs WHERE id = $1");
    let (status, commit): (RunStatus, Option<String>) =
        query.bind(run).fetch_one(&mut *transaction).await?;
    if status != RunStatus::AwaitingApproval {
        return Err(AnswerError::NotWaiting(run, status));
    }
    let before = Answers::read(&mut transaction, run).await?;
    if approves {
        before.admit(rule, by)?;
    }
    let insert = sqlx::query(
        "INSERT INTO answers (run_id, digest, approves, name, person_id, groups, comment)
         SELECT id, digest, $2, $3, $4, $5, $6 FROM runs WHERE id = $1",
    );
    let insert = insert.bind(run).bind(approves).bind(&by.name).bind(by.person_id).bind(&by.groups);
    insert.bind(comment).execute(&mut *transaction).await?;

    let (event, action, update) = match approves {
        true => (
            RunEvent::Approve,
            "run.approve",
            "UPDATE runs SET approved_by = $2, approved_at = now() WHERE id = $1",
        ),
        false => (
            RunEvent::Reject,
            "run.reject",
            "UPDATE runs SET rejected_by = $2, rejected_at = now() WHERE id = $1",
        ),
    };
    if approves && Answers::read(&mut transaction, run).await?.missing(rule) > 0 {
        notices::tell_of_approval(store, &mut transaction, stack, run).await?;
    } else {
        advance(&mut transaction, RunSelection::One(run), event).await?;
        sqlx::query(update).bind(run).bind(&by.name).execute(&mut *transaction).await?;
    }
    let mut detail = json!({ "run": run, "commit": commit });
    comment.into_iter().for_each(|it| detail["comment"] = it.into());
    audit::record(&mut transaction, Some(stack), &AuditEntry { actor: &by.name, action, detail })
        .await?;
    Ok(transaction.commit().await?)
}

pub async fn of_run(store: &Store, run: RunId) -> Result<Answers> {
    Answers::read(&mut *store.pool.acquire().await?, run).await
}

impl Answers {
    async fn read(connection: &mut PgConnection, run: RunId) -> Result<Self> {
        let given = sqlx::query_as(
            "SELECT answers.* FROM answers JOIN runs ON runs.id = run_id
             WHERE run_id = $1 AND (status <> 'awaiting_approval' OR answers.digest IS NOT DISTINCT FROM runs.digest)
             ORDER BY answers.id",
        );
        let requester = sqlx::query_as(
            "SELECT request_by AS name, request_person_id AS person_id, '{}'::text[] AS groups
             FROM runs WHERE id = $1 AND request_kind IN ('replace', 'destroy')",
        );
        Ok(Self {
            given: given.bind(run).fetch_all(&mut *connection).await?,
            requester: requester.bind(run).fetch_optional(connection).await?,
        })
    }

    /// Whether `who` may approve now. A repeat is taken once the settings ask for no more than was given.
    pub fn admit(&self, rule: &ApprovalRule, who: &Principal) -> Result<(), AnswerError> {
        let admitted = rule.admit(who, self.requester.as_ref());
        admitted.map_err(|why| AnswerError::Ineligible(who.name.clone(), why))?;
        match self.counted(rule).iter().any(|it| it.is(who)) && self.missing(rule) > 0 {
            true => Err(AnswerError::Repeated(who.name.clone())),
            false => Ok(()),
        }
    }

    /// Whether the last answer under this name approves.
    pub fn last_word_of(&self, name: &str) -> Option<bool> {
        self.given.iter().rfind(|it| it.by.name == name).map(|it| it.approves)
    }

    pub fn summary(&self, rule: &ApprovalRule) -> Approval {
        let excluded = self.requester.as_ref().filter(|_| rule.is_strict());
        let spent = Vec::from_iter(self.counted(rule).into_iter().chain(excluded));
        let shown = |Row { by, at, approves, comment }: &Row| GivenAnswer {
            by: by.name.clone(),
            at: *at,
            approves: *approves,
            comment: comment.clone(),
        };
        Approval {
            needed: rule.needed,
            missing: self.missing(rule),
            answers: self.given.iter().map(shown).collect(),
            approvers: (!rule.approvers.is_empty()).then(|| rule.left(&spent)),
            excluded: excluded.map(|it| it.name.clone()),
        }
    }

    fn counted(&self, rule: &ApprovalRule) -> Vec<&Principal> {
        let given = Vec::from_iter(self.given.iter().filter(|it| it.approves).map(|it| &it.by));
        let counts = rule.count(&given, self.requester.as_ref());
        given.into_iter().zip(counts).filter_map(|(who, counts)| counts.then_some(who)).collect()
    }

    fn missing(&self, rule: &ApprovalRule) -> usize {
        rule.needed.saturating_sub(self.counted(rule).len())
    }
}

impl Approval {
    /// For a run that waits, who is still to approve.
    pub fn outstanding(&self) -> String {
        let who = match &self.approvers {
            None => "anyone with the role `approver`".to_owned(),
            Some(names) if names.is_empty() => {
                "nobody, since no other is among the `approvers`".to_owned()
            }
            Some(names) => names.join(", "),
        };
        let excluded = self
            .excluded
            .as_ref()
            .map(|it| format!(" {it} asked for the run, and does not count."));
        let given = self.needed - self.missing;
        format!(
            "Approvals: {given} of {}. Who still can: {who}.{}",
            self.needed,
            excluded.unwrap_or_default()
        )
    }
}

impl std::fmt::Display for GivenAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}", if self.approves { "Approved" } else { "Rejected" }, self.by)?;
        self.comment.iter().try_for_each(|comment| write!(f, ": {comment}"))
    }
}

impl From<sqlx::Error> for AnswerError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}
