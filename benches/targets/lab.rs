//! A temporary folder in which the measured binary and `tofu` run.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::meter::{self, Cost};
use crate::support::{Daemon, Site, output_of, poll, postgres};
use crate::variable;

/// Settings of a stack that applies whatever is pushed.
pub const AUTO: &str = "apply = 'auto'\nnew = true";

pub struct Lab {
    site: Site,
    /// For both programs, and so for their providers.
    environment: Vec<(&'static str, String)>,
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Lab {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(environment: &[(&'static str, String)]) -> Self {
        let providers = ("TF_CLI_CONFIG_FILE", variable("TF_CLI_CONFIG_FILE"));
        Self { site: Site::new(), environment: [environment, &[providers]].concat() }
    }

    pub fn aplomb(&self, folder: &str, arguments: &[&str]) -> Command {
        self.program(binary().to_str().unwrap(), folder, arguments)
    }

    pub fn tofu(&self, folder: &str, arguments: &[&str]) -> Command {
        self.program("tofu", folder, arguments)
    }

    fn program(&self, program: &str, folder: &str, arguments: &[&str]) -> Command {
        let mut command = self.command(program);
        command.current_dir(self.path(folder)).args(arguments).envs(self.environment.clone());
        command
    }

    /// Creates the module's objects, with a state file in `folder` that both programs can plan from.
    pub fn apply(&self, folder: &str, module: &str) {
        self.write(&format!("{folder}/main.tf"), module);
        output_of(&mut self.aplomb(folder, &["apply", "--auto-approve"]));
    }

    /// Plans that must find no change.
    pub fn tofu_plans(&self, folder: &str, count: usize) -> Vec<Cost> {
        output_of(&mut self.tofu(folder, &["init"]));
        let plan = |_| meter::run(&mut self.tofu(folder, &["plan", "-detailed-exitcode"]));
        (0..count).map(plan).collect()
    }

    /// Makes a repository with a folder for each stack. Gives the settings that find them by a glob.
    pub fn repository(&self, name: &str, stacks: usize, module: &str) -> String {
        for stack in 0..stacks {
            self.write(&format!("{name}/stacks/{stack}/main.tf"), module);
        }
        let folder = format!("../{name}");
        for arguments in [&["init"][..], &["add", "--all"], &["commit", "-m", "Add stacks"]] {
            self.git(&[&["-C", &folder], arguments].concat());
        }
        format!(
            "[repositories.{name}]\nurl = '{name}'\n\
             [stacks.{name}]\nrepository = '{name}'\npath = 'stacks/*'\n"
        )
    }

    /// Starts a daemon with its private PostgreSQL.
    pub fn serve(&self, settings: &str) -> Daemon {
        let head = "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'\nexternal_url = 'https://aplomb.test'";
        self.write("aplomb.toml", &format!("{head}\n{settings}"));
        self.start(&mut self.aplomb(".", &["serve"]))
    }

    pub fn database_url(&self) -> String {
        let socket = self.path("data/postgres/cluster");
        let password = self.read("data/database-password");
        let password =
            String::from_iter(url::form_urlencoded::byte_serialize(password.trim().as_bytes()));
        format!(
            "postgres:///postgres?host={}&user=aplomb&password={password}&sslmode=disable",
            socket.display()
        )
    }

    pub fn sql(&self, statements: &str) -> String {
        let mut psql = self.command(postgres::programs().join("psql").to_str().unwrap());
        output_of(psql.args(["-d", &self.database_url(), "-XAtc", statements]))
    }
}

pub fn binary() -> PathBuf {
    variable::<PathBuf>("BENCH_BINARY").canonicalize().expect("BENCH_BINARY is not a file")
}

/// Waits until the daemon has `count` stacks with this status, and gives their names.
pub fn settle(daemon: &Daemon, count: usize, status: &str) -> Vec<String> {
    let look = || {
        let mut pages = vec![daemon.get("/stacks?limit=1000")];
        while let Some(cursor) = pages.last().unwrap()["next"].as_str() {
            pages.push(daemon.get(&format!("/stacks?limit=1000&cursor={cursor}")));
        }
        let stacks = pages.iter().flat_map(|page| page["items"].as_array().unwrap());
        stacks
            .inspect(|stack| assert!(stack["status"] != "failed", "{stack:#}"))
            .filter(|stack| stack["status"] == status)
            .map(|stack| stack["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let pause = Duration::from_millis(100 + 3 * count as u64);
    poll(pause, look, |names| names.len() == count)
}
