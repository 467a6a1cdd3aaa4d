// SPDX-License-Identifier: MIT
//! Writes out the stacks of a tally, as the parties of a document.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use locktune_core::attribution::{Holds, MAX_STACKS, Parties, Party};
use locktune_core::stack;
use syscalls::x86_64::Sysno;

use super::tally::{Blame, Holder, Shared, Stack};
use crate::symbols::source::Sources;
use crate::trace::kernel_map::KernelMap;

/// The beginnings of the names of the kernel's frames that belong to the tracer.
const TRACER: [&str; 5] = ["bpf:", "bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];

/// Writes out stacks, each once.
pub struct Writer<'a> {
    kernel: &'a KernelMap,
    sources: &'a mut Sources,
    written: HashMap<Shared<Stack>, Vec<String>>,
    /// The binaries that the written stacks pass through.
    pub binaries: BTreeSet<stack::Binary>,
}

fn call_name(number: i32) -> String {
    match usize::try_from(number).map(Sysno::new) {
        Ok(Some(call)) => call.name().into(),
        Ok(None) => format!("system call {number}"),
        Err(_) => "a page fault".into(),
    }
}

impl<'a> Writer<'a> {
    pub fn new(kernel: &'a KernelMap, sources: &'a mut Sources) -> Self {
        Self { kernel, sources, written: HashMap::new(), binaries: BTreeSet::new() }
    }

    pub fn frames(&mut self, stack: &Shared<Stack>) -> &[String] {
        self.written.entry(stack.clone()).or_insert_with(|| {
            let kernel = stack.kernel.iter().filter_map(|&address| self.kernel.function(address));
            let kernel =
                kernel.skip_while(|name| TRACER.iter().any(|start| name.starts_with(start)));
            let kernel = kernel.map(|name| stack::frame(&name, None, Some(stack::KERNEL)));
            let binaries = stack.user.iter().filter_map(|frame| frame.binary());
            self.binaries.extend(binaries.map(|binary| binary.identity.clone()));
            kernel.chain(stack.user.iter().flat_map(|frame| self.sources.describe(frame))).collect()
        })
    }

    /// Only the first stacks of a list are written out, since most of the rest would be dropped.
    fn party(&mut self, rank: usize, stack: &Shared<Stack>, ns: u64) -> Party {
        let process = &stack.process;
        Party {
            process: process.name.clone(),
            pid: process.pid,
            user: process.user,
            cgroup: process.cgroup.clone(),
            stack: if rank < 5 * MAX_STACKS { self.frames(stack).into() } else { Vec::new() },
            ns,
            ..Party::default()
        }
    }

    pub fn waiters<'t>(
        &mut self,
        times: impl IntoIterator<Item = (&'t Shared<Stack>, &'t u64)>,
    ) -> Parties {
        let mut times = Vec::from_iter(times);
        times.sort_by_key(|&(_, &ns)| Reverse(ns));
        let each =
            times.into_iter().enumerate().map(|(rank, (stack, &ns))| self.party(rank, stack, ns));
        shortened(each.collect())
    }

    pub fn holders<'t>(
        &mut self,
        blamed: impl IntoIterator<Item = (&'t Holder, &'t Blame)>,
    ) -> Parties {
        let mut blamed = Vec::from_iter(blamed);
        blamed.sort_by_key(|(_, blame)| Reverse(blame.ns));
        let each = blamed.into_iter().enumerate().map(|(rank, (holder, blame))| {
            // The count is rounded, and the time follows it, so that their mean stays right.
            let count = blame.holds.ceil();
            let holds =
                Holds { count: count as u64, ns: (blame.held_ns / blame.holds * count) as u64 };
            Party {
                state: holder.state,
                call: holder.call.map(call_name),
                holds: (count > 0.0).then_some(holds),
                ..self.party(rank, &holder.stack, blame.ns)
            }
        });
        shortened(each.collect())
    }
}

fn shortened(mut parties: Parties) -> Parties {
    parties.shorten(MAX_STACKS);
    parties
}
