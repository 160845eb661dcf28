//! A limit on messages or bytes per second: a token bucket that may go into debt.

use std::time::Duration;

use crate::time::Time;

/// The automatic burst, in seconds of the rate. It lets a late caller catch up, and is 0.5% of ten seconds.
const AUTOMATIC_BURST: f64 = 0.05;
/// The least burst, in seconds of the rate. Timers are no finer, so with less the rate could not be reached.
const LEAST_BURST: f64 = 0.005;
/// The part of the rate at which a warm-up starts.
const COLD: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimiter {
    per_second: Option<f64>,
    burst: u64,
    /// What could be taken at `updated` without debt. Something may go whenever this is not negative.
    balance: f64,
    /// The last rate above zero, at which any debt was run up.
    debt_rate: f64,
    updated: Time,
    ready: Time,
    ramp: Ramp,
}

impl RateLimiter {
    /// Changes the limit from `now` on. `None` is unlimited, and a `burst` of 0 is automatic.
    pub fn set(&mut self, now: Time, per_second: Option<f64>, burst: u64) {
        let per_second = per_second.filter(|&rate| rate != f64::INFINITY).map(|rate| rate.max(0.0));
        if (per_second, burst) == (self.per_second, self.burst) {
            return;
        }
        self.accrue(now);
        match per_second {
            None => self.balance = 0.0,
            Some(rate) if rate > 0.0 => {
                // A debt that was a moment's worth must not become a long silence at a lower rate.
                if self.balance < 0.0 && rate < self.debt_rate {
                    self.balance *= rate / self.debt_rate;
                }
                self.debt_rate = rate;
            }
            Some(_) => {}
        }
        self.per_second = per_second;
        self.burst = burst;
        self.schedule();
    }

    /// Drops to a tenth of the rate, whatever that is or becomes, and climbs back evenly `over` a time.
    pub fn warm_up(&mut self, now: Time, over: Duration) {
        self.accrue(now);
        self.ramp = Ramp { end: now + over, seconds: over.as_secs_f64() };
        self.schedule();
    }

    /// When something may next go: no later than `now` if it may go at once, and never at a rate of zero.
    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready
    }

    /// How many things of a `size` could go from now to the `horizon`.
    pub fn allowance(&self, now: Time, horizon: Duration, size: usize) -> u32 {
        let Some(rate) = self.rate(now) else { return u32::MAX };
        let mut present = self.clone();
        present.accrue(now);
        let balance = present.balance + rate * horizon.as_secs_f64();
        // The last of them goes on credit.
        if balance < 0.0 || rate <= 0.0 { 0 } else { (balance / size.max(1) as f64 + 1.0) as u32 }
    }

    /// Counts `amount` as gone. What exceeds the balance is paid for by waiting afterwards.
    #[inline]
    pub fn take(&mut self, now: Time, amount: u64) {
        if self.per_second.is_some() {
            self.accrue(now);
            self.balance -= amount as f64;
            self.schedule();
        }
    }

    /// Undoes a [`RateLimiter::take`].
    pub fn give_back(&mut self, now: Time, amount: u64) {
        if self.per_second.is_some() {
            self.balance += amount as f64;
            self.take(now, 0);
        }
    }

    /// The rate in force, which is lower during a warm-up.
    pub fn rate(&self, now: Time) -> Option<f64> {
        self.per_second.map(|rate| rate * self.ramp.level(now))
    }

    fn accrue(&mut self, now: Time) {
        let now = now.max(self.updated);
        if let Some(rate) = self.per_second {
            // One less than the burst, because the last of a burst goes on credit.
            let most_saved = match self.burst {
                0 => rate * AUTOMATIC_BURST,
                burst => ((burst - 1) as f64).max(rate * LEAST_BURST),
            };
            let earned = rate * self.ramp.full_seconds(self.updated, now);
            self.balance = (self.balance + earned).min(most_saved * self.ramp.level(now));
        }
        self.updated = now;
    }

    fn schedule(&mut self) {
        self.ready = match self.per_second {
            Some(rate) if rate <= 0.0 => Time::NEVER,
            Some(rate) if self.balance < 0.0 => {
                let seconds = self.ramp.seconds_to_earn(self.updated, -self.balance / rate);
                self.updated + Duration::from_nanos((seconds * 1e9).ceil() as u64)
            }
            _ => Time::ZERO,
        };
    }
}

/// The part of the rate in force: a straight line from [`COLD`] that reaches 1 at `end`.
#[derive(Clone, Copy, Debug, Default)]
struct Ramp {
    end: Time,
    seconds: f64,
}

impl Ramp {
    fn level(self, at: Time) -> f64 {
        if at >= self.end {
            return 1.0;
        }
        1.0 - (1.0 - COLD) * ((self.end - at).as_secs_f64() / self.seconds).min(1.0)
    }

    /// What the time between `from` and `to` is worth, in seconds at the full rate.
    fn full_seconds(self, from: Time, to: Time) -> f64 {
        if from >= self.end {
            return (to - from).as_secs_f64();
        }
        let climbing = (to.min(self.end) - from).as_secs_f64();
        climbing * (self.level(from) + self.level(to)) / 2.0 + (to - self.end).as_secs_f64()
    }

    /// The inverse of [`Ramp::full_seconds`].
    fn seconds_to_earn(self, from: Time, full_seconds: f64) -> f64 {
        let rest_of_climb = self.full_seconds(from, self.end);
        if full_seconds >= rest_of_climb {
            return (self.end - from).as_secs_f64() + full_seconds - rest_of_climb;
        }
        let (level, slope) = (self.level(from), (1.0 - COLD) / self.seconds);
        2.0 * full_seconds / (level + (level * level + 2.0 * slope * full_seconds).sqrt())
    }
}

#[cfg(test)]
mod tests;
