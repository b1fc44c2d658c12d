//! Follows a value back through references to the places that may decide it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::candidate::{Found, Kind};
use super::values::changed;
use super::{Obstacle, calls, collections};
use crate::engine::run::{Each, EvalScope, Frame, Run};
use crate::lang::ast::{Access, AccessKind, Expr, ExprKind, Operator};
use crate::lang::edit::{self, TextEdit};
use crate::lang::{Evaluator, Span, Traversal};
use crate::module::addr::InstanceKey;
use crate::module::blocks::Repetition;
use crate::module::{Reference, VariableSources};
use crate::value::{Name, Step, Value};

/// Each alternative doubles the work.
const MAX_STEPS: usize = 5000;
/// A module's default that is longer is not copied into its call.
const MAX_COPIED_LINES: usize = 12;

/// That the value at `path` be `new`. Without one, that member is to go.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub path: &'a [Step],
    pub new: Option<&'a Value>,
}

/// Where an expression stands.
#[derive(Clone)]
pub struct Tracer<'a> {
    run: &'a Run<'a>,
    variables: &'a VariableSources,
    steps: Rc<Cell<usize>>,
    frame: Arc<Frame>,
    each: Each,
    /// What `each` comes from.
    for_each: Option<Rc<Expr>>,
    bound: Vec<Binding<'a>>,
}

/// The variable of a loop, or the iterator of a `dynamic` block.
#[derive(Clone)]
struct Binding<'a> {
    name: Name,
    value: Value,
    element: Option<Rc<Element<'a>>>,
}

/// One of those that a loop goes over.
pub struct Element<'a> {
    pub tracer: Tracer<'a>,
    pub collection: Expr,
    pub key: Value,
    /// Whether its name stands for an object of `key` and `value`.
    pub is_wrapped: bool,
}

impl<'a> Wish<'a> {
    pub fn whole(new: &'a Value) -> Self {
        Self { path: &[], new: Some(new) }
    }

    /// The new value, if the wish is about all of it.
    pub fn as_whole(self) -> Option<&'a Value> {
        self.new.filter(|_| self.path.is_empty())
    }

    /// Calls `trace` with the same wish for a value that holds this one at `outer`.
    pub fn within(self, outer: &[Step], trace: impl FnOnce(Wish<'_>) -> Found) -> Found {
        trace(Wish { path: &[outer, self.path].concat(), new: self.new })
    }
}

impl<'a> Tracer<'a> {
    pub fn new(run: &'a Run<'a>, variables: &'a VariableSources, frame: &Arc<Frame>) -> Self {
        let (steps, for_each, bound) = Default::default();
        Self {
            run,
            variables,
            steps,
            frame: Arc::clone(frame),
            each: Each::Single,
            for_each,
            bound,
        }
    }

    /// In one instance of a block.
    pub fn in_instance(&self, repetition: &Repetition, each: &Each) -> Self {
        let for_each = repetition.expr().cloned().map(Rc::new);
        Self { each: each.clone(), for_each, ..self.clone() }
    }

    pub fn binding(mut self, name: &Name, value: Value, element: Option<Element<'a>>) -> Self {
        self.bound.push(Binding { name: name.clone(), value, element: element.map(Rc::new) });
        self
    }

    /// Null if it cannot be evaluated.
    pub fn value(&self, expr: &Expr) -> Value {
        let scope = EvalScope::new(self.run, &self.frame).with_each(&self.each);
        let mut evaluator = Evaluator::new(&scope);
        let bound = self.bound.iter().map(|it| (it.name.clone(), it.value.clone()));
        let value = evaluator.binding(bound, |it| it.value(expr));
        evaluator.finish(value).map_or(Value::NULL, |it| it.unmarked_deep())
    }

    pub fn found(
        &self,
        kind: Kind,
        near: &Span,
        edits: Option<impl IntoIterator<Item = TextEdit>>,
    ) -> Found {
        Found::new(self.frame.addr.0.len(), kind, near, edits.map(Vec::from_iter))
    }

    pub fn edit(&self, kind: Kind, near: &Span, edit: Option<TextEdit>) -> Found {
        self.found(kind, near, edit.map(|it| [it]))
    }

    /// For an expression that stands for one argument or member, and so can be overridden.
    pub fn argument(&self, expr: &Expr, wish: Wish<'_>) -> Found {
        let mut found = self.trace(expr, wish);
        if found.candidates.is_empty()
            || found.obstacles.iter().any(|it| matches!(it, Obstacle::Setting(_)))
            || matches!(expr.kind, ExprKind::Object(_) | ExprKind::Tuple(_))
            || edit::is_json(&expr.span)
        {
            return found;
        }
        if let Some(text) = self.exception(wish, expr.span.text()) {
            let edit = TextEdit::new(&expr.span, text);
            found = Found::any([found, self.edit(Kind::Exception, &expr.span, Some(edit))]);
        }
        if expr.uses().traversals.is_empty() {
            return found;
        }
        let edit = match (wish.path, wish.new) {
            ([], Some(new)) => edit::replace(expr, new),
            ([Step::Key(name)], Some(new)) if self.value(expr).fields().is_some() => {
                let entry = edit::source_text(&Value::object([(name.clone(), new.clone())]));
                Some(TextEdit::new(&expr.span, format!("merge({}, {entry})", expr.span.text())))
            }
            ([Step::Key(name)], None) if self.value(expr).fields().is_some() => {
                let (all, name) = (expr.span.text(), edit::source_text(&Value::from(&**name)));
                let rest = format!("{{ for key, value in {all} : key => value if key != {name} }}");
                Some(TextEdit::new(&expr.span, rest))
            }
            _ => return found,
        };
        Found::any([found, self.edit(Kind::Override, &expr.span, edit)])
    }

    /// An expression of one line that is the new value in this instance, and `usual` in the others.
    fn exception(&self, wish: Wish<'_>, usual: &str) -> Option<String> {
        let new = wish.as_whole().filter(|it| it.fields().is_none() && it.items().is_none())?;
        let file = &self.for_each.as_ref()?.span.source().text;
        let test = match self.each.key()? {
            InstanceKey::Index(index) => format!("count.index == {index}"),
            // A key that the file does not have could be made from a secret.
            InstanceKey::Name(key) if !file.contains(&*key) => return None,
            key => format!("each.key == {}", edit::source_text(&key.to_value())),
        };
        Some(format!("{test} ? {} : {usual}", edit::source_text(new)))
            .filter(|it| !it.contains('\n'))
    }

    pub fn trace(&self, expr: &Expr, wish: Wish<'_>) -> Found {
        if self.steps.replace(self.steps.get() + 1) > MAX_STEPS {
            return computed(expr);
        }
        let truth = wish.as_whole().and_then(Value::as_bool);
        match &expr.kind {
            ExprKind::JsonString(string) if string.text.contains("${") => {
                string.template.as_ref().map_or_else(|_| computed(expr), |it| self.trace(it, wish))
            }
            ExprKind::Literal(_) | ExprKind::JsonString(_) => self.rewrite(expr, wish),
            ExprKind::Negate(inner) if matches!(inner.kind, ExprKind::Literal(_)) => {
                self.rewrite(expr, wish)
            }
            ExprKind::Parenthesized(inner) => self.trace(inner, wish),
            ExprKind::Object(entries) => collections::object(self, expr, entries, wish),
            ExprKind::Tuple(items) => collections::tuple(self, expr, items, wish),
            ExprKind::For(parts) => collections::comprehension(self, expr, parts, wish),
            ExprKind::Call(call) => calls::call(self, expr, call, wish),
            ExprKind::Template(parts) => calls::template(self, expr, parts, wish),
            ExprKind::Conditional(parts) => match self.value(&parts.condition).as_bool() {
                Some(holds) => self.trace(if holds { &parts.then } else { &parts.otherwise }, wish),
                None => computed(expr),
            },
            ExprKind::Not(inner) if truth.is_some() => {
                self.trace(inner, Wish::whole(&(truth == Some(false)).into()))
            }
            ExprKind::Binary(left, Operator::And | Operator::Or, right) if truth.is_some() => {
                Found::any([right, left].map(|it| self.trace(it, wish)))
            }
            ExprKind::Variable(_) | ExprKind::Access(..) => match (expr.traversal(), &expr.kind) {
                (Some(traversal), _) => self.reference(expr, traversal, wish),
                (None, ExprKind::Access(base, steps)) => {
                    self.after(expr, steps, wish, |it| self.trace(base, it))
                }
                _ => computed(expr),
            },
            _ => computed(expr),
        }
    }

    /// Writes the whole expression anew.
    pub fn rewrite(&self, expr: &Expr, wish: Wish<'_>) -> Found {
        match changed(&self.value(expr), wish.path, wish.new) {
            Some(new) => self.edit(Kind::Change, &expr.span, edit::replace(expr, &new)),
            None => Found::default(),
        }
    }

    fn reference(&self, expr: &Expr, traversal: Traversal<'_>, wish: Wish<'_>) -> Found {
        if let Some(binding) = self.bound.iter().rfind(|it| it.name == *traversal.root) {
            let Some(element) = &binding.element else { return computed(expr) };
            return self.after(expr, traversal.steps, wish, |it| element.trace(it));
        }
        let declared = &self.frame.module.declared;
        let Ok((reference, used)) = declared.reference(traversal) else { return computed(expr) };
        let follow = |wish: Wish<'_>| match &reference {
            Reference::Local(name) => {
                Some(self.in_frame(&self.frame).trace(&declared.locals.get(name)?.value, wish))
            }
            Reference::Variable(name) => self.variable(name, wish),
            Reference::EachValue => {
                let (collection, key) =
                    (self.for_each.as_deref()?.clone(), self.each.key()?.to_value());
                Some(
                    Element {
                        tracer: self.in_frame(&self.frame),
                        collection,
                        key,
                        is_wrapped: false,
                    }
                    .trace(wish),
                )
            }
            Reference::ModuleOutput { call, key, output } => {
                let (addr, path) =
                    (self.frame.addr.child(call, key.clone()), self.frame.module.path.child(call));
                let frame = self.run.frames(&path).iter().find(|it| it.addr == addr)?.clone();
                Some(
                    self.in_frame(&frame)
                        .trace(&frame.module.declared.outputs.get(output)?.value, wish),
                )
            }
            _ => None,
        };
        let steps = traversal.steps.get(used..).unwrap_or_default();
        self.after(expr, steps, wish, |it| follow(it).unwrap_or_else(|| computed(expr)))
    }

    fn variable(&self, name: &Name, wish: Wish<'_>) -> Option<Found> {
        let variable = self.frame.module.declared.variables.get(name)?;
        if !variable.marks.is_empty() {
            return Some(Obstacle::Secret.into());
        }
        let present = self.frame.get(&Reference::Variable(name.clone()))?;
        let whole = changed(&present, wish.path, wish.new);
        let Some((frame, each)) = &self.frame.caller else {
            let own = self.in_frame(&self.frame);
            return Some(match self.variables.given.get(name) {
                Some(Some(written)) => own.trace(written, wish),
                Some(None) => Obstacle::Setting(name.to_string()).into(),
                None => {
                    let add = |file| {
                        own.edit(
                            Kind::Addition,
                            file,
                            whole.as_ref().and_then(|it| edit::add_variable(file, name, it)),
                        )
                    };
                    let default = own.trace(variable.default_expr.as_ref()?, wish);
                    Found::any(
                        [default].into_iter().chain(self.variables.files.iter().rev().map(add)),
                    )
                }
            });
        };
        let call = frame.module.declared.calls.get(&self.frame.addr.0.last()?.0)?;
        let caller = self.in_frame(frame).in_instance(&call.repetition, each);
        Some(match call.arguments.get(name) {
            Some(argument) => caller.argument(&argument.value, wish),
            None => {
                let whole =
                    whole.filter(|it| edit::source_text(it).lines().count() <= MAX_COPIED_LINES)?;
                let add = |kind, text: &str| {
                    caller.edit(kind, &call.span, edit::add_expression(&call.span, name, text))
                };
                let exception = caller.exception(wish, &edit::source_text(&present));
                let for_all = add(Kind::Addition, &edit::source_text(&whole));
                Found::any(
                    [for_all].into_iter().chain(exception.map(|it| add(Kind::Exception, &it))),
                )
            }
        })
    }

    fn in_frame(&self, frame: &Arc<Frame>) -> Self {
        Self { steps: Rc::clone(&self.steps), ..Self::new(self.run, self.variables, frame) }
    }

    /// Calls `trace` with the wish for the value that `steps` start from.
    fn after(
        &self,
        expr: &Expr,
        steps: &[Access],
        wish: Wish<'_>,
        trace: impl FnOnce(Wish<'_>) -> Found,
    ) -> Found {
        let step = |access: &Access| match &access.kind {
            AccessKind::Attr(name) => Some(Step::Attr(name.clone())),
            AccessKind::Index(key) => step_of(&self.value(key)),
            AccessKind::Splat(_) => None,
        };
        match steps.iter().map(step).collect::<Option<Vec<_>>>() {
            Some(outer) => wish.within(&outer, trace),
            None => computed(expr),
        }
    }
}

impl Element<'_> {
    pub fn trace(&self, mut wish: Wish<'_>) -> Found {
        if self.is_wrapped {
            match wish.path.split_first() {
                Some((first, rest)) if first.name().is_some_and(|it| &**it == "value") => {
                    wish.path = rest
                }
                _ => return computed(&self.collection),
            }
        }
        match step_of(&self.key) {
            Some(step) => wish.within(&[step], |it| self.tracer.trace(&self.collection, it)),
            None => computed(&self.collection),
        }
    }
}

pub fn step_of(key: &Value) -> Option<Step> {
    Some(match InstanceKey::from_value(key)? {
        InstanceKey::Index(index) => Step::Index(index),
        InstanceKey::Name(name) => Step::Key(name),
    })
}

pub fn computed(expr: &Expr) -> Found {
    Obstacle::Computed(expr.span.to_string()).into()
}
