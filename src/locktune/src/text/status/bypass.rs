// SPDX-License-Identifier: MIT
//! Formats the section of `status` on Userspace Bypass: the totals, and each process and site.

use locktune_core::counters::causes::Causes;
use locktune_core::format::{bytes, fine_percent, or_dash, printable, table};
use locktune_system::components::bypass::counters::explain;
use locktune_system::status::bypass::{BypassStatus, Figures, ProcessStatus};

pub fn bypass(status: &BypassStatus) -> String {
    let mut text = if status.service.running {
        let pid = or_dash(status.service.pid, |pid| pid.to_string());
        format!("Bypass: {} (service pid {pid})\n", printable(&status.executables.join(", ")))
    } else {
        "Bypass: there is no service, so every program runs natively.\n".into()
    };
    for each in &status.coverage {
        text += &format!("  {}\n", printable(&format!("{}: for {}", each.exe, each.coverage)));
    }
    text += &format!(
        "Cache: {} of {}; loads: {}; drops: {}\nCrossings avoided: {}\n",
        bytes(status.cache_bytes as f64),
        bytes(status.cache_limit_bytes as f64),
        status.loads,
        status.drops,
        or_dash(status.crossings_avoided, fine_percent),
    );
    if !status.native.occurred().is_empty() {
        text += &format!("Calls left native: {}\n", printable(&causes(&status.native)));
    }

    let mut rows =
        vec![row("all, since loading".into(), &status.figures, Some(status.cache_bytes))];
    for process in &status.processes {
        rows.push(row(title(process), &process.figures, Some(process.cache_bytes)));
        rows.extend(process.sites.iter().map(|site| {
            let state =
                if site.state == "active" { "".into() } else { format!(" ({})", site.state) };
            row(format!("  {}{state}", site.name), &site.figures, None)
        }));
    }
    let header = ["PROCESS AND SITE", ">HITS", ">MISSES", ">HIT RATE", ">CHAIN", ">CACHE", "EXITS"];
    text += &table(header, rows);

    for process in &status.processes {
        if let Some(reason) = &process.native {
            let line = format!("{} stays native: {}", title(process), explain(reason));
            text += &format!("  {}\n", printable(&line));
        }
    }
    if status.hides_processes {
        text += "  Only root sees the processes and their sites.\n";
    }
    text
}

fn title(process: &ProcessStatus) -> String {
    let name = process.exe.as_deref().and_then(|path| path.rsplit('/').next());
    let state = if process.exited { " (exited)" } else { "" };
    format!("{} {}{state}", or_dash(process.pid, |pid| pid.to_string()), name.unwrap_or("-"))
}

fn row(name: String, figures: &Figures, cache_bytes: Option<u64>) -> [String; 7] {
    [
        name,
        figures.hits.to_string(),
        figures.misses.to_string(),
        or_dash(figures.hit_rate, fine_percent),
        or_dash(figures.chain_length, |calls| format!("{calls:.1}")),
        cache_bytes.map(|size| bytes(size as f64)).unwrap_or_default(),
        causes(&figures.exits),
    ]
}

fn causes(causes: &Causes) -> String {
    let each = causes.occurred().into_iter().map(|(cause, count)| format!("{cause} {count}"));
    each.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use locktune_system::components::bypass::counters::Counters;

    use super::*;
    use crate::monitor::examples::bypass_counters;

    #[test]
    fn each_process_and_site_is_shown() {
        insta::assert_snapshot!(bypass(&BypassStatus::new(&bypass_counters(1), false)));
    }

    #[test]
    fn what_is_dead_hidden_or_unknown_is_said() {
        let bare =
            Counters { clients: Default::default(), processes: Vec::new(), ..bypass_counters(0) };
        insta::assert_snapshot!(bypass(&BypassStatus::new(&bare, true)));
    }
}
