//! A plan, which stays in the runner until it is applied or cached.

use std::collections::BTreeSet;
use std::sync::Arc;

use aplomb_engine::engine::apply::{Event, Status};
use aplomb_engine::engine::plan::{Action, Change, OmittedBecause, Selection, Subject};
use aplomb_engine::engine::{self, Context, Plan};
use aplomb_engine::provider::Answers;
use aplomb_engine::report::{self, Redactor};
use aplomb_lang::lang::SecretSet;
use aplomb_lang::module::addr::{InstanceAddr, Mode, ObjectAddr};
use aplomb_lang::state::{Edit, Journal};
use tokio_util::sync::CancellationToken;

use crate::{
    ApplyEvent, ApplyReport, CachedPlan, Coverage, Gone, LoadedStack, Note, Notes, ObjectChange,
    Observation, Omission, OmissionCause, PlanDocument, PlanReport, Refresh, canonical, reads,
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
        let answered = plan.readings.iter().filter(|read| read.is_new).map(|read| &read.instance);
        let with_dependencies = |source: &InstanceAddr| {
            let node = plan.program.resource(&source.block());
            (source.clone(), node.map(|it| Arc::clone(&it.dependencies)).unwrap_or_default())
        };
        let (drift, changed_ids) = (report::drift(shown), report::changed_ids(shown));
        let is_correction = matches!(plan.options.selection, Selection::Correction(_));
        let is_managed = |addr: &&ObjectAddr| addr.instance.resource.mode == Mode::Managed;
        let differing = drift.iter().chain(&changed_ids).map(|it| &it.address).collect();
        let providers = reads::by_provider(plan, &self.stack.prepared.providers, &differing);
        PlanReport {
            timestamp: plan.options.timestamp,
            coverage: if is_correction { Coverage::Whole } else { coverage(plan) },
            is_empty: plan.is_empty(),
            changes: effective(plan).map(|change| object_change(plan, change)).collect(),
            changes_outputs: plan.outputs.iter().any(|output| output.action != Action::NoOp),
            differences: report::differences(shown),
            objects: match is_correction {
                true => plan.base.objects.keys().filter(is_managed).count(),
                false => plan.changes.iter().filter(|change| exists(change)).count(),
            },
            origins: report::origins(shown, &drift),
            drift,
            refresh: Refresh {
                gone: reads::gone(shown).map(|drift| Gone::of(shown, drift)).collect(),
                changed_ids,
                providers,
                has_edits: !plan.refreshed.is_empty(),
                closes_intents: plan.base.intents.len() > plan.held.len(),
            },
            new_answers: answered.map(with_dependencies).collect(),
            reads_untracked_files: self.stack.reads_untracked_files(),
            ignored: plan.unattended.ignored.clone(),
            pinned: plan.unattended.pinned.clone(),
            unpinned: plan.unattended.unpinned.clone(),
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
            return ApplyReport { notes, ..ApplyReport::default() };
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
        let mut notes = Notes::from(&self.stack.prepared.with_advice(report.diagnostics));
        notes.diagnostics.extend(warnings);
        ApplyReport { operations: report.outcomes, unclear_creates: report.unclear_creates, notes }
    }

    /// What a check leaves: the few edits that it may make to the state, and what it has seen of
    /// the other objects. `written` are those that a run has just written.
    pub fn findings(&self, written: &BTreeSet<ObjectAddr>) -> (Vec<Edit>, Vec<Observation>) {
        let (edits, mut state) = (self.plan.edits_of_check(written), self.plan.base.clone());
        edits.iter().for_each(|edit| state.edit(edit.clone()));
        (edits, reads::observations(&state, &self.plan.refreshed))
    }

    /// Of the state that it was made from.
    pub fn serial(&self) -> u64 {
        self.plan.base.serial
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
    let influences =
        plan.unattended.influences.get(&Subject::Object(change.object.instance.clone()));
    ObjectChange {
        object: change.object.clone(),
        previous: change.previous.clone(),
        action: change.action,
        dependencies: Arc::clone(&change.dependencies),
        is_stored: stored.is_some(),
        stored_id: stored.and_then(|object| object.remote_id()),
        exists: exists(change),
        is_remote: !change.provider.block.source.keeps_nothing_remote(),
        manifest_kind: Some(&change.after)
            .filter(|_| &*change.object.instance.resource.kind == "kubernetes_manifest")
            .and_then(|after| Some(after.field("manifest")?.field("kind")?.as_str()?.to_owned())),
        prevents_destroy: change.config.prevents_destroy,
        follows_upstream: influences.is_some_and(|it| it.upstream),
        is_replaced_for_more: !change.replace_paths.is_empty()
            && plan
                .drift_of(&change.object.instance)
                .is_some_and(|it| !change.replace_paths.iter().any(|path| it.has_moved(path))),
        is_outdated: !change.outdated_arguments().is_empty(),
    }
}

fn coverage(plan: &Plan) -> Coverage {
    let held = plan.held.iter().map(|it| (&it.instance, OmissionCause::CreateInterrupted));
    let unread = plan.unattended.omitted.iter().filter_map(|(instance, it)| match &it.reason {
        OmittedBecause::ProviderUnknown(provider) => {
            Some((instance, OmissionCause::ProviderUnknown(reads::name_of(provider))))
        }
        _ => None,
    });
    let omission =
        |(instance, cause): (&InstanceAddr, _)| Omission { instance: instance.clone(), cause };
    let omitted = Vec::from_iter(held.chain(unread).map(omission));
    if omitted.is_empty() {
        return Coverage::Whole;
    }
    Coverage::Partial {
        covered: plan.changes.iter().map(|it| it.object.clone()).collect(),
        omitted,
    }
}
