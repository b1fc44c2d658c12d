//! Addresses of modules, resources, objects and providers.

mod parse;
mod pattern;
mod provider;
mod selector;

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

pub use parse::AddrError;
pub use pattern::{AddressPattern, AttributePattern, KeyPattern};
pub use provider::{DEFAULT_HOST, ProviderAddr, ProviderInstance, ProviderSource};
pub use selector::Selector;

use crate::value::{Name, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum InstanceKey {
    Index(usize),
    Name(Name),
}

/// A module call as written, before any expansion. The root module's path is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModulePath(pub Arc<[Name]>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleInstance(pub Arc<[(Name, Option<InstanceKey>)]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Data,
    /// Never in a state file.
    Ephemeral,
    Managed,
}

/// A resource within its module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub mode: Mode,
    pub kind: Name,
    pub name: Name,
}

/// A block as written, before any expansion.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceAddr {
    pub module: ModulePath,
    pub resource: Resource,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceAddr {
    pub module: ModuleInstance,
    pub resource: Resource,
    pub key: Option<InstanceKey>,
}

/// During a replacement, one instance can own several remote objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectAddr {
    pub instance: InstanceAddr,
    /// Set for an old object that waits to be deleted.
    pub deposed: Option<Name>,
}

impl InstanceKey {
    pub fn to_value(&self) -> Value {
        match self {
            Self::Index(index) => (*index).into(),
            Self::Name(name) => Value::from(&**name),
        }
    }

    pub fn from_value(value: &Value) -> Option<Self> {
        match value.as_str() {
            Some(name) => Some(Self::Name(name.into())),
            None => value.as_number()?.to_usize().map(Self::Index),
        }
    }
}

impl ModulePath {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// What stands between it and the name of something in it.
    pub fn dot(&self) -> &'static str {
        if self.is_root() { "" } else { "." }
    }

    pub fn child(&self, call: &Name) -> Self {
        Self(self.0.iter().chain([call]).cloned().collect())
    }
}

impl ModuleInstance {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// What stands between it and the name of something in it.
    pub fn dot(&self) -> &'static str {
        if self.is_root() { "" } else { "." }
    }

    pub fn child(&self, call: &Name, key: Option<InstanceKey>) -> Self {
        Self(self.0.iter().cloned().chain([(call.clone(), key)]).collect())
    }

    /// False if the two lie in different instances of one module call.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        let mut shared = self.0.iter().zip(other.0.iter()).take_while(|(a, b)| a.0 == b.0);
        shared.all(|(a, b)| a.1 == b.1)
    }

    pub fn path(&self) -> ModulePath {
        ModulePath(self.0.iter().map(|(call, _)| call.clone()).collect())
    }
}

impl Mode {
    /// As state files and JSON plans spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Ephemeral => "ephemeral",
            Self::Managed => "managed",
        }
    }

    /// The keyword of the block that declares one.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Managed => "resource",
            other => other.as_str(),
        }
    }
}

impl InstanceAddr {
    pub fn block(&self) -> ResourceAddr {
        ResourceAddr { module: self.module.path(), resource: self.resource.clone() }
    }

    pub fn current(&self) -> ObjectAddr {
        ObjectAddr { instance: self.clone(), deposed: None }
    }

    /// A random address for an old object of this instance.
    pub fn newly_deposed(&self) -> ObjectAddr {
        let key = Uuid::new_v4().simple().to_string()[..8].into();
        ObjectAddr { instance: self.clone(), deposed: Some(key) }
    }
}

/// In brackets, and a name as a string literal.
impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Name(name) => write!(f, "[{}]", crate::lang::quoted(name)),
        }
    }
}

impl fmt::Display for ModulePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ModuleInstance(self.0.iter().map(|call| (call.clone(), None)).collect()).fmt(f)
    }
}

impl fmt::Display for ModuleInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, (call, key))| {
            write!(f, "{}module.{call}", if depth == 0 { "" } else { "." })?;
            key.iter().try_for_each(|key| key.fmt(f))
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mode != Mode::Managed {
            write!(f, "{}.", self.mode.as_str())?;
        }
        write!(f, "{}.{}", self.kind, self.name)
    }
}

impl fmt::Display for ResourceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.module, self.module.dot(), self.resource)
    }
}

impl fmt::Display for InstanceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.module, self.module.dot(), self.resource)?;
        self.key.iter().try_for_each(|key| key.fmt(f))
    }
}

impl fmt::Display for ObjectAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.instance.fmt(f)?;
        self.deposed.iter().try_for_each(|key| write!(f, " (deposed object {key})"))
    }
}

/// Addresses are stored as the text that they print as.
macro_rules! stored_as_text {
    ($($addr:ty),*) => {$(
        impl serde::Serialize for $addr {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $addr {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

stored_as_text!(
    AttributePattern,
    ModuleInstance,
    ResourceAddr,
    InstanceAddr,
    ObjectAddr,
    ProviderSource,
    ProviderInstance
);
