//! One measurement at one limit.

use std::time::Duration;

use super::Sample;
use crate::time::{Time, ms};

/// Fewer batches say too little about their own spread.
const LEAST_BATCHES: f64 = 8.0;
/// A shorter round would measure the scheduler.
const SHORTEST: Duration = ms(20);

/// What a round has shown so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The typical seconds of a batch that succeeded.
    pub latency: f64,
    /// The variance of the logarithm of one batch's latency.
    pub spread: f64,
    pub successes: f64,
    pub failures: f64,
    /// The length of the round, in latencies.
    pub length: f64,
    pub concurrency: f64,
    /// The part of the concurrency that went to successes.
    pub served: f64,
    /// Whether more than half of the limit was in use.
    pub busy: bool,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    /// Batches that started before the first time, or finish before the second, show the old limit.
    started_from: Time,
    finished_from: Time,
    settling: Duration,
    first: Option<Time>,
    batches: f64,
    all_seconds: f64,
    in_flight: f64,
    most_in_flight: u32,
    /// Batches, each weighted by the part of it that succeeded, as are the sums below: a failure may be
    /// instant or a time-out.
    successes: f64,
    seconds: f64,
    /// Averaging logarithms keeps a few very slow handlers from swamping the rest.
    logs: f64,
    log_squares: f64,
}

impl Round {
    pub fn after_step(now: Time, old_limit: u32, limit: u32, unloaded_latency: Duration) -> Round {
        if limit.abs_diff(old_limit) <= old_limit / 8 {
            return Round::default();
        }
        Round {
            started_from: if limit < old_limit { now } else { Time::ZERO },
            finished_from: now + unloaded_latency,
            settling: unloaded_latency,
            ..Round::default()
        }
    }

    pub fn add(&mut self, now: Time, sample: &Sample, failed: f64, limit: u32) {
        if sample.in_flight > limit && sample.started < self.started_from {
            self.finished_from = now + self.settling;
        }
        if now < self.finished_from || sample.started < self.started_from {
            return;
        }
        self.first.get_or_insert(now);
        let success = 1.0 - failed;
        let seconds = (now - sample.started).as_secs_f64().max(1e-6);
        self.batches += 1.0;
        self.all_seconds += seconds;
        self.in_flight += f64::from(sample.in_flight);
        self.most_in_flight = self.most_in_flight.max(sample.in_flight);
        self.successes += success;
        self.seconds += success * seconds;
        let log = seconds.ln();
        self.logs += success * log;
        self.log_squares += success * log * log;
    }

    pub fn reading(&self, now: Time, limit: u32) -> Option<Reading> {
        let elapsed = now - self.first?;
        let concurrency = f64::from(self.most_in_flight.clamp(1, limit));
        if elapsed < SHORTEST || self.successes < LEAST_BATCHES.max(concurrency / 2.0) {
            return None;
        }
        let mean = self.seconds / self.successes;
        let mean_log = self.logs / self.successes;
        Some(Reading {
            latency: mean_log.exp(),
            spread: (self.log_squares / self.successes - mean_log * mean_log).max(0.0),
            successes: self.successes,
            failures: self.batches - self.successes,
            length: elapsed.as_secs_f64() / mean,
            concurrency,
            served: concurrency * self.seconds / self.all_seconds,
            busy: self.in_flight / self.batches > f64::from(limit) / 2.0,
        })
    }
}
