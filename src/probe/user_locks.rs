// SPDX-License-Identifier: MIT
//! A command's pthread locks, as the preload library measures them while leaving them stock.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

use crate::lock::Scope;
use crate::machine::topology::Topology;
use crate::preload::layout::Counter;
use crate::preload::places::Places;
use crate::preload::rules::Rules;
use crate::preload::segment::{Class, Setup};
use crate::preload::{self, Preload, executable};
use crate::profile::{Bucket, Lock, QueueDepth, Traffic};
use crate::stats::{mean, precise, rounded};

pub struct Meter {
    pub preload: Preload,
    /// Why only the command's children can be measured.
    pub obstacle: Option<executable::Obstacle>,
}

impl Meter {
    pub fn prepare(words: &[OsString], topology: &Topology) -> Result<Self> {
        let obstacle = executable::obstacle(words.first().context("the command is empty")?);
        if let Some(obstacle) = obstacle.as_ref().filter(|found| !found.spares_children()) {
            bail!("{obstacle}");
        }
        let preload = Preload::prepare(&Setup {
            command: &preload::describe(words),
            places: &Places::new(&[], topology),
            rules: &Rules::default(),
            measuring: true,
        })?;
        Ok(Self { preload, obstacle })
    }

    pub fn read(&self) -> Result<Vec<Lock>> {
        let found = self.preload.segment.read().context("the command damaged its segment")?;
        ensure!(
            found.settings.attached > 0,
            match &self.obstacle {
                Some(obstacle) => obstacle.to_string(),
                None => "the command never loaded the preload library".into(),
            }
        );
        Ok(found.classes.iter().map(lock).filter(|lock| lock.contended > 0).collect())
    }
}

fn lock(class: &Class) -> Lock {
    let mean_of = |sum, count| mean(class.total(sum), class.total(count)).map(rounded);
    let buckets =
        (0..).zip(&class.waits).map(|(power, &count)| Bucket { from_ns: 1 << power, count });
    let mean_hold_ns = mean_of(Counter::HoldNs, Counter::Holds);
    let acquisitions = class.total(Counter::Holds);
    Lock {
        name: class.name.clone(),
        scope: Scope::User,
        kind: class.kind,
        contended: class.total(Counter::Contended),
        wait_ns: class.total(Counter::WaitNs),
        write_wait_ns: None,
        max_wait_ns: Some(class.max_wait_ns),
        wait_histogram: buckets.filter(|bucket| bucket.count > 0).collect(),
        mean_hold_ns,
        traffic: mean_of(Counter::ReleaseNs, Counter::Holds).map(|release_ns| Traffic {
            acquisitions,
            moved_share: precise(class.total(Counter::MovedHolds) as f64 / acquisitions as f64),
            moved_hold_ns: mean_of(Counter::MovedHoldNs, Counter::MovedHolds),
            warm_hold_ns: mean_of(Counter::WarmHoldNs, Counter::WarmHolds),
            release_ns,
            gap_ns: mean_of(Counter::GapNs, Counter::Gaps),
        }),
        max_hold_ns: mean_hold_ns.map(|_| class.max_hold_ns),
        queue_depth: mean_of(Counter::DepthSum, Counter::DepthSamples)
            .map(|mean| QueueDepth { mean, max: class.max_depth }),
        cpus: Vec::new(),
        call_sites: Vec::new(),
    }
}
