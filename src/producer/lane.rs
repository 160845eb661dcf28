//! Parcels that wait their turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::parcel::Parcel;
use super::sharing::Pass;
use crate::queue::Queue;
use crate::time::{Time, ms};

/// A batch expires with its first message, so those that are joined while they wait have like deadlines.
const DEADLINES_APART_MAX: Duration = ms(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LaneId {
    pub topic: Arc<str>,
    /// None for messages that may go to any queue, and for all while the topic has no route.
    pub queue: Option<Arc<Queue>>,
}

/// What a shared request may hold.
pub(super) struct Seats {
    pub messages: usize,
    pub bytes: usize,
    /// Each key gets one, so that a request that is repeated takes no key back to an earlier message.
    pub keeps_order: bool,
}

#[derive(Default)]
pub(super) struct Lane {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// A broker runs requests on a pool of threads, so a key has only one in flight.
    keys_in_flight: FxHashSet<u64>,
    pub paused_until: Time,
    /// What was accepted up to this time does not linger.
    pub hurry_through: Time,
}

impl Lane {
    pub fn front(&self) -> Option<&Parcel> {
        self.parcels.front()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn waiting(&self) -> usize {
        self.parcels.len()
    }

    pub fn is_unused(&self) -> bool {
        self.parcels.is_empty() && self.keys_in_flight.is_empty()
    }

    pub fn push_back(&mut self, parcel: Parcel) {
        self.bytes += parcel.encoded.len();
        self.parcels.push_back(parcel);
    }

    pub fn push_front(&mut self, parcel: Parcel) {
        self.bytes += parcel.encoded.len();
        self.parcels.push_front(parcel);
    }

    pub fn pop_front(&mut self) -> Option<Parcel> {
        let parcel = self.parcels.pop_front()?;
        self.bytes -= parcel.encoded.len();
        // Room that a burst needed is no longer counted against the send buffer.
        if self.parcels.capacity() > 256 + 4 * self.parcels.len() {
            self.parcels.shrink_to(2 * self.parcels.len());
        }
        Some(parcel)
    }

    /// Takes the first parcel, joined by as many of the next as make a batch of `max_bytes`.
    pub fn pop_batch(&mut self, max_bytes: usize) -> Option<Parcel> {
        let mut first = self.pop_front()?;
        while self.front().is_some_and(|next| first.can_absorb(next, max_bytes) && !self.must_wait(next)) {
            first.absorb(self.pop_front()?);
        }
        first.mergeable = false;
        Some(first)
    }

    /// Takes the next parcels that may share a request with `first`, whose key is already held, and holds theirs.
    pub fn pop_companions(&mut self, first: &Parcel, pass: &Pass, seats: &Seats) -> Vec<Parcel> {
        let (mut companions, mut bytes) = (Vec::new(), first.encoded.len() + pass.stamp.len());
        while let Some(next) = self.front().filter(|_| companions.len() + 1 < seats.messages) {
            bytes += next.encoded.len() + pass.stamp.len();
            if bytes > seats.bytes
                || !first.is_in_step_with(next)
                || !pass.admits(next)
                || self.must_wait(next)
            {
                break;
            }
            companions.extend(self.pop_front());
            if let Some(last) = companions.last().filter(|_| seats.keeps_order) {
                self.hold_keys(last);
            }
        }
        companions
    }

    /// Puts the messages of a shared request back, each by itself.
    pub fn push_front_apart(&mut self, shared: Parcel) {
        shared.into_singles().into_iter().rev().for_each(|single| self.push_front(single));
    }

    /// Adds the parcel to the last batch, if it fits. Doing so now, while it is in the cache of the thread that
    /// packed it, costs less than when it leaves. It is not for a lane that keeps an order.
    pub fn join_back(&mut self, mut parcel: Parcel, max_bytes: usize) {
        let Some(last) = self.parcels.back_mut() else { return self.push_back(parcel) };
        let apart = last.deadline.max(parcel.deadline) - last.deadline.min(parcel.deadline);
        if apart <= DEADLINES_APART_MAX && last.can_absorb(&parcel, max_bytes) {
            self.bytes += parcel.encoded.len();
            return last.absorb(parcel);
        }
        last.encoded.set_capacity(0);
        if parcel.mergeable && last.encoded.len() > max_bytes / 2 {
            parcel.encoded.set_capacity(max_bytes);
            parcel.entries.reserve(last.entries.len());
        }
        self.push_back(parcel);
    }

    pub fn remove(&mut self, mut unwanted: impl FnMut(&Parcel) -> bool) -> Vec<Parcel> {
        let mut removed = Vec::new();
        for _ in 0..self.parcels.len() {
            match self.pop_front() {
                Some(parcel) if unwanted(&parcel) => removed.push(parcel),
                Some(parcel) => self.push_back(parcel),
                None => break,
            }
        }
        removed
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.parcels.iter()
    }

    pub fn must_wait(&self, parcel: &Parcel) -> bool {
        !self.keys_in_flight.is_empty()
            && parcel.entries.iter().any(|entry| self.keys_in_flight.contains(&entry.order_key))
    }

    pub fn hold_keys(&mut self, parcel: &Parcel) {
        self.keys_in_flight.extend(parcel.entries.iter().map(|entry| entry.order_key));
    }

    pub fn release_keys(&mut self, parcel: &Parcel) {
        for entry in &parcel.entries {
            self.keys_in_flight.remove(&entry.order_key);
        }
    }
}
