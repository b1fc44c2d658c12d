//! The stylesheet, the script and the icon, which are inside the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::api::problem::Problem;

const FILES: [(&str, &str, &str); 3] = [
    ("app.css", "text/css; charset=utf-8", include_str!("assets/app.css")),
    ("app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Changes with the files, so that no browser keeps those of another release.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = FILES.iter().fold(Sha256::new(), |hash, (.., text)| hash.chain_update(text));
    BASE64_URL_SAFE_NO_PAD.encode(&hash.finalize()[..9])
});

pub fn url(file: &str) -> String {
    format!("/assets/{file}?v={}", *VERSION)
}

pub async fn file(Path(wanted): Path<String>) -> Result<impl IntoResponse, Problem> {
    let file = FILES.iter().find(|(name, ..)| *name == wanted);
    let (_, kind, text) = file.ok_or_else(|| Problem::not_found("there is no such file"))?;
    // Not for long: during an upgrade, an older replica answers for the newer version.
    Ok(([(CONTENT_TYPE, *kind), (CACHE_CONTROL, "max-age=3600")], *text))
}
