//! One stack with its repository, its cloud, its database and two replicas, and what can happen to them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;

use super::cloud::{ANSWER, Account, Cloud, Objects, address};
use super::database::Database;
use super::executor::Simulated;
use super::invariants::Observed;
use super::runner::{State, Stored};
use crate::controller::decide::{Ending, Policy, PolicyCommandResult, ReconcileResult};
use crate::controller::driver::{Abort, drive};
use crate::store::run_state::RunEvent;
use crate::store::{Request, RequestKind, RunKind, RunPhase, Time, Trigger};

#[derive(Default)]
pub struct World {
    pub policy: Policy,
    pub policy_command: PolicyCommandResult,
    /// `None` for one that cannot be loaded. A commit's id is its index.
    pub commits: Vec<Option<Objects>>,
    pub cloud: Cloud,
    pub state: State,
    pub database: Database,
    backup: Option<(Database, State)>,
    /// Whether the credentials were ever those of another account.
    pub has_switched: bool,
    /// Whether so much differed at the last switch that the other account cannot stand out.
    pub had_drifted_at_switch: bool,
    /// The first holds the stack. Each has the number of commits that it has fetched.
    pub replicas: [usize; 2],
    pub has_fetched_since_takeover: bool,
    pub check_requested: bool,
    pub retry_requested: bool,
    /// Those of `outage`, `offline`, `backend`, `twin`, `producer`, `hook-fails`, `undoer`, `flapping`,
    /// `ghost` and `ghost-unclear` that are on.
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
                for (name, value) in objects(rest) {
                    self.id_of(name).into_iter().for_each(|id| {
                        _ = self.cloud.objects.entry(id).and_modify(|it| it.value = value)
                    });
                }
            }
            "delete" => {
                self.id_of(name()).into_iter().for_each(|id| _ = self.cloud.objects.remove(&id))
            }
            "expire" => self.cloud.expired.extend(self.state.objects.get(&name()).map(|it| it.id)),
            "answer" => self.cloud.answer = number() as u8,
            "hide" => self
                .cloud
                .hidden
                .extend(rest.chars().filter_map(|it| Some(self.state.objects.get(&it)?.id))),
            "unhide" => self.cloud.hidden.clear(),
            "lag" => self.cloud.lag = Duration::from_secs(number() as u64),
            "account" => self.switch_to(rest),
            "backup" => self.backup = Some((self.database.clone(), self.state.clone())),
            "restore" => self.restore(),
            "stubborn" => _ = self.cloud.stubborn.insert(name()),
            "on" => _ = self.switches.insert(rest.into()),
            "off" => _ = self.switches.remove(rest),
            "wait" => self.now += Duration::from_secs(number() as u64),

            "apply" => self.policy.apply = serde_json::from_value(word).unwrap(),
            "drift" => self.policy.drift = serde_json::from_value(word).unwrap(),
            "new" => self.policy.new = rest == "true",
            "protect" => self.policy.protect.push(format!("thing.{rest}").parse().unwrap()),
            "recreate" => self.policy.recreate.push(format!("thing.{rest}").parse().unwrap()),
            "follow" => self.policy.follow.push(address(name()).to_string().parse().unwrap()),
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

    fn id_of(&self, name: char) -> Option<(Account, usize)> {
        Some((self.cloud.account, self.state.objects.get(&name)?.id))
    }

    fn switch_to(&mut self, account: &str) {
        let account = match account {
            "empty" => Account::Empty,
            "twin" => Account::Twin,
            _ => Account::Home,
        };
        let is_sound = |(name, it): (&char, &Stored)| {
            self.cloud.read(it.id, self.now) == Some(it.value)
                && !self.database.stack.drift.contains_key(&address(*name).to_string())
        };
        let was_checked = self.result.looked && self.result.conditions.is_empty();
        self.had_drifted_at_switch |=
            self.has_switched || !was_checked || !self.state.objects.iter().all(is_sound);
        self.has_switched |= account != self.cloud.account;
        self.cloud.switch_to(account);
    }

    fn restore(&mut self) {
        let Some((database, state)) = self.backup.clone() else { return };
        self.now += Duration::from_secs(1);
        (self.database, self.state, self.has_fetched_since_takeover) = (database, state, false);
        self.database.stack.restored_at = Some(Time(self.now));
        self.observed.excused.extend(self.cloud.objects.keys().map(|(_, id)| *id));
        (self.observed.newest, self.observed.recreated, self.observed.unclear) = Default::default();
        self.had_drifted_at_switch |= self.has_switched;
    }

    /// A person looks, and adopts what exists.
    fn resolve(&mut self) {
        for name in std::mem::take(&mut self.state.uncertain) {
            let own = self.state.objects.get(&name).map(|it| it.id);
            let is_new = |id: &usize| Some(*id) != own && !self.observed.excused.contains(id);
            if let Some(id) = self.cloud.named(name).into_iter().rfind(is_new) {
                let value = self.cloud.objects[&(self.cloud.account, id)].value;
                self.state.objects.insert(name, Stored { id, value, applied: value });
            }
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
            ("resolve", ..) => self.resolve(),
            ("reopen", ..) => database.advance_all(RunEvent::Reopen, |_| true),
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
        if !is_busy && replace.is_none_or(|name| self.state.objects.contains_key(&name)) {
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
        if self.is_on("flapping") {
            self.cloud.answer ^= 1;
        }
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

    /// The stack's status and codes, the objects of its own account, and each run's status, with `|` between them.
    pub fn summary(&self) -> String {
        let code = |it: &crate::store::Condition| it.code.to_string();
        let stack = std::iter::once(self.result.status().to_string())
            .chain(self.result.conditions.iter().map(code));
        let home = self.cloud.objects.iter().filter(|((account, _), _)| *account == Account::Home);
        let mut real = Vec::from_iter(home.map(|(_, it)| format!("{}={}", it.name, it.value)));
        real.sort();
        let runs = self.database.runs.iter().map(|run| match run.trigger {
            Trigger::Commit => run.live.phase.status().to_string(),
            trigger => format!("{trigger}:{}", run.live.phase.status()),
        });
        [Vec::from_iter(stack), real, runs.collect()].map(|part| part.join(" ")).join(" | ")
    }
}

/// As in `a=1 b=?`, where `?` is the data source's answer.
fn objects(text: &str) -> Objects {
    let object = |word: &str| (word.chars().next().unwrap(), word[2..].parse().unwrap_or(ANSWER));
    text.split_whitespace().map(object).collect()
}
