//! Override files, merged into the blocks of the other files before those are read.

use std::collections::HashSet;

use crate::lang::ast::{Attribute, Block, Body};
use crate::lang::{BodyReader, Diagnostic, Diagnostics};
use crate::value::Name;

pub fn apply(
    blocks: &mut Vec<Block>,
    mut overriding: Block,
    warnings: &mut Diagnostics,
) -> Result<(), Diagnostics> {
    let header = overriding.header();
    match &*overriding.kind.name {
        "locals" => return override_locals(blocks, overriding),
        "terraform" => {
            make_explicit(&mut overriding, "required_providers", &[])?;
            let requirements: Vec<_> =
                overriding.body.blocks.extract_if(.., |it| is_requirements(it)).collect();
            for base in blocks.iter_mut().filter(|base| base.kind.name == overriding.kind.name) {
                make_way_for_settings(base, &overriding.body)?;
            }
            for block in requirements {
                override_requirements(blocks, &mut overriding, block);
            }
            blocks.push(overriding);
            return Ok(());
        }
        kind @ ("moved" | "removed" | "import" | "check" | "language") => {
            return Err(Diagnostic::error(format!("an override file cannot have `{kind}` blocks"))
                .at(&header)
                .into());
        }
        _ => {}
    }
    match blocks.iter_mut().find(|base| identity(base) == identity(&overriding)) {
        Some(base) => merge(base, overriding, warnings),
        None if &*overriding.kind.name == "provider" && alias(&overriding).is_none() => {
            blocks.push(overriding);
            Ok(())
        }
        None => Err(Diagnostic::error("no other file has the block that this overrides")
            .at(&header)
            .into()),
    }
}

fn identity(block: &Block) -> (&Name, Vec<&Name>, Option<&str>) {
    (&block.kind.name, block.labels.iter().map(|label| &label.name).collect(), alias(block))
}

fn alias(block: &Block) -> Option<&str> {
    let argument = block.body.attributes.iter().find(|argument| &*argument.name.name == "alias");
    argument.filter(|_| &*block.kind.name == "provider")?.value.literal_text()
}

fn override_locals(blocks: &mut [Block], overriding: Block) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let mut reader = BodyReader::of(overriding);
    for local in reader.remaining_arguments() {
        let mut all = blocks
            .iter_mut()
            .filter(|block| &*block.kind.name == "locals")
            .flat_map(|block| &mut block.body.attributes);
        match all.find(|base| base.name.name == local.name.name) {
            Some(base) => *base = local,
            None => diagnostics.push(
                Diagnostic::error("no other file has the local that this overrides")
                    .at(&local.name.span),
            ),
        }
    }
    reader.finish(&mut diagnostics);
    diagnostics.or(())
}

fn is_requirements(block: &Block) -> bool {
    &*block.kind.name == "required_providers"
}

/// Puts the entries of `overriding` into the module's one `required_providers` block. If there is
/// none yet, `settings` gets it.
fn override_requirements(blocks: &mut [Block], settings: &mut Block, overriding: Block) {
    let earlier = blocks.iter_mut().filter(|base| base.kind.name == settings.kind.name);
    let mut nested = earlier.flat_map(|base| &mut base.body.blocks);
    let base = nested.find(|it| is_requirements(it));
    match base.or_else(|| settings.body.blocks.iter_mut().find(|it| is_requirements(it))) {
        Some(base) => replace_in(&mut base.body, overriding.body),
        None => settings.body.blocks.push(overriding),
    }
}

/// `encryption` is merged as it is read, and any other setting is overridden as a whole.
fn make_way_for_settings(base: &mut Block, overriding: &Body) -> Result<(), Diagnostics> {
    make_explicit(base, "required_providers", &[])?;
    let mut replaced: HashSet<_> =
        names(overriding).filter(|name| &**name != "encryption").collect();
    let backends = ["backend", "cloud"];
    if backends.iter().any(|kind| replaced.contains(*kind)) {
        replaced.extend(backends.map(Name::from));
    }
    remove(&mut base.body, &replaced);
    Ok(())
}

/// An argument replaces its twin, and a nested block all the blocks of its type. Only `lifecycle`
/// is merged in turn.
fn merge(
    base: &mut Block,
    mut overriding: Block,
    warnings: &mut Diagnostics,
) -> Result<(), Diagnostics> {
    for block in [&mut *base, &mut overriding] {
        make_explicit(block, "lifecycle", &[])?;
        make_explicit(block, "dynamic", &["type"])?;
    }
    let fixed = ["depends_on", "validation", "precondition", "postcondition"];
    if let Some(name) = names(&overriding.body).find(|name| fixed.contains(&&**name)) {
        return Err(Diagnostic::error(format!("`{name}` cannot be overridden"))
            .at(&overriding.header())
            .into());
    }
    let is_lifecycle = |block: &mut Block| &*block.kind.name == "lifecycle";
    for lifecycle in overriding.body.blocks.extract_if(.., is_lifecycle) {
        if !base.body.blocks.iter_mut().any(is_lifecycle) {
            base.body.blocks.push(Block { body: Body::default(), ..lifecycle.clone() });
        }
        base.body
            .blocks
            .iter_mut()
            .filter_map(|own| is_lifecycle(own).then_some(own))
            .try_for_each(|own| {
                let effective = without_inert(lifecycle.clone(), own, warnings);
                merge(own, effective, warnings)
            })?;
    }
    replace_in(&mut base.body, overriding.body);
    Ok(())
}

fn replace_in(base: &mut Body, overriding: Body) {
    remove(base, &names(&overriding).collect());
    base.attributes.extend(overriding.attributes);
    base.blocks.extend(overriding.blocks);
}

/// Drops the arguments of an overriding `lifecycle` block that OpenTofu does not merge.
fn without_inert(mut lifecycle: Block, base: &Block, warnings: &mut Diagnostics) -> Block {
    let ignores_all = base
        .body
        .attributes
        .iter()
        .any(|own| &*own.name.name == "ignore_changes" && own.value.keyword().is_some());
    let is_inert = |argument: &mut Attribute| match &*argument.name.name {
        "ignore_changes" => ignores_all || argument.value.written_list().is_ok_and(<[_]>::is_empty),
        name => matches!(name, "replace_triggered_by" | "enabled"),
    };
    let warn = |argument: Attribute| {
        Diagnostic::warning("this overrides nothing, as in OpenTofu").at(&argument.name.span)
    };
    warnings.extend(lifecycle.body.attributes.extract_if(.., is_inert).map(warn));
    lifecycle
}

/// Turns the JSON properties of one name into the blocks that they stand for.
fn make_explicit(block: &mut Block, kind: &str, labels: &[&str]) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let mut reader = BodyReader::new(std::mem::take(&mut block.body), block.header());
    let found = reader.blocks(kind, labels);
    block.body = reader.rest(&mut diagnostics);
    block.body.blocks.extend(found);
    diagnostics.or(())
}

/// A `dynamic` block counts as the type that it makes.
fn block_type(block: &Block) -> &Name {
    &block.labels.first().filter(|_| &*block.kind.name == "dynamic").unwrap_or(&block.kind).name
}

fn names(body: &Body) -> impl Iterator<Item = Name> {
    body.attributes
        .iter()
        .map(|argument| &argument.name.name)
        .chain(body.blocks.iter().map(block_type))
        .cloned()
}

fn remove(body: &mut Body, names: &HashSet<Name>) {
    body.attributes.retain(|argument| !names.contains(&argument.name.name));
    body.blocks.retain(|block| !names.contains(block_type(block)));
}
