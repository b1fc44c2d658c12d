//! Reading the audit log.

use axum::extract::{Query, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::Caller;
use super::list::{Cursor, Limit, Paging};
use super::problem::Problem;
use super::types::{AuditRecord, List};
use super::{App, stacks};
use crate::store::{self, AuditFilter, Time};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    stack: Option<String>,
    /// The name of a token or a person.
    actor: Option<String>,
    /// A whole action, such as `state.push`, or its subject, such as `state`.
    action: Option<String>,
    #[schemars(with = "Option<Time>")]
    since: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    until: Option<Timestamp>,
    #[schemars(with = "Option<Limit>")]
    limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    cursor: Option<String>,
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(query): Query<AuditQuery>,
) -> Result<Json<List<AuditRecord>>, Problem> {
    let AuditQuery { stack, actor, action, since, until, limit, cursor } = query;
    let stack = match stack {
        Some(name) if caller.stacks.has(&name) => Some(stacks::find(&app, &name).await?.id),
        Some(name) => return Err(stacks::absent(&name)),
        None => None,
    };
    let Caller { name: reader, stacks: scope, .. } = caller;
    let filter = AuditFilter { reader, scope, stack, actor, action, since, until };
    let paging = Paging { limit, cursor };
    let records = store::audit::list(&app.store, &filter, &paging.page()?).await?;
    Ok(paging.list(records, |record| record.id.to_string()))
}
