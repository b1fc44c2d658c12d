//! One stack with its repository, its cloud, its database and two replicas, and what can happen to them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;

use super::cloud::{ANSWER, Cloud, Objects, address};
use super::database::Database;
use super::executor::Simulated;
use super::invariants::Observed;
use crate::controller::decide::{Ending, Policy, PolicyCommandResult, ReconcileResult};
use crate::controller::driver::{Abort, drive};
use crate::store::run_state::RunEvent;
use crate::store::{Request, RequestKind, RunKind, RunPhase, Trigger};

#[derive(Default)]
pub struct World {
    pub policy: Policy,
    pub policy_command: PolicyCommandResult,
    /// `None` for one that cannot be loaded. A commit's id is its index.
    pub commits: Vec<Option<Objects>>,
    pub cloud: Cloud,
    pub database: Database,
    /// The first holds the stack. Each has the number of commits that it has fetched.
    pub replicas: [usize; 2],
    pub has_fetched_since_takeover: bool,
    pub check_requested: bool,
    pub retry_requested: bool,
    /// Those of `outage`, `offline`, `backend`, `twin`, `producer`, `hook-fails` and `undoer` that are on.
    pub switches: BTreeSet<String>,
    /// What cuts the next apply short, and after how many changes.
    pub apply_fault: Option<(String, usize)>,
    /// An event that happens in the next reconciliation, and after how many commands.
    pub meanwhile: Option<(usize, String)>,
    pub now: Timestamp,
    pub observed: Observed,
    pub result: ReconcileResult,
}

impl World {
    /// With a stack that is `new`, and otherwise has the default settings.
    pub fn after(script: &str) -> Self {
        let mut world = Self::default();
        world.policy.new = true;
        world.play(script);
        world
    }

    pub fn play(&mut self, script: &str) {
        for events in script.split(';') {
            events.split(',').for_each(|event| self.happen(event));
            self.reconcile();
        }
    }

    pub fn happen(&mut self, event: &str) {
        let (verb, rest) = event.trim().split_once(' ').unwrap_or((event.trim(), ""));
        let (name, number) = (|| rest.chars().next().unwrap(), || rest.parse::<usize>().unwrap());
        let word = serde_json::json!(rest);
        match verb {
            "" => {}
            "push" => {
                self.commits.push((rest != "broken").then(|| objects(rest)));
                self.fetch();
            }
            // By hand, and only what exists.
            "edit" => {
                let edits = objects(rest).into_iter();
                edits.for_each(|(name, value)| {
                    _ = self.cloud.real.entry(name).and_modify(|it| *it = value)
                });
            }
            "delete" => _ = self.cloud.real.remove(&name()),
            "answer" => self.cloud.answer.0 = number() as u8,
            "stubborn" => _ = self.cloud.stubborn.insert(name()),
            "on" => _ = self.switches.insert(rest.into()),
            "off" => _ = self.switches.remove(rest),
            "wait" => self.now += Duration::from_secs(number() as u64),

            "apply" => self.policy.apply = serde_json::from_value(word).unwrap(),
            "drift" => self.policy.drift = serde_json::from_value(word).unwrap(),
            "new" => self.policy.new = rest == "true",
            "protect" => self.policy.protect.push(format!("thing.{rest}").parse().unwrap()),
            "after_apply" => self.policy.has_after_apply = true,
            "policy_command" => {
                self.policy.has_policy_command = true;
                self.policy_command = match rest {
                    "hold" => PolicyCommandResult::Hold("held".into()),
                    "deny" => PolicyCommandResult::Deny("denied".into()),
                    _ => PolicyCommandResult::Pass,
                };
            }

            "fail" | "kill" | "cancel-apply" => self.apply_fault = Some((verb.into(), number())),
            "meanwhile" => {
                let (commands, event) = rest.split_once(' ').unwrap();
                self.meanwhile = Some((commands.parse().unwrap(), event.into()));
            }
            "poll" => self.replicas[1] = self.commits.len(),
            "takeover" => {
                self.replicas.reverse();
                self.has_fetched_since_takeover = false;
            }
            _ => self.ask(verb, rest),
        }
    }

    /// What people do through the API.
    fn ask(&mut self, verb: &str, rest: &str) {
        let database = &mut self.database;
        let newest = |phases: &[RunPhase]| {
            database
                .runs
                .iter()
                .rev()
                .map(|it| &it.live)
                .find(|it| phases.contains(&it.phase))
                .map(|it| it.id)
        };
        let (waiting, active) = (
            newest(&[RunPhase::AwaitingApproval]),
            newest(&[RunPhase::Planning, RunPhase::Approved]),
        );
        self.check_requested = true;
        match (verb, waiting, active) {
            ("approve", Some(run), _) => {
                database.run_mut(run).was_approved = database.advance(run, RunEvent::Approve);
            }
            ("reject", Some(run), _) => _ = database.advance(run, RunEvent::Reject),
            ("cancel", _, Some(run)) => {
                database.run_mut(run).is_cancel_requested = database.advance(run, RunEvent::Cancel);
            }
            ("approve" | "reject" | "cancel", ..) => {}
            ("reconcile", ..) => self.retry_requested = true,
            ("pause", ..) => database.pause(self.now),
            ("resume", ..) => database.stack.pause = None,
            ("resolve", ..) => self.cloud.uncertain.clear(),
            ("write-state", ..) => {
                database.advance_all(RunEvent::Retire, |run| run.is_open);
                database.stack.drift.clear();
                (database.baseline, database.stack.edited, database.stack.has_state) =
                    (None, true, true);
            }
            ("replace", ..) => self.request(RequestKind::Replace, rest.chars().next()),
            ("refresh", ..) => self.request(RequestKind::RefreshOnly, None),
            ("destroy", ..) => self.request(RequestKind::Destroy, None),
            _ => panic!("there is no event `{verb}`"),
        }
    }

    fn request(&mut self, kind: RequestKind, replace: Option<char>) {
        let is_busy =
            self.database.runs.iter().any(|it| it.live.request.is_some() && !it.is_finished());
        if !is_busy && replace.is_none_or(|name| self.cloud.state.contains_key(&name)) {
            let replace = Vec::from_iter(replace.map(|name| address(name).to_string()));
            let request = Request { kind, replace, by: "ada".into() };
            self.database.create(RunKind::Request, Trigger::Manual, Some(request));
            self.database.created.clear();
        }
    }

    pub fn is_on(&self, switch: &str) -> bool {
        self.switches.contains(switch)
    }

    fn fetch(&mut self) {
        (self.replicas[0], self.has_fetched_since_takeover) = (self.commits.len(), true);
    }

    /// As a stack's worker does it, until nothing makes the stack due again at once.
    pub fn reconcile(&mut self) {
        for _ in 0..20 {
            self.database.advance_all(RunEvent::EndLease, |_| true);
            let mut must_fetch = std::mem::take(&mut self.check_requested);
            let ending = loop {
                match drive(&mut Simulated::new(self, must_fetch)).now_or_never().unwrap() {
                    Err(Abort::NeedsFetch) => must_fetch = false,
                    ending => break ending,
                }
                self.fetch();
            };
            if let Ok((Ending::Checked(result), _)) = ending {
                self.database.advance_all(RunEvent::EndReconciliation, |_| true);
                (self.result, self.retry_requested) = (result, false);
                self.check_no_run_is_left_open();
                if !self.check_requested {
                    self.meanwhile = None;
                    return;
                }
            }
        }
        panic!("the stack is due again and again");
    }

    /// The stack's status and codes, the real objects, and each run's status, with `|` between them.
    pub fn summary(&self) -> String {
        let code = |it: &crate::store::Condition| it.code.to_string();
        let stack = std::iter::once(self.result.status().to_string())
            .chain(self.result.conditions.iter().map(code));
        let real = self.cloud.real.iter().map(|(name, value)| format!("{name}={value}"));
        let runs = self.database.runs.iter().map(|run| match run.trigger {
            Trigger::Commit => run.live.phase.status().to_string(),
            trigger => format!("{trigger}:{}", run.live.phase.status()),
        });
        [Vec::from_iter(stack), real.collect(), runs.collect()]
            .map(|part| part.join(" "))
            .join(" | ")
    }
}

/// As in `a=1 b=?`, where `?` is the data source's answer.
fn objects(text: &str) -> Objects {
    let object = |word: &str| (word.chars().next().unwrap(), word[2..].parse().unwrap_or(ANSWER));
    text.split_whitespace().map(object).collect()
}
