//! Comparing what is configured with what a provider reads, and changing a value at a place.

use serde_json::Value as Json;

use crate::value::{Data, Step, Type, Value};

/// Providers give such a value for an argument that was never set.
pub fn is_blank(value: &Value) -> bool {
    match value.data() {
        Data::Null(_) | Data::Bool(false) => true,
        Data::Number(number) => number.is_zero(),
        Data::String(text) => text.is_empty(),
        Data::Unknown(..) | Data::Bool(true) => false,
        _ => value.children().next().is_none(),
    }
}

/// Whether a provider might make `wanted` of `config`. Only its plan can tell for sure.
pub fn satisfies(config: &Value, wanted: &Value) -> bool {
    if config.is_null() || wanted.is_null() {
        return is_blank(config) && is_blank(wanted);
    }
    if let (Some(own), Some(other)) = (config.items(), wanted.items()) {
        let is_set = [config, wanted].iter().any(|it| matches!(it.data(), Data::Set(_)));
        return own.len() == other.len()
            && match is_set {
                true => other.iter().all(|wanted| own.iter().any(|it| satisfies(it, wanted))),
                false => own.iter().zip(other).all(|(it, wanted)| satisfies(it, wanted)),
            };
    }
    if let (Some(own), Some(other)) = (config.fields(), wanted.fields()) {
        let is_left_to_provider = |it: &Value| {
            matches!(config.data(), Data::Object(_)) && (it.is_null() || !it.is_known())
        };
        let fits = |(name, it)| {
            is_left_to_provider(it) || satisfies(it, other.get(name).unwrap_or(&Value::NULL))
        };
        return own.iter().all(fits)
            && other.iter().all(|(name, it)| own.contains_key(name) || it.is_null());
    }
    let [own, other] = [config, wanted].map(|it| it.unmarked().convert(&Type::String).ok());
    let texts = own.as_ref().and_then(Value::as_str).zip(other.as_ref().and_then(Value::as_str));
    texts.is_some_and(|(own, other)| {
        own == other || document(own).is_some_and(|it| Some(it) == document(other))
    })
}

/// The object or list that `text` holds as JSON.
pub fn document(text: &str) -> Option<Json> {
    serde_json::from_str(text).ok().filter(|it: &Json| it.is_object() || it.is_array())
}

/// `whole` with `new` at `path`, or without that member. `None` if there is no such place.
pub fn changed(whole: &Value, path: &[Step], new: Option<&Value>) -> Option<Value> {
    let Some((step, rest)) = path.split_first() else { return new.cloned() };
    let member = match (rest, new) {
        ([], None) => None,
        _ => Some(changed(whole.child(step).unwrap_or(&Value::NULL), rest, new)?),
    };
    Some(match step {
        Step::Attr(name) | Step::Key(name) => {
            let mut fields =
                whole.fields().cloned().or_else(|| whole.is_null().then(Default::default))?;
            fields.remove(name);
            Value::object(fields.into_iter().chain(member.map(|it| (name.clone(), it))))
        }
        Step::Index(index) => {
            let items = whole.items()?;
            let (before, after) =
                (items.get(..*index)?, items.get(index + 1..).unwrap_or_default());
            Value::tuple(before.iter().cloned().chain(member).chain(after.iter().cloned()))
        }
    })
}
