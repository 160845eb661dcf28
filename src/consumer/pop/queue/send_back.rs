//! What follows a failure: a copy in the group's retry topic or a dead letter, as with pulls, and then the acknowledgement.
//!
//! POP has a retry of its own, by a change of the invisible time. But a broker drops such a retry if it fails a later
//! filter, so it is only for when no copy can be stored.

use super::PopQueue;
use crate::consumer::context::Context;
use crate::consumer::pop::Shared;
use crate::consumer::pop::held::{End, Popped, Standing, State};
use crate::consumer::pop::request::Purpose;
use crate::consumer::retry_levels::{delay_of, level_after};
use crate::consumer::send_back::{Answer, Fate, StoreWay};
use crate::error::{Error, ErrorCode, Result};
use crate::wire::{Frame, properties};

impl PopQueue {
    pub(super) fn store_again(&mut self, number: u64, fate: Fate, shared: &mut Shared, cx: &mut Context<'_>) {
        let Some(Popped { lease, stored, .. }) = self.held.get(number) else { return };
        let names_other_topic = properties::retried_topic(stored.record().properties)
            .is_some_and(|name| name != cx.topics[self.topic].name.as_bytes());
        let returns_anyway = lease.standing == Standing::Unknown || !lease.holds_at(cx.now);
        self.held.set_state(number, State::Storing(fate));
        match fate {
            Fate::Retry { .. } if returns_anyway => {
                cx.meters.totals.retried += 1;
                self.held.remove(number);
            }
            // A broker's own copy would keep that name.
            Fate::Retry { level } if names_other_topic => {
                cx.meters.totals.retried += 1;
                self.held.set_state(
                    number,
                    State::Ending(End::GiveBack { after: delay_of(level), is_free: false }),
                );
                cx.wake_at(cx.now);
            }
            // 5.x dead-letters a retry that is sent while the group holds locks under its own name, as on its retry
            // topic. And a send would give a damaged body a new checksum.
            Fate::Retry { .. } | Fate::Unreadable => {
                self.request_copy(number, StoreWay::SendBack, shared, cx)
            }
            _ => self.request_copy(number, StoreWay::Send, shared, cx),
        }
    }

    fn request_copy(&self, number: u64, way: StoreWay, shared: &mut Shared, cx: &Context<'_>) {
        let Some((message, State::Storing(fate))) =
            self.held.get(number).map(|message| (message, message.state()))
        else {
            return;
        };
        let topic = cx.topics[self.topic].name.as_bytes();
        let frame = way.request(cx.member.group(), &message.stored, fate, topic, message.attempt());
        self.send(frame, Purpose::Store { number, way }, shared);
    }

    pub(super) fn handle_store_reply(
        &mut self,
        (number, way): (u64, StoreWay),
        (address, result): (&str, Result<Frame>),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let Some(State::Storing(fate)) = self.held.get(number).map(Popped::state) else { return };
        let reply = match result {
            Ok(reply) => reply,
            // The copy may exist, so the other way could make a second one.
            Err(error) => return self.keep_unstored(number, fate, error, cx),
        };
        match way.answer(&reply, address) {
            Answer::Stored => self.finish_stored(number, fate, cx),
            Answer::NeedsCheck => self.request_copy(number, StoreWay::CheckSendBack, shared, cx),
            Answer::Refused(_) if way == StoreWay::Send => {
                self.request_copy(number, StoreWay::SendBack, shared, cx)
            }
            Answer::Refused(error) => self.keep_unstored(number, fate, error, cx),
        }
    }

    fn finish_stored(&mut self, number: u64, fate: Fate, cx: &mut Context<'_>) {
        match self.held.get(number).and_then(|message| fate.obituary(message.attempt())) {
            None => cx.meters.totals.retried += 1,
            Some(text) => {
                self.report_message(number, ErrorCode::DeadLettered, &text, cx);
                cx.meters.totals.dead_lettered += 1;
            }
        }
        self.held.set_state(number, State::Ending(End::Acknowledge));
    }

    /// No broker has taken a copy, so the message itself comes again.
    fn keep_unstored(&mut self, number: u64, fate: Fate, error: Error, cx: &mut Context<'_>) {
        self.report_held(number, &format!("could not be sent back, and is kept: {error}"), cx);
        cx.meters.totals.retried += 1;
        let Some(message) = self.held.get_mut(number) else { return };
        if !self.is_ordered {
            let level = fate.retry_level().unwrap_or(level_after(1));
            return self
                .held
                .set_state(number, State::Ending(End::GiveBack { after: delay_of(level), is_free: false }));
        }
        message.retries += 1;
        let (until, has_lapsed) = (cx.now + cx.options.retry_pause_ms, !message.lease.holds_at(cx.now));
        self.leases_due = self.leases_due.min(until);
        self.held.set_state(number, State::Pausing { until });
        if has_lapsed {
            self.drop_lapsed(number, cx.now);
        }
    }
}
