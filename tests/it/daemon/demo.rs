//! `aplomb demo`, and the commands that it prints.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;

use super::support::{Process, Site, assert_mentions, eventually, output_of};

const DEMO: [&str; 3] = ["demo", "--listen", "127.0.0.1:0"];

#[test]
fn the_things_to_try_work_as_printed() {
    let site = Site::new();
    // The demo must keep away from a real daemon's database.
    let mut demo = Process::start(site.aplomb(&DEMO).env("APLOMB_DATABASE_URL", "not a URL"));
    demo.wait_for_text("Ctrl-C");
    let guide = demo.stdout();
    let folder =
        Path::new(guide.split("The sample is in ").nth(1).unwrap().split(". Try").next().unwrap());
    let commands: Vec<_> = guide.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    let [edit, push, keep, merge, history] = commands[..] else {
        panic!("not five commands: {guide}")
    };
    let run = |command| output_of(site.command("sh").args(["-c", command]));
    let managed = || fs::read_to_string(folder.join("managed/hello.txt")).unwrap_or_default();

    let link = guide.split_whitespace().find(|word| word.contains("/sign-in/")).unwrap();
    let follow =
        |link| output_of(site.command("curl").args(["-sL", "--noproxy", "*", "-b", "", link]));
    assert_mentions(follow(link), "Your stack is in sync");
    assert_mentions(follow(&link[..link.len() - 1]), "Not signed in");

    let greeting = managed();
    assert!(greeting.starts_with("Hello, "));
    run(edit);
    eventually(managed, |text| *text == greeting);
    run(push);
    eventually(managed, |text| text.starts_with("Hello at "));
    let runs: serde_json::Value = serde_json::from_str(&run(history)).unwrap();
    let triggers: Vec<_> =
        runs["items"].as_array().unwrap().iter().map(|run| &run["trigger"]).collect();
    assert_eq!(triggers, ["commit", "drift", "commit"]);
    assert_mentions(
        run(keep),
        "-  replicas = 2 # enough for a quiet day\n+  replicas = 5 # enough",
    );
    run(merge);
    let (_, look) = merge.rsplit_once("; ").unwrap();
    eventually(|| run(history), |runs| runs.contains("Keep the change to restapi_object.web"));
    eventually(|| run(look), |service| service.contains(r#""replicas":5"#));

    let mut again = Process::start(&mut site.aplomb(&DEMO));
    again.wait_for_text("Ctrl-C");
    demo.signal(Signal::INT);
    assert_eq!((demo.wait(), folder.exists()), (Some(0), false));
}

#[test]
fn a_busy_port_or_a_missing_provider_is_explained() {
    let site = Site::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let message = Process::refusal(&mut site.aplomb(&["demo", "--listen", &address]));
    assert_mentions(message, &format!("cannot listen on {address}"));

    site.write(
        "empty.tfrc",
        "provider_installation {\n  filesystem_mirror {\n    path = \"$SITE/clone\"\n  }\n}\n",
    );
    let message =
        Process::refusal(site.aplomb(&DEMO).env("TF_CLI_CONFIG_FILE", site.path("empty.tfrc")));
    assert_mentions(message, "`make demo` installs them");
}
