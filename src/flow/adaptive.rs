//! How many batches to run at once, found from their latency and failures.
//!
//! Batches are measured in rounds (`round`), each at one limit. Latency leads to the capacity (`search`), more
//! failures than usual cut the limit (`refusal`), and nearly all failing stops everything but probes (`outage`).

mod outage;
mod refusal;
mod round;
mod search;

use crate::time::Time;
use outage::{Change, Outage};
use refusal::{Refusals, Verdict};
use round::Round;
use search::Search;

/// The first limit. Fewer batches would take long to give a first reading.
const START: u32 = 8;

/// One finished batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub started: Time,
    pub messages: u32,
    pub failed: u32,
    /// Batches running, this one included.
    pub in_flight: u32,
}

#[derive(Debug)]
pub(crate) struct AdaptiveLimit {
    min: u32,
    max: u32,
    limit: u32,
    round: Round,
    search: Search,
    refusals: Refusals,
    outage: Outage,
}

impl AdaptiveLimit {
    pub fn new(min: u32, max: u32) -> AdaptiveLimit {
        let mut new = AdaptiveLimit {
            min,
            max,
            limit: START,
            round: Round::default(),
            search: Search::new(),
            refusals: Refusals::default(),
            outage: Outage::default(),
        };
        new.set_bounds(min, max);
        new
    }

    /// Both bounds are at least 1, and `max` wins if they cross.
    pub fn set_bounds(&mut self, min: u32, max: u32) {
        self.max = max.max(1);
        self.min = min.clamp(1, self.max);
        if !(self.min..=self.max).contains(&self.limit) {
            self.limit = self.limit.clamp(self.min, self.max);
            self.round = Round::default();
            self.search.climb_again();
        }
    }

    /// How many batches may run at once. While backing off, this may be below the minimum.
    pub fn limit(&self) -> u32 {
        self.outage.limit().map_or(self.limit, |probing| probing.min(self.limit))
    }

    /// When the next batch may start, which is in the future only while backing off.
    pub fn ready_at(&self) -> Time {
        self.outage.ready_at()
    }

    pub fn backing_off(&self) -> bool {
        self.outage.limit().is_some()
    }

    pub fn started(&mut self, now: Time) {
        self.outage.started(now);
    }

    pub fn finished(&mut self, now: Time, sample: Sample) {
        if sample.messages == 0 {
            return;
        }
        let failed = f64::from(sample.failed.min(sample.messages)) / f64::from(sample.messages);
        let wanted = match self.outage.finished(now, &sample, failed) {
            Change::Down => None,
            Change::Healthy => {
                self.round.add(now, &sample, failed, self.limit);
                self.judge_round(now)
            }
            Change::Recovered => {
                self.search.climb_again();
                Some(f64::from(self.limit) / 2.0)
            }
            Change::Refused { accepted } => Some(self.search.retreat(accepted.min(self.limit).into())),
        };
        if let Some(wanted) = wanted {
            let old = self.limit;
            self.limit = (wanted.round() as u32).clamp(self.min, self.max);
            self.round = Round::after_step(now, old, self.limit, self.search.unloaded_latency());
        }
    }

    /// The next limit, if the round has shown enough.
    fn judge_round(&mut self, now: Time) -> Option<f64> {
        let reading = self.round.reading(now, self.limit)?;
        match self.refusals.judge(&reading, self.limit) {
            Verdict::Overloaded => return Some(self.search.retreat(reading.served)),
            Verdict::NotFromLoad { limit_before } => {
                self.search.climb_again();
                return Some(limit_before.into());
            }
            Verdict::Usual => {}
        }
        let wanted = self.search.next_limit(reading, self.limit, self.min..=self.max)?;
        self.refusals.round_ended(&reading);
        Some(wanted)
    }
}

#[cfg(test)]
mod downstream;
#[cfg(test)]
mod tests;
