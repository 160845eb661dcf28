//! How many batches to run at once, found from their latency and failures.
//!
//! Past its capacity a downstream only queues, so latency grows in step with concurrency, and
//! `concurrency * unloaded latency / latency` is the capacity. Each round of measurement sets the limit a
//! little above that. The unloaded latency cannot be seen from there, so now and then, and whenever the limit
//! falls far, a round dips below the capacity: if latency does not fall too, it was not queueing.

mod outage;
mod round;

use std::time::Duration;

use crate::time::Time;
use outage::{Change, Outage};
use round::{Reading, Round};

/// The first limit. Fewer batches would take long to give a first reading.
const START: u32 = 4;
/// The limit as a multiple of the capacity. The excess absorbs noise and shows when capacity has grown.
const HEADROOM: f64 = 1.25;
/// A cost within this multiple of the unloaded one shows no queueing.
const CLEAR: f64 = 1.1;
/// The part of the limit that a dip keeps: enough to get under the capacity from [`HEADROOM`].
const DIP: f64 = 0.65;
/// A limit that falls to this part of its recent peak calls the unloaded cost into question.
const FAR_FALL: f64 = 0.7;
/// Rounds between dips, which grow from the first to the second while dips find nothing new.
const DIP_SPACING: (u32, u32) = (4, 32);
/// Rounds of small steps after the downstream refused work.
const WARY_ROUNDS: u32 = 8;
/// The relative error at which a round ends while the limit is far too low, and otherwise.
const ROUGH: f64 = 0.12;
const FINE: f64 = 0.05;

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
    outage: Outage,
    /// The cost of a batch without queueing.
    unloaded: Option<f64>,
    /// During a dip, the reading that it is compared with.
    before_dip: Option<Reading>,
    dip_spacing: u32,
    rounds_to_dip: u32,
    /// The highest limit since the last dip.
    peak: u32,
    /// Rounds in a row without queueing.
    clear_rounds: u32,
    wary_rounds: u32,
}

impl AdaptiveLimit {
    pub fn new(min: u32, max: u32) -> AdaptiveLimit {
        let mut new = AdaptiveLimit {
            min: 0,
            max: 0,
            limit: START,
            round: Round::default(),
            outage: Outage::default(),
            unloaded: None,
            before_dip: None,
            dip_spacing: DIP_SPACING.0,
            rounds_to_dip: 0,
            peak: 0,
            clear_rounds: 1,
            wary_rounds: 0,
        };
        new.set_bounds(min, max);
        new
    }

    /// Both bounds are at least 1, and `max` wins if they cross.
    pub fn set_bounds(&mut self, min: u32, max: u32) {
        self.max = max.max(1);
        self.min = min.clamp(1, self.max);
        let bounded = self.limit.clamp(self.min, self.max);
        if bounded != self.limit {
            (self.limit, self.peak, self.before_dip) = (bounded, bounded, None);
            self.round = Round::default();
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
        match self.outage.finished(now, &sample, failed) {
            Change::Healthy => {}
            Change::Down => return,
            Change::Recovered => {
                self.clear_rounds = 1;
                return self.restart(now, f64::from(self.limit) / 2.0);
            }
            Change::Refused { accepted } => {
                (self.clear_rounds, self.wary_rounds) = (0, WARY_ROUNDS);
                return self.restart(now, f64::from(accepted.min(self.limit)) * 0.9);
            }
        }

        self.round.add(now, &sample, failed);
        let precision = if self.clear_rounds > 0 && self.before_dip.is_none() { ROUGH } else { FINE };
        let Some(reading) = self.round.reading(now, self.limit, precision) else { return };
        let unloaded = *self.unloaded.get_or_insert(reading.cost);
        let wanted = match self.before_dip.take() {
            Some(before) => self.after_dip(before, reading, unloaded),
            None => self.after_round(reading, unloaded),
        };
        let old = self.limit;
        self.move_to(wanted);
        // Batches that finish just after a large step still show the old limit.
        let is_large_step = self.limit.abs_diff(old) > old / 8;
        self.round = Round::starting(now + if is_large_step { reading.latency } else { Duration::ZERO });
    }

    fn after_round(&mut self, reading: Reading, unloaded: f64) -> f64 {
        let limit = f64::from(self.limit);
        let load = reading.cost / unloaded;
        let is_clear = load < CLEAR + if self.clear_rounds > 0 { reading.error } else { 0.0 };
        if load < 1.0 {
            self.unloaded = Some((unloaded + reading.cost) / 2.0);
        }
        if !reading.busy {
            return limit;
        }
        self.rounds_to_dip = self.rounds_to_dip.saturating_sub(1);
        self.wary_rounds = self.wary_rounds.saturating_sub(1);
        self.clear_rounds = if is_clear { self.clear_rounds.saturating_add(1) } else { 0 };

        if is_clear && self.limit < self.max {
            let growth = match (self.wary_rounds, self.clear_rounds) {
                (1.., _) => 1.02,
                (_, 1) => 1.4,
                _ => 2.0,
            };
            return (reading.concurrency * growth).max(reading.concurrency + 1.0).max(limit);
        }
        let wanted = if is_clear { limit } else { HEADROOM * reading.concurrency / load };
        if self.rounds_to_dip == 0 || wanted < FAR_FALL * f64::from(self.peak) {
            return self.dip(reading, wanted);
        }
        wanted
    }

    fn dip(&mut self, reading: Reading, wanted: f64) -> f64 {
        self.before_dip = Some(reading);
        (wanted.min(reading.concurrency) * DIP).max(reading.concurrency / 6.0).floor()
    }

    fn after_dip(&mut self, before: Reading, reading: Reading, unloaded: f64) -> f64 {
        let load = reading.cost / unloaded;
        let as_expected = (1.0 / 1.15..1.15).contains(&load);
        // Pure queueing would have cut the cost in step with the concurrency; this asks for most of that.
        let still_queueing =
            reading.cost < before.cost * (reading.concurrency / before.concurrency).powf(0.6);
        let lower = if load < 1.0 { reading.cost } else { unloaded };
        if !as_expected && still_queueing && self.limit > self.min {
            self.unloaded = Some(lower);
            return self.dip(reading, reading.concurrency);
        }

        let unloaded = if as_expected { (unloaded + reading.cost) / 2.0 } else { reading.cost };
        self.unloaded = Some(unloaded);
        self.dip_spacing =
            if as_expected { (self.dip_spacing * 2).min(DIP_SPACING.1) } else { DIP_SPACING.0 };
        self.rounds_to_dip = self.dip_spacing;
        (self.peak, self.clear_rounds) = (0, 0);
        let capacity = before.concurrency * (unloaded / before.cost).min(1.0);
        HEADROOM * capacity.max(reading.concurrency)
    }

    /// Starts afresh after failures, whose latencies say nothing about capacity.
    fn restart(&mut self, now: Time, wanted: f64) {
        (self.peak, self.before_dip) = (0, None);
        self.move_to(wanted);
        self.round = Round::starting(now);
    }

    fn move_to(&mut self, wanted: f64) {
        self.limit = (wanted.round() as u32).clamp(self.min, self.max);
        self.peak = self.peak.max(self.limit);
    }
}
