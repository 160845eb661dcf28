//! Fills a batch from one topic's queues.

use super::Dispatcher;
use super::flights::Flight;
use crate::config::Options;
use crate::consumer::context::Context;
use crate::consumer::delivery::{Delivery, Token};
use crate::consumer::limit::{Limit, Throttle};
use crate::consumer::memory::Memory;
use crate::consumer::source::{Accepted, MessageKey, NextTurn, Source, Taken, slot_of};
use crate::consumer::topics::TopicId;
use crate::flow::budget::Charge;
use crate::time::Time;

/// A batch, until its last message is settled.
pub(super) struct Batch {
    /// That of its queues.
    pub topic: TopicId,
    /// None while the batch is being filled.
    pub started: Option<Time>,
    pub unsettled: u32,
    /// The messages whose outcome says something of the downstream, and those of them that failed.
    pub judged: u32,
    pub failed: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Filling {
    pub index: usize,
    topic: TopicId,
    serial: u64,
    bytes: usize,
    closes_at: Time,
}

impl Filling {
    #[inline]
    fn is_full(&self, out: &[Delivery], options: &Options) -> bool {
        let is_large = options.batch_max_bytes > 0 && self.bytes >= options.batch_max_bytes;
        out.len() >= options.batch_size as usize || is_large
    }
}

impl Dispatcher {
    pub(super) fn take_batch(
        &mut self,
        topic: TopicId,
        out: &mut Vec<Delivery>,
        source: &mut impl Source,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        if let Err(throttle) = self.check_topic_workers(topic, cx) {
            self.note_throttle(topic, throttle, source, cx);
            return false;
        }
        let mut filling = match self.turns[topic].open.take() {
            Some((filling, deliveries)) => {
                *out = deliveries;
                filling
            }
            None => {
                let index =
                    self.batches.insert(Batch { topic, started: None, unsettled: 0, judged: 0, failed: 0 });
                Filling { index, topic, serial: self.flights.next_serial(), bytes: 0, closes_at: Time::NEVER }
            }
        };
        filling.closes_at = filling.closes_at.min(cx.now + cx.options.batch_wait_ms);
        let is_full = self.fill(&mut filling, out, source, memory, cx);
        if out.is_empty() {
            self.batches.remove(filling.index);
            return false;
        }
        if !is_full && cx.now < filling.closes_at {
            self.due = self.due.min(filling.closes_at);
            self.turns[topic].open = Some((filling, std::mem::take(out)));
            return false;
        }
        self.start(filling, cx);
        cx.meters.totals.delivered += out.len() as u64;
        true
    }

    fn start(&mut self, filled: Filling, cx: &Context<'_>) {
        if self.running == 0 {
            self.progress_at = cx.now;
        }
        self.batches[filled.index].started = Some(cx.now);
        self.running += 1;
        self.turns[filled.topic].running += 1;
        self.quick.start(filled.index, cx.now);
        self.adaptive.started(cx.now);
        if self.timeouts_due == Time::NEVER {
            self.timeouts_due = cx.now + cx.options.consume_timeout_ms;
        }
    }

    /// Returns whether the batch is full. Each queue gets one run at a time, and then goes to the back.
    fn fill(
        &mut self,
        filling: &mut Filling,
        out: &mut Vec<Delivery>,
        source: &mut impl Source,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        let (topic, options) = (filling.topic, cx.options);
        // Queues that wait for another topic's limits stay in line, so this bounds the round.
        let mut untried = self.turns[topic].queues.len();
        while !filling.is_full(out, options) {
            let Some(&queue) = self.turns[topic].queues.front().filter(|_| untried > 0) else { return false };
            let next_turn = match self.take_message(queue, filling, out, source, memory, cx) {
                Ok(true) => {
                    if self.wants_more(filling, out, cx) && memory.is_inflating_nothing(topic) {
                        self.take_run(queue, filling, out, source, cx);
                    }
                    if !filling.is_full(out, options) {
                        continue;
                    }
                    source.next_turn(queue, cx)
                }
                Ok(false) => NextTurn::None,
                Err(throttle) => {
                    self.note_throttle(topic, throttle, source, cx);
                    // Another retry queue's next message may count against another topic.
                    if !cx.topics[topic].is_retry || throttle.limit == Limit::Memory {
                        return false;
                    }
                    NextTurn::Last
                }
            };
            untried -= 1;
            self.end_run(topic, queue, next_turn, memory);
        }
        true
    }

    /// Whether another message of the batch's own topic would fit in, and pass the limits.
    #[inline(always)]
    fn wants_more(&self, filling: &Filling, out: &[Delivery], cx: &Context<'_>) -> bool {
        !filling.is_full(out, cx.options)
            && self.check_consumer(cx.now).is_ok()
            && self.check_topic(filling.topic, cx).is_ok()
    }

    /// Takes the queue's next messages without asking about each. What ends the run is left to `take_message` to find.
    #[inline(never)]
    fn take_run(
        &mut self,
        queue: usize,
        filling: &mut Filling,
        out: &mut Vec<Delivery>,
        source: &mut impl Source,
        cx: &Context<'_>,
    ) {
        source.take_run(queue, cx, |message, Taken { stored, retries, body_len, .. }| {
            let token = self.flights.new_token();
            self.add_flight(token, (message, filling.topic), body_len, filling, cx.now);
            out.extend(std::iter::once_with(|| Delivery { token, stored, retries, room: None }));
            Accepted { token, wants_more: self.wants_more(filling, out, cx) }
        });
    }

    /// Counts a message into its batch, and against the limits of the consumer and of `topic`.
    #[inline(always)]
    fn add_flight(
        &mut self,
        token: Token,
        (message, topic): (MessageKey, TopicId),
        body_len: u32,
        filling: &mut Filling,
        now: Time,
    ) {
        self.flights.insert(Flight { token, message, topic, batch: filling.index, body_len });
        self.batches[filling.index].unsettled += 1;
        self.turns[topic].in_flight += 1;
        self.turns[topic].gate.pass(body_len, now);
        self.gate.pass(body_len, now);
        filling.bytes += body_len as usize;
    }

    fn end_run(&mut self, topic: TopicId, queue: usize, next_turn: NextTurn, memory: &mut Memory) {
        memory.drop_prepaid(topic);
        let line = &mut self.turns[topic].queues;
        match next_turn {
            NextTurn::First => {}
            NextTurn::Last => line.rotate_left(1),
            NextTurn::None => {
                line.pop_front();
                self.queues_in_line[slot_of(queue)] = false;
            }
        }
    }

    /// Returns false if the queue itself has nothing to give.
    #[inline]
    fn take_message(
        &mut self,
        queue: usize,
        filling: &mut Filling,
        out: &mut Vec<Delivery>,
        source: &mut impl Source,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> Result<bool, Throttle> {
        let Some(candidate) = source.candidate(queue, filling.serial, cx) else { return Ok(false) };
        self.check_consumer(cx.now)?;
        self.check_topic(candidate.topic, cx)?;
        let room = match candidate.inflated_len {
            0 if memory.is_inflating_nothing(filling.topic) => None,
            bytes => find_room(filling.topic, bytes, memory, cx.now)?,
        };

        let token = self.flights.new_token();
        let taken = source.take(candidate.key, token, filling.serial, cx);
        self.add_flight(token, (candidate.key, candidate.topic), taken.body_len, filling, cx.now);
        if taken.is_urgent {
            filling.closes_at = cx.now;
        }
        // Unlike `push`, this writes each field straight to its place, and a copy would stall the processor.
        let Taken { stored, retries, .. } = taken;
        out.extend(std::iter::once_with(|| Delivery { token, stored, retries, room }));
        Ok(true)
    }
}

#[cold]
fn find_room(
    topic: TopicId,
    bytes: usize,
    memory: &mut Memory,
    now: Time,
) -> Result<Option<Box<Charge>>, Throttle> {
    // A wait that has just begun needs a pass, which looks for room.
    let until = if memory.waits_to_inflate(topic) { Time::NEVER } else { now };
    let room = memory.room_to_inflate(topic, bytes, now).map_err(|limit| Throttle { limit, until })?;
    Ok(room.map(Box::new))
}
