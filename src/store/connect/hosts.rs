//! The servers that a database URL names.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::tls::{Tls, TlsError};
use super::tunnel::{Remote, Tunnel};
use super::{CONNECT_TIMEOUT, Server, Servers};
use crate::settings::ConnectionParameters;

const DEFAULT_PORT: &str = "5432";

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the database URL's `{0}` is not valid")]
    Invalid(&'static str),
    #[error("the database URL must have one `{0}` for each host")]
    Count(&'static str),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot open a socket for the connections to the database: {0}")]
    Socket(#[from] io::Error),
}

#[derive(Debug, PartialEq)]
struct Host<'a> {
    /// Or the folder of a Unix socket. Without one, sqlx looks for a server on this machine.
    name: Option<&'a str>,
    /// In place of looking up `name`.
    address: Option<IpAddr>,
    port: u16,
}

impl Servers {
    pub fn named_by(parameters: ConnectionParameters) -> Result<Self, SetupError> {
        let parameters = Arc::new(parameters);
        let tls = Arc::new(Tls::new(Arc::clone(&parameters), std::env::home_dir())?);
        let mut servers = Vec::new();
        for host in hosts(&parameters)? {
            let options = login(&parameters, &host)?;
            let name = host.name.unwrap_or(options.get_host()).to_owned();
            if name.starts_with('/') && host.address.is_none() {
                servers.push(Server::new(options, None));
                continue;
            }
            let (parameters, tls) = (Arc::clone(&parameters), Arc::clone(&tls));
            let Host { address, port, .. } = host;
            let tunnel = Tunnel::open(Remote { name, address, port, parameters, tls })?;
            servers.push(Server::new(options.socket(tunnel.folder()), Some(tunnel)));
        }
        let seconds = parameters.number("connect_timeout").map(u64::from);
        Ok(Self::new(servers, seconds.map_or(CONNECT_TIMEOUT, Duration::from_secs)))
    }
}

fn hosts(parameters: &ConnectionParameters) -> Result<Vec<Host<'_>>, SetupError> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|name| Vec::from_iter(parameters.get(name).into_iter().flat_map(|it| it.split(','))));
    let count = if names.is_empty() { addresses.len().max(1) } else { names.len() };
    if ![0, count].contains(&addresses.len()) {
        return Err(SetupError::Count("hostaddr"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(SetupError::Count("port"));
    }
    let host = |index| {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|item| item.copied().filter(|item| !item.is_empty()));
        Ok(Host {
            name: name.or(address),
            address: address
                .map(str::parse)
                .transpose()
                .or(Err(SetupError::Invalid("hostaddr")))?,
            port: port.unwrap_or(DEFAULT_PORT).parse().or(Err(SetupError::Invalid("port")))?,
        })
    };
    (0..count).map(host).collect()
}

/// Made from a URL, since only then does sqlx look for the host's password in the password file.
fn login(parameters: &ConnectionParameters, host: &Host) -> Result<PgConnectOptions, SetupError> {
    let mut url = Url::parse("postgres://").expect("this is a URL");
    let passed_on = ["user", "password", "dbname", "options"];
    let application = parameters.get("application_name");
    let application = application.or(parameters.get("fallback_application_name"));
    url.query_pairs_mut()
        .extend_pairs(passed_on.into_iter().filter_map(|name| Some((name, parameters.get(name)?))))
        .extend_pairs(host.name.map(|name| ("host", name)))
        .append_pair("port", &host.port.to_string())
        .append_pair("application_name", application.unwrap_or("aplomb"))
        // The tunnel does TLS, and as in libpq a Unix socket has none.
        .append_pair("sslmode", "disable");
    PgConnectOptions::from_url(&url).or(Err(SetupError::Invalid("host")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_matched_with_their_ports_and_addresses() {
        for (rest, expected) in [
            ("", "-:5432"),
            ("a:1,b", "a:1 b:5432"),
            ("a,b?port=1", "a:1 b:1"),
            ("a,b?hostaddr=::1,", "a@::1:5432 b:5432"),
            ("?hostaddr=127.0.0.1", "127.0.0.1@127.0.0.1:5432"),
            ("a?port=1,2", "the database URL must have one `port` for each host"),
            ("a,b?hostaddr=::1", "the database URL must have one `hostaddr` for each host"),
            ("me:pass/word@db", "the database URL's `port` is not valid"),
        ] {
            let parameters = ConnectionParameters::read(&format!("postgres://{rest}"), |_| None);
            let shown = |Host { name, address, port }: Host| {
                let address = address.map(|address| format!("@{address}")).unwrap_or_default();
                format!("{}{address}:{port}", name.unwrap_or("-"))
            };
            let outcome = match hosts(&parameters.unwrap()) {
                Ok(hosts) => Vec::from_iter(hosts.into_iter().map(shown)).join(" "),
                Err(error) => error.to_string(),
            };
            assert_eq!(outcome, expected);
        }
    }
}
