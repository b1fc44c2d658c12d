//! Stored attributes on their way to a provider's upgrade call.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value as Json;

use super::ResourceType;
use crate::lang::Diagnostic;
use crate::state::Attributes;
use crate::value::Type;

/// Providers drop attributes without raising their schema's version, and some then refuse the old
/// JSON, so those attributes are taken out first.
pub fn for_upgrade<'a>(
    kind: &ResourceType,
    version: u64,
    stored: &'a Attributes,
) -> Result<Cow<'a, Attributes>, Diagnostic> {
    if version > kind.version {
        let advice = format!(
            "it is stored with schema version {version} of `{}`, and this provider has version {}: \
             use a newer provider",
            kind.name, kind.version
        );
        return Err(Diagnostic::error("a newer provider wrote this object").detail(advice));
    }
    if let Attributes::Json(text) = stored
        && version == kind.version
    {
        let mut json = serde_json::from_str(text).map_err(unreadable)?;
        if prune(&mut json, &kind.block.ty) {
            return Ok(Cow::Owned(Attributes::Json(json.to_string())));
        }
    }
    Ok(Cow::Borrowed(stored))
}

pub fn unreadable(cause: impl fmt::Display) -> Diagnostic {
    Diagnostic::error("the stored object cannot be read").detail(cause)
}

/// Says whether it took anything out.
pub fn prune(json: &mut Json, ty: &Type) -> bool {
    let mut pruned = false;
    match (json, ty) {
        (Json::Array(items), Type::List(element) | Type::Set(element)) => {
            items.iter_mut().for_each(|item| pruned |= prune(item, element));
        }
        (Json::Object(fields), Type::Map(element)) => {
            fields.values_mut().for_each(|item| pruned |= prune(item, element));
        }
        (Json::Object(fields), Type::Object(_)) => fields.retain(|name, field| {
            let expected = ty.attribute(name);
            pruned |= expected.is_none_or(|ty| prune(field, ty));
            expected.is_some()
        }),
        _ => {}
    }
    pruned
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::addr::Mode;
    use crate::provider::{Attribute, Block};

    #[test]
    fn only_the_current_schema_version_loses_attributes_and_a_newer_one_is_refused() {
        let rules = Type::list(Type::object([("port", Type::Number)]));
        let block = Block::of([("rules", Attribute::optional(rules))]);
        let kind = ResourceType::new(Mode::Managed, "a_b", 1, block);
        let stored = Attributes::Json(r#"{"old":1,"rules":[{"old":2,"port":80}]}"#.into());
        let pruned = Attributes::Json(r#"{"rules":[{"port":80}]}"#.into());
        assert!(*for_upgrade(&kind, 0, &stored).unwrap() == stored);
        assert!(*for_upgrade(&kind, 1, &stored).unwrap() == pruned);
        assert!(for_upgrade(&kind, 2, &stored).err().unwrap().summary.contains("newer provider"));
    }
}
