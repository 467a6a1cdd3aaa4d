// SPDX-License-Identifier: MIT
//! The history of the overall figures from the start until now, kept in constant memory.

use std::collections::VecDeque;

use locktune_core::sample::Period;

use super::figures::{OVERALL, Overall};

/// The most points that a time line keeps. When it is full, each pair of neighbours is merged.
const MAX_POINTS: usize = 1024;
const MAX_MARKS: usize = 256;

/// The overall figures of one period, or their means over several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub end_s: f64,
    /// Whether any of the point's periods has a mark.
    pub is_marked: bool,
    /// The sum and the number of values, for each of [`OVERALL`].
    figures: [(f64, u32); OVERALL.len()],
}

impl Point {
    pub fn of(period: &Period) -> Self {
        let known = |figure: &Overall| (figure.of)(period).map_or((0.0, 0), |value| (value, 1));
        Self {
            end_s: period.end_s,
            is_marked: !period.marks.is_empty(),
            figures: OVERALL.map(known),
        }
    }

    pub fn value(&self, figure: &Overall) -> Option<f64> {
        let (sum, count) =
            self.figures[OVERALL.iter().position(|known| known.name == figure.name)?];
        (count > 0).then(|| sum / f64::from(count))
    }

    fn joined(points: &[Self]) -> Self {
        let mut joined = Self::default();
        for point in points {
            (joined.end_s, joined.is_marked) = (point.end_s, joined.is_marked || point.is_marked);
            for (ours, (sum, count)) in joined.figures.iter_mut().zip(point.figures) {
                *ours = (ours.0 + sum, ours.1.saturating_add(count));
            }
        }
        joined
    }
}

/// The overall figures and the marks over time. Its resolution halves as it fills.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    points: Vec<Point>,
    /// The number of times that the points were merged. Each point covers `2^halvings` periods.
    halvings: u32,
    periods: usize,
    /// The latest marks, each with the end time of its period in seconds.
    pub marks: VecDeque<(f64, String)>,
}

impl Timeline {
    pub fn push(&mut self, period: &Period) {
        let point = Point::of(period);
        if self.periods == MAX_POINTS << self.halvings {
            self.points = self.points.chunks(2).map(Point::joined).collect();
            self.halvings += 1;
        }
        match self.points.get_mut(self.periods >> self.halvings) {
            Some(last) => *last = Point::joined(&[*last, point]),
            None => self.points.push(point),
        }
        self.periods += 1;
        self.marks.extend(period.marks.iter().map(|mark| (period.end_s, mark.clone())));
        self.marks.drain(..self.marks.len().saturating_sub(MAX_MARKS));
    }

    pub fn periods(&self) -> usize {
        self.periods
    }

    pub fn end_s(&self) -> f64 {
        self.points.last().map_or(0.0, |point| point.end_s)
    }

    /// Resamples the time line to exactly `count` points, or to none if it is empty.
    pub fn columns(&self, count: usize) -> Vec<Point> {
        let edge = |column: usize| column * self.points.len() / count;
        let column = |column| {
            let (start, end) = (edge(column), edge(column + 1));
            let mut point = Point::joined(self.points.get(start..end.max(start + 1))?);
            // A point that is stretched over several columns is marked in only one of them.
            point.is_marked &= end > start;
            Some(point)
        };
        (0..count).filter_map(column).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::figures::{HIT_RATE, SHOOTDOWNS};

    #[test]
    fn a_day_keeps_its_shape_and_its_mark_in_few_points() {
        let mut timeline = Timeline::default();
        for second in 0..86_400 {
            timeline.push(&Period {
                end_s: f64::from(second + 1),
                seconds: 1.0,
                shootdowns: Some(if second < 50_000 { 10 } else { 30 }),
                marks: Vec::from_iter((second == 50_000).then(|| "ABIS off".into())),
                ..Period::default()
            });
        }
        assert!(timeline.points.len() <= MAX_POINTS);
        let columns = timeline.columns(4);
        let values: Vec<_> = columns.iter().map(|point| point.value(&SHOOTDOWNS)).collect();
        assert_eq!([values[0], values[1], values[3]], [10.0, 10.0, 30.0].map(Some));
        assert_eq!(columns.iter().position(|point| point.is_marked), Some(2));
        assert_eq!((columns[3].end_s, columns[3].value(&HIT_RATE)), (86_400.0, None));
        assert_eq!(timeline.columns(5000).iter().filter(|point| point.is_marked).count(), 1);
    }
}
