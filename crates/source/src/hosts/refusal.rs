//! What a host says when it refuses a call: why, and when to try again.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value as Json;
use ureq::http::{HeaderMap, StatusCode};

use super::Host;
use crate::http;
use crate::report::printable;

const MAX_REASON_LENGTH: usize = 500;
/// What GitHub asks for after a secondary rate limit that names no time.
const SECONDARY_LIMIT_WAIT: Duration = Duration::from_secs(60);

/// The host's own words. Empty for a page of HTML.
pub fn reason(body: &str) -> String {
    let text = match serde_json::from_str::<Json>(body) {
        Ok(json) => {
            let given = ["message", "error_description", "error"].map(|name| &json[name]);
            let given = given.into_iter().find(|it| !it.is_null());
            given
                .map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into))
                .unwrap_or_default()
        }
        Err(_) if body.trim_start().starts_with('<') => String::new(),
        Err(_) => body.to_owned(),
    };
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    printable(&format!("{line:.MAX_REASON_LENGTH$}"))
}

/// `None` unless the answer says that the same call will work later.
pub fn wait(
    host: Host,
    status: StatusCode,
    headers: &HeaderMap,
    reason: &str,
    now: Timestamp,
) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let until_reset =
        || Some(text("x-ratelimit-reset")?.parse::<i64>().ok()?.saturating_sub(now.as_second()));
    text("retry-after").and_then(http::pause_asked_for).or_else(|| match status.as_u16() {
        403 | 429 if text("x-ratelimit-remaining") == Some("0") => {
            Some(Duration::from_secs(until_reset().unwrap_or(0).max(0).cast_unsigned()))
        }
        403 | 429 if reason.contains("secondary rate limit") => Some(SECONDARY_LIMIT_WAIT),
        // Another status of that commit is being set.
        409 if host == Host::GitLab => Some(Duration::ZERO),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_or_a_busy_gitlab_is_waited_for_and_any_other_refusal_is_quoted() {
        let secondary = r#"{"message": "You have exceeded a secondary rate limit."}"#;
        let cases = [
            (Host::GitHub, 403, "retry-after=7", secondary, Some(7)),
            (Host::GitHub, 403, "x-ratelimit-remaining=0 x-ratelimit-reset=2900", "", Some(1900)),
            (Host::GitHub, 429, "x-ratelimit-remaining=0 x-ratelimit-reset=1", "", Some(0)),
            (
                Host::GitHub,
                403,
                "x-ratelimit-remaining=9 x-ratelimit-reset=2900",
                secondary,
                Some(60),
            ),
            (Host::GitHub, 403, "x-ratelimit-remaining=9", r#"{"message": "SAML"}"#, None),
            (Host::GitHub, 409, "", "", None),
            (Host::GitLab, 409, "", "", Some(0)),
        ];
        for (host, status, headers, body, expected) in cases {
            let pairs = headers.split_whitespace().filter_map(|it| it.split_once('='));
            let headers = pairs
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let (status, now) =
                (StatusCode::from_u16(status).unwrap(), Timestamp::from_second(1000).unwrap());
            assert_eq!(
                wait(host, status, &headers, &reason(body), now).map(|it| it.as_secs()),
                expected
            );
        }
        let bodies = [
            r#"{"error": "insufficient_scope"}"#,
            r#"{"message": {"a": 1}}"#,
            "one\ntwo",
            "<html>",
        ];
        assert_eq!(bodies.map(reason), ["insufficient_scope", r#"{"a":1}"#, "one two", ""]);
    }
}
