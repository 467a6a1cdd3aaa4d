// SPDX-License-Identifier: MIT
//! The views, one to a file.

mod activity;
mod batches;
mod bypass;
mod compare;
mod detail;
mod findings;
mod groups;
mod handovers;
mod heat_map;
mod locks;
mod overview;
mod parties;
mod tlb;

use locktune_core::counters::causes::Causes;
use locktune_core::format::rate;
use locktune_core::sample::Period;
use ratatui::Frame;
use ratatui::layout::Rect;

use super::action::View;
use super::screen::Screen;

const NEEDS_PROFILE: &str = "Run locktune probe, and start top again.";

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let view = match screen.view {
        _ if screen.detail.is_some() => detail::draw,
        View::Overview => overview::draw,
        View::Locks => locks::draw,
        View::Batches => batches::draw,
        View::Handovers => handovers::draw,
        View::Bypass => bypass::draw,
        View::Tlb => tlb::draw,
        View::Compare => compare::draw,
    };
    view(frame, area, screen, period);
}

/// Lists the causes with their rates per second, the most frequent first.
fn listed(causes: &Causes, period: &Period) -> String {
    let each = |(cause, count)| format!("{cause} {}", rate(period.per_s(count)));
    causes.occurred().into_iter().map(each).collect::<Vec<_>>().join(", ")
}
