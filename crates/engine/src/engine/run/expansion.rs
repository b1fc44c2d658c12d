//! `count`, `for_each` and `enabled`: from a block to its instances, and back to one value.

use std::sync::atomic::Ordering;

use super::{Done, EvalScope, Failed, Phase};
use crate::lang::Diagnostic;
use crate::lang::ast::Expr;
use crate::module::addr::InstanceKey;
use crate::module::blocks::Repetition;
use crate::value::{Marks, Type, Value};

/// Of all resources, modules, providers and imports together. Far above real use, and low enough
/// that a slip cannot exhaust memory.
const MAX_INSTANCES: usize = 200_000;

/// What sets one instance apart from the others of its block.
#[derive(Clone)]
pub enum Each {
    Single,
    Index(Value),
    Entry { key: Value, value: Value },
}

impl Each {
    /// For an instance that is no longer declared, and so has no `each.value`.
    pub fn of_key(key: Option<&InstanceKey>) -> Self {
        match key {
            None => Self::Single,
            Some(key @ InstanceKey::Index(_)) => Self::Index(key.to_value()),
            Some(key) => Self::Entry { key: key.to_value(), value: Value::DYNAMIC },
        }
    }

    pub fn key(&self) -> Option<InstanceKey> {
        match self {
            Self::Single => None,
            Self::Index(key) | Self::Entry { key, .. } => InstanceKey::from_value(key),
        }
    }

    /// The value of a block with these instances, which come in the order of their keys.
    pub fn assemble(
        repetition: &Repetition,
        instances: Vec<(Option<InstanceKey>, Value)>,
        ty: &Type,
    ) -> Value {
        let mut instances = instances.into_iter();
        match repetition {
            Repetition::Count(_) => {
                let mut items = Vec::new();
                for (key, value) in instances {
                    if let Some(InstanceKey::Index(index @ ..MAX_INSTANCES)) = key {
                        items.resize(index, Value::unknown(ty.clone()));
                        items.push(value);
                    }
                }
                Value::tuple(items)
            }
            Repetition::ForEach(_) => {
                Value::object(instances.filter_map(|instance| match instance {
                    (Some(InstanceKey::Name(name)), value) => Some((name, value)),
                    _ => None,
                }))
            }
            _ => match (instances.find(|(key, _)| key.is_none()), repetition) {
                (Some((_, value)), _) => value,
                (None, Repetition::Enabled(_)) => Value::null(ty.clone()),
                (None, _) => Value::unknown(ty.clone()),
            },
        }
    }
}

impl EvalScope<'_> {
    /// An unknown or failed expansion is an error. It never means "no instances".
    pub fn expand(&self, repetition: &Repetition) -> Done<Vec<Each>> {
        self.counted(repetition.expr(), || self.instances(repetition))
    }

    fn counted(
        &self,
        expr: Option<&Expr>,
        expand: impl FnOnce() -> Done<Vec<Each>>,
    ) -> Done<Vec<Each>> {
        let total = &self.run.instances;
        // The block that went beyond the limit has said so.
        if total.load(Ordering::Relaxed) > MAX_INSTANCES {
            return Err(Failed);
        }
        let instances = expand()?;
        if total.fetch_add(instances.len(), Ordering::Relaxed) + instances.len() <= MAX_INSTANCES {
            return Ok(instances);
        }
        let summary = format!(
            "the configuration has more than the limit of {MAX_INSTANCES} instances in all"
        );
        let error =
            expr.iter().fold(Diagnostic::limit(summary), |error, expr| error.at(&expr.span));
        Err(self.run.fail(self.in_module(error)))
    }

    fn instances(&self, repetition: &Repetition) -> Done<Vec<Each>> {
        let Some(expr) = repetition.expr() else { return Ok(vec![Each::Single]) };
        // Validation goes on into the block, to find its errors too.
        let validating = self.run.phase == Phase::Validate;
        let value = self
            .evaluate(expr)
            .or_else(|failed| if validating { Ok(Value::DYNAMIC) } else { Err(failed) })?;
        let (argument, instances, stand_in) = match repetition {
            Repetition::Count(_) => {
                ("count", by_count(&value), Each::Index(Value::unknown(Type::Number)))
            }
            Repetition::ForEach(_) => (
                "for_each",
                by_key(&value),
                Each::Entry { key: Value::unknown(Type::String), value: Value::DYNAMIC },
            ),
            _ => ("enabled", by_switch(&value), Each::Single),
        };
        let error = match instances {
            _ if value.is_null() => invalid(expr, argument, "it is null"),
            _ if value.marks().is_ephemeral() => invalid(expr, argument, "it is ephemeral"),
            Err(problem) => invalid(expr, argument, &problem),
            Ok(known) if validating => {
                // So that too many are refused before any is planned. The stand-in counts as one.
                let others = known.map_or(0, |known| known.len().saturating_sub(1));
                self.run.instances.fetch_add(others, Ordering::Relaxed);
                return Ok(vec![stand_in]);
            }
            Ok(Some(instances)) => return Ok(instances),
            Ok(None) => invalid(expr, argument, "it is not known until apply").detail(
                "the instances must be known at plan: make them from values in the \
                 configuration, or apply what they depend on first",
            ),
        };
        let failed = self.run.fail(self.in_module(error));
        if validating { Ok(vec![stand_in]) } else { Err(failed) }
    }

    /// The `for_each` of an `import` block, which also takes a tuple.
    pub fn expand_import(&self, expr: &Expr) -> Done<Vec<Each>> {
        let value = self.evaluate(expr)?;
        match value
            .entries()
            .filter(|_| matches!(value.ty(), Type::Tuple(_)) && value.marks().declared().is_empty())
        {
            Some(entries) => self.counted(Some(expr), || Ok(each_entry(entries, value.marks()))),
            None => self.expand(&Repetition::ForEach(expr.clone())),
        }
    }
}

fn invalid(expr: &Expr, argument: &str, problem: &str) -> Diagnostic {
    expr.error(format!("invalid `{argument}`: {problem}"))
}

/// `None` when the instances are not known yet.
type Instances = Result<Option<Vec<Each>>, String>;

fn by_count(value: &Value) -> Instances {
    let count = value.convert(&Type::Number).map_err(|error| error.to_string())?;
    match count.as_number().map(|number| number.to_usize()) {
        Some(Some(count @ ..=MAX_INSTANCES)) => {
            Ok(Some((0..count).map(|index| Each::Index(index.into())).collect()))
        }
        Some(_) => Err(format!(
            "a whole number from 0 to the limit of {MAX_INSTANCES} instances is required"
        )),
        None => Ok(None),
    }
}

fn by_switch(value: &Value) -> Instances {
    if value.marks().is_sensitive() {
        return Err("it is sensitive".to_owned());
    }
    let enabled = value.convert(&Type::Bool).map_err(|error| error.to_string())?;
    Ok(enabled.as_bool().map(|enabled| Vec::from_iter(enabled.then_some(Each::Single))))
}

fn by_key(value: &Value) -> Instances {
    let items = value.items().unwrap_or_default();
    match value.ty() {
        _ if value.marks().is_sensitive() => {
            return Err("it is sensitive, and its keys would show in addresses".to_owned());
        }
        Type::Dynamic | Type::Map(_) | Type::Object(_) => {}
        Type::Set(element)
            if !matches!(*element, Type::String | Type::Dynamic)
                && (!items.is_empty() || !value.is_known()) =>
        {
            return Err(format!("a set must hold strings, and this is a set of {element}"));
        }
        Type::Set(_) if !value.is_wholly_known() => return Ok(None),
        Type::Set(_) if items.iter().any(Value::is_null) => {
            return Err("the set holds a null".to_owned());
        }
        Type::Set(_) => {}
        other => {
            return Err(format!("a map or a set of strings is required, and this is a {other}"));
        }
    }
    Ok(value.entries().map(|entries| each_entry(entries, value.marks())))
}

/// A hidden collection passes its mark on to the values. The keys show in addresses anyway.
fn each_entry(entries: Vec<(Value, Value)>, marks: Marks) -> Vec<Each> {
    let each = |(key, value): (_, Value)| Each::Entry { key, value: value.with_marks(marks) };
    entries.into_iter().map(each).collect()
}
