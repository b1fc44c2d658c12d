//! The CPU that one drift check costs, against `tofu plan`.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::meter::{self, Cost, Shares};
use crate::report::Target::{AtLeast, Under};
use crate::report::Unit::{Count, Seconds, Times};
use crate::report::{Row, median};
use crate::scrape::Scrape;
use crate::support::{Daemon, poll};
use crate::workloads;

/// By default a process lives for 10 minutes, a full run comes each hour, and a check each minute.
const CHECKS_PER_PROCESS: u32 = 10;
const CHECKS_PER_FULL_RUN: f64 = 60.0;

/// Checks come this fast, and processes age as much faster.
struct Timing {
    interval: Duration,
    lifetimes: u32,
}

impl Timing {
    /// To follow the table of a stack.
    fn settings(&self) -> String {
        let max_age = self.interval * CHECKS_PER_PROCESS - self.interval / 2;
        format!(
            "interval = '{}ms'\nfull_check_interval = '24h'\n[pool]\nmax_age = '{}ms'\n",
            self.interval.as_millis(),
            max_age.as_millis()
        )
    }
}

pub fn aws(bench: &Bench, row: &mut Row) {
    aws_with(bench, row, "");
}

/// The token is renewed at every fifth check, as by default.
pub fn aws_by_identity(bench: &Bench, row: &mut Row) {
    // The login does not heed `AWS_ENDPOINT_URL`. The proxy keeps any stray request on loopback.
    let settings = format!(
        "inherit_env = false\nidentity = {{ audience = 'sts.amazonaws.com', lifetime = '30s' }}
         env.AWS_WEB_IDENTITY_TOKEN_FILE = '$APLOMB_IDENTITY_TOKEN_FILE'
         env.AWS_ROLE_ARN = 'arn:aws:iam::123456789012:role/plan'
         env.AWS_EC2_METADATA_DISABLED = 'true'\nenv.AWS_MAX_ATTEMPTS = '2'\nenv.AWS_ENDPOINT_URL = '{0}'
         env.AWS_ENDPOINT_URL_STS = '{0}'\nenv.HTTPS_PROXY = '{0}'\n",
        bench.cloud.url()
    );
    aws_with(bench, row, &settings);
}

fn aws_with(bench: &Bench, row: &mut Row, settings: &str) {
    let tofu = bench.cloud.tofu_plans(bench.repeats);
    let timing = Timing { interval: Duration::from_secs(2), lifetimes: 2 };
    let lab = bench.cloud.new_lab();
    let daemon = bench.cloud.serve(&lab, 1, &format!("{settings}{}", timing.settings()));
    let check = compare(row, &daemon, &timing, tofu, 45.0);
    row.judge("check / floor", check.total() / check.providers, Times, Under(1.15));
}

pub fn ten_files(bench: &Bench, row: &mut Row) {
    files(bench, row, 10, &Timing { interval: Duration::from_millis(300), lifetimes: 5 }, 15.0);
}

pub fn thousand_files(bench: &Bench, row: &mut Row) {
    let timing = Timing { interval: Duration::from_secs(2), lifetimes: 2 };
    let check = files(bench, row, bench.scaled(1000), &timing, 6.0);
    let own = (check.daemon + check.database) / check.providers;
    row.judge("daemon and PostgreSQL / floor", own, Times, Under(1.0 / 3.0));
}

fn files(bench: &Bench, row: &mut Row, count: usize, timing: &Timing, target: f64) -> Shares {
    let (lab, module) = (Lab::new(), workloads::files(count));
    lab.apply("tofu", &module);
    let tofu = lab.tofu_plans("tofu", bench.repeats);
    let repository = lab.repository("files", 1, &module);
    let daemon = lab.serve(&format!("{repository}{AUTO}\n{}", timing.settings()));
    compare(row, &daemon, timing, &tofu, target)
}

/// Gives the CPU of one check.
fn compare(row: &mut Row, daemon: &Daemon, timing: &Timing, tofu: &[Cost], target: f64) -> Shares {
    let stack = format!("/stacks/{}", settle(daemon, 1, "in_sync")[0]);
    let end_of_check = || {
        let look = || daemon.get(&stack)["last_check_at"].take();
        let last = look();
        poll(timing.interval / 10, look, |time| *time != last);
    };
    // From the end of one check to the end of another, with the scrapes left outside.
    let window = |work: &dyn Fn()| {
        let (counts, cpu) = (Scrape::of(daemon), meter::cpu(daemon));
        work();
        end_of_check();
        (meter::cpu(daemon) - cpu, Scrape::of(daemon).since(&counts))
    };

    // The first quick check has nothing remembered yet. It counts with the full run below.
    end_of_check();
    let before = Scrape::of(daemon).quick_checks();
    poll(timing.interval / 10, || Scrape::of(daemon).quick_checks(), |count| *count > before);
    let length = timing.interval * CHECKS_PER_PROCESS * timing.lifetimes - timing.interval / 2;
    let (seen, (cpu, counts)) =
        meter::during(timing.interval, || meter::providers(daemon), || window(&|| sleep(length)));
    let started = BTreeSet::from_iter(seen.iter().flatten().filter(|id| !seen[0].contains(id)));
    let (started, checks, quick) = (started.len() as f64, counts.checks(), counts.quick_checks());
    // A check that ends during a scrape is in one counter and not yet in the other.
    let were_quick = counts.cache_misses() == 0.0 && quick + 1.0 >= checks;
    row.require(were_quick, format!("only {quick} of {checks} checks were quick ones"));
    let fewest = (checks / f64::from(CHECKS_PER_PROCESS)).floor().max(1.0);
    row.require(started >= fewest, format!("{checks} checks retired only {started} processes"));
    let check = cpu.per(checks);

    let (cpu, counts) = window(&|| {
        assert_eq!(daemon.call("POST", &format!("{stack}/reconcile")).status, 202);
        end_of_check();
    });
    row.require(counts.quick_checks() < counts.checks(), "`reconcile` made no full run");
    let full_run = cpu.total() - check.total() * (counts.checks() - 1.0);
    let hourly = (full_run - check.total()) / CHECKS_PER_FULL_RUN;

    let tofu = median(tofu.iter().map(|cost| cost.cpu));
    row.note("CPU of tofu plan", tofu, Seconds);
    row.note(format!("CPU of a check, over {checks} checks"), check.total(), Seconds);
    row.note("  the providers, which are the floor", check.providers, Seconds);
    row.note("  the daemon", check.daemon, Seconds);
    row.note("  PostgreSQL", check.database, Seconds);
    row.note("processes replaced meanwhile", started, Count);
    row.note("CPU of a full run", full_run, Seconds);
    row.note("  what one each hour adds to a check each minute", hourly, Seconds);
    row.judge("tofu / check", tofu / check.total(), Times, AtLeast(target));
    row.note("tofu / check with the hourly full run", tofu / (check.total() + hourly), Times);
    row.note("tofu / floor", tofu / check.providers, Times);
    check
}
