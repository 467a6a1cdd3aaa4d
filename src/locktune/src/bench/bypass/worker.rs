// SPDX-License-Identifier: MIT
//! One trial, in a process of its own: a thread that reads a cached file over and over.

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
use crate::bench::race::{self, Clock, Phase};
use crate::bench::worker::Outcome;

/// The path counts as learned once this share of a lap's reads is made without leaving the kernel.
const LEARNED: f64 = 0.95;
const LEARNING_LAP: Duration = Duration::from_millis(50);
/// After this the trial goes ahead anyway, and its hit rate shows how far learning got.
pub const MAX_LEARNING: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub method: Method,
    /// Where the file goes.
    pub folder: PathBuf,
    pub size: usize,
    pub queue_depth: u32,
    pub duration: Duration,
}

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
    /// Never inlined, so that the path that was learned is the one that is timed.
    #[inline(never)]
    fn read_during(&mut self, clock: &Clock, phase: Phase) -> Result<u64> {
        let Self { source, cursor, buffer, ring } = self;
        let before = cursor.reads;
        match ring {
            Some(ring) => {
                while clock.is(phase) {
                    ring.read_batch(source, cursor)?;
                }
            }
            None => {
                while clock.is(phase) {
                    let read = source.file.read_at(buffer, source.advance(cursor));
                    ensure!(read.context("pread")? == buffer.len(), "a read was short");
                    cursor.count(buffer);
                }
            }
        }
        Ok(cursor.reads - before)
    }

    fn lap(&mut self, duration: Duration) -> Result<Outcome> {
        let before = self.cursor.reads;
        let (elapsed, counts) = race::run([&mut *self], duration, |reader, clock| {
            reader.read_during(clock, Phase::Warming)?;
            reader.read_during(clock, Phase::Measuring)
        })?;
        let counts = counts.into_iter().collect::<Result<_>>()?;
        Ok(Outcome { elapsed, counts, total: self.cursor.reads - before, latencies: Vec::new() })
    }

    /// Also what the module counted meanwhile. Only this process is planned, so that is its own.
    fn counted_lap(&mut self, root: &Sysroot, duration: Duration) -> Result<(Outcome, Counters)> {
        let read = || Counters::read(root)?.context("the module is not loaded");
        let before = read()?;
        let outcome = self.lap(duration)?;
        Ok((outcome, read()?.since(&before)))
    }

    fn learn(&mut self, root: &Sysroot) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < MAX_LEARNING {
            let (Outcome { total: reads, .. }, counted) = self.counted_lap(root, LEARNING_LAP)?;
            if reads > 0 && counted.total.hits as f64 >= LEARNED * reads as f64 {
                break;
            }
            // Waiting would not help a task that is under seccomp or audit, say.
            if let Some(&(reason, calls)) = counted.native.occurred().first() {
                ensure!(calls < reads, "the trial stays native: {}", counters::explain(reason));
            }
        }
        Ok(())
    }
}

pub fn run(root: &Sysroot, job: &Job) -> Result<Trial> {
    let source = Source::create(&job.folder, job.size)?;
    let ring = (job.method == Method::IoUring).then(|| Ring::new(job.queue_depth, job.size));
    let (cursor, buffer) = (Cursor::default(), vec![0; job.size]);
    let mut reader = Reader { source, cursor, buffer, ring: ring.transpose()? };
    let trial = if job.method == Method::Bypassed {
        reader.learn(root)?;
        let (outcome, Counters { total, .. }) = reader.counted_lap(root, job.duration)?;
        Trial { outcome, counted: Some((total.hits, total.misses)) }
    } else {
        Trial { outcome: reader.lap(job.duration)?, counted: None }
    };
    let last = reader.ring.as_ref().map_or(&reader.buffer[..], Ring::last);
    reader.source.verify(&reader.cursor, last)?;
    ensure!(trial.outcome.counts != [0], "no read was made in time");
    ensure!(trial.counted.is_none_or(|(hits, _)| hits > 0), "no read was bypassed");
    Ok(trial)
}
