//! Parcels that wait their turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::parcel::{Meter, Parcel};
use crate::queue::Queue;
use crate::time::{Time, ms};

/// Keeps the reply, which lists an id for each message, small.
const BATCH_MAX_MESSAGES: usize = 1024;
/// A batch expires with its first message, so those that are joined while they wait have like deadlines.
const DEADLINES_APART_MAX: Duration = ms(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LaneId {
    pub topic: Arc<str>,
    /// None for messages that may go to any queue, and for all while the topic has no route.
    pub queue: Option<Arc<Queue>>,
}

#[derive(Default)]
pub(super) struct Lane {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// What has come since the last attempt to make a batch at the back.
    loose_bytes: usize,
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
    pub fn pop_batch(&mut self, max_bytes: usize, meter: &Meter) -> Option<Parcel> {
        let mut first = self.pop_front()?;
        let (mut count, mut bytes) = (0, 0);
        for next in self.parcels.iter().take(if first.mergeable { BATCH_MAX_MESSAGES - 1 } else { 0 }) {
            if !next.mergeable
                || self.must_wait(next)
                || first.encoded.len() + bytes + next.encoded.len() > max_bytes
            {
                break;
            }
            (count, bytes) = (count + 1, bytes + next.encoded.len());
        }
        if count > 0 {
            first.absorb(std::iter::from_fn(|| self.pop_front()).take(count), bytes, meter);
        }
        first.mergeable = false;
        Some(first)
    }

    /// Joins the last parcels if `next` would not fit their batch. Doing so now, while they are in the cache of the
    /// thread that packed them, costs less than when they leave. It is not for a lane that keeps an order.
    pub fn seal_before(&mut self, next: &Parcel, max_bytes: usize, meter: &Meter) {
        self.loose_bytes += next.encoded.len();
        if self.loose_bytes <= max_bytes {
            return;
        }
        self.loose_bytes = next.encoded.len();
        let (mut count, mut bytes) = (0, 0);
        for parcel in self.parcels.iter().rev().take(BATCH_MAX_MESSAGES) {
            let apart = parcel.deadline.max(next.deadline) - parcel.deadline.min(next.deadline);
            if !parcel.mergeable || apart > DEADLINES_APART_MAX || bytes + parcel.encoded.len() > max_bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + parcel.encoded.len());
        }
        if count > 1 && (count == BATCH_MAX_MESSAGES || bytes + next.encoded.len() > max_bytes) {
            let mut joined = self.parcels.drain(self.parcels.len() - count..);
            let Some(mut batch) = joined.next() else { return };
            batch.absorb(joined, bytes - batch.encoded.len(), meter);
            batch.mergeable = false;
            self.parcels.push_back(batch);
        }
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
        parcel.entries.iter().any(|entry| self.keys_in_flight.contains(&entry.order_key))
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
