//! Keeps a stack's state and its backend's in step, under the stack's lease.

use jiff::SignedDuration;
use sha2::{Digest, Sha256};

use super::connection::{self, Connection, Fetched, Probe, lock_info};
use super::{Agreed, BackendMemo};
use crate::controller::decide::BackendStatus;
use crate::controller::planner::Planner;
use crate::runner::LoadReport;
use crate::source::backends::LockInfo;
use crate::state::{self, State};
use crate::store::backends::BackendRecord;
use crate::store::{self, BackendMode, Cause, Lease, Memos, StoreError, StoredStack};

/// A migration's lock that is older was left by a crash.
const MAX_MIGRATION_TIME: SignedDuration = SignedDuration::from_mins(5);

/// One reconciliation's view of the backend.
pub struct BackendSync<'a> {
    planner: &'a Planner,
    lease: &'a Lease,
    mode: BackendMode,
    place: Option<String>,
    memo: BackendMemo,
    /// Those three as the database has them.
    saved: (BackendMode, Option<String>, BackendMemo),
    /// `None` while the backend does not matter.
    connection: Option<Connection>,
    /// Whether the last sync has replaced the stack's state.
    pub has_copied: bool,
}

enum Halt {
    Status(BackendStatus),
    Store(StoreError),
}

type Step<T = ()> = Result<T, Halt>;

impl<'a> BackendSync<'a> {
    pub fn new(
        planner: &'a Planner,
        lease: &'a Lease,
        stored: &StoredStack,
        memos: &Memos,
    ) -> Result<Self, StoreError> {
        let saved =
            (stored.backend_mode, stored.backend_place.clone(), memos.get()?.unwrap_or_default());
        let (mode, place, memo) = saved.clone();
        Ok(Self { planner, lease, mode, place, memo, saved, connection: None, has_copied: false })
    }

    pub fn probe(&self) -> Option<Probe> {
        Some(Probe {
            connection: self.connection.clone()?,
            version: self.memo.version().map(Into::into),
        })
    }

    /// `loaded` is of the desired inputs, unless they could not be loaded.
    pub async fn sync(
        &mut self,
        stored: &StoredStack,
        loaded: Option<&LoadReport>,
    ) -> Result<BackendStatus, StoreError> {
        let (stack, is_first) =
            (&self.planner.stack, !stored.owns_state() && self.mode != BackendMode::Watched);
        self.has_copied = false;
        let mut step = self.try_sync(stored, loaded).await;
        if let Err(Halt::Status(BackendStatus::Blocked(Cause::BackendUnreadable { .. }))) = step
            && is_first
            && stack.new
            && !stack.write_back
        {
            (step, self.connection, self.mode) = (Ok(()), None, BackendMode::Unused);
        }
        self.conclude(step).await
    }

    /// Takes the backend's lock, and makes sure that nobody else has written there.
    pub async fn before_apply(&mut self) -> Result<BackendStatus, StoreError> {
        let Some(connection) = self.connection.clone() else { return self.conclude(Ok(())).await };
        let step = async {
            if self.mode == BackendMode::Watched {
                return Err(Cause::Watched.into());
            } else if self.will_write_back(&connection) {
                self.lock(&connection).await?;
            }
            let compared = match self.mode {
                BackendMode::WrittenBack => self.compare(&connection).await,
                _ if connection.version().await?.as_deref() == self.memo.version() => Ok(()),
                _ => {
                    Err(Halt::Status(BackendStatus::Busy(connection.locked(&LockInfo::default()))))
                }
            };
            if compared.is_err() {
                self.unlock(&connection).await?;
            }
            compared
        };
        let step = step.await;
        self.conclude(step).await
    }

    /// The first apply on an empty backend moves the stack in.
    pub async fn note_apply_began(&mut self) -> Result<(), StoreError> {
        if let Some(connection) =
            self.connection.as_ref().filter(|_| self.mode == BackendMode::Empty)
        {
            self.mode = if self.will_write_back(connection) {
                BackendMode::WrittenBack
            } else {
                BackendMode::Detached
            };
            self.connection.take_if(|_| self.mode == BackendMode::Detached);
        }
        self.save().await
    }

    /// Writes the copy and frees the lock, however the apply ended. The next sync repeats what fails.
    pub async fn after_apply(&mut self) -> Result<(), StoreError> {
        let Some(connection) = self.connection.clone() else { return Ok(()) };
        let step = match self.mode {
            BackendMode::WrittenBack => self.write_and_unlock(&connection).await,
            _ => self.unlock(&connection).await,
        };
        if let BackendStatus::Blocked(cause) = self.conclude(step).await? {
            tracing::error!("{cause}");
        }
        Ok(())
    }

    async fn conclude(&mut self, step: Step) -> Result<BackendStatus, StoreError> {
        match step {
            Err(Halt::Store(error)) => Err(error),
            Err(Halt::Status(status)) => self.save().await.map(|()| status),
            Ok(()) => self
                .save()
                .await
                .map(|()| BackendStatus::Ready(self.memo.agreed.as_ref().map(|it| it.serial))),
        }
    }

    async fn try_sync(&mut self, stored: &StoredStack, loaded: Option<&LoadReport>) -> Step {
        let Planner { setup, stack, folder, .. } = self.planner;
        match loaded.map(|it| it.backend.clone().transpose()) {
            Some(Ok(declared)) => self.memo.declared = declared,
            Some(Err(cause)) if !stored.owns_state() => {
                return Err(Cause::BackendUnreadable { place: "its backend".into(), cause }.into());
            }
            _ => {}
        }
        let connection = self
            .memo
            .declared
            .as_ref()
            .map(|it| Connection::new(setup, stack, folder, it))
            .transpose();
        if self.mode == BackendMode::WrittenBack && !stack.write_back {
            self.mode = BackendMode::Detached;
        }
        if stored.owns_state() && self.mode != BackendMode::WrittenBack {
            let connection = connection.ok().flatten();
            if self.mode == BackendMode::Unused {
                self.place = connection.as_ref().map(|it| it.place.clone());
            }
            if let Some(connection) = connection {
                // It is tried again at each check, and the stack no longer depends on the backend.
                let _ = self.unlock(&connection).await;
            }
            return Ok(());
        }
        let (connection, old) = (connection?, self.place.clone().unwrap_or_default());
        let has_moved = connection.as_ref().is_none_or(|it| it.place != old);
        // One that holds a lock may hold it in its session.
        self.connection = self.connection.take().filter(|_| !has_moved).or(connection);
        self.memo.lacks_lock = self.connection.as_ref().is_some_and(|it| !it.client.has_lock());
        match (self.mode, self.connection.clone()) {
            (BackendMode::WrittenBack, new) if has_moved => {
                let new = new.map_or("no backend that aplomb can write".into(), |it| it.place);
                Err(Cause::BackendChanged { stack: stack.name.clone(), old, new }.into())
            }
            (BackendMode::WrittenBack, Some(connection)) => {
                self.write_back(&connection, stored).await
            }
            (_, Some(connection)) => self.watch(&connection, has_moved).await,
            (BackendMode::Watched, None) => Err(Cause::BackendLost(old).into()),
            (_, None) => {
                (self.mode, self.place, self.memo.copy) = (BackendMode::Unused, None, None);
                Ok(())
            }
        }
    }

    /// Only reads, but for freeing a lock that aplomb itself has left.
    async fn watch(&mut self, connection: &Connection, has_moved: bool) -> Step {
        if has_moved {
            (self.place, self.memo.copy) = (Some(connection.place.clone()), None);
        }
        self.unlock(connection).await?;
        let version = connection.version().await?;
        self.wait_for_others(connection).await?;
        match version {
            None if self.mode == BackendMode::Watched => {
                return Err(Cause::BackendLost(connection.place.clone()).into());
            }
            None => (self.mode, self.memo.copy) = (BackendMode::Empty, None),
            Some(version)
                if Some(&*version) == self.memo.version() && self.mode != BackendMode::Unused => {}
            Some(version) => {
                let own = self.lease.state().await?;
                let Fetched { copy, state, .. } = connection.fetch(version, &own).await?;
                self.memo.copy = Some(copy);
                // Once a pipeline has destroyed a stack, aplomb must not build it again.
                self.has_copied = self.mode == BackendMode::Watched || !state.is_blank();
                self.mode = if self.has_copied { BackendMode::Watched } else { BackendMode::Empty };
                if self.has_copied {
                    tracing::info!(
                        place = connection.place,
                        serial = state.serial,
                        "read the backend's state"
                    );
                    let lease = self.lease;
                    self.record().save_with_state(lease, &own, &state).await?;
                }
            }
        }
        let must_write = self.mode == BackendMode::Empty && self.will_write_back(connection);
        connection
            .refusal_to_write(&self.memo)
            .filter(|_| must_write)
            .map_or(Ok(()), |it| Err(it.into()))
    }

    async fn write_back(&mut self, connection: &Connection, stored: &StoredStack) -> Step {
        if let Some(refusal) = connection.refusal_to_write(&self.memo) {
            return Err(refusal.into());
        }
        self.wait_for_others(connection).await?;
        let mut is_ahead = false;
        if self.memo.agreed.as_ref().is_none_or(|it| it.serial != stored.serial.cast_unsigned()) {
            let own = self.own_state().await?;
            is_ahead = self.memo.is_ahead(&own);
            self.memo.agreed.iter_mut().filter(|_| !is_ahead).for_each(|it| it.serial = own.serial);
        }
        if !is_ahead && !self.memo.may_hold_lock {
            return self.compare(connection).await;
        }
        self.lock(connection).await?;
        self.write_and_unlock(connection).await
    }

    /// A write that fails keeps the lock, so that nobody applies from the old copy.
    async fn write_and_unlock(&mut self, connection: &Connection) -> Step {
        // Not every backend has a lock, so someone may have written during the apply.
        if let Err(halt) = self.compare(connection).await {
            if matches!(halt, Halt::Status(BackendStatus::Blocked(Cause::TwoWriters { .. }))) {
                self.unlock(connection).await?;
            }
            return Err(halt);
        }
        let own = self.own_state().await?;
        if self.memo.is_ahead(&own) {
            let serial = own.serial.max(self.memo.copy.as_ref().map_or(0, |it| it.serial + 1));
            let bytes = state::encode(&State { serial, ..own.clone() })
                .map_err(|it| connection.unwritable(&it))?;
            self.memo.sending = Some(Sha256::digest(&bytes).to_vec());
            // This also proves that the lease is still held.
            let lease = self.lease;
            self.record().save(lease).await?;
            connection
                .client
                .write(bytes, &self.lock_info())
                .await
                .map_err(|it| connection.unwritable(&it))?;
            self.compare(connection).await?;
        }
        self.memo.agreed = Some(Agreed::on(&own));
        self.unlock(connection).await
    }

    /// Halts unless the copy is the known one, aplomb's last write, or the same as the stack's state.
    async fn compare(&mut self, connection: &Connection) -> Step {
        let (stack, place) = (self.planner.stack.name.clone(), connection.place.clone());
        match connection.version().await? {
            version if version.as_deref() == self.memo.version() => Ok(()),
            None => Err(Cause::TwoWriters { stack, place }.into()),
            Some(version) => {
                let own = self.own_state().await?;
                let Fetched { copy, state, hash } = connection.fetch(version, &own).await?;
                if self.memo.sending != Some(hash)
                    && !(state.lineage == own.lineage && state.is_like(&own))
                {
                    return Err(Cause::TwoWriters { stack, place }.into());
                }
                (self.memo.copy, self.memo.sending) = (Some(copy), None);
                Ok(())
            }
        }
    }

    async fn wait_for_others(&mut self, connection: &Connection) -> Step {
        match connection.client.holder().await.map_err(|it| connection.unreadable(&it))? {
            Some(holder) if holder.id == self.memo.lock_id => self.memo.may_hold_lock = true,
            Some(holder) => return self.give_way(connection, holder).await,
            None => {}
        }
        Ok(())
    }

    async fn give_way(&self, connection: &Connection, holder: LockInfo) -> Step {
        let (is_migration, cause) =
            (holder.id == self.memo.migration_lock_id(), connection.locked(&holder));
        if is_migration && connection::age(&holder) > MAX_MIGRATION_TIME {
            connection.client.unlock(&holder).await.map_err(|it| connection.unwritable(&it))?;
        }
        Err(
            match is_migration
                || connection::is_routine(&holder, self.mode == BackendMode::WrittenBack)
            {
                true => Halt::Status(BackendStatus::Busy(cause)),
                false => cause.into(),
            },
        )
    }

    async fn lock(&mut self, connection: &Connection) -> Step {
        let held_before = std::mem::replace(&mut self.memo.may_hold_lock, true);
        self.save().await?;
        match connection.client.lock(&self.lock_info()).await {
            Ok(None) => Ok(()),
            Ok(Some(holder)) => {
                self.memo.may_hold_lock = false;
                self.give_way(connection, holder).await
            }
            Err(error) => {
                // A refusal has taken no lock, but a request without an answer may have.
                self.memo.may_hold_lock = held_before || !error.is_refusal();
                Err(connection.unwritable(&format!("its lock cannot be taken: {error}")).into())
            }
        }
    }

    async fn unlock(&mut self, connection: &Connection) -> Step {
        if self.memo.may_hold_lock {
            // The next holder's lock has the same id.
            self.lease.serial().await?;
            connection
                .client
                .unlock(&self.lock_info())
                .await
                .map_err(|it| connection.unwritable(&it))?;
            self.memo.may_hold_lock = false;
        }
        Ok(())
    }

    fn will_write_back(&self, connection: &Connection) -> bool {
        self.planner.stack.write_back && !connection.is_in_checkout
    }

    fn lock_info(&self) -> LockInfo {
        lock_info(self.memo.lock_id.clone(), &self.planner.stack.name)
    }

    async fn own_state(&self) -> Result<State, StoreError> {
        Ok(store::revision::snapshot(self.lease.store(), self.lease.stack).await?.state)
    }

    /// Counts it as saved.
    fn record(&mut self) -> BackendRecord<'_, BackendMemo> {
        self.saved = (self.mode, self.place.clone(), self.memo.clone());
        BackendRecord { mode: self.mode, place: self.place.as_deref(), memo: &self.memo }
    }

    async fn save(&mut self) -> Result<(), StoreError> {
        let ((mode, place, memo), lease) = (&self.saved, self.lease);
        if (*mode, place, memo) == (self.mode, &self.place, &self.memo) {
            return Ok(());
        }
        self.record().save(lease).await
    }
}

impl From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Status(BackendStatus::Blocked(cause))
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}
