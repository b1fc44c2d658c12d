//! `moved`, `removed` and `import` blocks.

use super::{ProviderChoice, Provisioner, common};
use crate::lang::ast::{AccessKind, Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span, constant};
use crate::module::addr::{InstanceKey, Mode, ResourceAddr, Selector};

/// Both ends are relative to the module that has the block.
pub struct Moved {
    pub span: Span,
    pub from: Selector,
    pub to: Selector,
}

pub struct Removed {
    pub span: Span,
    /// Has no keys.
    pub from: Selector,
    /// Otherwise the objects are only forgotten.
    pub destroy: bool,
    pub provisioners: Vec<Provisioner>,
}

pub struct Import {
    pub span: Span,
    /// Its keys may be any expression.
    pub to: Expr,
    pub block: ResourceAddr,
    pub by: ImportBy<Expr>,
    pub for_each: Option<Expr>,
    pub provider: Option<ProviderChoice>,
}

#[derive(Clone)]
pub enum ImportBy<T> {
    Id(T),
    Identity(T),
}

impl Selector {
    /// Reads an address that is written as a reference. `key` gives the key for each index.
    pub fn read<E: From<Diagnostic>>(
        expr: &Expr,
        mut key: impl FnMut(&Expr) -> Result<Option<InstanceKey>, E>,
    ) -> Result<Self, E> {
        let invalid = || {
            expr.error("the address of a resource or a module is required, such as `aws_instance.web` or `module.net[0]`")
        };
        let traversal = expr.traversal().ok_or_else(invalid)?;
        let mut segments = vec![(traversal.root.clone(), None)];
        for step in traversal.steps {
            match (&step.kind, segments.last_mut()) {
                (AccessKind::Attr(name), _) => segments.push((name.clone(), None)),
                (AccessKind::Index(index), Some((_, slot @ None))) => *slot = key(index)?,
                _ => return Err(invalid().into()),
            }
        }
        Ok(Self::from_segments(&segments).ok_or_else(invalid)?)
    }

    fn constant(expr: &Expr) -> Result<Self, Diagnostics> {
        Self::read(&expr.as_written()?, |index| {
            let key = InstanceKey::from_value(&constant(index)?);
            Ok(Some(key.ok_or_else(|| index.error("a key is a string or a whole number"))?))
        })
    }

    fn mode(&self) -> Option<Mode> {
        self.resource.as_ref().map(|(resource, _)| resource.mode)
    }
}

impl Moved {
    pub(super) fn read(block: Block, diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let [from, to] =
            ["from", "to"].map(|end| diagnostics.keep(Selector::constant(&reader.required(end)?)));
        reader.finish(diagnostics);
        let (from, to) = from.zip(to)?;
        let problem = match (from.mode(), to.mode()) {
            _ if from == to => "`from` and `to` are the same",
            (Some(Mode::Ephemeral), _) => "an ephemeral resource has no state to move",
            (a, b) if a != b => {
                "`from` and `to` must both be modules, both resources or both data sources"
            }
            _ => return Some(Self { span, from, to }),
        };
        diagnostics.keep(Err(Diagnostic::error(problem).at(&span)))
    }
}

impl Removed {
    pub(super) fn read(block: Block, diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let from =
            reader.required("from").and_then(|expr| diagnostics.keep(Selector::constant(&expr)));
        let destroy = reader.block("lifecycle").and_then(|block| {
            let mut lifecycle = BodyReader::of(block);
            let destroy = common::flag(&mut lifecycle, "destroy", diagnostics);
            lifecycle.finish(diagnostics);
            destroy
        });
        let provisioners = Provisioner::read_all(&mut reader, diagnostics);
        reader.finish(diagnostics);
        let from = from?;
        if destroy.is_none() {
            let warning = Diagnostic::warning(
                "without `lifecycle { destroy = true }` the objects are forgotten, and not deleted",
            );
            diagnostics.push(warning.at(&span));
        }
        let problem = match from.mode() {
            _ if from.has_keys() => "`from` names a whole resource or module, so it takes no keys",
            Some(Mode::Data | Mode::Ephemeral) => {
                "only a managed resource or a module can be `removed`"
            }
            None if !provisioners.is_empty() => "a removed module takes no provisioners",
            _ if provisioners.iter().any(|provisioner| !provisioner.on_destroy) => {
                "a provisioner here needs `when = destroy`"
            }
            _ => return Some(Self { span, from, destroy: destroy.unwrap_or(false), provisioners }),
        };
        diagnostics.keep(Err(Diagnostic::error(problem).at(&span)))
    }
}

impl Import {
    pub(super) fn read(block: Block, diagnostics: &mut Diagnostics) -> Option<Self> {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let to = reader.required("to").and_then(|expr| diagnostics.keep(expr.as_written()));
        let by = match (reader.argument("id"), reader.argument("identity")) {
            (Some(id), None) => Some(ImportBy::Id(id)),
            (None, Some(identity)) => Some(ImportBy::Identity(identity)),
            _ => diagnostics
                .keep(Err(
                    Diagnostic::error("exactly one of `id` and `identity` is required").at(&span)
                )),
        };
        let for_each = reader.argument("for_each");
        let provider = reader
            .argument("provider")
            .and_then(|expr| diagnostics.keep(ProviderChoice::read(&expr)));
        reader.finish(diagnostics);
        let (to, by) = to.zip(by)?;
        let target = diagnostics.keep(Selector::read(&to, |_| Ok::<_, Diagnostic>(None)))?;
        let resource = target
            .resource
            .map(|(resource, _)| resource)
            .filter(|resource| resource.mode == Mode::Managed);
        let resource = diagnostics
            .keep(resource.ok_or_else(|| to.error("only a managed resource can be imported")))?;
        Some(Self {
            span,
            to,
            block: ResourceAddr { module: target.module.path(), resource },
            by,
            for_each,
            provider,
        })
    }

    /// Everything in it that is evaluated.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let steps = self.to.traversal().map(|traversal| traversal.steps).unwrap_or_default();
        let keys = steps.iter().filter_map(|step| {
            if let AccessKind::Index(key) = &step.kind { Some(key) } else { None }
        });
        let (ImportBy::Id(by) | ImportBy::Identity(by)) = &self.by;
        keys.chain([by]).chain(&self.for_each)
    }
}
