//! From an address to a package in the cache.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use semver::Version;

use super::Modules;
use super::address::{Address, GitSource, HttpSource, RegistryModule, join_subdirs};
use super::error::{ModuleError, invalid};
use super::mapping::Target;
use super::package::Package;
use super::pin::{Content, ContentId};
use super::registry::{self, HostedPackage, Location};
use crate::archive::{self, Format};
use crate::discovery::Services;
use crate::git::{self, Mirror, RemoteUrl};
use crate::http;

/// How long a Git ref or a mapped folder is taken not to have changed.
pub const SHORT_LIFETIME: Duration = Duration::from_secs(60);
/// The same for archives, pages and lists of versions.
const LONG_LIFETIME: Duration = Duration::from_secs(600);
const MAX_PAGES: usize = 10;

/// The fetching of one load.
pub struct Fetcher<'a> {
    pub modules: &'a Modules,
    began: Instant,
    /// Trusts no answer from before it began.
    pub afresh: bool,
    /// Made for each load that needs it, so that a new token needs no restart.
    services: OnceCell<Result<Services, ModuleError>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, began: Instant::now(), afresh: false, services: OnceCell::new() }
    }

    /// A list from earlier will do if it has a version that is `wanted`.
    pub fn versions(
        &self,
        module: &RegistryModule,
        wanted: impl Fn(&Version) -> bool,
    ) -> Result<BTreeSet<Version>, ModuleError> {
        let list = |lifetime| {
            self.modules.versions.get(module.to_string(), self.began, lifetime, || {
                registry::versions(self.services()?, module)
            })
        };
        let versions = list(self.lifetime(LONG_LIFETIME))?;
        if versions.iter().any(wanted) { Ok(versions) } else { list(Duration::ZERO) }
    }

    /// A release is taken never to change, so it is downloaded once.
    pub fn release(
        &self,
        module: &RegistryModule,
        version: &Version,
        wanted: Option<&ContentId>,
    ) -> Result<Content, ModuleError> {
        let (cache, name) = (&self.modules.cache, format!("{module} {version}"));
        let _turn = cache.lock(&name)?;
        if let Some(content) = cache.recall(&name).filter(|_| wanted.is_none()) {
            return Ok(content);
        }
        // A location may be signed, and good only for a short time.
        let lifetime = self.lifetime(SHORT_LIFETIME);
        let location = self.modules.locations.get(name.clone(), self.began, lifetime, || {
            registry::location(self.services()?, module, version)
        })?;
        let content = self.located(&location, wanted, 0)?;
        // What stands in for a release must not outlast its mapping.
        if wanted.is_none() && self.modules.sources.target(&location.source).is_none() {
            cache.record(&name, &content)?;
        }
        Ok(content)
    }

    /// Git can give a `wanted` commit after its ref has moved on. The others give what they have.
    pub fn package(
        &self,
        address: &Address,
        wanted: Option<&ContentId>,
        pages: usize,
    ) -> Result<Content, ModuleError> {
        match address {
            Address::Registry(_) => Err(invalid("a registry address cannot stand for a package")),
            Address::Git(source) => self.commit(source, wanted).map(Content::from),
            Address::Http(source) => match source.format {
                Some(format) => self.archive(source, format).map(Content::from),
                None => self.behind_page(source, wanted, pages),
            },
            Address::Folder(folder) => self.snapshot(folder).map(Content::from),
        }
    }

    fn located(
        &self,
        location: &Location,
        wanted: Option<&ContentId>,
        pages: usize,
    ) -> Result<Content, ModuleError> {
        let target = self.modules.sources.target(&location.source);
        let (address, subdir) = match (target.as_ref().map(Target::address), &location.hosted) {
            (Some(mapped), _) => mapped?,
            (None, Some(hosted)) => return self.hosted(hosted).map(Content::from),
            (None, None) => (location.address()?, ""),
        };
        let Content { id, subdir: own } = self.package(&address, wanted, pages)?;
        let subdir = join_subdirs(&join_subdirs(&own, subdir)?, &location.source.subdir)?;
        Ok(Content { id, subdir })
    }

    fn behind_page(
        &self,
        page: &HttpSource,
        wanted: Option<&ContentId>,
        pages: usize,
    ) -> Result<Content, ModuleError> {
        if pages >= MAX_PAGES {
            return Err(ModuleError::Redirects);
        }
        let lifetime = self.lifetime(LONG_LIFETIME);
        let location =
            self.modules.locations.get(page.url.to_string(), self.began, lifetime, || {
                registry::redirection(&self.services()?.client, &page.url)
            })?;
        let content = self.located(&location, wanted, pages + 1)?;
        if content.subdir.is_empty() {
            return Ok(content);
        }
        // Unlike a registry's, a page's subdirectory becomes the package, and `path.module` shows that.
        let folder = self.modules.cache.package(&content.id);
        let package = Package::read(&folder).map_err(ModuleError::disk(&folder))?;
        self.snapshot(&folder.join(package.real_folder(&content.subdir)?)).map(Content::from)
    }

    fn commit(
        &self,
        source: &GitSource,
        wanted: Option<&ContentId>,
    ) -> Result<ContentId, ModuleError> {
        let cache = &self.modules.cache;
        let reference = match wanted {
            Some(ContentId::Commit(hash)) => Some(hash),
            _ => source.reference.as_ref(),
        };
        if let Some(id) = reference.and_then(|it| ContentId::commit(it)).filter(|id| cache.has(id))
        {
            return Ok(id);
        }
        self.remembering(format!("git {} {reference:?}", source.url), SHORT_LIFETIME, || {
            let url = RemoteUrl::parse(source.url.as_str(), Path::new("/")).map_err(invalid)?;
            let access = (self.modules.git_access)(&url).map_err(ModuleError::Failed)?;
            let target = match reference.filter(|name| *name != "HEAD") {
                Some(name) => git::Target::Any(name.clone()),
                None => git::Target::DefaultBranch,
            };
            let mirror = Mirror::new(cache.mirror(&http::shown(&source.url)), url);
            let commit = mirror.fetch(&target, &access)?.id;
            let id = ContentId::Commit(commit.clone());
            if !cache.has(&id) {
                let draft = cache.draft()?;
                let files = draft.path().join("files");
                mirror.export(&commit, &files)?;
                cache.admit(&files, &id)?;
            }
            Ok(id)
        })
    }

    fn archive(&self, source: &HttpSource, format: Format) -> Result<ContentId, ModuleError> {
        let cache = &self.modules.cache;
        let download = || {
            let draft = cache.draft()?;
            let (file, files) = (draft.path().join("archive"), draft.path().join("files"));
            self.services()?.client.download(&source.url, None, &file, &mut |_, _| ())?;
            source.checksum.iter().try_for_each(|checksum| checksum.verify(&file))?;
            archive::unpack(&file, format, &files)?;
            cache.admit_by_hash(&files)
        };
        let Some(checksum) = &source.checksum else {
            return self.remembering(format!("{format:?} {}", source.url), LONG_LIFETIME, download);
        };
        let name = format!("{format:?} {} {}", http::shown(&source.url), checksum.expected);
        self.remembering(format!("{name} {}", source.url), LONG_LIFETIME, || {
            let _turn = cache.lock(&name)?;
            if let Some(content) = cache.recall(&name) {
                return Ok(content.id);
            }
            let id = download()?;
            cache.record(&name, &id.clone().into())?;
            Ok(id)
        })
    }

    fn hosted(&self, package: &HostedPackage) -> Result<ContentId, ModuleError> {
        let (cache, services) = (&self.modules.cache, self.services()?);
        let draft = cache.draft()?;
        let (file, files) = (draft.path().join("archive"), draft.path().join("files"));
        let token = package.token_of.as_ref().and_then(|host| services.token(host));
        services.client.download(&package.url, token, &file, &mut |_, _| ())?;
        archive::unpack(&file, Format::of_content(&file)?, &files)?;
        cache.admit_by_hash(&files)
    }

    fn snapshot(&self, folder: &Path) -> Result<ContentId, ModuleError> {
        let key = format!("folder {folder:?}");
        self.remembering(key, SHORT_LIFETIME, || self.modules.cache.snapshot(folder))
    }

    fn remembering(
        &self,
        key: String,
        lifetime: Duration,
        fetch: impl Fn() -> Result<ContentId, ModuleError>,
    ) -> Result<ContentId, ModuleError> {
        let contents = &self.modules.contents;
        let id = contents.get(key.clone(), self.began, self.lifetime(lifetime), &fetch)?;
        if self.modules.cache.has(&id) {
            return Ok(id);
        }
        // The cache may be deleted at any time.
        contents.get(key, Instant::now(), Duration::ZERO, fetch)
    }

    fn lifetime(&self, usual: Duration) -> Duration {
        if self.afresh { Duration::ZERO } else { usual }
    }

    fn services(&self) -> Result<&Services, ModuleError> {
        let services = self.services.get_or_init(|| {
            Services::new(&self.modules.environment).map_err(|errors| {
                let lines: Vec<_> = errors.iter().map(ToString::to_string).collect();
                ModuleError::Failed(lines.join("; "))
            })
        });
        services.as_ref().map_err(Clone::clone)
    }
}
