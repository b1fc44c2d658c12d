//! The preview of one stack.

use std::ffi::OsStr;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::{Attempt, PreviewError};
use super::comment::{PreviewStatus, Section};
use super::folder::Scratch;
use super::survey::{AffectedStack, Proposal};
use crate::controller::inputs::{Inputs, InputsError};
use crate::controller::producers::{self, Outputs};
use crate::controller::reconcile::{notes, plan_record};
use crate::controller::remote_state::RemoteStates;
use crate::controller::run_environment::RunEnvironmentBuilder;
use crate::controller::secrets::{add_given, hide_in_notes, secrets_of_stack};
use crate::controller::versions::Versions;
use crate::engine::plan::{PlanOptions, Volatile};
use crate::engine::{self, Plan};
use crate::lang::{Diagnostic, Diagnostics, SecretSet};
use crate::report::{self, Redactor, Secrets};
use crate::settings::Stack;
use crate::source::git::Commit;
use crate::state::State;
use crate::store::{PlanRecord, PreviewRun, RunStatus};

/// How long providers have to end their calls before they are killed.
const GRACE: Duration = Duration::from_secs(5);

/// What the database has for a stack's plan.
struct Given<'a> {
    state: &'a State,
    versions: &'a Versions,
    outputs: &'a Outputs,
}

impl Attempt {
    /// Plans the stack, and records that as a run.
    pub(super) async fn preview(
        &self,
        affected: &AffectedStack,
        proposal: &Proposal,
        deadline: Instant,
    ) -> Result<Section, PreviewError> {
        let (AffectedStack { stack, id, vanishes }, store) = (affected, &self.controller.store);
        let section =
            |outcome, text, run| Section { stack: stack.name.clone(), outcome, text, run };
        if *vanishes {
            return Ok(section(PreviewStatus::Vanishes, String::new(), None));
        }
        let began = Timestamp::now();
        let (state, versions) = match *id {
            Some(id) => (store.snapshot(id).await?.state, store.load(id).await?),
            None => (State::default(), None),
        };
        let commit = Commit { id: proposal.merged.clone(), ..proposal.head.clone() };
        let versions = versions.unwrap_or_default();
        let mut outputs = producers::outputs(store, stack).await?;
        outputs.retain(|_, output| !output.sensitive);
        let known_secrets =
            secrets_of_stack(store, &self.setup.settings, Some(stack), &state).await?;
        let planned = match self.setup.settings.preview_secrets_of(stack) {
            Ok(secrets) => {
                secrets.iter().for_each(|secret| known_secrets.add(secret.expose()));
                let given = Given { state: &state, versions: &versions, outputs: &outputs };
                let planned = self.plan(stack, &commit, given, &known_secrets, deadline).await;
                planned.map_err(|errors| known_secrets.hide_in(errors))
            }
            Err(error) => Err(Diagnostic::error(error).into()),
        };
        if self.stop.is_cancelled() {
            return Err(PreviewError::Stopped);
        }

        let (status, outcome, mut notes) = match &planned {
            Ok(plan) if plan.is_empty() => {
                (RunStatus::NoChanges, PreviewStatus::Same, notes(None, plan.warnings.iter()))
            }
            Ok(plan) => {
                let reason = format!("a preview of pull request {}", self.lease.number);
                let notes = notes(Some(reason), plan.warnings.iter());
                (RunStatus::Planned, PreviewStatus::Changes(plan.summary()), notes)
            }
            Err(errors) => (
                RunStatus::Failed,
                PreviewStatus::Failed,
                notes(Some(errors.to_string()), errors.iter()),
            ),
        };
        hide_in_notes(&known_secrets, &mut notes);
        let plan = planned.ok().map(|plan| record(&plan, &known_secrets));
        let mut run = None;
        if let Some(stack) = *id {
            let (pull_request, commit) = (self.lease.number, &proposal.head);
            let (notes, plan) = (&notes, plan.as_ref());
            let ended = PreviewRun { stack, pull_request, commit, began, status, notes, plan };
            run = Some(store.record_preview(&ended).await?);
        }
        let shown = plan.filter(|_| status == RunStatus::Planned).map(|plan| plan.text);
        let texts = shown.into_iter().chain(notes.diagnostics.into_iter().map(|note| note.text));
        Ok(section(outcome, texts.collect::<Vec<_>>().join("\n"), run))
    }

    async fn plan(
        &self,
        real: &Stack,
        commit: &Commit,
        Given { state, versions, outputs }: Given<'_>,
        known_secrets: &SecretSet,
        deadline: Instant,
    ) -> Result<Plan, Diagnostics> {
        let Self { controller, setup, .. } = self;
        let late = || Diagnostic::error("the pull request took longer than `previews.timeout`");
        if Instant::now() >= deadline || self.stop.is_cancelled() {
            return Err(late().into());
        }
        let scratch = Scratch::new(&setup.settings, &real.name).map_err(|error| {
            Diagnostic::error(format!("cannot copy the stack's working folder: {error}"))
        })?;
        let (stack, lacking) = real.for_preview(&scratch.home());
        if !lacking.is_empty() {
            return Err(Diagnostic::error(format!(
                "a preview gets none of the stack's secrets, so `preview.vars` needs a value for: {}",
                lacking.join(", ")
            ))
            .into());
        }
        let given = Inputs::of(&setup.settings, &stack, commit, outputs);
        let (inputs, environment) = given.map_err(|error| match error {
            InputsError::NoOutput { variable, .. } => Diagnostic::error(format!(
                "`vars.{variable}` takes an output that is sensitive or does not exist yet, so `preview.vars` needs a value for it"
            )),
            other => Diagnostic::error(other),
        })?;
        add_given(known_secrets, &stack, &inputs);
        // Evaluation does not yield, so the deadline is watched from another task.
        let stop = self.stop.child_token();
        let _ends_the_watch = stop.clone().drop_guard();
        let watched = stop.clone();
        tokio::spawn(async move {
            watched.run_until_cancelled(sleep_until(deadline)).await;
            watched.cancel();
        });
        let readable = &[stack.readable_paths.as_slice(), &[scratch.home()]].concat();
        let user_home = environment.get(OsStr::new("HOME")).map(Into::into);
        let builder = RunEnvironmentBuilder {
            controller,
            setup,
            stack: &stack,
            inputs: &inputs,
            baseline: None,
            versions,
            readable,
            user_home,
            stop: &stop,
        };
        let (checkout, configuration, _) = builder.load(scratch.working_folder(), false)?;
        let remote_states = RemoteStates::new(controller, &environment).without_secrets();
        let (_, run_environment) = builder.build(
            state,
            checkout,
            configuration,
            environment,
            remote_states,
            known_secrets,
        )?;

        let context = run_environment.context(&stack, &stop);
        let redactor = Redactor { secrets: run_environment.secrets(), patterns: &real.mask };
        let options = PlanOptions {
            retry_creates: stack.retry_creates,
            timestamp: Timestamp::now(),
            ignored: stack.ignore_drift.clone(),
            volatile: Volatile::Warn,
            ..PlanOptions::default()
        };
        let overdue = async {
            stop.cancelled().await;
            sleep(GRACE).await;
        };
        let planned = tokio::select! {
            plan = engine::plan(&run_environment.configuration, state, options, &context) => {
                Some(plan.map(|plan| redactor.plan(&plan)))
            }
            () = overdue => None,
        };
        planned.filter(|_| !stop.is_cancelled()).ok_or_else(late)?.map_err(|mut errors| {
            let withheld = real.env_withheld_from_previews().join(", ");
            if !withheld.is_empty() {
                errors.push(Diagnostic::warning(format!(
                    "a preview does not get the stack's `env`, and `preview.env` has no {withheld}"
                )));
            }
            errors
        })
    }
}

fn record(plan: &Plan, known_secrets: &SecretSet) -> PlanRecord {
    let (mut json, text) =
        (report::json(plan, Secrets::Hidden), known_secrets.hide(&report::text(plan)));
    known_secrets.hide_in_json(&mut json);
    plan_record(plan, &json, text)
}
