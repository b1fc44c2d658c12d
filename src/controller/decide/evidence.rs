//! When what a plan has read is too doubtful to act on unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::policy::Deferral;
use super::{Applied, Planned};
use crate::engine::apply::Status;
use crate::engine::plan::Action;
use crate::module::addr::InstanceAddr;
use crate::provider::pool::Key;
use crate::report::{Origin, OriginKind};
use crate::runner::{PlanReport, ProviderReads};
use crate::state::Operation;
use crate::store::{Cause, Memo};

/// How much later a second read must agree that an object is gone.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// An object that is gone again within this time was probably never gone.
const RECENT: Duration = Duration::from_secs(24 * 3600);
const MAX_UNCLEAR_CREATES: u32 = 3;

/// What earlier checks and applies have shown, as far as it bears on the next.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    sightings: Vec<Sighting>,
    /// By provider, as of the last check that raised no doubt about it.
    logins: BTreeMap<String, Login>,
    /// When each object was created again, or was missing right after its creation.
    recreated: BTreeMap<InstanceAddr, Timestamp>,
    /// The digest of some inputs, and how often each of their creates has failed without a clear reason.
    unclear_creates: (Vec<u8>, BTreeMap<InstanceAddr, u32>),
    /// The data sources whose last answer was new, and would have changed something.
    new_answers: BTreeSet<InstanceAddr>,
}

/// The objects of one provider that have read as gone, and no others, in each plan `since` then.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Sighting {
    /// New inputs may lead a provider elsewhere, so their plans keep their own account.
    of_new_inputs: bool,
    provider: String,
    gone: BTreeSet<InstanceAddr>,
    since: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Login {
    credentials: Key,
    differing: BTreeSet<InstanceAddr>,
}

impl Memo for Evidence {
    const SUBJECT: &'static str = "evidence";
}

/// A reason to change none of the `objects` unasked.
#[derive(Clone)]
pub struct Doubt {
    pub cause: Cause,
    pub objects: BTreeSet<InstanceAddr>,
}

impl Evidence {
    /// With what `planned` has read. `created` are the objects that were created just before it.
    pub fn after_plan(
        &self,
        planned: &Planned,
        of_new_inputs: bool,
        created: &BTreeSet<&InstanceAddr>,
        now: Timestamp,
    ) -> Self {
        let (mut next, providers) = (self.clone(), &planned.report.refresh.providers);
        next.sightings.retain(|it| it.of_new_inputs != of_new_inputs);
        next.recreated.retain(|_, at| *at + RECENT > now);
        for reads in providers.iter().filter(|it| !it.gone.is_empty()) {
            let since = self.gone_since(reads).unwrap_or(now);
            let (provider, gone) = (reads.name.clone(), reads.gone.clone());
            next.sightings.push(Sighting { of_new_inputs, provider, gone, since });
            for lagging in reads.gone.iter().filter(|it| created.contains(it)) {
                next.recreated.entry(lagging.clone()).or_insert(now);
            }
        }
        let report = &planned.report;
        next.new_answers.retain(|source| of_new_inputs || defers_read(report, source));
        let answers = report.origins.iter().filter(|it| it.kind == OriginKind::Answer);
        next.new_answers
            .extend(answers.filter(|_| !of_new_inputs).flat_map(|it| it.source.clone()));
        next.sightings.sort_by_key(|it| it.of_new_inputs);
        providers
            .iter()
            .filter(|it| !of_new_inputs && self.newly_differing(it).is_none())
            .for_each(|it| next.accept(it));
        next
    }

    pub fn after_apply(&self, applied: &Applied, now: Timestamp) -> Self {
        let (mut next, Planned { report, target, .. }) = (self.clone(), &applied.planned);
        // No plan follows an empty one.
        report
            .refresh
            .providers
            .iter()
            .filter(|_| applied.planned.is_settled())
            .for_each(|it| next.accept(it));
        let (digest, failures) = &mut next.unclear_creates;
        if *digest != target.inputs_digest {
            failures.clear();
        }
        for instance in &applied.report.unclear_creates {
            *failures.entry(instance.clone()).or_default() += 1;
            digest.clone_from(&target.inputs_digest);
        }
        if !applied.kind.is_correction() && applied.report.notes.reason.is_none() {
            next.new_answers.clear();
        }
        for created in created_by(applied) {
            failures.remove(created);
            next.sightings.iter_mut().for_each(|it| _ = it.gone.remove(created));
            if report.refresh.providers.iter().any(|it| it.gone.contains(created)) {
                next.recreated.insert(created.clone(), now);
            }
        }
        next
    }

    /// The new answers that the plan does not show, because it leaves their read to the apply.
    pub fn hidden_answers(&self, report: &PlanReport) -> Vec<Origin> {
        let origin = |source: &InstanceAddr| {
            let takers =
                report.changes.iter().filter(|it| it.dependencies.contains(&source.block()));
            let outputs = report.differences.iter().filter(|it| it.address.starts_with("output."));
            let mut affected = BTreeSet::from_iter(takers.map(|it| it.object.to_string()));
            if affected.is_empty() {
                affected.extend(outputs.map(|it| it.address.clone()));
            }
            let source = Some(source.clone());
            Origin { kind: OriginKind::Answer, source, affected, values: Vec::new() }
        };
        let hidden = self.new_answers.iter().filter(|source| defers_read(report, source));
        hidden.map(origin).filter(|it| !it.affected.is_empty()).collect()
    }

    /// For a stack that has no new inputs.
    pub fn without_new_inputs(&self) -> Self {
        let sightings = self.sightings.iter().filter(|it| !it.of_new_inputs).cloned().collect();
        Self { sightings, ..self.clone() }
    }

    /// The objects that read as gone, and that no read of long enough before has found so.
    pub fn unconfirmed(&self, planned: &Planned) -> Option<(BTreeSet<InstanceAddr>, Deferral)> {
        let due =
            |reads| (reads, self.gone_since(reads).unwrap_or(planned.began_at) + CONFIRMATION);
        let providers = planned.report.refresh.providers.iter().filter(|it| !it.gone.is_empty());
        let waiting = providers.map(due).filter(|(_, due)| planned.began_at < *due);
        let until = waiting.clone().map(|(_, due)| due).min()?;
        let objects =
            BTreeSet::from_iter(waiting.flat_map(|(reads, _)| reads.gone.iter().cloned()));
        let cause = Cause::ConfirmingDeletion(names(&objects));
        Some((objects, Deferral { cause, until: Some(until) }))
    }

    pub fn doubts(&self, Planned { report, target, began_at, .. }: &Planned) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for reads @ ProviderReads { name, objects, gone, differing, .. } in
            &report.refresh.providers
        {
            let (provider, objects) = (name.clone(), *objects);
            if let Some(newly) = self.newly_differing(reads) {
                let cause = Cause::CredentialsChanged {
                    provider: provider.clone(),
                    differing: newly,
                    objects,
                };
                doubts.push(Doubt { cause, objects: differing.clone() });
            }
            if !gone.is_empty()
                && (gone.len() == objects || (gone.len() * 2 > objects && gone.len() >= 3))
            {
                let mut creates = report.changes.iter().filter(|it| it.action.creates());
                let creates_them = creates.any(|it| gone.contains(&it.object.instance));
                let cause =
                    Cause::MostObjectsGone { provider, gone: gone.len(), objects, creates_them };
                doubts.push(Doubt { cause, objects: gone.clone() });
            }
        }
        let mut add = |cause: fn(Vec<String>) -> Cause, objects: BTreeSet<InstanceAddr>| {
            doubts.extend(
                (!objects.is_empty()).then(|| Doubt { cause: cause(names(&objects)), objects }),
            );
        };
        add(
            Cause::IdChanged,
            report.refresh.changed_ids.iter().map(|it| it.address.clone()).collect(),
        );
        let gone = report.refresh.providers.iter().flat_map(|it| &it.gone);
        let is_recent =
            |it: &&InstanceAddr| self.recreated.get(*it).is_some_and(|at| *at + RECENT > *began_at);
        add(Cause::GoneAgain, gone.filter(is_recent).cloned().collect());
        let (digest, failures) = &self.unclear_creates;
        let creates = report
            .changes
            .iter()
            .filter(|it| it.action.creates() && *digest == target.inputs_digest);
        let has_failed =
            |it: &&InstanceAddr| failures.get(*it).is_some_and(|it| *it >= MAX_UNCLEAR_CREATES);
        add(
            Cause::CreateKeepsFailing,
            creates.map(|it| &it.object.instance).filter(has_failed).cloned().collect(),
        );
        doubts
    }

    /// Whether those were the provider's credentials at the last check that raised no doubt.
    pub fn knows(&self, reads: &ProviderReads) -> bool {
        self.logins.get(&reads.name).is_none_or(|it| it.credentials == reads.credentials)
    }

    fn accept(&mut self, reads: &ProviderReads) {
        let login = Login { credentials: reads.credentials, differing: reads.differing.clone() };
        self.logins.insert(reads.name.clone(), login);
    }

    fn gone_since(&self, reads: &ProviderReads) -> Option<Timestamp> {
        let same =
            self.sightings.iter().filter(|it| it.provider == reads.name && it.gone == reads.gone);
        same.map(|it| it.since).min()
    }

    /// How many objects differ since the credentials changed, if that is more than half.
    fn newly_differing(&self, reads: &ProviderReads) -> Option<usize> {
        let login = self.logins.get(&reads.name).filter(|_| !self.knows(reads))?;
        Some(reads.differing.difference(&login.differing).count())
            .filter(|it| it * 2 > reads.objects)
    }
}

fn defers_read(report: &PlanReport, source: &InstanceAddr) -> bool {
    let mut reads = report.differences.iter().filter(|it| it.action == Action::Read);
    reads.any(|it| it.address == source.to_string())
}

pub fn created_by(applied: &Applied) -> impl Iterator<Item = &InstanceAddr> {
    let done = applied.report.operations.iter().filter(|it| it.status == Status::Done);
    done.filter(|it| it.operation == Operation::Create).map(|it| &it.object.instance)
}

pub fn names(addresses: &BTreeSet<InstanceAddr>) -> Vec<String> {
    addresses.iter().map(ToString::to_string).collect()
}
