//! An answer of the API, as JSON or for people.

use anstyle::Style;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::cli::console;
use crate::cli::paint::{self, BOLD, Line, PLAIN};
use crate::lang::Diagnostic;
use crate::report::printable;
use crate::store::Time;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// A heading, and the cell that an item has under it.
pub type Column<T> = (&'static str, fn(&T) -> String);

impl Output {
    pub fn is_json(self) -> bool {
        self.json
    }

    pub fn lines(
        self,
        answer: &impl Serialize,
        lines: Vec<impl Into<Line>>,
    ) -> Result<(), Diagnostic> {
        if self.json {
            return console::print_json(&format!("{:#}\n", json!(answer)));
        }
        console::print_lines(&Vec::from_iter(lines.into_iter().map(Into::into)))
    }

    /// As JSON, it is an array.
    pub fn table<T: Serialize>(self, items: &[T], columns: &[Column<T>]) -> Result<(), Diagnostic> {
        self.lines(&items, table(items, columns))
    }
}

/// Nothing for `None`.
pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A string without its quotes, and nothing for null.
pub fn text(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// To the second.
pub fn time(time: impl Into<Option<Time>>) -> String {
    or_blank(time.into().map(|Time(time)| format!("{time:.0}")))
}

pub fn short_commit(id: Option<&str>) -> String {
    id.unwrap_or_default().chars().take(8).collect()
}

/// One item, with a line for each cell that is not empty. Further lines of a cell are indented.
pub fn fields<T>(item: &T, columns: &[Column<T>]) -> Vec<Line> {
    let width = columns.iter().map(|(heading, _)| heading.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (heading, cell) in columns {
        let labels = std::iter::once(*heading).chain(std::iter::repeat(""));
        let line = |(label, line): (&str, &str)| {
            Line::styled(BOLD, format!("{label:width$}  ")).with(style(heading, line), line)
        };
        lines.extend(labels.zip(cell(item).lines()).map(line));
    }
    lines
}

pub fn table<T>(items: &[T], columns: &[Column<T>]) -> Vec<Line> {
    // Each with the spaces that it owes, which only a further cell makes it write.
    let mut rows = vec![(Line::default(), 0); items.len() + 1];
    for (heading, cell) in columns {
        let cells = items.iter().map(|item| printable(&cell(item)));
        let cells = cells.map(|cell| (style(heading, &cell), cell));
        let cells: Vec<_> = std::iter::once((BOLD, (*heading).to_owned())).chain(cells).collect();
        let width = cells.iter().map(|(_, cell)| cell.chars().count()).max().unwrap_or(0);
        for ((line, owed), (style, cell)) in rows.iter_mut().zip(cells) {
            let gap = width + 2 - cell.chars().count();
            if !cell.is_empty() {
                let spaces = " ".repeat(std::mem::take(owed));
                *line = std::mem::take(line).plain(spaces).with(style, cell);
            }
            *owed += gap;
        }
    }
    rows.into_iter().map(|(line, _)| line).collect()
}

fn style(heading: &str, cell: &str) -> Style {
    match heading {
        "STATUS" | "Status" => paint::of_status(cell),

        _ => PLAIN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(lines: Vec<Line>) -> Vec<String> {
        lines.iter().map(|line| line.render(false)).collect()
    }

    #[test]
    fn each_column_is_as_wide_as_its_widest_cell() {
        let items = [json!({ "a": "café au lait", "b": 1 }), json!({ "a": "tea" })];
        let lines = table(&items, &[("A", |it| text(&it["a"])), ("B", |it| text(&it["b"]))]);
        assert_eq!(plain(lines), ["A             B", "café au lait  1", "tea"]);
    }

    #[test]
    fn a_cell_of_several_lines_cannot_pass_for_another_field() {
        let columns: [Column<Json>; 2] = [("A", |it| text(&it["a"])), ("Bee", |it| text(&it["b"]))];
        assert_eq!(
            plain(fields(&json!({ "a": "one\nBee  two" }), &columns)),
            ["A    one", "     Bee  two"]
        );
    }
}
