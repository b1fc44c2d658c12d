//! Telling whether two records stand for the same remote object.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Attributes, Object};

/// What names an object among those of its resource type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteId {
    id: String,
    /// Tells apart objects of one id in different accounts, projects or regions.
    full_name: Option<String>,
}

impl RemoteId {
    /// For an id as a person gave it, before any provider has read the object.
    pub fn given(id: &str) -> Self {
        Self { id: id.to_owned(), full_name: None }
    }

    /// False only if something shows that they differ.
    pub fn may_be(&self, other: &Self) -> bool {
        let full_names = self.full_name.as_ref().zip(other.full_name.as_ref());
        self.id == other.id && full_names.is_none_or(|(own, other)| own == other)
    }
}

impl Object {
    /// `None` for an object that has no id, identity or name.
    pub fn remote_id(&self) -> Option<RemoteId> {
        let attributes: Json = match &self.attributes {
            Attributes::Json(text) => serde_json::from_str(text).ok()?,
            Attributes::Flat(flat) => serde_json::json!(flat),
        };
        let text =
            |name| attributes.get(name)?.as_str().filter(|it| !it.is_empty()).map(Into::into);
        let identity =
            || self.other.get("identity").filter(|it| !it.is_null()).map(Json::to_string);
        Some(RemoteId {
            id: text("id").or_else(identity).or_else(|| text("name"))?,
            full_name: text("arn").or_else(|| text("self_link")),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_with_one_id_are_the_same_unless_their_full_names_differ() {
        let id = |attributes: &Json| {
            let blank = Object::blank(&r#"provider["a.b/c/d"]"#.parse().unwrap());
            Object { attributes: Attributes::Json(attributes.to_string()), ..blank }.remote_id()
        };
        let cases = [
            (json!({"id": "a", "name": "x"}), json!({"id": "a", "name": "y"}), true),
            (json!({"id": "a", "name": "x"}), json!({"id": "b", "name": "x"}), false),
            (json!({"id": "a", "arn": "1"}), json!({"id": "a", "arn": "2"}), false),
            (json!({"id": "a", "arn": "1"}), json!({"id": "a", "arn": null}), true),
            (json!({"name": "x"}), json!({"id": "", "name": "x"}), true),
        ];
        for (one, other, same) in cases {
            assert_eq!(id(&one).unwrap().may_be(&id(&other).unwrap()), same, "{one} {other}");
        }
        assert_eq!(id(&json!({"size": 1})), None);
    }
}
