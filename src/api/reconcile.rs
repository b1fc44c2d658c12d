//! Asking for a reconciliation, and for a run that replaces, refreshes or destroys.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::{Path, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::answer::Accepted;
use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::stacks::{find_configured, refuse_watched, shown};
use super::types::Requested;
use crate::lang::nearest;
use crate::module::addr::{InstanceAddr, Mode};
use crate::store::{self, Request, RequestError, RequestKind};

/// At most one of these may be given.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {
    /// Choose the newest allowed versions of providers and modules.
    #[serde(default)]
    pub upgrade: bool,
    /// Instances to replace, even if nothing about them has changed.
    #[schemars(length(min = 1), example = ["aws_instance.web"])]
    pub replace: Option<Vec<String>>,
    /// Bring the state up to date with the real objects, and change none of them.
    #[serde(default)]
    pub refresh_only: bool,
    /// Destroy every object. That always waits for approval, and leaves the stack paused.
    #[serde(default)]
    pub destroy: bool,
}

pub async fn reconcile(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(options): Options<Reconcile>,
) -> Result<Accepted<Requested>, Problem> {
    let request = options.request(&caller.name)?;
    let stack = find_configured(&app, &name).await?;
    let stack = if request.is_some() { refuse_watched(stack)?.id } else { stack.id };
    let run = match request {
        None => {
            store::requests::request_reconciliation(
                &app.store,
                stack,
                options.upgrade,
                &caller.name,
            )
            .await?;
            None
        }
        Some(request) => {
            check_exist(
                &request.replace,
                &store::requests::managed_addresses(&app.store, stack).await?,
            )?;
            Some(
                store::requests::request_run(
                    &app.store,
                    stack,
                    &request,
                    caller.principal.person_id,
                )
                .await
                .map_err(|error| match error {
                    RequestError::Store(error) => error.into(),
                    RequestError::Open { .. } => Problem::conflict(error),
                })?,
            )
        }
    };
    app.controller.wake(&name);
    Ok(Accepted(Requested { stack: shown(&app, &name).await?, run }))
}

impl Reconcile {
    /// `None` if it asks for no run of its own.
    fn request(&self, by: &str) -> Result<Option<Request>, Problem> {
        let (kind, replace) = match (self.upgrade, &self.replace, self.refresh_only, self.destroy) {
            (_, None, false, false) => return Ok(None),
            (false, Some(texts), false, false) => (RequestKind::Replace, instances(texts)?),
            (false, None, true, false) => (RequestKind::RefreshOnly, Vec::new()),
            (false, None, false, true) => (RequestKind::Destroy, Vec::new()),
            _ => {
                return Err(Problem::bad_request(
                    "give at most one of `upgrade`, `replace`, `refresh_only` and `destroy`",
                ));
            }
        };
        Ok(Some(Request { kind, replace, by: by.to_owned() }))
    }
}

/// Each once, and spelt as the state spells it.
fn instances(texts: &[String]) -> Result<Vec<String>, Problem> {
    if texts.is_empty() {
        return Err(Problem::bad_request("`replace` names no address"));
    }
    let instance = |text: &String| match text.parse::<InstanceAddr>() {
        Ok(addr) if addr.resource.mode == Mode::Managed => Ok(addr.to_string()),
        Ok(addr) => Err(format!("{addr} is not a managed resource, so it cannot be replaced")),
        Err(error) => Err(error.to_string()),
    };
    let all: Result<BTreeSet<_>, _> = texts.iter().map(instance).collect();
    Ok(Vec::from_iter(all.map_err(Problem::bad_request)?))
}

/// `stored` is sorted.
fn check_exist(addresses: &[String], stored: &[String]) -> Result<(), Problem> {
    let Some(absent) = addresses.iter().find(|it| stored.binary_search(it).is_err()) else {
        return Ok(());
    };
    let is_instance = |it: &&String| it.strip_prefix(absent).is_some_and(|it| it.starts_with('['));
    let hint = match (stored.iter().find(is_instance), nearest(absent, stored)) {
        (Some(instance), _) => format!("; name each instance, as in {instance}"),
        (None, Some(near)) => format!("; did you mean {near}?"),
        (None, None) => String::new(),
    };
    Err(Problem::conflict(format!("the state has no {absent} to replace{hint}")))
}
