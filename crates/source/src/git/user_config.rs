//! What `git` itself would use for a connection, and libgit2 does not: extra headers, settings from
//! the environment, `.netrc`, and the default SSH keys.

use std::fs;
use std::path::PathBuf;

use url::Url;

use crate::{Environment, under, variable};

const SSH_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];
/// In base64, how a key in OpenSSH's format starts if it has no passphrase.
const OPEN_KEY: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU";

pub struct UserConfig {
    pub environment: Environment,
    /// Those of the files, and then those of `GIT_CONFIG_COUNT`.
    entries: Vec<(String, String)>,
    /// How many are from the files.
    of_files: usize,
}

impl UserConfig {
    pub fn load() -> Self {
        let mut entries = Vec::new();
        let _ = git2::Config::open_default().and_then(|config| {
            config.entries(None)?.for_each(|it| {
                let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                entries.extend(
                    it.has_value().then(|| (text(it.name_bytes()), text(it.value_bytes()))),
                );
            })
        });
        Self::new(entries, std::env::vars_os().collect())
    }

    fn new(mut entries: Vec<(String, String)>, environment: Environment) -> Self {
        let text =
            |name: &str| Some(environment.get(std::ffi::OsStr::new(name))?.to_str()?.to_owned());
        let (count, of_files) =
            (text("GIT_CONFIG_COUNT").and_then(|it| it.parse().ok()), entries.len());
        let entry = |index: usize| {
            text(&format!("GIT_CONFIG_KEY_{index}")).zip(text(&format!("GIT_CONFIG_VALUE_{index}")))
        };
        entries.extend((0..count.unwrap_or(0)).map_while(entry));
        Self { environment, entries, of_files }
    }

    /// By the longest `insteadOf` of the environment. libgit2 follows those of the files.
    pub fn rewrite(&self, url: &str) -> String {
        let rules = self.entries[self.of_files..].iter().filter_map(|(name, prefix)| {
            Some((subsection(name, "url", "insteadof")?, url.strip_prefix(prefix)?))
        });
        rules
            .min_by_key(|(_, rest)| rest.len())
            .map_or(url.into(), |(base, rest)| format!("{base}{rest}"))
    }

    /// An empty one drops those before it.
    pub fn extra_headers(&self, url: &Url) -> Vec<&str> {
        let all = self.http("extraheader", url);
        all.rsplit(|it| it.is_empty()).next().unwrap_or_default().to_vec()
    }

    pub fn ca_file(&self, url: &Url) -> Option<PathBuf> {
        let of_config = || self.http("sslcainfo", url).pop().map(Into::into);
        variable(&self.environment, "GIT_SSL_CAINFO").map(Into::into).or_else(of_config)
    }

    /// Git's own setting, or else that of all other requests.
    pub fn proxy(&self, url: &Url) -> Option<String> {
        let of_environment = || Some(crate::proxy::choose(url, &self.environment)?.1);
        let proxy = self.http("proxy", url).pop().map(Into::into).or_else(of_environment);
        proxy
            .filter(|it| !it.is_empty())
            .map(|it| if it.contains("://") { it } else { format!("http://{it}") })
    }

    /// A `default` entry is passed over, since a commit can name any server.
    pub fn netrc_login(&self, host: &str) -> Option<(String, String)> {
        let text = fs::read_to_string(under(&self.environment, "HOME", ".netrc")?).ok()?;
        let words = Vec::from_iter(text.split_whitespace());
        let start = words
            .windows(2)
            .position(|it| it[0] == "machine" && it[1].eq_ignore_ascii_case(host))?;
        let pairs = words[start + 2..]
            .chunks_exact(2)
            .take_while(|it| !matches!(it[0], "machine" | "default"));
        let value =
            |name| Some(pairs.clone().find(|it| it[0] == name)?[1].trim_matches('"').to_owned());
        Some((value("login").unwrap_or_default(), value("password")?))
    }

    pub fn has_ssh_agent(&self) -> bool {
        variable(&self.environment, "SSH_AUTH_SOCK").is_some()
    }

    /// Those that need no passphrase.
    pub fn ssh_keys(&self) -> Vec<String> {
        let read =
            |name| fs::read_to_string(under(&self.environment, "HOME", ".ssh")?.join(name)).ok();
        let is_open = |key: &String| {
            if key.contains("OPENSSH PRIVATE") {
                key.contains(OPEN_KEY)
            } else {
                !key.contains("ENCRYPTED")
            }
        };
        SSH_KEYS.into_iter().filter_map(read).filter(is_open).collect()
    }

    /// The values of `http.KEY` and `http.URL.KEY`.
    fn http(&self, key: &str, url: &Url) -> Vec<&str> {
        let covers = |scope: &str| {
            Url::parse(scope).is_ok_and(|scope| {
                let rest = url.path().strip_prefix(scope.path().trim_end_matches('/'));
                scope.origin() == url.origin()
                    && rest.is_some_and(|it| it.is_empty() || it.starts_with('/'))
            })
        };
        let applies = |name: &str| {
            name.eq_ignore_ascii_case(&format!("http.{key}"))
                || subsection(name, "http", key).is_some_and(covers)
        };
        self.entries.iter().filter(|(name, _)| applies(name)).map(|(_, value)| &**value).collect()
    }
}

/// The middle of `SECTION.MIDDLE.KEY`.
fn subsection<'a>(name: &'a str, section: &str, key: &str) -> Option<&'a str> {
    let (first, (middle, last)) =
        name.split_once('.').and_then(|(first, rest)| Some((first, rest.rsplit_once('.')?)))?;
    (first.eq_ignore_ascii_case(section) && last.eq_ignore_ascii_case(key)).then_some(middle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_holds_only_for_its_own_server_and_path() {
        let home = tempfile::tempdir().unwrap();
        let netrc = "machine a.test login ada password one\nmachine b.test\n  login bo\ndefault login x password y";
        fs::write(home.path().join(".netrc"), netrc).unwrap();
        let environment = [
            ("HOME", home.path().to_str().unwrap()),
            ("HTTPS_PROXY", "proxy:1"),
            ("no_proxy", "x.test, a.test"),
            ("GIT_CONFIG_COUNT", "2"),
            ("GIT_CONFIG_KEY_0", "http.https://a.test/ops.extraHeader"),
            ("GIT_CONFIG_VALUE_0", "A: 1"),
            ("GIT_CONFIG_KEY_1", "url.https://a.test/.insteadOf"),
            ("GIT_CONFIG_VALUE_1", "git@a.test:"),
        ];
        let of_files = [
            ("http.extraheader", "Old: 1"),
            ("http.extraheader", ""),
            ("http.extraheader", "B: 2"),
        ];
        let config = UserConfig::new(
            of_files.map(|(name, value)| (name.into(), value.into())).into(),
            environment.map(|(name, value)| (name.into(), value.into())).into(),
        );
        let url = |text: &str| Url::parse(text).unwrap();
        assert_eq!(config.extra_headers(&url("https://me@a.test/ops/r.git")), ["B: 2", "A: 1"]);
        for other in ["https://a.test/ops2", "https://a.test.evil/ops", "http://a.test/ops"] {
            assert_eq!(config.extra_headers(&url(other)), ["B: 2"]);
        }
        assert_eq!(config.rewrite("git@a.test:ops/r"), "https://a.test/ops/r");
        assert_eq!(config.proxy(&url("https://git.a.test")), None);
        assert_eq!(config.proxy(&url("https://b.test")).unwrap(), "http://proxy:1");
        let logins = ["a.test", "b.test", "c.test"].map(|host| config.netrc_login(host));
        assert_eq!(logins, [Some(("ada".into(), "one".into())), None, None]);
    }
}
