//! The language where OpenTofu 1.11.5, which records the parity cases, cannot give the answer: what
//! 1.12 and Terraform 1.15 have added, what is newer still, and the wording of warnings.

use serde_json::{Value as Json, json};

use super::workshop::Workshop;

const NEWER: &str = "terraform { required_version = \">= 1.13\" }\n";

fn outputs(shop: &Workshop) -> Json {
    let plan: Json = serde_json::from_str(&shop.run("plan --json").prints(&[]).stdout).unwrap();
    plan["planned_values"]["outputs"].clone()
}

/// Evaluates each expression in a module that starts with `header`.
#[track_caller]
fn check_values(header: &str, table: &[(&str, Json)]) {
    let output = |(at, (text, _)): (usize, &(&str, Json))| {
        format!("output \"o{at}\" {{ value = {text} }}\n")
    };
    let blocks: String = table.iter().enumerate().map(output).collect();
    let outputs = outputs(&Workshop::new(&format!("{header}{blocks}")));
    for (at, (text, expected)) in table.iter().enumerate() {
        assert_eq!(outputs[format!("o{at}")]["value"], *expected, "{text}");
    }
}

#[track_caller]
fn check_refusals(table: &[(&str, &str)]) {
    for (text, message) in table {
        Workshop::new(text).run("plan").refuses(&[message]);
    }
}

#[test]
fn yaml_merges_a_list_of_mappings_and_the_last_mention_of_a_key_wins() {
    check_values(
        "",
        &[
            (
                r#"try(yamldecode("a: &a {x: 1}\nb: &b {z: 2}\nc:\n  <<: [*a, *b]").c, {})"#,
                json!({"x": 1, "z": 2}),
            ),
            (r#"yamldecode("<<: [{a: 1}, {a: 2}]")"#, json!({"a": 2})),
            (r#"yamldecode("a: 0\n<<: [{a: 1, b: 1}]\nb: 2")"#, json!({"a": 1, "b": 2})),
            (r#"yamldecode("l: &l [{a: 1}]\nm: {<<: *l}").m"#, json!({"a": 1})),
            (r#"yamldecode("<<: []")"#, json!({})),
            (r#"yamldecode("!!merge any: {a: 1}")"#, json!({"a": 1})),
            (r#"yamldecode("!!str <<: 1")"#, json!({"<<": 1})),
            (r#"can(yamldecode("<<: [{a: 1}, 2]"))"#, json!(false)),
            (r#"can(yamldecode("<<: [[{a: 1}]]"))"#, json!(false)),
            (r#"can(yamldecode("<<: ~"))"#, json!(false)),
            (r#"can(yamldecode("a: !!merge b"))"#, json!(false)),
        ],
    );
}

#[test]
fn convert_takes_a_type_with_its_defaults() {
    check_values(
        "locals { unknown = jsondecode(timestamp()) }\n",
        &[
            (r#"convert("1", number)"#, json!(1)),
            (r#"convert({}, object({ n = optional(string, "x") }))"#, json!({"n": "x"})),
            (r#"[convert(null, object({ n = optional(string, "x") }))]"#, json!([null])),
            (r#"convert(["b", "a", 1, "a"], set(string))"#, json!(["1", "a", "b"])),
            (r#"core::convert([1, "a"], list(any))"#, json!(["1", "a"])),
            ("[for string in [1] : convert(string, string)]", json!(["1"])),
            ("length(convert(local.unknown, tuple([bool, bool])))", json!(2)),
            ("issensitive(convert({ a = sensitive(1) }, map(string)).a)", json!(true)),
            (r#"try(convert("a", number), "unfit")"#, json!("unfit")),
        ],
    );
    check_refusals(&[
        ("locals { a = convert([], list) }", "`list` needs an argument"),
        ("locals { a = convert(1, \"string\") }", "a type is required"),
        ("locals { a = convert(1) }", "takes a value and a type"),
    ]);
    let shop =
        Workshop::new("locals { a = convert(sensitive({ (lower(\"KEY\")) = [] }), map(bool)) }");
    let ended = shop.run("plan").refuses(&["in the call to `convert`"]);
    assert!(!ended.stderr.contains("key"), "{ended:?}");
}

#[test]
fn an_output_is_converted_to_its_type() {
    let shop = Workshop::new(
        r#"
module "m" { source = "./m" }
output "inner" { value = module.m.o }
output "own" {
  type  = list(any)
  value = [1, "a"]
}
"#,
    );
    let child = |value: &str| {
        let ty = "object({ a = set(number), b = optional(bool, true) })";
        shop.write("m/main.tf", &format!("output \"o\" {{\n type = {ty}\n value = {value}\n}}"));
    };
    child(r#"{ a = ["2", 1], c = 3 }"#);
    let outputs = outputs(&shop);
    assert_eq!(outputs["inner"]["value"], json!({"a": [1, 2], "b": true}));
    assert_eq!(outputs["inner"]["type"], json!(["object", {"a": ["set", "number"], "b": "bool"}]));
    assert_eq!(outputs["own"]["value"], json!(["1", "a"]));
    child("{ b = false }");
    shop.run("validate").refuses(&["m/main.tf:3", "the output `o` does not fit its type"]);
}

#[test]
fn a_constraint_passes_if_it_allows_some_1_x() {
    let forms = [
        "terraform { required_version = \"@\" }",
        "language {\n compatible_with { opentofu = \"@\" }\n}",
    ];
    for form in forms {
        let validate = |constraint| Workshop::new(&form.replace('@', constraint)).run("validate");
        for constraint in ["~> 1.5.0", "1.5.7", "< 1.11", ">= 1.12", "~> 1.14.0"] {
            validate(constraint).prints(&["valid"]);
        }
        for constraint in ["~> 0.15", ">= 2.0"] {
            validate(constraint).refuses(&["another version of the language"]);
        }
    }
}

#[test]
fn a_language_block_has_one_edition_and_passes_over_other_programs() {
    let shop = Workshop::new(
        r#"
language {
  edition     = tofu2024
  experiments = []
  compatible_with {
    opentofu = ">= 1.12"
    other    = { any = thing }
  }
}
terraform {
  language    = TF2038
  experiments = [anything]
}
"#,
    );
    shop.write("more.tf.json", r#"{"language": {"edition": "tofu2024"}}"#);
    shop.run("validate").prints(&["valid"]);
    shop.write("override.tf", "language {}");
    shop.run("validate").refuses(&["an override file cannot have `language` blocks"]);
    let twice = "compatible_with { opentofu = \"> 1\" }\n".repeat(2);
    check_refusals(&[
        ("language { edition = tofu2030 }", "the only edition that aplomb implements is tofu2024"),
        ("language { experiments = [a] }", "language experiments"),
        (&format!("language {{\n{twice}}}"), "`opentofu` only once"),
    ]);
}

#[test]
fn try_hides_nothing_newer_in_a_module_that_asks_for_a_newer_release() {
    let table = [
        ("future(1)", "there is no function named `future`"),
        ("assumenotnull(1)", "the function `assumenotnull` is new in OpenTofu 1.13"),
        ("contains([null], null)", "a null `value` is new in OpenTofu 1.13"),
        ("merge(true ? null : { a = 1 })", "is new in OpenTofu 1.13"),
        (r#"cidrsubnets("fd00::/16", 48)"#, "more than 32 bits is new in OpenTofu 1.13"),
        (r#"templatestring("a", sensitive({}))"#, "as a whole is new in OpenTofu 1.13"),
        (r#"templatestring("$${future(1)}", {})"#, "there is no function named `future`"),
    ];
    let hidden = table.map(|(call, _)| format!("try({call}, \"fallback\")"));
    let fallbacks = hidden.each_ref().map(|text| (text.as_str(), json!("fallback")));
    check_values("terraform { required_version = \">= 1.12.9\" }\n", &fallbacks);
    for (call, message) in table {
        check_refusals(&[
            (&format!("locals {{ a = {call} }}"), message),
            (&format!("{NEWER}locals {{ a = try({call}, 0) }}"), message),
        ]);
    }
    check_values(NEWER, &[("try({}.absent, tonumber(\"a\"), 3)", json!(3))]);
    check_refusals(&[
        (
            "language {\n compatible_with { opentofu = \"~> 1.14\" }\n}\nlocals { a = can(future()) }",
            "asks for a newer release",
        ),
        (&format!("{NEWER}module \"m\" {{ source = try(future(), \"./m\") }}"), "`future`"),
    ]);
}

#[test]
fn a_newer_release_is_expected_in_the_modules_that_are_called_but_not_in_the_caller() {
    let (call, hiding) = ("module \"m\" { source = \"./m\" }\n", "locals { a = can(future()) }\n");
    let shop = Workshop::new(&format!("{call}{hiding}"));
    shop.write("m/main.tf", NEWER);
    shop.run("plan").prints(&["No changes."]);
    shop.write("main.tf", &format!("{call}{NEWER}"));
    shop.write("m/main.tf", hiding);
    shop.run("plan").refuses(&["m/main.tf:1", "`future`"]);
}

#[test]
fn try_does_not_hide_a_result_that_only_opentofu_can_give() {
    check_refusals(&[
        (r#"locals { a = try(urldecode("%ff"), "") }"#, "not UTF-8"),
        (r#"locals { a = try(textencodebase64("a", "IBM037"), "") }"#, "EBCDIC"),
        (r#"locals { a = try(cidrsubnet("10.0.0.0/8", -9, 0), "") }"#, "negative length"),
        (r#"locals { a = try(yamldecode("{a:}"), {}) }"#, "unexpected ':'"),
        (r#"locals { a = try(yamldecode("\"\\'\""), "") }"#, "unknown escape"),
        (r#"locals { a = try(file("/dev/null"), "") }"#, "not a regular file"),
    ]);
    let hidden =
        [r#"can(base64decode("/w=="))"#, r#"can(yamldecode("\"\\q\""))"#, r#"can(file("."))"#];
    check_values("", &hidden.map(|text| (text, json!(false))));
}

#[test]
fn newer_blocks_and_arguments_are_named_as_such() {
    let trigger = "resource \"terraform_data\" \"a\" {\nlifecycle {\naction_trigger {}\n}\n}";
    check_refusals(&[
        ("action \"a\" \"b\" {}", "the `action` block is new in Terraform 1.14"),
        (trigger, "the `action_trigger` block is new in Terraform 1.14"),
    ]);
    let shop =
        Workshop::new("module \"m\" {\nsource = \"./m\"\nignore_nested_deprecations = true\n}");
    shop.write("m/main.tf", "");
    shop.run("plan").refuses(&["`ignore_nested_deprecations` is new in Terraform 1.15"]);
}

#[test]
fn a_const_variable_must_be_known_before_planning() {
    let shop = Workshop::new("");
    shop.write("m/main.tf", "variable \"v\" { const = true }\noutput \"o\" { value = var.v }");
    let give = |argument: &str| {
        let text = format!(
            r#"
variable "plain" {{ default = "p" }}
variable "late" {{
  default = "./m"
  const   = false
}}
resource "terraform_data" "a" {{ input = var.late }}
locals {{ upper = upper(var.plain) }}
module "m" {{
  source = "./m"
  v      = {argument}
}}
output "o" {{ value = module.m.o }}
"#
        );
        shop.write("main.tf", &text);
        shop.run("plan")
    };
    give("local.upper").prints(&["o = \"P\""]);
    for argument in ["terraform_data.a.input", "try(terraform_data.a.input, 1)", "var.late"] {
        give(argument).refuses(&["main.tf:11", "`v` is `const`"]);
    }
    let late = "variable \"v\" {\ndefault = \"./m\"\nconst = false\n}\n";
    check_refusals(&[(&format!("{late}module \"m\" {{ source = var.v }}"), "`const = false`")]);
}

#[test]
fn an_invalid_provider_source_is_refused_before_any_package_is_looked_for() {
    let text = "terraform {\n required_providers { a = { source = \"my_team/null\" } }\n}";
    check_refusals(&[(text, "not a valid provider source")]);
}

#[test]
fn a_count_cannot_be_ephemeral() {
    let variable = "variable \"e\" {\ndefault = 1\nephemeral = true\n}\n";
    let resource = "resource \"terraform_data\" \"a\" { count = var.e }";
    check_refusals(&[(&format!("{variable}{resource}"), "invalid `count`: it is ephemeral")]);
}

#[test]
fn a_reference_to_a_deprecated_attribute_gives_a_warning() {
    let shop = Workshop::new(
        r#"
resource "random_string" "a" {
  count  = 1
  length = 4
}
output "old" { value = random_string.a[*].number }
output "new" { value = random_string.a[0].numeric }
"#,
    );
    let said = shop.run("validate").prints(&["valid"]).stderr;
    assert!(said.contains("`number` of `random_string` is deprecated"), "{said}");
    assert_eq!(said.matches("warning").count(), 1, "{said}");
}

#[test]
fn a_mistake_in_a_dynamic_block_is_a_warning_until_there_is_an_element() {
    let request = |collection: &str, content: &str| {
        Workshop::new(&format!(
            r#"
variable "names" {{
  type    = list(string)
  default = []
}}
resource "tls_cert_request" "r" {{
  private_key_pem = tls_private_key.k.private_key_pem
  dynamic "subject" {{
    for_each = {collection}
    content {{ {content} }}
  }}
}}
resource "tls_private_key" "k" {{ algorithm = "ED25519" }}
"#
        ))
    };
    for (content, message) in [
        ("common_name = try(local.absent, \"\")", "no local named `absent`"),
        ("common_name = each.value", "`each` has a meaning only in"),
        ("common_name = tls_private_key.k.absent", "no attribute `absent`"),
        ("common_name = uper(subject.value)", "no function named `uper`"),
        ("common_name = provider::tls::absent()", "`required_providers` has no `tls`"),
    ] {
        let shop = request("var.names", content);
        let said = shop.run("plan").prints(&["2 to add"]).stderr;
        assert_eq!(said.matches(message).count(), 1, "{said}");
        assert!(said.contains("as soon as its `dynamic` block has an element"), "{said}");
        let said = shop.run("plan --var=names=[1]").refuses(&[message]).stderr;
        assert!(!said.contains("warning"), "{said}");
    }
    let said = request("[]", "comon_name = 1").run("plan").prints(&["2 to add"]).stderr;
    assert!(said.contains("warning: no argument named `comon_name`"), "{said}");
}
