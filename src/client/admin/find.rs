//! Finds stored messages by a key, an id or an offset id.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Admin;
use super::index::{IndexSearch, Word, readable_node};
use super::piles::{all_properties, id_of, preview, text_or_base64};
use super::states::MessageState;
use super::traces::TraceStep;
use crate::address::plain;
use crate::cluster::{BrokerRoute, Route};
use crate::error::{Error, ErrorCode, Result};
use crate::wire::codes::{request, response};
use crate::wire::record::{Record, parse_offset_id, socket_address};
use crate::wire::{Frame, properties};

const DEFAULT_LIMIT: u32 = 1000;
const LIMIT_MAX: u32 = 10_000;

/// What [`Admin::find_messages`] looks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    by: By,
    text: String,
    group: Option<String>,
    since_ms: i64,
    until_ms: i64,
    limit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum By {
    Key,
    Id,
    OffsetId,
}

impl Lookup {
    /// Messages that have this among their keys.
    pub fn key(key: &str) -> Lookup {
        Lookup::new(By::Key, key)
    }

    /// Messages with the id that their sender gave them. A send that was repeated leaves several.
    pub fn id(id: &str) -> Lookup {
        Lookup::new(By::Id, id)
    }

    /// The message with the id that its broker gave it, which says where it is stored.
    pub fn offset_id(offset_id: &str) -> Lookup {
        Lookup::new(By::OffsetId, offset_id)
    }

    /// Also tells what has become of each message in this group, and its trace.
    pub fn group(self, group: &str) -> Lookup {
        Lookup { group: Some(group.into()), ..self }
    }

    /// Only messages stored at or after this time, in Unix milliseconds.
    pub fn since_ms(self, since_ms: i64) -> Lookup {
        Lookup { since_ms, ..self }
    }

    /// Only messages stored at or before this time, in Unix milliseconds.
    pub fn until_ms(self, until_ms: i64) -> Lookup {
        Lookup { until_ms, ..self }
    }

    /// Only the newest this many: from 1 to 10,000, and 1,000 by default.
    pub fn limit(self, limit: u32) -> Lookup {
        Lookup { limit, ..self }
    }

    fn new(by: By, text: &str) -> Lookup {
        let text = text.trim().into();
        Lookup { by, text, group: None, since_ms: 0, until_ms: i64::MAX, limit: DEFAULT_LIMIT }
    }

    fn check(&self) -> Result<()> {
        let why = if self.text.is_empty() || self.text.contains(' ') {
            "a key or an id is one word, without spaces".into()
        } else if !(1..=LIMIT_MAX).contains(&self.limit) {
            format!("from 1 to {LIMIT_MAX} messages can be found at once, not {}", self.limit)
        } else if self.since_ms < 0 || self.since_ms > self.until_ms {
            "the times of a look-up are since 1970, and the first is not after the last".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::InvalidArgument, why))
    }
}

/// A stored message. The last three fields are filled only if the look-up names a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FoundMessage {
    /// The topic that it is stored in.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's number.
    pub queue: i32,
    /// Its offset in the queue.
    pub offset: i64,
    /// The id that it has in every attempt.
    pub id: String,
    /// The id that says where it is stored.
    pub offset_id: String,
    /// Its tag.
    pub tags: Option<String>,
    /// Its keys, separated by spaces.
    pub keys: Option<String>,
    /// When it was sent, by the sender's clock, in Unix milliseconds.
    pub born_ms: i64,
    /// When it was stored, by the broker's clock.
    pub stored_ms: i64,
    /// The sender's `host:port`.
    pub born_host: String,
    /// All of them, RocketMQ's own included.
    pub properties: BTreeMap<String, String>,
    /// Up to 64 KiB. In JSON it is `body` if it is UTF-8, and else `body_base64`.
    #[serde(flatten, serialize_with = "text_or_base64")]
    pub body: Vec<u8>,
    /// Whether the body is cut short, or could not be inflated and is shown as stored.
    pub partial: bool,
    /// What has become of it in the group.
    pub state: Option<MessageState>,
    /// The group's lowest unfinished offset in that queue.
    pub group_offset: Option<i64>,
    /// Its send and the group's attempts, oldest first, as far as clients have traced them.
    pub trace: Vec<TraceStep>,
}

impl Admin {
    /// Every match in a topic, oldest first. It fails if a broker of the topic does not answer, and changes nothing.
    pub fn find_messages(&self, topic: &str, lookup: &Lookup) -> Result<Vec<FoundMessage>> {
        let name = self.wire_name(topic)?;
        let group = lookup.group.as_deref().map(|group| self.wire_group(group)).transpose()?;
        lookup.check()?;
        let find = || {
            self.refuse_static(&name)?;
            let route = self.look_up(&name)?.0;
            let mut found = match lookup.by {
                By::Key => self.find_word(&name, &route, Word::Key(&lookup.text), lookup)?,
                By::Id => try_upper_case_too(&lookup.text, |id| {
                    self.find_word(&name, &route, Word::Id(id), lookup)
                })?,
                By::OffsetId => self.find_offset_id(&name, &route, lookup)?,
            };
            if let Some(group) = &group {
                self.add_states(group, &name, &route, &mut found)?;
                self.add_traces(group, &mut found)?;
            }
            Ok(found)
        };
        self.call(find).map_err(|error| error.during(format_args!("find messages in {topic}")))
    }

    fn find_word(
        &self,
        topic: &str,
        route: &Route,
        word: Word<'_>,
        lookup: &Lookup,
    ) -> Result<Vec<FoundMessage>> {
        let (mut found, limit) = (Vec::new(), lookup.limit as usize);
        for broker in &route.brokers {
            let (node, queues) = (readable_node(broker)?, broker.configured_read_queues);
            let stored_ms = lookup.since_ms..=lookup.until_ms;
            let search = IndexSearch { node, topic, queues, word, stored_ms, limit };
            let here = self.search_index(&search, |record| Some(self.found(broker, record)));
            found.extend(here.map_err(|error| error.during(&broker.name))?);
            found.sort_by_key(|message| message.stored_ms);
            found.drain(..found.len().saturating_sub(limit));
        }
        Ok(found)
    }

    /// The address in the id only chooses among the topic's brokers: an id from anywhere must not open a connection.
    fn find_offset_id(&self, topic: &str, route: &Route, lookup: &Lookup) -> Result<Vec<FoundMessage>> {
        let (address, commit_log_offset) = parse_offset_id(&lookup.text)?;
        let has_address = |broker: &&BrokerRoute| broker.nodes.iter().any(|node| plain(&node.1) == address);
        // After a failover no broker has that address, and the offset holds on the new master.
        let named = route.brokers.iter().find(has_address);
        let question = Frame::request(request::VIEW_MESSAGE_BY_ID)
            .text("topic", topic)
            .number("offset", commit_log_offset);
        let mut failure = None;
        for broker in route.brokers.iter().filter(|broker| named.is_none_or(|it| it.name == broker.name)) {
            let node = readable_node(broker)?;
            let reply = match self.ask_one(node, question.clone()) {
                Ok(reply) if reply.header.code == response::SUCCESS => reply,
                // That is how a broker says that no record starts there.
                Ok(reply) if reply.refusal(node).code() == ErrorCode::BrokerError => continue,
                reply => {
                    failure = reply.and_then(|reply| reply.success(node)).err();
                    continue;
                }
            };
            let is_it = |it: &Record<'_>| it.head.offset_message_id().eq_ignore_ascii_case(&lookup.text);
            let Some(record) = Record::parse(&reply.body).filter(is_it) else { continue };
            if record.topic == topic.as_bytes() {
                let is_in_time = (lookup.since_ms..=lookup.until_ms).contains(&record.head.store_ms);
                return Ok(Vec::from_iter(is_in_time.then(|| self.found(broker, &record))));
            } else if properties::get(record.properties, properties::REAL_TOPIC) == Some(topic.as_bytes()) {
                // The receipt of a delayed or transactional send names the copy that the broker held back.
                return self.find_word(topic, route, Word::Id(&id_of(&record)), lookup);
            }
        }
        failure.map_or(Ok(Vec::new()), Err)
    }

    fn found(&self, broker: &BrokerRoute, record: &Record<'_>) -> FoundMessage {
        let property = |name| properties::text(record.properties, name).map(String::from);
        let (body, partial) = preview(record);
        FoundMessage {
            topic: self.namespace.strip(&String::from_utf8_lossy(record.topic)).into(),
            broker: broker.name.clone(),
            queue: record.head.queue_id,
            offset: record.head.queue_offset,
            id: id_of(record),
            offset_id: record.head.offset_message_id(),
            tags: property(properties::TAGS),
            keys: property(properties::KEYS),
            born_ms: record.head.born_ms,
            stored_ms: record.head.store_ms,
            born_host: socket_address(record.head.born_host).to_string(),
            properties: all_properties(record),
            body,
            partial,
            state: None,
            group_offset: None,
            trace: Vec::new(),
        }
    }
}

/// Most clients write ids in capitals, and people do not always.
pub(super) fn try_upper_case_too<T>(id: &str, find: impl Fn(&str) -> Result<Vec<T>>) -> Result<Vec<T>> {
    match (find(id)?, id.to_ascii_uppercase()) {
        (found, upper) if found.is_empty() && upper != id => find(&upper),
        (found, _) => Ok(found),
    }
}
