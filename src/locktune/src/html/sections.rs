// SPDX-License-Identifier: MIT
//! The sections of the page that are about the whole machine. Each function returns `None` if the
//! subject has no data for its section.

use locktune_core::format::{clock, count, printable, rate};
use locktune_core::lock::Scope;
use locktune_core::{cpu, findings};
use maud::{Markup, html};

use super::charts::{self, Plot};
use super::{Subject, table};
use crate::monitor::figures::{
    ALL_WAITING, AVOIDED, COMBINED_SHARE, CPU_USE, HANDOVER, HIT_RATE, METRIC, MODELLED_HANDOVER,
    OVERALL, Overall, RON_HANDOVER, SHOOTDOWNS, THROTTLED,
};

const TIMELINE_POINTS: usize = 320;
const MAX_SENDERS: usize = 20;

pub fn findings(subject: &Subject) -> Option<Markup> {
    let total =
        subject.total.as_ref().filter(|it| it.watches(Scope::Kernel) || it.watches(Scope::User))?;
    let found = findings::of(total);
    Some(html! {
        @if found.is_empty() { p { (findings::none_found()) } } @else {
            ol { @for finding in found { li {
                p { strong { (printable(&finding.summary)) } " " (printable(&finding.cause)) }
                p { (printable(&finding.advice)) }
            } } }
        }
        @if !total.watches(Scope::User) { p.note { "The programs' own locks were not watched." } }
        @if !total.watches(Scope::Kernel) { p.note { "The kernel's locks were not watched." } }
        @for gap in &total.blind_spots { p.note { (printable(&format!("Not seen: {}; {}.", gap.what, gap.reason))) } }
        @if let Some(lost @ 1..) = total.lost_events() { p.note { (lost) " events were lost." } }
    })
}

pub fn summary(subject: &Subject) -> Option<Markup> {
    let total = subject.total.as_ref();
    let figures = OVERALL.iter().filter_map(|figure| Some((figure, (figure.of)(total?)?)));
    Some(html! { dl {
        @for (name, fact) in &subject.facts { dt { (name) } dd { (printable(fact)) } }
        @for (figure, value) in figures {
            dt { (figure.name) }
            dd { ((figure.show)(value)) @if figure.name != MODELLED_HANDOVER.name { " (" (subject.metadata.origin) ")" } }
        }
    } })
}

pub fn timeline(subject: &Subject) -> Option<Markup> {
    const PLOTS: [&[&Overall]; 10] = [
        &[&METRIC],
        &[&ALL_WAITING],
        &[&CPU_USE],
        &[&THROTTLED],
        &[&COMBINED_SHARE],
        &[&HANDOVER],
        &[&RON_HANDOVER, &MODELLED_HANDOVER],
        &[&HIT_RATE],
        &[&SHOOTDOWNS],
        &[&AVOIDED],
    ];
    let timeline = subject.timeline.as_ref()?;
    let points = timeline.columns(timeline.periods().min(TIMELINE_POINTS));
    let plot = |figures: &[&'static Overall]| {
        let curve = |of: &&'static Overall| {
            (of.name, Vec::from_iter(points.iter().map(|at| (at.end_s, at.value(of)))))
        };
        let series: Vec<_> = figures
            .iter()
            .map(curve)
            .filter(|(_, all)| all.iter().any(|at| at.1.is_some()))
            .collect();
        let ticks = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| share * timeline.end_s());
        (!series.is_empty()).then(|| Plot {
            title: figures[0].name,
            series,
            ticks: ticks.map(|at_s| (at_s, clock(at_s))).into(),
            marks: timeline.marks.iter().map(|(at_s, mark)| (*at_s, &**mark)).collect(),
            show: figures[0].show,
            height: 90.0,
        })
    };
    let marks = timeline.marks.iter().map(|(at_s, mark)| vec![clock(*at_s), mark.clone()]);
    Some(html! {
        @for plot in PLOTS.into_iter().filter_map(plot) { (plot.draw()) }
        @if !timeline.marks.is_empty() { (table(&[">Time", "Change (dashed above)"], marks)) }
    })
}

pub fn latency(subject: &Subject) -> Option<Markup> {
    let latency = subject.metadata.latency.as_ref();
    (latency.is_some() || !subject.ring.is_empty()).then(|| html! {
        @if let Some(latency) = latency {
            (charts::heat_map(&latency.map, &subject.ring))
            p.note {
                "One way (" (latency.origin) ")"
                @if latency.map.cpus_per_cell() > 1 { ", " (latency.map.cpus_per_cell()) " CPUs to a cell" }
                ". A dot is a step of the ring, from its row's CPU to its column's."
                @if !latency.stable { strong { " The latencies changed between passes, so no order can be trusted." } }
            }
        }
        @if !subject.ring.is_empty() {
            details open[latency.is_none()] { summary { "The ring" } p { (cpu::format_ring(&subject.ring)) } }
        }
    })
}

pub fn decay(subject: &Subject) -> Option<Markup> {
    let decay = subject.metadata.decay.as_ref()?;
    let curve = |(name, points): (_, Vec<(f64, f64)>)| {
        (name, points.iter().map(|at| (at.0, Some(at.1))).collect())
    };
    let ticks = decay.points.iter().map(|point| point.instructions.max(1) as f64);
    let plot = Plot {
        title: &format!("IPC ({}), by instructions since", decay.origin),
        series: decay.curves().map(curve).into(),
        ticks: ticks.map(|instructions| (instructions.log2(), count(instructions))).collect(),
        marks: Vec::new(),
        show: |ipc| format!("{ipc:.1}"),
        height: 200.0,
    };
    Some(plot.draw())
}

pub fn shootdowns(subject: &Subject) -> Option<Markup> {
    let total = subject.total.as_ref()?;
    let per_s = |count| rate(total.per_s(count));
    let senders = total.senders.as_deref().unwrap_or_default();
    let by_process = senders.iter().take(MAX_SENDERS).map(|sender| {
        vec![
            sender.process.clone(),
            sender.pid.to_string(),
            sender.cause.clone(),
            per_s(sender.requests),
        ]
    });
    let by_reason =
        total.abis.iter().flat_map(|abis| [("avoided", &abis.avoided), ("sent", &abis.sent)]);
    let by_reason = by_reason.flat_map(|(outcome, reasons)| {
        reasons
            .occurred()
            .into_iter()
            .map(move |(why, count)| vec![outcome.into(), why.into(), per_s(count)])
    });
    (!senders.is_empty() || total.abis.is_some()).then(|| html! {
        @if !senders.is_empty() { (table(&["Process", ">Pid", "Cause", ">Requests/s"], by_process)) }
        @if total.abis.is_some() { (table(&["Under ABIS", "Reason", ">Flushes/s"], by_reason)) }
    })
}
