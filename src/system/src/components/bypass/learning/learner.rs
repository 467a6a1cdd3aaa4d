// SPDX-License-Identifier: MIT
//! Keeps one process's translated image up to date with the module's reports on that process.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use locktune_translate::abi::{Exit, Report, SITE_NAME_BYTES, SITES, SiteOrder};
use locktune_translate::check::check;
use locktune_translate::translator::{Outline, Page, Paths, Program, Unreadable, translate};

use super::control::Runtime;
use super::site::{Site, Tally};

/// A new image is worth building only if at least one path in this many ends in a miss that more
/// translation could avoid.
const RARE: u64 = 500;
/// The number of dropped translations within [`DROP_WINDOW`] at which a process's sites are
/// retired. Each drop means learning the process afresh, so code that keeps changing is left alone.
const MAX_DROPS: u32 = 10;
const DROP_WINDOW: Duration = Duration::from_secs(10);

/// The code of the process with this id, read through the module.
struct Code<'a>(&'a dyn Runtime, u32);

impl Program for Code<'_> {
    fn page(&mut self, address: u64) -> Result<Box<Page>, Unreadable> {
        self.0.page(self.1, address)
    }
}

/// What the service can find out about a process, apart from the module's reports.
pub trait Background {
    fn name_of_site(&self, address: u64) -> String;
    /// Returns what other processes of the executable suggest that this one will run.
    fn expected_code(&self) -> Outline;
}

/// What the service has learned about one process: its syscall sites and the paths that follow
/// them.
pub struct Learner {
    sites: [Site; SITES],
    /// The name of each site that has ever been translated.
    names: [Option<String>; SITES],
    paths: Paths,
    /// The time at which `paths` last grew.
    learned: Instant,
    /// The sum over all sites at the last call of [`Self::has_much_to_learn`].
    tally: Tally,
    drops: u32,
    /// The start of the current [`DROP_WINDOW`], and the number of drops before it.
    drop_window: (Instant, u32),
}

impl Learner {
    pub fn new(now: Instant) -> Self {
        Self {
            sites: [Site::new(now); SITES],
            names: [const { None }; SITES],
            paths: Paths::default(),
            learned: now,
            tally: Tally::default(),
            drops: 0,
            drop_window: (now, 0),
        }
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn has_translated(&self) -> bool {
        self.names.iter().any(Option::is_some)
    }

    /// Takes in a new report on the process, and loads a new image if one is needed. Returns
    /// whether the image changed. After an error the process's sites are retired.
    pub fn update(
        &mut self,
        runtime: &dyn Runtime,
        report: &Report,
        background: &dyn Background,
        now: Instant,
    ) -> Result<bool> {
        let states = |sites: &[Site; SITES]| sites.map(|it| (it.is_active(), it.is_retired()));
        let before = states(&self.sites);
        if report.drops != self.drops {
            self.start_again(report.drops, now);
        }
        for (site, report) in self.sites.iter_mut().zip(&report.sites) {
            site.observe(report, self.learned, now);
        }
        let sites_changed = states(&self.sites) != before;

        let mut code = Code(runtime, report.id);
        let mut grew = false;
        if sites_changed {
            let addresses = self.addresses(report);
            self.paths.keep_only(&addresses);
            if self.paths.size() == 0 && !addresses.is_empty() {
                self.paths = Paths::expecting(background.expected_code());
            }
        }
        for slot in (0..SITES).filter(|&slot| self.sites[slot].is_active()) {
            let address = report.sites[slot].address;
            self.names[slot].get_or_insert_with(|| background.name_of_site(address));
            grew |= self.paths.explore(&mut code, address);
        }
        if self.has_much_to_learn(report) {
            for lesson in report.lessons.iter().filter(|lesson| lesson.exit != 0) {
                grew |= self.paths.learn(&mut code, Exit::from_word(lesson.exit), lesson.target);
            }
        }
        if grew {
            self.learned = now;
        } else if !sites_changed {
            return Ok(false);
        }

        self.load(runtime, report).map(|()| true).or_else(|error| {
            self.sites.iter_mut().for_each(|site| site.retire(now));
            self.paths = Paths::default();
            self.load(runtime, report)?;
            Err(error)
        })
    }

    fn start_again(&mut self, drops: u32, now: Instant) {
        if now - self.drop_window.0 > DROP_WINDOW {
            self.drop_window = (now, self.drops);
        }
        (self.paths, self.drops) = (Paths::default(), drops);
        let keeps_changing = drops.wrapping_sub(self.drop_window.1) >= MAX_DROPS;
        for site in &mut self.sites {
            if keeps_changing { site.retire(now) } else { site.cool(now) }
        }
    }

    fn has_much_to_learn(&mut self, report: &Report) -> bool {
        let mut tally = Tally::default();
        for site in report.sites.iter().map(Tally::of) {
            tally.paths += site.paths;
            tally.learnable += site.learnable;
        }
        let recent = tally.since(std::mem::replace(&mut self.tally, tally));
        recent.learnable * RARE >= recent.paths && self.sites.iter().any(Site::is_active)
    }

    fn addresses(&self, report: &Report) -> Vec<u64> {
        let slots = self.sites.iter().zip(&report.sites);
        slots.filter(|(site, _)| site.is_active()).map(|(_, report)| report.address).collect()
    }

    fn load(&self, runtime: &dyn Runtime, report: &Report) -> Result<()> {
        let addresses = self.addresses(report);
        let build = || {
            let image = translate(&self.paths, &addresses).context("cannot translate its code")?;
            check(image).context("the checker refused its translation")
        };
        let image = (!addresses.is_empty()).then(build).transpose()?;

        let mut entries = image.iter().flat_map(|it| &it.image().entries);
        let mut orders = [SiteOrder::zeroed(); SITES];
        for ((order, site), name) in orders.iter_mut().zip(&self.sites).zip(&self.names) {
            if site.is_active() {
                order.entry = *entries.next().context("a site has no entry")?;
            }
            order.retired = site.is_retired().into();
            // If the name is too long, keep its end, which is the most specific part.
            let name = name.as_deref().unwrap_or_default().as_bytes();
            let name = &name[name.len().saturating_sub(SITE_NAME_BYTES - 1)..];
            order.name[..name.len()].copy_from_slice(name);
        }
        match runtime.load(report.id, image.as_ref(), orders) {
            // The code has just changed, as the next report will say.
            Err(error) if error.raw_os_error() == Some(libc::ESTALE) => Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                anyhow::bail!("the translation cache is full")
            }
            result => result.context("the module refused its translation"),
        }
    }
}
