//! Small file systems, in a mount namespace that only the daemon is in.

use std::fs;

use super::support::{KEY, Postgres, Site, assert_mentions, data, eventually};

const MOUNT: &str = r#"
    for folder in mirrors stacks cache; do
        mkdir -p data/$folder
        mount -t tmpfs -o size=2m tmpfs data/$folder
    done
    echo $$ >pid
    exec "$0" serve"#;

#[test]
fn a_full_disk_is_named_and_heals_once_there_is_room() {
    let (site, library, postgres) = (Site::new(), Site::new(), Postgres::start());
    let push = |round: &str| {
        let version = library.push(&[("lib", &data("it", &format!("{round:?}")))]);
        let source =
            format!("git::file://{}//lib?ref={version}", library.path("origin.git").display());
        site.push(&[("app", &format!("module \"lib\" {{\n  source = \"{source}\"\n}}\n"))])
    };
    let first = push("first");
    site.configure(&[("app", "apply = 'auto'")]);
    let mut command = site.command("unshare");
    command.args(["-rm", "sh", "-ec", MOUNT, env!("CARGO_BIN_EXE_aplomb")]);
    command.env("APLOMB_ENCRYPTION_KEY", KEY);
    let daemon = site.start(command.env("APLOMB_DATABASE_URL", postgres.url()));
    daemon.reaches("app", &first, "in_sync");

    for folder in ["mirrors", "stacks", "cache"] {
        let filler = format!("/proc/{}/cwd/data/{folder}/filler", site.read("pid").trim());
        fs::write(&filler, vec![1; 3 << 20]).unwrap_err();
        let commit = push(folder);
        let stack = eventually(|| daemon.check("app"), |stack| stack["status"] == "failed");
        assert_mentions(stack["reason"].clone(), "No space left on device");

        fs::remove_file(filler).unwrap();
        daemon.check("app");
        assert_eq!(daemon.reaches("app", &commit, "in_sync")["applied_commit"], commit);
    }
}
