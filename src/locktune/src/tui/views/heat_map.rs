// SPDX-License-Identifier: MIT
//! Draws the latency between CPUs, with a dot for each step of the ring from a row's CPU to a
//! column's.

use std::collections::HashSet;

use locktune_core::format::duration;
use locktune_core::sample::Period;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span, Text};

use super::NEEDS_PROFILE;
use crate::tui::screen::Screen;
use crate::tui::table::{absent, framed};

const LABEL_WIDTH: u16 = 4;
const LEGEND_ROWS: u16 = 2;

pub fn draw(frame: &mut Frame, area: Rect, screen: &Screen, period: &Period) {
    let Some(latency) = &screen.metadata.latency else {
        return absent(
            frame,
            area,
            "Core latency",
            &format!("No latency matrix was given. {NEEDS_PROFILE}"),
        );
    };
    let doubt = if latency.stable { "" } else { ", UNSTABLE" };
    let inside = framed(frame, area, &format!("Core latency ({}{doubt})", latency.origin));
    let side = (inside.height - LEGEND_ROWS).min((inside.width - LABEL_WIDTH) / 2);
    let map = latency.map.shrunk(side.into());
    let (theme, levels) = (screen.theme, screen.theme.heat_levels());
    let scale = map.scale(levels);
    let (ring, whose) = match &period.tuning.ring[..] {
        [] => (&latency.ring[..], "profile's ring"),
        ring => (ring, "ring"),
    };
    let steps: HashSet<_> = map.steps(ring).into_iter().collect();

    // A small machine's cells are drawn larger, with the dot in a corner.
    let zoom = (usize::from(side) / map.groups.len().max(1)).clamp(1, 4);
    let mut text = Text::default();
    for (row, (cpus, cells)) in map.groups.iter().zip(&map.cells_ns).enumerate() {
        for part in 0..zoom {
            let label = cpus.first().filter(|_| part == 0).map(ToString::to_string);
            let mut line = Line::from(format!("{:<4}", label.unwrap_or_default()));
            for (column, cell) in cells.iter().enumerate() {
                let has_dot = |across| (part, across) == (0, 0) && steps.contains(&(row, column));
                line.extend(
                    (0..zoom)
                        .map(|across| theme.heat(cell.map(|ns| scale.level(ns)), has_dot(across))),
                );
            }
            text.push_line(line);
        }
    }
    let [low, high] = [0, levels].map(|level| Span::from(duration(scale.start_of(level))));
    let swatches = (0..levels).map(|level| theme.heat(Some(level), false));
    text.push_line(Line::from_iter([low].into_iter().chain(swatches).chain([high])));
    let grouped = Some(map.cpus_per_cell())
        .filter(|&cpus| cpus > 1)
        .map(|cpus| format!("{cpus} CPUs a cell"));
    let keys = [(!steps.is_empty()).then(|| format!("● {whose}")), grouped];
    text.push_line(keys.into_iter().flatten().collect::<Vec<_>>().join("; "));
    frame.render_widget(text, inside);
}
