//! Signing in with a token or by the demo's link, and signing out.

use axum::extract::{Query, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::session::{self, Visitor};
use super::{Web, layout, parts};
use crate::api::App;
use crate::api::auth::{self, Caller};
use crate::api::problem::Problem;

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
}

impl Invitation {
    pub fn new() -> Result<Self, Problem> {
        Ok(Self { key: auth::new_secret()? })
    }

    pub fn link(&self) -> String {
        parts::link(INVITATION_PATH, [("key", &self.key)])
    }
}

pub async fn page(Query(SignIn { next, .. }): Query<SignIn>) -> Markup {
    form(&next, None)
}

pub async fn submit(
    State(app): State<App>,
    headers: HeaderMap,
    Form(SignIn { token, next }): Form<SignIn>,
) -> Result<Response, Problem> {
    let caller = match auth::holder_of(&app, &token).await {
        Err(problem) if problem.status() == StatusCode::UNAUTHORIZED => {
            tracing::info!("a sign-in was refused: {problem}");
            return Ok((problem.status(), form(&next, Some(&problem))).into_response());
        }
        other => other?,
    };
    Ok(go_to(own_page(&next), session::start(&app, &caller, &headers).await?))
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
    Ok(go_to("/", session::start(&web.app, &Caller::admin(), &headers).await?))
}

pub async fn sign_out(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(go_to("/sign-in", session::end(&app, &visitor, &headers).await?))
}

fn go_to(page: &str, cookie: String) -> Response {
    ([(SET_COOKIE, cookie)], Redirect::to(page)).into_response()
}

/// A browser reads `//host` and `/\host` as another site, and drops tabs and line breaks first.
fn own_page(next: &str) -> &str {
    let is_path = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_path && next.bytes().all(|c| c.is_ascii_graphic()) { next } else { "/" }
}

fn form(next: &str, refusal: Option<&Problem>) -> Markup {
    let content = html! {
        section.card.alone {
            h1 { "Sign in" }
            @if let Some(refusal) = refusal {
                p.banner.bad role="alert" { (parts::sentence(&refusal.to_string())) }
            }
            form.stacked method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                label for="token" { "Token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus;
                button.primary { "Sign in" }
            }
            p.quiet {
                "An admin makes you one with " code { "aplomb token create" } ". The first is "
                code { "APLOMB_ADMIN_TOKEN" } ", or else the file " code { "admin-token" }
                " in the daemon's data folder."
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
