//! Each case is a configuration, a change to `terraform_data.it`, and the text or the obstacle that follows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::*;
use crate::engine::Context;
use crate::engine::plan::PlanOptions;
use crate::lang::functions::{Environment, FileAccess};
use crate::lang::{Diagnostic, SecretSet};
use crate::module::{Assignment, Files, Inputs, Installed, Packages, RemoteCall};
use crate::provider::{OperationTimeout, Processes};
use crate::state::State;
use crate::value::{Step, json};

struct Folder(PathBuf);

struct NoPackages;

impl Packages for NoPackages {
    fn install(&mut self, _: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        Err(Diagnostic::error("none"))
    }
}

impl Sources for Folder {
    fn load(&self, patch: &Patch) -> Result<Configuration, Diagnostics> {
        let mut access = FileAccess::default();
        access.edited =
            patch.iter().map(|(path, it)| (self.0.join(path), it.new.clone())).collect();
        let environment =
            Environment { file_access: Arc::new(access), ..Environment::new(self.0.clone()) };
        let given = Assignment::Value { name: "given".into(), value: "a".into() };
        let inputs = Inputs {
            workspace: "default".into(),
            environment: BTreeMap::new(),
            assignments: vec![given],
        };
        Configuration::load_in(
            &environment,
            &Files { folder: self.0.clone(), only: None },
            &inputs,
            &mut NoPackages,
        )
    }

    fn path_of(&self, source: &Source) -> Option<PathBuf> {
        Some(PathBuf::from(&source.name)).filter(|it| !it.starts_with("remote"))
    }
}

/// `R "name"` is short for a `terraform_data` block. `change` is an address and the keys under `input`.
async fn keep(files: &[(&str, &str)], change: &str, new: Json) -> String {
    let folder = tempfile::tempdir().unwrap();
    let sources = Folder(folder.path().canonicalize().unwrap());
    for (name, text) in files.iter().chain(&[("given.tf", "variable \"given\" {}")]) {
        fs::create_dir_all(sources.0.join(FilePath::new(name).parent().unwrap())).unwrap();
        fs::write(sources.0.join(name), text.replace("R \"", "resource \"terraform_data\" \""))
            .unwrap();
    }
    let (environment, secrets) = (BTreeMap::new(), SecretSet::default());
    let context = Context {
        providers: &Processes::new(BTreeMap::new(), sources.0.clone(), BTreeMap::new()),
        parallelism: NonZeroUsize::MIN,
        environment: &environment,
        secrets: &secrets,
        masked: &[],
        hides_copies: false,
        stop: Default::default(),
        interrupt: Default::default(),
        sandbox: None,
        operation_timeout: OperationTimeout::default(),
        on_visit: None,
    };
    let configuration = sources.load(&Patch::new()).unwrap();
    let plan =
        crate::engine::plan(&configuration, &State::default(), PlanOptions::default(), &context)
            .await
            .unwrap();
    let mut words = change.split(' ');
    let address = words.next().unwrap().replace("R.", "terraform_data.").parse().unwrap();
    let path = words.fold(Path::attr("input"), |path, it| path.join(Step::Key(it.into())));
    let goals =
        [(address, vec![Goal { path, old: Value::NULL, new: json::infer(&new).unwrap() }])].into();
    let (patch, refusals) = find_patch(&plan, &goals, &sources, &BTreeSet::new(), &context).await;
    let texts =
        patch.into_values().map(|it| it.new.replace("resource \"terraform_data\" \"", "R \""));
    texts.chain(refusals.iter().map(|it| it.obstacle.to_string())).collect()
}

#[tokio::test]
async fn only_the_literal_changes_and_the_layout_stays() {
    let cases = [
        ("5 # why", "", json!(7), "7 # why"),
        ("-5", "", json!("${x}\n"), r#""$${x}\n""#),
        ("[1, 2]", "", json!([1, 2, 3]), "[1, 2, 3]"),
        ("[1, 3]", "", json!([1, 2, 3]), "[1, 2, 3]"),
        ("[1, 2, 3]", "", json!([1, 2]), "[1, 2]"),
        ("[]", "", json!(["a"]), r#"["a"]"#),
        (
            "[\n    1, # one\n    2 # two\n  ]",
            "",
            json!([1, 2, 3]),
            "[\n    1, # one\n    2, # two\n    3,\n  ]",
        ),
        ("[\n    1, # one\n    2,\n  ]", "", json!([2]), "[\n    2,\n  ]"),
        ("{}", " a b", json!(1), "{ a = { b = 1 } }"),
        ("{ a = 1, b = 2 }", " a", json!(null), "{ b = 2 }"),
        ("{ a = 1 }", " k8s.io/x", json!(2), r#"{ a = 1, "k8s.io/x" = 2 }"#),
        ("{\n    long = 1\n  }", " b", json!(2), "{\n    long = 1\n    b    = 2\n  }"),
        ("{\n    b = 1\n  }", " long", json!(2), "{\n    b = 1\n\n    long = 2\n  }"),
        ("merge({ a = 1 }, { b = 2 })", " a", json!(3), "merge({ a = 3 }, { b = 2 })"),
        ("concat([1], [2])", "", json!([1, 2, 3]), "concat([1], [2, 3])"),
        (r#"split(",", "a,b")"#, "", json!(["a", "c"]), r#"split(",", "a,c")"#),
        (
            "jsonencode({ a = [1], b = 2 })",
            "",
            json!(r#"{"b":2,"a":[1,4]}"#),
            "jsonencode({ a = [1, 4], b = 2 })",
        ),
        (r#""${var.given}-old""#, "", json!("a-new"), r#""${var.given}-new""#),
        (
            "<<-END\n    old\n  END",
            "",
            json!("new\n  more\n"),
            "<<-END\n    new\n      more\n  END",
        ),
        (
            "<<-END\n    ${var.given}\n    old\n  END",
            "",
            json!("a\nnew\n"),
            "<<-END\n    ${var.given}\n    new\n  END",
        ),
        ("1 > 0 ? 5 : 6", "", json!(7), "1 > 0 ? 7 : 6"),
        (
            "{ for k, v in { a = 1 } : k => v }",
            " a",
            json!(2),
            "{ for k, v in { a = 2 } : k => v }",
        ),
    ];
    for (old, keys, new, expected) in cases {
        for (start, ending) in [("", "\n"), ("\u{feff}", "\r\n")] {
            // A heredoc's value has its file's line endings.
            let ending = if old.starts_with("<<") { "\n" } else { ending };
            let [old, expected] = [old, expected].map(|it| {
                format!("{start}R \"it\" {{\n  input = {it}\n}}\n").replace('\n', ending)
            });
            assert_eq!(
                keep(&[("main.tf", &old)], &format!("R.it{keys}"), new.clone()).await,
                expected
            );
        }
    }
}

#[tokio::test]
async fn a_value_is_followed_to_the_one_place_that_reaches_only_its_object() {
    const MODULE: &str = "variable \"x\" { default = 1 }\nvariable \"all\" { default = {} }\nvariable \"own\" { default = {} }
        R \"it\" { input = merge(var.all, var.own, { x = var.x, fixed = 1 }) }\nR \"other\" { input = var.all }";
    const EACH: &str = "  for_each = { a = 0, b = 0 }\n";
    let call = |lines: &str| format!("module \"m\" {{\n  source = \"./remote\"\n{lines}}}\n");
    let shared = |it: &str| {
        format!(
            "locals {{ all = {{ a = 1 }} }}\nR \"it\" {{ input = {it} }}\nR \"other\" {{ input = local.all }}"
        )
    };
    let each = |b: u8| {
        format!(
            "R \"it\" {{\n  for_each = {{ a = {{ n = 1 }}, b = {{ n = {b} }} }}\n  input = each.value.n\n}}"
        )
    };
    let cases = [
        ("R \"it\" {}".into(), "R.it", "R \"it\" {\n  input = 2\n}".into()),
        ("locals { a = 1 }\nR \"it\" { input = local.a }".into(), "R.it", "locals { a = 2 }\nR \"it\" { input = local.a }".into()),
        ("variable \"a\" { default = 1 }\nR \"it\" { input = var.a }".into(), "R.it", "variable \"a\" { default = 2 }\nR \"it\" { input = var.a }".into()),
        ("variable \"filed\" {}\nR \"it\" { input = var.filed }".into(), "R.it", "filed = 2\n".into()),
        (each(1), "R.it[\"b\"]", each(2)),
        (shared("local.all"), "R.it a", shared("merge(local.all, { a = 2 })")),
        (shared("local.all.a"), "R.it", shared("2")),
        (call(""), "module.m.R.it x", call("  x      = 2\n")),
        (call(""), "module.m.R.it new", call("  own    = { new = 2 }\n")),
        (call(""), "module.m.R.it fixed", "it is decided at remote/main.tf:4, in a remote module, and no input of that module reaches it".into()),
        (call(""), "module.m.R.other new", "its literal at main.tf:3 also decides module.m.terraform_data.it".into()),
        ("R \"it\" { input = var.given }".into(), "R.it", "it comes from `var.given`, which the daemon's settings or environment give".into()),
        ("R \"it\" { input = length(var.given) }".into(), "R.it", "it is computed at main.tf:1".into()),
        ("R \"it\" {\n  count = 2\n  input = 1\n}".into(), "R.it[0]", "R \"it\" {\n  count = 2\n  input = count.index == 0 ? 2 : 1\n}".into()),
        (call(EACH), "module.m[\"b\"].R.it x", call(&format!("{EACH}  x        = each.key == \"b\" ? 2 : 1\n"))),
    ];
    for (main, change, expected) in cases {
        let (main, expected): (String, String) = (main, expected);
        let files =
            [("main.tf", &*main), ("remote/main.tf", MODULE), ("terraform.tfvars", "filed = 1\n")];
        assert_eq!(keep(&files, change, json!(2)).await, expected, "{main}");
    }
}

#[tokio::test]
async fn an_object_that_defaults_to_the_edited_input_is_pinned_through_its_own() {
    const MODULE: &str = "variable \"x\" { default = 1 }\nvariable \"y\" { default = null }
        R \"it\" { input = var.x }\nR \"other\" { input = coalesce(var.y, var.x) }";
    let call = |lines: &str| format!("module \"m\" {{\n  source = \"./remote\"\n{lines}}}\n");
    let files = [("main.tf", &*call("")), ("remote/main.tf", MODULE)];
    assert_eq!(keep(&files, "module.m.R.it", json!(2)).await, call("  x      = 2\n  y      = 1\n"));
}
