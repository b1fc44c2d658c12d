//! The packages in a filesystem mirror.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};
use std::{fs, io};

use semver::Version;
use tempfile::TempDir;

use super::hash;
use crate::disk::names_in;
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::provider::Binary;

/// One version of a provider, for this platform.
pub struct Package {
    pub version: Version,
    /// A zip file rather than a folder.
    pub packed: bool,
    pub path: PathBuf,
}

/// As Go names them.
pub fn os_and_arch() -> (&'static str, &'static str) {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        other => other,
    };
    (os, arch)
}

/// Such as `linux_amd64`.
pub fn platform() -> String {
    let (os, arch) = os_and_arch();
    format!("{os}_{arch}")
}

pub fn packages(mirror: &Path, source: &ProviderSource) -> Result<Vec<Package>, Diagnostic> {
    let (folder, platform) = (mirror.join(source.to_string()), platform());
    let (prefix, suffix) = (format!("{}_", program_name(source)), format!("_{platform}.zip"));
    let package = |name: String| {
        let path = folder.join(&name);
        match name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix)) {
            Some(version) => Some(Package { version: version.parse().ok()?, packed: true, path }),
            None => {
                let path = Some(path.join(&platform)).filter(|path| path.is_dir())?;
                Some(Package { version: name.parse().ok()?, packed: false, path })
            }
        }
    };
    Ok(names_in(&folder)?.into_iter().filter_map(package).collect())
}

/// The program in the folder of an unpacked package.
pub fn program(folder: &Path, source: &ProviderSource) -> Option<PathBuf> {
    let program = program_name(source);
    let is_program = |name: &String| {
        name.strip_prefix(&program)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
    };
    let programs = names_in(folder).ok()?.into_iter().filter(is_program);
    programs.map(|name| folder.join(name)).find(|path| path.is_file())
}

pub fn binary(
    folder: &Path,
    source: &ProviderSource,
    version: &Version,
) -> Result<Binary, Diagnostic> {
    names_in(folder)?;
    let path = program(folder, source).ok_or_else(|| {
        let (program, folder) = (program_name(source), folder.display());
        Diagnostic::error(format!(
            "the provider {source} {version} has no program named {program} in {folder}"
        ))
    })?;
    Ok(Binary { path, version: version.clone() })
}

/// Copies the package of `binary`, unless the mirror has that version. Gives its folder there.
pub fn add_to_mirror(
    mirror: &Path,
    source: &ProviderSource,
    binary: &Binary,
) -> io::Result<PathBuf> {
    let version = mirror.join(format!("{source}/{}", binary.version));
    let target = version.join(platform());
    if !target.is_dir() {
        fs::create_dir_all(mirror)?;
        // The rename makes the package appear whole.
        let scratch = TempDir::new_in(mirror)?;
        let copy = scratch.path().join("package");
        for (name, file) in hash::files(&binary.path.with_file_name(""))? {
            let path = copy.join(name);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::copy(file, path)?;
        }
        fs::create_dir_all(version)?;
        fs::rename(copy, &target)
            .or_else(|cause| if target.is_dir() { Ok(()) } else { Err(cause) })?;
    }
    Ok(target)
}

fn program_name(source: &ProviderSource) -> String {
    format!("terraform-provider-{}", source.name)
}
