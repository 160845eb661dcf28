//! One measurement at one limit, which lasts until it stands out from the noise.

use std::time::Duration;

use super::Sample;
use crate::time::{Time, ms};

/// Fewer batches say too little about their own spread.
const LEAST_BATCHES: f64 = 8.0;
/// A shorter round would measure the scheduler.
const SHORTEST: Duration = ms(20);
/// A round of this many latencies ends however noisy it is.
const MOST_LATENCIES: u32 = 40;
/// Failures raise the cost by this power of the success rate, so that overload settles at few of them.
const FAILURE_POWER: i32 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The typical latency in seconds, raised by failures. Steady failures raise the unloaded cost alike.
    pub cost: f64,
    /// The standard error of the cost, as a part of it.
    pub error: f64,
    pub latency: Duration,
    pub concurrency: f64,
    /// Whether at least half of the limit was in use.
    pub busy: bool,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    /// Batches that finish earlier are left out.
    from: Time,
    first: Option<Time>,
    batches: f64,
    in_flight: f64,
    most_in_flight: u32,
    /// Batches, each weighted by the part of it that succeeded, as are the sums below: a failure may be
    /// instant or a time-out.
    successes: f64,
    success_squares: f64,
    seconds: f64,
    /// Averaging square roots keeps a few very slow handlers from swamping the rest.
    roots: f64,
}

impl Round {
    pub fn starting(from: Time) -> Round {
        Round { from, ..Round::default() }
    }

    pub fn add(&mut self, now: Time, sample: &Sample, failed: f64) {
        if now < self.from {
            return;
        }
        self.first.get_or_insert(now);
        let success = 1.0 - failed;
        let seconds = (now - sample.started).as_secs_f64().max(1e-6);
        self.batches += 1.0;
        self.in_flight += f64::from(sample.in_flight);
        self.most_in_flight = self.most_in_flight.max(sample.in_flight);
        self.successes += success;
        self.success_squares += success * success;
        self.seconds += success * seconds;
        self.roots += success * seconds.sqrt();
    }

    /// The result, once its relative error is within `precision` or it has taken too long.
    pub fn reading(&self, now: Time, limit: u32, precision: f64) -> Option<Reading> {
        let elapsed = now - self.first?;
        let concurrency = f64::from(self.most_in_flight.clamp(1, limit));
        if elapsed < SHORTEST || self.successes < LEAST_BATCHES.max(concurrency) {
            return None;
        }
        let mean = self.seconds / self.successes;
        let typical = (self.roots / self.successes).powi(2);
        let success = self.successes / self.batches;

        // Raising to a power multiplies a relative error by that power.
        let latency_variance = 4.0 * (mean / typical - 1.0) / self.successes;
        let success_spread = self.success_squares / self.batches / (success * success) - 1.0;
        let success_variance = f64::from(FAILURE_POWER.pow(2)) * success_spread / self.batches;
        let error = (latency_variance + success_variance).max(0.0).sqrt();

        let latency = Duration::from_secs_f64(mean);
        (error <= precision || elapsed >= latency.saturating_mul(MOST_LATENCIES)).then(|| Reading {
            cost: typical / success.powi(FAILURE_POWER),
            error,
            latency,
            concurrency,
            busy: self.in_flight / self.batches > f64::from(limit) / 2.0,
        })
    }
}
