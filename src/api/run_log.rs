//! What a run's provisioners and providers said.

use axum::Json;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::{App, runs};
use crate::store::run_logs::{self, LogLine};
use crate::store::{self, RunId};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// The `next` of an earlier answer, to get only what has come since.
    after: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunLog {
    /// Once the run has finished, the last are its errors and warnings.
    pub lines: Vec<LogLine>,
    pub next: i64,
    pub finished: bool,
}

pub async fn show(
    State(app): State<App>,
    Path(id): Path<RunId>,
    Query(LogQuery { after }): Query<LogQuery>,
) -> Result<Json<RunLog>, Problem> {
    // Read first, so that the log of a finished run is whole.
    let run = store::history::run(&app.store, id).await?.ok_or_else(|| runs::absent(id))?;
    let (mut lines, next) = run_logs::read(&app.store, id, after.unwrap_or(0).into()).await?;
    let finished = run.finished_at.is_some();
    let said = run.notes.diagnostics.iter().filter(|_| finished).flat_map(|it| it.text.lines());
    lines.extend(said.map(|text| LogLine { at: None, source: None, text: text.into() }));
    Ok(Json(RunLog { lines, next, finished }))
}
