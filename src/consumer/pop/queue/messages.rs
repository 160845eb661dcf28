//! Gives the messages to dispatch, and takes the word on each.

use std::time::Duration;

use super::PopQueue;
use crate::consumer::context::Context;
use crate::consumer::delivery::{Outcome, Token};
use crate::consumer::pop::held::{End, Popped, State};
use crate::consumer::retry_levels::{FAILURES_WORTH_REPORTING, level_after, level_for};
use crate::consumer::send_back::Fate;
use crate::consumer::source::{Candidate, Ending, MessageKey, POPPED, Taken};
use crate::error::ErrorCode;
use crate::time::Time;

impl PopQueue {
    pub fn candidate(&self, batch: u64, cx: &Context<'_>) -> Option<Candidate> {
        let may_start =
            |(_, message): &(u64, &Popped)| message.lease.holds_at(cx.now) && !self.is_kept_back(message, cx);
        let (number, message) = match self.is_ordered {
            true => self.held.next_in_order(Some(batch)).find(may_start)?,
            false => self.held.first_waiting().filter(may_start)?,
        };
        let key = MessageKey { queue: self.key.index | POPPED, number };
        Some(Candidate { key, topic: self.topic, inflated_len: message.inflated_len })
    }

    pub fn take(&mut self, number: u64, token: Token, batch: u64, now: Time) -> Taken {
        self.held.set_state(number, State::Out { token, batch });
        self.gauges.delivered_at = now;
        let message = self.held.get(number).expect("it was the candidate");
        Taken {
            stored: message.stored.clone(),
            retries: message.retries,
            body_len: message.body_len,
            is_urgent: false,
        }
    }

    /// Returns when the queue needs a look.
    pub fn settle(&mut self, number: u64, token: Token, ending: Ending<'_>, cx: &mut Context<'_>) -> Time {
        let is_out =
            |message: &&mut Popped| matches!(message.state(), State::Out { token: own, .. } if own == token);
        let Some(message) = self.held.get_mut(number).filter(is_out) else { return Time::NEVER };
        let queue_id = message.queue_id();
        let state = match ending {
            Ending::Settled(Outcome::Ack, _) if !self.is_ordered => return self.succeed(number, cx),
            Ending::Settled(Outcome::Ack, _) => {
                self.held.set_state(number, State::Provisional);
                return self.resolve_order(queue_id, cx);
            }
            Ending::Settled(Outcome::Release, _) => State::Waiting { since: cx.now },
            Ending::Unseen { inflated_len } => {
                message.inflated_len = message.inflated_len.max(inflated_len);
                State::Waiting { since: cx.now }
            }
            Ending::Settled(Outcome::DeadLetter, _) => State::Failed(Fate::Rejected),
            Ending::Settled(Outcome::Retry, _) => self.after_failure(number, None, cx),
            Ending::Settled(Outcome::RetryAfter(delay), _) => self.after_failure(number, Some(delay), cx),
            Ending::TimedOut => {
                let what = format!(
                    "was not settled within {} ms and is retried",
                    cx.options.consume_timeout_ms.as_millis()
                );
                self.report_message(number, ErrorCode::ConsumeTimeout, &what, cx);
                self.after_failure(number, None, cx)
            }
            Ending::Unreadable(why) => {
                self.report_message(
                    number,
                    ErrorCode::CorruptMessage,
                    &format!("{why}; it goes to the dead-letter topic"),
                    cx,
                );
                State::Failed(Fate::Unreadable)
            }
        };
        self.held.set_state(number, state);
        let has_lapsed = self.held.get(number).is_some_and(|message| !message.lease.holds_at(cx.now));
        if has_lapsed && matches!(state, State::Waiting { .. } | State::Pausing { .. }) {
            self.drop_lapsed(number, cx.now);
        }
        if self.is_ordered {
            self.resolve_order(queue_id, cx);
        }
        Time::ZERO
    }

    fn succeed(&mut self, number: u64, cx: &mut Context<'_>) -> Time {
        if let Some(message) = self.held.get(number) {
            let readings = &mut cx.meters.topics[self.topic].now;
            readings.succeeded += 1;
            readings.succeeded_bytes += u64::from(message.body_len);
            cx.meters.totals.acknowledged += 1;
        }
        self.acknowledge(number, cx.now)
    }

    /// The handler has failed, and may have chosen the `delay`.
    fn after_failure(&mut self, number: u64, delay: Option<Duration>, cx: &mut Context<'_>) -> State {
        let message = self.held.get_mut(number).expect("it is being settled");
        // Giving up on an ordered message lets later ones overtake it, so that takes the user's word.
        let (failures, has_limit) =
            (message.attempt(), !cx.is_ordered() || cx.config.was_given("max_retries"));
        if has_limit && failures > cx.options.max_retries {
            return State::Failed(Fate::Exhausted);
        } else if !self.is_ordered {
            return State::Failed(Fate::Retry { level: delay.map_or(level_after(failures), level_for) });
        }
        message.retries += 1;
        cx.meters.totals.retried += 1;
        if failures >= FAILURES_WORTH_REPORTING {
            let advice = if has_limit { "" } else { "; set max_retries to give up on it" };
            self.report_held(number, &format!("has failed {failures} times{advice}"), cx);
        }
        let until = cx.now + delay.unwrap_or(cx.options.retry_pause_ms);
        self.leases_due = self.leases_due.min(until);
        State::Pausing { until }
    }

    /// Finishes the provisional messages of an ordered queue that nothing precedes any more, and has those delivered
    /// again that follow a failure. Returns when the queue needs a look.
    pub(super) fn resolve_order(&mut self, queue_id: i32, cx: &mut Context<'_>) -> Time {
        let (mut due, mut follows_running, mut follows_failure) = (Time::NEVER, false, false);
        for number in self.held.numbers(|message| message.queue_id() == queue_id) {
            let Some(message) = self.held.get(number) else { continue };
            match message.state() {
                State::Provisional if follows_failure && !message.lease.holds_at(cx.now) => {
                    self.drop_lapsed(number, cx.now)
                }
                State::Provisional if follows_failure => {
                    self.held.set_state(number, State::Waiting { since: cx.now })
                }
                State::Provisional if !follows_running => due = due.min(self.succeed(number, cx)),
                State::Provisional | State::Ending(End::Acknowledge) => {}
                State::Out { .. } => follows_running = true,
                _ => follows_failure = true,
            }
        }
        if follows_failure && self.is_stopped { Time::ZERO } else { due }
    }
}
