//! The queues in which brokers put messages aside, and how far an administrator has worked through them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serializer;

use super::{Admin, about_offset, about_queue, master_of};
use crate::cluster::Route;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::wire::codec::{Codec, is_compressed};
use crate::wire::codes::{pull_flag, request, response};
use crate::wire::record::Record;
use crate::wire::{Frame, properties};

/// Every broker has this group. A pull in a group's own name would count as its traffic, could swallow the notice of
/// a reset, and on the second POP engine would move the group.
pub(super) const READER: &str = "TOOLS_CONSUMER";
pub(super) const PULL_MAX: i64 = 32;
pub(super) const LIST_MAX: u32 = 1000;
const BODY_MAX_BYTES: usize = 64 << 10;
const INFLATED_MAX_BYTES: usize = 16 << 20;

/// The records of one queue that lie past its mark.
pub(super) struct Pile {
    pub queue: Queue,
    pub master: Address,
    mark: Mark,
    pub next: i64,
    /// Fixed at the start, so that a message that is put aside again is not worked on for ever.
    pub end: i64,
}

/// The offset on the pile's broker that says how far the work has got.
pub(super) struct Mark {
    pub group: String,
    pub topic: String,
    pub queue: i32,
}

impl Mark {
    fn about(&self, code: i32) -> Frame {
        about_offset(code, &self.group, &self.topic, self.queue)
    }
}

impl Admin {
    /// `mark_of` takes a queue's id.
    pub(super) fn piles_of(
        &self,
        topic: &str,
        route: &Route,
        mark_of: impl Fn(i32) -> Mark,
    ) -> Result<Vec<Pile>> {
        let mut piles = Vec::new();
        for broker in &route.brokers {
            let master = master_of(broker)?;
            if broker.read_queues == 0 {
                let why = format!("{topic} cannot be read on {}; give it the permission 6", broker.name);
                return Err(Error::new(ErrorCode::PermissionDenied, why));
            }
            for queue in 0..broker.read_queues {
                let mark = mark_of(queue);
                let questions = [
                    about_queue(request::GET_MIN_OFFSET, topic, queue),
                    about_queue(request::GET_MAX_OFFSET, topic, queue),
                    mark.about(request::QUERY_CONSUMER_OFFSET),
                ];
                let offsets = self.ask_offsets(master, questions.into_iter())?;
                let (start, end, marked) = (offsets[0], offsets[1], offsets[2]);
                // A mark past the end belongs to a topic that has since been deleted.
                let next = if marked > end { start } else { marked.max(start) };
                piles.push(Pile {
                    queue: Queue::new(topic, &broker.name, queue),
                    master: master.clone(),
                    mark,
                    next,
                    end,
                });
            }
        }
        Ok(piles)
    }

    /// Pulls once, and moves the pile past each record that `take` accepts.
    pub(super) fn read_pile(
        &self,
        pile: &mut Pile,
        wanted: u64,
        mut take: impl FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let count = (pile.end - pile.next).min(wanted.min(PULL_MAX as u64) as i64);
        let pull = pull_request(&pile.queue.topic, pile.queue.id, pile.next, count);
        let (reply, before) = (self.ask_one(&pile.master, pull)?, pile.next);
        if [response::PULL_RETRY_IMMEDIATELY, response::PULL_OFFSET_MOVED].contains(&reply.header.code) {
            // The broker has deleted the oldest meanwhile.
            pile.next = reply.header.fields.parse::<i64>("nextBeginOffset")?.clamp(before, pile.end);
        } else {
            let reply = reply.success(&pile.master)?;
            let mut rest = &reply.body[..];
            for _ in 0..count {
                let Some(record) = Record::parse(rest) else { break };
                take(&record)?;
                pile.next = record.head.queue_offset.saturating_add(1);
                rest = &rest[record.head.size..];
            }
        }
        if pile.next <= before {
            let why = format!("{} sent no readable record at offset {before}", pile.queue);
            return Err(Error::new(ErrorCode::Protocol, why));
        }
        Ok(())
    }

    pub(super) fn mark(&self, pile: &Pile) -> Result<()> {
        let update = pile.mark.about(request::UPDATE_CONSUMER_OFFSET).number("commitOffset", pile.next);
        self.ask_one(&pile.master, update)?.success(&pile.master).map(drop)
    }
}

pub(super) fn pull_request(topic: &str, queue: i32, offset: i64, count: i64) -> Frame {
    about_offset(request::PULL_MESSAGE, READER, topic, queue)
        .number("queueOffset", offset)
        .number("maxMsgNums", count)
        .number("sysFlag", pull_flag::OWN_SUBSCRIPTION)
        .number("commitOffset", 0)
        .number("suspendTimeoutMillis", 0)
        .text("subscription", "*")
        .number("subVersion", 0)
        .text("expressionType", "TAG")
}

pub(super) fn check_list_limit(limit: u32) -> Result<()> {
    if (1..=LIST_MAX).contains(&limit) {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::InvalidArgument,
        format!("from 1 to {LIST_MAX} messages can be listed, not {limit}"),
    ))
}

/// The id that a message has in every attempt.
pub(super) fn id_of(record: &Record<'_>) -> String {
    let names = [properties::MESSAGE_ID, properties::ORIGIN_MESSAGE_ID];
    let id = names.into_iter().find_map(|name| properties::text(record.properties, name));
    id.map_or_else(|| record.head.offset_message_id(), String::from)
}

pub(super) fn all_properties(record: &Record<'_>) -> BTreeMap<String, String> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    properties::iter(record.properties).map(|(name, value)| (text(name), text(value))).collect()
}

/// None if it cannot be inflated.
pub(super) fn whole_body<'a>(record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
    if is_compressed(record.head.sys_flag) {
        inflate(record).map(Cow::Owned)
    } else {
        Some(record.body.into())
    }
}

/// The start of the body, and whether that is less than the whole.
pub(super) fn preview(record: &Record<'_>) -> (Vec<u8>, bool) {
    let stored = record.body[..record.body.len().min(BODY_MAX_BYTES)].to_vec();
    if !is_compressed(record.head.sys_flag) {
        return (stored, record.body.len() > BODY_MAX_BYTES);
    }
    match inflate(record) {
        Some(body) => (body[..body.len().min(BODY_MAX_BYTES)].to_vec(), body.len() > BODY_MAX_BYTES),
        None => (stored, true),
    }
}

/// Not every codec can give just the start of a body.
fn inflate(record: &Record<'_>) -> Option<Vec<u8>> {
    let (codec, mut size) = (Codec::of(record.head.sys_flag).ok()?, BODY_MAX_BYTES);
    while size <= INFLATED_MAX_BYTES {
        let mut body = vec![0; size];
        match codec.inflate(record.body, &mut body, INFLATED_MAX_BYTES).ok()? {
            larger if larger > size => size = larger,
            len => {
                body.truncate(len);
                return Some(body);
            }
        }
    }
    None
}

pub(super) fn text_or_base64<S: Serializer>(body: &[u8], out: S) -> std::result::Result<S::Ok, S::Error> {
    match str::from_utf8(body) {
        Ok(text) => out.collect_map([("body", text)]),
        Err(_) => out.collect_map([("body_base64", BASE64_STANDARD.encode(body))]),
    }
}
