//! Pushes a proven commit as a branch, and opens its pull request.

use super::{Draft, Proposal, ProposalError};
use crate::report::printable;
use crate::source::git::{Commit, Target};

/// Hosts refuse longer ones.
const MAX_TITLE_LENGTH: usize = 200;
const MAX_OBJECTS: usize = 100;

pub struct Description {
    /// It starts the name of the branch.
    pub verb: &'static str,
    pub summary: &'static str,
    /// Others' text, one line for each.
    pub objects: Vec<String>,
}

impl Draft {
    /// Gives the branch, and the number and page of its pull request. Blocks.
    pub(super) fn publish(
        &self,
        commit: &Commit,
        description: &Description,
        proposal: &mut Proposal,
    ) -> Result<(String, Option<(i64, String)>), ProposalError> {
        let branch = format!(
            "aplomb/{}-{}-{:.8}",
            description.verb,
            self.request.stack.replace('.', "-"),
            commit.id
        );
        self.mirror.push(&commit.id, &branch, &self.repository.access()?)?;
        let request = self.open_pull_request(commit, &branch, description);
        tracing::info!(stack = self.request.stack, branch, by = self.request.by, "pushed a branch");
        proposal.branch = Some(branch.clone());
        proposal.pull_request = request.as_ref().ok().map(|(_, url)| url.clone());
        proposal.no_pull_request = request.as_ref().err().cloned();
        Ok((branch, request.ok()))
    }

    /// The error says why there is none.
    fn open_pull_request(
        &self,
        commit: &Commit,
        branch: &str,
        description: &Description,
    ) -> Result<(i64, String), String> {
        let api = self.repository.pull_request_api().map_err(|error| error.to_string())?;
        let api = api.ok_or_else(|| {
            format!("`repositories.{}` has no `pull_requests`", self.repository.name)
        })?;
        let base = if let Target::Branch(name) = &self.repository.target {
            Some(name.as_str())
        } else {
            None
        };
        let title = &commit.subject[..commit.subject.floor_char_boundary(MAX_TITLE_LENGTH)];
        // Hosts format nothing in an indented block, and find no mention or command there.
        let asked = format!("Asked for by {}", self.request.by);
        let lines = description
            .objects
            .iter()
            .take(MAX_OBJECTS)
            .chain([&asked])
            .map(|it| format!("    {}\n", printable(it.trim_end())));
        let link = self
            .own
            .setup
            .settings
            .link(&format!("/stacks/{}", self.request.stack))
            .unwrap_or_default();
        let text = format!(
            "{}\n\n{}\nA plan of it changes nothing else. {link}",
            description.summary,
            String::from_iter(lines)
        );
        api.open_pull_request(branch, base, title, &text).map_err(|error| error.to_string())
    }
}
