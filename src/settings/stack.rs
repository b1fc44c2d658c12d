//! The settings of one stack.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::phase::Phases;
use super::preview::StackPreview;
use super::secret::{Secret, Text};
use super::variable::VariableSource;
use super::{ApprovalRule, Command, Labels, Window};
use crate::module::addr::{AddressPattern, AttributePattern};
use crate::provider::OperationTimeout;

const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Safe as a folder name and as a URL segment.
    pub name: String,
    /// The table whose glob found it. A glob's template names itself.
    pub glob: Option<String>,
    /// For a table that names one match of a glob: that glob's table.
    pub inherits: Option<String>,
    pub repository: String,
    /// From the top of the repository, without `.` or `..`. Empty for the top itself.
    pub path: PathBuf,
    pub apply: ApplyMode,
    pub drift: DriftMode,
    pub approval: ApprovalRule,
    pub phases: Phases,
    pub discovery: super::discovery::Discovery,
    pub ignore_drift: Vec<AttributePattern>,
    /// Attributes that are hidden as if they were sensitive.
    pub mask: Vec<AttributePattern>,
    pub new: bool,
    pub workspace: String,
    /// From the top of the repository too, though the file gives them from `path`.
    pub var_files: Vec<PathBuf>,
    /// What its programs read in the repository, from the top of that.
    pub paths: Vec<PathBuf>,
    /// The files of `backend_config`, likewise.
    pub backend_files: Vec<PathBuf>,
    pub(super) backend_arguments: super::backend::Arguments,
    /// Whether a stack that has moved in keeps its backend's copy of the state up to date.
    pub write_back: bool,
    pub labels: Labels,
    /// The operators' tokens that may read its state file.
    pub(super) state_readers: Vec<globset::Glob>,
    /// What a configuration may read besides its checkout.
    pub readable_paths: Vec<PathBuf>,
    /// What its programs may write besides its own folders.
    pub writable_paths: Vec<PathBuf>,
    /// The stacks that may read its sensitive outputs through `terraform_remote_state`.
    pub(super) readers: Vec<globset::Glob>,
    pub after_apply: Option<Command>,
    pub interval: Duration,
    pub(super) full_check_interval: Option<Duration>,
    pub parallelism: NonZeroUsize,
    /// The deadline of one apply call or provisioner.
    pub operation_timeout: OperationTimeout,
    /// Whether an interrupted create is repeated unasked.
    pub retry_creates: bool,
    pub preview: StackPreview,
    pub protect: Vec<AddressPattern>,
    /// What may be created again unasked, besides the types that hold no data.
    pub recreate: Vec<AddressPattern>,
    /// The sources whose changes count as new input.
    pub follow: Vec<AddressPattern>,
    pub windows: Vec<Window>,
    pub policy_command: Option<Command>,
    pub(super) depends_on: Vec<String>,
    pub(super) inherit_env: bool,
    pub(super) vars: BTreeMap<String, VariableSource>,
    pub(super) env: BTreeMap<String, Text>,
}

impl Stack {
    /// The longest time between two checks of any kind.
    pub fn check_interval(&self) -> Duration {
        self.interval.min(self.full_check_interval())
    }

    /// By default it does not shorten a long `interval`.
    pub fn full_check_interval(&self) -> Duration {
        self.full_check_interval.unwrap_or(self.interval.max(FULL_CHECK_INTERVAL))
    }

    /// The part of `env` that is written out in the settings, and so is no secret.
    pub fn plain_env(&self) -> BTreeMap<String, String> {
        let plain = self.env.iter().filter_map(|(name, text)| match text {
            Text::Literal(value) => Some((name.clone(), value.expose().to_owned())),
            Text::File(_) | Text::Env(_) => None,
        });
        plain.collect()
    }

    /// This stack with an earlier [`Stack::plain_env`] in place of its own.
    pub fn with_plain_env(&self, plain: &BTreeMap<String, String>) -> Self {
        let mut stack = self.clone();
        stack.env.retain(|_, text| text.is_secret());
        let literal = |value: &String| Text::Literal(Secret(value.clone()));
        stack.env.extend(plain.iter().map(|(name, value)| (name.clone(), literal(value))));
        stack
    }

    /// The secrets in `vars`, `env` and `backend_config`.
    pub(super) fn secret_texts(&self) -> impl Iterator<Item = &Text> {
        let variables = self.vars.values().filter_map(|source| {
            if let VariableSource::Secret(text) = source { Some(text) } else { None }
        });
        variables.chain(
            self.current_env()
                .into_values()
                .chain(self.backend_arguments.values())
                .filter(|text| text.is_secret()),
        )
    }

    pub fn is_state_reader(&self, token: &str) -> bool {
        self.state_readers.iter().any(|pattern| pattern.compile_matcher().is_match(token))
    }

    pub fn sets_env(&self, name: &str) -> bool {
        self.env.contains_key(name) || self.phases.env().any(|(own, _)| own == name)
    }

    /// `env`, with what the current phase adds.
    pub(super) fn current_env(&self) -> BTreeMap<&String, &Text> {
        self.env.iter().chain(self.phases.env()).collect()
    }
}

/// What happens to a plan from new inputs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum ApplyMode {
    /// Apply it
    Auto,
    /// Apply it, but ask before deleting or replacing anything
    #[default]
    Safe,
    /// Hold it for approval
    Manual,
    /// Only show it
    Never,
}

/// What happens to drift, besides being reported.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    #[default]
    Correct,
    Approve,
    Report,
}
