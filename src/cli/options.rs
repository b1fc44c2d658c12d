//! The options that the commands on a folder share.

use std::fmt::Display;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ArgMatches, Args};

use super::values::duration;
use crate::engine::plan::{Goal, PlanOptions, Selection};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::{InstanceAddr, Mode, Selector};
use crate::module::{Assignment, Configuration};
use crate::source::modules::ModuleSources;
use crate::value::normalized;

const DEFAULT_WORKSPACE: &str = "default";

#[derive(Args)]
pub struct ModuleOptions {
    /// The folder of the root module
    #[arg(value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,
    /// Set a variable. The last --var or --var-file to set it wins
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Set variables from a .tfvars or .tfvars.json file
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// Take a remote module, or all under a prefix, from a folder or another source
    #[arg(long, value_name = "SOURCE=TARGET")]
    module_source: Vec<String>,
    /// Choose the newest allowed version of each registry module, not the one that is installed
    #[arg(long)]
    pub upgrade_modules: bool,
    /// The value of terraform.workspace [default: the one that tofu has selected in DIR]
    #[arg(long, value_name = "NAME", env = "TF_WORKSPACE", value_parser = workspace_name)]
    workspace: Option<String>,
    /// Use the newest providers that are allowed, not those that this folder last used
    #[arg(long)]
    pub upgrade_providers: bool,
    /// The most objects to work on at once
    #[arg(long, value_name = "N", default_value = "10")]
    pub parallelism: NonZeroUsize,
    /// How long one create, update, delete or provisioner may take [default: 2h for a provisioner, and otherwise as long as the provider waits]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub operation_timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub module: ModuleOptions,
    /// The state file [default: the `local` backend's, or the workspace's terraform.tfstate in DIR]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Destroy every object in the state
    #[arg(long, conflicts_with = "refresh_only")]
    destroy: bool,
    /// Only bring the state up to date with the real objects
    #[arg(long)]
    refresh_only: bool,
    /// Whether to read the real objects first
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    refresh: bool,
    /// Plan only this resource or module, and what it depends on
    #[arg(long, value_name = "ADDRESS", conflicts_with = "exclude")]
    target: Vec<Selector>,
    /// Leave out this resource or module, and what depends on it
    #[arg(long, value_name = "ADDRESS")]
    exclude: Vec<Selector>,
    /// Replace this instance, even if nothing about it has changed
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["destroy", "refresh_only"])]
    replace: Vec<InstanceAddr>,
    /// Create again whatever an earlier apply was interrupted in creating
    #[arg(long)]
    retry_creates: bool,
}

/// It names a folder, so it cannot be a path.
fn workspace_name(name: &str) -> Result<String, &'static str> {
    if name.contains('/') || matches!(name, "." | "..") {
        return Err("a workspace needs a plain name");
    }
    Ok(name.to_owned())
}

impl Options {
    pub fn for_plan(&self) -> Result<PlanOptions, Diagnostics> {
        let unmanaged = self.replace.iter().filter(|addr| addr.resource.mode != Mode::Managed);
        let mut refusals: Diagnostics = unmanaged
            .map(|addr| {
                Diagnostic::error(format!(
                    "{addr} is not a managed resource, so it cannot be replaced"
                ))
            })
            .collect();
        if self.refresh_only && !self.refresh {
            refusals.push(Diagnostic::error(
                "--refresh-only and --refresh=false contradict each other",
            ));
        }
        let goal = match (self.destroy, self.refresh_only) {
            (true, _) => Goal::Destroy,
            (_, true) => Goal::RefreshOnly,
            _ => Goal::Converge,
        };
        let selection = match (self.target.as_slice(), self.exclude.as_slice()) {
            ([], []) => Selection::Everything,
            ([], excluded) => Selection::Except(excluded.to_vec()),
            (targets, _) => Selection::Only(targets.to_vec()),
        };
        refusals.or(PlanOptions {
            goal,
            refresh: self.refresh,
            selection,
            replace: self.replace.clone(),
            retry_creates: self.retry_creates,
            ..PlanOptions::default()
        })
    }

    /// Each workspace has its own by default, where OpenTofu keeps it.
    pub fn state_path(&self, configuration: &Configuration) -> Result<PathBuf, Diagnostics> {
        match &self.state {
            Some(path) => Ok(path.clone()),
            None => Ok(self.module.folder.join(configuration.state_path()?)),
        }
    }
}

impl ModuleOptions {
    /// The one that is given, or else the one that `tofu workspace select` has noted in the folder.
    pub fn workspace(&self) -> Result<String, Diagnostic> {
        if let Some(given) = self.workspace.as_ref().filter(|name| !name.is_empty()) {
            return Ok(given.clone());
        }
        let data = std::env::var_os("TF_DATA_DIR").filter(|folder| !folder.is_empty());
        let file = self.folder.join(data.unwrap_or(".terraform".into())).join("environment");
        let unusable = |cause: &dyn Display| {
            Diagnostic::error(format!("cannot take the workspace from {}: {cause}", file.display()))
        };
        match std::fs::read_to_string(&file).as_deref().map(str::trim) {
            Ok("") => Ok(DEFAULT_WORKSPACE.to_owned()),
            Ok(name) => workspace_name(name).map_err(|cause| unusable(&cause)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                Ok(DEFAULT_WORKSPACE.to_owned())
            }
            Err(error) => Err(unusable(error)),
        }
    }

    /// No error quotes an argument, since a source may hold a password.
    pub fn module_sources(&self) -> Result<ModuleSources, Diagnostic> {
        let here = std::env::current_dir().map_err(Diagnostic::error)?;
        let mut sources = ModuleSources::default();
        for text in &self.module_source {
            // The first `=` of a parameter such as `?ref=v1` belongs to the source.
            let ends_source = |at: &usize| {
                text[..*at].rsplit_once(['?', '&']).is_none_or(|(_, pair)| pair.contains('='))
            };
            let at =
                text.match_indices('=').map(|(at, _)| at).find(ends_source).ok_or_else(|| {
                    Diagnostic::error("a --module-source has no target")
                        .detail("write --module-source SOURCE=TARGET")
                })?;
            sources.add(&text[..at], &text[at + 1..], &here).map_err(|error| {
                Diagnostic::error(format!("cannot use a --module-source: {error}"))
            })?;
        }
        Ok(sources)
    }

    /// `--var` and `--var-file`, in the order in which they were given.
    pub fn assignments(&self, matches: &ArgMatches) -> Result<Vec<Assignment>, Diagnostic> {
        let texts = self.var.iter().map(|text| match text.split_once('=') {
            Some((name, text)) => Ok(Assignment::Text {
                name: normalized(name),
                text: text.to_owned(),
                sensitive: false,
            }),
            // It is not quoted, because it may be a secret that lost its name.
            None => Err(Diagnostic::error("a --var has no `=`").detail("write --var NAME=VALUE")),
        });
        let files = self.var_file.iter().map(|path| {
            std::path::absolute(path).map(Assignment::File).map_err(|error| {
                Diagnostic::error(format!("cannot find {}: {error}", path.display()))
            })
        });
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let mut all: Vec<_> =
            positions("var").zip(texts).chain(positions("var_file").zip(files)).collect();
        all.sort_by_key(|(position, _)| *position);
        all.into_iter().map(|(_, assignment)| assignment).collect()
    }
}
