//! `aplomb serve` and `aplomb check-config`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::daemon::Daemon;
use super::{console, logging, reload, signals};
use crate::api::AdminToken;
use crate::lang::{Diagnostic, Diagnostics};
use crate::settings::{ApplyMode, LogFormat, Settings, SettingsFile, SingleStack};
use crate::store::DataDir;

#[derive(clap::Args)]
pub struct Arguments {
    /// The settings file
    #[arg(long, value_name = "FILE", default_value = "aplomb.toml")]
    #[arg(conflicts_with_all = ["repo", "branch", "path", "apply", "writable_paths"])]
    config: PathBuf,
    /// Serve this repository, without a settings file
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The branch to follow [default: the remote's default branch]
    #[arg(long, requires = "repo")]
    branch: Option<String>,
    /// The root module's folder in the repository, or a glob such as '**' [default: the top]
    #[arg(long, requires = "repo")]
    path: Option<String>,
    /// What happens to a plan from new inputs [default: safe]
    #[arg(long, value_name = "MODE", requires = "repo")]
    apply: Option<ApplyMode>,
    /// A folder that the stack may write besides its own; may be repeated
    #[arg(long = "writable-path", value_name = "PATH", requires = "repo")]
    writable_paths: Vec<String>,
    /// The IP address and port of the API; port 0 takes a free one [default: 127.0.0.1:7373]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where the daemon keeps its files [default: ~/.local/share/aplomb]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The form of the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(clap::Args)]
pub struct Check {
    /// The settings file
    file: PathBuf,
}

/// Reads no secret, so it can run where the daemon does not.
pub fn check(Check { file }: &Check) -> Result<ExitCode, Diagnostics> {
    let settings = Settings::load(file).map_err(Diagnostic::error)?;
    let Settings { repositories, stacks, patterns, .. } = &settings;
    let (repositories, stacks, globs) = (repositories.len(), stacks.len(), patterns.len());
    let mut text = format!(
        "{} is valid (repositories: {repositories}, stacks: {stacks}, globs: {globs}).\n",
        file.display()
    );
    for table in settings.tables() {
        text += &format!("\n[stacks.{}]\n{}\n", table.name, table.policy().lines().join("\n"));
    }
    console::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn run(arguments: Arguments) -> Result<ExitCode, Diagnostics> {
    let Arguments {
        config,
        repo,
        branch,
        path,
        apply,
        writable_paths,
        listen,
        data_dir,
        log_format,
    } = arguments;
    let (file, mut settings) = match repo {
        Some(url) => Settings::single(&SingleStack { url, branch, path, apply, writable_paths })
            .map(|it| (None, it)),
        None => SettingsFile::open(&config).map(|(file, settings)| (Some(file), settings)),
    }
    .map_err(Diagnostic::error)?;
    settings.listen = listen.unwrap_or(settings.listen);
    settings.log_format = log_format.unwrap_or(settings.log_format);
    logging::start(settings.log_format)?;
    if settings.tables().next().is_none() {
        tracing::warn!("the settings have no stack");
    }

    let data_dir = DataDir::open(data_dir.as_ref().unwrap_or(&settings.data_dir))
        .map_err(Diagnostic::error)?;
    settings.data_dir = data_dir.path().to_owned();
    let token = AdminToken::load(&data_dir).map_err(Diagnostic::error)?;
    let database_url = settings.database_url().map_err(Diagnostic::error)?;
    let hangups = signals::hangups().map_err(Diagnostic::error)?;
    let daemon = Daemon::start(settings, &data_dir, database_url, token, None).await;
    let daemon = daemon.map_err(Diagnostic::error)?;
    if let Some(file) = file {
        tokio::spawn(reload::follow(file, hangups, Arc::clone(&daemon.controller)));
    }
    daemon.wait().await;
    Ok(ExitCode::SUCCESS)
}
