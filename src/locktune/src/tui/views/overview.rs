// SPDX-License-Identifier: MIT
//! The Overview: how busy the machine is, the findings, the locks that are waited for, and a tile
//! for each thing that is at work. What is off or idle takes no room; its own view says why.

use locktune_core::format::{count, or_dash};
use locktune_core::sample::activity::Activity;
use locktune_core::sample::{Period, Source};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::{activity, findings, locks};
use crate::monitor::figures::{
    AVOIDED, COMBINED_SHARE, CPU_USE, HANDOVER, HIT_RATE, METRIC, Overall, SHOOTDOWNS,
};
use crate::tui::action::{Action, View};
use crate::tui::chart;
use crate::tui::screen::Screen;
use crate::tui::table::{fitted, framed};

const MIN_TILE_WIDTH: u16 = 30;
const MAX_COLUMNS: u16 = 4;
/// A tile's least height is its frame and its headline. At the second, it shows a chart too.
const MIN_TILE_HEIGHT: u16 = 3;
const USEFUL_TILE_HEIGHT: u16 = 6;
const MAX_TILE_HEIGHT: u16 = 11;
const MIN_TABLE_HEIGHT: u16 = 6;
/// Fewer shootdowns than this in a second are the noise of any machine.
const NOTABLE_SHOOTDOWNS_PER_S: f64 = 100.0;

enum Tile<'a> {
    /// A figure's latest values below a headline. A click leads to `view`.
    Chart {
        title: &'static str,
        headline: String,
        figure: &'static Overall,
        view: View,
    },
    Processes(&'a Activity),
}

/// Returns the tiles of the load's metric and of the components that are at work. A tile stays for
/// as long as its chart has something to show, so that the layout keeps still.
fn live_tiles(screen: &Screen, period: &Period) -> Vec<Tile<'static>> {
    let peak = |figure| chart::peak(&screen.recent, figure);
    let mut tiles = Vec::new();
    let mut add =
        |title, figure, view, headline| tiles.push(Tile::Chart { title, headline, figure, view });

    let failure = period.unavailable.get(&Source::Metric);
    if peak(&METRIC).is_some() || failure.is_some() {
        let headline = failure.cloned().unwrap_or_else(|| METRIC.text(period));
        add("7 The load's metric", &METRIC, View::Compare, headline);
    }
    if let Some(queue) = period.delegation() {
        let batch = or_dash(queue.mean_batch(), |size| format!("{size:.1}"));
        let headline = format!("{} in batches of {batch}", COMBINED_SHARE.text(period));
        add("3 Combiner batches", &COMBINED_SHARE, View::Batches, headline);
    }
    if peak(&HANDOVER).is_some() {
        add("4 Handover cost", &HANDOVER, View::Handovers, HANDOVER.text(period));
    }
    if let Some(bypass) = &period.bypass {
        let chain = or_dash(bypass.total.chain_length(), count);
        let headline = format!("{} hits, chains of {chain}", HIT_RATE.text(period));
        add("5 Bypass cache (BTC)", &HIT_RATE, View::Bypass, headline);
    }
    if period.abis.is_some() || peak(&SHOOTDOWNS) >= Some(NOTABLE_SHOOTDOWNS_PER_S) {
        let avoided = period.abis.as_ref().map(|_| format!(", {}/s avoided", AVOIDED.text(period)));
        let headline = format!("{}/s{}", SHOOTDOWNS.text(period), avoided.unwrap_or_default());
        add("6 TLB shootdowns", &SHOOTDOWNS, View::Tlb, headline);
    }
    tiles
}

fn draw_tile(frame: &mut Frame, area: Rect, screen: &mut Screen, tile: &Tile) {
    match *tile {
        Tile::Processes(activity) => activity::processes(frame, area, activity),
        Tile::Chart { title, ref headline, figure, view } => {
            let inside = framed(frame, area, title);
            chart::recent(frame, inside, screen, figure, headline);
            screen.click_areas.push((area, Action::Show(view)));
        }
    }
}

/// Draws a line of text at the top of `area`, and returns what is left.
fn line(frame: &mut Frame, area: Rect, text: &str) -> Rect {
    let [top, rest] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    frame.render_widget(fitted(&format!(" {text}"), top.width), top);
    rest
}

pub fn draw(frame: &mut Frame, mut area: Rect, screen: &mut Screen, period: &Period) {
    let mut tiles = live_tiles(screen, period);
    let columns = usize::from((area.width / MIN_TILE_WIDTH).clamp(1, MAX_COLUMNS));
    let rows_for = |tiles: usize| tiles.div_ceil(columns) as u16;
    if let Some(now) = &period.activity {
        area = line(frame, area, &activity::machine_line(now, period));
        // The findings may take a third.
        if rows_for(tiles.len() + 2) * USEFUL_TILE_HEIGHT + MIN_TABLE_HEIGHT <= area.height * 2 / 3
        {
            let (headline, view) = (CPU_USE.text(period), View::Overview);
            let cpu = Tile::Chart { title: "CPU use", headline, figure: &CPU_USE, view };
            tiles.extend([cpu, Tile::Processes(now)]);
        } else {
            area = line(frame, area, &activity::processes_line(now));
        }
    }
    let area = findings::draw(frame, area, period);

    let room = area.height.saturating_sub(MIN_TABLE_HEIGHT);
    let rows = rows_for(tiles.len()).min(room / MIN_TILE_HEIGHT);
    tiles.truncate(usize::from(rows) * columns);
    let height =
        (room.min(area.height * 3 / 5) / rows.max(1)).clamp(MIN_TILE_HEIGHT, MAX_TILE_HEIGHT);
    let [table, grid] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(rows * height)]).areas(area);
    locks::draw(frame, table, screen, period);

    let row_areas = Layout::vertical(vec![Constraint::Length(height); rows.into()]).split(grid);
    for (row, &area) in
        tiles.chunks(tiles.len().div_ceil(rows.max(1).into()).max(1)).zip(&*row_areas)
    {
        let areas = Layout::horizontal(vec![Constraint::Fill(1); row.len()]).split(area);
        row.iter().zip(&*areas).for_each(|(tile, &area)| draw_tile(frame, area, screen, tile));
    }
}
