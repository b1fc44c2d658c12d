//! A provisioner, matched to its schema.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use crate::engine::form::DecodedBody;
use crate::lang::ast::Body;
use crate::lang::{Diagnostic, Diagnostics, Span, Traversal};
use crate::module::Reference;
use crate::module::blocks::{Provisioner, ProvisionerKind};
use crate::provider::{Attribute, Block};
use crate::value::{Type, Value};

static LOCAL_EXEC: LazyLock<Arc<Block>> = LazyLock::new(|| {
    Arc::new(Block::of([
        ("command", Attribute::required(Type::String)),
        ("interpreter", Attribute::optional(Type::list(Type::String))),
        ("working_dir", Attribute::optional(Type::String)),
        ("environment", Attribute::optional(Type::map(Type::String))),
        ("quiet", Attribute::optional(Type::Bool)),
    ]))
});

static REMOTE_EXEC: LazyLock<Arc<Block>> = LazyLock::new(|| {
    Arc::new(Block::of([
        ("inline", Attribute::optional(Type::list(Type::String))),
        ("script", Attribute::optional(Type::String)),
        ("scripts", Attribute::optional(Type::list(Type::String))),
    ]))
});

static FILE: LazyLock<Arc<Block>> = LazyLock::new(|| {
    Arc::new(Block::of([
        ("source", Attribute::optional(Type::String)),
        ("content", Attribute::optional(Type::String)),
        ("destination", Attribute::required(Type::String)),
    ]))
});

/// It has WinRM's arguments too, since only an instance that uses those is refused.
static CONNECTION: LazyLock<Arc<Block>> = LazyLock::new(|| {
    let texts = "type user password timeout script_path target_platform private_key certificate host_key
        agent_identity proxy_scheme proxy_host proxy_user_name proxy_user_password bastion_host
        bastion_host_key bastion_user bastion_password bastion_private_key bastion_certificate cacert";
    let kinds = [
        (texts, Type::String),
        ("port proxy_port bastion_port", Type::Number),
        ("agent https insecure use_ntlm", Type::Bool),
    ];
    let optional = kinds.iter().flat_map(|(names, ty)| {
        names.split_whitespace().map(|it| (it, Attribute::optional(ty.clone())))
    });
    Arc::new(Block::of(optional.chain([("host", Attribute::required(Type::String))])))
});

pub struct Provisioning {
    pub kind: ProvisionerKind,
    pub span: Span,
    pub on_destroy: bool,
    pub may_fail: bool,
    pub form: DecodedBody,
    /// `None` for `local-exec`, and without a `connection` block.
    pub connection: Option<DecodedBody>,
}

impl Provisioning {
    pub fn of(provisioners: &[Provisioner], diagnostics: &mut Diagnostics) -> Vec<Self> {
        let compile =
            |&Provisioner { kind, ref span, on_destroy, may_fail, ref connection, ref body }| {
                let schema = match kind {
                    ProvisionerKind::LocalExec => &LOCAL_EXEC,
                    ProvisionerKind::RemoteExec => &REMOTE_EXEC,
                    ProvisionerKind::File => &FILE,
                };
                let form = DecodedBody::new(body.clone(), span, schema, diagnostics);
                let by_name = BTreeMap::from_iter(connection.iter().map(|it| (&it.name.name, it)));
                let body = Body {
                    attributes: by_name.into_values().cloned().collect(),
                    blocks: Vec::new(),
                };
                let connects = kind != ProvisionerKind::LocalExec && !connection.is_empty();
                let connection =
                    connects.then(|| DecodedBody::new(body, span, &CONNECTION, diagnostics));
                let traversals = connection
                    .iter()
                    .chain([&form])
                    .filter(|_| on_destroy)
                    .flat_map(|it| it.uses().traversals);
                diagnostics.extend(traversals.filter_map(refuse_at_destroy));
                Self { kind, span: span.clone(), on_destroy, may_fail, form, connection }
            };
        provisioners.iter().map(compile).collect()
    }

    /// What the schema cannot say about its `settings`.
    pub fn check(&self, settings: &Value) -> Diagnostics {
        let choices: &[&str] = match self.kind {
            ProvisionerKind::LocalExec => return Diagnostics::default(),
            ProvisionerKind::RemoteExec => &["inline", "script", "scripts"],
            ProvisionerKind::File => &["source", "content"],
        };
        match choices
            .iter()
            .filter_map(|name| settings.field(name))
            .filter(|it| !it.is_null())
            .count()
        {
            1 => Diagnostics::default(),
            _ => Diagnostic::error(format!("give exactly one of `{}`", choices.join("`, `")))
                .at(&self.span)
                .into(),
        }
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
