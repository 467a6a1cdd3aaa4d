// SPDX-License-Identifier: MIT
//! A program that has the pthread library, and whose policies are switched while it serves.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use locktune_core::lock::{Scope, check_user_name};
use locktune_core::plan::{Candidate, Evidence, LockPlan};
use locktune_core::policy::{Mechanism, Policy};
use locktune_system::components::pthread::class::Class;
use locktune_system::components::pthread::code::GENERATES_CODE;
use locktune_system::components::pthread::coverage::Coverage;
use locktune_system::components::pthread::layout::Counter;
use locktune_system::components::pthread::review::Review;
use locktune_system::components::pthread::rules::Rules;
use locktune_system::components::pthread::segment::{Segment, Snapshot};
use locktune_system::components::pthread::switch;
use locktune_system::machine::Machine;

use super::cleanup::{Cleanup, Notice};

/// The fewest contended acquisitions that make a lock worth trying. `plan` has the same threshold.
const MIN_CONTENDED: u64 = 1000;

/// A running program's segment, with the rules to restore after the trials.
pub struct Server {
    segment: PathBuf,
    before: Rules,
    pub review: Review,
}

impl Server {
    /// Finds the program of process `pid`, which may be the main process of the service `unit`.
    pub fn find(machine: &Machine, pid: u32, unit: Option<&str>) -> Result<Self> {
        let (root, segment) = (&machine.root, switch::segment_of(machine, pid));
        let segment = segment.map_err(|error| match unit {
            Some(unit) => {
                anyhow!("{unit} runs without the pthread library; --restart gives it that")
            }
            None => error,
        })?;
        let (mut coverage, found) = (Coverage::default(), segment.read()?);
        coverage.inspect(root, pid, &segment.path, segment.owner);
        if let Some(why) = coverage.unseen().or(found.unseen).filter(|_| found.classes.is_empty()) {
            bail!(why);
        }
        let mut review = Review::of_running(root, &segment, pid)?;
        review.gap = review.gap.or(coverage.generates_code.then(|| GENERATES_CODE.into()));
        Ok(Self { before: found.rules, segment: segment.path.clone(), review })
    }

    /// Returns the reason why the server's critical sections must not be delegated, if there is
    /// one.
    pub fn delegation_obstacle(&self) -> Result<Option<String>> {
        Ok(self.read()?.hazard.or(self.review.delegation_obstacle()))
    }

    pub fn read(&self) -> Result<Snapshot> {
        Segment::open(&self.segment, false)?.read()
    }

    /// Returns the server's contended locks, the busiest first. They cannot be timed, so there is
    /// no forecast, and each gets every policy that the planner considers as a candidate.
    pub fn contended_locks(&self) -> Result<Vec<LockPlan>> {
        let mut classes = self.read()?.classes;
        classes.retain(|class| {
            class.total(Counter::Contended) >= MIN_CONTENDED && check_user_name(&class.name).is_ok()
        });
        classes.sort_by_key(|class| Reverse(class.total(Counter::Contended)));
        // Ring order is tried last, since a live server's latency matrix is not measured.
        let mut policies = Policy::ranked();
        policies.sort_by_key(|policy| policy.mechanism() == Mechanism::RingOrder);
        let candidate = |&policy| Candidate { policy, ..Candidate::default() };
        let lock = |class: Class| LockPlan {
            scope: Scope::User,
            evidence: Some(Evidence { build_id: class.build_id(), ..Evidence::default() }),
            name: class.name,
            candidates: policies.iter().map(candidate).collect(),
            ..LockPlan::default()
        };
        Ok(classes.into_iter().map(lock).collect())
    }

    pub fn register_for_cleanup(&self, cleanup: &Cleanup) -> Result<()> {
        cleanup.tell(&Notice::Switching(self.segment.clone(), self.before.clone()))
    }

    pub fn set(&self, rules: Rules) -> Result<()> {
        let segment = Segment::open(&self.segment, true)?;
        if rules.need_review() {
            segment.write_review(&self.review)?;
        }
        segment.change_rules(|_| Ok(rules)).map(drop)
    }

    pub fn restore(&self, cleanup: &Cleanup) -> Result<()> {
        // The segment is removed once the server has ended.
        if self.segment.exists() {
            self.set(self.before.clone())?;
        }
        cleanup.tell(&Notice::Restored)
    }
}
