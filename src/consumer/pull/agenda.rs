//! Which queues have something to do, now or later, and what the root is to be told.

use std::collections::{BTreeSet, VecDeque};

use crate::consumer::effect::Effect;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Agenda {
    touched: VecDeque<usize>,
    timers: BTreeSet<(Time, usize)>,
    /// By the queue's index.
    entries: Vec<Entry>,
    /// Queues that wait to hear what a new member subscribes to.
    doubting: BTreeSet<usize>,
    effects: Vec<Effect>,
    /// There is work that no queue was touched for.
    is_wanted: bool,
    last_number: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    is_touched: bool,
    due: Time,
}

impl Agenda {
    /// A number that has not been used, for an epoch or a request.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn add(&mut self, queue: usize) {
        if self.entries.len() <= queue {
            self.entries.resize(queue + 1, Entry { is_touched: false, due: Time::NEVER });
        }
        self.touch(queue);
    }

    pub fn remove(&mut self, queue: usize) {
        let entry =
            std::mem::replace(&mut self.entries[queue], Entry { is_touched: false, due: Time::NEVER });
        self.timers.remove(&(entry.due, queue));
        self.doubting.remove(&queue);
    }

    /// Has the queue looked at in the next pass.
    #[inline]
    pub fn touch(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.entries[queue].is_touched, true) {
            self.touched.push_back(queue);
            self.is_wanted = true;
        }
    }

    /// Has the queue looked at by `due`.
    pub fn set_timer(&mut self, queue: usize, due: Time) {
        let entry = &mut self.entries[queue];
        if due < entry.due {
            self.timers.remove(&(entry.due, queue));
            self.timers.insert((due, queue));
            entry.due = due;
        }
    }

    pub fn touch_those_due(&mut self, now: Time) {
        while let Some(&(_, queue)) = self.timers.first().filter(|first| first.0 <= now) {
            self.timers.pop_first();
            self.entries[queue].due = Time::NEVER;
            self.touch(queue);
        }
    }

    pub fn touched_count(&self) -> usize {
        self.touched.len()
    }

    /// Gives nothing if the first in line has been removed since.
    pub fn pop_touched(&mut self) -> Option<usize> {
        self.touched.pop_front().filter(|queue| std::mem::take(&mut self.entries[*queue].is_touched))
    }

    pub fn next_deadline(&self, now: Time) -> Time {
        if self.touched.is_empty() { self.timers.first().map_or(Time::NEVER, |first| first.0) } else { now }
    }

    #[inline]
    pub fn want_pass(&mut self) {
        self.is_wanted = true;
    }

    /// Whether a pass has become necessary since this was last asked.
    #[inline]
    pub fn take_wish_for_pass(&mut self) -> bool {
        std::mem::take(&mut self.is_wanted)
    }

    pub fn note_doubting(&mut self, queue: usize) {
        self.doubting.insert(queue);
    }

    pub fn is_doubting(&self, queue: usize) -> bool {
        self.doubting.contains(&queue)
    }

    pub fn touch_doubting(&mut self) {
        std::mem::take(&mut self.doubting).into_iter().for_each(|queue| self.touch(queue));
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Exchanges the effects for the empty `spare`, so that neither is allocated again.
    pub fn swap_effects(&mut self, spare: &mut Vec<Effect>) {
        std::mem::swap(&mut self.effects, spare);
    }
}

#[cfg(test)]
#[test]
fn a_queue_that_takes_a_removed_ones_index_inherits_no_timer() {
    let (mut agenda, later) = (Agenda::default(), Time::ZERO + crate::time::ms(5));
    agenda.add(0);
    agenda.set_timer(0, later);
    agenda.remove(0);
    assert_eq!(agenda.pop_touched(), None);
    agenda.add(0);
    assert_eq!(agenda.pop_touched(), Some(0));
    assert_eq!(agenda.next_deadline(Time::ZERO), Time::NEVER);
}
