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
fn a_constraint_for_a_newer_release_passes_and_one_for_an_older_does_not() {
    let requiring = |constraint| {
        Workshop::new(&format!(r#"terraform {{ required_version = "{constraint}" }}"#))
    };
    for constraint in [">= 1.12", "~> 1.14.0", "> 1.11.5, < 2", "1.13.1"] {
        requiring(constraint).run("validate").prints(&["valid"]);
    }
    for constraint in ["< 1.11", "1.5.7", ">= 2.0"] {
        requiring(constraint).run("validate").refuses(&["another version of the language"]);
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
