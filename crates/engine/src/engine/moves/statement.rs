//! One move, as a pair of patterns over addresses.

use crate::lang::Span;
use crate::module::addr::{
    InstanceAddr, InstanceKey, ModuleInstance, ModulePath, Resource, Selector,
};
use crate::value::Name;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Label {
    Module(Name),
    Resource(Resource),
}

/// An address from the root down, or the start of one.
pub type Steps = Vec<(Label, Option<InstanceKey>)>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Any,
    Exactly(Option<InstanceKey>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern(Vec<(Label, Key)>);

pub struct Statement {
    pub from: Pattern,
    pub to: Pattern,
    /// How many steps at the start of both lead to the module that it is written in.
    depth: usize,
    /// `None` for a move that a change of `count` implies.
    pub span: Option<Span>,
}

pub fn module_steps(module: &ModuleInstance) -> Steps {
    module.0.iter().map(|(call, key)| (Label::Module(call.clone()), key.clone())).collect()
}

pub fn steps(addr: &InstanceAddr) -> Steps {
    let mut steps = module_steps(&addr.module);
    steps.push((Label::Resource(addr.resource.clone()), addr.key.clone()));
    steps
}

pub fn instance(steps: &[(Label, Option<InstanceKey>)]) -> Option<InstanceAddr> {
    let ((Label::Resource(resource), key), above) = steps.split_last()? else { return None };
    let calls = above.iter().filter_map(|(label, key)| {
        if let Label::Module(call) = label { Some((call.clone(), key.clone())) } else { None }
    });
    Some(InstanceAddr {
        module: ModuleInstance(calls.collect()),
        resource: resource.clone(),
        key: key.clone(),
    })
}

impl Pattern {
    fn exactly(steps: Steps) -> Self {
        Self(steps.into_iter().map(|(label, key)| (label, Key::Exactly(key))).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it moves all instances of a resource or a call, each keeping its key.
    pub fn is_whole(&self) -> bool {
        matches!(self.0.last(), Some((_, Key::Any)))
    }

    pub fn is_module(&self) -> bool {
        matches!(self.0.last(), Some((Label::Module(_), _)))
    }

    /// Whether the address is what it names, or lies inside that.
    pub fn matches(&self, steps: &[(Label, Option<InstanceKey>)]) -> bool {
        let fits = |((label, key), (its_label, its_key)): (
            &(Label, Key),
            &(Label, Option<InstanceKey>),
        )| {
            label == its_label && (*key == Key::Any || *key == Key::Exactly(its_key.clone()))
        };
        steps.len() >= self.len() && self.0.iter().zip(steps).all(fits)
    }

    /// Whether it names the resource that `steps` ends at, whatever the key. For a module instance:
    /// whether it names that, or a resource directly in it.
    pub fn mentions(&self, steps: &[(Label, Option<InstanceKey>)]) -> bool {
        let mut own = self.clone();
        if !self.is_module() {
            let resource = own.0.pop().map(|(label, _)| (label, Key::Any));
            own.0
                .extend(resource.filter(|_| matches!(steps.last(), Some((Label::Resource(_), _)))));
        }
        steps.len() == own.len() && own.matches(steps)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0
            .iter()
            .zip(&other.0)
            .all(|((a, x), (b, y))| a == b && (x == y || *x == Key::Any || *y == Key::Any))
    }

    fn is_inside(&self, outer: &Self) -> bool {
        self.overlaps(outer) && (self.len(), !self.is_whole()) > (outer.len(), !outer.is_whole())
    }
}

impl Statement {
    /// A key at the end of either side makes both sides mean single instances.
    pub fn written(module: &ModulePath, ends: [&Selector; 2], span: &Span) -> Self {
        let whole = ends.iter().all(|end| end.last_key().is_none());
        let [from, to] = ends.map(|end| {
            let mut own = module_steps(&end.module);
            own.extend(
                end.resource.clone().map(|(resource, key)| (Label::Resource(resource), key)),
            );
            let within = module.0.iter().map(|call| (Label::Module(call.clone()), Key::Any));
            let mut pattern: Vec<_> = within.chain(Pattern::exactly(own).0).collect();
            pattern.last_mut().filter(|_| whole).into_iter().for_each(|(_, key)| *key = Key::Any);
            Pattern(pattern)
        });
        Self { from, to, depth: module.0.len(), span: Some(span.clone()) }
    }

    /// Gives the last step of `from` another key.
    pub fn implied(from: Steps, key: Option<InstanceKey>) -> Self {
        let mut to = from.clone();
        to.last_mut().into_iter().for_each(|step| step.1.clone_from(&key));
        Self { from: Pattern::exactly(from), to: Pattern::exactly(to), depth: 0, span: None }
    }

    pub fn destination(&self, steps: &[(Label, Option<InstanceKey>)]) -> Option<Steps> {
        let (matched, rest) =
            steps.split_at_checked(self.from.len()).filter(|_| self.from.matches(steps))?;
        let own = self.to.0[self.depth..].iter().map(|(label, key)| match key {
            Key::Exactly(key) => (label.clone(), key.clone()),
            Key::Any => (label.clone(), matched.last().and_then(|(_, key)| key.clone())),
        });
        Some(matched[..self.depth].iter().cloned().chain(own).chain(rest.iter().cloned()).collect())
    }

    /// Whether `earlier` has to be done first: it brings objects to where this one starts, or it
    /// moves something around or inside what this one moves.
    pub fn follows(&self, earlier: &Self) -> bool {
        let same_level =
            (self.from.len(), self.from.is_whole()) == (earlier.to.len(), earlier.to.is_whole());
        if same_level && self.from.overlaps(&earlier.to) {
            return true;
        }
        let arrives = self.from.is_inside(&earlier.to) || self.to.is_inside(&earlier.to);
        let leaves = earlier.from.is_inside(&self.from) || earlier.to.is_inside(&self.from);
        let only_keys_change = self.from.is_module()
            && self.from.0.iter().map(|step| &step.0).eq(self.to.0.iter().map(|step| &step.0));
        (arrives || leaves) && (self.depth >= earlier.depth || !only_keys_change)
    }
}
