//! Which release of the language a module asks for: `language` blocks and `required_version`.

use super::{Declarations, common};
use crate::lang::ast::{Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, LANGUAGE_VERSION};
use crate::module::VersionConstraint;

const EDITION: &str = "tofu2024";

pub(super) fn read(block: Block, declared: &mut Declarations, diagnostics: &mut Diagnostics) {
    let mut reader = BodyReader::of(block);
    let is_other = |expr: &Expr| expr.keyword().as_deref() != Some(EDITION);
    if let Some(expr) = reader.argument("edition").filter(is_other) {
        let error = expr.error(format!("the only edition that aplomb implements is {EDITION}"));
        diagnostics.push(error);
    }
    let names_any = |expr: &Expr| !expr.written_list().is_ok_and(<[_]>::is_empty);
    if let Some(expr) = reader.argument("experiments").filter(names_any) {
        diagnostics.push(Diagnostic::unsupported("language experiments").at(&expr.span));
    }
    let mut constraints = Vec::new();
    for block in reader.blocks("compatible_with", &[]) {
        let mut programs = BodyReader::of(block);
        constraints.extend(programs.argument("opentofu"));
        // The rest is for other programs.
        programs.rest(diagnostics);
    }
    for (position, expr) in constraints.iter().enumerate() {
        if position > 0 {
            diagnostics.push(expr.error("a `language` block may constrain `opentofu` only once"));
        }
        diagnostics.keep(require(expr, declared));
    }
    reader.finish(diagnostics);
}

/// Any 1.x passes: an older release promises that its modules go on working, and what only a newer
/// one has is refused where it is used.
pub(super) fn require(constraint: &Expr, declared: &mut Declarations) -> Result<(), Diagnostics> {
    let semver::Version { major, minor, .. } = LANGUAGE_VERSION;
    let lowest =
        common::parsed::<VersionConstraint>(constraint)?.lowest(major).ok_or_else(|| {
            constraint.error("this module asks for another version of the language").detail(format!(
            "aplomb implements OpenTofu {major}.{minor}, and accepts a constraint that allows \
             some {major}.x"
        ))
        })?;
    declared.expects_newer |= lowest.minor > minor;
    Ok(())
}
