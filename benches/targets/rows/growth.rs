//! How time and memory grow from 1,000 `terraform_data` to 10,000.

use crate::Bench;
use crate::lab::Lab;
use crate::meter::{self, Cost};
use crate::report::Target::AtMost;
use crate::report::Unit::{Bytes, Seconds, Times};
use crate::report::{Row, median};
use crate::workloads::{chains, counted};

pub fn measure(bench: &Bench, row: &mut Row) {
    compare(bench, row, "one count", counted);
    compare(bench, row, "chains of 10", |blocks| chains(blocks, 10));
    compare(bench, row, "chains of 100", |blocks| chains(blocks, 100));
}

fn compare(bench: &Bench, row: &mut Row, shape: &str, module: fn(usize) -> String) {
    let sizes = [bench.scaled(1000), 10 * bench.scaled(1000)];
    let costs = bench.repeat(|_| sizes.map(|size| apply_and_plan(&module(size))));
    for (step, name) in ["plan and apply", "plan again"].into_iter().enumerate() {
        let mut judge = |what, unit: crate::report::Unit, figure: fn(Cost) -> f64| {
            let [small, large] =
                [0, 1].map(|size| median(costs.iter().map(|costs| figure(costs[size][step]))));
            let label =
                format!("{shape}, {name}, {what}: {} / {}", unit.show(large), unit.show(small));
            row.judge(label, large / small, Times, AtMost(12.0));
        };
        judge("time", Seconds, |cost| cost.wall);
        judge("peak RSS", Bytes, |cost| cost.memory);
    }
}

fn apply_and_plan(module: &str) -> [Cost; 2] {
    let lab = Lab::new();
    lab.write("stack/main.tf", module);
    [["apply", "--auto-approve"], ["plan", "--detailed-exitcode"]]
        .map(|arguments| meter::run(&mut lab.aplomb("stack", &arguments)))
}
