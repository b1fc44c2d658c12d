//! The `lifecycle` block of a resource.

use super::common::{self, Condition};
use crate::lang::ast::{AccessKind, Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Release, Span};
use crate::module::Reference;
use crate::module::addr::{InstanceKey, Mode};
use crate::value::{Path, Step};

#[derive(Default)]
pub struct Lifecycle {
    pub create_before_destroy: bool,
    /// The same for all instances, since it is also asked of those that are no longer declared.
    pub prevent_destroy: Option<Expr>,
    /// `destroy = false`: an object is forgotten where it would be deleted.
    pub skip_destroy: bool,
    pub ignore_changes: IgnoreChanges,
    /// References to managed resources, their instances or their attributes.
    pub replace_triggered_by: Vec<Expr>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
}

#[derive(Default)]
pub enum IgnoreChanges {
    #[default]
    Nothing,
    Paths(Vec<(Path, Span)>),
    All,
}

impl Lifecycle {
    /// Also gives the `enabled` argument.
    pub(super) fn read(
        block: Block,
        mode: Mode,
        diagnostics: &mut Diagnostics,
    ) -> (Self, Option<Expr>) {
        let mut reader = BodyReader::of(block);
        let mut lifecycle = Self {
            preconditions: Condition::read_all(&mut reader, "precondition", diagnostics),
            postconditions: Condition::read_all(&mut reader, "postcondition", diagnostics),
            ..Self::default()
        };
        if mode == Mode::Managed {
            lifecycle.create_before_destroy =
                common::flag(&mut reader, "create_before_destroy", diagnostics).unwrap_or(false);
            lifecycle.prevent_destroy = reader
                .argument("prevent_destroy")
                .filter(|expr| diagnostics.keep(check_prevent_destroy(expr)).is_some());
            lifecycle.skip_destroy =
                common::flag(&mut reader, "destroy", diagnostics) == Some(false);
            lifecycle.ignore_changes = reader
                .argument("ignore_changes")
                .and_then(|expr| diagnostics.keep(IgnoreChanges::read(&expr)))
                .unwrap_or_default();
            lifecycle.replace_triggered_by = common::references(
                reader.argument("replace_triggered_by"),
                diagnostics,
                check_trigger,
            );
            reader.refuse_newer("action_trigger", Release::Terraform1_14);
        }
        let enabled = reader.argument("enabled");
        reader.finish(diagnostics);
        (lifecycle, enabled)
    }

    pub fn has_conditions(&self) -> bool {
        !(self.preconditions.is_empty() && self.postconditions.is_empty())
    }
}

impl IgnoreChanges {
    fn read(expr: &Expr) -> Result<Self, Diagnostic> {
        if expr.keyword().as_deref() == Some("all") {
            return Ok(Self::All);
        }
        let paths =
            expr.written_list()?.iter().map(|item| Ok((attribute_path(item)?, item.span.clone())));
        paths.collect::<Result<_, _>>().map(Self::Paths)
    }
}

fn attribute_path(item: &Expr) -> Result<Path, Diagnostic> {
    let item = common::unquoted(item)?;
    let invalid =
        || item.error("an attribute of this resource is required, such as `tags[\"Name\"]`");
    let traversal = item.traversal().ok_or_else(invalid)?;
    let step = |position| match traversal.attr(position) {
        Some(name) => Some(Step::Attr(name.clone())),
        None => match InstanceKey::from_value(&traversal.literal_index(position)?)? {
            InstanceKey::Index(index) => Some(Step::Index(index)),
            InstanceKey::Name(key) => Some(Step::Key(key)),
        },
    };
    let steps = [Some(Step::Attr(traversal.root.clone()))]
        .into_iter()
        .chain((0..traversal.steps.len()).map(step));
    steps.collect::<Option<_>>().ok_or_else(invalid)
}

fn check_prevent_destroy(expr: &Expr) -> Result<(), Diagnostic> {
    match expr.uses().traversals.iter().find(|it| matches!(&**it.root, "count" | "each")) {
        Some(traversal) => Err(traversal
            .error(format!("`prevent_destroy` cannot use `{}`", traversal.root))
            .detail("it also decides for instances that are no longer declared")),
        None => Ok(()),
    }
}

fn check_trigger(item: &Expr) -> Result<(), Diagnostic> {
    let invalid = || {
        item.error("`replace_triggered_by` takes managed resources, indexed by constants, `count.index` or `each.key`")
    };
    let traversal = item.traversal().filter(|traversal| {
        !traversal.steps.iter().any(|step| matches!(step.kind, AccessKind::Splat(_)))
    });
    traversal.ok_or_else(invalid)?;
    for (position, traversal) in item.uses().traversals.into_iter().enumerate() {
        match (position, Reference::parse(traversal)?.0) {
            (0, Reference::Resource(resource)) if resource.mode == Mode::Managed => {}
            (1.., Reference::CountIndex | Reference::EachKey) => {}
            _ => return Err(invalid()),
        }
    }
    Ok(())
}
