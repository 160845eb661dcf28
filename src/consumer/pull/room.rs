//! Does what [`Memory`] asks of the queues when room is short.

use super::Pulls;
use crate::consumer::context::Context;
use crate::consumer::effect::Effect;
use crate::consumer::memory::{Deliveries, Inflation, Memory};
use crate::consumer::topics::TopicId;

impl Pulls {
    /// Gives room that has come free to whoever waits for it.
    pub fn share_room(
        &mut self,
        deliveries: impl Fn(TopicId) -> Deliveries,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        if memory.poll_claim() {
            self.make_way(self.all(), memory, cx);
        }
        for topic in memory.waiting_topics() {
            memory.watch();
            match memory.find_room_to_inflate(topic, deliveries(topic), cx) {
                Inflation::Waits => {}
                Inflation::NeedsShedding => {
                    self.make_way(self.all_of(topic), memory, cx);
                    cx.wake_at(cx.now);
                }
                Inflation::MayBegin => {
                    self.shared.agenda.emit(Effect::RoomFound);
                    cx.wake_at(cx.now);
                }
            }
            self.serve_line(topic, memory, cx);
            if memory.poll_stuck(topic, cx) {
                for index in self.all() {
                    let (queue, mut env) = self.open(index, memory);
                    queue.give_way_if_stuck(&mut env, cx);
                }
                cx.wake_at(cx.now);
            }
            memory.claim_if_starved(topic, cx);
        }
    }

    /// Lets the queues that wait for room to pull try again, until one still finds none.
    fn serve_line(&mut self, topic: TopicId, memory: &mut Memory, cx: &mut Context<'_>) {
        self.shared.may_pull_ahead = false;
        while let Some(first) = memory.first_in_line(topic) {
            let rest = memory.open_line(self.queues[first].account_mut());
            self.serve(first, memory, cx);
            if memory.close_line(topic, rest) {
                break;
            }
        }
        self.shared.may_pull_ahead = true;
    }

    fn make_way(&mut self, indexes: Vec<usize>, memory: &mut Memory, cx: &Context<'_>) {
        for index in indexes {
            let (queue, mut env) = self.open(index, memory);
            queue.give_way(&mut env, cx);
        }
    }
}
