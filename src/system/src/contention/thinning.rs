// SPDX-License-Identifier: MIT
//! Keeps the number of waits that the probe reports near a limit.
//!
//! The probe reports every wait of 2^shift ns or more. Shorter ones it picks at random, each with a
//! weight that makes up for those that it skips.

use std::time::Duration;

/// Below this shift nothing would be saved, since few sleeps are shorter.
const LEAST_SHIFT: u32 = 12;
const GREATEST_SHIFT: u32 = 40;
/// The time over which the rate is judged, unless the limit for that time is reached sooner.
const WINDOW: Duration = Duration::from_millis(250);

pub struct Thinning {
    limit_per_s: f64,
    pub shift: u32,
    records: u32,
    elapsed: Duration,
}

impl Thinning {
    pub fn new(limit_per_s: f64) -> Self {
        Self { limit_per_s, shift: 0, records: 0, elapsed: Duration::ZERO }
    }

    pub fn count(&mut self) {
        self.records += 1;
    }

    /// Notes that time has passed, and adjusts the shift if it is due.
    pub fn advance(&mut self, by: Duration) {
        self.elapsed += by;
        let allowed = |time: Duration| self.limit_per_s * time.as_secs_f64();
        let records = f64::from(self.records);
        if records > allowed(WINDOW) {
            let excess = (records / allowed(self.elapsed)).clamp(1.0, 64.0);
            self.shift = (self.shift + 1 + excess.log2() as u32).clamp(LEAST_SHIFT, GREATEST_SHIFT);
        } else if self.elapsed < WINDOW {
            return;
        } else if records < allowed(self.elapsed) / 4.0 {
            self.shift = if self.shift > LEAST_SHIFT { self.shift - 1 } else { 0 };
        }
        (self.records, self.elapsed) = (0, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_within_a_second_and_a_trickle_is_not_at_all() {
        let mut thinning = Thinning::new(8000.0);
        // Returns the rate of records at the end of a time in which waits of 50 µs come at this rate.
        let mut run = |waits_per_s: f64, polls: u32| {
            let reported = |shift: u32| waits_per_s * (50_000.0 / f64::from(shift).exp2()).min(1.0);
            for _ in 0..polls {
                thinning.records += (reported(thinning.shift) / 50.0) as u32;
                thinning.advance(Duration::from_millis(20));
            }
            (reported(thinning.shift), thinning.shift)
        };
        assert!((250.0..=8000.0).contains(&run(2e6, 50).0));
        assert!((2000.0..=8000.0).contains(&run(2e6, 200).0));
        assert_eq!(run(1000.0, 500), (1000.0, 0));
    }
}
