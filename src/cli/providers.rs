//! Installing providers for a command on a folder, and `aplomb providers`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use clap::Subcommand;
use semver::Version;
use sha2::{Digest, Sha256};

use super::console;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::ProviderSource;
use crate::module::{Configuration, VersionConstraint};
use crate::provider::Binary;
use crate::source::Environment;
use crate::source::providers::{Event, Installer, LOCK_FILE, Needs, add_to_mirror};
use crate::source::under;
use crate::state::State;

type Versions = BTreeMap<ProviderSource, Version>;

#[derive(Subcommand)]
pub enum Command {
    /// Download providers for this platform into an unpacked filesystem mirror
    Mirror {
        /// The mirror's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Such as hashicorp/local@2.9.0. The version may be a constraint, or left out
        #[arg(value_name = "SOURCE@VERSION", required = true, value_parser = requirement)]
        providers: Vec<(ProviderSource, VersionConstraint)>,
    },
}

pub fn run(Command::Mirror { folder, providers }: Command) -> Result<ExitCode, Diagnostics> {
    let installer = installer(&std::env::vars_os().collect());
    // One at a time, so that a provider can be named in several versions.
    for requirement in providers {
        let needs = Needs {
            required: &[requirement].into(),
            state: &State::default(),
            root_folder: Path::new("."),
            lock_file: None,
            remembered: &Versions::new(),
        };
        for (source, binary) in installer.install(&needs)? {
            let added = add_to_mirror(&folder, &source, &binary).map_err(|cause| {
                Diagnostic::error(format!("cannot add {source} to {}: {cause}", folder.display()))
            })?;
            console::print(&format!("{}\n", added.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn requirement(text: &str) -> Result<(ProviderSource, VersionConstraint), String> {
    let (source, version) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
    let source = source.parse::<ProviderSource>().map_err(|cause| cause.to_string())?;
    let version = version.map(str::parse::<VersionConstraint>).transpose();
    Ok((source, version.map_err(|cause| cause.to_string())?.unwrap_or_default()))
}

/// Keeps to the versions that this folder last used, unless `upgrade` is set.
pub fn install(
    configuration: &Configuration,
    state: &State,
    environment: &Environment,
    upgrade: bool,
) -> Result<BTreeMap<ProviderSource, Binary>, Diagnostics> {
    let folder = &configuration.folder;
    let note =
        cache(environment).map(|cache| cache.join("chosen").join(note_name(folder.as_ref())));
    let before = note.as_deref().map(read_versions).unwrap_or_default();
    let mut versions = if upgrade { Versions::new() } else { before.clone() };
    let binaries = installer(environment).install(&Needs {
        required: &configuration.providers(),
        state,
        root_folder: folder,
        lock_file: Some(&folder.join(LOCK_FILE)),
        remembered: &versions,
    })?;
    versions
        .extend(binaries.iter().map(|(source, binary)| (source.clone(), binary.version.clone())));
    if let Some(note) = note.filter(|_| versions != before) {
        // Unpacked mirrors serve without a cache that can be written.
        let _ = write_versions(&note, &versions);
    }
    Ok(binaries)
}

/// Where commands on a folder keep what they download of this `kind`.
pub fn user_cache(environment: &Environment, kind: &str) -> Option<PathBuf> {
    let all = under(environment, "XDG_CACHE_HOME", "aplomb")
        .or_else(|| under(environment, "HOME", ".cache/aplomb"));
    all.map(|all| all.join(kind))
}

fn cache(environment: &Environment) -> Option<PathBuf> {
    user_cache(environment, "providers")
}

fn note_name(folder: &OsStr) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(folder.as_encoded_bytes()))
}

fn read_versions(note: &Path) -> Versions {
    let entry = |line: &str| {
        let (source, version) = line.split_once(' ')?;
        Some((source.parse().ok()?, version.parse().ok()?))
    };
    fs::read_to_string(note).unwrap_or_default().lines().filter_map(entry).collect()
}

fn write_versions(note: &Path, versions: &Versions) -> io::Result<()> {
    let folder = note.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    versions.iter().try_for_each(|(source, version)| writeln!(file, "{source} {version}"))?;
    Ok(file.persist(note).map(drop)?)
}

pub fn installer(environment: &Environment) -> Installer {
    Installer::new(cache(environment), environment.clone()).on_event(|event| match event {
        Event::Warning(warning) => console::complain(warning),
        Event::Downloading { package, bytes, total } => {
            let total = total.map(|total| format!("/{}", total >> 20)).unwrap_or_default();
            console::status(&format!("Downloading {package}: {}{total} MiB", bytes >> 20));
        }
        Event::DownloadEnded { package, succeeded: true } if console::has_status_line() => {
            console::remark(&[format!("Downloaded {package}").into()]);
        }
        Event::DownloadEnded { .. } => console::status(""),
    })
}
