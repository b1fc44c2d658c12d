//! The bodies of requests.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::openapi::{Extractor, Operation};
use super::problem::Problem;

pub const MAX_BYTES: usize = 2 << 20;
const MIN_TIME: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: usize = 256 << 10;

/// A JSON object, whatever the content type says. No body stands for an empty object.
pub struct Options<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Options<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        // To refuse is safer than to reconcile when asked to destroy.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::bad_request("options go in a JSON body, not in the URL"));
        }
        let body = read(request, MAX_BYTES).await?;
        object(if body.is_empty() { b"{}" } else { &body }).map(Self)
    }
}

impl<T: JsonSchema> Extractor for Options<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.request_schema::<T>();
        operation.takes(schema.get("required").is_some(), schema);
    }
}

pub async fn read(mut request: Request, most_bytes: usize) -> Result<Bytes, Problem> {
    DefaultBodyLimit::max(most_bytes).apply(&mut request);
    let time = MIN_TIME + Duration::from_secs((most_bytes / MIN_BYTES_PER_SECOND) as u64);
    let too_slow = |_| {
        Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body did not arrive within {time:?}"),
        )
    };
    let body =
        tokio::time::timeout(time, Bytes::from_request(request, &())).await.map_err(too_slow)?;
    body.map_err(|refusal| match refusal.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            let most = most_bytes >> 20;
            Problem::new(status, format!("the body is larger than the limit of {most} MiB"))
        }
        status => Problem::new(status, refusal.body_text()),
    })
}

/// An error names the field that is at fault.
pub fn object<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let fields: serde_json::Map<_, _> = serde_json::from_slice(body).map_err(|error| {
        Problem::bad_request(format!("the body must be a JSON object: {error}"))
    })?;
    let object = serde_json::Value::from(fields);
    if holds_nul(&object) {
        return Err(Problem::bad_request("the body holds a NUL character"));
    }
    serde_path_to_error::deserialize(object).map_err(Problem::bad_request)
}

/// PostgreSQL's text cannot.
fn holds_nul(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::String(text) => text.contains('\0'),
        serde_json::Value::Array(items) => items.iter().any(holds_nul),
        serde_json::Value::Object(fields) => fields.values().any(holds_nul),
        _ => false,
    }
}
