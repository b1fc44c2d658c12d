//! The metrics, the alert rules and the Grafana dashboard, in a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value as Json, json};
use ureq::Agent;

use super::{edited, list, read, shipped};
use crate::daemon::support::{
    Daemon, Process, Receiver, Site, data, eventually, file, free_ports, output_of,
};

const RULES: &str = "deploy/prometheus/alerts.yml";

struct Prometheus {
    _process: Process,
    url: String,
    agent: Agent,
    started: Timestamp,
}

impl Prometheus {
    /// With the shipped configuration and rules, at a faster pace.
    fn start(site: &Site, daemon: &Daemon) -> Self {
        site.write("alerts.yml", &edited(RULES, &[("15 * 60", "1"), ("[3m]", "[3s]")]));
        let target = daemon.url.trim_start_matches("http://");
        let changes = [("aplomb:7373", target), ("15s", "1s"), ("# labels:", "labels:")];
        site.write("prometheus.yml", &edited("deploy/prometheus/prometheus.yml", &changes));
        let [port] = free_ports();
        let mut process = Process::start(site.command("prometheus").args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=samples",
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ]));
        process.wait_for_text("Server is ready");
        Self {
            _process: process,
            url: format!("http://127.0.0.1:{port}/api/v1"),
            agent: Agent::config_builder().http_status_as_error(false).proxy(None).build().into(),
            started: Timestamp::now(),
        }
    }

    #[track_caller]
    fn get(&self, route: &str, query: &[(&str, &str)]) -> Json {
        let request = self.agent.get(format!("{}/{route}", self.url)).query_pairs(query.to_vec());
        let mut answer: Json = request.call().unwrap().body_mut().read_json().unwrap();
        assert_eq!(answer["status"], "success", "{query:?}: {answer}");
        answer["data"].take()
    }

    /// Whether the query has given a number at any time.
    #[track_caller]
    fn has_data(&self, query: &str) -> bool {
        let [start, end] = [self.started, Timestamp::now()].map(|time| time.to_string());
        let range = [("query", query), ("start", &start), ("end", &end), ("step", "0.5")];
        let found = self.get("query_range", &range);
        let mut points = list(&found["result"]).iter().flat_map(|series| list(&series["values"]));
        points.any(|point| point[1] != "NaN")
    }

    /// The labels of each alert that fires.
    fn firing(&self) -> Vec<Json> {
        let alerts = self.get("alerts", &[]);
        let firing = list(&alerts["alerts"]).iter().filter(|alert| alert["state"] == "firing");
        firing.map(|alert| alert["labels"].clone()).collect()
    }
}

/// The first group of each match.
fn matches(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn the_rules_pass_their_tests_and_each_is_tested_and_documented() {
    let tests = "deploy/prometheus/alerts.test.yml";
    output_of(Site::new().command("promtool").args(["test", "rules"]).arg(shipped(tests)));
    let alerts = matches(r"- alert: (\w+)", &read(RULES));
    assert_eq!(alerts, matches(r"- alertname: (\w+)", &read(tests)));
    assert_eq!(alerts, matches(r"(?m)^\| `(Aplomb\w+)`", &read("docs/alerts.md")));
}

#[test]
fn prometheus_scrapes_the_daemon_alerts_on_drift_and_feeds_the_dashboard() {
    let (site, slack) = (Site::without_sandbox(), Receiver::start());
    let target = format!("[notifications.ops]\nkind = 'slack'\nurl = '{}'", slack.url("/ops"));
    site.configure(&[
        (
            "app",
            &format!("new = true\ndrift = 'approve'\ninterval = '1s'\ndiscover = true\n{target}"),
        ),
        ("vanished", "new = true"),
    ]);
    let commit = site.push(&[("app", &file("motd", "hello")), ("vanished", &data("a", "1"))]);
    let daemon = site.serve();
    let prometheus = Prometheus::start(&site, &daemon);
    daemon.reaches("vanished", &commit, "in_sync");
    fs::remove_dir_all(site.path("clone/vanished")).unwrap();
    let commit = site.push(&[]);
    daemon.reaches("app", &commit, "in_sync");
    eventually(|| prometheus.has_data("aplomb_provider_processes"), |found| *found);
    assert_eq!(daemon.call("POST", "/stacks/app/discover").status, 200);
    let metrics = daemon.send("GET", "/metrics", None, "").text;
    assert!(prometheus.firing().is_empty());

    site.write("motd", "changed by hand");
    let expected = json!({
        "alertname": "AplombDriftLasting", "namespace": "production", "stack": "app", "severity": "warning",
    });
    assert_eq!(eventually(|| prometheus.firing(), |alerts| !alerts.is_empty()), [expected]);
    daemon.reaches("app", &commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    eventually(|| prometheus.firing(), Vec::is_empty);
    assert_eq!(site.read("motd"), "hello");

    let intervals = matches(r"(?m)^aplomb_check_interval_seconds(.*)", &metrics);
    assert_eq!(Vec::from_iter(intervals), [r#"{stack="app"} 1"#]);
    site.write("metrics", &metrics);
    let scraped = File::open(site.path("metrics")).unwrap();
    output_of(site.command("promtool").args(["check", "metrics"]).stdin(scraped));
    the_manual_has_exactly_these(&metrics);
    the_rules_run_on_series_that_exist(&prometheus);
    every_query_of_the_dashboard_has_data(&prometheus);
}

fn the_manual_has_exactly_these(metrics: &str) {
    let labels_of = |name: String| {
        let series = Vec::from_iter(matches(&format!(r"(?m)^{name}\{{(.*)"), metrics));
        (name, matches(r#"(\w+)=""#, &series.join(" ")))
    };
    let exported: BTreeMap<_, _> =
        matches(r"# TYPE (\w+)", metrics).into_iter().map(labels_of).collect();
    // A metric with labels is in no scrape until it has a series.
    let code = read("src/controller/metrics.rs") + &read("src/controller/stack_metrics.rs");
    let declared = matches(r#""(aplomb_\w+)""#, &code);
    assert_eq!(declared, exported.keys().cloned().collect());
    let rows = matches(r"(?m)^\| `(aplomb_\w+` \|[^|]*)", &read("docs/metrics.md"));
    let rows = rows.iter().map(|row| row.split_once('`').unwrap());
    let documented = rows.map(|(name, labels)| (name.to_owned(), matches(r"`(\w+)`", labels)));
    assert_eq!(exported, documented.collect());
}

/// The tests of the rules make up their series, so they would not notice a name that is wrong.
fn the_rules_run_on_series_that_exist(prometheus: &Prometheus) {
    let rules = prometheus.get("rules", &[]);
    for rule in list(&rules["groups"]).iter().flat_map(|group| list(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
    for selector in matches(r"\b((?:aplomb_\w+|up\b)(?:\{.*?\})?)", &read(RULES)) {
        assert!(prometheus.has_data(&selector), "{selector}");
    }
}

fn every_query_of_the_dashboard_has_data(prometheus: &Prometheus) {
    let values = [("$namespace", ".*"), ("$stack", ".*"), ("$__rate_interval", "1m")];
    let dashboard: Json =
        serde_json::from_str(&edited("deploy/grafana/aplomb.json", &values)).unwrap();
    for panel in list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
        assert!(!list(&panel["targets"]).is_empty(), "{panel}");
        for query in list(&panel["targets"]).iter().map(|it| it["expr"].as_str().unwrap()) {
            eventually(|| (query, prometheus.has_data(query)), |(_, found)| *found);
        }
    }
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query")
    {
        let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (selector, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        let values = prometheus.get(&format!("label/{label}/values"), &[("match[]", selector)]);
        assert!(!list(&values).is_empty(), "{variable}");
    }
}
