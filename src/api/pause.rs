//! Pausing and resuming a stack.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::types::Stack;
use super::{App, stacks};
use crate::settings::parse_duration;
use crate::store::{self, Time};

const MAX_REASON_LENGTH: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("not" = {
    "required": ["until", "for"],
    "properties": { "until": { "type": "string" }, "for": { "type": "string" } },
}))]
pub struct Pause {
    #[schemars(length(max = MAX_REASON_LENGTH))]
    pub reason: Option<String>,
    /// When the pause ends, in the future. Give this or `for`, or neither.
    #[schemars(with = "Option<Time>")]
    pub until: Option<Timestamp>,
    /// How long it lasts, such as `90m`, `2d` or `PT2H`.
    #[serde(rename = "for")]
    #[schemars(example = &"2h")]
    pub duration: Option<String>,
    /// Refuse, rather than replace a pause.
    #[serde(default)]
    pub unless_paused: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resume {}

pub async fn pause(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Pause { reason, until, duration, unless_paused }): Options<Pause>,
) -> Result<Json<Stack>, Problem> {
    let now = Timestamp::now();
    let until = match (until, duration) {
        (Some(_), Some(_)) => return Err(Problem::bad_request("give `until` or `for`, not both")),
        (_, Some(text)) => {
            let invalid = || {
                Problem::bad_request(format!(
                    "`for` must be a duration such as 90m or 2d, not {text:?}"
                ))
            };
            let duration = parse_duration(&text).ok_or_else(invalid)?;
            Some(now.checked_add(duration).map_err(|_| Problem::bad_request("`for` is too long"))?)
        }
        (until, None) => until,
    };
    if until.is_some_and(|until| until <= now) {
        return Err(Problem::bad_request("the pause would end in the past"));
    }
    if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON_LENGTH) {
        return Err(Problem::bad_request(format!(
            "`reason` has more than {MAX_REASON_LENGTH} characters"
        )));
    }
    let stack = stacks::find(&app, &name).await?;
    if !store::pause::begin(
        &app.store,
        stack.id,
        &caller.name,
        reason.as_deref(),
        until,
        unless_paused,
    )
    .await?
    {
        let pause = stack.pause.map_or("paused".into(), |it| it.to_string());
        return Err(Problem::conflict(format!(
            "that pause stays, since the stack is already {pause}"
        )));
    }
    app.controller.wake(&name);
    Ok(Json(stacks::shown(&app, &name).await?))
}

pub async fn resume(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Resume {}): Options<Resume>,
) -> Result<Json<Stack>, Problem> {
    if !store::pause::end(&app.store, stacks::find(&app, &name).await?.id, &caller.name).await? {
        return Err(Problem::conflict(format!("the stack `{name}` is not paused")));
    }
    app.controller.wake(&name);
    Ok(Json(stacks::shown(&app, &name).await?))
}
