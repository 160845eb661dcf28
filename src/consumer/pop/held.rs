//! The popped messages that a member holds, each with its receipt, in the order in which they came.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::consumer::delivery::{Stored, Token};
use crate::consumer::memory::Usage;
use crate::consumer::send_back::Fate;
use crate::time::Time;
use crate::wire::pop::Receipt;

#[derive(Default)]
pub(super) struct Held {
    messages: BTreeMap<u64, Popped>,
    /// The numbers of those that are [`State::Waiting`].
    waiting: BTreeSet<u64>,
    /// The numbers of those that are [`State::Ending`] or [`State::Failed`], and have no request in flight.
    pending: BTreeSet<u64>,
    out: u32,
    bytes: usize,
    last_number: u64,
    /// A message may be able to start that could not when dispatch was last told.
    pub has_news: bool,
}

pub(super) struct Popped {
    pub stored: Stored,
    pub size: usize,
    pub body_len: u32,
    pub inflated_len: usize,
    /// Retries in place, which the record knows nothing of.
    pub retries: u32,
    pub lease: Lease,
    state: State,
}

/// The member's hold on a message.
pub(super) struct Lease {
    pub receipt: Receipt,
    /// Counted from before the request, so never later than on the broker.
    pub expires_at: Time,
    pub renew_at: Time,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Valid,
    /// A change is in flight, and nothing else may be asked about the receipt.
    Changing,
    /// A change may have replaced the receipt. Another would leave two copies.
    Unknown,
    /// The message is on its way to other members.
    Lapsed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Waiting {
        since: Time,
    },
    /// With the serial number of its batch.
    Out {
        token: Token,
        batch: u64,
    },
    /// An ordered message that waits for its next attempt.
    Pausing {
        until: Time,
    },
    /// An ordered message that was acknowledged before an earlier one. It is delivered again if that one fails.
    Provisional,
    /// A broker is to store it again.
    Failed(Fate),
    Storing(Fate),
    Ending(End),
}

/// The last request about a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Acknowledge,
    /// It comes back after this time, and if that `is_free`, as the same attempt.
    GiveBack {
        after: Duration,
        is_free: bool,
    },
}

impl Popped {
    pub fn new(stored: Stored, lease: Lease, state: State) -> Popped {
        let record = stored.record();
        let (size, body_len) = (record.head.size, record.body.len() as u32);
        Popped { stored, size, body_len, inflated_len: 0, retries: 0, lease, state }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn queue_id(&self) -> i32 {
        self.lease.receipt.queue_id
    }

    /// The number of the attempt that is running, or has just failed.
    pub fn attempt(&self) -> u32 {
        self.stored.record().failed_attempts().saturating_add(self.retries).saturating_add(1)
    }

    pub fn is_given_back(&self) -> bool {
        matches!(self.state, State::Ending(End::GiveBack { .. }))
    }

    /// Whether, in an ordered queue, later messages must wait for it.
    pub fn holds_up_order(&self) -> bool {
        self.state != State::Ending(End::Acknowledge)
    }
}

impl Lease {
    pub fn new(receipt: Receipt, expires_at: Time, now: Time) -> Lease {
        Lease { receipt, expires_at, renew_at: now + (expires_at - now) / 2, standing: Standing::Valid }
    }

    pub fn holds_at(&self, now: Time) -> bool {
        now < self.expires_at && self.standing != Standing::Lapsed
    }
}

impl Held {
    pub fn push(&mut self, message: Popped) {
        self.last_number += 1;
        self.bytes += message.size;
        self.count(self.last_number, message.state, true);
        self.messages.insert(self.last_number, message);
    }

    pub fn remove(&mut self, number: u64) -> Option<Popped> {
        let message = self.messages.remove(&number)?;
        self.bytes -= message.size;
        self.count(number, message.state, false);
        Some(message)
    }

    pub fn set_state(&mut self, number: u64, state: State) {
        if let Some(message) = self.messages.get_mut(&number) {
            let old = std::mem::replace(&mut message.state, state);
            self.count(number, old, false);
            self.count(number, state, true);
        }
    }

    fn count(&mut self, number: u64, state: State, enters: bool) {
        self.has_news = true;
        let set = match state {
            State::Waiting { .. } => &mut self.waiting,
            State::Failed(_) | State::Ending(_) => &mut self.pending,
            State::Out { .. } => return self.out = if enters { self.out + 1 } else { self.out - 1 },
            State::Pausing { .. } | State::Provisional | State::Storing(_) => return,
        };
        if enters {
            set.insert(number)
        } else {
            set.remove(&number)
        };
    }

    pub fn get(&self, number: u64) -> Option<&Popped> {
        self.messages.get(&number)
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Popped> {
        self.messages.get_mut(&number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Popped)> {
        self.messages.iter().map(|(number, message)| (*number, message))
    }

    pub fn numbers(&self, is_chosen: impl Fn(&Popped) -> bool) -> Vec<u64> {
        self.iter().filter(|(_, message)| is_chosen(message)).map(|(number, _)| number).collect()
    }

    pub fn pending(&self) -> Vec<u64> {
        self.pending.iter().copied().collect()
    }

    pub fn usage(&self) -> Usage {
        Usage::new(self.messages.len() as u32, self.bytes)
    }

    pub fn waiting(&self) -> u32 {
        self.waiting.len() as u32
    }

    pub fn out(&self) -> u32 {
        self.out
    }

    pub fn first_waiting(&self) -> Option<(u64, &Popped)> {
        self.waiting.first().map(|number| (*number, &self.messages[number]))
    }

    /// With ordering, the waiting messages that nothing of their queue precedes, but for what is in the `batch`.
    pub fn next_in_order(&self, batch: Option<u64>) -> impl Iterator<Item = (u64, &Popped)> {
        let mut blocked: Vec<i32> = Vec::new();
        self.iter().filter(move |(_, message)| {
            let is_in_batch = matches!(message.state, State::Out { batch: own, .. } if Some(own) == batch);
            if is_in_batch || !message.holds_up_order() || blocked.contains(&message.queue_id()) {
                return false;
            }
            blocked.push(message.queue_id());
            matches!(message.state, State::Waiting { .. })
        })
    }
}
