use serde_json::json;
use sha2::{Digest, Sha256};

use super::support::{World, call, module, tar_gz, zip};
use crate::daemon::support::{assert_mentions, hex};
use crate::registry::Answer;

fn sha256(bytes: &[u8]) -> String {
    hex(Sha256::digest(bytes))
}

#[test]
fn archives_and_pages_give_what_opentofu_gets() {
    let world = World::new();
    let server = &world.server;
    let flat = zip(&[("main.tf", &module("zip"))]);
    server.serve("/flat.zip", Answer::ok(flat.clone()));
    server.serve("/nameless", Answer::ok(flat.clone()));
    let wrapped = [("top-1/main.tf", &*module("top")), ("top-1/sub/main.tf", &module("sub"))];
    server.serve("/wrapped.tgz", Answer::ok(tar_gz(&wrapped)));
    server
        .serve("/header", Answer::status(204).header("X-Terraform-Get", &server.url("/flat.zip")));
    let tag =
        format!("<meta name=\"terraform-get\" content=\"{}\">", server.url("/wrapped.tgz//*"));
    server.serve("/meta", Answer::ok(format!("<html><head>{tag}</head></html>")));

    let table = [
        ("/flat.zip", "zip in .terraform/modules/m0"),
        ("/nameless?archive=zip", "zip in .terraform/modules/m1"),
        (&format!("/flat.zip?checksum=sha256:{}", sha256(&flat)), "zip in .terraform/modules/m2"),
        ("/wrapped.tgz//*", "top in .terraform/modules/m3/top-1"),
        ("/wrapped.tgz//top-*/sub", "sub in .terraform/modules/m4/top-1/sub"),
        ("/header", "zip in .terraform/modules/m5"),
        ("/meta//sub", "sub in .terraform/modules/m6/sub"),
    ];
    let calls =
        table.iter().enumerate().map(|(at, row)| call(&format!("m{at}"), &server.url(row.0), ""));
    let outputs = world.both_apply(&calls.collect::<String>());
    for (at, (path, expected)) in table.iter().enumerate() {
        assert_eq!(outputs[format!("m{at}")], json!(expected), "{path}");
    }
}

#[test]
fn a_bad_archive_is_refused_and_writes_nothing_outside() {
    let world = World::new();
    let (escaped, site) = (world.site.path("escaped"), world.site.path(""));
    let (absolute, link) = (escaped.to_str().unwrap(), format!("->{}", site.display()));
    let climbing = "../../../../../../escaped";
    let two = zip(&[("a/main.tf", ""), ("b/main.tf", "")]);
    let wrong = format!("two.zip?checksum={}", sha256(b"other"));
    for (name, bytes, expected) in [
        ("up.zip", zip(&[(climbing, "x")]), "leads out of its folder"),
        ("up.tgz", tar_gz(&[(climbing, "x")]), "leads out of its folder"),
        ("absolute.tgz", tar_gz(&[(absolute, "x")]), "leads out of its folder"),
        ("link.tgz", tar_gz(&[("out", &link), ("out/escaped", "x")]), "leads out of its folder"),
        ("text.zip", b"no archive".to_vec(), "cannot unpack"),
        ("two.zip//*", two.clone(), "must match one folder of the package, but matches 2"),
        (&wrong, two.clone(), &format!("checksum is {}", sha256(&two))),
        ("page", b"<html></html>".to_vec(), "does not say where the package is"),
    ] {
        world
            .server
            .serve(&format!("/{}", name.split(['/', '?']).next().unwrap()), Answer::ok(bytes));
        let source = world.server.url(&format!("/{name}"));
        assert_mentions(world.refusal(&call("m", &source, ""), ""), expected);
        assert!(!escaped.exists(), "{name}");
    }
    world.server.serve("/loop", Answer::status(204).header("X-Terraform-Get", "./loop"));
    assert_mentions(
        world.refusal(&call("m", &world.server.url("/loop"), ""), ""),
        "from page to page",
    );
}

#[test]
fn credentials_in_a_source_reach_no_message_and_no_file() {
    let world = World::new();
    let host = world.server.host();
    world.server.serve("/m.zip", Answer::ok(zip(&[("main.tf", &module("zip"))])));
    for source in [
        format!("https://me:hunter2@{host}/absent.zip"),
        format!("https://{host}/absent.zip?signature=hunter2"),
        format!("https://me:hunter2@{host}/m.zip//absent"),
        format!("https://me:hunter2/x@{host}/m.zip"),
        format!("git::https://hunter2@{host}/absent.git?ref=v1"),
        format!("git::ssh://git@{host}/r?sshkey=hunter2"),
        format!("s3::https://{host}/m.zip?aws_access_key_secret=hunter2"),
        format!("hunter2@{host}/m"),
    ] {
        let said = world.refusal(&format!("module \"m\" {{ source = \"{source}\" }}"), "");
        assert!(said.contains("main.tf:1") && !said.contains("hunter2"), "{said}");
    }
    let source = format!("https://me:hunter2@{host}/m.zip?signature=hunter2");
    world.site.write("refused/main.tf", &call("m", &source, ""));
    assert_eq!(world.apply("refused", "")["m"], "zip in .terraform/modules/m");
    let found = world.site.command("grep").args(["-rl", "hunter2", "."]).output().unwrap();
    assert_eq!(String::from_utf8(found.stdout).unwrap(), "./refused/main.tf\n");
}
