//! Text to syntax tree. Nothing outside this folder knows of the parser crate.
//!
//! Native syntax takes three steps. hcl-rs refuses some valid text and silently misreads some, so
//! `scan` first checks the text and makes a plainer copy with the same byte offsets. The crate
//! parses that copy, and `lower` turns its tree into ours, taking every literal from the original.

mod json;
mod lower;
mod scan;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use super::ast::{Body, Expr};
use super::{Diagnostic, Source, Span};
pub use json::JsonEntries;
use lower::Lowering;
use scan::Scanner;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A file in native syntax.
pub fn native_body(source: &Arc<Source>) -> Result<Body, Diagnostic> {
    let input = Input::whole(source);
    let (body, notes) = Scanner::new(input).whole_body()?;
    Lowering::new(input, notes).body(&body)
}

/// A file in JSON syntax.
pub fn json_body(source: &Arc<Source>) -> Result<Body, Diagnostic> {
    json::body(source)
}

/// One expression in native syntax, such as the value of a `--var` flag.
pub fn expression(source: &Arc<Source>) -> Result<Expr, Diagnostic> {
    Input::whole(source).expression()
}

/// Text that is a template from its first byte to its last.
pub fn template(source: &Arc<Source>) -> Result<Expr, Diagnostic> {
    Input::whole(source).template()
}

/// An expression in native syntax that was written inside the JSON string at `place`.
pub fn embedded_expression(text: &str, place: &Span) -> Result<Expr, Diagnostic> {
    Input::in_json_string(text, place).expression()
}

pub fn is_identifier(name: &str) -> bool {
    hcl::edit::Ident::try_new(name).is_ok()
}

/// Text in native syntax, and where it stands in its file.
#[derive(Clone, Copy)]
struct Input<'a> {
    text: &'a str,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    /// The text is in the source as it is, from this offset.
    From(&'a Arc<Source>, usize),
    /// The text was decoded from this span, so its offsets mean nothing in the source.
    Within(&'a Span),
}

impl<'a> Input<'a> {
    fn whole(source: &'a Arc<Source>) -> Self {
        Self { text: &source.text, place: Place::From(source, 0) }
    }

    fn in_json_string(text: &'a str, string: &'a Span) -> Self {
        let written = string.text().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        if written == Some(text) {
            Self { text, place: Place::From(string.source(), string.range().start + 1) }
        } else {
            Self { text, place: Place::Within(string) }
        }
    }

    fn expression(self) -> Result<Expr, Diagnostic> {
        let (chain, notes) = Scanner::new(self).whole_expression()?;
        Lowering::new(self, notes).chain(chain)
    }

    fn template(self) -> Result<Expr, Diagnostic> {
        let (pieces, expressions, notes) = Scanner::new(self).whole_template()?;
        Lowering::new(self, notes).whole_template(pieces, &expressions)
    }

    fn span(&self, range: Range<usize>) -> Span {
        match self.place {
            Place::From(source, start) => Span::new(source, start + range.start..start + range.end),
            Place::Within(span) => span.clone(),
        }
    }

    fn error(&self, range: Range<usize>, summary: impl ToString) -> Diagnostic {
        Diagnostic::error(summary).at(&self.span(range))
    }

    fn is_confidential(&self) -> bool {
        self.span(0..0).source().confidential
    }
}
