//! `jsonencode` and `jsondecode`.

use std::fmt;

use serde::de::{Deserialize, Deserializer as _, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::limits::MAX_NESTING;
use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::lang::syntax::JsonEntries;
use crate::value::{self, Fields, Number, Refinement, Type, Value, normalized};

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

pub fn functions() -> Vec<Function> {
    let anything = Param::any("val").nullable().sees_unknown().sees_untyped();
    vec![
        Function::new("jsonencode", [anything], Type::String, |args| encode(args.value(0)?)),
        Function::generic("jsondecode", [Param::string("str")], type_by_prefix, |args| {
            decode(super::parsable(args.text(0)?)?)
        })
        .may_return_null(),
    ]
}

/// A wholly known value as Go writes JSON, which is safe inside HTML and JavaScript.
pub fn text(value: &Value) -> FunctionResult<String> {
    let plain = value::json::encode(value, &value.ty())?.to_string();
    let mut escaped = String::with_capacity(plain.len());
    for letter in plain.chars() {
        match letter {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                escaped += &format!("\\u{:04x}", u32::from(letter));
            }
            _ => escaped.push(letter),
        }
    }
    Ok(escaped)
}

fn encode(value: &Value) -> FunctionResult {
    if value.is_wholly_known() {
        return Ok(text(value)?.into());
    }
    let prefix = match value.ty() {
        _ if !value.range().not_null => "",
        Type::String => "\"",
        ty if ty.is_mapping() => "{",
        ty if ty.is_sequence() => "[",
        _ => "",
    };
    Ok(Value::refined(Type::String, Refinement { prefix: prefix.into(), ..Refinement::not_null() }))
}

/// The first character of a document that is not known yet can still tell its type.
fn type_by_prefix(args: &Args<'_>) -> FunctionResult<Type> {
    let document = args.value(0)?;
    if document.is_known() {
        return Ok(Type::Dynamic);
    }
    match document.range().prefix.trim_start().chars().next() {
        None | Some('{' | '[' | 'n') => Ok(Type::Dynamic),
        Some('"') => Ok(Type::String),
        Some('t' | 'f') => Ok(Type::Bool),
        Some('-' | '.' | '0'..='9') => Ok(Type::Number),
        Some(first) => Err(FunctionError::at(0, format!("no JSON starts with {first:?}"))),
    }
}

fn decode(document: &str) -> FunctionResult {
    let first = <&RawValue>::deserialize(&mut Deserializer::from_str(document)).map_err(invalid)?;
    let rest = document.trim_start_matches(BLANKS).get(first.get().len()..).unwrap_or_default();
    // OpenTofu stops reading at a stray closing bracket, and templates have come to rely on it.
    match rest.trim_start_matches(BLANKS).chars().next() {
        None | Some(']' | '}') => read(first, 0),
        Some(_) => Err(invalid("more text follows the value")),
    }
}

fn read(raw: &RawValue, depth: usize) -> FunctionResult {
    if depth > MAX_NESTING {
        return Err(invalid(format!("it nests deeper than the limit of {MAX_NESTING} levels"))
            .limit_if(true));
    }
    let text = raw.get();
    Ok(match text.as_bytes().first() {
        Some(b'n') => Value::NULL,
        Some(b't') => true.into(),
        Some(b'f') => false.into(),
        Some(b'"') => string(raw)?.into(),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            let items = items.into_iter().map(|item| read(item, depth + 1));
            Value::tuple(items.collect::<FunctionResult<Vec<_>>>()?)
        }
        Some(b'{') => {
            let mut fields = Fields::new();
            let JsonEntries(entries) = serde_json::from_str(text).map_err(invalid)?;
            for (key, item) in entries {
                let (key, item) = (normalized(&string(key)?), read(item, depth + 1)?);
                if fields.get(&key).is_some_and(|earlier| earlier.ty() != item.ty()) {
                    return Err(invalid(format!("the key {key:?} has values of two types")));
                }
                fields.insert(key, item);
            }
            Value::object(fields)
        }
        _ => Number::parse(text)?.into(),
    })
}

fn string(raw: &RawValue) -> FunctionResult<String> {
    Deserializer::from_str(raw.get()).deserialize_bytes(Text).map_err(invalid)
}

fn invalid(cause: impl fmt::Display) -> FunctionError {
    FunctionError::at(0, format!("this is not usable JSON: {cause}"))
}

/// A string in which half of a surrogate pair becomes one replacement character.
struct Text;

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        let pieces = bytes.utf8_chunks().flat_map(|chunk| {
            [chunk.valid(), if chunk.invalid().starts_with(&[0xed]) { "\u{fffd}" } else { "" }]
        });
        Ok(pieces.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_beyond_the_limit_is_refused_by_name() {
        let nested = |depth| decode(&format!("{}1{}", "[".repeat(depth), "]".repeat(depth)));
        assert!(nested(MAX_NESTING).is_ok());
        assert!(nested(10_000).unwrap_err().message.contains("limit of 200 levels"));
    }
}
