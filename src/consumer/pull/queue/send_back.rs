//! What follows a failure: a retry in place, a copy in the retry topic, or a dead letter.
//!
//! A failed message is finished only once a broker has confirmed its copy. Until then it stays in the queue's
//! window, and is delivered from there whenever its next attempt is due.

use std::time::Duration;

use super::ProcessQueue;
use crate::config::{Model, Ordering};
use crate::consumer::context::Context;
use crate::consumer::delivery::Stored;
use crate::consumer::pull::records::key_of;
use crate::consumer::pull::request::{QueueRequest, Request, StoreRequest};
use crate::consumer::pull::shared::Env;
use crate::consumer::pull::window::{Returning, State};
use crate::consumer::retry_levels::{FAILURES_WORTH_REPORTING, delay_of, level_after, level_for};
use crate::consumer::send_back::{Answer, Fate, StoreWay};
use crate::error::{Error, ErrorCode, Result};
use crate::time::{Time, back_off, ms};
use crate::wire::{Frame, send_back};

impl ProcessQueue {
    /// The message's handler has failed, and may have chosen the `delay`.
    pub(super) fn retry(&mut self, number: u64, delay: Option<Duration>, cx: &mut Context<'_>) {
        if self.skips.is_pending(self.window.slot(number).offset, cx.now) {
            self.window.slot(number).retries += 1;
            return self.window.start_returning(number, Returning::new(Fate::Skipped, Time::NEVER), cx.now);
        }
        let (options, failures) = (cx.options, self.window.attempt(number));
        let stays = cx.is_ordered() || options.model == Model::Broadcast;
        // Giving up on an ordered message lets later ones overtake it, so that takes the user's word.
        let has_limit = !cx.is_ordered() || cx.config.was_given("max_retries");
        let is_exhausted = has_limit && failures > options.max_retries;
        let level = level_after(if is_exhausted { 1 } else { failures });
        let usual_pause = if stays || cx.config.was_given("retry_pause_ms") {
            options.retry_pause_ms
        } else {
            delay_of(level)
        };
        let deliver_at = cx.now + delay.unwrap_or(usual_pause);
        if is_exhausted {
            self.window.start_returning(number, Returning::new(Fate::Exhausted, deliver_at), cx.now);
        } else if !stays {
            let fate = Fate::Retry { level: delay.map_or(level, level_for) };
            self.window.start_returning(number, Returning::new(fate, deliver_at), cx.now);
        } else {
            self.window.slot(number).retries += 1;
            self.window.defer(number, State::Pausing, deliver_at);
            cx.meters.totals.retried += 1;
            if cx.is_ordered() && failures >= FAILURES_WORTH_REPORTING {
                let advice = if has_limit { "" } else { "; set max_retries to give up on it" };
                self.report_held(number, &format!("has failed {failures} times{advice}"), cx);
            }
        }
    }

    /// Ends pauses, and has failed messages stored.
    pub(super) fn retry_due_messages(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        while cx.is_due(self.window.next_due())
            && let Some(number) = self.window.pop_due()
        {
            match self.window.returning(number).copied() {
                None => self.window.put_back(number),
                Some(returning) if returning.refusals > 0 && returning.deliver_at <= cx.now => {
                    self.window.slot(number).retries += 1;
                    self.window.put_back(number);
                    cx.meters.totals.retried += 1;
                }
                Some(returning) => {
                    self.window.set_state(number, State::Returning);
                    match self.ways_to_store(number, returning.fate, env, cx) {
                        Ok((way, next_way)) => {
                            self.store_again(StoreRequest { number, way, next_way }, env, cx)
                        }
                        Err(error) => self.keep_unstored(number, error, cx),
                    }
                }
            }
        }
    }

    fn ways_to_store(
        &mut self,
        number: u64,
        fate: Fate,
        env: &Env<'_>,
        cx: &Context<'_>,
    ) -> Result<(StoreWay, Option<StoreWay>)> {
        let stored = self.window.stored(number);
        let (slot, record) = (self.window.slot(number), stored.as_ref().map(Stored::record));
        let names_other_topic =
            !self.info.is_retry && record.is_some_and(|record| record.first_topic() != record.topic);
        // A broker's own copy would miss the attempts made in place, and keep the topic that the record names.
        let may_copy = slot.retries == 0 && !names_other_topic;
        // A static topic's record may lie on another broker, and this one would copy whatever it has at that place.
        let broker_has_record =
            !cx.topics[self.topic].is_static() && !record.is_some_and(|record| record.head.is_of_batch());
        // 5.x dead-letters every send to the retry topic of a group that holds locks under its own name.
        let send_is_diverted = matches!(fate, Fate::Retry { .. }) && env.shared.locker.uses_own_name();
        Ok(match fate {
            _ if send_is_diverted && !broker_has_record => {
                let why = "the broker cannot copy it, and takes no retries from a group with locks under its own name";
                return Err(Error::new(ErrorCode::Unsupported, why));
            }
            _ if !broker_has_record => (StoreWay::Send, None),
            _ if send_is_diverted => (StoreWay::SendBack, None),
            // A send would give the damaged body a new checksum.
            Fate::Unreadable => (StoreWay::SendBack, None),
            Fate::Retry { .. } if may_copy => (StoreWay::SendBack, Some(StoreWay::Send)),
            Fate::Retry { .. } | Fate::Exhausted | Fate::Rejected | Fate::Unwanted | Fate::Skipped => {
                (StoreWay::Send, Some(StoreWay::SendBack))
            }
        })
    }

    fn store_again(&mut self, request: StoreRequest, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let Some(master) = self.home.clone().filter(|home| home.is_master) else {
            let error = Error::new(ErrorCode::BrokerUnreachable, "its master is not in the route");
            return self.keep_unstored(request.number, error, cx);
        };
        let fate = self.window.returning(request.number).expect("only such a message is stored").fate;
        let attempts =
            self.window.attempt(request.number) - u32::from(matches!(fate, Fate::Unwanted | Fate::Skipped));
        let stored = self.window.stored(request.number).expect("only a finished slot lacks its record");
        let (record, is_dead) = (stored.record(), fate.retry_level().is_none());
        let topic = if self.info.is_retry || is_dead { record.first_topic() } else { record.topic };
        let frame = request.way.request(cx.member.group(), &stored, fate, topic, attempts);
        env.shared.brokers.outbox.send(
            &master.address,
            frame,
            Request::Queue(self.key, QueueRequest::Store(request)),
        );
    }

    pub fn handle_store_reply(
        &mut self,
        request: StoreRequest,
        (address, result): (&str, Result<Frame>),
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        let number = request.number;
        let Some(fate) = self.window.returning(number).map(|returning| returning.fate) else { return };
        let reply = match result {
            Ok(reply) => reply,
            // The copy may exist, so the other way could make a second one.
            Err(error) => return self.keep_unstored(number, error, cx),
        };
        let error = match request.way.answer(&reply, address) {
            Answer::Stored => return self.finish_stored(number, fate, env, cx),
            Answer::NeedsCheck => {
                return self.store_again(StoreRequest { way: StoreWay::CheckSendBack, ..request }, env, cx);
            }
            Answer::Refused(_)
                if (request.way, fate) == (StoreWay::SendBack, Fate::Unreadable)
                    && send_back::found_no_record(&reply) =>
            {
                let what = "expired before it could be dead-lettered";
                self.report_message(number, ErrorCode::OffsetOutOfRange, what, cx);
                return self.finish(number, env, cx);
            }
            Answer::Refused(error) => error,
        };
        // The other way's refusal would hide this cause.
        if error.code() == ErrorCode::GroupMisconfigured {
            cx.events.recurring(address, error.clone(), cx.now);
        }
        match request.next_way {
            Some(way) => self.store_again(StoreRequest { number, way, next_way: None }, env, cx),
            None => self.keep_unstored(number, error, cx),
        }
    }

    fn finish_stored(&mut self, number: u64, fate: Fate, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.skips.note_stored(self.window.slot(number).offset, fate);
        match fate.obituary(self.window.attempt(number)) {
            None => cx.meters.totals.retried += 1,
            Some(text) => {
                self.report_message(number, ErrorCode::DeadLettered, &text, cx);
                cx.meters.totals.dead_lettered += 1;
            }
        }
        self.finish(number, env, cx);
    }

    /// No broker has taken the message. Storing it is tried again until its next attempt is due.
    fn keep_unstored(&mut self, number: u64, error: Error, cx: &mut Context<'_>) {
        let Some(returning) = self.window.returning(number) else { return };
        returning.refusals += 1;
        let store_at = cx.now + back_off(returning.refusals, ms(1000), ms(16_000));
        match returning.deliver_at {
            Time::NEVER => self.window.defer(number, State::Returning, store_at),
            deliver_at => self.window.defer(number, State::Pausing, store_at.min(deliver_at)),
        }
        self.window.redo_after(number);
        self.report_held(number, &format!("could not be sent back, and is kept: {error}"), cx);
    }

    /// `why` is the end of "the message ...".
    pub fn report_held(&mut self, number: u64, why: &str, cx: &mut Context<'_>) {
        let stored = self.window.stored(number);
        let key = stored.as_ref().and_then(|stored| key_of(stored.record().properties, cx.options));
        let held_up = match (cx.options.ordering, key) {
            (Ordering::None, _) => "the queue's commits".into(),
            (Ordering::Queue, _) => "its queue".into(),
            (Ordering::Key, Some(key)) => format!("the key {:?}", String::from_utf8_lossy(key)),
            (Ordering::Key, None) => "the messages without a key".into(),
        };
        let queue = &self.info.queue;
        let text = format!(
            "{queue}: the message at offset {} holds up {held_up}: it {why}",
            self.window.slot(number).offset
        );
        let error = Error::new(ErrorCode::MessageHeld, text);
        cx.events.recurring_about(queue, error.clone(), cx.now);
        self.window.note_held(number, error);
    }
}
