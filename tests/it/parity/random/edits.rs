//! Grows a random graph, and edits it at random.

use fastrand::Rng;

use super::graph::{Kind, Link, Module, Node, Place, Provider, Repetition};

const MAX_DEPTH: u8 = 2;

pub struct Editor {
    pub rng: Rng,
    /// Starts every name, so that many graphs can share a folder.
    pub prefix: String,
    provider: Provider,
    last_id: u32,
}

impl Editor {
    pub fn new(seed: u64, provider: Provider) -> Self {
        Self { rng: Rng::with_seed(seed), prefix: format!("g{seed}_"), provider, last_id: 0 }
    }

    pub fn module(&mut self, depth: u8) -> Module {
        let mut module = Module::default();
        for _ in 0..if depth == 0 { self.rng.u8(3..=5) } else { self.rng.u8(1..=2) } {
            let node = self.node(&module.nodes, depth);
            module.nodes.push(node);
        }
        module
    }

    /// With `refactors`, the edits may include `moved` and `removed` blocks.
    pub fn edit(&mut self, module: &mut Module, depth: u8, refactors: bool) {
        module.passing.clear();
        for node in &mut module.nodes {
            if let Kind::Call(inner) = &mut node.kind {
                self.edit(inner, depth + 1, refactors);
            }
        }
        for _ in 0..if depth == 0 { self.rng.u8(1..=4) } else { self.rng.u8(..=1) } {
            self.change(module, depth);
        }
        if refactors && !module.nodes.is_empty() && self.one_in(if depth == 0 { 2 } else { 5 }) {
            self.refactor(module);
        }
    }

    fn change(&mut self, module: &mut Module, depth: u8) {
        let nodes = &mut module.nodes;
        if nodes.is_empty() || self.one_in(10) {
            let node = self.node(nodes, depth);
            return nodes.push(node);
        }
        let index = self.rng.usize(..nodes.len());
        let (earlier, rest) = nodes.split_at_mut(index);
        let node = &mut rest[0];
        match self.rng.u8(..16) {
            0..=2 => node.revisions[self.rng.usize(..2)] += 1,
            3..=5 => node.revisions[2] += 1,
            6..=8 => node.repetition = self.repetition(),
            9 => node.sensitive ^= true,
            10 => node.create_before_destroy ^= true,
            11 => node.ignore_changes = self.ignore_changes(),
            12 | 13 => node.links = self.links(earlier),
            14 => drop(nodes.remove(index)),
            // Turns its dependencies around.
            _ => {
                let mut node = nodes.remove(index);
                node.links = self.links(nodes);
                nodes.push(node);
            }
        }
    }

    fn refactor(&mut self, module: &mut Module) {
        let moved = |from: &str, to: &str| format!("moved {{\n  from = {from}\n  to = {to}\n}}\n");
        let index = self.rng.usize(..module.nodes.len());
        let node = &mut module.nodes[index];
        let from = node.address();
        match (self.rng.u8(..5), &node.kind) {
            (_, Kind::Data) => {}
            (0, _) => {
                let lifecycle = format!("lifecycle {{ destroy = {} }}", self.one_in(4));
                module.history += &format!("removed {{\n  from = {from}\n  {lifecycle}\n}}\n");
                module.nodes.remove(index);
            }
            (1, _) => {
                let before = node.instances();
                node.repetition = self.repetition();
                let after = node.instances();
                let from = before.iter().find(|address| !after.contains(address));
                if let Some((from, to)) = from.zip(self.rng.choice(&after)) {
                    module.passing += &moved(from, to);
                }
            }
            (2, Kind::Resource) => {
                let is_call = |node: &Node| matches!(node.kind, Kind::Call(_));
                let Some(call) = module.nodes.iter().position(is_call) else { return };
                let Some(instance) = module.nodes[call].instances().pop() else { return };
                module.passing += &moved(&from, &format!("{instance}.{from}"));
                let node = module.nodes.remove(index);
                if let Kind::Call(inner) = &mut module.nodes[call - usize::from(index < call)].kind
                {
                    inner.nodes.push(node);
                }
            }
            _ => {
                node.name.push('x');
                module.history += &moved(&from, &node.address());
            }
        }
    }

    fn node(&mut self, earlier: &[Node], depth: u8) -> Node {
        self.last_id += 1;
        let id = self.last_id;
        let kind = match self.rng.u8(..9) {
            0 => Kind::Data,
            1 | 2 if depth < MAX_DEPTH && (depth == 0 || self.rng.bool()) => {
                Kind::Call(self.module(depth + 1))
            }
            _ => Kind::Resource,
        };
        Node {
            id,
            name: format!("{}n{id}", self.prefix),
            provider: self.provider,
            kind,
            repetition: self.repetition(),
            links: self.links(earlier),
            revisions: [0; 3],
            sensitive: self.one_in(6),
            create_before_destroy: self.one_in(5),
            ignore_changes: if self.one_in(4) { self.ignore_changes() } else { None },
        }
    }

    fn links(&mut self, earlier: &[Node]) -> Vec<Link> {
        use Place::{DependsOn, Input, ReplaceTriggeredBy, TriggersReplace};
        let places = [Input, Input, Input, TriggersReplace, DependsOn, ReplaceTriggeredBy];
        let attributes = ["id", "output.v", "output.v", "input.v", "output.links"];
        let count = self.rng.u8(..=3);
        let link = |_| Link {
            target: self.rng.choice(earlier).filter(|_| !self.one_in(6)).map(|node| node.id),
            place: self.rng.choice(places).unwrap(),
            attribute: self.rng.choice(attributes).unwrap(),
            through_local: self.one_in(3),
        };
        (0..count).map(link).collect()
    }

    fn repetition(&mut self) -> Repetition {
        match self.rng.u8(..8) {
            0 | 1 => Repetition::Count(self.rng.choice([0, 1, 1, 2, 2]).unwrap()),
            2 | 3 => Repetition::ForEach("abc".chars().filter(|_| self.rng.bool()).collect()),
            4 => Repetition::Enabled(!self.one_in(3)),
            _ => Repetition::Single,
        }
    }

    fn ignore_changes(&mut self) -> Option<&'static str> {
        let lists =
            ["all", "[input]", "[input.v]", "[input[\"w\"], input.links]", "[triggers_replace]"];
        self.rng.choice(lists).filter(|_| !self.one_in(5))
    }

    pub fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }
}
