//! A broadcast member's offsets, which its host keeps in a file.

use std::collections::BTreeMap;

use super::Core;
use super::origin::ORIGIN_QUEUE_ID;
use super::owned::QueueKey;
use crate::error::Result;
use crate::queue::Queue;
use crate::time::Time;

pub(crate) type OffsetTable = BTreeMap<Queue, i64>;

pub(super) struct LocalOffsets {
    table: OffsetTable,
    changed: bool,
    /// The commits that the next save confirms.
    waiting: Vec<QueueKey>,
}

/// A table to write. Hand it back to [`Core::handle_saved`] before asking for the next.
pub(crate) struct Save {
    pub table: OffsetTable,
    confirms: Vec<QueueKey>,
}

impl LocalOffsets {
    pub fn new(table: OffsetTable) -> LocalOffsets {
        LocalOffsets { table, changed: false, waiting: Vec::new() }
    }

    pub fn get(&self, queue: &Queue) -> Option<i64> {
        self.table.get(queue).copied()
    }

    pub fn commit(&mut self, key: QueueKey, queue: &Queue, offset: i64) {
        self.table.insert(queue.clone(), offset);
        self.waiting.push(key);
        self.changed = true;
    }

    /// When this file began to follow `topic`; `now_ms` if it has not before.
    pub fn origin(&mut self, topic: &str, now_ms: i64) -> i64 {
        *self.table.entry(Queue::new(topic, "", ORIGIN_QUEUE_ID)).or_insert_with(|| {
            self.changed = true;
            now_ms
        })
    }
}

impl Core {
    pub fn has_unsaved_offsets(&self) -> bool {
        self.local_offsets.as_ref().is_some_and(|local| local.changed)
    }

    pub fn poll_save(&mut self) -> Option<Save> {
        let local = self.local_offsets.as_mut().filter(|local| local.changed)?;
        local.changed = false;
        Some(Save { table: local.table.clone(), confirms: std::mem::take(&mut local.waiting) })
    }

    pub fn handle_saved(&mut self, save: Save, result: Result<()>, now: Time) {
        save.confirms.into_iter().for_each(|key| self.handle_commit_reply(key, result.clone(), now));
        self.wants_advance = true;
    }
}
