//! Acts on what people have said about interrupted creates, and says what is held.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Abort, Job, ReconcileResult, Reconciliation};
use crate::controller::run_environment::RunEnvironment;
use crate::engine::plan::{Action, Change, Plan};
use crate::engine::recovery::{self, HeldCreate};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::ObjectAddr;
use crate::report::{Advice, Redactor};
use crate::state::{Edit, Journal, RemoteId, State};
use crate::store::{Memo, StoreError};

/// How many objects a stack's reason gives the commands for.
const MAX_ADVISED: usize = 10;

/// Why the last adoption failed, by intent.
#[derive(Default, Serialize, Deserialize)]
struct FailedAdoptions(BTreeMap<Uuid, String>);

impl Memo for FailedAdoptions {
    const SUBJECT: &'static str = "failed_adoptions";
}

/// The objects that were adopted since the stack was last in sync. The id may have been a mistake.
#[derive(Default, Serialize, Deserialize)]
pub struct Adopted(Vec<(ObjectAddr, Option<RemoteId>)>);

impl Memo for Adopted {
    const SUBJECT: &'static str = "adopted";
}

impl Adopted {
    /// The addresses of those that `plan` changes. One may have been moved since its adoption.
    pub fn changed_by(&self, plan: &Plan) -> Vec<String> {
        let is_adopted = |change: &&Change| {
            let stored = change.stored_as();
            let stored_id = || plan.base.objects.get(&stored)?.remote_id();
            self.0.iter().any(|(addr, id)| *addr == stored || (id.is_some() && *id == stored_id()))
        };
        let changes = plan.changes.iter().filter(|change| change.action != Action::NoOp);
        changes.filter(is_adopted).map(|change| change.object.to_string()).collect()
    }
}

impl Job {
    /// Call it before the `edits` are stored. Refuses an object that another stack manages.
    async fn note_adoption(&self, edits: &[Edit]) -> Result<Result<(), Diagnostics>, StoreError> {
        for edit in edits {
            let Edit::Put(addr @ ObjectAddr { deposed: None, .. }, object) = edit else { continue };
            let managed =
                self.controller.store.managed_of_type(&addr.instance.resource.kind).await?;
            if object.remote_id().is_some_and(|id| managed.iter().any(|it| it.id.may_be(&id))) {
                let refusal = Diagnostic::error("another stack already manages that object");
                return Ok(Err(refusal.into()));
            }
            let mut adopted: Adopted = self.lease.load().await?.unwrap_or_default();
            adopted.0.push((addr.clone(), object.remote_id()));
            self.lease.save(&adopted).await?;
        }
        Ok(Ok(()))
    }
}

impl Reconciliation<'_> {
    /// Gives the state as the answers leave it.
    pub(super) async fn recover(
        &mut self,
        mut state: State,
        run_environment: &RunEnvironment,
    ) -> Result<State, Abort> {
        let Job { lease, stack, stop, .. } = self.job;
        let answers = if state.intents.is_empty() { Vec::new() } else { lease.answers().await? };
        for (object, resolution) in answers {
            let (configuration, context) =
                (&run_environment.configuration, run_environment.context(stack, stop));
            let edits = match recovery::resolve(
                configuration,
                &state,
                &object,
                &resolution,
                &context,
            )
            .await
            {
                Ok(edits) => self.job.note_adoption(&edits).await?.map(|()| edits),
                Err(errors) => Err(errors),
            };
            match edits {
                Ok(edits) => {
                    if let Err(error) = lease.journal(None, false).commit(edits).await {
                        tracing::error!("{error}");
                        return Err(Abort::Stopped);
                    }
                    tracing::info!(address = %object, "resolved");
                    state = lease.state().await?;
                }
                Err(_) if stop.is_cancelled() => return Err(Abort::Stopped),
                Err(errors) => {
                    let mut failed: FailedAdoptions = lease.load().await?.unwrap_or_default();
                    failed.0.retain(|id, _| state.intents.contains_key(id));
                    let own = state.uncertain().filter(|intent| intent.object == object);
                    failed.0.extend(own.map(|intent| (intent.id, errors.to_string())));
                    lease.save(&failed).await?;
                    lease.drop_answer(&object, &resolution).await?;
                }
            }
        }
        self.note_held(&state, run_environment);
        Ok(state)
    }

    pub(super) fn note_held(&mut self, state: &State, run_environment: &RunEnvironment) {
        let root = &run_environment.configuration.root;
        self.held = recovery::held(root, state, self.job.stack.retry_creates);
    }

    pub(super) async fn with_held(
        &self,
        result: ReconcileResult,
    ) -> Result<ReconcileResult, StoreError> {
        if self.held.is_empty() {
            return Ok(result);
        }
        let failed: FailedAdoptions = self.job.lease.load().await?.unwrap_or_default();
        let known_secrets = self.job.known_secrets().await?;
        let redactor = Redactor { secrets: &known_secrets, patterns: &self.job.stack.mask };
        let advise = |HeldCreate { intent, .. }: &HeldCreate| {
            let (stack, Advice { address, id, origin }) =
                (&self.job.stack.name, Advice::on(intent, redactor));
            let failure = failed.0.get(&intent.id).map(|why| format!(" Adopting it failed: {why}"));
            format!(
                "the creation of {} was interrupted, so it and what depends on it are held. If it \
                 exists, run `aplomb resolve {stack} {address} --id {id}`{origin}; if not, `aplomb \
                 resolve {stack} {address} --retry`.{}",
                intent.object,
                failure.unwrap_or_default()
            )
        };
        let mut lines: Vec<_> = self.held.iter().take(MAX_ADVISED).map(advise).collect();
        if self.held.len() > MAX_ADVISED {
            lines
                .push(format!("{} more are listed as `uncertain`.", self.held.len() - MAX_ADVISED));
        }
        Ok(result.with_uncertain(lines.join("\n")))
    }
}
