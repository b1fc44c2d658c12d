//! Git hosts: the events that they send, and the APIs that take a preview's result.

mod api;
mod event;
mod github_app;
pub(crate) mod refusal;
mod signature;

pub use api::{Api, ApiError, Project, Status, Verdict};
pub use event::{Action, Event, PullRequest};
pub use github_app::GitHubApp;
pub use signature::{Delivery, HEADERS as SIGNATURE_HEADERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Host {
    GitHub,
    GitLab,
    Gitea,
    Forgejo,
}
