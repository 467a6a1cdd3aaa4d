// SPDX-License-Identifier: MIT
//! The processes that records have come from, with their stacks and their CPU quotas.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use locktune_core::attribution::Throttling;
use locktune_core::format::from_field;
use locktune_core::primitives::{self, BlindSpot};

use super::tally::{Process, Shared, Stack, Word};
use crate::machine::quota::{CpuGroup, Quota};
use crate::machine::{Sysroot, cgroups, processes};
use crate::symbols::address_space::{AddressSpace, Variable};
use crate::symbols::unwind::{KnownFrames, Snapshot, Step, Unwinder};
use crate::trace::waits::{StackRecord, Who};

/// The most stacks that are remembered from one period to the next, of all processes together.
const MAX_STACKS: usize = 10_000;
/// The most new stacks in one period. After that, those with kernel frames count as unknown.
const MAX_NEW_STACKS: usize = 40_000;

/// The indices of some registers in a record, which has them as the kernel's `struct pt_regs` does.
pub mod register {
    pub const BP: usize = 4;
    pub const DI: usize = 14;
    pub const SYSTEM_CALL: usize = 15;
    pub const IP: usize = 16;
    pub const SP: usize = 19;
}

struct Tracked {
    process: Shared<Process>,
    space: AddressSpace,
    /// The stacks that have been seen, by their kernel and user addresses.
    stacks: HashMap<(Vec<u64>, Vec<Step>), Shared<Stack>>,
    frames: KnownFrames,
    /// Its own copies of the stacks that were seen only in a fork of the same program.
    borrowed: HashMap<Shared<Stack>, Shared<Stack>>,
    /// Whether a record has come from it since the last tidying.
    is_active: bool,
}

/// A CPU quota, and its running totals at the start of the period.
struct WatchedQuota(Quota, Vec<Throttling>);

pub struct Processes {
    root: Sysroot,
    online_cpus: usize,
    unwinder: Unwinder,
    /// A process outside our pid namespace has the id 0, and only its name and image tell it apart.
    tracked: HashMap<(u32, u64, [u8; 16]), Tracked>,
    quotas: HashMap<CpuGroup, Option<WatchedQuota>>,
    new_stacks: usize,
}

impl Tracked {
    fn new(root: &Sysroot, who: &Who) -> Self {
        let (pid, name) = (who.pid, from_field(&who.name));
        let executable = root.path(format!("proc/{pid}/exe")).read_link().ok();
        let (cgroup, cpu_group) = (cgroups::of_process(root, pid), CpuGroup::of(root, pid));
        let space = AddressSpace::new(root, pid, who.image);
        let program = executable.filter(|_| space.is_current()).and_then(|path| {
            Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        });
        let program = program.unwrap_or_else(|| name.clone());
        let process = Shared::new(Process {
            pid,
            lineage: processes::lineage(root, pid).collect(),
            name,
            program,
            user: processes::user(root, pid),
            cgroup,
            cpu_group,
        });
        Self {
            process,
            space,
            stacks: HashMap::new(),
            frames: KnownFrames::default(),
            borrowed: HashMap::new(),
            is_active: true,
        }
    }

    fn has(&self, spot: &BlindSpot) -> bool {
        spot.program.matches(&self.process.program)
            || self.space.binaries().any(|binary| {
                spot.library.matches(&binary.identity.name)
                    || spot.section.as_deref().is_some_and(|name| binary.marks.contains(&name))
            })
    }
}

impl Processes {
    pub fn new(root: &Sysroot, online_cpus: usize) -> Self {
        let (unwinder, tracked, quotas) = Default::default();
        Self { root: root.clone(), online_cpus, unwinder, tracked, quotas, new_stacks: 0 }
    }

    pub fn begin_period(&mut self) {
        self.new_stacks = 0;
    }

    fn find(&mut self, who: &Who) -> (&mut Tracked, &mut Unwinder) {
        let key = (who.pid, who.image, if who.pid == 0 { who.name } else { [0; 16] });
        let tracked = self.tracked.entry(key).or_insert_with(|| {
            let tracked = Tracked::new(&self.root, who);
            if let Some(group) = &tracked.process.cpu_group {
                self.quotas.entry(group.clone()).or_insert_with(|| {
                    let quota = Quota::of_group(&self.root, group, self.online_cpus)?;
                    let periods = quota.periods();
                    Some(WatchedQuota(quota, periods))
                });
            }
            tracked
        });
        tracked.is_active = true;
        (tracked, &mut self.unwinder)
    }

    /// Notes that a process runs, so that its blind spots are reported even if it never waits.
    pub fn notice(&mut self, record: &StackRecord) {
        let (tracked, unwinder) = self.find(&record.who);
        tracked.space.code_at(record.registers[register::IP], &mut unwinder.binaries);
    }

    /// Unwinds a record's user stack, and puts it below the `kernel` frames.
    pub fn stack(&mut self, record: &StackRecord, kernel: &[u64]) -> Shared<Stack> {
        if self.new_stacks > MAX_NEW_STACKS && !kernel.is_empty() {
            return self.unknown_stack(&record.who);
        }
        let (Tracked { process, space, stacks, frames, .. }, unwinder) = self.find(&record.who);
        let [ip, sp, bp] =
            [register::IP, register::SP, register::BP].map(|it| record.registers[it]);
        let stack = &record.stack[..record.stack_bytes as usize];
        let steps = unwinder.walk(space, &Snapshot { ip, sp, bp, stack });
        let known = stacks.len();
        let stack = stacks
            .entry((kernel.into(), steps))
            .or_insert_with_key(|(kernel, user)| {
                let user = unwinder.frames(space, user, frames);
                Shared::new(Stack { process: process.clone(), kernel: kernel.clone(), user })
            })
            .clone();
        self.new_stacks += stacks.len() - known;
        stack
    }

    /// Returns a stack with the frames of `seen`, which may be another process's, for this process.
    pub fn as_own(&mut self, who: &Who, seen: &Shared<Stack>) -> Shared<Stack> {
        let Tracked { process, borrowed, .. } = self.find(who).0;
        if seen.process == *process {
            return seen.clone();
        }
        let copy = || {
            Shared::new(Stack { process: process.clone(), kernel: vec![], user: seen.user.clone() })
        };
        borrowed.entry(seen.clone()).or_insert_with(copy).clone()
    }

    /// Returns the stack without frames that stands for a process's unknown ones.
    pub fn unknown_stack(&mut self, who: &Who) -> Shared<Stack> {
        let Tracked { process, stacks, .. } = self.find(who).0;
        let empty =
            || Shared::new(Stack { process: process.clone(), kernel: vec![], user: vec![] });
        stacks.entry(Default::default()).or_insert_with(empty).clone()
    }

    pub fn variable(&mut self, who: &Who, address: u64) -> Option<Variable> {
        let (tracked, unwinder) = self.find(who);
        tracked.space.variable_at(address, &mut unwinder.binaries)
    }

    pub fn word(&mut self, who: &Who, address: u64) -> Word {
        let Tracked { process, space, .. } = self.find(who).0;
        match space.shared_at(address) {
            Some((file, offset)) => Word::Shared(file, offset),
            None => Word::Private(process.clone(), address),
        }
    }

    /// Returns the indices of the blind spots that apply, each with the programs that have it.
    pub fn blind_spots(&self) -> BTreeMap<usize, BTreeSet<String>> {
        let with_programs = |(index, spot)| {
            let affected = self.tracked.values().filter(|tracked| tracked.has(spot));
            (index, BTreeSet::from_iter(affected.map(|it| it.process.program.clone())))
        };
        let all = primitives::blind_spots().iter().enumerate().map(with_programs);
        all.filter(|(_, programs)| !programs.is_empty()).collect()
    }

    /// Returns how often each quota ran out since the last call. Of nested quotas, the one that ran
    /// out most often counts.
    pub fn throttling(&mut self) -> HashMap<CpuGroup, Throttling> {
        let since = |(now, then): (&Throttling, Throttling)| Throttling {
            periods: now.periods.saturating_sub(then.periods),
            throttled: now.throttled.saturating_sub(then.throttled),
        };
        let worst = |(group, watched): (&CpuGroup, &mut Option<WatchedQuota>)| {
            let WatchedQuota(quota, periods) = watched.as_mut()?;
            let earlier = std::mem::replace(periods, quota.periods());
            Some((
                group.clone(),
                periods.iter().zip(earlier).map(since).max_by_key(|it| it.throttled)?,
            ))
        };
        self.quotas.iter_mut().filter_map(worst).collect()
    }

    /// Forgets the processes that have ended and been quiet since the last call, and what only they used.
    pub fn tidy(&mut self) {
        self.tracked.retain(|_, it| std::mem::take(&mut it.is_active) || it.space.is_current());
        if self.tracked.values().map(|it| it.stacks.len() + it.borrowed.len()).sum::<usize>()
            > MAX_STACKS
        {
            self.tracked
                .values_mut()
                .for_each(|it| (it.stacks, it.frames, it.borrowed) = Default::default());
        }
        let groups: Vec<_> = self.tracked.values().flat_map(|it| &it.process.cpu_group).collect();
        self.quotas.retain(|group, _| groups.contains(&group));
        self.unwinder.binaries.release_unused();
    }

    /// Returns the processes that are still tracked.
    pub fn tracked(&self) -> HashSet<Shared<Process>> {
        self.tracked.values().map(|tracked| tracked.process.clone()).collect()
    }
}
