//! Plans of one object, `thing.a`, written as JSON in which `"?"` is an unknown.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::engine::plan::{Action, Change, Drift, OutputChange, Plan};
use crate::module::addr::{Mode, ProviderInstance};
use crate::provider::{Attribute, Block, NestedBlock, Nesting, ResourceType};
use crate::state::{Attributes, Object};
use crate::value::{Path, Step, Type, Value, json};

fn provider() -> ProviderInstance {
    r#"provider["registry.opentofu.org/example/thing"]"#.parse().unwrap()
}

fn schema() -> Block {
    let plain = Block::of([
        ("id", Attribute::computed(Type::String)),
        ("name", Attribute::optional(Type::String)),
        ("size", Attribute::optional(Type::Number)),
        ("password", Attribute { sensitive: true, ..Attribute::optional(Type::String) }),
        ("tags", Attribute::optional(Type::map(Type::String))),
        ("list", Attribute::optional(Type::list(Type::String))),
        ("zones", Attribute::optional(Type::set(Type::String))),
        ("any", Attribute::optional(Type::Dynamic)),
    ]);
    let block = Arc::new(Block::of([("port", Attribute::optional(Type::Number))]));
    let rule = NestedBlock { nesting: Nesting::List, block, min_items: 0, max_items: 0 };
    Block::new(plain.attributes, [("rule".into(), rule)].into())
}

fn with_unknowns(value: &Value) -> Value {
    match value.as_str() {
        Some("?") => Value::unknown(Type::String),
        _ => value.map_children(|_, child| with_unknowns(child)),
    }
}

fn thing(given: &Json) -> Value {
    let schema = schema();
    if given.is_null() {
        return Value::null(schema.ty);
    }
    let given = with_unknowns(&json::infer(given).unwrap());
    let value = schema.empty_value().map_children(|step, empty| match given.child(&step) {
        Some(value) => value.convert(&empty.ty()).unwrap(),
        None => empty.clone(),
    });
    schema.mark_sensitive(&value)
}

pub fn plan_of(action: Action, before: Json, after: Json) -> Plan {
    let block = Arc::new(schema());
    let change = Change {
        object: "thing.a".parse().unwrap(),
        previous: None,
        imported: None,
        provider: provider(),
        kind: Arc::new(ResourceType::new(Mode::Managed, "thing", 0, block)),
        action,
        reason: None,
        before: thing(&before),
        after: thing(&after),
        replace_paths: Vec::new(),
        kept: Default::default(),
        config: Default::default(),
        dependencies: Arc::default(),
        private: Vec::new(),
    };
    Plan {
        options: Default::default(),
        variables: Default::default(),
        changes: vec![change],
        drift: Vec::new(),
        readings: Vec::new(),
        outputs: Vec::new(),
        checks: Vec::new(),
        warnings: Default::default(),
        base: Default::default(),
        refreshed: Vec::new(),
        held: Vec::new(),
        kept: Default::default(),
        unattended: Default::default(),
        program: Arc::default(),
    }
}

/// The same plan, after a refresh that started from `stored`.
pub fn drifted(stored: Json, mut plan: Plan) -> Plan {
    let change = &plan.changes[0];
    plan.drift.push(Drift {
        instance: change.object.instance.clone(),
        previous: None,
        provider: provider(),
        kind: change.kind.clone(),
        stored: thing(&stored),
        actual: change.before.clone(),
    });
    plan
}

pub fn output(name: &str, before: Value, after: Value) -> OutputChange {
    let action = match (before.is_null(), after.is_null()) {
        (true, _) => Action::Create,
        (_, true) => Action::Delete,
        _ => Action::Update,
    };
    OutputChange {
        name: name.into(),
        action,
        before,
        after,
        was_sensitive: false,
        sensitive: false,
    }
}

pub fn object(attributes: &Json) -> Object {
    Object { attributes: Attributes::Json(attributes.to_string()), ..Object::blank(&provider()) }
}

/// From steps joined by dots.
pub fn path(text: &str) -> Path {
    text.split('.').map(|step| step.parse().map_or(Step::Attr(step.into()), Step::Index)).collect()
}
