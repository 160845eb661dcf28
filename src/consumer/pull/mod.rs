//! Reads the assigned queues by pulling them. It owns the queues, their locks, offsets and timers.

mod agenda;
mod announcer;
mod appetite;
mod ban;
mod brokers;
mod census;
mod chunks;
mod commit;
mod control;
mod filter_check;
mod handovers;
mod inquiry;
mod landmark;
mod lock;
mod locker;
mod offsets;
mod orders;
mod origin;
mod pipeline;
mod queue;
mod reading;
mod records;
mod replicas;
mod replies;
mod request;
mod rivals;
mod room;
mod shared;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use brokers::Brokers;
use census::Census;
pub use control::Position;
use filter_check::FilterCheck;
use lock::LockKind;
use locker::Locker;
use offsets::{OffsetFile, OffsetStore};
pub(crate) use offsets::{OffsetTable, Save};
use orders::Order;
use origin::Origin;
use queue::ProcessQueue;
pub(crate) use reading::Stretch;
use request::LockName;
pub(super) use request::Request;
use shared::{Env, Shared, TopicState};
use slab::Slab;

use super::assignment::Home;
use super::context::{Context, Outgoing};
use super::delivery::{QueueKey, Token};
use super::effect::Effect;
use super::limit::Limit;
use super::marks::Mark;
use super::memory::Memory;
use super::source::{Accepted, Candidate, Ending, MessageKey, NextTurn, Source, Taken};
use super::status::QueueStatus;
use super::topics::{PerTopic, Topic, TopicId};
use crate::config::{Model, Options, Ordering};
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::time::Time;

/// The most queues that one kind of work is done for in one turn at the consumer's lock. The rest get the next turn.
pub(super) const QUEUES_PER_TURN: usize = 1024;

pub(super) struct Pulls {
    queues: Slab<ProcessQueue>,
    /// The queues that are being taken, read or given up.
    indexes: PerTopic<BTreeMap<Queue, usize>>,
    topics: PerTopic<TopicState>,
    census: Census,
    /// What calls have asked of queues and is not done yet, oldest first.
    orders: VecDeque<(QueueKey, Order)>,
    /// Topics whose marks or filter have had a reply, and so need work before `topics_due`.
    answered_topics: BTreeSet<TopicId>,
    shared: Shared,
    lock_kind: LockKind,
    /// A pause outlasts a hand-over, in case the queue comes back.
    paused_queues: BTreeSet<Queue>,
    /// When queues may next be given up for a rebalance.
    next_round: Time,
}

impl Pulls {
    /// `file` is a broadcast member's.
    pub fn new(options: &Options, file: Option<OffsetTable>, seed: u64) -> Pulls {
        let (store, lock_kind) = match file {
            _ if options.model == Model::Reader => (OffsetStore::File(OffsetFile::nowhere()), LockKind::None),
            Some(table) => (OffsetStore::File(OffsetFile::new(table)), LockKind::None),
            None if options.ordering == Ordering::None => (OffsetStore::Broker, LockKind::Fence),
            None => (OffsetStore::Broker, LockKind::Lease),
        };
        let lock_name = if lock_kind == LockKind::Lease { LockName::Plain } else { LockName::OtherGroup };
        Pulls {
            queues: Slab::new(),
            indexes: PerTopic::default(),
            topics: PerTopic::default(),
            census: Census::default(),
            orders: VecDeque::new(),
            answered_topics: BTreeSet::new(),
            shared: Shared {
                brokers: Brokers::new(store),
                locker: Locker::new(lock_name, seed),
                announcer: Default::default(),
                agenda: Default::default(),
                peers: Default::default(),
                may_pull_ahead: true,
                worked_at: Time::ZERO,
                topics_due: Time::ZERO,
            },
            lock_kind,
            paused_queues: BTreeSet::new(),
            next_round: Time::ZERO,
        }
    }

    pub fn add_topic(&mut self, topic: &Topic, now: Time) {
        // Far above the number of inquiries that any earlier subscription has made.
        let first_inquiry = self.shared.agenda.next_number() << 24;
        let mut state = TopicState {
            assignment: Default::default(),
            matches_assignment: true,
            reading: None,
            origin: Origin::new(now, first_inquiry),
            rivals: Default::default(),
            filter_check: FilterCheck::of(&topic.filter),
            bans: BTreeMap::new(),
            message_bytes: None,
            reports_due: BTreeMap::new(),
        };
        state.rivals.update(topic, &self.shared.peers);
        self.topics.insert(topic.id, state);
        self.indexes.insert(topic.id, BTreeMap::new());
        self.census.add_topic(topic.id);
    }

    /// It must have no queues left.
    pub fn remove_topic(&mut self, topic: TopicId) {
        self.topics.remove(topic);
        self.indexes.remove(topic);
        self.census.remove_topic(topic);
    }

    /// Does all that is due for the topics and the queues.
    pub fn advance(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        self.take_file_replies(memory, cx);
        let answered = std::mem::take(&mut self.answered_topics);
        if self.shared.topics_due <= cx.now {
            self.shared.topics_due = cx.timed(|cx| self.advance_topics(|_| true, cx));
        } else if !answered.is_empty() {
            let due = cx.timed(|cx| self.advance_topics(|topic| answered.contains(&topic), cx));
            self.shared.topics_due = self.shared.topics_due.min(due);
        }
        self.shared.agenda.touch_those_due(cx.now);
        // Queues that are in line for a busy broker pull first, or the ones that have just been answered would starve them.
        while let Some(key) = self.shared.brokers.poll_line() {
            if self.is_current(key) {
                self.queues[key.index].leave_line_for_node();
                self.serve(key.index, memory, cx);
            }
        }
        for _ in 0..self.shared.agenda.touched_count().min(QUEUES_PER_TURN) {
            if let Some(index) = self.shared.agenda.pop_touched() {
                self.serve(index, memory, cx);
            }
        }
    }

    fn advance_topics(&mut self, is_chosen: impl Fn(TopicId) -> bool, cx: &mut Context<'_>) {
        let is_in_group = cx.member.is_in_group();
        for topic in
            cx.topics.iter().filter(|topic| topic.is_subscribed && is_in_group && is_chosen(topic.id))
        {
            let state = &mut self.topics[topic.id];
            if state.reading.is_none() {
                state.origin.advance(topic, &mut self.shared.brokers, cx);
            }
            let has_passed = cx.options.model != Model::Pop
                && state.filter_check.advance(topic, &mut self.shared.brokers, cx);
            if state.origin.take_news() || has_passed {
                self.shared.agenda.emit(Effect::OriginKnown);
                self.touch_topic(topic.id);
            }
        }
    }

    fn serve(&mut self, index: usize, memory: &mut Memory, cx: &mut Context<'_>) {
        let (queue, mut env) = self.open(index, memory);
        let due = cx.timed(|cx| queue.serve(&mut env, cx));
        if queue.is_gone() {
            return self.remove(index);
        }
        self.census.count(&self.queues[index]);
        self.shared.agenda.set_timer(index, due);
    }

    fn remove(&mut self, index: usize) {
        let queue = self.queues.remove(index);
        self.indexes[queue.topic()].remove(queue.queue());
        self.census.forget(&queue);
        self.shared.agenda.remove(index);
        let state = &mut self.topics[queue.topic()];
        if state.assignment.queues.contains(queue.queue()) {
            state.matches_assignment = false;
        }
    }

    /// Sends what the queues have asked for together, and tells the application what has changed hands.
    pub fn end_pass(&mut self, cx: &mut Context<'_>) {
        let is_current = |key: QueueKey| self.queues.get(key.index).is_some_and(|queue| queue.key() == key);
        self.shared.locker.flush(is_current, &mut self.shared.brokers, cx);
        self.shared.announcer.flush(cx.events);
    }

    pub fn next_deadline(&self, now: Time) -> Time {
        let has_replies = self.shared.brokers.store.file().is_some_and(OffsetFile::has_replies);
        if has_replies { now } else { self.shared.agenda.next_deadline(now).min(self.shared.topics_due) }
    }

    /// Whether a call has left work for [`Pulls::advance`] since this was last asked.
    #[inline]
    pub fn take_wish_for_pass(&mut self) -> bool {
        self.shared.agenda.take_wish_for_pass()
    }

    /// Exchanges the effects for the empty `spare`.
    pub fn swap_effects(&mut self, spare: &mut Vec<Effect>) {
        self.shared.agenda.swap_effects(spare);
    }

    pub fn drain_requests(&mut self) -> impl Iterator<Item = Outgoing<Request>> {
        self.shared.brokers.outbox.drain()
    }

    pub fn gathering_time(&self) -> Duration {
        self.shared.brokers.gathering_time()
    }

    pub fn has_unsaved_offsets(&self) -> bool {
        self.shared.brokers.store.file().is_some_and(OffsetFile::has_unsaved)
    }

    pub fn poll_save(&mut self) -> Option<Save> {
        self.shared.brokers.store.file_mut()?.poll_save()
    }

    pub fn handle_saved(&mut self, save: Save, result: Result<()>) {
        if let Some(file) = self.shared.brokers.store.file_mut() {
            file.handle_saved(save, result);
            self.shared.agenda.want_pass();
        }
    }

    /// Where the group began on a topic's broker, once its master has the mark; or what hinders that.
    pub fn beginning(&self, topic: TopicId, broker: &str, home: &Home) -> Result<Option<Mark>> {
        let origin = &self.topics[topic].origin;
        match (origin.beginning_at(broker, home), origin.error_on(broker)) {
            (None, Some(error)) => Err(error.clone()),
            (mark, _) => Ok(mark),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn has_queue_of(&self, topic: TopicId) -> bool {
        !self.indexes[topic].is_empty()
    }

    pub fn has_queue_at(&self, address: &str) -> bool {
        self.queues.iter().any(|(_, queue)| queue.has_home_at(address))
    }

    pub fn has_paused_queues(&self) -> bool {
        !self.paused_queues.is_empty()
    }

    /// How many of a topic's queues have been told as assigned.
    pub fn announced_count(&self, topic: TopicId) -> usize {
        self.census.announced(topic)
    }

    /// The queues that the application has been told are its own.
    pub fn announced(&self) -> Vec<Queue> {
        let own = self.queues.iter().filter(|(_, queue)| queue.is_announced() && !queue.info().is_retry);
        let mut queues: Vec<Queue> = own.map(|(_, queue)| queue.info().queue.clone()).collect();
        queues.sort();
        queues
    }

    /// Whether one of the application's queues is being taken or given up.
    pub fn is_moving(&self) -> bool {
        self.census.is_any_moving()
    }

    /// The indexes of a topic's queues in their order, or of those that come `after` some queue of any topic.
    pub fn indexes_of(&self, topic: TopicId, after: Option<&Queue>) -> impl Iterator<Item = usize> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.indexes[topic].range::<Queue, _>((start, Bound::Unbounded)).map(|(_, index)| *index)
    }

    pub fn status(&self, index: usize, cx: &Context<'_>) -> QueueStatus<'_> {
        let queue = &self.queues[index];
        queue.status(&self.topics[queue.topic()], &self.shared, cx)
    }

    /// The same as in the queue's status, at a fraction of the cost.
    pub fn trouble(&self, index: usize) -> Option<&Error> {
        let queue = &self.queues[index];
        queue.trouble(&self.topics[queue.topic()])
    }

    pub fn take_sample(&mut self, index: usize, limit: Option<Limit>, elapsed: Duration, now: Time) {
        self.queues[index].take_sample(limit, elapsed, &mut self.shared, now);
    }

    /// A queue, and all that it may touch.
    #[inline]
    fn open<'a>(&'a mut self, index: usize, memory: &'a mut Memory) -> (&'a mut ProcessQueue, Env<'a>) {
        let queue = &mut self.queues[index];
        let topic = &mut self.topics[queue.topic()];
        (queue, Env { shared: &mut self.shared, topic, memory })
    }

    /// Runs `work` on each of the queues, and has them looked at.
    fn update(
        &mut self,
        indexes: Vec<usize>,
        memory: &mut Memory,
        mut work: impl FnMut(&mut ProcessQueue, &mut Env<'_>),
    ) {
        for index in indexes {
            let (queue, mut env) = self.open(index, memory);
            work(queue, &mut env);
            self.shared.agenda.touch(index);
        }
    }

    fn all(&self) -> Vec<usize> {
        self.queues.iter().map(|(index, _)| index).collect()
    }

    fn all_of(&self, topic: TopicId) -> Vec<usize> {
        self.indexes[topic].values().copied().collect()
    }

    fn touch_topic(&mut self, topic: TopicId) {
        self.indexes[topic].values().for_each(|index| self.shared.agenda.touch(*index));
    }

    fn is_current(&self, key: QueueKey) -> bool {
        self.queues.get(key.index).is_some_and(|queue| queue.key() == key)
    }

    /// `queue` is as brokers know it.
    fn find(&self, queue: &Queue, cx: &Context<'_>) -> Option<usize> {
        self.indexes[cx.topics.named(&queue.topic)?.id].get(queue).copied()
    }
}

impl Source for Pulls {
    #[inline]
    fn candidate(&mut self, queue: usize, batch: u64, cx: &mut Context<'_>) -> Option<Candidate> {
        let queue = &mut self.queues[queue];
        queue.candidate(batch, &mut self.topics[queue.topic()], &mut self.shared.agenda, cx)
    }

    #[inline]
    fn take(&mut self, message: MessageKey, token: Token, batch: u64, cx: &Context<'_>) -> Taken {
        self.shared.worked_at = cx.now;
        self.queues[message.queue].take(message.number, token, batch, &mut self.shared.agenda, cx.now)
    }

    #[inline]
    fn take_run(
        &mut self,
        queue: usize,
        cx: &Context<'_>,
        accept: impl FnMut(MessageKey, Taken) -> Accepted,
    ) {
        self.queues[queue].take_run(&mut self.shared.agenda, cx, accept);
    }

    #[inline]
    fn next_turn(&self, queue: usize, cx: &Context<'_>) -> NextTurn {
        self.queues[queue].next_turn(cx)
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
        self.shared.worked_at = cx.now;
        if !self.queues.get(message.queue).is_some_and(|queue| queue.is_out(message.number, token)) {
            self.forget_token(token, cx);
            return false;
        }
        let (queue, mut env) = self.open(message.queue, memory);
        queue.settle(message.number, ending, &mut env, cx)
    }

    fn forget_token(&mut self, token: Token, cx: &Context<'_>) {
        let mut queues = self.queues.iter_mut().filter(|_| cx.is_ordered());
        if let Some(index) =
            queues.find_map(|(index, queue)| queue.forget_token(token, cx.now).then_some(index))
        {
            self.shared.agenda.touch(index);
        }
    }

    fn report_slow(&mut self, message: MessageKey, cx: &mut Context<'_>) {
        let why = "has long been with the application; set consume_timeout_ms to retry such messages";
        self.queues[message.queue].report_held(message.number, why, cx);
    }

    fn report_throttling(&mut self, queue: usize, limit: Limit, cx: &mut Context<'_>) {
        let queue = &self.queues[queue];
        queue.report_throttling(limit, &mut self.topics[queue.topic()], cx);
    }
}
