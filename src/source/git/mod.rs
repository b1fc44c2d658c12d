//! Git: a bare mirror for each repository, and a lasting working folder for each stack.
//!
//! Everything here blocks, so async callers use `spawn_blocking`.

mod checkout;
mod error;
#[cfg(test)]
mod fixture;
mod manifest;
mod mirror;
mod tree;
mod url;
mod watch;

pub use checkout::{Checkout, WorkingFolder};
pub use error::GitError;
pub use mirror::{Commit, Mirror, is_branch_name};
pub use url::RemoteUrl;
pub use watch::{Watch, watch};
