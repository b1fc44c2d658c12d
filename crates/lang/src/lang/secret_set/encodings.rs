//! The other shapes in which programs repeat a text.

use std::io::Read;
use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::GzDecoder;
use regex::Regex;
use serde_json::Value as Json;

/// Of what one piece of gzip unpacks to, only so much is searched.
const MAX_UNPACKED_BYTES: u64 = 4 << 20;

/// `secret` as JSON, YAML, XML and URLs escape it. Some of these are the text itself.
pub fn escaped(secret: &str) -> Vec<String> {
    let trimmed = secret.trim();
    let (json, go_json) = (in_json(trimmed), in_go_json(trimmed));
    let xml = trimmed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut variants = vec![in_json(secret), in_json(&json), in_go_json(&go_json), json, go_json];
    variants.extend([
        xml.replace('"', "&quot;"),
        xml.replace('"', "&#34;").replace('\'', "&#39;"),
        xml,
    ]);
    variants.extend([trimmed.replace('\'', "''"), unindented(trimmed)]);
    if !trimmed.contains('\n') {
        let in_url: String = url::form_urlencoded::byte_serialize(trimmed.as_bytes()).collect();
        // Too short a secret gives no run that `base64_runs` would find.
        variants.extend([
            in_url.replace('+', "%20"),
            in_url,
            BASE64_STANDARD_NO_PAD.encode(secret),
        ]);
    }
    variants
}

/// The same however the text was indented or folded.
pub fn unindented(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Each part of `text` that could be base64, with the texts that it could stand for. Letters just
/// before an encoding shift it, so each of the four starts is tried.
pub fn base64_runs(
    text: &str,
) -> impl Iterator<Item = (Range<usize>, impl Iterator<Item = String>)> {
    static RUN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([A-Za-z0-9+/_-]{60,}\r?\n)*[A-Za-z0-9+/_-]{12,}(\r?\n[A-Za-z0-9+/_-]*=)?=*")
            .expect("the pattern is valid")
    });
    RUN.find_iter(text).map(|run| {
        let digits =
            run.as_str().replace(['\r', '\n', '='], "").replace('-', "+").replace('_', "/");
        (run.range(), (0..4).filter_map(move |start| decoded(&digits[start..])))
    })
}

fn decoded(digits: &str) -> Option<String> {
    // Zeros complete the last group, whatever follows the encoding in its run.
    let padding = "A".repeat(digits.len().next_multiple_of(4) - digits.len());
    let bytes = BASE64_STANDARD_NO_PAD.decode(digits.to_owned() + &padding).ok()?;
    let mut unpacked = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        // What was unpacked before an error is searched all the same.
        let _ = GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked);
    }
    Some(String::from_utf8_lossy(if unpacked.is_empty() { &bytes } else { &unpacked }).into())
}

fn in_json(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Go, and so `jsonencode` and most providers, also escapes what is markup in HTML.
fn in_go_json(text: &str) -> String {
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['&', '<', '>', '\u{2028}', '\u{2029}'].into_iter().fold(in_json(text), escape)
}
