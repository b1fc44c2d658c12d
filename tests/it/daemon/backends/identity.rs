//! Vault and AWS trust the tokens of runs, as the examples set that up.

use serde_json::json;

use super::moto::Moto;
use crate::daemon::support::{
    Daemon, Process, Site, assert_mentions, eventually, free_ports, output_of,
};
use crate::deploy::{copy, read};
use crate::manual::guide::{blocks, client_shell, shell};

fn serve(site: &Site, stacks: &[(&str, &str)]) -> Daemon {
    let [port] = free_ports();
    site.configure(stacks);
    site.add_settings(&format!("external_url = 'http://127.0.0.1:{port}'"));
    site.start(&mut site.aplomb(&["serve", "--listen", &format!("127.0.0.1:{port}")]))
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
    site.write("trust/main.tf", &read("examples/identity/vault/main.tf"));
    let issuer = format!("--var=issuer={}", daemon.url);
    let mut trust = site.aplomb(&["apply", "trust", "--auto-approve", &issuer]);
    output_of(trust.args(["--var=stack=app", "--var=path=secret/app/*"]).envs(root));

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
    let [create_roles, check] = blocks("aws-without-keys", "sh");
    let [settings] = blocks("aws-without-keys", "toml");
    let policy = |name: &str, action: &str| {
        let statement = json!({ "Effect": "Allow", "Action": action, "Resource": "*" });
        let document = json!({ "Version": "2012-10-17", "Statement": [statement] });
        let form = format!("Action=CreatePolicy&PolicyName={name}&PolicyDocument={document}");
        moto.query("iam", &format!("Version=2010-05-08&{form}"));
        format!("arn:aws:iam::123456789012:policy/{name}")
    };
    copy("examples/identity/aws", &site.path("examples/identity/aws"));
    output_of(
        shell(&site, "", &create_roles)
            .envs(moto.environment())
            .envs([("AWS_REGION", "eu-west-1"), ("ISSUER", "https://aplomb.example.com")])
            .env("READ_POLICY", policy("read", "s3:Get*"))
            .env("WRITE_POLICY", policy("write", "s3:*")),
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
    let lines = format!("new = true\n{settings}env.AWS_ENDPOINT_URL = '{}'", moto.url);
    let daemon = serve(&site, &[("app", &lines)]);
    output_of(&mut client_shell(&site, &daemon, "", &check));
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(
        daemon.items("/stacks/app/outputs")[0]["value"],
        json!(["aplomb-app-plan", "aplomb-app-apply"])
    );
}
