//! Values as source text, laid out as `tofu fmt` would.

use super::{TextEdit, indentation, is_json};
use crate::lang::ast::{Expr, TemplatePart};
use crate::lang::quoted;
use crate::lang::syntax::is_identifier;
use crate::value::{Data, Value, json};

const MAX_INLINE_LENGTH: usize = 80;

/// An object leaves out what is null in it.
pub fn source_text(value: &Value) -> String {
    match value.data() {
        Data::Null(_) | Data::Unknown(..) => "null".into(),
        Data::Bool(truth) => truth.to_string(),
        Data::Number(number) => number.to_string(),
        Data::String(text) => quoted(text),
        Data::List(items) | Data::Set(items) | Data::Tuple(items) => {
            let items = Vec::from_iter(items.iter().map(source_text));
            match items.join(", ") {
                line if line.len() <= MAX_INLINE_LENGTH && !line.contains('\n') => {
                    format!("[{line}]")
                }
                _ => format!("[\n  {},\n]", indented(&items.join(",\n"), "  ")),
            }
        }
        Data::Map(fields) | Data::Object(fields) => {
            let set = fields.iter().filter(|(_, it)| !it.is_null());
            match arguments(set.map(|(name, it)| (key(name), source_text(it))).collect()) {
                lines if lines.is_empty() => "{}".into(),
                line if !line.contains('\n') => format!("{{ {line} }}"),
                lines => format!("{{\n  {}\n}}", indented(&lines, "  ")),
            }
        }
    }
}

/// A line for each name and text, with the `=` of neighbours under each other.
pub fn arguments(all: Vec<(String, String)>) -> String {
    let mut lines = Vec::new();
    for group in all.chunk_by(|a, b| !a.1.contains('\n') && !b.1.contains('\n')) {
        let width = group.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
        lines.extend(group.iter().map(|(name, text)| format!("{name:width$} = {text}")));
    }
    lines.join("\n")
}

/// The first line stays as it is.
pub fn indented(text: &str, indent: &str) -> String {
    let line = |(at, line): (usize, &str)| match at == 0 || line.is_empty() {
        true => line.to_owned(),
        false => format!("{indent}{line}"),
    };
    Vec::from_iter(text.split('\n').enumerate().map(line)).join("\n")
}

pub(super) fn key(name: &str) -> String {
    let is_keyword = matches!(name, "for" | "null" | "true" | "false");
    if is_identifier(name) && !is_keyword { name.into() } else { quoted(name) }
}

/// `None` for what a JSON file could take for a template.
pub fn replace(expr: &Expr, value: &Value) -> Option<TextEdit> {
    let span = &expr.span;
    let text = if is_json(span) {
        let text = json::encode(value, &value.ty()).ok()?.to_string();
        Some(text).filter(|it| !it.contains("${") && !it.contains("%{"))?
    } else {
        let as_heredoc = value.as_str().and_then(|text| heredoc(span.text(), text));
        as_heredoc.unwrap_or_else(|| indented(&source_text(value), indentation(span)))
    };
    Some(TextEdit::new(span, text))
}

/// `text` in the place of the heredoc `old`. A JSON document gets lines, if it has none.
fn heredoc(old: &str, text: &str) -> Option<String> {
    let lines = Vec::from_iter(old.strip_prefix("<<")?.lines());
    let [opening, first, .., closing] = lines[..] else { return None };
    let text = match text.strip_suffix('\n') {
        Some(text) => text.to_owned(),
        None if first.trim_start().starts_with('{') => {
            format!("{:#}", serde_json::from_str::<serde_json::Value>(text).ok()?)
        }
        None => return None,
    };
    if text.contains('\r') || text.lines().any(|line| line.trim() == closing.trim()) {
        return None;
    }
    let indent = if opening.starts_with('-') {
        &first[..first.len() - first.trim_start().len()]
    } else {
        ""
    };
    let body = indented(&format!("\n{}", text.replace("${", "$${").replace("%{", "%%{")), indent);
    Some(format!("<<{opening}{body}\n{closing}"))
}

/// In quotes. `None` if it has a directive.
pub fn template_text(parts: &[TemplatePart]) -> Option<String> {
    let part = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => Some(quoted(text)).map(|it| it[1..it.len() - 1].to_owned()),
        TemplatePart::Interpolation(expr) => Some(format!("${{{}}}", expr.span.text())),
        _ => None,
    };
    Some(format!("\"{}\"", parts.iter().map(part).collect::<Option<String>>()?))
}
