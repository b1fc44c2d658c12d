//! The settings file: reading and checking. `docs/settings.md` describes each setting.

mod access;
mod approval;
mod backend;
mod command;
mod credentials;
mod database;
mod database_url;
mod discovery;
mod draft;
mod duration;
mod entry;
mod error;
mod file;
mod github_app;
mod include;
mod labels;
mod modules;
mod notification;
mod order;
mod pattern;
mod phase;
mod policy;
mod pool;
mod preview;
mod reload;
mod remote_state;
mod repository;
mod retention;
mod sandbox;
mod scope;
mod secret;
mod sso;
mod stack;
mod tables;
#[cfg(test)]
mod tests;
mod tofu_variables;
mod variable;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::provider::identity_token;
use crate::source::git::WorkingFolder;
use crate::source::is_own_variable;
use crate::source::modules::ModuleSources;
pub use access::{Grant, Principal, Role};
pub use approval::{ApprovalRule, Ineligible};
pub use command::Command;
pub use credentials::{ADMIN_TOKEN_FILE, DATABASE_PASSWORD_FILE, ENCRYPTION_KEY_FILE};
pub use database_url::{ConnectionParameters, DatabaseUrlError};
pub use duration::parse_duration;
pub use entry::{SAFE_NAME, is_safe_name, nearest_safe_name};
pub use error::SettingsError;
pub use file::{DEFAULT_LISTEN, usual_data_dir};
pub use labels::{LabelFilter, Labels};
pub use notification::{Endpoint, EndpointError, Event, Notification};
pub use pattern::{Pattern, is_glob};
pub use phase::{Identity, Phase};
pub use policy::StackPolicy;
pub use preview::Previews;
pub use reload::SettingsFile;
use remote_state::RemoteState;
pub use repository::{LoginError, Repository};
use retention::Retention;
pub use scope::Scope;
use secret::{Environment, Text};
pub use secret::{Secret, SecretError};
pub use sso::{Sso, is_loopback};
pub use stack::{ApplyMode, DriftMode, Stack};
pub use tofu_variables::adds_arguments;
pub use variable::Variable;
pub use window::{Window, WindowKind};

/// Checked settings. Every local path in them is absolute, and `Debug` shows no secret.
#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    /// Without a slash at its end. It is set if `sso` or any stack's `identity` is.
    pub external_url: Option<String>,
    pub sso: Option<Sso>,
    /// Whether the first token is accepted.
    pub admin_token: bool,
    pub data_dir: PathBuf,
    pub log_format: LogFormat,
    pub sandbox: bool,
    /// In bytes.
    pub runner_memory: u64,
    /// Whole seconds.
    pub lease: std::time::Duration,
    pub retention: Retention,
    pub pool: crate::provider::pool::Rules,
    pub repositories: BTreeMap<String, Repository>,
    /// Each stack's `repository` is a key of `repositories`.
    pub stacks: BTreeMap<String, Stack>,
    pub notifications: BTreeMap<String, Notification>,
    pub remote_states: Vec<RemoteState>,
    /// The tables of `[stacks]` whose `path` is a glob.
    pub patterns: BTreeMap<String, Pattern>,
    /// The environment variables that any setting reads as a secret. No child inherits them.
    pub secret_variables: BTreeSet<String>,
    /// The files that any setting reads as a secret.
    secret_files: BTreeSet<PathBuf>,
    /// The settings file itself.
    file: Option<PathBuf>,
    includes: include::Includes,
    included: Vec<include::Included>,
    module_sources: ModuleSources,
    database_url: Option<Text>,
    environment: Environment,
}

/// The PEM files with which the API serves TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// What `aplomb serve --repo` is given in place of a file.
#[derive(Clone, Debug, Default)]
pub struct SingleStack {
    pub url: String,
    pub branch: Option<String>,
    pub path: Option<String>,
    pub apply: Option<ApplyMode>,
    pub writable_paths: Vec<String>,
}

/// What a stack with `inherit_env = false` still gets, since few programs run without them.
const ALWAYS_INHERITED: [&str; 3] = ["PATH", "HOME", "TMPDIR"];

impl Settings {
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        SettingsFile::open(path).map(|(_, settings)| settings)
    }

    fn parse(path: &Path, text: &str, environment: Environment) -> Result<Self, SettingsError> {
        let unreadable = |cause| SettingsError::Unreadable { file: path.to_owned(), cause };
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let settings = file::read(text, absolute.parent().unwrap_or(&absolute), environment);
        Ok(Self {
            file: Some(absolute),
            ..settings.map_err(|problem| problem.in_file(path, text))?
        })
    }

    /// Settings for one stack, which is named after its folder or else its repository.
    pub fn single(stack: &SingleStack) -> Result<Self, SettingsError> {
        let base = std::env::current_dir()
            .map_err(|cause| SettingsError::Unreadable { file: ".".into(), cause })?;
        file::single(stack, &base, Environment::of_process())
    }

    /// `folder` is a stack's, and `checkout` the top of the repository in that.
    pub fn working_folder(&self, folder: &str, checkout: &str) -> WorkingFolder {
        let home = self.data_dir.join("stacks").join(folder);
        WorkingFolder { root: home.join(checkout), home, is_confined: self.sandbox }
    }

    /// `APLOMB_DATABASE_URL`, or else the setting. `None` asks for a private PostgreSQL.
    pub fn database_url(&self) -> Result<Option<Secret>, SecretError> {
        self.database_url
            .as_ref()
            .map(|url| url.read("database_url", &self.environment))
            .transpose()
    }

    /// The stack's input variables, with their secrets read afresh.
    pub fn variables_of(&self, stack: &Stack) -> Result<BTreeMap<String, Variable>, SecretError> {
        stack
            .vars
            .iter()
            .map(|(name, source)| Ok((name.clone(), source.read(name, &self.environment)?)))
            .collect()
    }

    /// What the stack's programs get of the daemon's own environment.
    pub fn inherited_by(&self, stack: &Stack) -> BTreeMap<OsString, OsString> {
        let mut environment = self.environment.to_map();
        let for_database = self.database_variables();
        environment.retain(|variable, _| {
            let name = variable.to_string_lossy();
            (stack.inherit_env || ALWAYS_INHERITED.contains(&&*name))
                && !is_own_variable(variable)
                && !for_database.contains(&&*name)
                && !self.secret_variables.contains(&*name)
        });
        environment
    }

    /// The whole environment of the stack's providers and provisioners, with its secrets read afresh.
    pub fn environment_of(
        &self,
        stack: &Stack,
    ) -> Result<BTreeMap<OsString, OsString>, SecretError> {
        let mut environment = self.inherited_by(stack);
        let token_file = self.token_file_of(stack);
        let reference = format!("${}", identity_token::FILE_VARIABLE);
        for (name, source) in stack.current_env() {
            let Secret(value) = source.read(&format!("env.{name}"), &self.environment)?;
            let file = token_file.as_ref().filter(|_| !source.is_secret());
            let value =
                file.map_or(value.clone(), |it| value.replace(&reference, &it.to_string_lossy()));
            environment.insert(name.into(), value.into());
        }
        environment.extend(token_file.map(|it| (identity_token::FILE_VARIABLE.into(), it.into())));
        Ok(environment)
    }

    /// Those secret `TF_VAR_*` in the stack's `env` that can be read.
    pub fn secret_tf_vars_of(&self, stack: &Stack) -> Vec<Secret> {
        let texts =
            stack.env.iter().filter(|(name, text)| name.starts_with("TF_VAR_") && text.is_secret());
        texts.filter_map(|(_, text)| text.read("", &self.environment).ok()).collect()
    }

    /// Those secrets in the stack's `vars` and `env` that can be read.
    pub fn secrets_of(&self, stack: &Stack) -> Vec<Secret> {
        let of_phases = stack.phases.env_of_all().map(|(_, text)| text).filter(|it| it.is_secret());
        let all = stack.secret_texts().chain(of_phases);
        all.filter_map(|text| text.read("", &self.environment).ok()).collect()
    }

    /// The settings of the stack `name`: its own table, or else that of the `glob` which found it.
    pub fn table_of(&self, name: &str, glob: Option<&str>) -> Option<&Stack> {
        self.stacks.get(name).or_else(|| Some(&self.patterns.get(glob?)?.template))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.values().chain(self.patterns.values().map(|pattern| &pattern.template))
    }
}
