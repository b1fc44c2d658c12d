//! Loads and plans in the stack's working folder, and keeps the handles of those plans.

use tracing::Instrument;

use super::{Job, recover};
use crate::controller::decide::{
    Failure, Loaded, PlanKind, PlanOrder, Report, Reports, Snapshot, Target,
};
use crate::controller::driver::Abort;
use crate::controller::inputs::InputFingerprint;
use crate::controller::planner::{Planner, Session};
use crate::controller::secrets::secrets_for_plan;
use crate::runner::{
    CachedPlan, Inputs, LoadError, PlanHandle, ReadLimits, VersionChoice, Versions,
};
use crate::state::State;
use crate::store::{self, Cause, Memos, Predecessor, RunOrigin, StoreError};

pub struct Plans<'a> {
    job: &'a Job,
    /// The last load that succeeded.
    session: Option<Session>,
    /// The state of that load, until it is planned.
    unplanned: Option<State>,
    /// The load of the desired inputs, which may have left the working folder since.
    desired: Option<Session>,
    handles: Vec<(PlanKind, PlanHandle)>,
    /// The kind of the last plan, while the working folder and the objects are as that saw them.
    last: Option<PlanKind>,
    /// The stack's, once the desired inputs are loaded.
    versions: Versions,
    pub read_limits: ReadLimits,
}

impl<'a> Plans<'a> {
    pub fn new(job: &'a Job) -> Self {
        let (session, unplanned, desired, handles, last, versions, read_limits) =
            Default::default();
        Self { job, session, unplanned, desired, handles, last, versions, read_limits }
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// Only for what its configuration says.
    pub fn newest_session(&self) -> Option<&Session> {
        self.desired.as_ref().or(self.session())
    }

    pub fn handle(&self, kind: PlanKind) -> &PlanHandle {
        let found = self.handles.iter().find(|(own, _)| *own == kind);
        &found.expect("a command names only a kind that has a plan").1
    }

    pub fn forget_plans(&mut self) {
        (self.handles, self.last) = (Vec::new(), None);
    }

    /// With the plan's inputs, and the stack's versions if those are the desired ones.
    pub fn into_cache(self, reports: &Reports) -> Option<(CachedPlan, Inputs, Option<Versions>)> {
        let kind = match self.last? {
            PlanKind::Request => return None,
            // It has the same inputs, and covers only a part.
            PlanKind::Correction | PlanKind::HeldCorrection => PlanKind::Baseline,
            kind => kind,
        };
        let (_, handle) = self.handles.into_iter().find(|(own, _)| *own == kind)?;
        let planned = self.session?.target.pinned;
        let desired = reports.loaded.as_ref().and_then(|loaded| loaded.as_ref().ok());
        let is_desired = desired.map(|it| &it.target.pinned).is_some_and(|desired| {
            desired.inputs == planned.inputs && desired.modules == planned.modules
        });
        Some((handle.into_cache(), planned.inputs, is_desired.then_some(self.versions)))
    }

    pub async fn load_desired(
        &mut self,
        Snapshot { stored, baseline, .. }: &Snapshot,
        memos: &Memos,
        reports: &Reports,
    ) -> Result<Report, Abort> {
        let Job { planner, lease, claim, .. } = self.job;
        let (inputs, digest) = desired(reports).expect("only inputs that were read are loaded");
        if !claim.upgrade_requested {
            // A stack that has a baseline and nothing remembered keeps the baseline's versions.
            let of_baseline = || baseline.as_ref().map(|it| it.pinned.versions());
            self.versions = memos.get()?.or_else(of_baseline).unwrap_or_default();
        }
        let afresh = claim.retry_requested || claim.upgrade_requested;
        let choice = VersionChoice::Remembered { versions: self.versions.clone(), afresh };
        let refuses_other_state = !stored.has_state && !planner.stack.new;
        let origin = RunOrigin::of(&inputs.commit, digest);
        let loaded = match self.load(inputs, choice, refuses_other_state, memos).await? {
            Ok(Session { target, report, .. }) => {
                self.desired.clone_from(&self.session);
                // A choice stands until other versions are applied, so a commit that is taken
                // back leaves no trace.
                let mut versions = target.pinned.versions();
                versions.providers.extend(self.versions.providers.clone());
                versions.modules.extend(self.versions.modules.clone());
                self.save_versions(versions).await?;
                if claim.upgrade_requested {
                    store::requests::finish_upgrade(lease, claim.requested).await?;
                }
                let mut loaded = Loaded { target, predecessor: None };
                if !stored.has_state {
                    loaded.predecessor = predecessor(planner, inputs, &report.blocks).await?;
                }
                Ok(loaded)
            }
            Err(LoadError::Failed(errors)) => Err(planner.failure(origin, errors)),
            Err(LoadError::OtherState { sign, blocks }) => {
                // Its backend's copy of the state would be out of date.
                let predecessor = predecessor(planner, inputs, &blocks).await?;
                let stack = planner.stack.name.clone();
                Err(Failure::waiting(origin, Cause::AwaitsState { stack, sign, predecessor }))
            }
        };
        Ok(Report::Loaded(Box::new(loaded)))
    }

    pub async fn plan(
        &mut self,
        order: &PlanOrder,
        memos: &Memos,
        reports: &Reports,
    ) -> Result<Report, Abort> {
        let job = self.job;
        if order.kind == PlanKind::Request {
            job.planner.signals.urgent.cancel();
        }
        let report = tokio::select! {
            report = self.load_and_plan(order, memos).instrument(job.span(order.run)) => Some(report?),
            () = job.cancellation(order.cancelled_with) => None,
        };
        let Some(report) = report else {
            // Otherwise a commit elsewhere in the repository would end the cancellation's hold.
            let known = memos.get::<InputFingerprint>()?.map(|it| it.inputs_digest);
            if order.kind == PlanKind::NewInputs
                && known.as_ref() != Some(&order.target.inputs_digest)
                && self.session().is_some_and(|it| it.target == order.target)
            {
                self.save_fingerprint(&order.target, memos, reports).await?;
            }
            return Err(Abort::Stopped);
        };
        if job.planner.signals.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        if matches!(self.last, Some(PlanKind::NewInputs | PlanKind::Baseline)) {
            self.save_fingerprint(&order.target, memos, reports).await?;
        }
        Ok(report)
    }

    async fn load_and_plan(&mut self, order: &PlanOrder, memos: &Memos) -> Result<Report, Abort> {
        let (planner, PlanOrder { kind, target, .. }) = (&self.job.planner, order);
        let Planner { controller, signals, .. } = planner;
        self.handles.retain(|(own, _)| own != kind);
        if self.unplanned.is_none() || self.session.as_ref().is_none_or(|it| it.target != *target) {
            let exact = VersionChoice::Exact(target.pinned.versions());
            if let Err(LoadError::Failed(errors)) =
                self.load(&target.pinned.inputs, exact, false, memos).await?
            {
                return Ok(Report::Planned(
                    *kind,
                    Err(planner.failure(target.origin(), errors)).into(),
                ));
            }
        }
        let (session, state) =
            self.session.as_ref().zip(self.unplanned.take()).ok_or(Abort::Stopped)?;
        // Routine checks have queued for their read limits already.
        let is_limited = session.report.uses_cloud && signals.urgent.is_cancelled();
        let planning = async {
            let _timer = controller.metrics.check_duration.start_timer();
            planner.plan(session, order, &state).await
        };
        let planned;
        (planned, self.read_limits) = if is_limited {
            controller.work_queue.cloud_plan(planning).await
        } else {
            planning.await
        };
        let planned = planned.map(|(planned, handle)| {
            self.handles.push((*kind, handle));
            self.last = Some(*kind);
            planned
        });
        Ok(Report::Planned(*kind, Box::new(planned)))
    }

    /// Also acts on what people have said about interrupted creates.
    async fn load(
        &mut self,
        inputs: &Inputs,
        versions: VersionChoice,
        refuses_other_state: bool,
        memos: &Memos,
    ) -> Result<Result<Session, LoadError>, Abort> {
        let Job { planner, lease, .. } = self.job;
        let Planner { controller, setup, stack, signals, .. } = planner;
        if signals.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        (self.last, self.unplanned) = (None, None);
        let state = lease.state().await?;
        let secrets =
            secrets_for_plan(&controller.store, &setup.settings, stack, inputs, &state).await?;
        let loaded = planner.load(inputs, versions, &state, secrets, refuses_other_state);
        if signals.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        if let Ok(session) = &loaded {
            self.unplanned = Some(recover::resolve(self.job, &session.stack, state, memos).await?);
            self.session = Some(session.clone());
        }
        Ok(loaded)
    }

    /// If `target`, which must be checked out, has the desired inputs.
    pub async fn save_fingerprint(
        &self,
        target: &Target,
        memos: &Memos,
        reports: &Reports,
    ) -> Result<(), StoreError> {
        let inputs = &target.pinned.inputs;
        let is_desired = desired(reports).is_some_and(|(desired, _)| desired == inputs);
        let Some(session) = self.session().filter(|_| is_desired) else { return Ok(()) };
        let fingerprint = InputFingerprint {
            inputs_digest: target.inputs_digest.clone(),
            origin: inputs.origin().clone(),
            latest: inputs.commit.id.clone(),
            input_paths: session.stack.input_paths(),
        };
        if memos.get()?.as_ref() != Some(&fingerprint) {
            store::memos::save(&self.job.lease, &fingerprint).await?;
        }
        Ok(())
    }

    pub async fn save_versions(&mut self, versions: Versions) -> Result<(), StoreError> {
        if versions != self.versions {
            store::memos::save(&self.job.lease, &versions).await?;
            self.versions = versions;
        }
        Ok(())
    }
}

fn desired(reports: &Reports) -> Option<&(Inputs, Vec<u8>)> {
    reports.desired.as_ref()?.inputs.as_ref().ok()
}

/// The vanished stack that a first run of these `blocks` would create again.
async fn predecessor(
    Planner { controller, stack, .. }: &Planner,
    inputs: &Inputs,
    blocks: &[String],
) -> Result<Option<Predecessor>, StoreError> {
    let path = inputs.path.to_string_lossy();
    let old =
        store::roster::vanished_like(&controller.store, &inputs.repository, &path, blocks).await?;
    Ok(old.map(|old| Predecessor { old, new: stack.name.clone() }))
}
