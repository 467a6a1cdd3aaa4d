// SPDX-License-Identifier: MIT
//! The live feed, which samples the running machine, records it, and switches its locks.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_core::sample::{LockId, Metadata};
use locktune_system::components::pthread::switch::{self, Change};
use locktune_system::machine::Machine;
use locktune_system::transaction::amend::Amendment;
use locktune_system::transaction::guard;

use super::Feed;
use crate::monitor::live::Live;
use crate::monitor::recording::Recorder;
use crate::tui::baseline;
use crate::tui::screen::{Request, Screen};
use crate::tui::theme::Theme;

pub struct Watch {
    machine: Machine,
    live: Live,
    metadata: Metadata,
    /// The plan that supplies the ring when the first kernel lock is switched.
    plan: Plan,
    /// The recorder for `--record`, or the error that stopped it.
    recorder: Option<Result<Recorder>>,
    /// The marks to add to the next period.
    marks: Vec<String>,
    /// The thread of the switch that is under way. A switch may have to build the module, and the
    /// screen keeps running meanwhile.
    switching: Option<JoinHandle<Result<String>>>,
}

/// Gives a lock a policy, and returns the message for the user.
fn switch(machine: &Machine, lock: &LockId, policy: Policy, base: &Plan) -> Result<String> {
    let warnings = match lock.pid {
        Some(pid) => {
            let change = Change::One { lock: lock.name.clone(), policy };
            switch::switch(machine, pid, &change)?.warnings
        }
        None => {
            let lingering =
                Amendment { name: &lock.name, kind: lock.kind, policy }.apply(machine, base)?;
            lingering.iter().map(|why| format!("{why:#}")).collect()
        }
    };
    Ok([vec![format!("Switched {lock} to {policy}")], warnings].concat().join("; "))
}

fn outcome(switching: JoinHandle<Result<String>>) -> Result<String> {
    switching.join().map_err(|_| anyhow!("the switch crashed; see locktune status"))?
}

impl Watch {
    pub fn new(
        machine: Machine,
        live: Live,
        metadata: Metadata,
        plan: Plan,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            machine,
            live,
            metadata,
            plan,
            recorder: recorder.map(Ok),
            marks: Vec::new(),
            switching: None,
        }
    }

    fn take_period(&mut self, screen: &mut Screen) {
        let mut period = self.live.take();
        period.marks.append(&mut self.marks);
        if let Some(Ok(recorder)) = &mut self.recorder
            && let Err(error) = recorder.write(&period)
        {
            screen.recording = Some(false);
            screen.alert(&format!("The recording has stopped: {error:#}"));
            self.recorder = Some(Err(error));
        }
        let guard = guard::Record::read(&self.machine).ok().flatten();
        let time_left = guard.and_then(|guard| guard.confirm_within(&self.machine));
        screen.confirm_within_s = time_left.map(|left| left.as_secs_f64());
        screen.timeline.push(&period);
        screen.receive(period);
    }
}

impl Feed for Watch {
    fn open(&mut self, theme: Theme) -> Result<Screen> {
        let mut screen = Screen::new(self.metadata.clone(), theme);
        screen.recording = self.recorder.as_ref().map(|_| true);
        Ok(screen)
    }

    fn time_left(&self, _: &Screen) -> Duration {
        self.live.time_left()
    }

    fn advance(&mut self, screen: &mut Screen) -> Result<bool> {
        let finished = self.switching.take_if(|switching| switching.is_finished()).map(outcome);
        match &finished {
            Some(Ok(news)) => screen.notice = Some(news.clone()),
            Some(Err(error)) => screen.alert(&format!("The switch failed: {error:#}")),
            None => {}
        }
        let is_due = self.live.time_left().is_zero();
        if is_due {
            self.take_period(screen);
        }
        Ok(is_due || finished.is_some())
    }

    fn serve(&mut self, request: Request, screen: &mut Screen) -> Result<()> {
        match request {
            Request::Switch(..) if self.switching.is_some() => {
                screen.alert("The last switch has not finished yet.");
            }
            Request::Switch(lock, policy) => {
                if screen.baseline.before.is_none() && screen.baseline.set() {
                    self.marks = vec![baseline::MARK.into()];
                }
                screen.notice = Some(format!("Switching {lock} to {policy}..."));
                let (machine, base) = (self.machine.clone(), self.plan.clone());
                self.switching =
                    Some(thread::spawn(move || switch(&machine, &lock, policy, &base)));
            }
            Request::KeepPlan => match guard::confirm(&self.machine) {
                Ok(()) => {
                    (screen.confirm_within_s, screen.notice) =
                        (None, Some("Confirmed: the plan stays.".into()))
                }
                Err(error) => screen.alert(&format!("{error:#}")),
            },
            Request::Mark(mark) => self.marks = vec![mark],
            Request::Seek(_) | Request::Quit => {}
        }
        Ok(())
    }

    /// Waits for any switch that is under way, and fails if the recording stopped early.
    fn close(self) -> Result<()> {
        self.switching.map(outcome).transpose()?;
        self.recorder.transpose().map(drop).context("the recording is cut short")
    }
}
