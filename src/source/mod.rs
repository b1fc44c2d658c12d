//! Where code comes from: Git repositories, and provider packages.

pub mod git;
pub mod providers;
