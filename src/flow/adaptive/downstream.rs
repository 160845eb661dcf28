//! A simulated downstream on a virtual clock, fed from a backlog by an [`AdaptiveLimit`].

use std::time::Duration;

use super::{AdaptiveLimit, Sample};
use crate::time::Time;

/// What the downstream does with more calls than its capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Excess {
    Queues,
    /// All calls share it, and a fifth of its speed is wasted at twice the capacity.
    Thrashes,
    Fails,
}

/// How the work of a call varies around its mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    /// Evenly, by up to this part either way.
    Even(f64),
    Exponential,
    /// One call in twenty takes twenty times as long as the rest.
    RareSlow,
}

/// What one stretch of time gave.
#[derive(Debug, Default)]
pub struct Outcome {
    pub succeeded: u32,
    pub failed: u32,
    /// The mean over successes, in seconds.
    pub latency: f64,
}

struct Call {
    started: Time,
    work_left: f64,
    fails: bool,
}

pub struct Downstream {
    pub limit: AdaptiveLimit,
    pub capacity: usize,
    /// The mean seconds of a call without load.
    pub work: f64,
    pub failure_rate: f64,
    /// The most calls that the backlog can supply at once.
    pub demand: usize,
    excess: Excess,
    noise: Noise,
    rng: fastrand::Rng,
    now: Time,
    calls: Vec<Call>,
}

impl Downstream {
    pub fn new(seed: u64, excess: Excess, noise: Noise, capacity: usize, work: f64) -> Downstream {
        Downstream {
            limit: AdaptiveLimit::new(1, 256),
            capacity,
            work,
            failure_rate: 0.0,
            demand: usize::MAX,
            excess,
            noise,
            rng: fastrand::Rng::with_seed(seed),
            now: Time::from_unix(Duration::from_secs(1_800_000_000)),
            calls: Vec::new(),
        }
    }

    /// The successes a second that no limit can beat, and that a fixed one equal to the capacity reaches.
    pub fn best_rate(&self) -> f64 {
        self.capacity as f64 / self.work * (1.0 - self.failure_rate)
    }

    pub fn run(&mut self, seconds: f64) -> Outcome {
        let end = self.now + Duration::from_secs_f64(seconds);
        let mut outcome = Outcome::default();
        while self.now < end {
            while self.has_room() && self.limit.ready_at() <= self.now {
                self.start();
            }
            self.advance(if self.has_room() { end.min(self.limit.ready_at()) } else { end });
            while let Some(done) = self.calls.iter().position(|call| call.work_left <= 0.0) {
                let in_flight = self.calls.len() as u32;
                let Call { started, fails, .. } = self.calls.remove(done);
                self.limit
                    .finished(self.now, Sample { started, messages: 1, failed: fails.into(), in_flight });
                if fails {
                    outcome.failed += 1;
                } else {
                    outcome.succeeded += 1;
                    outcome.latency += (self.now - started).as_secs_f64();
                }
            }
        }
        outcome.latency /= f64::from(outcome.succeeded);
        outcome
    }

    fn has_room(&self) -> bool {
        self.calls.len() < self.demand.min(self.limit.limit() as usize)
    }

    fn start(&mut self) {
        let draw = self.rng.f64();
        let factor = match self.noise {
            Noise::Even(part) => 1.0 + part * (2.0 * draw - 1.0),
            Noise::Exponential => -(1.0 - draw).ln(),
            Noise::RareSlow => (if draw < 0.05 { 20.0 } else { 1.0 }) / 1.95,
        };
        let is_refused = self.excess == Excess::Fails
            && self.calls.iter().filter(|call| !call.fails).count() >= self.capacity;
        let work_left = if is_refused { 0.001 } else { self.work * factor };
        let fails = is_refused || self.rng.f64() < self.failure_rate;
        self.calls.push(Call { started: self.now, work_left, fails });
        self.limit.started(self.now);
    }

    /// Moves the clock to the next end of a call, or to `deadline`.
    fn advance(&mut self, deadline: Time) {
        let load = (self.calls.len() as f64 / self.capacity as f64).max(1.0);
        let (served, speed) = match self.excess {
            Excess::Queues => (self.capacity.min(self.calls.len()), 1.0),
            Excess::Thrashes => (self.calls.len(), 1.0 / load / (1.0 + 0.25 * (load - 1.0))),
            Excess::Fails => (self.calls.len(), 1.0),
        };
        let served = &mut self.calls[..served];
        let least = served.iter().map(|call| call.work_left).fold(1e6, f64::min);
        let step = Duration::from_secs_f64(least / speed + 1e-9).min(deadline - self.now);
        let progress = step.as_secs_f64() * speed;
        served.iter_mut().for_each(|call| call.work_left -= progress);
        self.now += step;
    }
}
