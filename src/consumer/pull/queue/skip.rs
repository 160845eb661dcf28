//! Moves one message to the dead letters on an administrator's word, and leaves its neighbours as they are.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ProcessQueue;
use crate::consumer::context::Context;
use crate::consumer::pull::shared::Env;
use crate::consumer::pull::window::{HeldToken, Returning, State};
use crate::consumer::send_back::Fate;
use crate::time::{Time, ms};
use crate::wire::reports::Skipping;

/// How long an attempt that is running may still succeed.
const HANDLER_PATIENCE: Duration = ms(2000);
/// An order that nobody has asked about for this long is forgotten.
const ORDER_LASTS: Duration = ms(60_000);
const ORDERS_MAX: usize = 64;

/// By offset.
#[derive(Default)]
pub(super) struct Skips(BTreeMap<i64, Order>);

struct Order {
    given_at: Time,
    asked_at: Time,
    state: Skipping,
}

impl Order {
    fn is_open(&self, now: Time) -> bool {
        self.state == Skipping::Pending && now < self.asked_at + ORDER_LASTS
    }
}

impl Skips {
    pub fn is_pending(&self, offset: i64, now: Time) -> bool {
        self.0.get(&offset).is_some_and(|order| order.is_open(now))
    }

    /// A broker has stored the message again.
    pub fn note_stored(&mut self, offset: i64, fate: Fate) {
        let Some(order) = self.0.get_mut(&offset) else { return };
        order.state = match fate {
            Fate::Retry { .. } => {
                Skipping::Refused("it has just gone to the retry topic, and holds up nothing".into())
            }
            _ => Skipping::Done,
        };
    }

    /// The queue has been placed anew, and may come to the same messages again.
    pub fn forget_outcomes(&mut self) {
        self.0.retain(|_, order| order.state == Skipping::Pending);
    }
}

impl ProcessQueue {
    /// Takes the order, or tells how it stands.
    pub fn skip(&mut self, offset: i64, env: &mut Env<'_>, cx: &mut Context<'_>) -> Skipping {
        let orders = &mut self.skips.0;
        orders.retain(|_, order| cx.now < order.asked_at + ORDER_LASTS);
        if orders.len() >= ORDERS_MAX && !orders.contains_key(&offset) {
            return Skipping::Refused(format!(
                "{ORDERS_MAX} messages of this queue were skipped within a minute"
            ));
        }
        let order = orders.entry(offset).or_insert(Order {
            given_at: cx.now,
            asked_at: cx.now,
            state: Skipping::Pending,
        });
        order.asked_at = cx.now;
        self.carry_out_skips(env, cx);
        env.shared.agenda.touch(self.key.index);
        let state = self.skips.0[&offset].state.clone();
        // Once a refusal has been told, the same order may be given again.
        if matches!(state, Skipping::Refused(_)) {
            self.skips.0.remove(&offset);
        }
        state
    }

    pub(super) fn carry_out_skips(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let open = self.skips.0.iter().filter(|(_, order)| order.is_open(cx.now));
        for (offset, given_at) in open.map(|(offset, order)| (*offset, order.given_at)).collect::<Vec<_>>() {
            let state = self.try_to_skip(offset, given_at, env, cx);
            self.skips.0.entry(offset).and_modify(|order| order.state = state);
        }
    }

    fn try_to_skip(
        &mut self,
        offset: i64,
        given_at: Time,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) -> Skipping {
        if !self.is_flowing() {
            return Skipping::Pending;
        }
        let position = self.commit_point();
        let not_reached = || {
            Skipping::Refused(format!("the member has not come to it: the queue stands at offset {position}"))
        };
        let Some(number) = self.window.find(offset) else {
            return match self.is_paused(cx) {
                _ if offset < self.pipeline.next => Skipping::Finished,
                true => Skipping::Refused("the queue is paused, so the member does not hold it".into()),
                false if offset == position && self.pipeline.max_offset.is_none_or(|end| offset < end) => {
                    Skipping::Pending
                }
                false => not_reached(),
            };
        };
        let state = self.window.slot(number).state;
        match state {
            State::Done => return Skipping::Finished,
            State::Returning | State::Provisional | State::Abandoned => return Skipping::Pending,
            State::Out(_) if !cx.is_due(given_at + HANDLER_PATIENCE) => return Skipping::Pending,
            State::Out(HeldToken(token)) => {
                self.window.slot(number).retries += 1;
                self.void_tokens(vec![token], env, cx);
            }
            State::Pausing => self.window.end_pause(number),
            State::Waiting if self.window.take_out_of_turn(number) => {}
            State::Waiting => return not_reached(),
        }
        self.window.start_returning(number, Returning::new(Fate::Skipped, Time::NEVER), cx.now);
        Skipping::Pending
    }
}
