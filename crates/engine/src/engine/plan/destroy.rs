//! Planning to delete everything.

use std::collections::HashSet;

use futures_util::future::join_all;
use petgraph::Outgoing;

use super::Action;
use super::planner::{Findings, Planner};
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::Program;
use crate::engine::run::{Run, all, evaluate_from_state};
use crate::lang::Diagnostics;
use crate::module::addr::{Mode, ObjectAddr};
use crate::state::State;

impl Planner<'_> {
    /// `refreshed` says that the state has been through a plan's walk already, and `unread` names
    /// the objects whose refresh was discarded.
    pub async fn destroy(
        mut self,
        refreshed: bool,
        unread: HashSet<ObjectAddr>,
    ) -> (Findings, Diagnostics) {
        self.run = Run::on_state(self.run.program, self.run.context, self.options.timestamp);
        (self.refreshed, self.unread) = (refreshed, unread);
        let planner = &self;
        let outcome = self.run.drive(async {
            let doomed = self.options.selection.doomed(self.state);
            let data = evaluate_from_state(&self.run, self.state, doomed.iter().copied()).await?;
            let planning = doomed.into_iter().map(|addr| {
                let read = self.unread.contains(addr);
                self.visit(&addr.instance, move || planner.leftover(addr, None, read))
            });
            all(join_all(planning).await)?;
            // The apply configures its providers from these too, and removes them last.
            if !self.findings.lock().changes.is_empty() {
                self.findings.lock().state.objects.extend(data);
            }
            for open in self.run.opened() {
                let addr = open.addr.current();
                let subject =
                    InstanceContext::new(&self.run, &addr, &open.kind, &open.instance).await?;
                self.record(subject.change(Action::Open));
            }
            Ok(())
        });
        self.finish(outcome.await)
    }
}

impl Findings {
    /// A destroy refreshes with an ordinary plan, in which pending changes may leave a provider's
    /// configuration unknown. That provider may have looked in another account, so this takes back
    /// all that came of its answers. Gives the managed objects that are as in `stored` again.
    pub fn discard_doubtful_reads(
        &mut self,
        program: &Program,
        stored: &State,
    ) -> HashSet<ObjectAddr> {
        let unknown = self.unknown_providers.iter().filter_map(|it| program.providers.get(it));
        let doubtful = program.within(unknown.copied(), Outgoing);
        let is_doubtful = |node: Option<_>| node.is_some_and(|node| doubtful.contains(node));
        self.state.objects.retain(|addr, _| {
            addr.instance.resource.mode == Mode::Managed
                || !is_doubtful(program.resources.get(&addr.instance.block()))
        });
        let mut unread = HashSet::new();
        for (addr, object) in &stored.objects {
            let provider = program.provider_of(&addr.instance, object).block;
            if addr.instance.resource.mode == Mode::Managed
                && is_doubtful(program.providers.get(&provider))
            {
                self.state.objects.insert(addr.clone(), object.clone());
                unread.insert(addr.clone());
            }
        }
        self.drift.retain(|drift| !unread.contains(&drift.instance.current()));
        unread
    }
}
