//! `aplomb drift`.

use clap::Args;
use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

use super::output::time;
use super::selection::Selection;
use super::{Api, Output};
use crate::api::types::{Drift, DriftFields, FleetDrift};
use crate::cli::paint::{BAD, BOLD, FAINT, GOOD, Line, PLAIN};
use crate::lang::Diagnostic;
use crate::report::DriftedAttribute;
use crate::web::values::{MAX_LINES_TO_ALIGN, texts};

const LINES_OF_CONTEXT: usize = 3;
/// Two values up to this long share a line.
const SHORT: usize = 40;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    stacks: Selection,
    /// Also what is resolved
    #[arg(long)]
    all: bool,
    /// Also the changes that no plan would undo [default: unless --json is given]
    #[arg(long)]
    unplanned: bool,
    #[command(flatten)]
    output: Output,
}

pub fn list(
    api: &Api,
    Arguments { stacks, all, unplanned, output }: Arguments,
) -> Result<(), Diagnostic> {
    let call = |route: &[&str]| {
        api.at(route)
            .with("all", all.then_some(true))
            .with("unplanned", (unplanned || !output.is_json()).then_some(true))
    };
    if let Some(name) = stacks.only_name() {
        let records: Vec<Drift> = call(&["stacks", name, "drift"]).items(None)?;
        return output.lines(&records, lines(records.iter().map(|it| &it.fields)));
    }
    let names = std::collections::HashSet::<_>::from_iter(
        stacks.matching(api)?.into_iter().map(|it| it.name),
    );
    let mut records: Vec<FleetDrift> = call(&["drift"]).with_labels(&stacks.label).items(None)?;
    records.retain(|it| names.contains(&it.fields.stack));
    output.lines(&records, lines(records.iter().map(|it| &it.fields)))
}

fn lines<'a>(records: impl Iterator<Item = &'a DriftFields>) -> Vec<Line> {
    let mut lines = Vec::from_iter(
        records
            .flat_map(|it| {
                [heading(it), it.attributes.iter().flat_map(diff).collect(), vec![Line::default()]]
            })
            .flatten(),
    );
    if lines.pop().is_none() {
        lines.push("No drift.".to_owned().into());
    }
    lines
}

fn heading(record: &DriftFields) -> Vec<Line> {
    let title = Line::styled(BOLD, format!("{}  {}  ", record.stack, record.address))
        .status(record.kind.as_str());
    let end = record.resolved_at.map(|at| match record.corrected_by {
        Some(run) => format!("undone {} by run {run}", time(at)),
        None => format!("resolved {}", time(at)),
    });
    let made = record.attribution.changed_at.map(|at| {
        format!("made {} {}", time(at), record.attribution.phrase()).trim_end().to_owned()
    });
    let found =
        [Some(format!("record {}, found {}", record.record, time(record.detected_at))), end];
    let facts = [
        Some(Vec::from_iter(found.into_iter().flatten()).join(", ")),
        record.object_id.as_ref().map(|id| format!("id {id}")),
        made,
        record
            .pull_request
            .as_ref()
            .or(record.branch.as_ref())
            .map(|it| format!("proposed to keep: {it}")),
    ];
    [title]
        .into_iter()
        .chain(facts.into_iter().flatten().map(|it| Line::styled(FAINT, format!("  {it}"))))
        .collect()
}

/// From what was expected to what was found.
fn diff(DriftedAttribute { path, expected, actual }: &DriftedAttribute) -> Vec<Line> {
    let (sides, start) = (texts([expected, actual]), Line::styled(PLAIN, format!("  {path}:")));
    if sides.iter().all(|it| it.len() <= SHORT && !it.contains('\n')) {
        return vec![start.plain(" ").with(GOOD, &sides[0]).plain(" -> ").with(BAD, &sides[1])];
    }
    let [old, new] = sides.each_ref().map(|it| Vec::from_iter(it.lines()));
    let row =
        |style, sign: char| move |text: &&str| Line::styled(style, format!("    {sign} {text}"));
    let mut lines = vec![start];
    if old.len().max(new.len()) > MAX_LINES_TO_ALIGN {
        lines.push(Line::styled(FAINT, "    too long to compare here; --json has both values"));
        return lines;
    }
    for (number, steps) in
        group_diff_ops(capture_diff_slices(Algorithm::Myers, &old, &new), LINES_OF_CONTEXT)
            .iter()
            .enumerate()
    {
        lines.extend((number > 0).then(|| Line::styled(FAINT, "      ...")));
        for step in steps {
            let (old, new) = (old[step.old_range()].iter(), new[step.new_range()].iter());
            match step.tag() {
                DiffTag::Equal => lines.extend(old.map(row(PLAIN, ' '))),
                _ => lines.extend(old.map(row(GOOD, '-')).chain(new.map(row(BAD, '+')))),
            }
        }
    }
    lines
}
