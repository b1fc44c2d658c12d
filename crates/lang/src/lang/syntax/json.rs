//! JSON syntax. serde_json checks the text, and its raw values tell where each part is.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{BYTE_ORDER_MARK, Input};
use crate::lang::ast::{Body, Expr, ExprKind, JsonString};
use crate::lang::body::body_of_entries;
use crate::lang::{Diagnostic, Source, Span};
use crate::value::{Number, Value};

/// How deep arrays and objects may nest.
pub const MAX_JSON_NESTING: usize = 100;

pub fn body(source: &Arc<Source>) -> Result<Body, Diagnostic> {
    let file = File(source);
    if source.text.starts_with(BYTE_ORDER_MARK) {
        return Err(Diagnostic::error("a JSON file cannot start with a byte order mark")
            .at(&Span::new(source, 0..0))
            .detail("save it as UTF-8 without one"));
    }
    let root = file.value(file.decode(&source.text)?, 0)?;
    let objects = match root.kind {
        ExprKind::Tuple(items) => items,
        _ => vec![root],
    };
    let mut entries = Vec::new();
    for object in objects {
        match object.kind {
            ExprKind::Object(more) => entries.extend(more),
            _ => return Err(object.error("the file must be a JSON object, or an array of them")),
        }
    }
    Ok(body_of_entries(entries))
}

/// Every `&str` that its methods take is a slice of the source's text.
struct File<'a>(&'a Arc<Source>);

impl<'a> File<'a> {
    fn value(&self, raw: &'a RawValue, depth: usize) -> Result<Expr, Diagnostic> {
        let text = raw.get();
        let start = self.offset(text);
        let span = Span::new(self.0, start..start + text.len());
        let kind = match text.bytes().next() {
            Some(b'[' | b'{') if depth == MAX_JSON_NESTING => {
                let summary = format!("JSON may nest at most {MAX_JSON_NESTING} levels deep");
                return Err(Diagnostic::error(summary).at(&Span::new(self.0, start..start + 1)));
            }
            Some(b'[') => {
                let items = self.decode::<Vec<&RawValue>>(text)?.into_iter();
                ExprKind::Tuple(
                    items.map(|item| self.value(item, depth + 1)).collect::<Result<_, _>>()?,
                )
            }
            Some(b'{') => {
                let mut entries = Vec::new();
                for (key, value) in self.decode::<JsonEntries>(text)?.0 {
                    entries.push((self.value(key, depth + 1)?, self.value(value, depth + 1)?));
                }
                ExprKind::Object(entries)
            }
            Some(b'"') => string(self.decode(text)?, &span),
            Some(b'n') => ExprKind::Literal(Value::NULL),
            Some(b't' | b'f') => ExprKind::Literal((text == "true").into()),
            _ => match Number::parse(text) {
                Ok(number) => ExprKind::Literal(number.into()),
                Err(error) => return Err(Diagnostic::error(error).at(&span)),
            },
        };
        Ok(Expr { kind, span })
    }

    fn offset(&self, part: &str) -> usize {
        part.as_ptr().addr() - self.0.text.as_ptr().addr()
    }

    /// The type always fits the text, so an error is one of syntax, and those quote nothing.
    fn decode<T: Deserialize<'a>>(&self, part: &'a str) -> Result<T, Diagnostic> {
        serde_json::from_str(part).map_err(|error| {
            let earlier_lines = part.split_inclusive('\n').take(error.line().saturating_sub(1));
            let end =
                self.offset(part) + earlier_lines.map(str::len).sum::<usize>() + error.column();
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            Diagnostic::error(format!("invalid JSON: {cause}"))
                .at(&Span::new(self.0, end.saturating_sub(1)..end))
        })
    }
}

fn string(text: String, span: &Span) -> ExprKind {
    let template = if text.contains("${") || text.contains("%{") {
        Input::in_json_string(&text, span).template()
    } else {
        let plain = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        Ok(Expr { kind: ExprKind::Literal(plain.into()), span: span.clone() })
    };
    let text = if text.is_ascii() { text } else { crate::value::normalized(&text).to_string() };
    ExprKind::JsonString(Box::new(JsonString { text, template }))
}

/// An object's entries in order, with repeated keys kept.
pub struct JsonEntries<'a>(pub Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for JsonEntries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for JsonEntries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
