//! Measurements that are not a by-product of the work: recent rates, time throttled, and the lag of a queue at rest.

use std::time::Duration;

use super::offsets::offset_field;
use super::owned::{Phase, QueueKey};
use super::{Core, Tag};
use crate::error::Result;
use crate::stats::Histogram;
use crate::time::{Time, Timer, ms};
use crate::wire::Frame;
use crate::wire::codes::request;

const RECENT: Duration = ms(60_000);
const SAMPLE_INTERVAL: Duration = ms(100);
const END_INTERVAL: Duration = ms(5000);

#[derive(Clone, Copy, Default)]
pub(super) struct Readings {
    pub pull_latency: Histogram,
    pub consume_latency: Histogram,
    pub pulled: u64,
    pub succeeded: u64,
    pub succeeded_bytes: u64,
    pub failed: u64,
}

/// A topic's readings, and what they were at the last two turns of a minute.
pub(super) struct Meters {
    pub now: Readings,
    earlier: [(Time, Readings); 2],
}

impl Meters {
    pub fn new(now: Time) -> Meters {
        Meters { now: Readings::default(), earlier: [(now, Readings::default()); 2] }
    }

    /// The readings of one to two minutes ago, and how long ago that is.
    pub fn recent(&self, now: Time) -> (Duration, &Readings) {
        (now - self.earlier[0].0, &self.earlier[0].1)
    }
}

impl Core {
    pub(super) fn advance_meters(&mut self, timer: &mut Timer) {
        let now = timer.now;
        if timer.due(self.minute_due) {
            self.minute_due = now + RECENT;
            for (_, topic) in &mut self.topics {
                topic.meters.earlier = [topic.meters.earlier[1], (now, topic.meters.now)];
            }
        }
        // An idle consumer has nothing to sample, and should not wake for it.
        if self.active_queues == 0 && !self.has_pauses() {
            return self.sampled_at = now;
        }
        if !timer.due(self.sampled_at + SAMPLE_INTERVAL) {
            return;
        }
        let elapsed = (now - std::mem::replace(&mut self.sampled_at, now)).min(SAMPLE_INTERVAL * 2);
        timer.wake_at(now + SAMPLE_INTERVAL);
        for index in self.queue_indexes() {
            if self.queues[index].phase == Phase::Flowing
                && (self.queues[index].is_active || self.is_paused(index))
            {
                if let Some((limit, _)) = self.present_limit(index, now) {
                    *self.queues[index].throttled.entry(limit).or_default() += elapsed;
                }
                self.ask_for_end(index, now);
            }
        }
    }

    fn has_pauses(&self) -> bool {
        self.paused || !self.paused_queues.is_empty() || self.topics.iter().any(|(_, topic)| topic.paused)
    }

    fn ask_for_end(&mut self, index: usize, now: Time) {
        let key = self.key(index);
        let owned = &mut self.queues[index];
        if let Some(home) = owned
            .home
            .as_ref()
            .filter(|_| owned.pipeline.in_flight.is_empty() && now >= owned.end.1 + END_INTERVAL)
        {
            owned.end.1 = now;
            let frame = Frame::request(request::GET_MAX_OFFSET)
                .text("topic", &owned.queue.topic)
                .number("queueId", owned.queue.id);
            self.cluster.request(&home.address, frame, Tag::End(key), now);
        }
    }

    /// A failure only leaves the gauge as it was.
    pub(super) fn handle_end_reply(&mut self, key: QueueKey, address: &str, result: Result<Frame>) {
        if let Ok(end) = result.and_then(|reply| offset_field(&reply.success(address)?, "offset"))
            && self.is_current(key)
        {
            self.queues[key.index].end.0 = Some(end);
        }
    }

    /// Times a rebalance from the first queue that starts to move to the last that has.
    pub(super) fn time_rebalance(&mut self, now: Time) {
        let is_moving = self
            .queues
            .iter()
            .any(|(_, owned)| !owned.source.is_retry && (!owned.announced || owned.leave_by.is_some()));
        if is_moving && self.rebalancing_since.is_none() {
            self.rebalancing_since = Some(now);
            self.counters.rebalances += 1;
        } else if let Some(since) = self.rebalancing_since.take_if(|_| !is_moving) {
            self.rebalance_duration.observe(now - since);
        }
    }
}
