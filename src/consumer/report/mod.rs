//! What the consumer tells of itself, to the application and to brokers. It only reads.

mod health;
mod metrics;
mod running_info;
mod stats;

pub(crate) use stats::Stats;

use super::assign::Assigner;
use super::context::Context;
use super::dispatch::Dispatcher;
use super::limit::Limit;
use super::memory::Memory;
use super::presence::Activity;
use super::sampler::Sample;
use super::sources::Sources;
use super::status::QueueStatus;
use crate::queue::Queue;
use crate::time::Time;

/// A view of all parts at one moment.
pub(super) struct Report<'a> {
    pub assigner: &'a Assigner,
    pub sources: &'a Sources,
    pub dispatcher: &'a Dispatcher,
    pub memory: &'a Memory,
    pub cx: &'a Context<'a>,
}

impl<'a> Report<'a> {
    /// The indexes of the queues in their order, or of those that come `after` one.
    fn indexes(&self, after: Option<&Queue>) -> impl Iterator<Item = usize> {
        self.cx.topics.iter().flat_map(move |topic| self.sources.indexes_of(topic.id, after))
    }

    fn queues(&self) -> impl Iterator<Item = QueueStatus<'a>> {
        self.indexes(None).map(|index| self.sources.status(index, self.cx))
    }

    /// What keeps a queue's next message from the application.
    fn delivery_limit(&self, queue: &QueueStatus<'_>) -> Option<Limit> {
        match queue.next_message {
            _ if queue.is_paused => Some(Limit::Paused),
            Ok(counted) => self.dispatcher.limit_on(queue.topic, counted, self.memory, self.cx),
            Err(limit) => limit,
        }
    }

    /// What holds a queue back, and since when. What stops pulling counts once all that is held has been offered.
    fn limit(&self, queue: &QueueStatus<'_>) -> Option<(Limit, Time)> {
        let limit = self.delivery_limit(queue).or(queue.waits_for_peer.then_some(Limit::Subscription));
        limit
            .map(|limit| (limit, queue.delivered_at))
            .or(queue.pull_limit.filter(|_| !queue.has_waiting_message))
    }

    /// The indexes of the sample's queues that have work or are paused, with what holds each back.
    pub fn busy_queues(&self, sample: Sample) -> Vec<(usize, Option<Limit>)> {
        let is_busy = |queue: &QueueStatus<'_>| {
            matches!(queue.other_state, None | Some("draining")) && (queue.is_active || queue.is_paused)
        };
        self.indexes(None)
            .filter(|index| sample.covers(*index))
            .map(|index| self.sources.status(index, self.cx))
            .filter(is_busy)
            .map(|queue| (queue.index, self.limit(&queue).map(|limit| limit.0)))
            .collect()
    }

    /// Whether any queue may be held back by something. An idle consumer should not wake for samples.
    pub fn is_worth_sampling(&self) -> bool {
        self.memory.has_active_queues() || self.sources.has_paused_queues() || self.cx.topics.has_pauses()
    }

    pub fn activity(&self) -> Activity {
        let has_running_batch = self.dispatcher.running_batches() > 0;
        // Only the watch for a stall needs to know, and finding out takes a pass over the queues.
        let matters = !has_running_batch && !self.cx.options.leave_when_stalled_ms.is_zero();
        Activity {
            has_left: self.has_left(),
            has_running_batch,
            has_unpolled_message: matters && self.waits_for_application(),
            progress_at: self.dispatcher.progress_at(),
        }
    }

    fn has_left(&self) -> bool {
        self.sources.is_empty() && self.assigner.is_unregistered()
    }

    /// Whether a message waits for nothing but the application. Limits and pauses are not its doing.
    fn waits_for_application(&self) -> bool {
        self.queues().any(|queue| {
            let limit = self.delivery_limit(&queue);
            queue.may_deliver
                && queue.has_waiting_message
                && limit.is_none_or(|limit| limit == Limit::Concurrency)
        })
    }

    fn concurrency(&self) -> Option<u32> {
        Some(self.dispatcher.concurrency(self.cx.options)).filter(|limit| *limit < u32::MAX)
    }
}
