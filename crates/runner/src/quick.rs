//! The quick check: make a plan again from its noted answers, and say whether it comes out the same.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use aplomb_engine::engine::plan::{PlanOptions, Selection, Unattended};
use aplomb_engine::engine::{self, Plan};
use aplomb_engine::provider::pool::{Key, Loans};
use aplomb_engine::provider::{Answers, Checking, Depth, credentials};
use aplomb_lang::state::{Edit, State};
use aplomb_source::git::Commit;
use aplomb_source::modules::{self, SHORT_LIFETIME};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::evaluation::{self, EvaluatedPlan, Evaluation, canonical, reads};
use crate::stack::LoadedFrom;
use crate::{Inputs, Runner, Signals, VersionChoice, Versions, Workspace};
use aplomb_engine::engine::plan::Correction;
use aplomb_engine::report::{self, DriftedObject};
use aplomb_lang::module::addr::InstanceAddr;

/// A plan, with all that it takes to make it again.
pub struct CachedPlan {
    evaluation: Arc<Evaluation>,
    from: Arc<LoadedFrom>,
    state: State,
    options: PlanOptions,
    answers: Arc<Answers>,
    is_empty: bool,
    hashes: Hashes,
    /// What its refresh has read that the state does not have.
    refreshed: Vec<Edit>,
    /// The drift and the unplanned changes that it has found.
    found: Vec<DriftedObject>,
    /// The commit in the working folder, and when it was loaded.
    checked_out: (String, Instant),
    /// Whether a quick check has agreed with it.
    is_confirmed: bool,
    loans: Loans,
}

/// They never leave the runner, and so need no key.
struct Hashes {
    changes: [u8; 32],
    /// Of what the refresh learnt that the state does not have.
    refresh: [u8; 32],
    credentials: Vec<Key>,
}

#[derive(Serialize, Deserialize)]
pub struct CheckSpec {
    /// What providers would get now, sorted.
    pub environment: Vec<(OsString, OsString)>,
    /// Set if the plan is of what the branch has now: its tip, and the stack's versions.
    pub follows: Option<(Commit, Versions)>,
    /// Whether [`CacheMiss::Moves`] is of interest.
    pub minds_moves: bool,
}

/// What reading a few objects has shown.
pub struct NarrowCheck {
    pub drift: Vec<DriftedObject>,
    /// Whether the cached plan has found anything else for them.
    pub differs: bool,
}

/// All that a quick check can say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuickCheckResult {
    Same,
    Miss(CacheMiss),
    /// An API has asked for fewer calls, and a full run would make more.
    Throttled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheMiss {
    Inputs,
    Error,
    Plan,
    /// Only values that no plan minds.
    Moves,
    /// Someone has acted on the stack, which only the controller can tell.
    Database,
}

impl Hashes {
    fn of(plan: &Plan, evaluation: &Evaluation) -> Self {
        let mut changes = canonical::plan(plan);
        let renamed = plan.drift.iter().filter(|it| plan.changes_id(it));
        changes.extend(renamed.map(|it| format!("id {}", it.instance)));
        let logins = plan.unattended.logins.values();
        Self {
            changes: hash(&changes),
            refresh: refresh_hash(&plan.base, &plan.refreshed),
            credentials: logins
                .map(|it| credentials::fingerprint(&evaluation.providers, it))
                .collect(),
        }
    }
}

fn hash(data: &impl Serialize) -> [u8; 32] {
    Sha256::digest(serde_json::json!(data).to_string()).into()
}

fn refresh_hash(state: &State, refreshed: &[Edit]) -> [u8; 32] {
    let seen = reads::observations(state, refreshed);
    let values = seen.iter().map(|it| (&it.object, it.seen.as_ref().map(|it| &it.attributes)));
    // In an empty plan, only an output's hidden marks can have changed.
    let outputs = refreshed.iter().filter(|edit| {
        matches!(edit, Edit::SetOutput(name, output) if state.outputs.get(name) != Some(output))
    });
    hash(&(Vec::from_iter(values), Vec::from_iter(outputs)))
}

impl CachedPlan {
    pub(crate) fn new(planned: EvaluatedPlan, from: Arc<LoadedFrom>) -> Self {
        let found = [report::drift(&planned.shown), report::unplanned(&planned.shown)].concat();
        let EvaluatedPlan { evaluation, plan, answers, .. } = planned;
        Self {
            found,
            checked_out: (from.inputs.commit.id.clone(), Instant::now()),
            is_empty: plan.is_empty(),
            hashes: Hashes::of(&plan, &evaluation),
            evaluation,
            from,
            options: PlanOptions {
                selection: Selection::Everything,
                unattended: Some(Unattended { is_quick: true, pinned: plan.unattended.pinned }),
                ..plan.options
            },
            refreshed: plan.refreshed,
            state: plan.base,
            answers,
            is_confirmed: false,
            loans: Loans::default(),
        }
    }

    /// Of the state that it plans from.
    pub fn serial(&self) -> u64 {
        self.state.serial
    }

    /// Whether it still holds once its check has written to the state.
    pub fn outlasts_its_refresh(&self) -> bool {
        self.is_empty && self.state.intents.is_empty()
    }

    /// Takes the state as that check has left it.
    pub fn set_state(&mut self, state: State) {
        self.hashes.refresh = refresh_hash(&state, &std::mem::take(&mut self.refreshed));
        self.state = state;
    }

    /// Changes nothing but the working folder. `None` if it was stopped. Blocks at times.
    pub async fn check(
        &mut self,
        runner: &Runner,
        spec: CheckSpec,
        signals: &Signals,
    ) -> Option<QuickCheckResult> {
        let environment = spec.environment.iter().map(|(name, value)| (name, value));
        if !environment.eq(self.evaluation.providers.environment())
            || spec.follows.is_some_and(|tip| !self.loads_the_same(runner, tip, signals))
        {
            return Some(QuickCheckResult::Miss(CacheMiss::Inputs));
        }
        let Self { evaluation, state, options, answers, hashes, .. } = &*self;
        let Signals { urgent, stop, .. } = signals;
        let providers =
            Checking::new(Depth::Quick, &evaluation.providers, &evaluation.pool, answers, urgent);
        let context = evaluation.context(&providers, stop);
        // As in a full run, a plan that waits keeps its `plantimestamp()`.
        let timestamp = if self.is_empty { Timestamp::now() } else { options.timestamp };
        let options = PlanOptions { timestamp, ..options.clone() };
        let plan = engine::plan(&evaluation.configuration, state, options, &context).await;
        if stop.is_cancelled() {
            providers.finish(true, &mut Loans::default());
            return None;
        }

        let (result, is_trusted) = match plan.map(|plan| Hashes::of(&plan, evaluation)) {
            Err(_) if providers.was_throttled() => (QuickCheckResult::Throttled, true),
            Err(_) => (QuickCheckResult::Miss(CacheMiss::Error), false),
            // A process that contradicts the fresh ones just before it may be answering from a cache.
            Ok(now) if now.changes != hashes.changes => {
                (QuickCheckResult::Miss(CacheMiss::Plan), self.is_confirmed)
            }
            Ok(now) if now.credentials != hashes.credentials => {
                (QuickCheckResult::Miss(CacheMiss::Inputs), true)
            }
            Ok(now) if now.refresh != hashes.refresh && spec.minds_moves => {
                (QuickCheckResult::Miss(CacheMiss::Moves), true)
            }
            Ok(_) => (QuickCheckResult::Same, true),
        };
        if result == QuickCheckResult::Same {
            answers.forget_unused();
            self.is_confirmed = true;
        }
        providers.finish(is_trusted, &mut self.loans);
        Some(result)
    }

    /// Reads just these objects. `None` if that has failed. Blocks at times.
    pub async fn check_only(
        &mut self,
        objects: BTreeSet<InstanceAddr>,
        signals: &Signals,
    ) -> Option<NarrowCheck> {
        let Self { evaluation, state, options, answers, loans, found, .. } = self;
        let providers = Checking::new(
            Depth::Quick,
            &evaluation.providers,
            &evaluation.pool,
            answers,
            &signals.urgent,
        );
        let selection =
            Selection::Correction(Correction { objects: objects.clone(), spared: BTreeSet::new() });
        let options = PlanOptions { selection, ..options.clone() };
        let context = evaluation.context(&providers, &signals.stop);
        let plan = engine::plan(&evaluation.configuration, state, options, &context).await;
        providers.finish(plan.is_ok(), loans);
        let shown =
            EvaluatedPlan::new(Arc::clone(evaluation), plan.ok()?, Arc::clone(answers)).shown;
        let (drift, unplanned) = (report::drift(&shown), report::unplanned(&shown));
        let is_meant = |it: &&DriftedObject| objects.contains(&it.address);
        let differs =
            drift.iter().chain(&unplanned).filter(is_meant).ne(found.iter().filter(is_meant));
        Some(NarrowCheck { drift, differs })
    }

    /// A module's ref may have moved. And a commit that touches nothing which the configuration
    /// reads must still be checked out, since a provider may read it.
    fn loads_the_same(
        &mut self,
        runner: &Runner,
        (tip, versions): (Commit, Versions),
        signals: &Signals,
    ) -> bool {
        let (LoadedFrom { inputs, modules, folders }, (commit, since)) =
            (&*self.from, &self.checked_out);
        let is_stale = modules::may_move(modules) && since.elapsed() >= SHORT_LIFETIME;
        if !is_stale && *commit == tip.id {
            return true;
        }
        self.checked_out = (tip.id.clone(), Instant::now());
        let inputs = Inputs { commit: tip, ..inputs.clone() };
        let Ok(workspace) = Workspace::open(runner, &inputs, folders) else { return false };
        if !modules::may_move(modules) {
            return true;
        }
        let versions = VersionChoice::Remembered { versions, afresh: false };
        let mut installer = runner.module_installer(&versions, folders);
        evaluation::configuration(
            &inputs,
            folders,
            &(workspace as _),
            &mut installer,
            &Default::default(),
            &signals.stop,
        )
        .is_ok()
            && installer.into_pins() == *modules
    }
}
