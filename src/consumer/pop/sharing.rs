//! Turns what the application can start into requests, which the queues that have messages get in turn.

use super::{Pops, Surroundings};
use crate::consumer::context::Context;
use crate::consumer::memory::Memory;
use crate::time::{Time, ms};
use crate::wire::pop::MESSAGES_MAX;

/// A member that pulls never has a free worker under a backlog, so it takes leftovers while it has made progress
/// within this time.
const PROGRESS_LASTS: std::time::Duration = ms(5000);

impl Pops {
    pub(super) fn share_demand(
        &mut self,
        surroundings: &Surroundings<'_>,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        self.shared.pace.note_count(cx.meters.totals.acknowledged, cx.now);
        self.shared.awaits_demand = false;
        let mut eager: Vec<usize> = (self.queues.iter())
            .filter(|(_, queue)| queue.is_eager(cx) && !queue.yields_to_peer(&self.shared, cx))
            .map(|(index, _)| index)
            .collect();
        // One that has been idle must not have the turn until it has caught up.
        let turn =
            eager.iter().map(|index| self.queues[*index].turn).fold(0.0, f64::max) - f64::from(MESSAGES_MAX);
        eager.iter().for_each(|index| self.queues[*index].turn = self.queues[*index].turn.max(turn));
        while let Some(place) = (0..eager.len())
            .min_by(|a, b| self.queues[eager[*a]].turn.total_cmp(&self.queues[eager[*b]].turn))
        {
            let count = self.count_for(eager[place], surroundings, cx);
            let queue = &mut self.queues[eager[place]];
            self.shared.awaits_demand |= count == 0;
            if count == 0 || !queue.pop(count, &mut self.shared, memory, cx) || !queue.is_eager(cx) {
                eager.swap_remove(place);
            }
        }
    }

    /// How many messages a queue should ask for now.
    fn count_for(&mut self, index: usize, surroundings: &Surroundings<'_>, cx: &mut Context<'_>) -> u32 {
        let (queue, pace, batch_size) = (&self.queues[index], &self.shared.pace, cx.options.batch_size);
        let lookahead = pace.lookahead();
        let (mut count, mut is_low, mut limit) = (MESSAGES_MAX.min(cx.options.pull_batch_size), true, None);
        let most = count;
        for topic in [None, Some(queue.topic())] {
            let demand = (surroundings.demand)(topic, pace.horizon(), queue.message_bytes(), cx);
            let sharers =
                self.queues.iter().filter(|(_, other)| topic.is_none_or(|topic| other.topic() == topic));
            let supply: u32 = sharers.map(|(at, other)| other.supply(at == index, pace.horizon(), cx)).sum();
            let wanted = match queue.is_ordered() {
                // A queue's messages run one after another, so a free worker needs those of another queue.
                true if supply < demand.free.div_ceil(batch_size) + u32::from(lookahead > 0) => (batch_size
                    + lookahead / demand.running.max(1))
                .min(demand.allowed.saturating_sub(supply)),
                true => 0,
                false => demand.free.saturating_add(lookahead).min(demand.allowed).saturating_sub(supply),
            };
            let is_starved = queue.is_of_leftovers()
                && queue.supply(true, pace.horizon(), cx) == 0
                && demand.allowed > 0
                && cx.now < pace.progress_at + PROGRESS_LASTS;
            count = count.min(wanted.max(is_starved.into()));
            is_low &= queue.is_ordered() || is_starved || supply <= demand.free.saturating_add(lookahead / 2);
            if let Some(throttle) = demand.throttle.filter(|_| wanted == 0) {
                limit = limit.or(Some(throttle.limit));
                if throttle.until != Time::NEVER {
                    cx.wake_at(cx.now + (throttle.until - cx.now).saturating_sub(pace.horizon()).max(ms(1)));
                }
            }
        }
        let queue = &mut self.queues[index];
        queue.note_limit(limit.filter(|_| count == 0), cx);
        // Small requests cost the broker as much as full ones.
        if count == most || (is_low && !queue.is_popping(self.shared.pace.horizon(), cx.now)) {
            count
        } else {
            0
        }
    }
}
