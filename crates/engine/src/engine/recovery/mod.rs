//! Creates that began and were never recorded. The object may exist, so it is held until a person
//! says whether to adopt it or to create it again.

mod resolve;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use resolve::{Resolution, resolve};

use super::moves::Moves;
use super::plan::{Goal, PlanOptions, Selection};
use super::program::Program;
use crate::lang::Diagnostics;
use crate::module::Module;
use crate::module::addr::{InstanceAddr, Selector};
use crate::module::blocks::ResourceBlock;
use crate::state::{Intent, State};

/// An interrupted create that must not be repeated unasked.
#[derive(Clone)]
pub struct HeldCreate {
    pub intent: Intent,
    /// Its address once the configuration's moves are made.
    pub instance: InstanceAddr,
}

/// In address order. With `retry_creates`, only those are held whose block has left the configuration.
pub fn held(root: &Arc<Module>, state: &State, retry_creates: bool) -> Vec<HeldCreate> {
    let mut held = interrupted(root, state);
    held.retain(|it| !(it.is_harmless(root) || retry_creates && it.block(root).is_some()));
    held
}

/// Those that only `retry_creates` lets go. Each intent stays open until its object is stored, since
/// a retry may fail for the very reason that the object exists.
pub(super) fn retried(
    root: &Arc<Module>,
    state: &State,
    still_held: &[HeldCreate],
) -> Vec<HeldCreate> {
    let mut retried = held(root, state, false);
    retried.retain(|it| still_held.iter().all(|held| held.intent.id != it.intent.id));
    retried
}

fn interrupted(root: &Arc<Module>, state: &State) -> Vec<HeldCreate> {
    if state.uncertain().next().is_none() {
        return Vec::new();
    }
    let moves = Moves::apply(root, &mut as_if_created(state), &mut Diagnostics::default());
    let moved: HashMap<_, _> = moves.previous.iter().map(|(to, from)| (from, to)).collect();
    let follow = |intent: &Intent| {
        let from = &intent.object.instance;
        HeldCreate {
            intent: intent.clone(),
            instance: moved.get(from).copied().unwrap_or(from).clone(),
        }
    };
    let mut all: Vec<_> = state.uncertain().map(follow).collect();
    all.sort_by(|a, b| a.intent.object.cmp(&b.intent.object));
    all
}

/// The state with each uncertain object as it was planned.
fn as_if_created(state: &State) -> State {
    let mut whole = state.clone();
    let planned = state.uncertain().filter_map(|it| Some((it.object.clone(), it.planned.clone()?)));
    whole.objects.extend(planned);
    whole
}

impl HeldCreate {
    fn is_harmless(&self, root: &Arc<Module>) -> bool {
        self.intent
            .planned
            .as_ref()
            .is_some_and(|it| it.provider.block.source.keeps_nothing_remote())
            && self.block(root).is_none_or(|block| block.provisioners.is_empty())
    }

    fn block<'a>(&self, root: &'a Arc<Module>) -> Option<&'a ResourceBlock> {
        let block = self.instance.block();
        root.descendant(&block.module.0)?.declared.resources.get(&block.resource).map(|it| &**it)
    }
}

/// The selection without the held objects, and without the end of anything that they may rely on.
/// Targets stay as they are.
pub(super) fn spare(
    held: &[HeldCreate],
    options: &PlanOptions,
    program: &Program,
    state: &State,
) -> Selection {
    let mut selectors = match &options.selection {
        Selection::Everything if !held.is_empty() => Vec::new(),
        Selection::Except(selectors) => selectors.clone(),
        other => return other.clone(),
    };
    let planned = held.iter().filter_map(|it| it.intent.planned.as_ref());
    let needed: BTreeSet<_> = planned
        .flat_map(|object| object.dependencies.iter())
        .filter(|block| options.goal == Goal::Destroy || program.resource(block).is_none())
        .collect();
    let stored = state.objects.keys().map(|addr| &addr.instance);
    let spared = stored.filter(|addr| needed.contains(&addr.block()));
    selectors.extend(held.iter().map(|it| &it.instance).chain(spared).map(|addr| Selector {
        module: addr.module.clone(),
        resource: Some((addr.resource.clone(), addr.key.clone())),
    }));
    Selection::Except(selectors)
}
