//! `--wait`: follows a stack until a reconciliation that began after a request has ended.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::api::Trouble;
use super::output::{each, short_commit, text};
use super::runs::{diagnostics, summary};
use super::{Api, Output};
use crate::cli::paint::{BOLD, Line};
use crate::cli::progress::{News, Progress, seconds};
use crate::cli::values::duration;
use crate::lang::Diagnostic;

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
    HeldCreate = 3,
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
    stack: Json,
    /// Each run's status, and how many of its operations have been told of.
    runs: HashMap<i64, (String, usize)>,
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
            stack: Json::Null,
            runs: HashMap::new(),
        };
        let known = |run: &Json| Some((run["id"].as_i64()?, (text(&run["status"]), 0)));
        watch.runs = watch.newest_runs()?.iter().filter_map(known).collect();
        Ok(watch)
    }
}

impl Watch {
    /// With a `run`, the outcome is that run's and not the whole stack's.
    pub fn finish(mut self, run: Option<u64>, output: Output) -> Result<ExitCode, Diagnostic> {
        let progress = Progress::start(&format!("Waiting for `{}`", self.name));
        let (mut pause, mut last_trouble) = (FIRST_POLL, None);
        let (outcome, run) = loop {
            match self.poll(run, &progress) {
                Ok(Some(run)) => break (outcome(&self.stack["requests"]["status"], &run), run),
                Ok(None) => last_trouble = None,
                // The request is stored, so a daemon that restarts will still answer it.
                Err(Trouble { error, is_transient: true }) => {
                    if last_trouble.replace(error.summary.clone()).is_none() {
                        let line = format!("Trying again: {}", error.summary);
                        progress.tell(News::Remark(vec![line.into()]));
                    }
                }
                Err(trouble) => return Err(trouble.into()),
            }
            let left = self.timeout.saturating_sub(self.began.elapsed());
            if left.is_zero() {
                break (WaitResult::TimedOut, Json::Null);
            }
            std::thread::sleep(pause.min(left));
            pause = SLOWEST_POLL.min(pause + pause / 8);
        };
        drop(progress);
        let answer = json!({ "outcome": outcome, "stack": self.stack, "run": run });
        output.lines(&answer, self.last_words(outcome, &run))?;
        Ok(ExitCode::from(outcome as u8))
    }

    /// Once the request is answered, gives the run, or null if there is none.
    fn poll(&mut self, run: Option<u64>, progress: &Progress) -> Result<Option<Json>, Trouble> {
        let call = self.api.at(&["stacks", &self.name]);
        self.stack = call.clone().get()?;
        let count = |name| self.stack["requests"][name].as_i64().ok_or_else(|| call.foreign());
        let is_answered = count("answered")? >= *self.number.get_or_insert(count("requested")?);
        let status = text(&self.stack["status"]);
        progress.tell(News::Caption(format!("Waiting for `{}`, which is {status}", self.name)));
        // After the stack, so that no run that led to its status is missed.
        for run in self.newest_runs()?.iter().rev() {
            let news = self.news_of(run)?;
            if !news.is_empty() {
                progress.tell(News::Remark(news));
            }
        }
        Ok(match run {
            _ if !is_answered => None,
            // What held it up may have gone since the answer.
            Some(run) => Some(self.api.at(&["runs", &run.to_string()]).get()?)
                .filter(|run| run["status"] != "applying"),
            None => Some(Json::Null),
        })
    }

    fn newest_runs(&self) -> Result<Vec<Json>, Trouble> {
        let mut runs = self.api.at(&["stacks", &self.name, "runs"]).items(Some(RUNS))?;
        runs.retain(|run| run["trigger"] != "preview");
        Ok(runs)
    }

    fn news_of(&mut self, run: &Json) -> Result<Vec<Line>, Trouble> {
        let (id, status) = (run["id"].as_i64().unwrap_or_default(), text(&run["status"]));
        let (known, told) = self.runs.entry(id).or_default();
        let plan = Some(summary(run)).filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
        let heading = |status: &str| {
            Line::from(format!("Run {id}: ")).status(status).plain(plan.clone().unwrap_or_default())
        };
        let (has_moved, is_applying) = (*known != status, status == "applying");
        let mut lines = Vec::new();
        if is_applying || (has_moved && run["apply_started_at"].is_string()) {
            let full = self.api.at(&["runs", &id.to_string()]).get()?;
            let operations = each(&full["operations"], |it| {
                let [address, operation] = [&it["address"], &it["operation"]].map(text);
                Line::from(format!("  {address}: {operation} ")).status(&text(&it["status"]))
            });
            // Also if it was over between two polls, or its operations would pass for another run's.
            lines.extend((known != "applying").then(|| heading("applying")));
            let old = std::mem::replace(told, operations.len());
            lines.extend(operations.into_iter().skip(old));
        }
        if has_moved && !is_applying {
            lines.push(heading(&status));
            if status == "failed" {
                lines.extend(diagnostics(run));
            }
        }
        *known = status;
        Ok(lines)
    }

    fn last_words(&self, outcome: WaitResult, run: &Json) -> Vec<Line> {
        let (name, found) = (&self.name, &self.stack["requests"]);
        let at = |commit| match short_commit(commit) {
            commit if commit.is_empty() => ".".to_owned(),
            commit => format!(" at commit {commit}."),
        };
        let explained = |line: Line, reason: &Json| {
            let reason = Vec::from_iter(text(reason).lines().map(|it| format!("  {it}").into()));
            [vec![line], reason].concat()
        };
        if outcome == WaitResult::TimedOut {
            let waited = format!("Gave up waiting after {}.", seconds(self.timeout));
            let line =
                Line::styled(BOLD, waited).plain(format!(" The request to `{name}` stands."));
            return explained(line, &self.stack["reason"]);
        }
        let mut lines = Vec::new();
        // The reason of an approved run is still why it had to wait.
        let is_explained = run["reason"].is_string() && run["status"] != "planning";
        if !run.is_null() {
            let line = Line::from(format!("Run {} of `{name}` is ", run["id"]));
            let line = line.status(&text(&run["status"])).plain(at(&run["commit"]["id"]));
            lines = explained(line, if is_explained { &run["reason"] } else { &Json::Null });
        }
        let stack_matters = !is_explained || run["status"] == "superseded";
        if run.is_null() || (stack_matters && self.stack["reason"].is_string()) {
            let line = Line::from(format!("`{name}` is ")).status(&text(&found["status"]));
            lines.extend(explained(line.plain(at(&found["commit"])), &self.stack["reason"]));
        }
        if outcome == WaitResult::HeldCreate {
            let waiting = self.runs.iter().filter(|(_, (status, _))| status == "awaiting_approval");
            let mut waiting: Vec<_> = waiting.map(|(id, _)| id).collect();
            waiting.sort();
            lines.extend(waiting.into_iter().map(|id| super::runs::invitation(id).into()));
        }
        lines
    }
}

/// `found` is the status that the reconciliation found. `run` is null unless one was waited for.
fn outcome(found: &Json, run: &Json) -> WaitResult {
    match (found.as_str(), run["status"].as_str()) {
        // Another run may have done its work. None does that of a request.
        (Some("in_sync"), _) if run["request"].is_null() => WaitResult::Converged,
        (_, Some("failed" | "interrupted" | "cancelled")) => WaitResult::Failed,
        // A module may well be impossible to plan once its objects are gone.
        (_, Some("applied")) if run["request"]["kind"] == "destroy" => WaitResult::Converged,
        (Some("failed"), None | Some("applied" | "no_changes" | "superseded")) => {
            WaitResult::Failed
        }
        // It has left out objects that are held.
        (_, Some("applied")) if run["reason"].is_string() => WaitResult::HeldCreate,
        (_, Some("applied" | "no_changes")) => WaitResult::Converged,
        _ => WaitResult::HeldCreate,
    }
}

#[cfg(test)]
mod tests {
    use WaitResult::{Converged, Failed, HeldCreate};

    use super::*;

    #[test]
    fn only_what_was_waited_for_counts_as_converged() {
        let usual = |status| json!({ "status": status, "request": null });
        let requested = |status| json!({ "status": status, "request": {} });
        let cases = [
            ("in_sync", Json::Null, Converged),
            ("failed", Json::Null, Failed),
            ("drifted", Json::Null, HeldCreate),
            ("blocked", Json::Null, HeldCreate),
            ("in_sync", usual("interrupted"), Converged),
            ("awaiting_approval", usual("superseded"), HeldCreate),
            ("out_of_sync", usual("planning"), HeldCreate),
            ("failed", usual("applied"), Failed),
            ("blocked", json!({ "status": "applied", "reason": "some was left out" }), HeldCreate),
            ("blocked", usual("applied"), Converged),
            ("out_of_sync", requested("applied"), Converged),
            ("failed", requested("applied"), Failed),
            ("failed", json!({ "status": "applied", "request": { "kind": "destroy" } }), Converged),
            ("in_sync", requested("failed"), Failed),
            ("in_sync", requested("interrupted"), Failed),
            ("in_sync", requested("planned"), HeldCreate),
            ("failed", requested("awaiting_approval"), HeldCreate),
        ];
        for (found, run, expected) in cases {
            assert_eq!(outcome(&json!(found), &run), expected, "{found} with {run}");
        }
    }
}
