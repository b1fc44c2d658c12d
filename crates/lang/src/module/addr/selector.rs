//! Addresses that name a whole group of instances: a module, a resource, or one instance of either.

use std::fmt;
use std::str::FromStr;

use super::parse::{Segment, parse};
use super::{AddrError, InstanceAddr, InstanceKey, ModuleInstance, Resource, ResourceAddr};

/// Without a key at its very end, it covers every instance there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    pub module: ModuleInstance,
    pub resource: Option<(Resource, Option<InstanceKey>)>,
}

impl Selector {
    pub fn from_segments(segments: &[Segment]) -> Option<Self> {
        match ModuleInstance::split_from(segments) {
            (module, []) => (!module.is_root()).then_some(Self { module, resource: None }),
            _ => InstanceAddr::from_segments(segments).map(|addr| Self {
                module: addr.module,
                resource: Some((addr.resource, addr.key)),
            }),
        }
    }

    pub fn last_key(&self) -> Option<&InstanceKey> {
        match &self.resource {
            Some((_, key)) => key.as_ref(),
            None => self.module.0.last()?.1.as_ref(),
        }
    }

    pub fn has_keys(&self) -> bool {
        self.last_key().is_some() || self.module.0.iter().any(|(_, key)| key.is_some())
    }

    pub fn contains(&self, addr: &InstanceAddr) -> bool {
        let is_open = self.last_key().is_none();
        match (&self.resource, self.module.0.split_last()) {
            (Some((resource, key)), _) => {
                self.module == addr.module
                    && *resource == addr.resource
                    && (is_open || *key == addr.key)
            }
            (None, Some(((call, key), above))) => {
                let own =
                    addr.module.0.get(above.len()).filter(|_| addr.module.0.starts_with(above));
                own.is_some_and(|(its_call, its_key)| {
                    its_call == call && (is_open || its_key == key)
                })
            }
            (None, None) => true,
        }
    }

    /// Whether it could contain an instance of the block, keys aside.
    pub fn touches(&self, block: &ResourceAddr) -> bool {
        let path = self.module.path();
        match &self.resource {
            Some((resource, _)) => path == block.module && *resource == block.resource,
            None => block.module.0.starts_with(&path.0),
        }
    }
}

impl FromStr for Selector {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        parse(text, "the address of a resource or a module", Self::from_segments)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource.clone() {
            Some((resource, key)) => {
                InstanceAddr { module: self.module.clone(), resource, key }.fmt(f)
            }
            None => self.module.fmt(f),
        }
    }
}
