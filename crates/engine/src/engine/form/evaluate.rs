//! From a form to the object that a provider gets.

use std::cell::RefCell;

use super::{DecodedBody, Dynamic, Item, Nested};
use crate::lang::{Diagnostic, Diagnostics, Evaluator, Scope};
use crate::provider::Nesting;
use crate::value::{Fields, Marks, Name, Type, Value};

/// The blocks that the items of one type came to.
#[derive(Default)]
struct Expanded {
    blocks: Vec<(Option<Name>, Value)>,
    /// Set when a `for_each` is unknown, with its marks.
    unknown: Option<Marks>,
}

/// Gathers the mistakes in `dynamic` blocks that have no element yet. Without it, nobody looks for them.
type Tolerated<'a> = Option<&'a RefCell<Diagnostics>>;

impl DecodedBody {
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Diagnostics> {
        self.evaluate_with(scope, None)
    }

    /// Also gives a warning for each mistake in a `dynamic` block that is not known to have elements.
    pub fn validate(&self, scope: &dyn Scope) -> (Result<Value, Diagnostics>, Diagnostics) {
        let mistakes = RefCell::default();
        let value = self.evaluate_with(scope, Some(&mistakes));
        let warn = |mistake: Diagnostic| {
            mistake.tolerated("this is an error as soon as its `dynamic` block has an element")
        };
        (value, mistakes.into_inner().into_iter().map(warn).collect())
    }

    fn evaluate_with(
        &self,
        scope: &dyn Scope,
        tolerated: Tolerated<'_>,
    ) -> Result<Value, Diagnostics> {
        let mut evaluator = Evaluator::new(scope);
        let value = self.object(&mut evaluator, Marks::NONE, tolerated);
        let value = evaluator.finish(value)?;
        // It is written out for the provider, so nothing of it stays shared.
        scope.environment().budget.hold(value.size().bytes, &self.span)?;
        Ok(value)
    }

    /// Its value with the marks that the schema adds.
    pub fn marked(&self, value: &Value) -> Value {
        self.block.mark_sensitive(value)
    }

    /// `marks` are those of the collection that a dynamic block came from. Its arguments get them.
    fn object(
        &self,
        evaluator: &mut Evaluator<'_>,
        marks: Marks,
        tolerated: Tolerated<'_>,
    ) -> Value {
        evaluator.metered(&self.span, |inner| self.fields(inner, marks, tolerated))
    }

    fn fields(
        &self,
        evaluator: &mut Evaluator<'_>,
        marks: Marks,
        tolerated: Tolerated<'_>,
    ) -> Value {
        let mut fields = self.block.ty.null_attributes();
        for (name, (expr, ty)) in &self.arguments {
            let attribute = self.block.attributes.get(name);
            let problem = match evaluator.value(expr).convert(ty) {
                Ok(value) if value.is_null() && attribute.is_some_and(|it| it.required) => {
                    "is required, so it cannot be null".to_owned()
                }
                Ok(value)
                    if value.range().not_null
                        && attribute.is_some_and(|it| !it.required && !it.optional) =>
                {
                    "is set by the provider, and cannot be configured".to_owned()
                }
                Ok(value) => {
                    fields.insert(name.clone(), value.with_marks(marks));
                    continue;
                }
                Err(error) => format!("has an unsuitable value: {error}"),
            };
            evaluator.fail(expr.error(format!("the argument `{name}` {problem}")));
        }
        for (name, nested) in &self.nested {
            let value = nested.value(evaluator, tolerated).unwrap_or_else(|problem| {
                evaluator
                    .fail(Diagnostic::error(format!("`{name}` blocks: {problem}")).at(&self.span))
            });
            fields.insert(name.clone(), value);
        }
        Value::object(fields)
    }
}

impl Nested {
    fn value(
        &self,
        evaluator: &mut Evaluator<'_>,
        tolerated: Tolerated<'_>,
    ) -> Result<Value, String> {
        let mut expanded = Expanded::default();
        self.items.iter().for_each(|item| item.expand(evaluator, &mut expanded, tolerated));
        let Expanded { mut blocks, unknown } = expanded;
        let schema = &self.schema;
        let single = schema.holds_one();
        if let Some(marks) = unknown {
            let stand_in = blocks.pop().filter(|_| single).map(|(_, block)| block);
            return Ok(stand_in
                .unwrap_or_else(|| Value::unknown(schema.block_type()))
                .with_marks(marks));
        }
        let most = if single { 1 } else { schema.max_items };
        if blocks.len() < schema.min_items {
            return Err(format!("at least {} must be given", schema.min_items));
        } else if most > 0 && blocks.len() > most {
            return Err(format!("at most {most} may be given"));
        } else if blocks.is_empty() {
            return Ok(if self.is_attribute {
                Value::null(schema.ty())
            } else {
                schema.empty_value()
            });
        }
        let (shape, count) = (schema.block_type(), blocks.len());
        let value = match schema.nesting {
            Nesting::Single | Nesting::Group => blocks.pop().map(|(_, block)| block),
            Nesting::List | Nesting::Set => {
                Value::collect(&shape, blocks.into_iter().map(|(_, block)| block).collect())
            }
            Nesting::Map => match blocks
                .into_iter()
                .filter_map(|(key, block)| Some((key?, block)))
                .collect::<Fields>()
            {
                fields if fields.len() < count => {
                    return Err("each needs a label of its own".to_owned());
                }
                fields => Value::collect_fields(&shape, fields),
            },
        };
        value.ok_or_else(|| "their arguments must have the same types".to_owned())
    }
}

impl Item {
    fn expand(
        &self,
        evaluator: &mut Evaluator<'_>,
        expanded: &mut Expanded,
        tolerated: Tolerated<'_>,
    ) {
        let Some(Dynamic { for_each, iterator, misfits, broken_references }) = &self.dynamic else {
            return expanded.blocks.push(self.block(evaluator, Marks::NONE, tolerated));
        };
        let mut collection = evaluator.value(for_each);
        if collection.is_null() || collection.ty().is_primitive() {
            let given = if collection.is_null() {
                "null".to_owned()
            } else {
                format!("a {}", collection.ty())
            };
            collection = evaluator.fail(
                for_each.error(format!("`for_each` needs a collection, and this is {given}")),
            );
        }
        let marks = collection.marks();
        let content = |evaluator: &mut Evaluator<'_>, (key, value): (Value, Value)| {
            let entry = Value::object([("key", key), ("value", value)]);
            evaluator.binding([(iterator.clone(), entry)], |it| self.block(it, marks, tolerated))
        };
        let faults = || misfits.iter().chain(broken_references.iter()).cloned();
        let is_empty = match collection.entries() {
            Some(entries) if entries.is_empty() => true,
            Some(_) if faults().next().is_some() => {
                faults().for_each(|fault| drop(evaluator.fail(fault)));
                expanded.unknown = Some(marks);
                return;
            }
            Some(entries) => {
                let blocks = entries.into_iter().map(|entry| content(evaluator, entry));
                return expanded.blocks.extend(blocks);
            }
            None => false,
        };
        if is_empty && tolerated.is_none() {
            return;
        }
        // As in OpenTofu, no mistake in the content is an error until there is an element.
        let ((key, block), errors) =
            evaluator.tentatively(|inner| content(inner, (Value::DYNAMIC, Value::DYNAMIC)));
        let is_sound = !errors.has_errors();
        if let Some(tolerated) = tolerated {
            let is_new = |error: &Diagnostic| faults().all(|fault| fault.span != error.span);
            tolerated.borrow_mut().extend(errors.into_iter().filter(is_new).chain(faults()));
        }
        if !is_empty {
            misfits.iter().for_each(|misfit| drop(evaluator.fail(misfit.clone())));
            let block =
                if is_sound { block } else { Value::object(self.form.block.ty.null_attributes()) };
            let forget = |field: &Value| Value::unknown(field.ty()).with_marks(field.marks());
            expanded.blocks.push((key, block.map_children(|_, field| forget(field))));
            expanded.unknown = Some(marks | expanded.unknown.unwrap_or_default());
        }
    }

    fn block(
        &self,
        evaluator: &mut Evaluator<'_>,
        marks: Marks,
        tolerated: Tolerated<'_>,
    ) -> (Option<Name>, Value) {
        let label =
            self.key.as_ref().and_then(|expr| evaluator.value(expr).convert(&Type::String).ok());
        let key = label
            .filter(|label| label.marks().declared().is_empty())
            .and_then(|label| label.as_str().map(Name::from));
        (key, self.form.object(evaluator, marks, tolerated))
    }
}
