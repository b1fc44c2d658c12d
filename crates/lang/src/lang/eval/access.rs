//! Attributes, indexes and splats.

use super::Evaluator;
use crate::lang::Diagnostic;
use crate::lang::ast::{Access, AccessKind};
use crate::value::{Refinement, Step, Type, Value};

impl Evaluator<'_> {
    pub(super) fn follow(&mut self, mut value: Value, steps: &[Access]) -> Value {
        for step in steps {
            let next = match &step.kind {
                AccessKind::Attr(name) => attribute(&value, name),
                AccessKind::Index(key) => index(&value, &self.value(key)),
                AccessKind::Splat(each) => self.splat(&value, each),
            };
            value = match next {
                Ok(next) => next.with_marks(value.marks()),
                Err(error) => return self.fail(error.at(&step.span)),
            };
        }
        value
    }

    fn splat(&mut self, source: &Value, each: &[Access]) -> Result<Value, Diagnostic> {
        let ty = source.ty();
        if !ty.is_sequence() {
            // A single value counts as one item, and null as none.
            if source.is_null() {
                return Ok(Value::tuple([]));
            }
            if ty.is_dynamic() {
                return Ok(Value::DYNAMIC);
            }
            let only = self.follow(source.unmarked(), each);
            return Ok(if source.range().not_null { Value::tuple([only]) } else { Value::DYNAMIC });
        }
        if source.is_null() {
            return Err(Diagnostic::error("a splat cannot be applied to a null list"));
        }
        let mut result_type = |item: &Type| self.follow(Value::unknown(item.clone()), each).ty();
        match (source.items(), ty.element()) {
            (None, None) => {
                Ok(Value::unknown(Type::tuple(ty.members().into_iter().map(result_type)))
                    .not_null())
            }
            (None, Some(element)) => {
                let refinement = Refinement { not_null: true, ..source.range() };
                Ok(Value::refined(Type::list(result_type(element)), refinement))
            }
            (Some([]), Some(element)) => Ok(Value::list(result_type(element), [])),
            (Some(items), element) => {
                let (results, errors) = self.tentatively(|inner| {
                    items.iter().map(|item| inner.follow(item.clone(), each)).collect()
                });
                let failed = errors.has_errors();
                self.diagnostics.extend(errors);
                let shape = if element.is_some() { Type::list(Type::Dynamic) } else { ty.clone() };
                let collected = Value::collect(&shape, results).ok_or_else(|| {
                    Diagnostic::error("this splat gives elements of different types")
                        .detail("use a `for` expression")
                })?;
                Ok(if failed { Value::unknown(collected.ty()) } else { collected })
            }
        }
    }
}

fn attribute(value: &Value, name: &str) -> Result<Value, Diagnostic> {
    if let Some(found) = value.field(name) {
        return Ok(found.clone());
    }
    let absent = |what: &str| Diagnostic::error(format!("{what} has no attribute `{name}`"));
    match value.ty() {
        _ if value.is_null() => Err(absent("this value is null, so it")),
        Type::Dynamic => Ok(Value::DYNAMIC),
        Type::Object(object) => match object.attributes.get(name) {
            Some(ty) => Ok(Value::unknown(ty.clone())),
            None if value.marks().is_empty() => {
                Err(absent("this object").suggest(name, object.attributes.keys()))
            }
            None => Err(absent("this object")),
        },
        Type::Map(element) if !value.is_known() => Ok(Value::unknown(Type::clone(&element))),
        Type::Map(_) => Err(Diagnostic::error(format!("this map has no key `{name}`"))),
        ty if ty.is_sequence() => Err(absent(&format!("a {ty}"))
            .detail(format!("pick one element, or use `[*].{name}` for all"))),
        ty => Err(absent(&format!("a {ty}"))),
    }
}

fn index(collection: &Value, key: &Value) -> Result<Value, Diagnostic> {
    let invalid = |why: &dyn std::fmt::Display| Diagnostic::error(format!("invalid index: {why}"));
    if collection.is_null() || key.is_null() {
        return Err(invalid(&if key.is_null() {
            "the key is null"
        } else {
            "the collection is null"
        }));
    }
    let ty = collection.ty();
    let key_type = match &ty {
        _ if ty.is_dynamic() || key.ty().is_dynamic() => return Ok(Value::DYNAMIC),
        Type::List(_) | Type::Tuple(_) => Type::Number,
        Type::Map(_) | Type::Object(_) => Type::String,
        Type::Set(_) => {
            return Err(
                invalid(&"a set's elements have no index").detail("convert it with `tolist`")
            );
        }
        _ => return Err(invalid(&format!("a {ty} has no elements"))),
    };
    let key = key.convert(&key_type).map_err(|error| invalid(&error))?;
    let step = match (key.as_str(), key.as_number()) {
        (Some(name), _) => Step::Key(name.into()),
        (_, Some(number)) => match number.to_usize() {
            Some(position) => Step::Index(position),
            None if !collection.is_known() && ty.element().is_some() => Step::Index(0),
            None => return Err(invalid(&"a whole number from 0 up is required")),
        },
        _ => return Ok(Value::unknown(ty.element().cloned().unwrap_or(Type::Dynamic))),
    };
    let found = match collection.is_known() {
        true => collection.child(&step).cloned(),
        false => ty.member(&step).cloned().map(Value::unknown),
    };
    match found {
        // OpenTofu does not pass a key's marks on to an object's attribute, or to an element of
        // an unknown list or map.
        Some(found) if matches!(ty, Type::Object(_)) => Ok(found),
        Some(found) if ty.element().is_some() && !collection.is_known() => Ok(found),
        Some(found) => Ok(found.with_marks(key.marks())),
        None if key.marks().is_empty() => {
            Err(invalid(&format!("this {ty} has no element {key:?}")))
        }
        None => Err(invalid(&format!("this {ty} has no such element"))),
    }
}
