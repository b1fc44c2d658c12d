//! Inputs that have used up a runner's memory or time are not evaluated again unasked.

use serde::{Deserialize, Serialize};

use super::Job;
use crate::runner::Errors;
use crate::source::modules::Pins;
use crate::store::{self, Memo, Memos, StoreError};

#[derive(Serialize, Deserialize)]
struct Exhausted {
    attempt: Attempt,
    /// How many requests for a reconciliation had been made.
    requested: i64,
    errors: Errors,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    inputs_digest: Vec<u8>,
    /// `None` while the inputs are loaded, which chooses them.
    modules: Option<Pins>,
    runner_memory: u64,
}

impl Memo for Exhausted {
    const SUBJECT: &'static str = "exhausted";
}

impl Attempt {
    pub fn new(job: &Job, inputs_digest: &[u8], modules: Option<&Pins>) -> Self {
        let runner_memory = job.planner.setup.settings.runner_memory;
        Self { inputs_digest: inputs_digest.to_owned(), modules: modules.cloned(), runner_memory }
    }

    /// How the same attempt has failed, unless a person has asked for another since.
    pub fn earlier_errors(
        &self,
        Job { claim, .. }: &Job,
        memos: &Memos,
    ) -> Result<Option<Errors>, StoreError> {
        let is_asked_for =
            |old: &Exhausted| claim.retry_requested && claim.requested > old.requested;
        let old = memos.get::<Exhausted>()?.filter(|old| old.attempt == *self);
        Ok(old.filter(|old| !is_asked_for(old)).map(|old| old.errors))
    }

    /// `errors` then say so.
    pub async fn note_failure(self, job: &Job, errors: &mut Errors) -> Result<(), StoreError> {
        if !errors.is_exhaustion {
            return Ok(());
        }
        let (stack, reason) = (&job.planner.stack.name, errors.reason());
        errors.notes.reason = Some(format!(
            "{reason}. It is not tried again until its inputs change, or someone runs `aplomb \
             reconcile {stack}`"
        ));
        let (requested, errors) = (job.claim.requested, errors.clone());
        store::memos::save(&job.lease, &Exhausted { attempt: self, requested, errors }).await
    }

    /// Call it once the attempt has given a plan.
    pub async fn note_success(&self, job: &Job, memos: &Memos) -> Result<(), StoreError> {
        match memos.get::<Exhausted>()? {
            Some(old) if old.attempt.inputs_digest == self.inputs_digest => {
                store::memos::forget::<Exhausted>(&job.lease).await
            }
            _ => Ok(()),
        }
    }
}
