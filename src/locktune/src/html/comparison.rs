// SPDX-License-Identifier: MIT
//! The section that compares two input files: their figures, and what their plans would do.

use std::collections::{BTreeMap, BTreeSet};

use locktune_core::cpu;
use locktune_core::format::printable;
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use maud::{Markup, html};

use super::{Subject, table};
use crate::monitor::compare::{Row, compare};

/// Describes each thing that a plan changes, by name. Whatever is not listed stays stock.
fn settings(plan: &Plan) -> BTreeMap<String, String> {
    let locks = plan.locks.iter().filter(|lock| lock.policy != Policy::Stock).map(|lock| {
        let given = lock.parameters.given().map(|(key, value, _)| format!(", {key} {value}"));
        (
            format!("{} ({})", lock.name, lock.scope),
            lock.policy.to_string() + &given.collect::<String>(),
        )
    });
    let bypassed = plan.bypass.iter().map(|program| (program.exe.clone(), "bypassed".into()));
    let abis = plan.abis.iter().filter(|abis| abis.enabled);
    let abis = abis.map(|abis| {
        let insertion = if abis.insertion { ", with direct insertion" } else { "" };
        ("ABIS".into(), format!("on for {:?} processes{insertion}", abis.processes).to_lowercase())
    });
    let ring = plan.order.iter().map(|order| ("The ring".into(), cpu::format_ring(order)));
    locks.chain(bypassed).chain(abis).chain(ring).collect()
}

fn plans(before: &Plan, after: &Plan) -> Markup {
    let sides = [before, after].map(settings);
    let row = |name: &String| {
        let [old, new] = sides.each_ref().map(|side| side.get(name).map_or("stock", |text| text));
        (old != new).then(|| vec![name.clone(), old.into(), new.into()])
    };
    let names: BTreeSet<_> = sides.iter().flat_map(BTreeMap::keys).collect();
    let rows: Vec<_> = names.into_iter().filter_map(row).collect();
    html! { @if rows.is_empty() { p { "The plans do the same." } } @else { (table(&["", "Before", "After"], rows)) } }
}

pub fn differences(before: &Subject, after: &Subject) -> Markup {
    let mut rows = Vec::new();
    for section in before.total.iter().zip(&after.total).flat_map(|(old, new)| compare(old, new)) {
        rows.push(vec![section.title]);
        rows.extend(section.rows.into_iter().map(Row::cells));
    }
    let both_plans = before.plan.as_ref().zip(after.plan.as_ref());
    html! { @if !rows.is_empty() || both_plans.is_some() { section {
        h2 { "Differences" }
        p.note {
            "Before is " (printable(&before.name)) ", and after is " (printable(&after.name)) "."
            @if !rows.is_empty() { " These are two separate runs, so their loads may differ too; locktune tune interleaves them." }
        }
        @if let Some((old, new)) = both_plans { (plans(old, new)) }
        @if !rows.is_empty() {
            p.note {
                "Judge by the tasks waiting, which is the total wait for each second that passed. "
                "Policies differ in which acquisitions count as waits, and so do probe and a "
                "recording, so between those the figures per wait have no change."
            }
            @if before.metadata.watched().is_some() != after.metadata.watched().is_some() {
                p { strong { "Only one side was limited to a process by --pid, so the two may cover different processes." } }
            }
        }
        @if !rows.is_empty() { .tall { (table(&["", ">Before", ">After", ">Change"], rows)) } }
    } } }
}
