//! The hidden mark follows a secret through any function, and changes nothing else.

use serde_json::json;

use crate::daemon::support::{Daemon, Site, output_of};

const HIDDEN: &str = "(sensitive value)";

const PRODUCER: &str = r#"
    variable "secret" {}
    resource "tls_private_key" "key" { algorithm = "ED25519" }
    resource "terraform_data" "login" {
      input = { user = "visible", password = var.secret, key = tls_private_key.key.private_key_pem }
    }
    locals { login = terraform_data.login.output }
    resource "terraform_data" "derived" {
      input = { open = upper(local.login.user), shut = strrev(yamlencode(local.login)) }
    }
    output "derived" { value = terraform_data.derived.output }
    output "login" { value = local.login }
    output "shut" {
      value     = { secret = var.secret }
      sensitive = true
    }
"#;

/// Each use would be refused for a sensitive value.
const CONSUMER: &str = r#"
    variable "login" { type = any }
    variable "token" {}
    data "terraform_remote_state" "producer" {
      backend = "s3"
      config  = { key = "producer" }
    }
    locals { shut = data.terraform_remote_state.producer.outputs.shut }
    resource "terraform_data" "each" {
      for_each = local.shut
      input    = { open = upper(var.login.user), shut = strrev(each.value) }
    }
    resource "terraform_data" "imported" {}
    import {
      to = terraform_data.imported
      id = "id-${strrev(local.shut.secret)}"
    }
    locals { template = "<$${secret}>" }
    output "derived" {
      value = {
        open = issensitive(local.shut) ? "sensitive" : "VISIBLE"
        shut = strrev(templatestring(local.template, local.shut))
      }
    }
    output "given" { value = strrev(jsonencode(var.login)) }
    output "token" { value = strrev(var.token) }
"#;

/// What a viewer can read of a stack.
fn outlets(daemon: &Daemon, stack: &str) -> String {
    let runs = daemon.items(&format!("/stacks/{stack}/runs")).into_iter();
    let plans = runs
        .flat_map(|run| ["text", "json"].map(|it| format!("/runs/{}/plan?format={it}", run["id"])));
    let own = ["resources", "outputs"].map(|part| format!("/stacks/{stack}/{part}"));
    plans.chain(own).map(|path| daemon.call("GET", &path).text).collect()
}

#[test]
fn no_function_frees_a_secret_that_has_lost_its_sensitive_mark() {
    let site = Site::new();
    site.configure(&[
        ("producer", "apply = 'auto'\nvars.secret = { file = 'secret' }\nreaders = ['consumer']"),
        (
            "consumer",
            "apply = 'auto'\nvars.login = { stack = 'producer', output = 'login' }
             env.TF_VAR_token = { file = 'token' }",
        ),
    ]);
    site.add_tables(
        "[[remote_states]]\nbackend = 's3'\nconfig = { key = 'producer' }\nstack = 'producer'",
    );
    site.write("secret", "first&stressed<1");
    site.write("token", "token-stressed");
    let first = site.push(&[("producer", PRODUCER), ("consumer", CONSUMER)]);
    let daemon = site.serve();
    daemon.reaches("consumer", &first, "in_sync");
    // The plans of a second secret have known values on both sides.
    site.write("secret", "second&stressed<2");
    daemon.check("producer");
    daemon.check("consumer");
    daemon.reaches("consumer", &first, "in_sync");

    for stack in ["producer", "consumer"] {
        let state = daemon.call("GET", &format!("/stacks/{stack}/state")).text;
        assert!(state.contains("desserts") && !state.contains("hidden"), "{state}");
        let shown = outlets(&daemon, stack);
        for part in ["stressed", "desserts", "PRIVATE KEY", "YEK ETAVIRP"] {
            assert!(!shown.contains(part), "{part} shows in {stack}: {shown}");
        }
        let outputs = daemon.items(&format!("/stacks/{stack}/outputs"));
        assert_eq!(outputs[0]["value"], json!({ "open": "VISIBLE", "shut": HIDDEN }), "{stack}");
        assert_eq!(outputs[0]["sensitive"], false);
        let runs = daemon.history(stack);
        assert_eq!(
            (daemon.check(stack)["status"].as_str(), daemon.history(stack)),
            (Some("in_sync"), runs)
        );
    }

    // The state file is what OpenTofu would write, so a plan on it finds nothing to do.
    site.write("pulled.tfstate", &daemon.call("GET", "/stacks/producer/state").text);
    site.write(
        "laptop/main.tf",
        &PRODUCER.replace("\"secret\" {}", "\"secret\" { sensitive = true }"),
    );
    let mut plan =
        site.aplomb(&["plan", "laptop", "--state", "pulled.tfstate", "--detailed-exitcode"]);
    output_of(plan.env("TF_VAR_secret", site.read("secret")));
}

#[test]
fn what_a_provider_echoes_of_any_credential_is_hidden_in_base64_too() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\nvars.secret = { file = 'secret' }")]);
    site.write("secret", "of-a-variable");
    site.write("note", "password = of-a-variable\n");
    let module = r#"
        variable "secret" {}
        data "local_file" "note" { filename = "$SITE/note" }
        data "local_file" "token" { filename = "$SITE/data/admin-token" }
        data "local_file" "key" { filename = "$SITE/data/encryption-key" }
        data "external" "inherited" { program = ["jq", "-n", "{ content: env.VAULT_TOKEN }"] }
        data "cloudinit_config" "packed" {
          part { content = "password: ${var.secret}" }
        }
    "#;
    let commit = site.push(&[("app", module)]);
    let daemon = site.start(site.aplomb(&["serve"]).env("VAULT_TOKEN", "of-the-environment"));
    daemon.reaches("app", &commit, "in_sync");
    let resources = daemon.items("/stacks/app/resources");
    let [packed, inherited, files @ ..] =
        &Vec::from_iter(resources.iter().map(|it| &it["attributes"]))[..]
    else {
        panic!("{resources:?}");
    };
    assert_eq!([&packed["rendered"], &inherited["result"]["content"]], [HIDDEN; 2]);
    assert_eq!(files.len(), 3);
    for file in files {
        assert_eq!([&file["content"], &file["content_base64"]], [HIDDEN; 2], "{file}");
    }
}

#[test]
fn the_mark_outlasts_a_state_file_and_a_rotation_and_does_not_spread_to_constants() {
    let site = Site::without_sandbox();
    let given = "new = true\nvars.secret = { file = 'secret' }";
    site.configure(&[("producer", given), ("reader", "new = true"), ("rotated", given)]);
    site.write("secret", "first&stressed");
    let rotated = r#"
        variable "secret" {}
        resource "local_file" "login" {
          filename = "$SITE/login"
          content  = jsonencode({ password = var.secret })
        }
        data "local_file" "back" { filename = local_file.login.filename }
        resource "terraform_data" "user" { input = jsondecode(data.local_file.back.content).password }
        output "stage" { value = terraform_data.user.output != "" ? "production" : "test" }
    "#;
    let first = site.push(&[("producer", PRODUCER), ("reader", "locals {}"), ("rotated", rotated)]);
    let daemon = site.serve();
    for stack in ["producer", "rotated"] {
        daemon.reaches(stack, &first, "in_sync");
    }
    assert_eq!(daemon.items("/stacks/rotated/outputs")[0]["value"], "production");

    site.write("pulled.tfstate", &daemon.call("GET", "/stacks/producer/state").text);
    let (url, token) = (&daemon.url, &daemon.token);
    let reader = format!(
        r#"data "terraform_remote_state" "file" {{
             backend = "local"
             config  = {{ path = "$SITE/pulled.tfstate" }}
           }}
           data "terraform_remote_state" "api" {{
             backend = "http"
             config  = {{ address = "{url}/api/v1/stacks/producer/state", username = "a", password = "{token}" }}
           }}
           output "file" {{ value = data.terraform_remote_state.file.outputs.derived }}
           output "api" {{ value = data.terraform_remote_state.api.outputs.derived }}"#
    );
    daemon.reaches("reader", &site.push(&[("reader", &reader)]), "in_sync");
    let outputs = daemon.items("/stacks/reader/outputs");
    let expected = json!({ "open": "VISIBLE", "shut": HIDDEN });
    assert_eq!([&outputs[0]["value"], &outputs[1]["value"]], [&expected; 2]);

    site.write("secret", "another");
    assert_eq!(daemon.check("rotated")["status"], "awaiting_approval");
    let shown = outlets(&daemon, "rotated");
    assert!(!shown.contains("stressed"), "{shown}");
}

#[test]
fn an_import_id_that_is_made_from_a_secret_stays_hidden_once_its_block_is_gone() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\nvars.secret = { file = 'secret' }")]);
    site.write("secret", "first-stressed");
    let module = r#"
        variable "secret" {}
        resource "terraform_data" "imported" {}
        resource "terraform_data" "named" {}
    "#;
    let imports = r#"
        import {
          to = terraform_data.imported
          id = strrev(data.local_file.secret.content)
        }
        import {
          to = terraform_data.named
          id = "visible"
        }
        data "local_file" "secret" { filename = "$SITE/secret" }
    "#;
    let first = site.push(&[("app", &format!("{module}{imports}"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    let later = format!("{module}output \"id\" {{ value = terraform_data.imported.id }}");
    daemon.reaches("app", &site.push(&[("app", &later)]), "in_sync");

    let state = daemon.call("GET", "/stacks/app/state").text;
    assert!(state.contains("desserts") && !state.contains("import_secrets"), "{state}");
    let resources = daemon.items("/stacks/app/resources");
    let ids = Vec::from_iter(resources.iter().map(|it| &it["attributes"]["id"]));
    assert_eq!(ids, [HIDDEN, "visible"]);
    let shown = outlets(&daemon, "app");
    assert!(!shown.contains("desserts"), "{shown}");
}
