//! Runs what a page of `docs/guides/` tells its reader to type.

use std::path::Path;
use std::process::Command;

use crate::daemon::support::{Daemon, Site};
use crate::deploy::read;

/// All blocks of that language, so that a block which is added cannot go untested.
#[track_caller]
pub fn blocks<const N: usize>(guide: &str, language: &str) -> [String; N] {
    let page = read(&format!("docs/guides/{guide}.md"));
    let fence = format!("```{language}\n");
    let blocks = page.split(&fence).skip(1).map(|rest| rest.split_once("```").unwrap().0);
    Vec::from_iter(blocks.map(str::to_owned)).try_into().unwrap()
}

/// A shell in `folder` that has `aplomb` on its path, and answers yes to `tofu apply`.
pub fn shell(site: &Site, folder: &str, script: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_aplomb")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let script =
        format!("tofu() {{ TF_CLI_ARGS_apply=-auto-approve command tofu \"$@\"; }}\n{script}");
    let mut shell = site.with_providers("bash", &["-eo", "pipefail", "-c", &script]);
    shell.current_dir(site.path(folder)).env("PATH", path);
    shell
}

/// The same, as a client of `daemon`.
pub fn client_shell(site: &Site, daemon: &Daemon, folder: &str, script: &str) -> Command {
    let mut shell = shell(site, folder, script);
    shell.envs([("APLOMB_URL", &daemon.url), ("APLOMB_TOKEN", &daemon.token)]);
    shell
}
