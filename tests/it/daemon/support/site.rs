//! A temporary folder with a repository, the daemon's settings and what it manages.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Daemon, Process, output_of};

pub struct Site {
    folder: TempDir,
    sandbox: bool,
}

/// A `local_file` at `name` in the site.
pub fn file(name: &str, content: &str) -> String {
    format!(
        "resource \"local_file\" \"{name}\" {{\n  filename = \"$SITE/{name}\"\n  content = \"{content}\"\n}}\n"
    )
}

/// A resource that needs no provider process.
pub fn data(name: &str, input: &str) -> String {
    format!("resource \"terraform_data\" \"{name}\" {{\n  input = {input}\n}}\n")
}

impl Site {
    pub fn new() -> Self {
        let site = Self { folder: TempDir::new().unwrap(), sandbox: true };
        fs::create_dir(site.path("clone")).unwrap();
        site.git(&["init", "--initial-branch=main", "."]);
        site.git(&["init", "--initial-branch=main", "--bare", "../origin.git"]);
        site
    }

    /// For stacks that create files beside the settings and the data folder, which no setting of
    /// the sandbox allows.
    pub fn without_sandbox() -> Self {
        Self { sandbox: false, ..Self::new() }
    }

    /// The top of a stack's checkout.
    pub fn checkout(&self, stack: &str) -> PathBuf {
        self.path(&format!("data/stacks/{stack}/clone/origin"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `$SITE` in the text stands for the site's folder.
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text.replace("$SITE", self.folder.path().to_str().unwrap()))
            .unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Commits each text as the `main.tf` of its stack, pushes, and gives the commit.
    pub fn push(&self, modules: &[(&str, &str)]) -> String {
        self.push_as("Ada", "Change it", modules)
    }

    pub fn push_as(&self, author: &str, subject: &str, modules: &[(&str, &str)]) -> String {
        for (stack, text) in modules {
            self.write(&format!("clone/{stack}/main.tf"), text);
        }
        self.git(&["add", "--all"]);
        let author = format!("user.name={author}");
        self.git(&["-c", &author, "commit", "--allow-empty", "-m", subject]);
        self.git(&["push", "../origin.git", "main"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Each stack has the folder of its name, and the given lines. No timer fires unless those say so.
    pub fn configure(&self, stacks: &[(&str, &str)]) {
        let mut text = "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'\n\
                        repositories.infra = { url = 'origin.git', poll = '1h' }\n\
                        defaults = { repository = 'infra', interval = '1h', readable_paths = ['.'] }\n"
            .to_owned();
        if !self.sandbox {
            text += "sandbox = false\n";
        }
        for (name, lines) in stacks {
            text += &format!("[stacks.{name}]\npath = '{name}'\n{lines}\n");
        }
        self.write("aplomb.toml", &text);
    }

    /// Puts top-level settings before those that are there.
    pub fn add_settings(&self, lines: &str) {
        self.write("aplomb.toml", &format!("{lines}\n{}", self.read("aplomb.toml")));
    }

    pub fn add_tables(&self, tables: &str) {
        self.write("aplomb.toml", &format!("{}\n{tables}", self.read("aplomb.toml")));
    }

    pub fn serve(&self) -> Daemon {
        self.start(&mut self.aplomb(&["serve"]))
    }

    pub fn start(&self, command: &mut Command) -> Daemon {
        Daemon::new(Process::start(command))
    }

    pub fn aplomb(&self, arguments: &[&str]) -> Command {
        self.with_providers(env!("CARGO_BIN_EXE_aplomb"), arguments)
    }

    /// A program that finds the tests' providers.
    pub fn with_providers(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let providers = std::env::var_os("TF_CLI_CONFIG_FILE");
        let mut command = self.command(program);
        command.args(arguments).env("TF_CLI_CONFIG_FILE", providers.expect("run `make test`"));
        command
    }

    /// Inherits nothing that could lead a program to a server which the test did not start.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("HOME", self.folder.path()), ("TMPDIR", self.folder.path())])
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
        command
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = self.command("git");
        git.args(["-C", "clone", "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]);
        output_of(git.args(["-c", "maintenance.auto=false"]).args(arguments))
    }
}
