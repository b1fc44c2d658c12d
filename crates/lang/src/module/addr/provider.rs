//! Addresses of providers and of their configurations.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{AddrError, InstanceKey, ModulePath};
use crate::value::Name;

pub const DEFAULT_HOST: &str = "registry.opentofu.org";
const TERRAFORM_HOST: &str = "registry.terraform.io";

/// Where a provider is published. Always lower case, and safe as three folder names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderSource {
    pub host: Name,
    pub namespace: Name,
    pub name: Name,
}

/// A `provider` block, or the empty one that is implied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderAddr {
    pub module: ModulePath,
    pub source: ProviderSource,
    pub alias: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderInstance {
    pub block: ProviderAddr,
    pub key: Option<InstanceKey>,
}

impl ProviderSource {
    pub fn built_in() -> Self {
        Self { host: "terraform.io".into(), namespace: "builtin".into(), name: "terraform".into() }
    }

    pub fn is_built_in(&self) -> bool {
        (&*self.host, &*self.namespace, &*self.name) == ("terraform.io", "builtin", "terraform")
    }

    /// Whether its objects exist only in the state or on this machine.
    pub fn keeps_nothing_remote(&self) -> bool {
        const NAMES: [&str; 6] = ["archive", "local", "null", "random", "time", "tls"];
        self.is_built_in()
            || (matches!(&*self.namespace, "hashicorp" | "opentofu")
                && NAMES.contains(&&*self.name))
    }

    /// A state that Terraform wrote names its own registry. That means the default one here, unless
    /// the configuration names Terraform's too.
    pub fn as_stored_for<V>(&self, required: &BTreeMap<Self, V>) -> Self {
        let foreign = &*self.host == TERRAFORM_HOST && !required.contains_key(self);
        Self { host: if foreign { DEFAULT_HOST.into() } else { self.host.clone() }, ..self.clone() }
    }

    pub fn is_in_default_registry(&self) -> bool {
        &*self.host == DEFAULT_HOST
    }

    /// What Terraform makes of this source when it is written without a host.
    pub fn as_terraform_reads_it(&self) -> Option<Self> {
        self.is_in_default_registry().then(|| Self { host: TERRAFORM_HOST.into(), ..self.clone() })
    }

    /// Why a configuration may not name it. Parsing is more lenient, so that any state opens.
    pub fn flaw(&self) -> Option<&'static str> {
        let (domain, port) = self.host.split_once(':').unwrap_or((&self.host, "443"));
        let is_label = |label: &str| !label.is_empty() && label.trim_matches('-') == label;
        if port.parse::<u16>().is_err() || !domain.split('.').all(is_label) {
            Some("its first part must be a host name, perhaps with a port")
        } else if !(Self::is_valid_part(&self.namespace) && Self::is_valid_part(&self.name)) {
            Some("a namespace and a name have letters and digits, with single dashes between them")
        } else if ["terraform-", "opentofu-"].iter().any(|it| self.name.starts_with(it)) {
            Some("a provider's name is written without a prefix such as `terraform-provider-`")
        } else {
            None
        }
    }

    /// Whether `text` can be a namespace, a name or a local name as it stands.
    pub fn is_valid_part(text: &str) -> bool {
        let is_plain = |c: char| c.is_alphanumeric() && !c.is_uppercase();
        text.split('-').all(|word| !word.is_empty() && word.chars().all(is_plain))
    }

    /// What a local name means when no `required_providers` entry says otherwise.
    pub fn implied(local_name: &str) -> Result<Self, AddrError> {
        if local_name == "terraform" { Ok(Self::built_in()) } else { local_name.parse() }
    }
}

impl FromStr for ProviderSource {
    type Err = AddrError;

    fn from_str(text: &str) -> Result<Self, AddrError> {
        let lower = text.to_lowercase();
        let spelt_with = |part: &str, extra: &[char]| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_alphanumeric() || extra.contains(&c))
        };
        let invalid = || AddrError::new(text, "a provider source, such as hashicorp/aws");
        let (host, namespace, name) = match lower.split('/').collect::<Vec<_>>()[..] {
            [name] => (DEFAULT_HOST, "hashicorp", name),
            [namespace, name] => (DEFAULT_HOST, namespace, name),
            [host, namespace, name] => (host, namespace, name),
            _ => return Err(invalid()),
        };
        if spelt_with(host, &['-', '.', ':'])
            && spelt_with(namespace, &['-', '_'])
            && spelt_with(name, &['-'])
        {
            Ok(Self { host: host.into(), namespace: namespace.into(), name: name.into() })
        } else {
            Err(invalid())
        }
    }
}

impl fmt::Display for ProviderSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.host, self.namespace, self.name)
    }
}

impl fmt::Display for ProviderAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = self.module.dot();
        write!(f, "{}{dot}provider[\"{}\"]", self.module, self.source)?;
        self.alias.iter().try_for_each(|alias| write!(f, ".{alias}"))
    }
}

impl fmt::Display for ProviderInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.block.fmt(f)?;
        self.key.iter().try_for_each(|key| key.fmt(f))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_opentofu_refuses_has_a_flaw_but_can_be_read_from_a_state() {
        let flaw = |text: &str| text.parse::<ProviderSource>().unwrap().flaw();
        for sound in [
            "aws",
            "HashiCorp/google-beta",
            "a-b.example:8443/x/y",
            "terraform.io/builtin/terraform",
        ] {
            assert_eq!(flaw(sound), None, "{sound}");
        }
        for (flawed, why) in [
            ("my_team/aws", "single dashes"),
            ("team/a--b", "single dashes"),
            ("team-/aws", "single dashes"),
            ("team/terraform-provider-aws", "without a prefix"),
            ("team/opentofu-aws", "without a prefix"),
            ("example.com:port/team/aws", "host name"),
            ("example..com/team/aws", "host name"),
        ] {
            assert!(flaw(flawed).is_some_and(|flaw| flaw.contains(why)), "{flawed}");
        }
    }
}
