//! Shares the memory budget, and each topic's limits, among the queues.
//!
//! A topic may grow while it holds less than three times what is still free. So one alone takes at most three
//! quarters of the budget, and however many have a backlog, room remains for inflating and for a quiet topic.

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use super::Core;
use super::owned::Owned;
use super::pull::PullTag;
use super::status::Limit;
use super::topic::{Topic, Usage};
use super::window::OVERHEAD_BYTES;
use crate::flow::budget::{Charge, Claim};
use crate::time::{Time, Timer, ms};
use crate::wire::record;

/// How long a message waits for room before what was fetched ahead is dropped for it.
const PATIENCE: Duration = ms(1000);

#[derive(Default)]
pub(super) struct Room {
    pub limit: Usage,
    /// What is unfinished, and what pulls are expected to bring.
    pub usage: Usage,
    active_queues: u32,
    pub message_bytes: Option<usize>,
    /// Queues that have nothing in flight and wait for room to pull, in order.
    pub waiting: VecDeque<usize>,
    /// What the first of them lacks.
    lacking: Option<Limit>,
    /// Since when that line has not moved.
    stuck_since: Option<Time>,
    /// Since when the topic has held nothing and still found no room.
    starved_since: Option<Time>,
    pub inflating: Option<Inflating>,
    /// The room that `inflating` waited for.
    pub prepaid: Option<Charge>,
    claim: Option<Claim>,
}

/// A topic delivers and pulls nothing while its next message waits for room to inflate.
pub(super) struct Inflating {
    pub bytes: usize,
    pub since: Time,
    pub has_shed: bool,
}

impl Room {
    /// Whether the topic's own limits may be what its queues wait for.
    #[inline]
    pub fn is_at_limit(&self) -> bool {
        self.usage.messages >= self.limit.messages || self.usage.bytes >= self.limit.bytes
    }

    /// Grows `charge`, of which `counted` is in the topic's usage already.
    fn grow(&self, charge: &mut Charge, bytes: usize, counted: Usage) -> bool {
        let others = cost(self.usage - counted);
        charge.grow_to(bytes, if others == 0 { 0 } else { (others + bytes) / 3 })
    }
}

fn cost(usage: Usage) -> usize {
    usage.bytes + usage.messages as usize * OVERHEAD_BYTES
}

/// Decides, from its length alone, whether a reply's body is kept. Returns how many of its bytes are.
pub(super) fn admit(
    queues: &mut Slab<Owned>,
    topics: &Slab<Topic>,
    is_claimed: bool,
    tag: &mut PullTag,
    body_len: usize,
) -> usize {
    let Some(owned) = queues.get_mut(tag.key.index).filter(|owned| owned.epoch == tag.key.epoch) else {
        return 0;
    };
    let (room, is_alone) = (&topics[owned.topic].room, owned.pipeline.in_flight.len() == 1);
    let Some(pull) = owned.pipeline.find(tag.id).filter(|_| body_len > 0) else { return 0 };
    let messages = (pull.asked as usize).min(body_len / record::MIN_BYTES);
    let needed = body_len + messages * OVERHEAD_BYTES;
    // A reply that nothing was reserved for must not pass the queues that are waiting their turn.
    let may_grow = !is_claimed && (!tag.is_held || room.waiting.is_empty());
    // Only one message, with nothing beside it, may exceed the budget.
    let is_too_large = needed > pull.reserved.limit() && !(messages == 1 && is_alone);
    if needed > pull.reserved.bytes()
        && !(may_grow && !is_too_large && room.grow(&mut pull.reserved, needed, pull.expected))
    {
        return size_of::<u32>();
    }
    pull.reserved.shrink_to(needed);
    pull.expected.bytes = body_len;
    tag.admitted = Some(pull.reserved.take());
    body_len
}

impl Core {
    /// Brings the topic's usage up to date with a queue's.
    pub(super) fn account(&mut self, index: usize) {
        let is_paused = self.is_paused(index);
        let owned = &mut self.queues[index];
        let room = &mut self.topics[owned.topic].room;
        let usage =
            Usage::new(owned.window.unfinished, owned.window.unfinished_bytes) + owned.pipeline.expected();
        room.usage = room.usage - std::mem::replace(&mut owned.accounted, usage) + usage;
        let is_active = usage.messages > 0
            || ((owned.pipeline.has_backlog() || owned.pulling.waits_for_room) && !is_paused);
        let change = i32::from(is_active) - i32::from(std::mem::replace(&mut owned.is_active, is_active));
        room.active_queues = room.active_queues.wrapping_add_signed(change);
        self.active_queues = self.active_queues.wrapping_add_signed(change);
    }

    pub(super) fn share_of_topic(&self, topic: usize) -> Usage {
        let Room { limit, active_queues, .. } = self.topics[topic].room;
        Usage::new(limit.messages / active_queues.max(1), limit.bytes / active_queues.max(1) as usize)
    }

    pub(super) fn share_of_budget(&self) -> usize {
        self.budget.limit() / 4 * 3 / self.active_queues.max(1) as usize
    }

    /// Reserves room for a pull, and returns how much of `wanted` it got. A head pull that gets none waits in line.
    pub(super) fn reserve(
        &mut self,
        index: usize,
        wanted: Usage,
        is_head: bool,
        charge: &mut Charge,
        now: Time,
    ) -> Result<Usage, Limit> {
        let owned = &mut self.queues[index];
        let room = &mut self.topics[owned.topic].room;
        let left = room.limit - room.usage;
        let message_bytes = wanted.bytes / wanted.messages.max(1) as usize;
        let most = wanted
            .messages
            .min(left.messages)
            .min(u32::try_from(left.bytes.div_ceil(message_bytes.max(1))).unwrap_or(u32::MAX));
        let is_turn = room.waiting.front().is_none_or(|first| *first == index);
        let may_take =
            is_turn && room.inflating.is_none() && (room.claim.is_some() || !self.budget.is_claimed());
        // A head pull makes do with one message, so that a queue never waits for more room than it needs.
        for messages in
            [most, most.min(u32::from(is_head))].into_iter().filter(|messages| may_take && *messages > 0)
        {
            let granted = Usage::new(messages, messages as usize * message_bytes);
            if (messages == 1 || cost(granted) <= self.budget.limit())
                && room.grow(charge, cost(granted), Usage::default())
            {
                if std::mem::take(&mut owned.pulling.waits_for_room) {
                    room.waiting.retain(|other| *other != index);
                }
                (room.stuck_since, room.starved_since, room.claim) = (None, None, None);
                return Ok(granted);
            }
        }
        if is_head {
            owned.pipeline.abandon();
            if !std::mem::replace(&mut owned.pulling.waits_for_room, true) {
                room.waiting.push_back(index);
            }
            if is_turn {
                room.starved_since = (room.usage.messages == 0).then(|| room.starved_since.unwrap_or(now));
            }
        }
        let limit = match left {
            Usage { messages: 0, .. } => Limit::TopicMessages,
            Usage { bytes: 0, .. } => Limit::TopicBytes,
            _ => room.lacking.filter(|_| !is_turn).unwrap_or(Limit::Memory),
        };
        Err(*room.lacking.insert(limit))
    }

    /// Gives room that has come free to whoever waits for it.
    pub(super) fn share_room(&mut self, timer: &mut Timer) {
        let is_claimed = self.budget.is_claimed();
        if is_claimed && !self.has_shed_for_claim {
            self.shed_for_room(None);
        }
        self.has_shed_for_claim = is_claimed;
        let is_waiting =
            |room: &Room| !room.waiting.is_empty() || room.inflating.is_some() || room.claim.is_some();
        let mut waiting: Vec<usize> =
            self.topics.iter().filter(|(_, topic)| is_waiting(&topic.room)).map(|(at, _)| at).collect();
        // Whoever holds least goes first.
        waiting.sort_by_key(|topic| self.topics[*topic].room.usage.bytes);
        for topic in waiting {
            self.budget.watch();
            self.find_room_to_inflate(topic, timer);
            self.find_room_to_pull(topic, timer);
        }
    }

    fn find_room_to_pull(&mut self, topic: usize, timer: &mut Timer) {
        while let Some(&first) = self.topics[topic].room.waiting.front() {
            // It gets back in line, at the front since the line is empty, only if it still lacks room.
            let mut others = std::mem::take(&mut self.topics[topic].room.waiting);
            others.pop_front();
            self.queues[first].pulling.waits_for_room = false;
            self.may_speculate = false;
            self.serve_now(first, timer.now);
            self.may_speculate = true;
            let room = &mut self.topics[topic].room;
            let is_still_waiting = std::mem::replace(&mut room.waiting, others).contains(&first);
            if is_still_waiting {
                room.waiting.push_front(first);
                break;
            }
        }
        let room = &mut self.topics[topic].room;
        room.stuck_since = (!room.waiting.is_empty()).then(|| room.stuck_since.unwrap_or(timer.now));
        if room.stuck_since.take_if(|since| timer.due(*since + PATIENCE)).is_some() {
            self.reclaim_from_stuck_queues(timer.now);
            timer.wake_at(timer.now);
        }
        let room = &mut self.topics[topic].room;
        if room.inflating.is_none() {
            room.starved_since.take_if(|_| room.waiting.is_empty());
            match room.starved_since.is_some_and(|since| timer.due(since + PATIENCE)) {
                true => drop(room.claim.get_or_insert_with(|| self.budget.claim())),
                false => room.claim = None,
            }
        }
    }

    fn find_room_to_inflate(&mut self, index: usize, timer: &mut Timer) {
        let Topic { room, turn, .. } = &mut self.topics[index];
        room.inflating.take_if(|_| turn.queues.is_empty());
        let Some(inflating) = &mut room.inflating else { return };
        let may_take = room.claim.is_some() || !self.budget.is_claimed();
        room.prepaid = may_take.then(|| self.budget.charge_inflated(inflating.bytes)).flatten();
        if room.prepaid.is_none() {
            let is_huge = inflating.bytes > self.budget.limit() / 8 && turn.in_flight == 0;
            if !is_huge && !timer.due(inflating.since + PATIENCE) {
                return;
            }
            if !std::mem::replace(&mut inflating.has_shed, true) {
                timer.wake_at(timer.now);
                return self.shed_for_room(Some(index));
            }
            if turn.in_flight > 0
                || !(inflating.bytes > self.budget.limit() / 2 || timer.due(inflating.since + PATIENCE))
            {
                return;
            }
            if room.claim.is_none() {
                self.budget.forget_heap_peak();
                room.claim = Some(self.budget.claim());
                return timer.wake_at(timer.now);
            }
            // Nothing more will come free by waiting.
            if self.dispatcher.running > 0 || self.budget.has_inflated_bodies() {
                return;
            }
            room.prepaid = Some(self.budget.overdraw_inflated(inflating.bytes));
        }
        (room.inflating, room.claim) = (None, None);
        timer.wake_at(timer.now);
        self.dispatcher.has_news = true;
    }

    /// A queue may have taken all the room while it was alone. If it or its broker then stands still, no room would come free.
    fn reclaim_from_stuck_queues(&mut self, now: Time) {
        for index in self.queue_indexes() {
            let (bounds, memory_share) = (self.bounds(index, u64::MAX), self.share_of_budget());
            let topic_share = self.share_of_topic(self.queues[index].topic);
            let owned = &mut self.queues[index];
            let is_above_share =
                owned.accounted - topic_share != Usage::default() || cost(owned.accounted) > memory_share;
            let is_stuck = owned.first_since + PATIENCE <= now
                && owned.window.peek(bounds).is_err()
                && owned.window.fresh() > 0;
            if is_stuck && is_above_share {
                owned.shed();
            } else if !owned.pipeline.stop_expecting(PATIENCE, now) {
                continue;
            }
            self.account(index);
            self.touch(index);
        }
    }

    /// Drops what one topic's queues, or all queues, have fetched and not yet offered.
    fn shed_for_room(&mut self, topic: Option<usize>) {
        for index in self.queue_indexes() {
            let owned = &mut self.queues[index];
            if topic.is_none_or(|topic| topic == owned.topic) && owned.accounted.messages > 0 {
                owned.shed();
                self.account(index);
                self.touch(index);
            }
        }
    }
}
