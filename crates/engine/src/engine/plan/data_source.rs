//! The plan for one data source, which is read now unless it has to wait for the apply.

use super::answers::{self, Steadied};
use super::planner::Planner;
use super::{Action, Change, Config, DataRead, Goal, Reason, Volatile};
use crate::engine::contract;
use crate::engine::instance_context::InstanceContext;
use crate::engine::last_applied::LastApplied;
use crate::engine::program::ResourceNode;
use crate::engine::run::{Done, EvalScope};
use crate::engine::volatile::Kept;
use crate::module::addr::ModuleInstance;
use crate::provider::Remote;
use crate::state::Object;
use crate::value::Value;

impl Planner<'_> {
    pub async fn data_source(
        &self,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        subject: &InstanceContext<'_>,
        shadow: Option<&Value>,
    ) -> Done<Option<Value>> {
        let (config, block) = (scope.configure(node)?, &node.kind.block);
        let unread = || {
            contract::unread(block, &config.unmarked_deep()).with_path_marks(&config.path_marks())
        };
        let earlier = self.stored_value(node, &subject.addr.instance);
        let note = |value: &Value, earlier: Option<&Value>, is_new| {
            self.findings.lock().readings.push(DataRead {
                instance: subject.addr.instance.clone(),
                provider: subject.instance.clone(),
                kind: node.kind.clone(),
                value: value.clone(),
                config: config.clone(),
                earlier: earlier.cloned(),
                is_new,
            });
        };
        // A question that differs only in volatile places keeps its answer.
        if !self.volatile_places(node, &config, shadow).is_empty()
            && shadow.is_some_and(Value::is_wholly_known)
            && node.block.check.is_none()
            && !self.must_wait(node, &scope.frame.addr)
            && let Some(earlier) = &earlier
        {
            note(earlier, Some(earlier), false);
            return Ok(Some(earlier.clone()));
        }
        let reason = match config.is_wholly_known() {
            false => Some(Reason::ConfigUnknown),
            true => self.must_wait(node, &scope.frame.addr).then_some(Reason::DependencyPending),
        };
        if reason.is_some() {
            self.findings.lock().state.objects.remove(subject.addr);
            if self.options.goal == Goal::RefreshOnly {
                return Ok(None);
            }
            let after = block.mark_sensitive(&unread());
            let config = Config { now: config.clone(), ..Config::default() };
            self.record(Change {
                reason,
                after: after.clone(),
                config,
                ..subject.change(Action::Read)
            });
            return Ok(Some(after));
        }
        let stored = self.state.objects.get(subject.addr);
        let question = stored.and_then(|it| LastApplied::of(it, &node.kind));
        let earlier =
            earlier.filter(|_| question.is_none_or(|it| it.differences(&config, &[]).0.is_empty()));
        let fresh = subject.read_data(&config).await?.unwrap_or_else(unread);
        let unattended = self.options.unattended.as_ref().filter(|_| node.block.check.is_none());
        let Steadied { value, is_new } = match unattended {
            Some(it) => {
                answers::steady(self, it, subject, (&config, fresh), earlier.as_ref()).await?
            }
            None => Steadied { is_new: false, value: fresh },
        };
        let read = Remote::new(value, Vec::new());
        let mut record = subject.store(&Object::blank(subject.instance), &read)?;
        if unattended.is_some() && self.options.records_config() {
            record.applied = LastApplied::record(&node.kind, &config, &Kept::default(), None);
            answers::pin(self, subject, &record);
        }
        self.keep(subject, record);
        let value = block.mark_sensitive(&read.value);
        if node.block.check.is_some() && self.options.goal == Goal::Converge {
            self.record(Change {
                reason: Some(Reason::InCheck),
                after: value.clone(),
                ..subject.change(Action::Read)
            });
            return Ok(Some(value));
        }
        note(&value, earlier.as_ref(), is_new);
        Ok(Some(value))
    }

    /// Other instances of the data source's own module do not hold it up. Nor does drift keep a check
    /// from configuring a provider, unless an object is to be created.
    pub fn must_wait(&self, node: &ResourceNode, own: &ModuleInstance) -> bool {
        let findings = self.findings.lock();
        let is_needed = self.options.volatile == Volatile::Keep
            && self.run.program.configuring_providers.contains(&node.addr);
        node.waits_for.iter().filter(|it| !is_needed || findings.created.contains(*it)).any(
            |awaited| {
                findings.pending.get(awaited).is_some_and(|modules| {
                    awaited.module != node.addr.module || modules.contains(own)
                })
            },
        )
    }
}
