//! Replicas that share a database and no disk.

use std::process::Command;

use super::{Daemon, GitServer, Postgres, Process, Site};

pub const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
pub const OTHER_KEY: &str = "BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBA=";

/// The command of a daemon on an external database, under [`KEY`].
pub fn replica(site: &Site, database: &Postgres, data_dir: &str) -> Command {
    let mut command = site.aplomb(&["serve", "--data-dir", data_dir]);
    command.env("APLOMB_DATABASE_URL", database.url()).env("APLOMB_ENCRYPTION_KEY", KEY);
    command
}

pub struct Cluster {
    pub site: Site,
    pub database: Postgres,
    _git: GitServer,
}

impl Cluster {
    /// Its leases last 3 s.
    pub fn new(stacks: &[(&str, &str)]) -> Self {
        Self::polling("500ms", stacks)
    }

    pub fn polling(poll: &str, stacks: &[(&str, &str)]) -> Self {
        Self::at(Site::new(), poll, stacks)
    }

    /// As [`Site::without_sandbox`].
    pub fn without_sandbox(poll: &str, stacks: &[(&str, &str)]) -> Self {
        Self::at(Site::without_sandbox(), poll, stacks)
    }

    fn at(site: Site, poll: &str, stacks: &[(&str, &str)]) -> Self {
        let git = GitServer::start(&site);
        site.configure(stacks);
        site.add_settings("lease = '3s'");
        let remote = format!("url = '{}', poll = '{poll}'", git.url);
        let settings = site.read("aplomb.toml").replace("url = 'origin.git', poll = '1h'", &remote);
        site.write("aplomb.toml", &settings);
        Self { site, database: Postgres::start(), _git: git }
    }

    pub fn command(&self, data_dir: &str) -> Command {
        let mut command = replica(&self.site, &self.database, data_dir);
        command.env("APLOMB_ADMIN_TOKEN", "given");
        command
    }

    /// Starts them all at once.
    pub fn serve<const N: usize>(&self, data_dirs: [&str; N]) -> [Daemon; N] {
        data_dirs.map(|data_dir| Process::start(&mut self.command(data_dir))).map(|process| {
            let mut daemon = Daemon::new(process);
            daemon.token = "given".into();
            daemon
        })
    }

    pub fn count(&self, rows: &str) -> usize {
        self.database.sql(&format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }
}
