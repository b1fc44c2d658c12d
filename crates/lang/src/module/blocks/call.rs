//! `module` blocks.

use std::collections::BTreeMap;

use super::common::{self, Repetition};
use super::{ProviderChoice, ProviderName};
use crate::lang::ast::{Attribute, Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::value::Name;

pub struct ModuleCall {
    pub name: Name,
    pub span: Span,
    /// `None` only beside an error.
    pub source: Option<Expr>,
    pub version: Option<Expr>,
    pub repetition: Repetition,
    pub depends_on: Vec<Expr>,
    /// From the child's names to the caller's configurations.
    pub providers: BTreeMap<ProviderName, ProviderChoice>,
    pub arguments: BTreeMap<Name, Attribute>,
}

impl ModuleCall {
    pub(super) fn read(name: Name, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let (source, version) = (reader.required("source"), reader.argument("version"));
        let enabled = reader.block("lifecycle").and_then(|block| {
            let mut lifecycle = BodyReader::of(block);
            let enabled = lifecycle.argument("enabled");
            lifecycle.finish(diagnostics);
            enabled
        });
        let repetition = Repetition::read(&mut reader, enabled, diagnostics);
        let depends_on = common::depends_on(&mut reader, diagnostics);
        let providers = reader
            .argument("providers")
            .and_then(|map| diagnostics.keep(passed_providers(&map)))
            .unwrap_or_default();
        let mut reader = BodyReader::new(common::provider_body(reader, diagnostics), span.clone());
        let arguments = reader
            .remaining_arguments()
            .into_iter()
            .map(|argument| (argument.name.name.clone(), argument))
            .collect();
        reader.finish(diagnostics);
        Self { name, span, source, version, repetition, depends_on, providers, arguments }
    }
}

fn passed_providers(map: &Expr) -> Result<BTreeMap<ProviderName, ProviderChoice>, Diagnostic> {
    let mut passed = BTreeMap::new();
    for (key, value) in map.written_map()? {
        let inner = ProviderChoice::read(key)?;
        if inner.key.is_some() {
            return Err(key.error("the module's own name for a provider has no instance key"));
        }
        if passed.insert(inner.name, ProviderChoice::read(value)?).is_some() {
            return Err(key.error("this provider is passed twice"));
        }
    }
    Ok(passed)
}
