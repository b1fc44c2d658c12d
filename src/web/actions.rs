//! The forms that change something. Each becomes a request to the API route of the same path.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Extension, Form, Router};
use serde_json::{Map, Value as Json};

use super::Web;
use super::session::CSRF_FIELD;
use crate::api::auth::Caller;
use crate::api::problem::Problem;

/// Each with what the next page says. The page itself shows what has come of it.
const ACTIONS: [(&str, &str, &str); 8] = [
    ("/stacks/{name}", "reconcile", "Aplomb was asked to fetch and check this stack now."),
    ("/stacks/{name}", "pause", "Your pause is saved."),
    ("/stacks/{name}", "resume", "The pause is over."),
    ("/stacks/{name}", "resolve", "Your answer is saved."),
    ("/runs/{id}", "approve", "Your approval is saved."),
    ("/runs/{id}", "reject", "Your rejection is saved."),
    ("/runs/{id}", "reopen", "The stack is planned again, and a new run will ask."),
    ("/runs/{id}", "cancel", "The run was asked to stop."),
];

pub fn routes() -> Router<Web> {
    ACTIONS.iter().fold(Router::new(), |router, (page, verb, _)| {
        router.route(&format!("{page}/{verb}"), post(pass_on))
    })
}

/// What to say after the action whose verb is `done`.
pub fn receipt(done: &str) -> Option<&'static str> {
    ACTIONS.iter().find(|(_, verb, _)| *verb == done).map(|(.., receipt)| *receipt)
}

async fn pass_on(
    State(web): State<Web>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    Form(fields): Form<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    let request = Request::builder()
        .method(Method::POST)
        .uri(format!("/api/v1{}", uri.path()))
        .extension(caller)
        .body(Body::from(options(fields).to_string()))
        .map_err(Problem::bad_request)?;
    let answer = web.ask_api(request).await;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let (page, verb) = uri.path().rsplit_once('/').unwrap_or_default();
    Ok(Redirect::to(&format!("{page}?done={verb}")).into_response())
}

/// A field that was left empty is left out.
fn options(fields: Vec<(String, String)>) -> Json {
    let given = fields.into_iter().filter(|(name, value)| name != CSRF_FIELD && !value.is_empty());
    let typed = given.map(|(name, value)| match (name.as_str(), value.as_str()) {
        ("retry", "true") => (name, Json::Bool(true)),
        _ => (name, Json::String(value)),
    });
    typed.collect::<Map<_, _>>().into()
}
