//! The rows of the table of targets. Each has its own folders and ports.

mod event;
mod first_apply;
mod fleet;
mod growth;
mod history;
mod large_fleet;
mod large_state;
mod one_shot;
mod soak;
mod steady;
mod takeover;
mod webhook;

use crate::Bench;
use crate::report::Row;

type Measure = fn(&Bench, &mut Row);

pub const ALL: [(&str, Measure); 16] = [
    ("steady-aws", steady::aws),
    ("steady-identity", steady::aws_by_identity),
    ("steady-10", steady::ten_files),
    ("steady-1000", steady::thousand_files),
    ("plan", one_shot::plan),
    ("first-apply", first_apply::measure),
    ("growth", growth::measure),
    ("webhook", webhook::measure),
    ("event", event::measure),
    ("fleet", fleet::files),
    ("fleet-aws", fleet::aws),
    ("fleet-10000", large_fleet::measure),
    ("large-state", large_state::measure),
    ("takeover", takeover::measure),
    ("history", history::measure),
    ("soak", soak::measure),
];
