//! A streaming standby of the database is promoted.

use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;
use std::time::Duration;

use super::support::{Cluster, Daemon, Postgres, Process, Site, assert_mentions, data, eventually};

const OURS: &str = "pg_stat_activity WHERE application_name = 'aplomb'";

/// A daemon on `url` that has applied a commit, which `standby` knows of.
fn in_sync(cluster: &Cluster, standby: &Postgres, url: &str) -> Daemon {
    let commit = cluster.site.push(&[("app", &data("a", "1"))]);
    let mut daemon = cluster.site.start(cluster.command("a").env("APLOMB_DATABASE_URL", url));
    daemon.token = "given".into();
    daemon.reaches("app", &commit, "in_sync");
    let written = cluster.database.sql("SELECT pg_current_wal_lsn()");
    let has_all = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    eventually(|| standby.sql(&has_all), |answer| answer == "t");
    daemon
}

fn becomes(daemon: &Daemon, readiness: u16) {
    eventually(|| daemon.send("GET", "/readyz", None, "").status, |status| *status == readiness);
}

/// Its pool, its presence and its listener are all on `primary`.
fn works_on(primary: &Postgres, daemon: &Daemon, site: &Site) {
    becomes(daemon, 200);
    let commit = site.push(&[("app", &(data("a", "1") + &data("b", "2")))]);
    eventually(|| daemon.call("POST", "/stacks/app/reconcile").status, |status| *status == 202);
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 2);
    assert_eq!(daemon.last_run("app")["summary"]["add"], 1);
    assert_eq!(primary.sql("SELECT applied_commit FROM stacks"), commit);
    eventually(|| primary.sql("SELECT is_present(holder) FROM replicas"), |answer| answer == "t");

    let config = ureq::Agent::config_builder().proxy(None);
    let agent = ureq::Agent::from(config.timeout_global(Some(Duration::from_secs(3))).build());
    let hears = || {
        let request = agent.get(format!("{}/api/v1/events", daemon.url));
        let stream = request.header("Authorization", "Bearer given").call().ok()?;
        primary.sql(r#"NOTIFY aplomb_events, '{"event": "drift", "stack": "heard"}'"#);
        let lines = BufReader::new(stream.into_body().into_reader()).lines();
        lines.map_while(Result::ok).find(|line| line.contains("heard"))
    };
    eventually(hears, Option::is_some);
}

/// A port whose new connections go to `target`, as with a DNS name that is moved.
fn forward_to(target: Arc<AtomicU16>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", target.load(Ordering::SeqCst)));
            let Ok(server) = server else { continue };
            for ends in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    port
}

#[test]
fn every_connection_leaves_a_server_that_has_become_read_only() {
    let cluster = Cluster::new(&[("app", "apply = 'auto'")]);
    let (old, new) = (&cluster.database, cluster.database.standby());
    let target = Arc::new(AtomicU16::new(old.port));
    let url = format!("postgres://admin@127.0.0.1:{}/postgres", forward_to(Arc::clone(&target)));
    let mut daemon = in_sync(&cluster, &new, &url);

    // No connection ends by this.
    old.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    old.sql("SELECT pg_reload_conf()");
    becomes(&daemon, 503);
    daemon.process.wait_for_text("cannot execute UPDATE in a read-only transaction");
    daemon.process.wait_for_text("it takes no writes");
    assert_eq!(daemon.get("/stacks/app")["resources"], 1);
    assert_mentions(Process::refusal(&mut cluster.command("b")), "it takes no writes");

    assert_eq!(new.sql("SELECT pg_promote()"), "t");
    target.store(new.port, Ordering::SeqCst);
    eventually(|| cluster.count(OURS), |count| *count == 0);
    works_on(&new, &daemon, &cluster.site);
}

#[test]
fn of_several_hosts_the_one_that_takes_writes_is_used() {
    let mut cluster = Cluster::new(&[("app", "apply = 'auto'")]);
    let new = cluster.database.standby();
    let url = format!(
        "postgres://admin@127.0.0.1:{},127.0.0.1:{}/postgres?target_session_attrs=read-write",
        new.port, cluster.database.port
    );
    let mut daemon = in_sync(&cluster, &new, &url);

    cluster.database.crash();
    daemon.process.wait_for_text("or is set to read-only; host 2: Connection refused");
    becomes(&daemon, 503);
    assert_eq!(new.sql("SELECT pg_promote()"), "t");
    works_on(&new, &daemon, &cluster.site);
}

#[test]
fn a_host_that_falls_silent_is_left_for_the_next() {
    let cluster = Cluster::new(&[("app", "apply = 'auto'")]);
    let new = cluster.database.standby();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", cluster.database.port, new.port);
    let daemon = in_sync(&cluster, &new, &format!("postgres://admin@{hosts}/postgres"));

    let _frozen = cluster.database.freeze();
    becomes(&daemon, 503);
    assert_eq!(new.sql("SELECT pg_promote()"), "t");
    works_on(&new, &daemon, &cluster.site);
}
