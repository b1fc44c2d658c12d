//! What a `terraform` block says about the keeping of state. Aplomb keeps state itself, so it reads
//! only enough to know where OpenTofu would look, and whether it would encrypt.

use super::Declarations;
use crate::lang::ast::{AccessKind, Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::value::Name;

/// A `backend` or `cloud` block.
pub struct Backend {
    /// `cloud` for a `cloud` block.
    pub kind: Name,
    pub span: Span,
    /// The settings of a `local` backend.
    pub path: Option<Expr>,
    pub workspace_dir: Option<Expr>,
}

impl Backend {
    pub fn is_local(&self) -> bool {
        &*self.kind == "local"
    }

    fn read(block: Block, diagnostics: &mut Diagnostics) -> Self {
        let kind = block.labels.first().unwrap_or(&block.kind).name.clone();
        let mut backend = Self { kind, span: block.header(), path: None, workspace_dir: None };
        if backend.is_local() {
            let mut reader = BodyReader::of(block);
            backend.path = reader.argument("path");
            backend.workspace_dir = reader.argument("workspace_dir");
            reader.finish(diagnostics);
        }
        backend
    }
}

pub(super) fn read(
    settings: &mut BodyReader<'_>,
    declared: &mut Declarations,
    diagnostics: &mut Diagnostics,
) {
    let mut blocks = settings.blocks("backend", &["type"]);
    blocks.extend(settings.blocks("cloud", &[]));
    for block in blocks {
        let backend = Backend::read(block, diagnostics);
        match &declared.backend {
            None => declared.backend = Some(backend),
            Some(first) => diagnostics.push(
                Diagnostic::error("a module may have only one `backend` or `cloud` block")
                    .at(&backend.span)
                    .detail(format!("the first is at {}", first.span)),
            ),
        }
    }
    // Override files come last, and change only what they name.
    for encryption in settings.blocks("encryption", &[]) {
        for state in BodyReader::of(encryption).blocks("state", &[]) {
            let header = state.header();
            let method = BodyReader::of(state).argument("method");
            declared.state_encryption = (!method.is_some_and(is_unencrypted)).then_some(header);
        }
    }
}

/// Whether it is `method.unencrypted.NAME`.
fn is_unencrypted(method: Expr) -> bool {
    let Ok(method) = super::common::unquoted(&method) else { return false };
    let kind = method.traversal().and_then(|traversal| traversal.steps.first());
    kind.is_some_and(
        |step| matches!(&step.kind, AccessKind::Attr(name) if &**name == "unencrypted"),
    )
}
