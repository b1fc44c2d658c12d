//! The real daemon, with real Git, PostgreSQL and providers.

mod access;
mod after_apply;
mod api;
#[cfg(feature = "test-backends")]
mod backends;
mod backup;
mod bad_input;
mod baseline;
mod chaos;
mod crashes;
mod dashboard;
mod database;
mod demo;
mod full_disk;
mod git_faults;
mod git_hosts;
mod git_servers;
mod guards;
mod lifecycle;
mod limits;
mod loops;
mod monorepo;
mod notifications;
mod order;
mod policies;
mod quick;
mod reconcile;
mod reload;
mod remote_state;
mod replicas;
mod requests;
mod security;
mod state;
mod steady;
pub mod support;
mod terminal;
mod tofu;
