//! `check` blocks, which warn and never stop a run.

use super::{Done, EvalScope, Run};
use crate::engine::plan::CheckStatus;
use crate::lang::{Diagnostic, Diagnostics, Severity};
use crate::module::addr::ModuleInstance;
use crate::module::blocks::Check;
use crate::value::Name;

impl Run<'_> {
    /// Reports the failure of a check's own data source, which fails that check alone.
    pub fn fail_check(&self, module: &ModuleInstance, check: &Name, errors: Diagnostics) {
        self.report(
            errors
                .into_iter()
                .map(|error| Diagnostic { severity: Severity::Warning, ..error })
                .collect::<Diagnostics>(),
        );
        self.checks.lock().insert((module.clone(), check.clone()), CheckStatus::Fail);
    }
}

impl EvalScope<'_> {
    pub(super) fn run_check(&self, check: &Check) -> Done {
        let key = (self.frame.addr.clone(), check.name.clone());
        if self.run.checks.lock().contains_key(&key) {
            return Ok(());
        }
        let status = match self.assert(
            &check.assertions,
            &self.frame.qualify("check", &check.name),
            Severity::Warning,
        )? {
            Some(true) => CheckStatus::Pass,
            Some(false) => CheckStatus::Fail,
            None => CheckStatus::Unknown,
        };
        self.run.checks.lock().insert(key, status);
        Ok(())
    }
}
