//! One object in a plan or an apply: asking its provider, reporting about it, and storing it.

use std::sync::Arc;

use super::form::DecodedBody;
use super::program::ResourceNode;
use super::run::{Done, Failed, Run, place};
use super::{Context, contract};
use crate::engine::stored::StoredObject;
use crate::lang::Diagnostic;
use crate::module::addr::{ObjectAddr, ProviderInstance};
use crate::provider::{Problem, Provider, Remote, Reply, ResourceType};
use crate::state::{Object, copied_paths, masked_paths};
use crate::value::{PathError, Value};

/// One object, and the provider that answers for it.
pub struct InstanceContext<'a> {
    pub run: &'a Run<'a>,
    pub addr: &'a ObjectAddr,
    pub kind: &'a Arc<ResourceType>,
    pub instance: &'a ProviderInstance,
    pub provider: Arc<dyn Provider>,
    /// `None` when its block is gone.
    pub node: Option<&'a ResourceNode>,
}

impl<'a> InstanceContext<'a> {
    pub async fn new(
        run: &'a Run<'a>,
        addr: &'a ObjectAddr,
        kind: &'a Arc<ResourceType>,
        instance: &'a ProviderInstance,
    ) -> Done<Self> {
        let node = run.program.resource(&addr.instance.block());
        Ok(Self { run, addr, kind, instance, provider: run.provider(instance).await?, node })
    }

    pub fn form(&self) -> Option<&'a DecodedBody> {
        self.node.map(|node| &node.form)
    }

    pub fn answer<T>(&self, reply: Reply<T>) -> Done<T> {
        match self.node.and_then(|node| node.block.check.as_ref()) {
            Some(check) if reply.has_errors() => {
                self.run.fail_check(
                    &self.addr.instance.module,
                    check,
                    place(reply.problems, self.form(), self.addr),
                );
                Err(Failed)
            }
            _ => self.run.answer(reply, self.form(), self.addr),
        }
    }

    pub fn fail(&self, error: Diagnostic) -> Failed {
        self.run.fail(
            Diagnostic { span: self.node.map(|node| node.block.span.clone()), ..error }
                .about(self.addr),
        )
    }

    /// Fails if the provider broke any rule of the protocol. `what` says in which answer.
    pub fn hold_provider_to(&self, what: &str, faults: Vec<PathError>) -> Done {
        if faults.is_empty() {
            return Ok(());
        }
        let summary = format!("the provider {} gave {what}", self.instance.block.source);
        let problem = |fault: PathError| Problem {
            diagnostic: Diagnostic::error(&summary)
                .detail(format!("{fault}\nthis is a fault in the provider")),
            attribute: fault.path,
        };
        self.answer(Reply { value: Some(()), problems: faults.into_iter().map(problem).collect() })
    }

    pub fn null(&self) -> Value {
        Value::null(self.kind.block.ty.clone())
    }

    /// `value` with what `stored` keeps for the provider.
    pub fn recall(&self, stored: &Object, value: Value) -> Done<Remote> {
        stored.remote(value).map_err(|error| {
            self.fail(Diagnostic::error(format!(
                "its private data in the state is damaged: {error}"
            )))
        })
    }

    /// With the marks of its schema, and hidden ones on what `mask` names and on the `output` that
    /// `terraform_data` makes of a secret `input`.
    pub fn marked(&self, value: &Value) -> Value {
        let (context, value) = (self.run.context, self.kind.block.mark_sensitive(value));
        if !context.hides_copies {
            return value;
        }
        let secret = Vec::from_iter(value.path_marks().into_iter().map(|(path, _)| path));
        let masked = masked_paths(context.masked, &self.addr.instance, &value, context.secrets);
        let secret = [secret, Vec::from_iter(masked.iter().cloned())].concat();
        value.with_hidden_paths(masked.iter().chain(&copied_paths(self.instance, &secret)))
    }

    pub fn store(&self, template: &Object, object: &Remote) -> Done<Object> {
        let secrets = self.run.context.secrets;
        secrets.add_marked(&self.kind.block.mark_sensitive(&object.value));
        let stored = template.holding(self.kind, object);
        let stored = stored.map_err(|error| {
            self.fail(Diagnostic::error(format!("the object cannot be stored: {error}")))
        })?;
        stored.add_masked_to(secrets, self.run.context.masked, &self.addr.instance);
        Ok(Object { provider: self.instance.clone(), ..stored })
    }

    /// Reads a data source. The result has the marks of the configuration only. It is `None` if a
    /// check's own data source fails, which is no error.
    pub async fn read_data(&self, config: &Value) -> Done<Option<Value>> {
        let in_check = self.node.is_some_and(|node| node.block.check.is_some());
        self.read(config)
            .await
            .map(Some)
            .or_else(|failed| if in_check { Ok(None) } else { Err(failed) })
    }

    async fn read(&self, config: &Value) -> Done<Value> {
        let plain = config.unmarked_deep();
        self.answer(self.provider.validate(self.kind, &plain).await)?;
        let value = self.answer(self.provider.read_data(self.kind, &plain).await)?;
        let value =
            self.run.program.remote_outputs.without_withheld(&self.addr.instance.block(), value);
        let value = self.answer(value.map_or_else(Reply::failed, Reply::ok))?;
        let incomplete = (value.is_null() || !value.is_wholly_known())
            .then(|| PathError::new("it is null, or has unknown values"));
        self.hold_provider_to("an invalid result", incomplete.into_iter().collect())?;
        let Context { hides_copies, masked, secrets, .. } = self.run.context;
        // Remote state comes with marks. A mark on a copy outlasts the secret that it was found by.
        let value = match hides_copies {
            true => {
                let masked = masked_paths(masked, &self.addr.instance, &value, secrets);
                secrets.hiding_copies(&value.with_hidden_paths(&masked))
            }
            false => value.unmarked_deep(),
        };
        Ok(value.with_path_marks(&config.path_marks()))
    }

    /// The whole of the object that an import has `found`, without marks, if it exists.
    pub async fn read_imported(&self, found: Reply<Remote>) -> Done<Option<Remote>> {
        let Self { provider, kind, .. } = self;
        let mut remote = self.answer(found)?;
        if !remote.value.is_null() {
            remote = self.answer(provider.read(kind, &remote).await)?;
        }
        if remote.value.is_null() {
            return Ok(None);
        }
        remote.value = contract::normalize(&kind.block, &remote.value.unknowns_as_null());
        Ok(Some(remote))
    }
}
