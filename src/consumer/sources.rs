//! The two ways in which messages come, as one. Dispatch and the reports tell them apart only by a queue's index.

use std::time::Duration;

use super::context::Context;
use super::delivery::Token;
use super::limit::Limit;
use super::memory::Memory;
use super::pop::Pops;
use super::pull::Pulls;
use super::source::{Accepted, Candidate, Ending, MessageKey, NextTurn, Source, Taken, is_popped};
use super::status::QueueStatus;
use super::topics::TopicId;
use crate::error::Error;
use crate::queue::Queue;
use crate::time::Time;

pub(super) struct Sources {
    pub pulls: Pulls,
    pub pops: Pops,
}

/// Makes the same call on whichever source has the queue.
macro_rules! on_source_of {
    ($sources:ident, $queue:expr, $($call:tt)+) => {
        if is_popped($queue) { $sources.pops.$($call)+ } else { $sources.pulls.$($call)+ }
    };
}

impl Sources {
    pub fn is_empty(&self) -> bool {
        self.pulls.is_empty() && self.pops.is_empty()
    }

    pub fn has_queue_of(&self, topic: TopicId) -> bool {
        self.pulls.has_queue_of(topic) || self.pops.has_queue_of(topic)
    }

    pub fn has_queue_at(&self, address: &str) -> bool {
        self.pulls.has_queue_at(address) || self.pops.has_queue_at(address)
    }

    pub fn has_paused_queues(&self) -> bool {
        self.pulls.has_paused_queues() || self.pops.has_paused_queues()
    }

    /// How many of a topic's queues have been told as assigned.
    pub fn announced_count(&self, topic: TopicId) -> usize {
        self.pulls.announced_count(topic) + self.pops.announced(topic).count()
    }

    pub fn status(&self, index: usize, cx: &Context<'_>) -> QueueStatus<'_> {
        on_source_of!(self, index, status(index, cx))
    }

    /// The same as in the queue's status, at a fraction of the cost.
    pub fn trouble(&self, index: usize) -> Option<&Error> {
        on_source_of!(self, index, trouble(index))
    }

    /// The indexes of a topic's pulled queues that come `after` some queue, or of all; and then of its popped ones.
    pub fn indexes_of(&self, topic: TopicId, after: Option<&Queue>) -> impl Iterator<Item = usize> {
        self.pulls
            .indexes_of(topic, after)
            .chain(self.pops.indexes_of(topic).filter(move |_| after.is_none()))
    }

    pub fn take_sample(&mut self, index: usize, limit: Option<Limit>, elapsed: Duration, now: Time) {
        match is_popped(index) {
            true => self.pops.take_sample(index, limit, elapsed),
            false => self.pulls.take_sample(index, limit, elapsed, now),
        }
    }
}

impl Source for Sources {
    #[inline]
    fn candidate(&mut self, queue: usize, batch: u64, cx: &mut Context<'_>) -> Option<Candidate> {
        on_source_of!(self, queue, candidate(queue, batch, cx))
    }

    #[inline]
    fn take(&mut self, message: MessageKey, token: Token, batch: u64, cx: &Context<'_>) -> Taken {
        on_source_of!(self, message.queue, take(message, token, batch, cx))
    }

    #[inline]
    fn take_run(
        &mut self,
        queue: usize,
        cx: &Context<'_>,
        accept: impl FnMut(MessageKey, Taken) -> Accepted,
    ) {
        on_source_of!(self, queue, take_run(queue, cx, accept))
    }

    #[inline]
    fn next_turn(&self, queue: usize, cx: &Context<'_>) -> NextTurn {
        on_source_of!(self, queue, next_turn(queue, cx))
    }

    #[inline]
    fn settle(
        &mut self,
        message: MessageKey,
        token: Token,
        ending: Ending<'_>,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        if !is_popped(message.queue) {
            // A worker is free again, which may be for a popped message.
            self.pops.note_demand();
        }
        on_source_of!(self, message.queue, settle(message, token, ending, memory, cx))
    }

    fn forget_token(&mut self, token: Token, cx: &Context<'_>) {
        self.pulls.forget_token(token, cx);
    }

    fn report_slow(&mut self, message: MessageKey, cx: &mut Context<'_>) {
        on_source_of!(self, message.queue, report_slow(message, cx))
    }

    fn report_throttling(&mut self, queue: usize, limit: Limit, cx: &mut Context<'_>) {
        on_source_of!(self, queue, report_throttling(queue, limit, cx))
    }
}
