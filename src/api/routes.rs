//! Every route, and who may call it. `docs/api.md` has the same table, and a test compares the two.

use super::gate::Access::{Admin, Open, Operator, Signed, Viewer};
use super::gate::{Route, route};
use super::{
    audit, health, locks, pause, reconcile, resolve, runs, stacks, state, tokens, webhooks,
};

/// For a token with stack patterns, the gate hides what `/stacks/{name}` and `/runs/{id}` name
/// outside them. A handler that reaches stacks in any other way must ask `Caller::stacks` itself.
pub fn all() -> Vec<Route> {
    vec![
        route("GET", "/healthz", Open, health::alive),
        route("GET", "/readyz", Open, health::ready),
        route("GET", "/metrics", Open, health::metrics),
        route("POST", "/api/v1/webhooks/{repository}", Signed, webhooks::receive),
        route("GET", "/api/v1/stacks", Viewer, stacks::list),
        route("GET", "/api/v1/stacks/{name}", Viewer, stacks::show),
        route("GET", "/api/v1/stacks/{name}/runs", Viewer, runs::list_of_stack),
        route("GET", "/api/v1/stacks/{name}/drift", Viewer, stacks::drift),
        route("GET", "/api/v1/stacks/{name}/resources", Viewer, stacks::resources),
        route("GET", "/api/v1/stacks/{name}/outputs", Viewer, stacks::outputs),
        route("POST", "/api/v1/stacks/{name}/reconcile", Operator, reconcile::reconcile),
        route("POST", "/api/v1/stacks/{name}/pause", Operator, pause::pause),
        route("POST", "/api/v1/stacks/{name}/resume", Operator, pause::resume),
        route("POST", "/api/v1/stacks/{name}/resolve", Operator, resolve::resolve),
        route("POST", "/api/v1/stacks/{name}/rename", Admin, stacks::rename),
        route("GET", "/api/v1/stacks/{name}/state", Admin, state::pull),
        route("POST", "/api/v1/stacks/{name}/state", Admin, state::push),
        route("LOCK", "/api/v1/stacks/{name}/state", Admin, locks::take),
        route("UNLOCK", "/api/v1/stacks/{name}/state", Admin, locks::release),
        route("GET", "/api/v1/stacks/{name}/state/history", Viewer, state::history),
        route("POST", "/api/v1/stacks/{name}/state/rm", Admin, state::remove),
        route("POST", "/api/v1/stacks/{name}/state/mv", Admin, state::rename),
        route("POST", "/api/v1/stacks/{name}/state/rollback", Admin, state::roll_back),
        route("POST", "/api/v1/stacks/{name}/unlock", Admin, locks::unlock),
        route("GET", "/api/v1/runs", Viewer, runs::list),
        route("GET", "/api/v1/runs/{id}", Viewer, runs::show),
        route("GET", "/api/v1/runs/{id}/plan", Viewer, runs::plan),
        route("POST", "/api/v1/runs/{id}/approve", Operator, runs::approve),
        route("POST", "/api/v1/runs/{id}/reject", Operator, runs::reject),
        route("POST", "/api/v1/runs/{id}/cancel", Operator, runs::cancel),
        route("GET", "/api/v1/tokens", Admin, tokens::list),
        route("POST", "/api/v1/tokens", Admin, tokens::create),
        route("POST", "/api/v1/tokens/{token}/revoke", Admin, tokens::revoke),
        route("GET", "/api/v1/audit", Admin, audit::list),
    ]
}
