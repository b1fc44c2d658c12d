//! Reads a stack's inputs from its settings, and remembers which part of Git they came from.

use serde::{Deserialize, Serialize};

use super::producers::Outputs;
use crate::runner::{InputPaths, Inputs, Variable, Versions};
use crate::settings::{self, SecretError, Settings, Stack};
use crate::source::Environment;
use crate::source::git::Commit;
use crate::store::Memo;

/// What the last plan of the desired inputs read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct InputFingerprint {
    pub inputs_digest: Vec<u8>,
    /// The first commit that had these inputs.
    pub origin: Commit,
    /// The last commit that is known to have them.
    pub latest: String,
    #[serde(rename = "footprint")]
    pub input_paths: InputPaths,
}

impl Memo for InputFingerprint {
    const SUBJECT: &'static str = "reading";
}

/// Those that were first chosen for a stack, so that a new release never changes a plan unasked.
impl Memo for Versions {
    const SUBJECT: &'static str = "versions";
}

#[derive(Debug, thiserror::Error)]
pub enum InputsError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(
        "`vars.{variable}` takes the output `{output}` of the stack `{stack}`, which has none of that name"
    )]
    NoOutput { variable: String, stack: String, output: String },
}

/// Reads the stack's secrets afresh. Also gives the environment that it had to build for that.
pub fn read(
    settings: &Settings,
    stack: &Stack,
    commit: &Commit,
    outputs: &Outputs,
) -> Result<(Inputs, Environment), InputsError> {
    let variables = settings.variables_of(stack)?.into_iter().map(|(variable, value)| {
        let value = match value {
            settings::Variable::Plain(json) => Variable::Plain(json),
            settings::Variable::Secret(text) => Variable::Secret(text.expose().to_owned()),
            settings::Variable::Output { stack, output } => {
                match outputs.get(&(stack.clone(), output.clone())) {
                    Some(found) => Variable::Output(found.clone()),
                    None => return Err(InputsError::NoOutput { variable, stack, output }),
                }
            }
        };
        Ok((variable, value))
    });
    let environment = settings.environment_of(stack)?;
    let from_environment = environment
        .iter()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .filter(|(name, _): &(String, _)| name.starts_with("TF_VAR_"));
    let inputs = Inputs {
        repository: stack.repository.clone(),
        commit: commit.clone(),
        origin: None,
        path: stack.path.clone(),
        workspace: stack.workspace.clone(),
        plain_env: stack.plain_env(),
        var_files: stack.var_files.clone(),
        variables: variables.collect::<Result<_, InputsError>>()?,
        from_environment: from_environment.collect(),
    };
    Ok((inputs, environment))
}
