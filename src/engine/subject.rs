//! One object in a plan or an apply: asking its provider, reporting about it, and storing it.

use std::sync::Arc;

use super::contract;
use super::form::Form;
use super::program::ResourceNode;
use super::run::{Done, Failed, Run, place};
use crate::lang::{Diagnostic, Mask};
use crate::module::addr::{ObjectAddr, ProviderInstance};
use crate::provider::{Problem, Provider, Remote, Reply, ResourceType};
use crate::state::Object;
use crate::value::{Data, Path, PathError, Value};

/// One object, and the provider that answers for it.
pub struct Subject<'a> {
    pub run: &'a Run<'a>,
    pub addr: &'a ObjectAddr,
    pub kind: &'a Arc<ResourceType>,
    pub instance: &'a ProviderInstance,
    pub provider: Arc<dyn Provider>,
    /// `None` when its block is gone.
    pub node: Option<&'a ResourceNode>,
}

impl<'a> Subject<'a> {
    pub async fn new(
        run: &'a Run<'a>,
        addr: &'a ObjectAddr,
        kind: &'a Arc<ResourceType>,
        instance: &'a ProviderInstance,
    ) -> Done<Self> {
        let node = run.program.resource(&addr.instance.block());
        Ok(Self { run, addr, kind, instance, provider: run.provider(instance).await?, node })
    }

    pub fn form(&self) -> Option<&'a Form> {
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

    pub fn store(&self, template: &Object, object: &Remote) -> Done<Object> {
        let secrets = self.run.context.secrets;
        secrets.add_marked(&self.kind.block.mark_sensitive(&object.value));
        let stored = template.holding(self.kind, object);
        let mut stored = stored.map_err(|error| {
            self.fail(Diagnostic::error(format!("the object cannot be stored: {error}")))
        })?;
        stored.add_masked_to(secrets, self.run.context.masked, &self.addr.instance);
        // Another state's secrets arrive unmarked, and their copies must be recognised later.
        if self.kind.unmarked_secrets().contains(&Path::attr("outputs")) {
            for (step, output) in
                object.value.field("outputs").map(Value::steps).unwrap_or_default()
            {
                output.walk(&mut Path::attr("outputs").join(step), &mut |path, part| {
                    let is_secret = is_all_secret(secrets, part);
                    stored.also_hidden.extend(is_secret.then(|| path.clone()));
                    !is_secret
                });
            }
        }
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
        let incomplete = (value.is_null() || !value.is_wholly_known())
            .then(|| PathError::new("it is null, or has unknown values"));
        self.hold_provider_to("an invalid result", incomplete.into_iter().collect())?;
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

/// Whether it has parts, and each has a secret in it.
fn is_all_secret(secrets: &Mask, value: &Value) -> bool {
    match value.data() {
        Data::String(text) => secrets.is_in(text),
        Data::Number(_) => secrets.knows_part_of(value),
        _ => {
            value.children().next().is_some()
                && value.children().all(|it| is_all_secret(secrets, it))
        }
    }
}
