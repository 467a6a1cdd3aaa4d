// SPDX-License-Identifier: MIT
//! A program that `run` started, whose policies are switched while it serves.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::keeper::{Keeper, Notice};
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::plan::{Candidate, Evidence, LockPlan};
use crate::preload::code::{GENERATES_CODE, Review};
use crate::preload::coverage::Coverage;
use crate::preload::layout::Counter;
use crate::preload::rules::{self, Rules};
use crate::preload::segment::{Class, Segment, Snapshot};
use crate::preload::switch;

/// As `plan` asks of a lock.
const MIN_CONTENDED: u64 = 1000;

pub struct Server {
    segment: PathBuf,
    before: Rules,
    pub review: Review,
}

impl Server {
    pub fn find(pid: u32) -> Result<Self> {
        let root = &Sysroot::live();
        let segment = switch::segment_of(root, pid)?;
        let (mut coverage, found) = (Coverage::default(), segment.read()?);
        coverage.look(root, pid, &segment.path, segment.owner);
        if let Some(why) = coverage.unseen().or(found.unseen).filter(|_| found.classes.is_empty()) {
            bail!(why);
        }
        let mut review = Review::of_running(root, &segment, pid)?;
        review.gap = review.gap.or(coverage.generates_code.then(|| GENERATES_CODE.into()));
        Ok(Self { before: found.rules, segment: segment.path.clone(), review })
    }

    /// Why its sections must not be delegated.
    pub fn delegation_obstacle(&self) -> Result<Option<String>> {
        Ok(self.read()?.hazard.or(self.review.doubt()))
    }

    pub fn read(&self) -> Result<Snapshot> {
        Segment::open(&self.segment, false)?.read()
    }

    /// Its locks cannot be timed, so there is no model: the busiest get every policy that rests.
    pub fn contended_locks(&self) -> Result<Vec<LockPlan>> {
        let mut classes = self.read()?.classes;
        classes.retain(|class| {
            class.total(Counter::Contended) >= MIN_CONTENDED
                && rules::check_name(&class.name).is_ok()
        });
        classes.sort_by_key(|class| Reverse(class.total(Counter::Contended)));
        let candidate = |policy| Candidate { policy, ..Candidate::default() };
        let lock = |class: Class| LockPlan {
            scope: Scope::User,
            evidence: Some(Evidence { build_id: class.build_id(), ..Evidence::default() }),
            name: class.name,
            candidates: [Policy::Cst, Policy::Tclock, Policy::Ron].map(candidate).into(),
            ..LockPlan::default()
        };
        Ok(classes.into_iter().map(lock).collect())
    }

    pub fn entrust(&self, keeper: &Keeper) -> Result<()> {
        keeper.tell(&Notice::Switching(self.segment.clone(), self.before.clone()))
    }

    pub fn set(&self, rules: Rules) -> Result<()> {
        let segment = Segment::open(&self.segment, true)?;
        if rules.need_review() {
            segment.write_review(&self.review)?;
        }
        segment.change_rules(|_| Ok(rules)).map(drop)
    }

    pub fn restore(&self, keeper: &Keeper) -> Result<()> {
        // Its segment goes when it has ended.
        if self.segment.exists() {
            self.set(self.before.clone())?;
        }
        keeper.tell(&Notice::Restored)
    }
}
