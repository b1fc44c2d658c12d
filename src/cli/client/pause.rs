//! `aplomb pause` and `aplomb resume`.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::selection::{self, Selection};
use super::{Api, Output};
use crate::api::types::{self, Stack};
use crate::cli::values::{duration, moment};
use crate::lang::Diagnostic;
use crate::store::StackStatus;

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    stacks: Stacks,
    /// Why, for whoever looks next
    #[arg(long)]
    reason: Option<String>,
    /// When to resume, such as 2026-03-02T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<jiff::Timestamp>,
    /// How long to pause, such as 8h
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "until", value_parser = duration)]
    duration: Option<Duration>,
}

#[derive(Args)]
#[command(mut_arg("stacks", selection::required))]
pub struct Stacks {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

pub fn pause(
    api: &Api,
    Pause { stacks, reason, until, duration }: Pause,
) -> Result<(), Diagnostic> {
    let body = types::Pause {
        unless_paused: false,
        reason,
        until,
        duration: duration.map(|it| format!("{}ms", it.as_millis())),
    };
    stacks.each(
        api,
        ("pause", &body),
        |_| true,
        |Stack { name, status, .. }| {
            let running = (*status == StackStatus::Applying)
                .then(|| "An apply that had begun is still running.".into());
            [format!("`{name}` is paused. It is still checked, and nothing is applied.")]
                .into_iter()
                .chain(running)
                .collect()
        },
    )
}

pub fn resume(api: &Api, stacks: Stacks) -> Result<(), Diagnostic> {
    let is_paused = |it: &Stack| it.status == StackStatus::Paused || it.pause.is_some();
    stacks.each(api, ("resume", &json!({})), is_paused, |it| {
        vec![format!("`{}` is no longer paused.", it.name)]
    })
}

impl Stacks {
    /// One name gives one stack as JSON, and anything else an array. A refusal does not stop the rest.
    fn each(
        &self,
        api: &Api,
        (verb, body): (&str, &impl Serialize),
        applies: fn(&Stack) -> bool,
        lines: fn(&Stack) -> Vec<String>,
    ) -> Result<(), Diagnostic> {
        let call = |name: &str| api.at(&["stacks", name, verb]).post::<Stack>(body);
        if let Some(name) = self.selection.only_name() {
            let answer = call(name)?;
            return self.output.lines(&answer, lines(&answer));
        }
        let (mut done, mut refused) = (Vec::new(), Vec::new());
        for stack in self.selection.at_least_one(api)?.into_iter().filter(applies) {
            match call(&stack.name) {
                Ok(answer) => done.push(answer),
                Err(trouble) => refused.push(format!("{}: {}", stack.name, trouble.error.summary)),
            }
        }
        let none =
            (done.is_empty() && refused.is_empty()).then(|| "None of them is paused.".to_owned());
        self.output.lines(&done, done.iter().flat_map(lines).chain(none).collect())?;
        match refused.len() {
            0 => Ok(()),
            count => Err(Diagnostic::error(format!("cannot {verb} {count} of the stacks"))
                .detail(refused.join("\n"))),
        }
    }
}
