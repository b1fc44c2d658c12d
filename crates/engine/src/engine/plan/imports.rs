//! `import` blocks: objects that exist are adopted, and then planned like any other.

use super::planner::Planner;
use super::refresh::Live;
use crate::engine::instance_context::InstanceContext;
use crate::engine::run::{Done, Each, EvalScope, all};
use crate::lang::ast::Expr;
use crate::lang::{Diagnostic, Diagnostics, Span};
use crate::module::addr::{InstanceAddr, InstanceKey, Selector};
use crate::module::blocks::{Import, ImportBy};
use crate::state::Object;
use crate::value::{Data, Type, Value};

/// What an `import` block asks of one instance.
#[derive(Clone)]
pub struct PendingImport {
    pub by: ImportBy<Value>,
    span: Span,
}

impl Planner<'_> {
    pub fn note_imports(&self, import: &Import) -> Done {
        let frames = self.run.frames(&Default::default());
        let Some(scope) = frames.first().map(|root| EvalScope::new(&self.run, root)) else {
            return Ok(());
        };
        let entries = import.for_each.as_ref().map(|expr| scope.expand_import(expr)).transpose()?;
        all(entries
            .unwrap_or(vec![Each::Single])
            .iter()
            .map(|each| self.note_import(import, scope.with_each(each))))
        .map(drop)
    }

    fn note_import(&self, import: &Import, scope: EvalScope<'_>) -> Done {
        let plain = |expr: &Expr, ty: &Type| {
            let value = scope
                .evaluate(expr)
                .map_err(|_| Diagnostics::default())?
                .convert(ty)
                .map_err(|error| expr.error(error))?;
            let usable = !value.is_null()
                && value.is_wholly_known()
                && value.deep_marks().declared().is_empty()
                && value.as_str() != Some("");
            usable.then_some(value).ok_or_else(|| {
                Diagnostics::from(
                    expr.error("this must be known at plan, and not null, empty or sensitive"),
                )
            })
        };
        let key = |index: &Expr| {
            let key = InstanceKey::from_value(&plain(index, &Type::Dynamic)?);
            Ok::<_, Diagnostics>(Some(
                key.ok_or_else(|| index.error("a key is a string or a whole number"))?,
            ))
        };
        let target = Selector::read(&import.to, key).map_err(|errors| self.run.fail(errors))?;
        let by = match &import.by {
            ImportBy::Id(expr) => plain(expr, &Type::String).map(ImportBy::Id),
            ImportBy::Identity(expr) => plain(expr, &Type::Dynamic).map(ImportBy::Identity),
        };
        let wanted = PendingImport {
            by: by.map_err(|errors| self.run.fail(errors))?,
            span: import.span.clone(),
        };
        let addr = InstanceAddr {
            key: target.last_key().cloned(),
            module: target.module,
            resource: import.block.resource.clone(),
        };
        match self.imports.lock().insert(addr.clone(), wanted) {
            Some(first) => Err(self.run.fail(
                Diagnostic::error("it is imported twice")
                    .about(addr)
                    .at(&import.span)
                    .detail(format!("the first is at {}", first.span)),
            )),
            None => Ok(()),
        }
    }

    /// An instance that the state already has is not imported again.
    pub fn take_import(&self, subject: &InstanceContext<'_>) -> Option<ImportBy<Value>> {
        let wanted = self.imports.lock().remove(&subject.addr.instance)?;
        (!self.state.objects.contains_key(subject.addr)).then_some(wanted.by)
    }

    /// The object gets the marks of its configuration, so that those alone are no change.
    pub async fn import(
        &self,
        subject: &InstanceContext<'_>,
        by: &ImportBy<Value>,
        config: &Value,
    ) -> Done<Live> {
        let InstanceContext { provider, kind, .. } = subject;
        let (ImportBy::Id(given) | ImportBy::Identity(given)) = by;
        let blank =
            Object { import_secrets: hidden_texts(given), ..Object::blank(subject.instance) };
        // Before the provider is asked, since its errors quote the id.
        blank.add_secrets_to(self.run.context.secrets);
        let found = match by {
            ImportBy::Id(id) => provider.import(kind, id.as_str().unwrap_or_default()).await,
            ImportBy::Identity(identity) => provider.import_by_identity(kind, identity).await,
        };
        let absent = || subject.fail(Diagnostic::error("the object to import does not exist"));
        let mut remote = subject.read_imported(found).await?.ok_or_else(absent)?;
        remote.value = subject.marked(&remote.value.with_path_marks(&config.path_marks()));
        Ok(Live { record: subject.store(&blank, &remote)?, stored: remote.value.clone(), remote })
    }

    /// The imports that no instance has claimed.
    pub fn stray_imports(&self) -> Diagnostics {
        let stray = |(addr, wanted): (&InstanceAddr, &PendingImport)| {
            Diagnostic::error("this imports to an instance that is not declared")
                .about(addr)
                .at(&wanted.span)
        };
        self.imports
            .lock()
            .iter()
            .filter(|(addr, _)| self.options.selection.admits(addr))
            .map(stray)
            .collect()
    }
}

fn hidden_texts(value: &Value) -> Vec<String> {
    let inherit = |child: &Value| hidden_texts(&child.clone().with_marks(value.marks()));
    let text = match value.data() {
        Data::String(text) => text.to_string(),
        Data::Number(number) => number.to_string(),
        _ => return value.children().flat_map(inherit).collect(),
    };
    Vec::from_iter(value.marks().is_hidden().then_some(text))
}
