//! What a remote call resolved to, as text that a caller can store.

use std::collections::BTreeMap;
use std::fmt;

use semver::Version;

use super::address::join_subdirs;

/// By the call's path, such as `eks.kms`. Each value is `SOURCE [VERSION] CONTENT`, and no secret.
pub type Pins = BTreeMap<String, String>;

/// Whether the same calls could resolve to something else. A version, once chosen, stays.
pub fn may_move(pins: &Pins) -> bool {
    pins.values().any(|pin| Pin::parse(pin).is_none_or(|pin| pin.version.is_none()))
}

/// Its version, or else the start of its commit or hash.
pub fn version_of_pin(text: &str) -> Option<String> {
    let Pin { version, content, .. } = Pin::parse(text)?;
    let (ContentId::Commit(hash) | ContentId::Files(hash)) = content.id;
    Some(version.map_or_else(|| format!("{hash:.12}"), |it| it.to_string()))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    /// The package as the call names it, before any mapping.
    pub source: String,
    pub version: Option<Version>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub id: ContentId,
    /// What a registry, a redirect or a mapping put before the call's own subdirectory.
    pub subdir: String,
}

/// Either one holds only hexadecimal digits, so it is safe in a path.
#[derive(Clone, Debug, PartialEq)]
pub enum ContentId {
    Commit(String),
    /// A hash of the unpacked files, since servers build the same archive in different ways.
    Files(String),
}

impl Pin {
    pub fn parse(text: &str) -> Option<Self> {
        let (source, version, content) = match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [source, version, content] if !version.contains(':') => {
                (source, Some(version.parse().ok()?), content)
            }
            _ => text.split_once(' ').map(|(source, content)| (source, None, content))?,
        };
        Some(Self { source: source.to_owned(), version, content: Content::parse(content)? })
    }
}

impl Content {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, subdir) = text.split_once("//").unwrap_or((text, ""));
        let id = match id.split_once(':')? {
            ("commit", hash) => ContentId::commit(hash)?,
            ("sha256", hash) if is_hash(hash, 64) => ContentId::Files(hash.to_owned()),
            _ => return None,
        };
        Some(Self { id, subdir: join_subdirs("", subdir).ok()? })
    }
}

impl From<ContentId> for Content {
    fn from(id: ContentId) -> Self {
        Self { id, subdir: String::new() }
    }
}

impl ContentId {
    /// Only a full hash is one.
    pub fn commit(text: &str) -> Option<Self> {
        is_hash(text, 40).then(|| Self::Commit(text.to_ascii_lowercase()))
    }
}

fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.source)?;
        self.version.iter().try_for_each(|version| write!(f, "{version} "))?;
        self.content.fmt(f)
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subdir.as_str() {
            "" => self.id.fmt(f),
            subdir => write!(f, "{}//{subdir}", self.id),
        }
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(hash) => write!(f, "commit:{hash}"),
            Self::Files(hash) => write!(f, "sha256:{hash}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_reads_back_and_cannot_name_a_path() {
        let (commit, files) = ("a".repeat(40), "b".repeat(64));
        for text in [
            format!("example.com/a/b/c 1.2.0-rc1 sha256:{files}//top folder/*"),
            format!("git::https://h/r?ref=main commit:{commit}"),
            format!("https://h/page commit:{commit}//two words"),
        ] {
            assert_eq!(Pin::parse(&text).unwrap().to_string(), text);
        }
        for text in ["", "a", "a sha256:../..", &format!("a commit:{commit}//..")] {
            assert_eq!(Pin::parse(text), None, "{text}");
        }
    }
}
