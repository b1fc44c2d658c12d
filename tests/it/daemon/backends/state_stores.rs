//! The backends that need a cloud's emulator.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use super::azurite::Azurite;
use super::moto::{Moto, OWN_KEY};
use crate::daemon::support::{Process, Site, assert_mentions, data, eventually, free_ports};
use crate::daemon::watching::{Pipeline, life_cycle};

const LOCK_FILE: &str = "use_lockfile = true";
const TABLE: &str = "dynamodb_table = \"locks\"";

fn s3(more: &str) -> String {
    format!(
        "terraform {{\n backend \"s3\" {{\nbucket = \"states\"\nkey = \"a b/app\"\nregion = \"eu-west-1\"\nuse_path_style = true\n{more}\n}}\n}}\n"
    )
}

fn writes(log: &str) -> String {
    let is_write =
        |line: &&str| ["PUT /", "DELETE /", "POST /upload"].iter().any(|it| line.contains(it));
    let count = log.lines().filter(is_write).count();
    assert_ne!(count, 0, "the log does not show tofu's writes");
    count.to_string()
}

#[test]
fn a_stack_moves_in_from_s3_with_either_lock() {
    for lock in [LOCK_FILE, TABLE] {
        let site = Site::new();
        let moto = Moto::for_states(&site);
        let table = || {
            moto.call(
                OWN_KEY,
                "dynamodb",
                "DynamoDB_20120810.Scan",
                &json!({ "TableName": "locks" }),
            )
        };
        life_cycle(&Pipeline::new(&site, s3(lock), &moto.environment()), &|| {
            writes(&moto.process.stderr()) + &table().to_string()
        });
    }
}

#[test]
fn a_stack_moves_in_from_azure() {
    let site = Site::new();
    let azurite = Azurite::start(&site);
    let backend = "terraform {\n backend \"azurerm\" {\nstorage_account_name = \"acme\"\ncontainer_name = \"states\"\nkey = \"app\"\n}\n}\n";
    let environment = azurite.environment.each_ref().map(|(name, value)| (*name, &**value));
    life_cycle(&Pipeline::new(&site, backend.into(), &environment), &|| {
        writes(&azurite.process.stdout())
    });
}

/// The emulator ignores preconditions, so it cannot show that a lock keeps a second taker out.
#[test]
fn a_stack_moves_in_from_gcs() {
    let (site, [port]) = (Site::new(), free_ports());
    let flags = format!("start --host 127.0.0.1 --port {port} --in-memory --default-bucket states");
    let emulator = Process::start(site.command("gcp-storage-emulator").args(flags.split(' ')));
    eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok(), |it| *it);
    let backend = format!(
        "terraform {{\n backend \"gcs\" {{\nbucket = \"states\"\nprefix = \"app\"\nstorage_custom_endpoint = \"http://127.0.0.1:{port}/storage/v1/\"\n}}\n}}\n"
    );
    let pipeline = Pipeline::new(&site, backend, &[("GOOGLE_OAUTH_ACCESS_TOKEN", "any-token")]);
    life_cycle(&pipeline, &|| writes(&(emulator.stdout() + &emulator.stderr())));
}

#[test]
fn a_lock_that_a_crash_has_left_is_reclaimed_and_an_unchanged_state_is_not_downloaded() {
    let site = Site::new();
    let moto = Moto::for_states(&site);
    let role = format!(
        "assume_role = {{ role_arn = \"arn:aws:iam::123456789012:role/state\" }}\nendpoints = {{ sts = \"{}\" }}",
        moto.url
    );
    let pipeline =
        Pipeline::new(&site, s3(&format!("{LOCK_FILE}\n{TABLE}\n{role}")), &moto.environment());
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    let downloads = || {
        moto.process.stderr().lines().filter(|it| it.contains("GET /states/a%20b/app HTTP")).count()
    };
    let (before, mut daemon) = (downloads(), pipeline.serve(""));
    assert_eq!([(); 2].map(|()| pipeline.check(&daemon)), ["in_sync"; 2]);
    assert_eq!(downloads(), before + 1);
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");

    let slow = r#"resource "terraform_data" "slow" {
      provisioner "local-exec" { command = "test -e $SITE/out/began || { touch $SITE/out/began; sleep 600; }" }
    }"#;
    pipeline.push(&(data("a", "1") + slow));
    daemon.call("POST", "/stacks/app/reconcile");
    eventually(|| site.path("out/began").exists(), |it| *it);
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    assert_mentions(Process::refusal(&mut pipeline.tofu(&["plan"])), "Who:       aplomb");
    let daemon = site.serve();
    eventually(|| pipeline.check(&daemon), |it| it == "in_sync");
    pipeline.assert_plans_nothing();
}

#[test]
fn a_stack_that_does_not_inherit_credentials_does_not_read_with_them() {
    let site = Site::new();
    let moto = Moto::for_states(&site);
    let pipeline = Pipeline::new(
        &site,
        s3(&format!("endpoints = {{ s3 = \"{}\" }}", moto.url)),
        &moto.environment(),
    );
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    site.write(
        ".aws/credentials",
        "[default]\naws_access_key_id = test\naws_secret_access_key = test\n",
    );
    for (inherits, expected) in [(false, "blocked backend_unreadable"), (true, "in_sync")] {
        site.configure(&[(
            "app",
            &format!("inherit_env = {inherits}\nenv.AWS_EC2_METADATA_DISABLED = 'true'"),
        )]);
        let daemon = site.start(site.aplomb(&["serve"]).envs(moto.environment()));
        assert_eq!(pipeline.check(&daemon), expected);
        daemon.stop();
    }
}

#[test]
fn without_a_lock_a_correction_waits_since_tofu_may_be_applying() {
    let site = Site::new();
    let moto = Moto::for_states(&site);
    let pipeline = Pipeline::new(&site, s3(""), &moto.environment());
    pipeline.push(&pipeline.file("1"));
    pipeline.apply();
    let daemon = pipeline.serve("");
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
    site.write("out/app", "emergency");
    assert_eq!(pipeline.check(&daemon), "awaiting_approval backend_lacks_lock");
    assert_eq!(pipeline.content(), "emergency");
}
