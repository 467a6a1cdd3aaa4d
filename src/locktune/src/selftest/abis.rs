// SPDX-License-Identifier: MIT
//! Tortures ABIS, for this process alone: one thread replaces pages, and all the others check that
//! they never read an old one through a stale TLB entry.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{process, ptr};

use anyhow::{Result, ensure};
use locktune_core::format::count;
use locktune_core::plan::abis::{Config, Processes};
use locktune_system::check::require;
use locktune_system::components::abis::counters::Counters;
use locktune_system::components::abis::{self, Choice};
use locktune_system::machine::affinity::Confinement;
use locktune_system::progress::Progress;
use locktune_system::transaction::Wanted;
use locktune_system::transaction::experiment::Experiment;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use super::{Bench, Case, Verdict};
use crate::bench::threads::{self, Phase, PhaseFlag};
use crate::bench::{Comparison, Speeds};

const PAGE_BYTES: usize = 4096;
const PAGES: usize = 16;

/// Pages that each hold the number of the round that made them, or 0 while they are being replaced.
struct Pages {
    start: usize,
    /// For each page, the last round that has finished replacing it.
    rounds: [AtomicU64; PAGES],
}

impl Pages {
    fn new() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let start = unsafe {
            mmap_anonymous(ptr::null_mut(), PAGES * PAGE_BYTES, access, MapFlags::PRIVATE)
        }?;
        Ok(Self { start: start as usize, rounds: Default::default() })
    }

    fn word(&self, page: usize) -> &AtomicU64 {
        // SAFETY: the page is aligned and stays mapped while `self` lives, and any bits are valid.
        unsafe { AtomicU64::from_ptr((self.start + page * PAGE_BYTES) as *mut u64) }
    }

    fn replace(&self, page: usize, round: u64) -> Result<()> {
        let address = self.word(page).as_ptr().cast();
        // SAFETY: the page is only ever read as an atomic, which may find it zero.
        unsafe {
            // This ages the page, so that ABIS may find it unused. A locked page refuses that.
            let _ = madvise(address, PAGE_BYTES, Advice::LinuxCold);
            madvise(address, PAGE_BYTES, Advice::LinuxDontNeed)?;
        }
        self.word(page).store(round, Relaxed);
        self.rounds[page].store(round, Release);
        Ok(())
    }

    /// Fails if a page is older than one that is known to have replaced it. A freed page may be
    /// reused for anything, so a number from the far future is stale too.
    fn check(&self, page: usize) -> Result<()> {
        let before = self.rounds[page].load(Acquire);
        let found = self.word(page).load(Acquire);
        let possible = before..=self.rounds[page].load(Acquire) + PAGES as u64;
        ensure!(
            found == 0 || possible.contains(&found),
            "a thread read a page that had been freed"
        );
        Ok(())
    }

    /// Replaces the pages in turn, and returns how many it replaced while that was measured.
    fn keep_replacing(&self, flag: &PhaseFlag) -> Result<u64> {
        let rounds = (1..).take_while(|_| !flag.is(Phase::Stopped));
        rounds
            .map(|round| {
                self.replace(round as usize % PAGES, round)
                    .map(|()| u64::from(flag.is(Phase::Measuring)))
            })
            .sum()
    }

    /// Half of the pages are never read, so ABIS may spare their shootdowns.
    fn keep_checking(&self, flag: &PhaseFlag) -> Result<u64> {
        let pages = (0..PAGES / 2).cycle().take_while(|_| !flag.is(Phase::Stopped));
        pages.map(|page| self.check(page).map(|()| 0)).sum()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.start as *mut _, PAGES * PAGE_BYTES) };
    }
}

/// Returns the rate at which pages were replaced, and the shootdowns that were avoided meanwhile.
fn trial(bench: &Bench, duration: Duration) -> Result<(Speeds, u64)> {
    let avoided =
        || Ok::<_, anyhow::Error>(Counters::read(&bench.machine.root)?.map_or(0, |it| it.avoided));
    let (pages, before) = (Pages::new()?, avoided()?);
    let (elapsed, counts) =
        threads::run(bench.ring.iter().enumerate(), duration, |(place, &cpu), flag| {
            let _pinned = Confinement::to(&[cpu].into())?;
            if place == 0 { pages.keep_replacing(flag) } else { pages.keep_checking(flag) }
        })?;
    let replaced = counts.into_iter().sum::<Result<u64>>()?;
    Ok((Speeds::of_thread(replaced, elapsed), avoided()?.saturating_sub(before)))
}

fn judge(name: &str, stock: &[(Speeds, u64)], tuned: &[(Speeds, u64)]) -> Case {
    let avoided = tuned.iter().map(|trial| trial.1).sum();
    let verdict = if avoided > 0 { Verdict::Passed } else { Verdict::Inconclusive };
    let finding = format!("no read was stale, with {} shootdowns avoided", count(avoided as f64));
    Case {
        speed: Some(Comparison::of(tuned, stock, |trial| trial.0.clone())),
        counts: [("avoided", avoided)].into(),
        ..Case::new(name, verdict, &finding)
    }
}

fn setting(insertion: bool) -> Wanted {
    Wanted { abis: Some(Config { processes: Processes::Chosen, insertion }), ..Wanted::default() }
}

fn compare(
    bench: &Bench,
    experiment: &Experiment,
    progress: &mut dyn Progress,
) -> Result<Vec<Case>> {
    let mut settings = vec![("tracking", setting(false))];
    // The kernel refuses insertion on CPUs that are unfit for it, and tracking works without it.
    let refusal = experiment.set(&setting(true)).err();
    settings.extend(refusal.is_none().then(|| ("insertion", setting(true))));

    let (schedule, stock) = (bench.schedule(settings.len()), Wanted::default());
    let results = schedule.run(&vec![2; settings.len()], progress, |case, who| {
        let set = experiment.set([&stock, &settings[case].1][who]);
        let trial = set.and_then(|()| trial(bench, schedule.duration));
        bench.check_interruption().map(|()| trial)
    })?;
    let judged =
        settings.iter().zip(results).map(|((name, _), results)| match (&results[0], &results[1]) {
            (Ok(stock), Ok(tuned)) => judge(name, stock, tuned),
            (_, Err(why)) => Case::new(name, Verdict::Failed, why),
            (Err(why), _) => Case::new(name, Verdict::Inconclusive, &format!("on stock, {why}")),
        });
    let refused = refusal
        .map(|why| Case::new("insertion", Verdict::Unavailable, &why.root_cause().to_string()));
    Ok(judged.chain(refused).collect())
}

pub(super) fn test(bench: &Bench, progress: &mut dyn Progress) -> Result<Vec<Case>> {
    if let Err(why) = require([abis::requirement(&bench.machine.root)]) {
        return Ok(Case::unavailable(&why));
    }
    let cases = bench.guarded(&setting(false), |experiment| {
        abis::choose(bench.machine, process::id(), Choice::On)?;
        compare(bench, experiment, progress)
    })?;
    Ok(cases.unwrap_or_else(|why| Case::unavailable(&why)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_page_and_a_reused_one_are_caught() {
        let pages = Pages::new().unwrap();
        pages.replace(1, 17).unwrap();
        pages.check(1).unwrap();
        for stale in [1, 1 << 40] {
            pages.word(1).store(stale, Relaxed);
            assert!(pages.check(1).is_err(), "{stale}");
        }
    }
}
