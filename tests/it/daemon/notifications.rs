//! People are told once of each change of state.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value as Json, json};

use super::support::{
    Post, Postgres, Receiver, Site, assert_mentions, data, eventually, file, hex, replica,
};

const SIGNING_SECRET: &str = "what-signs";
const MARKUP: &str = "<!channel> <https://example.com|*look*> &";

/// Its creation fails while the site has a file `broken`, and prints markup and a secret.
fn fragile() -> String {
    format!(
        r#"resource "terraform_data" "fragile" {{
          provisioner "local-exec" {{ command = "echo '{MARKUP}' $TOKEN; test ! -e $SITE/broken" }}
        }}"#
    )
}

fn webhook(name: &str, url: &str, more: &str) -> String {
    format!(
        "[notifications.{name}]\nkind = 'webhook'\nurl = '{url}'\nsecret = '{SIGNING_SECRET}'\n{more}\n"
    )
}

/// Waits until the webhook at `/hook` has had just these of the stack, and gives the last.
#[track_caller]
fn told(receiver: &Receiver, stack: &str, events: &[&str]) -> Json {
    let look = || {
        let all = receiver.posts("/hook").into_iter().map(|post| post.json());
        all.filter(|json| json["stack"] == stack).collect::<Vec<_>>()
    };
    let mut seen = eventually(look, |seen| seen.len() >= events.len());
    assert_eq!(seen.iter().map(|json| json["event"].as_str().unwrap()).collect::<Vec<_>>(), events);
    seen.pop().unwrap()
}

#[track_caller]
fn assert_signed(post: &Post) {
    let key = PKey::hmac(SIGNING_SECRET.as_bytes()).unwrap();
    let signed = format!("{}.{}", post.headers["x-aplomb-timestamp"], post.body);
    let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
    let tag = signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap();
    assert_eq!(post.headers["x-aplomb-signature"], format!("sha256={}", hex(tag)));
    assert_eq!(post.json()["id"], post.headers["x-aplomb-delivery"]);
}

#[test]
fn each_change_of_state_is_told_once_and_text_stays_text() {
    let (site, receiver) = (Site::without_sandbox(), Receiver::start());
    site.configure(&[
        ("fixed", "new = true"),
        ("watched", "new = true\ndrift = 'report'"),
        ("asks", "apply = 'manual'\nenv.TOKEN = { file = 'token' }"),
        ("restless", "apply = 'manual'"),
    ]);
    let slack = "[notifications.chat]\nkind = 'slack'\nurl = { file = 'slack-url' }\n\
                 events = ['failure', 'approval_needed']\nstacks = ['a*']\n";
    site.add_tables(&(webhook("hook", &receiver.url("/hook"), "") + slack));
    site.write("slack-url", &receiver.url("/slack"));
    for name in ["token", "broken", "reading"] {
        site.write(name, "hunter2");
    }
    site.write("clone/fixed/main.tf", &(file("a", "a") + &file("b", "b")));
    site.write("clone/watched/main.tf", &file("c", "c"));
    site.write("clone/asks/main.tf", &fragile());
    site.write("clone/restless/main.tf", &data("x", "file(\"$SITE/reading\")"));
    let commit = site.push_as("Ada", MARKUP, &[]);
    let daemon = site.serve();

    daemon.reaches("fixed", &commit, "in_sync");
    for name in ["a", "b"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    daemon.check("fixed");
    let object = |address| {
        json!({
            "address": address, "kind": "corrected", "attributes": [],
            "changed_at": null, "changed_by": null, "changed_with": null,
        })
    };
    assert_eq!(
        told(&receiver, "fixed", &["drift_found", "drift_gone"])["drift"],
        json!({ "count": 2, "open": 0, "objects": [object("local_file.a"), object("local_file.b")] })
    );

    daemon.reaches("watched", &commit, "in_sync");
    fs::remove_file(site.path("c")).unwrap();
    daemon.check("watched");
    let found = told(&receiver, "watched", &["drift_found"]);
    assert_eq!(found["drift"]["objects"][0]["kind"], "deleted");

    daemon.reaches("restless", &commit, "awaiting_approval");
    site.write("reading", "another");
    daemon.check("restless");
    assert_eq!(daemon.history("restless"), ["commit superseded", "commit awaiting_approval"]);

    let waiting = told(&receiver, "asks", &["approval_needed"]);
    assert_eq!((&waiting["run"]["subject"], &waiting["run"]["add"]), (&json!(MARKUP), &json!(1)));
    daemon.answer(&waiting["run"], "approve");
    eventually(|| daemon.history("asks"), |runs| runs[0] == "commit failed");
    daemon.check("asks");
    // To be asked again is no recovery.
    let mut events = vec!["approval_needed", "failure", "approval_needed"];
    let waiting = told(&receiver, "asks", &events);

    daemon.stop();
    let daemon = site.serve();
    daemon.check("watched");
    site.write("c", "c");
    daemon.check("watched");
    let gone = told(&receiver, "watched", &["drift_found", "drift_gone"]);
    assert_eq!(gone["drift"]["objects"][0]["kind"], "resolved");
    fs::remove_file(site.path("broken")).unwrap();
    daemon.answer(&waiting["run"], "approve");
    events.push("recovery");
    told(&receiver, "asks", &events);
    told(&receiver, "restless", &["approval_needed"]);
    told(&receiver, "fixed", &["drift_found", "drift_gone"]);
    receiver.posts("/hook").iter().for_each(assert_signed);

    let chat = eventually(|| receiver.posts("/slack"), |posts| posts.len() >= 3);
    let titles: Vec<_> = chat.iter().map(|post| post.json()["text"].clone()).collect();
    assert_eq!(titles, ["asks needs approval", "asks has failed", "asks needs approval"]);
    let escaped = "&lt;!channel&gt; &lt;https://example.com|*look*&gt; &amp;";
    let blocks = chat[1].json()["blocks"].clone();
    assert_mentions(blocks[1]["text"]["text"].clone(), &format!("{escaped} (sensitive value)"));
    assert_mentions(blocks[2]["text"]["text"].clone(), escaped);
    assert!(blocks.as_array().unwrap().iter().all(|block| block["text"]["type"] == "plain_text"));
    assert!(chat.iter().all(|post| !post.body.contains('<')));
    assert!(chat.iter().chain(&receiver.posts("/hook")).all(|post| !post.body.contains("hunter2")));
}

#[test]
fn two_daemons_retry_in_order_and_a_dead_target_delays_no_other() {
    let (site, receiver, database) = (Site::new(), Receiver::start(), Postgres::start());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    site.configure(&[("app", "new = true")]);
    site.add_tables(
        &[
            webhook("absent", &format!("http://{}/hunter2", silent.local_addr().unwrap()), ""),
            webhook("busy", &receiver.url("/busy"), ""),
            webhook("down", &receiver.url("/hunter2"), "give_up_after = '1s'"),
            webhook("fussy", &receiver.url("/fussy"), ""),
            webhook("hook", &receiver.url("/hook"), ""),
        ]
        .concat(),
    );
    receiver.refuse("/busy", &["429 Wait\r\nRetry-After: 3", "500 Oops"]);
    receiver.refuse("/hunter2", &["503 Down"; 100]);
    receiver.refuse("/fussy", &["400 No"]);
    site.push(&[("app", "this is not a module")]);
    let daemons = ["a", "b"].map(|data_dir| site.start(&mut replica(&site, &database, data_dir)));

    assert_mentions(told(&receiver, "app", &["failure"])["reason"].clone(), "main.tf:1");
    // The stack passes through `pending` on its way to failing again.
    let commit = site.push(&[("app", "nor is this")]);
    let failed =
        format!("SELECT count(*) FROM runs WHERE status = 'failed' AND commit_id = '{commit}'");
    eventually(|| database.sql(&failed), |count| count == "1");
    site.push(&[("app", &data("x", "1"))]);
    told(&receiver, "app", &["failure", "recovery"]);

    let busy = eventually(|| receiver.posts("/busy"), |posts| posts.len() >= 4);
    let events: Vec<_> = busy.iter().map(|post| post.json()["event"].clone()).collect();
    assert_eq!(events, ["failure", "failure", "failure", "recovery"]);
    assert_eq!(busy[0].body, busy[2].body);
    assert_ne!(busy[0].json()["id"], busy[3].json()["id"]);
    assert!(busy[1].time - busy[0].time >= Duration::from_secs(3));
    busy.iter().for_each(assert_signed);

    let count = |target, result| {
        let labels = [("target", target), ("result", result)];
        daemons.iter().map(|it| it.metric("aplomb_notifications_total", &labels)).sum::<f64>()
    };
    let wanted = [
        ("down", "given_up"),
        ("fussy", "given_up"),
        ("fussy", "delivered"),
        ("hook", "delivered"),
    ];
    eventually(
        || wanted.map(|(target, result)| count(target, result)),
        |all| *all == [2.0, 1.0, 1.0, 2.0],
    );
    told(&receiver, "app", &["failure", "recovery"]);
    drop(silent);
    eventually(|| count("absent", "failed"), |failed| *failed > 0.0);
    let log: String = daemons.iter().map(|it| it.process.stdout() + &it.process.stderr()).collect();
    assert_mentions(log.as_str(), "gave up a notification: its time is up");
    assert!(!log.contains("hunter2") && !log.contains(SIGNING_SECRET), "{log}");
    let in_clear = "SELECT count(*), count(*) FILTER (WHERE position('event' IN sealed) > 0)
                    FROM deliveries WHERE target = 'absent'";
    assert_eq!(database.sql(in_clear), "2|0");
}
