// SPDX-License-Identifier: MIT
//! The page's pictures, as inline SVG. The style sheet has their colours.

use locktune_core::cpu::CpuId;
use locktune_core::format::{duration, printable};
use locktune_core::order::heat::HeatMap;
use maud::{Markup, html};

const HEAT_LEVELS: usize = 8;
const MAP_SIDE: f64 = 480.0;
const MARGIN: f64 = 56.0;
const PLOT_WIDTH: f64 = 640.0;
const MAX_AXIS_LABELS: usize = 8;

/// Returns one SVG path for each heat level, which covers all the cells of that level. This keeps a
/// large machine's map small.
fn cells_by_level(map: &HeatMap) -> [String; HEAT_LEVELS] {
    let (scale, mut paths) = (map.scale(HEAT_LEVELS), [const { String::new() }; HEAT_LEVELS]);
    for (row, cells) in map.cells_ns.iter().enumerate() {
        let levels: Vec<_> = cells.iter().map(|cell| cell.map(|ns| scale.level(ns))).collect();
        let mut column = 0;
        for run in levels.chunk_by(PartialEq::eq) {
            if let Some(level) = run[0] {
                paths[level] += &format!("M{column} {row}h{0}v1h-{0}z", run.len());
            }
            column += run.len();
        }
    }
    paths
}

/// Draws the latency heat map, with a dot for each step of `ring`.
pub fn heat_map(map: &HeatMap, ring: &[CpuId]) -> Markup {
    let cell = MAP_SIDE / map.groups.len().max(1) as f64;
    let centre = |index: usize| format!("{:.1}", (index as f64 + 0.5) * cell);
    let labels =
        map.groups.iter().enumerate().step_by(map.groups.len().div_ceil(MAX_AXIS_LABELS).max(1));
    let steps: std::collections::BTreeSet<_> = map.steps(ring).into_iter().collect();
    let scale = map.scale(HEAT_LEVELS);
    html! {
        svg.map viewBox=(format!("-40 -22 {0} {1}", MAP_SIDE + 44.0, MAP_SIDE + 26.0)) role="img" {
            title { "Latency between CPUs" }
            g transform=(format!("scale({cell})")) shape-rendering="crispEdges" {
                @for (level, path) in cells_by_level(map).iter().enumerate() {
                    path class=(format!("heat{level}")) d=(path) {}
                }
            }
            @for (row, column) in steps {
                circle.step cx=(centre(column)) cy=(centre(row)) r=(format!("{:.1}", (cell / 3.0).clamp(2.2, 9.0))) {}
            }
            @for (index, cpus) in labels { @if let Some(cpu) = cpus.first() {
                text x="-6" y=(centre(index)) dy="4" text-anchor="end" { (cpu) }
                text x=(centre(index)) y="-7" text-anchor="middle" { (cpu) }
            } }
        }
        p.legend { "From " @for level in 0..HEAT_LEVELS {
            span { i class=(format!("heat{level}")) {} (duration(scale.start_of(level))) } " "
        } }
    }
}

/// A curve's points, as x and y. A point without a y leaves a gap in the curve.
pub type Curve = Vec<(f64, Option<f64>)>;

/// A line chart whose y axis starts at zero.
pub struct Plot<'a> {
    pub title: &'a str,
    pub series: Vec<(&'a str, Curve)>,
    /// The positions and labels on the x axis. The first and the last are its ends.
    pub ticks: Vec<(f64, String)>,
    /// The positions of vertical marker lines, with their tooltips.
    pub marks: Vec<(f64, &'a str)>,
    /// The function that formats a label of the y axis.
    pub show: fn(f64) -> String,
    pub height: f64,
}

impl Plot<'_> {
    pub fn draw(&self) -> Markup {
        let [start, end] =
            [self.ticks.first(), self.ticks.last()].map(|tick| tick.map_or(0.0, |at| at.0));
        let values = self.series.iter().flat_map(|(_, points)| points).filter_map(|point| point.1);
        let top = Some(values.fold(0.0, f64::max)).filter(|&top| top > 0.0).unwrap_or(1.0);
        let x = |at: f64| format!("{:.1}", (at - start) / (end - start).max(1e-9) * PLOT_WIDTH);
        let y = |value: f64| format!("{:.1}", (1.0 - value / top) * self.height);
        let path = |points: &[(f64, Option<f64>)]| -> String {
            let run = |run: &[(f64, Option<f64>)]| {
                let known =
                    run.iter().filter_map(|&(at, value)| Some(format!("{} {}", x(at), y(value?))));
                // A segment of zero length makes a lone point visible.
                format!("M{}h0", known.collect::<Vec<_>>().join(" "))
            };
            points.split(|point| point.1.is_none()).filter(|run| !run.is_empty()).map(run).collect()
        };
        let view = format!("-{MARGIN} -16 {} {}", PLOT_WIDTH + MARGIN + 24.0, self.height + 38.0);
        html! { figure {
            figcaption {
                (self.title)
                @if self.series.len() > 1 { @for (index, (name, _)) in self.series.iter().enumerate() {
                    " " svg.key viewBox="0 0 28 8" { path class=(format!("curve curve{index}")) d="M1 4h26" {} } (name)
                } }
            }
            svg viewBox=(view) role="img" {
                title { (self.title) }
                @for value in [0.0, top / 2.0, top] {
                    path.grid d=(format!("M0 {}h{PLOT_WIDTH}", y(value))) {}
                    text x="-6" y=(y(value)) dy="4" text-anchor="end" { ((self.show)(value)) }
                }
                @for (at, label) in &self.ticks {
                    text x=(x(*at)) y=(self.height + 17.0) text-anchor="middle" { (label) }
                }
                @for (at, what) in &self.marks {
                    path.mark d=(format!("M{} -8v{}", x(*at), self.height + 8.0)) { title { (printable(what)) } }
                }
                @for (index, (_, points)) in self.series.iter().enumerate() {
                    path class=(format!("curve curve{index}")) d=(path(points)) {}
                }
            }
        } }
    }
}
