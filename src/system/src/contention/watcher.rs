// SPDX-License-Identifier: MIT
//! The thread that keeps the wait probe's buffers empty.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::collector::Collector;
use super::tally::Tally;
use crate::machine::Machine;
use crate::trace::kernel_map::KernelMap;
use crate::trace::waits::WaitTracer;
use crate::trace::{Filter, Route};

const POLL: Duration = Duration::from_millis(20);
/// The rate of reported waits above which the short ones are sampled.
const MAX_WAITS_PER_S: f64 = 8000.0;
/// The bounds on the binary logarithm of the nanoseconds below which waits are then sampled.
const SHIFTS: [u32; 2] = [12, 30];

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
    shift: u32,
    polled: Instant,
    lost: u64,
}

impl Worker {
    fn poll(&mut self) -> Result<()> {
        self.tracer.drain(|record, controls| self.collector.take(record, controls))?;
        let seconds = std::mem::replace(&mut self.polled, Instant::now()).elapsed().max(POLL);
        let excess = self.collector.settle() as f64 / seconds.as_secs_f64() / MAX_WAITS_PER_S;
        self.shift = match self.shift {
            shift if excess > 1.0 => (shift + excess.log2() as u32 + 1).clamp(SHIFTS[0], SHIFTS[1]),
            shift if excess > 0.25 => shift,
            shift if shift > SHIFTS[0] => shift - 1,
            _ => 0,
        };
        self.tracer.controls()?.set_wait_shift(self.shift);
        Ok(())
    }

    fn end_period(&mut self, Request { is_last }: Request) -> Result<Tally> {
        self.poll()?;
        self.tracer.visit_sleepers(|record, controls| self.collector.take(record, controls))?;

        self.poll()?;
        let earlier = std::mem::replace(&mut self.lost, self.tracer.lost()?);
        Ok(Tally { lost: self.lost - earlier, ..self.collector.end_period(is_last) })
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
                Worker { tracer, collector, shift: 0, polled: Instant::now(), lost: 0 }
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
