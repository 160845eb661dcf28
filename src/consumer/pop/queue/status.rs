//! What the queue tells of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use super::opening::Phase;
use super::{Kind, PopQueue};
use crate::consumer::context::Context;
use crate::consumer::limit::Limit;
use crate::consumer::source::POPPED;
use crate::consumer::status::QueueStatus;
use crate::error::{Error, ErrorCode};
use crate::events::{Event, EventKind, REPEAT_AFTER};
use crate::queue::Queue;
use crate::time::Time;

pub(super) struct Gauges {
    /// The last failure, until a POP succeeds.
    pub trouble: Option<Error>,
    /// The number of a message that holds up its queue, and why.
    held_up: Option<(u64, Error)>,
    pub popped_at: Time,
    pub delivered_at: Time,
    /// What keeps it from popping, and since when.
    limit: Option<(Limit, Time)>,
    throttled: BTreeMap<Limit, Duration>,
    /// When each limit may next be reported.
    reports_due: BTreeMap<Limit, Time>,
}

impl Gauges {
    pub fn new(now: Time) -> Gauges {
        let (throttled, reports_due) = Default::default();
        Gauges {
            trouble: None,
            held_up: None,
            popped_at: now,
            delivered_at: now,
            limit: None,
            throttled,
            reports_due,
        }
    }
}

impl PopQueue {
    /// Most groups never have leftovers.
    pub fn is_worth_showing(&self) -> bool {
        self.kind != Kind::Leftovers || self.fetching.rest.is_some() || self.gauges.trouble.is_some()
    }

    pub fn status(&self, cx: &Context<'_>) -> QueueStatus<'_> {
        let next = match self.is_ordered {
            true => self.held.next_in_order(None).next(),
            false => self.held.first_waiting(),
        };
        let (held, first) = (self.held.usage(), self.held.iter().next().map(|(_, message)| message));
        QueueStatus {
            index: self.key.index | POPPED,
            topic: self.topic,
            queue: &self.whole,
            is_announced: !self.announced.is_empty() || (self.kind != Kind::Topic && self.phase.is_flowing()),
            other_state: match self.phase {
                _ if self.leaves_at.is_some() => Some("draining"),
                _ if self.home.is_none() => Some("connecting"),
                Phase::Flowing { .. } | Phase::Refused(_) => None,
                _ => Some("positioning"),
            },
            is_paused: self.is_paused(cx),
            is_active: self.account.is_active(),
            waits_for_filter_check: false,
            trouble: self.trouble(),
            next_message: next
                .map(|_| self.topic)
                .ok_or((self.held.waiting() > 0).then_some(Limit::Ordering)),
            has_waiting_message: self.held.waiting() > 0,
            may_deliver: true,
            waits_for_peer: false,
            pull_limit: self.gauges.limit.filter(|_| self.fetching.has_backlog() && self.fetching.is_idle()),
            throttled: &self.gauges.throttled,
            is_unfenced: false,
            locked_at: None,
            lock_trusted_until: Time::ZERO,
            position: None,
            committed: None,
            lag: self.fetching.rest.map(|rest| rest.saturating_add(held.messages.into())),
            first_unfinished: None,
            last_held: None,
            first_stored_ms: first.map(|message| message.stored.record().head.store_ms),
            first_since: self.gauges.delivered_at,
            pulled_at: self.gauges.popped_at,
            delivered_at: self.gauges.delivered_at,
            held,
            in_flight: self.held.out(),
            span: 0,
        }
    }

    /// What keeps it from working.
    pub fn trouble(&self) -> Option<&Error> {
        let held_up = self.gauges.held_up.as_ref().filter(|(number, _)| self.held.get(*number).is_some());
        self.gauges.trouble.as_ref().or(held_up.map(|(_, error)| error))
    }

    pub fn take_sample(&mut self, limit: Option<Limit>, elapsed: Duration) {
        if let Some(limit) = limit {
            *self.gauges.throttled.entry(limit).or_default() += elapsed;
        }
    }

    pub fn note_limit(&mut self, limit: Option<Limit>, cx: &mut Context<'_>) {
        let old = self.gauges.limit.filter(|old| Some(old.0) == limit);
        self.gauges.limit = old.or(limit.map(|limit| (limit, cx.now)));
        // Busy workers are no news, and a member hears of a peer's filter within a moment.
        if let Some(limit) = limit.filter(|limit| {
            self.fetching.has_backlog() && ![Limit::Concurrency, Limit::Subscription].contains(limit)
        }) {
            self.report_throttling(limit, cx);
        }
    }

    pub fn report_throttling(&mut self, limit: Limit, cx: &mut Context<'_>) {
        let due = self.gauges.reports_due.entry(limit).or_default();
        if cx.now < *due || limit == Limit::Paused {
            return;
        }
        *due = cx.now + REPEAT_AFTER;
        let shown =
            Queue { topic: cx.member.namespace().strip(&self.whole.topic).into(), ..self.whole.clone() };
        let text = format!("{} is held back by {}", self.name(cx), limit.name());
        cx.events.push(Event::new(EventKind::Throttled, &text, vec![shown]));
    }

    /// `what` is the end of "the message ...".
    pub(super) fn report_message(&self, number: u64, code: ErrorCode, what: &str, cx: &mut Context<'_>) {
        if let Some(message) = self.held.get(number) {
            let offset = message.lease.receipt.offset;
            cx.events.about(
                &message.stored.chunk.info.queue,
                code,
                format_args!("the message at offset {offset} {what}"),
            );
        }
    }

    /// `why` is the end of "the message ...".
    pub fn report_held(&mut self, number: u64, why: &str, cx: &mut Context<'_>) {
        let Some(message) = self.held.get(number) else { return };
        let (queue, offset) = (&message.stored.chunk.info.queue, message.lease.receipt.offset);
        let effect = if self.is_ordered { " holds up its queue: it" } else { "" };
        let error = Error::new(
            ErrorCode::MessageHeld,
            format!("{queue}: the message at offset {offset}{effect} {why}"),
        );
        cx.events.recurring_about(queue, error.clone(), cx.now);
        self.gauges.held_up = Some((number, error));
    }
}
