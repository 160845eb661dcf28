//! What dispatch needs of whatever brings the messages. It knows nothing else of queues or brokers.

use std::time::Duration;

use super::context::Context;
use super::delivery::{Outcome, Stored, Token};
use super::limit::{Limit, Throttle};
use super::memory::Memory;
use super::topics::TopicId;

/// Set in the index of a queue that is popped. The other bits are small, as all of a pulled queue's index is.
pub(super) const POPPED: usize = 1 << (usize::BITS - 1);

#[inline]
pub(super) fn is_popped(queue: usize) -> bool {
    queue & POPPED != 0
}

/// A small number that no other queue of either kind has.
#[inline]
pub(super) fn slot_of(queue: usize) -> usize {
    queue.rotate_left(1)
}

/// How many messages the application could start.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// At once, as far as workers and the bounds on work in flight go.
    pub free: u32,
    /// As far as rates go.
    pub allowed: u32,
    /// Batches that are with the application.
    pub running: u32,
    /// What would keep a message back now.
    pub throttle: Option<Throttle>,
}

/// Names a message that the source holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct MessageKey {
    pub queue: usize,
    pub number: u64,
}

/// The message that a queue would deliver next.
pub(super) struct Candidate {
    pub key: MessageKey,
    /// The topic whose limits it counts against, which for a retry is the one that it was sent to.
    pub topic: TopicId,
    /// Known only if an earlier try found no room to inflate it.
    pub inflated_len: usize,
}

/// A message that has left its queue for a batch.
pub(super) struct Taken {
    pub stored: Stored,
    pub retries: u32,
    pub body_len: u32,
    /// A hand-over waits for it, so its batch should not wait to fill.
    pub is_urgent: bool,
}

/// Where a queue goes in its topic's line after it has filled a batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NextTurn {
    First,
    Last,
    None,
}

/// How a delivery ends.
#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    /// The handler's word, and how long it took.
    Settled(Outcome, Duration),
    TimedOut,
    /// The text is the end of "the message ...".
    Unreadable(&'a str),
    /// The application never saw it. If it waits for room to inflate, this is how much.
    Unseen {
        inflated_len: usize,
    },
}

/// What dispatch says to each message of a [run](Source::take_run).
pub(super) struct Accepted {
    pub token: Token,
    pub wants_more: bool,
}

pub(super) trait Source {
    /// `batch` is the serial number of the batch that is being filled.
    fn candidate(&mut self, queue: usize, batch: u64, cx: &mut Context<'_>) -> Option<Candidate>;

    fn take(&mut self, message: MessageKey, token: Token, batch: u64, cx: &Context<'_>) -> Taken;

    /// A short cut for the messages behind one that the queue has just given. It passes them to `accept` for as long as
    /// they are plain: of the queue's own topic, and never offered before. It may stop sooner, or pass none.
    fn take_run(
        &mut self,
        _queue: usize,
        _cx: &Context<'_>,
        _accept: impl FnMut(MessageKey, Taken) -> Accepted,
    ) {
    }

    fn next_turn(&self, queue: usize, cx: &Context<'_>) -> NextTurn;

    /// Returns whether the message's queue may have another to deliver.
    fn settle(
        &mut self,
        message: MessageKey,
        token: Token,
        ending: Ending<'_>,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool;

    /// The application is done with a token that was void by then.
    fn forget_token(&mut self, token: Token, cx: &Context<'_>);

    /// A message has long been with the application, and is waited for.
    fn report_slow(&mut self, message: MessageKey, cx: &mut Context<'_>);

    fn report_throttling(&mut self, queue: usize, limit: Limit, cx: &mut Context<'_>);
}
