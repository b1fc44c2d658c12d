//! Aplomb keeps infrastructure true to the `.tf` files in Git.
//!
//! The product is the `aplomb` binary. `docs/architecture.md` describes the parts.

mod api;
mod cli;
mod controller;
mod settings;
mod store;
mod web;

use aplomb_engine::{engine, provider, report};
use aplomb_lang::{lang, module, state, value};
use aplomb_runner as runner;
use aplomb_source as source;
pub use cli::main;
