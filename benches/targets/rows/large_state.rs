//! A commit that changes one of 5,000 objects, against `tofu apply`, and a page of those objects.

use std::time::{Duration, Instant};

use crate::lab::{AUTO, Lab};
use crate::report::Target::{AtLeast, Under};
use crate::report::Unit::{Bytes, Seconds, Times};
use crate::report::{Row, largest, median};
use crate::support::output_of;
use crate::workloads::bulky;
use crate::{Bench, meter};

pub fn measure(bench: &Bench, row: &mut Row) {
    let (lab, count) = (Lab::new(), bench.scaled(5000));
    let commit = lab.push(&[("large", &bulky(count, 0)), ("small", &bulky(count / 10, 0))]);
    let settings = format!(
        "[repositories.infra]\nurl = 'origin.git'\n[defaults]\nrepository = 'infra'\ninterval = '1h'\n{AUTO}\n\
         [stacks.large]\npath = 'large'\n[stacks.small]\npath = 'small'"
    );
    let daemon = lab.serve(&settings);
    for stack in ["large", "small"] {
        daemon.reaches(stack, &commit, "in_sync");
    }

    let ours = bench.repeat(|index| {
        let sample = || meter::memory(&daemon);
        let (samples, time) = meter::during(Duration::from_millis(100), sample, || {
            let began = Instant::now();
            daemon.reaches("large", &lab.push(&[("large", &bulky(count, index + 1))]), "in_sync");
            began.elapsed().as_secs_f64()
        });
        assert_eq!(daemon.last_run("large")["summary"]["change"], 1);
        (time, largest(samples.iter().map(|it| it.daemon + it.providers)))
    });
    let [large, small] =
        ["large", "small"].map(|it| meter::time(|| daemon.get(&format!("/stacks/{it}/resources"))));

    let mut pull = lab.aplomb(".", &["state", "pull", "large"]);
    let state =
        output_of(pull.envs([("APLOMB_URL", &daemon.url), ("APLOMB_TOKEN", &daemon.token)]));
    lab.write("tofu/terraform.tfstate", &state);
    let tofu = bench.repeat(|index| {
        lab.write("tofu/main.tf", &bulky(count, index + 100));
        output_of(&mut lab.tofu("tofu", &["init"]));
        meter::run(&mut lab.tofu("tofu", &["apply", "-auto-approve"]))
    });

    let (time, tofu_time) =
        (median(ours.iter().map(|it| it.0)), median(tofu.iter().map(|it| it.wall)));
    row.note("the state file", state.len() as f64, Bytes);
    row.note("time of tofu apply", tofu_time, Seconds);
    row.note("time from the commit until the stack is in sync", time, Seconds);
    row.judge("tofu / aplomb, in time", tofu_time / time, Times, AtLeast(5.0));
    row.note("peak RSS of tofu", largest(tofu.iter().map(|it| it.memory)), Bytes);
    row.judge(
        "peak of the daemon and its runner",
        largest(ours.iter().map(|it| it.1)),
        Bytes,
        Under(400e6),
    );
    row.note("a page of /resources", large, Seconds);
    row.judge("  against that of a stack of a tenth the size", large / small, Times, Under(2.0));
}
