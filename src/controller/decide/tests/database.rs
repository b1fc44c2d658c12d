//! The model of what the store keeps of one stack. Runs move by the real transition function.

use std::time::Duration;

use jiff::Timestamp;

use super::runner::Change;
use crate::controller::decide::{
    CORRECTION_MEMORY, Evidence, Followed, Offers, PendingHook, Snapshot, Stuck, Target,
};
use crate::store::run_state::{RunContext, RunEvent, RunState, transition};
use crate::store::snapshot::Corrections;
use crate::store::{
    LiveRun, Pause, Request, RunCause, RunChange, RunId, RunKind, RunPhase, RunStatus, RunTarget,
    RunWrite, StoredStack, Time, Trigger,
};

#[derive(Clone, Default)]
pub struct Database {
    /// Its `runs` and `rejected_inputs` are made for each snapshot.
    pub stack: StoredStack,
    pub baseline: Option<Target>,
    pub unfinished: Option<Target>,
    pub stuck: Stuck,
    pub evidence: Evidence,
    pub offers: Offers,
    pub followed: Followed,
    pub hook: Option<PendingHook>,
    pub runs: Vec<Run>,
    /// The address and the time of each correction.
    corrections: Vec<(String, Timestamp)>,
    /// The addresses that were created since the last request.
    pub created: Vec<String>,
}

#[derive(Clone)]
pub struct Run {
    pub live: LiveRun,
    pub trigger: Trigger,
    /// The plan that people see.
    pub shown: Vec<Change>,
    pub causes: Vec<RunCause>,
    pub was_approved: bool,
    pub is_cancel_requested: bool,
    retry_at: Timestamp,
    has_converged: bool,
}

impl Run {
    pub fn is_finished(&self) -> bool {
        RunStatus::FINAL.contains(&self.live.phase.status())
    }
}

impl Database {
    /// Requests after the first `known` runs are left out.
    pub fn snapshot(&self, known: usize, now: Timestamp) -> Snapshot {
        let mut stored = self.stack.clone();
        for (index, run) in self.runs.iter().enumerate().rev() {
            let is_late = index >= known && run.live.request.is_some() && !run.live.asks_again;
            if (run.live.is_open || !run.is_finished()) && !is_late {
                let retry_in_ms = now.duration_until(run.retry_at).as_millis().max(0) as i64;
                stored.runs.push(LiveRun { retry_in_ms, ..run.live.clone() });
            }
            if (run.live.kind, run.live.phase) == (RunKind::NewInputs, RunPhase::Rejected) {
                stored.rejected_inputs.extend(run.live.inputs_digest.clone());
            }
        }
        for (address, corrections) in &mut stored.drift {
            let times = Vec::from_iter(
                self.corrections
                    .iter()
                    .filter(|it| it.0 == *address && it.1 + CORRECTION_MEMORY > now),
            );
            *corrections =
                times.last().map(|it| Corrections { count: times.len() as i64, last: it.1 });
        }
        Snapshot {
            stored,
            baseline: self.baseline.clone(),
            unfinished: self.unfinished.clone(),
            stuck: self.stuck.clone(),
            evidence: self.evidence.clone(),
            offers: self.offers.clone(),
            followed: self.followed.clone(),
            hook: self.hook.clone().map(|hook| (hook.clone(), self.run(hook.run).has_converged)),
            created_since_request: self.created.clone(),
            ..Snapshot::default()
        }
    }

    pub fn run(&self, id: RunId) -> &Run {
        &self.runs[id.0 as usize]
    }

    pub fn run_mut(&mut self, id: RunId) -> &mut Run {
        &mut self.runs[id.0 as usize]
    }

    pub fn create(&mut self, kind: RunKind, trigger: Trigger, request: Option<Request>) -> RunId {
        let id = RunId(self.runs.len() as i64);
        let live = LiveRun {
            id,
            kind,
            request,
            phase: RunPhase::Planning,
            is_open: false,
            commit_id: None,
            inputs_digest: None,
            digest: Vec::new(),
            plan_timestamp: None,
            failures: 0,
            retry_in_ms: 0,
            asks_again: false,
            left: Vec::new(),
            reason: None,
        };
        let (shown, was_approved, is_cancel_requested, retry_at, has_converged) =
            Default::default();
        self.runs.push(Run {
            live,
            trigger,
            shown,
            causes: Vec::new(),
            was_approved,
            is_cancel_requested,
            retry_at,
            has_converged,
        });
        id
    }

    fn next(&self, id: RunId, event: RunEvent) -> Option<RunState> {
        let Run { live, is_cancel_requested, .. } = self.run(id);
        let context = RunContext {
            request: live.request.as_ref().map(|request| request.kind),
            is_cancel_requested: *is_cancel_requested,
            stack_has_baseline: self.baseline.is_some(),
        };
        transition(
            RunState { phase: live.phase, is_open: live.is_open, kind: live.kind },
            event,
            context,
        )
    }

    pub fn advance(&mut self, id: RunId, event: RunEvent) -> bool {
        let Some(next) = self.next(id, event) else { return false };
        let run = &mut self.run_mut(id).live;
        (run.phase, run.is_open, run.kind) = (next.phase, next.is_open, next.kind);
        true
    }

    pub fn advance_all(&mut self, event: RunEvent, is_chosen: impl Fn(&LiveRun) -> bool) {
        let chosen = self.runs.iter().map(|run| &run.live).filter(|run| is_chosen(run));
        Vec::from_iter(chosen.map(|run| run.id))
            .into_iter()
            .for_each(|id| _ = self.advance(id, event));
    }

    pub fn pause(&mut self, now: Timestamp) {
        self.stack.pause =
            Some(Pause { by: "ada".into(), reason: None, since: Time(now), until: None });
    }

    /// As [`crate::store::runs::write`].
    pub fn write(&mut self, write: &RunWrite, now: Timestamp) -> Option<RunId> {
        let begins = matches!(write.change, RunChange::BeginApply | RunChange::BeginDestroy);
        let is_refused = match write.run {
            _ if begins && self.stack.pause.is_some() => true,
            RunTarget::Existing(id) => begins && self.next(id, RunEvent::BeginApply).is_none(),
            RunTarget::RenewalOf(id) => !self.advance(id, RunEvent::Renew),
            RunTarget::New(_) => false,
        };
        if is_refused {
            return None;
        }
        self.advance_all(RunEvent::Retire, |run| run.is_open && write.retire.contains(&run.id));
        let id = match write.run {
            RunTarget::Existing(id) => id,
            RunTarget::New(trigger) => self.create(write.kind, trigger, None),
            RunTarget::RenewalOf(old) => {
                self.create(write.kind, Trigger::Manual, self.run(old).live.request.clone())
            }
        };
        if let Some(origin) = write.origin.clone() {
            let run = &mut self.run_mut(id).live;
            (run.commit_id, run.inputs_digest) =
                (origin.commit.map(|it| it.id), origin.inputs_digest);
        }
        self.run_mut(id).causes.extend(write.causes.clone().unwrap_or_default());
        if begins {
            self.advance(id, RunEvent::BeginApply);
        }
        match &write.change {
            RunChange::None | RunChange::BeginApply => {}
            RunChange::BeginDestroy => {
                self.advance_all(RunEvent::Retire, |run| run.is_open);
                self.pause(now);
                self.stack.drift.clear();
                (self.baseline, self.stack.applied_commit, self.stack.destroyed_by) =
                    (None, None, Some(id));
            }
            RunChange::Conclude(end) => {
                if self.advance(id, RunEvent::Conclude(end.phase)) {
                    let (run, (failures, wait)) =
                        (self.run_mut(id), end.retry.unwrap_or((0, Duration::ZERO)));
                    (run.live.digest, run.live.reason) =
                        (end.digest.clone(), end.notes.reason.clone());
                    (run.live.failures, run.live.asks_again) = (failures, end.asks_again);
                    run.retry_at = now + wait;
                    run.has_converged =
                        matches!(end.phase, RunPhase::Applied | RunPhase::NoChanges)
                            && !end.is_partial;
                }
                let corrected =
                    end.corrected.iter().filter(|it| self.stack.drift.remove(*it).is_some());
                self.corrections.extend(corrected.map(|address| (address.clone(), now)));
                if let Some(pinned) = end.baseline.clone() {
                    let (stack, commit) = (&mut self.stack, pinned.inputs.commit.id.clone());
                    self.baseline = Some(Target { pinned, inputs_digest: commit.clone().into() });
                    stack.drift.clear();
                    stack.restored_at = None;
                    (stack.edited, stack.destroyed_by, stack.applied_commit) =
                        (false, None, Some(commit));
                }
            }
        }
        Some(id)
    }
}
