//! The preview of one stack. It holds no lease, so it carries out only commands that store nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::{Attempt, PreviewError};
use super::comment::{PreviewStatus, Section};
use super::survey::{AffectedStack, Proposal};
use crate::controller::decide::{
    Command, Desired, Ending, Failure, Loaded, PlanOrder, Planned, Report, Reports, Snapshot,
    Wakeup, version_changes,
};
use crate::controller::driver::{Abort, Executor, drive};
use crate::controller::identity::{self, FreshToken};
use crate::controller::inputs::{self, InputsError};
use crate::controller::kept_files::{FilesError, KeptFiles};
use crate::controller::planner::{LoadOrder, Planner, Session, document};
use crate::controller::producers;
use crate::controller::secrets::{add_given, hide_in_notes, secrets_of_stack};
use crate::lang::{Diagnostic, SecretSet};
use crate::runner::{
    Errors, Inputs, LoadError, PlanDocument, RunnerExit, Scratch, Signals, VersionChoice, Versions,
};
use crate::settings::Stack;
use crate::source::git::{Commit, ContentId};
use crate::state::State;
use crate::store::{self, FolderNames, PreviewRun, RunOrigin, RunPhase, StackId, StoreError};

/// How long providers have to end their calls before they are killed.
const GRACE: Duration = Duration::from_secs(5);
const TOO_LATE: &str = "the pull request took longer than `previews.timeout`";

struct PreviewExecutor<'a> {
    /// It gets the stack's settings for previews, and a folder of its own, when the inputs are read.
    planner: Planner,
    real: &'a Stack,
    id: Option<StackId>,
    pull_request: i64,
    commit: Commit,
    state: State,
    secrets: SecretSet,
    session: Option<Session>,
    /// It is dropped after the session, whose programs may be writing there.
    scratch: Option<Scratch>,
    token: Option<FreshToken>,
    /// The stack's kept files, as copied to the scratch folder.
    kept: Option<ContentId>,
    /// What the stack's last apply used.
    versions: Versions,
    plan: Option<PlanDocument>,
}

/// Plans the stack, and records that as a run.
pub async fn preview(
    Attempt { controller, setup, lease, stop }: &Attempt,
    AffectedStack { stack, id, vanishes }: &AffectedStack,
    proposal: &Proposal,
    deadline: Instant,
) -> Result<Section, PreviewError> {
    let section = |outcome, text, run| Section { stack: stack.name.clone(), outcome, text, run };
    if *vanishes {
        return Ok(section(PreviewStatus::Vanishes, String::new(), None));
    }
    let (began, store, pull_request) = (Timestamp::now(), &controller.store, lease.number);
    let state = match *id {
        Some(id) => store::revision::snapshot(store, id).await?.state,
        None => State::default(),
    };
    let signals = Signals { stop: stop.child_token(), ..Signals::default() };
    signals.urgent.cancel();
    if Instant::now() >= deadline {
        signals.stop.cancel();
    }
    // Evaluation does not yield, so the deadline is watched from another task.
    let (watched, _ends_the_watch) = (signals.stop.clone(), signals.stop.clone().drop_guard());
    tokio::spawn(async move {
        watched.run_until_cancelled(sleep_until(deadline)).await;
        watched.cancel();
    });
    let (controller, setup) = (Arc::clone(controller), Arc::clone(setup));
    let names = match *id {
        Some(id) => store::folders::find(store, id).await?,
        None => None,
    };
    let FolderNames { folder, checkout } = names.unwrap_or_else(|| setup.usual_folder_names(stack));
    let folder = setup.settings.working_folder(&folder, &checkout);
    let mut executor = PreviewExecutor {
        secrets: secrets_of_stack(store, &setup.settings, Some(stack), &state).await?,
        planner: Planner {
            controller,
            setup,
            stack: Arc::new(stack.clone()),
            signals,
            folder,
            shown_root: None,
            preview_home: None,
        },
        real: stack,
        id: *id,
        pull_request,
        commit: Commit { id: proposal.merged.clone(), ..proposal.head.clone() },
        state,
        scratch: None,
        token: None,
        kept: None,
        session: None,
        versions: Versions::default(),
        plan: None,
    };
    let mut end = match drive(&mut executor).await {
        Ok((Ending::Previewed(end), _)) if !stop.is_cancelled() => end,
        Err(Abort::Store(error)) => return Err(error.into()),
        _ => return Err(PreviewError::Stopped),
    };

    hide_in_notes(&executor.secrets, &mut end.notes);
    let (commit, plan, mut run) = (&proposal.head, executor.plan.as_ref(), None);
    if let Some(stack) = *id {
        let ended = PreviewRun { stack, pull_request, commit, began, end: &end, plan };
        run = Some(store::previews::record(store, &ended).await?);
    }
    let (outcome, shown) = match (end.phase, plan) {
        (RunPhase::Planned, Some(plan)) => {
            (PreviewStatus::Changes(plan.summary), Some(plan.outline.text()))
        }
        (RunPhase::NoChanges, _) => (PreviewStatus::Same, None),
        _ => (PreviewStatus::Failed, None),
    };
    let texts = shown.into_iter().chain(end.notes.diagnostics.into_iter().map(|note| note.text));
    Ok(section(outcome, texts.collect::<Vec<_>>().join("\n"), run))
}

impl Executor for PreviewExecutor<'_> {
    async fn snapshot(&mut self) -> Result<Snapshot, Abort> {
        let wakeup = Wakeup { pull_request: Some(self.pull_request), ..Wakeup::default() };
        Ok(Snapshot { wakeup, ..Snapshot::default() })
    }

    async fn execute(&mut self, command: Command, reports: &Reports) -> Result<Report, Abort> {
        let desired = reports.desired.as_ref().and_then(|desired| desired.inputs.as_ref().ok());
        Ok(match (command, desired, self.session.clone()) {
            (Command::ReadInputs, ..) => {
                let inputs = self.read_inputs().await?.map(|inputs| (inputs, Vec::new()));
                let inputs = inputs.map_err(|cause| self.failure(Errors::saying(cause)));
                Report::Desired(Box::new(Desired {
                    inputs,
                    is_unchanged: false,
                    unsettled_producer: None,
                }))
            }
            (Command::Load, Some((inputs, _)), _) => {
                Report::Loaded(Box::new(self.load(inputs).await?))
            }
            (Command::Plan(order), _, Some(session)) => {
                let stop = &self.planner.signals.stop;
                let overdue = async {
                    stop.cancelled().await;
                    sleep(GRACE).await;
                };
                let planned = tokio::select! {
                    planned = self.plan(&session, &order) => Some(planned),
                    () = overdue => None,
                };
                let planned = match planned.filter(|_| !stop.is_cancelled()) {
                    Some(Ok(Ok((planned, document)))) => {
                        self.plan = Some(document);
                        Ok(planned)
                    }
                    Some(Ok(Err(failure))) => Err(self.with_hint(failure)),
                    Some(Err(exit)) => Err(self.failure(exit.into())),
                    None => Err(self.failure(Errors::saying(TOO_LATE))),
                };
                Report::Planned(order.kind, Box::new(planned))
            }
            _ => unreachable!("a preview only reads its inputs, loads them and plans"),
        })
    }
}

impl PreviewExecutor<'_> {
    /// The inner error says why there are none.
    async fn read_inputs(&mut self) -> Result<Result<Inputs, String>, StoreError> {
        let mut outputs = producers::outputs(&self.planner.controller.store, self.real).await?;
        outputs.retain(|_, output| !output.sensitive);
        let own = self.planner.folder.contents();
        let inputs = self.leave_credentials_out(&outputs);
        let store = &self.planner.controller.store;
        if inputs.is_ok() {
            self.token =
                identity::keep_fresh(store, &self.planner.setup.settings, &self.planner.stack)
                    .await;
        }
        if let (Some(id), true) = (self.id, inputs.is_ok())
            && let Some(KeptFiles { applied: Some(layer), .. }) =
                store::memos::load(store, id).await?
        {
            match layer.copy_for_preview(store, id, &own, &self.planner.folder.contents()).await {
                Ok(kept) => self.kept = kept,
                Err(FilesError::Store(error)) => return Err(error),
                Err(error) => return Ok(Err(error.to_string())),
            }
        }
        Ok(inputs)
    }

    fn leave_credentials_out(&mut self, outputs: &producers::Outputs) -> Result<Inputs, String> {
        let (settings, real) = (&self.planner.setup.settings, self.real);
        let secrets = settings.preview_secrets_of(real).map_err(|error| error.to_string())?;
        secrets.iter().for_each(|secret| self.secrets.add(secret.expose()));
        if self.planner.signals.stop.is_cancelled() {
            return Err(TOO_LATE.into());
        }
        let scratch = Scratch::new(&settings.data_dir)
            .map_err(|error| format!("cannot make a folder for the preview: {error}"))?;
        let (stack, lacking) = real.for_preview(&scratch.home());
        if !lacking.is_empty() {
            let lacking = lacking.join(", ");
            return Err(format!(
                "a preview gets none of the stack's secrets, so `preview.vars` needs a value for: {lacking}"
            ));
        }
        let given = inputs::read(settings, &stack, &self.commit, outputs);
        let (inputs, _) = given.map_err(|error| match error {
            InputsError::NoOutput { variable, .. } => format!(
                "`vars.{variable}` takes an output that is sensitive or does not exist yet, so `preview.vars` needs a value for it"
            ),
            other => other.to_string(),
        })?;
        add_given(&self.secrets, &stack, &inputs);
        let own = scratch.working_folder(&self.planner.folder);
        let shown_root = std::mem::replace(&mut self.planner.folder, own).root;
        (self.planner.shown_root, self.planner.preview_home) =
            (Some(shown_root), Some(scratch.home()));
        (self.planner.stack, self.scratch) = (Arc::new(stack), Some(scratch));
        Ok(inputs)
    }

    async fn load(&mut self, inputs: &Inputs) -> Result<Result<Loaded, Failure>, StoreError> {
        let versions = match self.id {
            Some(id) => store::memos::load(&self.planner.controller.store, id).await?,
            None => None,
        };
        self.versions = versions.unwrap_or_default();
        let versions = VersionChoice::Remembered { versions: self.versions.clone(), afresh: false };
        let secrets = SecretSet::default();
        secrets.absorb(&self.secrets);
        let order = LoadOrder {
            inputs,
            versions,
            secrets,
            refuses_other_state: false,
            kept: self.kept.clone(),
            has_lost_files: false,
            needs_own_process: true,
        };
        Ok(match self.planner.load(order, &self.state).await {
            Ok(session) => Ok(Loaded {
                target: self.session.insert(session).target.clone(),
                predecessor: None,
                has_backend: false,
            }),
            Err(LoadError::Failed(errors)) => Err(self.failure(errors)),
            Err(LoadError::Exited(RunnerExit::Stopped)) => {
                Err(self.failure(Errors::saying(TOO_LATE)))
            }
            Err(LoadError::Exited(exit)) => Err(self.failure(exit.into())),
            Err(LoadError::OtherState { sign, .. }) => Err(self.failure(Errors::saying(sign))),
        })
    }

    async fn plan(
        &self,
        session: &Session,
        order: &PlanOrder,
    ) -> Result<Result<(Planned, PlanDocument), Failure>, RunnerExit> {
        let causes = version_changes(&self.versions, &session.target.pinned);
        Ok(match self.planner.plan(session, order, &self.state).await?.0 {
            Ok((planned, handle)) => Ok((planned, document(&handle, &causes, true).await?)),
            Err(failure) => Err(failure),
        })
    }

    fn failure(&self, errors: Errors) -> Failure {
        self.planner.failure(RunOrigin::default(), errors)
    }

    fn with_hint(&self, mut failure: Failure) -> Failure {
        let withheld = self.real.env_withheld_from_previews().join(", ");
        if !withheld.is_empty() {
            let hint = format!(
                "a preview does not get the stack's `env`, and `preview.env` has no {withheld}"
            );
            failure.errors.notes.diagnostics.push((&Diagnostic::warning(hint)).into());
        }
        failure
    }
}
