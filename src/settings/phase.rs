//! What differs between a stack's plans, applies and previews: a part of `env`, and the identity token.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::entry::{Entry, Section, set};
use super::error::Problem;
use super::secret::{Text, TextReader, variable_name};
use super::{Settings, Stack};
use crate::provider::identity_token;

pub const TOKEN_FOLDER: &str = "identity";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// Checks too, and all else that only reads.
    #[default]
    Plan,
    Apply,
    Preview,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub audience: String,
    pub lifetime: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Phases {
    /// The one that this copy of the stack's settings is for.
    pub current: Phase,
    pub identity: Option<Identity>,
    plan_env: BTreeMap<String, Text>,
    apply_env: BTreeMap<String, Text>,
}

impl Phases {
    pub(super) fn overlay(
        &mut self,
        section: &Section<'_>,
        texts: &mut TextReader<'_>,
    ) -> Result<(), Problem> {
        set(&mut self.identity, section.read("identity", identity)?);
        for (key, env) in [("plan_env", &mut self.plan_env), ("apply_env", &mut self.apply_env)] {
            for entry in section.read(key, Entry::entries)?.unwrap_or_default() {
                if entry.key.starts_with("TF_VAR_") {
                    return Err(
                        entry.problem("must be the same in a plan and its apply; put it in `env`")
                    );
                }
                env.insert(variable_name(&entry, entry.key)?, texts.text(&entry)?);
            }
        }
        Ok(())
    }

    /// What the current phase adds to `env`.
    pub(super) fn env(&self) -> impl Iterator<Item = (&String, &Text)> {
        let own = match self.current {
            Phase::Plan => Some(&self.plan_env),
            Phase::Apply => Some(&self.apply_env),
            Phase::Preview => None,
        };
        own.into_iter().flatten()
    }

    pub(super) fn env_of_all(&self) -> impl Iterator<Item = (&String, &Text)> {
        self.plan_env.iter().chain(&self.apply_env)
    }

    /// Whether an apply gets anything else than a plan.
    pub fn differ(&self) -> bool {
        self.identity.is_some() || self.plan_env != self.apply_env
    }
}

impl Stack {
    pub fn for_apply(&self) -> Self {
        Self { phases: Phases { current: Phase::Apply, ..self.phases.clone() }, ..self.clone() }
    }
}

impl Settings {
    pub(super) fn check_identity(&self, stack: &Stack) -> Result<(), String> {
        let all = || stack.env.iter().chain(stack.phases.env_of_all()).chain(stack.preview.env());
        let names_token = |(_, text): &(&String, &Text)| matches!(text, Text::Literal(it) if it.expose().contains(identity_token::PLACEHOLDER));
        if let Some((name, _)) =
            all().find(|(_, text)| matches!(text, Text::Literal(it) if misnames_token(it.expose())))
        {
            return Err(format!(
                "names the identity token in {name} in a form that is not replaced; write $APLOMB_IDENTITY_TOKEN_FILE, or $APLOMB_IDENTITY_TOKEN alone"
            ));
        }
        match (&stack.phases.identity, all().find(names_token)) {
            (Some(_), _) if self.external_url.is_none() => {
                Err("has an `identity`, which needs `external_url` at the top of the file".into())
            }
            (None, Some((name, _))) => {
                Err(format!("names the identity token in {name}, and has no `identity`"))
            }
            _ => Ok(()),
        }
    }

    /// Each has a folder of its own, which only the programs of that stack and phase may read.
    pub fn token_file_of(&self, Stack { name, phases, .. }: &Stack) -> Option<PathBuf> {
        let file = || self.data_dir.join(format!("{TOKEN_FOLDER}/{name}/{}/token", phases.current));
        phases.identity.is_some().then(file)
    }
}

fn misnames_token(value: &str) -> bool {
    let rest = value.replace(&format!("${}", identity_token::FILE_VARIABLE), "");
    value != identity_token::PLACEHOLDER
        && (rest.contains(identity_token::PLACEHOLDER) || rest.contains("${APLOMB_IDENTITY_TOKEN"))
}

/// `false` undoes one in `[defaults]`.
fn identity(table: &Entry<'_>) -> Result<Option<Identity>, Problem> {
    if table.value.as_bool() == Some(false) {
        return Ok(None);
    }
    let section = table.section(&["audience", "lifetime"])?;
    let lifetime = |entry: &Entry<'_>| match entry.duration()?.as_secs() {
        seconds @ 3..=3600 => Ok(Duration::from_secs(seconds)),
        _ => Err(entry.problem("must be between 3s and 1h")),
    };
    let audience = section.read("audience", Entry::non_empty_string)?;
    Ok(Some(Identity {
        audience: audience.ok_or_else(|| table.problem("needs an `audience`"))?.into(),
        lifetime: section.read("lifetime", lifetime)?.unwrap_or(DEFAULT_LIFETIME),
    }))
}
