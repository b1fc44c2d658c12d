//! Starts a stack's programs so that they can reach only what is the stack's own.

mod grants;
mod home;
#[cfg_attr(not(target_os = "linux"), path = "no_kernel.rs")]
mod kernel;
mod protection;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, thread};

use serde::{Deserialize, Serialize};

pub use self::grants::Protected;
use self::grants::Right;
pub use self::kernel::hide_this_process;
pub use self::protection::Protection;

/// They lead into the home folder of the daemon's user, and programs prefer them to `HOME`.
const HOME_VARIABLES: [&str; 5] =
    ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"];

/// What one stack's programs may reach, besides the system's programs and the network.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sandbox {
    /// Folders that are the stack's alone, and are made if they are missing.
    pub own: Vec<PathBuf>,
    /// `HOME`, unless the stack's settings give one.
    pub home: Option<PathBuf>,
    /// `TMPDIR`, likewise.
    pub temp: Option<PathBuf>,
    /// The home folder whose credential files appear in `home`.
    pub user_home: Option<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Readable, although they are among the protected secrets.
    pub own_secrets: Vec<PathBuf>,
    pub protected: Arc<Protected>,
}

impl Sandbox {
    /// For a process that several stacks use, and that so gets the folders of none. All that it
    /// may write is `private`.
    pub fn shared(&self, private: &Path) -> Self {
        let own_secrets = self.own_secrets.iter().filter(|it| self.readable.contains(it));
        Self {
            own: Vec::new(),
            home: self.home.as_ref().map(|_| private.join("home")),
            temp: self.temp.as_ref().map(|_| private.join("tmp")),
            writable: Vec::new(),
            own_secrets: own_secrets.cloned().collect(),
            ..self.clone()
        }
    }

    /// Whether a [shared](Self::shared) process could not read `path`.
    pub fn is_private(&self, path: &Path) -> bool {
        let mut private = self.folders().chain(&self.writable).chain(&self.own_secrets);
        !self.readable.iter().any(|it| it == path) && private.any(|it| path.starts_with(it))
    }

    /// Call it once the command has the stack's environment.
    pub fn set_variables(&self, command: &mut std::process::Command) {
        if let Some(home) = &self.home {
            command.env("HOME", home);
            for name in HOME_VARIABLES {
                command.env_remove(name);
            }
        }
        command.envs(self.temp.iter().map(|temp| ("TMPDIR", temp)));
    }

    /// Calls `spawn` on a thread that is confined, and that ends with the call. A child takes its
    /// limits from its thread, so this needs no `fork`, which is slow in a large daemon.
    pub fn confine<T: Send>(&self, spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        for folder in self.folders() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let runtime = tokio::runtime::Handle::try_current().ok();
        let confined = || {
            let _runtime = runtime.as_ref().map(tokio::runtime::Handle::enter);
            kernel::restrict_this_thread(&self.grants())?;
            // The stack may have left a symlink there, so this must not have the daemon's rights.
            if let Some(home) = &self.home {
                home::link_credentials(home, self.user_home.as_deref());
            }
            spawn()
        };
        on_own_thread(confined)
    }

    /// What to add to an error whose `text` may come from a refusal. That text names the path.
    pub fn advice_on(text: &str) -> Option<&'static str> {
        text.to_lowercase().contains("permission denied").then_some(
            "if that path was refused by the stack's sandbox, add it to `readable_paths`, or add \
             its folder to `writable_paths`",
        )
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.home).chain(&self.temp)
    }
}

/// Does the daemon's own `work` in a stack's folder, with no right to any other file. The stack's
/// programs may be swapping folders there for links meanwhile.
pub fn within<T: Send>(
    writable: &Path,
    readable: &[&Path],
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    let mut grants = Vec::from_iter(readable.iter().map(|it| (grants::resolved(it), Right::Read)));
    grants.push((grants::resolved(writable), Right::Write));
    on_own_thread(|| kernel::restrict_this_thread(&grants).map(|()| work()))
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("sandbox".into());
        let ended = thread.spawn_scoped(scope, work)?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
