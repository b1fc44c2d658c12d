//! A request's options.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use serde::de::DeserializeOwned;

use super::problem::{MOST_BODY_BYTES, Problem};

/// A JSON object, whatever the content type says. No body stands for an empty object.
pub struct Options<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Options<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        // To refuse is safer than to reconcile when asked to destroy.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::bad_request("options go in a JSON body, not in the URL"));
        }
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|refusal| Problem::unread_body(refusal, MOST_BODY_BYTES))?;
        let object: serde_json::Map<_, _> =
            serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).map_err(
                |error| Problem::bad_request(format!("the body must be a JSON object: {error}")),
            )?;
        let object = serde_json::Value::from(object);
        if holds_nul(&object) {
            return Err(Problem::bad_request("the body holds a NUL character"));
        }
        T::deserialize(object).map(Self).map_err(Problem::bad_request)
    }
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
