//! Events from Git hosts. A signature stands in for the token.

use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::answer::Accepted;
use super::openapi::{Extractor, Operation};
use super::problem::Problem;
use super::{App, body};
use crate::source::hosts::{Delivery, SIGNATURE_HEADERS};

/// Anyone can make the daemon hold this much. Polling finds a push whose event is larger.
const MAX_BYTES: usize = 5 << 20;

/// As it was sent, since the signature covers the bytes.
pub struct HostEvent(Bytes);

#[derive(Serialize, JsonSchema)]
pub struct Heard {
    /// What the daemon does about the event, or why it ignores it.
    outcome: &'static str,
}

impl FromRequest<App> for HostEvent {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        body::read(request, MAX_BYTES).await.map(Self)
    }
}

impl Extractor for HostEvent {
    fn describe(operation: &mut Operation) {
        for (host, _, header) in SIGNATURE_HEADERS {
            let about = format!("The kind of event. It must come with the signature of {host:?}.");
            let schema = json!({ "description": about, "type": "string" });
            operation.parameter("header", header, false, schema);
        }
        let about = "The event, in the host's own format. That of a push is not read.";
        operation.takes(false, json!({ "description": about }));
    }
}

pub async fn receive(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
    HostEvent(body): HostEvent,
) -> Result<Accepted<Heard>, Problem> {
    // One answer for every cause, so that a stranger learns no repository's name.
    let refusal = || {
        Problem::forbidden(
            "the request is not signed with the `webhook_secret` of a repository of this name",
        )
    };
    let setup = app.controller.setup();
    let repository = setup.settings.repositories.get(&name).ok_or_else(refusal)?;
    let secret = repository.webhook_secret().inspect_err(|error| tracing::error!("{error}"));
    let secret = secret.ok().flatten().ok_or_else(refusal)?;
    let delivery = Delivery::verified(&headers, &body, secret.expose()).ok_or_else(refusal)?;
    let event = delivery.event().map_err(Problem::bad_request)?;
    let outcome = app.controller.hear(repository, event).await?;
    tracing::info!(repository = name, outcome, "received a webhook");
    Ok(Accepted(Heard { outcome }))
}
