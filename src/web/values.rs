//! Values as text, alone and side by side.

use std::ops::Range;

use maud::{Markup, html};
use serde_json::Value as Json;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices, group_diff_ops};

use super::parts::visible;
use crate::lang::HIDDEN;

/// The longest text of one value that a page holds.
const MAX_BYTES: usize = 20_000;
/// Two lines up to this long are compared at a glance.
const SHORT: usize = 60;
const LINES_OF_CONTEXT: usize = 2;
const BYTES_OF_CONTEXT: usize = 80;
/// Aligning takes time that grows with the square of this.
pub const MAX_LINES_TO_ALIGN: usize = 2000;

pub fn value(value: &Json) -> Markup {
    match value {
        Json::String(text) if text == HIDDEN => html! { span.quiet { (text) } },
        _ => html! { pre.value { (bounded(&decoded(value).unwrap_or_else(|| literal(value)))) } },
    }
}

/// The stretches in which two long values differ, with the differences marked. `None` if they are
/// better shown whole.
pub fn differences(sides: [&Json; 2]) -> Option<Vec<[Markup; 2]>> {
    if sides.iter().any(|side| side.is_null() || *side == HIDDEN) {
        return None;
    }
    let texts = texts(sides);
    if texts[0] == texts[1] || texts.iter().all(|it| it.len() <= SHORT && !it.contains('\n')) {
        return None;
    }
    let [old, new] = texts.each_ref().map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let stretches = group_diff_ops(align(&old, &new), LINES_OF_CONTEXT);
    let both = |steps: Vec<DiffOp>| {
        let old_side =
            steps.iter().map(|it| (it.tag(), &old[it.old_range()], &new[it.new_range()]));
        let new_side = old_side.clone().map(|(tag, old, new)| (tag, new, old));
        [side(old_side), side(new_side)]
    };
    Some(stretches.into_iter().map(both).collect())
}

/// In a form that can be compared line by line.
pub fn texts(sides: [&Json; 2]) -> [String; 2] {
    // Decoding loses spaces and the order of keys, which may be all that differs.
    match sides.map(decoded) {
        [Some(old), Some(new)] if old != new => [old, new],
        _ => sides.map(literal),
    }
}

fn align(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    if old.len().max(new.len()) <= MAX_LINES_TO_ALIGN {
        return capture_diff_slices(Algorithm::Myers, old, new);
    }
    let (start, end) = alike_at_the_ends(old, new);
    let (old_len, new_len) = (old.len() - start - end, new.len() - start - end);
    vec![
        DiffOp::Equal { old_index: 0, new_index: 0, len: start },
        DiffOp::Replace { old_index: start, old_len, new_index: start, new_len },
        DiffOp::Equal { old_index: start + old_len, new_index: start + new_len, len: end },
    ]
}

/// How many items both start with, and how many of the rest both end with.
fn alike_at_the_ends<T: PartialEq>(a: &[T], b: &[T]) -> (usize, usize) {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let ends = a[start..].iter().rev().zip(b[start..].iter().rev());
    (start, ends.take_while(|(a, b)| a == b).count())
}

/// Each step has its own lines, and those of the other side.
fn side<'a>(steps: impl Iterator<Item = (DiffTag, &'a [&'a str], &'a [&'a str])>) -> Markup {
    html! {
        pre.value {
            @for (tag, own, other) in steps {
                @match (tag, own, other) {
                    (DiffTag::Equal, ..) => (bounded(&own.concat())),
                    (_, [], _) => {}
                    (_, [own], [other]) => (within_a_line(own, other)),
                    _ => mark { (bounded(&own.concat())) },
                }
            }
        }
    }
}

fn within_a_line(line: &str, other: &str) -> Markup {
    let (start, end) = alike_at_the_ends(line.as_bytes(), other.as_bytes());
    let Range { start, end } =
        line.floor_char_boundary(start)..line.ceil_char_boundary(line.len() - end);
    let from = line.floor_char_boundary(start.saturating_sub(BYTES_OF_CONTEXT));
    let to = line.ceil_char_boundary(end + BYTES_OF_CONTEXT);
    html! {
        @if from > 0 { "…" }
        (visible(&line[from..start])) mark { (bounded(&line[start..end])) } (visible(&line[end..to]))
        @if to < line.len() { "…\n" }
    }
}

/// A string keeps its quotes, so that `"1"` differs from `1` and a last line break shows.
fn literal(value: &Json) -> String {
    match value {
        Json::String(text) if text.trim_end().contains('\n') => format!("\"{text}\""),
        other => format!("{other:#}"),
    }
}

/// A string that holds a JSON document, such as a policy.
fn decoded(value: &Json) -> Option<String> {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']))?;
    Some(format!("jsonencode({:#})", serde_json::from_str::<Json>(text).ok()?))
}

fn bounded(text: &str) -> Markup {
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_BYTES));
    html! {
        (visible(shown))
        @if !rest.is_empty() { span.quiet { " … " (rest.len()) " more bytes, which the API gives\n" } }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text(markup: Markup) -> String {
        let inner = markup.into_string().replace("<pre class=\"value\">", "").replace("</pre>", "");
        inner.replace("&quot;", "'").replace("<mark>", "«").replace("</mark>", "»")
    }

    fn compare(old: impl Into<Json>, new: impl Into<Json>) -> Vec<[String; 2]> {
        let stretches = differences([&old.into(), &new.into()]).unwrap_or_default();
        stretches.into_iter().map(|sides| sides.map(text)).collect()
    }

    #[test]
    fn line_endings_show() {
        let shown = ["a\nb", "a\nb\n", "a\r\nb\r\n"].map(|it| text(value(&json!(it))));
        assert_eq!(shown, ["'a\nb'", "'a\nb\n'", "'a\\r\nb\\r\n'"]);
        assert_eq!(compare("a\nb", "a\r\nb"), [["'a«»\nb'", "'a«\\r»\nb'"]]);
    }

    #[test]
    fn only_the_changes_of_a_document_are_shown_with_their_neighbours() {
        for length in [20, MAX_LINES_TO_ALIGN] {
            let document = |at: usize| {
                Json::from_iter((0..length).map(|n| if n == at { 77 } else { n })).to_string()
            };
            let sides = ["«9»", "«77»"].map(|it| format!("  7,\n  8,\n  {it},\n  10,\n  11,\n"));
            assert_eq!(compare(document(length), document(9)), [sides]);
        }
        assert_eq!(compare("[0,1,2,3,4,5,6,7,8]", "[9,1,2,3,4,5,6,7,9]").len(), 2);
    }

    #[test]
    fn a_long_line_is_cut_down_to_its_difference_between_whole_characters() {
        let [old, new] = ["é", "è"].map(|it| format!("{0}{it}{0}", "ü".repeat(50)));
        let sides = ["é", "è"].map(|it| format!("…{0}«{it}»{0}…\n", "ü".repeat(40)));
        assert_eq!(compare(old, new), [sides]);
    }

    #[test]
    fn documents_that_differ_only_in_spaces_are_compared_as_text() {
        let [old, new] = ["", " "].map(|gap| format!("[{gap}\"{}\"]", "a".repeat(SHORT)));
        assert!(compare(old, new)[0][1].starts_with("'[« »"));
    }

    #[test]
    fn short_absent_and_hidden_values_are_shown_whole() {
        for other in [json!(1), Json::Null, json!(HIDDEN)] {
            let own = if other == 1 { json!(2) } else { json!("a\nb") };
            assert!(differences([&own, &other]).is_none(), "{other}");
        }
    }
}
