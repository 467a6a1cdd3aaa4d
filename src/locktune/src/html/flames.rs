// SPDX-License-Identifier: MIT
//! Flame graphs of the locks' waiters and holders. They are nested boxes, so they need no script.

use std::collections::BTreeMap;

use locktune_core::attribution::Parties;
use locktune_core::format::{duration, percent, printable};
use locktune_core::sample::Lock;
use locktune_core::stack;
use maud::{Markup, html};

use super::Subject;

const MAX_LOCKS: usize = 8;
/// A box that is narrower than this share of the graph is left out.
const MIN_SHARE: f64 = 0.002;
/// The most frames of one stack that are drawn. Browsers limit how deeply elements nest.
const MAX_DEPTH: usize = 100;

/// A function, with the time in it and in each function that it called.
#[derive(Default)]
struct Node<'a> {
    ns: f64,
    /// The callees, by whether they are the kernel's and by name.
    callees: BTreeMap<(bool, &'a str), Node<'a>>,
}

impl<'a> Node<'a> {
    fn of(parties: &'a Parties) -> Self {
        let mut root = Self::default();
        for party in parties.iter() {
            let key = |frame: &'a String| {
                (stack::library(frame) == Some(stack::KERNEL), stack::function(frame))
            };
            let frames = party.stack.iter().take(MAX_DEPTH).rev().map(key);
            let mut node = &mut root;
            node.ns += party.ns as f64;
            for key in [(false, &*party.process)].into_iter().chain(frames) {
                node = node.callees.entry(key).or_default();
                node.ns += party.ns as f64;
            }
        }
        root
    }

    fn draw_callees(&self, whole_ns: f64) -> Markup {
        let wide = self.callees.iter().filter(|(_, node)| node.ns >= MIN_SHARE * whole_ns);
        html! { @for (&(is_kernel, name), node) in wide {
            @let name = printable(name);
            @let title = format!("{name}: {}, {}", duration(node.ns), percent(node.ns / whole_ns));
            div style=(format!("width:{:.2}%", 100.0 * node.ns / self.ns)) {
                span.kernel[is_kernel] title=(title) { (name) }
                @if !node.callees.is_empty() { div { (node.draw_callees(whole_ns)) } }
            }
        } }
    }
}

fn graph(caption: &str, parties: &Parties) -> Markup {
    let root = Node::of(parties);
    html! { @if root.ns > 0.0 { figure {
        figcaption { (caption) ": " (duration(root.ns)) }
        .flames { (root.draw_callees(root.ns)) }
    } } }
}

pub fn graphs(subject: &Subject) -> Option<Markup> {
    let has_stacks = |lock: &&Lock| !lock.waiters.is_empty() || !lock.holders.is_empty();
    let locks =
        Vec::from_iter(subject.total.as_ref()?.locks.iter().filter(has_stacks).take(MAX_LOCKS));
    (!locks.is_empty()).then(|| html! {
        p.note { "Each box is a function, below the one that called it. Its width is its share of the time. The kernel's are orange." }
        @for (rank, lock) in locks.into_iter().enumerate() { details open[rank == 0] {
            summary { (printable(&lock.id.to_string())) }
            (graph("the waiters, by how long they waited", &lock.waiters))
            (graph("the holders at their release, by how long they made others wait", &lock.holders))
            @for (instance, ns) in lock.nature.ranked_instances() {
                p.note { (printable(instance)) ": " (duration(ns as f64)) }
            }
        } }
    })
}
