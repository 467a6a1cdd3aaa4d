// SPDX-License-Identifier: MIT
//! A profile's stacks, in the formats of other tools.

mod pprof;

use std::collections::BTreeMap;

use locktune_core::attribution::Party;
use locktune_core::format::printable;
use locktune_core::profile::Profile;
use locktune_core::stack;

pub use self::pprof::pprof;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Waiters,
    Holders,
}

/// Returns every party of a profile, with the name of its lock.
fn parties(profile: &Profile) -> impl Iterator<Item = (Side, &str, &Party)> {
    profile.locks.iter().flatten().flat_map(|lock| {
        let waiters = lock.waiters.iter().map(|party| (Side::Waiters, &*lock.name, party));
        waiters.chain(lock.holders.iter().map(|party| (Side::Holders, &*lock.name, party)))
    })
}

/// Returns a line for each stack, as `waiters;LOCK;PROCESS;outer;inner NANOSECONDS`. A kernel
/// function ends in `_[k]`, by which flame graph tools colour it.
pub fn folded(profile: &Profile) -> String {
    let mut lines = BTreeMap::<String, u64>::new();
    for (side, lock, party) in parties(profile) {
        let function = |frame: &String| {
            let mark = if stack::library(frame) == Some(stack::KERNEL) { "_[k]" } else { "" };
            format!("{}{mark}", stack::function(frame))
        };
        let side = if side == Side::Waiters { "waiters" } else { "holders" };
        let names = [side, lock, &party.process].map(String::from).into_iter();
        let names = names.chain(party.stack.iter().rev().map(function));
        let names = Vec::from_iter(names.map(|name| printable(&name).replace(';', ",")));
        *lines.entry(names.join(";")).or_default() += party.ns;
    }
    lines.iter().map(|(stack, ns)| format!("{stack} {ns}\n")).collect()
}

#[cfg(test)]
mod tests {
    use locktune_core::profile::Lock;

    use super::*;

    #[test]
    fn no_name_can_break_a_line_or_add_a_frame() {
        let party = |stack: &[&str], ns| {
            let stack = stack.iter().map(|&frame| frame.into()).collect();
            Party { process: "a;b\n".into(), stack, ns, ..Party::default() }
        };
        let waiters = [
            party(&["down [kernel]", "f at f.c:1"], 3),
            party(&["down [kernel]", "f at f.c:2"], 4),
        ];
        let (waiters, holders) =
            (waiters.into_iter().collect(), [party(&[], 5)].into_iter().collect());
        let lock = Lock { name: "l".into(), waiters, holders, ..Lock::default() };

        let text = folded(&Profile { locks: Some(vec![lock]), ..Profile::default() });

        assert_eq!(text, "holders;l;a,b\\n 5\nwaiters;l;a,b\\n;f;down_[k] 7\n");
    }
}
