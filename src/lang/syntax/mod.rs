//! Text to syntax tree. Nothing outside this folder knows of the parser crate.

use std::sync::Arc;

use super::ast::{Body, Expr};
use super::{Diagnostic, Source, Span};

/// A file in native syntax.
pub fn native_body(source: &Arc<Source>) -> Result<Body, Diagnostic> {
    Err(Diagnostic::unsupported(&source.name))
}

/// A file in JSON syntax.
pub fn json_body(source: &Arc<Source>) -> Result<Body, Diagnostic> {
    Err(Diagnostic::unsupported(&source.name))
}

/// One expression in native syntax, such as the value of a `--var` flag.
pub fn expression(source: &Arc<Source>) -> Result<Expr, Diagnostic> {
    Err(Diagnostic::unsupported(&source.name))
}

/// Text that is a template from its first byte to its last.
pub fn template(source: &Arc<Source>) -> Result<Expr, Diagnostic> {
    Err(Diagnostic::unsupported(&source.name))
}

/// An expression in native syntax that was written inside the JSON string at `place`.
pub fn embedded_expression(text: &str, place: &Span) -> Result<Expr, Diagnostic> {
    Err(Diagnostic::unsupported(text).at(place))
}
