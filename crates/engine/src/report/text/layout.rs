//! Compared values and blocks, laid out on a page.

use super::block::BlockDiff;
use super::diff::{Diff, Shape};
use super::page::{LineKind, Page};
use super::pair::Sign;
use crate::lang::HIDDEN;

/// Attributes that tell which object this is, so they are shown even when they stay the same.
const LANDMARKS: [&str; 3] = ["id", "name", "tags"];

impl Page {
    /// Continues the last line, which is at `depth`, with the block's braces and contents.
    pub fn block(&mut self, depth: usize, diff: &BlockDiff) {
        self.append(" {");
        if diff.forces_replacement {
            self.blame_last_line();
        }
        if let Some(instead) = diff.opaque {
            self.remark(depth + 1, instead);
        } else if diff.attributes.is_empty() && diff.blocks.is_empty() {
            return self.append("}");
        }
        let shown = |name: &str, diff: &Diff| diff.matters() || LANDMARKS.contains(&name);
        let hidden = self.entries(depth + 1, &diff.attributes, shown, true);
        self.unchanged(depth + 1, hidden, "attribute");

        let (changed, unchanged): (Vec<_>, Vec<_>) =
            diff.blocks.iter().partition(|(_, nested)| nested.matters());
        if !diff.attributes.is_empty() && !changed.is_empty() {
            self.gap();
        }
        for (heading, nested) in &changed {
            self.line(depth + 1, nested.sign.symbol(), heading);
            self.block(depth + 1, nested);
        }
        if !unchanged.is_empty() && (!diff.attributes.is_empty() || !changed.is_empty()) {
            self.gap();
        }
        self.unchanged(depth + 1, unchanged.len(), "block");
        self.line(depth, "", "}");
    }

    /// `key = value` lines with the `=` aligned. Says how many were not shown.
    pub fn entries(
        &mut self,
        depth: usize,
        entries: &[(String, Diff)],
        shown: impl Fn(&str, &Diff) -> bool,
        removal_leaves_null: bool,
    ) -> usize {
        let visible: Vec<_> = entries.iter().filter(|(key, diff)| shown(key, diff)).collect();
        let width = visible.iter().map(|(key, _)| key.chars().count()).max().unwrap_or(0);
        for (key, diff) in &visible {
            let padding = " ".repeat(width - key.chars().count());
            self.member(depth, &format!("{key}{padding} = "), diff);
            if removal_leaves_null && diff.sign == Sign::Remove {
                self.append(" -> null");
            }
        }
        entries.len() - visible.len()
    }

    fn member(&mut self, depth: usize, lead: &str, diff: &Diff) {
        if let Shape::Secret(Some(remark)) = diff.shape {
            self.remark(depth, &format!("({remark})"));
        }
        self.line(depth, diff.sign.symbol(), lead);
        if diff.forces_replacement {
            self.blame_last_line();
        }
        self.value(depth, diff.sign, &diff.shape);
    }

    fn value(&mut self, depth: usize, sign: Sign, shape: &Shape) {
        match shape {
            Shape::Word(word) => self.append(word),
            Shape::Secret(_) => self.append(HIDDEN),
            Shape::Transition(old, new) => {
                self.value(depth, Sign::Remove, old);
                self.append(" -> ");
                self.value(depth, Sign::Add, new);
            }
            Shape::Heredoc(lines) => {
                self.append("<<-EOT");
                for (sign, line) in lines {
                    self.line_of(LineKind::Heredoc, depth + 1, sign.symbol(), line);
                }
                self.line(depth, "", "EOT");
            }
            Shape::Encoded(inner) => {
                self.append("jsonencode(");
                let sign = if inner.sign == Sign::Change { inner.sign } else { Sign::Same };
                self.line(depth + 1, sign.symbol(), "");
                self.value(depth + 1, inner.sign, &inner.shape);
                self.line(depth, "", ")");
            }
            Shape::Object(entries) => self.mapping(depth, sign, entries, "attribute"),
            Shape::Map(entries) => self.mapping(depth, sign, entries, "element"),
            Shape::List(items) => self.sequence(depth, sign, items, 1),
            Shape::Set(items) => self.sequence(depth, sign, items, 0),
        }
    }

    fn mapping(&mut self, depth: usize, sign: Sign, entries: &[(String, Diff)], noun: &str) {
        if entries.is_empty() {
            return self.append("{}");
        }
        self.append("{");
        let shown = |key: &str, diff: &Diff| {
            sign == Sign::Same || diff.matters() || LANDMARKS.contains(&key)
        };
        let hidden = self.entries(depth + 1, entries, shown, sign != Sign::Remove);
        self.unchanged(depth + 1, hidden, noun);
        self.line(depth, "", "}");
    }

    /// Shows `context` unchanged elements on each side of a changed one.
    fn sequence(&mut self, depth: usize, sign: Sign, items: &[Diff], context: usize) {
        if items.is_empty() {
            return self.append("[]");
        }
        self.append("[");
        let mut hidden = 0;
        for (at, item) in items.iter().enumerate() {
            let near = &items[at.saturating_sub(context)..items.len().min(at + context + 1)];
            if sign == Sign::Same || near.iter().any(Diff::matters) {
                self.unchanged(depth + 1, std::mem::take(&mut hidden), "element");
                self.member(depth + 1, "", item);
                self.append(",");
            } else {
                hidden += 1;
            }
        }
        self.unchanged(depth + 1, hidden, "element");
        self.line(depth, "", "]");
    }

    fn unchanged(&mut self, depth: usize, count: usize, noun: &str) {
        let plural = if count == 1 { "" } else { "s" };
        if count > 0 {
            self.remark(depth, &format!("({count} unchanged {noun}{plural} hidden)"));
        }
    }
}
