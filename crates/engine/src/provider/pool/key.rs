//! What makes two provider processes, or two questions to one, the same.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::ProviderRules;
use crate::lang::Diagnostic;
use crate::provider::plugin::packed;
use crate::provider::sandbox::Sandbox;
use crate::provider::{Processes, identity_token};
use crate::value::{Type, Value};

/// Where providers look for credentials unasked, from the home folder.
const USUAL_FILES: [&str; 12] = [
    ".aws/config",
    ".aws/credentials",
    ".azure/azureProfile.json",
    ".config/gcloud/application_default_credentials.json",
    ".config/gh/hosts.yml",
    ".config/openstack/clouds.yaml",
    ".docker/config.json",
    ".kube/config",
    ".netrc",
    ".oci/config",
    ".pgpass",
    ".vault-token",
];
/// A larger file, such as a bundle of authorities, counts by its size and its time.
const LARGEST_READ: u64 = 64 << 10;
const MAX_PATH_LENGTH: usize = 4096;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Key([u8; 32]);

#[derive(Default)]
pub struct KeyBuilder(Sha256);

impl KeyBuilder {
    pub fn within(scope: Key) -> Self {
        Self::default().with(scope.0)
    }

    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        self.0.update(part.as_ref().len().to_le_bytes());
        self.0.update(part);
        self
    }

    /// As a provider would get it.
    pub fn value(self, value: &Value, ty: &Type) -> Result<Self, Diagnostic> {
        Ok(self.with(packed(value, ty)?))
    }

    pub fn environment<'a>(
        self,
        variables: impl Iterator<Item = (&'a OsString, &'a OsString)>,
    ) -> Self {
        let texts = variables.flat_map(|(name, value)| [name, value]);
        texts.fold(self, |key, text| key.with(text.as_encoded_bytes())).with("")
    }

    pub fn finish(self) -> Key {
        Key(self.0.finalize().into())
    }
}

/// Also says whether other stacks may share the process.
pub fn of_process(
    processes: &Processes,
    config: Option<&Value>,
    scope: Key,
    rules: &ProviderRules,
) -> (Key, bool) {
    let (environment, folder) = (processes.environment(), processes.folder());
    let timeout = processes.operation_timeout().of_apply().as_millis().to_le_bytes();
    let mut key = KeyBuilder::within(scope).environment(environment.iter()).with(timeout);

    let sandbox = processes.sandbox();
    if let Some(Sandbox { readable, user_home, .. }) = sandbox {
        let paths = readable.iter().chain(user_home);
        key = paths.fold(key, |key, path| key.with(path.as_os_str().as_encoded_bytes())).with("");
    }

    let mut is_shared = rules.shared && identity_token::file(environment).is_none();
    for (path, contents) in
        named_files(processes, environment.values(), config, &rules.credential_files)
    {
        is_shared &= path.is_absolute() && !sandbox.is_some_and(|it| it.is_private(&path));
        key = key.with(path.as_os_str().as_encoded_bytes()).with(contents);
    }
    if !is_shared {
        // A process stays in a folder that was removed, and would not see the one made in its place.
        let inode = fs::metadata(folder).map_or(0, |folder| folder.ino());
        key = key.with(folder.as_os_str().as_encoded_bytes()).with(inode.to_le_bytes());
    }
    (key.finish(), is_shared)
}

/// The files that may hold credentials, with their contents: the usual ones, `more`, and any that a
/// text in the `variables` or the `config` names.
pub fn named_files<'a>(
    processes: &Processes,
    variables: impl Iterator<Item = &'a OsString>,
    config: Option<&Value>,
    more: &[PathBuf],
) -> Vec<(PathBuf, Vec<u8>)> {
    let mut named = Vec::from_iter(variables.flat_map(std::env::split_paths));
    config.into_iter().for_each(|config| add_texts(config, &mut named));
    named.extend(USUAL_FILES.map(|file| Path::new("~").join(file)));
    named.extend(more.iter().cloned());
    named.retain(|path| Some(&**path) != identity_token::file(processes.environment()));
    let home = processes.environment().get(OsStr::new("HOME")).map(Path::new);
    let read = |path: PathBuf| {
        let path = match (path.strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path,
        };
        contents(&processes.folder().join(&path)).map(|contents| (path, contents))
    };
    named.into_iter().filter_map(read).collect()
}

/// Stacks that differ only in their variables, or in the path of their token, read from the same account.
pub fn of_read_limit(processes: &Processes, scope: Key) -> Key {
    let (variables, token) =
        (processes.environment().iter(), identity_token::file(processes.environment()));
    let kept = variables.filter(|(name, value)| {
        !name.as_encoded_bytes().starts_with(b"TF_VAR_") && Some(Path::new(value)) != token
    });
    KeyBuilder::within(scope).environment(kept).finish()
}

fn add_texts(value: &Value, texts: &mut Vec<PathBuf>) {
    texts.extend(value.as_str().filter(|text| text.len() <= MAX_PATH_LENGTH).map(PathBuf::from));
    value.children().for_each(|child| add_texts(child, texts));
}

fn contents(path: &Path) -> Option<Vec<u8>> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    if file.len() > LARGEST_READ {
        return Some(format!("{} {} {}", file.len(), file.ctime(), file.ctime_nsec()).into());
    }
    fs::read(path).ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_value_that_does_not_fit_is_refused_with_the_cause() {
        let (value, ty) =
            (Value::object([("port", "a".into())]), Type::object([("port", Type::Number)]));
        let error = KeyBuilder::default().value(&value, &ty).err().unwrap();
        assert_eq!(error.detail.as_deref(), Some("at port: number required"));
    }

    #[test]
    fn a_key_follows_credential_files_and_leaves_out_the_folder_only_where_that_is_safe() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        for folder in ["a", "b", ".aws"] {
            fs::create_dir(path(folder)).unwrap();
        }
        let key = |folder, shared, text: &str| {
            let environment = [("HOME", path("")), ("TOKEN_FILE", path("by-env"))];
            let environment = environment.map(|(name, path)| (name.into(), path.into())).into();
            let processes = Processes::new(BTreeMap::new(), path(folder), environment);
            let credential_files = vec![path("by-rule")];
            let rules = ProviderRules { shared, credential_files, ..ProviderRules::default() };
            let config = Value::object([("files", Value::tuple([text.into()]))]);
            of_process(&processes, Some(&config), KeyBuilder::default().finish(), &rules).0
        };
        assert!(key("a", true, "") == key("b", true, ""));
        assert!(key("a", false, "") != key("b", false, ""));
        for file in ["by-env", "by-rule", "by-config", ".aws/credentials"] {
            let after = ["old", "new"].map(|text| {
                fs::write(path(file), text).unwrap();
                key("a", true, "~/by-config")
            });
            assert!(after[0] != after[1], "{file}");
        }
        for file in ["a/token", "b/token"] {
            fs::write(path(file), "same").unwrap();
        }
        assert!(key("a", true, "token") != key("b", true, "token"));
    }
}
