//! Every route, and who may call it. The OpenAPI document is made from this table. `docs/api.md`
//! has the same routes, and a test compares the two.

use super::gate::Access::{Admin, Approver, Open, Operator, Reporter, Signed, StateReader, Viewer};
use super::gate::{Route, route};
use super::{
    audit, contents, events, health, issuer, locks, me, migrate, openapi, pause, reconcile,
    resolve, runs, stacks, state, surgery, tokens, webhooks,
};
use super::{changes, drift, proposals, run_log, search, unmanaged};

const NOT_WAITING: &str = "The run is not awaiting approval, or its stack has vanished.";
const NO_ISSUER: &str = "The daemon has no `external_url`.";
const PRUNED: &str = "That version was pruned.";
const BUSY: &str = "A client holds the lock, a run is being applied, or an operation is uncertain. \
                    The document also has the holder's `ID`, `Who`, `Operation`, `Created` and `Info`.";

/// For a token with stack patterns, the gate hides what `/stacks/{name}` and `/runs/{id}` name
/// outside them. A handler that reaches stacks in any other way must ask `Caller::stacks` itself.
pub fn all() -> Vec<Route> {
    vec![
        route("GET", "/healthz", Open, health::alive)
            .about("checkAlive", "Check that the process answers"),
        route("GET", "/readyz", Open, health::ready)
            .about("checkReady", "Check that the database takes a write"),
        route("GET", "/metrics", Open, health::metrics)
            .about("getMetrics", "Read the metrics in Prometheus's text format"),
        route("GET", "/api/v1/openapi.json", Open, openapi::show)
            .about("getOpenApi", "Read this document"),
        route("GET", "/.well-known/openid-configuration", Open, issuer::describe)
            .about("getIssuer", "Read how to verify the identity tokens of runs")
            .refuses(404, NO_ISSUER),
        route("GET", issuer::KEYS_PATH, Open, issuer::keys)
            .about("getIssuerKeys", "Read the public keys of those tokens")
            .refuses(404, NO_ISSUER)
            .refuses(500, "No key can be made.")
            .refuses(503, "The database has failed."),
        route("GET", "/api/v1/me", Viewer, me::show).about("getMe", "Read the caller's name and grants"),
        route("POST", "/api/v1/me/logout", Open, me::log_out).about("logOut", "End the command line's sign-in that sends it").refuses(503, "The database has failed."),
        route("POST", "/api/v1/webhooks/{repository}", Signed, webhooks::receive)
            .about("receiveWebhook", "Tell of a push or a pull request")
            .refuses(403, "The signature is wrong, or no repository of this name has a secret."),
        route("GET", "/api/v1/stacks", Viewer, stacks::list)
            .about("listStacks", "List the stacks, by name"),
        route("GET", "/api/v1/stacks/{name}", Viewer, stacks::show)
            .about("getStack", "Read a stack's status"),
        route("GET", "/api/v1/stacks/{name}/runs", Viewer, runs::list_of_stack)
            .about("listStackRuns", "List a stack's runs, newest first"),
        route("GET", "/api/v1/stacks/{name}/drift", Viewer, drift::list_of_stack)
            .about("listDrift", "List a stack's drift, newest first"),
        route("GET", "/api/v1/stacks/{name}/resources", Viewer, contents::resources)
            .about("listResources", "List a stack's objects, with secrets hidden"),
        route("GET", "/api/v1/stacks/{name}/outputs", Viewer, contents::outputs)
            .about("listOutputs", "List a stack's outputs, with secrets hidden"),
        route("POST", "/api/v1/stacks/{name}/reconcile", Operator, reconcile::reconcile)
            .about("reconcileStack", "Fetch and check a stack now, or replace, refresh or destroy")
            .refuses(409, "The stack has vanished, is watched, lacks an address, or has another request open."),
        route("POST", "/api/v1/stacks/{name}/pause", Operator, pause::pause)
            .about("pauseStack", "Keep checking a stack, and apply nothing").refuses(409, "With `unless_paused`, someone else has paused it."),
        route("POST", "/api/v1/stacks/{name}/resume", Operator, pause::resume)
            .about("resumeStack", "End a stack's pause")
            .refuses(409, "The stack is not paused."),
        route("POST", "/api/v1/stacks/{name}/resolve", Operator, resolve::resolve)
            .about("resolveCreate", "Say what became of an interrupted create")
            .refuses(
                409,
                "There is no such create, the object is managed, or the stack has vanished.",
            ),
        route("POST", "/api/v1/stacks/{name}/keep", Operator, proposals::keep).about("keepDrift", "Turn drift into a pull request")
.refuses(409, "There is no such drift, no patch was proven, or it cannot be pushed."),
route("POST", "/api/v1/stacks/{name}/import", Operator, proposals::import).about("importObjects", "Turn unmanaged objects into a pull request")
.refuses(409, "There is no such object, no patch was proven, or it cannot be pushed."),
route("POST", "/api/v1/stacks/{name}/discover", Operator, unmanaged::discover).about("discoverObjects", "Look for unmanaged objects now")
.refuses(409, "The stack has no `discover`, or has vanished."),
route("POST", "/api/v1/stacks/{name}/acknowledge", Operator, unmanaged::acknowledge).about("acknowledgeObjects", "Say that unmanaged objects are expected")
.refuses(409, "The stack has found no such object."),
route("POST", "/api/v1/stacks/{name}/rename", Admin, stacks::rename)
            .about("renameStack", "Give a vanished stack's state and history a new name")
            .refuses(403, "The new name is outside the token's patterns.")
            .refuses(409, "It is not safe to rename the stack."),
        route("POST", "/api/v1/stacks/{name}/migrate", Admin, migrate::migrate)
            .about("migrateStack", "Take a watched stack over, or hand it back")
            .refuses(409, "It cannot move just now, or has vanished."),
        route("GET", "/api/v1/stacks/{name}/state", StateReader, state::pull)
            .about("pullState", "Read a stack's state file, with its secrets")
            .refuses(404, "The state has no such version.")
            .refuses(410, PRUNED),
        route("POST", "/api/v1/stacks/{name}/state", Admin, state::push)
            .about("pushState", "Store a state file")
            .refuses(
                409,
                "It does not follow from the stack's state, or the lock is no longer held.",
            )
            .refuses(423, BUSY),
        route("LOCK", "/api/v1/stacks/{name}/state", StateReader, locks::take)
            .about("lockState", "Take the lock on a stack's state")
            .refuses(423, BUSY),
        route("UNLOCK", "/api/v1/stacks/{name}/state", StateReader, locks::release)
            .about("unlockState", "Free the lock with this id, or without a body whichever is held")
            .refuses(423, "The lock that is held has another id."),
        route("GET", "/api/v1/stacks/{name}/state/history", Viewer, state::history)
            .about("listStateVersions", "List the versions of a stack's state, newest first"),
        route("POST", "/api/v1/stacks/{name}/state/rm", Admin, surgery::remove)
            .about("removeFromState", "Forget objects without destroying them")
            .refuses(409, "An address matches nothing, or the stack is watched.")
            .refuses(423, BUSY),
        route("POST", "/api/v1/stacks/{name}/state/mv", Admin, surgery::rename)
            .about("moveInState", "Give objects another address")
            .refuses(409, "`from` matches nothing, cannot move to `to`, or the stack is watched.")
            .refuses(423, BUSY),
        route("POST", "/api/v1/stacks/{name}/state/rollback", Admin, surgery::roll_back)
            .about("rollBackState", "Store an earlier version of the state again")
            .refuses(409, "The stack is watched.")
            .refuses(404, "The state has no such version.")
            .refuses(410, PRUNED)
            .refuses(423, BUSY),
        route("POST", "/api/v1/stacks/{name}/unlock", Admin, locks::unlock)
            .about("forceUnlock", "Free the lock that a client has left behind")
            .refuses(409, "No client holds the lock."),
        route("GET", "/api/v1/drift", Viewer, drift::list).about("listAllDrift", "List the drift of all stacks, newest first"),
route("GET", "/api/v1/unmanaged", Viewer, unmanaged::list).about("listUnmanaged", "List the objects that no stack manages").refuses(404, "There is no such `stack`."),
route("GET", "/api/v1/search", Viewer, search::search).about("search", "Find objects, modules and providers"),
route("POST", "/api/v1/changes", Reporter, changes::report).about("reportChanges", "Tell of objects that have changed"),
route("GET", "/api/v1/runs", Viewer, runs::list)
            .about("listRuns", "List the runs of all stacks, newest first"),
        route("GET", "/api/v1/runs/{id}", Viewer, runs::show)
            .about("getRun", "Read a run, with its operations"),
        route("GET", "/api/v1/runs/{id}/plan", Viewer, runs::plan)
            .about("getPlan", "Read a run's plan, with secrets hidden")
            .refuses(404, "The run has no plan."),
        route("GET", "/api/v1/runs/{id}/plan/lines", Viewer, runs::plan_lines)
            .about("getPlanLines", "Read a run's plan as lines that can be coloured")
            .refuses(404, "The run has no plan."),
        route("GET", "/api/v1/runs/{id}/log", Viewer, run_log::show)
            .about("getRunLog", "Read what a run's provisioners and providers said"),
        route("POST", "/api/v1/runs/{id}/approve", Approver, runs::approve)
            .about("approveRun", "Approve a run that waits")
            .refuses(403, "The caller is not among the `approvers`, or has asked for the run.")
            .refuses(409, NOT_WAITING)
            .refuses(409, "The caller has approved it already."),
        route("POST", "/api/v1/runs/{id}/reject", Approver, runs::reject)
            .about("rejectRun", "Reject a run that waits")
            .refuses(409, NOT_WAITING),
        route("POST", "/api/v1/runs/{id}/reopen", Operator, runs::reopen)
            .about("reopenRun", "Have the plan of a rejected run offered again")
            .refuses(409, "The run was not rejected, or its plan has changed since."),
        route("POST", "/api/v1/runs/{id}/cancel", Operator, runs::cancel)
            .about("cancelRun", "Stop a run that is planning or applying")
            .refuses(409, "The run is over, only waits, or is a preview."),
        route("GET", "/api/v1/events", Viewer, events::stream)
            .about("streamEvents", "Follow stacks, runs and drift as they change").refuses(429, "Too many streams are open."),
        route("GET", "/api/v1/tokens", Admin, tokens::list)
            .about("listTokens", "List the tokens, by name"),
        route("POST", "/api/v1/tokens", Admin, tokens::create)
            .about("createToken", "Make a token")
            .refuses(403, "The new token would reach further or last longer than the caller's.")
            .refuses(409, "The name is reserved, or was taken before."),
        route("POST", "/api/v1/tokens/{token}/revoke", Admin, tokens::revoke)
            .about("revokeToken", "Revoke the token of this name")
            .refuses(409, "It is the admin token."),
        route("GET", "/api/v1/audit", Admin, audit::list)
            .about("listAudit", "List what people did, newest first")
            .refuses(404, "There is no such `stack`."),
    ]
}
