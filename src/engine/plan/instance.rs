//! The plan for one object.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::planner::Planner;
use super::refresh::Live;
use super::{Action, Change, Goal, Reading, Reason};
use crate::engine::contract;
use crate::engine::program::ResourceNode;
use crate::engine::proposal::{Spared, Subject};
use crate::engine::run::{Done, Phase, Site};
use crate::engine::volatile::Kept;
use crate::lang::Diagnostic;
use crate::module::addr::{InstanceAddr, Mode, ModuleInstance, ObjectAddr};
use crate::provider::Remote;
use crate::state::Object;
use crate::value::Value;

impl Planner<'_> {
    /// Plans a declared instance, and gives the value that expressions see, if it has one.
    pub async fn instance(
        &self,
        node: &ResourceNode,
        site: Site<'_>,
        addr: &InstanceAddr,
        echo: Option<Value>,
    ) -> Done<Option<Value>> {
        let object = addr.current();
        if !self.options.selection.admits(addr) {
            return Ok(self.stored_value(node, addr));
        }
        let provider = site.pick_provider(&node.provider)?;
        let subject = Subject::new(&self.run, &object, &node.kind, &provider).await?;
        if node.kind.mode == Mode::Ephemeral {
            let value = self.run.open(node, site, self.must_wait(node, &addr.module)).await?;
            self.record(subject.change(Action::Open));
            return Ok(Some(value));
        }
        let lifecycle = &node.block.lifecycle;
        site.require(&lifecycle.preconditions, addr)?;
        let value = match node.kind.mode {
            Mode::Managed => self.managed(node, site, &subject, echo.as_ref()).await?,
            _ => self.data_source(node, site, &subject, echo.as_ref()).await?,
        };
        let this = value.clone().unwrap_or_else(|| Value::unknown(node.kind.block.ty.clone()));
        site.with_self(&addr.resource, &this).require(&lifecycle.postconditions, addr)?;
        Ok(value)
    }

    async fn managed(
        &self,
        node: &ResourceNode,
        site: Site<'_>,
        subject: &Subject<'_>,
        echo: Option<&Value>,
    ) -> Done<Option<Value>> {
        let mut live = self.refresh(subject, self.options.refresh).await?;
        let change = if self.options.goal == Goal::RefreshOnly {
            live.as_ref().map(|live| subject.unchanged(&live.remote.value))
        } else {
            let (config, imported) = (site.configure(node)?, self.take_import(subject));
            if let Some(by) = &imported {
                live = Some(self.import(subject, by, &config).await?);
            }
            Some(Change {
                imported,
                ..self.converge(node, site, subject, live.as_ref(), &config, echo).await?
            })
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
            record.create_before_destroy = self.creating_first.contains(&node.addr);
            self.keep(subject, record);
        }
        change.into_iter().for_each(|change| self.record(change));
        Ok(value)
    }

    async fn converge(
        &self,
        node: &ResourceNode,
        site: Site<'_>,
        subject: &Subject<'_>,
        live: Option<&Live>,
        config: &Value,
        echo: Option<&Value>,
    ) -> Done<Change> {
        let requested = self.options.replace.contains(&subject.addr.instance);
        let triggered = self.is_triggered(node, site)?;
        let tainted = live.is_some_and(|live| live.record.tainted);
        let nothing = Remote::new(subject.null(), Vec::new());
        let prior = live.filter(|_| !tainted).map_or(&nothing, |live| &live.remote);
        let kept = Kept::from_prior(&self.volatile_places(node, config, echo), &prior.value);
        let spared = Spared { drift: &self.options.ignored, volatile: &kept };
        let proposal = subject.propose(node, prior, config, spared, triggered || requested).await?;

        let replace = if self.creating_first.contains(&node.addr) {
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
        self.guard(subject, action)?;
        Ok(Change {
            reason: if triggered { Some(Reason::Triggered) } else { reason },
            before: live.map_or(nothing.value, |live| live.remote.value.clone()),
            after: proposal.planned.value,
            replace_paths: proposal.replace_paths,
            kept: if action == Action::Update { kept } else { Kept::default() },
            private: proposal.planned.private,
            ..subject.change(action)
        })
    }

    async fn data_source(
        &self,
        node: &ResourceNode,
        site: Site<'_>,
        subject: &Subject<'_>,
        echo: Option<&Value>,
    ) -> Done<Option<Value>> {
        let (config, block) = (site.configure(node)?, &node.kind.block);
        let unread = || {
            contract::unread(block, &config.unmarked_deep()).with_path_marks(&config.path_marks())
        };
        let earlier = self.stored_value(node, &subject.addr.instance);
        let note = |value: &Value, changed| {
            self.findings.lock().readings.push(Reading {
                instance: subject.addr.instance.clone(),
                provider: subject.instance.clone(),
                kind: node.kind.clone(),
                value: value.clone(),
                changed,
            });
        };
        // A question that differs only in volatile places keeps its answer.
        if !self.volatile_places(node, &config, echo).is_empty()
            && echo.is_some_and(Value::is_wholly_known)
            && node.block.check.is_none()
            && !self.must_wait(node, &site.frame.addr)
            && let Some(earlier) = &earlier
        {
            note(earlier, false);
            return Ok(Some(earlier.clone()));
        }
        let reason = match config.is_wholly_known() {
            false => Some(Reason::ConfigUnknown),
            true => self.must_wait(node, &site.frame.addr).then_some(Reason::DependencyPending),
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
    fn must_wait(&self, node: &ResourceNode, own: &ModuleInstance) -> bool {
        let findings = self.findings.lock();
        node.waits_for.iter().any(|awaited| {
            findings
                .pending
                .get(awaited)
                .is_some_and(|modules| awaited.module != node.addr.module || modules.contains(own))
        })
    }

    /// Plans the end of an object in the state.
    pub async fn leftover(&self, addr: &ObjectAddr, reason: Option<Reason>, read: bool) -> Done {
        let resource = &addr.instance.resource;
        let Some(stored) = self.state.objects.get(addr).filter(|_| resource.mode == Mode::Managed)
        else {
            self.findings.lock().state.objects.remove(addr);
            return Ok(());
        };
        let program = self.run.program;
        let configured =
            program.resource(&addr.instance.block()).filter(|node| node.provider.key.is_none());
        let provider =
            configured.map_or_else(|| stored.provider.clone(), |node| node.provider.without_key());
        let source = &provider.block.source;
        let kind = program
            .schemas
            .get(source)
            .and_then(|schema| schema.resource_type(resource.mode, &resource.kind));
        let unknown = || {
            self.run.fail(
                Diagnostic::error(format!(
                    "the provider {source} has no resource type `{}`",
                    resource.kind
                ))
                .about(addr),
            )
        };
        let kind = kind.ok_or_else(unknown)?;
        let subject = Subject::new(&self.run, addr, &kind, &provider).await?;

        let Some(Live { remote, record }) = self.refresh(&subject, read).await? else {
            return Ok(());
        };
        self.keep(&subject, record);
        if self.options.goal == Goal::RefreshOnly {
            self.record(subject.unchanged(&remote.value));
        } else if self.options.goal == Goal::Converge
            && program.removal(&addr.instance.block()).is_some_and(|removal| !removal.destroy)
        {
            self.record(Change { reason, before: remote.value, ..subject.change(Action::Forget) });
        } else {
            self.guard(&subject, Action::Delete)?;
            let private = subject.propose_deletion(&remote).await?;
            self.record(Change {
                reason,
                before: remote.value,
                private,
                ..subject.change(Action::Delete)
            });
        }
        Ok(())
    }

    fn guard(&self, subject: &Subject<'_>, action: Action) -> Done {
        let protected = subject.addr.deposed.is_none()
            && subject.node.is_some_and(|node| node.block.lifecycle.prevent_destroy);
        if protected && action.deletes() && self.run.phase == Phase::Plan {
            return Err(subject.fail(Diagnostic::error(
                "the plan would delete this object, but it has `prevent_destroy`",
            )));
        }
        Ok(())
    }
}

impl Subject<'_> {
    /// A change from nothing to nothing, to fill in.
    fn unchanged(&self, value: &Value) -> Change {
        Change { before: value.clone(), after: value.clone(), ..self.change(Action::NoOp) }
    }

    fn change(&self, action: Action) -> Change {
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
            dependencies: self.node.map(|node| node.dependencies.clone()).unwrap_or_default(),
            private: Vec::new(),
        }
    }
}
