// SPDX-License-Identifier: MIT
//! The thread that keeps the wait probe's buffers empty.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::collector::Collector;
use super::tally::Tally;
use super::thinning::Thinning;
use crate::machine::Machine;
use crate::trace::kernel_map::KernelMap;
use crate::trace::waits::{Missed, Record, WaitTracer};
use crate::trace::{Filter, Route};

const POLL: Duration = Duration::from_millis(20);
const TIDY_EVERY: Duration = Duration::from_secs(2);
/// The most waits that are reported each second: of those that may be for a lock, and of idle ones.
const WAITS_PER_S: [f64; 2] = [8000.0, 400.0];

/// Asks the thread for its tally.
struct Request {
    /// Whether the waits that are under way are to be counted as if they ended now.
    is_last: bool,
}

/// Watches the waiters and holders of some processes' locks, until it is dropped.
pub struct Watcher {
    requests: Option<Sender<Request>>,
    tallies: Receiver<Result<Tally>>,
    thread: Option<JoinHandle<()>>,
}

struct Worker {
    tracer: WaitTracer,
    collector: Collector,
    /// The thinning of the waits that may be for a lock, and that of idle ones.
    thinning: [Thinning; 2],
    polled: Instant,
    tidied: Instant,
    missed: Missed,
}

impl Worker {
    fn poll(&mut self) -> Result<()> {
        self.tracer.drain(|record, controls| {
            if let Record::Wait(wait) = &record {
                self.thinning[usize::from(controls.is_idle(wait.futex.path))].count();
            }
            self.collector.take(record, controls);
        })?;
        self.collector.settle();
        if self.tidied.elapsed() > TIDY_EVERY {
            self.collector.tidy();
            self.tidied = Instant::now();
        }
        let elapsed = std::mem::replace(&mut self.polled, Instant::now()).elapsed();
        self.thinning.iter_mut().for_each(|thinning| thinning.advance(elapsed));
        self.tracer.controls()?.set_shifts(self.thinning.each_ref().map(|it| it.shift));
        Ok(())
    }

    fn end_period(&mut self, Request { is_last }: Request) -> Result<Tally> {
        self.poll()?;
        self.tracer.visit_sleepers(|record, controls| self.collector.take(record, controls))?;

        self.poll()?;
        self.tidied = Instant::now();
        let earlier = std::mem::replace(&mut self.missed, self.tracer.missed()?);
        Ok(Tally { missed: self.missed.since(earlier), ..self.collector.end_period(is_last) })
    }

    fn serve(
        mut self,
        requests: &Receiver<Request>,
        tallies: &Sender<Result<Tally>>,
    ) -> Result<()> {
        let mut request = Ok(Request { is_last: false });
        loop {
            match request {
                Ok(request) => drop(tallies.send(Ok(self.end_period(request)?))),
                Err(RecvTimeoutError::Timeout) => self.poll()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            request = requests.recv_timeout(POLL);
        }
    }
}

impl Watcher {
    /// Attaches the probe. Threads that are asleep already count as waiting from now on.
    pub fn start(
        machine: &Machine,
        route: Route,
        filter: &Filter,
        kernel: Arc<KernelMap>,
    ) -> Result<Self> {
        ensure!(route == Route::Libbpf, "tracing futexes and stacks takes BTF and libbpf, not BCC");
        let (root, filter, online) =
            (machine.root.clone(), filter.clone(), machine.topology()?.online());
        let ((requests, asked), (answers, tallies)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            let served = WaitTracer::start(&root, &filter, &kernel, &online).and_then(|tracer| {
                let collector = Collector::new(&root, kernel, tracer.sample_ns, online.len());
                Worker {
                    tracer,
                    collector,
                    thinning: WAITS_PER_S.map(Thinning::new),
                    polled: Instant::now(),
                    tidied: Instant::now(),
                    missed: Missed::default(),
                }
                .serve(&asked, &answers)
            });
            if let Err(error) = served {
                let _ = answers.send(Err(error));
            }
        };
        let thread = Some(thread::Builder::new().name("waits".into()).spawn(work)?);
        let watcher = Self { requests: Some(requests), tallies, thread };
        watcher.receive().map(|_| watcher)
    }

    fn receive(&self) -> Result<Tally> {
        self.tallies.recv().context("the thread that traces waits has stopped")?
    }

    fn ask(&self, request: Request) -> Result<Tally> {
        // If the thread has stopped, its error is waiting to be received.
        let _ = self.requests.as_ref().map(|requests| requests.send(request));
        self.receive()
    }

    /// Returns what was seen since the last call. A wait that is under way counts up to now.
    pub fn take(&self) -> Result<Tally> {
        self.ask(Request { is_last: false })
    }

    /// Works as [`Self::take`] does, but also counts the waits that are under way as waits.
    pub fn take_last(&self) -> Result<Tally> {
        self.ask(Request { is_last: true })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
