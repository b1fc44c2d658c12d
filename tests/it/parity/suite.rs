//! Selects cases, records what is asked for, and compares.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{env, thread};

use regex::Regex;

use super::facts::{self, Facts};
use super::{answers, calls, order};

const LINES_SHOWN: usize = 6;

pub trait Case: Sync + Sized {
    fn name(&self) -> &str;
    /// Changes whenever the answer may.
    fn key(&self) -> String;
    /// Shown with a failure.
    fn title(&self) -> String;
    /// OpenTofu's answer to each, or why the case is no good.
    fn record(cases: &[&Self]) -> Vec<Result<Facts, String>>;
    /// Our answers to each. With `live`, OpenTofu may take part.
    fn observe(cases: &[&Self], live: bool) -> Vec<Vec<Observed>>;
}

#[derive(Default)]
pub struct Observed {
    pub facts: Facts,
    /// Helps to explain a difference.
    pub said: String,
}

/// Cases that share a file of answers, and may share a run.
pub struct Group<C> {
    pub answers: PathBuf,
    pub cases: Vec<C>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Record {
    Nothing,
    Missing,
    All,
}

pub struct Options {
    pub record: Record,
    only: Vec<Regex>,
}

#[derive(Default)]
struct Tally {
    compared: usize,
    refused: usize,
    failures: Vec<String>,
}

impl Options {
    pub fn from_environment() -> Self {
        let record = match env::var("PARITY_RECORD").unwrap_or_default().as_str() {
            "" => Record::Nothing,
            "missing" => Record::Missing,
            "all" => Record::All,
            other => panic!("PARITY_RECORD is `{other}`, not `missing` or `all`"),
        };
        let only = env::var("PARITY_ONLY").unwrap_or_default();
        let pattern = |glob| format!("^{}$", regex::escape(glob).replace(r"\*", ".*"));
        Self {
            record,
            only: only.split_whitespace().map(|glob| Regex::new(&pattern(glob)).unwrap()).collect(),
        }
    }

    fn selects(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|glob| glob.is_match(name))
    }
}

pub fn check<C: Case>(groups: &[Group<C>], options: &Options) {
    let (queue, tally) = (Mutex::new(groups.iter()), Mutex::new(Tally::default()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            scope.spawn(|| {
                while let Some(group) = next() {
                    check_group(group, options, &tally);
                }
            });
        }
    });
    let Tally { compared, refused, mut failures } = tally.into_inner().unwrap();
    println!("{compared} cases compared, of which OpenTofu refuses {refused} in whole or in part");
    let known = include_str!("../../parity/random/known-differences.txt");
    let is_known = |failure: &mut String| {
        known.lines().any(|name| failure.starts_with(&format!("FAIL {name} ")))
    };
    println!("{} differ in a known way", failures.extract_if(.., is_known).count());
    failures.sort();
    assert!(failures.is_empty(), "\n{}\n{} cases failed", failures.join("\n"), failures.len());
}

fn check_group<C: Case>(group: &Group<C>, options: &Options, tally: &Mutex<Tally>) {
    let fail = |case: &C, lines: &[String]| {
        let report = format!("FAIL {} {}\n{}", case.name(), case.title(), lines.join("\n"));
        tally.lock().unwrap().failures.push(report.trim_end().replace('\n', "\n    "));
    };
    let mut cases: Vec<_> =
        group.cases.iter().filter(|case| options.selects(case.name())).collect();
    let mut answers = answers::read(&group.answers);

    let mut asked = cases.clone();
    asked.retain(|case| match options.record {
        Record::Nothing => false,
        Record::Missing => !answers.contains_key(&case.key()),
        Record::All => true,
    });
    if !asked.is_empty() {
        for (case, answer) in asked.iter().zip(C::record(&asked)) {
            match answer {
                Ok(mut facts) => {
                    calls::sort(&mut facts);
                    answers.insert(case.key(), facts);
                }
                Err(reason) => {
                    fail(case, &[format!("the case is broken: {reason:.800}")]);
                    cases.retain(|other| other.name() != case.name());
                }
            }
        }
        answers::write(&group.answers, group.cases.iter().map(C::key), &answers);
    }

    let (cases, unanswered): (Vec<_>, _) =
        cases.into_iter().partition(|case| answers.contains_key(&case.key()));
    for case in unanswered {
        fail(case, &["has no recorded answer; run `make parity RECORD=missing`".to_owned()]);
    }
    for (case, runs) in cases.iter().zip(C::observe(&cases, options.record == Record::All)) {
        let expected = &answers[&case.key()];
        for Observed { mut facts, said } in runs {
            calls::align(expected, &mut facts);
            order::restrict(expected, &mut facts);
            let mut lines = facts::differences(expected, &facts);
            if !lines.is_empty() {
                lines.truncate(LINES_SHOWN);
                lines.push(format!("{said:.600}"));
                fail(case, &lines);
                break;
            }
        }
        let mut tally = tally.lock().unwrap();
        tally.compared += 1;
        tally.refused += usize::from(expected.values().any(|fact| fact == "refused"));
    }
}
