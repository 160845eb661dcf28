//! How fast the application finishes messages, and so how many it will be ready for by the time that a reply comes.

use std::time::Duration;

use crate::time::{Time, ms};

const WINDOW: Duration = ms(100);
/// Shorter than this, replies would be too small to be cheap.
const HORIZON_LEAST: Duration = ms(25);
const HORIZON_MOST: Duration = ms(500);
const LOOKAHEAD_MAX: u32 = 256;

#[derive(Default)]
pub(super) struct Pace {
    round_trip: Duration,
    /// When the present window began, and the count of acknowledged messages then.
    window: (Time, u64),
    per_second: f64,
    /// When that count was last seen to rise.
    pub progress_at: Time,
}

impl Pace {
    pub fn note_round_trip(&mut self, took: Duration) {
        self.round_trip = (self.round_trip * 7 + took.min(HORIZON_MOST)) / 8;
    }

    pub fn note_count(&mut self, acknowledged: u64, now: Time) {
        let (elapsed, count) = (now - self.window.0, acknowledged - self.window.1);
        if elapsed >= WINDOW {
            self.per_second = count as f64 / elapsed.as_secs_f64();
            self.window = (now, acknowledged);
            if count > 0 {
                self.progress_at = now;
            }
        }
    }

    /// How far ahead a request looks.
    pub fn horizon(&self) -> Duration {
        (self.round_trip * 2).clamp(HORIZON_LEAST, HORIZON_MOST)
    }

    /// The messages that will be finished within that time.
    pub fn lookahead(&self) -> u32 {
        ((self.per_second * self.horizon().as_secs_f64()) as u32).min(LOOKAHEAD_MAX)
    }
}

#[cfg(test)]
#[test]
fn nothing_is_asked_for_ahead_of_slow_or_stuck_handlers() {
    let mut pace = Pace::default();
    let mut lookahead_after = |time_ms, count| {
        pace.note_count(count, Time::ZERO + ms(time_ms));
        pace.lookahead()
    };
    assert_eq!(lookahead_after(1000, 20), 0);
    assert_eq!(lookahead_after(1100, 120), 25);
    assert_eq!(lookahead_after(1200, 120), 0);
}
