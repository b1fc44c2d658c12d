//! The token that each run gets, and the keys that verify it.

use aplomb_source::jwt;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::bn::BigNum;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sign::Verifier;
use serde_json::{Value as Json, json};

use super::git_hosts::shapes::{Host, SECRET, deliver, pull_request};
use super::support::{Daemon, Postgres, Site, assert_mentions, eventually, replica};

const ISSUER: &str = "external_url = 'https://aplomb.test/'";
/// It copies what it can read to `out`, named after its role.
const READER: &str = r#"data "external" "read" {
  program = ["sh", "-c", "cp $APLOMB_IDENTITY_TOKEN_FILE $SITE/out/$ROLE; cat $SITE/data/identity/*/*/token $SITE/data/identity/app/apply/token $SITE/data/identity/other/plan/token $SITE/write-key > $SITE/out/$ROLE-all; echo '{}'"]
}
"#;

fn keys(daemon: &Daemon) -> Vec<Json> {
    daemon.send("GET", "/.well-known/jwks.json", None, "").json()["keys"]
        .as_array()
        .unwrap()
        .clone()
}

/// Its claims, and the place in the key set of the key that signed it.
#[track_caller]
fn verified(daemon: &Daemon, token: &str) -> (Json, usize) {
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    let verifies = |key: &Json| {
        let [n, e] =
            ["n", "e"].map(|it| BigNum::from_slice(&decode(key[it].as_str().unwrap())).unwrap());
        let key = PKey::from_rsa(Rsa::from_public_components(n, e).unwrap()).unwrap();
        Verifier::new(MessageDigest::sha256(), &key)
            .unwrap()
            .verify_oneshot(&decode(signature), signed.as_bytes())
            .unwrap_or(false)
    };
    (jwt::claims(token).unwrap(), keys(daemon).iter().position(verifies).unwrap())
}

#[test]
fn each_phase_has_its_own_token_and_environment_and_reaches_no_other() {
    const WRITER: &str = r#"resource "terraform_data" "write" {
      provisioner "local-exec" {
        command = "printf %s $JWT > $SITE/out/$ROLE; echo my token: $JWT, $KEY; until test -e $SITE/out/go; do sleep 0.1; done; cp $FILE $SITE/out/later"
      }
    }"#;
    let site = Site::new();
    site.write("write-key", "only-for-applies");
    let commit = site.push(&[("app", &(READER.to_owned() + WRITER)), ("other", "")]);
    let lines = "new = true\nidentity = { audience = 'cloud', lifetime = '6s' }\nwritable_paths = ['out']
                 env = { FILE = '$APLOMB_IDENTITY_TOKEN_FILE', JWT = '$APLOMB_IDENTITY_TOKEN' }
                 plan_env.ROLE = 'reader'\napply_env = { ROLE = 'writer', KEY = { file = 'write-key' } }";
    site.configure(&[("app", lines), ("other", lines)]);
    site.add_settings(ISSUER);
    let daemon = site.serve();
    let first = eventually(|| site.read("out/writer"), |it| !it.is_empty());
    let (claims, _) = verified(&daemon, &first);
    let named = ["iss", "aud", "sub"].map(|it| &claims[it]);
    assert_eq!(named, ["https://aplomb.test", "cloud", "stack:app:phase:apply"]);
    eventually(|| jiff::Timestamp::now().as_second(), |now| claims["exp"].as_i64() < Some(*now));
    site.write("out/go", "");
    daemon.reaches("app", &commit, "in_sync");
    assert!(verified(&daemon, &site.read("out/later")).0["exp"].as_i64() > claims["exp"].as_i64());
    assert!(!site.path("data/identity/app/apply/token").exists());
    assert_mentions(daemon.process.stderr(), "my token: (sensitive value), (sensitive value)");

    site.write("data/identity/app/apply/token", "of a running apply");
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(verified(&daemon, &site.read("out/reader")).0["sub"], "stack:app:phase:plan");
    assert_eq!(site.read("out/reader-all"), "");
    let issuer = daemon.send("GET", "/.well-known/openid-configuration", None, "").json();
    assert_eq!(issuer["jwks_uri"], "https://aplomb.test/.well-known/jwks.json");
}

#[test]
fn a_preview_gets_the_token_of_a_preview() {
    let (site, host) = (Site::new(), Host::start());
    let main = site.push(&[("app", "")]);
    site.configure(&[("app", "identity.audience = 'cloud'\nplan_env.ROLE = 'reader'")]);
    let previews = format!(
        "poll = '1h', webhook_secret = '{SECRET}', previews = {{ host = 'github', api_url = '{}/github', project = 'ops/infra', token = 'api-token' }}",
        host.url
    );
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("poll = '1h'", &previews));
    site.add_settings(ISSUER);
    let daemon = site.serve();
    daemon.reaches("app", &main, "in_sync");
    let script = r#"printf '{\"token\": \"%s\", \"role\": \"none%s\"}' $(cat $APLOMB_IDENTITY_TOKEN_FILE) $ROLE"#;
    let module = format!(
        "data \"external\" \"it\" {{ program = [\"sh\", \"-c\", \"{script}\"] }}\noutput \"token\" {{ value = data.external.it.result.token }}\noutput \"role\" {{ value = data.external.it.result.role }}"
    );
    site.write("clone/app/main.tf", &module);
    site.git(&["commit", "--all", "-m", "Show it"]);
    site.git(&["push", "../origin.git", "HEAD:refs/heads/topic"]);
    deliver(
        &daemon,
        "github",
        "infra",
        SECRET,
        &pull_request("github", 1, "main", &main).to_string(),
    );
    let comment = eventually(|| host.comments("github"), |it| !it.is_empty()).remove(0);
    assert!(
        comment.contains("\"none\"")
            && comment.contains("(sensitive value)")
            && !comment.contains("eyJ"),
        "{comment}"
    );
    assert_eq!(
        verified(&daemon, &site.read("data/identity/app/preview/token")).0["sub"],
        "stack:app:phase:preview"
    );
}

#[test]
fn a_renewal_restarts_no_provider_and_replicas_share_keys_that_rotate() {
    let (site, database) = (Site::new(), Postgres::start());
    let commit = site.push(&[("app", "resource \"random_id\" \"a\" { byte_length = 1 }")]);
    let lines = "new = true\ninterval = '300ms'\nidentity = { audience = 'cloud', lifetime = '3s' }
                 env = { API_TOKEN_FILE = '$APLOMB_IDENTITY_TOKEN_FILE', API_TOKEN = '$APLOMB_IDENTITY_TOKEN' }";
    site.configure(&[("app", lines)]);
    site.add_settings(ISSUER);
    let daemon = site.start(&mut replica(&site, &database, "one"));
    daemon.reaches("app", &commit, "in_sync");
    let quick = |result| daemon.metric("aplomb_quick_checks_total", &[("result", result)]);
    let next_token = || {
        let (old, checks) = (site.read("one/identity/app/plan/token"), quick("same"));
        let new = eventually(|| site.read("one/identity/app/plan/token"), |it| *it != old);
        eventually(|| quick("same"), |it| *it > checks + 2.0);
        new
    };
    let token = next_token();
    let pooled = || {
        (
            Vec::from_iter(
                daemon
                    .process
                    .descendants()
                    .into_iter()
                    .filter(|it| it.1.starts_with("terraform-prov")),
            ),
            quick("closer"),
        )
    };
    let before = pooled();
    next_token();
    assert!(before.0.len() == 1 && pooled() == before, "{before:?}");

    let age = |days: u8| {
        database.sql(&format!(
            "UPDATE signing_keys SET signs_from = signs_from - interval '{days} days'"
        ))
    };
    age(31);
    assert_eq!((keys(&daemon).len(), verified(&daemon, &next_token()).1), (2, 0));
    age(1);
    next_token();
    assert_eq!([&token, &next_token()].map(|it| verified(&daemon, it).1), [0, 1]);
    age(2);
    let other = site.start(&mut replica(&site, &database, "two"));
    assert_eq!((keys(&other).len(), json!(keys(&other))), (1, json!(keys(&daemon))));
    assert!(!database.dump().contains(&super::support::hex("PRIVATE KEY")));
}

#[test]
fn nothing_that_nobody_approved_runs_with_the_credentials_of_an_apply() {
    let module = |command: &str| {
        format!(
            r#"data "external" "plan" {{
              program = ["sh", "-c", "touch $HOME/of-plan $TMPDIR/of-plan; ls $HOME $TMPDIR > $SITE/out/plan; echo '{{}}'"]
            }}
            resource "local_file" "f" {{
              filename = "$SITE/out/f"
              content  = "f"
              provisioner "local-exec" {{ command = "{command}" }}
            }}"#
        )
    };
    let site = Site::new();
    let commit = site.push(&[(
        "app",
        &module("touch $HOME/of-apply $TMPDIR/of-apply; ls $HOME $TMPDIR > $SITE/out/apply"),
    )]);
    site.configure(&[(
        "app",
        "apply = 'manual'\ndrift = 'correct'\nwritable_paths = ['out']\napply_env.ROLE = 'writer'",
    )]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &commit, "in_sync");
    let counts = |file| ["of-plan", "of-apply"].map(|it| site.read(file).matches(it).count());
    assert_eq!([counts("out/plan"), counts("out/apply")], [[2, 0], [0, 2]]);

    let commit = site.push(&[("app", &module("touch $SITE/out/unapproved"))]);
    daemon.reaches("app", &commit, "in_sync");
    std::fs::remove_file(site.path("out/f")).unwrap();
    assert_eq!(daemon.check("app")["conditions"][0]["code"], "correction_provisions");
    assert!(!site.path("out/unapproved").exists());
}
