//! Where a repository is.

use std::fmt;
use std::path::{Path, PathBuf};

const HIDDEN: &str = "***";

/// The address of a repository. Printing it in any way hides its credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteUrl(Location);

#[derive(Clone, PartialEq, Eq)]
enum Location {
    Local(PathBuf),
    Network(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("it is empty")]
    Empty,
    #[error("it holds a control character")]
    ControlCharacter,
    #[error(
        "it must start with https://, http://, ssh://, git:// or file://, or be `user@host:path` or a local path"
    )]
    Scheme,
    #[error("a file URL has the form file:///absolute/path")]
    File,
    #[error(
        "it has an `@` after its host; percent-encode that, and any `/`, `?` or `#` in a password"
    )]
    AmbiguousCredentials,
    #[error("it leads above the top of its server")]
    AboveServer,
    #[error("a repository on a server may not have a submodule on this machine")]
    LocalSubmodule,
}

/// The server of an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub scheme: Scheme,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Https,
    Http,
    Ssh,
    Git,
}

impl Endpoint {
    /// Another port may be another's server, and nothing is sent in clear that was not before.
    pub fn shares_credentials_with(&self, other: &Self) -> bool {
        self.host == other.host
            && if self.scheme == other.scheme {
                self.port == other.port
            } else {
                matches!(other.scheme, Scheme::Https | Scheme::Ssh)
            }
    }
}

impl RemoteUrl {
    /// Reads any form that `git clone` takes. A relative path starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, UrlError> {
        if text.contains(char::is_control) {
            return Err(UrlError::ControlCharacter);
        }
        let location = match text.split_once("://") {
            Some(("file", _)) => {
                let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                Location::Local(path.ok_or(UrlError::File)?)
            }
            Some(("https" | "http" | "ssh" | "git", rest)) => {
                // Otherwise a part of the password would be taken for the host, and shown.
                if rest.split_once(['/', '?', '#']).is_some_and(|(_, path)| path.contains('@')) {
                    return Err(UrlError::AmbiguousCredentials);
                }
                Location::Network(text.to_owned())
            }
            Some(_) => return Err(UrlError::Scheme),
            None if text.is_empty() => return Err(UrlError::Empty),
            None => match text.split_once(':') {
                Some((host, path)) if !host.contains('/') && path.contains('@') => {
                    return Err(UrlError::AmbiguousCredentials);
                }
                Some((host, _)) if !host.contains('/') => Location::Network(text.to_owned()),
                _ => Location::Local(base.join(text).components().collect()),
            },
        };
        Ok(Self(location))
    }

    /// The address of a submodule that this repository declares as `text`.
    pub(super) fn of_submodule(&self, text: &str) -> Result<Self, UrlError> {
        let owner = self.expose();
        let (server, path) = match self.0 {
            Location::Local(_) => ("", owner.as_str()),
            Location::Network(_) => split_server(&owner),
        };
        let text = if is_relative(text) { &climb(server, path, text)? } else { text };
        let url = Self::parse(text, Path::new(path))?;
        match (&self.0, &url.0) {
            (Location::Network(_), Location::Local(_)) => Err(UrlError::LocalSubmodule),
            _ => Ok(url),
        }
    }

    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        let Location::Network(url) = &self.0 else { return None };
        let (server, _) = split_server(url);
        let (scheme, default_port, authority) = match server.split_once("://") {
            Some(("https", authority)) => (Scheme::Https, 443, authority),
            Some(("http", authority)) => (Scheme::Http, 80, authority),
            Some(("git", authority)) => (Scheme::Git, 9418, authority),
            Some((_, authority)) => (Scheme::Ssh, 22, authority),
            None => (Scheme::Ssh, 22, server.strip_suffix(':')?),
        };
        let address = authority.rsplit('@').next()?.trim_end_matches('/');
        // In `[host:port]:path` the brackets hold a port, unlike those of an IPv6 address.
        let address = match address.matches(':').count() {
            1 => address.trim_matches(['[', ']']),
            _ => address,
        };
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (address, default_port),
        };
        Some(Endpoint { scheme, host: host.to_ascii_lowercase(), port })
    }

    /// Whether credentials that were given for this repository may be offered to `other`.
    pub fn shares_credentials_with(&self, other: &Self) -> bool {
        self.endpoint()
            .zip(other.endpoint())
            .is_some_and(|(own, other)| own.shares_credentials_with(&other))
    }

    pub fn local_path(&self) -> Option<&Path> {
        match &self.0 {
            Location::Local(path) => Some(path),
            Location::Network(_) => None,
        }
    }

    /// The address with its credentials, for libgit2 alone.
    pub(super) fn expose(&self) -> String {
        match &self.0 {
            Location::Local(path) => path.display().to_string(),
            Location::Network(url) => url.clone(),
        }
    }

    /// Hides this address's credentials wherever they occur in `text`.
    pub(super) fn scrub(&self, text: &str) -> String {
        let Some(credentials) = self.credentials() else { return text.to_owned() };
        let text = text.replace(&format!("{credentials}@"), &format!("{HIDDEN}@"));
        match credentials.split_once(':') {
            // A password this short would match inside ordinary words.
            Some((_, password)) if password.len() > 3 => text.replace(password, HIDDEN),
            _ => text,
        }
    }

    /// Over HTTP a token often stands in the user's place, so only an SSH user name is public.
    fn credentials(&self) -> Option<&str> {
        let Location::Network(url) = &self.0 else { return None };
        let (scheme, rest) = url.split_once("://")?;
        let (credentials, _) = rest.rsplit_once('@')?;
        (scheme != "ssh" || credentials.contains(':')).then_some(credentials)
    }
}

fn is_relative(text: &str) -> bool {
    text.starts_with("./") || text.starts_with("../")
}

/// Splits after `scheme://host/` or `user@host:`.
fn split_server(url: &str) -> (&str, &str) {
    let after = |start: usize, ends: &[char]| Some(start + url[start..].find(ends)? + 1);
    let end = match url.find("://") {
        Some(scheme) => after(scheme + 3, &['/', '?', '#']),
        None => after(url.find("]:").unwrap_or(0), &[':']),
    };
    url.split_at(end.unwrap_or(url.len()))
}

/// Follows `relative` from the repository itself, as Git does: `../b` beside `ops/a` is `ops/b`.
fn climb(server: &str, path: &str, relative: &str) -> Result<String, UrlError> {
    let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or(UrlError::AboveServer)?),
            _ => parts.push(part),
        }
    }
    let has_separator = server.ends_with(['/', ':']) && !path.starts_with('/');
    Ok(format!("{server}{}{}", if has_separator { "" } else { "/" }, parts.join("/")))
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.scrub(&self.expose()))
    }
}

impl fmt::Debug for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_without_their_credentials() {
        for (text, shown, is_local) in [
            ("https://me:hunter2@example.com/a.git", "https://***@example.com/a.git", false),
            ("https://token@example.com/a.git", "https://***@example.com/a.git", false),
            ("https://me:p@ss@example.com:8443/a", "https://***@example.com:8443/a", false),
            ("ssh://git@example.com/a.git", "ssh://git@example.com/a.git", false),
            ("ssh://git:hunter2@example.com/a.git", "ssh://***@example.com/a.git", false),
            ("git@example.com:ops/a.git", "git@example.com:ops/a.git", false),
            ("file:///srv/my%20repo", "/srv/my repo", true),
            ("/srv/a:b", "/srv/a:b", true),
            ("./infra", "/base/infra", true),
        ] {
            let url = RemoteUrl::parse(text, Path::new("/base")).unwrap();
            assert_eq!((url.to_string().as_str(), url.local_path().is_some()), (shown, is_local));
            assert_eq!(format!("{url:?}"), format!("{shown:?}"));
        }
    }

    fn url(text: &str) -> RemoteUrl {
        RemoteUrl::parse(text, Path::new("/")).unwrap()
    }

    #[test]
    fn a_submodule_is_found_from_its_owner_and_never_on_this_machine_for_a_server() {
        for (owner, text, expected) in [
            ("https://me:pw@a.test/ops/a.git", "../b.git", Ok("https://me:pw@a.test/ops/b.git")),
            ("https://a.test/ops/a/", "../../x/b", Ok("https://a.test/x/b")),
            ("https://a.test", "./b", Ok("https://a.test/b")),
            ("git@a.test:a.git", "../b.git", Ok("git@a.test:b.git")),
            ("git@a.test:/srv/a", "../b", Ok("git@a.test:/srv/b")),
            ("ssh://a.test:2222/a", "git@b.test:b", Ok("git@b.test:b")),
            ("/srv/a", "../b", Ok("/srv/b")),
            ("/srv/a", "/other/b", Ok("/other/b")),
            ("https://me:pw@a.test/a", "../../b.test/b", Err(UrlError::AboveServer)),
            ("https://a.test/a", "/srv/b", Err(UrlError::LocalSubmodule)),
            ("https://a.test/a", "file:///srv/b", Err(UrlError::LocalSubmodule)),
            ("git@a.test:a", "b", Err(UrlError::LocalSubmodule)),
        ] {
            let found = url(owner).of_submodule(text).map(|url| url.expose());
            assert_eq!(found, expected.map(str::to_owned), "{text} in {owner}");
        }
    }

    #[test]
    fn credentials_stay_with_their_server() {
        for (home, other, shares) in [
            ("https://me@A.test/a", "https://a.test:443/b", true),
            ("git@a.test:a", "ssh://a.test:22/b", true),
            ("[git@a.test:2222]:a", "ssh://a.test:2222/b", true),
            ("ssh://[::1]/a", "ssh://git@[::1]:22/b", true),
            ("git@a.test:a", "https://a.test/b", true),
            ("http://a.test/a", "https://a.test/a", true),
            ("https://a.test/a", "http://a.test/b", false),
            ("https://a.test/a", "https://a.test:8443/b", false),
            ("https://a.test/a", "https://a.test@b.test/b", false),
            ("https://a.test/a", "https://a.test.b.test/b", false),
        ] {
            let [from, to] = [home, other].map(|text| url(text).endpoint().unwrap());
            assert_eq!(from.shares_credentials_with(&to), shares, "{home} to {other}");
        }
    }

    #[test]
    fn unusable_addresses_are_refused() {
        for (text, error) in [
            ("", UrlError::Empty),
            ("a\0b", UrlError::ControlCharacter),
            ("ftp://example.com/a", UrlError::Scheme),
            ("file://relative/path", UrlError::File),
            ("https://me:pass/word@example.com/a", UrlError::AmbiguousCredentials),
            ("me:password@example.com:a", UrlError::AmbiguousCredentials),
        ] {
            assert_eq!(RemoteUrl::parse(text, Path::new("/")), Err(error), "{text}");
        }
    }
}
