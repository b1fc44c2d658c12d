//! What a person does to a state by hand: remove objects, or give them other addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::State;
use crate::module::addr::{InstanceAddr, ModuleInstance, ObjectAddr, ResourceAddr, Selector};

#[derive(Debug, thiserror::Error)]
pub enum SurgeryError {
    #[error("the state has nothing at {0}")]
    NoMatch(Selector),
    #[error("the state already has something at {0}")]
    Occupied(String),
    #[error("cannot move {from} to {to}: {why}")]
    Unlike { from: String, to: String, why: &'static str },
}

impl State {
    /// Gives the objects that are gone. Each selector must match something.
    pub fn remove(&mut self, selectors: &[Selector]) -> Result<Vec<ObjectAddr>, SurgeryError> {
        let is_idle = |it: &&Selector| !self.instances().any(|addr| it.contains(addr));
        if let Some(idle) = selectors.iter().find(is_idle) {
            return Err(SurgeryError::NoMatch(idle.clone()));
        }
        let is_chosen = |addr: &ObjectAddr| selectors.iter().any(|it| it.contains(&addr.instance));
        Ok(self.objects.extract_if(.., |addr, _| is_chosen(addr)).map(|(addr, _)| addr).collect())
    }

    /// Moves a module instance, a resource or one instance. Gives each old address with its new one.
    pub fn rename(
        &mut self,
        from: &Selector,
        to: &Selector,
    ) -> Result<BTreeMap<InstanceAddr, InstanceAddr>, SurgeryError> {
        let moves = self.moves(from, to)?;
        if moves.is_empty() {
            return Err(SurgeryError::NoMatch(from.clone()));
        }
        let relocate = |(addr, object): (ObjectAddr, _)| match moves.get(&addr.instance) {
            Some(new) => (ObjectAddr { instance: new.clone(), ..addr }, object),
            None => (addr, object),
        };
        self.objects = std::mem::take(&mut self.objects).into_iter().map(relocate).collect();
        self.redirect_dependencies(&moves);
        Ok(moves)
    }

    fn instances(&self) -> impl Iterator<Item = &InstanceAddr> {
        self.objects.keys().map(|addr| &addr.instance)
    }

    fn moves(
        &self,
        from: &Selector,
        to: &Selector,
    ) -> Result<BTreeMap<InstanceAddr, InstanceAddr>, SurgeryError> {
        let unlike = |why| SurgeryError::Unlike { from: from.to_string(), to: to.to_string(), why };
        let ((old, old_key), (new, new_key)) = match (&from.resource, &to.resource) {
            _ if from == to => return Err(unlike("they are the same")),
            (None, None) => return self.module_moves(&from.module, &to.module),
            (Some(old), Some(new)) => (old, new),
            _ => return Err(unlike("one is a module, and the other a resource")),
        };
        if (old.mode, &old.kind) != (new.mode, &new.kind) {
            return Err(unlike("they are of different types"));
        }
        let target = |key| InstanceAddr { module: to.module.clone(), resource: new.clone(), key };
        let chosen: BTreeSet<_> = self.instances().filter(|addr| from.contains(addr)).collect();
        let (moves, is_taken) = match chosen.iter().find(|addr| addr.key == *old_key) {
            Some(&single) => {
                let target = target(new_key.clone());
                let is_taken = self.instances().any(|addr| *addr == target);
                (BTreeMap::from([(single.clone(), target)]), is_taken)
            }
            None if chosen.is_empty() => return Ok(BTreeMap::new()),
            None if new_key.is_some() => {
                return Err(unlike("a resource with keys cannot become one instance"));
            }
            None => (
                chosen.iter().map(|&addr| (addr.clone(), target(addr.key.clone()))).collect(),
                self.instances().any(|addr| to.contains(addr)),
            ),
        };
        if is_taken { Err(SurgeryError::Occupied(to.to_string())) } else { Ok(moves) }
    }

    fn module_moves(
        &self,
        from: &ModuleInstance,
        to: &ModuleInstance,
    ) -> Result<BTreeMap<InstanceAddr, InstanceAddr>, SurgeryError> {
        let (mut moves, mut staying) = (BTreeMap::new(), BTreeSet::new());
        for addr in self.instances() {
            if let Some(below) = addr.module.0.strip_prefix(&*from.0) {
                let module = ModuleInstance(to.0.iter().chain(below).cloned().collect());
                moves.insert(addr.clone(), InstanceAddr { module, ..addr.clone() });
            } else {
                staying.insert(&addr.module);
            }
        }
        match moves.values().find(|new| staying.contains(&new.module)) {
            Some(new) => Err(SurgeryError::Occupied(new.module.to_string())),
            None => Ok(moves),
        }
    }

    /// Deletions are ordered by these, so they follow what has moved.
    fn redirect_dependencies(&mut self, moves: &BTreeMap<InstanceAddr, InstanceAddr>) {
        let remaining: BTreeSet<_> = self.instances().map(InstanceAddr::block).collect();
        let blocks: BTreeMap<_, _> =
            moves.iter().map(|(old, new)| (old.block(), new.block())).collect();
        let successors = |old: &ResourceAddr| {
            let stays = !blocks.contains_key(old) || remaining.contains(old);
            [stays.then(|| old.clone()), blocks.get(old).cloned()]
        };
        for (addr, object) in &mut self.objects {
            if object.dependencies.iter().any(|old| blocks.contains_key(old)) {
                let mut new: BTreeSet<_> =
                    object.dependencies.iter().flat_map(successors).flatten().collect();
                new.remove(&addr.instance.block());
                Arc::make_mut(object).dependencies = new.into_iter().collect();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Object;

    const START: [&str; 7] = [
        "t.a",
        "t.a (deposed object 01)",
        "t.n[0]",
        "t.n[1]",
        "module.k[0].t.a",
        "module.m.t.a",
        "module.m.module.s.t.a",
    ];

    fn state() -> State {
        let provider = r#"provider["h.io/n/p"]"#.parse().unwrap();
        let dependencies = ["t.n".parse().unwrap()].into();
        let object = Arc::new(Object { dependencies, ..Object::blank(&provider) });
        let objects = START.iter().map(|addr| (addr.parse().unwrap(), object.clone())).collect();
        State { objects, ..State::default() }
    }

    #[test]
    fn a_move_takes_a_module_a_resource_or_an_instance() {
        let table = [
            ("t.a", "t.b", "t.b; t.b (deposed object 01)"),
            ("t.a", "t.n[2]", "t.n[2]; t.n[2] (deposed object 01)"),
            ("t.n", "module.x.t.n", "module.x.t.n[0]; module.x.t.n[1]"),
            ("t.n[1]", "t.one", "t.one"),
            ("t.n[1]", r#"t.n["k"]"#, r#"t.n["k"]"#),
            ("module.m", "module.k[1]", "module.k[1].t.a; module.k[1].module.s.t.a"),
            ("module.k[0]", "module.k", "module.k.t.a"),
            ("module.k", "module.x", "the state has nothing at module.k"),
            ("t.n[2]", "t.n[3]", "the state has nothing at t.n[2]"),
            ("t.n[0]", "t.n[1]", "the state already has something at t.n[1]"),
            ("t.n", "t.a", "the state already has something at t.a"),
            ("module.k[0]", "module.m", "the state already has something at module.m"),
            ("t.n", "t.b[0]", "cannot become one instance"),
            ("t.a", "u.a", "of different types"),
            ("t.a", "data.t.a", "of different types"),
            ("t.a", "module.x", "and the other a resource"),
            ("t.a", "t.a", "they are the same"),
        ];
        for (from, to, expected) in table {
            let mut state = state();
            match state.rename(&from.parse().unwrap(), &to.parse().unwrap()) {
                Ok(_) => {
                    let all = state.objects.keys().map(ToString::to_string);
                    let new: Vec<_> = all.filter(|addr| !START.contains(&&**addr)).collect();
                    assert_eq!((&*new.join("; "), state.objects.len()), (expected, START.len()));
                }
                Err(error) => assert!(error.to_string().ends_with(expected), "{error}"),
            }
        }
    }

    #[test]
    fn dependencies_follow_a_move() {
        for (from, expected) in [("t.n", &["t.z"][..]), ("t.n[0]", &["t.n", "t.z"])] {
            let mut state = state();
            state.rename(&from.parse().unwrap(), &"t.z".parse().unwrap()).unwrap();
            let dependencies = &state.objects[&"t.a".parse().unwrap()].dependencies;
            assert_eq!(Vec::from_iter(dependencies.iter().map(ToString::to_string)), expected);
        }
    }

    #[test]
    fn a_removal_takes_all_that_is_under_an_address() {
        let removed = |texts: &[&str]| {
            let selectors: Vec<_> = texts.iter().map(|text| text.parse().unwrap()).collect();
            state().remove(&selectors).map(|gone| gone.len()).ok()
        };
        assert_eq!(removed(&["t.a"]), Some(2));
        assert_eq!(removed(&["t.n[1]", "module.k"]), Some(2));
        assert_eq!(removed(&["module.m", "t.n", "t.n[0]"]), Some(4));
        assert_eq!(removed(&["t.a", "t.typo"]), None);
    }
}
