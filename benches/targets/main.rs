//! Measures a binary against the targets in `docs/performance.md`. Run it with `make bench`.

// A row that cannot be measured panics, as a test does.
#![allow(clippy::unwrap_used)]

mod cloud;
mod lab;
mod meter;
mod report;
mod rows;
mod scrape;
// Public, as the benchmark uses only a part of it.
pub mod support;
mod workloads;

use std::cell::LazyCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::str::FromStr;
use std::time::{Duration, Instant};

use cloud::Cloud;
use report::Row;

/// What the rows share.
pub struct Bench {
    /// The share of each workload's full size.
    scale: f64,
    pub repeats: usize,
    pub fleet_time: Duration,
    pub soak_time: Duration,
    pub cloud: LazyCell<Cloud>,
}

impl Bench {
    pub fn scaled(&self, full: usize) -> usize {
        (full as f64 * self.scale).ceil() as usize
    }

    pub fn repeat<T>(&self, measure: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.repeats).map(measure).collect()
    }
}

fn main() -> ExitCode {
    let bench = Bench {
        scale: variable("BENCH_SCALE"),
        repeats: variable("BENCH_REPEATS"),
        fleet_time: Duration::from_secs(variable("BENCH_FLEET_SECONDS")),
        soak_time: Duration::from_secs(variable("BENCH_SOAK_SECONDS")),
        cloud: LazyCell::new(Cloud::start),
    };
    let only: String = variable("BENCH_ONLY");
    let only: Vec<_> = only.split([',', ' ']).filter(|name| !name.is_empty()).collect();
    let names = rows::ALL.map(|(name, _)| name);
    if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
        eprintln!("there is no row `{unknown}`; the rows are {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let is_wanted = |name| match only.is_empty() {
        true => name != "soak" || !bench.soak_time.is_zero(),
        false => only.contains(&name),
    };

    report::print_head(bench.scale);
    let mut status = ExitCode::SUCCESS;
    for (name, measure) in rows::ALL.into_iter().filter(|(name, _)| is_wanted(name)) {
        let (began, mut row) = (Instant::now(), Row::default());
        let ended = catch_unwind(AssertUnwindSafe(|| measure(&bench, &mut row)));
        row.require(ended.is_ok(), "it stopped early, for the reason above");
        row.print(name, began.elapsed());
        if row.has_failed() {
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// The Makefile has the defaults.
pub fn variable<T: FromStr>(name: &str) -> T {
    let text = std::env::var(name).unwrap_or_else(|_| panic!("no {name}; run `make bench`"));
    text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}"))
}
