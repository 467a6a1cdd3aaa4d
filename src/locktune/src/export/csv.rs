// SPDX-License-Identifier: MIT
//! The CSV output of `stat`. It has a row for each reading, so that the columns are the same
//! whichever components are loaded.

use anyhow::Result;
use locktune_core::format::printable;
use locktune_core::sample::Period;

use super::readings::{self, Reading};

const HEADER: [&str; 10] =
    ["time", "seconds", "metric", "scope", "name", "kind", "pid", "policy", "cause", "value"];

/// Escapes text for a cell, and adds an apostrophe if a spreadsheet would take it for a formula.
fn inert(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// Formats a period's readings and marks as CSV rows.
pub fn rows(period: &Period, time: &str, with_header: bool) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if with_header {
        writer.write_record(HEADER)?;
    }
    let seconds = period.seconds.to_string();
    for Reading { family, labels, lock, pid, value } in readings::of(period) {
        let label = |keys: &[&str]| {
            let found = labels.iter().find(|(key, _)| keys.contains(key));
            found.map(|(_, text)| inert(text)).unwrap_or_default()
        };
        writer.write_record([
            time,
            &seconds,
            family.name,
            &label(&["scope"]),
            &label(&["lock", "process", "source"]),
            &label(&["kind"]),
            &pid.map(|pid| pid.to_string()).unwrap_or_default(),
            &lock.map(|lock| lock.policy.to_string()).unwrap_or_default(),
            &label(&["cause"]),
            &value.to_string(),
        ])?;
    }
    for mark in &period.marks {
        writer.write_record([time, &seconds, "mark", "", &inert(mark), "", "", "", "", "1"])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use crate::monitor::examples::busy;

    #[test]
    fn every_row_has_every_column_and_no_cell_is_a_formula() {
        let text = super::rows(&busy(1), "now", true).unwrap();
        let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().collect();
        assert_eq!(rows.len() + 1, text.lines().count());
        for row in rows {
            assert!(
                !row.unwrap().iter().any(|cell| cell.starts_with('=') || cell.contains('\x1b'))
            );
        }
        assert!(text.contains("now,1,lock_wait_seconds,user,hot_lock,mutex,4321,tclock,,1.8\n"));
        assert!(text.contains(r#"now,1,tlb_requests,,"'=evil\u{1b}[2J<b>""\\n",,900,,munmap,50"#));
    }
}
