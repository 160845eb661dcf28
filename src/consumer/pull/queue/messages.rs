//! Gives the queue's messages to dispatch, and takes the word on each.

use std::time::Duration;

use super::ProcessQueue;
use crate::config::Ordering;
use crate::consumer::context::Context;
use crate::consumer::delivery::{Outcome, Token};
use crate::consumer::limit::Limit;
use crate::consumer::memory::Usage;
use crate::consumer::pull::agenda::Agenda;
use crate::consumer::pull::shared::{Env, TopicState};
use crate::consumer::pull::window::{Block, Bounds, HeldToken, Returning, Slot, State};
use crate::consumer::send_back::Fate;
use crate::consumer::source::{Accepted, Candidate, Ending, MessageKey, NextTurn, Taken};
use crate::consumer::topics::TopicId;
use crate::error::ErrorCode;
use crate::time::{Time, ms};
use crate::wire::properties;

const PAUSED_RETRY_AGAIN: Duration = ms(500);

impl ProcessQueue {
    /// Whether it may have a message to deliver.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.window.has_waiting() && self.deliver_until > Time::ZERO
    }

    #[inline]
    pub(super) fn bounds(&self, batch: u64, cx: &Context<'_>) -> Bounds {
        let run_ahead = if cx.options.ordering == Ordering::Key {
            // Half of the drain is left for handlers that turn out slower.
            let half_drain = cx.options.drain_timeout_ms.as_micros() as u64 / 2;
            (half_drain / (self.gauges.handler_time.as_micros() as u64).max(1)) as usize
        } else {
            usize::MAX
        };
        Bounds { span: cx.options.queue_max_span, run_ahead, draining: self.is_leaving(), batch }
    }

    #[inline]
    pub fn candidate(
        &mut self,
        batch: u64,
        state: &mut TopicState,
        agenda: &mut Agenda,
        cx: &mut Context<'_>,
    ) -> Option<Candidate> {
        if cx.now >= self.deliver_until || self.is_paused(cx) {
            return None;
        }
        let bounds = self.bounds(batch, cx);
        loop {
            let number = match self.window.peek(bounds) {
                Ok(number) => number,
                Err(block) => {
                    match block {
                        Block::Span => self.report_throttling(Limit::Span, state, cx),
                        Block::HotKey => self.report_throttling(Limit::HotKey, state, cx),
                        Block::Commit if self.commit.is_at_rest() => agenda.touch(self.key.index),
                        Block::Commit | Block::Empty | Block::Order => {}
                    }
                    return None;
                }
            };
            let topic = self.topic_of_message(number, cx);
            if !cx.topics[topic].is_paused || cx.is_ordered() {
                let inflated_len = self.window.slot(number).inflated_len as usize;
                return Some(Candidate {
                    key: MessageKey { queue: self.key.index, number },
                    topic,
                    inflated_len,
                });
            }
            // All topics share the retry queue, so a paused one must not block it.
            self.window.step_over(number, cx.now + PAUSED_RETRY_AGAIN);
            agenda.touch(self.key.index);
        }
    }

    /// For a retry, the topic that it was first sent to.
    #[inline(always)]
    pub(super) fn topic_of_message(&self, number: u64, cx: &Context<'_>) -> TopicId {
        if self.info.is_retry { self.topic_of_retry(number, cx).unwrap_or(self.topic) } else { self.topic }
    }

    #[inline(never)]
    fn topic_of_retry(&self, number: u64, cx: &Context<'_>) -> Option<TopicId> {
        let stored = self.window.stored(number)?;
        let name = properties::retried_topic(stored.record().properties)?;
        cx.topics.named(str::from_utf8(name).ok()?).map(|topic| topic.id)
    }

    #[inline(always)]
    pub fn take(&mut self, number: u64, token: Token, batch: u64, agenda: &mut Agenda, now: Time) -> Taken {
        self.window.take(number, token, batch);
        let &mut Slot { retries, body_len, .. } = self.window.slot(number);
        self.gauges.delivered_at = now;
        self.pull_if_used_up(agenda);
        let stored = self.window.stored(number).expect("only a finished slot lacks its record");
        Taken { stored, retries, body_len, is_urgent: self.leaving.is_some() }
    }

    /// It must follow [`ProcessQueue::take`] at once, so that what `candidate` found still holds.
    #[inline]
    pub fn take_run(
        &mut self,
        agenda: &mut Agenda,
        cx: &Context<'_>,
        mut accept: impl FnMut(MessageKey, Taken) -> Accepted,
    ) {
        if self.info.is_retry || self.is_leaving() {
            return;
        }
        let queue = self.key.index;
        self.window.take_run(cx.options.queue_max_span, |number, slot, stored| {
            let taken = Taken { stored, retries: slot.retries, body_len: slot.body_len, is_urgent: false };
            accept(MessageKey { queue, number }, taken)
        });
        self.pull_if_used_up(agenda);
    }

    #[inline(always)]
    fn pull_if_used_up(&self, agenda: &mut Agenda) {
        if self.window.fresh() == 0 && self.pacing.resume.is_some() {
            agenda.touch(self.key.index);
        }
    }

    #[inline]
    pub fn next_turn(&self, cx: &Context<'_>) -> NextTurn {
        if !self.window.has_waiting() || cx.options.ordering == Ordering::Queue {
            NextTurn::None
        } else if self.is_leaving() && !self.info.is_retry {
            // The queue's next owner is waiting for these messages to be finished.
            NextTurn::First
        } else {
            NextTurn::Last
        }
    }

    #[inline]
    pub fn is_out(&self, number: u64, token: Token) -> bool {
        self.window.get(number).is_some_and(|slot| slot.state == State::Out(HeldToken(token)))
    }

    /// Returns whether the queue may have another message to deliver.
    #[inline]
    pub fn settle(
        &mut self,
        number: u64,
        ending: Ending<'_>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) -> bool {
        let outcome = match ending {
            Ending::Settled(outcome, took) => {
                if cx.options.ordering == Ordering::Key && outcome != Outcome::Release {
                    self.gauges.note_handler_time(took);
                }
                outcome
            }
            Ending::TimedOut => {
                let timeout = cx.options.consume_timeout_ms;
                self.gauges.note_handler_time(timeout);
                let what = format!("was not settled within {} ms and is retried", timeout.as_millis());
                self.report_message(number, ErrorCode::ConsumeTimeout, &what, cx);
                Outcome::Retry
            }
            Ending::Unreadable(why) if env.topic.reading.is_some() => {
                self.report_message(
                    number,
                    ErrorCode::CorruptMessage,
                    &format!("{why}, and is left out"),
                    cx,
                );
                self.finish(number, env, cx);
                return self.is_ready();
            }
            Ending::Unreadable(why) => {
                let what = format!("{why}; it goes to the dead-letter topic");
                self.report_message(number, ErrorCode::CorruptMessage, &what, cx);
                self.window.start_returning(number, Returning::new(Fate::Unreadable, Time::NEVER), cx.now);
                env.shared.agenda.touch(self.key.index);
                return self.is_ready();
            }
            Ending::Unseen { inflated_len } => {
                let slot = self.window.slot(number);
                slot.inflated_len = slot.inflated_len.max(u32::try_from(inflated_len).unwrap_or(u32::MAX));
                Outcome::Release
            }
        };
        match outcome {
            Outcome::Ack if self.window.acknowledge(number) => {
                self.count_success(number, cx);
                self.finish(number, env, cx);
                return self.is_ready();
            }
            Outcome::Ack => {}
            Outcome::Release => self.window.put_back(number),
            Outcome::DeadLetter => {
                self.window.start_returning(number, Returning::new(Fate::Rejected, Time::NEVER), cx.now)
            }
            Outcome::Retry => self.retry(number, None, cx),
            Outcome::RetryAfter(delay) => self.retry(number, Some(delay), cx),
        }
        self.window.redo_after(number);
        env.shared.agenda.touch(self.key.index);
        self.is_ready()
    }

    /// `what` is the end of "the message ...".
    pub(super) fn report_message(&mut self, number: u64, code: ErrorCode, what: &str, cx: &mut Context<'_>) {
        let offset = self.window.slot(number).offset;
        cx.events.about(&self.info.queue, code, format_args!("the message at offset {offset} {what}"));
    }

    #[inline(always)]
    fn count_success(&mut self, number: u64, cx: &mut Context<'_>) {
        let topic = self.topic_of_message(number, cx);
        let readings = &mut cx.meters.topics[topic].now;
        readings.succeeded += 1;
        readings.succeeded_bytes += u64::from(self.window.slot(number).body_len);
        cx.meters.totals.acknowledged += 1;
    }

    /// Finishes a message, and those whose acknowledgements have waited for it.
    #[inline]
    pub(super) fn finish(&mut self, number: u64, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let (base, mut freed) = (self.window.base, Usage::new(1, self.window.finish(number)));
        while let Some(number) = self.window.first_provisional() {
            self.count_success(number, cx);
            freed = freed + Usage::new(1, self.window.finish(number));
        }
        if env.memory.release(&mut self.account, freed) {
            env.shared.agenda.want_pass();
        }
        self.pacing.is_finishing = true;
        let (window, has_moved) = (&self.window, self.window.base > base);
        if has_moved {
            self.gauges.first_since = cx.now;
        }
        let may_commit = has_moved
            && self.commit.is_at_rest()
            && (!self.commit.has_timer() || window.wants_commit(cx.options.queue_max_span));
        let may_pull = self
            .pacing
            .resume
            .is_some_and(|resume| window.unfinished <= resume.at_unfinished || window.base >= resume.at_base);
        let may_hand_over = (self.is_leaving() || self.gaps.is_stopped()) && window.unsettled() == 0;
        if may_commit || may_pull || may_hand_over {
            env.shared.agenda.touch(self.key.index);
        }
    }
}
