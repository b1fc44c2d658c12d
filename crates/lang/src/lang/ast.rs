//! The syntax tree that native and JSON files are both lowered to.

use super::{Diagnostic, Span};
use crate::value::{Name, Value};

#[derive(Clone, Debug)]
pub struct Ident {
    pub name: Name,
    pub span: Span,
}

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Ident,
    pub value: Expr,
    /// A JSON property may stand for blocks instead, and may be repeated. Only its reader can tell.
    pub from_json: bool,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: Ident,
    pub labels: Vec<Ident>,
    pub body: Body,
    /// From its keyword to its closing brace. In JSON, only the keyword.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    /// A number, bool, null, or a string with nothing to interpolate.
    Literal(Value),
    Variable(Name),
    Parenthesized(Box<Expr>),
    Tuple(Vec<Expr>),
    /// A key written as a bare word is a `Literal` string here.
    Object(Vec<(Expr, Expr)>),
    /// Never directly inside another `Access`: a chain of steps is one node.
    Access(Box<Expr>, Vec<Access>),
    Call(Box<Call>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(Box<Expr>, Operator, Box<Expr>),
    Conditional(Box<Conditional>),
    For(Box<For>),
    /// Always gives a string. A template that is one interpolation alone gives that value
    /// unconverted, so it is lowered to `Parenthesized`.
    Template(Vec<TemplatePart>),
    JsonString(Box<JsonString>),
}

#[derive(Clone, Debug)]
pub struct Access {
    pub kind: AccessKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum AccessKind {
    Attr(Name),
    Index(Expr),
    /// The steps to take from each element. Steps after it apply to the collected result.
    Splat(Vec<Access>),
}

#[derive(Clone, Debug)]
pub struct Call {
    /// With its namespace, as in `provider::aws::arn_parse`.
    pub name: Ident,
    pub arguments: Vec<Expr>,
    pub expand_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

#[derive(Clone, Debug)]
pub struct Conditional {
    pub condition: Expr,
    pub then: Expr,
    pub otherwise: Expr,
}

/// `for key, value in collection`
#[derive(Clone, Debug)]
pub struct Loop {
    pub key: Option<Name>,
    pub value: Name,
    pub collection: Expr,
}

#[derive(Clone, Debug)]
pub struct For {
    pub over: Loop,
    /// Present when the result is an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouped: bool,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum TemplatePart {
    /// With escapes, strip markers and a heredoc's indentation already applied.
    Text(String),
    Interpolation(Expr),
    If {
        condition: Expr,
        then: Vec<TemplatePart>,
        otherwise: Vec<TemplatePart>,
    },
    For {
        over: Loop,
        body: Vec<TemplatePart>,
    },
}

/// A JSON string is plain text where only constants are allowed, and a template elsewhere.
#[derive(Clone, Debug)]
pub struct JsonString {
    pub text: String,
    pub template: Result<Expr, Diagnostic>,
}

impl Block {
    /// The keyword and the labels.
    pub fn header(&self) -> Span {
        match self.labels.last() {
            // In JSON the keyword can be far above, shared with other blocks.
            Some(label) if self.kind.span.to(&label.span).text().contains('\n') => {
                label.span.clone()
            }
            Some(label) => self.kind.span.to(&label.span),
            None => self.kind.span.clone(),
        }
    }
}

impl Expr {
    pub fn error(&self, summary: impl ToString) -> Diagnostic {
        Diagnostic::error(summary).at(&self.span)
    }

    /// For arguments that are read and not evaluated, such as `type` and `depends_on`. JSON writes
    /// those as strings of native syntax.
    pub fn as_written(&self) -> Result<Self, Diagnostic> {
        match &self.kind {
            ExprKind::JsonString(string) => {
                super::syntax::embedded_expression(&string.text, &self.span)
            }
            _ => Ok(self.clone()),
        }
    }

    /// A bare word, such as the `destroy` of `when = destroy`.
    pub fn keyword(&self) -> Option<Name> {
        match self.as_written().ok()?.kind {
            ExprKind::Variable(name) => Some(name),
            _ => None,
        }
    }

    /// The items of a list written out in brackets.
    pub fn written_list(&self) -> Result<&[Self], Diagnostic> {
        match &self.kind {
            ExprKind::Tuple(items) => Ok(items),
            _ => Err(self.error("a list written out in brackets is required")),
        }
    }

    /// The entries of an object written out in braces.
    pub fn written_map(&self) -> Result<&[(Self, Self)], Diagnostic> {
        match &self.kind {
            ExprKind::Object(entries) => Ok(entries),
            _ => Err(self.error("an object written out in braces is required")),
        }
    }

    /// A string with nothing to interpolate, or a bare word as an object's key.
    pub fn literal_text(&self) -> Option<&str> {
        match &self.kind {
            ExprKind::Literal(value) => value.as_str(),
            ExprKind::JsonString(string) => Some(&string.text),
            _ => None,
        }
    }
}
