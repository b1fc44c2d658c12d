//! Tries the candidates of each goal in turn, and gathers the ones that do into a patch.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::candidate::{Candidate, Found};
use super::evaluation::{Configs, differing, evaluate};
use super::trace::Tracer;
use super::values::satisfies;
use super::{EditedFile, Goal, Goals, Obstacle, Patch, Refusal, Sources, blocks};
use crate::engine::plan::Plan;
use crate::engine::program::Program;
use crate::engine::run::{EvalScope, Run};
use crate::engine::{Context, volatile};
use crate::lang::edit;
use crate::module::Configuration;
use crate::module::addr::InstanceAddr;
use crate::value::{Data, Marks, Path, Value};

const MAX_CANDIDATES: usize = 12;
const MAX_NAMED: usize = 3;

struct Search<'a> {
    plan: &'a Plan,
    goals: &'a Goals,
    sources: &'a dyn Sources,
    avoided: &'a BTreeSet<PathBuf>,
    context: &'a Context<'a>,
}

/// Whether a second edit may keep another object as it is.
#[derive(Clone, Copy, PartialEq)]
enum MayPin {
    Yes,
    No,
}

/// The configuration with a patch.
#[derive(Clone)]
struct Version {
    patch: Patch,
    configuration: Arc<Configuration>,
    program: Arc<Program>,
    configs: Arc<Configs>,
}

/// An object is kept whole or not at all. No file among `avoided` is edited.
pub async fn find_patch(
    plan: &Plan,
    goals: &Goals,
    sources: &dyn Sources,
    avoided: &BTreeSet<PathBuf>,
    context: &Context<'_>,
) -> (Patch, Vec<Refusal>) {
    let search = Search { plan, goals, sources, avoided, context };
    let (original, mut refusals) = (search.version(Patch::new()).await, Vec::new());
    let mut version = original.clone();
    for (address, own) in goals {
        let result = match version.clone().zip(original.as_ref()) {
            Some((version, original)) => search.object(version, original, address, own).await,
            None => Err((None, Obstacle::NotDeclared)),
        };
        match result {
            Ok(next) => version = Some(next),
            Err((attribute, obstacle)) => {
                refusals.push(Refusal { address: address.clone(), attribute, obstacle })
            }
        }
    }
    context.providers.release().await;
    (version.map(|it| it.patch).unwrap_or_default(), refusals)
}

/// Whether the patch changes the configuration of any object or provider, or breaks it.
pub async fn reached_by(
    plan: &Plan,
    patch: Patch,
    sources: &dyn Sources,
    context: &Context<'_>,
) -> bool {
    let search = Search { plan, goals: &Goals::new(), sources, avoided: &BTreeSet::new(), context };
    let versions = search.version(Patch::new()).await.zip(search.version(patch).await);
    context.providers.release().await;
    versions.is_none_or(|(old, new)| old.configs != new.configs)
}

impl Search<'_> {
    async fn version(&self, patch: Patch) -> Option<Version> {
        let configuration = self.sources.load(&patch).ok()?;
        let program = Program::compile(&configuration, &mut self.plan.base.clone(), self.context)
            .await
            .ok()?;
        program.diagnostics.clone().or(()).ok()?;
        let configs = evaluate(&program, self.plan, self.context).await.1.into();
        Some(Version {
            patch,
            configuration: configuration.into(),
            program: program.into(),
            configs,
        })
    }

    async fn object(
        &self,
        mut version: Version,
        original: &Version,
        address: &InstanceAddr,
        goals: &[Goal],
    ) -> Result<Version, (Option<String>, Obstacle)> {
        let name = address.to_string();
        for goal in goals {
            let [first, now] = [original, &version].map(|it| config_at(&it.configs, &name, goal));
            // One literal may have served an earlier goal too.
            if first == now || !satisfies(now, &goal.new) {
                let next = self.goal(&version, address, goal, MayPin::Yes).await;
                version = next.map_err(|obstacle| (Some(goal.path.to_string()), obstacle))?;
            }
        }
        Ok(version)
    }

    async fn goal(
        &self,
        version: &Version,
        address: &InstanceAddr,
        goal: &Goal,
        may_pin: MayPin,
    ) -> Result<Version, Obstacle> {
        let (run, _) = evaluate(&version.program, self.plan, self.context).await;
        let Found { candidates, mut obstacles } =
            trace(&run, &version.configuration, address, goal).ok_or(Obstacle::NotDeclared)?;
        let (name, mut tried, mut outside) = (address.to_string(), 0, Vec::new());
        let (mut shared, mut with_one_other) = (None, None);
        for candidate in &candidates {
            let place = candidate.edits.first().map(|it| it.span.to_string()).unwrap_or_default();
            let Some(patch) = self.with(&version.patch, candidate) else {
                outside.push(Obstacle::RemoteModule(place));
                continue;
            };
            tried += 1;
            if tried > MAX_CANDIDATES {
                break;
            }
            let Some(next) = self.version(patch).await else { continue };
            let changed = differing(&version.configs, &next.configs);
            if !changed.contains(&&name)
                || !satisfies(config_at(&next.configs, &name, goal), &goal.new)
            {
                continue;
            }
            let is_pinned = |it: &String| {
                may_pin == MayPin::No
                    && *it == name
                    && differs_only_at(version, &next, it, &goal.path)
            };
            let mut others = Vec::from_iter(
                changed
                    .into_iter()
                    .filter(|it| !self.is_wanted(it, version, &next) && !is_pinned(it))
                    .cloned(),
            );
            if !others.is_empty() {
                if let [other] = &others[..] {
                    with_one_other.get_or_insert((other.clone(), next));
                }
                if others.len() > MAX_NAMED {
                    let more = others.split_off(MAX_NAMED).len();
                    others.push(format!("{more} more"));
                }
                shared.get_or_insert(Obstacle::Shared { place, others });
            } else if next.patch.keys().any(|it| self.avoided.contains(it)) {
                shared.get_or_insert(Obstacle::SharedWithStack(place));
            } else {
                return Ok(next);
            }
        }
        if let Some((other, next)) = with_one_other.filter(|_| may_pin == MayPin::Yes)
            && let Some(pinned) = self.pin(version, &next, &other, &goal.path).await
            && satisfies(config_at(&pinned.configs, &name, goal), &goal.new)
        {
            return Ok(pinned);
        }
        let config = config_at(&version.configs, &name, goal);
        if !config.is_null() && satisfies(config, &goal.new) {
            return Err(Obstacle::NothingToChange);
        }
        obstacles.sort_by_key(|it| !matches!(it, Obstacle::Setting(_) | Obstacle::Secret));
        let place = || {
            version
                .program
                .resource(&address.block())
                .map(|it| it.form.locate(&goal.path).to_string())
        };
        let mut all = shared.into_iter().chain(obstacles).chain(outside);
        Err(all.next().unwrap_or_else(|| Obstacle::Unreachable(place().unwrap_or_default())))
    }

    /// `next`, with a place of its own that gives `other` the value that it has. Modules often let
    /// one object default to another's input, as in `coalesce(var.dlq_delay, var.delay)`.
    async fn pin(
        &self,
        before: &Version,
        next: &Version,
        other: &str,
        path: &Path,
    ) -> Option<Version> {
        let address: InstanceAddr = other.parse().ok()?;
        let (old, new) = (before.configs.get(other)?, next.configs.get(other)?);
        if !differs_only_at(before, next, other, path) {
            return None;
        }
        let actual = || self.plan.change(&address.current())?.before.at(path);
        let value = old.at(path).filter(|it| !it.is_null()).or_else(actual)?;
        // It is written into Git, and a text could be a secret that has no mark.
        if value.marks() != Marks::NONE || !matches!(value.data(), Data::Bool(_) | Data::Number(_))
        {
            return None;
        }
        let goal = Goal { path: path.clone(), old: new.at(path)?.clone(), new: value.clone() };
        Box::pin(self.goal(next, &address, &goal, MayPin::No)).await.ok()
    }

    /// `None` if the candidate is outside the repository. If its edits contradict each other, it adds nothing.
    fn with(&self, patch: &Patch, candidate: &Candidate) -> Option<Patch> {
        let mut patch = patch.clone();
        for (source, new) in edit::apply(&candidate.edits).unwrap_or_default() {
            let file = patch.entry(self.sources.path_of(&source)?);
            file.or_insert_with(|| EditedFile { old: source.text.clone(), new: String::new() })
                .new = new;
        }
        Some(patch)
    }

    /// Whether the configuration of `name` changes only where, and as, one of its goals asks.
    fn is_wanted(&self, name: &str, old: &Version, new: &Version) -> bool {
        let goals = name.parse().ok().and_then(|it: InstanceAddr| self.goals.get(&it));
        let Some(((goals, before), after)) =
            goals.zip(old.configs.get(name)).zip(new.configs.get(name))
        else {
            return false;
        };
        volatile::differing(before, after).iter().all(|path| {
            let mut near =
                goals.iter().filter(|it| it.path.starts_with(path) || path.starts_with(&it.path));
            near.any(|goal| satisfies(config_at(&new.configs, name, goal), &goal.new))
        })
    }
}

fn trace(
    run: &Run<'_>,
    configuration: &Configuration,
    address: &InstanceAddr,
    goal: &Goal,
) -> Option<Found> {
    let node = run.program.resource(&address.block())?;
    let frame = run.frames(&node.addr.module).iter().find(|it| it.addr == address.module)?.clone();
    let instances = EvalScope::new(run, &frame).expand(&node.block.repetition).ok()?;
    let each = instances.iter().find(|it| it.key() == address.key)?;
    let tracer = Tracer::new(run, &configuration.variable_sources, &frame)
        .in_instance(&node.block.repetition, each);
    Some(Found::any([blocks::body(&tracer, &node.form, goal.path.steps(), [&goal.old, &goal.new])]))
}

fn differs_only_at(old: &Version, new: &Version, name: &str, path: &Path) -> bool {
    let both = old.configs.get(name).zip(new.configs.get(name));
    both.is_some_and(|(old, new)| volatile::differing(old, new) == std::slice::from_ref(path))
}

fn config_at<'a>(configs: &'a Configs, name: &str, goal: &Goal) -> &'a Value {
    static NULL: Value = Value::NULL;
    configs.get(name).and_then(|it| it.at(&goal.path)).unwrap_or(&NULL)
}
