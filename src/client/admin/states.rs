//! Works out what has become of a message in a group, from the group's offsets and the copies made for retries.

use std::collections::BTreeSet;

use serde::Serialize;

use super::index::{IndexSearch, Word, readable_node};
use super::piles::READER;
use super::{Admin, FoundMessage, GroupStatus};
use crate::cluster::{BrokerRoute, Route};
use crate::consumer::{Probe, Target};
use crate::error::{Error, ErrorCode, Result};
use crate::names::{dead_letter_topic, pop_retry_topics, retry_topic};
use crate::queue::Queue;
use crate::wire::bodies::Subscription;
use crate::wire::codes::system_topic::DELAY_LEVELS;
use crate::wire::filter::Filter;
use crate::wire::properties;
use crate::wire::record::Record;

/// A copy may be stored on another broker, whose clock differs.
const CLOCKS_APART_MS: i64 = 60_000;

/// What has become of a message in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageState {
    /// The group's offset has not passed it.
    Waiting,
    /// The group's offset has passed it, or its last retry.
    Consumed,
    /// The filters of the running members reject it.
    Filtered,
    /// An attempt has failed, and the next is not finished.
    Retrying,
    /// It is a dead letter.
    Dead,
}

/// As in JSON.
impl std::fmt::Display for MessageState {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// A record that was made of a message after a failed attempt.
struct Copy {
    /// The second number orders the copies of one millisecond.
    stored: (i64, i64),
    queue: Queue,
    offset: i64,
}

/// What is known of one group's reading of one topic.
struct Reading<'a> {
    group: &'a str,
    topic: &'a str,
    route: &'a Route,
    status: GroupStatus,
    /// Those that may hold copies.
    brokers: Vec<BrokerRoute>,
}

impl Admin {
    pub(super) fn add_states(
        &self,
        group: &str,
        topic: &str,
        route: &Route,
        messages: &mut [FoundMessage],
    ) -> Result<()> {
        // Offsets are read before copies, or a message that fails in between would look consumed.
        let status = self.survey(group).map_err(|error| error.during(format_args!("the group {group}")))?;
        if let Some((name, why)) = status.brokers.iter().find_map(|it| Some((&it.name, it.error.as_ref()?))) {
            let why = format!("{name} does not tell the offsets of {group}: {why}");
            return Err(Error::new(ErrorCode::BrokerUnreachable, why));
        } else if !status.queues.iter().any(|queue| queue.topic == self.namespace.strip(topic)) {
            return Err(Error::new(ErrorCode::GroupNotFound, format!("the group {group} does not read it")));
        }
        let mut brokers = route.brokers.clone();
        if let Some(retries) = self.route_if_any(&retry_topic(group))? {
            brokers.extend(retries.brokers.into_iter().filter(|it| route.broker(&it.name).is_none()));
        }
        let reading = Reading { group, topic, route, status, brokers };
        let offset_ids: BTreeSet<_> = messages.iter().map(|message| message.offset_id.clone()).collect();
        for message in messages {
            let place = self.group_offset(&reading, &Queue::new(topic, &message.broker, message.queue));
            message.group_offset = Some(place);
            message.state = Some(match self.newest_copy(&reading, message, &offset_ids)? {
                Some(copy) if copy.queue.topic == dead_letter_topic(group) => MessageState::Dead,
                Some(copy) if self.group_offset(&reading, &copy.queue) <= copy.offset => {
                    MessageState::Retrying
                }
                None if self.is_filtered_out(&reading, message)? => MessageState::Filtered,
                // A reset may have put the group back before a message whose retries are over.
                _ if place > message.offset => MessageState::Consumed,
                _ => MessageState::Waiting,
            });
        }
        Ok(())
    }

    /// 0 for a queue that the group does not read, such as one where retries wait for their time.
    fn group_offset(&self, reading: &Reading<'_>, queue: &Queue) -> i64 {
        let name = (self.namespace.strip(&queue.topic), &queue.broker, queue.id);
        let status = reading.status.queues.iter().find(|it| (&*it.topic, &it.broker, it.queue) == name);
        status.map_or(0, |it| it.owner_offset.unwrap_or(it.committed_offset))
    }

    /// `offset_ids` are those of all that was found. A repeated send has one id, and each record its own copies.
    fn newest_copy(
        &self,
        reading: &Reading<'_>,
        message: &FoundMessage,
        offset_ids: &BTreeSet<String>,
    ) -> Result<Option<Copy>> {
        let retries = retry_topic(reading.group);
        let is_its_copy = |record: &Record<'_>| {
            let property = |name| properties::text(record.properties, name);
            let is_bound_elsewhere = record.topic == DELAY_LEVELS.as_bytes()
                && property(properties::REAL_TOPIC).is_none_or(|topic| topic != retries);
            let is_of_twin = property(properties::ORIGIN_MESSAGE_ID)
                .is_some_and(|origin| origin != message.offset_id && offset_ids.contains(&*origin));
            // A message that is sent on may keep its id.
            let is_of_other_topic =
                property(properties::RETRY_TOPIC).is_some_and(|topic| topic != reading.topic);
            !is_bound_elsewhere && !is_of_twin && !is_of_other_topic
        };
        // In the order in which a message passes through them, so that one on the move is not missed.
        let mut topics = Vec::from(pop_retry_topics(reading.group, reading.topic));
        topics.retain(|topic| reading.status.queues.iter().any(|queue| queue.topic == *topic));
        topics.extend([DELAY_LEVELS.into(), retries.clone(), dead_letter_topic(reading.group)]);
        let mut copies = Vec::new();
        for topic in &topics {
            for broker in &reading.brokers {
                let search = IndexSearch {
                    node: readable_node(broker)?,
                    topic,
                    queues: 0,
                    word: Word::Id(&message.id),
                    stored_ms: (message.stored_ms - CLOCKS_APART_MS).max(0)..=i64::MAX,
                    limit: 1,
                };
                let copy = |record: &Record<'_>| {
                    is_its_copy(record).then(|| Copy {
                        stored: (record.head.store_ms, record.head.commit_log_offset),
                        queue: Queue::new(topic, &broker.name, record.head.queue_id),
                        offset: record.head.queue_offset,
                    })
                };
                let found = self.search_index(&search, copy);
                copies.extend(
                    found.map_err(|error| error.during(format_args!("look for retries in {topic}")))?,
                );
            }
        }
        Ok(copies.into_iter().max_by_key(|copy| copy.stored))
    }

    /// Brokers forget a group's filters when its last member leaves.
    fn is_filtered_out(&self, reading: &Reading<'_>, message: &FoundMessage) -> Result<bool> {
        let subscriptions = reading.status.members.iter().flat_map(|member| &member.topics);
        let filters: BTreeSet<_> = subscriptions
            .filter(|it| it.topic == message.topic)
            .map(|it| (it.filter_type.clone(), it.filter.clone()))
            .collect();
        let is_known = !filters.is_empty();
        for (expression_type, sub_string) in filters {
            let accepts =
                match Filter::of(&Subscription { expression_type, sub_string, ..Default::default() }) {
                    Ok(filter @ Filter::Sql(_)) => self.passes_on_broker(reading, message, &filter)?,
                    Ok(filter) => filter.accepts(|| message.tags.as_deref().map(str::as_bytes)),
                    Err(_) => true,
                };
            if accepts {
                return Ok(false);
            }
        }
        Ok(is_known)
    }

    fn passes_on_broker(
        &self,
        reading: &Reading<'_>,
        message: &FoundMessage,
        filter: &Filter,
    ) -> Result<bool> {
        let Some(broker) = reading.route.broker(&message.broker) else { return Ok(true) };
        let (node, queue) = (readable_node(broker)?, Queue::new(reading.topic, &broker.name, message.queue));
        let reply = self.ask_one(node, Target::Match(message.offset, filter).request(READER, &queue))?;
        let first = Record::parse(&reply.body).map(|record| record.head.queue_offset);
        Probe::parse(&reply, message.offset, node).map(|_| first == Some(message.offset))
    }
}
