//! Serves everything under the path of `external_url`, whether or not a proxy strips that.
//!
//! Pages and handlers know only paths from the top. Their links get the prefix here.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION, SET_COOKIE};
use axum::middleware::Next;
use axum::response::Response;

use crate::api::App;
use crate::api::problem::Problem;

/// Text from outside has its quotes escaped, so only our own markup has these.
const LINKS: [&str; 4] = [" href=\"", " src=\"", " action=\"", " formaction=\""];

pub async fn apply(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let prefix = app.controller.setup().settings.path_prefix().to_owned();
    if prefix.is_empty() {
        return Ok(next.run(request).await);
    }
    let rest = request.uri().path_and_query().and_then(|it| it.as_str().strip_prefix(&prefix));
    if let Some(rest) = rest.filter(|it| it.is_empty() || it.starts_with(['/', '?'])) {
        *request.uri_mut() =
            format!("/{}", rest.trim_start_matches('/')).parse().map_err(Problem::bad_request)?;
    }

    let (mut head, body) = next.run(request).await.into_parts();
    for (name, value) in &mut head.headers {
        let prefixed = match value.to_str() {
            Ok(path) if name == LOCATION && path.starts_with('/') => format!("{prefix}{path}"),
            Ok(cookie) if name == SET_COOKIE => {
                cookie.replace("; Path=/;", &format!("; Path={prefix};"))
            }
            _ => continue,
        };
        *value = prefixed.try_into().map_err(Problem::internal)?;
    }
    if !head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html")) {
        return Ok(Response::from_parts(head, body));
    }
    let page = axum::body::to_bytes(body, usize::MAX).await.map_err(Problem::internal)?;
    let page = LINKS.iter().fold(String::from_utf8_lossy(&page).into_owned(), |page, link| {
        page.replace(&format!("{link}/"), &format!("{link}{prefix}/"))
    });
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, Body::from(page)))
}
