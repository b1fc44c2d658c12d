//! What the settings let each stack's programs reach, and what they protect from all stacks.

use std::env::split_paths;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::credentials::{ADMIN_TOKEN_FILE, DATABASE_PASSWORD_FILE, ENCRYPTION_KEY_FILE};
use super::phase::{Phase, TOKEN_FOLDER};
use super::secret::Text;
use super::{Command, Settings, Stack};
use crate::provider::sandbox::{Protected, Sandbox};
use crate::source::Environment;
use crate::source::git::WorkingFolder;

/// What the daemon keeps in the data folder, but for providers, which stacks run. That folder may
/// also be the user's home.
const PRIVATE_DATA: [&str; 11] = [
    ADMIN_TOKEN_FILE,
    DATABASE_PASSWORD_FILE,
    ENCRYPTION_KEY_FILE,
    TOKEN_FOLDER,
    "apply-counter",
    "cache/modules",
    "lock",
    "mirrors",
    "postgres",
    "previews",
    "stacks",
];
/// They say where the daemon lives, and are not meant to lead a program to a file.
const PLACES_OF_THE_DAEMON: [&str; 6] = ["HOME", "OLDPWD", "PWD", "TEMP", "TMP", "TMPDIR"];
/// What a program in `PREFIX/bin` needs in `PREFIX`.
const BESIDE_BIN: [&str; 4] = ["lib", "lib64", "libexec", "pyvenv.cfg"];
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

impl Settings {
    /// Reads `/etc`, so call it once for each version of the settings.
    pub fn protected(&self) -> Protected {
        let mut secrets = Vec::from_iter(PRIVATE_DATA.map(|name| self.data_dir.join(name)));
        secrets.extend(self.secret_files.iter().chain(&self.file).cloned());
        secrets.extend(self.included.iter().map(|it| it.path.clone()));
        secrets.extend(self.tls.iter().map(|tls| tls.key.clone()));
        let named = |name: &str| self.environment.non_empty(name).map(PathBuf::from);
        let for_database = self.database_variables().into_iter().filter_map(named);
        secrets.extend(for_database.filter(|path| path.is_absolute()));
        secrets.extend(named("HOME").iter().flat_map(|home| self.database_files_in(home)));
        let url = self.database_url().ok().flatten();
        let url =
            url.and_then(|url| super::ConnectionParameters::read(url.expose(), |_| None).ok());
        for parameter in ["passfile", "sslkey"] {
            secrets.extend(url.as_ref().and_then(|url| url.get(parameter)).map(PathBuf::from));
        }

        let mut programs = vec![self.data_dir.join("cache")];
        // A file that appeared there would become settings.
        programs.extend(self.includes.folders());
        programs.extend(std::env::current_exe().into_iter().chain(named("TF_CLI_CONFIG_FILE")));
        programs.extend(self.environment.non_empty("PATH").into_iter().flat_map(installations));
        programs.extend(named("HOME").iter().flat_map(|home| {
            [".gitconfig", ".terraform.d", ".terraformrc", ".tofurc"].map(|name| home.join(name))
        }));
        for stack in self.tables() {
            programs.extend(stack.policy_command.iter().flat_map(Command::files));
            // An argument may name what the command writes.
            let is_output =
                |file: &PathBuf| stack.writable_paths.iter().any(|it| file.starts_with(it));
            programs.extend(
                stack.after_apply.iter().flat_map(Command::files).filter(|it| !is_output(it)),
            );
        }
        programs
            .extend(self.repositories.values().filter_map(|it| Some(it.url.local_path()?.into())));
        programs.sort();
        programs.dedup();

        let mut opt_in = vec![self.data_dir.clone(), "/dev".into()];
        // Files of credentials are often kept beside the settings.
        let folder = self.file.as_deref().and_then(Path::parent);
        opt_in.extend(folder.filter(|it| it.parent().is_some_and(is_in_etc)).map(Path::to_owned));
        add_unreadable_for_others("/etc".as_ref(), &mut opt_in);
        Protected { secrets, programs, opt_in }
    }

    /// `environment` is the stack's. `None` under `sandbox = false`.
    pub fn sandbox_of(
        &self,
        stack: &Stack,
        environment: &Environment,
        own: &WorkingFolder,
        protected: &Arc<Protected>,
    ) -> Option<Sandbox> {
        let mut readable = stack.readable_paths.clone();
        readable.push(self.data_dir.join("cache/providers"));
        for (name, value) in environment {
            let name = name.to_string_lossy();
            if name == "PATH" {
                readable.extend(installations(value));
            } else if stack.sets_env(&name) || !is_place_of_the_daemon(&name) {
                readable.extend(split_paths(value).filter_map(named_file));
            }
        }
        if environment.contains_key(OsStr::new("KUBERNETES_SERVICE_HOST")) {
            readable.push(SERVICE_ACCOUNT.into());
        }
        // A plan could leave code there for an apply to run, and an apply credentials for a plan to read.
        let phase = if stack.phases.current == Phase::Apply && stack.phases.differ() {
            "apply-"
        } else {
            ""
        };
        let own_folder = |name, folder| {
            (!stack.sets_env(name)).then(|| own.home.join(format!("{phase}{folder}")))
        };
        let user_home = self.environment.non_empty("HOME").filter(|_| stack.inherit_env);
        self.sandbox.then(|| Sandbox {
            own: vec![own.root.clone()],
            home: own_folder("HOME", "home"),
            temp: own_folder("TMPDIR", "tmp"),
            user_home: user_home.map(PathBuf::from),
            readable,
            writable: stack.writable_paths.clone(),
            own_secrets: stack
                .secret_texts()
                .filter_map(Text::file)
                .chain([own.git_dir()])
                // Each renewal makes a new file there.
                .chain(self.token_file_of(stack).and_then(|it| Some(it.parent()?.to_owned())))
                .collect(),
            protected: Arc::clone(protected),
        })
    }
}

impl Command {
    /// The program, and the arguments that name a file or a folder.
    pub fn files(&self) -> Vec<PathBuf> {
        let values = self.arguments.iter().map(|it| it.split_once('=').map_or(&**it, |it| it.1));
        let named = values.filter(|it| !it.is_empty()).map(|it| self.folder.join(it));
        let program = Some(self.program.clone()).filter(|it| it.is_absolute());
        named.filter(|path| path.exists()).chain(program).collect()
    }
}

/// systemd's variables for a service's folders end in `_DIRECTORY`.
fn is_place_of_the_daemon(name: &str) -> bool {
    PLACES_OF_THE_DAEMON.contains(&name) || name.starts_with("XDG_") || name.ends_with("_DIRECTORY")
}

/// Kubernetes renews a token by swapping the link `..data` beside it, so the whole volume is needed.
fn named_file(path: PathBuf) -> Option<PathBuf> {
    let folder = path.parent().filter(|_| path.is_absolute() && path.exists())?;
    Some(if folder.join("..data").is_symlink() { folder.to_owned() } else { path })
}

/// The folders of a `PATH`, with their programs' libraries.
fn installations(path: &OsStr) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for folder in split_paths(path).filter(|folder| folder.is_absolute()) {
        let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
        all.extend(prefix.into_iter().flat_map(|it| BESIDE_BIN.map(|name| it.join(name))));
        all.push(folder);
    }
    all
}

fn is_in_etc(path: &Path) -> bool {
    path.starts_with("/etc")
}

/// Root owns such files, so it needs no capability to read them.
fn add_unreadable_for_others(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(about) if about.mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(about) if about.is_dir() => add_unreadable_for_others(&entry.path(), found),
            _ => {}
        }
    }
}
