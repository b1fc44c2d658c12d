//! The plan for one data source, which is read now unless it has to wait for the apply.

use super::planner::Planner;
use super::{Action, Change, DataRead, Goal, Reason};
use crate::engine::contract;
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::ResourceNode;
use crate::engine::run::{Done, EvalScope};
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
        let note = |value: &Value, changed| {
            self.findings.lock().readings.push(DataRead {
                instance: subject.addr.instance.clone(),
                provider: subject.instance.clone(),
                kind: node.kind.clone(),
                value: value.clone(),
                changed,
            });
        };
        // A question that differs only in volatile places keeps its answer.
        if !self.volatile_places(node, &config, shadow).is_empty()
            && shadow.is_some_and(Value::is_wholly_known)
            && node.block.check.is_none()
            && !self.must_wait(node, &scope.frame.addr)
            && let Some(earlier) = &earlier
        {
            note(earlier, false);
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
            self.record(Change { reason, after: after.clone(), ..subject.change(Action::Read) });
            return Ok(Some(after));
        }
        let read =
            Remote::new(subject.read_data(&config).await?.unwrap_or_else(unread), Vec::new());
        self.keep(subject, subject.store(&Object::blank(subject.instance), &read)?);
        let value = block.mark_sensitive(&read.value);
        if node.block.check.is_some() && self.options.goal == Goal::Converge {
            self.record(Change {
                reason: Some(Reason::InCheck),
                after: value.clone(),
                ..subject.change(Action::Read)
            });
            return Ok(Some(value));
        }
        note(&value, !earlier.is_some_and(|earlier| earlier.same_as(&value)));
        Ok(Some(value))
    }

    /// Other instances of the data source's own module do not hold it up.
    pub fn must_wait(&self, node: &ResourceNode, own: &ModuleInstance) -> bool {
        let findings = self.findings.lock();
        node.waits_for.iter().any(|awaited| {
            findings
                .pending
                .get(awaited)
                .is_some_and(|modules| awaited.module != node.addr.module || modules.contains(own))
        })
    }
}
