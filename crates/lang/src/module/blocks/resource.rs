//! `resource`, `data` and `ephemeral` blocks.

use super::common::{self, Repetition};
use super::{Lifecycle, ProviderChoice, ProviderName};
use crate::lang::ast::{Attribute, Block, Body, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::addr::{Mode, Resource};
use crate::value::Name;

pub struct ResourceBlock {
    pub addr: Resource,
    pub span: Span,
    pub provider: ProviderChoice,
    pub repetition: Repetition,
    pub depends_on: Vec<Expr>,
    pub lifecycle: Lifecycle,
    pub provisioners: Vec<Provisioner>,
    /// The check that it belongs to.
    pub check: Option<Name>,
    /// The part that only the provider's schema can explain.
    pub body: Body,
}

pub struct Provisioner {
    pub kind: ProvisionerKind,
    pub span: Span,
    pub on_destroy: bool,
    pub may_fail: bool,
    /// The arguments of the resource's `connection` block, and then those of its own. `local-exec`
    /// connects to nothing, but what they name still comes first.
    pub connection: Vec<Attribute>,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProvisionerKind {
    LocalExec,
    RemoteExec,
    File,
}

impl ProvisionerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalExec => "local-exec",
            Self::RemoteExec => "remote-exec",
            Self::File => "file",
        }
    }
}

impl ResourceBlock {
    /// Whether it has a `provider` argument. An implied provider has the block's own span.
    pub fn names_provider(&self) -> bool {
        self.provider.span != self.span
    }

    pub(super) fn read(mode: Mode, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let [kind, name] = [0, 1].map(|position| {
            block.labels.get(position).map(|label| label.name.clone()).unwrap_or_default()
        });
        let addr = Resource { mode, kind, name };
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
        Self {
            addr,
            span,
            provider,
            repetition,
            depends_on,
            lifecycle,
            provisioners,
            check: None,
            body,
        }
    }
}

impl Provisioner {
    pub(super) fn read_all(
        reader: &mut BodyReader<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        let shared = connection(reader, diagnostics);
        let blocks = reader.blocks("provisioner", &["type"]).into_iter();
        blocks.filter_map(|block| Self::read(block, &shared, diagnostics)).collect()
    }

    fn read(block: Block, shared: &[Attribute], diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = block.header();
        let (name, kinds) = (
            &block.labels.first()?.name,
            [ProvisionerKind::LocalExec, ProvisionerKind::RemoteExec, ProvisionerKind::File],
        );
        let Some(kind) = kinds.into_iter().find(|it| it.name() == &**name) else {
            diagnostics
                .push(Diagnostic::unsupported(format_args!("the `{name}` provisioner")).at(&span));
            return None;
        };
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
        let connection = [shared, &connection(&mut reader, diagnostics)].concat();
        Some(Self {
            kind,
            span,
            on_destroy,
            may_fail,
            connection,
            body: common::provider_body(reader, diagnostics),
        })
    }
}

fn connection(reader: &mut BodyReader<'_>, diagnostics: &mut Diagnostics) -> Vec<Attribute> {
    let Some(block) = reader.block("connection") else { return Vec::new() };
    let mut settings = BodyReader::of(block);
    let arguments = settings.remaining_arguments();
    settings.finish(diagnostics);
    arguments
}
