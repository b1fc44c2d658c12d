//! A type as it is written: a constraint, with the defaults of its optional attributes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ast::{Call, Expr, ExprKind};
use super::budget::{MAX_VALUE, too_large};
use super::{Diagnostic, Diagnostics, constant};
use crate::value::{
    Fields, Marks, Name, ObjectType, PathError, Step, Type, VALUE_BYTES, Value, unify,
};

#[derive(Clone, Debug)]
pub struct Constraint {
    pub ty: Type,
    defaults: Defaults,
}

/// Follows the shape of the type, as far as there is a default somewhere below.
#[derive(Clone, Debug, Default)]
enum Defaults {
    #[default]
    None,
    Elements(Box<Defaults>),
    Positions(Vec<Defaults>),
    Attributes {
        own: Fields,
        inner: BTreeMap<Name, Defaults>,
    },
}

const KEYWORDS: [&str; 9] =
    ["string", "number", "bool", "any", "list", "set", "map", "tuple", "object"];

impl Constraint {
    pub fn any() -> Self {
        Type::Dynamic.into()
    }

    /// The `type` of a variable.
    pub fn parse(expr: &Expr) -> Result<Self, Diagnostics> {
        let expr = expr.as_written()?;
        // Alone, these two still mean what they meant before collections had element types.
        match expr.keyword().as_deref() {
            Some("list") => Ok(Type::list(Type::Dynamic).into()),
            Some("map") => Ok(Type::map(Type::Dynamic).into()),
            _ => Self::nested(&expr),
        }
    }

    /// The `type` of an output or of `convert`, where `list` and `map` need an argument.
    pub fn parse_strictly(expr: &Expr) -> Result<Self, Diagnostics> {
        Self::nested(&expr.as_written()?)
    }

    /// Why a value with these marks does not fit. The path is left out if it could hold a secret's keys.
    pub fn explain(error: PathError, marks: Marks) -> String {
        if marks.is_empty() { error.to_string() } else { error.message }
    }

    /// Every object gains every optional attribute, so a small value can become a vast one.
    pub(super) fn has_room_for(&self, value: &Value) -> bool {
        let room = MAX_VALUE.bytes.saturating_sub(value.size().bytes);
        self.ty == self.ty.required() || self.defaults.room_left(value, &self.ty, room).is_some()
    }

    /// Fills in the defaults and converts.
    pub fn apply(&self, value: &Value) -> Result<Value, PathError> {
        if !self.has_room_for(value) {
            return Err(PathError::new(format!("with its optional attributes, {}", too_large())));
        }
        self.defaults.fill(value).convert(&self.ty)
    }

    fn nested(expr: &Expr) -> Result<Self, Diagnostics> {
        let invalid =
            |word: &str| expr.error(format!("`{word}` is not a type")).suggest(word, KEYWORDS);
        match &expr.kind {
            ExprKind::Parenthesized(inner) => Self::nested(inner),
            ExprKind::Variable(word) => match &**word {
                "string" => Ok(Type::String.into()),
                "number" => Ok(Type::Number.into()),
                "bool" => Ok(Type::Bool.into()),
                "any" => Ok(Self::any()),
                word if KEYWORDS.contains(&word) => Err(expr
                    .error(format!("`{word}` needs an argument, as in `list(string)`"))
                    .into()),
                word => Err(invalid(word).into()),
            },
            ExprKind::Call(call) => match (&*call.name.name, call.arguments.as_slice()) {
                ("list", [element]) => Self::collection(Type::list, element),
                ("set", [element]) => Self::collection(Type::set, element),
                ("map", [element]) => Self::collection(Type::map, element),
                ("tuple", [items]) => Self::tuple(items.written_list()?),
                ("object", [attributes]) => Self::object(attributes.written_map()?),
                ("optional", _) => Err(expr
                    .error("`optional` is only for the attributes of an object type")
                    .into()),
                (word, _) if KEYWORDS.contains(&word) => {
                    Err(expr.error(format!("`{word}` does not take these arguments")).into())
                }
                (word, _) => Err(invalid(word).into()),
            },
            _ => Err(expr
                .error("a type is required, such as `string` or `list(number)`, without quotes")
                .into()),
        }
    }

    fn collection(kind: fn(Type) -> Type, element: &Expr) -> Result<Self, Diagnostics> {
        let Self { ty, defaults } = Self::nested(element)?;
        let defaults =
            if defaults.is_none() { defaults } else { Defaults::Elements(Box::new(defaults)) };
        Ok(Self { ty: kind(ty), defaults })
    }

    fn tuple(items: &[Expr]) -> Result<Self, Diagnostics> {
        let items = items.iter().map(Self::nested).collect::<Result<Vec<_>, _>>()?;
        let (types, defaults): (Vec<_>, Vec<_>) =
            items.into_iter().map(|item| (item.ty, item.defaults)).unzip();
        let defaults = if defaults.iter().all(Defaults::is_none) {
            Defaults::None
        } else {
            Defaults::Positions(defaults)
        };
        Ok(Self { ty: Type::tuple(types), defaults })
    }

    fn object(attributes: &[(Expr, Expr)]) -> Result<Self, Diagnostics> {
        let (mut object, mut own, mut inner) =
            (ObjectType::default(), Fields::new(), BTreeMap::new());
        for (key, written) in attributes {
            // In a JSON string with escapes every part has the span of the whole string.
            let is_quoted = key.span != written.span && key.span.text().starts_with('"');
            let bare = key.literal_text().filter(|_| !is_quoted);
            let name = Name::from(
                bare.ok_or_else(|| key.error("an attribute's name must be a bare word"))?,
            );
            let (ty, default) = match &written.kind {
                ExprKind::Call(call) if &*call.name.name == "optional" => {
                    object.optional.insert(name.clone());
                    optional_parts(call)?
                }
                _ => (written, None),
            };
            let Self { ty, defaults } = Self::nested(ty)?;
            if let Some(default) = default {
                let unfit =
                    |error| default.error(format!("this default does not fit its type: {error}"));
                let converted = Self::from(ty.clone()).apply(&constant(default)?);
                own.insert(name.clone(), converted.map_err(unfit)?);
            }
            if !defaults.is_none() {
                inner.insert(name.clone(), defaults);
            }
            if object.attributes.insert(name.clone(), ty).is_some() {
                return Err(key.error(format!("the attribute `{name}` is declared twice")).into());
            }
        }
        let defaults = if own.is_empty() && inner.is_empty() {
            Defaults::None
        } else {
            Defaults::Attributes { own, inner }
        };
        Ok(Self { ty: Type::Object(Arc::new(object)), defaults })
    }
}

fn optional_parts(call: &Call) -> Result<(&Expr, Option<&Expr>), Diagnostic> {
    match call.arguments.as_slice() {
        [ty] => Ok((ty, None)),
        [ty, default] => Ok((ty, Some(default))),
        _ => {
            Err(Diagnostic::error("`optional` takes a type, and perhaps a default")
                .at(&call.name.span))
        }
    }
}

impl From<Type> for Constraint {
    fn from(ty: Type) -> Self {
        Self { ty, defaults: Defaults::None }
    }
}

impl Defaults {
    fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    fn below(&self, step: &Step) -> &Self {
        let found = match (self, step) {
            (Self::Elements(each), _) => Some(&**each),
            (Self::Positions(items), Step::Index(position)) => items.get(*position),
            (Self::Attributes { inner, .. }, _) => step.name().and_then(|name| inner.get(name)),
            _ => None,
        };
        found.unwrap_or(&Self::None)
    }

    fn own(&self, name: &str) -> Option<&Value> {
        if let Self::Attributes { own, .. } = self { own.get(name) } else { None }
    }

    /// What remains of `room` bytes after the nulls and defaults that `value` gains as a `ty`.
    fn room_left(&self, value: &Value, ty: &Type, room: usize) -> Option<usize> {
        let (Type::Object(object), Some(given)) = (ty, value.fields()) else {
            return value.steps().into_iter().try_fold(room, |room, (step, item)| {
                ty.member(&step)
                    .map_or(Some(room), |ty| self.below(&step).room_left(item, ty, room))
            });
        };
        object.attributes.iter().try_fold(room, |room, (name, ty)| {
            let (member, gained) = match (given.get(name), self.own(name)) {
                (Some(null), Some(default)) if null.is_null() => {
                    (default, default.size().bytes - VALUE_BYTES)
                }
                (Some(member), _) => (member, 0),
                (None, Some(default)) => (default, name.len() + default.size().bytes),
                (None, None) => return room.checked_sub(name.len() + VALUE_BYTES),
            };
            self.below(&Step::Attr(name.clone())).room_left(member, ty, room.checked_sub(gained)?)
        })
    }

    /// The value is not converted yet, so it may have any shape. What does not fit is left for the
    /// conversion to report.
    fn fill(&self, value: &Value) -> Value {
        if self.is_none() || (value.items().is_none() && value.fields().is_none()) {
            return value.clone();
        }
        let mut members: Vec<_> = value
            .steps()
            .into_iter()
            .map(|(step, item)| (self.below(&step).fill(item), step))
            .collect();
        if let (Self::Attributes { own, .. }, Some(given)) = (self, value.fields()) {
            for (name, default) in
                own.iter().filter(|(name, _)| given.get(*name).is_none_or(Value::is_null))
            {
                members.retain(|(_, step)| step.name() != Some(name));
                let step = Step::Attr(name.clone());
                members.push((self.below(&step).fill(default), step));
            }
            // An unknown that turns out null will take the default.
            for (member, step) in &mut members {
                if step.name().and_then(|name| own.get(name)).is_some_and(|own| !own.is_null()) {
                    *member = member.clone().not_null();
                }
            }
        }
        let (items, steps): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let shape = value.ty();
        let rebuild = |shape: &Type, items: Vec<Value>| match value.fields() {
            Some(_) => {
                let fields = steps.iter().filter_map(Step::name).cloned().zip(items).collect();
                Value::collect_fields(shape, fields)
            }
            None => Value::collect(shape, items),
        };
        // A collection stays one if its members still have a type in common.
        let unified = shape.element().and_then(|_| {
            let types: Vec<_> = items.iter().map(Value::ty).collect();
            let common = unify(&types).filter(|common| !common.is_dynamic())?;
            items.iter().map(|item| item.convert(&common).ok()).collect::<Option<Vec<_>>>()
        });
        unified
            .and_then(|unified| rebuild(&shape, unified))
            .or_else(|| rebuild(&Type::Dynamic, items).filter(|_| !steps.is_empty()))
            .map_or_else(|| value.clone(), |filled| filled.with_marks(value.marks()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::{Source, syntax};

    #[test]
    fn optional_attributes_cannot_make_a_value_larger_than_the_limit() {
        let long = "a".repeat(10_000);
        let default = format!(r#"a = optional(string, "{long}")"#);
        let table = [
            (format!("{long} = optional(string)"), Value::object(Fields::new())),
            (default.clone(), Value::object(Fields::new())),
            (default.clone(), Value::object([("a", Value::NULL)])),
            (format!("b = optional(object({{ {default} }}), {{}})"), Value::object(Fields::new())),
        ];
        for (attribute, object) in table {
            let text = format!("list(object({{ {attribute} }}))");
            let constraint =
                Constraint::parse(&syntax::expression(&Source::new("type", text)).unwrap())
                    .unwrap();
            let apply =
                |count| constraint.apply(&Value::tuple(vec![object.clone(); count])).map(drop);
            assert!(apply(100).is_ok());
            let refusal = apply(27_000).unwrap_err().to_string();
            assert!(refusal.contains("larger than the limit of 256 MiB"), "{refusal}");
        }
    }
}
