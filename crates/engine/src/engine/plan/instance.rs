//! The plan for one declared instance.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::planner::Planner;
use super::refresh::Live;
use super::{Action, Change, Config, Goal, Reason, Volatile};
use crate::engine::ignored_drift;
use crate::engine::instance_context::InstanceContext;
use crate::engine::last_applied::LastApplied;
use crate::engine::program::ResourceNode;
use crate::engine::proposal::Spared;
use crate::engine::run::{Done, EvalScope, Phase};
use crate::engine::stored::StoredObject;
use crate::engine::volatile::Kept;
use crate::lang::Diagnostic;
use crate::module::addr::{InstanceAddr, Mode};
use crate::provider::Remote;
use crate::value::Value;

impl Planner<'_> {
    /// Plans a declared instance, and gives the value that expressions see, if it has one. `held`
    /// is put into its configuration.
    pub async fn instance(
        &self,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        addr: &InstanceAddr,
        shadow: Option<Value>,
        held: Kept,
    ) -> Done<Option<Value>> {
        let object = addr.current();
        let provider = scope.pick_provider(&node.provider)?;
        let subject = InstanceContext::new(&self.run, &object, &node.kind, &provider).await?;
        if node.kind.mode == Mode::Ephemeral {
            let value = self.run.open(node, scope, self.must_wait(node, &addr.module)).await?;
            self.record(subject.change(Action::Open));
            return Ok(Some(value));
        }
        let lifecycle = &node.block.lifecycle;
        scope.require(&lifecycle.preconditions, addr)?;
        let value = match node.kind.mode {
            Mode::Managed => self.managed(node, scope, &subject, shadow, held).await?,
            _ => self.data_source(node, scope, &subject, shadow.as_ref()).await?,
        };
        let this = value.clone().unwrap_or_else(|| Value::unknown(node.kind.block.ty.clone()));
        scope.with_self(&addr.resource, &this).require(&lifecycle.postconditions, addr)?;
        Ok(value)
    }

    async fn managed(
        &self,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        subject: &InstanceContext<'_>,
        shadow: Option<Value>,
        held: Kept,
    ) -> Done<Option<Value>> {
        let mut live = self.refresh(subject, self.options.refresh).await?;
        let change = if self.options.goal == Goal::RefreshOnly {
            live.as_ref().map(|live| subject.unchanged(&live.remote.value))
        } else {
            let (now, imported) =
                (held.put_into(&scope.configure(node)?), self.take_import(subject));
            if let Some(by) = &imported {
                live = Some(self.import(subject, by, &now).await?);
            }
            let shadow = shadow.map(|it| held.put_into(&it));
            let config = Config { now, held, ..Config::default() };
            let change =
                self.converge(node, scope, subject, live.as_mut(), config, shadow.as_ref());
            Some(Change { imported, ..change.await? })
        };
        let value = change.as_ref().map(|change| change.after.clone());
        if let Some(Live { mut record, .. }) = live {
            // Until a change is made, the object may still rely on what it used to.
            let settled = self.options.goal != Goal::RefreshOnly
                && change.as_ref().is_some_and(|change| change.action == Action::NoOp);
            record.dependencies = if settled {
                node.dependencies.clone()
            } else {
                let all = record.dependencies.iter().chain(node.dependencies.iter());
                BTreeSet::from_iter(all).into_iter().cloned().collect()
            };
            // These follow the configuration without an update, which would be a change to the plan.
            if let Some(value) = value.as_ref().filter(|_| settled) {
                record.hidden = value.hidden_paths();
            }
            record.create_before_destroy = self.creating_first.contains(&node.addr);
            record.set_skip_destroy(node.block.lifecycle.skip_destroy);
            self.keep(subject, record);
        }
        change.into_iter().for_each(|change| self.record(change));
        Ok(value)
    }

    async fn converge(
        &self,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        subject: &InstanceContext<'_>,
        mut live: Option<&mut Live>,
        mut config: Config,
        shadow: Option<&Value>,
    ) -> Done<Change> {
        let requested = self.options.replace.contains(&subject.addr.instance);
        let triggered = self.is_triggered(node, scope, live.is_some())?;
        let tainted = live.as_ref().is_some_and(|live| live.record.tainted);
        let nothing = Remote::new(subject.null(), Vec::new());
        let usable = live.as_deref().filter(|_| !tainted);
        let (prior, stored) =
            usable.map_or((&nothing, &nothing.value), |it| (&it.remote, &it.stored));
        let places = self.volatile_places(node, &config.now, shadow);
        let record = self.state.objects.get(subject.addr);
        if self.options.records_config() || !places.is_empty() {
            config.applied = record.and_then(|it| LastApplied::of(it, &node.kind));
        }
        let kept = Kept::for_object(&places, config.applied.as_ref(), [stored, &prior.value]);
        let spared = Spared { drift: &self.options.ignored, volatile: &kept };
        let proposal =
            subject.propose(node, prior, &config.now, spared, triggered || requested).await?;
        if self.options.records_config() {
            if self.options.volatile == Volatile::Warn && !proposal.action.creates() {
                let ignored =
                    ignored_drift::ignored_changes(&self.options.ignored, subject, &config);
                let address = ignored.iter().next().map(|_| subject.addr.instance.clone());
                self.findings.lock().unattended.ignored.extend(address);
                self.run.report(ignored);
            }
            let expr = node.block.lifecycle.prevent_destroy.as_ref();
            if let Some(expr) = expr.filter(|_| record.is_some() && live.is_none()) {
                config.prevents_destroy = scope.prevent_destroy(expr)?.as_bool() != Some(false);
            }
            if let Some(live) = live.as_mut().filter(|_| proposal.action == Action::NoOp) {
                live.record.applied =
                    LastApplied::record(&node.kind, &config.now, &kept, config.applied.as_ref());
            }
        }

        let replace = if node.block.lifecycle.skip_destroy {
            Action::ForgetThenCreate
        } else if self.creating_first.contains(&node.addr) {
            Action::CreateThenDelete
        } else {
            Action::DeleteThenCreate
        };
        let (action, reason) = match proposal.action {
            _ if tainted => (replace, Some(Reason::Tainted)),
            Action::DeleteThenCreate if requested => (replace, Some(Reason::Requested)),
            Action::DeleteThenCreate => (replace, Some(Reason::CannotUpdate)),
            other => (other, None),
        };
        self.refuse_if_protected(subject, Some(scope), action)?;
        let before = live.map_or(nothing.value, |live| live.remote.value.clone());
        let planned = proposal.planned.value;
        Ok(Change {
            reason: if triggered { Some(Reason::Triggered) } else { reason },
            // A clone shares its memory.
            after: if action == Action::NoOp && planned == before {
                before.clone()
            } else {
                planned
            },
            before,
            replace_paths: proposal.replace_paths,
            kept: if action == Action::Update { kept } else { Kept::default() },
            config: if action == Action::NoOp { Config::default() } else { config },
            private: proposal.planned.private,
            ..subject.change(action)
        })
    }

    /// `scope` is `None` when the object's instance of its module is no longer declared.
    pub fn refuse_if_protected(
        &self,
        subject: &InstanceContext<'_>,
        scope: Option<EvalScope<'_>>,
        action: Action,
    ) -> Done {
        let lifecycle = subject.node.map(|node| &node.block.lifecycle);
        let Some(expr) = lifecycle.and_then(|it| it.prevent_destroy.as_ref()) else {
            return Ok(());
        };
        if subject.addr.deposed.is_some() || self.run.phase != Phase::Plan {
            return Ok(());
        }
        let value = scope.map(|scope| scope.prevent_destroy(expr)).transpose()?;
        let why = match &value {
            _ if !action.deletes() => return Ok(()),
            Some(value) => match value.as_bool() {
                Some(false) => return Ok(()),
                Some(true) => "it has `prevent_destroy`",
                None if value.is_null() => "its `prevent_destroy` is null",
                None => "its `prevent_destroy` is not known until apply",
            },
            None => "its `prevent_destroy` uses values of a module instance that is gone",
        };
        let error = Diagnostic::error(format!("the plan would delete this object, but {why}"));
        let advice = "destroy that instance with `--destroy --target` before removing it";
        Err(subject.fail(error.detail(if value.is_none() { advice } else { "" })))
    }
}

impl InstanceContext<'_> {
    pub(super) fn unchanged(&self, value: &Value) -> Change {
        Change { before: value.clone(), after: value.clone(), ..self.change(Action::NoOp) }
    }

    /// A change from nothing to nothing, to fill in.
    pub(super) fn change(&self, action: Action) -> Change {
        Change {
            object: self.addr.clone(),
            previous: self.run.program.moves.previous.get(&self.addr.instance).cloned(),
            imported: None,
            provider: self.instance.clone(),
            kind: Arc::clone(self.kind),
            action,
            reason: None,
            before: self.null(),
            after: self.null(),
            replace_paths: Vec::new(),
            kept: Kept::default(),
            config: Config::default(),
            dependencies: self.node.map(|node| node.dependencies.clone()).unwrap_or_default(),
            private: Vec::new(),
        }
    }
}
