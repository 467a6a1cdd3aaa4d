// SPDX-License-Identifier: MIT
//! Tortures Userspace Bypass: a copy of locktune reads a file over and over, and checks its data.

use anyhow::Result;
use locktune_core::format::count;
use locktune_core::model::bypass::Model;
use locktune_core::profile::{Executable, SyscallSite};
use locktune_system::check::require;
use locktune_system::components::bypass::coverage::Planned;
use locktune_system::components::component::Component;
use locktune_system::progress::Progress;
use locktune_system::transaction::Wanted;
use locktune_system::trust;

use super::{Bench, Case, Verdict};
use crate::bench::bypass::worker::{Job, STAYS_NATIVE, Trial};
use crate::bench::bypass::{Method, SCRATCH, copy_of_locktune, run_worker};
use crate::bench::{Comparison, Speeds};

const NAME: &str = "reads";
const READ_BYTES: usize = 64;
/// The time that the loop is assumed to take between two reads.
const PATH_NS: f64 = 10.0;

fn forecast(bench: &Bench, calls_per_s: f64) -> Option<f64> {
    let site = SyscallSite {
        calls_per_s,
        path_ns: Some(PATH_NS),
        bypassable_share: 1.0,
        ..Default::default()
    };
    let mut reader = Executable { calls_per_s, sites: vec![site], ..Executable::default() };
    Model::of(bench.profile.syscall.as_ref()?)?.estimate(&mut reader);
    Some(1e9 / (1e9 - reader.saved_ns_per_s?)).filter(|gain| *gain > 0.0)
}

fn judge(bench: &Bench, native: &[Trial], bypassed: &[Trial]) -> Case {
    let compare = |trials| Comparison::of(trials, native, |trial| Speeds::of([&trial.outcome]));
    let counted = || bypassed.iter().filter_map(|trial| trial.counted);
    let (hits, misses) = (counted().map(|it| it.0).sum(), counted().map(|it| it.1).sum());
    let finding = format!("the data was right, with {} calls chained", count(hits as f64));
    Case {
        speed: Some(compare(bypassed)),
        forecast: compare(native).ops_per_s.and_then(|calls_per_s| forecast(bench, calls_per_s)),
        counts: [("hits", hits), ("misses", misses)].into(),
        ..Case::new(NAME, Verdict::Passed, &finding)
    }
}

pub(super) fn test(bench: &Bench, progress: &mut dyn Progress) -> Result<Vec<Case>> {
    let prepare = || -> Result<_> {
        require(Component::BYPASS.requirements(bench.machine))?;
        let folder = trust::scratch_in(SCRATCH.as_ref())?;
        Ok((copy_of_locktune(folder.path())?, folder))
    };
    let (copy, folder) = match prepare() {
        Ok(prepared) => prepared,
        Err(why) => return Ok(Case::unavailable(&why)),
    };
    let bypassed = Wanted { executables: vec![Planned::for_root(&copy)], ..Wanted::default() };
    let (schedule, stock) = (bench.schedule(1), Wanted::default());
    let results = bench.guarded(&bypassed, |experiment| {
        schedule.run(&[2], progress, |_, who| {
            let (method, wanted, program) =
                [(Method::Native, &stock, None), (Method::Bypassed, &bypassed, Some(&*copy))][who];
            let (folder, duration) = (folder.path().into(), schedule.duration);
            let job = Job { method, folder, size: READ_BYTES, queue_depth: 1, duration };
            let trial = experiment.set(wanted).and_then(|()| run_worker(&job, program, bench.stop));
            bench.check_interruption().map(|()| trial)
        })
    })?;
    Ok(match results.as_ref().map(|results| (&results[0][0], &results[0][1])) {
        Ok((Ok(native), Ok(bypassed))) => vec![judge(bench, native, bypassed)],
        Ok((Err(why), _)) => {
            vec![Case::new(NAME, Verdict::Inconclusive, &format!("natively, {why}"))]
        }
        Ok((_, Err(why))) if why.contains(STAYS_NATIVE) => {
            vec![Case::new(NAME, Verdict::Inconclusive, why)]
        }
        Ok((_, Err(why))) => vec![Case::new(NAME, Verdict::Failed, why)],
        Err(why) => Case::unavailable(why),
    })
}
