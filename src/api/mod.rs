//! The HTTP interface. `docs/api.md` describes each route.

mod answer;
mod audit;
pub mod auth;
pub mod body;
mod caller;
mod changes;
pub mod contents;
mod drift;
pub mod events;
mod gate;
mod health;
mod issuer;
mod list;
mod locks;
mod me;
mod migrate;
mod openapi;
mod pause;
pub mod problem;
mod proposals;
mod reconcile;
mod resolve;
mod routes;
mod run_log;
pub mod runs;
pub mod search;
pub mod sso;
pub mod stacks;
mod state;
mod surgery;
mod tokens;
pub mod types;
mod unmanaged;
mod webhooks;

use std::sync::Arc;

use axum::{Router, middleware};
use tokio_util::sync::CancellationToken;

pub use self::auth::AdminToken;
use self::events::Feed;
use crate::controller::Controller;
use crate::store::Store;

#[derive(Clone)]
pub struct App {
    pub store: Store,
    pub admin_token: AdminToken,
    pub controller: Arc<Controller>,
    feed: Feed,
}

impl App {
    /// Event streams end with `closed`.
    pub fn new(
        store: Store,
        controller: Arc<Controller>,
        admin_token: AdminToken,
        closed: CancellationToken,
    ) -> Self {
        Self { feed: Feed::start(store.clone(), closed), store, controller, admin_token }
    }
}

pub fn router(app: App) -> Router {
    gate::router(routes::all()).layer(middleware::from_fn(problem::for_every_error)).with_state(app)
}
