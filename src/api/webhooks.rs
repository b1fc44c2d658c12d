//! Events from Git hosts. A signature stands in for the token.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::App;
use super::problem::Problem;
use crate::source::hosts::Delivery;

/// Anyone can make the daemon hold this much. Polling finds a push whose event is larger.
const MOST_BYTES: usize = 5 << 20;

pub async fn receive(
    State(app): State<App>,
    Path(name): Path<String>,
    mut request: Request,
) -> Result<(StatusCode, Json<Value>), Problem> {
    // One answer for every cause, so that a stranger learns no repository's name.
    let refusal = || {
        Problem::new(
            StatusCode::FORBIDDEN,
            "the request is not signed with the `webhook_secret` of a repository of this name",
        )
    };
    let headers = request.headers().clone();
    DefaultBodyLimit::max(MOST_BYTES).apply(&mut request);
    let body = Bytes::from_request(request, &()).await;
    let body = body.map_err(|refusal| Problem::unread_body(refusal, MOST_BYTES))?;

    let setup = app.controller.setup();
    let repository = setup.settings.repositories.get(&name).ok_or_else(refusal)?;
    let secret = repository.webhook_secret().inspect_err(|error| tracing::error!("{error}"));
    let secret = secret.ok().flatten().ok_or_else(refusal)?;
    let delivery = Delivery::verified(&headers, &body, secret.expose()).ok_or_else(refusal)?;
    let event = delivery.event().map_err(Problem::bad_request)?;
    let outcome = app.controller.hear(repository, event).await?;
    tracing::info!(repository = name, outcome, "received a webhook");
    Ok((StatusCode::ACCEPTED, Json(json!({"outcome": outcome}))))
}
