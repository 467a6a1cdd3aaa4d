// SPDX-License-Identifier: MIT
//! A program that `run` started, whose policies are switched while it serves.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;

use super::keeper::{Keeper, Notice};
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::plan::{Candidate, LockPlan};
use crate::preload::layout::Counter;
use crate::preload::rules::{self, Rules};
use crate::preload::segment::{Segment, Snapshot};
use crate::preload::switch;

/// As `plan` asks of a lock.
const MIN_CONTENDED: u64 = 1000;

pub struct Server {
    segment: PathBuf,
    before: Rules,
}

impl Server {
    pub fn find(pid: u32) -> Result<Self> {
        let segment = switch::segment_of(&Sysroot::live(), pid)?;
        Ok(Self { before: segment.read()?.rules, segment: segment.path.clone() })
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
        let lock = |name| LockPlan {
            scope: Scope::User,
            name,
            candidates: [Policy::Cst, Policy::Tclock, Policy::Ron].map(candidate).into(),
            ..LockPlan::default()
        };
        Ok(classes.into_iter().map(|class| lock(class.name)).collect())
    }

    pub fn entrust(&self, keeper: &Keeper) -> Result<()> {
        keeper.tell(&Notice::Switching(self.segment.clone(), self.before.clone()))
    }

    pub fn set(&self, rules: Rules) -> Result<()> {
        Segment::open(&self.segment, true)?.change_rules(|_| Ok(rules)).map(drop)
    }

    pub fn restore(&self, keeper: &Keeper) -> Result<()> {
        // Its segment goes when it has ended.
        if self.segment.exists() {
            self.set(self.before.clone())?;
        }
        keeper.tell(&Notice::Restored)
    }
}
