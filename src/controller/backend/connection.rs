//! A client of one stack's backend, whose failures are that stack's causes.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::{BackendMemo, RemoteCopy};
use crate::controller::Setup;
use crate::lang::LANGUAGE_VERSION;
use crate::provider::Location;
use crate::provider::sandbox::Sandbox;
use crate::report::printable;
use crate::runner::DeclaredBackend;
use crate::settings::Stack;
use crate::source::Environment;
use crate::source::backends::{self, BackendAccess, BackendClient, LockInfo};
use crate::source::git::WorkingFolder;
use crate::state::{Pushed, State};
use crate::store::Cause;

/// A lock that is older has probably been left behind, and a person should hear of it.
const MAX_ROUTINE_LOCK: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone)]
pub struct Connection {
    pub client: BackendClient,
    pub place: String,
    /// A file that is thrown away with the working folder.
    pub is_in_checkout: bool,
    is_encrypted: bool,
}

pub struct Fetched {
    pub copy: RemoteCopy,
    pub state: State,
    /// Of the file.
    pub hash: Vec<u8>,
}

/// Tells whether a backend is still as a check has found it.
#[derive(Clone)]
pub struct Probe {
    pub(super) connection: Connection,
    pub(super) version: Option<String>,
}

/// Names `location`, as a stack in `folder` means it.
pub fn place_of(
    location: &Location,
    environment: &Environment,
    stack: &Stack,
    folder: &WorkingFolder,
) -> Option<String> {
    let Some(file) = backends::state_file(location, &folder.root.join(&stack.path)) else {
        return backends::place(location, environment);
    };
    Some(match file.strip_prefix(&folder.root) {
        Ok(inside) => format!("{} in the repository `{}`", inside.display(), stack.repository),
        Err(_) => file.display().to_string(),
    })
}

impl Connection {
    /// Reads the stack's secrets afresh, and sends nothing yet.
    pub fn new(
        setup: &Setup,
        stack: &Stack,
        folder: &WorkingFolder,
        declared: &DeclaredBackend,
    ) -> Result<Self, Cause> {
        let (settings, unnamed) =
            (&setup.settings, format!("the `{}` backend", declared.location.backend));
        let unreadable = |cause: &dyn ToString| Cause::BackendUnreadable {
            place: unnamed.clone(),
            cause: cause.to_string(),
        };
        let environment = settings.environment_of(stack).map_err(|it| unreadable(&it))?;
        let location =
            settings.backend_of(stack, &declared.location).map_err(|it| unreadable(&it))?;
        let place =
            place_of(&location, &environment, stack, folder).map_or(unnamed, |it| printable(&it));
        let module = folder.root.join(&stack.path);
        let is_inside = |file: &Path| file.starts_with(&folder.root);
        let is_in_checkout =
            backends::state_file(&location, &module).is_some_and(|it| is_inside(&it));
        let sandbox = settings.sandbox_of(stack, &environment, folder, &setup.protected);
        let access = BackendAccess {
            environment,
            folder: module,
            sandbox,
            passphrases: declared.passphrases.clone(),
        };
        Ok(Self {
            client: BackendClient::new(location, access),
            place,
            is_in_checkout,
            is_encrypted: declared.is_encrypted,
        })
    }

    /// Why the state cannot be written back, if it cannot.
    pub fn refusal_to_write(&self, memo: &BackendMemo) -> Option<Cause> {
        let is_encrypted =
            self.is_encrypted || memo.copy.as_ref().is_some_and(|it| it.was_encrypted);
        let what = self.client.read_only().or(is_encrypted.then_some("an encrypted state"));
        what.or(self.is_in_checkout.then_some("a state file into the repository"))
            .map(Cause::WriteBackUnsupported)
    }

    pub async fn version(&self) -> Result<Option<String>, Cause> {
        self.client.version().await.map_err(|it| self.unreadable(&it))
    }

    /// `version` was asked before, so a write in between only makes it download once more. The state
    /// keeps what is known of the secrets in `own`.
    pub async fn fetch(&self, version: String, own: &State) -> Result<Fetched, Cause> {
        let download = self.client.download().await.map_err(|it| self.unreadable(&it))?;
        let state = Pushed::decode(&download.bytes).map_err(|it| self.unreadable(&it))?.over(own);
        let copy =
            RemoteCopy { version, serial: state.serial, was_encrypted: download.was_encrypted };
        Ok(Fetched { copy, state, hash: Sha256::digest(&download.bytes).to_vec() })
    }

    pub fn unreadable(&self, error: &dyn ToString) -> Cause {
        Cause::BackendUnreadable { place: self.place.clone(), cause: with_advice(error) }
    }

    pub fn unwritable(&self, error: &dyn ToString) -> Cause {
        Cause::WriteBackFailed { place: self.place.clone(), cause: with_advice(error) }
    }

    pub fn locked(&self, LockInfo { id, who, created, .. }: &LockInfo) -> Cause {
        let who = if who.is_empty() { "another program" } else { who };
        let since = created.map(|it| format!(" since {it:.0}")).unwrap_or_default();
        let id = if id.is_empty() { String::new() } else { format!(", with the id {id}") };
        let holder = printable(&format!("{who:.200}{since}{id:.200}"));
        Cause::BackendLocked { place: self.place.clone(), holder }
    }
}

impl Probe {
    /// False too if that cannot be found out.
    pub async fn is_unchanged(&self) -> bool {
        let client = &self.connection.client;
        matches!(client.holder().await, Ok(None))
            && client.version().await.is_ok_and(|it| it == self.version)
    }
}

pub fn lock_info(id: String, stack: &str) -> LockInfo {
    LockInfo {
        id,
        operation: "OperationTypeApply".into(),
        info: format!("the stack `{stack}`"),
        who: "aplomb".into(),
        version: LANGUAGE_VERSION.to_string(),
        created: Some(Timestamp::now()),
        path: String::new(),
    }
}

pub fn age(lock: &LockInfo) -> SignedDuration {
    lock.created.map(|it| Timestamp::now().duration_since(it)).unwrap_or_default()
}

/// Whether a check can simply come back later. Nobody else should apply a stack that has moved in.
pub fn is_routine(lock: &LockInfo, has_moved_in: bool) -> bool {
    age(lock) < MAX_ROUTINE_LOCK && (!has_moved_in || lock.operation.contains("Plan"))
}

fn with_advice(error: &dyn ToString) -> String {
    let text = printable(&error.to_string());
    Sandbox::advice_on(&text).map_or(text.clone(), |advice| format!("{text}; {advice}"))
}
