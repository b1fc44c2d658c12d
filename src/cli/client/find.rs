//! `aplomb find`.

use clap::Args;

use super::output::{Column, or_blank, table};
use super::{Api, Output};
use crate::api::types::{Found, FoundObject};
use crate::cli::paint::Line;
use crate::controller::Dependency;
use crate::lang::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    /// A whole id, ARN or name; a part of a type or an address; or a module or provider, and its version
    #[arg(required = true)]
    text: Vec<String>,
    #[command(flatten)]
    output: Output,
}

const OBJECTS: [Column<FoundObject>; 3] = [
    ("STACK", |it| it.stack.clone()),
    ("ADDRESS", |it| it.address.clone()),
    ("ID", |it| or_blank(it.id.as_ref())),
];

const DEPENDENCIES: [Column<Dependency>; 4] = [
    ("STACK", |it| it.stack.clone()),
    ("USES", |it| it.kind.to_string()),
    ("SOURCE", |it| it.source.clone()),
    ("VERSION", |it| or_blank(it.version.as_ref())),
];

pub fn find(api: &Api, Arguments { text, output }: Arguments) -> Result<(), Diagnostic> {
    let found: Found = api.at(&["search"]).with("q", Some(text.join(" "))).get()?;
    let parts = [
        (!found.objects.is_empty()).then(|| table(&found.objects, &OBJECTS)),
        found.truncated.then(|| vec!["More objects match. Narrow the search.".to_owned().into()]),
        (!found.dependencies.is_empty()).then(|| table(&found.dependencies, &DEPENDENCIES)),
    ];
    let mut lines = Vec::from_iter(
        parts.into_iter().flatten().flat_map(|it| it.into_iter().chain([Line::default()])),
    );
    if lines.pop().is_none() {
        lines.push("Nothing matches. An id, an ARN or a name must be whole.".to_owned().into());
    }
    output.lines(&found, lines)
}
