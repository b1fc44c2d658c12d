//! From objects to the nodes of the picture: one for each block, or for each module that is folded.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::module::addr::{Mode, ModulePath, ObjectAddr, ResourceAddr};

pub struct Folded {
    /// By address.
    pub nodes: Vec<Node>,
    /// From a node to one that depends on it, directly or not.
    pub edges: BTreeSet<(usize, usize)>,
    pub left_out: usize,
}

pub struct Node {
    pub address: String,
    /// The address of the module around it.
    pub within: String,
    pub kind: String,
    pub name: String,
    pub is_module: bool,
    pub objects: usize,
    pub drifted: usize,
}

impl Folded {
    /// `open` has the addresses of the modules that are unfolded.
    pub fn of<'a>(
        objects: impl Iterator<Item = (&'a ObjectAddr, &'a [ResourceAddr])>,
        open: &BTreeSet<String>,
        drifted: &BTreeSet<String>,
        most_nodes: usize,
    ) -> Self {
        let mut nodes = BTreeMap::<String, (Node, BTreeSet<_>)>::new();
        let mut homes = HashMap::new();
        for (object, dependencies) in objects {
            let block = object.instance.block();
            let fresh = Node::showing(&block, open);
            homes.insert(block, fresh.address.clone());
            let (node, needs) =
                nodes.entry(fresh.address.clone()).or_insert((fresh, BTreeSet::new()));
            node.objects += 1;
            node.drifted += usize::from(drifted.contains(&object.to_string()));
            needs.extend(dependencies);
        }
        let left_out = nodes.len().saturating_sub(most_nodes);
        let (nodes, needs): (Vec<_>, Vec<_>) = nodes.into_values().take(most_nodes).unzip();
        let place = |block: &ResourceAddr| {
            let home = homes.get(block)?;
            nodes.binary_search_by(|node| node.address.cmp(home)).ok()
        };
        let edges = needs.iter().enumerate().flat_map(|(to, needs)| {
            needs.iter().filter_map(move |block| Some((place(block)?, to)))
        });
        Self { edges: edges.filter(|(from, to)| from != to).collect(), nodes, left_out }
    }
}

impl Node {
    /// The outermost module around `block` that is folded, or else the block itself.
    fn showing(block: &ResourceAddr, open: &BTreeSet<String>) -> Self {
        let node = |address, within: &ModulePath, kind, name: &str, is_module| Self {
            address,
            within: within.to_string(),
            kind,
            name: name.to_owned(),
            is_module,
            objects: 0,
            drifted: 0,
        };
        let mut within = ModulePath::default();
        for call in block.module.0.iter() {
            let module = within.child(call);
            if !open.contains(&module.to_string()) {
                return node(module.to_string(), &within, "module".into(), call, true);
            }
            within = module;
        }
        let kind = match block.resource.mode {
            Mode::Managed => block.resource.kind.to_string(),
            other => format!("{}.{}", other.keyword(), block.resource.kind),
        };
        node(block.to_string(), &within, kind, &block.resource.name, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: [(&str, &[&str]); 5] = [
        ("net.main", &[]),
        ("module.app[0].vm.web", &["net.main", "module.app.module.db.disk.data"]),
        ("module.app[1].vm.web", &["net.main", "gone.away"]),
        ("module.app[0].module.db.disk.data", &["net.main"]),
        ("dns.www", &["module.app.vm.web"]),
    ];

    fn fold(open: &[&str], most_nodes: usize) -> (Vec<String>, Vec<(usize, usize)>, usize) {
        let parse = |address: &str| address.parse::<ObjectAddr>().unwrap();
        let state = STATE.map(|(address, needs)| {
            (parse(address), needs.iter().map(|it| parse(it).instance.block()).collect::<Vec<_>>())
        });
        let objects = state.iter().map(|(address, needs)| (address, &needs[..]));
        let open = open.iter().map(ToString::to_string).collect();
        let drifted = ["module.app[1].vm.web".to_owned()].into();
        let Folded { nodes, edges, left_out } = Folded::of(objects, &open, &drifted, most_nodes);
        let describe = |node: &Node| format!("{} {}/{}", node.address, node.drifted, node.objects);
        (nodes.iter().map(describe).collect(), edges.into_iter().collect(), left_out)
    }

    #[test]
    fn a_folded_module_takes_the_edges_and_the_drift_of_all_that_is_in_it() {
        let (nodes, edges, _) = fold(&["module.app.module.db"], 9);
        assert_eq!(nodes, ["dns.www 0/1", "module.app 1/3", "net.main 0/1"]);
        assert_eq!(edges, [(1, 0), (2, 1)]);
    }

    #[test]
    fn a_module_unfolds_one_level_at_a_time() {
        let (nodes, edges, _) = fold(&["module.app"], 9);
        assert_eq!(nodes[1..3], ["module.app.module.db 0/1", "module.app.vm.web 1/2"]);
        assert_eq!(edges, [(1, 2), (2, 0), (3, 1), (3, 2)]);
    }

    #[test]
    fn what_is_left_out_is_counted_and_takes_its_edges_along() {
        let (nodes, edges, left_out) = fold(&[], 2);
        assert_eq!((nodes.len(), edges, left_out), (2, vec![(1, 0)], 1));
    }
}
