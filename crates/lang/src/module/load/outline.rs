//! What can be said of a root module without a network, providers or a state.

use super::{Installed, Packages, RemoteCall};
use crate::lang::ast::Expr;
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Evaluator};
use crate::module::{Configuration, Files, Inputs};
use crate::value::Value;

const NOT_FETCHED: &str = "remote modules are not fetched";

struct Offline;

impl Packages for Offline {
    fn install(&mut self, _: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        Err(Diagnostic::error(NOT_FETCHED))
    }
}

impl Configuration {
    /// Leaves remote modules out. Errors that leave something to look at are among its `warnings`.
    pub fn outline(
        environment: &Environment,
        files: &Files,
        inputs: &Inputs,
    ) -> Result<Self, Diagnostics> {
        let mut outline = super::configuration(files, inputs, &mut Offline, environment)?;
        outline.warnings =
            outline.warnings.into_iter().filter(|it| it.summary != NOT_FETCHED).collect();
        Ok(outline)
    }

    /// Of an expression in the root module, if variables, locals and paths are enough.
    pub fn early_value(&self, expr: &Expr) -> Option<Value> {
        Evaluator::once(&self.early_scope(), expr).ok()
    }
}
