//! `aplomb plan` and `aplomb apply`, as a person or a script uses them.

mod inspect;
mod language;
mod lifecycle;
mod providers;
mod provisioners;
mod recovery;
mod workshop;

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use workshop::{Workshop, terminal};

const ONE_OBJECT: &str = r#"resource "terraform_data" "a" {}"#;

#[test]
fn the_text_plan_has_a_sign_for_each_action_and_a_count() {
    let shop = Workshop::new(
        r#"
        resource "local_file" "replaced" {
          filename = "a.txt"
          content  = "one"
        }
        resource "terraform_data" "updated" { input = 1 }
        resource "terraform_data" "removed" {}
        resource "random_pet" "swapped" {
          length = 1
          lifecycle { create_before_destroy = true }
        }
        output "content" { value = local_file.replaced.content }
        "#,
    );
    shop.run("apply --auto-approve").prints(&[
        "  + resource \"local_file\" \"replaced\" {",
        "Plan: 4 to add, 0 to change, 0 to destroy.",
        "local_file.replaced: creating...",
        "local_file.replaced: created after",
        "Apply complete: 4 added, 0 changed, 0 destroyed.\n\nOutputs:\n\ncontent = \"one\"\n",
    ]);
    assert_eq!(shop.read("a.txt"), "one");
    shop.run("plan").prints(&["No changes."]);

    let edited = shop.read("main.tf").replace("\"one\"", "\"two\"").replace("= 1", "= 2");
    let reader = r#"data "local_file" "later" { filename = local_file.replaced.filename }"#;
    shop.write("main.tf", &(edited.replace("removed", "added") + reader));
    shop.run("plan").prints(&[
        "\n <= data \"local_file\" \"later\" {",
        "\n-/+ resource \"local_file\" \"replaced\" {",
        "= \"one\" -> \"two\" # forces replacement\n",
        "\n+/- resource \"random_pet\" \"swapped\" {",
        "\n  + resource \"terraform_data\" \"added\" {\n      + id = (known after apply)\n    }",
        "\n  - resource \"terraform_data\" \"removed\" {",
        "\n  ~ resource \"terraform_data\" \"updated\" {",
        "Plan: 3 to add, 1 to change, 3 to destroy.",
        "  ~ content = \"one\" -> \"two\"",
    ]);
    shop.run("apply --auto-approve --destroy").prints(&["0 added, 0 changed, 4 destroyed"]);
    assert_eq!(shop.files(), ["main.tf", "terraform.tfstate", "terraform.tfstate.backup"]);
}

#[test]
fn a_change_by_hand_is_shown_unless_the_refresh_is_off() {
    let shop =
        Workshop::new("resource \"local_file\" \"a\" {\n filename = \"a\"\n content = \"x\"\n}");
    shop.run("apply --auto-approve").prints(&[]);
    let json = shop.run("plan --json --refresh-only").prints(&[]).stdout;
    let json: Json = serde_json::from_str(&json).unwrap();
    assert_eq!(
        json["prior_state"]["values"]["root_module"]["resources"][0]["values"]["content"],
        "x"
    );
    assert_eq!(json.get("resource_changes"), None);
    shop.remove("a");
    shop.run("plan").prints(&["# local_file.a has been deleted", "1 to add"]);
    shop.run("plan --refresh=false").prints(&["No changes."]);
    shop.run("apply --auto-approve --refresh-only").prints(&["has been deleted", "0 added"]);
    assert!(shop.saved().is_empty() && !shop.path("a").exists());
}

#[test]
fn an_error_shows_file_line_and_source() {
    let shop =
        Workshop::new("variable \"name\" { default = 1 }\noutput \"o\" { value = var.nmae }\n");
    let ended =
        shop.run("plan").refuses(&["main.tf:2:", "output \"o\" { value = var.nmae }", "^^^^"]);
    assert_eq!((ended.stdout.as_str(), shop.files()), ("", vec!["main.tf".to_owned()]));
}

#[test]
fn secrets_show_only_in_the_json_plan() {
    let shop = Workshop::new(
        r#"
        variable "secret" { sensitive = true }
        resource "terraform_data" "a" { input = { key = var.secret } }
        resource "local_sensitive_file" "b" {
          filename = "b"
          content  = "hunter-by-schema"
        }
        output "o" {
          value     = var.secret
          sensitive = true
        }
        "#,
    );
    let json = shop.run("plan --json --var secret=hunter1").prints(&[]).stdout;
    let json: Json = serde_json::from_str(&json).unwrap();
    let change = &json["resource_changes"][1]["change"];
    assert_eq!(change["after"]["input"], json!({"key": "hunter1"}));
    assert_eq!(change["after_sensitive"]["input"], json!({"key": true}));
    for arguments in
        ["--var secret=hunter1", "--var secret=hunter2", "--destroy --var secret=hunter2"]
    {
        let ended =
            shop.run(&format!("apply --auto-approve {arguments}")).prints(&["(sensitive value)"]);
        assert!(!format!("{ended:?}").contains("hunter"), "{}", ended.stdout);
    }
}

#[test]
fn the_exit_status_tells_changes_from_errors() {
    let shop = Workshop::new(ONE_OBJECT);
    assert_eq!(shop.run("plan --detailed-exitcode").status, Some(2));
    shop.run("plan").prints(&["1 to add"]);
    assert_eq!(shop.files(), ["main.tf"]);
    shop.run("apply --auto-approve").prints(&[]);
    shop.run("plan --detailed-exitcode").prints(&["No changes."]);
    shop.run("plan --help").prints(&["--var-file"]);
    for (arguments, cause) in [
        ("--bogus", "--bogus"),
        ("--parallelism 0", "--parallelism"),
        ("--destroy --refresh-only", "--destroy"),
        ("--refresh-only --refresh=false", "contradict"),
        ("--target=a", "not the address of a resource or a module"),
        ("--target=a.b --exclude=a.c", "--exclude"),
        ("--replace=data.a.b", "not a managed resource"),
        ("--var name", "NAME=VALUE"),
        ("--var-file absent.tfvars", "absent.tfvars"),
        ("--workspace ../x", "plain name"),
        ("absent", "cannot use the folder absent"),
        ("--state main.tf", "main.tf: it is damaged"),
    ] {
        shop.run(&format!("plan --detailed-exitcode {arguments}")).refuses(&[cause]);
    }
}

#[test]
fn a_failed_apply_saves_what_it_did() {
    let shop = Workshop::new(
        r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "printf 'red\\033[31m\\n'; exit 3" }
        }
        resource "terraform_data" "b" { depends_on = [terraform_data.a] }
        "#,
    );
    let ended = shop.run("apply --auto-approve").refuses(&["terraform_data.a"]);
    assert!(ended.stdout.contains("terraform_data.a | red\n"), "{ended:?}");
    assert!(ended.stdout.contains("0 done, 1 failed, 1 not started"), "{ended:?}");
    assert!(!(ended.stdout + &ended.stderr).contains('\x1b'));
    shop.run("plan").prints(&["it is tainted", "2 to add, 0 to change, 1 to destroy"]);
}

#[test]
fn the_last_value_given_for_a_variable_wins() {
    let shop = Workshop::new("");
    shop.write("root/main.tf", "variable \"v\" {}\noutput \"o\" { value = var.v }");
    shop.write("v.tfvars", "v = \"file\"");
    shop.run("plan root --var v=a=b --var-file v.tfvars").prints(&["o = \"file\""]);
    shop.run("plan root --var v=x --var-file v.tfvars --var v=a=b").prints(&["o = \"a=b\""]);
}

#[test]
fn each_workspace_has_its_own_state_in_the_module_folder() {
    let shop = Workshop::new("");
    shop.write("root/main.tf", "output \"o\" { value = terraform.workspace }");
    shop.run("apply root --auto-approve").prints(&[]);
    let apply = shop.start_with("apply root --auto-approve", |run| run.env("TF_WORKSPACE", "prod"));
    apply.end().prints(&["+ o = \"prod\""]);
    shop.run("apply root --auto-approve --workspace test --state here").prints(&[]);
    assert!(shop.read("root/terraform.tfstate").contains("\"default\""));
    assert!(shop.read("root/terraform.tfstate.d/prod/terraform.tfstate").contains("\"prod\""));
    assert!(shop.read("here").contains("\"test\""));
}

#[test]
fn children_get_the_environment_less_our_own_variables() {
    let shop = Workshop::new(
        r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "printf %s \"$OTHER/$APLOMB_TOKEN\" > seen" }
        }
        data "external" "b" {
          program = ["sh", "-c", "printf '{\"seen\":\"%s\"}' \"$OTHER/$APLOMB_TOKEN\""]
        }
        output "provider" { value = data.external.b.result.seen }
        "#,
    );
    let variables = [("OTHER", "kept"), ("APLOMB_TOKEN", "t")];
    let apply = shop.start_with("apply --auto-approve", |run| run.envs(variables));
    apply.end().prints(&["provider = \"kept/\""]);
    assert_eq!(shop.read("seen"), "kept/");
}

#[test]
fn an_apply_needs_a_yes_from_a_terminal() {
    let shop = Workshop::new(ONE_OBJECT);
    shop.run("apply").refuses(&["not a terminal", "--auto-approve"]);
    shop.answer("apply", "y").refuses(&["not approved"]);
    let (_keyboard, terminal) = terminal();
    let asking = shop.start_with("apply", |run| run.stdin(terminal));
    asking.wait_for("Type \"yes\"");
    asking.signal(Signal::INT);
    asking.end().refuses(&["not approved"]);
    assert_eq!(shop.files(), ["main.tf"]);
    shop.answer("apply", "yes").prints(&["1 added"]);
    shop.run("apply").prints(&["No changes."]);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let shop = Workshop::new(ONE_OBJECT);
    assert!(!shop.run("plan").prints(&[]).stdout.contains('\x1b'));
    for (no_color, coloured) in [("", true), ("1", false)] {
        let (screen, terminal) = terminal();
        let _still_open = terminal.try_clone().unwrap();
        shop.start_with("plan", |run| run.stdout(terminal).env("NO_COLOR", no_color))
            .end()
            .prints(&[]);
        let first_line = BufReader::new(screen).lines().next().unwrap().unwrap();
        assert_eq!(first_line.contains('\x1b'), coloured, "{first_line:?}");
    }
}

#[test]
fn a_terminal_shows_what_is_running_and_standard_output_does_not() {
    let shop = Workshop::new(
        r#"resource "terraform_data" "a" {
          provisioner "local-exec" { command = "until [ -e go ]; do sleep 0.05; done" }
        }"#,
    );
    let (screen, terminal) = terminal();
    let running = shop.start_with("apply --auto-approve", |run| run.stderr(terminal));
    let mut lines = BufReader::new(screen).split(b'\r').map(|line| line.unwrap());
    assert!(
        lines.any(|line| String::from_utf8(line).unwrap().contains("creating terraform_data.a"))
    );
    shop.write("go", "");
    assert!(!running.end().prints(&["1 added"]).stdout.contains(['\x1b', '\r']));
}

#[test]
fn bash_completes_commands_and_options() {
    let shop = Workshop::new("");
    shop.write("script", &shop.run("completions bash").prints(&[]).stdout);
    let typing = r#". ./script; COMP_WORDS=(aplomb reconcile --ref); COMP_CWORD=2
        _aplomb aplomb --ref reconcile; echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    let offered = bash.args(["-c", typing]).current_dir(shop.path("")).output().unwrap();
    assert_eq!(String::from_utf8(offered.stdout).unwrap(), "--refresh-only\n");
}

#[test]
fn a_reader_that_left_is_no_error_but_an_unwritable_output_is() {
    let shop = Workshop::new(ONE_OBJECT);
    let (reader, pipe) = std::io::pipe().unwrap();
    drop(reader);
    shop.start_with("apply --auto-approve", |run| run.stdout(pipe)).end().prints(&[]);
    assert_eq!(shop.saved(), ["a"]);
    let full = File::create("/dev/full").unwrap();
    shop.start_with("plan --json", |run| run.stdout(full)).end().refuses(&["standard output"]);
}
