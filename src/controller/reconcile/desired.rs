//! What the repository and the settings ask for, and whether a commit has changed that.

use super::planning::{Failure, Planned};
use super::{Job, Reconciliation};
use crate::controller::digest;
use crate::controller::input_paths::InputFingerprint;
use crate::controller::inputs::{Baseline, Inputs, InputsError};
use crate::controller::producers::{self, Outputs};
use crate::lang::Diagnostic;
use crate::store::{Cause, StoreError};

pub struct DesiredState {
    /// The inputs as they were read, whatever has been made of them since.
    pub asked: Option<Inputs>,
    pub inputs: Result<Inputs, Box<Failure>>,
    /// They are those of the last reconciliation, even if the commit is another.
    pub as_before: bool,
    /// Why new inputs must wait for a stack that this one depends on.
    pub unsettled_producer: Option<Cause>,
}

impl Job {
    /// Records the commit. If it leaves the stack's inputs alone, `fingerprint` and `baseline` move to it.
    pub(super) async fn desired(
        &self,
        fingerprint: &mut Option<InputFingerprint>,
        baseline: &mut Option<Baseline>,
    ) -> Result<DesiredState, StoreError> {
        let store = &self.controller.store;
        // Asked first, so that outputs are never older than the news that they are final.
        let unsettled_producer = producers::unsettled(store, &self.setup, &self.stack).await?;
        let outputs = producers::outputs(store, &self.stack).await?;
        let inputs = self.inputs(&outputs, unsettled_producer.as_ref());
        let asked = inputs.as_ref().ok().cloned();
        let mut desired = DesiredState { asked, inputs, as_before: false, unsettled_producer };
        let mut moved_baseline = None;
        if let Ok(inputs) = &mut desired.inputs {
            if let Some(fingerprint) =
                fingerprint.as_mut().filter(|it| self.still_holds(it, inputs))
            {
                inputs.date_from(&fingerprint.origin);
                desired.as_before = self.claim.commit_id.as_ref() == Some(&fingerprint.latest);
                if fingerprint.latest != inputs.commit.id {
                    fingerprint.latest = inputs.commit.id.clone();
                    self.lease.save(fingerprint).await?;
                }
                let lags = |it: &&mut Baseline| it.inputs != *inputs && it.inputs.is_like(inputs);
                if let Some(baseline) = baseline.as_mut().filter(lags) {
                    baseline.inputs = inputs.clone();
                    moved_baseline = Some(&*baseline);
                }
            } else if let Some(old) =
                baseline.as_ref().filter(|it| it.inputs.commit == inputs.commit)
            {
                inputs.date_from(old.inputs.origin());
            }
        }
        if let Ok(commit) = &self.tip
            && (self.claim.commit_id.as_ref() != Some(&commit.id) || moved_baseline.is_some())
        {
            self.lease.note_commit(&commit.id, !desired.as_before, moved_baseline).await?;
        }
        // What a plan would look up may not exist yet.
        if let (Ok(inputs), Some(cause)) = (&desired.inputs, &desired.unsettled_producer)
            && baseline.as_ref().is_none_or(|baseline| baseline.inputs != *inputs)
        {
            let digest = digest::of_inputs(store.cipher(), inputs);
            desired.inputs = Err(Failure::waiting(&inputs.commit, Some(digest), cause));
        }
        Ok(desired)
    }

    fn inputs(&self, outputs: &Outputs, unsettled: Option<&Cause>) -> Result<Inputs, Box<Failure>> {
        let failure =
            |commit, cause: String| Failure::new(commit, None, Diagnostic::error(cause).into());
        let commit = self.tip.as_ref().map_err(|cause| failure(None, cause.clone()))?;
        let given = Inputs::of(&self.setup.settings, &self.stack, commit, outputs);
        given.map(|(inputs, _)| inputs).map_err(|error| {
            match unsettled.filter(|_| matches!(error, InputsError::NoOutput { .. })) {
                Some(cause) => Failure::waiting(commit, None, cause),
                None => failure(Some(commit.clone()), error.to_string()),
            }
        })
    }

    /// Has the stacks that depend on this one planned.
    pub(super) async fn tell_consumers(&self) -> Result<(), StoreError> {
        let tables = self.setup.settings.consumers(&self.stack);
        if !tables.is_empty() {
            let names = self.controller.store.request_checks(&tables).await?;
            names.iter().for_each(|name| self.controller.wake(name));
        }
        Ok(())
    }

    /// False if the commit changed an input of the stack, or if that cannot be determined.
    fn still_holds(&self, fingerprint: &InputFingerprint, inputs: &Inputs) -> bool {
        let mut dated = inputs.clone();
        dated.date_from(&fingerprint.origin);
        let is_untouched = || {
            let source = self.setup.sources.get(&inputs.repository)?;
            let changed = source.mirror.changed(&fingerprint.latest, &inputs.commit.id).ok()?;
            Some(!changed.iter().any(|path| fingerprint.input_paths.is_touched_by(path)))
        };
        digest::of_inputs(self.controller.store.cipher(), &dated) == fingerprint.inputs_digest
            && (fingerprint.latest == inputs.commit.id || is_untouched() == Some(true))
    }
}

impl Reconciliation<'_> {
    /// Call it while the plan's commit is checked out.
    pub(super) async fn save_fingerprint(&mut self, planned: &Planned) -> Result<(), StoreError> {
        let inputs = &planned.what.inputs;
        if !self.desired.as_ref().is_ok_and(|desired| desired == inputs) {
            return Ok(());
        }
        let fingerprint = InputFingerprint {
            inputs_digest: planned.inputs_digest.clone(),
            origin: inputs.origin().clone(),
            latest: inputs.commit.id.clone(),
            input_paths: planned.run_environment.input_paths(inputs),
        };
        if self.fingerprint.as_ref() != Some(&fingerprint) {
            self.job.lease.save(&fingerprint).await?;
            self.fingerprint = Some(fingerprint);
        }
        Ok(())
    }
}
