//! Choosing stacks by names, patterns and labels.

use clap::Args;

use super::Api;
use crate::api::types::Stack;
use crate::lang::Diagnostic;
use crate::store::Scope;

#[derive(Args)]
pub struct Selection {
    /// Names, or patterns with * and ?
    stacks: Vec<String>,
    /// Only the stacks with this label; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    pub label: Vec<String>,
}

/// For a command that changes stacks, and so must be told which.
pub fn required(argument: clap::Arg) -> clap::Arg {
    argument.required_unless_present("label")
}

impl Selection {
    /// If that is all that was given.
    pub fn only_name(&self) -> Option<&str> {
        match &self.stacks[..] {
            [name] if self.label.is_empty() && !name.contains(['*', '?']) => Some(name),
            _ => None,
        }
    }

    /// Each pattern must match a stack.
    pub fn matching(&self, api: &Api) -> Result<Vec<Stack>, Diagnostic> {
        let mut all: Vec<Stack> = api.at(&["stacks"]).with_labels(&self.label).items(None)?;
        let mut scopes = Vec::new();
        for pattern in &self.stacks {
            let scope = Scope::of(vec![pattern.clone()]).map_err(Diagnostic::error)?;
            if !all.iter().any(|stack| scope.has(&stack.name)) {
                return Err(Diagnostic::error(format!("no stack matches `{pattern}`"))
                    .detail("`aplomb status` lists them."));
            }
            scopes.push(scope);
        }
        all.retain(|stack| scopes.is_empty() || scopes.iter().any(|it| it.has(&stack.name)));
        Ok(all)
    }

    pub fn at_least_one(&self, api: &Api) -> Result<Vec<Stack>, Diagnostic> {
        Some(self.matching(api)?)
            .filter(|it| !it.is_empty())
            .ok_or_else(|| Diagnostic::error("no stack has those labels"))
    }
}
