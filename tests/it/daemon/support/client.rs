//! A running daemon, seen through its API.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value as Json;
use ureq::Agent;
use ureq::http::request::Builder;
use ureq::http::{HeaderMap, Request};

use super::{Process, Site, eventually};

pub struct Daemon {
    pub process: Process,
    pub token: String,
    pub url: String,
    agent: Agent,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.text).unwrap()
    }
}

impl Daemon {
    /// Waits until it listens. Its log must be JSON.
    pub fn new(mut process: Process) -> Self {
        let log = process.wait_for_text("listening");
        let line = log.lines().find(|line| line.contains("listening")).unwrap();
        let line: Json = serde_json::from_str(line).unwrap();
        let token = Path::new(line["data_dir"].as_str().unwrap()).join("admin-token");
        Self {
            process,
            token: std::fs::read_to_string(token).unwrap_or_default().trim().to_owned(),
            url: line["url"].as_str().unwrap().to_owned(),
            agent: Agent::config_builder()
                .allow_non_standard_methods(true)
                .http_status_as_error(false)
                .max_redirects(0)
                .proxy(None)
                .build()
                .into(),
        }
    }

    /// A command that is a client of this daemon.
    pub fn client(&self, site: &Site, arguments: &[&str]) -> Command {
        let mut command = site.aplomb(arguments);
        command.envs([("APLOMB_URL", &self.url), ("APLOMB_TOKEN", &self.token)]);
        command
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait(), Some(0));
    }

    pub fn send(&self, method: &str, path: &str, token: Option<&str>, body: &str) -> Answer {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        // A server that refuses before the body has arrived ends the connection unannounced.
        if !body.is_empty() {
            request = request.header("Connection", "close");
        }
        if body.starts_with('{') {
            request = request.header("Content-Type", "application/json");
        }
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        self.run(request, body)
    }

    /// Of an event stream, it reads the first line.
    pub fn run(&self, request: Builder, body: &str) -> Answer {
        let (head, mut body) = self.agent.run(request.body(body).unwrap()).unwrap().into_parts();
        let text = match body.mime_type() {
            Some("text/event-stream") => {
                BufReader::new(body.as_reader()).lines().next().unwrap().unwrap()
            }
            _ => body.with_config().limit(u64::MAX).read_to_string().unwrap(),
        };
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// With the token, under `/api/v1`.
    pub fn call(&self, method: &str, path: &str) -> Answer {
        self.call_with(method, path, "")
    }

    pub fn call_with(&self, method: &str, path: &str, body: &str) -> Answer {
        self.send(method, &format!("/api/v1{path}"), Some(&self.token), body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Json {
        let answer = self.call("GET", path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.text);
        answer.json()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Json> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    /// Oldest first, each as `trigger status`.
    pub fn history(&self, stack: &str) -> Vec<String> {
        let word = |json: &Json| json.as_str().unwrap().to_owned();
        let runs = self.items(&format!("/stacks/{stack}/runs"));
        runs.iter()
            .rev()
            .map(|run| format!("{} {}", word(&run["trigger"]), word(&run["status"])))
            .collect()
    }

    pub fn last_run(&self, stack: &str) -> Json {
        self.get(&format!("/runs/{}", self.items(&format!("/stacks/{stack}/runs"))[0]["id"]))
    }

    /// `verb` is `approve` or `reject`. Gives the status of the answer.
    pub fn answer(&self, run: &Json, verb: &str) -> u16 {
        self.call("POST", &format!("/runs/{}/{verb}", run["id"])).status
    }

    /// Waits until the stack has this status at this commit.
    #[track_caller]
    pub fn reaches(&self, stack: &str, commit: &str, status: &str) -> Json {
        let look = || self.get(&format!("/stacks/{stack}"));
        eventually(look, |stack| stack["commit"] == commit && stack["status"] == status)
    }

    /// Gives the stack after a whole reconciliation that began after this call.
    #[track_caller]
    pub fn check(&self, stack: &str) -> Json {
        // The first to end may have begun earlier.
        for _ in 0..2 {
            let before = self.metric("aplomb_checks_total", &[("stack", stack)]);
            assert_eq!(self.call("POST", &format!("/stacks/{stack}/reconcile")).status, 202);
            eventually(
                || self.metric("aplomb_checks_total", &[("stack", stack)]),
                |now| *now > before,
            );
        }
        // The retry of a failed apply may have begun since.
        eventually(|| self.get(&format!("/stacks/{stack}")), |stack| stack["status"] != "applying")
    }

    /// The sum of the series that have these labels. There must be one.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let text = self.send("GET", "/metrics", None, "").text;
        let series = text.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(name)
                && labels
                    .iter()
                    .all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
        });
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} with {labels:?} in {text}"))
    }

    /// How much drift was detected, and how much corrected.
    pub fn drift_counts(&self, stack: &str) -> [f64; 2] {
        ["aplomb_drift_detected_total", "aplomb_drift_corrected_total"]
            .map(|name| self.metric(name, &[("stack", stack)]))
    }
}
