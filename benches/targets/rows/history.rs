//! The time of a page out of 100,000 runs, against one out of 1,000.

use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::report::Target::AtMost;
use crate::report::Unit::{Seconds, Times};
use crate::report::{Row, median};
use crate::support::{Daemon, data};

const STACKS: usize = 5;
const REQUESTS: usize = 21;

/// With common values, values that only the oldest runs have, and values that none has.
const FILTERS: [&str; 17] = [
    "",
    "cursor=OLD",
    "status=applied",
    "status=cancelled",
    "status=awaiting_approval",
    "trigger=drift",
    "trigger=manual",
    "status=applied&trigger=manual",
    "commit=bbbbbbb",
    "commit=aaaaaaa",
    "commit=ccccccc",
    "address=local_file.each",
    "address=local_file.rare",
    "address=local_file.absent",
    "since=2000-01-01T00:00:00Z",
    "since=2024-12-31T23:30:00Z",
    "since=2030-01-01T00:00:00Z",
];

struct History {
    daemon: Daemon,
    /// May see a quiet stack and a busy one.
    limited_token: String,
    _lab: Lab,
}

impl History {
    fn of(runs: usize) -> Self {
        let lab = Lab::new();
        let repository = lab.repository("s", STACKS, &data("one", "1"));
        let daemon = lab.serve(&format!("{repository}{AUTO}\ninterval = '1h'"));
        settle(&daemon, STACKS, "in_sync");
        lab.sql(&include_str!("history.sql").replace(":runs", &runs.to_string()));
        assert_eq!(daemon.items("/runs")[0]["id"], runs);
        let token = r#"{"name": "limited", "role": "viewer", "stacks": ["s-0", "s-1"]}"#;
        let token = daemon.call_with("POST", "/tokens", token).json();
        Self { limited_token: token["token"].as_str().unwrap().into(), daemon, _lab: lab }
    }

    /// Gives the time, and the answer.
    fn get(&self, route: &str, is_limited: bool) -> (f64, String) {
        let token = if is_limited { &self.limited_token } else { &self.daemon.token };
        let began = Instant::now();
        let answer = self.daemon.send("GET", route, Some(token), "");
        assert_eq!(answer.status, 200, "{route}: {}", answer.text);
        (began.elapsed().as_secs_f64(), answer.text)
    }
}

pub fn measure(bench: &Bench, row: &mut Row) {
    let histories = [1000, bench.scaled(100_000).max(1000)].map(History::of);
    let mut compare = |label: String, route: &str, is_limited| {
        let get = || histories.each_ref().map(|history| history.get(route, is_limited));
        let [few, many] = get().map(|(_, page)| page.matches("\"trigger\":").count());
        row.require(
            few == many,
            format!("{label} gives {few} runs of one history, {many} of the other"),
        );
        // In turns, so that whatever else the machine does slows both alike.
        let times = [(); REQUESTS].map(|()| get().map(|(time, _)| time));
        let [small, large] = [0, 1].map(|size| median(times.map(|times| times[size])));
        let label = format!("{label}: {} / {}", Seconds.show(large), Seconds.show(small));
        row.judge(label, large / small, Times, AtMost(2.0));
    };

    let lists = [
        ("all", "/runs", false),
        ("two stacks", "/runs", true),
        ("a busy stack", "/stacks/s-1/runs", false),
        ("a quiet stack", "/stacks/s-0/runs", false),
    ];
    for (name, list, is_limited) in lists {
        for filter in FILTERS {
            let query = filter.replace("OLD", &BASE64_URL_SAFE_NO_PAD.encode("600"));
            compare(format!("{name} ?{filter}"), &format!("/api/v1{list}?{query}"), is_limited);
        }
    }
    for route in ["/api/v1/runs/1", "/api/v1/stacks", "/metrics"] {
        compare(route.into(), route, false);
    }
}
