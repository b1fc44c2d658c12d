//! The forms that change something. Each becomes a request to the API route of the same path.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Extension, Form, Router};
use serde_json::{Map, Value as Json};

use super::Web;
use super::proposal;
use super::session::CSRF_FIELD;
use super::session::Visitor;
use crate::api::auth::Caller;
use crate::api::problem::Problem;
use axum::extract::Path;

/// Each with what the next page says. The page itself shows what has come of it.
const ACTIONS: [(&str, &str, &str); 9] = [
    ("/stacks/{name}", "reconcile", "Aplomb was asked to fetch and check this stack now."),
    ("/stacks/{name}", "pause", "Your pause is saved."),
    ("/stacks/{name}", "resume", "The pause is over."),
    ("/stacks/{name}", "resolve", "Your answer is saved."),
    ("/stacks/{name}", "acknowledge", "That object is no longer reported."),
    ("/runs/{id}", "approve", "Your approval is saved."),
    ("/runs/{id}", "reject", "Your rejection is saved."),
    ("/runs/{id}", "reopen", "The stack is planned again, and a new run will ask."),
    ("/runs/{id}", "cancel", "The run was asked to stop."),
];

pub fn routes() -> Router<Web> {
    let proposals = Router::new()
        .route("/stacks/{name}/keep", post(propose))
        .route("/stacks/{name}/import", post(propose));
    ACTIONS.iter().fold(proposals, |router, (page, verb, _)| {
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
    let answer = ask(&web, caller, &uri, fields).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let (page, verb) = uri.path().rsplit_once('/').unwrap_or_default();
    let page = if verb == "acknowledge" { "/unmanaged" } else { page };
    Ok(Redirect::to(&format!("{page}?done={verb}")).into_response())
}

/// Its answer is a page of its own, since a patch is stored nowhere but in its branch.
async fn propose(
    State(web): State<Web>,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    uri: Uri,
    Form(fields): Form<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    let answer = ask(&web, visitor.caller.clone(), &uri, fields).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let body =
        axum::body::to_bytes(answer.into_body(), usize::MAX).await.map_err(Problem::internal)?;
    Ok(proposal::page(&visitor, &name, &serde_json::from_slice(&body).map_err(Problem::internal)?)
        .into_response())
}

async fn ask(
    web: &Web,
    caller: Caller,
    uri: &Uri,
    fields: Vec<(String, String)>,
) -> Result<Response, Problem> {
    let request = Request::builder()
        .method(Method::POST)
        .uri(format!("/api/v1{}", uri.path()))
        .extension(caller);
    Ok(web
        .ask_api(
            request.body(Body::from(options(fields).to_string())).map_err(Problem::bad_request)?,
        )
        .await)
}

/// A field that was left empty is left out.
fn options(fields: Vec<(String, String)>) -> Json {
    let given = fields.into_iter().filter(|(name, value)| name != CSRF_FIELD && !value.is_empty());
    let typed = given.map(|(name, value)| match (name.as_str(), value.as_str()) {
        ("retry", "true") => (name, Json::Bool(true)),
        ("ids", _) => (name, Json::from([value])),
        ("record", _) => (name, value.parse::<i64>().map_or(value.into(), Json::from)),
        _ => (name, Json::String(value)),
    });
    typed.collect::<Map<_, _>>().into()
}
