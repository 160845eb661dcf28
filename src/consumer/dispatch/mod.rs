//! Picks the messages that run next: by fair turn, within the limits on rate and on work in flight.
//!
//! It owns the tokens and the batches, and sees queues only through a [`Source`].

mod batch;
mod demand;
mod direct;
mod flights;
mod gate;
mod limits;
mod quick;
mod settle;

use std::collections::VecDeque;

use batch::{Batch, Filling};
use direct::DirectMessages;
use flights::Flights;
use gate::Gate;
pub(super) use limits::QueueShare;
use quick::{QuickHandlers, STALE_AFTER};
use slab::Slab;

use super::context::Context;
use super::delivery::Delivery;
use super::limit::{Limit, Throttle};
use super::memory::{Deliveries, Memory};
use super::source::{Source, slot_of};
use super::topics::{PerTopic, TopicId};
use crate::config::Options;
use crate::flow::adaptive::AdaptiveLimit;
use crate::machine::Address;
use crate::time::Time;
use crate::wire::Frame;

pub(super) struct Dispatcher {
    /// Topics that may have something to deliver.
    line: VecDeque<TopicId>,
    turns: PerTopic<Turn>,
    /// By a queue's slot, whether it is in its topic's line.
    queues_in_line: Vec<bool>,
    flights: Flights,
    batches: Slab<Batch>,
    /// Batches that are with the application.
    running: u32,
    directs: DirectMessages,

    gate: Gate,
    adaptive: AdaptiveLimit,
    /// Whether a fixed `concurrency` counts. By default it does not for those who poll.
    limits_concurrency: bool,
    has_several_topics: bool,
    quick: QuickHandlers,

    /// Something has changed since a poll last found nothing.
    has_news: bool,
    /// When a limit or a batch's wait next ends.
    due: Time,
    timeouts_due: Time,
    /// When the application last settled a message, or began to work after it had none.
    progress_at: Time,
}

/// A topic's part in dispatch.
#[derive(Default)]
struct Turn {
    /// Queues that may have something to deliver.
    queues: VecDeque<usize>,
    is_in_line: bool,
    /// How many batches it gets in a row, and how many it has had.
    weight: u32,
    taken: u32,
    gate: Gate,
    in_flight: u32,
    running: u32,
    /// A batch that is waiting to fill up.
    open: Option<(Filling, Vec<Delivery>)>,
}

impl Dispatcher {
    pub fn new(options: &Options, seed: u64) -> Dispatcher {
        Dispatcher {
            line: VecDeque::new(),
            turns: PerTopic::default(),
            queues_in_line: Vec::new(),
            flights: Flights::new(seed),
            batches: Slab::new(),
            running: 0,
            directs: DirectMessages::default(),
            gate: Gate::default(),
            adaptive: AdaptiveLimit::new(options.concurrency_min, options.concurrency_max),
            limits_concurrency: false,
            has_several_topics: false,
            quick: QuickHandlers::default(),
            has_news: false,
            due: Time::NEVER,
            timeouts_due: Time::NEVER,
            progress_at: Time::ZERO,
        }
    }

    pub fn add_topic(&mut self, topic: TopicId) {
        self.turns.insert(topic, Turn::default());
    }

    /// It must be [idle](Dispatcher::is_idle).
    pub fn remove_topic(&mut self, topic: TopicId) {
        self.turns.remove(topic);
        self.line.retain(|other| *other != topic);
    }

    pub fn is_idle(&self, topic: TopicId) -> bool {
        let turn = &self.turns[topic];
        turn.in_flight == 0 && turn.running == 0 && turn.open.is_none()
    }

    /// Puts a queue in line that may have something to deliver.
    #[inline(always)]
    pub fn offer(&mut self, topic: TopicId, queue: usize) {
        let slot = slot_of(queue);
        if self.queues_in_line.len() <= slot {
            self.queues_in_line.resize(slot + 1, false);
        }
        let turn = &mut self.turns[topic];
        if !std::mem::replace(&mut self.queues_in_line[slot], true) {
            turn.queues.push_back(queue);
        }
        if !std::mem::replace(&mut turn.is_in_line, true) {
            self.line.push_back(topic);
        }
        self.has_news = true;
    }

    pub fn forget_queue(&mut self, topic: TopicId, queue: usize) {
        let line = &mut self.turns[topic].queues;
        if self.queues_in_line.get_mut(slot_of(queue)).is_some_and(std::mem::take)
            && let Some(place) = line.iter().position(|other| *other == queue)
        {
            line.remove(place);
        }
    }

    /// Something outside has changed that a delivery may have waited for.
    pub fn look_again(&mut self) {
        self.has_news = true;
    }

    /// Whether [`Dispatcher::take`] is worth calling. It is never false when that would give a batch.
    #[inline(always)]
    pub fn may_deliver(&mut self, source: &mut impl Source, cx: &mut Context<'_>) -> bool {
        if self.directs.has_waiting() {
            return true;
        }
        if !self.has_news || self.line.is_empty() {
            return false;
        }
        // A batch that is filling has passed the consumer's gate already.
        let is_filling = self.batches.len() > self.running as usize;
        let verdict = self
            .check_workers(cx)
            .and_then(|()| if is_filling { Ok(()) } else { self.check_consumer(cx.now) });
        if let Err(throttle) = verdict {
            self.has_news = false;
            self.note_throttle(self.line[0], throttle, source, cx);
        }
        verdict.is_ok()
    }

    /// Fills the empty `out` with a batch, if one may run now.
    pub fn take(
        &mut self,
        out: &mut Vec<Delivery>,
        source: &mut impl Source,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        if !self.may_deliver(source, cx) {
            return false;
        }
        if let Some(direct) = self.directs.take() {
            out.push(direct);
            return true;
        }
        for _ in 0..self.line.len() {
            let topic = self.line[0];
            let is_taken = self.take_batch(topic, out, source, memory, cx);
            let turn = &mut self.turns[topic];
            turn.taken += 1;
            turn.is_in_line = !turn.queues.is_empty() || turn.open.is_some();
            if !turn.is_in_line || !is_taken || turn.taken >= turn.weight {
                turn.taken = 0;
                self.line.pop_front();
                self.line.extend(turn.is_in_line.then_some(topic));
            }
            if is_taken {
                return true;
            }
        }
        self.has_news = false;
        false
    }

    #[cold]
    fn note_throttle(
        &mut self,
        topic: TopicId,
        throttle: Throttle,
        source: &mut impl Source,
        cx: &mut Context<'_>,
    ) {
        self.due = self.due.min(throttle.until);
        // It is normal for all workers to be busy, so that is not reported as throttling.
        if let Some(queue) = self.turns[topic].queues.front().filter(|_| throttle.limit != Limit::Concurrency)
        {
            source.report_throttling(*queue, throttle.limit, cx);
        }
    }

    /// Whether the callback that is running will be back for the waiting messages sooner than another thread could start.
    #[inline]
    pub fn is_about_to_return(&mut self, now: Time) -> bool {
        let Some(stale_at) = self.quick.expected_by(now) else { return false };
        self.due = self.due.min(stale_at);
        true
    }

    /// Ends the waits that are over, and sets the timers for those that begin.
    pub fn advance(&mut self, source: &mut impl Source, cx: &mut Context<'_>) {
        self.directs.expire(cx);
        if self.due <= cx.now {
            self.due = Time::NEVER;
            self.has_news = true;
        }
        // The host asks both of these next, and a wait that began then would end with nobody awake.
        if self.may_deliver(source, cx) && self.quick.is_quick() && !self.is_about_to_return(cx.now) {
            self.due = self.due.min(cx.now + STALE_AFTER);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        if self.directs.replies.is_empty() { self.due.min(self.timeouts_due) } else { Time::ZERO }
    }

    pub fn accept_direct(&mut self, address: Address, request: Frame, memory: &Memory, cx: &Context<'_>) {
        self.directs.accept(address, request, self.flights.new_token(), memory, cx);
    }

    pub fn drain_replies(&mut self) -> impl Iterator<Item = (Address, Frame)> {
        self.directs.replies.drain(..)
    }

    pub fn deliveries(&self, topic: TopicId) -> Deliveries {
        let turn = &self.turns[topic];
        Deliveries {
            topic_has_ready_queue: !turn.queues.is_empty(),
            topic_in_flight: turn.in_flight,
            running_batches: self.running,
        }
    }

    pub fn running_batches(&self) -> u32 {
        self.running
    }

    pub fn in_flight(&self) -> u32 {
        self.flights.count()
    }

    pub fn progress_at(&self) -> Time {
        self.progress_at
    }
}
