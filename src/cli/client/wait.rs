//! `--wait`: follows a stack until a reconciliation that began after a request has ended.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::api::Trouble;
use super::output::{or_blank, short_commit};
use super::runs::{commit_id, diagnostics, summary};
use super::{Api, Output};
use crate::api::types::{Run, RunInFull, Stack};
use crate::cli::paint::{BOLD, Line};
use crate::cli::progress::{News, Progress, seconds};
use crate::cli::values::duration;
use crate::lang::Diagnostic;
use crate::store::{RequestKind, RunId, RunStatus, StackStatus, Trigger};

pub const EXIT_STATUSES: &str = "With --wait, the exit status is 0 if it has converged, 1 if the \
    request was not made, 2 if it has\nfailed, 3 if it waits for a person or a guard, and 4 if the \
    time ran out.";

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// How many of the stack's newest runs are watched.
const RUNS: usize = 20;

#[derive(Args)]
pub struct Wait {
    /// Wait for the result, and tell it in the exit status
    #[arg(long)]
    wait: bool,
    /// How long to wait. The daemon goes on regardless
    #[arg(long, value_name = "DURATION", default_value = "1h", requires = "wait")]
    #[arg(value_parser = duration)]
    timeout: Duration,
}

/// Each is its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum WaitResult {
    Converged = 0,
    Failed = 2,
    Held = 3,
    TimedOut = 4,
}

/// Made before the request, so that it can tell what has happened since.
pub struct Watch {
    api: Api,
    name: String,
    began: Instant,
    timeout: Duration,
    /// The number of the request, or of a later one.
    number: Option<i64>,
    /// As it was last read.
    stack: Option<Stack>,
    /// Each run's status, and how many of its operations have been told of.
    runs: BTreeMap<i64, (RunStatus, usize)>,
}

impl Wait {
    pub fn is_wanted(&self) -> bool {
        self.wait
    }

    pub fn watch(&self, api: &Api, stack: &str) -> Result<Watch, Diagnostic> {
        let (began, timeout) = (Instant::now(), self.timeout);
        let mut watch = Watch {
            api: api.until(began.checked_add(timeout)),
            name: stack.to_owned(),
            began,
            timeout,
            number: None,
            stack: None,
            runs: BTreeMap::new(),
        };
        watch.runs = watch.newest_runs()?.iter().map(|run| (run.id.0, (run.status, 0))).collect();
        Ok(watch)
    }
}

impl Watch {
    /// With a `run`, the outcome is that run's and not the whole stack's.
    pub fn finish(mut self, run: Option<RunId>, output: Output) -> Result<ExitCode, Diagnostic> {
        let progress = Progress::start(&format!("Waiting for `{}`", self.name));
        let (mut pause, mut last_trouble) = (FIRST_POLL, None);
        let (outcome, run) = loop {
            match self.poll(run, &progress) {
                Ok(Some(ended)) => break ended,
                Ok(None) => last_trouble = None,
                // The request is stored, so a daemon that restarts will still answer it.
                Err(Trouble { error, is_transient: true, .. }) => {
                    if last_trouble.replace(error.summary.clone()).is_none() {
                        let line = format!("Trying again: {}", error.summary);
                        progress.tell(News::Remark(vec![line.into()]));
                    }
                }
                Err(trouble) => return Err(trouble.into()),
            }
            let left = self.timeout.saturating_sub(self.began.elapsed());
            if left.is_zero() {
                break (WaitResult::TimedOut, None);
            }
            std::thread::sleep(pause.min(left));
            pause = SLOWEST_POLL.min(pause + pause / 8);
        };
        drop(progress);
        let answer = json!({ "outcome": outcome, "stack": self.stack, "run": run });
        output.lines(&answer, self.last_words(outcome, run.as_ref().map(|it| &it.run)))?;
        Ok(ExitCode::from(outcome as u8))
    }

    /// Once the request is answered, gives the outcome, and the run if there is one.
    fn poll(
        &mut self,
        run: Option<RunId>,
        progress: &Progress,
    ) -> Result<Option<(WaitResult, Option<RunInFull>)>, Trouble> {
        let Stack { status, requests, .. } =
            self.stack.insert(self.api.at(&["stacks", &self.name]).get()?);
        let is_answered = requests.answered >= *self.number.get_or_insert(requests.requested);
        let found = requests.status;
        progress.tell(News::Caption(format!("Waiting for `{}`, which is {status}", self.name)));
        // After the stack, so that no run that led to its status is missed.
        for run in self.newest_runs()?.iter().rev() {
            let news = self.news_of(run)?;
            if !news.is_empty() {
                progress.tell(News::Remark(news));
            }
        }
        if !is_answered {
            return Ok(None);
        }
        let full = run.map(|id| self.in_full(id)).transpose()?;
        let run = full.as_ref().map(|it| &it.run);
        // What held it up may have gone since the answer.
        let is_over = run.is_none_or(|run| run.status != RunStatus::Applying);
        let ended = run
            .map(|run| (run.status, run.request.as_ref().map(|it| it.kind), run.reason.is_some()));
        Ok(is_over.then(|| (outcome(found, ended), full)))
    }

    fn in_full(&self, run: RunId) -> Result<RunInFull, Trouble> {
        self.api.at(&["runs", &run.to_string()]).get()
    }

    fn newest_runs(&self) -> Result<Vec<Run>, Trouble> {
        let mut runs: Vec<Run> = self.api.at(&["stacks", &self.name, "runs"]).items(Some(RUNS))?;
        runs.retain(|run| run.trigger != Trigger::Preview);
        Ok(runs)
    }

    fn news_of(&mut self, run: &Run) -> Result<Vec<Line>, Trouble> {
        let (known, mut told) = self.runs.get(&run.id.0).map_or((None, 0), |it| (Some(it.0), it.1));
        let plan = Some(summary(run)).filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
        let heading = |status: RunStatus| {
            Line::from(format!("Run {}: ", run.id))
                .status(&status.to_string())
                .plain(or_blank(plan.as_ref()))
        };
        let (has_moved, is_applying) =
            (known != Some(run.status), run.status == RunStatus::Applying);
        let mut lines = Vec::new();
        if is_applying || (has_moved && run.apply_started_at.is_some()) {
            let operations = self.in_full(run.id)?.operations;
            // Also if it was over between two polls, or its operations would pass for another run's.
            lines
                .extend((known != Some(RunStatus::Applying)).then(|| heading(RunStatus::Applying)));
            let new = operations.iter().skip(std::mem::replace(&mut told, operations.len()));
            lines.extend(new.map(|it| {
                Line::from(format!("  {}: {} ", it.address, it.operation)).status(&it.status)
            }));
        }
        if has_moved && !is_applying {
            lines.push(heading(run.status));
            if run.status == RunStatus::Failed {
                lines.extend(diagnostics(run));
            }
        }
        self.runs.insert(run.id.0, (run.status, told));
        Ok(lines)
    }

    fn last_words(&self, outcome: WaitResult, run: Option<&Run>) -> Vec<Line> {
        let (name, reason) = (&self.name, self.stack.as_ref().and_then(|it| it.reason.as_ref()));
        let at = |commit| match short_commit(commit) {
            commit if commit.is_empty() => ".".to_owned(),
            commit => format!(" at commit {commit}."),
        };
        let explained = |line: Line, reason: Option<&String>| {
            let reason = reason.iter().flat_map(|it| it.lines()).map(|it| format!("  {it}").into());
            Vec::from_iter(std::iter::once(line).chain(reason))
        };
        let Some(Stack { requests: found, .. }) =
            self.stack.as_ref().filter(|_| outcome != WaitResult::TimedOut)
        else {
            let waited = format!("Gave up waiting after {}.", seconds(self.timeout));
            let line =
                Line::styled(BOLD, waited).plain(format!(" The request to `{name}` stands."));
            return explained(line, reason);
        };
        let (mut lines, mut stack_matters) = (Vec::new(), true);
        if let Some(run) = run {
            // The reason of an approved run is still why it had to wait.
            let own = run.reason.as_ref().filter(|_| run.status != RunStatus::Planning);
            let line = Line::from(format!("Run {} of `{name}` is ", run.id));
            lines = explained(line.status(&run.status.to_string()).plain(at(commit_id(run))), own);
            stack_matters =
                reason.is_some() && (own.is_none() || run.status == RunStatus::Superseded);
        }
        if stack_matters {
            let line = Line::from(format!("`{name}` is ")).status(&or_blank(found.status));
            lines.extend(explained(line.plain(at(found.commit.as_deref())), reason));
        }
        if outcome == WaitResult::Held {
            let waiting =
                self.runs.iter().filter(|(_, (status, _))| *status == RunStatus::AwaitingApproval);
            lines.extend(waiting.map(|(id, _)| super::runs::invitation(id).into()));
        }
        lines
    }
}

/// `found` is the status that the reconciliation found. Of a `run` that was waited for, it takes
/// the status, the request, and whether it has a reason.
fn outcome(
    found: Option<StackStatus>,
    run: Option<(RunStatus, Option<RequestKind>, bool)>,
) -> WaitResult {
    use RunStatus::{Applied, Cancelled, Failed, Interrupted, NoChanges, Superseded};
    match (found, run) {
        // Another run may have done its work. None does that of a request.
        (Some(StackStatus::InSync), None | Some((_, None, _))) => WaitResult::Converged,
        (_, Some((Failed | Interrupted | Cancelled, ..))) => WaitResult::Failed,
        // A module may well be impossible to plan once its objects are gone.
        (_, Some((Applied, Some(RequestKind::Destroy), _))) => WaitResult::Converged,
        (Some(StackStatus::Failed), None | Some((Applied | NoChanges | Superseded, ..))) => {
            WaitResult::Failed
        }
        // It has left objects out.
        (_, Some((Applied, _, true))) => WaitResult::Held,
        (_, Some((Applied | NoChanges, ..))) => WaitResult::Converged,
        _ => WaitResult::Held,
    }
}

#[cfg(test)]
mod tests {
    use RunStatus::{Applied, AwaitingApproval, Interrupted, Planned, Planning, Superseded};
    use StackStatus::{Blocked, Drifted, InSync, OutOfSync};
    use WaitResult::{Converged, Failed, Held};

    use super::*;

    #[test]
    fn only_what_was_waited_for_counts_as_converged() {
        let usual = |status| Some((status, None, false));
        let requested = |status| Some((status, Some(RequestKind::Replace), false));
        let cases = [
            (InSync, None, Converged),
            (StackStatus::Failed, None, Failed),
            (Drifted, None, Held),
            (Blocked, None, Held),
            (InSync, usual(Interrupted), Converged),
            (StackStatus::AwaitingApproval, usual(Superseded), Held),
            (OutOfSync, usual(Planning), Held),
            (StackStatus::Failed, usual(Applied), Failed),
            (Blocked, Some((Applied, None, true)), Held),
            (Blocked, usual(Applied), Converged),
            (OutOfSync, requested(Applied), Converged),
            (StackStatus::Failed, requested(Applied), Failed),
            (StackStatus::Failed, Some((Applied, Some(RequestKind::Destroy), false)), Converged),
            (InSync, requested(RunStatus::Failed), Failed),
            (InSync, requested(Interrupted), Failed),
            (InSync, requested(Planned), Held),
            (StackStatus::Failed, requested(AwaitingApproval), Held),
        ];
        for (found, run, expected) in cases {
            assert_eq!(outcome(Some(found), run), expected, "{found} with {run:?}");
        }
    }

    #[test]
    fn json_has_the_documented_words() {
        let all = [Converged, Failed, Held, WaitResult::TimedOut];
        assert_eq!(json!(all), json!(["converged", "failed", "held", "timed_out"]));
    }
}
