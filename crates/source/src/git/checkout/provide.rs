//! Checks out more of the commit when a plan is about to use it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use git2::Repository;

use super::Checkout;
use super::selection::Extent;
use crate::git::blobs::Blobs;
use crate::git::tree::{Kind, Tree};
use crate::git::{GitError, mirror};
use crate::lang::functions::Usage;

/// More than any system follows.
const MAX_LINKS: usize = 64;

/// Where some paths have led, from the top of the repository.
#[derive(Default)]
pub struct Reached {
    /// Where they end, whether or not Git tracks anything there.
    pub targets: BTreeSet<PathBuf>,
    /// The symlinks on the way, and all that the links in a whole folder lead to.
    pub through_links: BTreeSet<PathBuf>,
    /// The folders that were left again by `..`, which must exist for that.
    passed: BTreeSet<PathBuf>,
}

/// Follows paths through the commit, and never looks at the disk.
struct Resolver<'a> {
    checkout: &'a Checkout,
    tree: &'a Tree,
    repository: OnceCell<Repository>,
    reached: Reached,
}

impl Checkout {
    /// `paths` are absolute. Those outside the checkout are passed over.
    pub fn provide(&mut self, paths: &[PathBuf], usage: Usage) -> Result<Reached, GitError> {
        let (tree, mut resolver, mut more) = (&self.listing.tree, self.resolver(), Vec::new());
        for path in paths {
            let target = resolver.resolve(path, true)?;
            resolver.reached.targets.extend(target);
        }
        let targets = Vec::from_iter(resolver.reached.targets.iter().cloned());
        match usage {
            Usage::Entry => more.extend(targets.into_iter().map(|it| (it, Extent::Entry))),
            Usage::Names => {
                for folder in targets {
                    let depth = folder.iter().count() + 1;
                    let names = tree.below(&folder).map(|(it, _)| it.iter().take(depth).collect());
                    more.extend(
                        BTreeSet::from_iter(names).into_iter().map(|it| (it, Extent::Entry)),
                    );
                }
            }
            Usage::Module | Usage::Argument => {
                more.extend(
                    resolver.with_linked(targets)?.into_iter().map(|it| (it, Extent::Whole)),
                );
            }
        }
        let reached = resolver.reached;
        let on_the_way = reached.through_links.iter().chain(&reached.passed);
        more.extend(on_the_way.map(|it| (it.clone(), Extent::Entry)));
        self.add(more).map(|()| reached)
    }

    /// False if it had the whole repository already.
    pub fn provide_all(&mut self) -> Result<bool, GitError> {
        let was_whole = self.selection.covers(Path::new(""), Extent::Whole);
        self.add(vec![(PathBuf::new(), Extent::Whole)]).map(|()| !was_whole)
    }

    /// Whether Git has a file or a symlink at the absolute `path`.
    pub fn is_tracked(&self, path: &Path) -> bool {
        self.resolver().resolve(path, false).ok().flatten().is_some_and(|it| self.has_file(&it))
    }

    /// This path starts at the top of the repository, as do those of the next two.
    pub fn has_file(&self, path: &Path) -> bool {
        self.listing.tree.files.contains_key(path)
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        self.listing.tree.is_folder(path)
    }

    pub fn files_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.listing.tree.below(folder).map(|(path, _)| path)
    }

    fn add(&mut self, mut more: Vec<(PathBuf, Extent)>) -> Result<(), GitError> {
        more.retain(|(path, extent)| {
            !self.selection.covers(path, *extent) && (self.has_file(path) || self.has_folder(path))
        });
        if !more.is_empty() {
            self.write(|writer, _| writer.add(&more))?;
            more.into_iter().for_each(|(path, extent)| self.selection.add(path, extent));
        }
        Ok(())
    }

    fn resolver(&self) -> Resolver<'_> {
        let (repository, reached) = Default::default();
        Resolver { checkout: self, tree: &self.listing.tree, repository, reached }
    }
}

impl Resolver<'_> {
    /// As the system would. `None` if it ends outside the checkout.
    fn resolve(&mut self, path: &Path, follows_last: bool) -> Result<Option<PathBuf>, GitError> {
        let (mut rest, mut place, mut links) = (path.to_owned(), PathBuf::new(), 0);
        'path: loop {
            let mut steps = rest.components();
            while let Some(step) = steps.next() {
                if step == Component::ParentDir {
                    self.reached.passed.extend(self.inside(&place));
                    place.pop();
                    continue;
                }
                place.push(step);
                if links < MAX_LINKS
                    && (follows_last || steps.clone().next().is_some())
                    && let Some(target) = self.link_at(&place)?
                {
                    links += 1;
                    place.pop();
                    rest = target.join(steps.as_path());
                    continue 'path;
                }
            }
            return Ok(self.inside(&place));
        }
    }

    /// `paths`, and all that the symlinks in them lead to.
    fn with_linked(&mut self, mut paths: Vec<PathBuf>) -> Result<BTreeSet<PathBuf>, GitError> {
        let (mut all, tree) = (BTreeSet::new(), self.tree);
        while let Some(path) = paths.pop() {
            if !all.insert(path.clone()) {
                continue;
            }
            for (link, _) in tree.below(&path).filter(|(_, it)| it.kind == Kind::Symlink) {
                let target = self.resolve(&self.checkout.root().join(link), true)?;
                self.reached.through_links.extend(target.clone());
                paths.extend(target);
            }
        }
        Ok(all)
    }

    /// A program may have asked the system where it is.
    fn inside(&self, place: &Path) -> Option<PathBuf> {
        let roots = [self.checkout.root(), &self.checkout.real_root];
        roots.into_iter().find_map(|root| Some(place.strip_prefix(root).ok()?.to_owned()))
    }

    fn link_at(&mut self, place: &Path) -> Result<Option<PathBuf>, GitError> {
        let found = self.inside(place).and_then(|path| self.tree.files.get_key_value(&path));
        let Some((path, file)) = found.filter(|(_, it)| it.kind == Kind::Symlink) else {
            return Ok(None);
        };
        self.reached.through_links.insert(path.clone());
        let repository = match self.repository.get() {
            Some(open) => open,
            None => {
                let open = mirror::open(&self.checkout.mirror_folder)?;
                self.repository.get_or_init(|| open)
            }
        };
        let blob = Blobs::new(repository).read(file.blob, path)?;
        Ok(Some(OsStr::from_bytes(&file.conversion.apply(&blob)).into()))
    }
}
