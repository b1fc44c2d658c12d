//! A repository's `previews`, and what a stack's `preview` gives them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::entry::Entry;
use super::error::Problem;
use super::secret::{Secret, SecretError, Text, TextReader, variable_name};
use super::sso::plain_url;
use super::variable::VariableSource;
use super::{Phase, Settings, Stack};
use crate::source::hosts::{Host, Project};

pub const REPOSITORY_KEYS: &[&str] = &["host", "api_url", "project", "token", "timeout"];
pub const STACK_KEYS: &[&str] = &["enabled", "env", "vars"];

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Previews {
    pub project: Project,
    /// For all the plans of one pull request.
    pub timeout: Duration,
    /// Without it, the repository has a `github_app`.
    pub(super) token: Option<Text>,
}

impl Previews {
    pub(super) fn read(table: &Entry<'_>, texts: &mut TextReader<'_>) -> Result<Self, Problem> {
        let section = table.section(REPOSITORY_KEYS)?;
        let required =
            |key| section.get(key).ok_or_else(|| table.problem(format!("needs `{key}`")));
        let host = required("host")?.choice()?;
        let api_url = plain_url(required("api_url")?)?;
        Ok(Self {
            project: Project { host, api_url, path: project(required("project")?, host)? },
            timeout: section.read("timeout", Entry::duration)?.unwrap_or(DEFAULT_TIMEOUT),
            token: section.read("token", |entry| texts.text(entry))?,
        })
    }
}

pub(super) fn project(entry: &Entry<'_>, host: Host) -> Result<String, Problem> {
    let path = entry.string()?;
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts = path.split('/').count();
    if path.split('/').all(is_name) && (parts == 2 || (parts > 2 && host == Host::GitLab)) {
        return Ok(path.to_owned());
    }
    Err(entry.problem(r#"must be the repository's path on its host, such as "ops/infra""#))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackPreview {
    pub disabled: bool,
    env: BTreeMap<String, Text>,
    vars: BTreeMap<String, VariableSource>,
}

impl StackPreview {
    pub(super) fn env(&self) -> &BTreeMap<String, Text> {
        &self.env
    }

    pub(super) fn overlay(
        &mut self,
        table: &Entry<'_>,
        texts: &mut TextReader<'_>,
    ) -> Result<(), Problem> {
        let section = table.section(STACK_KEYS)?;
        if let Some(enabled) = section.read("enabled", Entry::boolean)? {
            self.disabled = !enabled;
        }
        for entry in section.read("vars", Entry::entries)?.unwrap_or_default() {
            let source = VariableSource::from_entry(&entry, texts)?;
            if matches!(source, VariableSource::Output { .. }) {
                return Err(entry.problem("must be a value or a secret, not a stack's output"));
            }
            self.vars.insert(entry.key.to_owned(), source);
        }
        for entry in section.read("env", Entry::entries)?.unwrap_or_default() {
            self.env.insert(variable_name(&entry, entry.key)?, texts.text(&entry)?);
        }
        Ok(())
    }
}

impl Stack {
    /// This stack without any credential of its own, and the variables that it then lacks.
    /// `home` is an empty folder.
    pub fn for_preview(&self, home: &Path) -> (Self, Vec<String>) {
        let StackPreview { env, vars, .. } = &self.preview;
        let mut stack = Self {
            inherit_env: false,
            env: env.clone(),
            writable_paths: Vec::new(),
            backend_arguments: BTreeMap::new(),
            ..self.clone()
        };
        stack.phases.current = Phase::Preview;
        for name in ["HOME", "TMPDIR"] {
            let home = Text::Literal(Secret(home.to_string_lossy().into()));
            stack.env.entry(name.to_owned()).or_insert(home);
        }
        let secret =
            stack.vars.extract_if(.., |_, source| matches!(source, VariableSource::Secret(_)));
        let mut lacking: Vec<_> = secret.map(|(name, _)| name).collect();
        lacking.extend(self.env.keys().filter_map(|it| Some(it.strip_prefix("TF_VAR_")?.into())));
        stack.vars.extend(vars.clone());
        lacking.retain(|name| {
            !stack.vars.contains_key(name) && !env.contains_key(&format!("TF_VAR_{name}"))
        });
        (stack, lacking)
    }

    /// The names in `env` that have no value in a preview.
    pub fn env_withheld_from_previews(&self) -> Vec<&str> {
        let names =
            self.current_env().into_keys().filter(|name| !self.preview.env.contains_key(*name));
        names.map(String::as_str).collect()
    }
}

impl Settings {
    /// What the stack's previews read from files and from the daemon's environment.
    pub fn preview_secrets_of(&self, stack: &Stack) -> Result<Vec<Secret>, SecretError> {
        let env = stack.preview.env.iter().filter(|(_, text)| text.is_secret());
        let env = env.map(|(name, text)| (format!("preview.env.{name}"), text));
        let vars = stack.preview.vars.iter().filter_map(|(name, source)| match source {
            VariableSource::Secret(text) => Some((format!("preview.vars.{name}"), text)),
            _ => None,
        });
        env.chain(vars).map(|(setting, text)| text.read(&setting, &self.environment)).collect()
    }
}
