//! Places a graph in columns, each node to the right of all that it depends on.

use std::collections::BTreeSet;

use petgraph::algo::tred::{dag_to_toposorted_adjacency_list, dag_transitive_reduction_closure};
use petgraph::algo::{greedy_feedback_arc_set, toposort};
use petgraph::graph::DiGraph;
use petgraph::visit::{EdgeRef, IntoEdgeReferences};

pub const WIDTH: i32 = 216;
pub const HEIGHT: i32 = 60;
const COLUMN_GAP: i32 = 56;
const ROW_GAP: i32 = 14;
const MARGIN: i32 = 20;
/// How often the rows are sorted by their neighbours, each time from the other side.
const SWEEPS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: i32,
    pub y: i32,
}

pub struct Placement {
    pub size: Point,
    /// The top left corner of each.
    pub nodes: Vec<Point>,
    pub edges: Vec<Edge>,
}

pub struct Edge {
    /// From left to right.
    pub points: Vec<Point>,
    /// It points left. Two folded modules can each depend on the other.
    pub is_reversed: bool,
}

/// A node, or the room that an edge takes to pass through a column.
#[derive(Clone, Default)]
struct Slot {
    column: usize,
    height: i32,
    middle: i32,
    /// Its neighbours on the left and on the right.
    sides: [Vec<usize>; 2],
}

impl Placement {
    /// Leaves out each edge that a longer way implies.
    pub fn of(nodes: usize, edges: &BTreeSet<(usize, usize)>) -> Self {
        let mut slots = vec![Slot { height: HEIGHT, ..Slot::default() }; nodes];
        let drawn = essential(nodes, edges);
        for &(from, to, _) in &drawn {
            slots[to].column = slots[to].column.max(slots[from].column + 1);
        }
        let ways: Vec<_> = drawn
            .iter()
            .map(|&(from, to, reversed)| (lay_way(&mut slots, from, to), reversed))
            .collect();
        let size = stack_up(&mut slots);

        let left = |slot: &Slot| MARGIN + slot.column as i32 * (WIDTH + COLUMN_GAP);
        let edge = |(way, is_reversed): (Vec<usize>, bool)| {
            let ends = way.iter().map(|at| &slots[*at]).flat_map(|slot| {
                [left(slot), left(slot) + WIDTH].map(|x| Point { x, y: slot.middle })
            });
            Edge { points: ends.skip(1).take(2 * way.len() - 2).collect(), is_reversed }
        };
        let corner = |slot| Point { x: left(slot), y: slot.middle - HEIGHT / 2 };
        Self {
            size,
            nodes: slots[..nodes].iter().map(corner).collect(),
            edges: ways.into_iter().map(edge).collect(),
        }
    }
}

/// Each as its left end, its right end, and whether it points left; in an order in which all edges
/// into a node come before those out of it.
fn essential(nodes: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<(usize, usize, bool)> {
    let graph_of = |edges: &BTreeSet<(usize, usize)>| {
        let mut graph = DiGraph::<(), (), usize>::default();
        (0..nodes).for_each(|_| _ = graph.add_node(()));
        graph.extend_with_edges(edges);
        graph
    };
    let cyclic = graph_of(edges);
    let turned: BTreeSet<_> = greedy_feedback_arc_set(&cyclic)
        .map(|it| (it.target().index(), it.source().index()))
        .collect();
    let kept = edges.iter().filter(|(from, to)| !turned.contains(&(*to, *from)));
    let graph = graph_of(&kept.chain(&turned).copied().collect());
    let order = toposort(&graph, None).unwrap_or_default();
    let (sorted, rank) = dag_to_toposorted_adjacency_list::<_, usize>(&graph, &order);
    let (reduced, _) = dag_transitive_reduction_closure(&sorted);
    let direct = reduced
        .edge_references()
        .map(|it| (order[it.source()].index(), order[it.target()].index()));
    let forward = direct.filter(|edge| edges.contains(edge)).map(|(from, to)| (from, to, false));
    let mut drawn: Vec<_> =
        forward.chain(turned.iter().map(|&(from, to)| (from, to, true))).collect();
    drawn.sort_by_key(|(from, ..)| rank[*from]);
    drawn
}

/// Gives the slots that an edge passes, its ends included.
fn lay_way(slots: &mut Vec<Slot>, from: usize, to: usize) -> Vec<usize> {
    let mut way = vec![from];
    for column in slots[from].column + 1..slots[to].column {
        way.push(slots.len());
        slots.push(Slot { column, ..Slot::default() });
    }
    way.push(to);
    for (&left, &right) in way.iter().zip(&way[1..]) {
        slots[left].sides[1].push(right);
        slots[right].sides[0].push(left);
    }
    way
}

/// Gives each slot its height on the page, as near to its neighbours as there is room.
fn stack_up(slots: &mut [Slot]) -> Point {
    let mut columns = vec![Vec::new(); slots.iter().map(|it| it.column + 1).max().unwrap_or(0)];
    slots.iter().enumerate().for_each(|(at, slot)| columns[slot.column].push(at));
    for sweep in 0..SWEEPS {
        for column in &mut columns {
            let wish = |slots: &[Slot], at: usize| match &slots[at].sides[sweep % 2] {
                // What is joined to nothing goes last.
                _ if slots[at].sides.iter().all(Vec::is_empty) => None,
                near if near.is_empty() => Some(slots[at].middle),
                near => {
                    Some(near.iter().map(|it| slots[*it].middle).sum::<i32>() / near.len() as i32)
                }
            };
            column.sort_by_cached_key(|at| wish(slots, *at).unwrap_or(i32::MAX));
            let mut top = MARGIN;
            for &at in column.iter() {
                // Only the last sweep leaves gaps, or each would push the picture further down.
                let wished = wish(slots, at).filter(|_| sweep + 1 == SWEEPS).unwrap_or(0);
                slots[at].middle = wished.max(top + slots[at].height / 2);
                top = slots[at].middle + slots[at].height / 2 + ROW_GAP;
            }
        }
        columns.reverse();
    }
    let bottom = slots.iter().map(|slot| slot.middle + slot.height / 2).max().unwrap_or(0);
    Point {
        x: 2 * MARGIN + columns.len() as i32 * (WIDTH + COLUMN_GAP) - COLUMN_GAP,
        y: bottom + MARGIN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_that_a_longer_way_implies_is_not_drawn() {
        let edges = [(2, 1), (1, 0), (2, 0)].into();
        assert_eq!(essential(3, &edges), [(2, 1, false), (1, 0, false)]);
    }

    #[test]
    fn two_that_depend_on_each_other_keep_both_arrows() {
        let Placement { edges, .. } = Placement::of(2, &[(0, 1), (1, 0)].into());
        assert_eq!(edges.iter().map(|edge| edge.is_reversed).collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn in_any_graph_no_node_overlaps_another_and_every_edge_runs_to_the_right() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (1..25).cycle().take(200) {
            let pairs = (0..random.usize(..3 * count))
                .map(|_| (random.usize(..count), random.usize(..count)));
            let given: BTreeSet<_> = pairs.filter(|(from, to)| from != to).collect();
            let Placement { size, nodes, edges } = Placement::of(count, &given);
            assert_eq!(edges.is_empty(), given.is_empty());
            for (at, node) in nodes.iter().enumerate() {
                assert!(node.x + WIDTH < size.x && node.y + HEIGHT < size.y && node.y > 0);
                assert!(
                    nodes[..at].iter().all(|it| it.x != node.x || (it.y - node.y).abs() > HEIGHT)
                );
            }
            assert!(edges.iter().all(|edge| edge.points.is_sorted_by(|a, b| a.x < b.x)));
        }
    }
}
