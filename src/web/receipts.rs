//! What a page says after an action. A receipt is signed, so that no link can claim one.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;

use super::actions::ACTIONS;
use super::session::Visitor;
use crate::api::auth;

const LIFETIME_SECONDS: i64 = 60;

/// The value of `done` for the page that follows the action `verb`.
pub fn issue(visitor: &Visitor, verb: &str) -> String {
    signed(visitor, verb, Timestamp::now().as_second() + LIFETIME_SECONDS)
}

pub fn text(visitor: &Visitor, done: &str) -> Option<&'static str> {
    let mut parts = done.split('.');
    let (verb, end) = (parts.next()?, parts.next()?.parse().ok()?);
    let is_valid = signed(visitor, verb, end) == done && Timestamp::now().as_second() < end;
    ACTIONS.iter().find(|(_, own, _)| is_valid && *own == verb).map(|(.., text)| *text)
}

fn signed(visitor: &Visitor, verb: &str, end: i64) -> String {
    let signature = auth::hash(&format!("receipt {verb} {end} {}", visitor.csrf));
    format!("{verb}.{end}.{}", BASE64_URL_SAFE_NO_PAD.encode(&signature[..9]))
}
