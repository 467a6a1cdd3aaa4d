// SPDX-License-Identifier: MIT
//! The worker process of one read trial: a thread that reads a cached file over and over.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use locktune_system::components::bypass::counters::{self, Counters};
use locktune_system::machine::Sysroot;
use serde::{Deserialize, Serialize};

use super::Method;
use super::file::{Cursor, Source};
use super::ring::Ring;
use crate::bench::threads::{self, Phase, PhaseFlag};
use crate::bench::worker::Outcome;

/// The loop counts as learned once this share of the reads in one `LEARNING_INTERVAL` is made
/// without leaving the kernel.
const LEARNED: f64 = 0.95;
const LEARNING_INTERVAL: Duration = Duration::from_millis(50);
/// The longest wait for the loop to be learned. After it the trial goes ahead anyway, and its hit
/// rate shows how far learning got.
pub const MAX_LEARNING: Duration = Duration::from_secs(20);

/// The start of the error for a worker that nothing could bypass, such as one under seccomp.
pub const STAYS_NATIVE: &str = "the trial stays native";

/// The parameters of one trial, which the worker receives as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub method: Method,
    /// The folder in which to create the file.
    pub folder: PathBuf,
    /// The size of one read, in bytes.
    pub size: usize,
    pub queue_depth: u32,
    pub duration: Duration,
}

/// The result of one trial, which the worker prints as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub outcome: Outcome,
    /// The module's hits and misses during `outcome.total` reads. Only bypassed trials have them.
    pub counted: Option<(u64, u64)>,
}

struct Reader {
    source: Source,
    cursor: Cursor,
    buffer: Vec<u8>,
    ring: Option<Ring>,
}

impl Reader {
    /// Reads for as long as `phase` lasts, and returns the number of reads. It is never inlined, so
    /// that the code that was learned is the code that is timed.
    #[inline(never)]
    fn read_during(&mut self, flag: &PhaseFlag, phase: Phase) -> Result<u64> {
        let Self { source, cursor, buffer, ring } = self;
        let before = cursor.reads;
        match ring {
            Some(ring) => {
                while flag.is(phase) {
                    ring.read_batch(source, cursor)?;
                }
            }
            None => {
                while flag.is(phase) {
                    let read = source.file.read_at(buffer, source.advance(cursor));
                    ensure!(read.context("pread")? == buffer.len(), "a read was short");
                    cursor.count(buffer);
                }
            }
        }
        Ok(cursor.reads - before)
    }

    fn measure(&mut self, duration: Duration) -> Result<Outcome> {
        let before = self.cursor.reads;
        let (elapsed, counts) = threads::run([&mut *self], duration, |reader, flag| {
            reader.read_during(flag, Phase::Warming)?;
            reader.read_during(flag, Phase::Measuring)
        })?;
        let counts = counts.into_iter().collect::<Result<_>>()?;
        Ok(Outcome { elapsed, counts, total: self.cursor.reads - before, latencies: Vec::new() })
    }

    /// Measures for `duration`, and also returns what the module counted meanwhile. The plan
    /// bypasses only this process, so the module's totals are this process's own.
    fn measure_with_counters(
        &mut self,
        root: &Sysroot,
        duration: Duration,
    ) -> Result<(Outcome, Counters)> {
        let read = || Counters::read(root)?.context("the module is not loaded");
        let before = read()?;
        let outcome = self.measure(duration)?;
        Ok((outcome, read()?.since(&before)))
    }

    /// Reads until the loop is learned, or `MAX_LEARNING` has passed.
    fn learn(&mut self, root: &Sysroot) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < MAX_LEARNING {
            let (Outcome { total: reads, .. }, counted) =
                self.measure_with_counters(root, LEARNING_INTERVAL)?;
            if reads > 0 && counted.total.hits as f64 >= LEARNED * reads as f64 {
                break;
            }
            // Waiting longer would not help a task that can never be bypassed, such as one under
            // seccomp or audit.
            if let Some(&(reason, calls)) = counted.native.occurred().first() {
                ensure!(calls < reads, "{STAYS_NATIVE}: {}", counters::explain(reason));
            }
        }
        Ok(())
    }
}

/// Runs one trial in this process, and checks the data that it read.
pub fn run(root: &Sysroot, job: &Job) -> Result<Trial> {
    let source = Source::create(&job.folder, job.size)?;
    let ring = (job.method == Method::IoUring).then(|| Ring::new(job.queue_depth, job.size));
    let (cursor, buffer) = (Cursor::default(), vec![0; job.size]);
    let mut reader = Reader { source, cursor, buffer, ring: ring.transpose()? };
    let trial = if job.method == Method::Bypassed {
        reader.learn(root)?;
        let (outcome, Counters { total, .. }) = reader.measure_with_counters(root, job.duration)?;
        Trial { outcome, counted: Some((total.hits, total.misses)) }
    } else {
        Trial { outcome: reader.measure(job.duration)?, counted: None }
    };
    let last = reader.ring.as_ref().map_or(&reader.buffer[..], Ring::last);
    reader.source.verify(&reader.cursor, last)?;
    ensure!(trial.outcome.counts != [0], "no read was made in time");
    ensure!(trial.counted.is_none_or(|(hits, _)| hits > 0), "no read was bypassed");
    Ok(trial)
}
