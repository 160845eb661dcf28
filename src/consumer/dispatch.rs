//! Picks the messages that run next: by fair turn, within the limits on rate and on work in flight.

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use super::Core;
use super::delivery::{Delivery, Token};
use super::gate::{Gate, Shut};
use super::haste::Haste;
use super::memory::Inflating;
use super::presence::Return;
use super::status::Limit;
use super::topic::Topic;
use super::window::{Block, Bounds};
use crate::config::Ordering;
use crate::flow::adaptive::AdaptiveLimit;
use crate::time::{Time, ms};
use crate::wire::properties;

/// A token is a serial number above an index into the flights.
const INDEX_BITS: u32 = 24;
pub(super) const FLIGHTS_MAX: u32 = 1 << INDEX_BITS;
const PAUSED_RETRY_AGAIN: Duration = ms(500);

/// A message that has been delivered and is not settled.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub token: Token,
    pub queue: usize,
    pub number: u64,
    /// The topic whose limits it counts against, which for a retry is its first.
    pub topic: usize,
    pub batch: usize,
}

pub(super) struct BatchState {
    pub topic: usize,
    /// None while the batch is being filled.
    pub started: Option<Time>,
    pub unsettled: u32,
    pub judged: u32,
    pub failed: u32,
}

pub(super) struct Dispatcher {
    /// Topics that may have something to deliver.
    pub turns: VecDeque<usize>,
    pub flights: Slab<Flight>,
    pub batches: Slab<BatchState>,
    /// Batches that are with the application.
    pub running: u32,
    pub gate: Gate,
    pub adaptive: AdaptiveLimit,
    pub haste: Haste,
    /// Something has changed since a poll last found nothing.
    pub has_news: bool,
    /// When a limit or a batch's wait next ends.
    pub due: Time,
    pub timeouts_due: Time,
    pub last_serial: u64,
}

impl Dispatcher {
    pub fn flight_index(&self, token: Token) -> Option<usize> {
        let index = (token.0 % u64::from(FLIGHTS_MAX)) as usize;
        self.flights.get(index).is_some_and(|flight| flight.token == token).then_some(index)
    }

    /// Its serial number is new, so no flight matches it.
    pub fn token_without_flight(&mut self) -> Token {
        Token(self.next_serial() << INDEX_BITS)
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial = self.last_serial % ((1 << (63 - INDEX_BITS)) - 1) + 1;
        self.last_serial
    }
}

/// A topic's part in dispatch.
#[derive(Default)]
pub(super) struct Turn {
    /// Queues that may have something to deliver.
    pub queues: VecDeque<usize>,
    is_queued: bool,
    pub weight: u32,
    taken: u32,
    pub gate: Gate,
    pub in_flight: u32,
    pub running: u32,
    /// A batch that is waiting to fill up.
    pub open: Option<(Filling, Vec<Delivery>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Filling {
    pub index: usize,
    serial: u64,
    bytes: usize,
    closes_at: Time,
}

impl Turn {
    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.running == 0 && self.open.is_none()
    }
}

impl Core {
    /// Puts a queue in line if it may have something to deliver.
    #[inline]
    pub(super) fn offer(&mut self, index: usize) {
        let owned = &mut self.queues[index];
        if owned.window.has_waiting() && owned.deliver_until > Time::ZERO {
            let turn = &mut self.topics[owned.topic].turn;
            if !std::mem::replace(&mut owned.in_turn, true) {
                turn.queues.push_back(index);
            }
            if !std::mem::replace(&mut turn.is_queued, true) {
                self.dispatcher.turns.push_back(owned.topic);
            }
            self.dispatcher.has_news = true;
        }
    }

    /// Whether [`Core::take`] is worth calling. It is never false when that would give a batch.
    #[inline]
    pub fn may_deliver(&mut self, now: Time) -> bool {
        if self.has_direct() {
            return true;
        }
        if !self.dispatcher.has_news || self.dispatcher.turns.is_empty() {
            return false;
        }
        // A batch that is filling has passed the consumer's gate already.
        let is_filling = self.dispatcher.batches.len() > self.dispatcher.running as usize;
        let verdict =
            self.check_workers(now).and_then(|()| if is_filling { Ok(()) } else { self.check_consumer(now) });
        if let Err(shut) = verdict {
            self.dispatcher.has_news = false;
            self.note_shut(self.dispatcher.turns[0], shut, now);
        }
        verdict.is_ok()
    }

    /// Fills the empty `out` with a batch, if one may run now.
    pub fn take(&mut self, out: &mut Vec<Delivery>, now: Time) -> bool {
        self.show_life(Return::Polling);
        if !self.may_deliver(now) {
            return false;
        }
        if let Some(direct) = self.take_direct() {
            out.push(direct);
            return true;
        }
        for _ in 0..self.dispatcher.turns.len() {
            let topic = self.dispatcher.turns[0];
            let is_taken = self.take_from_topic(topic, out, now);
            let turn = &mut self.topics[topic].turn;
            turn.taken += 1;
            turn.is_queued = !turn.queues.is_empty() || turn.open.is_some();
            if !turn.is_queued || !is_taken || turn.taken >= turn.weight {
                turn.taken = 0;
                self.dispatcher.turns.pop_front();
                self.dispatcher.turns.extend(turn.is_queued.then_some(topic));
            }
            if is_taken {
                return true;
            }
        }
        self.dispatcher.has_news = false;
        false
    }

    fn take_from_topic(&mut self, topic: usize, out: &mut Vec<Delivery>, now: Time) -> bool {
        if let Err(shut) = self.check_topic_workers(topic) {
            self.note_shut(topic, shut, now);
            return false;
        }
        let mut filling = match self.topics[topic].turn.open.take() {
            Some((filling, deliveries)) => {
                *out = deliveries;
                filling
            }
            None => Filling {
                index: self.dispatcher.batches.insert(BatchState {
                    topic,
                    started: None,
                    unsettled: 0,
                    judged: 0,
                    failed: 0,
                }),
                serial: self.dispatcher.next_serial(),
                bytes: 0,
                closes_at: now + self.config.options.batch_wait_ms,
            },
        };
        filling.closes_at = filling.closes_at.min(now + self.config.options.batch_wait_ms);
        let is_full = self.fill(topic, &mut filling, out, now);
        if out.is_empty() {
            self.dispatcher.batches.remove(filling.index);
            return false;
        }
        if !is_full && now < filling.closes_at {
            self.deliver_again_at(filling.closes_at);
            self.topics[topic].turn.open = Some((filling, std::mem::take(out)));
            return false;
        }
        self.start_batch(topic, filling.index, out.len(), now);
        true
    }

    fn start_batch(&mut self, topic: usize, batch: usize, len: usize, now: Time) {
        let dispatcher = &mut self.dispatcher;
        if dispatcher.running == 0 {
            self.progress_at = now;
        }
        dispatcher.batches[batch].started = Some(now);
        dispatcher.running += 1;
        dispatcher.haste.start(batch, now);
        dispatcher.adaptive.started(now);
        self.topics[topic].turn.running += 1;
        self.counters.delivered += len as u64;
        if dispatcher.timeouts_due == Time::NEVER {
            dispatcher.timeouts_due = now + self.config.options.consume_timeout_ms;
            self.wants_advance |= dispatcher.timeouts_due < self.deadline;
        }
    }

    /// Returns whether the batch is full. Each queue gets one run at a time, and then goes to the back.
    fn fill(&mut self, topic: usize, filling: &mut Filling, out: &mut Vec<Delivery>, now: Time) -> bool {
        let options = &self.config.options;
        let (size, max_bytes) =
            (options.batch_size as usize, options.batch_max_bytes.wrapping_sub(1).saturating_add(1));
        // Queues that wait for another topic's limits stay in line, so this bounds the round.
        let mut untried = self.topics[topic].turn.queues.len();
        while out.len() < size && filling.bytes < max_bytes {
            let Some(&index) = self.topics[topic].turn.queues.front().filter(|_| untried > 0) else {
                return false;
            };
            let delivery = match self.next_of_queue(index, filling, now) {
                Ok(delivery) => delivery,
                Err(Some(shut)) if !self.topics[topic].is_retry || shut.limit == Limit::Memory => {
                    self.note_shut(topic, shut, now);
                    return false;
                }
                Err(shut) => {
                    shut.into_iter().for_each(|shut| self.note_shut(topic, shut, now));
                    self.end_run(index, shut.is_some());
                    untried -= 1;
                    continue;
                }
            };
            out.push(delivery);
            if out.len() >= size || filling.bytes >= max_bytes {
                let has_more = self.queues[index].window.has_waiting()
                    && self.config.options.ordering != Ordering::Queue;
                self.end_run(index, has_more);
            }
        }
        true
    }

    fn end_run(&mut self, index: usize, stays_in_line: bool) {
        let owned = &mut self.queues[index];
        let Topic { turn: Turn { queues, .. }, room, .. } = &mut self.topics[owned.topic];
        // It was for this queue's next message.
        room.prepaid = None;
        owned.in_turn = stays_in_line;
        // A draining queue holds up a hand-over, so it keeps its place.
        if !stays_in_line || owned.leave_by.is_none() || owned.source.is_retry {
            queues.pop_front();
            queues.extend(stays_in_line.then_some(index));
        }
    }

    pub(super) fn bounds(&self, index: usize, batch: u64) -> Bounds {
        let (owned, options) = (&self.queues[index], &self.config.options);
        // Half of the drain is left for handlers that turn out slower.
        let half_drain = options.drain_timeout_ms.as_micros() as u64 / 2;
        let run_ahead = (half_drain / (owned.handler_time.as_micros() as u64).max(1)) as usize;
        Bounds { span: options.queue_max_span, run_ahead, draining: owned.leave_by.is_some(), batch }
    }

    /// Fails with no limit if the queue itself has nothing to give.
    fn next_of_queue(
        &mut self,
        index: usize,
        filling: &mut Filling,
        now: Time,
    ) -> Result<Delivery, Option<Shut>> {
        if now >= self.queues[index].deliver_until || self.is_paused(index) {
            return Err(None);
        }
        let bounds = self.bounds(index, filling.serial);
        let (number, topic) = loop {
            let number = self.queues[index].window.peek(bounds).map_err(|block| {
                match block {
                    Block::Span => self.report_throttling(index, Limit::Span, now),
                    Block::HotKey => self.report_throttling(index, Limit::HotKey, now),
                    Block::Commit if self.queues[index].commit.is_at_rest() => self.touch(index),
                    Block::Commit | Block::Empty | Block::Order => {}
                }
                None
            })?;
            let topic = self.topic_of_message(index, number);
            if !self.topics[topic].paused || self.is_ordered() {
                break (number, topic);
            }
            // All topics share the retry queue, so a paused one must not block it.
            self.queues[index].window.step_over(number, now + PAUSED_RETRY_AGAIN);
            self.touch(index);
        };
        self.check_consumer(now)?;
        self.check_topic(topic, now)?;

        let owned = &mut self.queues[index];
        let room = &mut self.topics[owned.topic].room;
        let prepaid = room.prepaid.take();
        let room = match owned.window.slot(number).inflated_len as usize {
            _ if room.inflating.is_some() => return Err(Some(Shut::indefinitely(Limit::Memory))),
            0 => None,
            bytes => {
                let prepaid = prepaid.filter(|prepaid| prepaid.bytes() >= bytes);
                let Some(charge) = prepaid
                    .or_else(|| (!self.budget.is_claimed()).then(|| self.budget.charge_inflated(bytes))?)
                else {
                    (room.inflating, self.wants_advance) =
                        (Some(Inflating { bytes, since: now, has_shed: false }), true);
                    return Err(Some(Shut::indefinitely(Limit::Memory)));
                };
                Some(Box::new(charge))
            }
        };

        let dispatcher = &mut self.dispatcher;
        let flight = dispatcher.flights.vacant_key();
        let token = Token(dispatcher.next_serial() << INDEX_BITS | flight as u64);
        dispatcher.flights.insert(Flight { token, queue: index, number, topic, batch: filling.index });
        dispatcher.batches[filling.index].unsettled += 1;
        let slot = owned.window.take(number, flight as u32, filling.serial);
        let stored = slot.stored.clone().expect("only a finished slot lacks its record");
        let (retries, bytes) = (slot.retries, slot.body_len);
        let turn = &mut self.topics[topic].turn;
        turn.in_flight += 1;
        turn.gate.pass(now, bytes);
        dispatcher.gate.pass(now, bytes);
        filling.bytes += bytes as usize;
        owned.delivered_at = now;
        if bounds.draining {
            filling.closes_at = now;
        }
        if owned.window.fresh() == 0 && owned.pulling.resume_at.is_some() {
            self.touch(index);
        }
        Ok(Delivery { token, stored, retries, room })
    }

    #[inline]
    pub(super) fn topic_of_message(&self, index: usize, number: u64) -> usize {
        let owned = &self.queues[index];
        let first_topic = || {
            let record = owned.window.get(number)?.stored.as_ref()?.record();
            let name = properties::get(record.properties, properties::RETRY_TOPIC)?;
            self.topic_indexes.get(str::from_utf8(name).ok()?).copied()
        };
        owned.source.is_retry.then(first_topic).flatten().unwrap_or(owned.topic)
    }

    fn note_shut(&mut self, topic: usize, shut: Shut, now: Time) {
        self.deliver_again_at(shut.until);
        // A callback's threads all being busy is no news.
        if let Some(&index) =
            self.topics[topic].turn.queues.front().filter(|_| shut.limit != Limit::Concurrency)
        {
            self.report_throttling(index, shut.limit, now);
        }
    }

    pub(super) fn deliver_again_at(&mut self, time: Time) {
        self.dispatcher.due = self.dispatcher.due.min(time);
        self.wants_advance |= time < self.deadline;
    }
}
