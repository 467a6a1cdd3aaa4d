// SPDX-License-Identifier: MIT
//! The colours of `top`. Text keeps the terminal's own colour, so that it suits light and dark
//! themes, and no information is carried by colour alone.

use locktune_core::format::SHADES;
use ratatui::style::{Color, Style};
use ratatui::text::Span;

/// The colours of the first two series, a blue and an orange of middling brightness. They show on
/// white and on black, and stay distinct under each kind of colour blindness.
const SERIES: [u8; 2] = [32, 166];
/// The heat map's colours, from dark blue to yellow and rising steadily in brightness.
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

    /// Returns the style of a chart's series. The third and later ones have the colour of text.
    pub fn series(self, index: usize) -> Style {
        let colour = SERIES.get(index).filter(|_| self.has_colour);
        colour.map_or(Style::new(), |&colour| Style::new().fg(Color::Indexed(colour)))
    }

    pub fn heat_levels(self) -> usize {
        if self.has_colour { HEAT.len() } else { SHADES.len() }
    }

    /// Returns a cell of a heat map, two columns wide. It is blank if `level` is unknown, and has a
    /// dot if it is on the ring.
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
