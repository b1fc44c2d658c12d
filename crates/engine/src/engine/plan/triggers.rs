//! `replace_triggered_by`.

use super::planner::Planner;
use super::{Action, Change};
use crate::engine::program::ResourceNode;
use crate::engine::run::{Done, EvalScope, all};
use crate::lang::ast::{AccessKind, Expr};
use crate::module::Reference;
use crate::module::addr::{InstanceAddr, InstanceKey};
use crate::value::{Path, Step};

impl Planner<'_> {
    pub fn is_triggered(
        &self,
        node: &ResourceNode,
        scope: EvalScope<'_>,
        exists: bool,
    ) -> Done<bool> {
        Ok(all(node
            .block
            .lifecycle
            .replace_triggered_by
            .iter()
            .map(|trigger| self.fires(trigger, scope, exists)))?
        .contains(&true))
    }

    /// A resource fires when an instance is created, updated or replaced, and an attribute when its
    /// value changes with that. A creation fires only at an object that `exists`, so that a first
    /// plan gives no reasons.
    fn fires(&self, trigger: &Expr, scope: EvalScope<'_>, exists: bool) -> Done<bool> {
        let nothing = || self.run.fail(trigger.error("this names no instance that the plan has"));
        let traversal = trigger.traversal().ok_or_else(nothing)?;
        let Ok((Reference::Resource(resource), used)) = Reference::parse(traversal) else {
            return Err(nothing());
        };
        let mut steps = Vec::new();
        for access in &traversal.steps[used..] {
            steps.push(match &access.kind {
                AccessKind::Attr(name) => Step::Attr(name.clone()),
                AccessKind::Index(key) => {
                    match InstanceKey::from_value(&scope.evaluate(key)?).ok_or_else(nothing)? {
                        InstanceKey::Index(index) => Step::Index(index),
                        InstanceKey::Name(name) => Step::Key(name),
                    }
                }
                AccessKind::Splat(_) => return Err(nothing()),
            });
        }
        let key = match steps.first() {
            Some(Step::Index(index)) => Some(InstanceKey::Index(*index)),
            Some(Step::Key(name)) => Some(InstanceKey::Name(name.clone())),
            _ => None,
        };
        let path: Path = steps.into_iter().skip(key.is_some().into()).collect();
        let first = InstanceAddr { module: scope.frame.addr.clone(), resource, key };

        let findings = self.findings.lock();
        let is_named = |change: &&Change| {
            let instance = &change.object.instance;
            (&instance.module, &instance.resource) == (&first.module, &first.resource)
                && (first.key.is_none() || instance.key == first.key)
        };
        let named: Vec<_> = findings
            .changes
            .range(first.current()..)
            .map(|(_, change)| change)
            .take_while(is_named)
            .collect();
        let changes = |change: &&Change| {
            let altered = match change.action {
                Action::Create => exists,
                action => action == Action::Update || action.creates(),
            };
            altered
                && (path.is_empty()
                    || change.before.unmarked_deep().at(&path)
                        != change.after.unmarked_deep().at(&path))
        };
        let is_omitted =
            |it: &InstanceAddr| (&it.module, &it.resource) == (&first.module, &first.resource);
        if named.is_empty() && !findings.unattended.omitted.keys().any(is_omitted) {
            Err(nothing())
        } else {
            Ok(named.iter().any(changes))
        }
    }
}
