//! Override files.

use crate::lang::Diagnostic;
use crate::lang::ast::Block;

pub fn apply(_blocks: &mut [Block], overriding: Block) -> Result<(), Diagnostic> {
    Err(Diagnostic::unsupported("override files").at(&overriding.header()))
}
