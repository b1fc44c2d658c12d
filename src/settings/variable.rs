//! An entry of a stack's `vars`: a value, a secret, or another stack's output.

use serde_json::Value as Json;
use toml::de::DeValue;

use super::entry::Entry;
use super::error::Problem;
use super::secret::{Environment, Secret, SecretError, Text, TextReader};

/// The value of an input variable for one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    Plain(Json),
    /// Sensitive. It is read as `-var` reads its text, according to the variable's type.
    Secret(Secret),
    /// Only the database has its value.
    Output {
        stack: String,
        output: String,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub enum VariableSource {
    Plain(Json),
    Secret(Text),
    Output { stack: String, output: String },
}

impl VariableSource {
    pub fn from_entry(entry: &Entry<'_>, texts: &mut TextReader<'_>) -> Result<Self, Problem> {
        let fields = if entry.value.is_table() { entry.entries()? } else { Vec::new() };
        match fields.as_slice() {
            [only] if matches!(only.key, "file" | "env") => texts.text(entry).map(Self::Secret),
            [only] if only.key == "value" => to_json(only).map(Self::Plain),
            [stack, output] | [output, stack] if (stack.key, output.key) == ("stack", "output") => {
                let output = output.non_empty_string()?.to_owned();
                Ok(Self::Output { stack: stack.name()?, output })
            }
            _ => to_json(entry).map(Self::Plain),
        }
    }

    pub fn read(&self, name: &str, environment: &Environment) -> Result<Variable, SecretError> {
        match self {
            Self::Output { stack, output } => {
                Ok(Variable::Output { stack: stack.clone(), output: output.clone() })
            }
            Self::Plain(value) => Ok(Variable::Plain(value.clone())),
            Self::Secret(text) => {
                text.read(&format!("vars.{name}"), environment).map(Variable::Secret)
            }
        }
    }
}

impl std::fmt::Debug for VariableSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            // The module may declare the variable sensitive.
            Self::Plain(_) => f.write_str("Plain"),
            Self::Secret(text) => text.fmt(f),
            Self::Output { stack, output } => write!(f, "{stack}.{output}"),
        }
    }
}

fn to_json(entry: &Entry<'_>) -> Result<Json, Problem> {
    // Going through text keeps every digit.
    let number = |text: &str| {
        text.parse().map(Json::Number).map_err(|_| entry.problem("must be a finite number"))
    };
    match entry.value {
        DeValue::String(text) => Ok(Json::String(text.to_string())),
        DeValue::Boolean(value) => Ok(Json::Bool(*value)),
        DeValue::Datetime(time) => Ok(Json::String(time.to_string())),
        DeValue::Integer(_) => number(&entry.integer()?.to_string()),
        DeValue::Float(float) => number(float.as_str().trim_start_matches('+')),
        DeValue::Array(_) => entry.items()?.iter().map(to_json).collect(),
        DeValue::Table(_) => {
            entry.entries()?.iter().map(|field| Ok((field.key, to_json(field)?))).collect()
        }
    }
}
