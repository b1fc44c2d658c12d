//! Git hosts: the events that they send, and the APIs that take a preview's result.

mod api;
mod event;
mod signature;

pub use api::{Api, ApiError, Project, Verdict};
pub use event::{Action, Event, PullRequest};
pub use signature::{Delivery, HEADERS as SIGNATURE_HEADERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Host {
    GitHub,
    GitLab,
    Gitea,
    Forgejo,
}
