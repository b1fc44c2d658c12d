//! Drift: what was expected beside what was found.

use maud::{Markup, html};

use super::parts::{ago, badge, visible};
use super::values::{differences, value};
use crate::report::DriftedAttribute;
use crate::store::DriftRecord;

const MAX_STRETCHES: usize = 20;

pub fn open(record: &DriftRecord) -> Markup {
    html! {
        article #(format!("open-{}", record.id)) .card {
            header {
                h3 { code { (visible(&record.address)) } }
                (badge("warn", record.detail.kind.as_str()))
                span.quiet { "found " (ago(record.detected_at)) }
            }
            (sides(record))
        }
    }
}

pub fn sides(record: &DriftRecord) -> Markup {
    let attributes = &record.detail.attributes;
    html! {
        table.sides {
            thead { tr { th { "Attribute" } th { "Expected" } th { "Actual" } } }
            tbody {
                @for attribute in attributes { (rows(attribute)) }
                @if attributes.is_empty() {
                    tr { th scope="row" { "The whole object" } td.expected { "exists" } td.actual { "is gone" } }
                }
            }
        }
    }
}

fn rows(attribute: &DriftedAttribute) -> Markup {
    let sides = [&attribute.expected, &attribute.actual];
    let stretches = differences(sides);
    let is_long = stretches.is_some();
    let stretches = stretches.unwrap_or_else(|| vec![sides.map(value)]);
    let path = visible(&attribute.path);
    html! {
        @for (at, [expected, actual]) in stretches.iter().take(MAX_STRETCHES).enumerate() {
            tr.long[is_long] {
                th scope="row" {
                    code { (path) }
                    @if stretches.len() > 1 { small { "difference " (at + 1) " of " (stretches.len()) } }
                }
                td.expected { (expected) }
                td.actual { (actual) }
            }
        }
    }
}
