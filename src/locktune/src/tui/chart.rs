// SPDX-License-Identifier: MIT
//! Draws bar charts and curves. Each has its scale beside it, and a gap where a figure is unknown.

use locktune_core::format::{count, percent};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Chart, Dataset, GraphType, Sparkline};

use super::screen::Screen;
use super::table::Table;
use super::theme::Theme;
use crate::monitor::figures::Overall;
use crate::monitor::timeline::Point;

/// The character of each curve, which tells the curves apart without colour.
const MARKERS: [char; 3] = ['•', '+', 'x'];
const EIGHTHS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn peak<'a>(points: impl IntoIterator<Item = &'a Point>, figure: &Overall) -> Option<f64> {
    points.into_iter().filter_map(|point| point.value(figure)).reduce(f64::max)
}

/// Draws a bar for each point, scaled so that the highest fills the area.
pub fn bars(frame: &mut Frame, area: Rect, points: &[Point], figure: &Overall, theme: Theme) {
    let (steps, peak) = (f64::from(area.height) * 8.0, peak(points, figure).unwrap_or(0.0));
    let height = |point: &Point| {
        point.value(figure).map(|value| (value / peak * steps).ceil().min(steps) as u64)
    };
    let bars = Sparkline::default().data(points.iter().map(height)).max(steps as u64);
    frame.render_widget(bars.style(theme.series(0)), area);
}

pub fn latest(screen: &Screen, count: u16) -> Vec<Point> {
    screen.recent.iter().skip(screen.recent.len().saturating_sub(count.into())).copied().collect()
}

/// Draws `headline`, and below it a bar chart of the figure's latest values.
pub fn recent(frame: &mut Frame, area: Rect, screen: &Screen, figure: &Overall, headline: &str) {
    let [top, rest] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    let points = latest(screen, rest.width);
    frame.render_widget(super::table::fitted(headline, top.width), top);
    if let Some(peak) = peak(&points, figure).filter(|_| !rest.is_empty()) {
        let scale = Line::from(format!(" peak {}", (figure.show)(peak)));
        if Line::from(headline).width() + scale.width() < top.width.into() {
            frame.render_widget(scale.right_aligned(), top);
        }
    }
    bars(frame, rest, &points, figure, screen.theme);
}

/// Returns a bar chart with one character for each count, or `None` if all are zero. A count above
/// zero always shows, however large the others are.
pub fn inline(counts: &[u64]) -> Option<String> {
    let most = *counts.iter().max().filter(|&&most| most > 0)? as f64;
    Some(counts.iter().map(|&n| EIGHTHS[(n as f64 / most * 8.0).ceil() as usize]).collect())
}

/// Draws a row for each label, with its count, its share and a bar.
pub fn histogram(
    frame: &mut Frame,
    area: Rect,
    heading: &str,
    rows: &[(String, u64)],
    theme: Theme,
) {
    let [left, right] =
        Layout::horizontal([Constraint::Length(20), Constraint::Fill(1)]).spacing(1).areas(area);
    let total: f64 = rows.iter().map(|row| row.1 as f64).sum();
    let most = rows.iter().map(|row| row.1).max().unwrap_or(0) as f64;
    let cells =
        |(label, n): &(String, u64)| [label.clone(), count(*n as f64), percent(*n as f64 / total)];
    Table::of(left, &[(&format!(">{heading}"), 8), (">COUNT", 5), (">SHARE", 5)])
        .draw(frame, rows.iter().map(cells));
    for (line, (_, n)) in right.rows().skip(1).zip(rows) {
        let length = (*n as f64 / most * f64::from(line.width)).ceil() as usize;
        frame.render_widget(Span::styled("▇".repeat(length), theme.series(0)), line);
    }
}

/// A chart of up to three named curves, whose y axis starts at zero.
pub struct Curves<'a> {
    pub series: &'a [(&'a str, Vec<(f64, f64)>)],
    /// The ends of the x axis, with their labels.
    pub ends: [(f64, String); 2],
    pub show: fn(f64) -> String,
}

impl Curves<'_> {
    pub fn draw(self, frame: &mut Frame, area: Rect, theme: Theme) {
        let [legend, rest] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        let drawn =
            || self.series.iter().zip(MARKERS).enumerate().filter(|(_, (of, _))| !of.1.is_empty());
        let keys = drawn().flat_map(|(index, ((name, _), marker))| {
            [Span::styled(marker.to_string(), theme.series(index)), format!(" {name}  ").into()]
        });
        frame.render_widget(Line::from_iter(keys), legend);

        // The order is reversed, so that the first series is drawn on top.
        let datasets = drawn().rev().map(|(index, ((_, points), marker))| {
            let dataset = Dataset::default().data(points).marker(Marker::Custom(marker));
            dataset.graph_type(GraphType::Scatter).style(theme.series(index))
        });
        let top =
            self.series.iter().flat_map(|(_, points)| points).map(|at| at.1).fold(0.0, f64::max);
        let [(start, first), (end, last)] = self.ends.clone();
        let chart = Chart::new(datasets.collect())
            .x_axis(Axis::default().bounds([start, end]).labels([first, last]))
            .y_axis(Axis::default().bounds([0.0, top]).labels(["0".into(), (self.show)(top)]));
        frame.render_widget(chart, rest);
    }
}
