//! Saves wake-ups, which cost more than the messages themselves while a backlog meets a quick handler.

use std::time::Duration;

use super::Core;
use crate::time::{Time, ms};

/// A batch that takes less than this is not worth a second thread, which would only contend for the lock.
const QUICK_BATCH: Duration = Duration::from_nanos(3000 * SLOWNESS);
const QUICK_MESSAGE: Duration = Duration::from_nanos(700 * SLOWNESS);
/// So that tests, which run unoptimised, meet quick handlers too.
const SLOWNESS: u64 = if cfg!(debug_assertions) { 20 } else { 1 };
/// A quick handler that has not come back for this long has stopped being one.
const STALE_AFTER: Duration = ms(1);
const SCORE_MAX: u8 = 16;
/// With this many replies on their way, the I/O thread lets a few gather before it reads.
const GATHERING_PULLS: u32 = 24;
const GATHERING_LEAST: Duration = Duration::from_micros(400);
const GATHERING_MOST: Duration = ms(4);
/// The part of a round trip that gathering may take. A broker that others share answers less often.
const GATHERING_SHARE: u32 = 4;

#[derive(Default)]
pub(super) struct Haste {
    score: u8,
    /// The batch that started last and when, while it runs. An earlier one may be a slow exception.
    latest: Option<(usize, Time)>,
    /// Of the last pull that was not held.
    pub round_trip: Duration,
}

impl Haste {
    #[inline]
    pub fn start(&mut self, batch: usize, now: Time) {
        self.latest = Some((batch, now));
    }

    #[inline]
    pub fn finish(&mut self, batch: usize, took: Duration, messages: u32) {
        self.latest.take_if(|latest| latest.0 == batch);
        let is_quick = took < QUICK_BATCH + QUICK_MESSAGE * messages;
        self.score =
            if is_quick { SCORE_MAX.min(self.score + 1) } else { self.score.saturating_sub(SCORE_MAX / 4) };
    }

    /// Until when a quick callback is expected back.
    #[inline]
    fn expected_by(&mut self, now: Time) -> Option<Time> {
        let stale_at = self.latest.filter(|_| self.is_quick())?.1 + STALE_AFTER;
        if now >= stale_at {
            self.score = 0;
        }
        (now < stale_at).then_some(stale_at)
    }

    fn is_quick(&self) -> bool {
        self.score > SCORE_MAX / 2
    }
}

impl Core {
    /// Whether the callback that is running will be back for the waiting messages sooner than another thread could start.
    #[inline]
    pub fn is_about_to_return(&mut self, now: Time) -> bool {
        let Some(stale_at) = self.dispatcher.haste.expected_by(now) else { return false };
        self.deliver_again_at(stale_at);
        true
    }

    /// Sets the timer that `is_about_to_return` needs while the I/O thread is awake anyway.
    pub(super) fn watch_quick_handlers(&mut self, now: Time) {
        if self.dispatcher.haste.is_quick() && !self.is_about_to_return(now) {
            self.deliver_again_at(now + STALE_AFTER);
        }
    }

    pub fn gathering_time(&self) -> Duration {
        let pulls: u32 = self.membership.sessions.values().map(|session| session.fetches.pulls).sum();
        let time =
            (self.dispatcher.haste.round_trip / GATHERING_SHARE).clamp(GATHERING_LEAST, GATHERING_MOST);
        if pulls >= GATHERING_PULLS { time } else { Duration::ZERO }
    }
}

#[cfg(test)]
#[test]
fn quick_batches_do_not_wait_for_a_slow_one_beside_them() {
    let (mut haste, now) = (Haste::default(), Time::ZERO);
    haste.start(0, now);
    for _ in 0..SCORE_MAX {
        haste.start(1, now);
        haste.finish(1, Duration::ZERO, 1);
        assert_eq!(haste.expected_by(now), None);
    }
    haste.start(1, now);
    assert_eq!(haste.expected_by(now), Some(now + STALE_AFTER));
    assert_eq!(haste.expected_by(now + STALE_AFTER), None);
}
