//! Where OpenTofu keeps a root module's state, if that is a file.

use std::path::PathBuf;

use super::early::{EarlyScope, Given};
use crate::lang::ast::Expr;
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Configuration;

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
        let environment = Environment {
            file_access: self.file_access.clone(),
            ..Environment::new(self.folder.clone())
        };
        let given = Given::Root(&self.variables);
        let scope = EarlyScope::new(declared, ".", given, &environment, &self.workspace);
        let text = |expr: &Option<Expr>| expr.as_ref().map(|expr| scope.text(expr)).transpose();
        let (path, workspace_dir) = (text(&backend.path)?, text(&backend.workspace_dir)?);
        Ok(local_state_path(&self.workspace, path.as_deref(), workspace_dir.as_deref()))
    }
}
