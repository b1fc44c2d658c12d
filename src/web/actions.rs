//! The forms that change something. Each becomes a request to the API route of the same path.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Extension, Form, Router};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::Web;
use super::session::CSRF_FIELD;
use super::session::Visitor;
use super::{proposal, receipts};
use crate::api::auth::Caller;
use crate::api::problem::Problem;
use crate::api::types::Requested;
use crate::store::{RunId, approvals};
use axum::extract::Path;

/// Each with what the next page says. The page itself shows what has come of it.
pub const ACTIONS: [(&str, &str, &str); 9] = [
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

async fn pass_on(
    State(web): State<Web>,
    Extension(visitor): Extension<Visitor>,
    uri: Uri,
    Form(fields): Form<Vec<(String, String)>>,
) -> Result<Response, Problem> {
    let (page, verb) = uri.path().rsplit_once('/').unwrap_or_default();
    let answer = ask(&web, visitor.caller.clone(), &uri, fields).await?;
    let is_repeat =
        answer.status() == StatusCode::CONFLICT && is_done(&web, &visitor, page, verb).await?;
    if !answer.status().is_success() && !is_repeat {
        return Ok(answer);
    }
    if verb == "reconcile"
        && let Some(run) = json_of::<Requested>(answer).await?.run
    {
        return Ok(Redirect::to(&format!("/runs/{run}")).into_response());
    }
    let page = if verb == "acknowledge" { "/unmanaged" } else { page };
    Ok(Redirect::to(&format!("{page}?done={}", receipts::issue(&visitor, verb))).into_response())
}

/// Whether what the form asks for has been done already, as by the first click of a double click.
async fn is_done(web: &Web, visitor: &Visitor, page: &str, verb: &str) -> Result<bool, Problem> {
    let Some(id) = page.strip_prefix("/runs/").and_then(|it| it.parse().ok()).map(RunId) else {
        return Ok(verb == "resume");
    };
    let name = &visitor.caller.name;
    Ok(match verb {
        "cancel" => visitor.run(&web.app, id).await?.cancelled_by.as_ref() == Some(name),
        "approve" | "reject" => {
            approvals::of_run(&web.app.store, id).await?.last_word_of(name)
                == Some(verb == "approve")
        }
        _ => false,
    })
}

async fn json_of<T: DeserializeOwned>(answer: Response) -> Result<T, Problem> {
    let body =
        axum::body::to_bytes(answer.into_body(), usize::MAX).await.map_err(Problem::internal)?;
    serde_json::from_slice(&body).map_err(Problem::internal)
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
    Ok(proposal::page(&visitor, &name, &json_of(answer).await?).into_response())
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
        ("retry" | "refresh_only" | "destroy" | "unless_paused", "true") => {
            (name, Json::Bool(true))
        }
        ("ids" | "replace", _) => (name, Json::from([value])),
        ("record", _) => (name, value.parse::<i64>().map_or(value.into(), Json::from)),
        _ => (name, Json::String(value)),
    });
    typed.collect::<Map<_, _>>().into()
}
