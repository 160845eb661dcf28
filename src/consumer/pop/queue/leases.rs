//! Keeps the messages that are held hidden from the other members, and lets go of each with one last request.

use std::time::Duration;

use super::PopQueue;
use crate::consumer::context::Context;
use crate::consumer::effect::Effect;
use crate::consumer::pop::Shared;
use crate::consumer::pop::acks::Finished;
use crate::consumer::pop::held::{End, Lease, Popped, Standing, State};
use crate::consumer::pop::request::Purpose;
use crate::consumer::source::POPPED;
use crate::error::{Error, ErrorCode, Result};
use crate::time::{Time, ms};
use crate::wire::Frame;
use crate::wire::codes::response;
use crate::wire::pop::{Receipt, Shelf};

/// How long a message that is given back stays hidden.
pub(super) const SOON: Duration = ms(1);
const UNSTARTED: State = State::Ending(End::GiveBack { after: SOON, is_free: true });
/// A message that could have started for this long is given back and not renewed.
const WAIT_MAX: Duration = ms(400);
/// The search for leases that are due looks at all of them, so it is not made for each.
const LOOK_SPACING: Duration = ms(10);
const RENEW_AGAIN_AFTER: Duration = ms(200);
/// The first engine tells a change from what it replaces by the millisecond. If it cannot, it may drop both.
const RETURN_DELAY: Duration = ms(2);

impl PopQueue {
    /// Gives back what has not started, of whatever is paused or leaving.
    pub(super) fn follow_pauses(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        if !(self.should_stop(cx) || self.selection.is_some()) {
            return self.is_stopped = false;
        }
        if !std::mem::replace(&mut self.is_stopped, true) || self.should_stop(cx) {
            shared.effects.push(Effect::Recall { topic: self.topic, queue: self.key.index | POPPED });
        }
        if self.leaves_at.is_some_and(|deadline| cx.is_due(deadline)) {
            self.void_deliveries(shared, cx);
        }
        // An ordered queue's messages go back together, once none of them is running.
        let running = self
            .held
            .iter()
            .filter(|(_, message)| self.is_ordered && matches!(message.state(), State::Out { .. }));
        let running: Vec<i32> = running.map(|(_, message)| message.queue_id()).collect();
        let is_unstarted = |message: &Popped| {
            matches!(message.state(), State::Waiting { .. } | State::Pausing { .. })
                && !running.contains(&message.queue_id())
        };
        for number in self.held.numbers(|message| is_unstarted(message) && self.is_kept_back(message, cx)) {
            // While only some queues are paused, popping goes on and would bring it straight back.
            let after = if self.should_stop(cx) || self.is_ordered { SOON } else { ms(1000) };
            self.held.set_state(number, State::Ending(End::GiveBack { after, is_free: true }));
        }
    }

    /// Whether a pause, or the end of the member's part, keeps a message from starting.
    pub(super) fn is_kept_back(&self, message: &Popped, cx: &Context<'_>) -> bool {
        let Receipt { shelf, queue_id, .. } = message.lease.receipt;
        let is_unselected =
            shelf == Shelf::Asked && self.selection.as_ref().is_some_and(|ids| !ids.contains(&queue_id));
        self.should_stop(cx) || is_unselected
    }

    /// Handlers that are still running are no longer waited for.
    pub(super) fn void_deliveries(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        let mut tokens = Vec::new();
        for number in
            self.held.numbers(|message| matches!(message.state(), State::Out { .. } | State::Provisional))
        {
            if let Some(State::Out { token, .. }) = self.held.get(number).map(Popped::state) {
                tokens.push(token);
            }
            // An ordered queue stays shut to the others for the rest of its time, since its handler may still run.
            match self.is_ordered {
                true => drop(self.held.remove(number)),
                false => self.held.set_state(number, UNSTARTED),
            }
        }
        if !tokens.is_empty() {
            let (name, count) = (self.name(cx), tokens.len());
            let why = format!(
                "{name}: the wait for handlers has ended; {count} unsettled messages may be delivered again"
            );
            cx.events.error(Error::new(ErrorCode::DrainTimeout, why), None);
            cx.meters.totals.left_unsettled += tokens.len() as u64;
            shared.effects.push(Effect::Void { topic: self.topic, tokens });
        }
    }

    /// Renews leases, notes those that have lapsed, and ends pauses.
    pub(super) fn watch_leases(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        if !cx.is_due(self.leases_due) {
            return;
        }
        let due = cx.timed(|cx| {
            self.note_lapses(cx);
            self.give_back_stale(cx);
            for number in self.held.numbers(|message| !matches!(message.state(), State::Ending(_))) {
                self.watch_lease(number, shared, cx);
            }
        });
        self.leases_due = due.max(cx.now + LOOK_SPACING);
        cx.wake_at(self.leases_due);
    }

    /// With ordering, the rest of a queue goes with the first message that does.
    fn with_followers(&self, numbers: Vec<u64>) -> Vec<u64> {
        let mut queues = Vec::new();
        if !self.is_ordered || numbers.is_empty() {
            return numbers;
        }
        let chosen = self.held.iter().filter(|(number, message)| {
            let receipt = message.lease.receipt;
            if numbers.contains(number) {
                queues.push((receipt.queue_id, receipt.pop_ms));
            }
            queues.contains(&(receipt.queue_id, receipt.pop_ms))
        });
        chosen.map(|(number, _)| number).collect()
    }

    fn note_lapses(&mut self, cx: &mut Context<'_>) {
        // The answer to a renewal may yet show that the lease holds.
        let is_over = |lease: &Lease| {
            lease.expires_at <= cx.now && matches!(lease.standing, Standing::Valid | Standing::Unknown)
        };
        let lapsed = self.with_followers(self.held.numbers(|message| is_over(&message.lease)));
        for number in &lapsed {
            self.lapse(*number, cx.now);
        }
        if !lapsed.is_empty() {
            let (name, count) = (self.name(cx), lapsed.len());
            let why = format!(
                "{name}: {count} messages could not be kept hidden in time, and will be delivered again"
            );
            cx.events.recurring(&name, Error::new(ErrorCode::TimedOut, why), cx.now);
        }
    }

    /// For a message that would have waited again.
    pub(super) fn drop_lapsed(&mut self, number: u64, now: Time) {
        self.with_followers(vec![number]).into_iter().for_each(|number| self.lapse(number, now));
    }

    fn lapse(&mut self, number: u64, now: Time) {
        let Some(message) = self.held.get_mut(number) else { return };
        match message.lease.standing {
            // Its next request must still wait for the answer, which then finds the time over.
            Standing::Changing if self.is_ordered => message.lease.expires_at = now,
            _ => message.lease.standing = Standing::Lapsed,
        }
        if matches!(message.state(), State::Waiting { .. } | State::Pausing { .. } | State::Provisional) {
            self.held.remove(number);
        }
    }

    fn give_back_stale(&mut self, cx: &Context<'_>) {
        let is_stale = |message: &Popped| {
            let has_waited =
                matches!(message.state(), State::Waiting { since } if since + WAIT_MAX <= cx.now);
            // The count of attempts in place would be lost.
            has_waited && message.lease.renew_at <= cx.now && message.retries == 0
        };
        let stale = match self.is_ordered {
            true => self
                .held
                .next_in_order(None)
                .filter(|(_, message)| is_stale(message))
                .map(|(number, _)| number)
                .collect(),
            false => self.held.numbers(is_stale),
        };
        for number in self.with_followers(stale) {
            if self.held.get(number).is_some_and(Popped::holds_up_order) {
                self.held.set_state(number, UNSTARTED);
            }
        }
    }

    fn watch_lease(&mut self, number: u64, shared: &mut Shared, cx: &mut Context<'_>) {
        if let Some(State::Pausing { until }) = self.held.get(number).map(Popped::state)
            && cx.is_due(until)
        {
            self.held.set_state(number, State::Waiting { since: cx.now });
        }
        let Some(lease) = self.held.get_mut(number).map(|message| &mut message.lease) else { return };
        match lease.standing {
            Standing::Valid if cx.is_due(lease.renew_at) => {
                lease.standing = Standing::Changing;
                let invisible = cx.options.invisible_time_ms;
                let asked = lease.receipt.safe_time(invisible, lease.expires_at - cx.now);
                let frame = lease.receipt.change(cx.member.group(), &self.whole, asked, false);
                // Only the answer tells the new receipt, so it is awaited for as long as that could be of use.
                self.send_within(
                    frame,
                    invisible,
                    Purpose::Renew { number, expires_at: cx.now + invisible },
                    shared,
                );
            }
            Standing::Valid | Standing::Unknown => cx.wake_at(lease.expires_at),
            Standing::Changing | Standing::Lapsed => {}
        }
    }

    pub(super) fn handle_renewal(
        &mut self,
        (number, expires_at): (u64, Time),
        (address, result): (&str, Result<Frame>),
        cx: &mut Context<'_>,
    ) {
        let name = self.name(cx);
        let Some(lease) = self.held.get_mut(number).map(|message| &mut message.lease) else { return };
        if lease.standing != Standing::Changing {
            return;
        }
        let was_not_done = match &result {
            Ok(reply) => reply.header.code == response::SYSTEM_BUSY,
            Err(error) => !error.possibly_stored(),
        };
        match result.and_then(|reply| lease.receipt.renewed(&reply.success(address)?)) {
            // With ordering, the queue may have gone to another member while the broker had not seen the request.
            Ok(_) if self.is_ordered && lease.expires_at <= cx.now => lease.standing = Standing::Unknown,
            Ok(receipt) => *lease = Lease::new(receipt, expires_at, cx.now),
            Err(error) => {
                // An ordered message keeps its receipt through a change, so that does no harm twice.
                lease.standing =
                    if was_not_done || self.is_ordered { Standing::Valid } else { Standing::Unknown };
                lease.renew_at = cx.now + RENEW_AGAIN_AFTER;
                cx.events.recurring(
                    &name,
                    error.during(format_args!("keeping a message of {name} hidden")),
                    cx.now,
                );
            }
        }
        self.leases_due = self.leases_due.min(lease.renew_at).min(lease.expires_at);
        self.held.has_news = true;
    }

    /// Takes a finished message's receipt to the acknowledgements, unless that is being renewed. Returns when the queue
    /// needs a look.
    pub(super) fn acknowledge(&mut self, number: u64, now: Time) -> Time {
        if self.held.get(number).is_some_and(|message| message.lease.standing == Standing::Changing) {
            self.held.set_state(number, State::Ending(End::Acknowledge));
            return Time::NEVER;
        }
        let Some(Popped { lease: Lease { receipt, expires_at, .. }, .. }) = self.held.remove(number) else {
            return Time::NEVER;
        };
        let frees_queue =
            self.is_ordered && self.held.iter().all(|(_, other)| other.queue_id() != receipt.queue_id);
        self.acks.push(Finished { receipt, expires_at }, frees_queue || self.leaves_at.is_some(), now)
    }

    /// Sends what is to be sent about the messages that the application is done with.
    pub(super) fn carry_out_pending(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        for number in self.held.pending() {
            let Some(message) = self.held.get(number) else { continue };
            match (message.state(), message.lease.standing) {
                (State::Failed(fate), _) => self.store_again(number, fate, shared, cx),
                (State::Ending(End::Acknowledge), _) => drop(self.acknowledge(number, cx.now)),
                (_, Standing::Changing) => {}
                (State::Ending(End::GiveBack { after, is_free }), Standing::Valid)
                    if message.lease.holds_at(cx.now) =>
                {
                    let Lease { receipt, expires_at, .. } = message.lease;
                    self.give_back(receipt, receipt.safe_time(after, expires_at - cx.now), is_free, cx);
                    self.held.remove(number);
                }
                // It comes back by itself.
                _ => drop(self.held.remove(number)),
            }
        }
        while self.unsent_returns.front().is_some_and(|(time, _)| cx.is_due(*time))
            && let Some((_, frame)) = self.unsent_returns.pop_front()
        {
            self.send(frame, Purpose::GiveBack, shared);
        }
        for (frame, sent) in self.acks.poll(&self.whole, cx) {
            self.send(frame, Purpose::Acknowledge(sent), shared);
        }
    }

    /// For the messages of a reply that was not kept.
    pub(super) fn give_back_unseen(&mut self, receipts: &[Receipt], expires_at: Time, cx: &Context<'_>) {
        for receipt in receipts.iter().filter(|_| cx.now < expires_at) {
            self.give_back(*receipt, receipt.safe_time(SOON, expires_at - cx.now), true, cx);
        }
    }

    fn give_back(&mut self, receipt: Receipt, after: Duration, is_free: bool, cx: &Context<'_>) {
        let frame = receipt.change(cx.member.group(), &self.whole, after, is_free);
        self.returning += 1;
        self.unsent_returns.push_back((cx.now + RETURN_DELAY, frame));
    }
}
