//! Adding and removing arguments and blocks. A block is named by its header, and all give `None` in JSON.

use super::members::{add_lines, aligned_after, ends_on_own_line, remove_member, whole_lines};
use super::render::source_text;
use super::{TextEdit, indentation, is_json, line_start, next_line_start};
use crate::lang::ast::{Attribute, Block, Body};
use crate::lang::{Span, syntax};
use crate::value::Value;

pub fn add_argument(header: &Span, name: &str, value: &Value) -> Option<TextEdit> {
    add_expression(header, name, &source_text(value))
}

/// An argument whose value is given as source text.
pub fn add_expression(header: &Span, name: &str, value: &str) -> Option<TextEdit> {
    let block = content_of(block_at(header)?)?;
    let last = block.body.attributes.last().filter(|_| ends_on_own_line(&block.span));
    let lines = argument_after(last, name, value);
    Some(match last {
        Some(Attribute { name, value, .. }) => {
            let at = next_line_start(&header.source().text, value.span.range().end);
            TextEdit::at(header, at..at, whole_lines(&lines, indentation(&name.span)))
        }
        None => add_at_end(&block, &lines),
    })
}

/// At the end of a `.tfvars` file, in which `file` is any place.
pub fn add_variable(file: &Span, name: &str, value: &Value) -> Option<TextEdit> {
    let (body, text) = (body_of(file)?, &file.source().text);
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let lines = argument_after(body.attributes.last(), name, &source_text(value));
    Some(TextEdit::at(file, text.len()..text.len(), format!("{gap}{lines}\n")))
}

/// After the block `sibling`, or else at the end of `parent`.
pub fn add_blocks(parent: &Span, sibling: Option<&Span>, blocks: &str) -> Option<TextEdit> {
    let Some(sibling) = sibling else {
        return Some(add_at_end(&content_of(block_at(parent)?)?, &format!("\n{blocks}")));
    };
    let at = next_line_start(&sibling.source().text, block_at(sibling)?.span.range().end);
    Some(TextEdit::at(sibling, at..at, whole_lines(&format!("\n{blocks}"), indentation(sibling))))
}

/// `value` is the argument's.
pub fn remove_argument(header: &Span, value: &Span) -> Option<TextEdit> {
    let block = content_of(block_at(header)?)?;
    let argument = block.body.attributes.iter().find(|it| it.value.span == *value)?;
    Some(remove_member(&argument.name.span.to(value)))
}

/// An empty line before it goes too.
pub fn remove_block(header: &Span) -> Option<TextEdit> {
    let (range, text) =
        (remove_member(&block_at(header)?.span).span.range(), &header.source().text);
    let above = line_start(text, range.start.saturating_sub(1));
    let start = if text[above..range.start].trim().is_empty() { above } else { range.start };
    Some(TextEdit::at(header, start..range.end, ""))
}

fn argument_after(last: Option<&Attribute>, name: &str, value: &str) -> String {
    aligned_after(last.map(|it| (&it.name.span, &it.value.span)), vec![(name.into(), value.into())])
}

/// A block on one line is given several.
fn add_at_end(block: &Block, lines: &str) -> TextEdit {
    let span = &block.span;
    if ends_on_own_line(span) {
        return add_lines(span, None, lines);
    }
    let (text, header, end) = (&span.source().text, block.header().range().end, span.range().end);
    let own = text[header..end - 1].trim().trim_start_matches('{').trim();
    let (lines, indent) = (format!("{own}\n\n{}", lines.trim()), indentation(span));
    let lines = whole_lines(lines.trim(), &format!("{indent}  "));
    TextEdit::at(span, header..end, format!(" {{\n{lines}{indent}}}"))
}

fn body_of(file: &Span) -> Option<Body> {
    if is_json(file) { None } else { syntax::native_body(file.source()).ok() }
}

fn block_at(header: &Span) -> Option<Block> {
    let mut body = body_of(header)?;
    loop {
        let block = body.blocks.into_iter().find(|it| it.span.contains(header))?;
        if block.span.range().start == header.range().start {
            return Some(block);
        }
        body = block.body;
    }
}

fn content_of(block: Block) -> Option<Block> {
    match &*block.kind.name {
        "dynamic" => block.body.blocks.into_iter().find(|it| &*it.kind.name == "content"),
        _ => Some(block),
    }
}
