//! Marks: facts that follow a value into everything computed from it.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

use super::{Data, Members, Path, Step, Value};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks(u8);

/// The marks of a value by where they sit, to put them back after a provider call.
pub type PathMarks = Vec<(Path, Marks)>;

impl Marks {
    pub const NONE: Self = Self(0);
    /// Never shown.
    pub const SENSITIVE: Self = Self(1);
    /// Never stored.
    pub const EPHEMERAL: Self = Self(2);
    /// Never shown either, but the language does not know of it: it changes no result and causes
    /// no error. The daemon puts it where OpenTofu lets a secret pass unmarked.
    pub const HIDDEN: Self = Self(4);

    /// Those that the language knows of.
    pub fn declared(self) -> Self {
        self.without(Self::HIDDEN)
    }

    pub fn is_hidden(self) -> bool {
        self.0 & Self::HIDDEN.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn is_sensitive(self) -> bool {
        self.0 & Self::SENSITIVE.0 != 0
    }

    pub fn is_ephemeral(self) -> bool {
        self.0 & Self::EPHEMERAL.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Marks {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl fmt::Debug for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.is_sensitive(), self.is_ephemeral()) {
            (true, true) => "sensitive, ephemeral",
            (true, false) => "sensitive",
            (false, true) => "ephemeral",
            (false, false) if self.is_hidden() => "hidden",
            (false, false) => "unmarked",
        })
    }
}

impl Value {
    /// The marks on the value itself.
    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// The marks on the value and on anything inside it.
    pub fn deep_marks(&self) -> Marks {
        self.marks | self.inner_marks()
    }

    fn inner_marks(&self) -> Marks {
        match &self.data {
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => items.inner_marks,
            Data::Map(fields) | Data::Object(fields) => fields.inner_marks,
            _ => Marks::NONE,
        }
    }

    pub fn with_marks(mut self, marks: Marks) -> Self {
        self.marks |= marks;
        self
    }

    /// Without the marks on the value itself. Those inside it stay.
    pub fn unmarked(&self) -> Self {
        Self::plain(self.data.clone())
    }

    pub fn unmarked_deep(&self) -> Self {
        if self.inner_marks().is_empty() {
            return self.unmarked();
        }
        self.unmarked()
            .remarked(|_, child| (!child.deep_marks().is_empty()).then(|| child.unmarked_deep()))
    }

    /// As `map_children`, where `change` gives other marks to a few children and `None` for the rest.
    fn remarked(&self, change: impl Fn(&Step, &Self) -> Option<Self>) -> Self {
        let Data::Object(fields) = &self.data else {
            return self.map_children(|step, it| change(&step, it).unwrap_or_else(|| it.clone()));
        };
        let mut items = fields.items.clone();
        for (name, item) in &mut items {
            if let Some(changed) = change(&Step::Attr(name.clone()), item) {
                *item = changed;
            }
        }
        let data = Data::Object(Members::mapping(items, fields.ty.get().cloned()));
        Self { data, marks: self.marks }
    }

    pub fn path_marks(&self) -> PathMarks {
        let mut found = Vec::new();
        self.walk(&mut Path::default(), &mut |path, value| {
            if !value.marks.is_empty() {
                found.push((path.clone(), value.marks));
            }
            !value.inner_marks().is_empty()
        });
        found
    }

    pub fn sensitive_paths(&self) -> Vec<Path> {
        let marked = self.path_marks().into_iter();
        marked.filter(|(_, marks)| marks.is_sensitive()).map(|(path, _)| path).collect()
    }

    pub fn hidden_paths(&self) -> Vec<Path> {
        let marked = self.path_marks().into_iter();
        marked.filter(|(_, marks)| marks.is_hidden()).map(|(path, _)| path).collect()
    }

    /// Without `unwanted`, at any depth.
    pub fn without_marks(&self, unwanted: Marks) -> Self {
        if self.deep_marks().without(unwanted) == self.deep_marks() {
            return self.clone();
        }
        let kept = Self { data: self.data.clone(), marks: self.marks.without(unwanted) };
        kept.remarked(|_, child| Some(child.without_marks(unwanted)))
    }

    /// Puts marks where the paths lead. A path that leads nowhere is dropped.
    pub fn with_path_marks(&self, marks: &[(Path, Marks)]) -> Self {
        let remaining: Vec<_> = marks.iter().map(|(path, marks)| (path.steps(), *marks)).collect();
        self.mark_along(&remaining)
    }

    pub fn with_sensitive_paths(&self, paths: &[Path]) -> Self {
        let remaining: Vec<_> = paths.iter().map(|path| (path.steps(), Marks::SENSITIVE)).collect();
        self.mark_along(&remaining)
    }

    pub fn with_hidden_paths<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Self {
        self.mark_along(&Vec::from_iter(paths.into_iter().map(|it| (it.steps(), Marks::HIDDEN))))
    }

    fn mark_along(&self, remaining: &[(&[Step], Marks)]) -> Self {
        let here = remaining.iter().filter(|(steps, _)| steps.is_empty());
        let marked =
            self.clone().with_marks(here.fold(Marks::NONE, |all, (_, marks)| all | *marks));
        let is_there = |(steps, marks): &(&[Step], Marks)| {
            let end = steps.iter().try_fold(&marked, Self::child);
            end.is_none_or(|end| marks.without(end.marks).is_empty())
        };
        if remaining.iter().all(is_there) {
            return marked;
        }
        marked.remarked(|step, child| {
            let below = remaining.iter().filter_map(|(steps, marks)| {
                let (first, rest) = steps.split_first()?;
                first.selects_same(step).then_some((rest, *marks))
            });
            let below: Vec<_> = below.collect();
            (!below.is_empty()).then(|| child.mark_along(&below))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Type;

    #[test]
    fn marks_come_off_and_go_back_by_path() {
        let secret = Value::from("s").with_marks(Marks::SENSITIVE);
        let value = Value::object([("list", Value::list(Type::String, ["a".into(), secret]))]);
        let plain = value.unmarked_deep();
        assert!(plain.deep_marks().is_empty());
        assert_eq!(value.sensitive_paths()[0].to_string(), "list[1]");
        assert_eq!(plain.with_path_marks(&value.path_marks()), value);
    }

    #[test]
    fn a_set_takes_the_marks_of_its_elements() {
        let set = Value::set(Type::String, [Value::from("s").with_marks(Marks::SENSITIVE)]);
        assert!(set.marks().is_sensitive());
        assert_eq!(set.items().unwrap(), [Value::from("s")]);
    }
}
