//! A stack's `approvals` and `approvers`: whose word lets a plan through.

use super::Principal;
use super::entry::{Entry, Section, set};
use super::error::Problem;

const MAX_APPROVALS: usize = 10;
pub(super) const PERSON_WITHOUT_AT: &str = "is not the name of a person, which has an `@`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalRule {
    pub needed: usize,
    /// Empty if the role is enough.
    pub approvers: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Ineligible {
    #[error("is not among the stack's `approvers`: {}", .0.join(", "))]
    NotNamed(Vec<String>),
    #[error("asked for this run, so others must approve it")]
    Requester,
}

impl Default for ApprovalRule {
    fn default() -> Self {
        Self { needed: 1, approvers: Vec::new() }
    }
}

impl ApprovalRule {
    pub(super) fn overlay(&mut self, section: &Section<'_>) -> Result<(), Problem> {
        let count = |entry: &Entry<'_>| {
            let count = usize::try_from(entry.integer()?).ok();
            let count = count.filter(|it| (1..=MAX_APPROVALS).contains(it));
            count.ok_or_else(|| entry.problem(format!("must be between 1 and {MAX_APPROVALS}")))
        };
        let names = |list: &Entry<'_>| list.each(approver);
        set(&mut self.needed, section.read("approvals", count)?);
        set(&mut self.approvers, section.read("approvers", names)?);
        Ok(())
    }

    /// Whether too few are named. A name that may be a group's stands for any number.
    pub(super) fn is_unreachable(&self) -> bool {
        let is_one = |it: &String| {
            it.starts_with("token:") || (it.contains('@') && !it.starts_with("group:"))
        };
        (1..self.needed).contains(&self.approvers.len()) && self.approvers.iter().all(is_one)
    }

    /// Whether an operator's own word is not enough.
    pub fn is_strict(&self) -> bool {
        *self != Self::default()
    }

    /// `requester` has asked for the run to replace or destroy.
    pub fn admit(&self, who: &Principal, requester: Option<&Principal>) -> Result<(), Ineligible> {
        if self.is_strict() && requester.is_some_and(|it| it.is(who)) {
            Err(Ineligible::Requester)
        } else if self.approvers.is_empty() || self.approvers.iter().any(|it| who.is_named_by(it)) {
            Ok(())
        } else {
            Err(Ineligible::NotNamed(self.approvers.clone()))
        }
    }

    /// For each of `given`, whether it counts.
    pub fn count(&self, given: &[&Principal], requester: Option<&Principal>) -> Vec<bool> {
        let mut counted = Vec::<&Principal>::new();
        let counts = |&who| {
            let counts = self.admit(who, requester).is_ok() && !counted.iter().any(|it| it.is(who));
            counted.extend(counts.then_some(who));
            counts
        };
        given.iter().map(counts).collect()
    }

    /// The `approvers`, less the people and tokens among `spent`.
    pub fn left(&self, spent: &[&Principal]) -> Vec<String> {
        let is_left = |entry: &&String| !spent.iter().any(|it| it.is_called(entry));
        self.approvers.iter().filter(is_left).cloned().collect()
    }
}

fn approver(entry: &Entry<'_>) -> Result<String, Problem> {
    let text = entry.non_empty_string()?;
    let mistake = match text.split_once(':') {
        Some(("group" | "person" | "token", "")) => "needs a name after the colon",
        Some(("person", name)) if !name.contains('@') => PERSON_WITHOUT_AT,
        Some(("token", name)) if name.contains(['@', ' ']) => "is not the name of a token",
        None | Some(("group" | "person" | "token", _)) => return Ok(text.into()),
        Some(_) => "must start with `group:`, `person:` or `token:`, since it has a colon",
    };
    Err(entry.problem(mistake))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ada@x#1` is a person with that id, who is in the group `leads`.
    fn principal(text: &str) -> Principal {
        text.split_once('#').map_or(Principal::token(text), |(name, id)| Principal {
            name: name.into(),
            person_id: id.parse().ok(),
            groups: vec!["leads".into()],
        })
    }

    #[test]
    fn each_principal_counts_once_and_only_if_the_rule_admits_it() {
        let cases = [
            (1, "", "ada@x#1", "ada@x#1", 1),
            (2, "", "ada@x#1", "ada@x#1 bo@x#2", 1),
            (2, "", "old@x#1", "new@x#1 bo@x#2", 1),
            (2, "", "", "ada@x#1 ada@x#1 renamed@x#1 ada@x#3", 1),
            (2, "", "", "ci deploy admin", 3),
            (1, "leads", "ada@x#1", "ada@x#1 ci admin", 0),
            (2, "leads ci", "", "ada@x#1 ci other", 2),
            (2, "group:leads", "", "leads ada@x#1", 1),
            (2, "token:leads", "", "leads ada@x#1", 1),
            (2, "Ada@X person:bo@x", "", "ada@x#1 bo@x#2 cy@x#3", 2),
        ];
        for (needed, approvers, requester, given, expected) in cases {
            let approvers = approvers.split_whitespace().map(Into::into).collect();
            let (rule, all) = (
                ApprovalRule { needed, approvers },
                Vec::from_iter(given.split(' ').map(principal)),
            );
            let requester = Some(requester).filter(|it| !it.is_empty()).map(principal);
            let counted = rule.count(&Vec::from_iter(&all), requester.as_ref());
            assert_eq!(counted.iter().filter(|it| **it).count(), expected, "{rule:?} {given}");
        }
    }
}
