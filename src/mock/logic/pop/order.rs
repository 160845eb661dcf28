//! Ordered POP: a queue gives one batch, and nothing more until that is acknowledged or its time is up.

use std::collections::BTreeMap;

use super::receipts::Checkpoint;
use super::{GroupQueue, Popping};
use crate::mock::logic::Cluster;
use crate::mock::logic::codes::response;
use crate::mock::logic::handling::{Outcome, refuse, success};
use crate::mock::logic::state::Replica;
use crate::time::Time;

/// A queue's latest batch.
pub(super) struct OrderedBatch {
    attempt: Option<String>,
    pop_ms: i64,
    entries: BTreeMap<i64, Entry>,
}

struct Entry {
    is_acknowledged: bool,
    visible_ms: i64,
    earlier_deliveries: u32,
}

impl OrderedBatch {
    fn open(&self) -> impl Iterator<Item = (&i64, &Entry)> {
        self.entries.iter().filter(|(_, entry)| !entry.is_acknowledged)
    }
}

impl Cluster {
    pub(super) fn is_blocked(
        &self,
        at: Replica,
        queue: &GroupQueue,
        attempt: Option<&str>,
        now_ms: i64,
    ) -> bool {
        self.brokers[at.broker].pop.ordered.get(queue).is_some_and(|batch| {
            let is_repeat = attempt.is_some() && batch.attempt.as_deref() == attempt;
            !is_repeat && batch.open().any(|(_, entry)| now_ms < entry.visible_ms)
        })
    }

    pub(super) fn block(&mut self, popping: &mut Popping<'_>, queue: &GroupQueue, offsets: &[i64]) {
        let batches = &mut self.brokers[popping.at.broker].pop.ordered;
        let before = batches.get(queue);
        let is_repeat =
            popping.attempt.is_some() && before.and_then(|batch| batch.attempt.as_deref()) == popping.attempt;
        let entry = |offset: &i64| {
            let known = before.and_then(|batch| batch.entries.get(offset));
            let earlier_deliveries =
                known.map_or(0, |entry| entry.earlier_deliveries + u32::from(!is_repeat));
            let visible_ms = popping.pop_ms.saturating_add(popping.invisible_ms);
            (*offset, Entry { is_acknowledged: false, visible_ms, earlier_deliveries })
        };
        let entries: BTreeMap<_, _> = offsets.iter().map(entry).collect();
        let (marker, id) = (queue.marker(), queue.id);
        for (offset, entry) in entries.iter().filter(|(_, entry)| entry.earlier_deliveries > 0) {
            popping.counts.push(format!("{marker} qo{id}%{offset} {}", entry.earlier_deliveries));
        }
        let least = entries.values().map(|entry| entry.earlier_deliveries).min().unwrap_or(0);
        popping.counts.push(format!("{marker} {id} {least}"));
        let attempt = popping.attempt.map(String::from);
        batches.insert(queue.clone(), OrderedBatch { attempt, pop_ms: popping.pop_ms, entries });
    }

    fn is_passed(&self, at: Replica, queue: &GroupQueue, offset: i64) -> bool {
        self.nodes[at.node].offsets.get(&queue.topic, &queue.group, queue.id).is_some_and(|at| offset < at)
    }

    pub(super) fn acknowledge_ordered(
        &mut self,
        at: Replica,
        queue: &GroupQueue,
        offset: i64,
        checkpoint: Checkpoint,
        now: Time,
    ) -> Outcome<()> {
        if self.is_passed(at, queue, offset) {
            return Ok(());
        }
        let next = match self.brokers[at.broker].pop.ordered.get_mut(queue) {
            None => offset + 1,
            Some(batch) if batch.pop_ms != checkpoint.pop_ms => return Ok(()),
            Some(batch) => {
                let Some(entry) = batch.entries.get_mut(&offset) else {
                    return refuse(response::MESSAGE_ILLEGAL, format!("the offset {offset} was not popped"));
                };
                entry.is_acknowledged = true;
                let end = batch.entries.keys().next_back().map_or(offset, |last| *last) + 1;
                batch.open().next().map_or(end, |(first, _)| *first)
            }
        };
        let node = &mut self.nodes[at.node];
        if node.resets.get(&queue.topic, &queue.group, queue.id).is_none() {
            node.offsets.set(&queue.topic, &queue.group, queue.id, next);
        }
        // Neither a POP of all queues nor a notification hears that the queue is free.
        if !self.is_blocked(at, queue, None, now.unix_ms()) {
            self.wake_held_pop(at.broker, queue, now);
        }
        Ok(())
    }

    /// A stale receipt changes nothing, and is answered like any other.
    pub(super) fn change_ordered(
        &mut self,
        at: Replica,
        queue: &GroupQueue,
        offset: i64,
        checkpoint: Checkpoint,
        visible_ms: i64,
    ) -> Outcome {
        if self.is_passed(at, queue, offset) {
            return Ok(success().number("popTime", 0).number("invisibleTime", 0).number("reviveQid", 0));
        }
        if let Some(batch) = self.brokers[at.broker].pop.ordered.get_mut(queue)
            && batch.pop_ms == checkpoint.pop_ms
            && let Some(entry) = batch.entries.get_mut(&offset)
        {
            entry.visible_ms = visible_ms;
        }
        Ok(success()
            .number("popTime", checkpoint.pop_ms)
            .number("invisibleTime", visible_ms.saturating_sub(checkpoint.pop_ms))
            .number("reviveQid", checkpoint.revive_queue))
    }
}
