//! Carries out the application's calls on many queues a part at a time, so that none holds the consumer's lock for long.

use super::{Position, Pulls, QUEUES_PER_TURN, Stretch};
use crate::consumer::context::Context;
use crate::consumer::memory::Memory;
use crate::time::Time;

/// What a call wants of each of its queues.
#[derive(Clone, Copy)]
pub(super) enum Order {
    FollowPause,
    Seek(Position),
    Read(Stretch),
    /// If it `extends`, a drain that is under way lasts until the deadline even if that is later.
    Leave {
        deadline: Time,
        extends: bool,
    },
}

impl Pulls {
    pub(super) fn order(&mut self, indexes: Vec<usize>, order: Order) {
        self.orders.extend(indexes.into_iter().map(|index| (self.queues[index].key(), order)));
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    /// Carries out the oldest orders, as many as fit in one turn.
    pub fn carry_out_orders(&mut self, memory: &mut Memory, cx: &Context<'_>) {
        for _ in 0..QUEUES_PER_TURN {
            let Some((key, order)) = self.orders.pop_front() else {
                return self.orders.shrink_to_fit();
            };
            if !self.is_current(key) {
                continue;
            }
            let (queue, mut env) = self.open(key.index, memory);
            let env = &mut env;
            match order {
                Order::FollowPause => queue.follow_pause(env, cx),
                // It has been revoked since the call began.
                Order::Seek(_) if !queue.is_announced() => {}
                Order::Seek(position) => queue.seek(position, env, cx),
                Order::Read(stretch) => queue.read_anew(stretch, env, cx),
                Order::Leave { deadline, extends } => {
                    if extends {
                        queue.extend_drain(deadline);
                    }
                    queue.start_leaving(deadline, env, cx);
                    env.topic.matches_assignment = false;
                }
            }
            self.census.count(&self.queues[key.index]);
            self.shared.agenda.touch(key.index);
        }
    }
}
