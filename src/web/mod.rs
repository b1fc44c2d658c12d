//! The dashboard: pages rendered on the server. `docs/dashboard.md` describes them.
//!
//! Pages read from the store. Whatever changes something is passed on to the API, so that one place
//! checks roles and keeps the audit log.

mod actions;
mod approval;
mod assets;
mod contents;
mod cookies;
mod drift;
mod errors;
mod fleet;
mod fleet_list;
mod found;
mod graph;
mod guard;
mod layout;
mod parts;
mod plan;
mod prefix;
mod proposal;
mod receipts;
mod requests;
mod run;
mod runs;
mod session;
mod sign_in;
mod single_sign_on;
mod stack;
mod timeline;
mod unmanaged;
pub mod values;

use axum::extract::{FromRef, Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, middleware};
use maud::Markup;
use tower_service::Service;

pub use self::sign_in::Invitation;
pub use self::single_sign_on::{COMMAND_LINE_PATH, START_PATH as SSO_START_PATH};
use crate::api::problem::{self, Problem};
use crate::api::{self, App};

type Page = Result<Markup, Problem>;

#[derive(Clone)]
struct Web {
    app: App,
    api: Router,
    invitation: Option<Invitation>,
}

/// The pages, and behind them the API.
pub fn router(app: App, invitation: Option<Invitation>) -> Router {
    let web = Web { api: api::router(app.clone()), app, invitation };
    let pages = Router::new()
        .route("/", get(fleet::page))
        .route("/drift", get(drift::page))
        .route("/unmanaged", get(unmanaged::page))
        .route("/runs", get(runs::page))
        .route("/runs/{id}", get(run::page))
        .route("/runs/{id}/plan.txt", get(plan::text))
        .route("/stacks/{name}", get(stack::page))
        .route("/stacks/{name}/resources", get(contents::resources))
        .route("/stacks/{name}/outputs", get(contents::outputs))
        .route("/stacks/{name}/graph", get(graph::page))
        .route("/events", get(api::events::stream))
        .route(
            COMMAND_LINE_PATH,
            get(single_sign_on::offer_command_line).post(single_sign_on::admit_command_line),
        )
        .merge(actions::routes())
        .route_layer(middleware::from_fn_with_state(web.clone(), session::require));
    let app = web.app.clone();
    let all = pages
        .route("/sign-in", get(sign_in::page).post(sign_in::submit))
        .route("/sign-out", post(sign_in::sign_out))
        .route(SSO_START_PATH, get(single_sign_on::start))
        .route(api::sso::CALLBACK_PATH, get(single_sign_on::callback))
        .route(sign_in::INVITATION_PATH, get(sign_in::accept))
        .route("/assets/{file}", get(assets::file))
        .route_layer(middleware::from_fn(guard::refuse_other_origins))
        .route_layer(middleware::map_response(errors::in_plain_words))
        .route_layer(middleware::from_fn(problem::for_every_error))
        .route_layer(middleware::from_fn(errors::as_pages))
        .route_layer(middleware::map_response(guard::confine))
        .fallback(leave_to_api)
        .with_state(web);
    Router::new().fallback_service(all).layer(middleware::from_fn_with_state(app, prefix::apply))
}

impl Web {
    async fn ask_api(&self, request: Request) -> Response {
        let Ok(response) = self.api.clone().call(request).await;
        response
    }
}

impl FromRef<Web> for App {
    fn from_ref(web: &Web) -> Self {
        web.app.clone()
    }
}

async fn leave_to_api(State(web): State<Web>, request: Request) -> Response {
    let is_for_a_person = errors::is_for_a_person(&request);
    let headers = request.headers().clone();
    let mut response = web.ask_api(request).await;
    match response.status().as_u16() {
        404 if is_for_a_person => {
            if let Ok(Ok(visitor)) = session::identify(&web.app, &headers).await {
                response.extensions_mut().insert(visitor);
            }
            guard::confine(errors::as_page(response, "/").await).await
        }
        _ => response,
    }
}
