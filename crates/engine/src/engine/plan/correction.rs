//! A plan that undoes the drift of some objects, and holds all else as it was last applied.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use petgraph::graph::NodeIndex;
use petgraph::{Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use super::planner::Planner;
use crate::engine::contract;
use crate::engine::instance_context::InstanceContext;
use crate::engine::last_applied::{LastApplied, unknown_places};
use crate::engine::program::{NodeKind, Program, ResourceNode};
use crate::engine::run::{Done, EvalScope};
use crate::engine::volatile::{self, Kept};
use crate::module::addr::{InstanceAddr, Mode};
use crate::state::{AppliedConfig, Edit, Object};
use crate::value::{Path, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    /// A dependent of theirs comes along if a value that it refers to changes.
    pub objects: BTreeSet<InstanceAddr>,
    /// The dependents that must not.
    pub spared: BTreeSet<InstanceAddr>,
}

/// What a correction does with one instance.
pub enum Part {
    /// Nothing. Expressions see this value.
    None(Value),
    /// It is planned, with these values put back into its configuration.
    Planned(Kept),
}

impl Correction {
    /// Its objects, all that may come along, and all that those need.
    pub(super) fn nodes(&self, program: &Program) -> HashSet<NodeIndex> {
        let own = self.objects.iter().filter_map(|it| program.resources.get(&it.block()).copied());
        let may_change = |node: &NodeIndex| match &program.graph[*node].kind {
            NodeKind::Resource(it) => it.kind.mode == Mode::Managed,
            NodeKind::Output(_) => program.graph[*node].module.path.is_root(),
            _ => false,
        };
        program.within(program.within(own, Outgoing).into_iter().filter(may_change), Incoming)
    }

    pub(super) async fn part_of(
        &self,
        planner: &Planner<'_>,
        (node, scope): (&ResourceNode, EvalScope<'_>),
        addr: &InstanceAddr,
        shadow: Option<&Value>,
    ) -> Done<Part> {
        let configures_provider = planner.run.program.configuring_providers.contains(&node.addr);
        let is_managed = node.kind.mode == Mode::Managed;
        if !is_managed && (configures_provider || node.kind.mode == Mode::Ephemeral) {
            return Ok(Part::Planned(Kept::default()));
        }
        let (record, is_own) =
            (planner.state.objects.get(&addr.current()), self.objects.contains(addr));
        let (follows, lacks_dependency) = {
            let (findings, mut earlier) = (planner.findings.lock(), node.dependencies.iter());
            let follows = earlier.clone().any(|it| findings.pending.contains_key(it));
            (follows, earlier.any(|it| findings.incomplete.contains(it)))
        };
        let stored = planner.stored_value(node, addr);
        if let Some(stored) =
            stored.as_ref().filter(|_| !is_own && !follows && !configures_provider)
        {
            return Ok(Part::None(stored.clone()));
        }

        let config = scope.configure(node)?;
        let volatile = shadow.iter().flat_map(|shadow| volatile::places(&config, shadow));
        let mut free = Vec::from_iter(volatile.map(|(path, _)| path));
        free.extend(node.kind.block.paths_where(&config, &|attribute| attribute.write_only));
        let mut changing = unknown_places(&config);
        changing.retain(|path| !free.iter().any(|outer| path.starts_with(outer)));
        // What an object that was never created would give is unknown too, and stays so.
        let comes_along = follows && !lacks_dependency && !changing.is_empty();
        let applied = record.and_then(|it| LastApplied::of(it, &node.kind));
        if comes_along && is_managed {
            note_outdated(planner, addr, record, &changing);
            free.extend(changing.iter().cloned());
        }
        let held = applied.map(|it| it.differences(&config, &free)).unwrap_or_default();
        let is_held = |path: &Path| held.0.iter().any(|(outer, _)| path.starts_with(outer));
        let is_planned = match &stored {
            _ if is_own => !lacks_dependency || changing.iter().all(is_held),
            None => !is_managed && !lacks_dependency,
            Some(_) if self.spared.contains(addr) => false,
            Some(_) => comes_along || (follows && planner.is_triggered(node, scope, true)?),
        };
        Ok(match stored {
            _ if is_planned => Part::Planned(if is_managed { held } else { Kept::default() }),
            Some(stored) if configures_provider => {
                let (object, provider) = (addr.current(), scope.pick_provider(&node.provider)?);
                if !planner.run.knows_instance(&provider) {
                    return Ok(Part::None(stored));
                }
                let subject =
                    InstanceContext::new(&planner.run, &object, &node.kind, &provider).await?;
                Part::None(
                    planner.refresh(&subject, true).await?.map_or(stored, |it| it.remote.value),
                )
            }
            Some(stored) => Part::None(stored),
            None => Part::None(contract::unread_marked(&node.kind.block, &config)),
        })
    }
}

/// Saved before anything changes, so that a dependent which is left behind can be corrected later.
fn note_outdated(
    planner: &Planner<'_>,
    addr: &InstanceAddr,
    record: Option<&Arc<Object>>,
    places: &[Path],
) {
    let Some((record, applied)) = record.and_then(|it| Some((it, it.applied.as_deref()?))) else {
        return;
    };
    let outdated = BTreeSet::from_iter(applied.outdated.iter().chain(places).cloned());
    let applied = AppliedConfig { outdated: outdated.into_iter().collect(), ..applied.clone() };
    let record = Object { applied: Some(Arc::new(applied)), ..Object::clone(record) };
    planner
        .findings
        .lock()
        .unattended
        .saved_first
        .push(Edit::Put(addr.current(), Arc::new(record)));
}
