//! Whether anything keeps growing while stacks are checked each second.

use std::fs;
use std::thread::sleep;

use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::meter;
use crate::report::Target::AtMost;
use crate::report::Unit::{self, Bytes, Count, Times};
use crate::report::{Row, quantile};
use crate::scrape::Scrape;
use crate::workloads;

const STACKS: usize = 5;
const SAMPLES: u32 = 180;
const FIGURES: [(&str, Unit); 7] = [
    ("memory of the daemon", Bytes),
    ("memory of the providers", Bytes),
    ("memory of PostgreSQL", Bytes),
    ("file descriptors", Count),
    ("threads", Count),
    ("processes", Count),
    ("size of the database", Bytes),
];

pub fn measure(bench: &Bench, row: &mut Row) {
    let lab = Lab::new();
    let repository = lab.repository("files", STACKS, &workloads::files(10));
    // Each third then holds the whole life of a process.
    let max_age = (bench.soak_time.as_secs() / 3).min(600);
    let daemon =
        lab.serve(&format!("{repository}{AUTO}\ninterval = '1s'\n[pool]\nmax_age = '{max_age}s'"));
    settle(&daemon, STACKS, "in_sync");

    let entries = |folder| {
        fs::read_dir(format!("/proc/{}/{folder}", daemon.process.id())).unwrap().count() as f64
    };
    let sample = || {
        let memory = meter::memory(&daemon);
        let processes = daemon.process.descendants().len() as f64;
        let size = lab.sql("SELECT pg_database_size(current_database())").parse().unwrap();
        let [descriptors, threads] = ["fd", "task"].map(entries);
        [memory.daemon, memory.providers, memory.database, descriptors, threads, processes, size]
    };
    let counts = Scrape::of(&daemon);
    let (samples, ()) = meter::during(bench.soak_time / SAMPLES, sample, || sleep(bench.soak_time));
    let counts = Scrape::of(&daemon).since(&counts);

    let (checks, quick) = (counts.checks(), counts.quick_checks());
    row.require(quick > 0.95 * checks, format!("only {quick} of {checks} checks were quick ones"));
    row.note(format!("checks in {} s", bench.soak_time.as_secs()), checks, Count);
    for (index, (name, unit)) in FIGURES.into_iter().enumerate() {
        // Near the peak, but not the moment at which an old and a new process overlap.
        let [first, second, last] = [0, 1, 2].map(|third| {
            let third = &samples[third * samples.len() / 3..(third + 1) * samples.len() / 3];
            quantile(0.9, third.iter().map(|sample| sample[index]))
        });
        let thirds = [first, second, last].map(|value| unit.show(value)).join(", ");
        row.judge(format!("{name}, by thirds: {thirds}"), last / second, Times, AtMost(1.1));
    }
}
