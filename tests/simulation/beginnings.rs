//! Watches where members say that their group began, from the wire alone.

use std::collections::BTreeMap;

use crate::consumer::Mark;
use crate::queue::Queue;
use crate::time::Time;

#[derive(Default)]
pub struct Beginnings {
    /// When each message was stored.
    stored_ms: Vec<i64>,
    /// By the place of a mark, the first time that was sealed there.
    sealed_ms: BTreeMap<Queue, i64>,
}

impl Beginnings {
    pub fn note_message(&mut self, now: Time) {
        self.stored_ms.push(now.unix_ms());
    }

    /// Returns whether two members have sealed times with a message between them, so that the group must go back.
    pub fn note_write(&mut self, place: Queue, value: i64) -> bool {
        let mark = Mark::decode(value).filter(|mark| mark.is_sealed && Mark::is_mark_queue(&place));
        let Some(Mark { began_ms, .. }) = mark else { return false };
        let first_ms = *self.sealed_ms.entry(place).or_insert(began_ms);
        self.stored_ms
            .iter()
            .any(|time_ms| (first_ms.min(began_ms)..first_ms.max(began_ms)).contains(time_ms))
    }
}
