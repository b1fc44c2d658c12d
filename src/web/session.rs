//! Who is looking: the session behind a cookie, and the stacks and runs that its token reaches.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::parts::link;
use crate::api::auth::{self, AdminToken, Caller};
use crate::api::events::{self, Events};
use crate::api::problem::Problem;
use crate::api::{App, body, runs, stacks};
use crate::store::{self, NewSession, Role, Run, RunId, StackRecord};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
pub const CSRF_FIELD: &str = "csrf";

#[derive(Clone)]
pub struct Visitor {
    pub caller: Caller,
    session: Vec<u8>,
    csrf: String,
}

/// Gives the value of `Set-Cookie`. With `Lax`, a link in an alert opens signed in.
pub async fn start(app: &App, caller: &Caller, headers: &HeaderMap) -> Result<String, Problem> {
    let secret = auth::new_secret()?;
    let token = Some(&*caller.name).filter(|name| *name != AdminToken::NAME);
    // Replacing the admin token is the only way to revoke it, so that must end its sessions.
    let hash = if token.is_some() { auth::hash(&secret) } else { app.admin_token.bind(&secret) };
    store::sessions::start(
        &app.store,
        &NewSession { hash, token, lifetime: LIFETIME },
        &caller.name,
    )
    .await?;
    // Only the browser knows, if a proxy ends TLS.
    let over_tls =
        headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Ok(cookie(headers, &secret, LIFETIME) + if over_tls { "; Secure" } else { "" })
}

/// Gives the value of `Set-Cookie`.
pub async fn end(app: &App, visitor: &Visitor, headers: &HeaderMap) -> Result<String, Problem> {
    store::sessions::end(&app.store, &visitor.session).await?;
    Ok(cookie(headers, "", Duration::ZERO))
}

pub async fn events(State(app): State<App>, Extension(visitor): Extension<Visitor>) -> Events {
    events::subscribe(app, visitor.caller, Some(visitor.session))
}

fn cookie(headers: &HeaderMap, secret: &str, lifetime: Duration) -> String {
    let (name, seconds) = (cookie_name(headers), lifetime.as_secs());
    format!("{name}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax")
}

/// The ports of a host share their cookies, and two daemons may be forwarded to one laptop.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let port = host.and_then(|host| host.port_u16()).map(|port| format!("_{port}"));
    format!("aplomb_session{}", port.unwrap_or_default())
}

/// Sends a stranger to sign in, and refuses a form that none of this session's pages gave out.
pub async fn require(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_read = request.method().is_safe();
    let Some(visitor) = identify(&app, request.headers()).await? else {
        if !is_read {
            let detail = "your session has ended, so nothing was done";
            return Err(Problem::unauthorized(detail));
        }
        let wanted = request.uri().path_and_query().map(|it| it.as_str()).filter(|it| *it != "/");
        let sign_in = link("/sign-in", [("next", wanted.unwrap_or_default())]);
        return Ok(Redirect::to(&sign_in).into_response());
    };
    if !is_read {
        request = visitor.check_form(request).await?;
    }
    request.extensions_mut().insert(visitor.caller.clone());
    request.extensions_mut().insert(visitor);
    Ok(next.run(request).await)
}

async fn identify(app: &App, headers: &HeaderMap) -> Result<Option<Visitor>, Problem> {
    // Another program on this host may have set a cookie that is not ASCII.
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|c| *c == b';'));
    let mut cookies =
        cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
    let own = cookie_name(headers);
    let Some((_, secret)) = cookies.find(|(name, _)| *name == own) else { return Ok(None) };
    let hashes = [auth::hash(secret), app.admin_token.bind(secret)];
    let session = store::sessions::find(&app.store, &[&hashes[0], &hashes[1]]).await?;
    let Some(session) = session.filter(|it| it.token.is_some() || it.hash == hashes[1]) else {
        return Ok(None);
    };
    let caller = match auth::recall(app, session.token.as_deref().unwrap_or(AdminToken::NAME)).await
    {
        Err(problem) if problem.status() == StatusCode::UNAUTHORIZED => return Ok(None),
        other => other?,
    };
    let csrf = BASE64_URL_SAFE_NO_PAD.encode(auth::hash(&format!("{CSRF_FIELD} {secret}")));
    Ok(Some(Visitor { caller, session: session.hash, csrf }))
}

impl Visitor {
    pub fn may_operate(&self) -> bool {
        self.caller.role.includes(Role::Operator)
    }

    pub async fn stack(&self, app: &App, name: &str) -> Result<StackRecord, Problem> {
        match self.caller.stacks.has(name) {
            true => stacks::find(app, name).await,
            false => Err(stacks::absent(name)),
        }
    }

    pub async fn run(&self, app: &App, id: RunId) -> Result<Run, Problem> {
        let run = store::history::run(&app.store, id)
            .await?
            .filter(|run| self.caller.stacks.has(&run.stack));
        run.ok_or_else(|| runs::absent(id))
    }

    /// The only way to a form that will be accepted.
    pub fn form(&self, action: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name=(CSRF_FIELD) value=(self.csrf);
                (fields)
            }
        }
    }

    async fn check_form(&self, request: Request) -> Result<Request, Problem> {
        let (head, body) = request.into_parts();
        let body = body::read(Request::new(body), body::MAX_BYTES).await?;
        let offered = url::form_urlencoded::parse(&body).find(|(name, _)| name == CSRF_FIELD);
        if !offered.is_some_and(|(_, csrf)| csrf.as_bytes().ct_eq(self.csrf.as_bytes()).into()) {
            return Err(Problem::forbidden(
                "this form is not from your session, so nothing was done",
            ));
        }
        Ok(Request::from_parts(head, Body::from(body)))
    }
}
