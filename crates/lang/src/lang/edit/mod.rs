//! Changes to source text that leave all else as it is, comments and layout included.

mod blocks;
mod members;
mod render;

use std::ops::Range;
use std::sync::Arc;

pub use self::blocks::{
    add_argument, add_blocks, add_expression, add_variable, remove_argument, remove_block,
};
pub use self::members::{add_entries, add_items, insert_before, remove_member};
pub use self::render::{arguments, indented, replace, source_text, template_text};
use super::{Source, Span};

/// Its lines end in LF, whatever the file's do.
#[derive(Clone, PartialEq)]
pub struct TextEdit {
    pub span: Span,
    pub text: String,
}

impl TextEdit {
    pub fn new(span: &Span, text: impl Into<String>) -> Self {
        Self { span: span.clone(), text: text.into() }
    }

    /// `near` is any place in the same file.
    fn at(near: &Span, range: Range<usize>, text: impl Into<String>) -> Self {
        Self { span: Span::new(near.source(), range), text: text.into() }
    }
}

/// The new text of each file. `None` if two edits contradict each other.
pub fn apply(edits: &[TextEdit]) -> Option<Vec<(Arc<Source>, String)>> {
    let mut edits = Vec::from_iter(edits);
    edits.sort_by_key(|it| (&it.span.source().name, it.span.range().start, it.span.range().end));
    edits.dedup();
    let edited = |own: &[&TextEdit]| {
        let source = own[0].span.source();
        let ending = if source.text.contains("\r\n") { "\r\n" } else { "\n" };
        let (mut text, mut done) = (String::new(), 0);
        for TextEdit { span, text: new } in own {
            let Range { start, end } = span.range();
            // Two removals may both take the comma between them.
            if start < done && !new.is_empty() {
                return None;
            }
            text += &source.text[done..start.max(done)];
            text += &new.replace("\r\n", "\n").replace('\n', ending);
            done = end.max(done);
        }
        Some((Arc::clone(source), text + &source.text[done..]))
    };
    edits.chunk_by(|a, b| a.span.source().name == b.span.source().name).map(edited).collect()
}

pub fn is_json(span: &Span) -> bool {
    span.source().name.ends_with(".json")
}

/// That of the line on which `span` starts.
pub fn indentation(span: &Span) -> &str {
    let line = span.lines();
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
}

fn next_line_start(text: &str, offset: usize) -> usize {
    text[offset..].find('\n').map_or(text.len(), |at| offset + at + 1)
}

fn starts_line(text: &str, offset: usize) -> bool {
    text[line_start(text, offset)..offset].trim().is_empty()
}
