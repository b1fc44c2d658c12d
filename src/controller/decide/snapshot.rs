//! What a decision knows before any command: the stack as it is stored, its policy, and why it is due.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Evidence, Followed, Offers, PendingHook, Policy, Stuck, Target};
use crate::module::addr::ObjectAddr;
use crate::runner::PinnedInputs;
use crate::state::RemoteId;
use crate::store::{LiveRun, Memo, RunKind, RunPhase, StoredStack};

/// It is read again after each command.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub policy: Arc<Policy>,
    pub wakeup: Wakeup,
    pub stored: StoredStack,
    pub baseline: Option<Target>,
    /// See [`Unfinished`].
    pub unfinished: Option<Target>,
    pub stuck: Stuck,
    pub evidence: Evidence,
    pub offers: Offers,
    pub followed: Followed,
    pub adopted: Adopted,
    /// The working folder lacks what applies left there. That is known from the first load on.
    pub has_lost_files: bool,
    /// With whether its run applied whole.
    pub hook: Option<(PendingHook, bool)>,
    /// Those of a request's addresses whose objects another run has created since the request.
    pub created_since_request: Vec<String>,
}

/// Why the stack is looked at, and how fresh its commit is.
#[derive(Clone, Default)]
pub struct Wakeup {
    /// Set for a preview.
    pub pull_request: Option<i64>,
    /// Nothing but a push has made the stack due.
    pub only_pushed: bool,
    /// Someone has asked for a check, and no fetch has begun since.
    pub must_fetch: bool,
    /// Someone waits for the result.
    pub owes_answer: bool,
    /// Someone has asked not to wait for a retry.
    pub skips_backoff: bool,
    /// The commit that the last fetch gave, unless it failed.
    pub tip: Option<String>,
    /// Whether that fetch began after anyone else last held the stack.
    pub has_fetched_since_takeover: bool,
}

/// The objects that were adopted since the stack was last in sync. The id may have been a mistake.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Adopted(pub Vec<(ObjectAddr, Option<RemoteId>)>);

impl Memo for Adopted {
    const SUBJECT: &'static str = "adopted";
}

/// The last new inputs that began to apply. Until they are the baseline, corrections use them.
#[derive(Serialize, Deserialize)]
pub struct Unfinished(pub PinnedInputs);

impl Memo for Unfinished {
    const SUBJECT: &'static str = "unfinished";
}

impl Snapshot {
    /// The inputs that drift is measured against, whether they were applied whole or in part.
    pub(super) fn applied(&self) -> Option<&Target> {
        let is_overtaken = self.stored.edited || self.stored.destroyed_by.is_some();
        self.baseline.as_ref().or(self.unfinished.as_ref().filter(|_| !is_overtaken))
    }

    /// The open runs that plan those inputs.
    pub(super) fn runs_of_baseline(&self) -> impl Iterator<Item = &LiveRun> + Clone {
        self.open_runs(RunKind::Baseline).chain(self.open_runs(RunKind::Correction))
    }

    /// Leaves an approval that came after `earlier` to the next reconciliation, which fetches and
    /// plans after it.
    pub fn following(mut self, earlier: &Self) -> Self {
        let was_approved =
            |id| earlier.stored.runs.iter().any(|it| (it.id, it.phase) == (id, RunPhase::Approved));
        for run in &mut self.stored.runs {
            if run.phase == RunPhase::Approved && !was_approved(run.id) {
                run.phase = RunPhase::AwaitingApproval;
            }
        }
        self
    }

    /// Newest first.
    pub(super) fn open_runs(&self, kind: RunKind) -> impl Iterator<Item = &LiveRun> + Clone {
        self.stored.runs.iter().filter(move |run| run.is_open && run.kind == kind)
    }

    /// The run that was opened for new inputs before they were planned.
    pub(super) fn opened_run(&self) -> Option<&LiveRun> {
        let is_opened =
            |it: &&LiveRun| (it.kind, it.phase) == (RunKind::NewInputs, RunPhase::Planning);
        self.stored.runs.iter().find(is_opened)
    }

    /// A stack has one at a time.
    pub fn request_run(&self) -> Option<&LiveRun> {
        self.stored.runs.iter().find(|run| run.kind == RunKind::Request)
    }
}
