//! What keeps other sites, and text from outside, from acting in a visitor's name.

use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;

use crate::api::problem::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn confine(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // `no-referrer` would blank the `Origin` of our own forms.
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// The sign-in form has no session yet, and so no token of one to carry.
pub async fn refuse_other_origins(request: Request, next: Next) -> Result<Response, Problem> {
    if !request.method().is_safe() && is_from_elsewhere(request.headers()) {
        return Err(Problem::forbidden("this form was sent from another site"));
    }
    Ok(next.run(request).await)
}

/// Browsers send `Sec-Fetch-Site` only over TLS and to loopback. It holds even behind a proxy that
/// changes `Host`.
fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        host.zip(headers.get(HOST)).is_none_or(|((_, host), own)| host != own)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_is_foreign_unless_the_browser_says_that_it_is_ours() {
        let table = [
            (None, None, false),
            (None, Some("http://aplomb:7373"), false),
            (None, Some("http://aplomb:8080"), true),
            (None, Some("null"), true),
            (Some("same-origin"), Some("https://proxy.example.com"), false),
            (Some("same-site"), Some("http://aplomb:7373"), true),
            (Some("cross-site"), None, true),
        ];
        for (site, origin, expected) in table {
            let given =
                [("host", Some("aplomb:7373")), ("sec-fetch-site", site), ("origin", origin)];
            let header = |(name, value): (&str, Option<&str>)| {
                Some((name.parse().unwrap(), value?.parse().unwrap()))
            };
            let headers = given.into_iter().filter_map(header).collect();
            assert_eq!(is_from_elsewhere(&headers), expected, "{site:?} {origin:?}");
        }
    }
}
