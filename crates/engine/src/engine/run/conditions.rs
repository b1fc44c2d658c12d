//! Validations, preconditions, postconditions and `prevent_destroy`.

use super::{Done, EvalScope, Phase, all};
use crate::lang::ast::Expr;
use crate::lang::{Diagnostic, Severity};
use crate::module::blocks::Condition;
use crate::value::{Type, Value};

impl EvalScope<'_> {
    /// A condition that is unknown passes for now. The apply evaluates it again.
    pub fn require(&self, conditions: &[Condition], subject: &dyn std::fmt::Display) -> Done {
        let severity =
            if self.run.phase == Phase::Refresh { Severity::Warning } else { Severity::Error };
        self.assert(conditions, subject, severity).map(drop)
    }

    /// Whether all hold, or `None` if that is not known yet.
    pub fn assert(
        &self,
        conditions: &[Condition],
        subject: &dyn std::fmt::Display,
        severity: Severity,
    ) -> Done<Option<bool>> {
        let answers =
            all(conditions.iter().map(|condition| self.holds(condition, subject, severity)))?;
        Ok(if answers.contains(&Some(false)) {
            Some(false)
        } else {
            answers.iter().all(Option::is_some).then_some(true)
        })
    }

    /// A bool, which may be null or unknown. That matters only if something is to be deleted.
    pub fn prevent_destroy(&self, expr: &Expr) -> Done<Value> {
        let problem = match self.evaluate(expr)?.convert(&Type::Bool) {
            Ok(value) if value.marks().is_sensitive() => "it is sensitive".to_owned(),
            Ok(value) if value.marks().is_ephemeral() => "it is ephemeral".to_owned(),
            Ok(value) => return Ok(value),
            Err(error) => error.message,
        };
        let error = expr.error(format!("invalid `prevent_destroy`: {problem}"));
        Err(self.run.fail(self.in_module(error)))
    }

    fn holds(
        &self,
        Condition { test, message }: &Condition,
        subject: &dyn std::fmt::Display,
        severity: Severity,
    ) -> Done<Option<bool>> {
        let (answer, text) = (self.evaluate(test)?, self.evaluate(message)?);
        let answer = answer.convert(&Type::Bool).ok().filter(|answer| !answer.is_null());
        let answer = answer
            .ok_or_else(|| self.run.fail(test.error("a condition must be true or false")))?
            .as_bool();
        let text =
            text.convert(&Type::String).map_err(|error| self.run.fail(message.error(error)))?;
        if answer == Some(false) && self.run.phase != Phase::Validate {
            let summary = match text.as_str() {
                Some("") => "a condition failed",
                Some(shown) if text.marks().is_empty() => shown.trim(),
                _ => "a condition failed, and its message is sensitive or not known yet",
            };
            self.run.check(Diagnostic { severity, ..test.error(summary).about(subject) }.into())?;
        }
        Ok(answer)
    }
}
