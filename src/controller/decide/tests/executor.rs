//! Carries out the commands of one reconciliation on the model.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;

use super::cloud::address;
use super::runner::{Ghost, Plan};
use super::world::World;
use crate::controller::decide::{
    Applied, ApplyOrder, Command, Desired, Failure, HookChange, HookFailure, Loaded, Memory,
    PendingHook, PlanKind, PlanOrder, Planned, Record, Report, Reports, Snapshot, Target, Wakeup,
};
use crate::controller::driver::{Abort, Executor};
use crate::engine::apply::Status;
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
    plans: Vec<(PlanKind, Plan)>,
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

    fn last_plan(&self, kind: PlanKind) -> Plan {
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
                has_backend: false,
                predecessor: world.is_on("twin").then_some(Predecessor { old, new }),
            })
        }
    }

    fn plan(&mut self, order: PlanOrder) -> Report {
        let (world, PlanOrder { kind, target, .. }) = (&mut *self.world, &order);
        if world.is_on("outage") {
            return Report::Planned(*kind, Err(failure(target.origin(), "the API is down")).into());
        }
        let configuration = world.commits[index_of(target)].as_ref().unwrap();
        let (plan, report) =
            world.state.plan(&world.cloud, configuration, order.spec.clone(), world.now);
        for (name, read) in &plan.read {
            let (id, gone_since) = (world.state.objects[name].id, &mut world.observed.gone_since);
            match read {
                Some(_) if *kind == PlanKind::Baseline => _ = gone_since.remove(&id),
                Some(_) => {}
                None => _ = gone_since.entry(id).or_insert(world.now),
            }
        }
        let digest =
            format!("{:?} {:?} {:?}", target.inputs_digest, report.canonical, order.restored_at);
        self.plans.push((*kind, plan));
        Report::Planned(*kind, Ok(Planned::new(&order, digest.into(), report)).into())
    }

    fn remember(&mut self, memory: &Memory) {
        let database = &mut self.world.database;
        match memory {
            Memory::Stuck(memo) => database.stuck = memo.clone(),
            Memory::Evidence(memo) => database.evidence = memo.clone(),
            Memory::Offers(memo) => database.offers = memo.clone(),
            Memory::Followed(memo) => database.followed = memo.clone(),
            Memory::Unfinished(memo) => {
                database.unfinished = Some(target(&memo.0.inputs.commit.id))
            }
        }
    }

    fn record(&mut self, record: &Record, reports: &Reports) -> Result<RunId, Abort> {
        let id = self.world.database.write(&record.write, self.world.now).ok_or(Abort::Stopped)?;
        record.memories.iter().for_each(|memory| self.remember(memory));
        if let Some(kind) = record.saves_plan {
            let shown = self.last_plan(kind).changes;
            let run = self.world.database.run_mut(id);
            let has_left = matches!(run.live.kind, RunKind::Baseline | RunKind::Correction);
            run.live.left =
                shown.iter().filter(|_| has_left).map(|it| address(it.name).to_string()).collect();
            (run.shown, run.live.plan_timestamp) =
                (shown, Some(Time(reports.planned(kind).report.timestamp)));
        }
        Ok(id)
    }

    fn apply(&mut self, order: ApplyOrder, reports: &Reports) -> Result<Report, Abort> {
        let (kind, changes) = (order.kind, !matches!(order.begin.write.change, RunChange::None));
        let (planned, plan) = (reports.planned(kind).clone(), self.last_plan(kind));
        let earlier = self.world.database.unfinished.clone();
        let run = self.record(&order.begin, reports)?;
        let is_last_plan = self.plans.last().is_some_and(|(own, _)| *own == kind);
        let (world, commit) = (&mut *self.world, index_of(&planned.target));
        let unfinished = std::mem::replace(&mut world.database.unfinished, earlier);
        world.check_apply(run, commit, &plan, changes, is_last_plan);
        world.database.unfinished = unfinished;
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
        let ghost = [("ghost", Ghost::TimesOut), ("ghost-unclear", Ghost::Unclear)];
        let ghost =
            ghost.into_iter().find(|(switch, _)| world.is_on(switch)).map(|(_, ghost)| ghost);
        let report = world.state.apply(&mut world.cloud, &plan, (most, ghost), world.now);
        let left = &plan.changes[most.min(plan.changes.len())..];
        for (change, result) in plan.changes.iter().zip(&report.operations) {
            let (name, address, observed) =
                (change.name, result.object.to_string(), &mut world.observed);
            if report.unclear_creates.contains(&result.object.instance) {
                observed.excused.extend(world.cloud.named(name).last());
                observed.unclear.retain(|(own, _), _| *own == commit);
                *observed.unclear.entry((commit, name)).or_default() +=
                    usize::from(fault != "kill");
            } else if result.status == Status::Done && change.action != Action::Delete {
                let is_again = plan.read.get(&name) == Some(&None) && fault != "kill";
                observed.recreated.extend(is_again.then_some((name, world.now)));
                observed.unclear.remove(&(commit, name));
                world.database.run_mut(run).live.left.retain(|it| *it != address);
                world.database.created.extend(change.action.creates().then_some(address));
            }
        }
        world.database.stack.has_state |= !world.state.objects.is_empty();
        if kind == PlanKind::NewInputs && changes {
            world.database.baseline = None;
        }
        if world.is_on("undoer") {
            world.happen("edit a=9");
        }
        if fault == "kill" {
            let create = left.first().filter(|change| change.action == Action::Create);
            world.state.uncertain.extend(create.map(|change| change.name));
            return Err(Abort::Stopped);
        }
        world.database.run_mut(run).is_cancel_requested |= fault == "cancel-apply";
        let cancelled_by = (fault == "cancel-apply").then(|| "ada".to_owned());
        let retry = (order.failures + 1, RETRY);
        let left_waiting = order.left_waiting;
        Ok(Report::Applied(
            Applied {
                kind,
                run,
                planned,
                report,
                left_waiting,
                cancelled_by,
                was_stopped: false,
                retry,
            }
            .into(),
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
        snapshot.stored.has_intents = !self.world.state.uncertain.is_empty();
        Ok(Snapshot { policy, wakeup, ..snapshot })
    }

    async fn execute(&mut self, command: Command, reports: &Reports) -> Result<Report, Abort> {
        let only_reads = matches!(command, Command::ReadInputs | Command::Load | Command::Plan(_));
        assert!(only_reads || self.wakeup.pull_request.is_none(), "a preview must store nothing");
        let World { database, state, now, policy_command, switches, observed, .. } = self.world;
        match command {
            Command::SyncBackend => {
                unreachable!("no simulated stack has a backend that can be read")
            }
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
            Command::Remember(memory) => self.remember(&memory),
            Command::Record(record) => _ = self.record(&record, reports)?,
            Command::SaveCheck { kind, .. } => return Ok(Report::CheckSaved(kind, None)),
            Command::Apply(order) => return self.apply(*order, reports),
            Command::ListInterruptedCreates => {
                return Ok(Report::Advice(Some(format!("{:?}", state.uncertain))));
            }
            Command::EndHolds => (database.unfinished, database.stack.restored_at) = (None, None),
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

pub fn index_of(target: &Target) -> usize {
    target.pinned.inputs.commit.id.parse().unwrap()
}

fn failure(origin: RunOrigin, cause: &str) -> Failure {
    let notes = crate::runner::Notes { reason: Some(cause.into()), diagnostics: Vec::new() };
    let digest = [origin.inputs_digest.as_deref().unwrap_or_default(), cause.as_bytes()].concat();
    Failure {
        origin,
        digest,
        errors: Errors { is_exhaustion: false, notes, places: Vec::new() },
        wait: None,
    }
}
