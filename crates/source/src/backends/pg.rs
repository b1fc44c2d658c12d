//! The `pg` backend. Its lock is an advisory lock on the row's id, and ends with the connection.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use percent_encoding::percent_decode_str;
use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::{Client, Config};
use postgres_openssl::MakeTlsConnector;
use url::Url;

use super::arguments::Arguments;
use super::{Backend, BackendError, LockInfo, Result};

pub const ARGUMENTS: &str = "conn_str schema_name table_name index_name skip_schema_creation skip_table_creation skip_index_creation";
const CONNECTION: &str = "conn_str PG_CONN_STR";
/// With the variable that stands in for each.
const PARAMETERS: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub struct Pg {
    config: Config,
    tls: MakeTlsConnector,
    /// Quoted, with its schema.
    table: String,
    workspace: String,
    /// The lock that stands for any row which is yet to be made.
    creation_lock: i64,
    setup: Vec<String>,
    /// Only while it holds the lock, since a fleet would use up the server's connections.
    locked: Option<Client>,
}

pub fn place(arguments: Arguments) -> Result<String> {
    let (all, [schema, table]) = (parameters(arguments)?, names(arguments));
    let database = all.get("dbname").or(all.get("user")).map_or("", String::as_str);
    Ok(format!(
        "postgres://{}:{}/{database} {schema}.{table}/{}",
        all["host"], all["port"], arguments.location.workspace
    ))
}

impl Pg {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        let (all, [schema, name]) = (parameters(arguments)?, names(arguments));
        let mut config = Config::new();
        config
            .host(&all["host"])
            .port(all["port"].parse().map_err(|_| arguments.invalid(CONNECTION, "a valid port"))?);
        config
            .connect_timeout(MAX_SILENCE)
            .tcp_user_timeout(MAX_SILENCE)
            .keepalives_idle(MAX_SILENCE);
        config.application_name(all.get("application_name").map_or("aplomb", String::as_str));
        all.get("user").map(|it| config.user(it));
        all.get("password").map(|it| config.password(it));
        all.get("dbname").map(|it| config.dbname(it));
        all.get("options").map(|it| config.options(it));
        // OpenTofu's driver wants TLS unless it is told otherwise.
        let mode = all.get("sslmode").map_or("require", String::as_str);
        config.ssl_mode(match mode {
            _ if all["host"].starts_with('/') => SslMode::Disable,
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err(arguments.invalid(CONNECTION, "a valid `sslmode`")),
        });

        let table = format!("{}.{}", quoted(&schema), quoted(&name));
        let index = quoted(
            &arguments.text("index_name PG_INDEX_NAME").unwrap_or_else(|| "states_by_name".into()),
        );
        let ids = "public.global_states_id_seq";
        let setup = [
            ("schema", format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(&schema))),
            ("table", format!("CREATE SEQUENCE IF NOT EXISTS {ids} AS bigint")),
            (
                "table",
                format!(
                    "CREATE TABLE IF NOT EXISTS {table} (id bigint PRIMARY KEY DEFAULT nextval('{ids}'), name text UNIQUE, data text)"
                ),
            ),
            ("index", format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {table} (name)")),
        ];
        let is_skipped = |part: &str| {
            arguments
                .is_true(&format!("skip_{part}_creation PG_SKIP_{}_CREATION", part.to_uppercase()))
        };
        Ok(Self {
            tls: tls(&all, mode, folder).map_err(BackendError::failed)?,
            setup: setup
                .into_iter()
                .filter(|(part, _)| !is_skipped(part))
                .map(|(_, it)| it)
                .collect(),
            creation_lock: -i64::from(fnv1(format!("{schema}\0{name}").as_bytes())),
            workspace: arguments.location.workspace.clone(),
            config,
            table,
            locked: None,
        })
    }

    fn connect(&self) -> Result<Client> {
        self.config.connect(self.tls.clone()).map_err(failed)
    }

    /// One column of the workspace's row. A table that is yet to be made has none.
    fn select<T: postgres::types::FromSqlOwned>(&mut self, column: &str) -> Result<Option<T>> {
        let query = format!("SELECT {column} FROM {} AS state WHERE name = $1", self.table);
        let row = match &mut self.locked {
            Some(client) => client.query_opt(&query, &[&self.workspace]),
            None => self.connect()?.query_opt(&query, &[&self.workspace]),
        };
        match row {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            row => Ok(row
                .and_then(|it| it.map(|it| it.try_get(0)).transpose())
                .map_err(failed)?
                .flatten()),
        }
    }
}

impl Backend for Pg {
    fn version(&mut self) -> Result<Option<String>> {
        self.select("md5(nullif(data, ''))")
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        Ok(self.select::<String>("data")?.unwrap_or_default().into())
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        let holder = self.select::<i32>(
            "(SELECT min(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND (classid::bigint << 32 | objid::bigint) = state.id)",
        );
        Ok(holder?.map(|id| LockInfo {
            who: format!("the PostgreSQL session {id}"),
            ..LockInfo::default()
        }))
    }

    fn lock(&mut self, _: &LockInfo) -> Result<Option<LockInfo>> {
        self.locked = None;
        let (id, mut client) = (self.select::<i64>("id")?, self.connect()?);
        let row = client
            .query_one("SELECT pg_try_advisory_lock($1)", &[&id.unwrap_or(self.creation_lock)]);
        if !row.map_err(failed)?.get::<_, bool>(0) {
            return Ok(Some(self.holder()?.unwrap_or_default()));
        }
        self.locked = Some(client);
        Ok(None)
    }

    fn unlock(&mut self, _: &LockInfo) -> Result<()> {
        // The server would see the end of the connection only a little later.
        self.locked
            .take()
            .map_or(Ok(()), |mut it| it.batch_execute("SELECT pg_advisory_unlock_all()"))
            .map_err(failed)
    }

    fn write(&mut self, state: &[u8], _: &LockInfo) -> Result<()> {
        let client =
            self.locked.as_mut().ok_or_else(|| BackendError::failed("the lock was lost"))?;
        let upsert = format!(
            "INSERT INTO {} (name, data) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET data = $2",
            self.table
        );
        let data = String::from_utf8_lossy(state);
        match client.execute(&upsert, &[&self.workspace, &data]) {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => client
                .batch_execute(&self.setup.join(";"))
                .and_then(|()| client.execute(&upsert, &[&self.workspace, &data])),
            done => done,
        }
        .map(drop)
        .map_err(failed)
    }
}

fn names(arguments: Arguments) -> [String; 2] {
    [
        ("schema_name PG_SCHEMA_NAME", "terraform_remote_state"),
        ("table_name PG_TABLE_NAME", "states"),
    ]
    .map(|(sources, default)| arguments.text(sources).unwrap_or_else(|| default.into()))
}

/// It has `host` and `port`.
fn parameters(arguments: Arguments) -> Result<BTreeMap<String, String>> {
    let mut all =
        BTreeMap::from([("host".into(), "localhost".into()), ("port".into(), "5432".into())]);
    all.extend(
        PARAMETERS
            .iter()
            .filter_map(|(name, variable)| Some((name.to_string(), arguments.text(variable)?))),
    );
    let text = arguments.text(CONNECTION).unwrap_or_default();
    let written =
        if text.contains("://") { parameters_of_url(&text) } else { parameters_of_pairs(&text) };
    for (name, value) in
        written.ok_or_else(|| arguments.invalid(CONNECTION, "a connection string"))?
    {
        if !PARAMETERS.iter().any(|(known, _)| *known == name) {
            return Err(arguments.unhonoured(&format!("conn_str: {name}"), None));
        }
        all.extend((!value.is_empty()).then_some((name, value)));
    }
    Ok(all)
}

fn parameters_of_url(text: &str) -> Option<Vec<(String, String)>> {
    let url = Url::parse(text).ok()?;
    let port = url.port().map(|it| it.to_string()).unwrap_or_default();
    let parts = [
        ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
        ("port", &port),
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
        ("dbname", url.path().trim_start_matches('/')),
    ];
    let parts = parts
        .map(|(name, value)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into()));
    Some(parts.into_iter().chain(url.query_pairs().into_owned()).collect())
}

fn parameters_of_pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |word: String| {
        word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
    };
    shlex::split(text)?.into_iter().map(pair).collect()
}

fn tls(
    all: &BTreeMap<String, String>,
    mode: &str,
    folder: &Path,
) -> Result<MakeTlsConnector, openssl::error::ErrorStack> {
    let (mut builder, file) = (SslConnector::builder(SslMethod::tls_client())?, |name| {
        all.get(name).map(|it| folder.join(it))
    });
    file("sslrootcert").map(|it| builder.set_ca_file(it)).transpose()?;
    file("sslcert").map(|it| builder.set_certificate_chain_file(it)).transpose()?;
    file("sslkey").map(|it| builder.set_private_key_file(it, SslFiletype::PEM)).transpose()?;
    if !mode.starts_with("verify") && !all.contains_key("sslrootcert") {
        builder.set_verify(SslVerifyMode::NONE);
    }
    let (mut connector, checks_name) =
        (MakeTlsConnector::new(builder.build()), mode == "verify-full");
    connector.set_callback(move |connection, _| {
        connection.set_verify_hostname(checks_name);
        Ok(())
    });
    Ok(connector)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn fnv1(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(*byte))
}

fn failed(error: postgres::Error) -> BackendError {
    let cause = error.as_db_error().map(|it| it.message().to_owned());
    let cause = cause
        .or_else(|| std::error::Error::source(&error).map(|cause| format!("{error}: {cause}")));
    BackendError::Failed(cause.unwrap_or_else(|| error.to_string()))
}
