//! Makes the credential files of the daemon's user appear in a stack's own home folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const CREDENTIALS: [&str; 16] = [
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".config/helm",
    ".config/openstack",
    ".docker",
    ".git-credentials",
    ".gitconfig",
    ".kube",
    ".netrc",
    ".oci",
    ".pgpass",
    ".postgresql",
    ".ssh",
    ".vault-token",
];
/// Tools write these as they run, so each stack has its own.
const CACHES: [&str; 5] = ["cache", "cli", "commands", "http-cache", "logs"];

/// The files and folders in `user_home` that a stack with `inherit_env` may read.
pub fn credential_paths(user_home: &Path) -> impl Iterator<Item = PathBuf> {
    CREDENTIALS.iter().map(move |name| user_home.join(name))
}

/// Folders are made and their entries linked, so that a tool can write beside those. What the
/// stack has put in the way stays, and so failures are ignored.
pub fn link_credentials(home: &Path, user_home: Option<&Path>) {
    let Some(user_home) = user_home else { return };
    for name in CREDENTIALS {
        let (source, place) = (user_home.join(name), home.join(name));
        if let Ok(entries) = fs::read_dir(&source) {
            let _ = fs::create_dir_all(&place);
            for entry in entries.flatten().filter(|it| !CACHES.iter().any(|c| it.file_name() == *c))
            {
                let _ = symlink(entry.path(), place.join(entry.file_name()));
            }
        } else if source.exists() {
            let _ = place.parent().map(fs::create_dir_all);
            let _ = symlink(source, place);
        }
    }
}
