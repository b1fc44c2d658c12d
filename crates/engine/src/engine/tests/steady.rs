//! Plans that leave ignored drift and volatile values alone.

use std::sync::Arc;

use super::Fixture;
use crate::engine::Plan;
use crate::engine::plan::{Action, PlanOptions, Volatile};
use crate::state::Attributes;

fn keeping() -> PlanOptions {
    PlanOptions {
        volatile: Volatile::Keep,
        timestamp: "2100-02-03T04:05:06Z".parse().unwrap(),
        ..PlanOptions::default()
    }
}

fn effects(plan: &Plan) -> Vec<String> {
    let changes = plan.changes.iter().filter(|change| change.action != Action::NoOp);
    changes.map(|it| format!("{:?} {}", it.action, it.object.instance.resource.name)).collect()
}

fn warnings(plan: &Plan) -> Vec<&str> {
    plan.warnings.iter().map(|warning| warning.summary.as_str()).collect()
}

impl Fixture {
    fn stored(&self, name: &str) -> String {
        let addr = format!("terraform_data.{name}").parse().unwrap();
        match &self.state.lock().objects[&addr].attributes {
            Attributes::Json(text) => text.clone(),
            Attributes::Flat(_) => unreachable!(),
        }
    }

    /// The built-in provider reads back what is stored, so this is drift.
    fn tamper(&self, name: &str, from: &str, to: &str) {
        let edited = Attributes::Json(self.stored(name).replace(from, to));
        let addr = format!("terraform_data.{name}").parse().unwrap();
        Arc::make_mut(self.state.lock().objects.get_mut(&addr).unwrap()).attributes = edited;
    }

    async fn carries_out(&self, source: &str, options: PlanOptions, expected: &[&str]) {
        let plan = self.plan_with(source, options).await.unwrap();
        assert_eq!(effects(&plan), expected);
        let report = self.apply(&plan).await;
        assert!(!report.diagnostics.has_errors(), "{}", report.diagnostics);
    }
}

#[tokio::test]
async fn a_volatile_value_alone_changes_nothing() {
    let table = [
        r#"R "a" { triggers_replace = timestamp() }; R "b" { input = R.a.id }"#,
        r#"R "a" { triggers_replace = [uuid(), bcrypt("x", 4)] }"#,
        r#"locals { at = formatdate("YYYY", timestamp()) }; R "a" { input = merge({ a = 1 }, { at = "in ${local.at}" }) }"#,
        r#"R "a" { input = toset(["x", uuid(), uuid()]) }"#,
        r#"R "a" { input = toset([{ port = 1, at = plantimestamp() }, { port = 2, at = "never" }]) }"#,
        r#"R "a" { input = [for part in split("-", uuid()) : upper(part)] }"#,
        r#"R "a" {; for_each = { x = uuid() }; input = sensitive(each.value); }"#,
        r#"R "a" {; count = plantimestamp() == "" ? 0 : 1; triggers_replace = plantimestamp(); }"#,
        r#"module "m" {; source = "./m"; given = uuid(); }; R "a" { input = module.m.made }"#,
        r#"R "a" { input = templatefile("m/template", {}) }"#,
        r#"output "a" { value = { at = timestamp(), planned = plantimestamp() } }"#,
        r#"data "terraform_remote_state" "s" {; backend = "local"; config = { path = "m/state" }; defaults = { at = uuid() }; }; R "a" { input = data.terraform_remote_state.s.outputs }"#,
    ];
    let module = "variable \"given\" {}\nresource \"terraform_data\" \"in\" { input = var.given }\n\
                  output \"made\" { value = \"${var.given} ${timestamp()}\" }";
    let state = r#"{"version": 4, "serial": 1, "lineage": "a", "outputs": {}, "resources": []}"#;
    for source in table {
        let fixture = Fixture::new();
        let folder = fixture.folder.path().join("m");
        std::fs::create_dir(&folder).unwrap();
        for (name, text) in [("main.tf", module), ("template", "${uuid()}"), ("state", state)] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        let report = fixture.apply(&fixture.plan(source).await.unwrap()).await;
        assert!(!report.diagnostics.has_errors(), "{source}: {}", report.diagnostics);
        let kept = fixture.plan_with(source, keeping()).await.unwrap();
        assert!(kept.is_empty(), "{source}: {:?}", effects(&kept));
        for (volatile, warns) in [(Volatile::Fresh, false), (Volatile::Warn, true)] {
            let plan =
                fixture.plan_with(source, PlanOptions { volatile, ..keeping() }).await.unwrap();
            assert_eq!((plan.is_empty(), !warnings(&plan).is_empty()), (false, warns), "{source}");
        }
    }
}

#[tokio::test]
async fn a_correction_keeps_volatile_values_but_for_those_made_from_what_it_changes() {
    let source = r#"R "a" { input = { size = "right", at = uuid(), set = toset([{ n = "right", at = uuid() }]) } }
        R "always" {; triggers_replace = uuid(); depends_on = [R.a]; }
        R "follows" { input = "${uuid()} ${R.a.output.size}" }"#;
    let fixture = Fixture::applied(source).await;
    let before = ["a", "always"].map(|name| fixture.stored(name));
    fixture.tamper("a", "right", "wrong");
    fixture.carries_out(source, keeping(), &["Update a", "Update follows"]).await;
    assert_eq!(["a", "always"].map(|name| fixture.stored(name)), before);
}

#[tokio::test]
async fn a_replacement_for_another_reason_gets_fresh_values() {
    let source = r#"R "a" {; input = uuid(); triggers_replace = "right"; }"#;
    let fixture = Fixture::applied(source).await;
    fixture.tamper("a", "right", "wrong");
    let plan = fixture.plan_with(source, keeping()).await.unwrap();
    assert_eq!(effects(&plan), ["DeleteThenCreate a"]);
    assert!(!plan.changes[0].after.field("input").unwrap().is_known());
}

#[tokio::test]
async fn a_warning_names_the_attribute_but_no_key_of_a_secret() {
    let source = r#"R "a" { input = { at = uuid() } }; R "b" { input = sensitive({ key = uuid() }) }
        R "c" {; input = uuid(); lifecycle { ignore_changes = [input] }; }"#;
    let plan = Fixture::new().plan_with(source, keeping()).await.unwrap();
    let expected =
        ["input.at", "input"].map(|it| format!("`{it}` depends on the time or on chance"));
    assert_eq!(warnings(&plan), expected);
}

#[tokio::test]
async fn ignored_drift_survives_another_update() {
    let source =
        |size| format!(r#"R "a" {{ input = tomap({{ owner = "us", size = "{size}" }}) }}"#);
    for pattern in ["*.a.input.owner", "terraform_data.*.input[\"own*\"]"] {
        let options = || PlanOptions {
            ignored: [pattern, "*.*.tags", "other.*.tags"].map(|it| it.parse().unwrap()).into(),
            ..PlanOptions::default()
        };
        let fixture = Fixture::applied(&source(1)).await;
        fixture.tamper("a", "\"us\"", "\"them\"");
        let plan = fixture.plan_with(&source(1), options()).await.unwrap();
        assert!(plan.is_empty());
        assert_eq!(warnings(&plan), ["`*.*.tags` in `ignore_drift` ignores nothing"]);
        fixture.carries_out(&source(2), options(), &["Update a"]).await;
        assert!(fixture.stored("a").contains(r#"{"owner":"them","size":"2"}"#));

        let ignored = vec!["terraform_data.a".parse().unwrap()];
        let plan = fixture.plan_with(&source(3), PlanOptions { ignored, ..options() }).await;
        assert!(plan.unwrap().is_empty());
    }
}
