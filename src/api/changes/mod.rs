//! Events that say that objects have changed.

mod formats;

use std::collections::BTreeSet;

use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use self::formats::Message;
use super::answer::Accepted;
use super::auth::Caller;
use super::openapi::{Described, Extractor, Operation};
use super::problem::Problem;
use super::{App, body};
use crate::store;

/// A batch of Kubernetes audit events can be this large.
const MAX_BYTES: usize = 8 << 20;

/// A flood must leave connections to the database for all other work.
static TURNS: Semaphore = Semaphore::const_new(2);

pub enum Answer {
    Taken(Taken),
    Handshake(Handshake),
}

#[derive(Serialize, JsonSchema)]
pub struct Taken {
    /// How many events told of a change.
    events: usize,
}

/// For Event Grid.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handshake {
    validation_response: String,
}

/// The answer does not say what has matched, or a reporter could look for secrets with it.
pub async fn report(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    message: Message,
) -> Result<Answer, Problem> {
    // Events are many, and change nothing.
    store::audit::note_recorded();
    let hints = match message {
        Message::Validation(code) => {
            return Ok(Answer::Handshake(Handshake { validation_response: code }));
        }
        Message::Changes(hints) => hints,
    };
    if !hints.is_empty() {
        let _turn = TURNS.acquire().await;
        store::object_index::update(&app.store, None).await?;
        let stacks =
            BTreeSet::from_iter(store::hints::add(&app.store, &caller.stacks, &hints).await?);
        stacks.iter().for_each(|name| app.controller.hint(name));
    }
    Ok(Answer::Taken(Taken { events: hints.len() }))
}

impl FromRequest<App> for Message {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        let json = serde_json::from_slice(&body::read(request, MAX_BYTES).await?);
        let json =
            json.map_err(|error| Problem::bad_request(format!("the body must be JSON: {error}")))?;
        formats::read(&json).map_err(Problem::bad_request)
    }
}

impl Extractor for Message {
    fn describe(operation: &mut Operation) {
        let about = "A reporter's token, for a sender that cannot set a header.";
        operation.parameter(
            "query",
            "token",
            false,
            json!({ "description": about, "type": "string" }),
        );
        let about = r#"`{"ids": […], "actor": "…"}`, or an event in the form of EventBridge, Pub/Sub, Event Grid or Kubernetes."#;
        operation.takes(true, json!({ "description": about, "type": ["object", "array"] }));
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        match self {
            Self::Taken(taken) => Accepted(taken).into_response(),
            Self::Handshake(handshake) => Json(handshake).into_response(),
        }
    }
}

impl Described for Answer {
    fn describe(operation: &mut Operation) {
        Accepted::<Taken>::describe(operation);
        Json::<Handshake>::describe(operation);
    }
}
