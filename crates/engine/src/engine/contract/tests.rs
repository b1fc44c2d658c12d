use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::*;
use crate::provider::{Attribute, Block, NestedBlock, Nesting};
use crate::value::{Fields, Refinement, json::infer};

fn nest(nesting: Nesting, block: Block) -> NestedBlock {
    NestedBlock { nesting, block: Arc::new(block), min_items: 0, max_items: 0 }
}

fn defaulted(ty: Type) -> Attribute {
    Attribute { computed: true, ..Attribute::optional(ty) }
}

fn schema() -> Block {
    let text = || Type::String;
    let rule =
        || Block::of([("port", Attribute::optional(text())), ("id", Attribute::computed(text()))]);
    let objects = |nesting| {
        let nested = nest(nesting, rule());
        Attribute { nested: Some(nested.clone()), ..defaulted(nested.ty()) }
    };
    let attributes = Block::of([
        ("name", Attribute::optional(text())),
        ("id", Attribute::computed(text())),
        ("zone", defaulted(text())),
        ("password", Attribute { write_only: true, ..Attribute::optional(text()) }),
        ("any", Attribute::optional(Type::Dynamic)),
        ("tags", Attribute::optional(Type::map(text()))),
        ("names", Attribute::optional(Type::set(text()))),
        ("object", objects(Nesting::Single)),
        ("object_list", objects(Nesting::List)),
        ("object_set", objects(Nesting::Set)),
        ("object_map", objects(Nesting::Map)),
    ]);
    let loose = Block::of([("any", defaulted(Type::Dynamic))]);
    let blocks = [
        ("single", nest(Nesting::Single, rule())),
        ("group", nest(Nesting::Group, rule())),
        ("list", nest(Nesting::List, rule())),
        ("set", nest(Nesting::Set, rule())),
        ("map", nest(Nesting::Map, rule())),
        ("loose", nest(Nesting::List, loose)),
    ];
    Block::new(attributes.attributes, blocks.map(|(name, nested)| (name.into(), nested)).into())
}

/// `"?"` is unknown, and `"a-?"` an unknown that starts with `a-`.
fn typed(json: &Json, ty: &Type) -> Value {
    match json {
        Json::Null => Value::null(ty.clone()),
        Json::String(text) if text == "?" => Value::unknown(ty.clone()),
        Json::String(text) if text.ends_with('?') => {
            Value::refined(Type::String, Refinement::starting_with(text.trim_end_matches('?')))
        }
        Json::Array(items) if !ty.is_dynamic() => {
            let items = items.iter().map(|item| typed(item, ty.element().unwrap()));
            Value::collect(ty, items.collect()).unwrap()
        }
        Json::Object(given) if !ty.is_dynamic() => {
            Value::collect_fields(ty, overlay(ty.null_attributes(), given, ty)).unwrap()
        }
        _ => infer(json).unwrap(),
    }
}

fn overlay(mut fields: Fields, given: &serde_json::Map<String, Json>, ty: &Type) -> Fields {
    for (name, json) in given {
        let member = ty.member(&Step::Attr(name.as_str().into())).unwrap();
        fields.insert(name.as_str().into(), typed(json, member));
    }
    fields
}

/// An object of the schema, in which whatever is left out is absent.
fn object(json: &Json) -> Value {
    let block = schema();
    match json.as_object() {
        Some(given) => {
            Value::object(overlay(block.empty_value().fields().unwrap().clone(), given, &block.ty))
        }
        None => typed(json, &block.ty),
    }
}

fn rows(table: &Json) -> impl Iterator<Item = &Json> {
    table.as_array().unwrap().iter()
}

fn places(faults: Vec<PathError>) -> Json {
    assert!(faults.iter().all(|fault| !fault.to_string().contains("secret")), "{faults:?}");
    faults.iter().map(|fault| fault.path.to_string()).collect()
}

#[test]
fn a_proposal_is_the_configuration_with_prior_computed_values() {
    let (a, b) = (json!({"port": "a"}), json!({"port": "b"}));
    let (a1, b2) = (json!({"port": "a", "id": "1"}), json!({"port": "b", "id": "2"}));
    let b1 = json!({"port": "b", "id": "1"});
    // Prior, configuration, proposal.
    let table = json!([
        [null, {"name": "a", "list": [a]}, {"name": "a", "list": [a]}],
        [{"name": "a"}, null, null],
        [{"name": "a", "id": "1", "zone": "z"}, {}, {"id": "1", "zone": "z"}],
        [{"zone": "z"}, {"zone": "?"}, {"zone": "?"}],
        [{"single": a1, "group": a1}, {"single": b}, {"single": b1, "group": {"id": "1"}}],
        [{"single": a1, "list": [a1]}, {"list": "?"}, {"list": "?"}],
        [{"list": [a1]}, {"list": [b, a]}, {"list": [b1, a]}],
        [{"map": {"x": a1}}, {"map": {"x": b, "y": a}}, {"map": {"x": b1, "y": a}}],
        [{"set": [a1, b2]}, {"set": [b, {"port": "c"}]}, {"set": [b2, {"port": "c"}]}],
        [{"set": [a1]}, {"set": [{"port": "?"}]}, {"set": [{"port": "?"}]}],
        [{"object_set": [a1, b2]}, {"object_set": [a]}, {"object_set": [a1]}],
        [{"object": a1}, {"object": b}, {"object": b1}],
        [{"object": a1, "object_list": [a1]}, {}, {}],
        [{"object": {"id": "1"}}, {}, {"object": {"id": "1"}}],
        [{"object_list": [a1]}, {"object_list": [null]}, {"object_list": [null]}],
        [{"loose": [{"any": 1}]}, {"loose": [{"any": null}, {"any": "x"}]},
            {"loose": [{"any": 1}, {"any": "x"}]}],
    ]);
    for row in rows(&table) {
        let proposal = proposed_new(&schema(), &object(&row[0]), &object(&row[1]));
        assert_eq!(proposal, object(&row[2]), "{row}");
    }
}

#[test]
fn an_unread_data_source_has_unknown_computed_attributes() {
    let config = json!({"zone": "z", "list": [{"port": "a"}], "set": [{"port": "a"}]});
    let expected = json!({
        "zone": "z", "id": "?", "group": {"id": "?"},
        "list": [{"port": "a", "id": "?"}], "set": [{"port": "a"}],
        "object": "?", "object_list": "?", "object_set": "?", "object_map": "?",
    });
    assert_eq!(unread(&schema(), &object(&config)), object(&expected));
}

#[test]
fn a_plan_may_depart_from_the_configuration_only_where_the_schema_allows() {
    let (a, b) = (json!({"port": "a"}), json!({"port": "secret"}));
    // Prior, configuration, plan, the places of the faults.
    let table = json!([
        [null, {"name": "a"}, {"name": "a", "id": "?", "zone": "z"}, []],
        [null, {"name": "a-?"}, {"name": "?"}, []],
        [{"name": "A"}, {"name": "a"}, {"name": "A"}, []],
        [{"name": "A"}, {}, {"name": "A"}, ["name"]],
        [null, {"name": "a", "zone": "z"}, {"name": "secret", "zone": "?"}, ["name", "zone"]],
        [null, {"name": "?"}, {"name": "a"}, ["name"]],
        [null, {"password": "secret"}, {}, []],
        [null, {}, null, [""]],
        [{}, null, {}, [""]],
        [{}, null, null, []],
        [null, {"single": a}, {}, ["single"]],
        [null, {"list": [a]}, {"list": [{"port": "a", "id": "?"}]}, []],
        [null, {"list": [a]}, {"list": [b]}, ["list[0].port"]],
        [null, {"list": [a]}, {"list": [a, a]}, ["list"]],
        [null, {"list": "?"}, {"list": "?"}, []],
        [null, {"list": "?"}, {"list": []}, ["list"]],
        [null, {"list": null}, {"list": []}, []],
        [null, {}, {"list": null, "set": "?"}, ["list", "set"]],
        [null, {"set": [a]}, {"set": [b]}, []],
        [null, {"set": [a]}, {"set": ["?"]}, ["set"]],
        [null, {"map": {"x": a}}, {"map": {"y": a}}, ["map"]],
        [null, {"map": {"x": a}}, {"map": {"x": b}}, ["map[\"x\"].port"]],
        [null, {"loose": [{"any": null}]}, {"loose": [{"any": 1}]}, []],
        [null, {"object": a}, {"object": b}, ["object.port"]],
        [null, {"object": a}, {"object": "?"}, ["object"]],
        [null, {"object_list": "?"}, {"object_list": [a]}, ["object_list"]],
        [null, {"object_map": {"secret": a}}, {"object_map": {"secret": b}}, ["object_map"]],
        [null, {"object_set": [a]}, {"object_set": [a, b]}, ["object_set"]],
        [null, {"object_set": [a]}, {"object_set": [a, {"id": "?"}]}, []],
    ]);
    for row in rows(&table) {
        let faults = plan_faults(&schema(), &object(&row[0]), &object(&row[1]), &object(&row[2]));
        assert_eq!(places(faults), row[3], "{row}");
    }
}

#[test]
fn a_result_may_only_fill_in_what_the_plan_left_unknown() {
    let (a, b, open) = (json!({"port": "a"}), json!({"port": "secret"}), json!({"port": "?"}));
    // Plan, result, the places of the faults.
    let table = json!([
        [null, null, []],
        [null, {}, [""]],
        [{}, null, [""]],
        [{"id": "?", "zone": "?"}, {"id": "1"}, []],
        [{"id": "a-?"}, {"id": "a-1"}, []],
        [{"id": "a-?", "zone": "a-?"}, {"id": "secret"}, ["id", "zone"]],
        [{"id": "1", "name": "a"}, {"id": "?", "zone": "z"}, ["id", "name", "zone"]],
        [{"any": "?"}, {"any": [1]}, []],
        [{"any": 1}, {"any": "1"}, ["any"]],
        [{"tags": {"a": "?"}}, {"tags": {"a": "1"}}, []],
        [{"tags": {"secret": "1"}}, {"tags": {"secret": "2"}}, ["tags"]],
        [{"tags": {}}, {"tags": {"secret": "1"}}, ["tags"]],
        [{"names": ["a", "?"]}, {"names": ["a"]}, []],
        [{"names": ["a", "?"]}, {"names": ["b", "c"]}, ["names"]],
        [{"names": ["?"]}, {"names": ["a", "b"]}, ["names"]],
        [{"single": "?", "list": "?", "set": "?"}, {"list": [a, b]}, []],
        [{"single": a}, {}, ["single"]],
        [{"list": [a, open]}, {"list": [b, b]}, ["list[0].port"]],
        [{"list": [open]}, {"list": []}, ["list"]],
        [{"set": [a, open]}, {"set": [a, b]}, []],
        [{"set": [a]}, {"set": [b]}, ["set"]],
        [{"map": {"x": a}}, {"map": {"x": b}}, ["map[\"x\"].port"]],
    ]);
    for row in rows(&table) {
        let faults = broken_promises(&schema(), &object(&row[0]), &object(&row[1]));
        assert_eq!(places(faults), row[2], "{row}");
    }
}

#[test]
fn legacy_blocks_are_never_null_or_unknown_but_attributes_may_be() {
    let stub = json!({"port": "?", "id": "?"});
    let untouched = json!({"names": null, "object_list": "?", "map": null, "loose": null});
    let table = json!([
        [null, null],
        [{"single": null, "group": null, "list": null, "set": null}, {}],
        [{"single": "?", "list": "?", "set": ["?"]}, {"single": stub, "list": [stub], "set": [stub]}],
        [untouched, untouched],
    ]);
    for row in rows(&table) {
        assert_eq!(normalize(&schema(), &object(&row[0])), object(&row[1]), "{row}");
    }
}
