use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Instant;

use rustix::process::{Pid, Signal, getpgid, kill_process, test_kill_process};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::*;

/// A data folder below a parent that only its owner may enter.
fn data_dir(name: &str) -> (TempDir, DataDir) {
    let scratch =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir().unwrap();
    let data_dir = DataDir::open(&scratch.path().join(name)).unwrap();
    (scratch, data_dir)
}

fn cluster_file(data_dir: &DataDir, name: &str) -> PathBuf {
    data_dir.path().join("postgres/cluster").join(name)
}

fn server_pid(data_dir: &DataDir) -> Pid {
    let text = fs::read_to_string(cluster_file(data_dir, "data/postmaster.pid")).unwrap();
    Pid::from_raw(text.lines().next().unwrap().parse().unwrap()).unwrap()
}

async fn query(
    postgres: &PrivatePostgres,
    sql: &'static str,
) -> Result<Option<String>, sqlx::Error> {
    let mut connection = PgConnection::connect_with(&postgres.connect_options()).await?;
    sqlx::query_scalar(sql).fetch_optional(&mut connection).await
}

#[tokio::test]
async fn data_lasts_through_a_killed_server_and_a_clean_stop() {
    let (_scratch, data_dir) = data_dir("my data");
    let postgres = PrivatePostgres::start(&data_dir).await.unwrap();
    query(&postgres, "CREATE TABLE notes AS SELECT 'kept'::text AS note").await.unwrap();

    let killed = server_pid(&data_dir);
    kill_process(killed, Signal::KILL).unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    while query(&postgres, "SELECT note FROM notes").await.is_err()
        || server_pid(&data_dir) == killed
    {
        assert!(Instant::now() < deadline, "the server did not come back");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let restarted = server_pid(&data_dir);
    let _open_session = PgConnection::connect_with(&postgres.connect_options()).await.unwrap();
    postgres.stop().await;
    assert!(test_kill_process(restarted).is_err());
    assert!(!cluster_file(&data_dir, "data/postmaster.pid").exists());

    let postgres = PrivatePostgres::start(&data_dir).await.unwrap();
    assert_eq!(query(&postgres, "SELECT note FROM notes").await.unwrap().unwrap(), "kept");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_server_in_a_deep_folder_is_private_and_unprivileged() {
    let (scratch, data_dir) = data_dir(&"deep/".repeat(40));
    let postgres = PrivatePostgres::start(&data_dir).await.unwrap();
    assert_eq!(query(&postgres, "SHOW listen_addresses").await.unwrap().unwrap(), "");
    for path in [
        scratch.path().to_owned(),
        cluster_file(&data_dir, ".."),
        cluster_file(&data_dir, cluster::SOCKET),
    ] {
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o077, 0, "{path:?}");
    }

    let pid = server_pid(&data_dir);
    assert_eq!(getpgid(Some(pid)).unwrap(), pid);
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(
        status.contains("CapEff:\t0000000000000000") && !status.contains("Uid:\t0\t"),
        "{status}"
    );
    // Cargo gives this process many such variables.
    assert!(
        !String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/environ")).unwrap())
            .contains("CARGO")
    );
}

#[tokio::test]
async fn what_a_killed_daemon_left_does_not_block_the_next() {
    let (_scratch, data_dir) = data_dir("data");
    fs::create_dir_all(cluster_file(&data_dir, "draft/half-made")).unwrap();
    let cluster = Cluster::open(&data_dir).unwrap();

    let mut orphan = Server::start(&cluster).unwrap();
    let pid_file = cluster_file(&data_dir, "data/postmaster.pid");
    let postgres = PrivatePostgres::start(&data_dir).await.unwrap();
    assert!(orphan.exit_status().unwrap().success());
    postgres.stop().await;

    // After a reboot, the old pid may belong to a stranger.
    let mut stranger = account::Account::choose(&cluster.path())
        .unwrap()
        .command("sleep".as_ref())
        .arg("120")
        .spawn()
        .unwrap();
    fs::write(pid_file, format!("{}\n", stranger.id())).unwrap();
    fs::write(cluster.lock_path(), stranger.id().to_string()).unwrap();
    let started = PrivatePostgres::start(&data_dir).await;
    let was_left_alone = stranger.try_wait().unwrap().is_none();
    stranger.kill().unwrap();
    stranger.wait().unwrap();
    assert!(was_left_alone);
    assert_eq!(query(&started.unwrap(), "SELECT 'up'").await.unwrap().unwrap(), "up");
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_ends_with_the_thread_that_supervises_it() {
    let (_scratch, data_dir) = data_dir("data");
    let cluster = Cluster::open(&data_dir).unwrap();
    let mut server =
        thread::scope(|scope| scope.spawn(|| Server::start(&cluster).unwrap()).join().unwrap());
    let deadline = Instant::now() + Duration::from_secs(120);
    while server.exit_status().is_none() {
        assert!(Instant::now() < deadline, "the server outlived its supervisor");
        thread::sleep(Duration::from_millis(20));
    }
}

#[tokio::test]
async fn a_database_that_cannot_start_says_why_and_is_not_replaced() {
    let (_scratch, data_dir) = data_dir("data");
    Cluster::open(&data_dir).unwrap();
    let start_error = async || PrivatePostgres::start(&data_dir).await.err().unwrap().to_string();

    fs::write(cluster_file(&data_dir, "data/postgresql.conf"), "no_such_setting = 1").unwrap();
    let error = start_error().await;
    assert!(error.contains("no_such_setting"), "{error}");
    fs::write(cluster_file(&data_dir, "data/PG_VERSION"), "7\n").unwrap();
    let error = start_error().await;
    assert!(error.contains("needs PostgreSQL 7"), "{error}");
    fs::remove_file(cluster_file(&data_dir, "data/PG_VERSION")).unwrap();
    let error = start_error().await;
    assert!(error.contains("PG_VERSION"), "{error}");
}
