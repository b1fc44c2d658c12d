//! Types and values: null, unknown, marks, exact numbers, conversion, JSON and MessagePack.

mod convert;
mod equality;
pub mod json;
mod marks;
pub mod msgpack;
mod number;
mod order;
mod path;
mod size;
mod types;
mod unify;
mod unknown;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use unicode_normalization::UnicodeNormalization;

pub use convert::convertible;
pub use equality::Known;
pub use marks::Marks;
pub use number::{Number, NumberError};
pub use path::{Path, PathError, Step};
pub use size::{Size, VALUE_BYTES};
pub use types::{ObjectType, Type};
pub use unify::unify;
pub use unknown::{Bound, Refinement};

/// An identifier, an attribute name or a map key.
pub type Name = Arc<str>;
pub type Fields = BTreeMap<Name, Value>;

/// An immutable value that is cheap to clone.
///
/// `==` compares structure, marks and refinements included. The language's operator is
/// [`Value::equals`].
#[derive(Clone, PartialEq)]
pub struct Value {
    data: Data,
    marks: Marks,
}

#[derive(Clone, PartialEq)]
pub enum Data {
    Null(Type),
    Unknown(Type, Option<Arc<Refinement>>),
    Bool(bool),
    Number(Number),
    /// Always in Unicode normal form C.
    String(Arc<str>),
    List(Arc<Members<Vec<Value>>>),
    /// In iteration order, without duplicates. Its elements' marks are on the set itself.
    Set(Arc<Members<Vec<Value>>>),
    Tuple(Arc<Members<Vec<Value>>>),
    Map(Arc<Members<Fields>>),
    Object(Arc<Members<Fields>>),
}

/// What a container holds, with the facts that would otherwise need a walk at every use.
pub struct Members<T> {
    items: T,
    /// Set from the start for lists, sets and maps, and on first use otherwise.
    ty: OnceLock<Type>,
    has_unknown: bool,
    inner_marks: Marks,
    size: Size,
}

impl<T> std::ops::Deref for Members<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.items
    }
}

fn summarise<'a>(values: impl Iterator<Item = &'a Value>) -> (bool, Marks) {
    values.fold((false, Marks::NONE), |(unknown, marks), value| {
        (unknown || !value.is_wholly_known(), marks | value.deep_marks())
    })
}

impl Members<Vec<Value>> {
    fn sequence(items: Vec<Value>, ty: Option<Type>) -> Arc<Self> {
        let (has_unknown, inner_marks) = summarise(items.iter());
        let size = Size::of_container([], items.iter());
        let ty = ty.map(OnceLock::from).unwrap_or_default();
        Arc::new(Self { items, ty, has_unknown, inner_marks, size })
    }
}

impl Members<Fields> {
    fn mapping(items: Fields, ty: Option<Type>) -> Arc<Self> {
        let (has_unknown, inner_marks) = summarise(items.values());
        let size = Size::of_container(items.keys(), items.values());
        let ty = ty.map(OnceLock::from).unwrap_or_default();
        Arc::new(Self { items, ty, has_unknown, inner_marks, size })
    }
}

/// Text in the form that strings and keys are kept in.
pub fn normalized(text: &str) -> Name {
    if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() }
}

impl Value {
    /// The `null` literal.
    pub const NULL: Self = Self::plain(Data::Null(Type::Dynamic));
    /// A value of which nothing is known, not even its type. It also stands in after an error.
    pub const DYNAMIC: Self = Self::plain(Data::Unknown(Type::Dynamic, None));

    const fn plain(data: Data) -> Self {
        Self { data, marks: Marks::NONE }
    }

    pub fn null(ty: Type) -> Self {
        Self::plain(Data::Null(ty))
    }

    pub fn unknown(ty: Type) -> Self {
        Self::plain(Data::Unknown(ty, None))
    }

    pub fn tuple(items: impl IntoIterator<Item = Self>) -> Self {
        Self::plain(Data::Tuple(Members::sequence(items.into_iter().collect(), None)))
    }

    /// Keys that come from outside a value must be [`normalized`].
    pub fn object<K: Into<Name>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        let fields = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self::plain(Data::Object(Members::mapping(fields, None)))
    }

    /// A list whose items all have the type `element`. [`Value::collect`] checks that.
    pub fn list(element: Type, items: impl IntoIterator<Item = Self>) -> Self {
        let items = items.into_iter().map(|item| item.typed_as(&element)).collect();
        Self::plain(Data::List(Members::sequence(items, Some(Type::list(element)))))
    }

    /// A set whose items all have the type `element`.
    pub fn set(element: Type, items: impl IntoIterator<Item = Self>) -> Self {
        let mut marks = Marks::NONE;
        let unmark = |item: Self| {
            marks |= item.deep_marks();
            item.unmarked_deep().typed_as(&element)
        };
        let items = order::arrange(items.into_iter().map(unmark).collect());
        Self { data: Data::Set(Members::sequence(items, Some(Type::set(element)))), marks }
    }

    /// A map whose values all have the type `element`.
    pub fn map<K: Into<Name>>(element: Type, fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        let fields = fields.into_iter().map(|(key, item)| (key.into(), item.typed_as(&element)));
        let fields = fields.collect();
        Self::plain(Data::Map(Members::mapping(fields, Some(Type::map(element)))))
    }

    /// The list, set or tuple that `shape` names. Its element type counts only when there is no
    /// item to tell it. `None` when the items of a list or set differ in type.
    pub fn collect(shape: &Type, items: Vec<Self>) -> Option<Self> {
        match shape {
            Type::List(fallback) => Some(Self::list(common_type(items.iter(), fallback)?, items)),
            Type::Set(fallback) => Some(Self::set(common_type(items.iter(), fallback)?, items)),
            _ => Some(Self::tuple(items)),
        }
    }

    /// As [`Value::collect`], for the map or object that `shape` names.
    pub fn collect_fields(shape: &Type, fields: Fields) -> Option<Self> {
        match shape {
            Type::Map(fallback) => Some(Self::map(common_type(fields.values(), fallback)?, fields)),
            _ => Some(Self::plain(Data::Object(Members::mapping(fields, None)))),
        }
    }

    /// Gives a null or unknown of undecided type the type of its collection.
    fn typed_as(mut self, element: &Type) -> Self {
        if let Data::Null(ty @ Type::Dynamic) | Data::Unknown(ty @ Type::Dynamic, _) =
            &mut self.data
        {
            *ty = element.clone();
        }
        self
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn ty(&self) -> Type {
        match &self.data {
            Data::Null(ty) | Data::Unknown(ty, _) => ty.clone(),
            Data::Bool(_) => Type::Bool,
            Data::Number(_) => Type::Number,
            Data::String(_) => Type::String,
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => {
                items.ty.get_or_init(|| Type::tuple(items.iter().map(Self::ty))).clone()
            }
            Data::Map(fields) | Data::Object(fields) => {
                let attributes = || fields.iter().map(|(name, value)| (name.clone(), value.ty()));
                fields.ty.get_or_init(|| Type::object(attributes())).clone()
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null(_))
    }

    /// Whether the value itself is known. It may still hold unknowns.
    pub fn is_known(&self) -> bool {
        !matches!(self.data, Data::Unknown(..))
    }

    pub fn is_wholly_known(&self) -> bool {
        match &self.data {
            Data::Unknown(..) => false,
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => !items.has_unknown,
            Data::Map(fields) | Data::Object(fields) => !fields.has_unknown,
            _ => true,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.data {
            Data::Bool(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<&Number> {
        match &self.data {
            Data::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.data {
            Data::String(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a known list, set or tuple, without the container's marks.
    pub fn items(&self) -> Option<&[Self]> {
        match &self.data {
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// The fields of a known map or object, without the container's marks.
    pub fn fields(&self) -> Option<&Fields> {
        match &self.data {
            Data::Map(fields) | Data::Object(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields()?.get(name)
    }

    /// The values directly inside this one.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().into_iter().flatten().chain(self.fields().into_iter().flat_map(Fields::values))
    }

    /// Keys and values as `for` sees them: an index, a set's own element, or a name.
    pub fn entries(&self) -> Option<Vec<(Self, Self)>> {
        Some(match &self.data {
            Data::Set(items) => items.iter().map(|item| (item.clone(), item.clone())).collect(),
            Data::List(items) | Data::Tuple(items) => {
                items.iter().enumerate().map(|(index, item)| (index.into(), item.clone())).collect()
            }
            Data::Map(fields) | Data::Object(fields) => {
                let key = |name: &Name| Self::plain(Data::String(name.clone()));
                fields.iter().map(|(name, item)| (key(name), item.clone())).collect()
            }
            _ => return None,
        })
    }

    /// The same container around changed members. A list, set or map whose members no longer share
    /// a type becomes a tuple or an object. Any other value comes back as it is.
    pub fn map_children(&self, mut change: impl FnMut(Step, &Self) -> Self) -> Self {
        let rebuilt = match &self.data {
            Data::Tuple(items) | Data::List(items) | Data::Set(items) => {
                let changed =
                    items.iter().enumerate().map(|(at, item)| change(Step::Index(at), item));
                let changed: Vec<_> = changed.collect();
                match &self.data {
                    Data::Tuple(_) => Self::tuple(changed),
                    _ => Self::collect(&self.ty(), changed.clone())
                        .unwrap_or_else(|| Self::tuple(changed)),
                }
            }
            Data::Object(fields) => Self::object(
                fields
                    .iter()
                    .map(|(name, item)| (name.clone(), change(Step::Attr(name.clone()), item))),
            ),
            Data::Map(fields) => {
                let changed = fields
                    .iter()
                    .map(|(key, item)| (key.clone(), change(Step::Key(key.clone()), item)));
                let changed: Fields = changed.collect();
                Self::collect_fields(&self.ty(), changed.clone())
                    .unwrap_or_else(|| Self::object(changed))
            }
            _ => return self.clone(),
        };
        rebuilt.with_marks(self.marks)
    }
}

fn common_type<'a>(items: impl Iterator<Item = &'a Value>, fallback: &Type) -> Option<Type> {
    let mut types = items.map(Value::ty).filter(|ty| !ty.is_dynamic());
    match types.next() {
        Some(first) => types.all(|ty| ty == first).then_some(first),
        None => Some(fallback.required()),
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::plain(Data::Bool(value))
    }
}

impl From<Number> for Value {
    fn from(value: Number) -> Self {
        Self::plain(Data::Number(value))
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Number::from(value).into()
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Number::from(value).into()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::plain(Data::String(normalized(text)))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// Hides marked values, so that a stray log line cannot show one.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.data {
            _ if !self.marks.is_empty() => write!(f, "({:?})", self.marks),
            Data::Null(ty) => write!(f, "null({ty})"),
            Data::Unknown(ty, None) => write!(f, "unknown({ty})"),
            Data::Unknown(ty, Some(refinement)) => write!(f, "unknown({ty}, {refinement:?})"),
            Data::Bool(value) => value.fmt(f),
            Data::Number(value) => value.fmt(f),
            Data::String(value) => value.fmt(f),
            Data::List(items) => write!(f, "list{:?}", items.items),
            Data::Set(items) => write!(f, "set{:?}", items.items),
            Data::Tuple(items) => items.items.fmt(f),
            Data::Map(fields) => write!(f, "map{:?}", fields.items),
            Data::Object(fields) => fields.items.fmt(f),
        }
    }
}
