//! From a form to the object that a provider gets.

use super::{Dynamic, Form, Item, Nested};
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

impl Form {
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Diagnostics> {
        let mut evaluator = Evaluator::new(scope);
        let value = self.object(&mut evaluator, Marks::NONE);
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
    fn object(&self, evaluator: &mut Evaluator<'_>, marks: Marks) -> Value {
        evaluator.metered(&self.span, |inner| self.fields(inner, marks))
    }

    fn fields(&self, evaluator: &mut Evaluator<'_>, marks: Marks) -> Value {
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
            let value = nested.value(evaluator).unwrap_or_else(|problem| {
                evaluator
                    .fail(Diagnostic::error(format!("`{name}` blocks: {problem}")).at(&self.span))
            });
            fields.insert(name.clone(), value);
        }
        Value::object(fields)
    }
}

impl Nested {
    fn value(&self, evaluator: &mut Evaluator<'_>) -> Result<Value, String> {
        let mut expanded = Expanded::default();
        self.items.iter().for_each(|item| item.expand(evaluator, &mut expanded));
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
    fn expand(&self, evaluator: &mut Evaluator<'_>, expanded: &mut Expanded) {
        let Some(Dynamic { for_each, iterator }) = &self.dynamic else {
            return expanded.blocks.push(self.block(evaluator, Marks::NONE));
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
        // With an unknown collection the content is still evaluated once, for its errors.
        for (key, value) in
            collection.entries().unwrap_or_else(|| vec![(Value::DYNAMIC, Value::DYNAMIC)])
        {
            let entry = Value::object([("key", key), ("value", value)]);
            let (key, block) =
                evaluator.binding([(iterator.clone(), entry)], |inner| self.block(inner, marks));
            let forget = |block: &Value| {
                block.map_children(|_, field| Value::unknown(field.ty()).with_marks(field.marks()))
            };
            expanded.blocks.push((key, if collection.is_known() { block } else { forget(&block) }));
        }
        if !collection.is_known() {
            expanded.unknown = Some(marks | expanded.unknown.unwrap_or_default());
        }
    }

    fn block(&self, evaluator: &mut Evaluator<'_>, marks: Marks) -> (Option<Name>, Value) {
        let label =
            self.key.as_ref().and_then(|expr| evaluator.value(expr).convert(&Type::String).ok());
        let key = label
            .filter(|label| label.marks().is_empty())
            .and_then(|label| label.as_str().map(Name::from));
        (key, self.form.object(evaluator, marks))
    }
}
