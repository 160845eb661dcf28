//! Tells whether a queue is still the one that an offset was taken in.
//!
//! A topic that is made again, and a master that has lost its newest messages, give old offsets to new messages. No
//! reply says so. So a member remembers a record that it has seen, and looks for it when there is reason to doubt.

use std::time::Duration;

use crate::consumer::marks::Bookmark;
use crate::consumer::probe::{Found, Probe};
use crate::time::{Time, ms};
use crate::wire::record;

/// A queue that is made again and filled to exactly its old length gives no other sign.
const IDLE_CHECK_INTERVAL: Duration = ms(60_000);

/// The newest record that the member has seen in a queue.
#[derive(Clone, Copy)]
pub(super) struct Landmark {
    pub bookmark: Bookmark,
    commit_log_offset: i64,
    /// Where the queue ended when the record was seen.
    known_end: i64,
    seen_at: Time,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The record is there, has expired, or has not reached this slave yet.
    Holds,
    Gone,
    AskAgain,
}

impl Landmark {
    pub fn new(found: Found, known_end: i64, now: Time) -> Landmark {
        Landmark {
            bookmark: found.bookmark,
            commit_log_offset: found.commit_log_offset,
            known_end,
            seen_at: now,
        }
    }

    /// For a record that could not be fetched. Whatever comes next casts doubt on it.
    pub fn unseen(bookmark: Bookmark, now: Time) -> Landmark {
        Landmark { bookmark, commit_log_offset: i64::MIN, known_end: bookmark.offset + 1, seen_at: now }
    }

    pub fn confirm(&mut self, now: Time) {
        self.seen_at = now;
    }

    pub fn is_before(&self, found: &Found) -> bool {
        self.commit_log_offset < found.commit_log_offset
    }

    /// Whether the broker's log has room, between this record and `next`, for the rest of the old queue and for
    /// all of a new one up to `next`. In a long queue it hardly ever has.
    pub fn may_precede_new_queue(&self, next: &Found) -> bool {
        let records = (self.known_end - self.bookmark.offset).saturating_add(next.bookmark.offset);
        next.commit_log_offset.saturating_sub(self.commit_log_offset)
            >= records.saturating_mul(record::MIN_BYTES as i64)
    }

    pub fn is_due_for_idle_check(&self, now: Time) -> bool {
        now >= self.seen_at + IDLE_CHECK_INTERVAL
    }
}

/// What a probe at a bookmark's offset says of it.
pub(super) fn judge(bookmark: Bookmark, probe: &Probe, is_on_master: bool) -> Verdict {
    match probe.found {
        Some(found) if found.bookmark == bookmark => Verdict::Holds,
        Some(found) if found.bookmark.offset == bookmark.offset => Verdict::Gone,
        _ if bookmark.offset >= probe.max_offset && is_on_master => Verdict::Gone,
        _ if bookmark.offset >= probe.max_offset => Verdict::Holds,
        _ if bookmark.offset < probe.min_offset || probe.next_offset > bookmark.offset => Verdict::Holds,
        _ => Verdict::AskAgain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(offset: i64, commit_log_offset: i64) -> Found {
        let bookmark = Bookmark { offset, fingerprint: commit_log_offset as u32 };
        Found { bookmark, commit_log_offset, store_ms: 0, size: 0 }
    }

    #[test]
    fn only_a_gap_with_room_for_a_whole_new_queue_casts_doubt() {
        let landmark = Landmark::new(record(99, 50_000), 100, Time::ZERO);
        let room = 101 * record::MIN_BYTES as i64;
        assert!(!landmark.may_precede_new_queue(&record(100, 50_000 + room - 1)));
        assert!(landmark.may_precede_new_queue(&record(100, 50_000 + room)));
    }

    #[test]
    fn a_missing_record_is_gone_unless_it_has_expired_or_a_slave_lags() {
        let bookmark = record(10, 500).bookmark;
        let probe = |min_offset, max_offset, found| Probe { min_offset, max_offset, next_offset: 10, found };
        assert_eq!(judge(bookmark, &probe(0, 20, Some(record(10, 500))), true), Verdict::Holds);
        assert_eq!(judge(bookmark, &probe(0, 20, Some(record(10, 900))), false), Verdict::Gone);
        assert_eq!(judge(bookmark, &probe(11, 20, None), true), Verdict::Holds);
        assert_eq!(judge(bookmark, &probe(0, 10, None), true), Verdict::Gone);
        assert_eq!(judge(bookmark, &probe(0, 10, None), false), Verdict::Holds);
    }
}
