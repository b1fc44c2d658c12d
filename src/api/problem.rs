//! Errors as RFC 9457 problem documents.

use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::store::StoreError;

pub const MEDIA_TYPE: &str = "application/problem+json";
const MAX_DETAIL_LENGTH: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    status: StatusCode,
    detail: String,
    /// An object of further members.
    more: Json,
}

/// An RFC 9457 problem document.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct Document {
    /// Always `about:blank`.
    #[serde(rename = "type")]
    kind: &'static str,
    /// The name of the status.
    title: &'static str,
    #[schemars(range(min = 400, max = 599))]
    status: u16,
    /// The cause, in words for people.
    detail: String,
    #[serde(flatten)]
    more: Json,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), more: json!({}) }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn with(self, more: Json) -> Self {
        Self { more, ..self }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    pub fn unauthorized(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    pub fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }
}

/// The cause goes to the log alone, since some routes are open to all.
impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if let StoreError::Pruned { .. } = error {
            return Self::new(StatusCode::GONE, error);
        }
        tracing::error!("cannot answer a request: {error}");
        match error {
            StoreError::Database(_) | StoreError::Timeout => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the database failed; see the daemon's log",
            ),
            _ => Self::internal("stored data cannot be read; see the daemon's log"),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail, more } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let document =
            Document { kind: "about:blank", title, status: status.as_u16(), detail, more };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, [(CONTENT_TYPE, MEDIA_TYPE)], json!(document).to_string())
            .into_response()
    }
}

/// Gives the router's and the extractors' own errors the same form as ours.
pub async fn for_every_error(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    // PostgreSQL's text cannot hold one, so it would pass for a failure of the database.
    if uri.path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
        return Problem::bad_request("the URL holds a NUL character").into_response();
    }
    let response = next.run(request).await;
    let status = response.status();
    // A page explains itself.
    let is_final =
        |kind: &HeaderValue| kind == MEDIA_TYPE || kind.as_bytes().starts_with(b"text/html");
    if response.headers().get(CONTENT_TYPE).is_some_and(is_final) || status.as_u16() < 400 {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let detail = match status {
        StatusCode::NOT_FOUND => format!("there is no route {}", uri.path()),
        StatusCode::METHOD_NOT_ALLOWED => format!("{} does not take {method}", uri.path()),
        _ => {
            let text = axum::body::to_bytes(body, MAX_DETAIL_LENGTH).await.unwrap_or_default();
            String::from_utf8_lossy(&text).into_owned()
        }
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head.headers, Problem::new(status, detail)).into_response()
}
