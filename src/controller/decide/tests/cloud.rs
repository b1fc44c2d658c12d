//! The model's objects, and the runner that plans and applies them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use crate::engine::apply::{OperationResult, Status};
use crate::engine::plan::{Action, Goal};
use crate::module::addr::{InstanceAddr, ResourceAddr};
use crate::report::{Difference, DriftKind, DriftedObject};
use crate::runner::{
    ApplyReport, Coverage, ObjectChange, Omission, OmissionCause, PlanReport, PlanSpec,
};
use crate::state::Operation;

/// By name. A change in a value's tens forces a replacement.
pub type Objects = BTreeMap<char, u8>;

/// In a configuration, it stands for the answer of a data source.
pub const ANSWER: u8 = u8::MAX;

pub fn address(name: char) -> &'static InstanceAddr {
    static ALL: LazyLock<BTreeMap<char, InstanceAddr>> = LazyLock::new(|| {
        ('a'..='f').map(|name| (name, format!("thing.{name}").parse().unwrap())).collect()
    });
    &ALL[&name]
}

#[derive(Default)]
pub struct Cloud {
    pub real: Objects,
    pub state: Objects,
    /// The data source's answer now, and in the state.
    pub answer: (u8, u8),
    /// Those whose create was interrupted.
    pub uncertain: BTreeSet<char>,
    /// Those that take no update, though their provider says so.
    pub stubborn: BTreeSet<char>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: char,
    pub action: Action,
    pub before: Option<u8>,
    pub after: Option<u8>,
}

#[derive(Clone)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// The state, as the refresh would leave it.
    refreshed: Objects,
    answer: u8,
}

impl Cloud {
    pub fn plan(&self, configuration: &Objects, spec: &PlanSpec) -> (Plan, PlanReport) {
        let mut refreshed = self.real.clone();
        refreshed.retain(|name, _| self.state.contains_key(name));
        let names = BTreeSet::from_iter(configuration.keys().chain(self.state.keys()).copied());
        let covered = Vec::from_iter(names.difference(&self.uncertain).copied());
        let change = |&name: &char| {
            let wanted = configuration.get(&name).filter(|_| spec.goal != Goal::Destroy);
            let after = wanted.map(|&value| if value == ANSWER { self.answer.0 } else { value });
            let before = refreshed.get(&name).copied();
            let action = match (before, after) {
                _ if spec.goal == Goal::RefreshOnly => return None,
                (None, Some(_)) => Action::Create,
                (Some(_), None) => Action::Delete,
                (Some(old), Some(new)) if old / 10 != new / 10 => Action::DeleteThenCreate,
                (Some(_), _) if spec.replace.contains(address(name)) => Action::DeleteThenCreate,
                _ if before != after => Action::Update,
                _ => return None,
            };
            Some(Change { name, action, before, after })
        };
        let changes = Vec::from_iter(covered.iter().filter_map(change));
        let plan = Plan { changes, refreshed, answer: self.answer.0 };

        let mut report = self.report(configuration, &plan);
        report.timestamp = spec.timestamp;
        if spec.goal == Goal::RefreshOnly {
            report.is_empty = !report.refresh.has_moves;
            let moved =
                self.state.iter().filter(|(name, old)| plan.refreshed.get(name) != Some(old));
            report.canonical.extend(moved.map(|(name, _)| format!("drift {name}")));
        }
        if !self.uncertain.is_empty() {
            let cause = OmissionCause::CreateInterrupted;
            let omission = |&name: &char| Omission { instance: address(name).clone(), cause };
            let covered = covered.iter().map(|&name| address(name).current()).collect();
            report.coverage = Coverage::Partial {
                covered,
                omitted: self.uncertain.iter().map(omission).collect(),
            };
            report.canonical.push(format!("{:?}", self.uncertain));
        }
        (plan, report)
    }

    fn report(&self, configuration: &Objects, plan: &Plan) -> PlanReport {
        static SOURCE: LazyLock<ResourceAddr> = LazyLock::new(|| "data.thing.s".parse().unwrap());
        let mut report = PlanReport {
            is_empty: plan.changes.is_empty(),
            objects: plan.refreshed.len(),
            new_answers: (self.answer.0 != self.answer.1)
                .then(|| SOURCE.clone())
                .into_iter()
                .collect(),
            canonical: vec![format!("{:?}", plan.changes)],
            ..PlanReport::default()
        };
        let gone = self.state.keys().filter(|name| !plan.refreshed.contains_key(name));
        report.refresh.gone = gone.map(|&name| address(name).clone()).collect();
        report.refresh.has_moves = plan.refreshed != self.state;
        report.refresh.has_edits = report.refresh.has_moves || self.answer.0 != self.answer.1;
        for &Change { name, action, before, after } in &plan.changes {
            let (instance, stored) = (address(name), self.state.get(&name).copied());
            let reads_source = configuration.get(&name) == Some(&ANSWER);
            report.changes.push(ObjectChange {
                object: instance.current(),
                previous: None,
                action,
                dependencies: reads_source.then(|| SOURCE.clone()).into_iter().collect(),
                is_stored: stored.is_some(),
                stored_id: None,
                exists: before.is_some(),
            });
            let attributes = Vec::from_iter((action == Action::Update).then(|| "value".into()));
            report.differences.push(Difference {
                address: instance.to_string(),
                action,
                attributes,
            });
            if stored != before && after.is_some() && before != after {
                let kind = if before.is_some() { DriftKind::Changed } else { DriftKind::Deleted };
                report.drift.push(DriftedObject {
                    address: instance.clone(),
                    kind,
                    attributes: Vec::new(),
                });
            }
        }
        report
    }

    /// Saves the refresh, and carries out the first `most` changes. The next one fails.
    pub fn apply(&mut self, plan: &Plan, most: usize) -> ApplyReport {
        (self.state, self.answer.1) = (plan.refreshed.clone(), plan.answer);
        let mut report = ApplyReport::default();
        for (index, &Change { name, action, after, .. }) in plan.changes.iter().enumerate() {
            let status = match index.cmp(&most) {
                std::cmp::Ordering::Less => Status::Done,
                std::cmp::Ordering::Equal => Status::Failed,
                std::cmp::Ordering::Greater => Status::Skipped,
            };
            let operation = match action {
                Action::Update => Operation::Update,
                Action::Delete => Operation::Delete,
                _ => Operation::Create,
            };
            let (object, elapsed) = (address(name).current(), Duration::ZERO);
            report.operations.push(OperationResult { object, operation, status, elapsed });
            if status != Status::Done {
                report.notes.reason = Some("the provider failed".into());
            } else if action != Action::Update || !self.stubborn.contains(&name) {
                for objects in [&mut self.real, &mut self.state] {
                    objects.remove(&name);
                    objects.extend(after.map(|value| (name, value)));
                }
            }
        }
        report
    }
}
