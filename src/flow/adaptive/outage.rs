//! Backing off while nearly everything fails, so that an outage does not use up a backlog's retries.

use std::time::Duration;

use super::Sample;
use crate::time::{Time, ms};

/// The weight of each batch in the running share of failures. Some twenty failures in a row are an outage.
const SMOOTHING: f64 = 0.1;
/// The share of failures at which an outage begins, and at which it is over.
const DOWN: f64 = 0.87;
const UP: f64 = 0.6;
const FIRST_PAUSE: Duration = ms(50);
const LONGEST_PAUSE: Duration = ms(2000);

pub(super) enum Change {
    Healthy,
    Down,
    Recovered,
    /// It was no outage: the batches already running went on to succeed, and only the excess had failed.
    Refused {
        accepted: u32,
    },
}

#[derive(Debug, Default)]
pub(super) struct Outage {
    failing: f64,
    probing: Option<Probing>,
}

#[derive(Debug)]
struct Probing {
    since: Time,
    /// The batches that were running when the failures stopped new ones, until a probe fails too.
    accepted: Option<u32>,
    pause: Duration,
    ready: Time,
    /// Whether the last batch succeeded, so that the next need not wait.
    hopeful: bool,
    /// One more than were left running, so that a stuck handler cannot hold up the probes.
    limit: u32,
}

impl Outage {
    /// The limit on batches, if backing off.
    pub fn limit(&self) -> Option<u32> {
        self.probing.as_ref().map(|probing| probing.limit)
    }

    pub fn ready_at(&self) -> Time {
        self.probing.as_ref().map_or(Time::ZERO, |probing| probing.ready)
    }

    pub fn started(&mut self, now: Time) {
        if let Some(probing) = self.probing.as_mut().filter(|probing| !probing.hopeful) {
            probing.ready = now + probing.pause;
        }
    }

    pub fn finished(&mut self, now: Time, sample: &Sample, failed: f64) -> Change {
        self.failing += SMOOTHING * (failed - self.failing);
        let limit = sample.in_flight.max(1);
        let Some(probing) = &mut self.probing else {
            if self.failing < DOWN {
                return Change::Healthy;
            }
            let (accepted, pause) = (Some(limit - 1), FIRST_PAUSE);
            self.probing =
                Some(Probing { since: now, accepted, pause, ready: now + pause, hopeful: false, limit });
            return Change::Down;
        };

        if self.failing < UP {
            let change = probing.accepted.map_or(Change::Recovered, |accepted| Change::Refused { accepted });
            self.probing = None;
            return change;
        }
        probing.limit = limit;
        probing.hopeful = failed < UP;
        if probing.hopeful {
            probing.pause = (probing.pause / 2).max(FIRST_PAUSE);
            probing.ready = Time::ZERO;
        } else {
            if sample.started > probing.since {
                probing.accepted = None;
                probing.pause = (probing.pause * 2).min(LONGEST_PAUSE);
            }
            probing.ready = now + probing.pause;
        }
        Change::Down
    }
}
