//! From the crate's tree of the copy to our tree of the text.

mod access;
mod chain;
mod template;

use std::ops::Range;

use hcl::edit::expr::{self as parsed, BinaryOperator, Expression};
use hcl::edit::structure::{self, BlockLabel, Structure};

use super::Input;
use super::scan::{Notes, Piece};
use crate::lang::ast::{
    Attribute, Block, Body, Call, Conditional, Expr, ExprKind, For, Ident, Loop, Operator,
};
use crate::lang::{Diagnostic, Span};
use crate::value::{Name, Number, Value, normalized};

pub struct Lowering<'a> {
    input: Input<'a>,
    notes: Notes,
    /// The crate's spans count from one byte before this offset.
    start: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(input: Input<'a>, notes: Notes) -> Self {
        Self { input, notes, start: 0 }
    }

    pub fn body(&mut self, parsed: &structure::Body) -> Result<Body, Diagnostic> {
        let mut body = Body::default();
        for structure in parsed {
            match structure {
                Structure::Attribute(attribute) => body.attributes.push(Attribute {
                    name: self.ident(&attribute.key),
                    value: self.expression(&attribute.value)?,
                    from_json: false,
                }),
                Structure::Block(block) => body.blocks.push(Block {
                    kind: self.ident(&block.ident),
                    labels: block.labels.iter().map(|label| self.label(label)).collect(),
                    body: self.body(&block.body)?,
                    span: self.span(block),
                }),
            }
        }
        Ok(body)
    }

    fn label(&mut self, label: &BlockLabel) -> Ident {
        match self.notes.templates.remove(&self.range(label).start).as_deref() {
            Some([Piece::Text(text)]) => Ident { name: normalized(text), span: self.span(label) },
            _ => self.ident(label),
        }
    }

    fn range(&self, node: &impl hcl::edit::Span) -> Range<usize> {
        let Range { start, end } = node.span().unwrap_or_default();
        self.start + start.saturating_sub(1)..self.start + end.saturating_sub(1)
    }

    fn span(&self, node: &impl hcl::edit::Span) -> Span {
        self.input.span(self.range(node))
    }

    fn text(&self, range: Range<usize>) -> &'a str {
        self.input.text.get(range).unwrap_or_default()
    }

    fn name(&self, node: &impl hcl::edit::Span) -> Name {
        normalized(self.text(self.range(node)))
    }

    fn ident(&self, node: &impl hcl::edit::Span) -> Ident {
        Ident { name: self.name(node), span: self.span(node) }
    }

    fn expression(&mut self, parsed: &Expression) -> Result<Expr, Diagnostic> {
        let range = self.range(parsed);
        if let Some(chain) = self.notes.chains.remove(&range.start) {
            return self.chain(chain);
        }
        let kind = match parsed {
            Expression::Null(_) => Ok(ExprKind::Literal(Value::NULL)),
            Expression::Bool(truth) => Ok(ExprKind::Literal((*truth.value()).into())),
            Expression::Number(_) => self.number(range.clone()),
            Expression::Variable(_) => Ok(ExprKind::Variable(self.name(parsed))),
            Expression::Array(items) => self.list(range.clone(), items),
            Expression::Parenthesis(inner) => {
                self.boxed(inner.inner()).map(ExprKind::Parenthesized)
            }
            Expression::Traversal(traversal) => self.access(traversal),
            Expression::FuncCall(call) => self.call(call),
            Expression::UnaryOp(unary) if self.text(range.clone()).starts_with('-') => {
                self.boxed(&unary.expr).map(ExprKind::Negate)
            }
            Expression::UnaryOp(unary) => self.boxed(&unary.expr).map(ExprKind::Not),
            Expression::BinaryOp(binary) => self.binary(binary),
            Expression::Conditional(conditional) => self.conditional(conditional),
            Expression::ForExpr(parts) => self.comprehension(parts),
            // The copy has lists in place of these.
            Expression::String(_)
            | Expression::StringTemplate(_)
            | Expression::HeredocTemplate(_)
            | Expression::Object(_) => Err(self.misread(range.clone())),
        };
        kind.map(|kind| Expr { kind, span: self.input.span(range) })
    }

    /// For a tree that does not match the scan's notes. Guessing could make a wrong plan.
    fn misread(&self, range: Range<usize>) -> Diagnostic {
        self.input.error(range, "aplomb could not read this expression").detail("this is a bug")
    }

    fn boxed(&mut self, parsed: &Expression) -> Result<Box<Expr>, Diagnostic> {
        self.expression(parsed).map(Box::new)
    }

    fn all<'p>(
        &mut self,
        items: impl IntoIterator<Item = &'p Expression>,
    ) -> Result<Vec<Expr>, Diagnostic> {
        let mut lowered = Vec::new();
        for item in items {
            lowered.push(self.expression(item)?);
        }
        Ok(lowered)
    }

    fn number(&self, range: Range<usize>) -> Result<ExprKind, Diagnostic> {
        match Number::parse(self.text(range.clone())) {
            Ok(number) => Ok(ExprKind::Literal(number.into())),
            Err(error) => Err(self.input.error(range, "invalid number").detail(error)),
        }
    }

    /// A list in the copy stands for a tuple, an object or a template.
    fn list(&mut self, range: Range<usize>, items: &parsed::Array) -> Result<ExprKind, Diagnostic> {
        let items = self.all(items)?;
        match self.text(range.clone()).bytes().next() {
            Some(b'[') => Ok(ExprKind::Tuple(items)),
            Some(b'{') => Ok(object(items)),
            _ => (self.notes.templates.remove(&range.start))
                .and_then(|pieces| template::assemble(pieces, items))
                .ok_or_else(|| self.misread(range)),
        }
    }

    fn call(&mut self, call: &parsed::FuncCall) -> Result<ExprKind, Diagnostic> {
        let parsed::FuncName { namespace, name: last } = &call.name;
        let words: Vec<_> = namespace.iter().chain([last]).map(|word| self.name(word)).collect();
        let span = self.span(namespace.first().unwrap_or(last)).to(&self.span(last));
        Ok(ExprKind::Call(Box::new(Call {
            name: Ident { name: words.join("::").into(), span },
            arguments: self.all(&call.args)?,
            expand_last: call.args.expand_final(),
        })))
    }

    fn binary(&mut self, binary: &parsed::BinaryOp) -> Result<ExprKind, Diagnostic> {
        let operator = match binary.operator.value() {
            BinaryOperator::Or => Operator::Or,
            BinaryOperator::And => Operator::And,
            BinaryOperator::Eq => Operator::Equal,
            BinaryOperator::NotEq => Operator::NotEqual,
            BinaryOperator::Less => Operator::Less,
            BinaryOperator::LessEq => Operator::LessOrEqual,
            BinaryOperator::Greater => Operator::Greater,
            BinaryOperator::GreaterEq => Operator::GreaterOrEqual,
            BinaryOperator::Plus => Operator::Add,
            BinaryOperator::Minus => Operator::Subtract,
            BinaryOperator::Mul => Operator::Multiply,
            BinaryOperator::Div => Operator::Divide,
            BinaryOperator::Mod => Operator::Modulo,
        };
        Ok(ExprKind::Binary(self.boxed(&binary.lhs_expr)?, operator, self.boxed(&binary.rhs_expr)?))
    }

    fn conditional(&mut self, parts: &parsed::Conditional) -> Result<ExprKind, Diagnostic> {
        Ok(ExprKind::Conditional(Box::new(Conditional {
            condition: self.expression(&parts.cond_expr)?,
            then: self.expression(&parts.true_expr)?,
            otherwise: self.expression(&parts.false_expr)?,
        })))
    }

    fn comprehension(&mut self, parts: &parsed::ForExpr) -> Result<ExprKind, Diagnostic> {
        let over = Loop {
            key: parts.intro.key_var.as_ref().map(|key| self.name(key)),
            value: self.name(&parts.intro.value_var),
            collection: self.expression(&parts.intro.collection_expr)?,
        };
        Ok(ExprKind::For(Box::new(For {
            over,
            key: self.all(&parts.key_expr)?.pop(),
            value: self.expression(&parts.value_expr)?,
            grouped: parts.grouping,
            condition: self.all(parts.cond.as_ref().map(|cond| &cond.expr))?.pop(),
        })))
    }
}

/// Keys and values take turns in `items`.
fn object(items: Vec<Expr>) -> ExprKind {
    let (mut items, mut entries) = (items.into_iter(), Vec::new());
    while let Some((mut key, value)) = items.next().zip(items.next()) {
        let word = match &key.kind {
            ExprKind::Variable(name) => Some(&**name),
            ExprKind::Literal(literal) if literal.is_null() => Some("null"),
            ExprKind::Literal(literal) => {
                literal.as_bool().map(|truth| if truth { "true" } else { "false" })
            }
            _ => None,
        };
        if let Some(word) = word {
            key.kind = ExprKind::Literal(word.into());
        }
        entries.push((key, value));
    }
    ExprKind::Object(entries)
}
