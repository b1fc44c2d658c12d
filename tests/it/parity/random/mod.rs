//! Seeded cases. A few have recorded answers; `make parity-random` asks for many more.

mod accounts;
mod edits;
mod grammar;
mod graph;
mod sequence;

use std::env;
use std::path::Path;

use super::expression::Expression;
use super::suite::{self, Case, Group, Options, Record};
use graph::Provider;
use sequence::Sequence;

#[test]
fn expressions_agree() {
    check("expressions", 400, 200, |name, seed| Expression {
        name,
        text: grammar::expression(seed),
        must_fail: None,
    });
}

#[test]
fn graphs_agree() {
    check("graphs", 12, sequence::SEEDS_PER_ENDING, |name, seed| {
        Sequence::new(name, seed, Provider::BuiltIn)
    });
}

#[test]
fn calls_agree() {
    check("calls", 6, sequence::SEEDS_PER_ENDING, |name, seed| {
        Sequence::new(name, seed, Provider::Recorder)
    });
}

/// Case `n` depends on `n` alone, so `SEED=n` with a count of 1 repeats it.
fn check<C: Case>(kind: &str, recorded: u64, batch: u64, case: fn(String, u64) -> C) {
    let number = |name: &str| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let case = |seed| case(format!("random/{kind}:{seed}"), seed);
    let mut options = Options::from_environment();
    let Some(count) = number(&format!("PARITY_{}", kind.to_uppercase())) else {
        let answers = super::cases_folder().join(format!("random/{kind}.answers"));
        let cases = (1..=recorded).map(case).collect();
        return suite::check(&[Group { answers, cases }], &options);
    };

    let first = number("PARITY_SEED").unwrap_or(1);
    let seeds: Vec<_> = (first..first + count).collect();
    let group = |seeds: &[u64]| Group {
        answers: Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!(
            "parity/{kind}-{}-{}.answers",
            seeds[0],
            seeds.len()
        )),
        cases: seeds.iter().copied().map(case).collect(),
    };
    options.record = Record::Missing;
    let groups: Vec<_> = seeds.chunk_by(|a, b| a / batch == b / batch).map(group).collect();
    suite::check(&groups, &options);
}
