//! Aplomb keeps infrastructure true to the `.tf` files in Git.
//!
//! The product is the `aplomb` binary. `docs/architecture.md` describes the parts.

mod api;
mod cli;
mod controller;
mod engine;
mod lang;
mod module;
mod provider;
mod report;
#[cfg(test)]
mod round_trips;
mod settings;
mod source;
mod state;
mod store;
mod value;
mod web;

pub use cli::main;
