//! Addresses, and files to a checked module tree.

pub mod addr;
pub mod blocks;
mod inputs;
pub mod layout;
mod load;
mod reference;
mod version;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use inputs::{Assignment, Files, Inputs};
pub use load::local_state_path;
pub use load::{Installed, PACKAGES_FOLDER, Packages, RemoteCall};
pub use reference::Reference;
pub use version::VersionConstraint;

use crate::lang::Diagnostics;
pub use crate::lang::LANGUAGE_VERSION;
use crate::lang::functions::{Environment, FileAccess};
use crate::value::{Fields, Name};
use addr::{ModulePath, ProviderSource};
use blocks::Declarations;

/// A module tree with the values of its root variables.
pub struct Configuration {
    pub root: Arc<Module>,
    pub folder: PathBuf,
    /// Shared by every plan and apply of it.
    pub file_access: Arc<FileAccess>,
    pub workspace: String,
    /// The root variables that were given a value, before conversion. Secrets are marked.
    pub variables: Fields,
    pub variable_sources: VariableSources,
    pub warnings: Diagnostics,
}

/// Where the root variables have their values from.
#[derive(Default)]
pub struct VariableSources {
    /// `None` for a value that is in no file.
    pub given: BTreeMap<Name, Option<crate::lang::ast::Expr>>,
    /// The start of each `.tfvars` file. Later ones win.
    pub files: Vec<crate::lang::Span>,
}

/// One call of a module, or the root.
#[derive(Default)]
pub struct Module {
    pub path: ModulePath,
    /// Relative to the root module, as `path.module` gives it.
    pub folder: String,
    /// Shared by all calls of the same folder.
    pub declared: Arc<Declarations>,
    /// Whether it, or a module that calls it, asks for a newer release than aplomb implements.
    pub expects_newer: bool,
    pub children: BTreeMap<Name, Arc<Module>>,
}

impl Configuration {
    /// Reads files and installs remote modules, so it blocks.
    pub fn load(
        files: &Files,
        inputs: &Inputs,
        packages: &mut dyn Packages,
    ) -> Result<Self, Diagnostics> {
        Self::load_in(&Environment::new(files.folder.clone()), files, inputs, packages)
    }

    /// Reads only what `environment` allows, as every plan and apply of the result will.
    pub fn load_in(
        environment: &Environment,
        files: &Files,
        inputs: &Inputs,
        packages: &mut dyn Packages,
    ) -> Result<Self, Diagnostics> {
        let loaded = load::configuration(files, inputs, packages, environment);
        loaded.and_then(|it| it.warnings.clone().or(it)).map_err(Diagnostics::tidied)
    }

    /// The providers that any module uses, the built-in one aside.
    pub fn providers(&self) -> BTreeMap<ProviderSource, VersionConstraint> {
        let mut required = BTreeMap::<_, VersionConstraint>::new();
        for module in self.root.with_descendants() {
            for requirement in
                module.declared.requirements.values().filter(|needed| !needed.source.is_built_in())
            {
                required.entry(requirement.source.clone()).or_default().add(&requirement.version);
            }
        }
        required
    }
}

impl Module {
    /// Parents before their children.
    pub fn with_descendants(self: &Arc<Self>) -> Vec<Arc<Self>> {
        std::iter::once(self.clone())
            .chain(self.children.values().flat_map(Self::with_descendants))
            .collect()
    }

    pub fn descendant(self: &Arc<Self>, calls: &[Name]) -> Option<&Arc<Self>> {
        calls.iter().try_fold(self, |module, call| module.children.get(call))
    }
}
