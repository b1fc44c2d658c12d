//! The values that the root module's variables are given.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::folder::Folder;
use crate::lang::Span;
use crate::lang::ast::Expr;
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Source, constant, syntax};
use crate::module::VariableSources;
use crate::module::blocks::{Declarations, Variable};
use crate::module::{Assignment, Inputs};
use crate::value::{Fields, Marks, Name, Value};

/// Not evaluated until it is known to be the last word.
enum Given<'a> {
    Written(Expr),
    Text(Cow<'a, str>, Marks),
    Value(&'a Value),
}

pub fn gather(
    folder: &Folder<'_>,
    declared: &Declarations,
    inputs: &Inputs,
    diagnostics: &mut Diagnostics,
) -> (Fields, VariableSources) {
    let mut files = Vec::new();
    let from_environment = inputs.environment.iter().filter_map(|(key, text)| {
        Some((
            Name::from(key.to_str()?.strip_prefix("TF_VAR_")?),
            Given::Text(text.to_string_lossy(), Marks::NONE),
        ))
    });
    let mut given: BTreeMap<Name, Given<'_>> = from_environment.collect();

    let fixed = ["terraform.tfvars", "terraform.tfvars.json"]
        .into_iter()
        .filter(|name| folder.has_file(name));
    let automatic = folder
        .names
        .iter()
        .map(String::as_str)
        .filter(|name| name.ends_with(".auto.tfvars") || name.ends_with(".auto.tfvars.json"));
    for name in fixed.chain(automatic) {
        given.extend(from_file(folder, name.into(), declared, &mut files, diagnostics));
    }
    for assignment in &inputs.assignments {
        let (name, value) = match assignment {
            Assignment::File(path) => {
                given.extend(from_file(folder, path.clone(), declared, &mut files, diagnostics));
                continue;
            }
            Assignment::Text { name, text, sensitive } => (
                name,
                Given::Text(text.into(), if *sensitive { Marks::SENSITIVE } else { Marks::NONE }),
            ),
            Assignment::Value { name, value } => (name, Given::Value(value)),
        };
        if !declared.variables.contains_key(name) {
            diagnostics
                .push(Diagnostic::error(undeclared(name)).suggest(name, declared.variables.keys()));
        }
        given.insert(name.clone(), value);
    }
    let evaluated = declared.variables.values().filter_map(|variable| {
        Some((
            variable.name.clone(),
            diagnostics.keep(evaluate(variable, given.get(&variable.name)?))?,
        ))
    });
    let written =
        |it: &Given<'_>| if let Given::Written(expr) = it { Some(expr.clone()) } else { None };
    let sources = given.iter().map(|(name, it)| (name.clone(), written(it))).collect();
    (evaluated.collect(), VariableSources { given: sources, files })
}

fn undeclared(name: &str) -> String {
    format!("a value is given for `{name}`, but the root module has no such variable")
}

fn from_file<'a>(
    folder: &Folder<'_>,
    path: PathBuf,
    declared: &Declarations,
    files: &mut Vec<Span>,
    diagnostics: &mut Diagnostics,
) -> Vec<(Name, Given<'a>)> {
    let Some((body, start)) = diagnostics.keep(folder.parse(&path, true)) else {
        return Vec::new();
    };
    files.push(start.clone());
    let mut reader = BodyReader::new(body, start);
    let arguments = reader.remaining_arguments();
    reader.finish(diagnostics);
    for name in arguments
        .iter()
        .map(|argument| &argument.name)
        .filter(|name| !declared.variables.contains_key(&name.name))
    {
        diagnostics.push(
            Diagnostic::warning(undeclared(&name.name))
                .at(&name.span)
                .suggest(&name.name, declared.variables.keys()),
        );
    }
    arguments
        .into_iter()
        .map(|argument| (argument.name.name, Given::Written(argument.value)))
        .collect()
}

fn evaluate(variable: &Variable, given: &Given<'_>) -> Result<Value, Diagnostics> {
    match given {
        Given::Written(expr) => constant(expr),
        Given::Value(value) => Ok(Value::clone(value)),
        Given::Text(text, marks) if variable.takes_plain_text => {
            Ok(Value::from(&**text).with_marks(*marks))
        }
        Given::Text(text, marks) => {
            let name = format!("<the value for var.{}>", variable.name);
            let source = if (*marks | variable.marks).is_empty() {
                Source::new(name, &**text)
            } else {
                Source::confidential(name, &**text)
            };
            Ok(constant(&syntax::expression(&source)?)?.with_marks(*marks))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::module::{Configuration, Files};

    #[test]
    fn a_value_in_the_environment_that_is_not_utf8_still_overrides_the_default() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("main.tf"), r#"variable "a" { default = "" }"#).unwrap();
        let environment = [("TF_VAR_a".into(), OsString::from_vec(b"caf\xe9".into()))].into();
        let inputs = Inputs { workspace: "default".into(), environment, assignments: Vec::new() };
        let files = Files { folder: folder.path().into(), only: None };
        let variables = Configuration::load_local(&files, &inputs).unwrap().variables;
        assert_eq!(variables.get("a"), Some(&"caf\u{fffd}".into()));
    }
}
