//! Installing a real provider from a registry on loopback, and from mirrors.

mod bench;
mod faults;

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::json;

use super::workshop::terminal;
use crate::registry::{Answer, Publisher, Server};
use bench::{Bench, LOCK_FILE, requirement};

const PROGRAM: &str = "terraform-provider-null";
const MISMATCH: &str = "has none of the hashes in the lock file";

fn without_lines(text: &str, part: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.contains(part)).collect()
}

#[test]
fn opentofu_accepts_the_registry_and_its_lock_file_is_honoured() {
    let bench = Bench::new();
    let Bench { shop, server, publisher, .. } = &bench;
    let locked = publisher.publish(server, "1.0.0", "");
    assert!(bench.tofu("init -no-color").contains("v1.0.0 (signed, key ID"));
    let lock = shop.read(LOCK_FILE);
    publisher.publish(server, "2.0.0", "");
    publisher.list(server, &["1.0.0", "2.0.0"]);
    server.requests();

    // Each kind of hash is enough alone, and a locked version in the cache needs no network.
    bench.run("apply --auto-approve --upgrade-providers").prints(&["null_resource.a"]);
    assert_eq!((bench.downloads(), shop.read(LOCK_FILE)), (vec![locked.file_name], lock.clone()));
    assert!(bench.tofu("plan -no-color").contains("No changes"));
    for other in ["\"zh:", "\"h1:"] {
        shop.write(LOCK_FILE, &without_lines(&lock, other));
        bench.run("validate").prints(&["valid"]);
    }
    assert_eq!(server.requests().len(), 0);

    // Another build of the version is refused though it is signed, and is fetched only once.
    bench.clear_cache();
    shop.write(LOCK_FILE, &lock);
    publisher.publish(server, "1.0.0", "rebuilt");
    for _ in 0..2 {
        bench.run("plan").refuses(&[MISMATCH, ".terraform.lock.hcl:"]);
    }
    assert_eq!(bench.downloads().len(), 1);
}

#[test]
fn terraforms_lock_file_leads_to_opentofus_registry_for_the_locked_version() {
    let bench = Bench::new();
    let Bench { shop, server, publisher, .. } = &bench;
    shop.write("cli.tfrc", &bench.standing_in_for("registry.terraform.io"));
    let release = publisher.publish(server, "1.0.0", "");
    bench.require("registry.terraform.io/acme/null", ">= 1.0");
    bench.tofu("init");
    let lock = shop.read(LOCK_FILE);
    publisher.list(server, &["1.0.0", "2.0.0"]);
    server.requests();

    // Now the lock file is what Terraform writes for a source without a host.
    shop.write("cli.tfrc", &bench.standing_in_for("registry.opentofu.org"));
    bench.require("acme/null", ">= 1.0");
    assert_eq!(bench.plans().stderr, "");
    assert_eq!(bench.downloads(), [&*release.file_name]);
    bench.clear_cache();
    publisher.publish(server, "1.0.0", "rebuilt");
    bench.run("plan").refuses(&["acme/null 1.0.0", MISMATCH]);

    // HashiCorp's providers are rebuilt for that registry, so only their version holds.
    let download = release.download_path.replace("acme", "hashicorp");
    server.serve(&download, server.served(&release.download_path));
    let versions = Publisher::VERSIONS_PATH;
    publisher.list(server, &["1.0.0", "2.0.0"]);
    server.serve(&versions.replace("acme", "hashicorp"), server.served(versions));
    shop.write(LOCK_FILE, &lock.replace("acme", "hashicorp"));
    bench.require("hashicorp/null", ">= 1.0");
    server.requests();
    assert!(bench.plans().stderr.contains("only its version is kept"));
    assert_eq!(bench.downloads(), [&*release.file_name]);
    assert_eq!(bench.plans().stderr, "");
    shop.write(LOCK_FILE, &lock.replace("acme", "hashicorp").replace("\"1.0.0", "\"1.5.0"));
    bench.run("plan").refuses(&["locked at 1.5.0", "searched: the registry registry.opentofu.org"]);
    shop.write(LOCK_FILE, &lock.replace("acme", "hashicorp"));
    assert!(bench.tofu("init -no-color").contains("Installed hashicorp/null v1.0.0"));
    assert_eq!(server.tunnels(), [""; 0]);
}

#[test]
fn terraforms_address_is_asked_for_only_where_a_setting_leads_there() {
    let (bench, ours) = (Bench::new(), Server::start());
    let Bench { shop, server, publisher, .. } = &bench;
    let theirs = bench.standing_in_for("registry.terraform.io");
    shop.write("cli.tfrc", &theirs);
    let release = publisher.publish(server, "1.0.0", "");
    bench.require("registry.terraform.io/acme/null", ">= 1.0");
    bench.tofu("init");
    bench.require("acme/null", ">= 1.0");
    let to_ours =
        bench.standing_in_for("registry.opentofu.org").replace(&server.host(), &ours.host());
    shop.write("cli.tfrc", &(theirs + &to_ours));
    bench.plans();

    let base = "/mirror/registry.terraform.io/acme/null/1.0.0.json";
    let archives = json!({"archives": {&publisher.platform: {"url": release.zip_path}}});
    server.serve(base, Answer::json(archives));
    let url = server.url("/mirror/");
    let mirror = format!("network_mirror {{\nurl = \"{url}\"\ntrust_all_hashes = true\n}}\n");
    let install_by = |methods: &str| {
        bench.install_by(methods);
        shop.write(
            "cli.tfrc",
            &(shop.read("cli.tfrc") + &bench.standing_in_for("registry.opentofu.org")),
        );
        bench.clear_cache();
        server.requests();
        bench.plans();
        server.requests().iter().any(|request| request.path == release.download_path)
    };
    assert!(!install_by(&format!("{mirror}direct {{}}")));
    assert_eq!(ours.requests().len(), 0);

    // A refusal of Terraform's address does not end the search.
    server.serve(base, Answer::status(403));
    assert!(install_by(&format!("{mirror}direct {{ include = [\"*/*/*\"] }}")));
    assert_eq!(server.tunnels(), [""; 0]);
    assert!(install_by("direct { include = [\"registry.terraform.io/*/*\", \"acme/*\"] }"));
    assert!(server.tunnels().contains(&"registry.terraform.io:443".to_owned()));
}

#[test]
fn the_newest_version_that_all_modules_allow_is_kept_until_an_upgrade() {
    let bench = Bench::new();
    let Bench { shop, server, publisher, source } = &bench;
    shop.write("call.tf", "module \"child\" { source = \"./child\" }");
    shop.write("child/main.tf", &requirement(source, "< 2.0"));
    let first = publisher.publish(server, "1.9.0", "");
    publisher.list(server, &["0.9.0", "2.0.0", "1.9.0", "1.2.0", "1.99.0-beta"]);
    assert_eq!(bench.plans().stderr, "");
    assert_eq!(bench.downloads(), [first.file_name]);

    let second = publisher.publish(server, "1.10.0", "");
    bench.plans();
    assert_eq!(server.requests().len(), 0);
    bench.run("validate --upgrade-providers").prints(&["valid"]);
    assert_eq!(bench.downloads(), [second.file_name]);

    shop.write("child/main.tf", &requirement(source, "> 5.0"));
    bench.run("plan").refuses(&["(>= 1.0, > 5.0)", "newest versions found: 1.10.0"]);
}

#[test]
fn a_token_goes_to_the_registry_but_not_with_its_files_and_a_proxy_is_used() {
    let bench = Bench::new();
    let Bench { server, publisher, .. } = &bench;
    publisher.publish(server, "1.0.0", "");
    server.require_token("/v1/", "hush");
    // Only the proxy knows this name.
    bench.require("registry.test/acme/null", "1.0.0");
    bench.run("plan").refuses(&["401 Unauthorized", "give a token for registry.test"]);
    let wrong = bench.start("plan", &[("TF_TOKEN_registry_test", "hushed")]).end();
    assert!(!wrong.refuses(&["check the token for registry.test"]).stderr.contains("hush"));
    server.requests();

    bench.start("plan", &[("TF_TOKEN_registry_test", "hush")]).end().prints(&["1 to add"]);
    let requests = server.requests();
    assert!(requests.iter().any(|request| request.path.ends_with(".zip")));
    for request in requests {
        assert_eq!(request.token.is_none(), request.path.starts_with("/files/"), "{request:?}");
    }
    assert!(server.tunnels().contains(&"registry.test:443".to_owned()));
}

#[test]
fn processes_that_share_a_cache_download_once_and_repair_it() {
    let bench = Bench::new();
    bench.publisher.publish(&bench.server, "1.0.0", "");
    let all_at_once = || {
        for running in [(); 4].map(|()| bench.start("validate", &[])) {
            running.end().prints(&["valid"]);
        }
        bench.downloads().len()
    };
    assert_eq!(all_at_once(), 1);
    let [program] = &bench.cached(PROGRAM)[..] else { panic!("not exactly one program") };
    fs::write(program, "damaged").unwrap();
    assert_eq!(all_at_once(), 1);
    fs::write(&bench.cached("hashes.json")[0], "[").unwrap();
    assert_eq!(all_at_once(), 1);
    assert_eq!(all_at_once(), 0);
}

#[test]
fn a_mirror_that_opentofu_made_serves_packed_and_over_the_network() {
    let bench = Bench::new();
    let Bench { shop, server, publisher, .. } = &bench;
    let release = publisher.publish(server, "1.0.0", "");
    bench.require("registry.test/acme/null", ">= 1.0");
    bench.tofu("providers mirror packed");
    bench.tofu("init");
    server.requests();

    bench.install_by("filesystem_mirror { path = \"packed\" }");
    bench.plans();
    assert_eq!(server.requests().len(), 0);

    let base = "registry.test/acme/null";
    for name in ["index.json", "1.0.0.json", &release.file_name] {
        let content = fs::read(shop.path(&format!("packed/{base}/{name}"))).unwrap();
        server.serve(&format!("/mirror/{base}/{name}"), Answer::ok(content));
    }
    server.require_token(&format!("/mirror/{base}/1.0.0.json"), "hush");
    let credentials = format!("credentials \"{}\" {{ token = \"hush\" }}\n", server.host());
    bench.install_by(&format!("network_mirror {{ url = \"{}\" }}", server.url("/mirror/")));
    shop.write("cli.tfrc", &(shop.read("cli.tfrc") + &credentials));
    shop.remove(LOCK_FILE);
    bench.clear_cache();
    bench.plans();
    assert!(server.requests().iter().all(|request| request.path.starts_with("/mirror/")));

    bench.clear_cache();
    let archive = json!({"url": release.file_name, "hashes": ["h1:another"]});
    let archives = json!({"archives": {&publisher.platform: archive}});
    server.serve(&format!("/mirror/{base}/1.0.0.json"), Answer::json(archives));
    bench.run("plan").refuses(&["but h1:another was published"]);
    assert_eq!(bench.cached(PROGRAM).len(), 0);
}

#[test]
fn a_mirror_that_aplomb_made_serves_opentofu_and_needs_no_home() {
    let bench = Bench::new();
    let Bench { shop, server, publisher, .. } = &bench;
    let source = "registry.test/acme/null";
    publisher.publish(server, "1.0.0", "");
    bench.require(source, ">= 1.0");
    let without_home =
        || shop.start_with("plan", |plan| bench.confine(plan).env_remove("HOME")).end();
    without_home().refuses(&["set XDG_CACHE_HOME or HOME"]);
    for _ in 0..2 {
        let mirror = bench.run(&format!("providers mirror terraform.d/plugins {source}@1.0.0"));
        mirror.prints(&["terraform.d/plugins/registry.test/acme/null/1.0.0/"]);
    }
    bench.run(&format!("providers mirror elsewhere {source}@7")).refuses(&["found no package"]);
    server.requests();

    bench.tofu("init");
    without_home().prints(&["1 to add"]);
    // A file in the way stands for a home that cannot be written, which root could write.
    let blocked = bench.start("plan", &[("HOME", shop.path("main.tf").to_str().unwrap())]);
    blocked.end().prints(&["1 to add"]);
    bench.plans();
    let package = format!("terraform.d/plugins/{source}/1.0.0/{}", publisher.platform);
    shop.write(&format!("{package}/docs/NOTICE"), "edited");
    bench.run("plan").refuses(&[MISMATCH]);
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_terminal_shows_how_far_a_download_is() {
    let bench = Bench::new();
    let total = bench.publisher.publish(&bench.server, "1.0.0", "").zip.len() >> 20;
    let (screen, terminal) = terminal();
    let running =
        bench.shop.start_with("validate", |command| bench.confine(command).stderr(terminal));
    let line = BufReader::new(&screen).lines().next().unwrap().unwrap();
    let package = format!("{} 1.0.0", bench.source);
    assert!(line.contains(&format!("Downloading {package}: 1/{total} MiB")), "{line}");
    assert!(line.ends_with(&format!("Downloaded {package}")), "{line}");
    running.end().prints(&["valid"]);
}
