// SPDX-License-Identifier: MIT
//! Formats the section of `status` on ABIS.

use locktune_core::format::{percent, printable, table};
use locktune_core::plan::abis::{Config, Processes};
use locktune_system::components::abis::counters::{ByReason, Counters, ranked};
use locktune_system::components::abis::insertion;

/// Describes which processes ABIS covers, as the words after "ABIS for" in the output of `apply`.
pub fn describe(config: Config) -> String {
    let insertion = if config.insertion { ", with direct insertion" } else { "" };
    format!("{}{insertion}", whom(config.processes))
}

fn whom(processes: Processes) -> &'static str {
    match processes {
        Processes::All => "all processes",
        Processes::Chosen => "chosen processes",
    }
}

/// Formats the shootdowns that were avoided and sent. Returns `None` while ABIS is off.
pub fn abis(counters: &Counters) -> Option<String> {
    let all = counters.avoided.saturating_add(counters.sent);
    let groups = [("avoided", &counters.avoided_by_reason), ("sent", &counters.sent_by_reason)];
    let rows = groups.into_iter().flat_map(|(outcome, reasons)| {
        ranked(reasons, &ByReason::new()).into_iter().map(move |(reason, count)| {
            [outcome.into(), reason.into(), count.to_string(), percent(count as f64 / all as f64)]
        })
    });
    let reasons = table(["SHOOTDOWNS", "REASON", ">COUNT", ">SHARE"], rows);
    let processes = counters.by_process.as_deref().filter(|it| !it.is_empty()).map(|processes| {
        let rows = processes.iter().map(|it| {
            [it.pid.to_string(), it.process.clone(), it.avoided.to_string(), it.sent.to_string()]
        });
        format!("\n{}", table([">PID", "PROCESS", ">AVOIDED", ">SENT"], rows))
    });
    Some(format!(
        "ABIS is on for {}: {} shootdowns avoided and {} sent since boot\nDirect insertion: {}\n{}{}",
        whom(counters.processes?),
        counters.avoided,
        counters.sent,
        printable(&insertion::describe(&counters.insertion)),
        if all > 0 { &reasons } else { "" },
        processes.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::abis_counters;

    #[test]
    fn each_reason_has_its_share() {
        insta::assert_snapshot!(abis(&abis_counters(2)).unwrap());
        assert_eq!(abis(&Counters { processes: None, ..abis_counters(2) }), None);
    }
}
