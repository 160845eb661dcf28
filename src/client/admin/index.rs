//! Reads a broker's index of keys and ids to its end.
//!
//! The index is by hash, gives only its newest entries, and knows their times only to within a second.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::piles::{PULL_MAX, pull_request};
use super::{Admin, about_queue};
use crate::cluster::BrokerRoute;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::wire::codes::{request, response};
use crate::wire::pull::PullReply;
use crate::wire::record::Record;
use crate::wire::{Frame, properties};

/// The most that a broker gives at once. It does not say whether it has more.
const PAGE: usize = 64;
/// An entry's time is its record's, less up to this much.
const SECOND_MS: i64 = 1000;

/// What an entry is made for. Both kinds share one index.
#[derive(Clone, Copy)]
pub(super) enum Word<'a> {
    Key(&'a str),
    Id(&'a str),
}

impl Word<'_> {
    fn is_in(self, record: &Record<'_>) -> bool {
        let get = |name| properties::get(record.properties, name).unwrap_or_default();
        match self {
            Word::Key(key) => {
                get(properties::KEYS).split(|byte| *byte == b' ').any(|it| it == key.as_bytes())
            }
            Word::Id(id) => get(properties::MESSAGE_ID) == id.as_bytes(),
        }
    }
}

/// A search of one topic on one broker.
pub(super) struct IndexSearch<'a> {
    pub node: &'a Address,
    pub topic: &'a str,
    /// How many queues to read where the index cannot be paged.
    pub queues: i32,
    pub word: Word<'a>,
    pub stored_ms: RangeInclusive<i64>,
    /// The newest this many are kept.
    pub limit: usize,
}

impl Admin {
    /// What `convert` makes of each match, oldest first.
    pub(super) fn search_index<T>(
        &self,
        search: &IndexSearch<'_>,
        convert: impl Fn(&Record<'_>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let keep = |found: &mut BTreeMap<(i64, i64), T>, record: &Record<'_>| {
            let is_match = record.topic == search.topic.as_bytes()
                && search.stored_ms.contains(&record.head.store_ms)
                && search.word.is_in(record);
            if is_match && let Some(converted) = convert(record) {
                found.insert((record.head.store_ms, record.head.commit_log_offset), converted);
                if found.len() > search.limit {
                    found.pop_first();
                }
            }
        };
        // Every match that was stored after `end` has been seen.
        let (mut found, mut end) = (BTreeMap::new(), *search.stored_ms.end());
        while end >= *search.stored_ms.start() {
            let page = self.index_page(search, end)?;
            let page = records(&page.body).collect::<Result<Vec<_>>>()?;
            page.iter().for_each(|record| keep(&mut found, record));
            match page.iter().map(|record| record.head.store_ms).min().filter(|_| page.len() >= PAGE) {
                None => break,
                Some(oldest) if oldest < end => end = oldest,
                Some(_) => {
                    // One second fills the page, so no earlier end would show the rest of it.
                    for queue in 0..search.queues {
                        self.read_second(search, queue, end, |record| keep(&mut found, record))?;
                    }
                    end -= SECOND_MS;
                }
            }
            if found.len() == search.limit && found.keys().all(|(store_ms, _)| *store_ms > end) {
                break;
            }
        }
        Ok(found.into_values().collect())
    }

    fn index_page(&self, search: &IndexSearch<'_>, end_ms: i64) -> Result<Frame> {
        let (Word::Key(word) | Word::Id(word)) = search.word;
        let question = Frame::request(request::QUERY_MESSAGE)
            .text("topic", search.topic)
            .text("key", word)
            .number("maxNum", PAGE)
            .number("beginTimestamp", search.stored_ms.start().saturating_sub(SECOND_MS).max(0))
            .number("endTimestamp", end_ms);
        match self.ask_one(search.node, question)? {
            reply if reply.header.code == response::QUERY_NOT_FOUND => Ok(Frame::default()),
            reply => reply.success(search.node),
        }
    }

    /// Visits at least the records of a queue that were stored in the second up to `end_ms`.
    fn read_second(
        &self,
        search: &IndexSearch<'_>,
        queue: i32,
        end_ms: i64,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let start = about_queue(request::SEARCH_OFFSET_BY_TIMESTAMP, search.topic, queue)
            .number("timestamp", (end_ms - SECOND_MS).max(0));
        let mut next = self.ask_offsets(search.node, std::iter::once(start))?[0];
        loop {
            let reply = self.ask_one(search.node, pull_request(search.topic, queue, next, PULL_MAX))?;
            let after = PullReply::parse(&reply, search.node)?.next;
            for record in records(&reply.body) {
                match record? {
                    record if record.head.store_ms > end_ms => return Ok(()),
                    record => visit(&record),
                }
            }
            if after <= next {
                return Ok(());
            }
            next = after;
        }
    }
}

/// The master, or a replica while that is down.
pub(super) fn readable_node(broker: &BrokerRoute) -> Result<&Address> {
    broker.nodes.first().map(|(_, address)| address).ok_or_else(|| super::no_master(&broker.name))
}

fn records(mut rest: &[u8]) -> impl Iterator<Item = Result<Record<'_>>> {
    std::iter::from_fn(move || {
        let record = Record::parse(Some(rest).filter(|rest| !rest.is_empty())?);
        rest = record.map_or(&[], |record| &rest[record.head.size..]);
        Some(record.ok_or_else(|| Error::new(ErrorCode::Protocol, "a reply holds a malformed record")))
    })
}
