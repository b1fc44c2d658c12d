//! The time from a push to the first operation.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ureq::Agent;

use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::report::Target::Under;
use crate::report::Unit::Seconds;
use crate::report::{Row, largest, median};
use crate::support::{Daemon, Process, file, free_ports, poll};
use crate::workloads;

const STACK: &str = "app";
const SECRET: &str = "for-the-benchmark";
pub const PUSHES: u32 = 9;

/// A small stack behind a Git server, so that the daemon cannot watch the repository's folder.
pub struct Pusher<'a> {
    lab: &'a Lab,
    module: String,
    port: u16,
    _server: Process,
}

impl<'a> Pusher<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let (module, [port]) = (workloads::files(10), free_ports());
        lab.push(&[(STACK, &module)]);
        // `git daemon` would leave this child behind when it is killed.
        let program = Path::new(&lab.git(&["--exec-path"])).join("git-daemon");
        let mut server = Process::start(lab.command(program.to_str().unwrap()).args([
            "--verbose",
            "--export-all",
            "--listen=127.0.0.1",
            &format!("--port={port}"),
            &format!("--base-path={}", lab.path("").display()),
        ]));
        server.wait_for_text("Ready");
        Self { lab, module, port, _server: server }
    }

    pub fn settings(&self) -> String {
        self.lab.write("webhook-secret", SECRET);
        self.lab.write("out/.keep", "");
        format!(
            "[repositories.{STACK}]\nurl = 'git://127.0.0.1:{}/origin.git'\npoll = '24h'\n\
             webhook_secret = {{ file = 'webhook-secret' }}\n\
             [stacks.{STACK}]\nrepository = '{STACK}'\npath = '{STACK}'\nwritable_paths = ['out']\n{AUTO}\n",
            self.port
        )
    }

    /// Pushes one more file after each `pause`, and judges the time until it is there.
    pub fn measure(mut self, row: &mut Row, daemon: &Daemon, pause: Duration, target: f64) {
        let agent: Agent = Agent::config_builder().proxy(None).build().into();
        let push = |index| {
            let name = format!("pushed{index}");
            self.module += &file(&name, "new").replace("$SITE", "$SITE/out");
            let commit = self.lab.push(&[(STACK, &self.module)]);
            sleep(pause);
            let seen = daemon.get(&format!("/stacks/{STACK}"))["commit"].take();
            assert_ne!(seen, commit, "the daemon found the push without the webhook");

            let began = Instant::now();
            let request = agent.post(format!("{}/api/v1/webhooks/{STACK}", daemon.url));
            let request = request.header("X-Gitlab-Event", "Push Hook");
            request.header("X-Gitlab-Token", SECRET).send("{}").unwrap();
            poll(
                Duration::from_millis(2),
                || self.lab.path("out").join(&name).exists(),
                |exists| *exists,
            );
            let time = began.elapsed().as_secs_f64();
            daemon.reaches(STACK, &commit, "in_sync");
            time
        };
        let times = Vec::from_iter((0..PUSHES).map(push));
        let label = "from the webhook until the first object exists";
        row.judge(label, median(times.clone()), Seconds, Under(target));
        row.note(format!("  the slowest of {PUSHES}"), largest(times), Seconds);
    }
}

pub fn measure(_: &Bench, row: &mut Row) {
    let lab = Lab::new();
    let pusher = Pusher::start(&lab);
    let daemon = lab.serve(&pusher.settings());
    settle(&daemon, 1, "in_sync");
    pusher.measure(row, &daemon, Duration::from_millis(300), 1.0);
}
