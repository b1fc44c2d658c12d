//! The policy that is in force for a stack, as people are shown it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApplyMode, DriftMode, Stack};

/// A stack's policy and guards, with all that it has from `[defaults]` and from a glob.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct StackPolicy {
    /// The table of `[stacks]` that makes the stack.
    pub table: String,
    /// The glob whose settings that table starts from.
    pub inherits: Option<String>,
    pub apply: ApplyMode,
    pub drift: DriftMode,
    pub approvals: usize,
    pub approvers: Vec<String>,
    /// The audience of its identity tokens.
    pub identity: Option<String>,
    pub new: bool,
    pub retry_creates: bool,
    pub write_back: bool,
    pub workspace: String,
    pub protect: Vec<String>,
    pub recreate: Vec<String>,
    pub follow: Vec<String>,
    pub ignore_drift: Vec<String>,
    pub mask: Vec<String>,
    pub windows: Vec<String>,
    /// The program alone, since its arguments may hold a secret.
    pub policy_command: Option<String>,
    /// Also the stacks whose outputs it takes.
    pub depends_on: Vec<String>,
    pub var_files: Vec<String>,
    /// Only their names, as with `env`.
    pub vars: Vec<String>,
    pub env: Vec<String>,
}

impl Stack {
    pub fn policy(&self) -> StackPolicy {
        fn texts(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
            items.into_iter().map(|item| item.to_string()).collect()
        }
        StackPolicy {
            table: self.glob.as_ref().unwrap_or(&self.name).clone(),
            inherits: self.inherits.clone(),
            apply: self.apply,
            drift: self.drift,
            approvals: self.approval.needed,
            approvers: self.approval.approvers.clone(),
            identity: self.phases.identity.as_ref().map(|it| it.audience.clone()),
            new: self.new,
            retry_creates: self.retry_creates,
            write_back: self.write_back,
            workspace: self.workspace.clone(),
            protect: texts(&self.protect),
            recreate: texts(&self.recreate),
            follow: texts(&self.follow),
            ignore_drift: texts(&self.ignore_drift),
            mask: texts(&self.mask),
            windows: texts(&self.windows),
            policy_command: self.policy_command.as_ref().map(|it| it.program.display().to_string()),
            depends_on: texts(self.producers()),
            var_files: texts(self.var_files.iter().map(|file| file.display())),
            vars: texts(self.vars.keys()),
            env: texts(self.env.keys()),
        }
    }
}

impl StackPolicy {
    /// One `name = value` for each setting that says something.
    pub fn lines(&self) -> Vec<String> {
        let json = serde_json::json!(self);
        let is_set = |value: &serde_json::Value| {
            !value.is_null() && *value != false && value.as_array().is_none_or(|it| !it.is_empty())
        };
        let settings =
            json.as_object().into_iter().flatten().filter(|(name, value)| match name.as_str() {
                "table" => false,
                "workspace" => *value != "default",
                "approvals" => *value != 1,
                "write_back" => *value == false,
                _ => is_set(value),
            });
        settings.map(|(name, value)| format!("{name} = {value}")).collect()
    }
}
