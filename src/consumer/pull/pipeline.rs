//! The pulls in flight for one queue, and the replies that came ahead of their turn.
//!
//! A broker gives few messages to a pull, so under a backlog later pulls are placed by guessing where the
//! earlier ones will end. A wrong guess leaves a hole, which is pulled, or an overlap, which is dropped. With a
//! filter, the guess is at how many offsets the broker will scan.

use std::sync::Arc;
use std::time::Duration;

use super::appetite::Appetite;
use super::brokers::FETCH_TIMEOUT;
use super::landmark::Landmark;
use crate::consumer::delivery::Chunk;
use crate::consumer::memory::Usage;
use crate::flow::budget::Charge;
use crate::time::Time;

pub(super) struct Pull {
    pub id: u64,
    pub offset: i64,
    pub asked: u32,
    /// Zero for a long poll, which will most likely bring nothing.
    pub expected: Usage,
    /// How many offsets it is expected to cover.
    pub reach: u32,
    /// Only a pull that was made at the queue's position may correct it.
    pub is_head: bool,
    pub sent: Time,
    pub reserved: Charge,
}

pub(super) struct Fetched {
    pub offset: i64,
    pub next: i64,
    pub max: i64,
    /// The most that it can hold. With none, the filter has rejected all that it covers.
    pub messages: u32,
    /// It came before a check of the landmark went out, so that check speaks for it too.
    pub is_checked: bool,
    pub chunk: Arc<Chunk>,
    pub overhead: Charge,
}

/// The first offset that no pull covers, and how far the hole reaches if it has an end.
#[derive(Debug, PartialEq)]
pub(super) struct Gap {
    pub offset: i64,
    pub len: Option<u32>,
}

#[derive(Default)]
pub(super) struct Pipeline {
    /// All before this is in the window, finished or filtered out.
    pub next: i64,
    /// When the last of those was stored.
    pub last_stored_ms: Option<i64>,
    pub landmark: Option<Landmark>,
    /// Some pull since the start has had a filter.
    pub was_filtered: bool,
    /// How long a pull may keep its room while others wait. It doubles, so that a slow broker gets to answer.
    pub patience: Duration,
    /// Where the queue ended at the last reply.
    pub max_offset: Option<i64>,
    pub appetite: Appetite,
    /// How many messages the broker gave when it last had more than it would send.
    pub stride: Option<u32>,
    /// With a filter, how many offsets a whole pull covers, at the low end of what has been seen.
    pub scan: Option<f32>,
    /// The size of the next message, once a reply has been discarded for want of room.
    pub exact_bytes: Option<usize>,
    pub in_flight: Vec<Pull>,
    early: Vec<Fetched>,
}

impl Pipeline {
    pub fn restart(&mut self, next: i64) {
        let Pipeline { patience, appetite, stride, .. } = *self;
        *self = Pipeline { next, patience, appetite, stride, ..Pipeline::default() };
    }

    /// Nothing is pulled ahead until a reply has shown again how far one goes.
    pub fn stop_guessing(&mut self) {
        self.stride = None;
        self.scan = None;
    }

    /// A hole costs a round trip and an overlap only a few messages, so the guess falls at once and rises slowly.
    pub fn note_scan(&mut self, covered: u32) {
        let covered = covered as f32;
        self.scan =
            Some(self.scan.map_or(covered * 0.75, |scan| covered.min(scan + (covered - scan) / 64.0)));
    }

    pub fn cover_early_replies(&mut self) {
        self.early.iter_mut().for_each(|reply| reply.is_checked = true);
    }

    pub fn has_backlog(&self) -> bool {
        self.max_offset.is_some_and(|max| self.next < max)
    }

    pub fn expected(&self) -> Usage {
        let early = self.early.iter().map(|reply| Usage::new(reply.messages, reply.chunk.bytes.len()));
        self.in_flight
            .iter()
            .map(|pull| pull.expected)
            .chain(early)
            .fold(Usage::default(), |sum, part| sum + part)
    }

    pub fn gap(&self) -> Gap {
        let covered = || {
            let pulls = self.in_flight.iter();
            let pulls = pulls.map(|pull| pull.offset..pull.offset + i64::from(pull.reach.max(1)));
            pulls.chain(self.early.iter().map(|reply| reply.offset..reply.next))
        };
        let mut offset = self.next;
        // The ranges are mostly in order, so one pass gets through them all.
        loop {
            let end = covered().fold(offset, |end, range| if range.contains(&end) { range.end } else { end });
            if end == offset {
                break;
            }
            offset = end;
        }
        let len =
            covered().filter(|range| range.start > offset).map(|range| (range.start - offset) as u32).min();
        Gap { offset, len }
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Pull> {
        self.in_flight.iter_mut().find(|pull| pull.id == id)
    }

    pub fn remove(&mut self, id: u64) -> Option<Pull> {
        Some(self.in_flight.remove(self.in_flight.iter().position(|pull| pull.id == id)?))
    }

    pub fn arrived(&mut self, reply: Fetched) {
        self.early.push(reply);
    }

    /// A reply that starts at or before the position.
    pub fn poll_due(&mut self) -> Option<Fetched> {
        Some(self.early.swap_remove(self.early.iter().position(|reply| reply.offset <= self.next)?))
    }

    /// Frees the room kept for a broker that has not answered a pull in time. Returns whether there was any.
    pub fn stop_expecting(&mut self, least: Duration, now: Time) -> bool {
        let patience = self.patience.max(least);
        let is_overdue =
            self.in_flight.iter().any(|pull| pull.sent + patience <= now && pull.expected.messages > 0);
        if is_overdue {
            self.in_flight.retain(|pull| pull.is_head);
            for pull in &mut self.in_flight {
                pull.expected = Usage::default();
                pull.reach = 0;
                pull.reserved.shrink_to(0);
            }
            self.early.clear();
            self.stop_guessing();
            self.patience = (patience * 2).min(FETCH_TIMEOUT);
        }
        is_overdue
    }

    /// Forgets every pull, so that its reply is discarded, and frees what came early.
    pub fn abandon(&mut self) {
        self.in_flight.clear();
        self.early.clear();
    }
}

#[cfg(test)]
#[test]
fn a_short_reply_leaves_a_hole_before_the_pulls_sent_ahead() {
    let budget = crate::flow::budget::Budget::new(1);
    let pull = |offset| Pull {
        id: 0,
        offset,
        asked: 32,
        expected: Usage::new(32, 0),
        reach: 32,
        is_head: false,
        sent: Time::ZERO,
        reserved: budget.nothing(),
    };
    let mut pipeline = Pipeline { next: 8, in_flight: vec![pull(32), pull(64)], ..Pipeline::default() };
    assert_eq!(pipeline.gap(), Gap { offset: 8, len: Some(24) });
    pipeline.next = 40;
    assert_eq!(pipeline.gap(), Gap { offset: 96, len: None });
    pipeline.in_flight = vec![pull(160), pull(96), pull(64), pull(32)];
    assert_eq!(pipeline.gap(), Gap { offset: 128, len: Some(32) });
}
