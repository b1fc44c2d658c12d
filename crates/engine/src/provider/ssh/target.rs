//! A `connection` block.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::SshError;
use crate::value::{Type, Value};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Target {
    pub(super) host: Host,
    pub(super) bastion: Option<Host>,
    pub(super) agent: Option<Agent>,
    /// For connecting, with all its retries.
    pub(super) timeout: Duration,
    script_path: String,
}

pub(super) struct Host {
    pub name: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub private_key: Option<String>,
    pub certificate: Option<String>,
    /// Without it any server is trusted, as in OpenTofu.
    pub key: Option<String>,
}

pub(super) struct Agent {
    pub socket: PathBuf,
    /// The key to offer first.
    pub identity: Option<String>,
}

impl Target {
    pub fn of(
        connection: &Value,
        environment: &BTreeMap<OsString, OsString>,
    ) -> Result<Self, SshError> {
        let text = |name: &str| {
            let value = connection.field(name)?.convert(&Type::String).ok()?;
            value.as_str().filter(|it| !it.is_empty()).map(str::to_owned)
        };
        let invalid =
            |name, wanted| SshError::Invalid(format!("the connection's `{name}` must be {wanted}"));
        match (text("type").as_deref(), text("target_platform").as_deref()) {
            (Some("winrm"), _) => return Err(SshError::Unsupported("WinRM")),
            (_, Some("windows")) => {
                return Err(SshError::Unsupported("`target_platform = \"windows\"`"));
            }
            _ if text("proxy_host").is_some() => {
                return Err(SshError::Unsupported("a connection's `proxy_host`"));
            }
            (None | Some("ssh"), None | Some("unix")) => {}
            (None | Some("ssh"), _) => return Err(invalid("target_platform", "`unix`")),
            _ => return Err(invalid("type", "`ssh`")),
        }
        // A bastion has the host's login, unless it is given one.
        let host = |prefix: &str, name: String| {
            let own =
                |name| text(&format!("{prefix}{name}")).filter(|it| name != "port" || it != "0");
            let setting = |name| own(name).or_else(|| text(name));
            let port = setting("port").filter(|it| it != "0").map_or(Ok(22), |it| it.parse());
            Ok::<_, SshError>(Host {
                name: name.trim_matches(['[', ']']).into(),
                port: port.map_err(|_| invalid("port", "a port's number"))?,
                user: setting("user").unwrap_or_else(|| "root".into()),
                password: setting("password"),
                private_key: setting("private_key"),
                certificate: setting("certificate"),
                key: own("host_key"),
            })
        };
        let socket = environment.get(OsStr::new("SSH_AUTH_SOCK")).filter(|it| !it.is_empty());
        let agent = match (text("agent").as_deref(), socket) {
            (Some("true"), None) => {
                return Err(invalid("agent", "false, since the stack has no SSH_AUTH_SOCK"));
            }
            (Some("false"), _) | (_, None) => None,
            (_, Some(socket)) => {
                Some(Agent { socket: socket.into(), identity: text("agent_identity") })
            }
        };
        let timeout =
            text("timeout").and_then(|it| it.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
        Ok(Self {
            host: host("", text("host").ok_or_else(|| invalid("host", "a name or an address"))?)?,
            bastion: text("bastion_host").map(|name| host("bastion_", name)).transpose()?,
            agent,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            script_path: text("script_path").unwrap_or_else(|| "/tmp/terraform_%RAND%.sh".into()),
        })
    }

    pub(super) fn new_script_path(&self) -> String {
        self.script_path.replace("%RAND%", &fastrand::i32(0..).to_string())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.host)?;
        self.bastion.iter().try_for_each(|bastion| write!(f, " through {bastion}"))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}", self.user, self.name, self.port)
    }
}
