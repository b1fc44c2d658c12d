//! What must hold in every history. None of it asks `decide` or policy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::cloud::{ANSWER, Account, address};
use super::database::Run;
use super::runner::{Change, Plan};
use super::world::World;
use crate::controller::decide::PolicyCommandResult;
use crate::engine::plan::Action;
use crate::settings::{ApplyMode, DriftMode};
use crate::store::{CauseCode, RequestKind, RunCauseCode, RunId, RunKind, RunPhase, StackStatus};

/// What someone who watched every plan and apply knows.
#[derive(Default)]
pub struct Observed {
    /// The newest commit of which anything was applied.
    pub newest: usize,
    /// The account in which the stack's objects are meant to be.
    account: Account,
    /// When each id was first read as gone, unless it was read since.
    pub gone_since: BTreeMap<usize, Timestamp>,
    /// When each name was last created in the place of one that read as gone.
    pub recreated: BTreeMap<char, Timestamp>,
    /// The ids that a person, a restore or a create without an answer has lost.
    pub excused: BTreeSet<usize>,
    /// How often each create has succeeded with an unclear error, by commit.
    pub unclear: BTreeMap<(usize, char), usize>,
    pub applies: usize,
    pub hook_runs: usize,
    /// The objects that were created again unasked while a false 404 hid them.
    pub duplicates: usize,
    pub probes: usize,
}

impl World {
    /// Call it once the run has begun. Unless it `changes` anything, it only saves its refresh.
    pub fn check_apply(
        &mut self,
        id: RunId,
        commit: usize,
        plan: &Plan,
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
        assert_eq!(run.shown, plan.changes, "the run shows another plan than it applies");
        assert!(changes || plan.changes.is_empty());
        let rule = self.broken_policy(run, commit, &plan.changes).filter(|_| changes);
        if let Some(rule) = rule.or(self.doubt(run, commit, plan).filter(|_| !run.was_approved)) {
            panic!("run {id} applies {:?}, although {rule}", plan.changes);
        }

        let (observed, was_approved) = (&mut self.observed, run.was_approved);
        for (name, _) in plan.read.iter().filter(|(_, read)| read.is_none()) {
            let (old, is_created) =
                (self.state.objects[name].id, plan.changes.iter().any(|it| it.name == *name));
            let exists = self.cloud.objects.contains_key(&(self.cloud.account, old));
            observed.duplicates += usize::from(exists && is_created && !was_approved);
            observed.excused.insert(old);
        }
        if request.is_none() {
            observed.newest = commit;
        }
        observed.account = self.cloud.account;
        observed.applies += usize::from(changes);
    }

    fn broken_policy(&self, run: &Run, commit: usize, plan: &[Change]) -> Option<&'static str> {
        let (policy, stack, runs) = (&self.policy, &self.database.stack, &self.database.runs);
        let (kind, request) = (run.live.kind, run.live.request.as_ref().map(|it| it.kind));
        let said = |result: fn(&PolicyCommandResult) -> bool| {
            policy.has_policy_command && result(&self.policy_command)
        };
        let applied = |change: &Change| self.state.objects.get(&change.name).map(|it| it.applied);
        let carries_more = kind == RunKind::Correction
            && plan.iter().any(|it| {
                applied(it).is_some_and(|old| it.after != Some(old) || it.before == it.after)
            });
        let even_if_approved = [
            (policy.apply == ApplyMode::Never, "`apply` is `never`"),
            (stack.pause.is_some() && request != Some(RequestKind::Destroy), "the stack is paused"),
            (said(|it| matches!(it, PolicyCommandResult::Deny(_))), "`policy_command` denies it"),
            (carries_more, "a correction must do no more than undo drift"),
        ];

        let configured =
            |change: &Change| self.commits[commit].as_ref()?.get(&change.name).copied();
        let undoes_drift = plan.iter().any(|it| {
            it.after.is_some()
                && it.after == applied(it)
                && it.before != it.after
                && (self.state.objects.get(&it.name).map(|it| it.value) != it.before
                    || stack.drift.contains_key(&address(it.name).to_string()))
        });
        let (is_commit, is_auto) = (kind == RunKind::NewInputs, policy.apply == ApplyMode::Auto);
        let is_followed =
            |name| is_auto || policy.follow.iter().any(|it| it.matches(address(name)));
        // A commit that makes an object take the answer is that change's cause.
        let took_answer = |it: &Change| {
            let earlier = self.database.baseline.as_ref().or(self.database.unfinished.as_ref());
            let earlier =
                earlier.and_then(|it| self.commits[super::executor::index_of(it)].as_ref());
            earlier.is_some_and(|all| all.get(&it.name) == Some(&ANSWER))
                && applied(it) == Some(self.state.answer)
        };
        let takes_new_answer = request.is_none()
            && plan.iter().any(|it| {
                configured(it) == Some(ANSWER)
                    && took_answer(it)
                    && it.after != applied(it)
                    && it.after != it.before
            });
        let has_expired = |it: &&Change| {
            self.state.objects.get(&it.name).is_some_and(|it| self.cloud.expired.contains(&it.id))
        };
        let destroys = |change: &&Change| change.action.deletes();
        let is_protected =
            |it: &Change| policy.protect.iter().any(|pattern| pattern.matches(address(it.name)));
        let deletes = plan.iter().filter(|change| change.action == Action::Delete).count();
        let was_rejected = runs.iter().any(|it| {
            (it.live.kind, it.live.phase, &it.live.commit_id)
                == (kind, RunPhase::Rejected, &run.live.commit_id)
        });
        let unless_approved = [
            (request == Some(RequestKind::Destroy), "it is a destroy"),
            (
                kind != RunKind::Correction && policy.apply == ApplyMode::Manual,
                "`apply` is `manual`",
            ),
            (!is_auto && plan.iter().any(|it| destroys(&it)), "it deletes or replaces"),
            (deletes * 2 > self.state.objects.len(), "it deletes most of the stack"),
            (plan.iter().filter(destroys).any(is_protected), "it destroys what is protected"),
            (
                undoes_drift && policy.drift != DriftMode::Correct,
                "drift may not be corrected unasked",
            ),
            (takes_new_answer && !is_followed('s'), "the data source is not followed"),
            (
                kind == RunKind::Correction
                    && plan.iter().filter(destroys).any(|it| has_expired(&it)),
                "it renews",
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

    /// Why the plan may not be acted on unasked.
    fn doubt(&self, run: &Run, commit: usize, plan: &Plan) -> Option<&'static str> {
        let (observed, stored) = (&self.observed, &self.state.objects);
        let is_refresh = run.live.request.is_some() && plan.changes.is_empty();
        let is_gone =
            |id| self.cloud.read(id, self.now).is_none() || observed.gone_since.contains_key(&id);
        let known = stored.iter().filter(|(name, _)| !self.state.uncertain.contains(name));
        let (objects, gone) =
            (known.clone().count(), known.filter(|(_, it)| is_gone(it.id)).count());
        let dropped = Vec::from_iter(
            plan.read.iter().filter(|(_, read)| read.is_none()).map(|(name, _)| *name),
        );
        let creates = Vec::from_iter(
            plan.changes.iter().filter(|it| it.action == Action::Create).map(|it| it.name),
        );
        let again = Vec::from_iter(creates.iter().filter(|name| dropped.contains(name)));

        let is_confirmed = |name: &char| {
            observed
                .gone_since
                .get(&stored[name].id)
                .is_some_and(|at| *at + Duration::from_secs(10) <= self.now)
        };
        let may_come_back = |name: &&char| {
            let matches = |patterns: &[crate::module::addr::AddressPattern]| {
                patterns.iter().any(|it| it.matches(address(**name)))
            };
            !matches(&self.policy.protect)
                && (**name == 'r'
                    || self.policy.apply == ApplyMode::Auto
                    || matches(&self.policy.recreate))
        };
        let is_recent = |name: &&char| {
            observed
                .recreated
                .get(name)
                .is_some_and(|at| *at + Duration::from_secs(86_400) > self.now)
        };
        let is_recorded = |name: &&char| {
            let deletions = run.causes.iter().filter(|it| it.code == RunCauseCode::Deletion);
            deletions
                .flat_map(|it| &it.values)
                .any(|it| it.old.as_str() == Some(&stored[name].id.to_string()))
        };
        let has_twin = |name: &char| {
            let own = stored.get(name).map(|it| it.id);
            self.cloud
                .named(*name)
                .into_iter()
                .any(|id| Some(id) != own && !observed.excused.contains(&id))
        };
        let differing = plan
            .changes
            .iter()
            .filter(|it| stored.get(&it.name).is_some_and(|old| Some(old.value) != it.before));
        let is_foreign = self.cloud.account != observed.account
            && differing.count() * 2 > objects
            && !self.had_drifted_at_switch;
        let doubts = [
            (
                self.database.stack.restored_at.is_some() && !plan.changes.is_empty(),
                "the database was restored",
            ),
            (is_foreign, "the credentials are another account's"),
            (
                !dropped.is_empty() && (gone == objects || (gone >= 3 && gone * 2 > objects)),
                "most objects are gone",
            ),
            (!is_refresh && !dropped.iter().all(is_confirmed), "no second read has agreed"),
            (!again.iter().all(may_come_back), "`recreate` does not allow it"),
            (again.iter().any(is_recent), "it is gone again"),
            (!again.iter().all(is_recorded), "the run does not record the old id"),
            (creates.iter().any(has_twin), "an earlier create may have succeeded"),
            (
                creates.iter().any(|it| observed.unclear.get(&(commit, *it)) >= Some(&3)),
                "it has failed three times",
            ),
        ];
        doubts.into_iter().find(|(holds, _)| *holds).map(|it| it.1)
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
            let rivals = unfinished.iter().filter(|it| {
                it.kind == run.kind
                    && (run.kind != RunKind::Correction
                        || it.left.iter().any(|it| run.left.contains(it)))
            });
            assert_eq!(rivals.count(), 1, "{unfinished:?}");
        }
    }

    /// Whatever else waits, one check undoes a harmless change by hand to an object that is in order.
    pub fn check_corrects(&mut self) {
        (self.apply_fault, self.meanwhile) = (None, None);
        self.play("off undoer, off outage, off flapping, drift correct, policy_command pass, resume, wait 21600");
        let (stack, database) = (&self.database.stack, &self.database);
        let is_measured =
            database.baseline.is_some() || (database.unfinished.is_some() && !stack.edited);
        if !is_measured
            || self.policy.apply == ApplyMode::Never
            || stack.destroyed_by.is_some()
            || stack.restored_at.is_some()
            || self.result.conditions.iter().any(|it| it.code == CauseCode::CredentialsChanged)
        {
            return;
        }
        let declared = database
            .baseline
            .as_ref()
            .or(database.unfinished.as_ref())
            .map(super::executor::index_of);
        let mut in_order = self.state.objects.iter().filter(|(name, it)| {
            self.cloud.read(it.id, self.now) == Some(it.applied)
                && self.commits[declared.unwrap()]
                    .as_ref()
                    .is_some_and(|all| all.contains_key(name))
                && !stack.drift.contains_key(&address(**name).to_string())
                && !self.cloud.stubborn.contains(name)
                && !self.cloud.expired.contains(&it.id)
                && !self.state.uncertain.contains(name)
        });
        let Some((&name, &stored)) = in_order.next_back() else { return };
        let edited = stored.applied / 10 * 10 + 8;
        self.play(&format!("edit {name}={edited}"));
        assert_ne!(
            self.cloud.read(stored.id, self.now),
            Some(edited),
            "{name} stays: {}",
            self.summary()
        );
        self.observed.probes += 1;
    }

    /// With nothing more happening, checks come to add no run and apply nothing. With every fault gone
    /// and every plan approved, the stack comes to be what its last commit says.
    pub fn check_settles(&mut self) {
        self.play("off ghost, off ghost-unclear, wait 3600; wait 3600; wait 3600");
        let (runs, applies) = (self.database.runs.len(), self.observed.applies);
        self.play("wait 3600");
        assert_eq!(
            (self.database.runs.len(), self.observed.applies),
            (runs, applies),
            "it is never quiet: {}",
            self.summary()
        );

        self.switches.clear();
        self.cloud.stubborn.clear();
        self.play("apply auto, unhide, lag 0, resolve, resume, cancel, push a=1 b=2");
        for _ in 0..8 {
            if self.result.status() != StackStatus::InSync {
                self.play("approve, resume, wait 10");
            }
        }
        let (summary, database) = (self.summary(), &self.database);
        let values =
            self.state.objects.iter().map(|(name, it)| (*name, self.cloud.read(it.id, self.now)));
        assert_eq!(Vec::from_iter(values), [('a', Some(1)), ('b', Some(2))], "{summary}");
        assert!(summary.starts_with("in_sync |"), "{summary}");
        assert!(
            database.runs.iter().all(|run| run.is_finished() && !run.live.is_open),
            "{summary}"
        );
        assert!(database.stack.drift.is_empty() && database.hook.is_none(), "{summary}");
        let is_lost = |(account, id): &&(Account, usize)| {
            *account == Account::Home
                && !self.observed.excused.contains(id)
                && self.state.objects.values().all(|it| it.id != *id)
        };
        let lost = self.cloud.objects.keys().filter(is_lost);
        assert!(self.has_switched || lost.count() == 0, "an object is orphaned: {summary}");
    }
}
