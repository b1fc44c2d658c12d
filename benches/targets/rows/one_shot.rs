//! `aplomb plan` of the AWS stack, against `tofu plan`.

use crate::Bench;
use crate::cloud::Cloud;
use crate::meter::{self, Cost};
use crate::report::Target::AtLeast;
use crate::report::Unit::{Seconds, Times};
use crate::report::{Row, median};

/// The apply that made the stack has cached the schema.
pub fn plan(bench: &Bench, row: &mut Row) {
    let tofu = bench.cloud.tofu_plans(bench.repeats);
    let mut plan = bench.cloud.lab.aplomb(Cloud::FOLDER, &["plan", "--detailed-exitcode"]);
    let ours = bench.repeat(|_| meter::run(&mut plan));
    let medians = |figure: fn(&Cost) -> f64| [tofu, &ours].map(|it| median(it.iter().map(figure)));

    let [tofu, ours] = medians(|cost| cost.wall);
    row.note("time of tofu plan", tofu, Seconds);
    row.note("time of aplomb plan", ours, Seconds);
    row.judge("tofu / aplomb, in time", tofu / ours, Times, AtLeast(5.0));
    let [tofu, ours] = medians(|cost| cost.cpu);
    row.note("CPU of tofu plan", tofu, Seconds);
    row.note("CPU of aplomb plan", ours, Seconds);
    row.note("tofu / aplomb, in CPU", tofu / ours, Times);
}
