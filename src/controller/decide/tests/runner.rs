//! The model of the runner: a state, and its plans and applies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::cloud::{ANSWER, Cloud, Objects, address};
use crate::engine::apply::{OperationResult, Status};
use crate::engine::plan::{Action, Goal, Volatile};
use crate::provider::pool::KeyBuilder;
use crate::report::{Difference, DriftKind, DriftedObject, Origin, OriginKind};
use crate::runner::{
    ApplyReport, Coverage, Gone, ObjectChange, Omission, OmissionCause, PlanReport, PlanSpec,
    ProviderReads,
};
use crate::state::Operation;

#[derive(Clone, Default)]
pub struct State {
    pub objects: BTreeMap<char, Stored>,
    pub answer: u8,
    /// Those whose create has no known result.
    pub uncertain: BTreeSet<char>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stored {
    pub id: usize,
    pub value: u8,
    /// What its configuration was.
    pub applied: u8,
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
    /// What it has read of each stored object that it covers.
    pub read: BTreeMap<char, Option<u8>>,
    pub answer: u8,
    spec: PlanSpec,
}

/// How the first create of an apply may go wrong.
#[derive(Clone, Copy, PartialEq)]
pub enum Ghost {
    /// It succeeds, and reports a time-out.
    TimesOut,
    /// It succeeds, and reports an error that says nothing.
    Unclear,
}

impl State {
    pub fn plan(
        &self,
        cloud: &Cloud,
        configuration: &Objects,
        spec: PlanSpec,
        now: Timestamp,
    ) -> (Plan, PlanReport) {
        let is_covered = |name: &&char| match &spec.correction {
            Some(correction) => correction.objects.contains(address(**name)),
            None => !self.uncertain.contains(name),
        };
        let names =
            BTreeSet::from_iter(configuration.keys().chain(self.objects.keys()).filter(is_covered));
        let read = names
            .iter()
            .filter_map(|&&name| Some((name, cloud.read(self.objects.get(&name)?.id, now))));
        let read = BTreeMap::from_iter(read);
        let answer = if spec.correction.is_some() { self.answer } else { cloud.answer };
        let change = |&name: &char| {
            let (stored, before) = (self.objects.get(&name), read.get(&name).copied().flatten());
            let wanted = configuration.get(&name).filter(|_| spec.goal != Goal::Destroy);
            let mut after = wanted.map(|&value| if value == ANSWER { answer } else { value });
            if spec.correction.is_some() {
                after = Some(stored.map_or(after?, |it| it.applied)).filter(|_| wanted.is_some());
            }
            let is_forced = spec.replace.contains(address(name))
                || stored.is_some_and(|it| cloud.expired.contains(&it.id));
            let action = match (before, after) {
                _ if spec.goal == Goal::RefreshOnly => return None,
                (None, Some(_)) => Action::Create,
                (Some(_), None) if spec.correction.is_none() => Action::Delete,
                (Some(old), Some(new)) if old / 10 != new / 10 || is_forced => {
                    Action::DeleteThenCreate
                }
                (Some(old), Some(new)) if old != new => Action::Update,
                _ => return None,
            };
            Some(Change { name, action, before, after })
        };
        let changes = Vec::from_iter(names.iter().copied().filter_map(change));
        let plan = Plan { changes, read, answer, spec };
        let mut report = self.report(cloud, configuration, &plan);
        if !self.uncertain.is_empty() && plan.spec.correction.is_none() {
            let omission = |&name: &char| Omission {
                instance: address(name).clone(),
                cause: OmissionCause::CreateInterrupted,
            };
            let covered = names.iter().map(|&&name| address(name).current()).collect();
            report.coverage = Coverage::Partial {
                covered,
                omitted: self.uncertain.iter().map(omission).collect(),
            };
            report.canonical.push(format!("{:?}", self.uncertain));
        }
        (plan, report)
    }

    fn report(&self, cloud: &Cloud, configuration: &Objects, plan: &Plan) -> PlanReport {
        let moved = Vec::from_iter(
            plan.read.iter().filter(|(name, read)| **read != Some(self.objects[name].value)),
        );
        let gone = BTreeSet::from_iter(
            moved.iter().filter(|(_, it)| it.is_none()).map(|(name, _)| **name),
        );
        let mut report = PlanReport {
            timestamp: plan.spec.timestamp,
            is_empty: plan.changes.is_empty()
                && (plan.spec.goal != Goal::RefreshOnly || moved.is_empty()),
            objects: self.objects.len() - gone.len(),
            canonical: vec![format!("{:?} {gone:?}", plan.changes)],
            ..PlanReport::default()
        };
        report
            .canonical
            .extend((plan.spec.goal == Goal::RefreshOnly).then(|| format!("{moved:?}")));
        report.refresh.has_edits = !moved.is_empty() || plan.answer != self.answer;
        let with_id = |&name: &char| Gone {
            address: address(name).clone(),
            id: Some(self.objects[&name].id.to_string()),
        };
        report.refresh.gone = gone.iter().map(with_id).collect();
        plan.changes
            .iter()
            .for_each(|change| self.add_change(&mut report, cloud, configuration, plan, change));
        let gone = BTreeSet::from_iter(gone.iter().map(|&name| address(name).clone()));
        report.refresh.providers.push(ProviderReads {
            name: "thing".into(),
            objects: plan.read.len(),
            differing: moved
                .iter()
                .filter(|(name, _)| plan.changes.iter().any(|it| it.name == **name))
                .map(|(name, _)| address(**name).clone())
                .chain(gone.clone())
                .collect(),
            gone,
            credentials: KeyBuilder::default().with([cloud.account as u8]).finish(),
        });
        report
    }

    fn add_change(
        &self,
        report: &mut PlanReport,
        cloud: &Cloud,
        configuration: &Objects,
        plan: &Plan,
        change: &Change,
    ) {
        let &Change { name, action, before, after } = change;
        let (instance, stored, wanted) =
            (address(name), self.objects.get(&name), configuration.get(&name).copied());
        let dependencies = [(wanted == Some(ANSWER), 's'), (name == 'f', 'a')];
        report.changes.push(ObjectChange {
            object: instance.current(),
            previous: None,
            action,
            dependencies: dependencies
                .iter()
                .filter(|it| it.0)
                .map(|it| address(it.1).block())
                .collect(),
            is_stored: stored.is_some(),
            stored_id: None,
            exists: before.is_some(),
            is_remote: true,
            manifest_kind: None,
            prevents_destroy: false,
            follows_upstream: false,
            is_replaced_for_more: action.deletes()
                && stored
                    .zip(before)
                    .is_some_and(|(it, read)| it.value != read && it.applied / 10 == read / 10),
            is_outdated: false,
            runs_provisioner: false,
        });
        let attributes = Vec::from_iter((action == Action::Update).then(|| "value".into()));
        report.differences.push(Difference { address: instance.to_string(), action, attributes });
        let has_expired = before.is_some()
            && after.is_some()
            && stored.is_some_and(|it| cloud.expired.contains(&it.id));
        let has_drifted =
            after.is_some() && before != after && stored.is_some_and(|it| Some(it.value) != before);
        if has_drifted {
            let kind = if before.is_some() { DriftKind::Changed } else { DriftKind::Deleted };
            report.drift.push(DriftedObject {
                id: None,
                address: instance.clone(),
                kind,
                attributes: Vec::new(),
            });
        }
        let is_answered = wanted == Some(ANSWER) && plan.answer != self.answer && before != after;
        let as_stored = wanted.map(|value| if value == ANSWER { self.answer } else { value });
        let is_input = as_stored != stored.map(|it| it.applied);
        let is_asked = plan.spec.replace.contains(instance);
        let origins = [
            (is_answered, OriginKind::Answer, Some(address('s'))),
            (is_input, OriginKind::Inputs, None),
            (has_expired, OriginKind::Expiry, Some(instance)),
            (
                !(has_drifted || is_answered || is_input || has_expired || is_asked),
                OriginKind::Provider,
                Some(instance),
            ),
        ];
        let is_explained = plan.spec.correction.is_none() && plan.spec.goal == Goal::Converge;
        for (_, kind, source) in origins.into_iter().filter(|it| it.0 && is_explained) {
            let (source, affected) = (source.cloned(), instance.to_string());
            match report.origins.iter_mut().find(|it| (it.kind, &it.source) == (kind, &source)) {
                Some(origin) => _ = origin.affected.insert(affected),
                None => report.origins.push(Origin {
                    kind,
                    source,
                    affected: [affected].into(),
                    values: Vec::new(),
                }),
            }
        }
    }

    /// Carries out the first `most` changes. The next one fails.
    pub fn apply(
        &mut self,
        cloud: &mut Cloud,
        plan: &Plan,
        (most, mut ghost): (usize, Option<Ghost>),
        now: Timestamp,
    ) -> ApplyReport {
        let is_whole = plan.spec.correction.is_none();
        for (name, read) in plan
            .read
            .iter()
            .filter(|(name, _)| is_whole && plan.changes.iter().all(|it| it.name != **name))
        {
            let stored = self.objects.remove(name).unwrap();
            let applied =
                |value| if plan.spec.goal == Goal::Converge { value } else { stored.applied };
            self.objects.extend(
                read.map(|value| (*name, Stored { value, applied: applied(value), ..stored })),
            );
        }
        let mut report = ApplyReport::default();
        for (index, change) in plan.changes.iter().enumerate() {
            let mut status = match index.cmp(&most) {
                std::cmp::Ordering::Less => Status::Done,
                std::cmp::Ordering::Equal => Status::Failed,
                std::cmp::Ordering::Greater => Status::Skipped,
            };
            if let Some(ghost) =
                ghost.take_if(|_| change.action == Action::Create && status == Status::Done)
            {
                cloud.create(change.name, change.after.unwrap(), now);
                status = Status::Failed;
                match ghost {
                    Ghost::TimesOut => _ = self.uncertain.insert(change.name),
                    Ghost::Unclear => report.unclear_creates.push(address(change.name).clone()),
                }
            }
            match status {
                Status::Done => self.operate(cloud, change, now),
                _ => report.notes.reason = Some("the provider failed".into()),
            }
            let operation = match change.action {
                Action::Update => Operation::Update,
                Action::Delete => Operation::Delete,
                _ => Operation::Create,
            };
            let (object, elapsed) = (address(change.name).current(), Duration::ZERO);
            report.operations.push(OperationResult { object, operation, status, elapsed });
        }
        let is_answer_due =
            plan.spec.volatile == Volatile::Warn || plan.spec.goal != Goal::Converge;
        if is_whole && (is_answer_due || report.notes.reason.is_none()) {
            self.answer = plan.answer;
        }
        report
    }

    fn operate(
        &mut self,
        cloud: &mut Cloud,
        &Change { name, action, after, .. }: &Change,
        now: Timestamp,
    ) {
        let old = self.objects.remove(&name).map(|it| it.id);
        if action.deletes() {
            cloud.objects.remove(&(cloud.account, old.unwrap()));
        }
        let Some(value) = after else { return };
        let id =
            if action == Action::Update { old.unwrap() } else { cloud.create(name, value, now) };
        if action == Action::Update && !cloud.stubborn.contains(&name) {
            cloud.objects.entry((cloud.account, id)).and_modify(|it| it.value = value);
        }
        self.objects.insert(name, Stored { id, value, applied: value });
    }
}
