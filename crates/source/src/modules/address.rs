//! The `source` of a remote module: a package, and a folder within it.

use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

use super::checksum::Checksum;
use super::error::{ModuleError, invalid};
use crate::archive::Format;
use crate::module::addr::DEFAULT_HOST;

/// Hosts whose `host/owner/repository` stands for a Git URL.
const FORGES: [&str; 2] = ["github.com", "bitbucket.org"];

/// A source cut into its parts, whatever its kind. It has no `Debug`, since it may hold secrets.
#[derive(Clone, PartialEq)]
pub struct Written {
    /// Without the subdirectory and the query.
    pub base: String,
    /// Empty for the top of the package.
    pub subdir: String,
    pub query: String,
}

#[derive(Clone)]
pub enum Address {
    Registry(RegistryModule),
    Git(GitSource),
    Http(HttpSource),
    /// Only a mapping leads here.
    Folder(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegistryModule {
    pub host: String,
    /// `namespace/name/system`
    pub path: String,
}

#[derive(Clone)]
pub struct GitSource {
    pub url: Url,
    /// A branch, a tag or a commit. `None` is the default branch.
    pub reference: Option<String>,
}

#[derive(Clone)]
pub struct HttpSource {
    /// Without the parameters that are meant for the client.
    pub url: Url,
    /// `None` for a page that says where the package is.
    pub format: Option<Format>,
    pub checksum: Option<Checksum>,
}

impl Written {
    pub fn split(source: &str) -> Result<Self, ModuleError> {
        let (rest, query) = source.split_once('?').unwrap_or((source, ""));
        let after_scheme = rest.find("://").map_or(0, |at| at + "://".len());
        let (mut base, mut subdir) = match rest[after_scheme..].find("//") {
            Some(at) => (&rest[..after_scheme + at], rest[after_scheme + at + 2..].to_owned()),
            None => (rest, String::new()),
        };
        // Otherwise a part of the password would be taken for the host, and shown.
        let (authority, path) =
            source[after_scheme..].split_once(['/', '?', '#']).unwrap_or_default();
        let has_port = |(_, port): (&str, &str)| port.parse::<u16>().is_ok() || port.ends_with(']');
        let is_host = authority.contains('@') || authority.rsplit_once(':').is_none_or(has_port);
        if after_scheme > 0 && !is_host && path.contains('@') {
            return Err(invalid("percent-encode any `/`, `?` or `#` in its password"));
        }
        let shorthand = without_getter(base).1;
        if FORGES.iter().any(|host| shorthand.split('/').next() == Some(host))
            && let Some((at, _)) = base.match_indices('/').nth(2)
        {
            subdir = format!("{}/{subdir}", &base[at..]);
            base = &base[..at];
        }
        Ok(Self {
            base: base.to_owned(),
            subdir: join_subdirs("", &subdir)?,
            query: query.to_owned(),
        })
    }

    pub fn address(&self) -> Result<Address, ModuleError> {
        if let Some(module) = RegistryModule::parse(&self.base) {
            return match self.query.is_empty() {
                true => Ok(Address::Registry(module)),
                false => Err(invalid("a registry address has no query; use `version`")),
            };
        }
        let (getter, rest) = without_getter(&self.base);
        let (detected, url) = match (getter, git_shorthand(rest, getter.is_some())) {
            (None | Some("git"), Some(url)) => ("git", url),
            _ => (rest.split_once("://").map_or("", |(scheme, _)| scheme), rest.to_owned()),
        };
        let url = || Url::parse(&url).map_err(|error| invalid(format!("it is no URL: {error}")));
        let unsupported =
            |what: &str| Err(ModuleError::Unsupported(format!("modules from {what}")));
        match getter.unwrap_or(detected) {
            "git" => GitSource::new(url()?, &self.query).map(Address::Git),
            "http" | "https" => HttpSource::new(url()?, &self.query).map(Address::Http),
            "s3" => unsupported("S3"),
            "gcs" => unsupported("Google Cloud Storage"),
            "hg" => unsupported("Mercurial"),
            "oci" => unsupported("an OCI registry"),
            "file" => unsupported("an absolute path"),
            "" if rest.contains(".amazonaws.com/") => unsupported("S3"),
            "" if rest.contains("googleapis.com/") => unsupported("Google Cloud Storage"),
            "" if rest.starts_with('/') => unsupported("an absolute path"),
            "" => Err(invalid(
                "it is no registry address, Git address or URL, and a local path starts with ./ or ../",
            )),
            other => Err(invalid(format!("`{other}` is no way to fetch a module"))),
        }
    }

    pub fn whole_package(&self) -> Self {
        Self { subdir: String::new(), ..self.clone() }
    }

    /// The base without a login.
    pub fn public_base(&self) -> String {
        let Some((scheme, rest)) = self.base.split_once("://") else {
            return match self.base.rsplit_once('@') {
                Some((login, host)) if without_getter(login).1.contains(':') => host.to_owned(),
                _ => self.base.clone(),
            };
        };
        let authority = rest.split('/').next().unwrap_or_default();
        match authority.rsplit_once('@') {
            // Over HTTP a token often stands in the user's place.
            Some((login, _)) if login.contains(':') || !scheme.ends_with("ssh") => {
                format!("{scheme}://{}", &rest[login.len() + 1..])
            }
            _ => self.base.clone(),
        }
    }

    pub fn may_hold_secret(&self) -> bool {
        let is_plain =
            |pair: &str| matches!(name_of(pair), "" | "ref" | "depth" | "archive" | "checksum");
        self.public_base() != self.base || !self.query.split('&').all(is_plain)
    }
}

/// The package, safe to show and to store: no login, and of the query only `ref`.
impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.public_base())?;
        let reference = self.query.split('&').find(|pair| name_of(pair) == "ref");
        reference.into_iter().try_for_each(|pair| write!(f, "?{pair}"))
    }
}

impl RegistryModule {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.split('/').collect();
        let (host, [namespace, name, system]) = match parts[..] {
            [a, b, c] => (DEFAULT_HOST.to_owned(), [a, b, c]),
            [host, a, b, c] if host.contains('.') && !host.contains('@') => {
                let url = Url::parse(&format!("https://{host}")).ok()?;
                (url.authority().to_owned(), [a, b, c])
            }
            _ => return None,
        };
        let is_name = |name: &str| {
            (1..=64).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                && name.trim_matches(['-', '_']) == name
        };
        let is_system = is_name(system)
            && system.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        (is_name(namespace) && is_name(name) && is_system && !FORGES.contains(&&*host))
            .then(|| Self { host, path: format!("{namespace}/{name}/{system}") })
    }
}

impl fmt::Display for RegistryModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

impl GitSource {
    fn new(url: Url, query: &str) -> Result<Self, ModuleError> {
        let mut reference = None;
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "ref" => reference = Some(value.into_owned()).filter(|name| !name.is_empty()),
                // The mirror serves every ref, so it is never shallow.
                "depth" => {}
                "sshkey" => {
                    return Err(ModuleError::Unsupported("`sshkey` in a module's source".into()));
                }
                _ => return Err(invalid("a Git source takes only `ref` and `depth`")),
            }
        }
        Ok(Self { url, reference })
    }
}

impl HttpSource {
    fn new(mut url: Url, query: &str) -> Result<Self, ModuleError> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid("an HTTP source starts with https:// or http://"));
        }
        let parameter = |wanted: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
        };
        let format = match parameter("archive") {
            Some(name) if name == "false" => None,
            Some(name) => Some(format_named(&name)?),
            None => format_of(url.path())?,
        };
        let checksum = parameter("checksum").map(|text| text.parse()).transpose()?;
        if checksum.is_some() && format.is_none() {
            return Err(invalid("only an archive can have a `checksum`"));
        }
        // The others stay as they are written, since they may be signed.
        let for_server = |pair: &&str| !matches!(name_of(pair), "" | "archive" | "checksum");
        let kept = query.split('&').filter(for_server).collect::<Vec<_>>().join("&");
        url.set_query(Some(kept.as_str()).filter(|kept| !kept.is_empty()));
        Ok(Self { url, format, checksum })
    }
}

fn format_named(name: &str) -> Result<Format, ModuleError> {
    match name {
        "zip" => Ok(Format::Zip),
        "tar.gz" | "tgz" => Ok(Format::TarGz),
        _ => Err(ModuleError::Unsupported(format!("modules in `{name}` archives"))),
    }
}

fn format_of(path: &str) -> Result<Option<Format>, ModuleError> {
    let known =
        ["zip", "tar.gz", "tgz", "tar.bz2", "tbz2", "tar.xz", "txz", "tar", "gz", "bz2", "xz"];
    let ending = known.into_iter().find(|ending| path.ends_with(&format!(".{ending}")));
    ending.map(format_named).transpose()
}

/// `inner` within `outer`, without `.` and `..`. It cannot leave the package.
pub fn join_subdirs(outer: &str, inner: &str) -> Result<String, ModuleError> {
    let mut parts = Vec::new();
    for part in outer.split('/').chain(inner.split('/')) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(|| invalid("its subdirectory leads out of the package"))?;
            }
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

/// Splits off a prefix such as `git::`.
fn without_getter(text: &str) -> (Option<&str>, &str) {
    match text.split_once("::") {
        Some((getter, rest)) if getter.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            (Some(getter), rest)
        }
        _ => (None, text),
    }
}

fn git_shorthand(text: &str, forced: bool) -> Option<String> {
    if text.contains("://") {
        return None;
    }
    if let [host, _, _] = text.split('/').collect::<Vec<_>>()[..]
        && FORGES.contains(&host)
    {
        return Some(format!("https://{}.git", text.strip_suffix(".git").unwrap_or(text)));
    }
    if forced && text.starts_with('/') {
        return Url::from_file_path(Path::new(text)).ok().map(String::from);
    }
    let (login, path) = text.split_once(':')?;
    let (user, _) = login.split_once('@')?;
    ((forced || user == "git") && !login.contains('/'))
        .then(|| format!("ssh://{login}/{}", path.trim_start_matches('/')))
}

fn name_of(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(source: &str) -> Result<String, ModuleError> {
        let written = Written::split(source)?;
        let package = match written.address()? {
            Address::Registry(module) => format!("registry {module}"),
            Address::Git(git) => format!("git {} {}", git.url, git.reference.unwrap_or_default()),
            Address::Http(http) => format!("http {} {:?}", http.url, http.format),
            Address::Folder(_) => unreachable!(),
        };
        Ok(format!("{package} [{}]", written.subdir))
    }

    #[test]
    fn sources_are_told_apart() {
        for (source, expected) in [
            ("a/b/aws", "registry registry.opentofu.org/a/b/aws []"),
            ("Example.com:443/a/b/c//m/./x/", "registry example.com/a/b/c [m/x]"),
            ("127.0.0.1:8443/a/b/c", "registry 127.0.0.1:8443/a/b/c []"),
            ("github.com/o/r", "git https://github.com/o/r.git  []"),
            ("github.com/o/r/sub?ref=a/b", "git https://github.com/o/r.git a/b [sub]"),
            ("git::github.com/o/r.git//a/b?ref=v1", "git https://github.com/o/r.git v1 [a/b]"),
            ("bitbucket.org/o/r//x", "git https://bitbucket.org/o/r.git  [x]"),
            ("git@github.com:o/r.git//x?ref=v1", "git ssh://git@github.com/o/r.git v1 [x]"),
            ("git::me@h.example:r.git", "git ssh://me@h.example/r.git  []"),
            ("git::ssh://git@h:22/r?depth=1&ref=x@1", "git ssh://git@h:22/r x@1 []"),
            ("git::https://h/r.git?ref=vpc@1.0", "git https://h/r.git vpc@1.0 []"),
            ("git::file:///srv/r//m", "git file:///srv/r  [m]"),
            ("git::/srv/r", "git file:///srv/r  []"),
            ("https://h/m.zip//*", "http https://h/m.zip Some(Zip) [*]"),
            ("https://h/m?s=a%2fb&archive=tgz", "http https://h/m?s=a%2fb Some(TarGz) []"),
            ("https://h/m.zip?archive=false", "http https://h/m.zip None []"),
            ("https://[::1]/m", "http https://[::1]/m None []"),
        ] {
            assert_eq!(described(source).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn other_sources_are_refused_by_name() {
        for (source, expected) in [
            ("s3::https://s3.example/b/m.zip", "from S3"),
            ("b.s3-eu-west-1.amazonaws.com/m.zip", "from S3"),
            ("gcs::https://example.com/m.zip", "from Google Cloud Storage"),
            ("hg::https://h/r", "from Mercurial"),
            ("oci://h/r?tag=1", "from an OCI registry"),
            ("/srv/m", "from an absolute path"),
            ("https://h/m.tar.xz", "`tar.xz` archives"),
            ("https://h/m?archive=rar", "`rar` archives"),
            ("git::ssh://h/r?sshkey=abc", "`sshkey`"),
            ("git::ssh://h/r?rev=abc", "only `ref` and `depth`"),
            ("modules/vpc", "starts with ./ or ../"),
            ("", "starts with ./ or ../"),
            ("a/b/c?ref=v1", "use `version`"),
            ("a/b/c//x/../..", "leads out of the package"),
            ("https://me:pa/ss@h/m.zip", "percent-encode"),
            ("https://h/m.zip?checksum=sha256:00", "checksum"),
        ] {
            let error = described(source).unwrap_err().to_string();
            assert!(error.contains(expected), "{source}: {error}");
        }
    }

    #[test]
    fn a_source_prints_without_its_secrets() {
        for (source, shown, secret) in [
            ("git::https://me:p@ss@h/r//x?depth=1&ref=v1", "git::https://h/r?ref=v1", true),
            ("https://token@h/m.zip", "https://h/m.zip", true),
            ("https://h/m.zip?signature=abc", "https://h/m.zip", true),
            ("git::me:pass@h:r", "h:r", true),
            ("git::ssh://git@h/r?ref=v1", "git::ssh://git@h/r?ref=v1", false),
            ("git::git@h:r", "git::git@h:r", false),
        ] {
            let written = Written::split(source).unwrap();
            assert_eq!((&*written.to_string(), written.may_hold_secret()), (shown, secret));
        }
    }
}
