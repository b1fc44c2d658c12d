//! Many stacks in one daemon, each checked once a minute.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::webhook::{PUSHES, Pusher};
use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::meter::{self, Shares};
use crate::report::Target::{AtLeast, Under};
use crate::report::Unit::{Bytes, Count, Seconds, Share};
use crate::report::{Row, largest};
use crate::scrape::Scrape;
use crate::support::Daemon;
use crate::workloads;

const SAMPLE_PAUSE: Duration = Duration::from_secs(2);
/// One interval. A first run is planned in a runner process, so the check after it is a full one.
const CATCHING_UP: Duration = Duration::from_secs(60);

/// The window is shorter than a process lives by default, yet it must see one retire.
fn pool(bench: &Bench) -> String {
    format!("[pool]\nmax_age = '{}s'\n", (bench.fleet_time.as_secs() * 2 / 3).min(600))
}

pub fn files(bench: &Bench, row: &mut Row) {
    let (lab, stacks) = (Lab::new(), bench.scaled(1000));
    let settings = lab.repository("fleet", stacks, &workloads::files(10));
    let pusher = Pusher::start(&lab);
    let daemon = lab.serve(&format!(
        "{settings}{AUTO}\ninterval = '1m'\n{}{}",
        pusher.settings(),
        pool(bench)
    ));

    let stacks = stacks + 1;
    let (memory, counts) = watch(bench, row, &daemon, stacks, PUSHES, |row| {
        pusher.measure(row, &daemon, bench.fleet_time / (PUSHES + 3), 2.0);
    });
    let (punctual, begun) = counts.punctual_checks(10);
    // A check that is still waiting is not in the histogram.
    let share = punctual / (begun + counts.unchecked_stacks());
    row.judge("checks that began within 10 s of being due", share, Share, AtLeast(0.99));
    for (when, samples) in memory {
        let daemon = largest(samples.iter().map(|it| it.daemon));
        row.judge(format!("peak of the daemon, {when}"), daemon, Bytes, Under(400e6));
        judge_memory(row, when, &samples, 2e9);
    }
}

pub fn aws(bench: &Bench, row: &mut Row) {
    let (lab, stacks) = (bench.cloud.new_lab(), bench.scaled(100));
    // The default budget of reads would stretch the interval, and so lighten the load.
    let unlimited = "[providers.'hashicorp/aws']\nreads_per_second = 0\n";
    let settings = format!("interval = '1m'\n{unlimited}{}", pool(bench));
    let daemon = bench.cloud.serve(&lab, stacks, &settings);
    let (memory, _) = watch(bench, row, &daemon, stacks, 0, |_| {});
    for (when, samples) in memory {
        judge_memory(row, when, &samples, 1.5e9);
    }
}

type Memory = [(&'static str, Vec<Shares>); 2];

/// Samples memory until every stack is in sync, and then through a window of routine checks, in which
/// `meanwhile` causes `full_runs`. Gives the counts of that window too.
fn watch(
    bench: &Bench,
    row: &mut Row,
    daemon: &Daemon,
    stacks: usize,
    full_runs: u32,
    meanwhile: impl FnOnce(&mut Row),
) -> (Memory, Scrape) {
    let (sample, began) = (|| meter::memory(daemon), Instant::now());
    let (first, time) = meter::during(SAMPLE_PAUSE, sample, || {
        settle(daemon, stacks, "in_sync");
        let time = began.elapsed();
        // First runs go ahead of checks, which then have to catch up.
        sleep(CATCHING_UP);
        time
    });
    row.note(format!("first runs of {stacks} stacks"), time.as_secs_f64(), Seconds);

    let (counts, cpu, began) = (Scrape::of(daemon), meter::cpu(daemon), Instant::now());
    let (steady, ()) = meter::during(SAMPLE_PAUSE, sample, || {
        meanwhile(row);
        sleep(bench.fleet_time.saturating_sub(began.elapsed()));
    });
    let (cpu, time) = (meter::cpu(daemon) - cpu, began.elapsed().as_secs_f64());
    let counts = Scrape::of(daemon).since(&counts);

    let (checks, quick) = (counts.checks() - f64::from(full_runs), counts.quick_checks());
    // One check in 60 is the hourly full run, and a few are under way at each scrape.
    let fault = format!("only {quick} of {checks} checks were quick ones");
    row.require(quick > 0.0 && quick >= 0.95 * checks - 2.0, fault);
    row.note(format!("checks in {time:.0} s"), checks, Count);
    row.note("stacks without a check in that time", counts.unchecked_stacks(), Count);
    row.note("CPU, of one core", cpu.total() / time, Share);
    row.note("  the providers, which are the floor", cpu.providers / time, Share);
    row.note("peak of PostgreSQL", largest(steady.iter().map(|it| it.database)), Bytes);
    ([("during the first runs", first), ("during checks", steady)], counts)
}

fn judge_memory(row: &mut Row, when: &str, samples: &[Shares], target: f64) {
    let peak = largest(samples.iter().map(|it| it.daemon + it.providers));
    row.judge(format!("peak of the daemon and its providers, {when}"), peak, Bytes, Under(target));
}
