//! Converting a value to a type constraint.

use super::{
    Data, Fields, Name, Number, ObjectType, PathError, Refinement, Step, Type, Value, unify,
};

/// Whether some value of type `from` converts to `to`.
pub fn convertible(from: &Type, to: &Type) -> bool {
    mismatch(from, to).is_none()
}

/// Why no value of type `from` converts to `to`.
fn mismatch(from: &Type, to: &Type) -> Option<PathError> {
    let inside = |step: Step, from: &Type, to: &Type| Some(mismatch(from, to)?.within(step));
    match (from, to) {
        (Type::Dynamic, _) | (_, Type::Dynamic) => None,
        (Type::Bool, Type::Bool) | (Type::Number, Type::Number) => None,
        (Type::String, other) | (other, Type::String) if other.is_primitive() => None,
        (Type::List(a) | Type::Set(a), Type::List(b) | Type::Set(b))
        | (Type::Map(a), Type::Map(b)) => {
            mismatch(a, b).map(|error| PathError::new(format!("in each element: {error}")))
        }
        (Type::Tuple(a), Type::Tuple(b)) if a.len() == b.len() => a
            .iter()
            .zip(b.iter())
            .enumerate()
            .find_map(|(at, (a, b))| inside(Step::Index(at), a, b)),
        (Type::Tuple(_), Type::Tuple(b)) => {
            Some(PathError::new(format!("a tuple of length {} is required", b.len())))
        }
        (Type::Tuple(items), Type::List(_) | Type::Set(_)) => match element_type(from, to) {
            Ok(element) => {
                items.iter().enumerate().find_map(|(at, ty)| inside(Step::Index(at), ty, &element))
            }
            Err(error) => Some(error),
        },
        (Type::Object(object), Type::Map(_)) => match element_type(from, to) {
            Ok(element) => object
                .attributes
                .iter()
                .find_map(|(key, ty)| inside(Step::Key(key.clone()), ty, &element)),
            Err(error) => Some(error),
        },
        (Type::Object(_) | Type::Map(_), Type::Object(wanted)) => {
            wanted.attributes.iter().find_map(|(name, ty)| {
                let optional = wanted.optional.contains(name);
                match (from.attribute(name), from.element()) {
                    (Some(given), _) => inside(Step::Attr(name.clone()), given, ty),
                    _ if optional => None,
                    (_, Some(element)) => inside(Step::Attr(name.clone()), element, ty),
                    _ => Some(missing(name)),
                }
            })
        }
        _ => Some(PathError::new(format!("{to} required, but this is {from}"))),
    }
}

/// The element type that the members of a tuple or object take in the collection `to`.
fn element_type(from: &Type, to: &Type) -> Result<Type, PathError> {
    let members: Vec<Type> = from.members().into_iter().cloned().collect();
    match to.element() {
        Some(Type::Dynamic) if !members.is_empty() => unify(&members)
            .filter(|ty| {
                !ty.is_dynamic() || from.is_mapping() || members.iter().all(Type::is_dynamic)
            })
            .ok_or_else(mixed_elements),
        element => Ok(element.cloned().unwrap_or(Type::Dynamic)),
    }
}

fn missing(attribute: &Name) -> PathError {
    PathError::new(format!("the attribute {attribute:?} is required"))
}

fn mixed_elements() -> PathError {
    PathError::new("all elements must have the same type")
}

/// `to`, with each `Dynamic` replaced by what `from` has in that place.
fn filled_in(from: &Type, to: &Type) -> Type {
    match (from, to) {
        (Type::Dynamic, _) => to.required(),
        (_, Type::Dynamic) => from.clone(),
        (_, Type::List(element) | Type::Set(element) | Type::Map(element)) => {
            let members: Vec<Type> = from.members().into_iter().cloned().collect();
            to.with_element(filled_in(&unify(&members).unwrap_or(Type::Dynamic), element))
        }
        (Type::Tuple(a), Type::Tuple(b)) => {
            Type::tuple(a.iter().zip(b.iter()).map(|(a, b)| filled_in(a, b)))
        }
        (_, Type::Object(object)) => Type::object(object.attributes.iter().map(|(name, ty)| {
            let given = from.attribute(name).or(from.element()).unwrap_or(&Type::Dynamic);
            (name.clone(), filled_in(given, ty))
        })),
        _ => to.required(),
    }
}

/// OpenTofu loses these marks in some conversions, and that shows in a plan's sensitive paths.
fn without_mark_on_null(value: Value) -> Value {
    if value.is_null() { value.unmarked() } else { value }
}

impl Value {
    /// The value as one of type `to`. Marks stay where they are, but for those on some nulls.
    pub fn convert(&self, to: &Type) -> Result<Self, PathError> {
        if to.is_dynamic() {
            return Ok(self.clone());
        }
        let from = self.ty();
        if from == *to || from == to.required() {
            return Ok(self.clone());
        }
        match mismatch(&from, to) {
            Some(error) => Err(error),
            None => self.reshape(to),
        }
    }

    /// Converts between types that `mismatch` has passed.
    fn reshape(&self, to: &Type) -> Result<Self, PathError> {
        let converted = match (&self.data, to) {
            (_, Type::Dynamic) => return Ok(self.clone()),
            _ if self.ty() == *to => return Ok(self.clone()),
            (Data::Null(from), _) => Self::null(filled_in(from, to)),
            (Data::Unknown(from, _), _) => self.reshape_unknown(from, filled_in(from, to)),
            (Data::Bool(truth), _) => truth.to_string().into(),
            (Data::Number(number), _) => number.to_string().into(),
            (Data::String(text), Type::Number) => {
                Number::parse(text).map_err(PathError::new)?.into()
            }
            (Data::String(text), _) => match &**text {
                "true" | "1" => true.into(),
                "false" | "0" => false.into(),
                _ => return Err(PathError::new("a bool is required: \"true\" or \"false\"")),
            },
            (Data::Set(items), Type::List(_)) if items.has_unknown && items.len() > 1 => {
                Self::unknown(filled_in(&self.ty(), to))
            }
            (_, Type::Object(wanted)) => self.reshape_to_object(wanted)?,
            (_, Type::Tuple(types)) => {
                let pairs = self.steps().into_iter().zip(types.iter());
                let items =
                    pairs.map(|((step, item), ty)| item.reshape(ty).map_err(|e| e.within(step)));
                Self::tuple(items.collect::<Result<Vec<_>, _>>()?)
            }
            _ => self.reshape_to_collection(to)?,
        };
        Ok(converted.with_marks(self.marks))
    }

    fn reshape_unknown(&self, from: &Type, to: Type) -> Self {
        let range = self.range();
        let mut refinement = Refinement { not_null: range.not_null, ..Refinement::default() };
        if to.element().is_some() && !from.is_dynamic() {
            let (min, max) = match from {
                Type::Tuple(_) | Type::Object(_) => {
                    (from.members().len(), Some(from.members().len()))
                }
                _ => (range.min_length, range.max_length),
            };
            // Elements may merge in a set.
            refinement =
                refinement.with_length(if let Type::Set(_) = to { min.min(1) } else { min }, max);
        }
        Self::refined(to, refinement)
    }

    fn reshape_to_object(&self, wanted: &ObjectType) -> Result<Self, PathError> {
        let attribute = |(name, ty): (&Name, &Type)| match self.field(name) {
            Some(given) => match given.convert(ty) {
                Ok(value) => Ok((name.clone(), without_mark_on_null(value))),
                Err(error) => Err(error.within(Step::Attr(name.clone()))),
            },
            None if wanted.optional.contains(name) => Ok((name.clone(), Self::null(ty.required()))),
            None => Err(missing(name)),
        };
        Ok(Self::object(wanted.attributes.iter().map(attribute).collect::<Result<Fields, _>>()?))
    }

    fn reshape_to_collection(&self, to: &Type) -> Result<Self, PathError> {
        let from = self.ty();
        let element = match (from.element(), to.element()) {
            (Some(given), Some(Type::Dynamic)) => given.clone(),
            (Some(_), Some(wanted)) => wanted.clone(),
            _ => element_type(&from, to)?,
        };
        let each = |(step, item): (Step, &Self)| {
            item.reshape(&element).map_err(|error| error.within(step))
        };
        let mut items = self.steps().into_iter().map(each).collect::<Result<Vec<_>, _>>()?;
        if matches!((&from, to), (_, Type::Set(_)) | (Type::List(_), Type::List(_))) {
            items = items.into_iter().map(without_mark_on_null).collect();
        }
        // An `any` deeper in the constraint can leave the elements with different types.
        if element.has_dynamic()
            && !element.is_dynamic()
            && !items.is_empty()
            && !matches!(to, Type::Set(_))
        {
            let common = unify(&items.iter().map(Self::ty).collect::<Vec<_>>())
                .ok_or_else(mixed_elements)?;
            items = items.iter().map(|item| item.convert(&common)).collect::<Result<_, _>>()?;
        }
        let shape = to.with_element(element);
        match self.fields() {
            Some(fields) => {
                Self::collect_fields(&shape, fields.keys().cloned().zip(items).collect())
            }
            None => Self::collect(&shape, items),
        }
        .ok_or_else(mixed_elements)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::value::Marks;

    #[test]
    fn a_collection_of_any_takes_the_type_that_its_elements_share() {
        let mixed = Value::tuple([1_i64.into(), "two".into(), Value::NULL]);
        let expected = Value::list(Type::String, ["1".into(), "two".into(), Value::NULL]);
        assert_eq!(mixed.convert(&Type::list(Type::Dynamic)), Ok(expected));
    }

    #[test]
    fn objects_lose_extra_attributes_gain_optional_ones_and_keep_marks() {
        let attributes = [("port".into(), Type::Number), ("note".into(), Type::String)].into();
        let wanted =
            Type::Object(Arc::new(ObjectType { attributes, optional: ["note".into()].into() }));
        let secret = |value: Value| value.with_marks(Marks::SENSITIVE);
        let given = Value::object([("port", secret("80".into())), ("extra", true.into())]);
        let expected =
            Value::object([("port", secret(80_i64.into())), ("note", Value::null(Type::String))]);
        assert_eq!(given.convert(&wanted), Ok(expected));
    }

    #[test]
    fn an_error_says_where_and_never_shows_the_value() {
        let given = Value::object([("ports", Value::tuple(["80".into(), "hunter2".into()]))]);
        let error =
            given.convert(&Type::object([("ports", Type::list(Type::Number))])).unwrap_err();
        assert_eq!(error.to_string(), "at ports[1]: a number is required");
    }
}
