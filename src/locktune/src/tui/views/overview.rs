// SPDX-License-Identifier: MIT
//! The Overview: the table of locks, above one figure for each component.

use locktune_core::format::{count, or_dash};
use locktune_core::sample::{Period, Source};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::{batches, findings, locks};
use crate::monitor::figures::{
    AVOIDED, COMBINED_SHARE, HANDOVER, HIT_RATE, MODELLED_HANDOVER, SHOOTDOWNS,
};
use crate::tui::action::{Action, View};
use crate::tui::chart;
use crate::tui::screen::Screen;
use crate::tui::table::{absent, framed};

/// Returns the headline of a component's tile, or the reason why it has none.
fn headline(view: View, period: &Period) -> Result<String, &str> {
    let why = |source| period.why_unavailable(source);
    Ok(match view {
        View::Batches => {
            let batch = period.delegation().ok_or(batches::NONE_DELEGATED)?.mean_batch();
            let batch = or_dash(batch, |size| format!("{size:.1}"));
            format!("{} combined, {batch} to a batch", COMBINED_SHARE.text(period))
        }
        View::Handovers => {
            period.handovers.as_ref().ok_or(why(Source::Handovers))?;
            format!("{} timed, {} modelled", HANDOVER.text(period), MODELLED_HANDOVER.text(period))
        }
        View::Bypass => {
            let chain = period.bypass.as_ref().ok_or(why(Source::Bypass))?.total.chain_length();
            let chain = or_dash(chain, count);
            format!("{} hits, chains of {chain}", HIT_RATE.text(period))
        }
        _ => {
            period.shootdowns.ok_or(why(Source::Shootdowns))?;
            let avoided =
                period.abis.as_ref().map(|_| format!(", {}/s avoided", AVOIDED.text(period)));
            format!("{}/s received{}", SHOOTDOWNS.text(period), avoided.unwrap_or_default())
        }
    })
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let area = findings::draw(frame, area, period);
    let tile_height = Constraint::Length((area.height / 4).clamp(3, 8));
    let [table, upper, lower] =
        Layout::vertical([Constraint::Fill(1), tile_height, tile_height]).areas(area);
    locks::draw(frame, table, screen, period);

    let tiles = [
        (View::Batches, "3 Combiner batches", &COMBINED_SHARE),
        (View::Handovers, "4 RON's handover cost", &HANDOVER),
        (View::Bypass, "5 Bypass cache (BTC)", &HIT_RATE),
        (View::Tlb, "6 TLB shootdowns", &SHOOTDOWNS),
    ];
    let areas =
        [upper, lower].map(|row| Layout::horizontal([Constraint::Fill(1); 2]).areas::<2>(row));
    for ((view, title, figure), &area) in tiles.into_iter().zip(areas.as_flattened()) {
        match headline(view, period) {
            Ok(headline) => {
                let inside = framed(frame, area, title);
                chart::recent(frame, inside, screen, figure, &headline);
            }
            Err(why) => absent(frame, area, title, why),
        }
        screen.click_areas.push((area, Action::Show(view)));
    }
}
