//! Figures, their targets, and how they are printed.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::lab::binary;
use crate::support::{output_of, postgres};

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Times,
    Share,
    Count,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    Over(f64),
}

/// What one row of the table of targets has found.
#[derive(Default)]
pub struct Row {
    lines: Vec<Line>,
    /// Why its figures do not show what they should.
    faults: Vec<String>,
}

struct Line {
    label: String,
    value: f64,
    unit: Unit,
    target: Option<Target>,
}

impl Row {
    pub fn note(&mut self, label: impl Into<String>, value: f64, unit: Unit) {
        self.lines.push(Line { label: label.into(), value, unit, target: None });
    }

    pub fn judge(&mut self, label: impl Into<String>, value: f64, unit: Unit, target: Target) {
        self.lines.push(Line { label: label.into(), value, unit, target: Some(target) });
    }

    pub fn require(&mut self, holds: bool, fault: impl Into<String>) {
        self.faults.extend((!holds).then(|| fault.into()));
    }

    pub fn has_failed(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn print(&self, name: &str, took: Duration) {
        let mut text = format!("\n{name} (measured in {} s)\n", took.as_secs());
        for Line { label, value, unit, target } in &self.lines {
            text += &format!("  {label:<78} {:>10}", unit.show(*value));
            if let Some(target) = *target {
                let (words, bound, is_met) = match target {
                    Target::AtLeast(bound) => ("at least", bound, *value >= bound),
                    Target::AtMost(bound) => ("at most", bound, *value <= bound),
                    Target::Under(bound) => ("under", bound, *value < bound),
                    Target::Over(bound) => ("over", bound, *value > bound),
                };
                let verdict = match (self.has_failed(), is_met) {
                    (true, _) => "void",
                    (false, true) => "met",
                    (false, false) => "MISSED",
                };
                text += &format!("   {verdict:<6} {words} {}", unit.show(bound));
            }
            text.push('\n');
        }
        text.extend(self.faults.iter().map(|fault| format!("  FAILED: {fault}\n")));
        print!("{text}");
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::Bytes => format!("{:.1} MB", value / 1e6),
            Self::Times => format!("{value:.2} x"),
            Self::Share => format!("{:.1} %", value * 100.0),
            Self::Count => format!("{value:.0}"),
        }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(0.5, values)
}

pub fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(1.0, values)
}

pub fn quantile(share: f64, values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let place = share * (values.len() - 1) as f64;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// What is measured, and on which machine.
pub fn print_head(scale: f64) {
    let field = |file, name| {
        let text = fs::read_to_string(file).unwrap();
        let line = text.lines().find(|line| line.starts_with(name));
        line.and_then(|line| line.split_once(':')).map_or("?", |(_, it)| it.trim()).to_owned()
    };
    let programs = [binary(), "tofu".into(), postgres::programs().join("postgres")];
    for program in programs {
        let version = output_of(Command::new(&program).arg("--version"));
        println!("{} ({})", version.lines().next().unwrap(), program.display());
    }
    println!(
        "{} cores of {}, {} of memory, load {}",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name"),
        field("/proc/meminfo", "MemTotal"),
        fs::read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap(),
    );
    println!("CPU includes processes that have ended. Memory is PSS, unless it says RSS.");
    if scale != 1.0 {
        println!("Workloads have {scale} of their size, for which the targets are not meant.");
    }
}
