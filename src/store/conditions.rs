//! What keeps a stack from being in sync, and the status and the reason that follow from that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, CauseCode, StackStatus, Time};

/// One thing that keeps a stack from being in sync. Stored data has this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: ConditionType,
    pub code: CauseCode,
    pub message: String,
    /// Since when checks have found it without a break.
    pub since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConditionType {
    Paused,
    Failed,
    AwaitingApproval,
    Blocked,
    Drifted,
    OutOfSync,
    Pending,
}

/// What a stack's holder has yet to finish.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Pending,
    Applying,
    Done,
}

impl Condition {
    pub fn new(kind: ConditionType, cause: &Cause) -> Self {
        Self { kind, code: cause.into(), message: cause.to_string(), since: None }
    }
}

pub fn derive_status(progress: Progress, conditions: &[Condition]) -> StackStatus {
    let has_code = |code| conditions.iter().any(|it| it.code == code);
    // The apply that cut a create short has failed, but only resolving that create helps.
    let is_outranked = |it: &Condition| {
        it.code == CauseCode::ApplyFailed && has_code(CauseCode::CreateInterrupted)
    };
    let has = |kind| conditions.iter().any(|it| it.kind == kind && !is_outranked(it));
    let by_precedence = [
        (has_code(CauseCode::Locked) || has_code(CauseCode::Vanished), StackStatus::Blocked),
        (progress == Progress::Applying, StackStatus::Applying),
        (has(ConditionType::Paused), StackStatus::Paused),
        (progress == Progress::Pending, StackStatus::Pending),
        (has(ConditionType::Failed), StackStatus::Failed),
        (has(ConditionType::AwaitingApproval), StackStatus::AwaitingApproval),
        (has(ConditionType::Blocked), StackStatus::Blocked),
        (has(ConditionType::Drifted), StackStatus::Drifted),
        (has(ConditionType::OutOfSync), StackStatus::OutOfSync),
        (has(ConditionType::Pending), StackStatus::Pending),
    ];
    let first = by_precedence.into_iter().find(|(holds, _)| *holds);
    first.map_or(StackStatus::InSync, |(_, status)| status)
}

pub fn derive_reason(conditions: &[Condition]) -> Option<String> {
    super::cause::join_messages(conditions.iter().map(|it| it.message.as_str()))
}

/// Dates `found` from `earlier` where that has the same condition, and from `now` elsewhere.
pub(super) fn dated(found: &[Condition], earlier: &[Condition], now: Time) -> Vec<Condition> {
    let date = |new: &Condition| {
        let same = earlier.iter().find(|old| (old.kind, old.code) == (new.kind, new.code));
        Condition { since: same.and_then(|old| old.since).or(Some(now)), ..new.clone() }
    };
    found.iter().map(date).collect()
}

/// What the column `stacks.reason` holds.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum StoredReason {
    Conditions(Vec<Condition>),
    /// Format 1 has only this.
    Sentence(Option<String>),
}

impl Default for StoredReason {
    fn default() -> Self {
        Self::Sentence(None)
    }
}

impl StoredReason {
    /// `status` is the column that was written with it.
    pub fn with_status(self, status: StackStatus) -> (Progress, Vec<Condition>) {
        let kind = match status {
            StackStatus::Pending => return (Progress::Pending, Vec::new()),
            StackStatus::Applying => return (Progress::Applying, Vec::new()),
            StackStatus::InSync => return (Progress::Done, Vec::new()),
            StackStatus::Paused => ConditionType::Paused,
            StackStatus::Failed => ConditionType::Failed,
            StackStatus::AwaitingApproval => ConditionType::AwaitingApproval,
            StackStatus::Blocked => ConditionType::Blocked,
            StackStatus::Drifted => ConditionType::Drifted,
            StackStatus::OutOfSync => ConditionType::OutOfSync,
        };
        let conditions = match self {
            Self::Conditions(conditions) => conditions,
            Self::Sentence(text) => {
                vec![Condition::new(kind, &Cause::Unknown(text.unwrap_or_default()))]
            }
        };
        (Progress::Done, conditions)
    }
}

#[cfg(test)]
mod tests {
    use ConditionType::{AwaitingApproval, Blocked, Drifted, Failed, OutOfSync, Paused};
    use Progress::{Applying, Done, Pending};
    use jiff::Timestamp;

    use super::*;

    fn saying(kind: ConditionType, message: &str) -> Condition {
        Condition::new(kind, &Cause::Unknown(message.into()))
    }

    #[test]
    fn the_status_is_that_of_the_most_urgent_condition() {
        let any = |kind| saying(kind, "");
        let vanished = Condition::new(Blocked, &Cause::Vanished(String::new()));
        let uncertain = Condition::new(Blocked, &Cause::CreateInterrupted(String::new()));
        let apply_failed = Condition::new(Failed, &Cause::ApplyFailed(String::new()));
        let plan_failed = Condition::new(Failed, &Cause::PlanFailed(String::new()));
        let cases = [
            (Done, vec![], "in_sync"),
            (Pending, vec![], "pending"),
            (Done, vec![any(ConditionType::Pending)], "pending"),
            (Done, vec![any(OutOfSync), any(ConditionType::Pending)], "out_of_sync"),
            (Done, vec![any(OutOfSync), any(Drifted)], "drifted"),
            (Done, vec![any(Blocked), any(Drifted)], "blocked"),
            (Done, vec![any(Blocked), any(AwaitingApproval)], "awaiting_approval"),
            (Done, vec![any(AwaitingApproval), apply_failed.clone()], "failed"),
            (Done, vec![uncertain.clone(), apply_failed], "blocked"),
            (Done, vec![uncertain, plan_failed], "failed"),
            (Done, vec![any(Paused), any(Failed)], "paused"),
            (Pending, vec![any(Paused)], "paused"),
            (Applying, vec![any(Paused)], "applying"),
            (Applying, vec![any(Paused), vanished], "blocked"),
        ];
        for (progress, conditions, expected) in cases {
            let status = derive_status(progress, &conditions).to_string();
            assert_eq!(status, expected, "{progress:?} with {conditions:?}");
        }
    }

    #[test]
    fn a_reason_says_each_thing_once() {
        let cases: [(&[&str], _); 4] = [
            (&[], None),
            (&["paused", "why", "paused"], Some("paused; why")),
            (&["Do this.", "why"], Some("Do this.\nwhy")),
            (&["two\nlines", "why"], Some("two\nlines\nwhy")),
        ];
        for (messages, expected) in cases {
            let conditions = Vec::from_iter(messages.iter().map(|it| saying(Failed, it)));
            assert_eq!(derive_reason(&conditions).as_deref(), expected);
        }
    }

    #[test]
    fn a_condition_keeps_its_date_while_only_its_message_changes() {
        let [first, second] = [1, 2].map(|it| Time(Timestamp::from_second(it).unwrap()));
        let earlier = dated(&[saying(Failed, "old")], &[], first);
        let later = dated(&[saying(Failed, "new"), saying(Drifted, "old")], &earlier, second);
        assert_eq!(Vec::from_iter(later.iter().map(|it| it.since)), [Some(first), Some(second)]);
    }
}
