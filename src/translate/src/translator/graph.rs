// SPDX-License-Identifier: MIT
//! The control-flow graph of an image. It is the program's, but its short loops are unrolled, so
//! that several turns share one charge to the budget and one mask of each pointer.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::paths::Paths;
use super::postorder::reverse_postorder;

/// The most instructions that unrolling gives a loop.
const MAX_UNROLLED: usize = 64;
const MAX_COPIES: usize = 8;

/// A way to the program's instruction at `address`.
#[derive(Clone, Copy)]
pub struct Edge {
    pub address: u64,
    /// The index of the vertex that it leads to, or `None` if that instruction is not known.
    pub to: Option<usize>,
}

/// One copy of one of the program's instructions.
#[derive(Clone)]
pub struct Vertex {
    pub address: u64,
    /// The best edge to fall through comes first.
    pub edges: Vec<Edge>,
}

impl Vertex {
    pub fn successors(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.edges.iter().filter_map(|edge| edge.to)
    }
}

/// The vertices are in reverse postorder, so that only a cycle leads backwards.
pub struct Graph {
    pub vertices: Vec<Vertex>,
    pub entries: Vec<Edge>,
}

impl Graph {
    pub fn new(paths: &Paths, sites: &[u64]) -> Self {
        let order = paths.in_order(sites);
        let index: HashMap<_, _> = order.iter().copied().zip(0..).collect();
        let edge = |address| Edge { address, to: index.get(&address).copied() };
        let vertex =
            |&address| Vertex { address, edges: paths.successors(address).map(edge).collect() };
        let mut graph = Self {
            vertices: order.iter().map(vertex).collect(),
            entries: sites.iter().copied().map(edge).collect(),
        };
        for body in graph.short_loops() {
            graph.unroll(&body);
        }
        graph.sorted()
    }

    /// Returns the vertices of each short loop that has one way in and no loop inside. The first of
    /// each is its head.
    fn short_loops(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.vertices.len()];
        for (from, vertex) in self.vertices.iter().enumerate() {
            vertex.successors().for_each(|to| predecessors[to].push(from));
        }
        let tails_of =
            |head: usize| predecessors[head].iter().copied().filter(move |&it| it >= head);
        let body_of = |head: usize| {
            let (mut body, mut ahead) = (BTreeSet::from([head]), Vec::from_iter(tails_of(head)));
            ahead.first()?;
            while let Some(vertex) = ahead.pop() {
                if !body.insert(vertex) {
                    continue;
                }
                if vertex < head
                    || tails_of(vertex).next().is_some()
                    || 2 * body.len() > MAX_UNROLLED
                {
                    return None;
                }
                ahead.extend(&predecessors[vertex]);
            }
            Some(Vec::from_iter(body))
        };
        (0..self.vertices.len()).filter_map(body_of).collect()
    }

    /// Adds copies of a loop's body. The head of each copy follows the end of the one before.
    fn unroll(&mut self, body: &[usize]) {
        let (copies, first_new) = (MAX_COPIES.min(MAX_UNROLLED / body.len()), self.vertices.len());
        let index_of = |copy: usize, position: usize| match copy % copies {
            0 => body[position],
            copy => first_new + (copy - 1) * body.len() + position,
        };
        let position_of = |edge: &Edge| body.binary_search(&edge.to?).ok();
        let originals: Vec<_> = body.iter().map(|&index| self.vertices[index].clone()).collect();
        for copy in 0..copies {
            for (position, mut vertex) in originals.iter().cloned().enumerate() {
                vertex.edges.sort_by_key(|edge| position_of(edge).is_none());
                for edge in &mut vertex.edges {
                    let inside =
                        position_of(edge).map(|to| index_of(copy + usize::from(to == 0), to));
                    edge.to = inside.or(edge.to);
                }
                match copy {
                    0 => self.vertices[body[position]] = vertex,
                    _ => self.vertices.push(vertex),
                }
            }
        }
    }

    fn sorted(self) -> Self {
        let roots = self.entries.iter().filter_map(|edge| edge.to);
        let order = reverse_postorder(roots, |index| self.vertices[index].successors());
        let mut new_index = vec![0; self.vertices.len()];
        order.iter().enumerate().for_each(|(new, &old)| new_index[old] = new);
        let renumbered = |edges: &[Edge]| {
            edges
                .iter()
                .map(|&edge| Edge { to: edge.to.map(|old| new_index[old]), ..edge })
                .collect()
        };
        let vertex = |&old: &usize| {
            let Vertex { address, edges } = &self.vertices[old];
            Vertex { address: *address, edges: renumbered(edges) }
        };
        Self { vertices: order.iter().map(vertex).collect(), entries: renumbered(&self.entries) }
    }
}
