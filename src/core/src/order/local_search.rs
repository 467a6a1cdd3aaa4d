// SPDX-License-Identifier: MIT
//! The built-in solver: chains of 2-opt moves in the manner of Lin and Kernighan, restarted from
//! small random changes. The effort is a count, not a time, so a matrix always gives one ring.

use super::costs::Costs;

/// The number of a CPU's nearest CPUs that a move may join it to.
const NEIGHBOURS: usize = 96;
/// The number of moves that are tried at the first depths of a chain. Deeper levels try one.
const BREADTH: [usize; 2] = [5, 3];
const MAX_DEPTH: usize = 8;
/// The number of restarts for each CPU. Each begins with a kick, a small random change to the tour.
const KICKS_PER_CPU: usize = 10;
/// The limit on chain extensions in the whole search, which amounts to a few tenths of a second.
const MAX_STEPS: usize = 400_000;
const MAX_KICKED_SEGMENT: usize = 50;

/// Returns a short tour, as indices into `costs`.
pub fn solve(costs: &Costs) -> Vec<usize> {
    let size = costs.size();
    if size <= 3 {
        return (0..size).collect();
    }
    let mut search = Search::new(costs);
    search.improve((0..size).collect());

    let mut random = fastrand::Rng::with_seed(0);
    let (mut best, mut best_cost) = (search.tour.clone(), costs.of_tour(&search.tour.stops));
    for _ in 0..KICKS_PER_CPU * size {
        if search.steps >= MAX_STEPS {
            break;
        }
        let disturbed = search.tour.swap_segments(&mut random);
        search.improve(disturbed);
        let cost = costs.of_tour(&search.tour.stops);
        if cost < best_cost {
            best.copy_from(&search.tour);
            best_cost = cost;
        } else {
            search.tour.copy_from(&best);
        }
    }
    best.stops
}

#[derive(Clone)]
struct Tour {
    stops: Vec<usize>,
    place_of: Vec<usize>,
}

impl Tour {
    fn nearest_neighbour(costs: &Costs) -> Self {
        let size = costs.size();
        let mut stops: Vec<_> = (0..size).collect();
        for place in 1..size {
            let nearest = (place..size).min_by_key(|&i| costs.between(stops[place - 1], stops[i]));
            stops.swap(place, nearest.unwrap_or(place));
        }
        let mut place_of = vec![0; size];
        stops.iter().enumerate().for_each(|(place, &stop)| place_of[stop] = place);
        Self { stops, place_of }
    }

    fn copy_from(&mut self, other: &Self) {
        self.stops.copy_from_slice(&other.stops);
        self.place_of.copy_from_slice(&other.place_of);
    }

    fn after(&self, place: usize) -> usize {
        if place + 1 == self.stops.len() { 0 } else { place + 1 }
    }

    fn before(&self, place: usize) -> usize {
        place.checked_sub(1).unwrap_or(self.stops.len() - 1)
    }

    fn next(&self, stop: usize) -> usize {
        self.stops[self.after(self.place_of[stop])]
    }

    fn previous(&self, stop: usize) -> usize {
        self.stops[self.before(self.place_of[stop])]
    }

    fn put(&mut self, place: usize, stop: usize) {
        self.stops[place] = stop;
        self.place_of[stop] = place;
    }

    /// Turns `a b .. c d` into `a c .. b d`, whichever way round the tour now runs.
    fn two_opt(&mut self, a: usize, b: usize, c: usize) {
        let size = self.stops.len();
        let (first, last) = if self.next(a) == b { (b, c) } else { (c, b) };
        let (mut i, mut j) = (self.place_of[first], self.place_of[last]);
        let mut length = (j + size - i) % size + 1;
        // Reversing the rest gives the same ring.
        if 2 * length > size {
            (i, j, length) = (self.after(j), self.before(i), size - length);
        }
        for _ in 0..length / 2 {
            let (left, right) = (self.stops[i], self.stops[j]);
            self.put(i, right);
            self.put(j, left);
            (i, j) = (self.after(i), self.before(j));
        }
    }

    /// Exchanges two adjacent segments at random, and returns the stops at the ends of the new
    /// edges.
    fn swap_segments(&mut self, random: &mut fastrand::Rng) -> Vec<usize> {
        let size = self.stops.len();
        let longest = MAX_KICKED_SEGMENT.min((size - 1) / 2) as u32;
        let [first, second] = [(); 2].map(|()| random.u32(1..=longest) as usize);
        let start = random.u32(0..size as u32) as usize;
        let mut moved: Vec<_> =
            (1..=first + second).map(|i| self.stops[(start + i) % size]).collect();
        moved.rotate_left(first);
        for (i, stop) in (1..).zip(moved) {
            self.put((start + i) % size, stop);
        }
        let joints = [0, 1, second, second + 1, first + second, first + second + 1];
        joints.map(|i| self.stops[(start + i) % size]).to_vec()
    }
}

struct Search<'a> {
    costs: &'a Costs,
    neighbours: Vec<Vec<usize>>,
    tour: Tour,
    /// The edges that the chain in progress has added, and may not take out again.
    added: Vec<(usize, usize)>,
    unsettled: Vec<usize>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn new(costs: &'a Costs) -> Self {
        let nearest = |from: usize| {
            let mut others: Vec<_> = (0..costs.size()).filter(|&to| to != from).collect();
            others.sort_by_key(|&to| costs.between(from, to));
            others[..others.len().min(NEIGHBOURS)].to_vec()
        };
        Self {
            costs,
            neighbours: (0..costs.size()).map(nearest).collect(),
            tour: Tour::nearest_neighbour(costs),
            added: Vec::new(),
            unsettled: Vec::new(),
            steps: 0,
        }
    }

    fn improve(&mut self, stops: Vec<usize>) {
        self.unsettled = stops;
        while let Some(anchor) = self.unsettled.pop() {
            for end in [self.tour.next(anchor), self.tour.previous(anchor)] {
                self.added.clear();
                if self.extend_chain(anchor, end, self.costs.between(anchor, end)) {
                    self.unsettled.push(anchor);
                    break;
                }
            }
        }
    }

    /// Looks for moves that close into a shorter tour, and returns whether it found any. The edge
    /// from `anchor` to `end` counts as removed, and `gain` is the chain's gain so far. The tour is
    /// left as it was if there are none.
    fn extend_chain(&mut self, anchor: usize, end: usize, gain: i64) -> bool {
        self.steps += 1;
        let depth = self.added.len();
        let breadth = BREADTH.get(depth).copied().unwrap_or(1);
        for (promise, target, new_end) in
            self.best_moves(anchor, end, gain).into_iter().take(breadth).flatten()
        {
            let closes = promise > self.costs.between(anchor, new_end);
            if !closes && depth + 1 == MAX_DEPTH {
                continue;
            }
            self.tour.two_opt(anchor, end, new_end);
            self.added.push((end, target));
            if closes || self.extend_chain(anchor, new_end, promise) {
                for stop in [end, target, new_end] {
                    if !self.unsettled.contains(&stop) {
                        self.unsettled.push(stop);
                    }
                }
                return true;
            }
            self.added.pop();
            self.tour.two_opt(anchor, new_end, end);
        }
        false
    }

    /// Returns the moves that keep the most gain, best first. Each is the gain after the move, the
    /// stop to join `end` to, and the new end.
    fn best_moves(
        &self,
        anchor: usize,
        end: usize,
        gain: i64,
    ) -> [Option<(i64, usize, usize)>; BREADTH[0]] {
        let forward = self.tour.next(anchor) == end;
        let mut best = [None; BREADTH[0]];
        for &target in &self.neighbours[end] {
            let left = gain - self.costs.between(end, target);
            if left <= 0 {
                break;
            }
            let new_end = if forward { self.tour.previous(target) } else { self.tour.next(target) };
            let candidate = Some((left + self.costs.between(target, new_end), target, new_end));
            let is_added = |&edge| edge == (target, new_end) || edge == (new_end, target);
            if candidate <= best[BREADTH[0] - 1]
                || target == anchor
                || new_end == end
                || self.added.iter().any(is_added)
            {
                continue;
            }
            best[BREADTH[0] - 1] = candidate;
            best.sort_unstable_by(|a, b| b.cmp(a));
        }
        best
    }
}
