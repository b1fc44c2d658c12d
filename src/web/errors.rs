//! Errors as pages that say what to do next.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;
use serde::Deserialize;

use super::layout::{self, Frame};
use super::parts::{link, sentence};
use super::session::Visitor;
use crate::api::problem::{MEDIA_TYPE, Problem};

#[derive(Default, Deserialize)]
struct Document {
    detail: String,
}

pub fn is_for_a_person(request: &Request) -> bool {
    let accepted = request.headers().get(ACCEPT).and_then(|kinds| kinds.to_str().ok());
    accepted.is_some_and(|kinds| kinds.contains("text/html"))
        && !request.uri().path().starts_with("/api/")
}

pub async fn as_pages(request: Request, next: Next) -> Response {
    // A form is sent to a verb under the page that it was on.
    let back = match request.uri().path().rsplit_once('/') {
        Some(("/sign-in", _)) => "/".to_owned(),
        Some((page, _)) if !request.method().is_safe() && !page.is_empty() => page.to_owned(),
        _ => "/".to_owned(),
    };
    let response = next.run(request).await;
    let is_problem = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE);
    if is_problem { as_page(response, &back).await } else { response }
}

/// An extractor's refusal speaks of types and parsers.
pub async fn in_plain_words(response: Response) -> Response {
    let is_text = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
    if !is_text || !matches!(response.status().as_u16(), 400 | 415 | 422) {
        return response;
    }
    let (head, _) = response.into_parts();
    let detail = "a part of this address or form is not one that aplomb gives out";
    (head.extensions, Problem::new(head.status, detail)).into_response()
}

/// `problem` is a problem document.
pub async fn as_page(problem: Response, back: &str) -> Response {
    let (status, visitor) = (problem.status(), problem.extensions().get::<Visitor>().cloned());
    let body = axum::body::to_bytes(problem.into_body(), usize::MAX).await.unwrap_or_default();
    let Document { detail } = serde_json::from_slice(&body).unwrap_or_default();
    let (title, advice) = match status {
        StatusCode::UNAUTHORIZED => ("Not signed in", "Sign in, and try again."),
        StatusCode::FORBIDDEN => {
            ("Not allowed", "Go back and try again from a fresh page, or ask an admin for access.")
        }
        StatusCode::NOT_FOUND => (
            "Not found",
            "It may have been renamed or pruned, or lie outside the stacks that you may see.",
        ),
        StatusCode::CONFLICT => ("Things have moved on", "Go back to see how they stand now."),
        _ if status.is_server_error() => (
            "Aplomb cannot answer",
            "Reload in a moment. If this lasts, look at the daemon's log and its database.",
        ),
        _ => ("That did not work", "Go back, correct it, and try again."),
    };
    let content = html! {
        section.card.alone {
            h1 { (title) }
            p { (sentence(&detail)) }
            p.quiet { (advice) }
            @match (status, back) {
                (StatusCode::UNAUTHORIZED, _) => {
                    a.button.primary href=(link("/sign-in", [("next", back)])) { "Sign in" }
                }
                (_, "/") => a.button.primary href="/" { "See all stacks" },
                _ => a.button.primary href=(back) { "Go back" },
            }
        }
    };
    let page = match visitor {
        Some(visitor) => {
            Frame { title, is_final: true, ..Frame::default() }.around(&visitor, content)
        }
        None => layout::public(title, content),
    };
    (status, page).into_response()
}
