//! The rates and the bound on messages in flight, of the consumer or of one topic.

use std::time::Duration;

use super::flights::FLIGHTS_MAX;
use crate::config::Options;
use crate::consumer::limit::{Limit, Throttle};
use crate::flow::rate::RateLimiter;
use crate::time::Time;

pub(super) struct Gate {
    messages: RateLimiter,
    bytes: RateLimiter,
    limits: GateLimits,
    has_opened: bool,
}

/// Each with the name that it is reported under.
#[derive(Clone, Copy)]
pub(super) struct GateLimits {
    /// 0 is no limit.
    pub in_flight: (u32, Limit),
    pub messages: (Option<f64>, Limit),
    pub bytes: (Option<f64>, Limit),
}

impl Default for Gate {
    fn default() -> Gate {
        let limits = GateLimits {
            in_flight: (FLIGHTS_MAX, Limit::InFlight),
            messages: (None, Limit::RateMessages),
            bytes: (None, Limit::RateBytes),
        };
        Gate { messages: RateLimiter::default(), bytes: RateLimiter::default(), limits, has_opened: false }
    }
}

impl Gate {
    /// The warm-up begins the first time that it `has_queues`.
    pub fn configure(&mut self, mut limits: GateLimits, has_queues: bool, options: &Options, now: Time) {
        self.messages.set(now, limits.messages.0, options.rate_burst_messages.into());
        self.bytes.set(now, limits.bytes.0, options.rate_burst_bytes as u64);
        if !(1..FLIGHTS_MAX).contains(&limits.in_flight.0) {
            limits.in_flight.0 = FLIGHTS_MAX;
        }
        self.limits = limits;
        if has_queues && !std::mem::replace(&mut self.has_opened, true) {
            self.warm_up(options, now);
        }
    }

    pub fn warm_up(&mut self, options: &Options, now: Time) {
        if !options.warm_up_ms.is_zero() {
            self.messages.warm_up(now, options.warm_up_ms);
            self.bytes.warm_up(now, options.warm_up_ms);
        }
    }

    /// Of messages and of bytes.
    pub fn rates(&self, now: Time) -> (Option<f64>, Option<f64>) {
        (self.messages.rate(now), self.bytes.rate(now))
    }

    #[inline]
    pub fn check(&self, in_flight: u32, now: Time) -> Result<(), Throttle> {
        let (messages, bytes) = (self.messages.ready_at(), self.bytes.ready_at());
        if in_flight >= self.limits.in_flight.0 {
            Err(Throttle::indefinite(self.limits.in_flight.1))
        } else if messages.max(bytes) > now {
            let limit = if messages >= bytes { self.limits.messages.1 } else { self.limits.bytes.1 };
            Err(Throttle { limit, until: messages.max(bytes) })
        } else {
            Ok(())
        }
    }

    /// How many more messages may be in flight.
    pub fn room(&self, in_flight: u32) -> u32 {
        self.limits.in_flight.0.saturating_sub(in_flight)
    }

    /// How many messages of a size the rates will let through from now to the `horizon`.
    pub fn allowance(&self, now: Time, horizon: Duration, message_bytes: usize) -> u32 {
        self.messages.allowance(now, horizon, 1).min(self.bytes.allowance(now, horizon, message_bytes))
    }

    #[inline]
    pub fn pass(&mut self, bytes: u32, now: Time) {
        self.messages.take(now, 1);
        self.bytes.take(now, bytes.into());
    }

    pub fn refund(&mut self, bytes: u32, now: Time) {
        self.messages.give_back(now, 1);
        self.bytes.give_back(now, bytes.into());
    }
}

#[cfg(test)]
#[test]
fn a_refunded_message_does_not_count_against_the_rate() {
    let (mut gate, now) = (Gate::default(), Time::from_unix(crate::time::ms(1000)));
    gate.configure(
        GateLimits { messages: (Some(1.0), Limit::RateMessages), ..gate.limits },
        true,
        &Options::default(),
        now,
    );
    while gate.check(0, now).is_ok() {
        gate.pass(10, now);
    }
    gate.refund(10, now);
    assert_eq!(gate.check(0, now), Ok(()));
}
