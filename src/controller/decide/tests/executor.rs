//! Carries out the commands of one reconciliation on the model.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;

use super::cloud::{Plan, address};
use super::world::World;
use crate::controller::decide::{
    Applied, ApplyOrder, Command, Desired, Failure, HookChange, HookFailure, Loaded, PendingHook,
    PlanOrder, Planned, Record, Report, Reports, Snapshot, Target, Wakeup,
};
use crate::controller::driver::{Abort, Executor};
use crate::engine::plan::Action;
use crate::runner::{Errors, PinnedInputs};
use crate::store::run_state::RunEvent;
use crate::store::{
    Cause, Predecessor, ProducerState, RunChange, RunId, RunKind, RunOrigin, RunPhase, Time,
    fixture,
};

const RETRY: Duration = Duration::from_secs(5);

pub struct Simulated<'a> {
    world: &'a mut World,
    policy: Arc<crate::controller::decide::Policy>,
    pub wakeup: Wakeup,
    /// How many runs there were when it began.
    known_runs: usize,
    plans: Vec<(RunKind, Plan)>,
}

impl<'a> Simulated<'a> {
    pub fn new(world: &'a mut World, must_fetch: bool) -> Self {
        let tip = world.replicas[0].checked_sub(1).filter(|_| !world.is_on("offline"));
        let wakeup = Wakeup {
            must_fetch,
            skips_backoff: world.retry_requested,
            tip: tip.map(|index| index.to_string()),
            has_fetched_since_takeover: world.has_fetched_since_takeover,
            ..Wakeup::default()
        };
        let (policy, known_runs) = (Arc::new(world.policy.clone()), world.database.runs.len());
        Self { world, policy, wakeup, known_runs, plans: Vec::new() }
    }

    fn last_plan(&self, kind: RunKind) -> Plan {
        self.plans.iter().rfind(|(own, _)| *own == kind).unwrap().1.clone()
    }

    fn read_inputs(&mut self) -> Desired {
        let inputs = match &self.wakeup.tip {
            Some(tip) => Ok((target(tip).pinned.inputs, tip.clone().into())),
            None => Err(failure(RunOrigin::default(), "the repository cannot be reached")),
        };
        if self.wakeup.tip.is_some() && self.wakeup.pull_request.is_none() {
            self.world.database.stack.commit_id.clone_from(&self.wakeup.tip);
        }
        let cause = Cause::WaitsForStack { name: "network".into(), state: ProducerState::Busy };
        Desired {
            inputs,
            is_unchanged: false,
            unsettled_producer: self.world.is_on("producer").then_some(cause),
        }
    }

    fn load(&self) -> Result<Loaded, Box<Failure>> {
        let (world, target) = (&self.world, target(self.wakeup.tip.as_ref().unwrap()));
        let (old, new) = ("old".to_owned(), "app".to_owned());
        if world.commits[index_of(&target)].is_none() {
            Err(failure(target.origin(), "a syntax error").into())
        } else if world.is_on("backend") && !world.database.stack.has_state && !world.policy.new {
            let cause =
                Cause::AwaitsState { stack: new, sign: "a backend".into(), predecessor: None };
            Err(Failure::waiting(target.origin(), cause).into())
        } else {
            Ok(Loaded {
                target,
                predecessor: world.is_on("twin").then_some(Predecessor { old, new }),
            })
        }
    }

    fn plan(&mut self, PlanOrder { kind, target, spec, .. }: PlanOrder) -> Report {
        if self.world.is_on("outage") {
            return Report::Planned(kind, Err(failure(target.origin(), "the API is down")).into());
        }
        let configuration = self.world.commits[index_of(&target)].as_ref().unwrap();
        let (plan, report) = self.world.cloud.plan(configuration, &spec);
        let digest = [&target.inputs_digest, report.canonical.concat().as_bytes()].concat();
        self.plans.push((kind, plan));
        Report::Planned(kind, Ok(Planned::new(target, digest, report)).into())
    }

    fn record(&mut self, record: &Record, reports: &Reports) -> Result<RunId, Abort> {
        let id = self.world.database.write(&record.write, self.world.now).ok_or(Abort::Stopped)?;
        if record.saves_plan {
            let (kind, shown) = (record.write.kind, self.last_plan(record.write.kind).changes);
            let run = self.world.database.run_mut(id);
            (run.shown, run.live.plan_timestamp) =
                (shown, Some(Time(reports.planned(kind).report.timestamp)));
        }
        Ok(id)
    }

    fn apply(&mut self, order: ApplyOrder, reports: &Reports) -> Result<Report, Abort> {
        let (kind, changes) =
            (order.begin.write.kind, !matches!(order.begin.write.change, RunChange::None));
        let (planned, plan) = (reports.planned(kind).clone(), self.last_plan(kind));
        let run = self.record(&order.begin, reports)?;
        let is_last_plan = self.plans.last().is_some_and(|(own, _)| *own == kind);
        let world = &mut *self.world;
        world.check_apply(run, index_of(&planned.target), &plan.changes, changes, is_last_plan);
        match order.hook {
            HookChange::Keep => {}
            HookChange::Cancel => world.database.hook = None,
            HookChange::Schedule(last_failure) => {
                world.database.hook =
                    Some(PendingHook { run, commit: String::new(), last_failure });
            }
        }

        let (fault, most) =
            world.apply_fault.take_if(|_| changes).unwrap_or((String::new(), usize::MAX));
        let report = world.cloud.apply(&plan, most);
        let (done, left) = plan.changes.split_at(most.min(plan.changes.len()));
        world.note_applied(done);
        let created = done.iter().filter(|change| change.action.creates());
        world.database.created.extend(created.map(|change| address(change.name).to_string()));
        world.database.stack.has_state |= !world.cloud.state.is_empty();
        if kind == RunKind::NewInputs && changes {
            world.database.baseline = None;
        }
        if world.is_on("undoer") {
            world.happen("edit a=9");
        }
        if fault == "kill" {
            let create = left.first().filter(|change| change.action == Action::Create);
            world.cloud.uncertain.extend(create.map(|change| change.name));
            return Err(Abort::Stopped);
        }
        world.database.run_mut(run).is_cancel_requested |= fault == "cancel-apply";
        let cancelled_by = (fault == "cancel-apply").then(|| "ada".to_owned());
        let retry = (order.failures + 1, RETRY);
        Ok(Report::Applied(
            Applied { kind, run, planned, report, cancelled_by, was_stopped: false, retry }.into(),
        ))
    }
}

impl Executor for Simulated<'_> {
    async fn snapshot(&mut self) -> Result<Snapshot, Abort> {
        let (policy, wakeup) = (Arc::clone(&self.policy), self.wakeup.clone());
        if wakeup.pull_request.is_some() {
            return Ok(Snapshot { wakeup, ..Snapshot::default() });
        }
        if let Some((commands, event)) = self.world.meanwhile.take() {
            match commands.checked_sub(1) {
                Some(fewer) => self.world.meanwhile = Some((fewer, event)),
                None if event == "crash" => return Err(Abort::Stopped),
                None => self.world.happen(&event),
            }
        }
        let mut snapshot = self.world.database.snapshot(self.known_runs, self.world.now);
        snapshot.stored.has_intents = !self.world.cloud.uncertain.is_empty();
        Ok(Snapshot { policy, wakeup, ..snapshot })
    }

    async fn execute(&mut self, command: Command, reports: &Reports) -> Result<Report, Abort> {
        let only_reads = matches!(command, Command::ReadInputs | Command::Load | Command::Plan(_));
        assert!(only_reads || self.wakeup.pull_request.is_none(), "a preview must store nothing");
        let World { database, cloud, now, policy_command, switches, observed, .. } = self.world;
        match command {
            Command::Fetch => return Err(Abort::NeedsFetch),
            Command::TakeLateResults => return Ok(Report::RunningCalls(Vec::new())),
            Command::ReadInputs => return Ok(Report::Desired(self.read_inputs().into())),
            Command::Load => return Ok(Report::Loaded(self.load().map_err(|it| *it).into())),
            Command::Plan(order) => {
                if order
                    .cancelled_with
                    .is_some_and(|id| database.run(id).live.phase == RunPhase::Cancelled)
                {
                    return Err(Abort::Stopped);
                }
                return Ok(self.plan(*order));
            }
            Command::RunPolicyCheck(kind) => {
                return Ok(Report::PolicyCommand(
                    reports.planned(kind).digest.clone(),
                    policy_command.clone(),
                ));
            }
            Command::Retire(runs) => {
                database.advance_all(RunEvent::Retire, |run| run.is_open && runs.contains(&run.id))
            }
            Command::RecordDrift { kind, gone } => {
                database.stack.drift.retain(|address, _| !gone.contains(address));
                let found = reports.planned(kind).report.drift.iter();
                database.stack.drift.extend(found.map(|it| (it.address.to_string(), None)));
                return Ok(Report::DriftRecorded(kind));
            }
            Command::SaveStuck(stuck) => database.stuck = stuck,
            Command::Record(record) => _ = self.record(&record, reports)?,
            Command::SaveRefresh(kind) => {
                let plan = self.last_plan(kind);
                assert_eq!(plan.changes, [], "only an empty plan is saved without a run");
                self.world.cloud.apply(&plan, 0);
                return Ok(Report::RefreshSaved(kind, None));
            }
            Command::Apply(order) => return self.apply(*order, reports),
            Command::ListInterruptedCreates => {
                return Ok(Report::Advice(Some(format!("{:?}", cloud.uncertain))));
            }
            Command::EndHolds => database.stack.inherits_changed = false,
            Command::RunHook => {
                observed.hook_runs += 1;
                let failure =
                    HookFailure { failures: 1, reason: "it failed".into(), retry_at: *now + RETRY };
                let failed = database.hook.take().filter(|_| switches.contains("hook-fails"));
                database.hook =
                    failed.map(|hook| PendingHook { last_failure: Some(failure), ..hook });
                return Ok(Report::HookRan);
            }
            Command::ForgetHook => database.hook = None,
            Command::Finish(_) => unreachable!(),
        }
        Ok(Report::Done)
    }

    fn now(&self) -> Timestamp {
        self.world.now
    }
}

fn target(commit: &str) -> Target {
    static ANY: LazyLock<PinnedInputs> = LazyLock::new(|| fixture::pinned_inputs(""));
    let mut pinned = ANY.clone();
    pinned.inputs.commit.id = commit.into();
    Target { pinned, inputs_digest: commit.into() }
}

fn index_of(target: &Target) -> usize {
    target.pinned.inputs.commit.id.parse().unwrap()
}

fn failure(origin: RunOrigin, cause: &str) -> Failure {
    let notes = crate::runner::Notes { reason: Some(cause.into()), diagnostics: Vec::new() };
    let digest = [origin.inputs_digest.as_deref().unwrap_or_default(), cause.as_bytes()].concat();
    Failure { origin, digest, errors: Errors { notes, places: Vec::new() }, wait: None }
}
