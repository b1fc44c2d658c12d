//! Types, which also serve as constraints when they hold `Dynamic` or optional attributes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Fields, Name, Step, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// In a constraint, any type. On a null or an unknown, a type that is not decided.
    Dynamic,
    Bool,
    Number,
    String,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<[Type]>),
    Object(Arc<ObjectType>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObjectType {
    pub attributes: BTreeMap<Name, Type>,
    /// Attributes that a conversion may fill with null. The type of a value has none.
    pub optional: BTreeSet<Name>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a type")]
pub struct InvalidType(String);

impl Type {
    pub fn list(element: Self) -> Self {
        Self::List(Arc::new(element))
    }

    pub fn set(element: Self) -> Self {
        Self::Set(Arc::new(element))
    }

    pub fn map(element: Self) -> Self {
        Self::Map(Arc::new(element))
    }

    pub fn tuple(elements: impl IntoIterator<Item = Self>) -> Self {
        Self::Tuple(elements.into_iter().collect())
    }

    pub fn object<K: Into<Name>>(attributes: impl IntoIterator<Item = (K, Self)>) -> Self {
        let attributes = attributes.into_iter().map(|(name, ty)| (name.into(), ty)).collect();
        Self::Object(Arc::new(ObjectType { attributes, optional: BTreeSet::new() }))
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self, Self::Dynamic)
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::Bool | Self::Number | Self::String)
    }

    /// A list, set or tuple.
    pub fn is_sequence(&self) -> bool {
        matches!(self, Self::List(_) | Self::Set(_) | Self::Tuple(_))
    }

    /// A list or a tuple.
    pub fn is_ordered(&self) -> bool {
        matches!(self, Self::List(_) | Self::Tuple(_))
    }

    /// A map or an object.
    pub fn is_mapping(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Object(_))
    }

    /// The element type of a list, set or map.
    pub fn element(&self) -> Option<&Self> {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => Some(element),
            _ => None,
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Object(object) => object.attributes.get(name),
            _ => None,
        }
    }

    /// The type that `step` leads to.
    pub fn member(&self, step: &Step) -> Option<&Self> {
        match (self, step) {
            (Self::Tuple(elements), Step::Index(index)) => elements.get(*index),
            (Self::Object(_), _) => self.attribute(step.name()?),
            _ => self.element(),
        }
    }

    /// A null for each attribute of an object type.
    pub fn null_attributes(&self) -> Fields {
        let Self::Object(object) = self else { return Fields::new() };
        object
            .attributes
            .iter()
            .map(|(name, ty)| (name.clone(), Value::null(ty.required())))
            .collect()
    }

    /// The types directly inside this one.
    pub fn members(&self) -> Vec<&Self> {
        match self {
            Self::Tuple(elements) => elements.iter().collect(),
            Self::Object(object) => object.attributes.values().collect(),
            _ => self.element().into_iter().collect(),
        }
    }

    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Tuple(elements) => elements.iter().any(|ty| ty.any(test)),
                Self::Object(object) => object.attributes.values().any(|ty| ty.any(test)),
                _ => self.element().is_some_and(|ty| ty.any(test)),
            }
    }

    pub fn has_dynamic(&self) -> bool {
        self.any(&Self::is_dynamic)
    }

    /// The same kind of collection with another element type.
    pub fn with_element(&self, element: Self) -> Self {
        match self {
            Self::Set(_) => Self::set(element),
            Self::Map(_) => Self::map(element),
            _ => Self::list(element),
        }
    }

    /// The constraint as the type of a value: with no attribute optional.
    pub fn required(&self) -> Self {
        if !self.any(&|ty| matches!(ty, Self::Object(object) if !object.optional.is_empty())) {
            return self.clone();
        }
        match self {
            Self::Tuple(elements) => Self::tuple(elements.iter().map(Self::required)),
            Self::Object(object) => Self::object(
                object.attributes.iter().map(|(name, ty)| (name.clone(), ty.required())),
            ),
            _ => self.element().map_or_else(|| self.clone(), |ty| self.with_element(ty.required())),
        }
    }

    /// Whether this type is `constraint` with some type in place of each `Dynamic`.
    pub fn conforms_to(&self, constraint: &Self) -> bool {
        match (self, constraint) {
            (_, Self::Dynamic) => true,
            (Self::List(a), Self::List(b))
            | (Self::Set(a), Self::Set(b))
            | (Self::Map(a), Self::Map(b)) => a.conforms_to(b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.conforms_to(b))
            }
            (Self::Object(a), Self::Object(b)) => {
                let pairs = || a.attributes.iter().zip(&b.attributes);
                a.attributes.len() == b.attributes.len()
                    && pairs().all(|((x, a), (y, b))| x == y && a.conforms_to(b))
            }
            _ => self == constraint,
        }
    }

    /// The notation of schemas and state files.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Dynamic => json!("dynamic"),
            Self::Bool | Self::Number | Self::String => json!(self.to_string()),
            Self::List(element) => json!(["list", element.to_json()]),
            Self::Set(element) => json!(["set", element.to_json()]),
            Self::Map(element) => json!(["map", element.to_json()]),
            Self::Tuple(elements) => {
                json!(["tuple", Json::from_iter(elements.iter().map(Self::to_json))])
            }
            Self::Object(object) => {
                let attributes = object.attributes.iter().map(|(name, ty)| (&**name, ty.to_json()));
                let mut parts = vec![json!("object"), Json::from_iter(attributes)];
                if !object.optional.is_empty() {
                    parts.push(json!(object.optional));
                }
                Json::Array(parts)
            }
        }
    }

    pub fn from_json(json: &Json) -> Result<Self, InvalidType> {
        let invalid = || InvalidType(json.to_string());
        let Json::Array(parts) = json else {
            return match json.as_str() {
                Some("dynamic") => Ok(Self::Dynamic),
                Some("bool") => Ok(Self::Bool),
                Some("number") => Ok(Self::Number),
                Some("string") => Ok(Self::String),
                _ => Err(invalid()),
            };
        };
        let (kind, rest) = parts.split_first().ok_or_else(invalid)?;
        match (kind.as_str(), rest) {
            (Some("list"), [element]) => Self::from_json(element).map(Self::list),
            (Some("set"), [element]) => Self::from_json(element).map(Self::set),
            (Some("map"), [element]) => Self::from_json(element).map(Self::map),
            (Some("tuple"), [Json::Array(elements)]) => {
                elements.iter().map(Self::from_json).collect::<Result<_, _>>().map(Self::Tuple)
            }
            (Some("object"), [Json::Object(attributes), optional @ ..]) => {
                let attributes = attributes
                    .iter()
                    .map(|(name, ty)| Ok((Name::from(name.as_str()), Self::from_json(ty)?)))
                    .collect::<Result<_, _>>()?;
                let names = optional.iter().filter_map(Json::as_array).flatten();
                let optional = names.filter_map(Json::as_str).map(Name::from).collect();
                Ok(Self::Object(Arc::new(ObjectType { attributes, optional })))
            }
            _ => Err(invalid()),
        }
    }

    pub fn from_json_bytes(bytes: &[u8]) -> Result<Self, InvalidType> {
        let json = serde_json::from_slice(bytes)
            .map_err(|_| InvalidType(String::from_utf8_lossy(bytes).into_owned()))?;
        Self::from_json(&json)
    }
}

/// The name of the type in a message.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dynamic => f.write_str("any type"),
            Self::Bool => f.write_str("bool"),
            Self::Number => f.write_str("number"),
            Self::String => f.write_str("string"),
            Self::List(element) => write!(f, "list of {element}"),
            Self::Set(element) => write!(f, "set of {element}"),
            Self::Map(element) => write!(f, "map of {element}"),
            Self::Tuple(_) => f.write_str("tuple"),
            Self::Object(_) => f.write_str("object"),
        }
    }
}
