//! The working folder of one load. It stays in the daemon's process, wherever the stack is evaluated.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::{TrackedFiles, Usage};
use aplomb_lang::module::PACKAGES_FOLDER;
use aplomb_source::git::{Checkout, CheckoutSpec, ContentId, GitError, Layer, Mirror};
use parking_lot::Mutex;

use crate::{Folders, InputPaths, Inputs, Runner};

/// Everything here blocks.
pub struct Workspace {
    mirror: Arc<Mirror>,
    commit: String,
    stack_path: PathBuf,
    /// `None` once only quick checks use it, which must hold nothing as large as a repository.
    open: Mutex<Option<Open>>,
}

struct Open {
    checkout: Checkout,
    kept: Layer,
    /// The folders of the modules, and the other inputs.
    modules: BTreeSet<PathBuf>,
    others: BTreeSet<PathBuf>,
    reads_untracked_files: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("a quick check cannot use a file that its plan did not")]
    Closed,
}

impl Workspace {
    /// Replaces what the working folder held.
    pub(crate) fn open(
        runner: &Runner,
        inputs: &Inputs,
        folders: &Folders,
    ) -> Result<Arc<Self>, Diagnostic> {
        let mirror = runner.mirrors.get(&inputs.repository).ok_or_else(|| {
            let name = &inputs.repository;
            Diagnostic::error(format!("the settings no longer have the repository `{name}`"))
        })?;
        let Folders { working, paths, kept, .. } = folders;
        let kept = kept.as_ref().map(|id| working.contents().read(id)).transpose();
        let kept =
            kept.map_err(|it| Diagnostic::error(format!("cannot read the kept files: {it}")))?;
        let kept = kept.as_deref().map(Layer::decode).unwrap_or_default();
        let (commit, stack_path) = (inputs.commit.id.clone(), inputs.path.clone());
        let spec =
            CheckoutSpec { commit: &commit, stack_path: &stack_path, declared: paths, kept: &kept };
        let checkout = working.check_out(mirror, &spec).map_err(Diagnostic::error)?;
        let (modules, others) = ([stack_path.clone()].into(), paths.iter().cloned().collect());
        let open = Open { checkout, kept, modules, others, reads_untracked_files: false };
        let workspace =
            Self { mirror: Arc::clone(mirror), commit, stack_path, open: Some(open).into() };
        let named = inputs.var_files.iter().chain(paths).map(|path| working.root.join(path));
        workspace.provide(named.collect(), Usage::Argument).map_err(Diagnostic::error)?;
        Ok(Arc::new(workspace))
    }

    /// Programs may read any file, unless the settings say which, and may ask Git about `head`.
    pub(crate) fn prepare_for_programs(
        &self,
        is_whole: bool,
        head: &str,
    ) -> Result<(), FolderError> {
        self.with(|Open { checkout, .. }| {
            if is_whole {
                checkout.provide_all()?;
            }
            checkout.write_git_dir(&self.mirror, &self.commit, head)
        })
    }

    /// A package's folder is emptied when the package is first put there.
    pub(crate) fn restore_files_in_packages(&self) -> Result<(), FolderError> {
        let packages = self.stack_path.join(PACKAGES_FOLDER);
        self.with(|Open { checkout, kept, .. }| match kept.has_files_in(&packages) {
            true => checkout.overlay(kept),
            false => Ok(()),
        })
    }

    /// Checks the whole repository out, for this and later loads. False if it was already.
    pub fn widen(&self) -> Result<bool, FolderError> {
        self.with(|open| Ok(open.checkout.provide_all()? && open.checkout.save().is_ok()))
    }

    pub fn overlay(&self, layer: &Layer) -> Result<(), FolderError> {
        self.with(|open| open.checkout.overlay(layer))
    }

    /// All that differs from the commit.
    pub fn capture(&self) -> Result<Layer, FolderError> {
        self.with(|open| open.checkout.capture())
    }

    /// What was written since the load.
    pub fn capture_new(&self) -> Result<Layer, FolderError> {
        self.with(|open| Ok(open.checkout.capture()?.beyond(&open.kept)))
    }

    /// As [`Self::capture`], but without `earlier`, a result of [`Self::capture_new`].
    pub fn capture_without(&self, earlier: &Layer) -> Result<Layer, FolderError> {
        self.with(|open| Ok(open.checkout.capture()?.undoing(earlier, &open.kept)))
    }

    pub fn mark_unsaved(&self, base: Option<&ContentId>) -> Result<(), FolderError> {
        self.with(|open| open.checkout.mark_unsaved(base))
    }

    /// What its plans and applies have used so far.
    pub fn input_paths(&self) -> InputPaths {
        let of = |Open { checkout, modules, others, .. }: &mut Open| {
            Ok(InputPaths::of(checkout, modules.clone(), others.clone()))
        };
        self.with(of).unwrap_or_default()
    }

    /// Whether `tip` has changed any of those.
    pub(crate) fn is_overtaken_by(&self, tip: &str) -> bool {
        let (changed, inputs) = (self.mirror.changed(&self.commit, tip), self.input_paths());
        changed.is_ok_and(|paths| paths.iter().any(|path| inputs.is_touched_by(path)))
    }

    /// Whether a function has looked at a file that Git does not track.
    pub(crate) fn reads_untracked_files(&self) -> bool {
        self.with(|open| Ok(open.reads_untracked_files)).unwrap_or(true)
    }

    pub(crate) fn save(&self) -> Result<(), FolderError> {
        self.with(|open| open.checkout.save())
    }

    pub(crate) fn close(&self) {
        *self.open.lock() = None;
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut Open) -> Result<T, GitError>,
    ) -> Result<T, FolderError> {
        let result = work(self.open.lock().as_mut().ok_or(FolderError::Closed)?);
        Ok(result.inspect_err(|error| self.mirror.doubt(&self.commit, error))?)
    }
}

impl Open {
    fn provide(&mut self, paths: &[PathBuf], usage: Usage) -> Result<(), GitError> {
        let reached = self.checkout.provide(paths, usage)?;
        let Self { checkout, modules, others, reads_untracked_files, .. } = self;
        others.extend(reached.through_links);
        let is_tracked = |path: &Path| checkout.has_file(path) || checkout.has_folder(path);
        let mut targets = reached.targets;
        match usage {
            Usage::Module => modules.append(&mut targets),
            Usage::Argument => targets.retain(|path| is_tracked(path)),
            Usage::Names => *reads_untracked_files = true,
            Usage::Entry => {
                *reads_untracked_files |= !targets.iter().any(|path| is_tracked(path));
                // That a folder exists says nothing of what it holds.
                targets.retain(|path| !checkout.has_folder(path));
            }
        }
        others.append(&mut targets);
        Ok(())
    }
}

impl TrackedFiles for Workspace {
    fn provide(&self, paths: Vec<PathBuf>, usage: Usage) -> Result<(), String> {
        self.with(|open| open.provide(&paths, usage)).map_err(|error| error.to_string())
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.with(|open| Ok(open.checkout.is_tracked(path))).unwrap_or(false)
    }
}
