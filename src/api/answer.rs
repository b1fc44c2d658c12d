//! JSON answers with another status than 200. The type says which, so that it can be described.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::{Described, Operation};

/// It may hold a secret, so no cache may keep it.
pub struct Created<T>(pub T);

/// The work is still to be done.
pub struct Accepted<T>(pub T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Described for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.gives_json::<T>(201);
        operation.sets(201, CACHE_CONTROL, "no-store");
    }
}

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Described for Accepted<T> {
    fn describe(operation: &mut Operation) {
        operation.gives_json::<T>(202);
    }
}
