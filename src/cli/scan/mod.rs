//! `aplomb scan`: settings for a repository, from its files alone. It needs no credentials but Git's.

mod environments;
mod inspect;
mod order;
mod render;
mod upstream;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::environments::Environment;
use self::upstream::Upstream;
use super::console;
use crate::lang::{Diagnostic, Diagnostics};
use crate::settings::{Settings, SingleStack, is_glob, nearest_safe_name};
use crate::source::git::{Mirror, Modules, Survey};

/// A module in one of these is no root module, unless it has a backend.
const NOT_DEPLOYED: [&str; 10] = [
    "example",
    "examples",
    "fixtures",
    "module",
    "modules",
    "template",
    "templates",
    "test",
    "testdata",
    "tests",
];
/// It leaves room for what makes a name unique.
const MAX_STEM_LENGTH: usize = 94;

#[derive(clap::Args)]
pub struct Arguments {
    /// The repository's address, or the folder of a clone
    repo: String,
    /// The branch to read [default: the repository's own]
    #[arg(long)]
    branch: Option<String>,
}

/// One table of `[stacks]`.
struct ScannedStack {
    name: String,
    path: PathBuf,
    environment: Environment,
    /// Where its state is, and the states that it reads.
    place: Option<String>,
    reads: BTreeSet<String>,
    depends_on: BTreeSet<String>,
    /// Whether its files are free of errors.
    loads: bool,
    /// What a person should look at.
    notes: Vec<String>,
}

#[derive(Default)]
struct Scan {
    stacks: Vec<ScannedStack>,
    /// The folders that got no table, each with why.
    skipped: Vec<(PathBuf, &'static str)>,
}

pub async fn run(Arguments { repo, branch }: Arguments) -> Result<ExitCode, Diagnostics> {
    let arguments = SingleStack { url: repo, branch, ..SingleStack::default() };
    let settings = Settings::single(&arguments)
        .map_err(|it| Diagnostic::error(it.to_string().replace("--repo", "REPO")))?;
    let repository = settings
        .repositories
        .into_values()
        .next()
        .ok_or_else(|| Diagnostic::error("no repository"))?;
    let scratch = tempfile::tempdir().map_err(Diagnostic::error)?;
    let (mirror, top) = (
        Mirror::new(scratch.path().join("mirror"), repository.url.clone()),
        scratch.path().join("files"),
    );
    let access = repository.access().map_err(Diagnostic::error)?;
    let (upstream, scanned) = Upstream::of(&repository);
    let read = || {
        let commit = mirror.fetch(&scanned, &access)?.id;
        mirror.export(&commit, &top)?;
        Survey::default().modules(&mirror, &commit)
    };
    let modules = tokio::task::block_in_place(read).map_err(Diagnostic::error)?;
    let (mut scan, top) = (Scan::default(), top.canonicalize().map_err(Diagnostic::error)?);
    let mut loose = environments::files_of(&top, &|_| false, usize::MAX);
    loose.retain(|it| !it.parent().is_some_and(|folder| modules.all.contains(folder)));
    for folder in &modules.all {
        scan.add(&top, folder, &modules, &loose);
    }
    scan.name_stacks(&repository.name);
    order::link(&mut scan.stacks);
    console::print(&render::settings(&scan, &repository.name, &upstream))?;
    eprintln!("{}", render::summary(&scan));
    Ok(ExitCode::SUCCESS)
}

impl Scan {
    fn add(&mut self, top: &Path, folder: &Path, modules: &Modules, loose: &[PathBuf]) {
        let names = || folder.iter().map(|it| it.to_string_lossy().to_lowercase());
        if names().any(|it| it.starts_with('.')) {
            return;
        }
        let plain = inspect::outline(top, folder, &Environment::default());
        let declared = plain.as_ref().ok().map(|it| &it.root.declared);
        let environments = environments::find(top, folder, modules, loose, plain.as_ref().ok());
        let is_configured = declared.is_none_or(|it| {
            !it.providers.is_empty()
                || environments.iter().any(|it| !it.var_files.is_empty())
                || inspect::missing_variables(plain.as_ref().ok()).is_empty()
        });
        let why_not = match declared.is_some_and(|it| it.backend.is_some()) {
            _ if is_glob(folder) || folder.to_str().is_none() => "`path` cannot spell its name",
            _ if top.join(folder).join("terragrunt.hcl").exists() => {
                "aplomb does not run Terragrunt"
            }
            true => "",
            false if modules.called.contains(folder) => return,
            false if names().any(|it| NOT_DEPLOYED.contains(&&*it)) => {
                "it has no backend, and is among modules, examples or tests"
            }
            false if !is_configured => {
                "it has no backend, no provider block and no values for its variables"
            }
            false => "",
        };
        match why_not {
            "" => self.stacks.extend(inspect::stacks(top, folder, environments)),
            why => self.skipped.push((folder.to_owned(), why)),
        }
    }

    /// After the folder and the environment. Of a long name the end is kept, which tells the most.
    fn name_stacks(&mut self, repository: &str) {
        let mut taken = BTreeSet::new();
        for stack in &mut self.stacks {
            let folder = Some(stack.path.to_string_lossy())
                .filter(|it| !it.is_empty())
                .unwrap_or(repository.into());
            let whole =
                Vec::from_iter([&*folder].into_iter().chain(stack.environment.name.as_deref()))
                    .join("-");
            let stem = nearest_safe_name(
                &whole[whole.ceil_char_boundary(whole.len().saturating_sub(MAX_STEM_LENGTH))..],
            );
            let stem = Some(stem).filter(|it| !it.is_empty()).unwrap_or_else(|| "stack".into());
            let mut names = (1..)
                .map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
            stack.name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        }
    }
}
