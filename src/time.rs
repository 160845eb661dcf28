//! The time that state machines are told.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A monotonic instant, in nanoseconds.
///
/// A clock starts at the Unix time of its creation and never steps, so [`Time::unix_ms`] is the wall
/// clock as long as nobody has set that since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(u64);

impl Time {
    /// Before any time that a clock gives: a deadline that is always due.
    pub const ZERO: Time = Time(0);
    /// A deadline that is never due.
    pub const NEVER: Time = Time(u64::MAX);

    pub fn from_unix(since_epoch: Duration) -> Time {
        Time::ZERO + since_epoch
    }

    pub fn unix_ms(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        let whole = span.as_secs().saturating_mul(1_000_000_000);
        Time(self.0.saturating_add(whole).saturating_add(span.subsec_nanos().into()))
    }
}

impl AddAssign<Duration> for Time {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

/// The time since `earlier`, or zero if that is still to come.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The earliest of the deadlines that a pass over some state comes across.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timer {
    pub now: Time,
    pub next: Time,
}

impl Timer {
    pub fn new(now: Time) -> Timer {
        Timer { now, next: Time::NEVER }
    }

    /// Whether `deadline` has come. If not, the pass is repeated by then.
    pub fn due(&mut self, deadline: Time) -> bool {
        if deadline > self.now {
            self.wake_at(deadline);
        }
        deadline <= self.now
    }

    pub fn wake_at(&mut self, deadline: Time) {
        self.next = self.next.min(deadline);
    }
}

/// The pause after `failures` in a row: `first`, doubling up to `longest`.
pub(crate) fn back_off(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(longest)
}
