//! `for` expressions.

use std::collections::BTreeMap;

use super::Evaluator;
use crate::lang::Diagnostic;
use crate::lang::ast::{For, Loop};
use crate::lang::budget::{MAX_VALUE, too_large};
use crate::value::{Marks, Name, Type, Value};

/// What a `for` has produced so far.
#[derive(Default)]
struct Produced {
    items: Vec<Value>,
    groups: BTreeMap<Name, Vec<Value>>,
    marks: Marks,
    /// The size of the values.
    bytes: usize,
    /// Whether an unknown condition or key leaves the shape of the result open.
    open: bool,
}

impl Evaluator<'_> {
    /// The collection of a loop: iterable, or unknown.
    pub(super) fn collection(&mut self, over: &Loop) -> Value {
        let collection = self.value(&over.collection);
        match collection.ty() {
            _ if collection.is_null() => {
                self.fail(over.collection.error("`for` cannot go over null"))
            }
            Type::Dynamic => Value::DYNAMIC,
            ty if ty.is_primitive() => {
                self.fail(over.collection.error(format!("`for` cannot go over a {ty}")))
            }
            _ => collection,
        }
    }

    pub(super) fn iteration<T>(
        &mut self,
        over: &Loop,
        (key, value): (Value, Value),
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let key = over.key.clone().map(|name| (name, key));
        self.binding(key.into_iter().chain([(over.value.clone(), value)]), body)
    }

    pub(super) fn comprehension(&mut self, parts: &For) -> Value {
        let collection = self.collection(&parts.over);
        if collection.ty().is_dynamic() {
            return collection;
        }
        // A condition that can never be a bool is an error even when there are no elements.
        let (trial, errors) = self.tentatively(|inner| {
            let condition = parts.condition.as_ref()?;
            let nothing = (Value::DYNAMIC, Value::DYNAMIC);
            Some(inner.iteration(&parts.over, nothing, |inner| {
                inner.typed(condition, &Type::Bool, "condition")
            }))
        });
        if errors.has_errors() {
            self.diagnostics.extend(errors);
            return Value::DYNAMIC;
        }
        let Some(entries) = collection.entries() else {
            return Value::DYNAMIC
                .with_marks(collection.marks() | trial.map_or(Marks::NONE, |trial| trial.marks()));
        };
        let mut produced = Produced { marks: collection.marks(), ..Produced::default() };
        for entry in entries {
            self.iteration(&parts.over, entry, |inner| inner.produce(parts, &mut produced));
            if produced.bytes > MAX_VALUE.bytes && !produced.open {
                return self.fail(Diagnostic::limit(too_large()).at(&parts.value.span));
            }
        }
        let result = match parts.key {
            _ if produced.open => Value::DYNAMIC,
            None => Value::tuple(produced.items),
            Some(_) => Value::object(produced.groups.into_iter().filter_map(|(key, mut group)| {
                Some((key, if parts.grouped { Value::tuple(group) } else { group.pop()? }))
            })),
        };
        result.with_marks(produced.marks)
    }

    fn produce(&mut self, parts: &For, produced: &mut Produced) {
        if let Some(condition) = &parts.condition {
            let include = match parts.key {
                Some(_) => self.typed(condition, &Type::Bool, "condition"),
                None => self.typed_once_known(condition, &Type::Bool, "condition"),
            };
            produced.marks |= include.marks().declared();
            produced.open |= !include.is_known();
            if include.as_bool() != Some(true) {
                return;
            }
        }
        let Some(key_expr) = &parts.key else {
            let value = self.value(&parts.value);
            produced.bytes += value.size().bytes;
            return produced.items.push(value);
        };
        let key = self.typed_once_known(key_expr, &Type::String, "key");
        produced.marks |= key.marks();
        let Some(name) = key.as_str() else {
            produced.open = true;
            return;
        };
        let group = produced.groups.entry(name.into()).or_default();
        let value = self.value(&parts.value);
        produced.bytes += value.size().bytes;
        group.push(value);
        if group.len() == 2 && !parts.grouped {
            let shown = key.with_marks(produced.marks);
            let error = key_expr.error(format!("two elements give the key {shown:?}"));
            self.fail(error.detail("to group them, write `...` after the value"));
        }
    }
}
