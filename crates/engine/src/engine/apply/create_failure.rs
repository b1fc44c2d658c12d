//! Whether a create that failed may have made its object all the same. Providers give only text.

use std::sync::LazyLock;

use regex::{RegexSet, RegexSetBuilder};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CreateFailure {
    /// The request may have been carried out.
    Uncertain,
    /// It was turned down, or never sent.
    Refused,
    Unclear,
}

/// What stands before an HTTP status in an error, as in `StatusCode: 403` or `response code '504'`.
macro_rules! status {
    ($digits:literal) => {
        concat!(r#"(status|code|http(/[\d.]+)?|error|response|got)\W{1,4}"#, $digits, r"\b")
    };
}

/// The first that matches decides. A status outranks words, since a refusal may well speak of an
/// argument named `timeout`.
const PATTERNS: [(&str, CreateFailure); 10] = {
    use CreateFailure::{Refused, Uncertain};
    [
        (status!(r"(5\d\d|408|499)"), Uncertain),
        (r"\b5\d\d (internal|bad gateway|service unavailable|gateway)|: 5\d\d \S", Uncertain),
        (status!(r"4\d\d"), Refused),
        (r"connection refused|no such host|network is unreachable|x509: ", Refused),
        // The first is all that Go's usual retrying client says of a 5xx.
        (r"giving up after \d+ attempt|may\W+have been created", Uncertain),
        (r"timed? ?out|deadline ?exceeded|context cancell?ed|request cancell?ed", Uncertain),
        (
            r"\beof\b|connection (reset|closed|lost|aborted)|broken pipe|bad connection|stream error|goaway|transport is closing|terminating connection|server closed",
            Uncertain,
        ),
        (
            r"bad ?gateway|service ?unavailable|code = (unavailable|internal)|internal ?(server ?)?(error|failure)|unable to handle the request|an error on the server",
            Uncertain,
        ),
        (
            r"denied|forbidden|unauthori[sz]ed|not authori[sz]ed|not permitted|authentication failed|bad request|\b4\d\d [a-z]",
            Refused,
        ),
        (
            r#"already ?exists|file exists|" not found|does not exist|no such file|(not|is) a directory|read-only|invalid ?(param|argument|input|request|value)|is invalid|validation ?(error|exception)|quota|limit ?exceeded|throttl|too many requests|syntax error"#,
            Refused,
        ),
    ]
};

pub fn classify(text: &str) -> CreateFailure {
    static ALL: LazyLock<RegexSet> = LazyLock::new(|| {
        let mut builder = RegexSetBuilder::new(PATTERNS.map(|(pattern, _)| pattern));
        builder.case_insensitive(true).build().expect("a test compiles them")
    });
    ALL.matches(text).iter().next().map_or(CreateFailure::Unclear, |first| PATTERNS[first].1)
}

#[cfg(test)]
mod tests {
    use super::CreateFailure::*;
    use super::*;

    #[test]
    fn an_error_says_whether_its_object_may_exist() {
        let cases = [
            (r#"unexpected response code '504': {"error": "gateway timeout"}"#, Uncertain),
            ("Error making API request. URL: POST /v1/entity Code: 502. Errors: none", Uncertain),
            (
                "https response error StatusCode: 503, RequestID: 1, api error Unavailable",
                Uncertain,
            ),
            ("googleapi: Error 500: the backend failed", Uncertain),
            ("unexpected status 408 (408 Request Timeout)", Uncertain),
            ("POST https://git.example.com/repos: 502 Server Error []", Uncertain),
            ("StatusCode: 409 after a retry of StatusCode: 500", Uncertain),
            (r#"Post "http://127.0.0.1:1/things": EOF"#, Uncertain),
            ("read tcp 127.0.0.1:404->127.0.0.1:500: connection reset by peer", Uncertain),
            (
                "context deadline exceeded (Client.Timeout exceeded while awaiting headers)",
                Uncertain,
            ),
            ("dial tcp 10.0.0.1:443: i/o timeout", Uncertain),
            ("rpc error: code = Unavailable desc = error reading from server", Uncertain),
            ("driver: bad connection", Uncertain),
            ("POST http://127.0.0.1:1/things giving up after 1 attempt(s)", Uncertain),
            (
                "internal validation failed; object ID is not set, but *may* have been created",
                Uncertain,
            ),
            ("giving up after 3 attempt(s): dial tcp 127.0.0.1:1: connection refused", Refused),
            ("the new object was not found", Unclear),
            ("Code: 403. Errors: * denied", Refused),
            (
                "StatusCode: 400, InvalidParameterValueException: timeout must be at most 900",
                Refused,
            ),
            ("unexpected response code '429': slow down", Refused),
            ("POST https://git.example.com/repos: 422 Validation Failed", Refused),
            ("dial tcp 127.0.0.1:5000: connect: connection refused", Refused),
            ("dial tcp: lookup api.example.com: no such host", Refused),
            (r#"pq: database "shop" already exists"#, Refused),
            (r#"namespaces "shop" not found"#, Refused),
            ("mkdir /etc/passwd: not a directory", Refused),
            ("the size must be below 500", Unclear),
            ("failed to find the id in the response", Unclear),
            ("invalid character '<' looking for beginning of value", Unclear),
            ("unexpected response code '302'", Unclear),
        ];
        for (text, expected) in cases {
            assert_eq!(classify(text), expected, "{text}");
        }
    }
}
