//! Stored objects and outputs with their secrets hidden. No schema is at hand here.

use serde_json::Value as Json;

use super::secrets::{hide, plain};
use crate::lang::HIDDEN;
use crate::state::{Attributes, Object, Output, copied_paths};
use crate::value::{Path, Step, Type};

/// `more` are further places to hide.
pub fn object_attributes(object: &Object, more: &[Path]) -> Json {
    let mut secret =
        [object.sensitive.as_slice(), &object.hidden, &object.also_hidden, more].concat();
    secret.extend(copied_paths(&object.provider, &secret));
    match &object.attributes {
        Attributes::Json(text) => {
            let mut json = serde_json::from_str(text).unwrap_or_else(|_| Json::from(HIDDEN));
            secret.iter().for_each(|path| hide_along(&mut json, path.steps()));
            json
        }
        // This form is older than marks, so nothing says which of its values are secret.
        Attributes::Flat(flat) => flat.keys().map(|key| (key.as_str(), HIDDEN)).collect(),
    }
}

pub fn output_value(output: &Output) -> Json {
    if output.sensitive { HIDDEN.into() } else { plain(&hide(&output.value)) }
}

fn hide_along(json: &mut Json, steps: &[Step]) {
    if json.is_null() {
        return;
    }
    let Some((step, rest)) = steps.split_first() else { return *json = HIDDEN.into() };
    // An ordinary object can look like a wrapper, so both readings are followed.
    if let Json::Object(fields) = json
        && fields.len() == 2
        && fields.get("type").is_some_and(|ty| ty == HIDDEN || Type::from_json(ty).is_ok())
        && let Some(wrapped @ (Json::Object(_) | Json::Array(_))) = fields.get_mut("value")
    {
        hide_along(wrapped, steps);
        // The type spells out the secret's attribute names.
        fields.insert("type".into(), HIDDEN.into());
        if step.name().is_none() {
            return;
        }
    }
    let member = match (step, &mut *json) {
        (Step::Attr(name) | Step::Key(name), Json::Object(fields)) => fields.get_mut(&**name),
        (Step::Index(index), Json::Array(items)) => items.get_mut(*index),
        // The path does not fit the value, so the secret could be anywhere in it.
        _ => return *json = HIDDEN.into(),
    };
    member.into_iter().for_each(|member| hide_along(member, rest));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::fixture::{object, path};
    use crate::value::Value;

    #[test]
    fn secrets_are_found_by_path_through_wrappers_and_misfits() {
        let ty = json!(["object", {"a": "string", "b": "string", "c": "string"}]);
        let table = [
            (json!({"a": "s", "b": "x"}), vec!["a"], json!({"a": HIDDEN, "b": "x"})),
            (json!({"a": null}), vec!["a", "absent"], json!({"a": null})),
            (json!({"a": ["x", "s"]}), vec!["a.1"], json!({"a": ["x", HIDDEN]})),
            (json!({"a": [{"k": "s"}]}), vec!["a.k"], json!({"a": HIDDEN})),
            (json!({"a": {"value": "s", "type": "string"}}), vec!["a"], json!({"a": HIDDEN})),
            (
                json!({"a": {"value": "s", "type": "string"}}),
                vec!["a.value"],
                json!({"a": {"value": HIDDEN, "type": "string"}}),
            ),
            (
                json!({"d": {"value": {"a": "s", "b": "s", "c": "x"}, "type": ty}}),
                vec!["d.a", "d.b"],
                json!({"d": {"value": {"a": HIDDEN, "b": HIDDEN, "c": "x"}, "type": HIDDEN}}),
            ),
            (
                json!({"d": {"value": ["x", "s"], "type": ["list", "string"]}}),
                vec!["d.1"],
                json!({"d": {"value": ["x", HIDDEN], "type": HIDDEN}}),
            ),
        ];
        for (stored, paths, expected) in table {
            let paths: Vec<_> = paths.into_iter().map(path).collect();
            let marked = Object { sensitive: paths.clone(), ..object(&stored) };
            let by_schema = Object { also_hidden: paths, ..object(&stored) };
            assert_eq!(object_attributes(&marked, &[]), expected);
            assert_eq!(object_attributes(&by_schema, &[]), expected);
        }
    }

    #[test]
    fn the_copy_that_terraform_data_makes_is_hidden_too() {
        let mut object = object(&json!({"input": "s", "output": "s", "id": "1"}));
        object.provider = r#"provider["terraform.io/builtin/terraform"]"#.parse().unwrap();
        object.sensitive = vec![path("input")];
        assert_eq!(
            object_attributes(&object, &[]),
            json!({"input": HIDDEN, "output": HIDDEN, "id": "1"})
        );
    }

    #[test]
    fn a_sensitive_output_is_hidden_whole() {
        let value = Value::tuple(["a".into()]);
        assert_eq!(output_value(&Output { value: value.clone(), sensitive: false }), json!(["a"]));
        assert_eq!(output_value(&Output { value, sensitive: true }), json!(HIDDEN));
    }
}
