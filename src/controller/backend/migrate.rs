//! What a person can ask for a stack's backend: to move in, to move back, and to settle two writers.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::connection::{Connection, Fetched, lock_info};
use super::{Agreed, BackendMemo};
use crate::controller::{Controller, identity};
use crate::state::State;
use crate::store::backends::BackendRecord;
use crate::store::{
    self, AuditEntry, BackendMode, Cause, Refusal, Revision, StackRecord, StackStatus, Store,
    StoreError,
};

const MAX_CHECK_TIME: Duration = Duration::from_secs(540);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MigrationGoal {
    MoveIn,
    /// Go back to watching.
    Undo,
    /// Replace the stack's state with the backend's.
    Take,
    /// Replace the backend's state with the stack's.
    Overwrite,
}

pub struct Migration {
    pub goal: MigrationGoal,
    pub dry_run: bool,
    pub force: bool,
    pub by: String,
}

#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error("it declares no backend that aplomb can read{}", .0.as_ref().map(|it| format!(", or cannot be loaded: {it}")).unwrap_or_default())]
    NoBackend(Option<String>),
    #[error("there is no state at {0}; approving its first plan moves it in")]
    NoState(String),
    #[error("{0}")]
    Backend(Cause),
    #[error(
        "its plan is not empty, and it is `{0}`; apply it with the old pipeline, or give `--force` and approve that plan"
    )]
    NotInSync(StackStatus),
    #[error("it is `{0}`: {1}")]
    Unchecked(StackStatus, String),
    #[error("its state or its check is still changing; try again")]
    Unsettled,
    #[error(
        "the stack `{other}` has moved in from {place} already; if this is the same one, run `aplomb rename`"
    )]
    Taken { other: String, place: String },
    #[error(
        "the state at {0} is no earlier version of this stack's; give `--take` or `--overwrite`"
    )]
    Diverged(String),
    #[error("the state at {0} lacks what aplomb has stored since; give `--force` to lose that")]
    WouldLose(String),
    #[error("the state at {place} is that of the stack `{other}`")]
    Watched { other: String, place: String },
    #[error(
        "the state at {0} has another lineage, and so may be another stack's; give `--force` to replace it"
    )]
    OtherLineage(String),
    #[error("it is only watched, so it has one writer")]
    OnlyWatched,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

type Result<T, E = MigrationError> = std::result::Result<T, E>;

pub struct MigrationResult {
    /// What the stack has afterwards.
    pub mode: BackendMode,
    pub place: String,
    /// False if there was nothing to do.
    pub changed: bool,
}

/// Never drop this future half-way.
pub async fn migrate(
    controller: &Controller,
    name: &str,
    migration: &Migration,
) -> Result<MigrationResult> {
    let (store, setup) = (&controller.store, controller.setup());
    let mut record = find(store, name).await?;
    let needs_check = matches!(
        record.backend_mode,
        BackendMode::Watched | BackendMode::Empty | BackendMode::Unused
    );
    if migration.goal == MigrationGoal::MoveIn && needs_check {
        record = checked(controller, &record).await?;
    }
    let memo: BackendMemo = store::memos::load(store, record.id).await?.unwrap_or_default();
    let (Some(declared), Some(table), Some(names)) = (
        &memo.declared,
        record.table_in(&setup.settings),
        store::folders::find(store, record.id).await?,
    ) else {
        return Err(MigrationError::NoBackend(
            record.reason.filter(|_| record.status == StackStatus::Failed),
        ));
    };
    let mut stack = table.clone();
    (stack.name, stack.path) = (name.into(), record.path.clone().unwrap_or_default().into());
    let _token = identity::keep_fresh(store, &setup.settings, &stack).await;
    let folder = setup.settings.working_folder(&names.folder, &names.checkout);
    let connection = Connection::new(&setup, &stack, &folder, declared)?;
    let wanted = match migration.goal {
        MigrationGoal::Undo => BackendMode::Watched,
        _ if stack.write_back => BackendMode::WrittenBack,
        _ => BackendMode::Detached,
    };
    let is_as_wanted =
        record.backend_mode == wanted && record.backend_place.as_ref() == Some(&connection.place);
    if is_as_wanted && matches!(migration.goal, MigrationGoal::MoveIn | MigrationGoal::Undo) {
        return Ok(MigrationResult { mode: wanted, place: connection.place, changed: false });
    }
    let attempt = Attempt { store, migration, record, connection, wanted };
    attempt.check_allowed(&memo).await?;

    let (Attempt { connection, .. }, lock) = (&attempt, lock_info(memo.migration_lock_id(), name));
    let can_lock = connection.client.read_only().is_none() && !connection.is_in_checkout;
    let takes_lock = can_lock && !migration.dry_run && migration.goal != MigrationGoal::Undo;
    let holder = if takes_lock {
        connection.client.lock(&lock).await
    } else {
        connection.client.holder().await
    };
    let unlockable = |it| {
        MigrationError::Backend(connection.unreadable(&format!("its lock cannot be taken: {it}")))
    };
    if let Some(holder) =
        holder.map_err(unlockable)?.filter(|_| migration.goal != MigrationGoal::Undo)
    {
        return Err(connection.locked(&holder).into());
    }
    let result = attempt.carry_out().await;
    if takes_lock && let Err(error) = connection.client.unlock(&lock).await {
        tracing::warn!(stack = name, "the backend's lock is left to a later check: {error}");
    }
    controller.wake(name);
    result.map(|()| MigrationResult {
        mode: wanted,
        place: connection.place.clone(),
        changed: true,
    })
}

struct Attempt<'a> {
    store: &'a Store,
    migration: &'a Migration,
    record: StackRecord,
    connection: Connection,
    wanted: BackendMode,
}

impl Attempt<'_> {
    /// All that can be said without the lock.
    async fn check_allowed(&self, memo: &BackendMemo) -> Result<()> {
        let Self { migration, record, connection, wanted, .. } = self;
        let (status, place) =
            (record.requests.status.unwrap_or(record.status), connection.place.clone());
        let differs = matches!(status, StackStatus::Drifted | StackStatus::OutOfSync);
        let has_no_state = record.backend_mode == BackendMode::Unused && record.resources == 0;
        match (record.backend_mode, migration.goal) {
            (BackendMode::Empty, _) => return Err(MigrationError::NoState(place)),
            (BackendMode::Watched, MigrationGoal::Take | MigrationGoal::Overwrite) => {
                return Err(MigrationError::OnlyWatched);
            }
            (BackendMode::Watched, _) if differs && !migration.force => {
                return Err(MigrationError::NotInSync(status));
            }
            _ if (record.is_watched() || has_no_state)
                && !differs
                && status != StackStatus::InSync =>
            {
                return Err(MigrationError::Unchecked(
                    status,
                    record.reason.clone().unwrap_or_default(),
                ));
            }
            _ => {}
        }
        if let Some(refusal) =
            connection.refusal_to_write(memo).filter(|_| *wanted == BackendMode::WrittenBack)
        {
            return Err(refusal.into());
        }
        match migration.goal {
            MigrationGoal::Undo => Ok(()),
            _ => self.check_unclaimed(place).await,
        }
    }

    async fn check_unclaimed(&self, place: String) -> Result<()> {
        let Self { store, record, .. } = self;
        let has_moved_in = |mode| matches!(mode, BackendMode::WrittenBack | BackendMode::Detached);
        let is_new_place = record.backend_place.as_ref() != Some(&place);
        for (other, mode) in store::backends::at(store, &place).await? {
            if other != record.name && has_moved_in(mode) {
                return Err(MigrationError::Taken { other, place });
            } else if is_new_place && mode == BackendMode::Watched {
                return Err(MigrationError::Watched { other, place });
            }
        }
        // One server may have several names.
        let own = store::revision::snapshot(store, record.id).await?.state;
        for other in store::producers::with_lineage(store, &own.lineage).await? {
            let twin = find(store, &other).await?;
            if record.is_watched()
                && has_moved_in(twin.backend_mode)
                && store::revision::snapshot(store, twin.id).await?.state.is_like(&own)
            {
                return Err(MigrationError::Taken { other, place });
            }
        }
        Ok(())
    }

    async fn carry_out(&self) -> Result<()> {
        let Self { store, migration, record, connection, wanted } = self;
        let mut memo: BackendMemo = store::memos::load(store, record.id).await?.unwrap_or_default();
        let own = store::revision::snapshot(store, record.id).await?.state;
        let (version, place) = (connection.version().await?, connection.place.clone());
        let is_same_place = record.backend_place.as_ref() == Some(&place)
            && record.backend_mode != BackendMode::Unused;
        let is_known = is_same_place && version.is_some() && version.as_deref() == memo.version();
        let fetched = match version {
            Some(version) if !record.is_watched() => Some(connection.fetch(version, &own).await?),
            _ => None,
        };
        let is_same = fetched.as_ref().is_some_and(|it| it.state.is_like(&own));
        let would_lose = !(is_same || migration.force || (is_same_place && !memo.is_ahead(&own)));
        // A new state makes the next plan wait for approval.
        let mut new_state = None;
        match (migration.goal, &fetched) {
            (MigrationGoal::MoveIn, _) if record.is_watched() && !is_known => {
                return Err(MigrationError::Unsettled);
            }
            (MigrationGoal::MoveIn, _) if record.is_watched() => {
                memo.agreed = Some(Agreed::on(&own));
                new_state =
                    (record.requests.status != Some(StackStatus::InSync)).then(|| own.clone());
            }
            (MigrationGoal::MoveIn, Some(Fetched { state, .. }))
                if !is_known && !is_same && !self.is_ancestor(state, &own).await =>
            {
                return Err(MigrationError::Diverged(place));
            }
            (MigrationGoal::Overwrite, Some(Fetched { state, .. }))
                if !state.is_blank() && state.lineage != own.lineage && !migration.force =>
            {
                return Err(MigrationError::OtherLineage(place));
            }
            (MigrationGoal::MoveIn | MigrationGoal::Overwrite, _) => memo.agreed = None,
            (_, None) => return Err(MigrationError::NoState(place)),
            _ if would_lose => return Err(MigrationError::WouldLose(place)),
            (MigrationGoal::Undo, _) => memo.agreed = None,
            (MigrationGoal::Take, Some(Fetched { state, .. })) => {
                (memo.agreed, new_state) = (Some(Agreed::on(state)), Some(state.clone()));
            }
        }
        if !record.is_watched() {
            (memo.copy, memo.sending) =
                (fetched.filter(|_| *wanted != BackendMode::Watched).map(|it| it.copy), None);
        }
        memo.former_places.extend(record.backend_place.clone());
        memo.former_places.remove(&place);
        if migration.dry_run {
            return Ok(());
        }
        let mut revision = self.revise(own.serial).await?;
        revision
            .set_backend(&BackendRecord { mode: *wanted, place: Some(&place), memo: &memo })
            .await?;
        let (actor, detail) = (
            &*migration.by,
            json!({ "goal": migration.goal, "place": place, "forced": migration.force }),
        );
        match new_state {
            Some(state) => drop(
                revision
                    .commit(&state, AuditEntry { actor, action: "state.migrate", detail })
                    .await?,
            ),
            None => {
                revision
                    .commit_unchanged(AuditEntry { actor, action: "stack.migrate", detail })
                    .await?
            }
        }
        tracing::info!(stack = record.name, by = actor, place, mode = %wanted, "migrated");
        Ok(())
    }

    /// Fails unless the stack is still as it was judged.
    async fn revise(&self, serial: u64) -> Result<Revision> {
        let revision = store::revision::revise(self.store, self.record.id, None).await?;
        let is_as_judged = (revision.before.state.serial, revision.before.backend_mode)
            == (serial, self.record.backend_mode);
        if is_as_judged { Ok(revision) } else { Err(MigrationError::Unsettled) }
    }

    /// Whether replacing `copy` loses nothing.
    async fn is_ancestor(&self, copy: &State, own: &State) -> bool {
        let earlier = store::versions::find(self.store, self.record.id, copy.serial).await;
        copy.is_blank()
            || (copy.lineage == own.lineage
                && earlier.ok().flatten().is_some_and(|it| it.is_like(copy)))
    }
}

/// The stack after a check that began now.
async fn checked(controller: &Controller, stack: &StackRecord) -> Result<StackRecord> {
    let (store, deadline) = (&controller.store, Instant::now() + MAX_CHECK_TIME);
    let number = store::requests::request_check(store, stack.id).await?;
    controller.wake(&stack.name);
    while Instant::now() < deadline {
        sleep(POLL).await;
        let now = find(store, &stack.name).await?;
        if now.requests.answered >= number {
            return Ok(now);
        }
    }
    Err(MigrationError::Unsettled)
}

async fn find(store: &Store, name: &str) -> Result<StackRecord> {
    store::stacks::find(store, name).await?.ok_or(MigrationError::Unsettled)
}

impl From<Cause> for MigrationError {
    fn from(cause: Cause) -> Self {
        Self::Backend(cause)
    }
}

impl From<StoreError> for MigrationError {
    fn from(error: StoreError) -> Self {
        Self::Refused(error.into())
    }
}
