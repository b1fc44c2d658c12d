//! What the controller asks of the runner.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use aplomb_engine::engine::plan::{Correction, Goal, Pinned, Volatile};
use aplomb_engine::provider::OperationTimeout;
use aplomb_engine::provider::sandbox::Sandbox;
use aplomb_lang::lang::SecretSet;
use aplomb_lang::module::addr::{AttributePattern, InstanceAddr};
use aplomb_source::git::{ContentId, WorkingFolder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Inputs, Versions};

/// All that it takes to load a stack, but its state.
#[derive(Serialize, Deserialize)]
pub struct RunSpec {
    pub inputs: Inputs,
    pub versions: VersionChoice,
    pub folders: Folders,
    pub settings: EngineSettings,
    /// All that providers and provisioners get.
    pub environment: Vec<(OsString, OsString)>,
    /// Where those run.
    pub sandbox: Option<Sandbox>,
    /// Those that a plan cannot find by itself.
    pub secrets: SecretSet,
    /// The files of `backend_config`, from the top of the repository.
    pub backend_files: Vec<PathBuf>,
    /// Whether `backend_config` has values of its own, which the controller adds.
    pub has_backend_arguments: bool,
    /// Whether a backend that aplomb cannot read, or a committed state file, makes the load fail.
    pub refuses_other_state: bool,
    /// Without one it is evaluated in the daemon, where nothing can end it.
    pub own_process: Option<OwnProcess>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnProcess {
    /// For the log.
    pub stack: String,
    /// In bytes.
    pub memory: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum VersionChoice {
    Exact(Versions),
    /// Each stays while the configuration allows it. With `afresh`, no earlier answer of a
    /// module's server is reused.
    Remembered {
        versions: Versions,
        afresh: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Folders {
    pub working: WorkingFolder,
    /// The stack's `paths`, from the top of the repository.
    pub paths: Vec<PathBuf>,
    /// The layer of the files that applies have left, in the working folder's store.
    pub kept: Option<ContentId>,
    /// For a preview, the top of the stack's own checkout.
    pub shown_root: Option<PathBuf>,
    /// What may be read besides the checkout.
    pub readable: Vec<PathBuf>,
    /// What `~` stands for, if not the daemon's home folder.
    pub home: Option<PathBuf>,
}

impl Folders {
    pub(crate) fn root_module(&self, inputs: &Inputs) -> PathBuf {
        self.working.root.join(&inputs.path).components().collect()
    }
}

/// The stack's settings of the same names.
#[derive(Serialize, Deserialize)]
pub struct EngineSettings {
    pub parallelism: NonZeroUsize,
    pub operation_timeout: OperationTimeout,
    pub mask: Vec<AttributePattern>,
    pub ignore_drift: Vec<AttributePattern>,
    pub retry_creates: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanSpec {
    pub goal: Goal,
    /// Whether a root module that has lost all its files asks for the end of all its objects.
    pub destroys_if_emptied: bool,
    pub replace: Vec<InstanceAddr>,
    /// What `plantimestamp()` gives.
    pub timestamp: Timestamp,
    pub volatile: Volatile,
    /// With one, only drift is undone, and only that of its objects.
    pub correction: Option<Correction>,
    pub pinned: Pinned,
}

/// What an apply's programs get in place of what the plan's had.
#[derive(Serialize, Deserialize)]
pub struct ApplyCredentials {
    pub environment: Vec<(OsString, OsString)>,
    pub sandbox: Option<Sandbox>,
}
