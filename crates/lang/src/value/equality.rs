//! The two kinds of equality: of structure, and the language's `==`.

use std::hash::{Hash, Hasher};

use super::{Data, Members, Type, Value};

/// A wholly known value as a key that is equal by the language's `==`.
pub struct Known<'a>(pub &'a Value);

impl PartialEq for Known<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_as(other.0)
    }
}

impl Eq for Known<'_> {}

impl Hash for Known<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0.data {
            Data::Bool(truth) => truth.hash(state),
            Data::String(text) => text.hash(state),
            // Equal fractions may differ beyond a double's bits.
            Data::Number(number) => match number.to_i64() {
                Some(whole) => whole.hash(state),
                None => number.to_f64().to_bits().hash(state),
            },
            Data::Map(fields) => fields.keys().for_each(|key| key.hash(state)),
            _ => {}
        }
        self.0.children().for_each(|child| Known(child).hash(state));
    }
}

impl<T: PartialEq> PartialEq for Members<T> {
    fn eq(&self, other: &Self) -> bool {
        if std::ptr::eq(self, other) {
            return true;
        }
        // Equal members have equal types, so only an empty collection needs its own compared.
        let element = |members: &Self| members.ty.get().and_then(Type::element).cloned();
        self.items == other.items && element(self) == element(other)
    }
}

impl Value {
    /// The language's `==`, which never converts and ignores marks. `None` when it cannot be told
    /// before the unknowns are known.
    pub fn equals(&self, other: &Self) -> Option<bool> {
        match (&self.data, &other.data) {
            (Data::Unknown(..), Data::Unknown(..)) => None,
            (Data::Unknown(..), _) => self.cannot_become(other).then_some(false),
            (_, Data::Unknown(..)) => other.cannot_become(self).then_some(false),
            (Data::Null(_), _) | (_, Data::Null(_)) => Some(self.is_null() && other.is_null()),
            (Data::Bool(_) | Data::Number(_) | Data::String(_), _) if other.is_wholly_known() => {
                Some(self.data == other.data)
            }
            _ => self.container_equals(other),
        }
    }

    /// Whether both are known and equal, marks aside.
    pub fn same_as(&self, other: &Self) -> bool {
        self.equals(other) == Some(true)
    }

    fn cannot_become(&self, known: &Self) -> bool {
        self.range().excludes(known) || (!known.is_null() && !known.ty().conforms_to(&self.ty()))
    }

    fn container_equals(&self, other: &Self) -> Option<bool> {
        let (ours, theirs) = (self.ty(), other.ty());
        if self.has_undecided_type() || other.has_undecided_type() {
            return (!ours.conforms_to(&theirs) && !theirs.conforms_to(&ours)).then_some(false);
        }
        if ours != theirs {
            return Some(false);
        }
        if let (Data::Set(a), Data::Set(b)) = (&self.data, &other.data) {
            let open = a.iter().chain(b.iter()).any(|item| !item.is_known());
            return (!open).then(|| !a.has_unknown && a.items == b.items);
        }
        let same_shape = match (self.fields(), other.fields()) {
            (Some(a), Some(b)) => a.keys().eq(b.keys()),
            _ => self.items().map(<[_]>::len) == other.items().map(<[_]>::len),
        };
        if !same_shape {
            return Some(false);
        }
        let mut answers = self.children().zip(other.children()).map(|(a, b)| a.equals(b));
        answers.find(|answer| *answer != Some(true)).unwrap_or(Some(true))
    }

    fn has_undecided_type(&self) -> bool {
        match &self.data {
            Data::Unknown(ty, _) => ty.has_dynamic(),
            _ => !self.is_wholly_known() && self.children().any(Self::has_undecided_type),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Refinement;

    #[test]
    fn equality_never_converts_and_sees_through_refinements() {
        let text = || Value::unknown(Type::String);
        let prefixed = Value::refined(Type::String, Refinement::starting_with("id-"));
        let table = [
            (Value::from(1_i64), Value::from("1"), Some(false)),
            (Value::null(Type::String), Value::NULL, Some(true)),
            (Value::list(Type::String, ["a".into()]), Value::tuple(["a".into()]), Some(false)),
            ("e\u{301}".into(), "\u{e9}".into(), Some(true)),
            (text(), "a".into(), None),
            (text(), Value::NULL, None),
            (text(), 1_i64.into(), Some(false)),
            (prefixed.clone(), "other".into(), Some(false)),
            (prefixed, "id-1".into(), None),
            (Value::tuple([text()]), Value::tuple(["a".into(), "b".into()]), Some(false)),
        ];
        for (a, b, expected) in table {
            assert_eq!(a.equals(&b), expected, "{a:?} == {b:?}");
            assert_eq!(b.equals(&a), expected, "{b:?} == {a:?}");
        }
    }
}
