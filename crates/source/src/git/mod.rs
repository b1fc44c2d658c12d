//! Git: a bare mirror for each repository, and a lasting working folder for each stack.
//!
//! Everything here blocks, so async callers use `spawn_blocking`.

mod access;
mod attributes;
mod authority;
mod blobs;
mod checkout;
mod convert;
mod error;
mod export;
#[cfg(test)]
pub(crate) mod fixture;
mod helper;
mod inspect;
mod known_hosts;
mod listing;
mod merge;
mod mirror;
mod propose;
mod remote;
mod repack;
mod repair;
mod submodules;
mod target;
mod tree;
mod url;
mod user_config;
mod watch;

pub use access::Access;
pub use checkout::{Checkout, CheckoutSpec, ContentId, ContentStore, Layer, WorkingFolder};
pub use error::GitError;
pub use inspect::{Lack, Modules, Survey};
pub use mirror::{Commit, Mirror};
pub use propose::{FileChange, ProposeError};
pub use target::{Target, is_commit_id, is_ref_name};
pub use url::RemoteUrl;
pub use watch::{Watch, watch};
