// SPDX-License-Identifier: MIT
//! The binary translation cache: a table of the whole, each process and its sites.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};

use super::screen::{framed, notice};
use super::table::{self, Columns, Entry};
use crate::bypass::counters::explain;
use crate::monitor::{Available, BypassRates, TallyRates};
use crate::text::{bytes, count, fine_percent, or_dash, printable};

const TITLE: &str = "Bypass cache (BTC)";
/// Enough for a site in libc.
const NAME_WIDTH: u16 = 18;
/// The five figures, and the gaps between all columns.
const FIGURES_WIDTH: u16 = 32;
const NO_SERVICE: &str = "The translator service has died, so every program runs natively. \
                          Apply the plan again, or revert.";

fn exits(rates: &TallyRates) -> String {
    let each = rates.exits_per_s.iter().map(|(cause, n)| format!("{cause} {}", count(n.ceil())));
    each.collect::<Vec<_>>().join(", ")
}

/// As many whole items of a list as fit, or else its first word: half a figure would mislead.
fn shorten(list: &str, width: u16) -> &str {
    let ends = list.match_indices(", ").map(|(end, _)| end).chain([list.len()]);
    let word = || list.find([' ', ':', ',']).unwrap_or(list.len());
    &list[..ends.filter(|&end| end <= width.into()).max().unwrap_or_else(word)]
}

/// A `state` says more than the exits do, so it comes before them.
fn cells(name: String, rates: &TallyRates, cache: Option<u64>, state: Option<&str>) -> [String; 7] {
    let last = [state.unwrap_or_default(), &exits(rates)].join(", ");
    [
        name,
        count(rates.hits_per_s.ceil()),
        count(rates.misses_per_s.ceil()),
        or_dash(rates.hit_rate, fine_percent),
        or_dash(rates.chain_length, count),
        cache.map(|size| count(size as f64)).unwrap_or_default(),
        last.trim_matches([',', ' ']).to_owned(),
    ]
}

fn entries(rates: &BypassRates) -> Vec<Entry<7>> {
    let mut entries =
        vec![(cells("all".into(), &rates.total, Some(rates.cache_bytes), None), None)];
    for process in &rates.processes {
        let pid = or_dash(process.pid, |pid| pid.to_string());
        let name = format!("{pid} {}", process.name.as_deref().unwrap_or("-"));
        let native = process.native.as_deref();
        let state = native.map(|reason| format!("native: {reason}"));
        let state = process.exited.then_some("exited").or(state.as_deref());
        let note = native.map(|reason| format!("{pid} is native: {}", explain(reason)));
        entries.push((cells(name, &process.rates, Some(process.cache_bytes), state), note));
        entries.extend(process.sites.iter().map(|site| {
            let state = site.retired.then_some("retired");
            (cells(format!(" {}", site.name), &site.rates, None, state), None)
        }));
    }
    entries
}

/// The rows that there are to scroll through.
pub fn rows(rates: &Available<BypassRates>) -> usize {
    rates.as_ref().map_or(0, |rates| entries(rates).len())
}

/// The height of a panel that shows everything.
pub fn height(rates: &Available<BypassRates>) -> usize {
    let served = rates.as_ref().ok().filter(|rates| rates.has_service);
    table::height(&served.map(entries).unwrap_or_default())
}

pub fn draw(frame: &mut Frame, area: Rect, rates: &Available<BypassRates>, first: usize) {
    let rates = match rates {
        Ok(rates) if rates.has_service => rates,
        other => {
            let inside = framed(frame, area, TITLE);
            return notice(frame, inside, other.as_ref().err().map_or(NO_SERVICE, |why| why));
        }
    };
    let [used, limit] = [rates.cache_bytes, rates.cache_limit_bytes].map(|n| bytes(n as f64));
    let inside = framed(frame, area, &format!("{TITLE}, per second; {used} of {limit}"));

    // Names get what they need, up to half of the room that the narrowest screen lacks.
    let mut entries = entries(rates);
    let text_width = inside.width.saturating_sub(FIGURES_WIDTH);
    let longest = entries.iter().map(|(cells, _)| printable(&cells[0]).chars().count()).max();
    let name = longest.unwrap_or(0).min((text_width / 2).into()).max(NAME_WIDTH.into()) as u16;
    let last = text_width.saturating_sub(name);
    for ([.., exits], _) in &mut entries {
        exits.truncate(shorten(exits, last).len());
    }
    let columns = Columns([
        ("PROCESS AND SITE", name),
        (">HITS", 5),
        (">MISSES", 6),
        (">RATE", 5),
        (">CHAIN", 5),
        (">CACHE", 5),
        ("EXITS", last),
    ]);
    columns.draw(frame, inside, &entries, first);

    // The frame's lower edge has room for what a narrow last column cuts off.
    let avoided = rates.crossings_avoided.map(fine_percent);
    let parts = [
        Some(exits(&rates.total)).filter(|all| !all.is_empty()).map(|all| format!("exits: {all}")),
        avoided.map(|share| format!("{share} of crossings avoided")),
    ];
    let all = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    if let Some(edge) = area.inner(Margin::new(1, 0)).rows().next_back().filter(|_| !all.is_empty())
    {
        let shown = shorten(&all, edge.width.saturating_sub(2));
        frame.render_widget(format!(" {} ", printable(shown)), edge);
    }
}
