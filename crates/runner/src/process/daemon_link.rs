//! A runner process's end of the socket, through which it gets all that only the daemon has.

use std::collections::HashMap;
use std::io::BufWriter;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use aplomb_engine::provider::Location;
use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::{TrackedFiles, Usage};
use aplomb_lang::module::{Installed, Packages, RemoteCall};
use aplomb_lang::state::{Edit, Journal, JournalError};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::protocol::{self, FromRunner, InstallAnswer, Question};
use crate::{OtherStacks, SharedState};

type Receiver = Box<dyn FnOnce(Box<RawValue>) + Send>;

pub struct DaemonLink {
    socket: Mutex<UnixStream>,
    last_id: AtomicU64,
    waiting: Mutex<HashMap<u64, Receiver>>,
}

/// For a process that cannot go on. The daemon takes that as a crash.
pub fn give_up(cause: impl std::fmt::Display) -> ! {
    tracing::error!("the runner cannot talk to the daemon: {cause}");
    std::process::exit(1)
}

impl DaemonLink {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: socket.into(), last_id: AtomicU64::new(0), waiting: Mutex::default() }
    }

    pub fn send(&self, message: &FromRunner) {
        let written = protocol::write_line(BufWriter::new(&*self.socket.lock()), message);
        written.unwrap_or_else(|error| give_up(error));
    }

    pub fn deliver(&self, id: u64, answer: Box<RawValue>) {
        if let Some(receiver) = self.waiting.lock().remove(&id) {
            receiver(answer);
        }
    }

    fn pose(&self, question: Question, receiver: Receiver) {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed);
        self.waiting.lock().insert(id, receiver);
        self.send(&FromRunner::Ask(id, question));
    }

    async fn ask<T: DeserializeOwned>(&self, question: Question) -> T {
        let (sender, answer) = oneshot::channel();
        self.pose(question, Box::new(|it| drop(sender.send(it))));
        decode(answer.await)
    }

    fn ask_blocking<T: DeserializeOwned>(&self, question: Question) -> T {
        let (sender, answer) = mpsc::channel();
        self.pose(question, Box::new(move |it| drop(sender.send(it))));
        decode(answer.recv())
    }
}

fn decode<T: DeserializeOwned>(answer: Result<Box<RawValue>, impl std::fmt::Display>) -> T {
    let answer = answer.unwrap_or_else(|error| give_up(error));
    // The error could quote a secret.
    serde_json::from_str(answer.get()).unwrap_or_else(|_| give_up("an answer is malformed"))
}

impl TrackedFiles for DaemonLink {
    fn provide(&self, paths: Vec<PathBuf>, usage: Usage) -> Result<(), String> {
        self.ask_blocking(Question::Provide(paths, usage))
    }

    fn is_tracked(&self, path: &Path) -> bool {
        // Configuration files have names that are text.
        path.to_str().is_some() && self.ask_blocking(Question::IsTracked(path.to_owned()))
    }
}

impl Packages for &DaemonLink {
    fn install(&mut self, call: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        let (key, source) = (call.key.clone(), call.source.to_owned());
        let version = call.version.cloned();
        match self.ask_blocking::<InstallAnswer>(Question::InstallModule { key, source, version }) {
            Ok((subdir, files)) => Ok(Installed { subdir, files: files.into_iter().collect() }),
            Err((summary, detail)) => Err(Diagnostic { detail, ..Diagnostic::error(summary) }),
        }
    }
}

#[async_trait]
impl OtherStacks for DaemonLink {
    async fn at(&self, location: &Location) -> Option<Result<SharedState, String>> {
        self.ask(Question::StateAt(location.clone())).await
    }

    async fn with_lineage(
        &self,
        lineage: &str,
        location: &Location,
    ) -> Result<Vec<SharedState>, String> {
        self.ask(Question::StatesWithLineage(lineage.to_owned(), location.clone())).await
    }
}

#[async_trait]
impl Journal for DaemonLink {
    async fn serial(&self) -> Result<u64, JournalError> {
        let answer: Result<u64, String> = self.ask(Question::Serial).await;
        answer.map_err(|cause| JournalError(cause.into()))
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        let answer: Result<(), String> = self.ask(Question::Commit(edits)).await;
        answer.map_err(|cause| JournalError(cause.into()))
    }
}
