//! A preview's result as Markdown. Text from a commit, a resource or an error goes only through [`fenced`].

use serde::{Deserialize, Serialize};

use crate::engine::plan::Summary;
use crate::report::printable;
use crate::source::git::Commit;
use crate::source::hosts::Verdict;
use crate::store::{PreviewLease, RunId};

/// For all plans and errors together. With the rest, that stays under GitHub's 65,536 characters.
const MAX_TEXT_BYTES: usize = 45_000;
const MAX_SUBJECT_BYTES: usize = 300;
const MAX_SECTIONS: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub commit: String,
    pub verdict: Verdict,
    /// Holds nothing but counts.
    pub description: String,
    pub comment: String,
    /// Not worth a comment, unless there is an earlier one to correct.
    pub is_quiet: bool,
    /// Set if the preview is of just one stack.
    pub run: Option<RunId>,
}

pub struct Section {
    /// Has only letters, digits, `-`, `_` and `.`.
    pub stack: String,
    pub outcome: PreviewStatus,
    pub text: String,
    pub run: Option<RunId>,
}

pub enum PreviewStatus {
    Failed,
    Changes(Summary),
    Vanishes,
    Same,
}

/// How each comment starts.
pub fn marker(repository: &str) -> String {
    format!("<!-- aplomb preview of {repository} -->")
}

impl Report {
    pub fn of_failure(lease: &PreviewLease, commit: &str, cause: &str) -> Self {
        let body = fenced(cause, MAX_TEXT_BYTES);
        Self::new(lease, commit, Verdict::Failure, "Nothing could be planned".into(), &body)
    }

    pub fn of_stacks(lease: &PreviewLease, commit: &Commit, sections: Vec<Section>) -> Self {
        let count =
            |is: fn(&PreviewStatus) -> bool| sections.iter().filter(|it| is(&it.outcome)).count();
        let failed = count(|outcome| matches!(outcome, PreviewStatus::Failed));
        let same = count(|outcome| matches!(outcome, PreviewStatus::Same));
        let description = match sections.len() {
            0 => "No stack is touched".to_owned(),
            all => format!(
                "Stacks: {} changed, {same} unchanged, {failed} failed",
                all - same - failed
            ),
        };
        let verdict = if failed > 0 { Verdict::Failure } else { Verdict::Success };
        let is_quiet = sections.is_empty();
        let run = if let [only] = &*sections { only.run } else { None };
        let body = fenced(&commit.subject, MAX_SUBJECT_BYTES) + &listing(sections);
        Self { is_quiet, run, ..Self::new(lease, &commit.id, verdict, description, &body) }
    }

    fn new(
        lease: &PreviewLease,
        commit: &str,
        verdict: Verdict,
        description: String,
        body: &str,
    ) -> Self {
        let marker = marker(&lease.repository);
        let comment = format!("{marker}\n\n### Preview of `{commit}`\n\n{description}.\n{body}");
        Self {
            commit: commit.to_owned(),
            verdict,
            description,
            comment,
            is_quiet: false,
            run: None,
        }
    }
}

fn listing(mut sections: Vec<Section>) -> String {
    sections.sort_by_key(|section| match section.outcome {
        PreviewStatus::Failed => 0,
        PreviewStatus::Changes(_) | PreviewStatus::Vanishes => 1,
        PreviewStatus::Same => 2,
    });
    let left_out = sections.len().saturating_sub(MAX_SECTIONS);
    sections.truncate(MAX_SECTIONS);
    let share = MAX_TEXT_BYTES / sections.iter().filter(|it| !it.text.is_empty()).count().max(1);
    let mut listing = String::new();
    for Section { stack, outcome, text, run } in sections {
        let outcome = match outcome {
            PreviewStatus::Failed => "failed".to_owned(),
            PreviewStatus::Changes(summary) => summary.to_string(),
            PreviewStatus::Vanishes => "leaves the repository; nothing is destroyed".to_owned(),
            PreviewStatus::Same => "no changes".to_owned(),
        };
        let run = run.map(|run| format!(" (run {run})")).unwrap_or_default();
        listing += &format!("\n#### `{stack}`: {outcome}{run}\n{}", fenced(&text, share));
    }
    if left_out > 0 {
        listing += &format!("\n{left_out} more stacks are left out.\n");
    }
    listing
}

/// Each line is indented by four spaces, so that none can close the fence. A longer fence would not
/// do: GitLab looks for quick actions without parsing Markdown, at the start of a line.
fn fenced(text: &str, most_bytes: usize) -> String {
    if text.is_empty() {
        return String::new();
    }
    let lines: String = text.lines().map(|line| format!("    {}\n", printable(line))).collect();
    let kept = &lines[..lines.floor_char_boundary(most_bytes)];
    let remark = if kept.len() < lines.len() { "\nThe rest is left out.\n" } else { "" };
    format!("\n```text\n{}\n```\n{remark}", kept.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_of_a_text_starts_where_it_could_mean_something() {
        let text = "```\n/merge\r/close\r\n>>>\n\u{1b}[0m@all é";
        for limit in 0..80 {
            let fenced = fenced(text, limit);
            let inside =
                fenced.strip_prefix("\n```text\n").unwrap().rsplit_once("\n```\n").unwrap().0;
            assert!(inside.lines().all(|line| line.starts_with("    ")), "{fenced}");
            assert!(!inside.contains(['\r', '\u{1b}']), "{fenced}");
        }
        assert!(fenced(text, 80).contains("\n    /merge\\r/close\n"));
    }

    #[test]
    fn a_listing_fits_a_comment_and_puts_failures_first() {
        for count in [1, 50, 500] {
            let section = |index| Section {
                stack: format!("{index:0100}"),
                outcome: if index == count {
                    PreviewStatus::Failed
                } else {
                    PreviewStatus::Vanishes
                },
                text: "é\n".repeat(10_000),
                run: Some(RunId(i64::MAX)),
            };
            let listing = listing((1..=count).map(section).collect());
            assert!((40_000..64_000).contains(&listing.len()), "{}", listing.len());
            assert!(listing.lines().nth(1).unwrap().contains("failed"));
            assert_eq!(listing.ends_with("450 more stacks are left out.\n"), count == 500);
        }
    }
}
