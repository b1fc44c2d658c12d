//! What a delivery says, in terms that all hosts share.

use serde_json::Value as Json;

use super::{Delivery, Host};
use crate::git::{is_commit_id, is_ref_name};

#[derive(Debug, PartialEq)]
pub enum Event {
    /// Its payload is not read: a fetch says what was pushed.
    Push,
    PullRequest(PullRequest),
    Other,
}

#[derive(Debug, PartialEq)]
pub struct PullRequest {
    /// The path of the repository that it asks to change, such as `ops/infra`.
    pub project: String,
    pub number: i64,
    pub action: Action,
    pub base: String,
    pub default_branch: String,
    /// `None` unless it comes from a branch of that same repository.
    pub own_branch: Option<String>,
    pub commit: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// It was opened, or has another commit or base.
    Changed,
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("the body is not JSON; set the webhook's content type to application/json")]
    NotJson,
    #[error("the event has no valid `{0}`")]
    Field(&'static str),
}

/// Where a payload has each fact, as JSON pointers.
struct Shape {
    action: &'static str,
    state: &'static str,
    project: &'static str,
    default_branch: &'static str,
    number: &'static str,
    base: &'static str,
    base_repository: &'static str,
    head: &'static str,
    head_repository: &'static str,
    commit: &'static str,
    /// An edit has one of these if it changes what would be merged.
    moves: [&'static str; 2],
}

const PULL_REQUEST: Shape = Shape {
    action: "/action",
    state: "/pull_request/state",
    project: "/repository/full_name",
    default_branch: "/repository/default_branch",
    number: "/pull_request/number",
    base: "/pull_request/base/ref",
    base_repository: "/pull_request/base/repo/id",
    head: "/pull_request/head/ref",
    head_repository: "/pull_request/head/repo/id",
    commit: "/pull_request/head/sha",
    moves: ["/changes/base", "/changes/ref"],
};

const MERGE_REQUEST: Shape = Shape {
    action: "/object_attributes/action",
    state: "/object_attributes/state",
    project: "/project/path_with_namespace",
    default_branch: "/project/default_branch",
    number: "/object_attributes/iid",
    base: "/object_attributes/target_branch",
    base_repository: "/object_attributes/target_project_id",
    head: "/object_attributes/source_branch",
    head_repository: "/object_attributes/source_project_id",
    commit: "/object_attributes/last_commit/id",
    moves: ["/object_attributes/oldrev", "/changes/target_branch"],
};

impl Delivery<'_> {
    pub fn event(&self) -> Result<Event, EventError> {
        let payload = || serde_json::from_slice(self.body).map_err(|_| EventError::NotJson);
        let shape = match (self.host, self.name) {
            (Host::GitHub, b"merge_group") => return merge_group(&payload()?),
            (_, b"push" | b"Push Hook" | b"Tag Push Hook") => return Ok(Event::Push),
            (Host::GitLab, b"Merge Request Hook") => MERGE_REQUEST,
            (Host::GitHub | Host::Gitea | Host::Forgejo, b"pull_request") => PULL_REQUEST,
            _ => return Ok(Event::Other),
        };
        shape.read(&payload()?)
    }
}

/// GitHub's merge queue wants a status on a branch of its own, `gh-readonly-queue/BASE/pr-NUMBER-HASH`.
/// That counts as one more change to the pull request.
fn merge_group(payload: &Json) -> Result<Event, EventError> {
    if payload["action"] != "checks_requested" {
        return Ok(Event::Other);
    }
    let text = |place, is_valid: fn(&str) -> bool| {
        let text = payload
            .pointer(place)
            .and_then(Json::as_str)
            .map(|it| it.trim_start_matches("refs/heads/"));
        text.filter(|it| is_valid(it)).map(str::to_owned).ok_or(EventError::Field(place))
    };
    let branch = text("/merge_group/head_ref", is_ref_name)?;
    let number =
        branch.rsplit_once("/pr-").and_then(|(_, rest)| rest.split('-').next()?.parse().ok());
    Ok(Event::PullRequest(PullRequest {
        project: text(PULL_REQUEST.project, |path| !path.is_empty())?,
        number: number.ok_or(EventError::Field("/merge_group/head_ref"))?,
        action: Action::Changed,
        base: text("/merge_group/base_ref", is_ref_name)?,
        default_branch: text(PULL_REQUEST.default_branch, is_ref_name)?,
        own_branch: Some(branch),
        commit: text("/merge_group/head_sha", is_commit_id)?,
    }))
}

impl Shape {
    fn read(&self, payload: &Json) -> Result<Event, EventError> {
        let at = |place| payload.pointer(place).unwrap_or(&Json::Null);
        let text = |place, is_valid: fn(&str) -> bool| {
            let text = at(place).as_str().filter(|text| is_valid(text));
            text.map(str::to_owned).ok_or(EventError::Field(place))
        };
        let id = |place| at(place).as_i64().filter(|id| *id > 0).ok_or(EventError::Field(place));

        let is_open = matches!(at(self.state).as_str(), Some("open" | "opened"));
        let has_moved = self.moves.iter().any(|place| !at(place).is_null());
        let action = match at(self.action).as_str().unwrap_or_default() {
            "closed" | "close" | "merge" => Action::Closed,
            _ if !is_open => return Ok(Event::Other),
            "opened" | "open" | "reopened" | "reopen" | "synchronize" | "synchronized" => {
                Action::Changed
            }
            "edited" | "update" if has_moved => Action::Changed,
            _ => return Ok(Event::Other),
        };
        // A deleted fork has no id. Gitea lets any reader push a request without a fork, and then
        // gives `refs/pull/…` in place of a branch.
        let is_own = id(self.head_repository).ok() == Some(id(self.base_repository)?);
        let branch = is_own.then(|| text(self.head, is_ref_name)).transpose()?;
        Ok(Event::PullRequest(PullRequest {
            project: text(self.project, |path| !path.is_empty())?,
            number: id(self.number)?,
            action,
            base: text(self.base, is_ref_name)?,
            default_branch: text(self.default_branch, is_ref_name)?,
            own_branch: branch.filter(|branch| !branch.starts_with("refs/")),
            commit: text(self.commit, is_commit_id)?,
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_change_from_a_branch_of_the_same_repository_names_a_branch() {
        let commit = "a".repeat(40);
        let pull = json!({
            "action": "opened", "changes": null,
            "repository": {"full_name": "ops/infra", "default_branch": "main"},
            "pull_request": {
                "number": 7, "state": "open", "base": {"ref": "main", "repo": {"id": 1}},
                "head": {"ref": "topic", "sha": commit, "repo": {"id": 1}},
            },
        });
        let merge = json!({
            "project": {"path_with_namespace": "ops/infra", "default_branch": "main"},
            "object_attributes": {
                "action": "update", "state": "opened", "oldrev": commit, "iid": 7,
                "target_branch": "main", "target_project_id": 1, "last_commit": {"id": commit},
                "source_branch": "topic", "source_project_id": 1,
            },
        });
        let (own, foreign) = (r#"Changed Some("topic")"#, "Changed None");
        let cases = [
            ("/action", json!("synchronize"), own),
            ("/action", json!("synchronized"), own),
            ("/action", json!("closed"), r#"Closed Some("topic")"#),
            ("/action", json!("edited"), "other"),
            ("/action", json!("labeled"), "other"),
            ("/pull_request/state", json!("closed"), "other"),
            ("/pull_request/head/repo/id", json!(2), foreign),
            ("/pull_request/head/repo", Json::Null, foreign),
            ("/pull_request/head/ref", json!("refs/pull/7/head"), foreign),
            ("/pull_request/head/ref", json!("a\0"), "no valid `/pull_request/head/ref`"),
            ("/pull_request/head/sha", json!("../x"), "no valid `/pull_request/head/sha`"),
            ("/pull_request/base/repo", Json::Null, "no valid `/pull_request/base/repo/id`"),
            ("/object_attributes/action", json!("update"), own),
            ("/object_attributes/action", json!("merge"), r#"Closed Some("topic")"#),
            ("/object_attributes/oldrev", Json::Null, "other"),
            ("/object_attributes/source_project_id", json!(2), foreign),
            ("/object_attributes/source_project_id", Json::Null, foreign),
        ];
        for (place, value, expected) in cases {
            let (shape, mut payload) = match place.starts_with("/object") {
                true => (MERGE_REQUEST, merge.clone()),
                false => (PULL_REQUEST, pull.clone()),
            };
            *payload.pointer_mut(place).unwrap() = value;
            let found = match shape.read(&payload) {
                Ok(Event::PullRequest(it)) => format!("{:?} {:?}", it.action, it.own_branch),
                Ok(_) => "other".to_owned(),
                Err(error) => error.to_string(),
            };
            assert!(found.ends_with(expected), "{place}: {found}");
        }
    }
}
