//! `terraform` blocks.

use super::{Declarations, ProviderChoice, backend, common};
use crate::lang::ast::{Attribute, Block, Expr, ExprKind};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::addr::ProviderSource;
use crate::module::{LANGUAGE_VERSION, VersionConstraint};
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
        diagnostics.keep(check_version(&expr));
    }
    for block in reader.blocks("required_providers", &[]) {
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
        if declared.metas.insert(local.unwrap_or_default(), block).is_some() {
            diagnostics.push(
                Diagnostic::error("this provider has two `provider_meta` blocks").at(&header),
            );
        }
    }
    if let Some(expr) =
        reader.argument("language").filter(|expr| expr.keyword().as_deref() != Some("TF2021"))
    {
        diagnostics.push(expr.error("the only edition of the language is TF2021"));
    }
    backend::read(&mut reader, declared, diagnostics);
    if let Some(expr) = reader
        .argument("experiments")
        .filter(|expr| !expr.written_list().is_ok_and(<[_]>::is_empty))
    {
        diagnostics.push(Diagnostic::unsupported("language experiments").at(&expr.span));
    }
    reader.finish(diagnostics);
}

/// A constraint written for a newer 1.x passes: whatever this engine lacks is refused where it is used.
fn check_version(expr: &Expr) -> Result<(), Diagnostics> {
    if common::parsed::<VersionConstraint>(expr)?.allows_from(&LANGUAGE_VERSION) {
        return Ok(());
    }
    let detail = format!(
        "aplomb behaves as OpenTofu {LANGUAGE_VERSION}, and accepts a constraint that allows this or a later 1.x"
    );
    Err(expr.error("this module asks for another version of the language").detail(detail).into())
}

fn requirement(Attribute { name, value, .. }: &Attribute) -> Result<Requirement, Diagnostics> {
    let (mut source, mut version, mut aliases) = (None, VersionConstraint::default(), Vec::new());
    match &value.kind {
        ExprKind::Object(entries) => {
            for (key, item) in entries {
                match key.literal_text().unwrap_or_default() {
                    "source" => source = Some(common::parsed(item)?),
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

fn own_alias(local: &Name, expr: &Expr) -> Result<Option<Name>, Diagnostic> {
    match ProviderChoice::read(expr)? {
        choice if choice.name.local == *local && choice.key.is_none() => Ok(choice.name.alias),
        _ => Err(expr.error(format!("an alias of this provider is written `{local}.NAME`"))),
    }
}
