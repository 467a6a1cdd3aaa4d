// SPDX-License-Identifier: MIT
//! Follows the syscall sites of one process through the module's reports on it.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use locktune_translate::abi::{Lesson, Report, SITE_NAME_BYTES, SITES, SiteOrder};

use super::site::{Site, Tally};

/// A new image is worth building only if at least one path in this many ends in a miss that more
/// translation could avoid.
const RARE: u64 = 500;
/// The number of dropped translations within [`DROP_WINDOW`] at which a process's sites are
/// retired. Each drop means reading the process afresh, so code that keeps changing is left alone.
const MAX_DROPS: u32 = 10;
const DROP_WINDOW: Duration = Duration::from_secs(10);

/// The state of each of a process's sites.
pub struct Process {
    sites: [Site; SITES],
    /// The name of each site that has ever been translated.
    names: [Option<String>; SITES],
    /// The time at which the process last got an image with more in it.
    pub learned: Instant,
    /// The sum over all sites at the last call of [`Self::lessons`].
    tally: Tally,
    drops: u32,
    /// The start of the current [`DROP_WINDOW`], and the number of drops before it.
    drop_window: (Instant, u32),
}

impl Process {
    pub fn new(now: Instant) -> Self {
        Self {
            sites: [Site::new(now); SITES],
            names: [const { None }; SITES],
            learned: now,
            tally: Tally::default(),
            drops: 0,
            drop_window: (now, 0),
        }
    }

    pub fn has_translated(&self) -> bool {
        self.names.iter().any(Option::is_some)
    }

    /// Takes in a new report, and returns whether any site has changed its state. If the process's
    /// translation has been dropped, no site is active afterwards.
    pub fn observe(&mut self, report: &Report, name: impl Fn(u64) -> String, now: Instant) -> bool {
        let states = |sites: &[Site; SITES]| sites.map(|it| (it.is_active(), it.is_retired()));
        let before = states(&self.sites);
        if report.drops != self.drops {
            self.start_again(report.drops, now);
        } else {
            for ((site, known), report) in
                self.sites.iter_mut().zip(&mut self.names).zip(&report.sites)
            {
                site.observe(report, self.learned, now);
                if site.is_active() {
                    known.get_or_insert_with(|| name(report.address));
                }
            }
        }
        states(&self.sites) != before
    }

    fn start_again(&mut self, drops: u32, now: Instant) {
        if now - self.drop_window.0 > DROP_WINDOW {
            self.drop_window = (now, self.drops);
        }
        self.drops = drops;
        if drops.wrapping_sub(self.drop_window.1) >= MAX_DROPS {
            self.retire(now);
        }
        self.sites.iter_mut().for_each(|site| site.cool(now));
    }

    /// Retires every active site.
    pub fn retire(&mut self, now: Instant) {
        self.sites.iter_mut().for_each(|site| site.retire(now));
    }

    /// Returns the addresses of the active sites.
    pub fn active_sites(&self, report: &Report) -> Vec<u64> {
        let slots = self.sites.iter().zip(&report.sites);
        slots.filter(|(site, _)| site.is_active()).map(|(_, report)| report.address).collect()
    }

    /// Returns the report's lessons, unless such misses have been too rare since the last call.
    pub fn lessons(&mut self, report: &Report) -> Vec<Lesson> {
        let mut tally = Tally::default();
        for site in report.sites.iter().map(Tally::of) {
            tally.paths += site.paths;
            tally.learnable += site.learnable;
        }
        let recent = tally.since(std::mem::replace(&mut self.tally, tally));
        let are_common = recent.learnable * RARE >= recent.paths;
        report.lessons.into_iter().filter(|lesson| are_common && lesson.exit != 0).collect()
    }

    /// Returns how the module is to treat each site. `entry` finds a site's offset in the image.
    pub fn orders(&self, report: &Report, entry: impl Fn(u64) -> u32) -> [SiteOrder; SITES] {
        std::array::from_fn(|slot| {
            let (site, mut order) = (&self.sites[slot], SiteOrder::zeroed());
            if site.is_active() {
                order.entry = entry(report.sites[slot].address);
            }
            order.retired = site.is_retired().into();
            // If the name is too long, keep its end, which is the most specific part.
            let name = self.names[slot].as_deref().unwrap_or_default().as_bytes();
            let name = &name[name.len().saturating_sub(SITE_NAME_BYTES - 1)..];
            order.name[..name.len()].copy_from_slice(name);
            order
        })
    }
}
