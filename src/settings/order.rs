//! Which stacks depend on which. A name is that of a table, or of a stack that a table's glob finds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use super::entry::nearest;
use super::variable::VariableSource;
use super::{Pattern, Settings, Stack};

/// After a glob's name in `depends_on`, it stands for all of that glob's stacks, without pairing.
pub const ALL_OF_A_GLOB: &str = "-*";

impl Stack {
    /// The names in `depends_on` and in its variables.
    pub fn producers(&self) -> BTreeSet<&str> {
        let of_outputs = self.outputs_wanted().map(|(stack, _)| stack);
        self.dependencies().chain(of_outputs).collect()
    }

    /// The names in `depends_on`.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.depends_on.iter().map(|name| name.strip_suffix(ALL_OF_A_GLOB).unwrap_or(name))
    }

    /// Whether the settings let it read a sensitive `output` of the stack `owner`, which `table` makes,
    /// other than through `depends_on`.
    pub fn may_read(&self, output: &str, owner: &str, table: Option<&Stack>) -> bool {
        let mut readers = table.iter().flat_map(|it| &it.readers);
        self.name == owner
            || self.outputs_wanted().any(|wanted| wanted == (owner, output))
            || readers.any(|pattern| pattern.compile_matcher().is_match(&self.name))
    }

    /// Each is the name of a stack and of one of its outputs.
    pub fn outputs_wanted(&self) -> impl Iterator<Item = (&str, &str)> {
        self.vars.values().filter_map(|source| match source {
            VariableSource::Output { stack, output } => Some((stack.as_str(), output.as_str())),
            _ => None,
        })
    }
}

impl Settings {
    /// The tables that depend directly on `stack`.
    pub fn consumers(&self, stack: &Stack) -> Vec<&str> {
        let is_named = |name: &&str| *name == stack.name || Some(*name) == stack.glob.as_deref();
        let may_pair = |it: &Stack| {
            stack.inherits.as_ref().is_some_and(|glob| self.pairing_glob(it, glob).is_some())
        };
        let consumes = |it: &&Stack| {
            it.name != stack.name && (it.producers().iter().any(is_named) || may_pair(it))
        };
        self.tables().filter(consumes).map(|it| it.name.as_str()).collect()
    }

    /// Whether the stack that `table` makes at `folder` and the one that the glob `name` has found at
    /// `other` belong together: the wildcards of the second stood for the first of the same names.
    pub fn are_paired(&self, table: &Stack, folder: &Path, name: &str, other: &Path) -> bool {
        let both = self.pairing_glob(table, name).zip(self.patterns.get(name));
        both.is_some_and(|(own, theirs)| {
            own.variable_part(folder).starts_with(&theirs.variable_part(other))
        })
    }

    /// The glob of `table`, if its stacks may each depend on one stack of the glob `name`.
    fn pairing_glob(&self, table: &Stack, name: &str) -> Option<&Pattern> {
        let own = self.patterns.get(table.glob.as_ref().or(table.inherits.as_ref())?)?;
        (own.template.name != name && table.depends_on.iter().any(|it| it == name)).then_some(own)
    }

    /// Gives the table at fault, and a complaint about it.
    pub(super) fn check_order(&self) -> Result<(), (&str, String)> {
        let mut graph = DiGraph::new();
        let nodes: BTreeMap<_, _> =
            self.tables().map(|it| (it.name.as_str(), graph.add_node(it.name.as_str()))).collect();
        for stack in self.tables() {
            let fault = |complaint| Err((stack.name.as_str(), complaint));
            for name in stack.producers() {
                let Some(table) = self.likeliest_table(name) else {
                    let nearest = nearest(name, nodes.keys().copied()).unwrap_or_default();
                    return fault(format!(
                        "depends on an unknown stack `{name}`; the nearest known one is `{nearest}`"
                    ));
                };
                graph.add_edge(nodes[stack.name.as_str()], nodes[table.name.as_str()], ());
            }
            if let Some((name, _)) =
                stack.outputs_wanted().find(|it| self.patterns.contains_key(it.0))
            {
                return fault(format!(
                    "takes an output of `{name}`, which is a glob; name one of its stacks"
                ));
            }
        }
        let is_cycle = |group: &Vec<_>| group.len() > 1 || graph.contains_edge(group[0], group[0]);
        let Some(cycle) = tarjan_scc(&graph).into_iter().find(is_cycle) else { return Ok(()) };
        let names: BTreeSet<_> = cycle.iter().map(|&node| graph[node]).collect();
        let names = Vec::from_iter(names);
        Err((names[0], format!("is in a cycle of dependencies among `{}`", names.join("`, `"))))
    }

    /// Only for finding mistakes before any commit is read. Which glob really makes the stack
    /// `app-prod-eu`, `app` or `app-prod`, depends on the repository.
    fn likeliest_table(&self, name: &str) -> Option<&Stack> {
        let stems = name.rmatch_indices('-').map(|(end, _)| &name[..end]);
        let pattern = || std::iter::once(name).chain(stems).find_map(|it| self.patterns.get(it));
        self.stacks.get(name).or_else(|| Some(&pattern()?.template))
    }
}
