// SPDX-License-Identifier: MIT
//! Orders a graph so that only a cycle leads backwards.

use std::hash::Hash;

use foldhash::HashSet;

/// Returns all that `roots` reach. Each comes just before its first successor, where that can be.
pub fn reverse_postorder<T: Copy + Eq + Hash, Next: IntoIterator<Item = T>>(
    roots: impl IntoIterator<Item = T>,
    successors: impl Fn(T) -> Next,
) -> Vec<T> {
    let (mut order, mut seen) = (Vec::new(), HashSet::default());
    let mut stack: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
    while let Some((vertex, is_done)) = stack.pop() {
        if is_done {
            order.push(vertex);
        } else if seen.insert(vertex) {
            stack.push((vertex, true));
            stack.extend(successors(vertex).into_iter().map(|next| (next, false)));
        }
    }
    order.reverse();
    order
}
