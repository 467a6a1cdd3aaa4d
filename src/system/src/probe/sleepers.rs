// SPDX-License-Identifier: MIT
//! Finds the threads that are blocked in the kernel for the whole time that a workload is watched.
//!
//! The tracer learns of a wait when it begins. So the worst waits of all, those that began before
//! the probe and outlast it, would otherwise leave no trace in the profile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::workload::Target;
use crate::machine::{Sysroot, processes};

const PLACES_NAMED: usize = 3;

/// The threads that were in an uninterruptible sleep, as a waiter for a mutex or an rwsem is.
pub struct Sleepers {
    /// Each thread's folder below `/proc`, and its number of voluntary context switches at the
    /// start.
    threads: Vec<(String, u64)>,
}

/// Returns the thread's number of voluntary context switches, or `None` unless it is in an
/// uninterruptible sleep.
fn sleeps_so_far(root: &Sysroot, thread: &str) -> Option<u64> {
    processes::status(root, thread)
        .filter(|status| status.state.starts_with('D'))?
        .voluntary_ctxt_switches
}

impl Sleepers {
    pub fn find(root: &Sysroot, target: &Target) -> Self {
        let pids = match target {
            Target::Machine => root.numbered("proc", ""),
            Target::Running(selection) => {
                Vec::from_iter(&selection.in_families(root) | &selection.in_cgroups(root))
            }
            Target::Command(_) => Vec::new(),
        };
        let threads_of = |pid| {
            let ids = root.numbered(format!("proc/{pid}/task"), "");
            ids.into_iter().map(move |id| format!("{pid}/task/{id}"))
        };
        let if_asleep = |thread: String| sleeps_so_far(root, &thread).map(|count| (thread, count));
        Self { threads: pids.into_iter().flat_map(threads_of).filter_map(if_asleep).collect() }
    }

    /// Returns a sentence that says how many of the threads have not woken since [`Self::find`],
    /// and where they sleep. Returns `None` if all have woken.
    pub fn still_blocked(&self, root: &Sysroot) -> Option<String> {
        let mut by_function = BTreeMap::<String, usize>::new();
        for (thread, count) in &self.threads {
            if sleeps_so_far(root, thread).as_ref() == Some(count) {
                // The kernel shows 0 to a reader who is not allowed to see the function.
                let function = root.read(format!("proc/{thread}/wchan")).ok().filter(|f| f != "0");
                *by_function.entry(function.unwrap_or("an unknown place".into())).or_default() += 1;
            }
        }
        let mut places = Vec::from_iter(by_function);
        places.sort_by_key(|&(_, threads)| Reverse(threads));
        let all: usize = places.iter().map(|(_, threads)| threads).sum();
        let named = places.iter().take(PLACES_NAMED).map(|(place, n)| format!("{n} in {place}"));
        (all > 0).then(|| {
            format!(
                "{all} {} blocked in the kernel for the whole watch ({}), on a lock or on I/O; a \
                 wait that began before the probe is not traced",
                if all == 1 { "thread was" } else { "threads were" },
                named.collect::<Vec<_>>().join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::process_status;

    use super::*;
    use crate::machine::selection::Selection;
    use crate::testing::fake;

    #[test]
    fn only_a_thread_that_never_woke_counts() {
        let status = |state, sleeps| {
            process_status(7, &format!("State:\t{state}\nvoluntary_ctxt_switches:\t{sleeps}"))
        };
        let blocked = &*status("D (disk sleep)", 5);
        let (_dir, root) = fake(&[
            ("proc/7/task/7/status", &status("S (sleeping)", 5)),
            ("proc/7/task/8/status", blocked),
            ("proc/7/task/8/wchan", "do_unlinkat"),
            ("proc/7/task/9/status", blocked),
        ]);
        let sleepers = Sleepers::find(&root, &Target::Running(Selection::of_process(7)));
        std::fs::write(root.path("proc/7/task/9/status"), status("D (disk sleep)", 6)).unwrap();
        let said = sleepers.still_blocked(&root).unwrap();
        assert!(said.starts_with("1 thread was") && said.contains("(1 in do_unlinkat)"), "{said}");
        assert_eq!(
            Sleepers::find(&root, &Target::Running(Selection::of_process(6))).still_blocked(&root),
            None
        );
    }
}
