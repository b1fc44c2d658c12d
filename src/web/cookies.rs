//! Reading and setting cookies.

use axum::http::HeaderMap;
use axum::http::header::COOKIE;

pub fn get<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another program on this host may have set a cookie that is not ASCII.
    let all = headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|c| *c == b';'));
    let mut all = all.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
    all.find_map(|(found, value)| (found == name).then_some(value))
}

/// The value of `Set-Cookie`. With `Lax`, a link in an alert opens signed in.
pub fn set(name: &str, value: &str, seconds: u64, is_secure: bool) -> String {
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}
