//! The part of a repository that a stack's plan came from. A commit that leaves it alone is no new input.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aplomb_lang::module::layout;
use aplomb_source::git::Checkout;
use serde::{Deserialize, Serialize};

/// Paths start at the top of the repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputPaths {
    /// The folders of the stack's modules. All that is under them counts, since providers read it too.
    modules: BTreeSet<PathBuf>,
    /// Modules under those that the stack does not call.
    strangers: BTreeSet<PathBuf>,
    /// Var files, `paths`, symlinks and their targets, and what functions and providers were given.
    others: BTreeSet<PathBuf>,
}

impl InputPaths {
    pub(crate) fn of(
        checkout: &Checkout,
        modules: BTreeSet<PathBuf>,
        others: BTreeSet<PathBuf>,
    ) -> Self {
        let inside = modules.iter().flat_map(|module| checkout.files_in(module));
        let folders =
            inside.filter(|file| layout::is_configuration(file)).filter_map(|it| it.parent());
        let strangers = folders.filter(|folder| !modules.contains(*folder));
        Self { strangers: strangers.map(Path::to_owned).collect(), modules, others }
    }

    /// The folders of the stack's own module and of the local ones that it calls.
    pub fn modules(&self) -> &BTreeSet<PathBuf> {
        &self.modules
    }

    pub fn is_touched_by(&self, changed: &Path) -> bool {
        // Attributes change how every file below them is written.
        let governed = changed.parent().filter(|_| changed.ends_with(".gitattributes"));
        let changed = governed.unwrap_or(changed);
        // A changed symlink or submodule changes all that is reached through it.
        let leads_to = |paths: &BTreeSet<PathBuf>| {
            paths.range(changed.to_owned()..).next().is_some_and(|path| path.starts_with(changed))
        };
        let is_prose = changed.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
        (self.holds(changed) && !is_prose)
            || changed.ancestors().any(|above| self.others.contains(above))
            || leads_to(&self.modules)
            || leads_to(&self.others)
    }

    /// Whether the nearest module above `file` is one of the stack's.
    fn holds(&self, file: &Path) -> bool {
        let mut above = file.ancestors().take_while(|above| !self.strangers.contains(*above));
        above.any(|above| self.modules.contains(above))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_only_where_the_stack_looks() {
        let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        let input_paths = InputPaths {
            modules: paths(&["envs/prod", "vendor/net/vpc", "envs/prod/eu/shared"]),
            strangers: paths(&["envs/prod/eu"]),
            others: paths(&["common.tfvars", "data", "envs/prod/motd.md"]),
        };
        let cases = [
            ("envs/prod/main.tf", true),
            ("envs/prod/src/handler.py", true),
            ("envs/prod/README.md", false),
            ("envs/prod/motd.md", true),
            ("envs/prod/eu/main.tf", false),
            ("envs/prod/eu/shared/main.tf", true),
            ("envs/production/main.tf", false),
            ("envs/notes.txt", false),
            (".gitattributes", true),
            ("envs/.gitattributes", true),
            ("envs/test/.gitattributes", false),
            ("vendor/net", true),
            ("vendor/net/other/main.tf", false),
            ("common.tfvars", true),
            ("common.tfvars.bak", false),
            ("data/new/file.json", true),
        ];
        for (changed, counts) in cases {
            assert_eq!(input_paths.is_touched_by(Path::new(changed)), counts, "{changed}");
        }
    }
}
