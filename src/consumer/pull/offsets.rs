//! Where offsets and marks are kept: on the brokers, or in a broadcast member's file, which answers as a broker would.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::request::{QueueRequest, Request};
use crate::consumer::marks::Mark;
use crate::error::Result;
use crate::machine::Address;
use crate::queue::Queue;
use crate::wire::Frame;
use crate::wire::codes::{VERSION_5, response};

pub(crate) type OffsetTable = BTreeMap<Queue, i64>;

pub(super) enum OffsetStore {
    Broker,
    /// It stands in for each broker, under the broker's name.
    File(OffsetFile),
}

/// The table that the host keeps in the file.
pub(super) struct OffsetFile {
    table: OffsetTable,
    /// The brokers that the table has marks for.
    marked: BTreeSet<String>,
    /// The writes that the next save confirms.
    unsaved: Vec<(Request, Address)>,
    replies: VecDeque<(Request, Address, Result<Frame>)>,
    /// A reader's writes are confirmed at once, and forgotten.
    keeps_nothing: bool,
}

/// A table to write. Hand it back with the result before asking for the next.
pub(crate) struct Save {
    pub table: OffsetTable,
    confirms: Vec<(Request, Address)>,
}

fn reply(code: i32) -> Frame {
    let mut reply = Frame::response(code, 0);
    reply.header.version = VERSION_5;
    reply
}

impl OffsetStore {
    pub fn file(&self) -> Option<&OffsetFile> {
        match self {
            OffsetStore::Broker => None,
            OffsetStore::File(file) => Some(file),
        }
    }

    pub fn file_mut(&mut self) -> Option<&mut OffsetFile> {
        match self {
            OffsetStore::Broker => None,
            OffsetStore::File(file) => Some(file),
        }
    }

    /// Whether nothing can be committed without the queue's broker.
    pub fn needs_broker(&self) -> bool {
        matches!(self, OffsetStore::Broker)
    }
}

impl OffsetFile {
    pub fn new(table: OffsetTable) -> OffsetFile {
        let marks = table.keys().filter(|queue| Mark::is_mark_queue(queue));
        let marked = marks.map(|queue| queue.broker.clone()).collect();
        OffsetFile { table, marked, unsaved: Vec::new(), replies: VecDeque::new(), keeps_nothing: false }
    }

    pub fn nowhere() -> OffsetFile {
        OffsetFile { keeps_nothing: true, ..OffsetFile::new(OffsetTable::new()) }
    }

    pub fn query(&mut self, keeper: &Address, queue: &Queue, request: Request) {
        let answer = match self.table.get(queue) {
            Some(offset) => reply(response::SUCCESS).number("offset", *offset),
            None => reply(response::QUERY_NOT_FOUND),
        };
        self.replies.push_back((request, keeper.clone(), Ok(answer)));
    }

    pub fn update(&mut self, keeper: &Address, queue: &Queue, offset: i64, request: Request) {
        if self.keeps_nothing {
            return self.replies.push_back((request, keeper.clone(), Ok(reply(response::SUCCESS))));
        }
        if Mark::is_mark_queue(queue) {
            self.marked.insert(queue.broker.clone());
        }
        self.table.insert(queue.clone(), offset);
        self.unsaved.push((request, keeper.clone()));
    }

    pub fn poll_reply(&mut self) -> Option<(Request, Address, Result<Frame>)> {
        self.replies.pop_front()
    }

    pub fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.table.range(Queue::new(topic, "", i32::MIN)..).next().is_some_and(|row| row.0.topic == topic)
    }

    pub fn marked_brokers(&self) -> BTreeSet<&str> {
        self.marked.iter().map(String::as_str).collect()
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn poll_save(&mut self) -> Option<Save> {
        self.has_unsaved()
            .then(|| Save { table: self.table.clone(), confirms: std::mem::take(&mut self.unsaved) })
    }

    pub fn handle_saved(&mut self, save: Save, result: Result<()>) {
        for (request, keeper) in save.confirms {
            // A mark stays in the table, and is saved with the commit that is tried again.
            let is_commit = matches!(request, Request::Queue(_, QueueRequest::Commit));
            let result = if is_commit { result.clone() } else { Ok(()) };
            self.replies.push_back((request, keeper, result.map(|()| reply(response::SUCCESS))));
        }
    }
}

#[cfg(test)]
#[test]
fn a_commit_to_the_file_is_confirmed_only_by_a_save_that_worked() {
    use crate::consumer::delivery::QueueKey;
    use crate::error::{Error, ErrorCode};

    let (mut file, queue) = (OffsetFile::new(OffsetTable::new()), Queue::new("T", "a", 0));
    for result in [Err(Error::new(ErrorCode::Io, "full")), Ok(())] {
        let commit = Request::Queue(QueueKey { index: 0, epoch: 1 }, QueueRequest::Commit);
        file.update(&"a".into(), &queue, 7, commit);
        let save = file.poll_save().unwrap();
        assert!(save.table[&queue] == 7 && !file.has_replies());
        file.handle_saved(save, result.clone());
        assert_eq!(file.poll_reply().unwrap().2.is_ok(), result.is_ok());
    }
}
