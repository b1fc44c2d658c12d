//! `modules.json`, where OpenTofu lists the modules that are installed under a root module.
//!
//! A one-shot run shares that folder with OpenTofu. So it keeps to the versions listed, and keeps the
//! list true.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::address::{RegistryModule, Written};
use crate::disk::replace_file;
use crate::module::PACKAGES_FOLDER;

pub struct Listing {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    pub key: String,
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub dir: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    modules: Vec<Entry>,
}

impl Listing {
    /// One that cannot be read lists nothing.
    pub fn read(root: &Path) -> Self {
        let path = root.join(PACKAGES_FOLDER).join("modules.json");
        let document: Option<Document> =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let entries = document.unwrap_or_default().modules.into_iter();
        Self { path, entries: entries.map(|entry| (entry.key.clone(), entry)).collect() }
    }

    pub fn version(&self, key: &str, module: &RegistryModule) -> Option<Version> {
        let entry = self.entries.get(key)?;
        let listed = RegistryModule::parse(&Written::split(&entry.source).ok()?.base)?;
        entry.version.as_ref().filter(|_| listed == *module)?.parse().ok()
    }

    /// `None` takes the call off the list, so that `tofu init` installs it again.
    pub fn set(&mut self, key: &str, entry: Option<Entry>) -> io::Result<()> {
        let before = match entry.clone() {
            Some(entry) => self.entries.insert(key.to_owned(), entry),
            None => self.entries.remove(key),
        };
        if before == entry {
            return Ok(());
        }
        // The folders of the local modules that it calls follow from its own.
        if before.map(|before| before.dir) != entry.map(|entry| entry.dir) {
            let inner = format!("{key}.");
            self.entries.retain(|key, it| !(key.starts_with(&inner) && it.source.starts_with('.')));
        }
        let document = Document { modules: self.entries.values().cloned().collect() };
        replace_file(&self.path, &serde_json::to_vec(&document)?)
    }
}
