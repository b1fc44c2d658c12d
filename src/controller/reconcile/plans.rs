//! Loads and plans in the stack's working folder, and keeps the handles of those plans.

use std::collections::BTreeSet;

use tracing::Instrument;

use super::exhaustion::Attempt;
use super::files::{Files, errors_of};
use super::{Job, recover};
use crate::controller::decide::{
    Failure, Loaded, PlanKind, PlanOrder, Planned, Report, Reports, Snapshot, Target,
};
use crate::controller::driver::Abort;
use crate::controller::inputs::InputFingerprint;
use crate::controller::planner::{LoadOrder, Planner, Session};
use crate::controller::secrets::secrets_for_plan;
use crate::controller::tasks::release_free_memory;
use crate::runner::{
    CachedPlan, Errors, Inputs, LoadError, LoadReport, PlanHandle, ReadLimits, RunnerExit,
    VersionChoice, Versions,
};
use crate::state::State;
use crate::store::{self, Cause, Memos, Predecessor, RunOrigin, StoreError, StoredStack};

/// In objects.
const LARGE_STATE: usize = 500;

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
    pub files: Files<'a>,
    /// What the daemon may evaluate itself: the baseline, and [`Job::planned_before`].
    pub known: Vec<Target>,
    /// The last inputs other than the baseline that gave a plan.
    pub planned: Option<Target>,
}

impl<'a> Plans<'a> {
    pub fn new(job: &'a Job) -> Self {
        let (session, unplanned, desired, handles, last, versions, read_limits) =
            Default::default();
        let (files, (known, planned)) =
            (Files::new(&job.lease, &job.planner.folder), Default::default());
        Self {
            job,
            session,
            unplanned,
            desired,
            handles,
            last,
            versions,
            read_limits,
            files,
            known,
            planned,
        }
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// Only for what its configuration says.
    pub fn newest_session(&self) -> Option<&Session> {
        self.desired.as_ref().or(self.session())
    }

    pub fn desired_report(&self) -> Option<&LoadReport> {
        self.desired.as_ref().map(|it| &*it.report)
    }

    /// The stack's state was replaced, so the next plan loads anew.
    pub fn forget_state(&mut self) {
        self.unplanned = None;
    }

    /// Stores which backends the last plan has read. Only a plan of new inputs tells that one is read no longer.
    pub async fn save_reads(&self, kind: PlanKind, stored: &StoredStack) -> Result<(), StoreError> {
        let Some(Session { reads, .. }) = &self.session else { return Ok(()) };
        let (old, mut new) =
            (BTreeSet::from_iter(stored.read_places.iter().cloned()), reads.lock().clone());
        if kind != PlanKind::NewInputs || self.last != Some(kind) {
            new.extend(old.iter().cloned());
        }
        if new == old { Ok(()) } else { store::backends::note_reads(&self.job.lease, &new).await }
    }

    pub fn handle(&self, kind: PlanKind) -> &PlanHandle {
        handle(&self.handles, kind)
    }

    pub fn handle_and_files(&mut self, kind: PlanKind) -> (&PlanHandle, &mut Files<'a>) {
        (handle(&self.handles, kind), &mut self.files)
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
        Some((handle.into_cache()?, planned.inputs, is_desired.then_some(self.versions)))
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
        let is_known = self.known.iter().any(|it| it.inputs_digest == *digest);
        let attempt = Attempt::new(self.job, digest, None);
        if let Some(errors) = attempt.earlier_errors(self.job, memos)?.filter(|_| !is_known) {
            return Ok(Report::Loaded(Err(planner.failure(origin, errors)).into()));
        }
        let loaded = match self.load(inputs, choice, refuses_other_state, !is_known, memos).await? {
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
                let mut loaded =
                    Loaded { target, predecessor: None, has_backend: report.backend.is_some() };
                if !stored.has_state {
                    loaded.predecessor = predecessor(planner, inputs, &report.blocks).await?;
                }
                Ok(loaded)
            }
            Err(LoadError::Failed(mut errors)) => {
                attempt.note_failure(self.job, &mut errors).await?;
                Err(planner.failure(origin, errors))
            }
            Err(LoadError::Exited(exit)) => return Err(exit.into()),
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
            // Planning it again for an approval would start the same endless evaluation.
            if let Some(Session { stack, target, .. }) = self.session()
                && stack.abandon().await
            {
                let mut errors =
                    Errors::saying("the evaluation was cancelled, and had to be killed");
                errors.is_exhaustion = true;
                let attempt =
                    Attempt::new(job, &target.inputs_digest, Some(&target.pinned.modules));
                attempt.note_failure(job, &mut errors).await?;
            }
            // Otherwise a commit elsewhere in the repository would end the cancellation's hold.
            self.save_first_fingerprint(order, memos, reports).await?;
            return Err(Abort::Stopped);
        };
        if job.planner.signals.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        if matches!(self.last, Some(PlanKind::NewInputs | PlanKind::Baseline)) {
            self.save_fingerprint(&order.target, memos, reports).await?;
            self.planned = Some(order.target.clone())
                .filter(|_| order.kind == PlanKind::NewInputs)
                .or(self.planned.take());
        } else if let Report::Planned(_, planned) = &report
            && let Err(Failure { errors: Errors { is_exhaustion: true, .. }, .. }) = &**planned
        {
            // Otherwise a commit elsewhere would have it tried again.
            self.save_first_fingerprint(order, memos, reports).await?;
        }
        Ok(report)
    }

    /// For a plan that did not end, with what it had read so far.
    async fn save_first_fingerprint(
        &self,
        order: &PlanOrder,
        memos: &Memos,
        reports: &Reports,
    ) -> Result<(), StoreError> {
        let known = memos.get::<InputFingerprint>()?.map(|it| it.inputs_digest);
        if order.kind == PlanKind::NewInputs
            && known.as_ref() != Some(&order.target.inputs_digest)
            && self.session().is_some_and(|it| it.target == order.target)
        {
            self.save_fingerprint(&order.target, memos, reports).await?;
        }
        Ok(())
    }

    async fn load_and_plan(&mut self, order: &PlanOrder, memos: &Memos) -> Result<Report, Abort> {
        let (job, PlanOrder { kind, target, .. }) = (self.job, order);
        self.handles.retain(|(own, _)| own != kind);
        let is_known = self.known.contains(target);
        let attempt = Attempt::new(job, &target.inputs_digest, Some(&target.pinned.modules));
        if let Some(errors) = attempt.earlier_errors(job, memos)?.filter(|_| !is_known) {
            return Ok(Report::Planned(
                *kind,
                Err(job.planner.failure(target.origin(), errors)).into(),
            ));
        }
        let mut errors = match self.try_plan(order, !is_known, memos).await? {
            Ok((planned, handle)) => {
                attempt.note_success(job, memos).await?;
                self.handles.push((*kind, handle));
                self.last = Some(*kind);
                return Ok(Report::Planned(*kind, Ok(planned).into()));
            }
            Err(errors) => errors,
        };
        attempt.note_failure(job, &mut errors).await?;
        Ok(Report::Planned(*kind, Err(job.planner.failure(target.origin(), errors)).into()))
    }

    async fn try_plan(
        &mut self,
        order: &PlanOrder,
        needs_own_process: bool,
        memos: &Memos,
    ) -> Result<Result<(Planned, PlanHandle), Errors>, Abort> {
        let (planner, PlanOrder { kind, target, .. }) = (&self.job.planner, order);
        let Planner { controller, signals, .. } = planner;
        let fits = |it: &Session| {
            it.target == *target && (it.stack.has_own_process() || !needs_own_process)
        };
        if self.unplanned.is_none() || !self.session.as_ref().is_some_and(fits) {
            let exact = VersionChoice::Exact(target.pinned.versions());
            if let Err(LoadError::Failed(errors)) =
                self.load(&target.pinned.inputs, exact, false, needs_own_process, memos).await?
            {
                return Ok(Err(errors));
            }
        }
        let (session, state) =
            self.session.as_ref().zip(self.unplanned.take()).ok_or(Abort::Stopped)?;
        let (workspace, mut order) = (&session.stack.workspace, order.clone());
        match self.files.before_plan(&order, workspace).await {
            Ok(true) => {}
            Ok(false) => order.spec.pinned.answers = None,
            Err(error) => return Ok(Err(errors_of(error)?)),
        }
        let planning = async {
            let _timer = controller.metrics.check_duration.start_timer();
            planner.plan(session, &order, &state).await
        };
        let planned = if session.report.uses_cloud {
            controller.work_queue.cloud_plan(!signals.urgent.is_cancelled(), planning).await
        } else {
            planning.await
        };
        let (planned, read_limits) = match planned {
            Err(RunnerExit::Stopped) => return Err(Abort::Stopped),
            Err(exit) => return Ok(Err(exit.into())),
            Ok(planned) => planned,
        };
        self.read_limits = read_limits;
        Ok(match planned {
            Ok((planned, handle)) => {
                match self.files.after_plan(*kind, &planned, workspace).await {
                    Ok(()) => Ok((planned, handle)),
                    Err(error) => Err(errors_of(error)?),
                }
            }
            Err(failure) => Err(failure.errors),
        })
    }

    /// Also acts on what people have said about interrupted creates.
    async fn load(
        &mut self,
        inputs: &Inputs,
        versions: VersionChoice,
        refuses_other_state: bool,
        needs_own_process: bool,
        memos: &Memos,
    ) -> Result<Result<Session, LoadError>, Abort> {
        let Job { planner, lease, .. } = self.job;
        let Planner { controller, setup, stack, signals, .. } = planner;
        if signals.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        (self.last, self.unplanned) = (None, None);
        let kept = match self.files.prepare().await {
            Ok(kept) => kept,
            Err(error) => return Ok(Err(LoadError::Failed(errors_of(error)?))),
        };
        let (state, has_lost_files) = (lease.state().await?, self.files.is_lost);
        let secrets =
            secrets_for_plan(&controller.store, &setup.settings, stack, inputs, &state).await?;
        let order = LoadOrder {
            inputs,
            versions,
            secrets,
            refuses_other_state,
            kept,
            has_lost_files,
            needs_own_process,
        };
        match planner.load(order, &state).await {
            _ if signals.stop.is_cancelled() => Err(Abort::Stopped),
            Err(LoadError::Exited(RunnerExit::Stopped)) => Err(Abort::Stopped),
            Err(LoadError::Exited(exit)) => Ok(Err(LoadError::Failed(exit.into()))),
            Err(error) => Ok(Err(error)),
            Ok(session) => {
                if session.stack.has_own_process() && state.objects.len() > LARGE_STATE {
                    // The rows and the message that the state has passed through are free by now.
                    release_free_memory();
                }
                self.unplanned =
                    Some(recover::resolve(self.job, &session.stack, state, memos).await?);
                // After an apply, this ends the runner process, which still holds the old state.
                let same = self.desired.as_mut().filter(|it| it.target == session.target);
                same.into_iter().for_each(|it| it.clone_from(&session));
                Ok(Ok(self.session.insert(session).clone()))
            }
        }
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
            input_paths: session.stack.workspace.input_paths(),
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

fn handle(all: &[(PlanKind, PlanHandle)], kind: PlanKind) -> &PlanHandle {
    let found = all.iter().find(|(own, _)| *own == kind);
    &found.expect("a command names only a kind that has a plan").1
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
