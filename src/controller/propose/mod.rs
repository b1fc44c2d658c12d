//! Proposes commits: one that keeps drift, or one that imports objects. Each is proven by a plan,
//! and goes to a branch of its own.

mod follow;
mod import;
mod keep;
mod publish;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aplomb_runner::{Errors, RunnerExit, Signals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::follow::follow;
pub use self::import::import;
pub use self::keep::{DriftChoice, keep};
use super::Controller;
use super::inputs::InputFingerprint;
use super::scratch_run::{ScratchError, ScratchStack, present_stacks};
use super::tasks::{alongside, on_own_thread};
use crate::lang::SecretSet;
use crate::settings::{LoginError, Repository, Stack};
use crate::source::git::{Commit, GitError, Mirror, ProposeError, Target};
use crate::store::{self, Scope, StoreError};

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

pub struct ProposalRequest {
    pub stack: String,
    pub by: String,
    /// Whether to push nothing.
    pub only_patch: bool,
}

/// A commit that a plan has proven.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    /// As `git apply` takes it, from the top of the repository.
    pub patch: String,
    /// The objects that it keeps or imports.
    pub addresses: Vec<String>,
    /// Those of them whose drift was undone. They get the kept values again after a merge.
    pub to_apply: Vec<String>,
    /// What it leaves out.
    pub refused: Vec<Refused>,
    /// Null if only the patch was asked for.
    pub branch: Option<String>,
    /// The address of its page.
    pub pull_request: Option<String>,
    /// Why there is a branch, and no pull request.
    pub no_pull_request: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    /// Its address, or the id of one that was to be imported.
    pub object: String,
    pub attribute: Option<String>,
    pub reason: String,
    /// The entry of the stack's `ignore_drift` that would leave the change alone.
    pub ignore_drift: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProposalError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the stack cannot be planned: {0}")]
    Plan(String),
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Commit(#[from] ProposeError),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("the stack has vanished")]
    Vanished,
    #[error(
        "the repository follows a tag or a commit, so there is no branch to merge into; `--patch` prints the change"
    )]
    NoBranch,
    #[error(
        "the stack has no open drift; to keep a change that was undone, name its object, as `aplomb drift --all` lists it"
    )]
    NoDrift,
    #[error("no drift of {0} is recorded")]
    NoRecord(String),
    #[error(transparent)]
    Choice(#[from] store::unmanaged::ChoiceError),
    #[error(
        "keeping one of those objects was proposed already; merge or close that first. The stack's status names it"
    )]
    AlreadyProposed,
    #[error("no patch was found\n{}", Vec::from_iter(.0.iter().map(Refused::to_string)).join("\n"))]
    Refused(Vec<Refused>),
    #[error("the search for a patch was stopped, by a shutdown or after 15 minutes")]
    Stopped,
    #[error("the search for a patch has failed; see the daemon's log")]
    Panic,
}

/// What both kinds of proposal start from.
struct Draft {
    request: ProposalRequest,
    own: ScratchStack,
    /// The other stacks of its repository.
    neighbours: Vec<Stack>,
    repository: Repository,
    mirror: Arc<Mirror>,
}

/// Runs `work` to its end even if the caller hangs up.
async fn with_draft<F>(
    controller: &Arc<Controller>,
    request: ProposalRequest,
    work: impl FnOnce(Draft) -> F + Send + 'static,
) -> Result<Proposal, ProposalError>
where
    F: Future<Output = Result<Proposal, ProposalError>> + Send + 'static,
{
    let controller = Arc::clone(controller);
    let signals = Signals { stop: controller.closing.child_token(), ..Signals::default() };
    signals.urgent.cancel();
    let stop = signals.stop.clone();
    let drafting =
        async move { Box::pin(work(Draft::read(&controller, request, &signals).await?)).await };
    let limited = async move {
        let timing = async {
            tokio::time::sleep(TIME_LIMIT).await;
            stop.cancel();
        };
        match alongside(on_own_thread(drafting), timing).await {
            Ok(Err(_)) if stop.is_cancelled() => Err(ProposalError::Stopped),
            ended => ended.map_err(panicked)?,
        }
    };
    tokio::spawn(limited).await.map_err(panicked)?
}

fn panicked(panic: tokio::task::JoinError) -> ProposalError {
    tracing::error!("{panic}");
    ProposalError::Panic
}

impl Draft {
    async fn read(
        controller: &Arc<Controller>,
        request: ProposalRequest,
        signals: &Signals,
    ) -> Result<Self, ProposalError> {
        let setup = controller.setup();
        let mut neighbours = present_stacks(controller, &setup).await?;
        let stack = neighbours
            .extract_if(.., |it| it.name == request.stack)
            .next()
            .ok_or(ProposalError::Vanished)?;
        let both = setup
            .settings
            .repositories
            .get(&stack.repository)
            .zip(setup.sources.get(&stack.repository));
        let (repository, source) = both.ok_or(ProposalError::Vanished)?;
        if !request.only_patch
            && !matches!(repository.target, Target::DefaultBranch | Target::Branch(_))
        {
            return Err(ProposalError::NoBranch);
        }
        let is_alike = |name: &str| {
            setup
                .settings
                .repositories
                .get(name)
                .is_some_and(|it: &Repository| it.may_follow_same(repository))
        };
        neighbours.retain(|it| is_alike(&it.repository));
        // Only this mirror will have the proposed commit.
        neighbours.iter_mut().for_each(|it| it.repository.clone_from(&stack.repository));
        let own = ScratchStack::read(controller, &setup, &stack, signals).await?;
        Ok(Self {
            request,
            own,
            neighbours,
            repository: repository.clone(),
            mirror: Arc::clone(&source.mirror),
        })
    }

    /// Those that the settings give to any stack. A plan knows only its own stack's.
    fn secrets_of_all_stacks(&self) -> SecretSet {
        let (settings, all) = (&self.own.setup.settings, SecretSet::default());
        settings
            .tables()
            .flat_map(|it| settings.secrets_of(it))
            .for_each(|it| all.add(it.expose()));
        all
    }

    fn fetch_tip(&self) -> Result<Commit, ProposalError> {
        Ok(self.mirror.fetch(&self.repository.target, &self.repository.access()?)?)
    }

    /// The other stacks that may read any of `files` at the commit `base`, each with those files.
    async fn readers_of(
        &self,
        base: &Commit,
        files: &[PathBuf],
    ) -> Result<Vec<(&Stack, Vec<PathBuf>)>, StoreError> {
        let known =
            store::memos::load_all::<InputFingerprint>(&self.own.controller.store, &Scope::ALL)
                .await?;
        let known = std::collections::HashMap::<_, _>::from_iter(known);
        let read_by = |stack: &Stack| {
            // Input paths hold only until one of them changes.
            let still_holds = |it: &&InputFingerprint| {
                self.mirror
                    .changed(&it.latest, &base.id)
                    .is_ok_and(|all| !all.iter().any(|path| it.input_paths.is_touched_by(path)))
            };
            let paths = known.get(&stack.name).filter(still_holds).map(|it| &it.input_paths);
            Vec::from_iter(
                files.iter().filter(|file| paths.is_none_or(|it| it.is_touched_by(file))).cloned(),
            )
        };
        Ok(self
            .neighbours
            .iter()
            .map(|it| (it, read_by(it)))
            .filter(|(_, files)| !files.is_empty())
            .collect())
    }
}

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let attribute = self.attribute.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
        write!(out, "{}{attribute}: {}", self.object, self.reason)?;
        self.ignore_drift.iter().try_for_each(|entry| {
            write!(
                out,
                "\n  To leave it as it is, give the stack: ignore_drift = [{}]",
                toml::Value::from(entry.as_str())
            )
        })
    }
}

impl From<ScratchError> for ProposalError {
    fn from(error: ScratchError) -> Self {
        match error {
            ScratchError::Store(error) => error.into(),
            ScratchError::Evaluation(cause) => Self::Plan(cause),
        }
    }
}

impl From<Errors> for ProposalError {
    fn from(errors: Errors) -> Self {
        Self::Plan(errors.reason())
    }
}

impl From<RunnerExit> for ProposalError {
    fn from(exit: RunnerExit) -> Self {
        Self::Plan(exit.to_string())
    }
}
