//! How the pool treats each provider.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use crate::module::addr::ProviderSource;

/// Clients of a cloud's API, whose reads do not depend on the working folder.
const CLOUDS: [&str; 10] = [
    "hashicorp/aws",
    "hashicorp/awscc",
    "hashicorp/azuread",
    "hashicorp/azurerm",
    "hashicorp/google",
    "hashicorp/google-beta",
    "azure/azapi",
    "cloudflare/cloudflare",
    "digitalocean/digitalocean",
    "hetznercloud/hcloud",
];
const WITHOUT_API: [&str; 7] = [
    "hashicorp/archive",
    "hashicorp/cloudinit",
    "hashicorp/local",
    "hashicorp/null",
    "hashicorp/random",
    "hashicorp/time",
    "hashicorp/tls",
];

#[derive(Clone, Debug)]
pub struct Rules {
    pub limits: PoolLimits,
    /// By `namespace/name`, since registries mirror each other.
    providers: BTreeMap<String, ProviderRules>,
    other: ProviderRules,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// In bytes, as is the next.
    pub memory: u64,
    pub process_memory: u64,
    pub max_age: Duration,
}

#[derive(Clone, Debug)]
pub struct ProviderRules {
    /// Whether stacks in different folders may use one process.
    pub shared: bool,
    pub reads_per_second: Option<NonZeroU32>,
    pub credential_files: Vec<PathBuf>,
    /// The resource types whose answers are asked for again in every check.
    pub never_remember: Vec<String>,
}

impl Rules {
    pub fn of(&self, source: &ProviderSource) -> &ProviderRules {
        self.providers.get(&name_of(source)).unwrap_or(&self.other)
    }

    pub fn of_mut(&mut self, source: &ProviderSource) -> &mut ProviderRules {
        self.providers.entry(name_of(source)).or_default()
    }
}

fn name_of(source: &ProviderSource) -> String {
    let namespace = if &*source.namespace == "opentofu" { "hashicorp" } else { &source.namespace };
    format!("{namespace}/{}", source.name)
}

impl Default for Rules {
    fn default() -> Self {
        let usual = ProviderRules::default;
        let clouds = CLOUDS.map(|name| (name.into(), ProviderRules { shared: true, ..usual() }));
        let local = WITHOUT_API
            .map(|name| (name.into(), ProviderRules { reads_per_second: None, ..usual() }));
        // The shortest-lived tokens of the large clouds last 15 minutes.
        let max_age = Duration::from_secs(600);
        Self {
            limits: PoolLimits { memory: 1 << 30, process_memory: 400 << 20, max_age },
            providers: clouds.into_iter().chain(local).collect(),
            other: usual(),
        }
    }
}

impl Default for ProviderRules {
    fn default() -> Self {
        Self {
            shared: false,
            reads_per_second: NonZeroU32::new(20),
            credential_files: Vec::new(),
            never_remember: Vec::new(),
        }
    }
}
