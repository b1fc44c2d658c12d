//! One operation on one object: commit the intent, call the provider, commit the result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::applier::Applier;
use super::create_failure::{self, CreateFailure};
use crate::engine::contract;
use crate::engine::instance_context::InstanceContext;
use crate::engine::last_applied::LastApplied;
use crate::engine::plan::{Action, Change, Plan};
use crate::engine::program::ResourceNode;
use crate::engine::proposal::Spared;
use crate::engine::run::{Done, Each, EvalScope, Failed, Frame, place};
use crate::engine::stored::StoredObject;
use crate::lang::Diagnostic;
use crate::module::addr::ObjectAddr;
use crate::provider::{Applied, ApplyRequest, Remote};
use crate::state::{Edit, Intent, Object, Operation};
use crate::value::{PathError, Value};

/// After a longer wait for its intent, the process may have been frozen past its right to the state.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// What came back from a provider, which is to be saved whether or not the call went well.
struct Answer {
    intent: Uuid,
    /// Null when there is no object.
    object: Remote,
    outcome: Done,
}

impl Applier<'_> {
    /// Creates, updates or reads an instance.
    pub async fn write(&self, change: &Change, node: &ResourceNode, scope: EvalScope<'_>) -> Done {
        let instance = &change.object.instance;
        scope.require(&node.block.lifecycle.preconditions, instance)?;
        let config = change.config.held.put_into(&scope.configure(node)?);
        let subject =
            InstanceContext::new(&self.run, &change.object, &change.kind, &change.provider).await?;
        if !config.is_wholly_known() {
            return Err(
                subject.fail(Diagnostic::error("its configuration still has unknown values"))
            );
        }
        let value = match change.action {
            Action::Read => match subject.read_data(&config).await? {
                Some(value) => {
                    let read = Remote::new(value, Vec::new());
                    self.commit(vec![put(
                        &subject,
                        subject.store(
                            &self.given(Object::blank(&change.provider), change, &config),
                            &read,
                        )?,
                    )])
                    .await?;
                    change.kind.block.mark_sensitive(&read.value)
                }
                None => change.after.clone(),
            },
            Action::Update => self.update(change, node, &subject, &config).await?,
            _ => self.create(change, node, scope, &subject, &config).await?,
        };
        // Part of the operation, so that a failure keeps the old object of a replacement.
        scope
            .with_self(&instance.resource, &value)
            .require(&node.block.lifecycle.postconditions, instance)?;
        self.values.lock().insert(instance.clone(), value);
        Ok(())
    }

    async fn create(
        &self,
        change: &Change,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        subject: &InstanceContext<'_>,
        config: &Value,
    ) -> Done<Value> {
        let nothing = Remote::new(subject.null(), Vec::new());
        let (_, planned) = replan(self.plan, change, node, subject, &nothing, config).await?;
        let record = self.configured(&Object::blank(&change.provider), change, node, config);
        let request = ApplyRequest { prior: &nothing.value, planned: &planned, config };
        let Answer { intent, object, outcome } =
            self.call(subject, Operation::Create, &record, request).await?;
        let mut edits = vec![Edit::Close(intent)];
        if object.value.is_null() {
            return self.commit(edits).await.and(Err(Failed));
        }
        let earlier = self.retried.iter().filter(|it| it.instance == change.object.instance);
        edits.extend(earlier.map(|it| Edit::Close(it.intent.id)));
        // The old object steps aside only now, so a create that fails leaves it where it was.
        if let Some(old) = self
            .prior
            .objects
            .get(&change.object)
            .filter(|_| change.action == Action::CreateThenDelete)
        {
            let deposed = change.object.instance.newly_deposed();
            edits.push(Edit::Put(deposed.clone(), old.clone()));
            self.deposed.lock().insert(deposed.instance.clone(), deposed);
        }
        let has_provisioners =
            node.block.provisioners.iter().any(|provisioner| !provisioner.on_destroy);
        let record = Object {
            tainted: outcome.is_err() || has_provisioners,
            ..subject.store(&record, &object)?
        };
        edits.push(put(subject, record.clone()));
        self.commit(edits).await.and(outcome)?;
        if has_provisioners {
            self.provision(
                &node.provisioners,
                scope.with_self(&node.block.addr, &object.value),
                subject,
                false,
            )
            .await?;
            self.commit(vec![put(subject, Object { tainted: false, ..record })]).await?;
        }
        Ok(object.value)
    }

    async fn update(
        &self,
        change: &Change,
        node: &ResourceNode,
        subject: &InstanceContext<'_>,
        config: &Value,
    ) -> Done<Value> {
        let stored = self.prior.objects.get(&change.object).ok_or(Failed)?;
        let prior = subject.recall(stored, change.before.clone())?;
        let (action, planned) = replan(self.plan, change, node, subject, &prior, config).await?;
        if action == Action::NoOp {
            // Its refresh was held back for this operation.
            let record = self.given(Object::clone(stored), change, config);
            let edit = self.plan.options.unattended.as_ref().map(|_| put(subject, record));
            return self.commit(edit.into_iter().collect()).await.map(|()| planned.value);
        }
        let mut record = self.configured(stored, change, node, config);
        if planned.value.same_as(&prior.value)
            && planned.value.sensitive_paths() != prior.value.sensitive_paths()
        {
            // OpenTofu leaves this as the plan set it.
            record.create_before_destroy = stored.create_before_destroy;
            // Only the marks change, and those are no business of the provider's.
            let remarked = Remote { value: planned.value, ..prior };
            return self
                .commit(vec![put(subject, subject.store(&record, &remarked)?)])
                .await
                .map(|()| remarked.value);
        }
        let request = ApplyRequest { prior: &prior.value, planned: &planned, config };
        let Answer { intent, object, outcome } =
            self.call(subject, Operation::Update, &record, request).await?;
        if outcome.is_err() {
            record.applied.clone_from(&stored.applied);
        }
        self.settle(subject, intent, &record, &object).await.and(outcome).map(|()| object.value)
    }

    /// `object` is the change's own address, or where its old object was deposed to.
    pub async fn delete(&self, change: &Change, object: &ObjectAddr) -> Done {
        let subject =
            InstanceContext::new(&self.run, object, &change.kind, &change.provider).await?;
        let stored = self.prior.objects.get(&change.object).ok_or(Failed)?;
        let instance = &object.instance;
        // A tainted object may never have been provisioned, and a deposed one is past it.
        let (program, block) = (self.run.program, instance.block());
        let provisioners = subject
            .node
            .map(|node| &node.provisioners)
            .or_else(|| Some(&program.removal(&block)?.provisioners));
        if let Some(provisioners) = provisioners.filter(|all| {
            !stored.tainted && object.deposed.is_none() && all.iter().any(|it| it.on_destroy)
        }) {
            // They change things before any intent is written.
            self.serial().await?;
            let module = program.root.descendant(&block.module.0).unwrap_or(&program.root);
            let (frame, each) = (
                Frame::detached(module, instance.module.clone()),
                Each::of_key(instance.key.as_ref()),
            );
            let scope = EvalScope::new(&self.run, &frame)
                .with_each(&each)
                .with_self(&instance.resource, &change.before);
            self.provision(provisioners, scope, &subject, true).await?;
        }
        let prior = subject.recall(stored, change.before.clone())?;
        // The plan of a create-first replacement was for the new object, not for this one.
        let private = match object.deposed {
            Some(_) => subject.propose_deletion(&prior).await?,
            None => change.private.clone(),
        };
        let planned = Remote { value: subject.null(), private, ..prior };
        let request =
            ApplyRequest { prior: &change.before, planned: &planned, config: &planned.value };
        match self.call(&subject, Operation::Delete, stored, request).await? {
            Answer { intent, outcome: Ok(()), .. } => {
                self.commit(vec![Edit::Close(intent), Edit::Remove(object.clone())]).await
            }
            Answer { intent, object, outcome } => {
                self.settle(&subject, intent, stored, &object).await.and(outcome)
            }
        }
    }

    /// Saves what is left of an object. After an error, no object means that nothing changed.
    async fn settle(
        &self,
        subject: &InstanceContext<'_>,
        intent: Uuid,
        record: &Object,
        object: &Remote,
    ) -> Done {
        let mut edits = vec![Edit::Close(intent)];
        if !object.value.is_null() {
            edits.push(put(subject, subject.store(record, object)?));
        }
        self.commit(edits).await
    }

    /// Fails, and leaves the intent open, when no answer comes.
    async fn call(
        &self,
        subject: &InstanceContext<'_>,
        operation: Operation,
        record: &Object,
        request: ApplyRequest<'_>,
    ) -> Done<Answer> {
        let ApplyRequest { prior, planned, config } = request;
        let deleting = operation == Operation::Delete;
        let interrupt = &self.run.context.interrupt;
        if interrupt.is_cancelled() {
            return Err(Failed);
        }
        let intent = Uuid::new_v4();
        let intended =
            (!deleting).then(|| subject.store(record, planned).map(Arc::new)).transpose()?;
        let opened = Instant::now();
        self.commit(vec![Edit::Open(Intent {
            id: intent,
            object: subject.addr.clone(),
            operation,
            planned: intended,
        })])
        .await?;
        if opened.elapsed() > MAX_PAUSE && self.serial().await.is_err() {
            return self.commit(vec![Edit::Close(intent)]).await.and(Err(Failed));
        }

        let plain = planned.unmarked();
        let request = ApplyRequest {
            prior: &prior.unmarked_deep(),
            planned: &plain,
            config: &config.unmarked_deep(),
        };
        let reply = subject.provider.apply(subject.kind, request).await;
        let errors = reply.problems.iter().map(|it| &it.diagnostic).filter(|it| it.is_error());
        let errors = errors
            .map(|it| format!("{} {}\n", it.summary, it.detail.as_deref().unwrap_or_default()));
        let errors = String::from_iter(errors);
        let mut outcome = self.run.check(place(reply.problems, subject.form(), subject.addr));
        let lost = || {
            let doubt = format!("it is not known whether the {operation} took place");
            // The provider's own error is the cause, and so what a summary should show.
            subject.fail(match outcome {
                Ok(()) => Diagnostic::error(doubt),
                Err(Failed) => Diagnostic::warning(doubt),
            })
        };
        let Applied { mut object, legacy } = reply.value.ok_or_else(lost)?;
        // A provider that was told to stop may have given up on a request that goes on without it.
        let has_failed_to_create = operation == Operation::Create && object.value.is_null();
        if has_failed_to_create && interrupt.is_cancelled() {
            return Err(lost());
        }
        // An unattended apply is repeated, and each try could leave another object behind.
        if has_failed_to_create
            && self.plan.options.unattended.is_some()
            && !subject.instance.block.source.keeps_nothing_remote()
        {
            match create_failure::classify(&errors) {
                CreateFailure::Uncertain => return Err(lost()),
                CreateFailure::Unclear => {
                    self.unclear_creates.lock().push(subject.addr.instance.clone())
                }
                CreateFailure::Refused => {}
            }
        }
        if outcome.is_ok() {
            let faults = match (deleting, object.value.is_null()) {
                (true, false) => vec![PathError::new("the object is still there")],
                (false, true) => vec![PathError::new("there is no object")],
                _ if !object.value.is_wholly_known() => {
                    vec![PathError::new("it still has unknown values")]
                }
                _ if deleting || legacy => Vec::new(),
                _ => contract::broken_promises(&subject.kind.block, &plain.value, &object.value),
            };
            outcome = subject.hold_provider_to("a result that is not what it planned", faults);
        }
        let marks = if deleting { prior } else { &planned.value }.path_marks();
        object.value = subject.marked(&object.value.unknowns_as_null().with_path_marks(&marks));
        Ok(Answer { intent, object, outcome })
    }

    fn given(&self, mut record: Object, change: &Change, config: &Value) -> Object {
        if self.plan.options.records_config() {
            let earlier = change.config.applied.as_ref();
            record.applied = LastApplied::record(&change.kind, config, &change.kept, earlier);
        }
        record
    }

    /// The record with what the block now says of it.
    fn configured(
        &self,
        record: &Object,
        change: &Change,
        node: &ResourceNode,
        config: &Value,
    ) -> Object {
        let mut record = self.given(record.clone(), change, config);
        record.set_skip_destroy(node.block.lifecycle.skip_destroy);
        Object {
            dependencies: node.lasting_dependencies.clone(),
            create_before_destroy: change.action == Action::CreateThenDelete
                || self.creating_first.contains(&node.addr),
            ..record
        }
    }
}

/// Plans again now that the configuration is known. What the first plan said must still hold.
async fn replan(
    plan: &Plan,
    change: &Change,
    node: &ResourceNode,
    subject: &InstanceContext<'_>,
    prior: &Remote,
    config: &Value,
) -> Done<(Action, Remote)> {
    let spared = Spared { drift: &plan.options.ignored, volatile: &change.kept };
    let proposal = subject.propose(node, prior, config, spared, false).await?;
    let mut faults = contract::broken_promises(
        &change.kind.block,
        &change.after.unmarked_deep(),
        &proposal.planned.value.unmarked_deep(),
    );
    if proposal.action.deletes() {
        faults.push(PathError::new("the update has become a replacement"));
    }
    if faults.is_empty() {
        return Ok((proposal.action, proposal.planned));
    }
    let differences: Vec<_> = faults.iter().map(PathError::to_string).collect();
    let error = Diagnostic::error("its values are no longer those that were planned");
    Err(subject.fail(error.detail(format!(
        "{}\neither an input changed during the apply, or the provider is at fault",
        differences.join("\n")
    ))))
}

fn put(subject: &InstanceContext<'_>, record: Object) -> Edit {
    Edit::Put(subject.addr.clone(), Arc::new(record))
}
