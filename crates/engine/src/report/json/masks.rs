//! Masks: JSON in the shape of a value, with `true` where it is unknown or sensitive.

use serde_json::{Value as Json, json};

use crate::value::{Data, Value};

pub fn unknown(value: &Value) -> Json {
    if value.is_known() { of_members(value, unknown) } else { Json::Bool(true) }
}

pub fn sensitive(value: &Value) -> Json {
    match value.data() {
        _ if value.marks().is_sensitive() => Json::Bool(true),
        Data::Unknown(ty, _) if ty.is_sequence() => json!([]),
        Data::Unknown(ty, _) if ty.is_mapping() => json!({}),
        _ => of_members(value, sensitive),
    }
}

/// A sequence has an entry for each element. A mapping leaves out those that are `false`.
fn of_members(value: &Value, mask: fn(&Value) -> Json) -> Json {
    if let Some(items) = value.items() {
        items.iter().map(mask).collect()
    } else if let Some(fields) = value.fields() {
        let masks = fields.iter().map(|(name, field)| (&**name, mask(field)));
        masks.filter(|(_, mask)| *mask != Json::Bool(false)).collect()
    } else {
        Json::Bool(false)
    }
}
