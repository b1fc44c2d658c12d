//! `aplomb validate` and `aplomb graph`, and files as people save them.

use super::workshop::Workshop;

#[test]
fn validate_needs_no_variables_and_reports_every_error_in_one_go() {
    let sound = r#"
variable "name" { type = string }
resource "local_file" "a" {
  filename = var.name
  content  = "a"
}
"#;
    let shop = Workshop::new(sound);
    shop.run("validate").prints(&["The configuration is valid."]);
    assert_eq!(shop.files(), ["main.tf"]);

    shop.write(
        "more.tf",
        r#"resource "local_file" "b" {
  filename = var.nmae
  contnet  = "b"
}
resource "local_fiel" "c" {}
resource "local_file" "d" {
  filename        = uper(local_file.a.filenmae)
}
resource "local_file" "e" {
  filename        = local_file.d.id
  content         = "e"
  file_permission = "rw"
}
"#,
    );
    shop.run("validate").refuses(&[
        "more.tf:2:14",
        "did you mean `name`?",
        "more.tf:3:3",
        "did you mean `content`?",
        "did you mean `local_file`?",
        "did you mean `upper`?",
        "did you mean `filename`?",
        "more.tf:12:21",
    ]);
}

#[test]
fn graph_prints_each_dependency_as_an_arrow() {
    let shop = Workshop::new(
        r#"
variable "v" {}
resource "terraform_data" "a" { input = var.v }
output "o" { value = terraform_data.a.output }
"#,
    );
    shop.run("graph").prints(&[
        "digraph {",
        r#""terraform_data.a" -> "var.v""#,
        r#""output.o" -> "terraform_data.a""#,
    ]);
}

#[test]
fn a_file_in_utf_16_is_named_as_such() {
    let shop = Workshop::new("");
    let bytes: Vec<u8> = "\u{feff}locals {}\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(shop.path("main.tf"), bytes).unwrap();
    shop.run("validate").refuses(&["main.tf", "UTF-16"]);
}

#[test]
fn a_module_that_expects_an_alias_from_its_caller_is_valid_but_cannot_be_planned() {
    let module = |aliases: &str| {
        format!(
            r#"
terraform {{
  required_providers {{
    random = {{ configuration_aliases = [{aliases}] }}
  }}
}}
resource "random_pet" "a" {{ provider = random.west }}
module "m" {{
  source    = "./m"
  providers = {{ random = random.east }}
}}
"#
        )
    };
    let shop = Workshop::new(&module("random.west, random.east"));
    shop.write("m/main.tf", r#"resource "random_pet" "b" {}"#);
    shop.run("validate").prints(&["The configuration is valid."]);
    shop.run("plan").refuses(&[".west: it is in `configuration_aliases`", "needs a caller"]);
    shop.write("m/main.tf", r#"resource "random_pet" "b" { lenght = 1 }"#);
    shop.run("validate").refuses(&["did you mean `length`?"]);
    shop.write("main.tf", &module("random.east"));
    shop.run("validate").refuses(&["no provider configuration `random.west`"]);
}

#[test]
fn a_terragrunt_unit_is_named_as_such() {
    let shop = Workshop::new("");
    shop.write("terragrunt.hcl", "inputs = {}\n");
    shop.run("validate").prints(&["valid"]);
    shop.remove("main.tf");
    for command in ["validate", "plan", "apply --destroy --auto-approve"] {
        shop.run(command).refuses(&["has terragrunt.hcl and no .tf files"]);
    }
}

#[test]
fn neither_an_ephemeral_value_nor_a_secret_key_is_shown() {
    let shop = Workshop::new(
        r#"
variable "token" { ephemeral = true }
variable "ports" {
  type      = map(number)
  sensitive = true
}
"#,
    );
    for (ports, expected) in [("{}", "format_version"), ("{hunter2=true}", "unsuitable")] {
        let plan = shop.start(&format!("plan --json --var=token=hunter2 --var=ports={ports}"));
        plan.wait_for(expected);
        assert!(!plan.said().concat().contains("hunter2"), "{:?}", plan.said());
    }
}
