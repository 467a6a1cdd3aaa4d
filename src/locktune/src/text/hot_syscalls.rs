// SPDX-License-Identifier: MIT
//! Formats the workload's system call sites, with a table for each executable.

use locktune_core::format::{count, duration, or_dash, percent, printable, table};
use locktune_core::profile::{Executable, HotSyscalls, SyscallSite};
use locktune_core::users;

const EXECUTABLES_SHOWN: usize = 5;
const SITES_SHOWN: usize = 5;

pub fn hot_syscalls(hot: &HotSyscalls) -> String {
    let mut text = format!(
        "Hot system calls ({}, {} events lost; bursts: {}, {} in all)\n",
        hot.origin,
        hot.lost_events,
        hot.bursts,
        duration(hot.traced_s * 1e9)
    );
    if hot.executables.is_empty() {
        return text + "  No call was made during a burst.\n";
    }
    text += "  SHORT is the share of calls followed by a short path to a chainable call.\n";
    text += "  What bypassing saves is modelled, as CPU time in each second.\n";
    text.extend(hot.executables.iter().take(EXECUTABLES_SHOWN).map(executable));
    if let Some(rest @ 1..) = hot.executables.len().checked_sub(EXECUTABLES_SHOWN) {
        text += &format!("\n  and {rest} more in the profile\n");
    }
    text
}

fn signed(ns: f64) -> String {
    format!("{}{}", if ns < 0.0 { "-" } else { "" }, duration(ns.abs()))
}

fn executable(program: &Executable) -> String {
    let mut lines = vec![format!(
        "{}: {} calls/s; processes: {}, threads: {}; bypassing saves {}",
        program.path,
        count(program.calls_per_s.round()),
        program.processes,
        program.threads,
        or_dash(program.saved_ns_per_s, signed)
    )];
    if !program.users.is_empty() {
        lines.push(format!("It ran as {}.", users::list(&program.users)));
    }
    lines.extend(program.path_problem.iter().map(|why| format!("It cannot be planned: {why}.")));
    lines.extend(program.native.iter().map(|(cause, &share)| {
        format!("{} of its calls are under {cause}, and would stay native.", percent(share))
    }));
    let lines: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    let header = ["SITE", "CALL", ">CALLS/S", ">SHORT", ">PATH", ">SLEPT", ">SAVES"];
    format!("\n{lines}{}", table(header, program.sites.iter().take(SITES_SHOWN).map(cells)))
}

fn cells(site: &SyscallSite) -> [String; 7] {
    [
        site.name.clone(),
        site.syscall.clone(),
        count(site.calls_per_s.round()),
        percent(site.short_share),
        or_dash(site.path_ns, duration),
        percent(site.slept_share),
        if site.chainable { or_dash(site.saved_ns_per_s, signed) } else { "unchainable".into() },
    ]
}
