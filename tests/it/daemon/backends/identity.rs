//! Vault and AWS trust the tokens of runs, as the examples set that up.

use std::process::Command;

use serde_json::json;

use super::moto::Moto;
use crate::daemon::support::{
    Daemon, Process, Site, assert_mentions, eventually, free_ports, output_of,
};
use crate::deploy::shipped;

fn serve(site: &Site, stacks: &[(&str, &str)]) -> Daemon {
    let [port] = free_ports();
    site.configure(stacks);
    site.add_settings(&format!("external_url = 'http://127.0.0.1:{port}'"));
    site.start(&mut site.aplomb(&["serve", "--listen", &format!("127.0.0.1:{port}")]))
}

fn apply_example(site: &Site, name: &str, variables: &[&str]) -> Command {
    let text =
        std::fs::read_to_string(shipped(&format!("examples/identity/{name}/main.tf"))).unwrap();
    site.write("trust/main.tf", &text);
    let mut command = site.aplomb(&["apply", "trust", "--auto-approve"]);
    command.args(variables.iter().flat_map(|it| ["--var", it]));
    command
}

#[test]
fn vault_lets_a_plan_read_an_apply_write_and_another_stack_do_neither() {
    let (site, [port]) = (Site::new(), free_ports());
    let url = format!("http://127.0.0.1:{port}");
    let flags = format!(
        "server -dev -dev-kv-v1 -dev-root-token-id=root -dev-no-store-token -dev-listen-address=127.0.0.1:{port}"
    );
    let mut server = Process::start(site.command("vault").args(flags.split(' ')));
    server.wait_for_text("Root Token");
    let root = [("VAULT_ADDR", url.as_str()), ("VAULT_TOKEN", "root")];
    let vault =
        |arguments: &str| output_of(site.command("vault").envs(root).args(arguments.split(' ')));
    let lines = format!(
        "new = true\nidentity.audience = 'vault'\nenv = {{ VAULT_ADDR = '{url}', TERRAFORM_VAULT_AUTH_JWT = '$APLOMB_IDENTITY_TOKEN' }}"
    );
    site.push(&[("app", ""), ("other", "")]);
    let daemon = serve(&site, &[("app", &lines), ("other", &lines)]);
    output_of(
        apply_example(
            &site,
            "vault",
            &[&format!("issuer={}", daemon.url), "stack=app", "path=secret/app/*"],
        )
        .envs(root),
    );

    let module = |role: &str, value: &str| {
        format!(
            "provider \"vault\" {{\n skip_child_token = true\n auth_login_jwt {{\n mount = \"aplomb\"\n role = {role}\n}}\n}}\n\
             resource \"vault_kv_secret\" \"a\" {{\n path = \"secret/app/a\"\n data_json = jsonencode({{ value = \"{value}\" }})\n}}\n"
        )
    };
    let by_phase = r#"terraform.applying ? "app-apply" : "app-plan""#;
    let commit = site
        .push(&[("app", &module(by_phase, "declared")), ("other", &module(by_phase, "another"))]);
    daemon.reaches("app", &commit, "in_sync");
    assert_mentions(
        daemon.reaches("other", &commit, "failed")["reason"].clone(),
        "invalid subject",
    );
    vault("write secret/app/a value=by-hand");
    daemon.check("app");
    eventually(|| vault("read -field=value secret/app/a"), |it| it == "declared");

    let with_plans_token = |role: &str, arguments: &str| {
        let login = format!(
            "write -field=token auth/aplomb/login role={role} jwt=@data/identity/app/plan/token"
        );
        let login = site.command("vault").envs(root).args(login.split(' ')).output().unwrap();
        let token = String::from_utf8(login.stdout).unwrap();
        let mut command = site.command("vault");
        login.status.success()
            && command
                .envs(root)
                .env("VAULT_TOKEN", token)
                .args(arguments.split(' '))
                .output()
                .unwrap()
                .status
                .success()
    };
    let (read, write) = ("read secret/app/a", "write secret/app/a value=stolen");
    let tries = [("app-plan", read), ("app-plan", write), ("app-apply", write)];
    assert_eq!(
        tries.map(|(role, arguments)| with_plans_token(role, arguments)),
        [true, false, false]
    );
}

/// moto checks neither the token nor the role's trust.
#[test]
fn the_aws_provider_assumes_the_role_of_each_phase() {
    let site = Site::new();
    let moto = Moto::start(&site);
    let variables =
        ["issuer=https://aplomb.example.com", "stack=app", "policies={plan=[],apply=[]}"];
    output_of(
        apply_example(&site, "aws", &variables)
            .envs(moto.environment())
            .env("AWS_REGION", "eu-west-1"),
    );
    let module = format!(
        "provider \"aws\" {{\n region = \"eu-west-1\"\n endpoints {{ sts = \"{}\" }}\n}}\n\
         resource \"terraform_data\" \"first\" {{}}\n\
         data \"aws_caller_identity\" \"plan\" {{}}\n\
         data \"aws_caller_identity\" \"apply\" {{ depends_on = [terraform_data.first] }}\n\
         resource \"terraform_data\" \"seen\" {{\n input = [data.aws_caller_identity.plan.arn, data.aws_caller_identity.apply.arn]\n\
         lifecycle {{ ignore_changes = [input] }}\n}}\n\
         output \"roles\" {{ value = [for arn in terraform_data.seen.output : split(\"/\", arn)[1]] }}\n",
        moto.url
    );
    let commit = site.push(&[("app", &module)]);
    let role = "arn:aws:iam::123456789012:role/aplomb-app";
    let lines = format!(
        "new = true\nidentity.audience = 'sts.amazonaws.com'\nplan_env.AWS_ROLE_ARN = '{role}-plan'\napply_env.AWS_ROLE_ARN = '{role}-apply'
         env = {{ AWS_ENDPOINT_URL = '{}', AWS_WEB_IDENTITY_TOKEN_FILE = '$APLOMB_IDENTITY_TOKEN_FILE' }}",
        moto.url
    );
    let daemon = serve(&site, &[("app", &lines)]);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(
        daemon.items("/stacks/app/outputs")[0]["value"],
        json!(["aplomb-app-plan", "aplomb-app-apply"])
    );
}
