//! The one way from a request to its handler: past the token, its role and its stacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::http::header::ALLOW;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{RequestExt, Router};
use futures_util::future::BoxFuture;
use serde_json::{Value as Json, json};

use super::auth::{self, Caller};
use super::openapi::{self, Operation, Signature};
use super::problem::Problem;
use super::{App, runs, stacks};
use crate::store::{self, AuditEntry, Role, RunId, StoreError};

const OF_A_STACK: &str = "/api/v1/stacks/{name}";
const OF_A_RUN: &str = "/api/v1/runs/{id}";

/// Who may call a route.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    Open,
    /// Needs no token, since its handler checks the sender's signature.
    Signed,
    /// Its token may also be in the URL.
    Reporter,
    Viewer,
    Approver,
    Operator,
    Admin,
    /// An admin, or an operator that the stack's `state_readers` names.
    StateReader,
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub access: Access,
    pub id: &'static str,
    pub summary: &'static str,
    /// Describes what the handler takes and gives.
    pub signature: fn(&mut Operation),
    /// The errors that the handler decides on itself, each with its meaning.
    pub refusals: Vec<(u16, &'static str)>,
    handler: Box<dyn Fn(Request, App) -> BoxFuture<'static, Response> + Send + Sync>,
}

/// A route that still needs its words.
pub struct Unnamed(Route);

/// What a request's path names.
enum Subject {
    Stack(String),
    Run(RunId),
    Neither,
}

pub fn route<T, A, H: Handler<T, App> + Signature<A>>(
    method: &'static str,
    path: &'static str,
    access: Access,
    handler: H,
) -> Unnamed {
    let handler = Box::new(move |request, app| -> BoxFuture<'static, Response> {
        Box::pin(handler.clone().call(request, app))
    });
    let (signature, refusals) = (H::describe, Vec::new());
    Unnamed(Route { method, path, access, id: "", summary: "", signature, refusals, handler })
}

impl Unnamed {
    /// Generated clients name their functions after `id`, so it must never change.
    pub fn about(self, id: &'static str, summary: &'static str) -> Route {
        Route { id, summary, ..self.0 }
    }
}

/// Methods are told apart here, since axum knows no `LOCK`.
pub fn router(routes: Vec<Route>) -> Router<App> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        by_path.entry(route.path).or_default().push(route);
    }
    by_path.into_iter().fold(Router::new(), |router, (path, routes)| {
        let routes = Arc::new(routes);
        let handler = move |State(app), request| async move { choose(&routes, app, request).await };
        router.route(path, any(handler))
    })
}

async fn choose(routes: &[Route], app: App, request: Request) -> Response {
    let method = match request.method().as_str() {
        "HEAD" => "GET",
        other => other,
    };
    match routes.iter().find(|route| route.method == method) {
        Some(route) => {
            let response = route.serve(app, request).await.into_response();
            // No type says which errors a handler gives, so every test of the daemon checks that.
            let (id, status) = (route.id, response.status());
            debug_assert!(
                openapi::lists(route, status),
                "`{id}` is not described to give {status}"
            );
            response
        }
        None => {
            let allowed: Vec<_> = routes.iter().map(|route| route.method).collect();
            (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, allowed.join(","))]).into_response()
        }
    }
}

impl Access {
    pub fn least_role(self) -> Option<Role> {
        match self {
            Self::Open | Self::Signed => None,
            Self::Reporter => Some(Role::Reporter),
            Self::Viewer => Some(Role::Viewer),
            Self::Approver => Some(Role::Approver),
            Self::Operator => Some(Role::Operator),
            Self::Admin | Self::StateReader => Some(Role::Admin),
        }
    }
}

impl Route {
    pub fn refuses(mut self, status: u16, meaning: &'static str) -> Self {
        self.refusals.push((status, meaning));
        self
    }

    async fn serve(&self, app: App, mut request: Request) -> Result<Response, Problem> {
        let Some(needed) = self.access.least_role() else {
            return Ok((self.handler)(request, app).await);
        };
        // The dashboard passes on the requests of those who have signed in to it.
        let mut caller = match request.extensions_mut().remove::<Caller>() {
            Some(caller) => caller,
            None => match auth::token_in(request.uri()).filter(|_| needed == Role::Reporter) {
                Some(token) => auth::reporter(&app, &token).await?,
                None => auth::identify(&app, request.headers()).await?,
            },
        };
        let subject = self.subject(&mut request).await?;
        let absence = subject.narrow(&app, &mut caller).await?;
        if !caller.role.includes(needed) && !self.is_granted(&app, &caller, &subject).await? {
            let Caller { name, role, .. } = &caller;
            let detail = json!({ "role": role, "needed": needed });
            self.record(&app, &caller, &subject, "request.refuse", detail).await?;
            return Err(Problem::forbidden(format!(
                "this needs the role `{needed}`, and `{name}` has the role `{role}` here"
            )));
        }
        absence.map_or(Ok(()), Err)?;
        caller.stacks = caller.stacks_with(needed);
        request.extensions_mut().insert(caller.clone());
        let (response, audited) = store::is_audited((self.handler)(request, app.clone())).await;
        // So a handler that forgets its entry still leaves a trace.
        if self.method != "GET" && response.status().is_success() && !audited {
            let recorded = self.record(&app, &caller, &subject, "request.other", json!({})).await;
            if let Err(error) = recorded {
                tracing::error!(by = caller.name, route = self.path, "not audited: {error}");
            }
        }
        Ok(response)
    }

    async fn is_granted(
        &self,
        app: &App,
        caller: &Caller,
        subject: &Subject,
    ) -> Result<bool, StoreError> {
        let (Access::StateReader, Subject::Stack(name), true) =
            (self.access, subject, caller.role.includes(Role::Operator))
        else {
            return Ok(false);
        };
        let (stack, setup) = (store::stacks::find(&app.store, name).await?, app.controller.setup());
        Ok(stack
            .and_then(|it| it.table_in(&setup.settings))
            .is_some_and(|it| it.is_state_reader(&caller.name)))
    }

    async fn subject(&self, request: &mut Request) -> Result<Subject, Problem> {
        let Path(mut parameters) = request
            .extract_parts::<Path<BTreeMap<String, String>>>()
            .await
            .map_err(|refusal| Problem::bad_request(refusal.body_text()))?;
        let mut take = |name| parameters.remove(name).unwrap_or_default();
        if self.path.starts_with(OF_A_STACK) {
            Ok(Subject::Stack(take("name")))
        } else if self.path.starts_with(OF_A_RUN) {
            let id = take("id");
            let invalid = |_| Problem::bad_request(format!("`{id}` is not the number of a run"));
            Ok(Subject::Run(RunId(id.parse().map_err(invalid)?)))
        } else {
            Ok(Subject::Neither)
        }
    }

    /// Nothing of the request's own text is stored, since it could hold a secret.
    async fn record(
        &self,
        app: &App,
        caller: &Caller,
        subject: &Subject,
        action: &'static str,
        mut detail: Json,
    ) -> Result<(), StoreError> {
        detail["route"] = json!(format!("{} {}", self.method, self.path));
        let name = match subject {
            Subject::Stack(name) => Some(name.clone()),
            Subject::Run(id) => {
                detail["run"] = json!(id);
                store::history::run(&app.store, *id).await?.map(|run| run.stack)
            }
            Subject::Neither => None,
        };
        let stack = match name {
            Some(name) => store::stacks::find(&app.store, &name).await?.map(|stack| stack.id),
            None => None,
        };
        store::audit::add(&app.store, stack, &AuditEntry { actor: &caller.name, action, detail })
            .await
    }
}

impl Subject {
    /// Gives `caller` their role on this stack. If they have none, the result is the answer for what
    /// does not exist.
    async fn narrow(&self, app: &App, caller: &mut Caller) -> Result<Option<Problem>, StoreError> {
        let (stack, absence) = match self {
            _ if caller.grants.iter().all(|it| !it.stacks.is_limited()) => return Ok(None),
            Self::Stack(name) => (Some(name.clone()), stacks::absent(name)),
            Self::Run(id) => {
                (store::history::run(&app.store, *id).await?.map(|it| it.stack), runs::absent(*id))
            }
            Self::Neither => return Ok(None),
        };
        let Some(role) = stack.and_then(|it| caller.role_on(&it)) else { return Ok(Some(absence)) };
        caller.role = role;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::routes;

    /// The test that walks the routes of a running daemon takes them from the manual.
    #[test]
    fn the_manual_has_exactly_the_routes_and_says_who_may_call_each() {
        let row = |line: &'static str| {
            let (route, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
            route.contains(" /").then(|| format!("{route} {}", rest.split(' ').next().unwrap()))
        };
        let mut documented: Vec<_> =
            include_str!("../../docs/api.md").lines().filter_map(row).collect();
        let describe = |Route { method, path, access, .. }| {
            let who = access
                .least_role()
                .map_or(format!("{access:?}").to_lowercase(), |it| it.to_string());
            format!("{method} {path} {who}")
        };
        let mut real: Vec<_> = routes::all().into_iter().map(describe).collect();
        documented.sort();
        real.sort();
        assert_eq!(real, documented);
        assert!(real.windows(2).all(|pair| pair[0] != pair[1]));
    }

    #[test]
    fn a_route_that_changes_something_is_not_for_viewers_and_its_subject_is_known() {
        for Route { method, path, access, .. } in routes::all() {
            // Signing out ends only the token that is sent, which may have lost its grants.
            let is_harmless = method == "GET" || path == "/api/v1/me/logout";
            assert!(is_harmless || !matches!(access, Access::Open | Access::Viewer), "{path}");
            let known = [OF_A_STACK, OF_A_RUN, "/api/v1/tokens/{token}"];
            let is_known = !path.contains('{') || known.iter().any(|it| path.starts_with(it));
            assert!(is_known || access.least_role().is_none(), "stack patterns must limit {path}");
        }
    }
}
