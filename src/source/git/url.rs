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

    pub(super) fn local_path(&self) -> Option<&Path> {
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
