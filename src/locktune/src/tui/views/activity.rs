// SPDX-License-Identifier: MIT
//! The parts of the Overview that say how busy the machine is, and with what.

use locktune_core::format::{or_dash, percent};
use locktune_core::sample::Period;
use locktune_core::sample::activity::Activity;
use ratatui::Frame;
use ratatui::layout::Rect;

use crate::monitor::figures::{CPU_USE, RUNNABLE, SWITCHES};
use crate::tui::table::{Table, framed, paragraphs};

/// A host that takes less than this share of a guest's time is not worth the space.
const NOTABLE_STOLEN_SHARE: f64 = 0.01;

/// Returns the machine's figures in one line. Those that tell of trouble come before a narrow screen's edge.
pub fn machine_line(activity: &Activity, period: &Period) -> String {
    let stolen = activity.share(activity.stolen_us).filter(|&share| share >= NOTABLE_STOLEN_SHARE);
    let parts = [
        Some(format!("CPU {} of {}", CPU_USE.text(period), activity.cpus)),
        activity.throttled_share().map(|share| format!("throttled {}", percent(share))),
        stolen.map(|share| format!("stolen {}", percent(share))),
        Some(format!("kernel {}", or_dash(activity.share(activity.kernel_us), percent))),
        Some(format!("runnable {}", RUNNABLE.text(period))),
        Some(format!("switches {}/s", SWITCHES.text(period))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("  ")
}

fn cpus_of(activity: &Activity, cpu_us: u64) -> String {
    or_dash(activity.on_average(cpu_us), |cpus| format!("{:.0}%", cpus * 100.0))
}

/// Returns the busiest processes in one line, for a screen without room for their table.
pub fn processes_line(activity: &Activity) -> String {
    let each =
        activity.processes.iter().map(|it| format!("{} {}", it.name, cpus_of(activity, it.cpu_us)));
    match Vec::from_iter(each).join(", ") {
        none if none.is_empty() => "No watched process is busy.".into(),
        list => format!("Busiest: {list}"),
    }
}

pub fn processes(frame: &mut Frame, area: Rect, activity: &Activity) {
    let inside = framed(frame, area, "Busiest processes");
    if activity.processes.is_empty() {
        return paragraphs(frame, inside, &[processes_line(activity)]);
    }
    let rows = activity.processes.iter().map(|process| {
        let cpus = cpus_of(activity, process.cpu_us);
        [process.name.clone(), cpus, process.pid.to_string(), process.threads.to_string()]
    });
    Table::of(inside, &[("PROCESS", 10), (">CPU", 6), (">PID", 7), (">THREADS", 7)])
        .draw(frame, rows);
}
