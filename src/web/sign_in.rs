//! Signing in with a token or by the demo's link, and signing out.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{Web, layout, parts, session, single_sign_on};
use crate::api::App;
use crate::api::auth::{self, AdminToken};
use crate::api::problem::Problem;
use crate::settings::Principal;
use crate::store::SessionEnd;

pub const INVITATION_PATH: &str = "/sign-in/demo";

/// A link that signs in as the admin. Only the demo has one, since URLs end up in logs.
#[derive(Clone, Deserialize)]
pub struct Invitation {
    key: String,
}

#[derive(Deserialize)]
pub struct SignIn {
    #[serde(default)]
    token: String,
    #[serde(default)]
    next: String,
    ended: Option<SessionEnd>,
}

impl Invitation {
    pub fn new() -> Result<Self, Problem> {
        Ok(Self { key: auth::new_secret()? })
    }

    pub fn link(&self) -> String {
        parts::link(INVITATION_PATH, [("key", &self.key)])
    }
}

pub async fn page(
    State(app): State<App>,
    Query(SignIn { next, ended, .. }): Query<SignIn>,
) -> Markup {
    form(
        &app,
        &next,
        ended.map(
            |it| html! { p.banner.idle role="status" { (parts::sentence(it.explanation())) } },
        ),
    )
}

pub async fn submit(
    State(app): State<App>,
    headers: HeaderMap,
    Form(SignIn { token, next, .. }): Form<SignIn>,
) -> Result<Response, Problem> {
    let may_view = |caller: auth::Caller| match caller.role.includes(crate::store::Role::Viewer) {
        true => Ok(caller),
        false => Err(Problem::unauthorized("a reporter's token cannot sign in")),
    };
    let caller = match auth::holder_of(&app, &token).await.and_then(may_view) {
        Err(problem) if problem.status() == StatusCode::UNAUTHORIZED => {
            tracing::info!("a sign-in was refused: {problem}");
            let banner =
                html! { p.banner.bad role="alert" { (parts::sentence(&problem.to_string())) } };
            return Ok((problem.status(), form(&app, &next, Some(banner))).into_response());
        }
        other => other?,
    };
    // Only the browser knows, if a proxy ends TLS.
    let is_secure =
        headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Ok(go_to(own_page(&next), session::start(&app, &caller.principal, &headers, is_secure).await?))
}

pub async fn accept(
    State(web): State<Web>,
    headers: HeaderMap,
    Query(offered): Query<Invitation>,
) -> Result<Response, Problem> {
    if !web.invitation.is_some_and(|own| own.key.as_bytes().ct_eq(offered.key.as_bytes()).into()) {
        let detail = "this link works only while the demo that printed it runs";
        return Err(Problem::unauthorized(detail));
    }
    Ok(go_to(
        "/",
        session::start(&web.app, &Principal::token(AdminToken::NAME), &headers, false).await?,
    ))
}

/// Any tab may do it, whichever session it was opened in. Another site's form never gets here.
pub async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Result<Redirect, Problem> {
    session::end(&app, &headers, SessionEnd::SignedOut).await?;
    Ok(Redirect::to(&parts::link("/sign-in", [("ended", SessionEnd::SignedOut.to_string())])))
}

fn go_to(page: &str, cookie: String) -> Response {
    ([(SET_COOKIE, cookie)], Redirect::to(page)).into_response()
}

/// A browser reads `//host` and `/\host` as another site, and drops tabs and line breaks first.
pub fn own_page(next: &str) -> &str {
    let is_path = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_path && next.bytes().all(|c| c.is_ascii_graphic()) { next } else { "/" }
}

fn form(app: &App, next: &str, banner: Option<Markup>) -> Markup {
    let settings = &app.controller.setup().settings;
    // The provider sends the browser back to `external_url`, so the attempt must begin there.
    let start = settings.link(single_sign_on::START_PATH).filter(|_| settings.sso.is_some());
    let content = html! {
        section.card.alone {
            h1 { "Sign in" }
            @if let Some(banner) = banner { (banner) }
            @if let Some(start) = &start {
                p.stacked { a.button.primary href=(parts::link(start, [("next", next)])) { "Use single sign-on" } }
            }
            form.stacked method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                label for="token" { "Token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus[start.is_none()];
                button.primary[start.is_none()] { "Sign in" }
            }
            p.quiet {
                "An admin makes you one with " code { "aplomb token create" } "."
                @if settings.admin_token {
                    " The first is " code { "APLOMB_ADMIN_TOKEN" } ", or else the file " code { "admin-token" }
                    " in the daemon's data folder."
                }
            }
        }
    };
    layout::public("Sign in", content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_to_no_other_site() {
        assert_eq!(own_page("/stacks/app?page=2"), "/stacks/app?page=2");
        for next in
            ["", "app", "https://example.com", "//example.com", "/\\example.com", "/\t/a", "é"]
        {
            assert_eq!(own_page(next), "/", "{next:?}");
        }
    }
}
