//! A plan, which stays in the runner until it is applied or cached.

use std::sync::Arc;

use aplomb_engine::engine::apply::{Event, Status};
use aplomb_engine::engine::plan::{Action, Change};
use aplomb_engine::engine::{self, Context, Plan};
use aplomb_engine::provider::Answers;
use aplomb_engine::report::{self, Redactor};
use aplomb_lang::lang::SecretSet;
use aplomb_lang::module::addr::{InstanceAddr, Mode};
use aplomb_lang::state::{Edit, Journal};
use tokio_util::sync::CancellationToken;

use crate::{
    ApplyEvent, ApplyReport, CachedPlan, Coverage, LoadedStack, Note, Notes, ObjectChange,
    Omission, OmissionCause, PlanDocument, PlanReport, Refresh, canonical,
};

pub struct PlanHandle {
    stack: LoadedStack,
    plan: Plan,
    /// The plan for all that is shown of it.
    shown: Plan,
    answers: Arc<Answers>,
}

impl PlanHandle {
    pub(crate) fn new(stack: LoadedStack, plan: Plan, answers: Arc<Answers>) -> Self {
        let (secrets, patterns) =
            (stack.prepared.providers.secrets(), &stack.prepared.settings.mask);
        let shown = Redactor { secrets, patterns }.plan(&plan);
        Self { stack, plan, shown, answers }
    }

    pub fn stack(&self) -> &LoadedStack {
        &self.stack
    }

    fn secrets(&self) -> &SecretSet {
        self.stack.prepared.providers.secrets()
    }

    pub fn report(&self) -> PlanReport {
        let Self { plan, shown, .. } = self;
        let changed = plan.readings.iter().filter(|read| read.changed).map(|read| &read.instance);
        let put_off = plan.changes.iter().filter(|it| it.action == Action::Read && it.has_effect());
        let new_answers = changed.chain(put_off.map(|read| &read.object.instance));
        let gone = plan.drift.iter().filter(|drift| drift.actual.is_null());
        PlanReport {
            timestamp: plan.options.timestamp,
            coverage: coverage(plan),
            is_empty: plan.is_empty(),
            changes: effective(plan).map(|change| object_change(plan, change)).collect(),
            changes_outputs: plan.outputs.iter().any(|output| output.action != Action::NoOp),
            differences: report::differences(shown),
            objects: plan.changes.iter().filter(|change| exists(change)).count(),
            drift: report::drift(shown),
            refresh: Refresh {
                has_moves: !plan.drift.is_empty(),
                gone: gone.map(|drift| drift.instance.clone()).collect(),
                has_edits: !plan.refreshed.is_empty(),
                sets_outputs: plan.refreshed.iter().any(|it| matches!(it, Edit::SetOutput(..))),
                closes_intents: plan.base.intents.len() > plan.held.len(),
            },
            new_answers: new_answers.map(InstanceAddr::block).collect(),
            warnings: shown.warnings.iter().map(Note::from).collect(),
            canonical: canonical::plan(plan),
        }
    }

    /// One that `is_public` leaves the daemon, so all its text is searched for secrets once more.
    pub fn document(&self, is_public: bool) -> PlanDocument {
        let (shown, secrets) = (&self.shown, self.secrets());
        let (mut outline, mut json) = (report::outline(shown), report::hidden_json(shown, secrets));
        if is_public {
            outline.texts_mut().for_each(|text| *text = secrets.hide(text));
            secrets.hide_in_json(&mut json);
        }
        PlanDocument {
            timestamp: shown.options.timestamp,
            summary: shown.summary(),
            addresses: effective(shown).map(|change| change.object.to_string()).collect(),
            outline,
            json: json.to_string(),
        }
    }

    /// The JSON plan that `policy_command` reads.
    pub fn policy_input(&self) -> String {
        report::policy_json(&self.shown, self.secrets()).to_string()
    }

    /// Never drop this future half-way. After `stop`, running operations finish and are saved.
    /// After `interrupt`, providers are also asked to cut them short. `observer` must not block.
    pub async fn apply(
        &self,
        journal: &dyn Journal,
        observer: impl Fn(ApplyEvent) + Send + Sync,
        stop: &CancellationToken,
        interrupt: &CancellationToken,
    ) -> ApplyReport {
        let plan = &self.plan;
        let warnings = self.shown.warnings.iter().map(Note::from);
        if plan.is_empty() && plan.refreshed.is_empty() && plan.base.intents.is_empty() {
            let notes = Notes { reason: None, diagnostics: warnings.collect() };
            return ApplyReport { operations: Vec::new(), notes };
        }
        let pass_on = |event: Event<'_>| match event {
            Event::Started { object, operation } => {
                observer(ApplyEvent::Started { object: object.clone(), operation });
            }
            Event::Provisioner { object, line } => {
                let (object, line) = (object.clone(), report::printable(line));
                observer(ApplyEvent::Provisioner { object, line });
            }
            Event::Finished(result) if result.status == Status::Skipped => {}
            Event::Finished(result) => observer(ApplyEvent::Finished(result.clone())),
        };
        let context = Context { interrupt: interrupt.clone(), ..self.stack.prepared.context(stop) };
        let report = engine::apply(plan, journal, &pass_on, &context).await;
        let skipped = report.outcomes.iter().filter(|result| result.status == Status::Skipped);
        skipped.for_each(|result| observer(ApplyEvent::Finished(result.clone())));
        let mut notes = Notes::from(&report.diagnostics);
        notes.diagnostics.extend(warnings);
        ApplyReport { operations: report.outcomes, notes }
    }

    pub fn into_cache(self) -> CachedPlan {
        CachedPlan::new(self.stack.prepared, self.plan, self.answers)
    }
}

fn effective(plan: &Plan) -> impl Iterator<Item = &Change> {
    plan.changes.iter().filter(|change| change.kind.mode == Mode::Managed && change.has_effect())
}

fn exists(change: &Change) -> bool {
    change.kind.mode == Mode::Managed && change.object.deposed.is_none() && !change.before.is_null()
}

fn object_change(plan: &Plan, change: &Change) -> ObjectChange {
    let stored = plan.base.objects.get(&change.stored_as());
    ObjectChange {
        object: change.object.clone(),
        previous: change.previous.clone(),
        action: change.action,
        dependencies: Arc::clone(&change.dependencies),
        is_stored: stored.is_some(),
        stored_id: stored.and_then(|object| object.remote_id()),
        exists: exists(change),
    }
}

fn coverage(plan: &Plan) -> Coverage {
    if plan.held.is_empty() {
        return Coverage::Whole;
    }
    let cause = OmissionCause::CreateInterrupted;
    Coverage::Partial {
        covered: plan.changes.iter().map(|change| change.object.clone()).collect(),
        omitted: plan
            .held
            .iter()
            .map(|it| Omission { instance: it.instance.clone(), cause })
            .collect(),
    }
}
