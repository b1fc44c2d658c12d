//! The HTTP interface. `docs/api.md` describes each route.

mod answer;
mod audit;
mod auth;
mod body;
mod gate;
mod health;
mod list;
mod locks;
mod openapi;
mod pause;
mod problem;
mod reconcile;
mod resolve;
mod routes;
mod runs;
mod stacks;
mod state;
mod surgery;
mod tokens;
mod webhooks;

use std::sync::Arc;

use axum::{Router, middleware};

pub use self::auth::AdminToken;
use crate::controller::Controller;
use crate::store::Store;

#[derive(Clone)]
struct App {
    store: Store,
    controller: Arc<Controller>,
    admin_token: AdminToken,
}

pub fn router(store: Store, controller: Arc<Controller>, admin_token: AdminToken) -> Router {
    gate::router(routes::all())
        .layer(middleware::from_fn(problem::for_every_error))
        .with_state(App { store, controller, admin_token })
}
