//! Tells the application of the queues that changed hands in one pass, in one event of each kind.

use std::collections::{BTreeMap, BTreeSet};

use crate::events::{Event, EventKind, Events};
use crate::queue::Queue;

#[derive(Default)]
pub(super) struct Announcer {
    /// By the token of their event, if it needs an answer.
    assigned: BTreeMap<Option<u64>, Vec<Queue>>,
    /// Of the assigned event that is being put together.
    assigned_token: Option<u64>,
    revoked: Vec<Queue>,
    /// By why they were lost.
    lost: BTreeMap<&'static str, Vec<Queue>>,
    /// Of the revoked event that is being put together.
    token: Option<u64>,
    /// The queues that wait for the answer to each event, by its token.
    waiting: BTreeMap<u64, BTreeSet<usize>>,
    /// By index, the names of those that wait for the answer to an assigned event.
    unconfirmed: BTreeMap<usize, Queue>,
}

impl Announcer {
    pub fn assigned(&mut self, queue: &Queue, token: Option<u64>, events: &mut Events) {
        // A queue that was lost in this pass must be told as lost first.
        if !self.lost.is_empty() {
            self.flush(events);
        }
        self.assigned.entry(token).or_default().push(queue.clone());
    }

    /// Has a queue that is about to be told as assigned wait for the answer. Returns the event's token.
    pub fn await_confirmation(&mut self, index: usize, queue: &Queue, events: &mut Events) -> u64 {
        if !self.lost.is_empty() {
            self.flush(events);
        }
        self.unconfirmed.insert(index, queue.clone());
        let token = *self.assigned_token.get_or_insert_with(|| events.new_token());
        self.waiting.entry(token).or_default().insert(index);
        token
    }

    /// The answer will release all of the event's queues, so it names them all, whichever of them asks.
    pub fn tell_again(&mut self, token: u64) {
        let indexes = self.waiting.get(&token).into_iter().flatten();
        self.assigned.insert(Some(token), indexes.map(|index| self.unconfirmed[index].clone()).collect());
    }

    /// The event stays, since the queue's next one would make no sense without it.
    pub fn stop_confirming(&mut self, token: u64, index: usize) {
        self.unconfirmed.remove(&index);
        if self.waiting.get_mut(&token).is_some_and(|queues| queues.remove(&index) && queues.is_empty()) {
            self.waiting.remove(&token);
        }
    }

    pub fn revoked(&mut self, queue: &Queue) {
        self.revoked.push(queue.clone());
    }

    pub fn lost(&mut self, queue: &Queue, why: &'static str) {
        self.lost.entry(why).or_default().push(queue.clone());
    }

    /// Has a queue that was just revoked wait for the answer. Returns the event's token.
    pub fn await_answer(&mut self, index: usize, events: &mut Events) -> u64 {
        let token = *self.token.get_or_insert_with(|| events.new_token());
        self.waiting.entry(token).or_default().insert(index);
        token
    }

    pub fn is_answered(&self, token: u64) -> bool {
        !self.waiting.contains_key(&token)
    }

    /// Returns the queues that were waiting.
    pub fn answer(&mut self, token: u64) -> BTreeSet<usize> {
        self.waiting.remove(&token).unwrap_or_default()
    }

    /// The event needs no answer any more, once the last of its queues has stopped waiting.
    pub fn stop_waiting(&mut self, token: u64, index: usize, events: &mut Events) {
        let Some(queues) = self.waiting.get_mut(&token) else { return };
        queues.remove(&index);
        if queues.is_empty() {
            self.waiting.remove(&token);
            self.token.take_if(|pending| *pending == token);
            events.withdraw(token);
        }
    }

    pub fn flush(&mut self, events: &mut Events) {
        // One that is told again takes the place of a copy that nobody has fetched.
        self.assigned.keys().flatten().for_each(|token| events.discard(*token));
        let mut tell = |kind, verb: &str, mut queues: Vec<Queue>, why: &str, token| {
            if !queues.is_empty() {
                queues.sort();
                let names: Vec<String> = queues.iter().map(Queue::to_string).collect();
                events.push(
                    Event::new(kind, &format!("{verb} {}{why}", names.join(", ")), queues).awaiting(token),
                );
            }
        };
        for (token, queues) in std::mem::take(&mut self.assigned) {
            tell(EventKind::Assigned, "assigned", queues, "", token);
        }
        self.assigned_token = None;
        tell(EventKind::Revoked, "revoked", std::mem::take(&mut self.revoked), "", self.token.take());
        for (why, queues) in std::mem::take(&mut self.lost) {
            tell(EventKind::Lost, "lost", queues, &format!(": {why}"), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revoked_event_needs_its_answer_while_any_of_its_queues_waits() {
        let (mut announcer, mut events) = (Announcer::default(), Events::default());
        let tokens = [0, 1].map(|index| {
            announcer.revoked(&Queue::new("T", "a", index));
            announcer.await_answer(index as usize, &mut events)
        });
        announcer.flush(&mut events);
        assert_eq!(tokens[0], tokens[1]);
        announcer.stop_waiting(tokens[0], 0, &mut events);
        assert!(events.has_question() && !announcer.is_answered(tokens[1]));
        announcer.stop_waiting(tokens[1], 1, &mut events);
        assert!(!events.has_question());
    }

    #[test]
    fn more_lost_queues_than_there_is_room_for_events_are_all_told() {
        let (mut announcer, mut events) = (Announcer::default(), Events::default());
        (0..10_000).for_each(|id| announcer.lost(&Queue::new("T", "a", id), "the deadline passed"));
        announcer.flush(&mut events);
        assert_eq!(events.pop().unwrap().queues().len(), 10_000);
    }
}

#[cfg(test)]
#[test]
fn an_assigned_event_that_comes_again_names_every_queue_that_its_answer_releases() {
    let (mut announcer, mut events) = (Announcer::default(), Events::default());
    let queues = [0, 1].map(|id| Queue::new("T", "a", id));
    let tokens = [0, 1].map(|index| announcer.await_confirmation(index, &queues[index], &mut events));
    for _ in 0..2 {
        announcer.tell_again(tokens[0]);
        announcer.flush(&mut events);
    }
    assert_eq!(events.pop().unwrap().queues(), queues);
    assert!(events.pop().is_none());
}
