//! Environment variables that steer `tofu`, and that aplomb would otherwise pass over in silence.

use std::ffi::OsStr;

use super::secret::Text;
use super::{Settings, Stack};

const WORKSPACE: &str = "TF_WORKSPACE";
const ARGUMENTS: &str = "TF_CLI_ARGS";
/// CI images often set these, and no plan depends on them.
const COSMETIC: [&str; 3] = ["-no-color", "-input=false", "-compact-warnings"];

/// Whether the variable gives `tofu` arguments that could change a plan.
pub fn adds_arguments(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.strip_prefix(ARGUMENTS).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        && !value.to_string_lossy().split_whitespace().all(|word| COSMETIC.contains(&word))
}

impl Settings {
    /// A complaint about the first such variable that `stack` would get.
    pub(super) fn check_tofu_variables(&self, stack: &Stack) -> Result<(), String> {
        // No secret is read here, so one stands for a value that matters.
        let own = stack.env.iter().chain(stack.phases.env_of_all()).chain(stack.preview.env()).map(
            |(name, text)| {
                let value =
                    if let Text::Literal(value) = text { value.expose() } else { "(secret)" };
                (OsStr::new(name), OsStr::new(value), "in its `env`")
            },
        );
        let inherited = self.inherited_by(stack);
        let inherited = (inherited.iter())
            .filter(|(name, _)| !stack.sets_env(&name.to_string_lossy()))
            .map(|(name, value)| (&**name, &**value, "from the daemon's environment"));
        for (name, value, origin) in own.chain(inherited) {
            let instead = if adds_arguments(name, value) {
                "`var_files`, `vars` and `parallelism`"
            } else if name == WORKSPACE && !value.is_empty() && value != &*stack.workspace {
                "`workspace`"
            } else {
                continue;
            };
            let name = name.display();
            return Err(format!(
                "gets {name} {origin}, which aplomb does not follow; remove it, and use {instead}"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_variable_that_would_be_ignored_is_refused_unless_it_changes_nothing() {
        let cases = [
            ("env.TF_WORKSPACE = 'prod'", None, Some("TF_WORKSPACE in its `env`")),
            ("env.TF_WORKSPACE = 'prod'\nworkspace = 'prod'", None, None),
            ("env.TF_WORKSPACE = { file = 'name' }", None, Some("TF_WORKSPACE in its `env`")),
            ("preview.env.TF_CLI_ARGS = '-var=a=b'", None, Some("TF_CLI_ARGS in its `env`")),
            ("env.TF_CLI_ARGS_plan = '-var-file=prod.tfvars'", None, Some("TF_CLI_ARGS_plan in")),
            ("env.TF_CLI_ARGS = '-no-color -input=false'", None, None),
            ("", Some(("TF_WORKSPACE", "prod")), Some("TF_WORKSPACE from the daemon's")),
            ("", Some(("TF_CLI_ARGS_apply", "-target=a.b")), Some("TF_CLI_ARGS_apply from")),
            ("inherit_env = false", Some(("TF_WORKSPACE", "prod")), None),
            ("", Some(("TF_WORKSPACE", "")), None),
        ];
        for (lines, inherited, expected) in cases {
            let text =
                format!("repositories.r.url = 'r.git'\n[stacks.s]\nrepository = 'r'\n{lines}");
            let environment = inherited.into_iter().chain([("HOME", "/home")]).collect();
            let refusal = Settings::parse(Path::new("/a.toml"), &text, environment).err();
            match (refusal.map(|it| it.to_string()), expected) {
                (Some(refusal), Some(part)) => assert!(refusal.contains(part), "{refusal}"),
                (refusal, _) => assert_eq!(refusal.as_deref(), expected, "{lines}"),
            }
        }
    }
}
