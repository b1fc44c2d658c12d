//! Nests a template's pieces, and gives each its expression.

use std::vec;

use super::Lowering;
use crate::lang::Diagnostic;
use crate::lang::ast::{Expr, ExprKind, Loop, TemplatePart};
use crate::lang::syntax::scan::{Excerpt, Piece};
use crate::value::normalized;

impl Lowering<'_> {
    pub fn whole_template(
        &mut self,
        pieces: Vec<Piece>,
        expressions: &Excerpt,
    ) -> Result<Expr, Diagnostic> {
        let range = 0..self.input.text.len();
        let kind = assemble(pieces, self.excerpt(expressions)?);
        let kind = kind.ok_or_else(|| self.misread(range.clone()))?;
        Ok(Expr { kind, span: self.input.span(range) })
    }
}

/// Fails only if there are too few expressions.
pub fn assemble(pieces: Vec<Piece>, mut expressions: Vec<Expr>) -> Option<ExprKind> {
    if let [Piece::Interpolation] = pieces.as_slice() {
        return Some(ExprKind::Parenthesized(Box::new(expressions.pop()?)));
    }
    let (parts, _) = parts(&mut pieces.into_iter(), &mut expressions.into_iter())?;
    Some(match parts.as_slice() {
        [] => ExprKind::Literal("".into()),
        [TemplatePart::Text(text)] => ExprKind::Literal(text.as_str().into()),
        _ => ExprKind::Template(parts),
    })
}

/// The parts up to an `else` or an end, and whether it was an `else`.
fn parts(
    pieces: &mut vec::IntoIter<Piece>,
    expressions: &mut vec::IntoIter<Expr>,
) -> Option<(Vec<TemplatePart>, bool)> {
    let mut found = Vec::new();
    let at_else = loop {
        let part = match pieces.next() {
            None | Some(Piece::End) => break false,
            Some(Piece::Else) => break true,
            Some(Piece::Text(text)) => match found.last_mut() {
                Some(TemplatePart::Text(earlier)) => {
                    earlier.push_str(&text);
                    continue;
                }
                _ => TemplatePart::Text(text),
            },
            Some(Piece::Interpolation) => TemplatePart::Interpolation(expressions.next()?),
            Some(Piece::If) => {
                let condition = expressions.next()?;
                let (then, at_else) = parts(pieces, expressions)?;
                let otherwise = if at_else { parts(pieces, expressions)?.0 } else { Vec::new() };
                TemplatePart::If { condition, then, otherwise }
            }
            Some(Piece::For { key, value }) => {
                let over = Loop { key, value, collection: expressions.next()? };
                TemplatePart::For { over, body: parts(pieces, expressions)?.0 }
            }
        };
        found.push(part);
    };
    for part in &mut found {
        if let TemplatePart::Text(text) = part
            && !text.is_ascii()
        {
            *text = normalized(text).to_string();
        }
    }
    Some((found, at_else))
}
