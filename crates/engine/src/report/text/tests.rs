use serde_json::{Value as Json, json};

use super::*;
use crate::engine::plan::OutputChange;
use crate::report::fixture::{drifted, output, path, plan_of};
use crate::value::Value;

fn text(plan: &Plan) -> String {
    outline(plan).text()
}

/// The lines between the braces of the last resource, less their common indent.
fn body(plan: &Plan) -> String {
    let text = text(plan);
    let (_, rest) = text.rsplit_once("resource \"thing\" \"a\" {\n").unwrap();
    let lines = rest.lines().take_while(|line| *line != "    }");
    lines.map(|line| format!("\n{}", line.get(6..).unwrap_or_default())).collect()
}

#[track_caller]
fn check(before: Json, after: Json, expected: &str) {
    let actual = body(&plan_of(Action::Update, before, after));
    assert_eq!(actual, expected, "{actual}");
}

#[test]
fn a_whole_plan_has_drift_a_legend_changes_a_count_and_outputs() {
    let before = json!({"id": "1", "name": "b", "size": 2, "password": "p", "rule": [{"port": 1}]});
    let after = json!({"id": "?", "name": "a", "size": 2, "password": "q", "rule": [{"port": 2}]});
    let mut stored = before.clone();
    stored["name"] = json!("a");
    let mut plan = drifted(stored, plan_of(Action::DeleteThenCreate, before, after));
    plan.changes[0].replace_paths = vec![path("name"), path("rule")];
    plan.outputs = vec![
        output("gone", "x".into(), Value::NULL),
        OutputChange { sensitive: true, ..output("new", Value::NULL, "p".into()) },
    ];
    let expected = r#"These objects changed outside of aplomb:

  # thing.a has changed
  ~ resource "thing" "a" {
        id   = "1"
      ~ name = "a" -> "b"
        # (2 unchanged attributes hidden)

        # (1 unchanged block hidden)
    }

Planned actions:
-/+ destroy, then create a replacement

  # thing.a must be replaced
-/+ resource "thing" "a" {
      ~ id       = "1" -> (known after apply)
      ~ name     = "b" -> "a" # forces replacement
      ~ password = (sensitive value)
        # (1 unchanged attribute hidden)

      ~ rule { # forces replacement
          ~ port = 1 -> 2
        }
    }

Plan: 1 to add, 0 to change, 1 to destroy.

Changes to Outputs:
  - gone = "x" -> null
  + new  = (sensitive value)
"#;
    assert_eq!(text(&plan), expected);
}

#[test]
fn an_empty_plan_says_so() {
    let plan = plan_of(Action::NoOp, json!({}), json!({}));
    assert_eq!(text(&plan), "No changes. The infrastructure matches the configuration.\n");
}

#[test]
fn collections_show_what_changes_in_them() {
    check(
        json!({"list": ["a", "b", "c", "d", "e"], "zones": ["p", "q"], "tags": {"k": "1", "x": "1", "y z": "2"}}),
        json!({"list": ["a", "b", "C", "d", "e"], "zones": ["q", "r"], "tags": {"k": "1", "x": "9"}}),
        r#"
~ list  = [
      # (1 unchanged element hidden)
      "b",
    - "c",
    + "C",
      "d",
      # (1 unchanged element hidden)
  ]
~ tags  = {
    ~ "x"   = "1" -> "9"
    - "y z" = "2" -> null
      # (1 unchanged element hidden)
  }
~ zones = [
    - "p",
    + "r",
      # (1 unchanged element hidden)
  ]"#,
    );
}

#[test]
fn text_is_compared_by_line_and_json_by_member() {
    check(
        json!({"name": "one\ntwo\n", "any": r#"{"a":1,"b":2}"#}),
        json!({"name": "one\n2\n", "any": r#"{"a":1,"b":3}"#}),
        "
~ any  = jsonencode(
    ~ {
        ~ b = 2 -> 3
          # (1 unchanged attribute hidden)
      }
  )
~ name = <<-EOT
      one
    - two
    + 2
  EOT",
    );
}

#[test]
fn a_change_of_spacing_or_of_type_is_still_visible() {
    check(
        json!({"name": "a\n"}),
        json!({"name": "a"}),
        "\n~ name = <<-EOT\n      a\n    - \n  EOT",
    );
    check(json!({"name": "[1]"}), json!({"name": "[ 1]"}), "\n~ name = \"[1]\" -> \"[ 1]\"");
    check(json!({"any": "1"}), json!({"any": 1}), "\n~ any = \"1\" -> 1");
    check(
        json!({"any": [1]}),
        json!({"any": "?"}),
        "\n~ any = [\n    - 1,\n  ] -> (known after apply)",
    );
}

#[test]
fn control_characters_are_escaped_in_values_keys_and_heredocs() {
    let evil = "\u{1b}[2J\r\u{9b}\u{202e}";
    let after = json!({"name": format!("a\n{evil}"), "tags": {evil: evil}, "any": {evil: 1}});
    let text = text(&plan_of(Action::Create, json!(null), after));
    assert_eq!(text.matches(r"\u001b[2J\r\u009b\u202e").count(), 4, "{text}");
    assert!(text.is_ascii() && !text.contains(['\u{1b}', '\r']));
}

#[test]
fn a_value_that_is_secret_on_one_side_is_hidden_on_both() {
    let value = json!({"name": "hunter", "list": ["hunter"], "rule": [{"port": 4711}]});
    let mut plan = plan_of(Action::Update, value.clone(), value);
    let secret = ["name", "list.0", "rule"].map(path);
    plan.changes[0].after = plan.changes[0].after.with_sensitive_paths(&secret);
    let expected = "
~ list = [
      # (sensitive from now on)
    ~ (sensitive value),
  ]
  # (sensitive from now on)
~ name = (sensitive value)

~ rule {
      # (sensitive value)
  }";
    assert_eq!(body(&plan), expected);
}

#[test]
fn stored_outputs_are_listed_with_secrets_hidden() {
    let value = Value::object([("k", Value::tuple([true.into()]))]);
    let outputs = [("a", false), ("b", true)]
        .map(|(name, sensitive)| (name.into(), Output { value: value.clone(), sensitive }));
    let expected = "a = {\n    k = [\n        true,\n    ]\n}\nb = (sensitive value)\n";
    assert_eq!(outputs_text(&outputs.into()), expected);
}
