// SPDX-License-Identifier: MIT
//! The sections on locks: what was measured on each, and what the plan says of it.

use locktune_core::format::{count, duration, or_dash, percent, printable};
use locktune_core::plan::{Candidate, Choice, Plan, Trial};
use locktune_core::sample::lock::Waits;
use locktune_core::sample::{Lock, Period};
use locktune_core::statistics::mean;
use maud::{Markup, html};

use super::{Subject, breakable, table};
use crate::monitor::figures::{OF_A_LOCK, OF_A_QUEUE};

const MAX_ROWS: usize = 100;
const MAX_DETAILS: usize = 12;
const MAX_SITES: usize = 10;

fn left_out(total: usize, shown: usize) -> Markup {
    html! { @if total > shown { p.note { "And " (total - shown) " more." } } }
}

/// Draws how many waits were of each length, and beside that where the time went. Many brief waits
/// can matter less than a few long ones.
fn histogram(waits: &Waits) -> Markup {
    let (buckets, shares) = (waits.buckets(), waits.time_shares());
    let most = buckets.iter().map(|bucket| bucket.1).max().unwrap_or(0) as f64;
    let largest = shares.iter().copied().fold(0.0, f64::max);
    let bar = |part: f64| html! { td.bar { i style=(format!("width:{:.1}%", 100.0 * part.max(0.0))) {} } };
    html! { table.histogram {
        tr { th.figure { "Wait from" } th.figure { "Count" } th {} th colspan="2" { "Time (estimated)" } }
        @for (&(from_ns, waits), &share) in buckets.iter().zip(&shares) { tr {
            td.figure { (duration(from_ns as f64)) }
            td.figure { (count(waits as f64)) }
            (bar(waits as f64 / most))
            td.figure { (percent(share)) }
            (bar(share / largest))
        } }
    } }
}

fn detail(lock: &Lock, period: &Period, is_open: bool) -> Markup {
    let waits = lock.waits.clone().unwrap_or_default();
    let sites = waits.ranked_sites().into_iter().take(MAX_SITES).map(|(function, site)| {
        vec![
            function.into(),
            or_dash(mean(site.total_ns, waits.total_ns), percent),
            count(site.count as f64),
        ]
    });
    let queue = OF_A_QUEUE
        .iter()
        .filter_map(|of| Some(format!("{} {}", of.name, (of.show)((of.of)(lock, period)?))));
    html! { details open[is_open] {
        summary { (breakable(&lock.id.to_string())) }
        @if let Some(why) = &lock.fallback_reason { p { "It fell back to stock: " (printable(why)) } }
        @if let Some(adaptation) = &lock.adaptation { p { "Mode " (printable(&adaptation.to_string())) } }
        @if lock.queue.is_some() || lock.stock_handovers.is_some() { p { (queue.collect::<Vec<_>>().join(", ")) } }
        .beside {
            @if !waits.histogram.is_empty() { (histogram(&waits)) }
            @if !waits.sites.is_empty() { (table(&["Call site", ">Wait", ">Waits"], sites)) }
        }
    } }
}

/// Draws the table of measured locks, and the details of the first few.
pub fn measured(subject: &Subject) -> Option<Markup> {
    let total = subject.total.as_ref()?;
    let headings = OF_A_LOCK.map(|figure| format!(">{}", figure.name));
    let header: Vec<_> = ["Lock", "Owner", "Kind", "Last policy"]
        .into_iter()
        .chain(headings.iter().map(|name| &**name))
        .collect();
    let rows = total.locks.iter().take(MAX_ROWS).map(|lock| {
        let names = [
            lock.id.name.clone(),
            lock.id.owner(),
            lock.id.kind.to_string(),
            lock.policy.to_string(),
        ];
        names.into_iter().chain(OF_A_LOCK.map(|figure| figure.text(lock, total))).collect()
    });
    Some(html! {
        @if total.locks.is_empty() { p.note { "No contended lock was seen." } } @else {
            (table(&header, rows))
            (left_out(total.locks.len(), MAX_ROWS))
            @for (rank, lock) in total.locks.iter().take(MAX_DETAILS).enumerate() { (detail(lock, total, rank == 0)) }
        }
    })
}

fn reason(title: &str, outcome: &str, why: Option<&str>, trial: Option<Trial>) -> Markup {
    html! {
        h4 { (breakable(title)) ": " (outcome) }
        @if let Some(why) = why { p { (printable(why)) } }
        @if let Some(Trial { origin, gain, interval: [low, high], rounds }) = trial {
            p { (format!("In trials: {gain:.2}x ({origin}; {low:.2} to {high:.2}, from {rounds} rounds).")) }
        }
    }
}

fn choice(choice: &Choice, plan: Option<&Plan>) -> Markup {
    let mut tables = plan.iter().flat_map(|plan| &plan.locks);
    let whole = tables.find(|lock| (lock.scope, &lock.name) == (choice.scope, &choice.name));
    let forecast = |Candidate { policy, gain, range: [low, high], rejected, .. }: &Candidate| {
        vec![
            policy.to_string(),
            format!("{gain:.2}x"),
            format!("{low:.2}–{high:.2}"),
            rejected.clone().unwrap_or_default(),
        ]
    };
    let title = format!("{} ({})", choice.name, choice.scope);
    html! {
        (reason(&title, &choice.policy.to_string(), choice.reason.as_deref(), whole.and_then(|lock| lock.trial)))
        @if let Some(lock) = whole.filter(|lock| !lock.candidates.is_empty()) {
            (table(&["Policy", ">Gain (modelled)", ">Range", "Why not"], lock.candidates.iter().map(forecast)))
        }
    }
}

/// Draws the plan's choices, with their reasons, forecasts and trial results.
pub fn planned(subject: &Subject) -> Option<Markup> {
    let plan = subject.plan.as_ref();
    (plan.is_some() || !subject.choices.is_empty()).then(|| html! {
        @for each in subject.choices.iter().take(MAX_ROWS) { (choice(each, plan)) }
        (left_out(plan.map_or(subject.choices.len(), |plan| plan.locks.len()), MAX_ROWS))
        @if let Some(plan) = plan {
            @for (outcome, programs) in [("bypassed", &plan.bypass), ("not bypassed", &plan.not_bypassed)] {
                @for program in programs { (reason(&program.exe, outcome, program.reason.as_deref(), program.trial)) }
            }
            @if let Some(abis) = &plan.abis {
                (reason("ABIS", if abis.enabled { "on" } else { "off" }, abis.reason.as_deref(), abis.trial))
            }
            @if plan.locks.is_empty() { p.note { "The plan names no lock." } }
        }
    })
}
