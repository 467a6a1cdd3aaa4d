// SPDX-License-Identifier: MIT
//! Colours. Text keeps the terminal's own, so it suits light and dark alike, and nothing is told by
//! colour alone.

use locktune_core::format::SHADES;
use ratatui::style::{Color, Style};
use ratatui::text::Span;

/// A blue and an orange of middling brightness: they show on white and on black, and stay apart
/// under each kind of colour blindness.
const SERIES: [u8; 2] = [32, 166];
/// Dark blue to yellow, rising steadily in brightness.
const HEAT: [u8; 7] = [17, 24, 60, 102, 144, 185, 226];
const BLACK: u8 = 16;
const WHITE: u8 = 231;

#[derive(Clone, Copy, Debug)]
pub struct Theme {
    pub has_colour: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self { has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    /// The third series and later ones have the colour of text.
    pub fn series(self, index: usize) -> Style {
        let colour = SERIES.get(index).filter(|_| self.has_colour);
        colour.map_or(Style::new(), |&colour| Style::new().fg(Color::Indexed(colour)))
    }

    pub fn heat_levels(self) -> usize {
        if self.has_colour { HEAT.len() } else { SHADES.len() }
    }

    /// A cell of a heat map, two columns wide.
    pub fn heat(self, level: Option<usize>, is_on_ring: bool) -> Span<'static> {
        let mark = |plain| if is_on_ring { '●' } else { plain };
        match level {
            Some(level) if self.has_colour => {
                let ink = if level > HEAT.len() / 2 { BLACK } else { WHITE };
                let style = Style::new().bg(Color::Indexed(HEAT[level])).fg(Color::Indexed(ink));
                Span::styled(String::from_iter([mark(' '), ' ']), style)
            }
            _ => {
                let shade = level.map_or(' ', |level| SHADES[level]);
                String::from_iter([mark(shade), shade]).into()
            }
        }
    }
}
