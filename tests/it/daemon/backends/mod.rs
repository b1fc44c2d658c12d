//! The daemon finds and corrects manual changes with large providers. `make test-backends` runs these.

mod aws;
mod aws_accounts;
mod aws_evidence;
mod aws_logins;
mod azurite;
mod chart;
mod cluster;
mod identity;
mod kubernetes;
mod moto;
mod policy_tools;
mod state_stores;
mod unmanaged;
mod vault;

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::support::{Daemon, Process, Site, agent_trusting, eventually, free_ports, output_of};
use crate::registry::certificate;

const STACK: &str = "app";

/// A daemon with one stack, which checks for drift only when asked.
struct Managed(Daemon);

impl Managed {
    /// Applies the module, and makes sure that the next check finds nothing.
    fn start(site: &Site, module: &str, settings: &str) -> Self {
        site.push(&[(STACK, module)]);
        site.configure(&[(STACK, &format!("new = true\n{settings}"))]);
        let daemon = site.serve();
        let is_over = |runs: &Vec<String>| {
            runs.iter().any(|run| run.ends_with("applied") || run.ends_with("failed"))
        };
        eventually(|| daemon.history(STACK), is_over);
        let managed = Self(daemon);
        managed.check();
        assert_eq!(managed.0.history(STACK), ["commit applied"], "{:#}", managed.0.last_run(STACK));
        managed
    }

    #[track_caller]
    fn check(&self) {
        let stack = self.0.check(STACK);
        assert_eq!(stack["status"], "in_sync", "{stack:#}\n{:#}", self.0.last_run(STACK));
    }

    /// Makes sure that one run corrects exactly these objects, and a second those that were deleted.
    /// Gives their records in order.
    #[track_caller]
    fn corrects(&self, addresses: &[&str]) -> Vec<Json> {
        self.0.check(STACK);
        eventually(
            || self.0.get(&format!("/stacks/{STACK}")),
            |stack| stack["status"] == "in_sync",
        );
        let mut records = self.0.items(&format!("/stacks/{STACK}/drift?all=true"));
        records.sort_by_key(|record| record["address"].to_string());
        assert_eq!(records.iter().map(|record| &record["address"]).collect::<Vec<_>>(), addresses);
        let run_of =
            |record: &Json| (record["kind"].to_string(), record["corrected_by"].as_i64().unwrap());
        let runs = BTreeSet::from_iter(records.iter().map(run_of));
        let kinds = BTreeSet::from_iter(runs.iter().map(|(kind, _)| kind));
        assert_eq!([runs.len(), self.0.history(STACK).len() - 1], [kinds.len(); 2], "{records:#?}");
        assert_eq!(self.0.drift_counts(STACK), [addresses.len() as f64; 2]);
        records
    }
}
