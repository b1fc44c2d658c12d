//! `provider` blocks, and the names by which a module picks one.

use std::fmt;

use super::common;
use crate::lang::ast::{AccessKind, Block, Body, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::VersionConstraint;
use crate::module::addr::ProviderSource;
use crate::value::Name;

/// `aws` or `aws.west`, which mean something only within one module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProviderName {
    pub local: Name,
    pub alias: Option<Name>,
}

/// A provider configuration as a resource or a module call picks it.
#[derive(Clone)]
pub struct ProviderChoice {
    pub name: ProviderName,
    /// Which instance, of a block that has `for_each`.
    pub key: Option<Expr>,
    pub span: Span,
}

pub struct ProviderBlock {
    pub name: ProviderName,
    pub span: Span,
    pub for_each: Option<Expr>,
    pub version: VersionConstraint,
    pub body: Body,
}

impl ProviderBlock {
    pub(super) fn read(local: Name, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let span = block.header();
        diagnostics.keep(check_local_name(&local, &span));
        let mut reader = BodyReader::of(block);
        refuse_reserved(&mut reader, diagnostics);
        let alias = common::text(&mut reader, "alias", diagnostics).map(Name::from);
        if alias.as_ref().is_some_and(|alias| !common::is_identifier(alias)) {
            diagnostics.push(Diagnostic::error("the alias is not a valid name").at(&span));
        }
        let for_each = reader.argument("for_each");
        if let (Some(expr), None) = (&for_each, &alias) {
            diagnostics.push(expr.error("a provider block with `for_each` needs an `alias`"));
        }
        let version = reader
            .argument("version")
            .and_then(|expr| diagnostics.keep(common::parsed(&expr)))
            .unwrap_or_default();
        let body = common::provider_body(reader, diagnostics);
        Self { name: ProviderName { local, alias }, span, for_each, version, body }
    }

    pub fn is_empty(&self) -> bool {
        self.body.attributes.is_empty() && self.body.blocks.is_empty()
    }
}

impl ProviderChoice {
    pub(super) fn read(expr: &Expr) -> Result<Self, Diagnostic> {
        let expr = common::unquoted(expr)?;
        let invalid =
            || expr.error("a provider is picked as `name`, `name.alias` or `name.alias[key]`");
        let traversal = expr.traversal().ok_or_else(invalid)?;
        let (alias, key) = match traversal.steps.iter().map(|step| &step.kind).collect::<Vec<_>>()[..]
        {
            [] => (None, None),
            [AccessKind::Attr(alias)] => (Some(alias.clone()), None),
            [AccessKind::Attr(alias), AccessKind::Index(key)] => {
                (Some(alias.clone()), Some(key.clone()))
            }
            _ => return Err(invalid()),
        };
        check_local_name(traversal.root, &expr.span)?;
        Ok(Self {
            name: ProviderName { local: traversal.root.clone(), alias },
            key,
            span: expr.span.clone(),
        })
    }
}

pub(super) fn check_local_name(name: &str, span: &Span) -> Result<(), Diagnostic> {
    if ProviderSource::is_valid_part(name) {
        return Ok(());
    }
    Err(Diagnostic::error(format!("`{name}` is not a valid name for a provider"))
        .at(span)
        .detail("it has lower-case letters and digits, with single dashes between them"))
}

/// The language keeps these names for itself, whatever the provider's schema has.
fn refuse_reserved(reader: &mut BodyReader<'_>, diagnostics: &mut Diagnostics) {
    let refusal = |name| Diagnostic::error(format!("a provider block cannot have `{name}`"));
    for name in ["count", "depends_on", "source"] {
        diagnostics.extend(reader.argument(name).map(|expr| refusal(name).at(&expr.span)));
    }
    for kind in ["lifecycle", "locals"] {
        diagnostics.extend(reader.block(kind).map(|block| refusal(kind).at(&block.header())));
    }
}

impl fmt::Display for ProviderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.local)?;
        self.alias.iter().try_for_each(|alias| write!(f, ".{alias}"))
    }
}
