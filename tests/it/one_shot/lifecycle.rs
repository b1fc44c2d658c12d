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
