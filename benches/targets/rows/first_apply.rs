//! The first apply of 1,000 files into PostgreSQL, against `tofu apply` on its `pg` backend.

use std::fs;
use std::time::Instant;

use crate::Bench;
use crate::lab::{AUTO, Lab, settle};
use crate::meter;
use crate::report::Target::Over;
use crate::report::Unit::{Seconds, Times};
use crate::report::{Row, median};
use crate::support::output_of;
use crate::workloads;

/// Both write to the daemon's private server, which syncs each commit to disk.
pub fn measure(bench: &Bench, row: &mut Row) {
    let (lab, count) = (Lab::new(), bench.scaled(1000));
    let module = workloads::files(count);
    let names = bench.repeat(|index| format!("files{index}"));
    lab.push(&Vec::from_iter(names.iter().map(|name| (name.as_str(), "locals {}"))));
    let stack = |name| format!("[stacks.{name}]\npath = '{name}'\n");
    let daemon = lab.serve(&format!(
        "[repositories.infra]\nurl = 'origin.git'\n\
         [defaults]\nrepository = 'infra'\ninterval = '1h'\n{AUTO}\n{}",
        String::from_iter(names.iter().map(stack))
    ));
    settle(&daemon, names.len(), "in_sync");
    assert_eq!(lab.sql("SHOW fsync; SHOW synchronous_commit"), "on\non");

    let ours = bench.repeat(|index| {
        let (cpu, began) = (meter::cpu(&daemon), Instant::now());
        let commit = lab.push(&[(&names[index], &module)]);
        let stack = daemon.reaches(&names[index], &commit, "in_sync");
        assert_eq!(stack["resources"], count);
        (began.elapsed().as_secs_f64(), meter::cpu(&daemon) - cpu)
    });
    let tofu = bench.repeat(|index| {
        let (folder, url) = (&names[index], lab.database_url());
        let backend = format!("conn_str = \"{url}\"\nschema_name = \"{folder}\"");
        let backend = format!("terraform {{\nbackend \"pg\" {{\n{backend}\n}}\n}}\n");
        lab.write(&format!("{folder}/main.tf"), &(backend + &module));
        output_of(&mut lab.tofu(folder, &["init"]));
        let before = meter::cpu(&daemon);
        let cost = meter::run(&mut lab.tofu(folder, &["apply", "-auto-approve"]));
        assert_eq!(fs::read_dir(lab.path(folder).join("out")).unwrap().count(), count);
        (cost.wall, cost.cpu + (meter::cpu(&daemon) - before).database)
    });

    let (tofu_time, time) =
        (median(tofu.iter().map(|it| it.0)), median(ours.iter().map(|it| it.0)));
    row.note("time of tofu apply", tofu_time, Seconds);
    row.note("time from the commit until the stack is in sync", time, Seconds);
    row.judge("tofu / aplomb, in time", tofu_time / time, Times, Over(1.0));
    let tofu_cpu = median(tofu.iter().map(|it| it.1));
    let cpu = median(ours.iter().map(|it| it.1.total()));
    row.note("CPU of tofu apply", tofu_cpu, Seconds);
    row.note("CPU of aplomb", cpu, Seconds);
    let floor = median(ours.iter().map(|it| it.1.providers));
    row.note("  the providers, which are the floor", floor, Seconds);
    row.note("tofu / aplomb, in CPU", tofu_cpu / cpu, Times);
}
