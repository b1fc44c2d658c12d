//! A PostgreSQL server on loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Process, eventually, free_ports, ordinary_account, output_of};

const SLEEPERS: &str = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

pub struct Postgres {
    pub port: u16,
    server: Process,
    start: Command,
    pub programs: PathBuf,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::made_by("initdb", &["-U", "admin", "-A", "trust", "-E", "UTF8"])
    }

    /// A copy that follows this one by streaming replication.
    pub fn standby(&self) -> Self {
        Self::made_by("pg_basebackup", &["-d", &self.url(), "-R", "--checkpoint=fast"])
    }

    fn made_by(program: &str, arguments: &[&str]) -> Self {
        let (folder, programs) = (TempDir::new().unwrap(), programs());
        let account = ordinary_account();
        let command = |program| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&folder).env_clear().args(["-D", "data"]);
            if let Some([uid, gid]) = account {
                std::os::unix::fs::chown(&folder, Some(uid), Some(gid)).unwrap();
                command.uid(uid).gid(gid);
            }
            command
        };
        output_of(command(program).args(arguments).arg("--no-sync"));
        let [port] = free_ports();
        let mut start = command("postgres");
        start.args(["-F", "-k", "", "-h", "127.0.0.1", "-p", &port.to_string()]);
        Self { port, server: serve(&mut start), start, programs, folder }
    }

    /// Writes files into its data folder, for it alone, and restarts it.
    pub fn restart_with(&mut self, files: &[(&str, &[u8])]) {
        self.stop();
        for (name, content) in files {
            let path = self.folder.path().join("data").join(name);
            fs::write(&path, content).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            if let Some([uid, gid]) = ordinary_account() {
                std::os::unix::fs::chown(&path, Some(uid), Some(gid)).unwrap();
            }
        }
        self.resume();
    }

    pub fn url(&self) -> String {
        format!("postgres://admin@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// The blocks that point the `postgresql` provider at it.
    pub fn provider(&self) -> String {
        format!(
            r#"terraform {{
                 required_providers {{
                   postgresql = {{ source = "cyrilgdn/postgresql" }}
                 }}
               }}
               provider "postgresql" {{
                 host     = "127.0.0.1"
                 port     = {}
                 username = "admin"
                 sslmode  = "disable"
               }}
            "#,
            self.port
        )
    }

    /// The same, for a stack whose `PGPORT` says which server it is.
    pub fn provider_without_port(&self) -> String {
        self.provider().replace(&format!("port     = {}", self.port), "")
    }

    pub fn sql(&self, statement: &str) -> String {
        output_of(self.client("psql").args(["-XAtc", statement]))
    }

    pub fn dump(&self) -> String {
        output_of(&mut self.client("pg_dump"))
    }

    pub fn stop(&mut self) {
        self.server.signal(Signal::INT);
        self.server.wait();
    }

    /// Stops it without a word to its clients, or a checkpoint.
    pub fn crash(&mut self) {
        self.server.signal(Signal::QUIT);
        self.server.wait();
    }

    /// Until the result is dropped, it answers nothing and closes no connection.
    pub fn freeze(&self) -> impl Drop + use<> {
        struct Frozen(Vec<u32>);
        impl Drop for Frozen {
            fn drop(&mut self) {
                self.0.iter().for_each(|id| send(*id, Signal::CONT));
            }
        }
        fn send(id: u32, signal: Signal) {
            // A session may have ended meanwhile.
            let _ = kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal);
        }
        self.server.signal(Signal::STOP);
        let mut ids = Vec::from_iter(self.server.descendants().into_iter().map(|(id, _)| id));
        ids.iter().for_each(|id| send(*id, Signal::STOP));
        ids.push(self.server.id());
        Frozen(ids)
    }

    pub fn resume(&mut self) {
        self.server = serve(&mut self.start);
    }

    pub fn log(&self) -> String {
        self.server.stderr()
    }

    /// Runs `statement` in a transaction that stays open until it is released.
    pub fn hold(&self, statement: &str) -> Process {
        let holding = format!("{statement}; SELECT pg_sleep(600)");
        let session = Process::start(self.client("psql").args(["-Xc", &holding]));
        eventually(|| self.sql(&format!("SELECT count(*) {SLEEPERS}")), |count| count == "1");
        session
    }

    pub fn release(&self, mut session: Process) {
        self.sql(&format!("SELECT pg_terminate_backend(pid) {SLEEPERS}"));
        session.wait();
    }

    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().args(["-d", &self.url()]);
        command
    }
}

fn serve(start: &mut Command) -> Process {
    let mut server = Process::start(start);
    // A standby goes on with "read-only connections".
    server.wait_for_text("ready to accept ");
    server
}

pub fn programs() -> PathBuf {
    let versions = ["/usr/lib/postgresql", "/usr/lib", "/usr", "/usr/libexec"]
        .into_iter()
        .flat_map(|parent| fs::read_dir(parent).into_iter().flatten().flatten())
        .flat_map(|entry| [entry.path().join("bin"), entry.path()]);
    let path = std::env::var_os("PATH").unwrap();
    let has_all = |folder: &PathBuf| {
        ["initdb", "postgres", "psql", "pg_dump"].iter().all(|name| folder.join(name).is_file())
    };
    std::env::split_paths(&path)
        .chain(versions)
        .find(has_all)
        .expect("PostgreSQL is not installed; run `make test`")
}
