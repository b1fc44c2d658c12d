//! `resource` and `data` blocks.

use super::common::{self, Repetition};
use super::{Lifecycle, ProviderChoice, ProviderName};
use crate::lang::ast::{Block, Body, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::addr::{Mode, Resource};

pub struct ResourceBlock {
    pub addr: Resource,
    pub span: Span,
    pub provider: ProviderChoice,
    pub repetition: Repetition,
    pub depends_on: Vec<Expr>,
    pub lifecycle: Lifecycle,
    pub provisioners: Vec<Provisioner>,
    /// The part that only the provider's schema can explain.
    pub body: Body,
}

/// A `local-exec` provisioner.
pub struct Provisioner {
    pub span: Span,
    pub on_destroy: bool,
    pub may_fail: bool,
    pub body: Body,
}

impl ResourceBlock {
    pub(super) fn read(addr: Resource, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let provider = reader
            .argument("provider")
            .and_then(|expr| diagnostics.keep(ProviderChoice::read(&expr)))
            .unwrap_or_else(|| {
                let local = addr.kind.split('_').next().unwrap_or_default().into();
                ProviderChoice {
                    name: ProviderName { local, alias: None },
                    key: None,
                    span: span.clone(),
                }
            });
        let (lifecycle, enabled) = reader
            .block("lifecycle")
            .map(|block| Lifecycle::read(block, addr.mode, diagnostics))
            .unwrap_or_default();
        let repetition = Repetition::read(&mut reader, enabled, diagnostics);
        let depends_on = common::depends_on(&mut reader, diagnostics);
        let provisioners = match addr.mode {
            Mode::Managed => Provisioner::read_all(&mut reader, diagnostics),
            _ => Vec::new(),
        };
        let body = common::provider_body(reader, diagnostics);
        Self { addr, span, provider, repetition, depends_on, lifecycle, provisioners, body }
    }
}

impl Provisioner {
    pub(super) fn read_all(
        reader: &mut BodyReader<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        refuse_connections(reader, diagnostics);
        reader
            .blocks("provisioner", &["type"])
            .into_iter()
            .filter_map(|block| Self::read(block, diagnostics))
            .collect()
    }

    fn read(block: Block, diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = block.header();
        let kind = block.labels.first()?.name.clone();
        if &*kind != "local-exec" {
            diagnostics
                .push(Diagnostic::unsupported(format_args!("the `{kind}` provisioner")).at(&span));
            return None;
        }
        let mut reader = BodyReader::of(block);
        let mut is_second = |argument, [first, second]: [&str; 2]| {
            let Some(expr) = reader.argument(argument) else { return false };
            let word =
                common::unquoted(&expr).ok().and_then(|expr| expr.keyword()).unwrap_or_default();
            if ![first, second].contains(&&*word) {
                diagnostics.push(expr.error(format!("`{argument}` is `{first}` or `{second}`")));
            }
            *word == *second
        };
        let (on_destroy, may_fail) = (
            is_second("when", ["create", "destroy"]),
            is_second("on_failure", ["fail", "continue"]),
        );
        refuse_connections(&mut reader, diagnostics);
        Some(Self { span, on_destroy, may_fail, body: common::provider_body(reader, diagnostics) })
    }
}

fn refuse_connections(reader: &mut BodyReader<'_>, diagnostics: &mut Diagnostics) {
    let refuse = |block: Block| Diagnostic::unsupported("`connection` blocks").at(&block.header());
    diagnostics.extend(reader.blocks("connection", &[]).into_iter().map(refuse));
}
