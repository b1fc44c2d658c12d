//! What an expression refers to, found without evaluating it.

use super::ast::{Access, AccessKind, Expr, ExprKind, Ident, Loop, TemplatePart};
use super::{Diagnostic, Span};
use crate::value::{Name, Value};

/// A name from outside the expression, and the steps that follow it.
#[derive(Clone, Copy)]
pub struct Traversal<'a> {
    pub root: &'a Name,
    pub steps: &'a [Access],
    pub span: &'a Span,
}

impl<'a> Traversal<'a> {
    /// The attribute that the step at `position` names.
    pub fn attr(&self, position: usize) -> Option<&'a Name> {
        match &self.steps.get(position)?.kind {
            AccessKind::Attr(name) => Some(name),
            _ => None,
        }
    }

    /// The index at `position`, if it is written as a literal.
    pub fn literal_index(&self, position: usize) -> Option<Value> {
        match &self.steps.get(position)?.kind {
            AccessKind::Index(Expr { kind: ExprKind::Literal(key), .. }) => Some(key.clone()),
            _ => None,
        }
    }

    pub fn error(&self, summary: impl ToString) -> Diagnostic {
        Diagnostic::error(summary).at(self.span)
    }
}

/// What one or more expressions use.
#[derive(Default)]
pub struct Uses<'a> {
    pub traversals: Vec<Traversal<'a>>,
    pub calls: Vec<&'a Ident>,
    bound: Vec<&'a Name>,
}

impl Expr {
    /// The expression as a name with steps, if it is nothing more.
    pub fn traversal(&self) -> Option<Traversal<'_>> {
        let (base, steps) = match &self.kind {
            ExprKind::Access(base, steps) => (&**base, steps.as_slice()),
            _ => (self, [].as_slice()),
        };
        match &base.kind {
            ExprKind::Variable(root) => Some(Traversal { root, steps, span: &self.span }),
            _ => None,
        }
    }

    pub fn uses(&self) -> Uses<'_> {
        let mut uses = Uses::default();
        uses.add(self);
        uses
    }
}

impl<'a> Uses<'a> {
    pub fn add(&mut self, expr: &'a Expr) {
        if let Some(traversal) = expr.traversal() {
            if !self.bound.contains(&traversal.root) {
                self.traversals.push(traversal);
            }
            return self.add_steps(traversal.steps);
        }
        match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Variable(_) => {}
            ExprKind::Parenthesized(inner) | ExprKind::Not(inner) | ExprKind::Negate(inner) => {
                self.add(inner)
            }
            ExprKind::Tuple(items) => self.add_all(items),
            ExprKind::Object(entries) => {
                self.add_all(entries.iter().flat_map(|(key, value)| [key, value]))
            }
            ExprKind::Access(base, steps) => {
                self.add(base);
                self.add_steps(steps);
            }
            ExprKind::Call(call) => {
                self.calls.push(&call.name);
                // The second argument of `convert` is a type, whose words name nothing.
                let is_convert = matches!(&*call.name.name, "convert" | "core::convert");
                self.add_all(call.arguments.iter().take(if is_convert { 1 } else { usize::MAX }));
            }
            ExprKind::Binary(left, _, right) => self.add_all([&**left, &**right]),
            ExprKind::Conditional(parts) => {
                self.add_all([&parts.condition, &parts.then, &parts.otherwise])
            }
            ExprKind::For(parts) => self.add_loop(&parts.over, |inner| {
                inner.add_all(parts.key.iter().chain([&parts.value]).chain(&parts.condition));
            }),
            ExprKind::Template(parts) => self.add_template(parts),
            ExprKind::JsonString(string) => self.add_all(&string.template),
        }
    }

    pub fn add_all(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.add(expr));
    }

    /// Runs `add` with `names` meaning something local.
    pub fn binding(
        &mut self,
        names: impl IntoIterator<Item = &'a Name>,
        add: impl FnOnce(&mut Self),
    ) {
        let outer = self.bound.len();
        self.bound.extend(names);
        add(self);
        self.bound.truncate(outer);
    }

    fn add_loop(&mut self, over: &'a Loop, add: impl FnOnce(&mut Self)) {
        self.add(&over.collection);
        self.binding(over.key.iter().chain([&over.value]), add);
    }

    fn add_steps(&mut self, steps: &'a [Access]) {
        for step in steps {
            match &step.kind {
                AccessKind::Attr(_) => {}
                AccessKind::Index(key) => self.add(key),
                AccessKind::Splat(each) => self.add_steps(each),
            }
        }
    }

    fn add_template(&mut self, parts: &'a [TemplatePart]) {
        for part in parts {
            match part {
                TemplatePart::Text(_) => {}
                TemplatePart::Interpolation(expr) => self.add(expr),
                TemplatePart::If { condition, then, otherwise } => {
                    self.add(condition);
                    self.add_template(then);
                    self.add_template(otherwise);
                }
                TemplatePart::For { over, body } => {
                    self.add_loop(over, |inner| inner.add_template(body))
                }
            }
        }
    }
}
