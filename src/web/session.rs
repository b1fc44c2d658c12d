//! Who is looking: the session behind a cookie, and the stacks and runs that its token reaches.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::cookies;
use super::parts::link;
use crate::api::auth::{self, AdminToken, Caller};
use crate::api::problem::Problem;
use crate::api::{App, body, runs, stacks};
use crate::settings::Principal;
use crate::store::sessions::{self, LIFETIME, MEMORY, Session};
use crate::store::{self, NewSession, Role, Run, RunId, SessionEnd, StackRecord};

pub const CSRF_FIELD: &str = "csrf";

#[derive(Clone)]
pub struct Visitor {
    pub caller: Caller,
    pub csrf: String,
}

/// Ends the session that the browser had. Gives the value of `Set-Cookie`.
pub async fn start(
    app: &App,
    who: &Principal,
    headers: &HeaderMap,
    is_secure: bool,
) -> Result<String, Problem> {
    end(app, headers, SessionEnd::Replaced).await?;
    let (secret, is_admin) = (auth::new_secret()?, who.name == AdminToken::NAME);
    // Replacing the admin token revokes it, so that must end its sessions.
    let hash = if is_admin { app.admin_token.bind(&secret) } else { auth::hash(&secret) };
    let token = Some(&*who.name).filter(|_| !is_admin && who.person_id.is_none());
    let session = NewSession { hash, token, person_id: who.person_id, is_command_line: false };
    sessions::start(&app.store, &session, &who.name).await?;
    // The cookie outlasts its session, so that any tab can be told why that has ended.
    Ok(cookies::set(&cookie_name(headers), &secret, (LIFETIME + MEMORY).as_secs(), is_secure))
}

pub async fn end(app: &App, headers: &HeaderMap, why: SessionEnd) -> Result<(), Problem> {
    if let Some((_, Some(session))) = find(app, headers).await? {
        sessions::end(&app.store, &session.hash, why).await?;
    }
    Ok(())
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
    let visitor = match identify(&app, request.headers()).await? {
        Ok(visitor) => visitor,
        Err(end) if is_read => {
            let wanted =
                request.uri().path_and_query().map(|it| it.as_str()).filter(|it| *it != "/");
            let end = end.map(|it| it.to_string()).unwrap_or_default();
            let sign_in = link("/sign-in", [("next", wanted.unwrap_or_default()), ("ended", &end)]);
            return Ok(Redirect::to(&sign_in).into_response());
        }
        Err(end) => {
            let why = end.map_or("you are not signed in", SessionEnd::explanation);
            return Err(Problem::unauthorized(format!("{why}, so nothing was done")));
        }
    };
    if !is_read {
        request = visitor.check_form(request).await?;
    }
    request.extensions_mut().insert(visitor.caller.clone());
    request.extensions_mut().insert(visitor.clone());
    let mut response = next.run(request).await;
    // For the menu of an error page.
    response.extensions_mut().insert(visitor);
    Ok(response)
}

/// The inner error is `None` for a browser that has no session at all.
pub async fn identify(
    app: &App,
    headers: &HeaderMap,
) -> Result<Result<Visitor, Option<SessionEnd>>, Problem> {
    let Some((secret, session)) = find(app, headers).await? else { return Ok(Err(None)) };
    // Only a new admin token makes a session unknown while its cookie lasts.
    let Some(session) = session else { return Ok(Err(Some(SessionEnd::TokenEnded))) };
    let csrf = BASE64_URL_SAFE_NO_PAD.encode(auth::hash(&format!("{CSRF_FIELD} {secret}")));
    Ok(auth::of_session(app, session).await?.map(|caller| Visitor { caller, csrf }).map_err(Some))
}

/// The secret in the cookie, and its session.
async fn find<'a>(
    app: &App,
    headers: &'a HeaderMap,
) -> Result<Option<(&'a str, Option<Session>)>, Problem> {
    let Some(secret) = cookies::get(headers, &cookie_name(headers)) else { return Ok(None) };
    let hashes = [auth::hash(secret), app.admin_token.bind(secret)];
    let session = sessions::find(&app.store, &[&hashes[0], &hashes[1]]).await?;
    let is_valid = |it: &Session| {
        !it.is_command_line
            && (it.token.is_some() || it.person_id.is_some() || it.hash == hashes[1])
    };
    Ok(Some((secret, session.filter(is_valid))))
}

impl Visitor {
    pub fn may_operate(&self, stack: &str) -> bool {
        self.caller.may(Role::Operator, stack)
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
            return Err(Problem::forbidden(format!(
                "this form is not from your session as `{}`, so nothing was done",
                self.caller.name
            )));
        }
        Ok(Request::from_parts(head, Body::from(body)))
    }
}
