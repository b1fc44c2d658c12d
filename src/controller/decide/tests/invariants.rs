//! What must hold in every history. None of it asks `decide` or policy.

use super::cloud::{ANSWER, Change, Objects, address};
use super::database::Run;
use super::world::World;
use crate::controller::decide::PolicyCommandResult;
use crate::engine::plan::Action;
use crate::settings::{ApplyMode, DriftMode};
use crate::store::{RequestKind, RunId, RunKind, RunPhase, StackStatus};

/// What someone who watched every apply knows.
#[derive(Default)]
pub struct Observed {
    /// The newest commit of which anything was applied.
    newest: usize,
    /// What aplomb last made of each object.
    written: Objects,
    pub applies: usize,
    pub hook_runs: usize,
}

impl World {
    /// Call it once the run has begun. Unless it `changes` anything, it only saves its refresh.
    pub fn check_apply(
        &mut self,
        id: RunId,
        commit: usize,
        plan: &[Change],
        changes: bool,
        is_last_plan: bool,
    ) {
        let (run, newest) = (self.database.run(id), self.observed.newest);
        let request = run.live.request.as_ref().map(|request| request.kind);
        assert!(commit >= newest, "commit {commit} is applied after commit {newest}");
        assert!(
            is_last_plan || request == Some(RequestKind::RefreshOnly),
            "the folder is another plan's"
        );
        assert_eq!(run.shown, plan, "the run shows another plan than it applies");
        if !changes {
            assert_eq!(plan, []);
        } else if let Some(rule) = self.broken_rule(run, commit, plan) {
            panic!("run {id} applies {plan:?}, although {rule}");
        }
        if request.is_none() {
            self.observed.newest = commit;
        }
        self.observed.applies += usize::from(changes);
    }

    fn broken_rule(&self, run: &Run, commit: usize, plan: &[Change]) -> Option<&'static str> {
        let (policy, stack, runs) = (&self.policy, &self.database.stack, &self.database.runs);
        let (kind, request) = (run.live.kind, run.live.request.as_ref().map(|it| it.kind));
        let said = |result: fn(&PolicyCommandResult) -> bool| {
            policy.has_policy_command && result(&self.policy_command)
        };
        let even_if_approved = [
            (policy.apply == ApplyMode::Never, "`apply` is `never`"),
            (stack.pause.is_some() && request != Some(RequestKind::Destroy), "the stack is paused"),
            (said(|it| matches!(it, PolicyCommandResult::Deny(_))), "`policy_command` denies it"),
        ];

        let configured =
            |change: &Change| self.commits[commit].as_ref()?.get(&change.name).copied();
        let was_written = |change: &Change| self.observed.written.get(&change.name).copied();
        // Only what no commit and no data source could explain as well.
        let undoes_drift = plan.iter().any(|it| {
            it.after.is_some()
                && it.after == was_written(it)
                && it.before != it.after
                && (self.cloud.state.get(&it.name).copied() != it.before
                    || stack.drift.contains_key(&address(it.name).to_string()))
        });
        let is_new_input = kind != RunKind::Baseline
            || plan.iter().any(|it| {
                configured(it) == Some(ANSWER) && self.cloud.answer.0 != self.cloud.answer.1
            });
        let destroys = |change: &&Change| change.action.deletes();
        let is_protected =
            |it: &Change| policy.protect.iter().any(|pattern| pattern.matches(address(it.name)));
        let deletes = plan.iter().filter(|change| change.action == Action::Delete).count();
        let existing =
            self.cloud.state.keys().filter(|name| self.cloud.real.contains_key(name)).count();
        let was_rejected = runs.iter().any(|it| {
            (it.live.kind, it.live.phase, &it.live.commit_id)
                == (kind, RunPhase::Rejected, &run.live.commit_id)
        });
        let (is_commit, is_auto) = (kind == RunKind::NewInputs, policy.apply == ApplyMode::Auto);
        let unless_approved = [
            (request == Some(RequestKind::Destroy), "it is a destroy"),
            (is_new_input && policy.apply == ApplyMode::Manual, "`apply` is `manual`"),
            (!is_auto && plan.iter().any(|it| destroys(&it)), "it deletes or replaces"),
            (deletes * 2 > existing, "it deletes most of the stack"),
            (plan.iter().filter(destroys).any(is_protected), "it destroys what is protected"),
            (
                undoes_drift && policy.drift != DriftMode::Correct,
                "drift may not be corrected unasked",
            ),
            (is_commit && !is_auto && !stack.has_state && !policy.new, "the stack is not `new`"),
            (is_commit && was_rejected, "these inputs were rejected"),
            (
                is_commit && (stack.edited || stack.destroyed_by.is_some()),
                "a person changed the state",
            ),
            (said(|it| matches!(it, PolicyCommandResult::Hold(_))), "`policy_command` holds it"),
        ];
        let unless_approved = unless_approved.into_iter().filter(|_| !run.was_approved);
        even_if_approved
            .into_iter()
            .chain(unless_approved)
            .find(|(is_broken, _)| *is_broken)
            .map(|it| it.1)
    }

    pub fn note_applied(&mut self, changes: &[Change]) {
        for change in changes {
            self.observed.written.remove(&change.name);
            self.observed.written.extend(change.after.map(|value| (change.name, value)));
        }
    }

    /// After a reconciliation, a run is over, or waits for a person or for what the stack's conditions name.
    pub fn check_no_run_is_left_open(&self) {
        let unfinished = Vec::from_iter(
            self.database.runs.iter().filter(|it| !it.is_finished()).map(|it| &it.live),
        );
        for run in &unfinished {
            let may_wait = matches!(run.phase, RunPhase::AwaitingApproval | RunPhase::Approved)
                || (run.phase, run.kind) == (RunPhase::Planning, RunKind::Request);
            assert!(may_wait, "{run:?} is left open");
            assert!(
                self.check_requested || self.result.status() != StackStatus::InSync,
                "{run:?} is forgotten"
            );
            assert_eq!(
                unfinished.iter().filter(|it| it.kind == run.kind).count(),
                1,
                "{unfinished:?}"
            );
        }
    }

    /// With nothing more happening, checks come to add no run and apply nothing. With every fault gone
    /// and every plan approved, the stack comes to be what its last commit says.
    pub fn check_settles(&mut self) {
        (self.apply_fault, self.meanwhile) = (None, None);
        self.play("off undoer, wait 3600; wait 3600");
        let (runs, applies) = (self.database.runs.len(), self.observed.applies);
        self.play("wait 3600");
        assert_eq!(
            (self.database.runs.len(), self.observed.applies),
            (runs, applies),
            "it is never quiet"
        );

        self.switches.clear();
        self.cloud.stubborn.clear();
        self.happen("apply auto");
        self.play("policy_command pass, drift correct, resolve, resume, cancel, push a=1 b=2");
        for _ in 0..5 {
            if self.result.status() != StackStatus::InSync {
                self.play("approve, resume");
            }
        }
        let (summary, database) = (self.summary(), &self.database);
        assert!(summary.starts_with("in_sync | a=1 b=2 |"), "{summary}");
        assert!(
            database.runs.iter().all(|run| run.is_finished() && !run.live.is_open),
            "{summary}"
        );
        assert!(database.stack.drift.is_empty() && database.hook.is_none(), "{summary}");
    }
}
