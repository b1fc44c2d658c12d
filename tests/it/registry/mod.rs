//! A registry on loopback, over HTTPS, which OpenTofu accepts too.

pub mod certificate;
mod providers;
pub mod server;

pub use providers::{Publisher, mirror_only_config};
pub use server::{Answer, Server};
