//! Notices that the settings file has changed, and reads it again.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::include::{Included, Includes};
use super::secret::Environment;
use super::{Settings, SettingsError};

/// Half of a file can be valid, and lack a guard. So it must stay the same for this long.
const SETTLE: Duration = Duration::from_millis(300);

/// Of the main file, and of those that it includes.
type Texts = (String, Vec<Included>);

pub struct SettingsFile {
    /// Absolute, with its symlinks as they were given.
    path: PathBuf,
    /// `None` if it could not be read.
    text: Option<Texts>,
    includes: Includes,
    /// The settings that only a restart changes, as the file had them at the start.
    first: Settings,
    stirred: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl SettingsFile {
    pub fn open(path: &Path) -> Result<(Self, Settings), SettingsError> {
        let unreadable = |cause| SettingsError::Unreadable { file: path.to_owned(), cause };
        let text = fs::read_to_string(path).map_err(unreadable)?;
        let settings = Settings::parse(path, &text, Environment::of_process())?;
        let file = Self {
            path: std::path::absolute(path).map_err(unreadable)?,
            text: Some((text, settings.included.clone())),
            includes: settings.includes.clone(),
            first: settings.clone(),
            stirred: Arc::default(),
            watcher: None,
        };
        Ok((file, settings))
    }

    /// Waits until the file has another text than when it was last read.
    pub async fn changed(&mut self) {
        loop {
            // A swapped symlink leads to other folders, so the watch is made anew.
            self.watcher = self
                .watch()
                .inspect_err(|error| tracing::warn!("only SIGHUP reloads the settings: {error}"))
                .ok();
            let mut text = self.texts();
            while text != self.text {
                tokio::time::sleep(SETTLE).await;
                let earlier = std::mem::replace(&mut text, self.texts());
                if text == earlier {
                    return;
                }
            }
            self.stirred.notified().await;
            tokio::time::sleep(SETTLE).await;
        }
    }

    /// Also gives the names of the changed settings that only a restart takes up.
    pub fn read(&mut self) -> Result<(Settings, Vec<&'static str>), SettingsError> {
        let unreadable = |cause| SettingsError::Unreadable { file: self.path.clone(), cause };
        self.text = self.texts();
        let text = fs::read_to_string(&self.path).map_err(unreadable)?;
        if text.trim().is_empty() {
            return Err(unreadable(std::io::Error::other("it is empty")));
        }
        // Libraries add to the environment, which would make every repository look changed.
        let old = &self.first;
        let new = Settings::parse(&self.path, &text, old.environment.clone())?;
        (self.includes, self.text) = (new.includes.clone(), Some((text, new.included.clone())));
        let fixed = [
            ("listen", new.listen != old.listen),
            ("tls", new.tls != old.tls),
            ("data_dir", new.data_dir != old.data_dir),
            ("database_url", new.database_url != old.database_url),
            ("sandbox", new.sandbox != old.sandbox),
            ("lease", new.lease != old.lease),
            ("log_format", new.log_format != old.log_format),
        ];
        Ok((new, fixed.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()))
    }

    fn texts(&self) -> Option<Texts> {
        Some((fs::read_to_string(&self.path).ok()?, self.includes.files().unwrap_or_default()))
    }

    /// Editors and Kubernetes replace the file or a link to it, so it is folders that are watched.
    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let stirred = Arc::clone(&self.stirred);
        // The core kinds leave out our own reads.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher =
            RecommendedWatcher::new(move |_: notify::Result<Event>| stirred.notify_one(), config)?;
        let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let links = self.path.ancestors().filter(|path| path.is_symlink());
        let own = links.chain([self.path.as_path(), &real]).filter_map(Path::parent);
        for folder in own.map(Path::to_owned).chain(self.includes.folders()) {
            if folder.exists() {
                watcher.watch(&folder, RecursiveMode::NonRecursive)?;
            }
        }
        Ok(watcher)
    }
}
