//! The variables and files that steer `tofu` are followed or refused, and never passed over.

use serde_json::Value as Json;

use super::support::{Process, Site, assert_mentions, output_of};

#[test]
fn one_shot_commands_follow_the_workspace_and_refuse_further_arguments() {
    let site = Site::new();
    site.write("app/main.tf", "output \"name\" { value = terraform.workspace }\n");
    let workspace = |variables: &[(&str, &str)]| {
        let mut plan = site.aplomb(&["plan", "app", "--json"]);
        let plan: Json = serde_json::from_str(&output_of(plan.envs(variables.to_vec()))).unwrap();
        plan["output_changes"]["name"]["after"].clone()
    };
    assert_eq!(workspace(&[("TF_CLI_ARGS", "-no-color")]), "default");
    site.write("app/.terraform/environment", "selected");
    assert_eq!(workspace(&[("TF_WORKSPACE", "")]), "selected");
    assert_eq!(workspace(&[("TF_WORKSPACE", "prod")]), "prod");
    for command in ["plan", "apply", "validate"] {
        let mut command = site.aplomb(&[command, "app"]);
        let refusal = Process::refusal(command.env("TF_CLI_ARGS_plan", "-var-file=prod.tfvars"));
        assert_mentions(refusal, "TF_CLI_ARGS_plan is set");
    }
}

#[test]
fn the_daemon_does_not_start_with_a_workspace_that_it_would_ignore() {
    let site = Site::new();
    site.configure(&[("app", "")]);
    let refusal = Process::refusal(site.aplomb(&["serve"]).env("TF_WORKSPACE", "prod"));
    assert_mentions(refusal, "`stacks.app` gets TF_WORKSPACE from the daemon's environment");
}
