//! Which proxy a request goes through. The HTTP crate's own rules differ from OpenTofu's: it has
//! one proxy for both schemes, and knows neither subdomains nor networks in `NO_PROXY`.

use std::net::IpAddr;

use url::{Host, Url};

use super::{Environment, variable};

/// The name of the variable that applies to `url`, and its value.
pub fn choose(url: &Url, environment: &Environment) -> Option<(&'static str, String)> {
    let first = |names: [&'static str; 2]| {
        names.into_iter().find_map(|name| {
            Some((name, variable(environment, name)?.to_string_lossy().into_owned()))
        })
    };
    let is_loopback = address_of(url).is_some_and(|address| address.is_loopback());
    let exceptions = first(["NO_PROXY", "no_proxy"]).unwrap_or_default().1.to_lowercase();
    if is_loopback
        || url.domain() == Some("localhost")
        || exceptions.split(',').any(|entry| covers(entry.trim(), url))
    {
        return None;
    }
    match url.scheme() {
        "https" => first(["HTTPS_PROXY", "https_proxy"]),
        _ => first(["HTTP_PROXY", "http_proxy"]),
    }
}

fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

fn covers(entry: &str, url: &Url) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        return is_in_network(url, network, bits).unwrap_or(false);
    }
    if let Ok(address) = entry.parse::<IpAddr>() {
        return address_of(url) == Some(address);
    }
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let name = entry.strip_suffix(&port).unwrap_or(entry);
    let host = url.host_str().unwrap_or_default();
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => entry == "*" || host == name || host.ends_with(&format!(".{name}")),
    }
}

fn is_in_network(url: &Url, network: &str, bits: &str) -> Option<bool> {
    let same_bits = match (address_of(url)?, network.parse().ok()?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(same_bits >= bits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_proxy_and_exceptions_cover_subdomains_ports_and_networks() {
        let table = [
            ("https://a.test", "", Some("secure")),
            ("http://a.test", "", Some("plain")),
            ("https://localhost:1", "", None),
            ("https://127.0.0.2", "", None),
            ("https://a.test", "*", None),
            ("https://a.test", "b.test, A.test", None),
            ("https://x.a.test", "a.test", None),
            ("https://xa.test", "a.test", Some("secure")),
            ("https://a.test", ".a.test", Some("secure")),
            ("https://x.a.test", "*.a.test", None),
            ("https://a.test", "a.test:443", None),
            ("https://a.test", "a.test:8443", Some("secure")),
            ("https://192.0.2.9", "192.0.2.0/24", None),
            ("https://192.0.2.9", "192.0.2.0/29,::/0", Some("secure")),
            ("https://[2001:db8::1]", "2001:db8::1", None),
        ];
        for (url, exceptions, expected) in table {
            let set =
                [("https_proxy", "secure"), ("HTTP_PROXY", "plain"), ("NO_PROXY", exceptions)];
            let environment = set.map(|(name, value)| (name.into(), value.into())).into();
            let chosen = choose(&url.parse().unwrap(), &environment).map(|(_, value)| value);
            assert_eq!(chosen.as_deref(), expected, "{url} with {exceptions}");
        }
    }
}
