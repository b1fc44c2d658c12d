//! Drift: what was expected beside what was found.

use maud::{Markup, html};

use super::parts::{ago, badge, value, visible};
use crate::store::DriftRecord;

pub fn open(record: &DriftRecord) -> Markup {
    html! {
        article #(format!("open-{}", record.id)) .card {
            header {
                h3 { code { (visible(&record.address)) } }
                (badge("warn", &record.detail.kind))
                span.quiet { "found " (ago(record.detected_at)) }
            }
            (sides(record))
        }
    }
}

pub fn sides(record: &DriftRecord) -> Markup {
    let attributes = record.detail.attributes.as_array().map_or(&[][..], Vec::as_slice);
    html! {
        table.sides {
            thead { tr { th { "Attribute" } th { "Expected" } th { "Actual" } } }
            tbody {
                @for attribute in attributes {
                    tr {
                        th scope="row" { code { (visible(attribute["path"].as_str().unwrap_or_default())) } }
                        td.expected { (value(&attribute["expected"])) }
                        td.actual { (value(&attribute["actual"])) }
                    }
                }
                @if attributes.is_empty() {
                    tr { th scope="row" { "The whole object" } td.expected { "exists" } td.actual { "is gone" } }
                }
            }
        }
    }
}
