//! What is known of a value that is not known yet.

use std::cmp::Ordering;
use std::sync::Arc;

use unicode_segmentation::UnicodeSegmentation;

use super::{Data, Number, Type, Value, normalized};

/// Each field applies only to the types that it makes sense for. The default says nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refinement {
    pub not_null: bool,
    pub prefix: String,
    pub min: Option<Bound>,
    pub max: Option<Bound>,
    pub min_length: usize,
    pub max_length: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub value: Number,
    pub inclusive: bool,
}

impl Bound {
    pub fn inclusive(value: impl Into<Number>) -> Self {
        Self { value: value.into(), inclusive: true }
    }

    /// Whether `number` lies beyond this bound, on the given side of it.
    fn excludes(&self, number: &Number, side: Ordering) -> bool {
        match number.compare(&self.value) {
            Ordering::Equal => !self.inclusive,
            order => order == side,
        }
    }
}

impl Refinement {
    pub fn not_null() -> Self {
        Self { not_null: true, ..Self::default() }
    }

    /// For a string that starts with `text` and goes on. What follows could combine with the last
    /// character, so that is dropped unless it is a separator.
    pub fn starting_with(text: &str) -> Self {
        let text = normalized(text);
        let end = match text.grapheme_indices(true).next_back() {
            Some((_, last))
                if last.len() == 1 && "-_:;/\\,.(){}[]|?!~ \t@#$%^&*+\"'".contains(last) =>
            {
                text.len()
            }
            Some((start, _)) => start,
            None => 0,
        };
        Self { prefix: text[..end].to_owned(), ..Self::not_null() }
    }

    pub fn with_length(mut self, min: usize, max: Option<usize>) -> Self {
        (self.min_length, self.max_length) = (min, max);
        self
    }

    /// Whether the unknown can never turn out to be the known `value`.
    pub fn excludes(&self, value: &Value) -> bool {
        match &value.data {
            Data::Null(_) => self.not_null,
            Data::String(text) => !text.starts_with(&self.prefix),
            Data::Number(number) => {
                self.min.as_ref().is_some_and(|min| min.excludes(number, Ordering::Less))
                    || self.max.as_ref().is_some_and(|max| max.excludes(number, Ordering::Greater))
            }
            Data::List(_) | Data::Set(_) | Data::Map(_) => {
                let actual = value.range();
                actual.max_length.is_some_and(|max| max < self.min_length)
                    || self.max_length.is_some_and(|max| max < actual.min_length)
            }
            _ => false,
        }
    }
}

/// A list of a fixed length becomes a list of unknowns, unless that would take this much room.
const MAX_SPELLED_OUT: usize = 1 << 20;

impl Value {
    /// An unknown value, or a known one where the refinement leaves only one possibility.
    pub fn refined(ty: Type, refinement: Refinement) -> Self {
        if ty.is_dynamic() || refinement == Refinement::default() {
            return Self::unknown(ty);
        }
        if refinement.not_null {
            if let (Some(min), Some(max)) = (&refinement.min, &refinement.max)
                && min.inclusive
                && min == max
            {
                return min.value.clone().into();
            }
            let unknowns = |count| std::iter::repeat_n(Self::DYNAMIC, count);
            match (&ty, refinement.max_length.filter(|max| *max == refinement.min_length)) {
                (Type::List(element), Some(count @ ..MAX_SPELLED_OUT)) => {
                    return Self::list(Type::clone(element), unknowns(count));
                }
                (Type::Set(element), Some(count @ ..=1)) => {
                    return Self::set(Type::clone(element), unknowns(count));
                }
                (Type::Map(element), Some(0)) => {
                    return Self::map(Type::clone(element), super::Fields::new());
                }
                _ => {}
            }
        }
        Self::plain(Data::Unknown(ty, Some(Arc::new(refinement))))
    }

    /// The same value, with the promise that an unknown one will not be null.
    pub fn not_null(self) -> Self {
        match &self.data {
            Data::Unknown(ty, _) => {
                let refinement = Refinement { not_null: true, ..self.range() };
                Self::refined(ty.clone(), refinement).with_marks(self.marks)
            }
            _ => self,
        }
    }

    /// What is certain of this value, known or not.
    pub fn range(&self) -> Refinement {
        let known = Refinement::not_null();
        match &self.data {
            Data::Unknown(_, refinement) => refinement.as_deref().cloned().unwrap_or_default(),
            Data::Null(_) => Refinement::default(),
            Data::Bool(_) => known,
            Data::String(text) => Refinement { prefix: text.to_string(), ..known },
            Data::Number(number) => {
                let bound = Some(Bound::inclusive(number.clone()));
                Refinement { min: bound.clone(), max: bound, ..known }
            }
            Data::Set(items) if items.has_unknown && items.len() > 1 => known,
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => {
                known.with_length(items.len(), Some(items.len()))
            }
            Data::Map(fields) | Data::Object(fields) => {
                known.with_length(fields.len(), Some(fields.len()))
            }
        }
    }

    /// The number of members of a container, which may be unknown within bounds.
    pub fn length(&self) -> Self {
        let (min, max) = match &self.data {
            Data::Unknown(Type::Tuple(items), _) => (items.len(), Some(items.len())),
            Data::Unknown(Type::Object(object), _) => {
                (object.attributes.len(), Some(object.attributes.len()))
            }
            // Unknown elements may turn out equal to others.
            Data::Set(items) if items.has_unknown => (1, Some(items.len())),
            _ => {
                let range = self.range();
                (range.min_length, range.max_length)
            }
        };
        let (min, max) =
            (Some(Bound::inclusive(min)), Some(Bound::inclusive(max.unwrap_or(usize::MAX))));
        Self::refined(Type::Number, Refinement { min, max, ..Refinement::not_null() })
            .with_marks(self.marks)
    }

    /// With null in place of every unknown.
    pub fn unknowns_as_null(&self) -> Self {
        match &self.data {
            Data::Unknown(ty, _) => Self::null(ty.clone()).with_marks(self.marks),
            _ if self.is_wholly_known() => self.clone(),
            _ => self.map_children(|_, child| child.unknowns_as_null()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_keeps_only_what_later_text_cannot_change() {
        for (text, prefix) in [("arn:", "arn:"), ("abc", "ab"), ("é", ""), ("", "")] {
            assert_eq!(Refinement::starting_with(text).prefix, prefix);
        }
    }

    #[test]
    fn a_refinement_that_leaves_one_shape_becomes_known() {
        let two = Value::refined(
            Type::list(Type::String),
            Refinement::not_null().with_length(2, Some(2)),
        );
        assert_eq!(two.items().unwrap(), vec![Value::unknown(Type::String); 2]);
        assert_eq!(two.length(), Value::from(2_i64));
        assert!(!Value::set(Type::String, ["a".into(), Value::DYNAMIC]).length().is_known());
    }
}
