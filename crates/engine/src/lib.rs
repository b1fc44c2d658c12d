//! Providers, plan, apply and reports. Nothing here knows of Git, SQL or HTTP.
//!
//! It is a part of the `aplomb` binary, and promises no stable interface.

pub mod engine;
pub mod provider;
pub mod report;

use aplomb_lang::{lang, module, state, value};
