//! From a record of drift to the goals of a patch.

use serde_json::Value as Json;

use super::drift::{DriftKind, DriftedAttribute, DriftedObject};
use crate::engine::MERGED;
use crate::engine::keep::{Goal, Obstacle, Refusal};
use crate::engine::plan::Plan;
use crate::lang::{HIDDEN, SecretSet, Source, names_credential, syntax};
use crate::module::addr::InstanceKey;
use crate::value::{Path, Step, Type, json};

const MIN_SECRET_LENGTH: usize = 8;

/// For an object that the plan has.
pub fn goals(
    plan: &Plan,
    object: &DriftedObject,
    secrets: &SecretSet,
) -> Result<Vec<Goal>, Box<Refusal>> {
    let refusal = |attribute: Option<&DriftedAttribute>, obstacle| {
        Box::new(Refusal {
            address: object.address.clone(),
            attribute: attribute.map(|it| it.path.clone()),
            obstacle,
        })
    };
    if object.kind == DriftKind::Deleted {
        return Err(refusal(None, Obstacle::Deleted));
    }
    let change = plan.change(&object.address.current()).filter(|it| !it.after.is_null());
    let kind = &change.ok_or_else(|| refusal(None, Obstacle::NotDeclared))?.kind;
    let mut goals = Vec::new();
    for attribute in &object.attributes {
        let DriftedAttribute { path, expected, actual } = attribute;
        let unreadable = || refusal(Some(attribute), Obstacle::Unreadable);
        // A manifest is written in one attribute, and read into another.
        let path =
            match path.strip_prefix("object").filter(|_| &*kind.name == "kubernetes_manifest") {
                Some(rest) => parse(&format!("manifest{rest}")),
                None => parse(path),
            };
        let path = path.ok_or_else(unreadable)?;
        let name = path.steps().first().and_then(Step::name).ok_or_else(unreadable)?;
        let is_argument =
            kind.block.attributes.get(name).is_none_or(|it| it.optional || it.required);
        if !is_argument || MERGED.iter().any(|(_, merged)| **merged == **name) {
            continue;
        }
        let key = path
            .steps()
            .last()
            .and_then(|it| if let Step::Key(key) = it { Some(&**key) } else { None });
        let text = actual.to_string();
        if text.contains(HIDDEN) || secrets.is_in(&text) || holds_secret(key, actual, expected) {
            return Err(refusal(Some(attribute), Obstacle::Secret));
        }
        let ty = path
            .steps()
            .iter()
            .try_fold(&kind.block.ty, |ty, step| ty.member(step))
            .unwrap_or(&Type::Dynamic);
        let [old, new] = [expected, actual].map(|it| json::infer(it).ok()?.convert(ty).ok());
        goals.push(Goal {
            path,
            old: old.ok_or_else(unreadable)?,
            new: new.ok_or_else(unreadable)?,
        });
    }
    if goals.is_empty() {
        Err(refusal(object.attributes.first(), Obstacle::NoArgument))
    } else {
        Ok(goals)
    }
}

/// Whether `new`, which a map has under `key`, seems to have a credential that `old` lacks. Nothing
/// has marked one that was typed into a console.
pub fn holds_secret(key: Option<&str>, new: &Json, old: &Json) -> bool {
    let is_credential =
        |name: &str| names_credential(&name.replace(['-', '.'], "_")) && !name.ends_with("_key");
    match new {
        Json::String(text)
            if text.len() < MIN_SECRET_LENGTH || old.to_string().contains(&new.to_string()) =>
        {
            false
        }
        Json::String(text) => match serde_json::from_str::<Json>(text)
            .ok()
            .filter(|it| it.is_object() || it.is_array())
        {
            Some(document) => {
                let old = old.as_str().and_then(|it| serde_json::from_str(it).ok());
                holds_secret(key, &document, &old.unwrap_or_default())
            }
            None => {
                key.is_some_and(is_credential) || text.contains("PRIVATE KEY") || has_password(text)
            }
        },
        Json::Array(items) => items.iter().any(|it| holds_secret(key, it, old)),
        Json::Object(fields) => fields.iter().any(|(name, it)| {
            // As in a container's environment.
            let own = fields.get("name").and_then(Json::as_str).filter(|_| name == "value");
            holds_secret(Some(own.unwrap_or(name)), it, old)
        }),
        _ => false,
    }
}

/// In a URL, or in a connection string such as `Server=db;Password=hunter2`.
fn has_password(text: &str) -> bool {
    let is_credential = |pair: &str| {
        pair.split_once('=').is_some_and(|(name, value)| {
            let name = name.trim().to_ascii_lowercase();
            !value.is_empty()
                && (names_credential(&name) || matches!(&*name, "pwd" | "sig" | "accountkey"))
        })
    };
    let mut authorities = text.split("://").skip(1).filter_map(|it| it.split(['/', ' ']).next());
    authorities.any(|it| it.split_once('@').is_some_and(|(login, _)| login.contains(':')))
        || text.split([';', '&', '?', ' ']).any(is_credential)
}

/// Reads what [`Path`] prints.
pub(super) fn parse(text: &str) -> Option<Path> {
    let expr = syntax::expression(&Source::new("", text.replace("${", "$${").replace("%{", "%%{")))
        .ok()?;
    let traversal = expr.traversal()?;
    let step = |at| match traversal.attr(at) {
        Some(name) => Some(Step::Attr(name.clone())),
        None => Some(match InstanceKey::from_value(&traversal.literal_index(at)?)? {
            InstanceKey::Index(index) => Step::Index(index),
            InstanceKey::Name(name) => Step::Key(name),
        }),
    };
    [Some(Step::Attr(traversal.root.clone()))]
        .into_iter()
        .chain((0..traversal.steps.len()).map(step))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_credential_is_known_by_its_name_or_its_form() {
        for (key, new, expected) in [
            (Some("DB_PASSWORD"), json!("long enough"), true),
            (Some("api-token"), json!("long enough"), true),
            (Some("DB_PASSWORD"), json!("in Git already"), false),
            (None, json!([{ "name": "API_KEY", "value": "long enough" }]), true),
            (None, json!(r#"{"password": "long enough"}"#), true),
            (None, json!("postgres://app:secret@db/app"), true),
            (None, json!("Server=db;Password=s3cr3tPw"), true),
            (None, json!("Server=db;Pooling=true"), false),
            (None, json!("https://example.com/a:b@c"), false),
            (None, json!([{ "hash_key": "customer_id" }]), false),
        ] {
            assert_eq!(holds_secret(key, &new, &json!(["in Git already"])), expected, "{new}");
        }
    }
}
