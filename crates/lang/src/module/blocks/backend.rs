//! What a `terraform` block says about the keeping of state: where it is, and whether it is encrypted.

use super::Declarations;
use crate::lang::ast::{AccessKind, Block, Body, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::value::Name;

/// A `backend` or `cloud` block.
pub struct Backend {
    /// `cloud` for a `cloud` block.
    pub kind: Name,
    pub span: Span,
    pub body: Body,
}

impl Backend {
    pub fn is_local(&self) -> bool {
        &*self.kind == "local"
    }

    fn read(block: Block, diagnostics: &mut Diagnostics) -> Self {
        let kind = block.labels.first().unwrap_or(&block.kind).name.clone();
        let backend = Self { kind, span: block.header(), body: block.body.clone() };
        if backend.is_local() {
            let mut reader = BodyReader::of(block);
            reader.argument("path");
            reader.argument("workspace_dir");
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
        let mut encryption = BodyReader::of(encryption);
        for keys in encryption.blocks("key_provider", &["type", "name"]) {
            declared.passphrases.extend(BodyReader::of(keys).argument("passphrase"));
        }
        for state in encryption.blocks("state", &[]) {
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
