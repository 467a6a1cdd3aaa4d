// SPDX-License-Identifier: MIT
//! The machine that locks are planned for: the one they were measured on, or another.

use anyhow::{Result, ensure};

use super::ring::Ring;
use crate::findings;
use crate::format::duration;
use crate::model::Model;
use crate::model::fabric::Fabric;
use crate::order::Matrix;
use crate::plan::{Evidence, MAX_LOCKS, Machine};
use crate::profile::{self, Lock, Profile};
use crate::statistics::{precise, rounded};

/// The fewest waits that the model can be fitted to.
const MIN_EVENTS: u64 = 1000;
/// A lock that keeps this many tasks waiting on average is heavily contended.
const HEAVY_WAITING: f64 = 0.5;
/// The mean wait from which a lock's waiting is put down to the holder's own work or sleep. No
/// handover takes nearly this long.
const LONG_WAIT_NS: f64 = 100_000.0;

/// A machine to plan for, other than the one that the workload was measured on.
pub struct OtherMachine {
    pub name: String,
    pub matrix: Matrix,
    /// The machine's profile, if the matrix came from one. Without it, the machine is taken to run
    /// the workload's kernel, natively.
    pub profile: Option<Profile>,
    pub nodes: Option<u32>,
    pub threads: Option<usize>,
}

/// The machine that a plan is made for, and the workload to plan for. A figure that is unknown
/// never counts in favour of a policy.
pub struct Target<'a> {
    /// The profile that holds the workload's measurements.
    pub profile: &'a Profile,
    /// The machine whose kernel decides which policies are available.
    pub machine: Option<&'a profile::Machine>,
    pub cpus: Option<usize>,
    pub ring: Ring,
    /// The other machine, if the plan is for one, with the fabric that the workload was measured
    /// on.
    moved: Option<(&'a OtherMachine, Fabric)>,
}

impl<'a> Target<'a> {
    /// Returns the target for the machine that the profile was taken on.
    pub fn here(profile: &'a Profile) -> Result<Self> {
        let count = profile.locks.as_ref().map_or(0, Vec::len);
        ensure!(count <= MAX_LOCKS, "the profile has {count} locks, and the limit is {MAX_LOCKS}");
        let (machine, cpus, nodes) = (profile.machine.as_ref(), profile.cpus(), profile.nodes());
        Ok(Self { profile, machine, cpus, ring: Ring::assess(profile, nodes)?, moved: None })
    }

    /// Returns the target for the same workload on another machine.
    pub fn moved_to(self, there: &'a OtherMachine) -> Result<Self> {
        let theirs = there.profile.as_ref();
        let nodes = there.nodes.or_else(|| theirs?.nodes());
        Ok(Self {
            profile: self.profile,
            machine: theirs.and_then(|theirs| theirs.machine.as_ref()).or(self.machine),
            cpus: Some(there.matrix.size()),
            ring: match theirs {
                Some(theirs) => Ring::assess(theirs, nodes)?,
                None => Ring::of(&there.matrix, None, nodes, Vec::new())?,
            },
            moved: Some((there, self.ring.fabric)),
        })
    }

    /// Returns the plan's `[machine]` table.
    pub fn identity(&self) -> Option<Machine> {
        let of = |profile: &Profile| {
            let profile::Machine { description, topology, .. } = profile.machine.clone()?;
            Some(Machine { description: Some(description), topology: Some(topology) })
        };
        let Some((there, _)) = self.moved else { return of(self.profile) };
        let unknown = Machine { description: Some(there.name.clone()), topology: None };
        there.profile.as_ref().and_then(of).or(Some(unknown))
    }

    /// Returns the objection to every policy if the machine is not x86-64.
    pub fn foreign_architecture(&self) -> Option<String> {
        let found = self.machine?.architecture.as_ref().filter(|name| *name != "x86_64")?;
        Some(format!("the policies are x86-64 only, and this machine is {found}"))
    }

    /// Returns how many tasks the lock kept waiting, on average over the run.
    fn tasks_waiting(&self, lock: &Lock) -> Option<f64> {
        self.profile.duration_s().map(|seconds| lock.wait_ns as f64 / 1e9 / seconds)
    }

    pub fn is_heavily_contended(&self, lock: &Lock) -> bool {
        self.tasks_waiting(lock).is_some_and(|tasks| tasks >= HEAVY_WAITING)
    }

    /// Describes how much waiting the lock caused, for the start of a reason why no policy helps.
    pub fn describe_contention(&self, lock: &Lock) -> String {
        let degree =
            if self.is_heavily_contended(lock) { "heavily contended" } else { "contended" };
        let tasks = self.tasks_waiting(lock).map(|tasks| format!(", {tasks:.1} tasks on average"));
        format!(
            "{degree} ({} of waiting{})",
            duration(lock.wait_ns as f64),
            tasks.unwrap_or_default()
        )
    }

    /// The objection to a lock that keeps under `min_waiting` tasks waiting on average, or that was
    /// waited for too seldom for the model.
    pub fn too_quiet(&self, lock: &Lock, min_waiting: f64) -> Option<String> {
        let Lock { contended, wait_ns, .. } = *lock;
        let is_idle = self.tasks_waiting(lock).is_some_and(|tasks| tasks < min_waiting);
        let is_seldom = contended < MIN_EVENTS;
        // A lock that is quiet here can be the limit of a larger machine.
        if is_idle && (is_seldom || self.moved.is_none()) {
            let wait = duration(wait_ns as f64);
            return Some(format!(
                "too little contention ({wait} of waiting; contended: {contended})"
            ));
        }
        let mean_ns = wait_ns as f64 / contended.max(1) as f64;
        let why = match mean_ns >= LONG_WAIT_NS {
            true => "which is time that its holders keep it, and a policy only speeds up handovers",
            false => "which is too few to forecast from (fix: probe a longer run)",
        };
        let (contention, mean) = (self.describe_contention(lock), duration(mean_ns));
        is_seldom
            .then(|| format!("{contention}, but in only {contended} waits of {mean} each, {why}"))
    }

    /// The objection to a lock whose waiting has a cause that no policy can remove.
    pub fn other_cause(&self, lock: &Lock) -> Option<String> {
        let found = findings::against_policies(&lock.into(), self.profile.duration_s()?)?;
        let (contention, advice) = (self.describe_contention(lock), found.advice);
        Some(format!(
            "{contention}, but not by its handovers. {} {}",
            found.cause,
            advice.trim_end_matches('.')
        ))
    }

    /// Fits the model to a lock for this target, or else says which figure is missing.
    pub fn model(&self, lock: &Lock) -> Result<Model, &'static str> {
        lock.queue_depth.ok_or("its queue depth was not measured")?;
        let measured_on = self.moved.as_ref().map_or(&self.ring.fabric, |(_, fabric)| fabric);
        let model = Model::of(lock, self.profile, measured_on)
            .ok_or("the run's length was not recorded")?;
        let Some((there, here)) = &self.moved else { return Ok(model) };
        let (seen, cpus) = (model.demand().threads, there.matrix.size());
        Ok(model.with_threads(
            there.threads.unwrap_or(if seen < here.cpus { seen.min(cpus) } else { cpus }),
            cpus,
        ))
    }

    /// Returns the mean queue depth that a policy would see. It is measured for the profile's own
    /// machine, and modelled for another.
    pub fn waiters(&self, lock: &Lock, model: Option<&Model>) -> Option<f64> {
        let modelled = model.filter(|_| self.moved.is_some());
        modelled.map(|model| model.depth(&self.ring.fabric)).or(lock.exclusive_waiters())
    }

    pub fn evidence(&self, lock: &Lock, wait_share: f64, model: Option<&Model>) -> Evidence {
        Evidence {
            kind: Some(lock.kind),
            build_id: lock.build_id.clone(),
            symbol: lock.symbol.clone(),
            contended: Some(lock.contended),
            wait_ns: Some(lock.wait_ns),
            wait_share: Some(rounded(wait_share)),
            waiters: lock.queue_depth.map(|depth| depth.mean),
            write_share: lock.write_share().map(rounded),
            mean_hold_ns: lock.mean_hold_ns,
            moved_hold_ns: lock.traffic.and_then(|traffic| traffic.moved_hold_ns),
            run_share: model.map(|model| precise(model.run_share(&self.ring.fabric))),
            threads: model.map(|model| model.demand().threads),
            identities: model.map(|model| rounded(model.demand().identities)).filter(|&n| n > 1.0),
            ..Evidence::default()
        }
    }
}
