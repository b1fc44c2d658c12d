//! PgBouncer between the daemon and its database.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::support::{Cluster, Postgres, Process, assert_mentions, data, eventually, free_ports};

struct PgBouncer {
    url: String,
    _process: Process,
    _folder: TempDir,
}

impl PgBouncer {
    /// With its defaults, but for `settings`.
    fn start(database: &Postgres, settings: &str) -> Self {
        let (folder, [port]) = (TempDir::new().unwrap(), free_ports());
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_file = users\n{settings}\n",
            database.port
        );
        fs::write(folder.path().join("config"), config).unwrap();
        fs::write(folder.path().join("users"), "\"admin\" \"word\"\n").unwrap();
        let mut command = Command::new("pgbouncer");
        if rustix::process::geteuid().is_root() {
            command.args(["-u", "nobody"]);
        }
        let mut process = Process::start(command.arg("config").current_dir(&folder));
        process.wait_for_text("process up");
        let url = format!("postgres://admin:word@127.0.0.1:{port}/postgres");
        Self { url, _process: process, _folder: folder }
    }
}

#[test]
fn session_mode_works_and_the_other_modes_are_refused_by_name() {
    let cluster = Cluster::new(&[("app", "apply = 'auto'")]);
    let commit = cluster.site.push(&[("app", &data("a", "1"))]);
    let through = |pooler: &PgBouncer| {
        let mut command = cluster.command("a");
        command.env("APLOMB_DATABASE_URL", &pooler.url);
        command
    };
    for settings in [
        "pool_mode = transaction",
        "pool_mode = statement",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 4",
    ] {
        let pooler = PgBouncer::start(&cluster.database, settings);
        for _ in 0..2 {
            let refusal = Process::refusal(&mut through(&pooler));
            assert_mentions(refusal, "pooler in transaction or statement mode");
        }
    }

    let pooler = PgBouncer::start(&cluster.database, "");
    let mut daemon = cluster.site.start(&mut through(&pooler));
    daemon.token = "given".into();
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 1);
    let present = || cluster.count("replicas WHERE is_present(holder)");
    eventually(present, |count| *count == 1);
    drop(daemon);
    eventually(present, |count| *count == 0);
}
