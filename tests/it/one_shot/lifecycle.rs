//! What OpenTofu 1.12 has changed in `lifecycle` and `moved`. The expectations follow its manual and
//! its source, since the parity cases are recorded with 1.11.5.

use serde_json::{Value as Json, json};

use super::workshop::Workshop;

/// The address, the actions and the reason of each change.
fn changes(shop: &Workshop, flags: &str) -> Json {
    let plan = shop.run(&format!("plan --json {flags}")).prints(&[]).stdout;
    let plan: Json = serde_json::from_str(&plan).unwrap();
    let all = plan["resource_changes"].as_array().into_iter().flatten();
    all.filter(|it| it["change"]["actions"] != json!(["no-op"]))
        .map(|it| json!([it["address"], it["change"]["actions"], it["action_reason"]]))
        .collect()
}

fn applied(main_tf: &str) -> Workshop {
    let shop = Workshop::new(main_tf);
    shop.run("apply --auto-approve").prints(&[]);
    shop
}

#[test]
fn prevent_destroy_is_evaluated_for_replacements_leftovers_and_destroys() {
    let shop = Workshop::new(
        r#"
variable "locked" { default = true }
variable "size" { default = 2 }
module "m" {
  source = "./m"
  locked = var.locked
  size   = var.size
}
"#,
    );
    shop.write(
        "m/main.tf",
        r#"
variable "locked" {}
variable "size" {}
locals { locked = var.locked }
resource "terraform_data" "a" {
  count = var.size
  lifecycle { prevent_destroy = local.locked }
}
"#,
    );
    shop.run("apply --auto-approve").prints(&["2 added"]);
    for flags in [
        "--replace=module.m.terraform_data.a[0]",
        "--var=size=1",
        "--destroy",
        "--destroy --refresh=false",
    ] {
        shop.run(&format!("plan {flags}")).refuses(&["but it has `prevent_destroy`"]);
        shop.run(&format!("plan {flags} --var=locked=false")).prints(&["to destroy"]);
    }
    shop.run("plan --var=locked=perhaps").refuses(&["invalid `prevent_destroy`"]);
    shop.run("apply --auto-approve --destroy --var=locked=false").prints(&["2 destroyed"]);
}

#[test]
fn a_prevent_destroy_that_cannot_be_told_refuses_only_a_deletion() {
    let guarded = |expr: &str| {
        format!(
            r#"
resource "terraform_data" "b" {{}}
resource "terraform_data" "a" {{
  count = 1
  lifecycle {{ prevent_destroy = {expr} }}
}}
"#
        )
    };
    let shop = applied(&guarded("terraform_data.b.id == \"\""));
    shop.run("plan --replace=terraform_data.a[0]").prints(&["1 to destroy"]);
    shop.run("plan --destroy").prints(&["2 to destroy"]);
    shop.run("plan --replace=terraform_data.a[0] --replace=terraform_data.b")
        .refuses(&["is not known until apply"]);
    shop.write("main.tf", &guarded("null"));
    shop.run("plan").prints(&["No changes."]);
    shop.run("plan --destroy").refuses(&["`prevent_destroy` is null"]);
    for (expr, message) in [
        ("count.index == 0", "`prevent_destroy` cannot use `count`"),
        ("sensitive(false)", "it is sensitive"),
        ("terraform.applying", "it is ephemeral"),
        ("[]", "invalid `prevent_destroy`"),
    ] {
        shop.write("main.tf", &guarded(expr));
        shop.run("validate").refuses(&[message]);
    }
}

#[test]
fn an_instance_of_a_module_that_is_gone_has_no_variables_for_prevent_destroy() {
    let shop = Workshop::new(
        "variable \"n\" { default = 1 }\nmodule \"m\" {\n source = \"./m\"\n count = var.n\n}",
    );
    let guard = |expr: &str| {
        let resource = format!(
            "resource \"terraform_data\" \"a\" {{\nlifecycle {{ prevent_destroy = {expr} }}\n}}"
        );
        shop.write("m/main.tf", &format!("variable \"locked\" {{ default = false }}\n{resource}"));
    };
    guard("try(var.locked, false)");
    shop.run("apply --auto-approve").prints(&["1 added"]);
    shop.run("plan --var=n=0").refuses(&["a module instance that is gone", "--destroy --target"]);
    shop.run("plan --destroy --target=module.m[0]").prints(&["1 to destroy"]);
    guard("terraform.workspace == \"prod\"");
    shop.run("plan --var=n=0").prints(&["1 to destroy"]);
    guard("true");
    shop.run("plan --var=n=0").refuses(&["but it has `prevent_destroy`"]);
}

/// Files that are named after their content, so that each object's survival shows.
fn files(count: usize, content: &str, lifecycle: &str) -> String {
    format!(
        r#"
resource "local_file" "a" {{
  count    = {count}
  filename = "{content}${{count.index}}.txt"
  content  = "{content}"
  provisioner "local-exec" {{
    when    = destroy
    command = "touch provisioned.txt"
  }}
  lifecycle {{
    {lifecycle}
  }}
}}
"#
    )
}

fn texts(shop: &Workshop) -> Vec<String> {
    shop.files().into_iter().filter(|name| name.ends_with(".txt")).collect()
}

const KEEP: &str = "destroy = false\nprevent_destroy = true";
const IN_CONFIG: &str = "forgot_because_lifecycle_destroy_in_config";
const IN_STATE: &str = "forgot_because_lifecycle_destroy_in_state";

#[test]
fn with_destroy_false_a_removal_a_replacement_and_a_destroy_only_forget() {
    let shop = applied(&files(2, "old", ""));
    shop.write("main.tf", &files(1, "new", &format!("{KEEP}\ncreate_before_destroy = true")));
    assert_eq!(
        changes(&shop, ""),
        json!([
            ["local_file.a[0]", ["forget", "create"], "replace_because_cannot_update"],
            ["local_file.a[1]", ["forget"], IN_CONFIG],
        ])
    );
    shop.run("apply --auto-approve").prints(&[
        "\n./+ resource \"local_file\" \"a\" {",
        "Plan: 1 to add, 0 to change, 0 to destroy, 2 to forget.",
    ]);
    shop.run("plan").prints(&["No changes."]);
    assert_eq!(changes(&shop, "--destroy"), json!([["local_file.a[0]", ["forget"], IN_CONFIG]]));
    shop.run("apply --auto-approve --destroy").refuses(&["has forgotten still exist"]);
    assert!(shop.saved().is_empty());
    assert_eq!(texts(&shop), ["new0.txt", "old0.txt", "old1.txt"]);
    shop.run("apply --auto-approve").prints(&["1 added"]);
    shop.run("apply --auto-approve --destroy --suppress-forget-errors").prints(&["1 forgotten"]);
}

#[test]
fn destroy_false_is_stored_and_holds_until_a_block_says_otherwise() {
    let stored = |shop: &Workshop| {
        let state: Json = serde_json::from_str(&shop.read("terraform.tfstate")).unwrap();
        state["resources"][0]["instances"][0]["skip_destroy"].clone()
    };
    assert_eq!(stored(&applied(&files(1, "a", KEEP))), true);
    let shop = applied(&files(1, "a", ""));
    shop.write("main.tf", &files(1, "a", KEEP));
    shop.run("apply --auto-approve --refresh=false").prints(&["No changes."]);
    assert_eq!(stored(&shop), true);

    let forgets = json!([["local_file.a[0]", ["forget"], IN_STATE]]);
    shop.write("main.tf", "");
    assert_eq!(changes(&shop, ""), forgets);
    assert_eq!(changes(&shop, "--destroy"), forgets);
    shop.write("main.tf", &files(0, "a", ""));
    assert_eq!(changes(&shop, ""), forgets);
    shop.write("main.tf", "removed {\n from = local_file.a\n lifecycle { destroy = true }\n}");
    assert_eq!(changes(&shop, "")[0][1], json!(["delete"]));

    shop.write("main.tf", &files(1, "b", ""));
    assert_eq!(changes(&shop, "")[0][1], json!(["delete", "create"]));
    shop.write("main.tf", &files(1, "a", "destroy = true"));
    shop.run("apply --auto-approve").prints(&["No changes."]);
    assert_eq!(stored(&shop), Json::Null);
    shop.write("main.tf", &files(1, "a", "destroy = var.v"));
    shop.run("validate").refuses(&["only a constant"]);
}

#[test]
fn a_replacement_that_fails_to_create_forgets_nothing() {
    let shop = applied(&files(1, "old", KEEP));
    // No file can be made below a file.
    shop.write("main.tf", &files(1, "old0.txt/", KEEP));
    shop.run("apply --auto-approve").refuses(&["local_file.a[0]"]);
    shop.write("main.tf", &files(1, "old", KEEP));
    shop.run("plan").prints(&["No changes."]);
}

#[test]
fn a_tainted_object_is_forgotten_too_and_its_replacement_triggers_others() {
    let module = |command: &str| {
        format!(
            r#"
resource "terraform_data" "a" {{
  provisioner "local-exec" {{ command = "{command}" }}
  lifecycle {{ destroy = false }}
}}
resource "terraform_data" "b" {{
  lifecycle {{ replace_triggered_by = [terraform_data.a] }}
}}
"#
        )
    };
    let shop = applied(&module("true"));
    shop.write("main.tf", &module("false"));
    shop.run("apply --auto-approve --replace=terraform_data.a").refuses(&["terraform_data.a"]);
    let changes = changes(&shop, "");
    assert_eq!(
        changes[0],
        json!(["terraform_data.a", ["forget", "create"], "replace_because_tainted"])
    );
    assert_eq!(changes[1][2], "replace_by_triggers");
}

#[test]
fn a_created_resource_triggers_a_replacement() {
    let shop = applied("resource \"terraform_data\" \"b\" { count = 2 }");
    shop.write(
        "main.tf",
        r#"
resource "terraform_data" "a" { count = 3 }
resource "terraform_data" "b" {
  count = 3
  lifecycle { replace_triggered_by = [terraform_data.a[count.index].id] }
}
"#,
    );
    let of_b = |changes: Json| json!(changes.as_array().unwrap()[3..]);
    assert_eq!(
        of_b(changes(&shop, "")),
        json!([
            ["terraform_data.b[0]", ["delete", "create"], "replace_by_triggers"],
            ["terraform_data.b[1]", ["delete", "create"], "replace_by_triggers"],
            ["terraform_data.b[2]", ["create"], null],
        ])
    );
    shop.write("main.tf", &shop.read("main.tf").replace("[count.index].id", ""));
    shop.run("apply --auto-approve").prints(&["6 added, 0 changed, 2 destroyed"]);
    shop.run("plan").prints(&["No changes."]);
}

#[test]
fn a_trigger_that_names_no_attribute_gives_a_warning() {
    let shop = Workshop::new(
        r#"
resource "terraform_data" "a" { count = 1 }
resource "terraform_data" "b" {
  count = 1
  lifecycle { replace_triggered_by = [terraform_data.a[count.index].inptu] }
}
"#,
    );
    let said = shop.run("validate").prints(&["valid"]).stderr;
    assert!(said.contains("did you mean `input`?") && said.contains("never triggers"), "{said}");
}

#[test]
fn a_moved_block_that_changes_the_provider_has_the_new_one_take_the_object_over() {
    let shop = applied("resource \"null_resource\" \"a\" {}");
    let other = r#"
terraform {
  required_providers { null = { source = "registry.terraform.io/hashicorp/null" } }
}
"#;
    shop.write("main.tf", &format!("{other}resource \"null_resource\" \"a\" {{ count = 1 }}"));
    shop.run("plan").prints(&["moved from null_resource.a"]);
    let moved = "moved {\n from = null_resource.a\n to = null_resource.b\n}";
    shop.write("main.tf", &format!("{other}resource \"null_resource\" \"b\" {{}}\n{moved}"));
    // This provider takes over nothing, which shows that it was asked.
    shop.run("plan").refuses(&["null_resource.b", "Move"]);
}
