// SPDX-License-Identifier: MIT
//! Remembers which components have passed `locktune selftest` on this kernel and CPU.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::store::StoredFile;
use super::wanted::Wanted;
use crate::machine::{Machine, kernel};
use crate::modules;

const FILE: StoredFile = StoredFile { name: "selftest.json", version: 1 };
/// The names of the components that are not lock policies.
const BYPASS: &str = "bypass";
const ABIS: &str = "abis";

/// All that a pass holds for.
#[derive(PartialEq, Serialize, Deserialize)]
struct Subject {
    kernel: String,
    kernel_version: String,
    cpu_model: Option<String>,
    module_sources: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    schema_version: u32,
    subject: Subject,
    passed: BTreeSet<String>,
}

impl Subject {
    fn of(machine: &Machine) -> Self {
        let kernel::Kernel { release, version, .. } = machine.kernel();
        Self {
            kernel: release,
            kernel_version: version,
            cpu_model: kernel::cpu_model(&machine.root),
            module_sources: modules::fingerprint().to_string(),
        }
    }
}

fn passed(machine: &Machine) -> BTreeSet<String> {
    let record = FILE.read::<Record>(&machine.root).ok().flatten();
    record.filter(|it| it.subject == Subject::of(machine)).map(|it| it.passed).unwrap_or_default()
}

/// Records whether a component has passed. The others keep their earlier results.
pub fn update(machine: &Machine, component: &str, has_passed: bool) -> Result<()> {
    let _journal = Journal::lock(machine)?;
    let mut passed = passed(machine);
    passed.remove(component);
    passed.extend(has_passed.then(|| component.to_owned()));
    FILE.write(
        &machine.root,
        &Record { schema_version: FILE.version, subject: Subject::of(machine), passed },
    )
}

/// Returns the components that `wanted` uses, and that have not passed.
pub fn untested(machine: &Machine, wanted: &Wanted) -> BTreeSet<String> {
    let locks = wanted.target.iter().flat_map(|target| &target.locks);
    let mut used = BTreeSet::from_iter(locks.map(|lock| lock.policy.to_string()));
    used.extend((!wanted.executables.is_empty()).then(|| BYPASS.into()));
    used.extend(wanted.abis.map(|_| ABIS.into()));
    &used - &passed(machine)
}

#[cfg(test)]
mod tests {
    use locktune_core::plan::Plan;

    use super::*;
    use crate::testing::FakeMachine;

    #[test]
    fn a_pass_holds_for_one_component_kernel_and_cpu_until_it_fails() {
        let plan = "schema_version = 1\n[[lock]]\nname = 'files_struct.file_lock'\npolicy = 'ron'";
        for change in
            [("proc/sys/kernel/version", "#2"), ("proc/cpuinfo", "processor: 0\nmodel name: b")]
        {
            let machine = FakeMachine::new();
            let wanted = Wanted::of_plan(&machine, &Plan::parse(plan).unwrap()).unwrap();
            let untested_after = |component, has_passed| {
                update(&machine, component, has_passed).unwrap();
                Vec::from_iter(untested(&machine, &wanted))
            };
            assert_eq!(untested_after("cst", true), ["ron"]);
            assert!(untested_after("ron", true).is_empty());
            assert!(untested_after("cst", false).is_empty());
            assert_eq!(untested_after("ron", false), ["ron"]);

            untested_after("ron", true);
            machine.write(change.0, change.1);
            assert_eq!(untested(&machine, &wanted).len(), 1, "{change:?}");
        }
    }
}
