//! Errors as RFC 9457 problem documents.

use axum::extract::Request;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};

use crate::store::StoreError;

const MEDIA_TYPE: &str = "application/problem+json";
const LONGEST_DETAIL: usize = 64 * 1024;
/// What axum's extractors take, unless a route says otherwise.
pub const MOST_BODY_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    status: StatusCode,
    detail: String,
    /// An object of further members.
    more: Json,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), more: json!({}) }
    }

    pub fn with(self, more: Json) -> Self {
        Self { more, ..self }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unread_body(refusal: BytesRejection, most_bytes: usize) -> Self {
        match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => Self::new(status, too_large(most_bytes)),
            status => Self::new(status, refusal.body_text()),
        }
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

fn too_large(most_bytes: usize) -> String {
    format!("the body is larger than the limit of {} MiB", most_bytes >> 20)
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
            _ => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "stored data cannot be read; see the daemon's log",
            ),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut document = self.more;
        document["type"] = json!("about:blank");
        document["title"] = json!(self.status.canonical_reason());
        document["status"] = json!(self.status.as_u16());
        document["detail"] = json!(self.detail);
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, [(CONTENT_TYPE, MEDIA_TYPE)], document.to_string()).into_response()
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
    let is_problem = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE);
    if is_problem || status.as_u16() < 400 {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let detail = match status {
        StatusCode::NOT_FOUND => format!("there is no route {}", uri.path()),
        StatusCode::METHOD_NOT_ALLOWED => format!("{} does not take {method}", uri.path()),
        StatusCode::PAYLOAD_TOO_LARGE => too_large(MOST_BODY_BYTES),
        _ => {
            let text = axum::body::to_bytes(body, LONGEST_DETAIL).await.unwrap_or_default();
            String::from_utf8_lossy(&text).into_owned()
        }
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head.headers, Problem::new(status, detail)).into_response()
}
