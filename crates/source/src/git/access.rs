//! Who we are to a server, and which servers we believe.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use git2::cert::Cert;
use git2::{CertificateCheckStatus, Cred, CredentialType, RemoteCallbacks};

use url::Url;

use super::url::{Endpoint, Scheme};
use super::user_config::UserConfig;
use super::{RemoteUrl, authority, helper, known_hosts};
use crate::hosts::refusal;
use crate::http;

/// GitHub's app tokens need this name, and most other servers take any.
const TOKEN_USER: &str = "x-access-token";
const SSH_USER: &str = "git";

/// The default uses what `git` would: the SSH agent and keys, credential helpers and `.netrc`.
#[derive(Clone, Default)]
pub struct Access {
    pub username: Option<String>,
    pub token: Option<String>,
    /// The private key itself, not its path.
    pub ssh_key: Option<String>,
    pub ssh_passphrase: Option<String>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// What a credential helper does not inherit, besides `APLOMB_*`.
    pub hidden_variables: BTreeSet<String>,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// One connection to `url`, with the credentials that were given for `home`.
pub struct Login<'a> {
    access: &'a Access,
    pub config: UserConfig,
    home: Option<Endpoint>,
    /// How many of the user's own SSH keys were offered, the agent counting as one.
    keys_tried: Cell<usize>,
    /// The last user and password that were offered.
    password: RefCell<Option<(String, String)>>,
    url: &'a RemoteUrl,
    /// What Git's `url.<base>.insteadOf` makes of `url`.
    rewritten: RefCell<RemoteUrl>,
    /// libgit2 replaces the message of some callbacks, so the true one is kept here.
    refusal: RefCell<Option<String>>,
    /// The server that was last offered a credential, and what to say if it refuses.
    offered: RefCell<Option<(Endpoint, &'static str)>>,
}

impl<'a> Login<'a> {
    pub fn new(access: &'a Access, home: &RemoteUrl, url: &'a RemoteUrl) -> Self {
        Self {
            access,
            config: UserConfig::load(),
            home: home.endpoint(),
            keys_tried: Cell::new(0),
            password: RefCell::default(),
            url,
            rewritten: RefCell::new(url.clone()),
            refusal: RefCell::default(),
            offered: RefCell::default(),
        }
    }

    /// Notes where libgit2 will really connect. `home` stays, so a rewrite gains no credentials.
    pub fn aim_at(&self, remote: &git2::Remote<'_>) -> Result<(), git2::Error> {
        let url = RemoteUrl::parse(&String::from_utf8_lossy(remote.url_bytes()), Path::new("/"));
        self.rewritten.replace(url.map_err(|cause| {
            self.refuse(format!(
                "`insteadOf` in Git's configuration gives an unusable URL: {cause}"
            ))
        })?);
        Ok(())
    }

    /// `None` unless it connects over HTTP.
    pub fn web_address(&self) -> Option<Url> {
        Url::parse(&self.rewritten.borrow().expose())
            .ok()
            .filter(|it| it.scheme().starts_with("http"))
    }

    pub fn callbacks(&self) -> RemoteCallbacks<'_> {
        self.offered.take();
        let mut callbacks = RemoteCallbacks::new();
        callbacks.credentials(move |asking, user, allowed| {
            // After a redirect, the server that asks is not that of `url`.
            let server =
                RemoteUrl::parse(asking, Path::new("/")).ok().and_then(|url| url.endpoint());
            let server = server
                .ok_or_else(|| self.refuse("a server with an unusable address asks for a login"))?;
            if allowed.contains(CredentialType::USERNAME) {
                let name = self.access.username.as_deref().filter(|_| self.is_home(&server));
                return Cred::username(name.unwrap_or(SSH_USER));
            }
            if server.scheme == Scheme::Ssh
                && !(self.access.ssh_key.is_some() && self.is_home(&server))
            {
                return self.next_own_key(user.unwrap_or(SSH_USER));
            }
            // Each server gets one offer: libgit2 would ask for ever.
            if let Some((_, complaint)) = self.offered.take().filter(|(to, _)| *to == server) {
                return Err(self.refuse(format!("authentication failed: {complaint}")));
            }
            let (credential, complaint) = match server.scheme {
                Scheme::Ssh => {
                    let Access { ssh_key, ssh_passphrase, .. } = self.access;
                    let (user, key) =
                        (user.unwrap_or(SSH_USER), ssh_key.as_deref().unwrap_or_default());
                    let complaint =
                        "the server refused `ssh_key`, or `ssh_passphrase` does not open it";
                    (
                        Cred::ssh_key_from_memory(user, None, key, ssh_passphrase.as_deref())?,
                        complaint,
                    )
                }
                _ => {
                    let (login, complaint) = self.password(&server, asking, user)?;
                    let credential = Cred::userpass_plaintext(&login.0, &login.1)?;
                    self.password.replace(Some(login));
                    (credential, complaint)
                }
            };
            self.offered.replace(Some((server, complaint)));
            Ok(credential)
        });
        callbacks.certificate_check(|certificate, host| {
            self.check_server(certificate, host).map_err(|cause| self.refuse(cause))
        });
        callbacks
    }

    /// Why the connection failed, without any credential.
    pub fn explain(&self, error: &git2::Error) -> String {
        let message = self.rewritten.borrow().scrub(&self.url.scrub(error.message()));
        if let Some(refusal) = self.refusal.take() {
            refusal
        } else if message.contains("authentication that we do not support") {
            // Gitea answers a wrong login with a 401 that names no way to log in.
            let complaint = self.offered.take().map(|(_, complaint)| complaint);
            let fallback = "the server refused the URL's login, or takes no password or token";
            format!("authentication failed: {}", complaint.unwrap_or(fallback))
        } else if self.url.local_path().is_some_and(|path| matches!(path.try_exists(), Ok(false))) {
            "there is no such folder".to_owned()
        } else if message.contains("content-type") {
            format!(
                "{message}; this is not a Git server with the smart HTTP protocol, and aplomb does not speak the dumb one"
            )
        } else if message.contains("SSL certificate is invalid") {
            match &self.access.ca_file {
                Some(file) => format!(
                    "neither the system nor {} vouches for the server's TLS certificate; the file must hold the authority that issued it, which may be an intermediate one",
                    file.display()
                ),
                None => format!("{message}; for a private certificate authority, set `ca_file`"),
            }
        } else if self.access.ssh_key.is_some()
            && message.contains("failed to authenticate SSH session")
        {
            format!("{message}; check `ssh_key` and `ssh_passphrase`")
        } else if let Some(reason) =
            message.contains("code: 403").then(|| self.reason_of_server()).flatten()
        {
            format!("{message}: {reason}")
        } else {
            message
        }
    }

    /// libgit2 drops the text of a refusal, so this asks once more.
    fn reason_of_server(&self) -> Option<String> {
        let mut url = self.web_address().filter(|_| {
            self.offered
                .borrow()
                .as_ref()
                .is_none_or(|(to, _)| Some(to) == self.rewritten.borrow().endpoint().as_ref())
        })?;
        if let Some((user, password)) = self.password.take() {
            url.set_username(&user).and(url.set_password(Some(&password))).ok()?;
        }
        let config =
            http::agent_config().proxy(http::proxy_for(&url, &self.config.environment).ok()?);
        let address = format!(
            "{}/info/refs?service=git-upload-pack",
            http::shown(&url).trim_end_matches('/')
        );
        let request = config.build().new_agent().get(address);
        let request = http::login_in(&url)
            .into_iter()
            .fold(request, |it, login| it.header("authorization", login));
        let mut answer = request.call().ok().filter(|it| it.status() == 403)?;
        let reason = refusal::reason(&answer.body_mut().read_to_string().ok()?);
        let secret = url.password().filter(|it| !it.is_empty());
        Some(secret.map_or(reason.clone(), |it| reason.replace(it, "***")))
            .filter(|it| !it.is_empty())
    }

    fn refuse(&self, cause: impl Into<String>) -> git2::Error {
        self.refusal.replace(Some(cause.into()));
        git2::Error::from_str("refused")
    }

    fn is_home(&self, server: &Endpoint) -> bool {
        self.home.as_ref().is_some_and(|home| home.shares_credentials_with(server))
    }

    /// The agent, and then each of the default keys.
    fn next_own_key(&self, user: &str) -> Result<Cred, git2::Error> {
        let agent = self.config.has_ssh_agent().then_some(None);
        let mut all = agent.into_iter().chain(self.config.ssh_keys().into_iter().map(Some));
        match all.nth(self.keys_tried.replace(self.keys_tried.get() + 1)) {
            Some(None) => Cred::ssh_key_from_agent(user),
            Some(Some(key)) => Cred::ssh_key_from_memory(user, None, &key, None),
            None => Err(self.refuse(
                "authentication failed: no SSH agent has a key that the server accepts, and neither has ~/.ssh without a passphrase",
            )),
        }
    }

    /// Gives a user and a password, and what to say if they are refused.
    fn password(
        &self,
        server: &Endpoint,
        url: &str,
        user: Option<&str>,
    ) -> Result<((String, String), &'static str), git2::Error> {
        let is_home = self.is_home(server);
        let user = self.access.username.as_deref().filter(|_| is_home).or(user);
        if let Some(token) = self.access.token.as_deref().filter(|_| is_home) {
            return Ok((
                (user.unwrap_or(TOKEN_USER).into(), token.into()),
                "the server refused `token`",
            ));
        }
        // libgit2 uses a URL's login only if it has a user.
        let own = self.web_address().filter(|it| {
            it.username().is_empty() && self.rewritten.borrow().endpoint().as_ref() == Some(server)
        });
        if let Some(password) = own.as_ref().and_then(Url::password) {
            let password = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
            return Ok(((String::new(), password.into()), "the server refused the URL's login"));
        }
        let Some(login) = helper::ask(url, user, &self.access.hidden_variables) else {
            if let Some(login) = self.config.netrc_login(&server.host) {
                return Ok((login, "the server refused the login in ~/.netrc"));
            }
            return Err(self.refuse(match self.access.token {
                Some(_) => "authentication failed: `token` goes only to the repository's own server, and no Git credential helper has a login for this one",
                None => "authentication failed: there is no `token`, and neither the URL nor a Git credential helper gave a login that works",
            }));
        };
        let complaint = "the server refused the Git credential helper's login";
        Ok((login, complaint))
    }

    fn check_server(
        &self,
        certificate: &Cert<'_>,
        host: &str,
    ) -> Result<CertificateCheckStatus, String> {
        if let Some(key) = certificate.as_hostkey() {
            let (key, server) = key
                .hostkey()
                .zip(self.rewritten.borrow().endpoint())
                .ok_or("the server sent no SSH host key")?;
            known_hosts::check(self.access.known_hosts.as_deref(), host, server.port, key)?;
            return Ok(CertificateCheckStatus::CertificateOk);
        }
        let ca_file =
            self.access.ca_file.clone().or_else(|| self.config.ca_file(&self.web_address()?));
        match certificate.as_x509().zip(ca_file.as_deref()) {
            Some((certificate, file)) if authority::vouches(file, certificate.data(), host)? => {
                Ok(CertificateCheckStatus::CertificateOk)
            }
            // libgit2 has checked it against the system's authorities.
            _ => Ok(CertificateCheckStatus::CertificatePassthrough),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_moves_the_endpoint_but_not_the_home_of_the_credentials() {
        for (base, port, is_home) in [
            ("ssh://git@a.test:2222/", 2222, true),
            ("git@a.test:", 22, true),
            ("https://b.test/", 443, false),
            ("http://a.test/", 80, false),
        ] {
            let scratch = tempfile::tempdir().unwrap();
            let repository = git2::Repository::init_bare(scratch.path()).unwrap();
            repository
                .config()
                .unwrap()
                .set_str(&format!("url.{base}.insteadOf"), "https://a.test/")
                .unwrap();
            let url = RemoteUrl::parse("https://a.test/r.git", scratch.path()).unwrap();
            let access = Access::default();
            let login = Login::new(&access, &url, &url);
            login.aim_at(&repository.remote_anonymous(&url.expose()).unwrap()).unwrap();
            let server = login.rewritten.borrow().endpoint().unwrap();
            assert_eq!((server.port, login.is_home(&server)), (port, is_home), "{base}");
        }
    }
}
