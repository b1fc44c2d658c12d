//! What a real identity provider cannot be made to say.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value as Json, json};

use crate::daemon::support::{FakeProvider, SigningKey, Site, Visit, assert_mentions};

#[test]
fn only_a_right_answer_to_this_browsers_own_attempt_signs_in() {
    let (site, provider) = (Site::new(), FakeProvider::start());
    site.configure(&[]);
    site.add_settings(&provider.settings(&["group = 'ops', role = 'viewer'"]));
    let daemon = site.serve();
    let answer = |next: &str, sign: &dyn Fn(Json) -> String| {
        let attempt = provider.begin(&daemon, next);
        attempt.complete(&sign(attempt.claims_of("1", "ada@example.com", &["ops"])))
    };
    let rightly = |claims: Json| provider.sign(&claims);
    let cases = [
        ("iss", json!("http://127.0.0.1:1"), 401, "ssuer"),
        ("aud", json!("another"), 401, "udience"),
        ("aud", json!(["aplomb", "another"]), 401, "udience"),
        ("nonce", json!("another"), 401, "nonce"),
        ("nonce", Json::Null, 401, "nonce"),
        ("exp", json!(1_700_000_000), 401, "xpired"),
        ("groups", Json::Null, 403, "has sent no group in the claim"),
        ("groups", json!(["Ops", "<b>"]), 403, "your groups are Ops, &lt;b&gt;"),
    ];
    for (name, value, status, cause) in cases {
        let refusal = answer("/", &|mut claims| {
            claims.as_object_mut().unwrap().remove(name);
            Some(&value)
                .filter(|it| !it.is_null())
                .into_iter()
                .for_each(|it| claims[name] = it.clone());
            rightly(claims)
        });
        assert_eq!((refusal.status, refusal.header("set-cookie")), (status, ""), "{name}");
        assert_mentions(refusal.text, cause);
    }
    let unsigned = |claims: Json| {
        [r#"{"alg":"none"}"#, &claims.to_string(), ""]
            .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it))
            .join(".")
    };
    let forger = SigningKey::new("first");
    for refusal in [answer("/", &|it| forger.sign(&it)), answer("/", &unsigned)] {
        assert_eq!((refusal.status, refusal.header("set-cookie")), (401, ""));
        assert_mentions(refusal.text, "ignature");
    }

    let (mut own, other) = (provider.begin(&daemon, "/"), provider.begin(&daemon, "/"));
    let token = rightly(other.claims_of("1", "ada@example.com", &["ops"]));
    for state in [other.state.clone(), format!("{}x", own.state), String::new()] {
        own.state = state;
        assert_mentions(own.complete(&token).text, "has not begun that sign-in");
    }
    assert_eq!(daemon.items("/audit"), [] as [Json; 0]);

    let old = std::mem::replace(&mut *provider.key.lock(), SigningKey::new("second"));
    assert_eq!(answer("/", &|it| old.sign(&it)).status, 401);
    for (next, expected) in [
        ("/runs?status=failed", "/runs?status=failed"),
        ("https://example.com", "/"),
        ("//example.com", "/"),
    ] {
        assert_eq!(answer(next, &rightly).header("location"), expected);
    }
    assert_eq!(daemon.items("/audit")[0]["actor"], "ada@example.com");
}

#[test]
fn a_name_that_is_not_verified_gets_nobody_elses_grant() {
    let (site, provider) = (Site::new(), FakeProvider::start());
    site.configure(&[]);
    site.add_settings(&provider.settings(&["person = 'Ada@example.com', role = 'admin'"]));
    let daemon = site.serve();
    let attempt = provider.begin(&daemon, "/");
    let mut claims =
        attempt.claims_of("ada@example.com", "ada@example.com", &["person:ada@example.com"]);
    claims["email_verified"] = false.into();
    assert_eq!(attempt.complete(&provider.sign(&claims)).status, 403);

    let visit = provider.sign_in(&daemon, "1", "ada@example.com", &[]);
    let (secret, cookie) = (visit.command_line(), visit.cookie.split_once('=').unwrap());
    let status = |token| daemon.send("GET", "/api/v1/tokens", Some(token), "").status;
    assert_eq!([status(&secret), status(cookie.1)], [200, 401]);
    assert_eq!(
        Visit { daemon: &daemon, cookie: format!("{}={secret}", cookie.0) }.get("/").status,
        303
    );
}
