//! `terraform_remote_state` on other backends than `local`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::support::{Process, Site, assert_mentions, data, eventually, output_of};
use crate::registry::{Answer, Server};

fn reader(backend: &str, config: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"net\" {{\n  backend = \"{backend}\"\n  \
         config = {{ {config} }}\n  defaults = {{ id = \"fallback\" }}\n}}\n\
         output \"seen\" {{\n  value = data.terraform_remote_state.net.outputs.id\n}}\n"
    )
}

#[test]
fn a_state_is_read_from_the_stack_that_now_holds_it_or_over_http() {
    let site = Site::new();
    let network = data("a", "1") + "output \"id\" {\n  value = \"vpc-1\"\n}\n";
    let s3 = |key| reader("s3", &format!(r#"bucket = "b", key = "{key}", secret_key = "hunter2""#));
    let commit = site.push(&[("net", &network), ("app", &s3("net")), ("lost", &s3("other"))]);
    site.configure(&[("net", ""), ("app", "apply = 'auto'"), ("lost", "")]);
    let mapping = "[[remote_states]]\nbackend = 's3'\nconfig = { bucket = 'b', key = 'net' }\nstack = 'net'\n";
    site.add_tables(mapping);
    let daemon = site.serve();
    let reason = |stack| daemon.reaches(stack, &commit, "failed")["reason"].clone();
    assert_mentions(reason("app"), "the stack `net`, which has no state yet");
    assert_mentions(reason("lost"), "cannot read the remote state s3://b/other");

    let address = format!("address = \"{}/api/v1/stacks/net/state\"", daemon.url);
    let apply = |config: &str| {
        site.write("laptop/main.tf", &reader("http", config));
        let mut command = site.aplomb(&["apply", "laptop", "--auto-approve"]);
        command.env("TF_HTTP_PASSWORD", &daemon.token);
        command
    };
    let basic = format!("{address}, username = \"ada\"");
    assert_mentions(Process::refusal(&mut apply(&basic)), "has no state there");
    assert_mentions(Process::refusal(&mut apply(&address)), "401");
    assert_mentions(Process::refusal(&mut apply("adress = \"x\"")), "did you mean `address`?");

    daemon.reaches("net", &commit, "awaiting_approval");
    daemon.answer(&daemon.last_run("net"), "approve");
    daemon.reaches("net", &commit, "in_sync");
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(daemon.items("/stacks/app/outputs")[0]["value"], "vpc-1");
    assert!(!daemon.call("GET", "/stacks/app/resources").text.contains("hunter2"));
    let bearer = format!("{address}, headers = {{ Authorization = \"Bearer {}\" }}", daemon.token);
    for config in [basic, bearer] {
        assert_mentions(output_of(&mut apply(&config)), "vpc-1");
    }
}

#[test]
fn a_private_authority_is_trusted_only_when_the_data_source_says_so() {
    let (site, server) = (Site::new(), Server::start());
    let outputs = json!({ "id": { "value": "vpc-1", "type": "string" } });
    server.serve("/state", Answer::json(json!({ "version": 4, "outputs": outputs })));
    let plan = |more: &str| {
        let config = format!("address = \"{}\", {more}", server.url("/state"));
        site.write("laptop/main.tf", &reader("http", &config));
        site.aplomb(&["plan", "laptop"])
    };
    assert_mentions(Process::refusal(&mut plan("")), "certificate");
    let authority = format!("client_ca_certificate_pem = file({:?})", server.ca_file());
    for trust in [&authority, "skip_cert_verification = true"] {
        assert_mentions(output_of(&mut plan(trust)), "vpc-1");
    }
}

#[test]
fn a_check_that_a_lock_overtakes_applies_nothing_and_is_no_error() {
    let (site, slow) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    slow.set_nonblocking(true).unwrap();
    let address = format!("address = \"http://{}/\"", slow.local_addr().unwrap());
    site.push(&[("app", &(reader("http", &address) + &data("a", "1")))]);
    site.configure(&[("app", "apply = 'auto'")]);
    let mut daemon = site.serve();
    let (mut request, _) = eventually(|| slow.accept().ok(), Option::is_some).unwrap();
    let lock = daemon.call_with("LOCK", "/stacks/app/state", r#"{"ID":"l"}"#);
    assert_eq!(lock.status, 200);

    BufReader::new(&request).lines().find(|line| line.as_ref().unwrap().is_empty());
    write!(request, "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{{\"version\":4}}").unwrap();
    assert!(!daemon.process.wait_for_text("has taken over the stack").contains("ERROR"));
    assert_eq!(daemon.history("app"), ["commit interrupted"]);
    assert!(daemon.items("/stacks/app/resources").is_empty());
}

#[test]
fn a_sensitive_output_goes_only_to_the_stacks_that_the_settings_name() {
    let site = Site::new();
    let network = "output \"id\" { value = \"vpc-1\" }\n\
                   output \"key\" {\n value = \"hunter2\"\n sensitive = true\n}\n";
    let takes = |expression: &str| {
        let expression = expression.replace("ALL", "data.terraform_remote_state.net.outputs");
        let seen = "data.terraform_remote_state.net.outputs.id";
        reader("s3", r#"key = "net""#).replace(seen, &expression)
            + "variable \"v\" { default = 1 }\n"
    };
    let allowed = [
        ("shop-eu", "", "ALL.key", "hunter2"),
        ("dependent", "depends_on = ['net']", "ALL.key", "hunter2"),
        ("taker", "vars.v = { stack = 'net', output = 'key' }", "ALL.key", "hunter2"),
        ("plain", "", r#"ALL["id"]"#, "vpc-1"),
    ];
    let refused = [
        ("named", "", r#"try(ALL.key, "none")"#, "`readers`"),
        ("other", "vars.v = { stack = 'net', output = 'id' }", "ALL.key", "`readers`"),
        ("whole", "", "jsonencode(ALL)", "by its name"),
    ];
    let mut stacks = vec![("net", "readers = ['shop-*']\nnew = true".to_owned())];
    for (name, settings, expression, _) in allowed.iter().chain(&refused) {
        site.write(&format!("clone/{name}/main.tf"), &takes(expression));
        stacks.push((name, format!("new = true\n{settings}")));
    }
    let commit = site.push(&[("net", network)]);
    let stacks = Vec::from_iter(stacks.iter().map(|(name, lines)| (*name, lines.as_str())));
    site.configure(&stacks[..1]);
    site.serve().reaches("net", &commit, "in_sync");
    site.configure(&stacks);
    site.add_tables("[[remote_states]]\nbackend = 's3'\nconfig = { key = 'net' }\nstack = 'net'\n");
    let daemon = site.serve();
    for (name, .., value) in allowed {
        assert_eq!(daemon.check(name)["status"], "in_sync", "{name}");
        assert_eq!(daemon.get(&format!("/stacks/{name}/state"))["outputs"]["seen"]["value"], value);
    }
    for (name, .., advice) in refused {
        assert_mentions(daemon.check(name)["reason"].clone(), "the sensitive output `key`");
        let run = daemon.get(&format!("/runs/{}", daemon.last_run(name)["id"])).to_string();
        assert!(run.contains(advice) && !run.contains("hunter2"), "{run}");
    }
}
