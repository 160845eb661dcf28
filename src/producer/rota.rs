//! Whose turn it is among a topic's queues. A queue that takes several messages at once sits out as many turns.

use crate::time::Time;

/// A queue may lead the others by one in this many of the messages that it has lately had.
const LEAD_ONE_IN: usize = 100;

pub(super) struct Rota {
    turn: usize,
    /// For each queue, the turns that it has yet to sit out, and their sum.
    leads: Vec<usize>,
    all_leads: usize,
    /// The messages that took turns in `second`, and in the one before.
    second: i64,
    taken: usize,
    taken_before: usize,
}

impl Rota {
    pub fn new(first_turn: usize) -> Rota {
        Rota { turn: first_turn, leads: Vec::new(), all_leads: 0, second: 0, taken: 0, taken_before: 0 }
    }

    pub fn set_queue_count(&mut self, count: usize) {
        if count != self.leads.len() {
            self.leads = vec![0; count];
            self.all_leads = 0;
        }
    }

    /// The index of the queue whose turn it is. There must be a queue.
    pub fn current(&mut self) -> usize {
        if self.turn >= self.leads.len() {
            self.turn %= self.leads.len();
        }
        self.turn
    }

    pub fn pass_over(&mut self, queues: usize) {
        self.turn += queues;
    }

    /// Moves on, and says so, if the current queue has had this turn in advance.
    pub fn sits_out(&mut self) -> bool {
        let lead = &mut self.leads[self.turn];
        if *lead == 0 {
            return false;
        }
        *lead -= 1;
        self.all_leads -= 1;
        self.turn += 1;
        true
    }

    /// How many of `waiting` messages the current queue may take: as many as the others will reach with the rest,
    /// or as are too few to matter.
    pub fn allowance(&mut self, waiting: usize, now: Time) -> usize {
        self.move_to(now);
        let level = (self.taken + self.taken_before).saturating_sub(self.all_leads) / self.leads.len();
        (waiting + self.all_leads).div_ceil(self.leads.len()).max(level / LEAD_ONE_IN)
    }

    /// Gives the current queue this many turns at once.
    pub fn take(&mut self, turns: usize, now: Time) {
        self.move_to(now);
        self.taken += turns;
        self.leads[self.turn] = turns - 1;
        self.all_leads += turns - 1;
        self.turn += 1;
    }

    fn move_to(&mut self, now: Time) {
        let second = now.unix_ms() / 1000;
        if second != self.second {
            self.taken_before = if second == self.second + 1 { self.taken } else { 0 };
            self.taken = 0;
            self.second = second;
        }
    }
}
