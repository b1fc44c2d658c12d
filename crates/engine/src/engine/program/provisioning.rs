//! A `local-exec` provisioner, matched to its schema.

use std::sync::{Arc, LazyLock};

use crate::engine::form::DecodedBody;
use crate::lang::{Diagnostic, Diagnostics, Span, Traversal};
use crate::module::Reference;
use crate::module::blocks::Provisioner;
use crate::provider::{Attribute, Block};
use crate::value::Type;

static LOCAL_EXEC: LazyLock<Arc<Block>> = LazyLock::new(|| {
    Arc::new(Block::of([
        ("command", Attribute::required(Type::String)),
        ("interpreter", Attribute::optional(Type::list(Type::String))),
        ("working_dir", Attribute::optional(Type::String)),
        ("environment", Attribute::optional(Type::map(Type::String))),
        ("quiet", Attribute::optional(Type::Bool)),
    ]))
});

pub struct Provisioning {
    pub span: Span,
    pub on_destroy: bool,
    pub may_fail: bool,
    pub form: DecodedBody,
}

impl Provisioning {
    pub fn of(provisioners: &[Provisioner], diagnostics: &mut Diagnostics) -> Vec<Self> {
        let compile = |&Provisioner { ref span, on_destroy, may_fail, ref body, .. }| {
            let form = DecodedBody::new(body.clone(), span, &LOCAL_EXEC, diagnostics);
            diagnostics.extend(
                form.uses()
                    .traversals
                    .into_iter()
                    .filter(|_| on_destroy)
                    .filter_map(refuse_at_destroy),
            );
            Self { span: span.clone(), on_destroy, may_fail, form }
        };
        provisioners.iter().map(compile).collect()
    }
}

/// By the time an object is deleted, anything else may be gone.
fn refuse_at_destroy(traversal: Traversal<'_>) -> Option<Diagnostic> {
    use Reference::{
        Applying, CountIndex, EachKey, PathCwd, PathModule, PathRoot, SelfObject, Workspace,
    };
    match Reference::parse(traversal) {
        Ok((
            SelfObject | CountIndex | EachKey | PathModule | PathRoot | PathCwd | Workspace
            | Applying,
            _,
        )) => None,
        _ => Some(traversal.error(
            "a destroy-time provisioner may refer only to `self`, `count.index` and `each.key`",
        )),
    }
}
