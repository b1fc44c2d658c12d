//! The plan for what the state has and the configuration no longer declares.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;

use super::planner::Planner;
use super::refresh::Live;
use super::{Action, Change, Config, Goal, Reason, Selection, omissions};
use crate::engine::instance_context::InstanceContext;
use crate::engine::last_applied::LastApplied;
use crate::engine::program::ResourceNode;
use crate::engine::run::{Done, EvalScope, Frame, all};
use crate::engine::stored::StoredObject;
use crate::lang::Diagnostic;
use crate::module::Reference;
use crate::module::addr::{
    InstanceAddr, InstanceKey, Mode, ModuleInstance, ObjectAddr, ResourceAddr,
};
use crate::module::blocks::Repetition;

impl Planner<'_> {
    /// Deposed objects, and instances that are no longer declared.
    pub async fn leftovers(&self, block: &ResourceAddr, declared: &HashSet<InstanceAddr>) -> Done {
        if let Selection::Correction(_) = self.options.selection {
            return Ok(());
        }
        let node = self.run.program.resource(block);
        let modules: HashSet<_> =
            self.run.frames(&block.module).iter().map(|frame| frame.addr.clone()).collect();
        let stored = self
            .stored
            .get(block)
            .into_iter()
            .flatten()
            .filter(|addr| self.options.selection.admits(&addr.instance));
        let leftovers =
            stored.filter(|addr| addr.deposed.is_some() || !declared.contains(&addr.instance));
        let planning = leftovers.map(|addr| {
            let has_moved = self.run.program.moves.previous.contains_key(&addr.instance);
            let reason = addr.deposed.is_none().then(|| match node {
                None if has_moved => Reason::NoMoveTarget,
                _ => why_undeclared(&addr.instance, node, &modules),
            });
            self.visit(&addr.instance, move || self.leftover(addr, reason, self.options.refresh))
        });
        all(join_all(planning).await).map(drop)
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
        let provider = program.provider_of(&addr.instance, stored);
        if omissions::omits_leftover(self, addr, &provider) {
            return Ok(());
        }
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
        let subject = InstanceContext::new(&self.run, addr, &kind, &provider).await?;

        let Some(Live { remote, record, .. }) = self.refresh(&subject, read).await? else {
            return Ok(());
        };
        self.keep(&subject, record);
        let skip = if subject.node.is_some_and(|node| node.block.lifecycle.skip_destroy) {
            Some(Reason::SkipDestroyInConfig)
        } else {
            stored.skips_destroy().then_some(Reason::SkipDestroyInState)
        };
        // A `removed` block is the later word, but a destroy does not heed it.
        let removal =
            program.removal(&addr.instance.block()).filter(|_| self.options.goal == Goal::Converge);
        if self.options.goal == Goal::RefreshOnly {
            self.record(subject.unchanged(&remote.value));
        } else if removal.map_or(skip.is_some(), |removal| !removal.destroy) {
            let reason = skip.or(reason);
            self.record(Change { reason, before: remote.value, ..subject.change(Action::Forget) });
        } else {
            let frame = self.frame_for_prevent_destroy(&subject);
            let scope = frame.as_ref().map(|frame| EvalScope::new(&self.run, frame));
            self.refuse_if_protected(&subject, scope, Action::Delete)?;
            let private = subject.propose_deletion(&remote).await?;
            let applied = subject.node.and_then(|_| LastApplied::of(stored, &kind));
            self.record(Change {
                reason,
                before: remote.value,
                private,
                config: Config { applied, ..Config::default() },
                ..subject.change(Action::Delete)
            });
        }
        Ok(())
    }

    /// `None` if the expression needs the values of a module instance that is gone.
    fn frame_for_prevent_destroy(&self, subject: &InstanceContext<'_>) -> Option<Arc<Frame>> {
        let (node, instance) = (subject.node?, &subject.addr.instance.module);
        let uses = node.block.lifecycle.prevent_destroy.as_ref()?.uses();
        let needs_values = |traversal| {
            !matches!(
                Reference::parse(traversal),
                Ok((
                    Reference::Workspace
                        | Reference::PathModule
                        | Reference::PathRoot
                        | Reference::PathCwd,
                    _
                ))
            )
        };
        if uses.traversals.into_iter().any(needs_values) {
            return self
                .run
                .frames(&node.addr.module)
                .iter()
                .find(|it| it.addr == *instance)
                .cloned();
        }
        Some(Frame::detached(
            self.run.program.root.descendant(&node.addr.module.0)?,
            instance.clone(),
        ))
    }
}

fn why_undeclared(
    addr: &InstanceAddr,
    node: Option<&ResourceNode>,
    modules: &HashSet<ModuleInstance>,
) -> Reason {
    match (node.map(|node| &node.block.repetition), &addr.key) {
        (None, _) => Reason::NoResourceConfig,
        _ if !modules.contains(&addr.module) => Reason::NoModule,
        (Some(Repetition::Enabled(_)), None) => Reason::EnabledFalse,
        (Some(Repetition::Count(_)), Some(InstanceKey::Index(_))) => Reason::CountIndex,
        (Some(Repetition::ForEach(_)), Some(InstanceKey::Name(_))) => Reason::EachKey,
        _ => Reason::WrongRepetition,
    }
}
