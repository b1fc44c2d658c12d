//! Settings that make providers cheaper to run. `docs/providers.md` has the measurements.

use crate::module::addr::ProviderSource;

const FOR_ALL: [(&str, &str); 5] = [
    // Nobody reads these logs, and writing them costs a provider up to a third of its time.
    ("TF_LOG_SDK", "off"),
    ("TF_LOG_SDK_PROTO", "off"),
    ("TF_LOG_SDK_FRAMEWORK", "off"),
    ("TF_LOG_PROVIDER", "off"),
    // Go collects half as often. A higher figure saves little more time, and costs much memory.
    ("GOGC", "200"),
];

/// For a process that mostly waits, in which Go's idle threads would spin.
const ONE_CORE: (&str, &str) = ("GOMAXPROCS", "1");

/// The environment that a provider is given wins over each of these.
pub fn defaults(
    source: &ProviderSource,
    is_rate_limited: bool,
) -> impl Iterator<Item = (String, &'static str)> {
    // A provider's own log, which for `aws` has every request and response, heeds only this.
    let own_log = format!("TF_LOG_PROVIDER_{}", source.name.to_uppercase().replace('-', "_"));
    let all = FOR_ALL.into_iter().chain(is_rate_limited.then_some(ONE_CORE));
    all.map(|(name, value)| (name.into(), value)).chain([(own_log, "off")])
}
