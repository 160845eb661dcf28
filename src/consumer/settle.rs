//! What becomes of a message: finished, retried in place, or sent back to the broker.

use std::time::Duration;

use super::delivery::{Outcome, Token};
use super::dispatch::Flight;
use super::owned::{Phase, QueueKey};
use super::presence::Return;
use super::topic::Usage;
use super::window::State;
use super::{Core, Tag};
use crate::config::{Concurrency, Ordering};
use crate::error::{Error, ErrorCode, Result};
use crate::flow::adaptive::Sample;
use crate::time::{Time, Timer, ms};
use crate::wire::codes::request;
use crate::wire::{Frame, properties};

/// A stock broker's delay levels, from 1.
const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
const BROKERS_LEVEL: i8 = 0;
const DEAD_LETTER_LEVEL: i8 = -1;
const DEAD_LETTER_AGAIN: Duration = ms(1000);

fn level_for(delay: Duration) -> i8 {
    LEVEL_SECONDS.partition_point(|level| Duration::from_secs(*level) < delay).min(LEVEL_SECONDS.len() - 1)
        as i8
        + 1
}

impl Core {
    /// Returns false, and changes nothing, if the token is used up or its queue has been given up.
    #[inline]
    pub fn settle(&mut self, token: Token, outcome: Outcome, now: Time) -> bool {
        self.show_life(Return::Settling);
        self.progress_at = now;
        let Some(flight) = self.dispatcher.flight_index(token) else {
            return self.settle_without_flight(token, outcome, now);
        };
        let verdict =
            (outcome != Outcome::Release).then_some(matches!(outcome, Outcome::Ack | Outcome::DeadLetter));
        let flight = self.land(flight, verdict, now);
        self.apply(flight, outcome, now);
        true
    }

    fn settle_without_flight(&mut self, token: Token, outcome: Outcome, now: Time) -> bool {
        if let Some((index, owned)) =
            self.queues.iter_mut().find(|(_, owned)| owned.stragglers.tokens.contains(&token))
        {
            owned.stragglers.tokens.retain(|other| *other != token);
            // The unlock gets its full time from here.
            owned.leave_by =
                owned.leave_by.map(|time| if owned.phase == Phase::Unlocking { time.max(now) } else { time });
            self.touch(index);
        }
        self.settle_direct(token, outcome, now)
    }

    /// Dead-letters a message that cannot be read.
    pub fn reject(&mut self, token: Token, why: &str, now: Time) {
        let Some(flight) = self.dispatcher.flight_index(token) else {
            self.settle_without_flight(token, Outcome::Retry, now);
            return;
        };
        let flight = self.land(flight, None, now);
        let owned = &mut self.queues[flight.queue];
        let what = format_args!(
            "the message at offset {} {why}; it goes to the dead-letter topic",
            owned.window.slot(flight.number).offset
        );
        self.events.about(&owned.source.queue, ErrorCode::CorruptMessage, what);
        self.counters.delivered -= 1;
        self.apply(flight, Outcome::DeadLetter, now);
    }

    /// Takes back a message that the application has not seen. It needs `inflated_len` bytes, if that is not zero.
    pub fn take_back(&mut self, token: Token, inflated_len: usize, now: Time) {
        let Some(flight) = self.dispatcher.flight_index(token) else {
            self.settle_without_flight(token, Outcome::Retry, now);
            return;
        };
        let flight = self.land(flight, None, now);
        let slot = self.queues[flight.queue].window.slot(flight.number);
        slot.inflated_len = slot.inflated_len.max(u32::try_from(inflated_len).unwrap_or(u32::MAX));
        self.counters.delivered -= 1;
        self.refund(flight, now);
        self.apply(flight, Outcome::Release, now);
    }

    /// A message that the application never saw does not count against the rates.
    fn refund(&mut self, flight: Flight, now: Time) {
        let bytes = self.queues[flight.queue].window.slot(flight.number).body_len;
        self.dispatcher.gate.refund(now, bytes);
        self.topics[flight.topic].turn.gate.refund(now, bytes);
    }

    /// Voids a flight's token. `succeeded` is what the handler showed of the downstream, if anything.
    #[inline]
    fn land(&mut self, flight: usize, succeeded: Option<bool>, now: Time) -> Flight {
        let (dispatcher, options) = (&mut self.dispatcher, &self.config.options);
        let flight = dispatcher.flights.remove(flight);
        dispatcher.has_news = true;
        self.topics[flight.topic].turn.in_flight -= 1;
        let batch = &mut dispatcher.batches[flight.batch];
        batch.unsettled -= 1;
        batch.judged += u32::from(succeeded.is_some());
        batch.failed += u32::from(succeeded == Some(false));
        let Some(started) = batch.started else { return flight };
        if options.ordering == Ordering::Key && succeeded.is_some() {
            let (took, mean) = (now - started, &mut self.queues[flight.queue].handler_time);
            *mean = if took > *mean { (*mean + took) / 2 } else { *mean - (*mean - took) / 16 };
        }
        if batch.unsettled == 0 {
            let batch = dispatcher.batches.remove(flight.batch);
            if batch.judged > 0 && options.concurrency == Concurrency::Auto {
                let sample = Sample {
                    started,
                    messages: batch.judged,
                    failed: batch.failed,
                    in_flight: dispatcher.running,
                };
                dispatcher.adaptive.finished(now, sample);
            }
            dispatcher.running -= 1;
            if self.has_callback {
                dispatcher.haste.finish(flight.batch, now - started, batch.judged);
            }
            let topic = &mut self.topics[batch.topic];
            topic.turn.running -= 1;
            if batch.judged > 0 {
                topic.meters.now.consume_latency.observe(now - started);
            }
            self.wants_advance |= topic.room.inflating.is_some() || self.budget.is_claimed();
        }
        flight
    }

    #[inline]
    fn apply(&mut self, flight: Flight, outcome: Outcome, now: Time) {
        let Flight { queue: index, number, .. } = flight;
        let readings = &mut self.topics[flight.topic].meters.now;
        readings.failed += u64::from(!matches!(outcome, Outcome::Ack | Outcome::Release));
        match outcome {
            Outcome::Ack => {
                readings.succeeded += 1;
                readings.succeeded_bytes += u64::from(self.queues[index].window.slot(number).body_len);
                self.counters.acknowledged += 1;
                return self.finish(index, number, now);
            }
            Outcome::Release => self.queues[index].window.put_back(number),
            Outcome::DeadLetter => {
                self.queues[index].window.defer(number, State::Returning(DEAD_LETTER_LEVEL), now)
            }
            Outcome::Retry => self.retry(index, number, None, now),
            Outcome::RetryAfter(delay) => self.retry(index, number, Some(delay), now),
        }
        self.offer(index);
        self.touch(index);
    }

    fn retry(&mut self, index: usize, number: u64, delay: Option<Duration>, now: Time) {
        let stays = self.is_ordered() || self.local_offsets.is_some();
        let (owned, options) = (&mut self.queues[index], &self.config.options);
        let stays = stays || owned.is_on_slave();
        let slot = owned.window.slot(number);
        let before =
            slot.stored.as_ref().map_or(0, |stored| stored.record().head.reconsume_times.max(0) as u32);
        if before.saturating_add(slot.retries) >= options.max_retries {
            owned.window.defer(number, State::Returning(DEAD_LETTER_LEVEL), now);
        } else if stays {
            self.retry_in_place(index, number, delay, now);
        } else {
            owned.window.defer(number, State::Returning(delay.map_or(BROKERS_LEVEL, level_for)), now);
        }
    }

    fn retry_in_place(&mut self, index: usize, number: u64, delay: Option<Duration>, now: Time) {
        let window = &mut self.queues[index].window;
        window.slot(number).retries += 1;
        window.defer(number, State::Pausing, now + delay.unwrap_or(self.config.options.retry_pause_ms));
        self.counters.retried += 1;
    }

    #[inline]
    fn finish(&mut self, index: usize, number: u64, now: Time) {
        let owned = &mut self.queues[index];
        let (window, room) = (&mut owned.window, &mut self.topics[owned.topic].room);
        let base = window.base;
        let freed = Usage::new(1, window.finish(number));
        // The budget wakes its own waiters.
        self.wants_advance |= !room.waiting.is_empty() && room.is_at_limit();
        (owned.accounted, room.usage) = (owned.accounted - freed, room.usage - freed);
        owned.pulling.is_finishing = true;
        let has_moved = window.base > base;
        if has_moved {
            owned.first_since = now;
        }
        let commit = &owned.commit;
        let commits = has_moved
            && commit.is_at_rest()
            && (commit.due.is_none() || window.wants_commit(self.config.options.queue_max_span));
        let pulls =
            owned.pulling.resume_at.is_some_and(|at| window.unfinished <= at.0 || window.base >= at.1);
        if commits || pulls || (owned.leave_by.is_some() && window.unsettled() == 0) {
            self.touch(index);
        }
        self.offer(index);
    }

    /// Takes a queue's messages out of a batch that is still filling.
    pub(super) fn recall_batch(&mut self, index: usize, now: Time) {
        let topic = self.queues[index].topic;
        let Some((filling, mut deliveries)) = self.topics[topic].turn.open.take() else { return };
        deliveries.retain(|delivery| {
            let flight = self.dispatcher.flight_index(delivery.token);
            let Some(flight) = flight.filter(|flight| self.dispatcher.flights[*flight].queue == index) else {
                return true;
            };
            let flight = self.land(flight, None, now);
            self.refund(flight, now);
            self.queues[index].window.put_back(flight.number);
            false
        });
        match deliveries.is_empty() {
            true => drop(self.dispatcher.batches.remove(filling.index)),
            false => self.topics[topic].turn.open = Some((filling, deliveries)),
        }
    }

    /// Voids the tokens of a queue whose window is about to be dropped. Its messages stay unfinished.
    pub(super) fn cancel_flights(&mut self, index: usize, now: Time) {
        self.recall_batch(index, now);
        let is_ordered = self.is_ordered();
        // Those that a seek has waited for in vain were most likely dropped.
        let stragglers = &mut self.queues[index].stragglers;
        if now >= stragglers.awaited_until {
            stragglers.tokens.clear();
        }
        for flight in self.queues[index].window.flights().collect::<Vec<_>>() {
            let Flight { number, token, .. } = self.land(flight as usize, None, now);
            let owned = &mut self.queues[index];
            owned.window.set_state(number, State::Abandoned);
            if is_ordered {
                owned.stragglers.tokens.push(token);
                (owned.stragglers.awaited_until, owned.deliver_until) =
                    (now + self.config.options.drain_timeout_ms, Time::ZERO);
            }
        }
    }

    pub(super) fn time_out_flights(&mut self, timer: &mut Timer) {
        if !timer.due(self.dispatcher.timeouts_due) {
            return;
        }
        let (timeout, mut own) = (self.config.options.consume_timeout_ms, Timer::new(timer.now));
        let dispatcher = &self.dispatcher;
        let mut is_late = |flight: &Flight| {
            dispatcher.batches[flight.batch].started.is_some_and(|at| own.due(at + timeout))
        };
        let late: Vec<usize> =
            dispatcher.flights.iter().filter(|(_, flight)| is_late(flight)).map(|(at, _)| at).collect();
        // The scan is over all flights, so it is not repeated for each.
        self.dispatcher.timeouts_due = own.next.max(timer.now + ms(5));
        timer.wake_at(self.dispatcher.timeouts_due);
        for flight in late {
            let flight = self.land(flight, Some(false), timer.now);
            let owned = &mut self.queues[flight.queue];
            let offset = owned.window.slot(flight.number).offset;
            let what = format_args!(
                "the message at offset {offset} was not settled within {} ms and is retried",
                timeout.as_millis()
            );
            self.events.about(&owned.source.queue, ErrorCode::ConsumeTimeout, what);
            self.counters.timed_out += 1;
            self.apply(flight, Outcome::Retry, timer.now);
        }
    }

    /// Ends pauses, and sends messages back.
    pub(super) fn retry_due_messages(&mut self, index: usize, timer: &mut Timer) {
        let key = self.key(index);
        while let Some(number) = self.queues[index].window.poll_due(timer) {
            let discards = self.discards_send_backs(&self.queues[index].queue.broker);
            let owned = &mut self.queues[index];
            let is_on_slave = owned.is_on_slave();
            let slot = owned.window.slot(number);
            let (State::Returning(level), Some(stored)) = (slot.state, &slot.stored) else {
                owned.window.put_back(number);
                continue;
            };
            if is_on_slave && level != DEAD_LETTER_LEVEL {
                self.retry_in_place(index, number, None, timer.now);
                continue;
            }
            if discards {
                let error = Error::new(
                    ErrorCode::GroupMisconfigured,
                    "the group's retryQueueNums is 0, so the broker would discard it",
                );
                self.handle_send_back_reply(key, number, Err(error), timer.now);
                continue;
            }
            let Some(home) = owned.home.as_ref().filter(|home| home.is_master) else {
                owned.window.defer(number, State::Returning(level), timer.now + DEAD_LETTER_AGAIN);
                continue;
            };
            let record = stored.record();
            let first_topic =
                properties::get(record.properties, properties::RETRY_TOPIC).unwrap_or(record.topic);
            let frame = Frame::request(request::CONSUMER_SEND_MSG_BACK)
                .text("group", &self.group)
                .number("offset", record.head.commit_log_offset)
                .number("delayLevel", level)
                .number("maxReconsumeTimes", self.config.options.max_retries)
                // Optional by the protocol, but 5.5.0 cannot dead-letter without it.
                .text("originTopic", &String::from_utf8_lossy(first_topic))
                .text("unitMode", "false");
            self.cluster.request(&home.address, frame, Tag::SendBack(key, number), timer.now);
        }
    }

    /// Such a broker confirms a send-back and stores nothing. The retry topic that it made has no queue.
    fn discards_send_backs(&self, broker: &str) -> bool {
        let routes = self
            .topics
            .iter()
            .filter(|(_, topic)| topic.is_retry)
            .filter_map(|(_, topic)| topic.route.as_ref());
        routes.filter_map(|route| route.broker(broker)).any(|at| at.read_queues == 0 && at.write_queues == 0)
    }

    pub(super) fn handle_send_back_reply(
        &mut self,
        key: QueueKey,
        number: u64,
        result: Result<()>,
        now: Time,
    ) {
        let Some(owned) = self.touched(key) else { return };
        let Some(State::Returning(level)) = owned.window.get(number).map(|slot| slot.state) else { return };
        let error: Error = match result {
            Ok(()) => {
                *if level == DEAD_LETTER_LEVEL {
                    &mut self.counters.dead_lettered
                } else {
                    &mut self.counters.retried
                } += 1;
                return self.finish(key.index, number, now);
            }
            Err(error)
                if level == DEAD_LETTER_LEVEL
                    && error.message().contains("look message by offset failed") =>
            {
                let offset = owned.window.slot(number).offset;
                let what =
                    format_args!("the message at offset {offset} expired before it could be dead-lettered");
                let queue = owned.source.queue.clone();
                self.events.about(&queue, ErrorCode::OffsetOutOfRange, what);
                return self.finish(key.index, number, now);
            }
            Err(error) => error,
        };
        if level == DEAD_LETTER_LEVEL {
            owned.window.defer(number, State::Returning(level), now + DEAD_LETTER_AGAIN);
        } else {
            self.retry_in_place(key.index, number, None, now);
        }
        self.report_failure(key.index, error, "keeping a message that could not be sent back from", now);
    }
}

#[cfg(test)]
#[test]
fn a_delay_is_rounded_up_to_a_level() {
    let levels = [0, 1000, 1001, 60_000, 7_200_000, u64::MAX].map(|delay| level_for(ms(delay)));
    assert_eq!(levels, [1, 1, 2, 5, 18, 18]);
}
