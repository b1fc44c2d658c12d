//! Adding to and removing from what is written out in brackets or braces, in native syntax.

use super::render::{arguments, indented, key, source_text};
use super::{TextEdit, indentation, line_start, next_line_start, starts_line};
use crate::lang::Span;
use crate::lang::ast::Expr;
use crate::value::{Name, Value};

pub fn add_items(tuple: &Span, items: &[Expr], new: &[&Value]) -> Vec<TextEdit> {
    let texts = Vec::from_iter(new.iter().map(|it| source_text(it)));
    let last = items.last().map(|it| &it.span);
    if !ends_on_own_line(tuple) {
        return vec![add_inline(tuple, last, &texts.join(", "), "")];
    }
    let comma = last
        .filter(|it| !has_comma(it))
        .map(|it| TextEdit::at(it, it.range().end..it.range().end, ","));
    comma.into_iter().chain([add_lines(tuple, last, &(texts.join(",\n") + ","))]).collect()
}

pub fn add_entries(
    object: &Span,
    entries: &[(Expr, Expr)],
    new: &[(&Name, &Value)],
) -> Vec<TextEdit> {
    let last = entries.last().map(|(key, value)| key.span.to(&value.span));
    let comma =
        if ends_on_own_line(object) && last.as_ref().is_some_and(has_comma) { "," } else { "" };
    let new = Vec::from_iter(new.iter().map(|(name, it)| (key(name), source_text(it) + comma)));
    vec![if ends_on_own_line(object) {
        add_lines(
            object,
            last.as_ref(),
            &aligned_after(entries.last().map(|it| (&it.0.span, &it.1.span)), new),
        )
    } else {
        let texts = Vec::from_iter(new.iter().map(|(name, text)| format!("{name} = {text}")));
        add_inline(object, last.as_ref(), &texts.join(", "), " ")
    }]
}

pub fn insert_before(item: &Span, value: &Value) -> TextEdit {
    let (text, start, indent) = (&item.source().text, item.range().start, indentation(item));
    let gap = if starts_line(text, start) { format!("\n{indent}") } else { " ".into() };
    TextEdit::at(item, start..start, format!("{},{gap}", indented(&source_text(value), indent)))
}

/// One that has lines of its own takes those along, with the comment at their end.
pub fn remove_member(member: &Span) -> TextEdit {
    let (text, range) = (&member.source().text, member.range());
    let line_end = next_line_start(text, range.end);
    let rest = text[range.end..line_end].trim_start_matches([' ', '\t', ',']);
    let ends_line = rest.trim().is_empty() || rest.starts_with('#') || rest.starts_with("//");
    let range = if starts_line(text, range.start) && ends_line {
        line_start(text, range.start)..line_end
    } else if has_comma(member) {
        range.start..line_end - rest.len()
    } else {
        text[..range.start].trim_end_matches([' ', ',']).len()..range.end
    };
    TextEdit::at(member, range, "")
}

/// Lines for `new` after the argument with this name and value. They are aligned with it, or else
/// begin a group of their own, so that `tofu fmt` has nothing to change.
pub(super) fn aligned_after(
    last: Option<(&Span, &Span)>,
    mut new: Vec<(String, String)>,
) -> String {
    let mut gap = "";
    if let Some((name, value)) = last.filter(|(_, value)| !value.text().contains('\n'))
        && let Some((first, _)) = new.first_mut().filter(|(_, text)| !text.contains('\n'))
    {
        let before_value = &name.source().text[name.range().start..value.range().start];
        let width = before_value.trim_end().chars().count().saturating_sub(2);
        gap = if first.chars().count() > width { "\n" } else { "" };
        *first = format!("{first:width$}");
    }
    format!("{gap}{}", arguments(new))
}

fn has_comma(member: &Span) -> bool {
    member.source().text[member.range().end..].trim_start_matches([' ', '\t']).starts_with(',')
}

pub(super) fn ends_on_own_line(container: &Span) -> bool {
    starts_line(&container.source().text, container.range().end - 1)
}

/// Before the line of its closing bracket.
pub(super) fn add_lines(container: &Span, last: Option<&Span>, lines: &str) -> TextEdit {
    let (text, closing) = (&container.source().text, container.range().end - 1);
    let at = line_start(text, closing);
    let indent =
        last.map_or_else(|| format!("{}  ", &text[at..closing]), |it| indentation(it).into());
    TextEdit::at(container, at..at, whole_lines(lines, &indent))
}

pub(super) fn whole_lines(lines: &str, indent: &str) -> String {
    indented(&format!("\n{lines}\n"), indent)[1..].to_owned()
}

fn add_inline(container: &Span, last: Option<&Span>, members: &str, padding: &str) -> TextEdit {
    let (members, range) = (indented(members, indentation(container)), container.range());
    match last.map(|it| it.range().end) {
        Some(end) => TextEdit::at(container, end..end, format!(", {members}")),
        None => TextEdit::at(
            container,
            range.start + 1..range.start + 1,
            format!("{padding}{members}{padding}"),
        ),
    }
}
