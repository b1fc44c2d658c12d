//! The blocks of one module, checked as far as that is possible without providers or values.

mod backend;
mod call;
mod check;
mod common;
mod language;
mod lifecycle;
mod output;
mod provider;
mod refactoring;
mod resource;
mod settings;
mod variable;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;
use std::sync::Arc;

pub use backend::Backend;
pub use call::ModuleCall;
pub use check::Check;
pub use common::{Condition, Repetition};
pub use lifecycle::{IgnoreChanges, Lifecycle};
pub use output::Output;
pub use provider::{ProviderBlock, ProviderChoice, ProviderName};
pub use refactoring::{Import, ImportBy, Moved, Removed};
pub use resource::{Provisioner, ProvisionerKind, ResourceBlock};
pub use settings::Requirement;
pub use variable::Variable;

use super::VersionConstraint;
use super::addr::{Mode, ProviderSource, Resource};
use crate::lang::ast::{Attribute, Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::value::Name;

/// The kinds of top-level block, each with the names of its labels.
pub const KINDS: [(&str, &[&str]); 14] = [
    ("terraform", &[]),
    ("language", &[]),
    ("provider", &["name"]),
    ("variable", &["name"]),
    ("locals", &[]),
    ("output", &["name"]),
    ("module", &["name"]),
    ("resource", &["type", "name"]),
    ("data", &["type", "name"]),
    ("ephemeral", &["type", "name"]),
    ("check", &["name"]),
    ("moved", &[]),
    ("removed", &[]),
    ("import", &[]),
];

#[derive(Default)]
pub struct Declarations {
    pub has_files: bool,
    /// Whether a file could not be read, so that anything may be missing here.
    pub incomplete: bool,
    /// Whether a version constraint allows only releases newer than aplomb implements.
    pub expects_newer: bool,
    pub variables: BTreeMap<Name, Arc<Variable>>,
    pub locals: BTreeMap<Name, Arc<Attribute>>,
    pub outputs: BTreeMap<Name, Arc<Output>>,
    pub resources: BTreeMap<Resource, Arc<ResourceBlock>>,
    pub calls: BTreeMap<Name, Arc<ModuleCall>>,
    pub providers: BTreeMap<ProviderName, Arc<ProviderBlock>>,
    pub checks: BTreeMap<Name, Arc<Check>>,
    pub moves: Vec<Moved>,
    pub removals: Vec<Removed>,
    pub imports: Vec<Arc<Import>>,
    /// `provider_meta` blocks, by the provider's local name.
    pub metas: BTreeMap<Name, Block>,
    /// By local name. It has every name that the module uses, also those that are only implied.
    pub requirements: BTreeMap<Name, Requirement>,
    /// The header of the `required_providers` block.
    pub(super) required_providers: Option<Span>,
    pub backend: Option<Backend>,
    /// The part of an `encryption` block that has the state encrypted.
    pub state_encryption: Option<Span>,
    /// Those of its key providers.
    pub passphrases: Vec<Expr>,
}

impl Declarations {
    /// `blocks` have the labels that [`KINDS`] gives them.
    pub fn read(blocks: Vec<Block>, diagnostics: &mut Diagnostics) -> Self {
        let mut declared = Self::default();
        for block in blocks {
            declared.add(block, diagnostics);
        }
        declared.imply_requirements(diagnostics);
        declared
    }

    fn add(&mut self, block: Block, diagnostics: &mut Diagnostics) {
        for label in block.labels.iter().filter(|label| !common::is_identifier(&label.name)) {
            let error =
                Diagnostic::error(format!("{:?} is not a valid name", label.name)).at(&label.span);
            diagnostics.push(error.detail(
                "a name has letters, digits, `_` and `-`, and starts with a letter or `_`",
            ));
        }
        let name = block.labels.last().map(|label| label.name.clone()).unwrap_or_default();
        let kind = block.kind.name.clone();
        let outcome = match &*kind {
            "terraform" => return settings::read(block, self, diagnostics),
            "language" => return language::read(block, self, diagnostics),
            "locals" => return self.add_locals(block, diagnostics),
            "variable" => declare(
                &mut self.variables,
                name.clone(),
                Variable::read(name, block, diagnostics),
                |it| &it.span,
            ),
            "output" => declare(
                &mut self.outputs,
                name.clone(),
                Output::read(name, block, diagnostics),
                |it| &it.span,
            ),
            "module" => declare(
                &mut self.calls,
                name.clone(),
                ModuleCall::read(name, block, diagnostics),
                |it| &it.span,
            ),
            "provider" => {
                let provider = ProviderBlock::read(name, block, diagnostics);
                declare(&mut self.providers, provider.name.clone(), provider, |it| &it.span)
            }
            "check" => {
                let (check, data) = Check::read(name.clone(), block, diagnostics);
                diagnostics.keep(data.map(|data| self.add_resource(data)).transpose());
                declare(&mut self.checks, name, check, |it| &it.span)
            }
            "moved" => return self.moves.extend(Moved::read(block, diagnostics)),
            "removed" => return self.removals.extend(Removed::read(block, diagnostics)),
            "import" => return self.imports.extend(Import::read(block, diagnostics).map(Arc::new)),
            "data" => self.add_resource(ResourceBlock::read(Mode::Data, block, diagnostics)),
            "ephemeral" => {
                self.add_resource(ResourceBlock::read(Mode::Ephemeral, block, diagnostics))
            }
            _ => self.add_resource(ResourceBlock::read(Mode::Managed, block, diagnostics)),
        };
        diagnostics.keep(outcome);
    }

    fn add_resource(&mut self, resource: ResourceBlock) -> Result<(), Diagnostic> {
        declare(&mut self.resources, resource.addr.clone(), resource, |it| &it.span)
    }

    fn add_locals(&mut self, block: Block, diagnostics: &mut Diagnostics) {
        let mut reader = BodyReader::of(block);
        for local in reader.remaining_arguments() {
            diagnostics.keep(declare(&mut self.locals, local.name.name.clone(), local, |it| {
                &it.name.span
            }));
        }
        reader.finish(diagnostics);
    }

    fn imply_requirements(&mut self, diagnostics: &mut Diagnostics) {
        let of_resources = self
            .resources
            .values()
            .map(|resource| (&resource.provider.name.local, &resource.provider.span));
        let of_blocks = self.providers.values().map(|block| (&block.name.local, &block.span));
        let passed = self
            .calls
            .values()
            .flat_map(|call| call.providers.values())
            .map(|choice| (&choice.name.local, &choice.span));
        for (local, span) in of_resources.chain(of_blocks).chain(passed) {
            if let Entry::Vacant(entry) = self.requirements.entry(local.clone())
                && let Some(source) = diagnostics.keep(
                    ProviderSource::implied(local)
                        .map_err(|error| Diagnostic::error(error).at(span)),
                )
            {
                entry.insert(Requirement {
                    source,
                    version: VersionConstraint::default(),
                    aliases: Vec::new(),
                    is_written: false,
                    span: span.clone(),
                });
            }
        }
        for block in self.providers.values() {
            if let Some(requirement) = self.requirements.get_mut(&block.name.local) {
                requirement.version.add(&block.version);
            }
        }
    }

    /// The source and alias that a name for a provider configuration stands for in this module.
    pub fn identify(&self, name: &ProviderName) -> Option<(ProviderSource, Option<Name>)> {
        let declared =
            self.requirements.get(&name.local).map(|requirement| requirement.source.clone());
        Some((declared.or_else(|| ProviderSource::implied(&name.local).ok())?, name.alias.clone()))
    }
}

fn declare<K: Ord + Display, T>(
    map: &mut BTreeMap<K, Arc<T>>,
    key: K,
    item: T,
    span: fn(&T) -> &Span,
) -> Result<(), Diagnostic> {
    match map.entry(key) {
        Entry::Vacant(entry) => {
            entry.insert(Arc::new(item));
            Ok(())
        }
        Entry::Occupied(first) => {
            Err(Diagnostic::error(format!("`{}` is declared twice", first.key()))
                .at(span(&item))
                .detail(format!("the first is at {}", span(first.get()))))
        }
    }
}
