//! The daemon finds and corrects manual changes with large providers. `make test-backends` runs these.

mod aws;
mod aws_accounts;
mod chart;
mod kubernetes;
mod moto;
mod policy_tools;
mod vault;

use serde_json::Value as Json;

use super::support::{Daemon, Site, eventually};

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

    /// Makes sure that one run corrects exactly these objects, and gives their records in order.
    #[track_caller]
    fn corrects(&self, addresses: &[&str]) -> Vec<Json> {
        self.check();
        assert_eq!(self.0.history(STACK), ["commit applied", "drift applied"]);
        let mut records = self.0.items(&format!("/stacks/{STACK}/drift?all=true"));
        records.sort_by_key(|record| record["address"].to_string());
        assert_eq!(records.iter().map(|record| &record["address"]).collect::<Vec<_>>(), addresses);
        let run = self.0.last_run(STACK);
        assert!(records.iter().all(|record| record["corrected_by"] == run["id"]), "{records:#?}");
        assert_eq!(self.0.drift_counts(STACK), [addresses.len() as f64; 2]);
        records
    }
}
