// SPDX-License-Identifier: MIT
//! Formats the summary of a profile that `probe` prints.

use locktune_core::cpu;
use locktune_core::findings::culprit;
use locktune_core::format::{count, duration, or_dash, percent, printable, table};
use locktune_core::lock::Scope;
use locktune_core::order::matrix::pairs;
use locktune_core::profile::{Avoidable, Broadcast, Latency, Lock, Origin, Profile, Syscall, Tlb};
use locktune_core::sample::Period;
use locktune_core::statistics::{mean, median, quantile};

use super::findings::findings;
use super::hot_syscalls::hot_syscalls;
use super::{ROWS_SHOWN, more, order};

/// Returns the sections on the workload: its findings first, and then its locks.
fn workload(profile: &Profile) -> Vec<String> {
    let mut sections = Vec::new();
    if let Some((found, period)) = profile.findings.as_ref().zip(Period::of_profile(profile)) {
        sections.push(findings(found, &period));
    }
    if let Some(workload) = &profile.workload {
        let failure = workload.failure.as_ref().map(|how| format!(", and FAILED ({how})"));
        sections.push(format!(
            "Workload: {:.100} for {:.1} s{}\n",
            printable(&workload.description),
            workload.duration_s,
            failure.unwrap_or_default()
        ));
    }
    let origin = profile.workload.as_ref().map_or(Origin::Measured, |workload| workload.origin);
    let (kernel, user) = (profile.locks_of(Scope::Kernel), profile.locks_of(Scope::User));
    sections.extend(user.map(|found| user_locks(&found, origin, profile.lost_wait_events)));
    sections.extend(kernel.map(|found| kernel_locks(&found, origin, profile.lost_lock_events)));
    sections.extend(profile.hot_syscalls().map(hot_syscalls));
    sections
}

pub fn profile(profile: &Profile) -> String {
    let mut sections = workload(profile);
    if let Some(machine) = &profile.machine {
        let model = machine.cpu_model.as_deref().unwrap_or("Machine");
        sections.push(
            printable(&format!("{model}: {}; Linux {}", machine.description, machine.kernel))
                + "\n",
        );
    }
    if let Some(found) = &profile.latency {
        sections.push(latency(
            found,
            profile.machine.as_ref().is_some_and(|machine| machine.virtual_machine),
        ));
        if let Some((matrix, ring)) = found.matrix().ok().zip(profile.order.as_ref()) {
            sections.push(order(&matrix, &ring.cpus, &ring.quality));
        }
    }
    sections.extend(profile.syscall.as_ref().map(syscall));
    sections.extend(profile.tlb.as_ref().map(tlb));
    if !profile.unavailable.is_empty() {
        let gaps = profile
            .unavailable
            .iter()
            .map(|gap| format!("  {}: {}\n", gap.what, printable(&gap.reason)));
        sections.push(format!(
            "Not measured (locktune doctor gives the fixes)\n{}",
            gaps.collect::<String>()
        ));
    }
    sections.join("\n")
}

fn latency(latency: &Latency, virtual_machine: bool) -> String {
    let cells = |table: &[Vec<Option<f64>>]| -> Vec<f64> {
        pairs(table.len()).filter_map(|(i, j)| table[i][j]).collect()
    };
    let ns = cells(&latency.matrix_ns);
    let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| or_dash(quantile(&ns, share), duration));
    let spread = or_dash(median(&cells(&latency.spread_ns)), duration);
    let mut text =
        format!("Core latency, one way ({}, {} passes)\n", latency.origin, latency.passes);
    text += &format!("  lowest {low}, median {middle}, highest {high}; typical spread {spread}\n");
    text += &match (latency.stable, latency.changed_share) {
        (true, None) => "  One CPU has no pairs to measure.\n".to_owned(),
        (true, _) if virtual_machine => {
            "  Stable for now: every pass agreed, but a host may move vCPUs later.\n".to_owned()
        }
        (true, _) => "  Stable: every pass agreed with the first.\n".to_owned(),
        (false, None) => "  UNSTABLE: no pair could be measured twice.\n".to_owned(),
        (false, Some(share)) => {
            let cause = if virtual_machine {
                "These vCPUs float among the host's cores."
            } else {
                "Is the machine busy, or a guest with floating vCPUs?"
            };
            format!(
                "  UNSTABLE: {} of pairs changed between passes, so no order can be trusted.\n  {cause}\n",
                percent(share)
            )
        }
    };
    if let Some(ratio) = latency.interference {
        let verdict = if latency.is_disturbed() { "; they DISTURB each other" } else { "" };
        text +=
            &format!("  Pairs measured together read {ratio:.2}x what they do alone{verdict}.\n");
    }
    if latency.partial {
        text += &format!(
            "  PARTIAL: CPUs {} could not be used.\n",
            cpu::format_list(latency.skipped_cpus.iter().copied())
        );
    }
    text
}

fn syscall(syscall: &Syscall) -> String {
    let ipc = |value| or_dash(value, |ipc: f64| format!("{ipc:.2}"));
    let rows = syscall.ipc_decay.iter().map(|point| {
        [
            point.instructions.to_string(),
            ipc(point.after_null),
            ipc(point.after_pwrite),
            ipc(point.undisturbed),
        ]
    });
    let mut text = format!(
        "System calls ({}): null {}, 4 KiB pwrite {}\n",
        syscall.origin,
        or_dash(syscall.cost_ns, duration),
        or_dash(syscall.pwrite_cost_ns, duration)
    );
    for (flaw, state) in &syscall.mitigations {
        text += &format!("  {}\n", printable(&format!("{flaw}: {state}")));
    }
    text += &format!("\nInstructions per cycle after a call ({})\n", syscall.ipc_origin);
    text + &table([">UP TO INSTRUCTION", ">NULL", ">PWRITE", ">NO CALL"], rows)
}

fn tlb(tlb: &Tlb) -> String {
    let rate = or_dash(tlb.shootdowns_per_s, |rate| count(rate.round()));
    let faults = tlb.faults_per_s.map(|rate| format!(", with {} faults/s", count(rate.round())));
    let faults = faults.unwrap_or_default();
    let mut text = format!(
        "TLB shootdowns ({}): {} each, {rate}/s received machine-wide{faults}\n",
        tlb.origin,
        or_dash(tlb.cost_ns, duration)
    );
    if tlb.broadcast == Some(Broadcast::Used) {
        text += "This kernel flushes busy processes by hardware broadcast, which is not counted.\n";
    } else if let Some(Avoidable { likely, at_most }) = tlb.avoidable {
        let [likely, at_most] = [likely, at_most].map(percent);
        text += &format!(
            "ABIS would avoid {likely} of the workload's, at most {at_most} (estimated)\n"
        );
    }
    if let Some(senders) = tlb.senders.as_ref().filter(|senders| !senders.is_empty()) {
        let rows = senders.iter().take(ROWS_SHOWN).map(|sender| {
            [
                sender.pid.to_string(),
                sender.process.clone(),
                sender.cause.clone(),
                count(sender.requests as f64),
            ]
        });
        text += &(table([">PID", "PROCESS", "CAUSE", ">REQUESTS"], rows) + &more(senders.len()));
    }
    text
}

fn contention_cells(lock: &Lock) -> [String; 6] {
    [
        lock.name.clone(),
        lock.kind.to_string(),
        count(lock.contended as f64),
        duration(lock.wait_ns as f64),
        or_dash(mean(lock.counted_ns(), lock.contended), duration),
        or_dash(lock.queue_depth, |depth| format!("{:.1}", depth.mean)),
    ]
}

fn kernel_locks(locks: &[&Lock], origin: Origin, lost: Option<u64>) -> String {
    let title = format!(
        "Kernel lock contention ({origin}, {} events lost)\n",
        or_dash(lost, |lost| lost.to_string())
    );
    if locks.is_empty() {
        return title
            + "  No task was seen to queue for a lock. Waits that end while spinning can be missed.\n";
    }
    let rows = locks.iter().take(ROWS_SHOWN).map(|lock| {
        let [name, kind, waits, total, mean, depth] = contention_cells(lock);
        let caller = or_dash(lock.call_sites.first(), |site| site.function.clone());
        [name, kind, waits, total, mean, depth, lock.cpus.len().to_string(), caller]
    });
    title
        + &table(
            ["LOCK", "KIND", ">WAITS", ">TOTAL", ">MEAN", ">DEPTH", ">CPUS", "TOP CALLER"],
            rows,
        )
        + &more(locks.len())
}

fn user_locks(locks: &[&Lock], origin: Origin, lost: Option<u64>) -> String {
    let lost_events = lost.map(|lost| format!(", {lost} events lost")).unwrap_or_default();
    let title = format!("User lock contention ({origin}{lost_events})\n");
    if locks.is_empty() {
        return title
            + match lost {
                Some(_) => "  No thread was seen to wait for a lock.\n",
                None => {
                    "  No wait for a pthread lock was seen. That does not cover other kinds of lock.\n"
                }
            };
    }
    let rows = locks.iter().take(ROWS_SHOWN).map(|lock| {
        let [name, kind, waits, total, mean, depth] = contention_cells(lock);
        let holder = or_dash(lock.holders.grouped(culprit).first(), |holder| holder.0.into());
        [name, kind, waits, total, mean, depth, or_dash(lock.mean_hold_ns, duration), holder]
    });
    let header = ["LOCK", "KIND", ">WAITS", ">TOTAL", ">MEAN", ">DEPTH", ">HOLD", "TOP HOLDER"];
    title + &table(header, rows) + &more(locks.len())
}
