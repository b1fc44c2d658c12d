//! Acts on what people have said about interrupted creates, and tells them of those that wait.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Job;
use crate::controller::decide::Adopted;
use crate::controller::driver::Abort;
use crate::controller::planner::Session;
use crate::module::addr::ObjectAddr;
use crate::report::Advice;
use crate::runner::LoadedStack;
use crate::state::{Edit, Intent, Journal, State};
use crate::store::{self, Memo, Memos, StoreError};

/// How many objects a stack's reason gives the commands for.
const MAX_ADVISED: usize = 10;

/// Why the last adoption failed, by intent.
#[derive(Default, Serialize, Deserialize)]
struct FailedAdoptions(BTreeMap<Uuid, String>);

impl Memo for FailedAdoptions {
    const SUBJECT: &'static str = "failed_adoptions";
}

/// Gives the state as the answers leave it.
pub async fn resolve(
    job: &Job,
    stack: &LoadedStack,
    mut state: State,
    memos: &Memos,
) -> Result<State, Abort> {
    let (lease, stop) = (&job.lease, &job.planner.signals.stop);
    if state.intents.is_empty() {
        return Ok(state);
    }
    let mut adopted: Adopted = memos.get()?.unwrap_or_default();
    let mut failed: FailedAdoptions = memos.get()?.unwrap_or_default();
    for (object, resolution) in store::recovery::answers(lease).await? {
        let refusal = match stack.resolve(&state, &object, &resolution, stop).await? {
            Ok(edits) if note_adoption(job, &edits, &mut adopted).await? => {
                let committed = lease.journal(None, false).commit(edits).await;
                committed
                    .inspect_err(|error| tracing::error!("{error}"))
                    .map_err(|_| Abort::Stopped)?;
                tracing::info!(address = %object, "resolved");
                state = lease.state().await?;
                continue;
            }
            Ok(_) => "another stack already manages that object".to_owned(),
            Err(_) if stop.is_cancelled() => return Err(Abort::Stopped),
            Err(errors) => errors.reason(),
        };
        failed.0.retain(|id, _| state.intents.contains_key(id));
        let own = state.uncertain().filter(|intent| intent.object == object);
        failed.0.extend(own.map(|intent| (intent.id, refusal.clone())));
        store::memos::save(lease, &failed).await?;
        store::recovery::drop_answer(lease, &object, &resolution).await?;
    }
    Ok(state)
}

/// Call it before the `edits` are stored. False for an object that another stack manages.
async fn note_adoption(
    job: &Job,
    edits: &[Edit],
    adopted: &mut Adopted,
) -> Result<bool, StoreError> {
    for edit in edits {
        let Edit::Put(addr @ ObjectAddr { deposed: None, .. }, object) = edit else { continue };
        let managed = store::recovery::managed_of_type(
            &job.planner.controller.store,
            &addr.instance.resource.kind,
        )
        .await?;
        if object.remote_id().is_some_and(|id| managed.iter().any(|it| it.id.may_be(&id))) {
            return Ok(false);
        }
        adopted.0.push((addr.clone(), object.remote_id()));
        store::memos::save(&job.lease, adopted).await?;
    }
    Ok(true)
}

/// `None` if no create waits for a person, or nothing could be loaded to tell.
pub async fn advice(
    job: &Job,
    session: Option<&Session>,
    memos: &Memos,
) -> Result<Option<String>, Abort> {
    let Some(session) = session else { return Ok(None) };
    let (state, failed) =
        (job.lease.state().await?, memos.get::<FailedAdoptions>()?.unwrap_or_default());
    let waiting = session.stack.interrupted_creates(&state, job.secrets_of(&state).await?).await?;
    let advise = |(intent, Advice { address, id, origin }): &(Intent, Advice)| {
        let (stack, object) = (&job.planner.stack.name, &intent.object);
        let failure = failed.0.get(&intent.id).map(|why| format!(" Adopting it failed: {why}"));
        format!(
            "the creation of {object} was interrupted, so it and what depends on it are held. If it \
             exists, run `aplomb resolve {stack} {address} --id {id}`{origin}; if not, `aplomb \
             resolve {stack} {address} --retry`.{}",
            failure.unwrap_or_default()
        )
    };
    let mut lines = Vec::from_iter(waiting.iter().take(MAX_ADVISED).map(advise));
    if waiting.len() > MAX_ADVISED {
        lines.push(format!("{} more are listed as `uncertain`.", waiting.len() - MAX_ADVISED));
    }
    Ok((!lines.is_empty()).then(|| lines.join("\n")))
}
