//! CPU time and memory of processes, from `/proc`.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Sub;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Daemon, Process};

/// Linux gives times in `/proc` in this unit, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// Of one command, in seconds and bytes.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: f64,
    /// With every process that it started.
    pub cpu: f64,
    /// The largest resident size of its own process.
    pub memory: f64,
}

/// Runs a command that must succeed. No other child of this process may end meanwhile.
pub fn run(command: &mut Command) -> Cost {
    let reaped = || Stat::of(std::process::id()).unwrap().reaped;
    let log = tempfile::NamedTempFile::new().unwrap();
    let output = || log.as_file().try_clone().unwrap();
    let (before, began) = (reaped(), Instant::now());
    let mut child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().unwrap();
    let id = child.id();
    let peak = thread::spawn(move || {
        let look = || {
            thread::sleep(Duration::from_millis(5));
            bytes(id, "status", "VmHWM:")
        };
        std::iter::from_fn(look).last()
    });
    let (status, wall) = (child.wait().unwrap(), began.elapsed().as_secs_f64());
    assert!(status.success(), "{command:?}: {status}\n{}", fs::read_to_string(&log).unwrap());
    Cost { wall, cpu: reaped() - before, memory: peak.join().unwrap().unwrap_or(f64::NAN) }
}

/// A figure for each part of a daemon's tree of processes.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    pub daemon: f64,
    pub database: f64,
    /// Every other process.
    pub providers: f64,
}

impl Shares {
    pub fn total(self) -> f64 {
        self.daemon + self.database + self.providers
    }

    pub fn per(self, count: f64) -> Self {
        let Self { daemon, database, providers } = self;
        Self { daemon: daemon / count, database: database / count, providers: providers / count }
    }
}

impl Sub for Shares {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            daemon: self.daemon - earlier.daemon,
            database: self.database - earlier.database,
            providers: self.providers - earlier.providers,
        }
    }
}

/// Seconds since the daemon's start. A process that has ended is in its parent's count.
pub fn cpu(daemon: &Daemon) -> Shares {
    let look = || {
        let root = Stat::of(daemon.process.id()).unwrap();
        let mut shares = sum(&daemon.process, |id| Stat::of(id).map(|it| it.own + it.reaped));
        shares.daemon -= root.reaped;
        shares.providers += root.reaped;
        shares
    };
    // A process that ends during a look is missed, or counted twice.
    let mut looks = [(); 3].map(|()| look());
    looks.sort_by(|a, b| a.total().total_cmp(&b.total()));
    looks[1]
}

/// Bytes of PSS, in which processes that share a page each have their part of it.
pub fn memory(daemon: &Daemon) -> Shares {
    sum(&daemon.process, |id| bytes(id, "smaps_rollup", "Pss:"))
}

/// The ids of the daemon's provider processes.
pub fn providers(daemon: &Daemon) -> BTreeSet<u32> {
    let all = daemon.process.descendants().into_iter();
    all.filter(|(_, name)| name.starts_with("terraform-prov")).map(|(id, _)| id).collect()
}

/// Takes a sample before `work`, after each `pause` within it, and at its end.
pub fn during<S: Send, T>(
    pause: Duration,
    sample: impl Fn() -> S + Send,
    work: impl FnOnce() -> T,
) -> (Vec<S>, T) {
    let (working, ended) = std::sync::mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut samples = vec![sample()];
            while ended.recv_timeout(pause) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                samples.push(sample());
            }
            samples.push(sample());
            samples
        });
        let result = work();
        drop(working);
        (sampler.join().unwrap(), result)
    })
}

fn sum(daemon: &Process, figure: impl Fn(u32) -> Option<f64>) -> Shares {
    let mut shares = Shares { daemon: figure(daemon.id()).unwrap(), ..Shares::default() };
    for (id, name) in daemon.descendants() {
        let share = if name == "postgres" { &mut shares.database } else { &mut shares.providers };
        *share += figure(id).unwrap_or_default();
    }
    shares
}

/// `None` once the process has ended.
fn bytes(id: u32, file: &str, field: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{id}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0)
}

/// CPU seconds, in the program and in the kernel.
struct Stat {
    own: f64,
    /// Of the children that it has waited for, and of theirs.
    reaped: f64,
}

impl Stat {
    fn of(id: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let mut times = text.rsplit_once(") ")?.1.split(' ').skip(11);
        let mut next = || times.next().unwrap().parse::<f64>().unwrap() / TICKS_PER_SECOND;
        Some(Self { own: next() + next(), reaped: next() + next() })
    }
}

/// The median time of some calls, in seconds.
pub fn time<T>(call: impl Fn() -> T) -> f64 {
    crate::report::median((0..9).map(|_| {
        let began = Instant::now();
        call();
        began.elapsed().as_secs_f64()
    }))
}
