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
use aplomb_lang::state::Edit;

use super::{Evaluation, canonical, reads};
use crate::shared_values::SharedValues;
use crate::{
    ApplyCallbacks, ApplyCredentials, ApplyEvent, ApplyReport, Coverage, Gone, Note, Notes,
    ObjectChange, Observation, Omission, OmissionCause, PlanDocument, PlanReport, Refresh,
};

/// [`crate::PlanHandle`] explains its methods.
pub struct EvaluatedPlan {
    pub evaluation: Arc<Evaluation>,
    pub plan: Plan,
    /// The plan for all that is shown of it.
    pub shown: Plan,
    pub answers: Arc<Answers>,
}

impl EvaluatedPlan {
    pub fn new(evaluation: Arc<Evaluation>, plan: Plan, answers: Arc<Answers>) -> Self {
        let (secrets, patterns) = (evaluation.providers.secrets(), &evaluation.settings.mask);
        let shown = Redactor { secrets, patterns }.plan(&plan);
        Self { evaluation, plan, shown, answers }
    }

    fn secrets(&self) -> &SecretSet {
        self.evaluation.providers.secrets()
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
        let providers = reads::by_provider(plan, &self.evaluation.providers, &differing);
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
            unplanned: report::unplanned(shown),
            refresh: Refresh {
                gone: reads::gone(shown).map(|drift| Gone::of(shown, drift)).collect(),
                changed_ids,
                providers,
                has_edits: !plan.refreshed.is_empty(),
                closes_intents: plan.base.intents.len() > plan.held.len(),
            },
            new_answers: answered.map(with_dependencies).collect(),
            // Only the workspace knows.
            reads_untracked_files: false,
            ignored: plan.unattended.ignored.clone(),
            pinned: plan.unattended.pinned.clone(),
            unpinned: plan.unattended.unpinned.clone(),
            warnings: shown.warnings.iter().map(Note::from).collect(),
            canonical: canonical::plan(plan),
        }
    }

    pub fn document(&self, is_public: bool) -> PlanDocument {
        let (shown, secrets) = (&self.shown, self.secrets());
        let (mut outline, mut values) = (report::outline(shown), SharedValues::default());
        if is_public {
            outline.texts_mut().for_each(|text| *text = secrets.hide(text));
        }
        let json = report::hidden_json(shown, secrets, |mut part| {
            if is_public {
                secrets.hide_in_json(&mut part);
            }
            values.split(&part.to_string())
        });
        PlanDocument {
            timestamp: shown.options.timestamp,
            summary: shown.summary(),
            addresses: effective(shown).map(|change| change.object.to_string()).collect(),
            outline,
            json,
            values: values.lines,
        }
    }

    pub fn policy_input(&self) -> String {
        report::policy_json(&self.shown, self.secrets()).to_string()
    }

    pub async fn apply(
        &self,
        credentials: Option<ApplyCredentials>,
        callbacks: ApplyCallbacks<'_>,
    ) -> ApplyReport {
        let ApplyCallbacks { journal, observer, stop, interrupt } = callbacks;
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
        let of_plan = &*self.evaluation.providers;
        let own = credentials
            .map(|it| of_plan.with_credentials(it.environment.into_iter().collect(), it.sandbox));
        let processes = own.as_ref().unwrap_or(of_plan);
        let providers = self.evaluation.with_paths(processes);
        let context = Context {
            interrupt: interrupt.clone(),
            environment: processes.environment(),
            sandbox: processes.sandbox(),
            ..self.evaluation.context(&providers, stop)
        };
        let report = engine::apply(plan, journal, &pass_on, &context).await;
        let skipped = report.outcomes.iter().filter(|result| result.status == Status::Skipped);
        skipped.for_each(|result| observer(ApplyEvent::Finished(result.clone())));
        let mut notes = Notes::from(&self.evaluation.with_advice(report.diagnostics));
        notes.diagnostics.extend(warnings);
        ApplyReport { operations: report.outcomes, unclear_creates: report.unclear_creates, notes }
    }

    pub fn findings(&self, written: &BTreeSet<ObjectAddr>) -> (Vec<Edit>, Vec<Observation>) {
        let (edits, mut state) = (self.plan.edits_of_check(written), self.plan.base.clone());
        edits.iter().for_each(|edit| state.edit(edit.clone()));
        (edits, reads::observations(&state, &self.plan.refreshed))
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
        runs_provisioner: change.action.creates()
            && plan
                .program
                .resource(&change.object.instance.block())
                .is_some_and(|it| !it.provisioners.is_empty()),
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
