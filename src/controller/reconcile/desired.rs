//! Reads what the repository and the settings ask for, and whether a commit has changed that.

use super::Job;
use crate::controller::decide::{Desired, Failure, Snapshot};
use crate::controller::inputs::{self, InputFingerprint, InputsError};
use crate::controller::planner::Planner;
use crate::controller::producers::{self, Outputs};
use crate::runner::{Errors, Inputs, PinnedInputs};
use crate::store::{self, Cause, RunOrigin, StoreError};

/// Records the commit. If it leaves the stack's inputs alone, the fingerprint and the baseline move
/// to it. Also gives the inputs as they were read.
pub async fn read(
    job: &Job,
    Snapshot { stored, baseline, .. }: &Snapshot,
    fingerprint: Option<InputFingerprint>,
) -> Result<(Desired, Option<Inputs>), StoreError> {
    let Job { planner, lease, .. } = job;
    let Planner { controller, setup, stack, .. } = planner;
    // Asked first, so that outputs are never older than the news that they are final.
    let unsettled_producer = producers::unsettled(&controller.store, setup, stack).await?;
    let outputs = producers::outputs(&controller.store, stack).await?;
    let mut inputs = read_inputs(job, &outputs, unsettled_producer.as_ref());
    let (read, baseline) = (inputs.as_ref().ok().cloned(), baseline.as_ref().map(|it| &it.pinned));
    let (mut is_unchanged, mut moved_baseline) = (false, None);
    if let Ok(inputs) = &mut inputs {
        if let Some(mut fingerprint) = fingerprint.filter(|it| still_holds(planner, it, inputs)) {
            inputs.date_from(&fingerprint.origin);
            is_unchanged = stored.skipped_from.as_ref().or(stored.commit_id.as_ref())
                == Some(&fingerprint.latest);
            if fingerprint.latest != inputs.commit.id {
                fingerprint.latest.clone_from(&inputs.commit.id);
                store::memos::save(lease, &fingerprint).await?;
            }
            let lagging = baseline.filter(|it| it.inputs != *inputs && it.inputs.is_like(inputs));
            moved_baseline =
                lagging.map(|it| PinnedInputs { inputs: inputs.clone(), ..it.clone() });
        } else if let Some(old) = baseline.filter(|it| it.inputs.commit == inputs.commit) {
            inputs.date_from(old.inputs.origin());
        }
    }
    if let Ok(commit) = &job.tip
        && (stored.commit_id.as_ref() != Some(&commit.id)
            || stored.skipped_from.is_some()
            || moved_baseline.is_some())
    {
        store::stacks::note_commit(lease, &commit.id, !is_unchanged, moved_baseline.as_ref())
            .await?;
    }
    let inputs =
        inputs.map_err(|failure| *failure).map(|inputs| (inputs.clone(), planner.digest(&inputs)));
    Ok((Desired { inputs, is_unchanged, unsettled_producer }, read))
}

fn read_inputs(
    Job { planner, tip, .. }: &Job,
    outputs: &Outputs,
    unsettled: Option<&Cause>,
) -> Result<Inputs, Box<Failure>> {
    let origin = RunOrigin { commit: tip.clone().ok(), inputs_digest: None };
    let commit =
        tip.as_ref().map_err(|cause| planner.failure(origin.clone(), Errors::saying(cause)))?;
    match (inputs::read(&planner.setup.settings, &planner.stack, commit, outputs), unsettled) {
        (Ok((inputs, _)), _) => Ok(inputs),
        (Err(InputsError::NoOutput { .. }), Some(cause)) => {
            Err(Failure::waiting(origin, cause.clone()).into())
        }
        (Err(error), _) => Err(planner.failure(origin, Errors::saying(error)).into()),
    }
}

/// False if the commit changed an input of the stack, or if that cannot be determined.
fn still_holds(planner: &Planner, fingerprint: &InputFingerprint, inputs: &Inputs) -> bool {
    let mut dated = inputs.clone();
    dated.date_from(&fingerprint.origin);
    let is_untouched = || {
        let source = planner.setup.sources.get(&inputs.repository)?;
        let changed = source.mirror.changed(&fingerprint.latest, &inputs.commit.id).ok()?;
        Some(!changed.iter().any(|path| fingerprint.input_paths.is_touched_by(path)))
    };
    planner.digest(&dated) == fingerprint.inputs_digest
        && (fingerprint.latest == inputs.commit.id || is_untouched() == Some(true))
}
