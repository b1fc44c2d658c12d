//! Calls of remote modules, and the bounds of the package that each one brings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::folder::{self, Folder, Reader};
use crate::lang::Diagnostic;
use crate::module::addr::ModulePath;
use crate::module::{Files, VersionConstraint};

/// Where OpenTofu installs packages, from the root module. It reaches state through `path.module`.
pub const PACKAGES_FOLDER: &str = ".terraform/modules";

pub trait Packages {
    /// Puts the package that `call` names into the call's folder.
    fn install(&mut self, call: &RemoteCall<'_>) -> Result<Installed, Diagnostic>;
}

/// A `module` block whose source is not a local path.
pub struct RemoteCall<'a> {
    /// The root module's folder.
    pub root: &'a Path,
    /// The names of the calls that lead here, joined by dots.
    pub key: String,
    /// As written, so it may hold credentials.
    pub source: &'a str,
    pub version: Option<&'a VersionConstraint>,
}

#[derive(Clone)]
pub struct Installed {
    /// Where in the package the module is. Empty for its top.
    pub subdir: String,
    /// The package's files and symlinks, from its top.
    pub files: BTreeSet<PathBuf>,
}

impl<'a> RemoteCall<'a> {
    pub(super) fn new(
        root: &'a Path,
        path: &ModulePath,
        source: &'a str,
        version: Option<&'a VersionConstraint>,
    ) -> Self {
        let names: Vec<&str> = path.0.iter().map(|name| &**name).collect();
        Self { root, key: names.join("."), source, version }
    }

    /// The top of the package, from the root module.
    pub fn folder(&self) -> String {
        format!("{PACKAGES_FOLDER}/{}", self.key)
    }
}

impl crate::module::Configuration {
    /// Refuses every remote module.
    pub fn load_local(
        files: &Files,
        inputs: &crate::module::Inputs,
    ) -> Result<Self, crate::lang::Diagnostics> {
        struct Refusal;
        impl Packages for Refusal {
            fn install(&mut self, _: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
                Err(Diagnostic::error("only local modules can be loaded here"))
            }
        }
        Self::load(files, inputs, &mut Refusal)
    }
}

/// The files that a module, and the local modules that it calls, may be read from.
pub enum Home<'a> {
    Root(&'a Files),
    Package { files: Files, top: String },
}

impl Home<'_> {
    /// Gives the package, and the module's folder from the root module.
    pub fn install(
        packages: &mut dyn Packages,
        call: &RemoteCall<'_>,
    ) -> Result<(Self, String), Diagnostic> {
        let Installed { subdir, files } = packages.install(call)?;
        let top = call.folder();
        // A file that is reached through a linked folder is recognised by its real path.
        let place = call.root.join(&top);
        let place = place
            .canonicalize()
            .map_err(|error| Diagnostic::error(format!("cannot read the folder {top}: {error}")))?;
        let only = Some(files.iter().map(|file| place.join(file)).collect());
        let module = folder::join(&top, &subdir);
        Ok((Self::Package { files: Files { folder: call.root.to_owned(), only }, top }, module))
    }

    pub fn files(&self) -> &Files {
        match self {
            Self::Root(files) => files,
            Self::Package { files, .. } => files,
        }
    }

    pub fn open<'a>(
        &'a self,
        reader: &'a Reader<'a>,
        relative: &str,
    ) -> Result<Folder<'a>, Diagnostic> {
        let Self::Package { files, top } = self else {
            return Folder::open(reader, self.files(), relative);
        };
        let Ok(inside) = Path::new(relative).strip_prefix(top) else {
            return Err(Diagnostic::error("this path leads out of the module's package").detail(
                "a remote module can call only local modules that were downloaded with it",
            ));
        };
        Folder::open(reader, files, relative).map_err(|_| {
            Diagnostic::error(format!(
                "the module's package has no files in ./{}",
                inside.display()
            ))
        })
    }
}
