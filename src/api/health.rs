//! Probes and metrics.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::App;
use super::openapi::{Described, Operation};
use super::problem::Problem;
use crate::controller::MetricsError;
use crate::store;

pub struct Metrics(String);

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], self.0).into_response()
    }
}

impl Described for Metrics {
    fn describe(operation: &mut Operation) {
        <&str>::describe(operation);
    }
}

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    store::readiness::test_write(&app.store).await?;
    Ok("ok\n")
}

pub async fn metrics(State(app): State<App>) -> Result<Metrics, Problem> {
    match app.controller.render_metrics().await {
        Ok(text) => Ok(Metrics(text)),
        Err(MetricsError::Store(error)) => Err(error.into()),
        Err(error) => Err(Problem::internal(error)),
    }
}
