//! The provider calls for one object that plan and apply both make.

use std::sync::Arc;

use super::form::Form;
use super::ignored_drift::IgnoredDrift;
use super::plan::Action;
use super::program::ResourceNode;
use super::run::{Done, Failed, Run, place};
use super::volatile::Kept;
use super::{contract, ignore};
use crate::lang::{Diagnostic, Mask};
use crate::module::addr::{AttributePattern, ObjectAddr, ProviderInstance};
use crate::provider::{PlanRequest, Planned, Problem, Provider, Remote, Reply, ResourceType};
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

pub struct Proposal {
    /// A replacement is always `DeleteThenCreate` here.
    pub action: Action,
    /// With the marks of the configuration and the schema.
    pub planned: Remote,
    pub replace_paths: Vec<Path>,
}

/// What an update leaves as it is, besides what the block's own `ignore_changes` names.
#[derive(Clone, Copy)]
pub struct Spared<'a> {
    pub drift: &'a [AttributePattern],
    pub volatile: &'a Kept,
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

    /// What it would take to get from `prior`, which may be null, to `config`.
    pub async fn propose(
        &self,
        node: &ResourceNode,
        prior: &Remote,
        config: &Value,
        spared: Spared<'_>,
        force_replace: bool,
    ) -> Done<Proposal> {
        let block = &self.kind.block;
        self.answer(self.provider.validate(self.kind, &config.unmarked_deep()).await)?;
        let ignored = &node.block.lifecycle.ignore_changes;
        let drift = IgnoredDrift::new(spared.drift, &self.addr.instance, block);
        let effective = drift.in_config(&prior.value, &spared.volatile.put_into(config));
        let effective = ignore::keep_prior(ignored, &prior.value, &effective, Some(block));
        let (before, wanted) = (prior.unmarked(), effective.unmarked_deep());

        let Planned { object: mut planned, requires_replace, legacy } =
            self.ask(&before, &wanted).await?;
        if legacy {
            // The old SDK may put its own defaults into ignored places.
            planned.value = ignore::keep_prior(ignored, &before.value, &planned.value, None);
            // It may also hash a kept value, which is a hash already.
            planned.value = spared.volatile.unchanged_from(&before.value).put_into(&planned.value);
        } else {
            self.hold_provider_to(
                "an invalid plan",
                contract::plan_faults(block, &before.value, &wanted, &planned.value),
            )?;
        }
        planned.value = drift.in_plan(&before.value, &planned.value, legacy);
        let replace_paths = self.forcing(requires_replace, &before.value, &planned.value)?;
        let mut action = match planned.value.same_as(&before.value) {
            _ if before.value.is_null() => Action::Create,
            _ if force_replace || !replace_paths.is_empty() => Action::DeleteThenCreate,
            true => Action::NoOp,
            false => Action::Update,
        };
        let mut marks = effective.path_marks();
        if action == Action::DeleteThenCreate {
            // The new object starts from nothing, so nothing is ignored.
            let nothing = Remote::new(self.null(), planned.private);
            planned = self.ask(&nothing, &config.unmarked_deep()).await?.object;
            marks.extend(config.path_marks());
        }
        planned.value = block.mark_sensitive(&planned.value.with_path_marks(&marks));
        if action == Action::NoOp
            && planned.value.sensitive_paths() != prior.value.sensitive_paths()
        {
            action = Action::Update;
        }
        Ok(Proposal { action, planned, replace_paths })
    }

    async fn ask(&self, prior: &Remote, config: &Value) -> Done<Planned> {
        let proposed = contract::proposed_new(&self.kind.block, &prior.value, config);
        let planned = self.answer(
            self.provider.plan(self.kind, PlanRequest { prior, proposed: &proposed, config }).await,
        )?;
        let nothing =
            planned.object.value.fields().is_none().then(|| PathError::new("it planned no object"));
        self.hold_provider_to("an invalid plan", nothing.into_iter().collect())?;
        Ok(planned)
    }

    /// Providers name every attribute that would force a replacement, changed or not.
    fn forcing(&self, mut named: Vec<Path>, before: &Value, after: &Value) -> Done<Vec<Path>> {
        if before.is_null() {
            return Ok(Vec::new());
        }
        let write_only = self.kind.block.paths_where(after, &|attribute| attribute.write_only);
        named.sort();
        named.dedup();
        let nowhere = named
            .iter()
            .filter(|path| reach(before, path).is_none() && reach(after, path).is_none());
        let fault = |path: &Path| PathError {
            path: path.clone(),
            message: "this does not exist, so it cannot force a replacement".to_owned(),
        };
        self.hold_provider_to("an invalid plan", nowhere.map(fault).collect())?;
        let or_null = |value: &Value, path: &Path| reach(value, path).unwrap_or(Value::NULL);
        named.retain(|path| {
            write_only.contains(path) || !or_null(before, path).same_as(&or_null(after, path))
        });
        Ok(named)
    }

    /// Gives the bytes that the provider wants with the deletion.
    pub async fn propose_deletion(&self, prior: &Remote) -> Done<Vec<u8>> {
        let (null, prior) = (self.null(), prior.unmarked());
        let planned = self.answer(
            self.provider
                .plan(self.kind, PlanRequest { prior: &prior, proposed: &null, config: &null })
                .await,
        )?;
        let kept = (!planned.object.value.is_null())
            .then(|| PathError::new("it planned to keep an object that is to be deleted"));
        self.hold_provider_to("an invalid plan", kept.into_iter().collect())?;
        Ok(planned.object.private)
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

/// The value at `path`. What lies inside an unknown is unknown.
fn reach(value: &Value, path: &Path) -> Option<Value> {
    path.steps()
        .iter()
        .try_fold(
            value,
            |value, step| if value.is_known() { value.child(step) } else { Some(value) },
        )
        .cloned()
}
