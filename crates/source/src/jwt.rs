//! JSON Web Tokens, signed with RS256.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value as Json, json};

/// `key` is a private RSA key in PEM.
pub fn sign(claims: &Json, key: &str, key_id: Option<&str>) -> Result<String, ErrorStack> {
    // With a passphrase given, OpenSSL never asks for one.
    let key = PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")?;
    // The redactor knows aplomb's own tokens by the start of this text.
    let key_id = key_id.map(|id| format!(r#","kid":{}"#, json!(id))).unwrap_or_default();
    let header = format!(r#"{{"typ":"JWT","alg":"RS256"{key_id}}}"#);
    let text = [header, claims.to_string()].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it)).join(".");
    let signature =
        Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(text.as_bytes())?;
    Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

/// It checks nothing.
pub fn claims(token: &str) -> Option<Json> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}
