//! The database's URL and the `PG*` variables, read as libpq reads them.

use std::collections::BTreeMap;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use Allowed::{Any, Number, OneOf, Unsupported};

#[derive(Clone, Copy)]
enum Allowed {
    Any,
    Number,
    OneOf(&'static [&'static str]),
    Unsupported,
}

const SSL_MODES: &[&str] = &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const TLS_VERSIONS: &[&str] = &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

/// Each of libpq's parameters, the variable that stands in for it, and the values that aplomb can
/// honour. sqlx itself reads `PGUSER`, `PGPASSWORD`, `PGPASSFILE`, `PGDATABASE` and `PGOPTIONS`.
const PARAMETERS: &[(&str, Option<&str>, Allowed)] = &[
    ("host", Some("PGHOST"), Any),
    ("hostaddr", Some("PGHOSTADDR"), Any),
    ("port", Some("PGPORT"), Any),
    ("dbname", None, Any),
    ("user", None, Any),
    ("password", None, Any),
    ("options", None, Any),
    ("application_name", None, Any),
    ("fallback_application_name", None, Any),
    ("client_encoding", None, OneOf(&["UTF8", "utf8", "UTF-8", "utf-8", "auto"])),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Number),
    ("keepalives", None, OneOf(&["0", "1"])),
    ("keepalives_idle", None, Number),
    ("keepalives_interval", None, Number),
    ("keepalives_count", None, Number),
    ("tcp_user_timeout", None, Number),
    (
        "target_session_attrs",
        Some("PGTARGETSESSIONATTRS"),
        OneOf(&["read-write", "primary", "any"]),
    ),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), OneOf(&["disable", "random"])),
    ("sslmode", Some("PGSSLMODE"), OneOf(SSL_MODES)),
    ("sslrootcert", Some("PGSSLROOTCERT"), Any),
    ("sslcrl", Some("PGSSLCRL"), Any),
    ("sslcert", Some("PGSSLCERT"), Any),
    ("sslkey", Some("PGSSLKEY"), Any),
    ("sslpassword", None, Any),
    ("sslsni", Some("PGSSLSNI"), OneOf(&["0", "1"])),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), OneOf(TLS_VERSIONS)),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), OneOf(TLS_VERSIONS)),
    ("sslcertmode", Some("PGSSLCERTMODE"), OneOf(&["allow"])),
    ("sslcompression", Some("PGSSLCOMPRESSION"), OneOf(&["0"])),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), OneOf(&["postgres"])),
    ("requiressl", Some("PGREQUIRESSL"), OneOf(&["0"])),
    ("channel_binding", Some("PGCHANNELBINDING"), OneOf(&["disable", "prefer"])),
    ("gssencmode", Some("PGGSSENCMODE"), OneOf(&["disable", "prefer"])),
    ("gssdelegation", Some("PGGSSDELEGATION"), OneOf(&["0"])),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), OneOf(&["3.0"])),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), OneOf(&["3.0", "3.2", "latest"])),
    ("require_auth", Some("PGREQUIREAUTH"), Unsupported),
    ("requirepeer", Some("PGREQUIREPEER"), Unsupported),
    ("sslcrldir", Some("PGSSLCRLDIR"), Unsupported),
    ("krbsrvname", Some("PGKRBSRVNAME"), Unsupported),
    ("gsslib", Some("PGGSSLIB"), Unsupported),
    ("service", Some("PGSERVICE"), Unsupported),
    ("passfile", None, Unsupported),
    ("replication", None, Unsupported),
    ("sslkeylogfile", None, Unsupported),
    ("scram_client_key", None, Unsupported),
    ("scram_server_key", None, Unsupported),
    ("oauth_issuer", None, Unsupported),
    ("oauth_client_id", None, Unsupported),
    ("oauth_client_secret", None, Unsupported),
    ("oauth_scope", None, Unsupported),
];

/// By libpq's names. Only values that aplomb can honour are here.
pub struct ConnectionParameters(BTreeMap<&'static str, String>);

/// None quotes the URL: after a character that is not escaped, any part of it may be the password.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseUrlError {
    #[error("the database URL is not a valid postgres:// URL")]
    Malformed,
    #[error("parameter number {0} of the database URL is not one of PostgreSQL's")]
    Unknown(usize),
    #[error("aplomb does not support {0}")]
    Unsupported(Origin),
    #[error("aplomb supports {0} only with the value {choices}", choices = .1.join(" or "))]
    UnsupportedValue(Origin, &'static [&'static str]),
    #[error("{0} must be a whole number")]
    NotANumber(Origin),
}

#[derive(Debug, thiserror::Error)]
pub enum Origin {
    #[error("`{0}` in the database URL")]
    Url(&'static str),
    #[error("{variable} (the default for the database URL's `{parameter}`)")]
    Variable { variable: &'static str, parameter: &'static str },
}

impl ConnectionParameters {
    /// The URL wins over a `variable`, and an empty value in it turns the variable off.
    pub fn read(
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, DatabaseUrlError> {
        let (mut given, mut values) = (split(url.trim())?, BTreeMap::new());
        for &(parameter, fallback, allowed) in PARAMETERS {
            let in_url = given.remove(parameter).map(|value| (value, Origin::Url(parameter)));
            let found = in_url.or_else(|| {
                let name = fallback?;
                Some((variable(name)?, Origin::Variable { variable: name, parameter }))
            });
            if let Some((value, origin)) = found.filter(|(value, _)| !value.is_empty()) {
                allowed.check(&value, origin)?;
                values.insert(parameter, value);
            }
        }
        Ok(Self(values))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// To libpq, 0 means that none is given.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok().filter(|number| *number != 0)
    }
}

impl Allowed {
    fn check(self, value: &str, origin: Origin) -> Result<(), DatabaseUrlError> {
        match self {
            Number if u32::from_str(value).is_err() => Err(DatabaseUrlError::NotANumber(origin)),
            OneOf(values) if !values.contains(&value) => {
                Err(DatabaseUrlError::UnsupportedValue(origin, values))
            }
            Unsupported => Err(DatabaseUrlError::Unsupported(origin)),
            _ => Ok(()),
        }
    }
}

/// `postgres://user:password@host:port,host:port/dbname?name=value`. Several hosts make it no URL
/// to the `url` crate.
fn split(url: &str) -> Result<BTreeMap<&'static str, String>, DatabaseUrlError> {
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    let (rest, query) = halves(rest.ok_or(DatabaseUrlError::Malformed)?, '?');
    let (authority, dbname) = halves(rest, '/');
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = halves(login, ':');
    let (hosts, ports): (Vec<_>, Vec<_>) = (servers.split(','))
        .map(|server| match server.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
            None => halves(server, ':'),
        })
        .unzip();
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", dbname),
    ];
    let mut values = BTreeMap::new();
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        values.insert(name, decode(value)?);
    }
    for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
        let (name, value) = pair.split_once('=').ok_or(DatabaseUrlError::Malformed)?;
        let known = PARAMETERS.iter().find(|(known, ..)| *known == name);
        values.insert(known.ok_or(DatabaseUrlError::Unknown(index + 1))?.0, decode(value)?);
    }
    Ok(values)
}

fn halves(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn decode(text: &str) -> Result<String, DatabaseUrlError> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    Ok(decoded.ok_or(DatabaseUrlError::Malformed)?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(url: &str, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        match ConnectionParameters::read(url, variable) {
            Ok(ConnectionParameters(values)) => {
                Vec::from_iter(values.iter().map(|(name, value)| format!("{name}={value}")))
                    .join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        for (url, expected) in [
            ("postgresql://", ""),
            (
                "postgres://me:a%2Fb@c@db:1/app\n",
                "dbname=app host=db password=a/b@c port=1 user=me",
            ),
            ("postgres://a:1,[::1]:2,c", "host=a,::1,c port=1,2,"),
            ("postgres://%2Frun%2Fpg/app", "dbname=app host=/run/pg"),
            ("postgres://a/b?host=c,d&password=e+f%20", "dbname=b host=c,d password=e+f "),
        ] {
            assert_eq!(outcome(url, &[]), expected);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name_and_never_quoted() {
        for (query, expected) in [
            ("channel_binding=require", "`channel_binding` in the database URL only with"),
            ("gssencmode=require", "`gssencmode` in the database URL only with"),
            ("target_session_attrs=standby", "value read-write or primary or any"),
            ("sslmode=hush", "`sslmode` in the database URL only with"),
            ("require_auth=hush", "does not support `require_auth`"),
            ("connect_timeout=hush", "`connect_timeout` in the database URL must be a whole"),
            ("password=a&hush=b", "parameter number 2 of"),
            ("password=a&hush", "not a valid postgres:// URL"),
            ("password=hush%00", "not a valid postgres:// URL"),
        ] {
            let error = outcome(&format!("postgres://db?{query}"), &[]);
            assert!(error.contains(expected) && !error.contains("hush"), "{query}: {error}");
        }
    }

    #[test]
    fn a_variable_counts_unless_the_url_has_its_parameter() {
        let variables = [("PGSSLMODE", "require"), ("PGCHANNELBINDING", "require")];
        assert!(outcome("postgres://", &variables).starts_with("aplomb supports PGCHANNELBINDING"));
        assert_eq!(outcome("postgres://?channel_binding=", &variables), "sslmode=require");
        assert_eq!(outcome("postgres://?sslmode=allow", &variables[..1]), "sslmode=allow");
        assert!(outcome("postgres://", &[("PGSSLMODE", "verify_full")]).contains("PGSSLMODE"));
    }
}
