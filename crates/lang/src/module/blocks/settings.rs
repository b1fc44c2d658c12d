//! `terraform` blocks.

use super::{Declarations, ProviderChoice, backend, common, language, provider};
use crate::lang::ast::{Attribute, Block, Expr, ExprKind};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::VersionConstraint;
use crate::module::addr::ProviderSource;
use crate::value::Name;

pub struct Requirement {
    pub source: ProviderSource,
    pub version: VersionConstraint,
    /// The aliases that a caller has to pass in.
    pub aliases: Vec<Name>,
    /// Whether `required_providers` has it, and it is not merely implied.
    pub is_written: bool,
    pub span: Span,
}

pub(super) fn read(block: Block, declared: &mut Declarations, diagnostics: &mut Diagnostics) {
    let mut reader = BodyReader::of(block);
    if let Some(expr) = reader.argument("required_version") {
        diagnostics.keep(language::require(&expr, declared));
    }
    for block in reader.blocks("required_providers", &[]) {
        let header = block.header();
        if let Some(first) = declared.required_providers.replace(header.clone()) {
            let error = Diagnostic::error("a module may have only one `required_providers` block");
            diagnostics.push(error.at(&header).detail(format!("another is at {first}")));
        }
        let mut entries = BodyReader::of(block);
        for entry in entries.remaining_arguments() {
            if let Some(requirement) = diagnostics.keep(requirement(&entry))
                && let Some(first) =
                    declared.requirements.insert(entry.name.name.clone(), requirement)
            {
                let error = Diagnostic::error(format!(
                    "the provider `{}` is required twice",
                    entry.name.name
                ));
                diagnostics.push(
                    error.at(&entry.name.span).detail(format!("the first is at {}", first.span)),
                );
            }
        }
        entries.finish(diagnostics);
    }
    for block in reader.blocks("provider_meta", &["provider"]) {
        let (header, local) =
            (block.header(), block.labels.first().map(|label| label.name.clone()));
        let local = local.unwrap_or_default();
        diagnostics.keep(provider::check_local_name(&local, &header));
        if declared.metas.insert(local, block).is_some() {
            diagnostics.push(
                Diagnostic::error("this provider has two `provider_meta` blocks").at(&header),
            );
        }
    }
    // These two are Terraform's, and OpenTofu passes over them.
    reader.argument("language");
    reader.argument("experiments");
    backend::read(&mut reader, declared, diagnostics);
    reader.finish(diagnostics);
}

fn requirement(Attribute { name, value, .. }: &Attribute) -> Result<Requirement, Diagnostics> {
    provider::check_local_name(&name.name, &name.span)?;
    let (mut source, mut version, mut aliases) = (None, VersionConstraint::default(), Vec::new());
    match &value.kind {
        ExprKind::Object(entries) => {
            for (key, item) in entries {
                match key.literal_text().unwrap_or_default() {
                    "source" => source = Some(written_source(item)?),
                    "version" => version = common::parsed(item)?,
                    "configuration_aliases" => {
                        let own = item.written_list()?.iter().map(|it| own_alias(&name.name, it));
                        aliases = own.collect::<Result<_, _>>()?;
                    }
                    _ => {
                        let keys = "`source`, `version` and `configuration_aliases`";
                        return Err(key.error(format!("a requirement has only {keys}")).into());
                    }
                }
            }
        }
        _ => version = common::parsed(value)?,
    }
    let implied = || {
        ProviderSource::implied(&name.name).map_err(|error| Diagnostic::error(error).at(&name.span))
    };
    let aliases = aliases.into_iter().flatten().collect();
    Ok(Requirement {
        source: source.map_or_else(implied, Ok)?,
        version,
        aliases,
        is_written: true,
        span: name.span.clone(),
    })
}

fn written_source(expr: &Expr) -> Result<ProviderSource, Diagnostics> {
    let source: ProviderSource = common::parsed(expr)?;
    match source.flaw() {
        Some(flaw) => Err(expr.error("this is not a valid provider source").detail(flaw).into()),
        None => Ok(source),
    }
}

fn own_alias(local: &Name, expr: &Expr) -> Result<Option<Name>, Diagnostic> {
    match ProviderChoice::read(expr)? {
        choice if choice.name.local == *local && choice.key.is_none() => Ok(choice.name.alias),
        _ => Err(expr.error(format!("an alias of this provider is written `{local}.NAME`"))),
    }
}
