//! The statistics. `docs/stats.md` describes each member.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Report;
use crate::consumer::member::State;
use crate::consumer::memory::Usage;
use crate::consumer::meters::{Readings, Totals};
use crate::consumer::pull::QUEUES_PER_TURN;
use crate::consumer::source::is_popped;
use crate::consumer::status::QueueStatus;
use crate::consumer::topics::Topic;
use crate::events::ErrorCount;
use crate::queue::Queue;
use crate::stats::{Histogram, TraceCounts};

/// A snapshot that borrows nothing, so that it can be formatted outside the consumer's lock.
#[derive(Serialize)]
pub(crate) struct Stats {
    pub(super) client_id: String,
    pub(super) group: String,
    #[serde(skip)]
    pub(super) instance_name: String,
    pub(super) state: &'static str,
    pub(super) paused: bool,
    pub(super) memory_budget_bytes: usize,
    pub(super) memory_used_bytes: usize,
    pub(super) memory_peak_bytes: usize,
    pub(super) concurrency: Option<u32>,
    pub(super) backing_off: bool,
    pub(super) in_flight_batches: u32,
    pub(super) in_flight_messages: u32,
    pub(super) rate_limit_messages: Option<f64>,
    pub(super) rate_limit_bytes: Option<f64>,
    pub(super) events_dropped: u64,
    pub(super) errors: Vec<ErrorCount>,
    pub(super) totals: Totals,
    /// The host fills this in.
    pub traces: TraceCounts,
    pub(super) rebalance_duration: Histogram,
    pub(super) topics: Vec<TopicStats>,
    pub(super) queues: Vec<QueueStats>,
    /// The last queue that is in, while others may still be missing.
    #[serde(skip)]
    read_up_to: Option<Queue>,
}

#[derive(Serialize)]
pub(super) struct TopicStats {
    pub topic: String,
    #[serde(flatten)]
    pub readings: Readings,
    /// A ratio of nothing to nothing is not a number, which becomes null.
    pub success_ratio: f64,
    pub uneven_queue_ratio: f64,
    pub paused: bool,
    pub members: usize,
    /// These two are summed from the queues once all are in.
    pub held_messages: u32,
    pub held_bytes: usize,
    pub in_flight_messages: u32,
    pub rate_limit_messages: Option<f64>,
    pub rate_limit_bytes: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct QueueStats {
    pub topic: String,
    pub broker: String,
    pub queue: i32,
    pub state: &'static str,
    pub limit: Option<&'static str>,
    pub limited_ms: Option<u64>,
    pub blocking_offset: Option<i64>,
    pub pull_limit: Option<&'static str>,
    pub error: Option<String>,
    pub unfenced: bool,
    pub offset: Option<i64>,
    pub committed_offset: Option<i64>,
    pub lag: Option<i64>,
    pub lag_ms: Option<i64>,
    pub throttled_ms: BTreeMap<&'static str, u64>,
    pub held_messages: u32,
    pub held_bytes: usize,
    pub in_flight_messages: u32,
    pub span: i64,
}

impl Stats {
    pub fn is_complete(&self) -> bool {
        self.read_up_to.is_none()
    }

    /// Fills in the topics' sums, once it is complete.
    pub fn summed(mut self) -> Stats {
        let mut held: BTreeMap<&str, Usage> = BTreeMap::new();
        for queue in &self.queues {
            let sum = held.entry(&queue.topic).or_default();
            *sum = *sum + Usage::new(queue.held_messages, queue.held_bytes);
        }
        for topic in &mut self.topics {
            let sum = held.get(topic.topic.as_str()).copied().unwrap_or_default();
            topic.held_messages = sum.messages;
            topic.held_bytes = sum.bytes;
        }
        self
    }
}

impl<'a> Report<'a> {
    /// With the first queues. [`Report::add_queues`] brings the others.
    pub fn stats(&self) -> Stats {
        let (cx, dispatcher, budget) = (self.cx, self.dispatcher, self.memory.budget());
        let (rate_limit_messages, rate_limit_bytes) = dispatcher.rates(None, cx.now);
        let mut stats = Stats {
            client_id: cx.member.client_id().into(),
            group: cx.options.group.clone(),
            instance_name: cx.options.instance_name.clone(),
            state: match cx.member.state() {
                State::InGroup => "member",
                State::Away(_) if self.has_left() => "left",
                State::Away(_) => "leaving",
                State::Closing { .. } => "closing",
                State::Closed(_) => "closed",
            },
            paused: cx.topics.is_paused(),
            traces: TraceCounts::default(),
            memory_budget_bytes: budget.limit(),
            memory_used_bytes: budget.used(),
            memory_peak_bytes: budget.peak(),
            concurrency: self.concurrency(),
            backing_off: dispatcher.is_backing_off(cx.options),
            in_flight_batches: dispatcher.running_batches(),
            in_flight_messages: dispatcher.in_flight(),
            rate_limit_messages,
            rate_limit_bytes,
            events_dropped: cx.events.dropped,
            errors: cx.events.error_counts(),
            totals: cx.meters.shown_totals(),
            rebalance_duration: cx.meters.rebalance_duration,
            topics: cx.topics.iter().map(|topic| self.topic_stats(topic)).collect(),
            queues: Vec::with_capacity(self.sources.pulls.queue_count()),
            read_up_to: None,
        };
        self.add_queues(&mut stats);
        stats
    }

    /// Adds as many of the missing queues as fit in one turn at the lock.
    pub fn add_queues(&self, stats: &mut Stats) {
        let after = stats.read_up_to.take();
        let mut count = 0;
        for index in self.indexes(after.as_ref()) {
            // Popped queues are few, and all go into the first turn.
            if count < QUEUES_PER_TURN || is_popped(index) {
                let status = self.sources.status(index, self.cx);
                stats.queues.push(self.queue_stats(&status));
                count += usize::from(!is_popped(index));
                if count == QUEUES_PER_TURN && !is_popped(index) {
                    stats.read_up_to = Some(status.queue.clone());
                }
            } else if after.is_some() {
                break;
            }
        }
    }

    fn topic_stats(&self, topic: &'a Topic) -> TopicStats {
        let (meters, division) = (&self.cx.meters.topics[topic.id], self.assigner.division(topic.id));
        let ((_, then), readings) = (meters.recent(self.cx.now), meters.now);
        let (succeeded, failed) = (readings.succeeded - then.succeeded, readings.failed - then.failed);
        let mean_share = division.queues as f64 / division.members.max(1) as f64;
        let (rate_limit_messages, rate_limit_bytes) = self.dispatcher.rates(Some(topic.id), self.cx.now);
        TopicStats {
            topic: topic.shown.clone(),
            readings,
            success_ratio: succeeded as f64 / (succeeded + failed) as f64,
            uneven_queue_ratio: (division.own_queues as f64 - mean_share).abs() / mean_share,
            paused: topic.is_paused,
            members: division.members,
            held_messages: 0,
            held_bytes: 0,
            in_flight_messages: self.dispatcher.deliveries(topic.id).topic_in_flight,
            rate_limit_messages,
            rate_limit_bytes,
        }
    }

    pub(super) fn queue_stats(&self, queue: &QueueStatus<'a>) -> QueueStats {
        let (now, limit) = (self.cx.now, self.limit(queue));
        let blocker = queue.first_unfinished.filter(|_| limit.is_some_and(|limit| limit.0.waits_for_first()));
        let since = if blocker.is_some() { Some(queue.first_since) } else { limit.map(|limit| limit.1) };
        let lag = queue.lag;
        let age_ms = queue.first_stored_ms.map(|stored| now.unix_ms().saturating_sub(stored).max(0));
        QueueStats {
            topic: self.cx.member.namespace().strip(&queue.queue.topic).into(),
            broker: queue.queue.broker.clone(),
            queue: queue.queue.id,
            state: match queue.other_state {
                Some(state) => state,
                None if queue.is_paused => "paused",
                None if queue.trouble.is_some() => "failing",
                None if queue.waits_for_filter_check => "positioning",
                None if limit.is_some() => "throttled",
                None => "flowing",
            },
            limit: limit.map(|limit| limit.0.name()),
            limited_ms: since.map(|since| (now - since).as_millis() as u64),
            blocking_offset: blocker,
            pull_limit: queue.pull_limit.map(|limit| limit.0.name()),
            error: queue.trouble.map(|error| error.message().into()),
            unfenced: queue.is_unfenced,
            offset: queue.position,
            committed_offset: queue.committed,
            lag,
            lag_ms: age_ms.or(lag.filter(|lag| *lag == 0)),
            throttled_ms: queue
                .throttled
                .iter()
                .map(|(limit, time)| (limit.name(), time.as_millis() as u64))
                .collect(),
            held_messages: queue.held.messages,
            held_bytes: queue.held.bytes,
            in_flight_messages: queue.in_flight,
            span: queue.span,
        }
    }
}
