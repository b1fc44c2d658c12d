//! From a `kubectl patch` in a large stack to its record of drift, by the cluster's audit events.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Bench;
use crate::lab::{AUTO, Lab};
use crate::report::Target::Under;
use crate::report::Unit::{Count, Seconds};
use crate::report::{Row, largest, median};
use crate::support::cluster::{kubectl, start_audited_cluster};
use crate::support::poll;

/// Longer than the time for which the daemon merges events after one that was news.
const PAUSE: Duration = Duration::from_secs(6);

pub fn measure(bench: &Bench, row: &mut Row) {
    let (lab, count) = (Lab::new(), bench.scaled(1000));
    lab.push(&[("app", "locals {}")]);
    let daemon = lab.serve(&format!(
        "[repositories.infra]\nurl = 'origin.git'\n\
         [stacks.app]\nrepository = 'infra'\npath = 'app'\ninterval = '1h'\n{AUTO}"
    ));
    let (_cluster, url) = start_audited_cluster(&lab, &daemon);
    let module = format!(
        r#"provider "kubernetes" {{
             host     = "{url}"
             token    = "admin-token"
             insecure = true
           }}
           resource "kubernetes_config_map_v1" "each" {{
             count = {count}
             metadata {{ name = "map-${{count.index}}" }}
             data = {{ colour = "green" }}
           }}"#
    );
    let commit = lab.push(&[("app", &module)]);
    daemon.reaches("app", &commit, "in_sync");

    let reads = || daemon.metric("aplomb_provider_calls_total", &[("call", "ReadResource")]);
    let patches = bench.repeat(|index| {
        sleep(PAUSE);
        let (name, before, began) = (format!("map-{index}"), reads(), Instant::now());
        kubectl(&lab, &url, &["patch", "configmap", &name, "-p", r#"{"data": {"colour": "red"}}"#]);
        let record = || {
            daemon
                .items("/drift?all=true")
                .into_iter()
                .find(|it| it["id"] == format!("default/{name}"))
        };
        let found = poll(Duration::from_millis(10), record, Option::is_some).unwrap();
        let (reported, reads) = (began.elapsed().as_secs_f64(), reads() - before);
        assert_eq!(found["changed_by"], "on-call");
        poll(Duration::from_millis(100), record, |it| {
            it.as_ref().unwrap()["corrected_by"].is_number()
        });
        let undone = began.elapsed().as_secs_f64();
        assert_eq!(
            kubectl(&lab, &url, &["get", "configmap", &name, "-o", "jsonpath={.data.colour}"]),
            "green"
        );
        daemon.reaches("app", &commit, "in_sync");
        [reported, reads, undone]
    });
    let all = |figure: usize| patches.iter().map(move |it| it[figure]);
    row.judge(
        "from `kubectl patch` until it is reported, at most",
        largest(all(0)),
        Seconds,
        Under(2.0),
    );
    row.judge("reads until then, at most", largest(all(1)), Count, Under(10.0));
    row.note("until it is undone", median(all(2)), Seconds);
}
