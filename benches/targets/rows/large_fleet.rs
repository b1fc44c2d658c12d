//! One repository of 10,000 small stacks, beside one of 1,000.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ureq::http::Request;

use crate::lab::{AUTO, Lab};
use crate::report::Target::{AtLeast, AtMost, Under};
use crate::report::Unit::{Bytes, Count, Seconds, Share, Times};
use crate::report::{Row, largest, median};
use crate::scrape::Scrape;
use crate::support::{Daemon, output_of, poll};
use crate::{Bench, meter, workloads};

const INTERVAL: Duration = Duration::from_secs(600);
/// PostgreSQL publishes the counts of an idle connection within this time.
const STATISTICS_DELAY: Duration = Duration::from_secs(11);

struct Fleet {
    daemon: Daemon,
    lab: Lab,
}

pub fn measure(bench: &Bench, row: &mut Row) {
    let interval = INTERVAL.mul_f64(bench.scaled(100) as f64 / 100.0);
    let fleets = [1000, 10_000].map(|size| Fleet::start(bench.scaled(size), interval));
    let ([_, large], began) = (&fleets, Instant::now());
    let both = |figure: &dyn Fn(&Fleet) -> f64| fleets.each_ref().map(figure);
    let cpu = || both(&|it| meter::cpu(&it.daemon).total());
    let sample = || meter::memory(&large.daemon).daemon;

    let (first_memory, ()) = meter::during(Duration::from_secs(2), sample, || {
        fleets.iter().zip([1000, 10_000]).for_each(|(it, size)| it.settle(bench.scaled(size)));
    });
    row.note("first runs of both fleets", began.elapsed().as_secs_f64(), Seconds);
    let (first_cpu, counts, writes) =
        (cpu(), Scrape::of(&large.daemon), large.writes_besides_checks());
    let (memory, ()) =
        meter::during(Duration::from_secs(2), sample, || sleep(interval + Duration::from_secs(30)));
    let (all_cpu, writes) = (cpu(), large.writes_besides_checks() - writes);
    let counts = Scrape::of(&large.daemon).since(&counts);

    let (punctual, begun) = counts.punctual_checks(30);
    row.note("checks in one interval and 30 s", counts.checks(), Count);
    row.judge(
        "checks that began within 30 s of being due",
        punctual / (begun + counts.unchecked_stacks()),
        Share,
        AtLeast(0.99),
    );
    row.judge(
        "peak of the daemon",
        largest(first_memory.into_iter().chain(memory)),
        Bytes,
        Under(1e9),
    );
    row.note("other writes to stacks in that time, give or take a second of checks", writes, Count);
    compare(row, "CPU of the first runs", first_cpu, Seconds, 12.0);
    compare(
        row,
        "CPU of that interval",
        [0, 1].map(|it| all_cpu[it] - first_cpu[it]),
        Seconds,
        12.0,
    );
    compare(row, "disk, without PostgreSQL's WAL", both(&Fleet::disk), Bytes, 12.0);
    let scrape = meter::time(|| large.daemon.send("GET", "/metrics", None, ""));
    row.judge("a scrape", scrape, Seconds, Under(1.0));
    compare(row, "the home page", both(&Fleet::home_page), Seconds, 2.0);

    let pushes = fleets.each_ref().map(|it| bench.repeat(|index| it.push(index)));
    row.judge(
        "from a push to the first operation",
        median(pushes[1].iter().map(|it| it.0)),
        Seconds,
        Under(2.0),
    );
    let with_push = pushes.map(|all| median(all.iter().map(|it| it.1)));
    // Those of routine checks, which come ten times as often in the large fleet.
    let without = both(&|it| it.transactions_during(|| {}));
    let of_push = [0, 1].map(|it| with_push[it] - without[it]);
    compare(row, "transactions of a push", of_push, Count, 2.0);
    row.note("  beyond those of the same time without a push", without[1], Count);
}

fn compare(
    row: &mut Row,
    label: &str,
    [small, large]: [f64; 2],
    unit: crate::report::Unit,
    most: f64,
) {
    row.note(label, large, unit);
    row.judge("  against a tenth of the stacks", large / small, Times, AtMost(most));
}

impl Fleet {
    fn start(stacks: usize, interval: Duration) -> Self {
        let lab = Lab::new();
        let settings = lab.repository("fleet", stacks, &workloads::counted(3));
        Self {
            daemon: lab.serve(&format!("{settings}{AUTO}\ninterval = '{}s'", interval.as_secs())),
            lab,
        }
    }

    fn settle(&self, stacks: usize) {
        let done = || self.number("SELECT count(*) FROM stacks WHERE status = 'in_sync'");
        // Each step has a time limit of its own.
        for share in [0.25, 0.5, 0.75, 1.0] {
            poll(Duration::from_secs(2), done, |done| *done >= stacks as f64 * share);
        }
    }

    fn number(&self, statement: &str) -> f64 {
        self.lab.sql(statement).parse().unwrap()
    }

    fn writes_besides_checks(&self) -> f64 {
        self.number("SELECT pg_stat_get_tuples_updated('stacks'::regclass) - sum(checks_in_sync) FROM stacks")
    }

    fn disk(&self) -> f64 {
        let usage = output_of(self.lab.command("du").args(["-sB1", "--exclude=pg_wal", "data"]));
        usage.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn home_page(&self) -> f64 {
        let Daemon { url, token, .. } = &self.daemon;
        let form = Request::post(format!("{url}/sign-in"))
            .header("Content-Type", "application/x-www-form-urlencoded");
        let body = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("token", token)
            .finish();
        let session = self.daemon.run(form, &body);
        let cookie = session.header("set-cookie").split(';').next().unwrap();
        meter::time(|| {
            assert_eq!(self.daemon.run(Request::get(url).header("Cookie", cookie), "").status, 200)
        })
    }

    /// The time until its first operation has ended, and its transactions.
    fn push(&self, index: usize) -> (f64, f64) {
        let (stack, mut time) = (format!("/stacks/fleet-{index}"), 0.0);
        let transactions = self.transactions_during(|| {
            self.lab.write(&format!("fleet/stacks/{index}/main.tf"), &workloads::counted(4));
            self.lab.git(&["-C", "../fleet", "commit", "--all", "-m", "Add an object"]);
            let began = Instant::now();
            let resources = || self.daemon.get(&stack)["resources"].take();
            poll(Duration::from_millis(50), resources, |it| *it == 4);
            time = began.elapsed().as_secs_f64();
        });
        (time, transactions)
    }

    /// Less one for each routine check.
    fn transactions_during(&self, work: impl FnOnce()) -> f64 {
        let count = || {
            sleep(STATISTICS_DELAY);
            self.number(
                "SELECT (SELECT xact_commit FROM pg_stat_database WHERE datname = current_database())
                     - sum(checks_in_sync) FROM stacks",
            )
        };
        let before = count();
        work();
        count() - before
    }
}
