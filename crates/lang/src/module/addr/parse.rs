//! Addresses from the text that they print as.

use std::str::FromStr;

use super::{
    InstanceAddr, InstanceKey, Mode, ModuleInstance, ObjectAddr, ProviderAddr, ProviderInstance,
    Resource, ResourceAddr,
};
use crate::lang::{Source, constant, syntax};
use crate::value::{Name, normalized};

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {wanted}")]
pub struct AddrError {
    text: String,
    wanted: &'static str,
}

impl AddrError {
    pub(super) fn new(text: &str, wanted: &'static str) -> Self {
        Self { text: text.to_owned(), wanted }
    }
}

/// One name of a dotted address, with the key that follows it.
pub type Segment = (Name, Option<InstanceKey>);

/// State files hold thousands of addresses, so only a key with escapes goes through the parser.
fn segments(mut text: &str) -> Option<Vec<Segment>> {
    let mut found = Vec::new();
    loop {
        let (name, mut rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        if name.is_empty()
            || name.contains(|c: char| c.is_ascii() && !c.is_alphanumeric() && c != '_' && c != '-')
        {
            return None;
        }
        let mut key = None;
        if let Some(inside) = rest.strip_prefix('[') {
            let (written, after) = inside.split_at(key_length(inside)?);
            (key, rest) = (Some(read_key(written)?), after.strip_prefix(']')?);
        }
        found.push((normalized(name), key));
        if rest.is_empty() {
            return Some(found);
        }
        text = rest.strip_prefix('.')?;
    }
}

pub fn key_length(text: &str) -> Option<usize> {
    let Some(quoted) = text.strip_prefix('"') else { return text.find(']') };
    let mut escaped = false;
    let closing = quoted.find(|character| {
        let ends = character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        ends
    });
    Some(closing? + 2)
}

pub fn read_key(written: &str) -> Option<InstanceKey> {
    match written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => written.parse().ok().map(InstanceKey::Index),
        Some(plain) if !plain.contains(['\\', '{']) => Some(InstanceKey::Name(normalized(plain))),
        Some(_) => InstanceKey::from_value(
            &constant(&syntax::expression(&Source::new("key", written)).ok()?).ok()?,
        ),
    }
}

impl ModuleInstance {
    /// Takes the leading `module.NAME` pairs.
    pub fn split_from(mut segments: &[Segment]) -> (Self, &[Segment]) {
        let mut calls = Vec::new();
        while let [(keyword, None), call, rest @ ..] = segments
            && &**keyword == "module"
        {
            calls.push(call.clone());
            segments = rest;
        }
        (Self(calls.into()), segments)
    }
}

impl InstanceAddr {
    pub fn from_segments(segments: &[Segment]) -> Option<Self> {
        let (module, rest) = ModuleInstance::split_from(segments);
        let (mode, rest) = match rest {
            [(first, None), rest @ ..] if &**first == "data" => (Mode::Data, rest),
            [(first, None), rest @ ..] if &**first == "ephemeral" => (Mode::Ephemeral, rest),
            [(first, None), rest @ ..] if &**first == "resource" && rest.len() == 2 => {
                (Mode::Managed, rest)
            }
            _ => (Mode::Managed, rest),
        };
        let [(kind, None), (name, key)] = rest else { return None };
        Some(Self {
            module,
            resource: Resource { mode, kind: kind.clone(), name: name.clone() },
            key: key.clone(),
        })
    }
}

pub fn parse<T>(
    text: &str,
    wanted: &'static str,
    build: impl FnOnce(&[Segment]) -> Option<T>,
) -> Result<T, AddrError> {
    segments(text).and_then(|segments| build(&segments)).ok_or_else(|| AddrError::new(text, wanted))
}

impl FromStr for ModuleInstance {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        parse(text, "the address of a module", |segments| match Self::split_from(segments) {
            (module, []) => Some(module),
            _ => None,
        })
    }
}

impl FromStr for InstanceAddr {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        parse(text, "the address of a resource instance", Self::from_segments)
    }
}

/// Keys are dropped: old state files have them in their dependencies.
impl FromStr for ResourceAddr {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        parse(text, "the address of a resource", |segments| {
            Some(InstanceAddr::from_segments(segments)?.block())
        })
    }
}

impl FromStr for ObjectAddr {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        match text.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (deposed object ")) {
            Some((instance, key)) => {
                Ok(Self { instance: instance.parse()?, deposed: Some(key.into()) })
            }
            None => Ok(Self { instance: text.parse()?, deposed: None }),
        }
    }
}

impl FromStr for ProviderInstance {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        parse(text, "the address of a provider configuration", |segments| {
            let (module, rest) = ModuleInstance::split_from(segments);
            let ((keyword, Some(InstanceKey::Name(source))), rest) = rest.split_first()? else {
                return None;
            };
            let (alias, key) = match rest {
                [] => (None, None),
                [(alias, key)] => (Some(alias.clone()), key.clone()),
                _ => return None,
            };
            let block = ProviderAddr { module: module.path(), source: source.parse().ok()?, alias };
            (&**keyword == "provider").then_some(Self { block, key })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_read() {
        for text in [
            "local_file.a",
            "data.local_file.a[3]",
            r#"module.net["eu"].module.sub[0].café.b["a.b[0] \"q\" \\ $${x}\n"]"#,
            "local_file.a (deposed object 00000001)",
        ] {
            assert_eq!(text.parse::<ObjectAddr>().unwrap().to_string(), text);
        }
        let provider = r#"module.a.provider["registry.opentofu.org/hashicorp/aws"].region["eu"]"#;
        assert_eq!(provider.parse::<ProviderInstance>().unwrap().to_string(), provider);
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", "a", "a.b.c", "a.b[", "a.b[\"", "a.b[-1]", "a[0].b", "a. b", "module.a", "a.b[0]x"]
        {
            assert!(text.parse::<InstanceAddr>().is_err(), "{text}");
        }
        assert!("../../etc".parse::<super::super::ProviderSource>().is_err());
    }
}
