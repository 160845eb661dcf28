//! What the queue tells of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Phase, ProcessQueue};
use crate::consumer::context::Context;
use crate::consumer::limit::Limit;
use crate::consumer::pull::request::{QueueRequest, Request};
use crate::consumer::pull::shared::{Shared, TopicState};
use crate::consumer::pull::window::Block;
use crate::consumer::status::QueueStatus;
use crate::consumer::topics::TopicId;
use crate::error::Error;
use crate::events::{Event, EventKind, REPEAT_AFTER};
use crate::time::{Time, ms};
use crate::wire::offsets;

const END_INTERVAL: Duration = ms(5000);

pub(super) struct Gauges {
    /// The last failure, until a pull succeeds.
    pub trouble: Option<Error>,
    /// How long a handler takes. It rises at once and falls slowly.
    pub handler_time: Duration,
    pub delivered_at: Time,
    /// Since when the first unfinished message has been the first.
    pub first_since: Time,
    pub end: Option<i64>,
    /// When the end was last heard or asked for.
    pub end_heard_at: Time,
    throttled: BTreeMap<Limit, Duration>,
}

impl Gauges {
    pub fn new(cx: &Context<'_>) -> Gauges {
        Gauges {
            trouble: None,
            // A cautious guess, which lets four messages wait behind a key. The first measurements would be too
            // low, since the quickest handlers return first.
            handler_time: cx.options.drain_timeout_ms / 8,
            delivered_at: cx.now,
            first_since: cx.now,
            end: None,
            end_heard_at: cx.now,
            throttled: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn note_handler_time(&mut self, took: Duration) {
        let mean = self.handler_time;
        self.handler_time = if took > mean { (mean + took) / 2 } else { mean - (mean - took) / 16 };
    }
}

impl ProcessQueue {
    pub fn status<'a>(&'a self, state: &'a TopicState, shared: &Shared, cx: &Context<'_>) -> QueueStatus<'a> {
        let window = &self.window;
        QueueStatus {
            index: self.key.index,
            topic: self.topic,
            queue: &self.queue,
            is_announced: self.is_announced,
            other_state: match self.phase {
                Phase::Locking if self.home.is_none() => Some("connecting"),
                Phase::Locking => Some("locking"),
                Phase::AwaitingOrigin | Phase::ReadingOffset(_) | Phase::Searching => Some("positioning"),
                Phase::Flowing if self.search.is_some() => Some("positioning"),
                Phase::Flowing => self.is_leaving().then_some("draining"),
                Phase::Revoking(_) | Phase::Committing | Phase::Unlocking | Phase::Gone => Some("releasing"),
            },
            is_paused: self.is_paused(cx),
            is_active: self.account.is_active(),
            waits_for_filter_check: !state.filter_check.has_passed(),
            trouble: self.trouble(state),
            next_message: self.next_message(cx),
            has_waiting_message: window.has_waiting(),
            may_deliver: cx.now < self.deliver_until,
            waits_for_peer: self.gaps.is_stopped() || shared.agenda.is_doubting(self.key.index),
            pull_limit: self.pacing.limit.filter(|_| self.pipeline.in_flight.is_empty()),
            throttled: &self.gauges.throttled,
            is_unfenced: self.lock.is_unfenced(),
            locked_at: self.lock.granted_at(),
            lock_trusted_until: self.lock.trusted_until(),
            position: self.start.map(|_| self.commit_point()),
            committed: self.commit.confirmed(),
            lag: self.start.and(self.gauges.end).map(|end| (end - self.commit_point()).max(0)),
            first_unfinished: window.first_unfinished(),
            last_held: window.last_offset().filter(|_| window.first_unfinished().is_some()),
            first_stored_ms: self.first_stored_ms(),
            first_since: self.gauges.first_since,
            pulled_at: self.gauges.end_heard_at,
            delivered_at: self.gauges.delivered_at,
            held: self.held(),
            in_flight: window.out,
            span: window.span(),
        }
    }

    /// What keeps it from working.
    pub fn trouble<'a>(&'a self, state: &'a TopicState) -> Option<&'a Error> {
        let awaits_origin = self.phase == Phase::AwaitingOrigin;
        let origin_error = awaits_origin.then(|| state.origin.error_on(&self.queue.broker)).flatten();
        let ban = state.bans.get(&self.queue.broker).and_then(|ban| ban.error());
        state
            .filter_check
            .error()
            .or(origin_error)
            .or(ban)
            .or(self.gauges.trouble.as_ref())
            .or(self.window.held())
    }

    fn next_message(&self, cx: &Context<'_>) -> Result<TopicId, Option<Limit>> {
        if cx.now < self.stragglers.hold_delivery_until() {
            return Err(Some(Limit::Ordering));
        }
        match self.window.foresee(self.bounds(u64::MAX, cx)) {
            Ok(number) => Ok(self.topic_of_message(number, cx)),
            Err(Block::Empty) => Err(self.window.is_waiting_for_keys().then_some(Limit::Ordering)),
            Err(Block::Order) => Err(Some(Limit::Ordering)),
            Err(Block::HotKey) => Err(Some(Limit::HotKey)),
            Err(Block::Span) => Err(Some(Limit::Span)),
            Err(Block::Commit) => Err(Some(Limit::Commit)),
        }
    }

    #[inline]
    pub fn report_throttling(&self, limit: Limit, state: &mut TopicState, cx: &mut Context<'_>) {
        let due = state.reports_due.entry(limit).or_default();
        if cx.now < *due || limit == Limit::Paused {
            return;
        }
        *due = cx.now + REPEAT_AFTER;
        let mut text = format!("{} is held back by {}", self.info.queue, limit.name());
        if let Some(offset) = self.window.first_unfinished().filter(|_| limit.waits_for_first()) {
            text += &format!(
                ": offset {offset} has been unfinished for {} ms",
                (cx.now - self.gauges.first_since).as_millis()
            );
        }
        cx.events.push(Event::new(EventKind::Throttled, &text, vec![self.info.queue.clone()]));
    }

    /// Counts time under a limit, and keeps the lag up to date while no pull does.
    pub fn take_sample(&mut self, limit: Option<Limit>, elapsed: Duration, shared: &mut Shared, now: Time) {
        if let Some(limit) = limit {
            *self.gauges.throttled.entry(limit).or_default() += elapsed;
        }
        if let Some(home) = &self.home
            && self.pipeline.in_flight.is_empty()
            && now >= self.gauges.end_heard_at + END_INTERVAL
        {
            self.gauges.end_heard_at = now;
            let request = Request::Queue(self.key, QueueRequest::End);
            shared.brokers.outbox.send(&home.address, offsets::queue_end(&self.queue), request);
        }
    }

    /// A failure only leaves the gauge as it was.
    pub fn note_end(&mut self, end: Option<i64>) {
        self.gauges.end = end.or(self.gauges.end);
    }
}

#[cfg(test)]
#[test]
fn one_quick_first_handler_does_not_let_a_hot_key_outgrow_the_drain() {
    let mut gauges = Gauges::new(&crate::consumer::context::Common::for_test().context(Time::ZERO));
    let assumed = gauges.handler_time;
    gauges.note_handler_time(Duration::ZERO);
    assert!(gauges.handler_time > assumed.mul_f64(0.9));
    gauges.note_handler_time(assumed * 10);
    assert!(gauges.handler_time > assumed * 5);
}
