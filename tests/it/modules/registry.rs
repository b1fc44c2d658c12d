use std::process::Stdio;

use serde_json::json;

use super::support::{World, call, module, tar_gz};
use crate::daemon::support::{assert_mentions, output_of};
use crate::registry::Answer;

const VPC: &str = "registry.test/acme/vpc/any";

#[test]
fn versions_are_chosen_as_opentofu_chooses_them() {
    let world = World::new();
    world.publish("vpc", &["1.0.0", "1.10.0", "v1.2.1", "1.2.0", "2.0.0", "2.1.0-rc1", "nonsense"]);
    let table = [
        ("", "2.0.0"),
        ("1.0", "1.0.0"),
        ("~> 1.0", "1.10.0"),
        ("~> 1.2.0", "1.2.1"),
        ("~> 1", "2.0.0"),
        (">= 1.0, < 2, != 1.10.0", "1.2.1"),
        (">= 1.0.0-rc1", "2.0.0"),
        ("2.1.0-rc1", "2.1.0-rc1"),
    ];
    let calls = table.iter().enumerate().map(|(at, row)| call(&format!("m{at}"), VPC, row.0));
    let outputs = world.both_apply(&calls.collect::<String>());
    for (at, (constraint, version)) in table.iter().enumerate() {
        let expected = format!("{version} in .terraform/modules/m{at}");
        assert_eq!(outputs[format!("m{at}")], expected, "{constraint}");
    }
}

#[test]
fn locations_subdirectories_and_nested_calls_give_opentofus_paths() {
    let world = World::new();
    world.publish("vpc", &["1.0.0"]);
    world.publish("app", &["1.0.0", "2.0.0"]);
    let outer =
        "module \"near\" { source = \"../near\" }\noutput \"it\" { value = module.near.both }";
    let near = module("near")
        + &call("far", VPC, "1.0.0")
        + "output \"both\" { value = [module.far.it, path.module, file(\"${path.module}/note\")] }";
    let files =
        [("top/outer/main.tf", outer), ("top/near/main.tf", &near), ("top/near/note", "hi")];
    world.server.serve("/files/app.tar.gz", Answer::ok(tar_gz(&files)));
    let header = |location: &str| Answer::status(204).header("X-Terraform-Get", location);
    world.locate("app", "1.0.0", header("../../../../../../files/app.tar.gz//top"));
    world.commit("repository", &[("main.tf", &module("git"))]);
    let repository = world.site.path("repository");
    world.locate("app", "2.0.0", header(&format!("git::file://{}?ref=main", repository.display())));

    let text = call("a", "registry.test/acme/app/any//outer", "1.0.0")
        + &call("b", &format!("{}/acme/app/any", world.server.host()), "${local.version}")
        + "locals { version = \"2.0.0\" }\n"
        + &format!("module \"c\" {{\nsource = \"{VPC}\"\nversion = null\ncount = 2\n}}");
    let a = ["1.0.0 in .terraform/modules/a.near.far", ".terraform/modules/a/top/near", "hi"];
    assert_eq!(world.both_apply(&text), json!({ "a": a, "b": "git in .terraform/modules/b" }));
}

#[test]
fn a_folder_keeps_its_version_until_asked_and_opentofu_can_go_on_in_it() {
    let world = World::new();
    world.publish("vpc", &["1.0.0"]);
    world.site.write("root/main.tf", &call("m", VPC, "~> 1.0"));
    output_of(&mut world.tofu("root", "init"));
    world.publish("vpc", &["1.0.0", "1.1.0"]);
    assert_eq!(world.apply("root", "")["m"], "1.0.0 in .terraform/modules/m");
    world.server.requests();
    world.apply("root", "");
    assert!(world.server.requests().is_empty());

    assert_eq!(world.apply("root", "--upgrade-modules")["m"], "1.1.0 in .terraform/modules/m");
    world.site.write("root/main.tf", &call("m", VPC, "1.1.0"));
    output_of(&mut world.tofu("root", "plan -detailed-exitcode"));

    world.site.write("root/main.tf", &call("m", VPC, "1.0.0"));
    output_of(&mut world.tofu("root", "init"));
    world.site.write("root/main.tf", &call("m", VPC, "1.1.0"));
    output_of(&mut world.aplomb("root", "plan --detailed-exitcode"));
}

#[test]
fn many_calls_in_many_processes_cost_one_download() {
    let world = World::new();
    world.publish("vpc", &["1.0.0"]);
    let start = |root: &str| {
        world
            .site
            .write(&format!("{root}/main.tf"), &(call("a", VPC, "") + &call("b", VPC, "1.0.0")));
        world.aplomb(root, "validate").stdout(Stdio::null()).spawn().unwrap()
    };
    for mut process in ["one", "two", "three", "four"].map(start) {
        assert!(process.wait().unwrap().success());
    }
    assert_eq!(world.downloads(), ["/files/vpc-1.0.0.zip"]);
}

#[test]
fn a_token_goes_to_the_registry_and_not_to_the_package() {
    let world = World::new();
    world.publish("vpc", &["1.0.0"]);
    world.server.require_token("/v1/", "hush");
    assert_mentions(world.refusal(&call("m", VPC, ""), ""), "give a token for registry.test");
    world.server.requests();
    output_of(world.aplomb("refused", "validate").env("TF_TOKEN_registry_test", "hush"));
    let package = world.server.requests().pop().unwrap();
    assert_eq!((&*package.path, package.token), ("/files/vpc-1.0.0.zip", None));
}

#[test]
fn passing_faults_are_retried_and_lasting_ones_leave_nothing_behind() {
    let world = World::new();
    world.publish("vpc", &["1.0.0"]);
    let (server, package) = (&world.server, "/files/vpc-1.0.0.zip");
    let whole = server.served(package);
    server.serve(package, whole.clone().cut());
    let text = call("a", VPC, "") + &call("b", VPC, "");
    assert_mentions(world.refusal(&text, ""), "cut short");
    assert_eq!(world.downloads().len(), 4, "the second call shares the failure of the first");

    let soon = |status| Answer::status(status).header("Retry-After", "0");
    server.once("/v1/modules/acme/vpc/any/versions", soon(429));
    server.once("/v1/modules/acme/vpc/any/1.0.0/download", soon(500));
    server.once(package, whole.clone().cut());
    server.once(package, soon(500));
    server.serve(package, whole);
    assert_eq!(world.apply("refused", "")["b"], "1.0.0 in .terraform/modules/b");
}

#[test]
fn each_refusal_names_its_cause() {
    let world = World::new();
    world.publish("vpc", &["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "2.0.0-rc1"]);
    world.locate("vpc", "1.1.0", Answer::status(204));
    world.locate("vpc", "1.2.0", Answer::json(json!({ "location": "s3::https://b.test/m.zip" })));
    world.locate("vpc", "1.3.0", Answer::ok("<html>"));
    world.locate("vpc", "1.4.0", Answer::status(500).header("Retry-After", "0"));
    for (source, version, expected) in [
        ("registry.test/acme/absent/any", "", "the registry has no such module"),
        (VPC, ">= 2.0.0-rc1", "no version matches >= 2.0.0-rc1; the newest is 1.4.0"),
        (VPC, "2.0.0-rc1, > 1.0", "no version matches"),
        (VPC, "newest", "is not a version constraint"),
        (VPC, "1.1.0", "does not say where the package is"),
        (VPC, "1.2.0", "does not support modules from S3"),
        (VPC, "1.3.0", "does not follow the protocol"),
        (VPC, "1.4.0", "500 Internal Server Error (tried 4 times)"),
        ("registry.test/acme/vpc/any//absent", "1.0.0", "has no files in ./absent"),
        ("https://registry.test/m.zip", "1.0.0", "only a module from a registry has a `version`"),
        ("oci://registry.test/m", "", "does not support modules from an OCI registry"),
    ] {
        let said = world.refusal(&call("m", source, version), "");
        assert!(said.contains(expected) && said.contains("main.tf:"), "{source} {version}: {said}");
    }
}

#[test]
fn a_registry_that_hosts_a_package_says_whether_its_token_goes_with_the_download() {
    let world = World::new();
    world.publish("vpc", &["1.0.0", "2.0.0", "3.0.0", "4.0.0"]);
    let files = [("main.tf", &*module("hosted"))];
    world.server.serve("/blobs/private", Answer::ok(tar_gz(&files)));
    world.server.serve("/blobs/public", Answer::ok(super::support::zip(&files)));
    world.server.serve("/blobs/page", Answer::ok("<html>"));
    let plan = |version, location: &str, with_token: bool| {
        let answer = json!({ "location": location, "use_registry_credentials": with_token });
        world.locate("vpc", version, Answer::json(answer));
        world.site.write("root/main.tf", &call("m", VPC, version));
        let mut plan = world.aplomb("root", "plan");
        let output = plan.env("TF_TOKEN_registry_test", "hush").output().unwrap();
        let download = world.server.requests().into_iter().find(|it| it.path == location);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (said, download.map(|request| request.token))
    };
    for (version, location, with_token) in
        [("1.0.0", "/blobs/private", true), ("2.0.0", "/blobs/public", false)]
    {
        let (said, token) = plan(version, location, with_token);
        assert_mentions(said, "hosted in .terraform/modules/m");
        assert_eq!(token, Some(with_token.then(|| "hush".to_owned())));
    }
    assert_mentions(plan("3.0.0", "/blobs/page", true).0, "neither a zip nor a tar.gz");
    assert_mentions(plan("4.0.0", "http://registry.test/a", true).0, "must be an https address");
}
