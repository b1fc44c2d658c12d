//! Where OpenTofu keeps a root module's state.

use std::path::PathBuf;

use super::early::{EarlyScope, Given};
use super::folder::{Folder, Reader};
use crate::lang::ast::Body;
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Evaluator};
use crate::module::{Configuration, Files};
use crate::value::{Fields, Value};

/// From the root module's folder. The arguments are the `local` backend's settings.
pub fn local_state_path(
    workspace: &str,
    path: Option<&str>,
    workspace_dir: Option<&str>,
) -> PathBuf {
    const NAME: &str = "terraform.tfstate";
    match workspace {
        "" | "default" => path.unwrap_or(NAME).into(),
        _ => PathBuf::from_iter([workspace_dir.unwrap_or("terraform.tfstate.d"), workspace, NAME]),
    }
}

impl Configuration {
    /// From the root module's folder. An error if a backend keeps the state elsewhere.
    pub fn state_path(&self) -> Result<PathBuf, Diagnostics> {
        let declared = &self.root.declared;
        let Some(backend) = &declared.backend else {
            return Ok(local_state_path(&self.workspace, None, None));
        };
        if !backend.is_local() {
            let summary = format!(
                "the state is in the `{}` backend, which this command does not read",
                backend.kind
            );
            let advice =
                "Fetch it with `tofu state pull > state.json`, and pass `--state state.json`.";
            return Err(Diagnostic::error(summary).at(&backend.span).detail(advice).into());
        }
        let arguments = self.backend_arguments(&[])?;
        let text = |name| arguments.get(name).and_then(Value::as_str);
        Ok(local_state_path(&self.workspace, text("path"), text("workspace_dir")))
    }

    /// Those of the `backend` or `cloud` block, and then of `files`, as with `-backend-config`.
    pub fn backend_arguments(&self, files: &[PathBuf]) -> Result<Fields, Diagnostics> {
        let (scope, reader) = (self.early_scope(), Reader::new(&self.file_access));
        let root = Files { folder: self.folder.clone(), only: None };
        let mut arguments = Fields::new();
        if let Some(backend) = &self.root.declared.backend {
            arguments = evaluate(&backend.body, &scope)?;
        }
        for file in files {
            let (body, _) = Folder::open(&reader, &root, ".")?.parse(file, true)?;
            arguments.extend(evaluate(&body, &scope)?);
        }
        Ok(arguments)
    }

    /// Those of the `encryption` block that have a value.
    pub fn passphrases(&self) -> Vec<String> {
        let (scope, all) = (self.early_scope(), &self.root.declared.passphrases);
        all.iter()
            .filter_map(|it| Some(Evaluator::once(&scope, it).ok()?.as_str()?.to_owned()))
            .collect()
    }

    pub(super) fn early_scope(&self) -> EarlyScope<'_> {
        let environment = Environment {
            file_access: self.file_access.clone(),
            ..Environment::new(self.folder.clone())
        };
        let given = Given::Root(&self.variables);
        EarlyScope::new(&self.root.declared, ".", given, &environment, &self.workspace)
    }
}

/// A nested block counts as an object.
pub(super) fn evaluate(body: &Body, scope: &EarlyScope<'_>) -> Result<Fields, Diagnostics> {
    let mut fields = Fields::new();
    for attribute in &body.attributes {
        fields.insert(attribute.name.name.clone(), Evaluator::once(scope, &attribute.value)?);
    }
    for block in &body.blocks {
        fields.insert(block.kind.name.clone(), Value::object(evaluate(&block.body, scope)?));
    }
    Ok(fields)
}
