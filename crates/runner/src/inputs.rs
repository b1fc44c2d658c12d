//! Everything outside the state that shapes a plan.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::TrackedFiles;
use aplomb_lang::module::{self, Assignment};
use aplomb_lang::state::Output;
use aplomb_lang::value::{Marks, json};
use aplomb_source::git::Commit;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// Inputs, with the versions that they resolved to. A stack's baseline is stored in this form.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PinnedInputs {
    pub inputs: Inputs,
    /// The version of each provider that the configuration uses, by source.
    pub providers: BTreeMap<String, String>,
    /// What each remote module's source resolved to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
}

/// Of providers and of remote modules, both by source. Stored data has this form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub providers: BTreeMap<String, String>,
    pub modules: BTreeMap<String, String>,
}

/// Secrets in `env` are credentials, not inputs: a plan of the baseline gets today's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub repository: String,
    /// What is checked out.
    pub commit: Commit,
    /// An earlier commit since which none has touched the stack. It is what makes inputs the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Commit>,
    pub path: PathBuf,
    pub workspace: String,
    pub plain_env: BTreeMap<String, String>,
    pub var_files: Vec<PathBuf>,
    pub variables: BTreeMap<String, Variable>,
    /// `TF_VAR_*`, from wherever they came.
    pub from_environment: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variable {
    Plain(Json),
    Secret(String),
    /// Of another stack.
    Output(Output),
}

/// A hidden mark changes no plan, so it makes no new input.
impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Plain(own), Self::Plain(other)) => own == other,
            (Self::Secret(own), Self::Secret(other)) => own == other,
            (Self::Output(own), Self::Output(other)) => own.unmarked() == other.unmarked(),
            _ => false,
        }
    }
}

impl PinnedInputs {
    pub fn versions(&self) -> Versions {
        Versions { providers: self.providers.clone(), modules: self.modules.clone() }
    }
}

impl Inputs {
    pub fn origin(&self) -> &Commit {
        self.origin.as_ref().unwrap_or(&self.commit)
    }

    pub fn date_from(&mut self, origin: &Commit) {
        self.origin = (*origin != self.commit).then(|| origin.clone());
    }

    /// The inputs as they were when they first appeared, and as digests cover them.
    pub fn at_origin(&self) -> Self {
        let mut first = Self { commit: self.origin().clone(), origin: None, ..self.clone() };
        for variable in first.variables.values_mut() {
            if let Variable::Output(output) = variable {
                *output = output.unmarked();
            }
        }
        first
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.at_origin() == other.at_origin()
    }

    /// Those of other stacks.
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.variables.values().filter_map(|variable| match variable {
            Variable::Output(output) => Some(output),
            _ => None,
        })
    }

    pub fn secret_vars(&self) -> impl Iterator<Item = &str> {
        self.variables.values().filter_map(|variable| match variable {
            Variable::Secret(text) => Some(text.as_str()),
            _ => None,
        })
    }

    pub(crate) fn for_loader(
        &self,
        root: &Path,
        tracked: &dyn TrackedFiles,
    ) -> Result<module::Inputs, Diagnostic> {
        let files = self.var_files.iter().map(|file| {
            if tracked.is_tracked(&root.join(file)) {
                return Ok(Assignment::File(root.join(file)));
            }
            let (file, commit) = (file.display(), &self.commit.id);
            Err(Diagnostic::error(format!(
                "the var file `{file}` does not exist in commit {commit}"
            )))
        });
        let variables = self.variables.iter().map(|(name, variable)| {
            let name = name.as_str().into();
            Ok(match variable {
                Variable::Secret(text) => {
                    Assignment::Text { name, text: text.clone(), sensitive: true }
                }
                Variable::Output(Output { value, sensitive }) => {
                    let marks = if *sensitive { Marks::SENSITIVE } else { Marks::NONE };
                    Assignment::Value { name, value: value.clone().with_marks(marks) }
                }
                Variable::Plain(plain) => {
                    let invalid =
                        |error| Diagnostic::error(format!("`vars.{name}` is invalid: {error}"));
                    Assignment::Value { value: json::infer(plain).map_err(invalid)?, name }
                }
            })
        });
        let environment =
            self.from_environment.iter().map(|(name, text)| (name.into(), text.into()));
        Ok(module::Inputs {
            workspace: self.workspace.clone(),
            environment: environment.collect(),
            assignments: files.chain(variables).collect::<Result<_, _>>()?,
        })
    }
}
