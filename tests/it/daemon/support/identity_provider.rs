//! An identity provider that says whatever it is told to, and sign-ins through it without a browser.

use std::sync::Arc;

use aplomb_source::jwt;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::rsa::Rsa;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::client::Answer;
use super::{Daemon, Visit};

pub struct SigningKey {
    pub private: String,
    pub public: Json,
}

pub struct FakeProvider {
    pub url: String,
    pub key: Arc<Mutex<SigningKey>>,
    _runtime: tokio::runtime::Runtime,
}

/// A sign-in that has got as far as the provider.
pub struct Attempt<'a> {
    pub visit: Visit<'a>,
    pub state: String,
    /// Those of a right answer, but for the person.
    pub claims: Json,
}

impl SigningKey {
    pub fn new(id: &str) -> Self {
        let rsa = Rsa::generate(2048).unwrap();
        let [n, e] = [rsa.n(), rsa.e()].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_vec()));
        let private = String::from_utf8(rsa.private_key_to_pem().unwrap()).unwrap();
        Self { private, public: json!({ "kty": "RSA", "kid": id, "n": n, "e": e }) }
    }

    pub fn sign(&self, claims: &Json) -> String {
        jwt::sign(claims, &self.private, self.public["kid"].as_str()).unwrap()
    }
}

impl FakeProvider {
    pub fn start() -> Self {
        let (key, runtime) = (
            Arc::new(Mutex::new(SigningKey::new("first"))),
            tokio::runtime::Runtime::new().unwrap(),
        );
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router =
            axum::Router::new().fallback(answer).with_state((url.clone(), Arc::clone(&key)));
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, key, _runtime: runtime }
    }

    pub fn sign(&self, claims: &Json) -> String {
        self.key.lock().sign(claims)
    }

    /// Top-level settings. Each grant is the inside of its table.
    pub fn settings(&self, grants: &[&str]) -> String {
        let grants = Vec::from_iter(grants.iter().map(|it| format!("{{ {it} }}"))).join(", ");
        format!(
            "external_url = 'http://aplomb.test'\nsso = {{ issuer = '{}', client_id = 'aplomb', recheck = '1h', grants = [{grants}] }}",
            self.url
        )
    }

    pub fn begin<'a>(&self, daemon: &'a Daemon, next: &str) -> Attempt<'a> {
        let next = String::from_iter(url::form_urlencoded::byte_serialize(next.as_bytes()));
        let answer = Visit::stranger(daemon).get(&format!("/sign-in/sso?next={next}"));
        let url = Url::parse(answer.header("location")).unwrap_or_else(|_| panic!("{answer:?}"));
        let given = |name| url.query_pairs().find(|it| it.0 == name).unwrap().1.into_owned();
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({ "iss": self.url, "aud": "aplomb", "nonce": given("nonce"), "iat": now, "exp": now + 600 });
        Attempt {
            visit: Visit { daemon, cookie: cookie_of(&answer) },
            state: given("state"),
            claims,
        }
    }

    #[track_caller]
    pub fn sign_in<'a>(
        &self,
        daemon: &'a Daemon,
        subject: &str,
        email: &str,
        groups: &[&str],
    ) -> Visit<'a> {
        let attempt = self.begin(daemon, "/");
        let answer = attempt.complete(&self.sign(&attempt.claims_of(subject, email, groups)));
        assert_eq!(answer.status, 303, "{}", answer.text);
        Visit { daemon, cookie: cookie_of(&answer) }
    }

    /// What `aplomb login` gets for `NAME@example.com`.
    #[track_caller]
    pub fn token(&self, daemon: &Daemon, name: &str, groups: &[&str]) -> String {
        self.sign_in(daemon, name, &format!("{name}@example.com"), groups).command_line()
    }
}

impl Attempt<'_> {
    pub fn claims_of(&self, subject: &str, email: &str, groups: &[&str]) -> Json {
        let mut claims = self.claims.clone();
        (claims["sub"], claims["email"], claims["groups"]) =
            (subject.into(), email.into(), groups.into());
        claims["email_verified"] = true.into();
        claims
    }

    /// The code is the ID token that it is exchanged for.
    pub fn complete(&self, id_token: &str) -> Answer {
        self.visit.get(&format!("/sign-in/callback?state={}&code={id_token}", self.state))
    }
}

impl Visit<'_> {
    #[track_caller]
    pub fn command_line(&self) -> String {
        let secret = format!("aplomb_{}", uuid::Uuid::new_v4());
        let hash = Sha256::digest(&secret);
        let key = BASE64_URL_SAFE_NO_PAD.encode(hash);
        let letter = |byte: &u8| char::from(b"BCDFGHJKLMNPQRSTVWXZ"[usize::from(byte % 20)]);
        let code = String::from_iter(Sha256::digest(hash)[..8].iter().map(letter));
        let answer = self.post(
            "/sign-in/command-line",
            &[("csrf", &self.csrf()), ("key", &key), ("code", &code)],
            &[],
        );
        assert_eq!(answer.status, 200, "{}", answer.text);
        secret
    }
}

fn cookie_of(answer: &Answer) -> String {
    answer.header("set-cookie").split(';').next().unwrap().to_owned()
}

async fn answer(
    State((url, key)): State<(String, Arc<Mutex<SigningKey>>)>,
    uri: Uri,
    body: String,
) -> Response {
    let code =
        url::form_urlencoded::parse(body.as_bytes()).find(|it| it.0 == "code").map(|it| it.1);
    axum::Json(match uri.path() {
        "/.well-known/openid-configuration" => json!({
            "issuer": url,
            "authorization_endpoint": format!("{url}/authorize"),
            "token_endpoint": format!("{url}/token"),
            "jwks_uri": format!("{url}/keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256", "none"],
        }),
        "/keys" => json!({ "keys": [key.lock().public] }),
        "/token" => json!({ "token_type": "Bearer", "access_token": "a", "id_token": code }),
        _ => return StatusCode::NOT_FOUND.into_response(),
    })
    .into_response()
}
