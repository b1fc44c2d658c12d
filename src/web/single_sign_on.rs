//! The browser's way to the identity provider and back, and lending that sign-in to a command line.

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::http::header::SET_COOKIE;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::{Markup, html};
use serde::Deserialize;

use super::session::{self, Visitor};
use super::sign_in::own_page;
use super::{Page, cookies, layout};
use crate::api::App;
use crate::api::auth;
use crate::api::problem::Problem;
use crate::api::sso::{self, Attempt};
use crate::report::printable;
use crate::store::{self, NewSession};

pub const START_PATH: &str = "/sign-in/sso";
pub const COMMAND_LINE_PATH: &str = "/sign-in/command-line";
const MAX_ATTEMPT_SECONDS: u64 = 900;
/// Several of these cookies must fit in one request.
const MAX_NEXT_BYTES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: String,
    error: Option<String>,
    error_description: String,
}

/// `key` is the hash of the secret that the command line has made.
#[derive(Deserialize)]
pub struct CommandLine {
    key: String,
    #[serde(default)]
    code: String,
}

pub async fn start(
    State(app): State<App>,
    Query(Start { next }): Query<Start>,
) -> Result<Response, Problem> {
    let attempt = Attempt { secret: auth::new_secret()? };
    let next = Some(own_page(&next)).filter(|it| it.len() <= MAX_NEXT_BYTES).unwrap_or("/");
    let value = format!("{}.{}", attempt.secret, BASE64_URL_SAFE_NO_PAD.encode(next));
    let cookie =
        cookies::set(&cookie_name(&attempt.state()), &value, MAX_ATTEMPT_SECONDS, is_secure(&app));
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&sso::begin(&app, attempt).await?)).into_response())
}

pub async fn callback(
    State(app): State<App>,
    headers: HeaderMap,
    Query(Callback { state, code, error, error_description }): Query<Callback>,
) -> Result<Response, Problem> {
    let name = cookie_name(&state);
    let began = cookies::get(&headers, &name).and_then(|it| it.split_once('.'));
    let began = began.map(|(secret, next)| (Attempt { secret: secret.into() }, next));
    let (attempt, next) =
        began.filter(|(attempt, _)| attempt.state() == state).ok_or_else(|| {
            Problem::unauthorized("this browser has not begun that sign-in, or did so too long ago")
        })?;
    if let Some(error) = error {
        let words = printable(&format!("{error:.100} {error_description:.500}"));
        return Err(Problem::unauthorized(format!("the identity provider has refused: {words}")));
    }
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let person = sso::complete(&app, attempt, code).await?;
    let all = [
        session::start(&app, &person, &headers, is_secure(&app)).await?,
        cookies::set(&name, "", 0, is_secure(&app)),
    ];
    let onward = Redirect::to(own_page(str::from_utf8(&next).unwrap_or_default()));
    Ok((AppendHeaders(all.map(|it| (SET_COOKIE, it))), onward).into_response())
}

pub async fn offer_command_line(
    Extension(visitor): Extension<Visitor>,
    Query(CommandLine { key, .. }): Query<CommandLine>,
) -> Page {
    hash_in(&key)?;
    person_id(&visitor)?;
    Ok(command_line_page(html! {
        p {
            "The command line will act as " strong { (visitor.caller.name) } " for 12 hours. Go on only if you have just run "
            code { "aplomb login" } " yourself. Never type a code that someone has sent you."
        }
        (visitor.form(COMMAND_LINE_PATH, html! {
            div.stacked {
                input type="hidden" name="key" value=(key);
                label for="code" { "The code in your terminal" }
                input #code name="code" autocomplete="off" required autofocus;
                button.primary { "Sign the command line in" }
            }
        }))
    }))
}

pub async fn admit_command_line(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Form(CommandLine { key, code }): Form<CommandLine>,
) -> Page {
    let (hash, person_id) = (hash_in(&key)?, Some(person_id(&visitor)?));
    let bare = |text: &str| text.to_uppercase().replace([' ', '-'], "");
    if bare(&code) != bare(&auth::login_code(&hash)) {
        return Err(Problem::bad_request("that is not the code that `aplomb login` shows"));
    }
    let session = NewSession { hash, token: None, person_id, is_command_line: true };
    if !store::sessions::start(&app.store, &session, &visitor.caller.name).await? {
        return Err(Problem::conflict("this link has been used; run `aplomb login` again"));
    }
    Ok(command_line_page(
        html! { p role="status" { "The command line is signed in. You can close this tab." } },
    ))
}

fn command_line_page(content: Markup) -> Markup {
    const TITLE: &str = "Sign in the command line";
    layout::public(TITLE, html! { section.card.alone { h1 { (TITLE) } (content) } })
}

fn person_id(visitor: &Visitor) -> Result<i64, Problem> {
    visitor.caller.principal.person_id.ok_or_else(|| {
        Problem::forbidden(
            "this browser is signed in with a token; sign out, and use single sign-on",
        )
    })
}

fn hash_in(key: &str) -> Result<[u8; 32], Problem> {
    let hash = BASE64_URL_SAFE_NO_PAD.decode(key).ok().and_then(|it| it.try_into().ok());
    hash.ok_or_else(|| {
        Problem::bad_request("this link is not whole; copy it again from the terminal")
    })
}

/// Each attempt has its own, since several tabs may be signing in.
fn cookie_name(state: &str) -> String {
    format!("aplomb_sign_in_{state:.12}")
}

fn is_secure(app: &App) -> bool {
    app.controller.setup().settings.external_url.as_ref().is_some_and(|it| it.starts_with("https:"))
}
