//! POP: handing out single messages, which stay hidden from the group until they are acknowledged or their time is up.

mod modes;
mod order;
mod polls;
mod receipts;

use std::collections::{BTreeMap, BTreeSet};

use order::OrderedBatch;
use polls::HeldPoll;
pub(super) use polls::Polled;
use receipts::{Checkpoint, Hidden, ORDERED_REVIVE_QUEUE};

use super::Cluster;
use super::codes::response;
use super::handling::{Outcome, Request, refuse};
use super::pull::{FROM_DISK, FROM_MEMORY, read};
use super::selector::Selector;
use super::state::Replica;
use super::store::{Message, Receipt};
use crate::names::{RETRY_PREFIX, retry_topic};
use crate::time::Time;
use crate::wire::Frame;
use crate::wire::record::{Record, socket_address};

const COUNT_MAX: usize = 32;
const ALL_QUEUES: i32 = -1;
const START_AT_MINIMUM: i32 = 0;
const REVIVE_QUEUES: u64 = 8;
/// One POP in so many reads the retries first.
const RETRIES_FIRST_EVERY: u64 = 5;
/// How long after its end a poll is still read for.
const LATENESS_MAX_MS: i64 = 500;

/// A queue as one group reads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct GroupQueue {
    topic: String,
    group: String,
    id: i32,
}

impl GroupQueue {
    fn new(topic: &str, group: &str, id: i32) -> GroupQueue {
        GroupQueue { topic: topic.into(), group: group.into(), id }
    }

    /// What stands for the topic in replies and receipts.
    fn marker(&self) -> u8 {
        match self.topic.strip_prefix(RETRY_PREFIX) {
            None => 0,
            Some(rest) if rest.contains('+') => 2,
            Some(_) => 1,
        }
    }
}

/// What a broker remembers of POP. All but the held polls outlive a restart.
#[derive(Default)]
pub(super) struct PopState {
    /// With each, whether it returns at no cost of an attempt.
    hidden: BTreeMap<Hidden, bool>,
    ordered: BTreeMap<GroupQueue, OrderedBatch>,
    /// The first engine fails for good on a POP of a group's own retry topic, and brings nothing back any more.
    is_revival_stuck: bool,
    pub polls: Vec<HeldPoll>,
    /// How often each topic and group was asked for, which decides where a POP begins to read.
    turns: BTreeMap<(String, String), u64>,
    /// The topics, each with a group whose Java members are told to pop it.
    in_pop_mode: BTreeSet<(String, String)>,
}

/// A POP request, and its reply so far.
struct Popping<'a> {
    at: Replica,
    topic: &'a str,
    selector: &'a Selector,
    wanted: usize,
    starts_at_minimum: bool,
    is_ordered: bool,
    attempt: Option<&'a str>,
    pop_ms: i64,
    invisible_ms: i64,
    revive_queue: i32,
    body: Vec<u8>,
    rest: i64,
    starts: Vec<String>,
    offsets: Vec<String>,
    counts: Vec<String>,
}

/// The two names that a topic's POP retry topic can have, the older first.
pub(super) fn retry_topics(group: &str, topic: &str) -> [String; 2] {
    ['_', '+'].map(|joint| format!("{RETRY_PREFIX}{group}{joint}{topic}"))
}

fn joined(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

impl Cluster {
    pub(super) fn pop(&mut self, at: Replica, request: &Request, now: Time) -> Outcome<Polled> {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let (queue, wanted): (i32, usize) = (request.value("queueId")?, request.value("maxMsgNums")?);
        let end_ms = polls::end_ms(request, now)?;
        if now.unix_ms().saturating_sub(end_ms) > LATENESS_MAX_MS {
            return refuse(response::POLLING_TIMEOUT, "pop message is timeout too much");
        } else if wanted > COUNT_MAX {
            return refuse(response::INVALID_PARAMETER, "pop message's num is greater than 32");
        } else if !self.settings.timer_wheel {
            // Clients know this refusal by its words.
            let why = "pop message is forbidden because timerWheelEnable is false";
            return refuse(response::SYSTEM_ERROR, why);
        }
        self.check_readable(at, topic, queue.max(0))?;
        self.ensure_consuming_group(at, group)?;
        let selector = self.poll_selector(request)?;

        let turns = self.brokers[at.broker].pop.turns.entry((topic.into(), group.into())).or_default();
        let turn = std::mem::replace(turns, *turns + 1);
        let is_ordered = request.optional("order") == Some(true);
        let mut popping = Popping {
            at,
            topic,
            selector: &selector,
            wanted,
            starts_at_minimum: request.value::<i32>("initMode")? == START_AT_MINIMUM,
            is_ordered,
            attempt: request.frame.header.fields.get("attemptId"),
            pop_ms: now.unix_ms(),
            invisible_ms: request.value("invisibleTime")?,
            revive_queue: match (is_ordered, self.settings.pop_kv_service) {
                (true, _) => ORDERED_REVIVE_QUEUE,
                (false, true) => 0,
                (false, false) => (turn % REVIVE_QUEUES) as i32,
            },
            body: Vec::new(),
            rest: 0,
            starts: Vec::new(),
            offsets: Vec::new(),
            counts: Vec::new(),
        };
        for queue in self.queues_to_pop(&popping, group, queue, turn) {
            self.pop_queue(&mut popping, &queue);
        }

        let mut code = response::SUCCESS;
        if popping.body.is_empty() {
            code = match self.may_wait(at, request, end_ms, now) {
                Ok(()) => return Ok(Polled::Hold { selector, end_ms }),
                Err(code) => code,
            };
        } else if popping.rest > 0 {
            self.wake_held_pop(at.broker, &GroupQueue::new(topic, group, queue), now);
        }
        let mut reply = Frame::response(code, 0)
            .remark(if code == response::SUCCESS { "FOUND" } else { "NO_MESSAGE_IN_QUEUE" })
            .number("popTime", popping.pop_ms)
            .number("invisibleTime", popping.invisible_ms)
            .number("reviveQid", popping.revive_queue)
            .number("restNum", popping.rest)
            .text("startOffsetInfo", &popping.starts.join(";"))
            .text("msgOffsetInfo", &popping.offsets.join(";"));
        if is_ordered {
            reply = reply.text("orderCountInfo", &popping.counts.join(";"));
        }
        Ok(Polled::Reply(reply.body(popping.body)))
    }

    /// The readable queues that an id stands for. A topic that does not exist has none.
    fn queues_named(&self, at: Replica, topic: &str, group: &str, id: i32) -> Vec<GroupQueue> {
        let count = self.brokers[at.broker].topics.get(topic).map_or(0, |config| config.read);
        (0..count).filter(|each| id < 0 || id == *each).map(|id| GroupQueue::new(topic, group, id)).collect()
    }

    fn retry_queues(&self, at: Replica, topic: &str, group: &str) -> Vec<GroupQueue> {
        let names = retry_topics(group, topic);
        let read = &names[..if self.settings.retry_topic_v2 { 2 } else { 1 }];
        read.iter().flat_map(|name| self.queues_named(at, name, group, ALL_QUEUES)).collect()
    }

    fn queues_to_pop(&self, popping: &Popping<'_>, group: &str, id: i32, turn: u64) -> Vec<GroupQueue> {
        let mut queues = self.queues_named(popping.at, popping.topic, group, id);
        let first = turn as usize % queues.len().max(1);
        queues.rotate_left(first);
        let retries = self.retry_queues(popping.at, popping.topic, group);
        if popping.is_ordered {
            queues
        } else if turn.is_multiple_of(RETRIES_FIRST_EVERY) {
            [retries, queues].concat()
        } else if self.settings.pop_kv_service && id >= 0 {
            queues
        } else {
            [queues, retries].concat()
        }
    }

    fn pop_queue(&mut self, popping: &mut Popping<'_>, queue: &GroupQueue) {
        let (at, is_kv) = (popping.at, self.settings.pop_kv_service);
        // The second engine does not so much as look at a queue once the reply is full.
        if is_kv && popping.wanted == 0 {
            let stored = self.nodes[at.node].offsets.get(&queue.topic, &queue.group, queue.id);
            popping.rest += self.brokers[at.broker].store.queue(&queue.topic, queue.id).max();
            popping.rest -= stored.unwrap_or(-1);
            return;
        }
        let start = self.pop_offset(popping, queue);
        if popping.is_ordered && self.is_blocked(at, queue, popping.attempt, popping.pop_ms) {
            return;
        }
        let broker = &self.brokers[at.broker];
        let log = broker.store.queue(&queue.topic, queue.id);
        if popping.wanted == 0 {
            popping.rest += log.max() - start;
            return;
        }
        // An offset outside the queue is corrected, but the reply and its receipts still count from it.
        let corrected = if log.max() == 0 { start } else { start.clamp(log.min, log.max()) };
        let (count_max, bytes_max) = if broker.from_disk { FROM_DISK } else { FROM_MEMORY };
        let limits = (count_max.min(popping.wanted), bytes_max);
        let found = read(log, log.max(), corrected, popping.selector, limits);
        popping.rest += log.max() - found.next;

        let (mut offsets, mut unread) = (Vec::new(), &found.body[..]);
        while let Some(record) = Record::parse(unread) {
            let bytes;
            (bytes, unread) = unread.split_at(record.head.size);
            offsets.push(record.head.queue_offset);
            if queue.topic == popping.topic || is_kv {
                popping.body.extend_from_slice(bytes);
            } else {
                popping.body.extend(popping.disguised_retry(&record, queue, start, &broker.name));
            }
        }

        let node = &mut self.nodes[at.node];
        let stored = match (popping.is_ordered, is_kv) {
            (true, _) if !offsets.is_empty() => start,
            (false, true) => {
                node.pull_offsets.set(&queue.topic, &queue.group, queue.id, found.next);
                start
            }
            (_, false) if log.max() == 0 => start,
            _ => found.next,
        };
        node.offsets.set(&queue.topic, &queue.group, queue.id, stored);
        if !offsets.is_empty() {
            self.hide(popping, queue, start, &offsets);
        }
    }

    /// Where the group goes on in a queue. This stores a first offset, and carries out a reset.
    fn pop_offset(&mut self, popping: &Popping<'_>, queue: &GroupQueue) -> i64 {
        let (node, broker) = (&mut self.nodes[popping.at.node], &mut self.brokers[popping.at.broker]);
        let GroupQueue { topic, group, id } = queue;
        if let Some(target) = node.resets.take(topic, group, *id) {
            broker.pop.ordered.remove(queue);
            node.offsets.set(topic, group, *id, target);
            return target;
        }
        let goes_by_pulls = self.settings.pop_kv_service && !popping.is_ordered;
        let pulled = node.pull_offsets.get(topic, group, *id).filter(|_| goes_by_pulls);
        pulled.or(node.offsets.get(topic, group, *id)).filter(|offset| *offset >= 0).unwrap_or_else(|| {
            let log = broker.store.queue(topic, *id);
            let is_young = log.min == 0 && !broker.from_disk;
            let at_minimum = popping.starts_at_minimum || topic.starts_with(RETRY_PREFIX) || is_young;
            let first = if at_minimum { log.min } else { (log.max() - 1).max(0) };
            node.offsets.set(topic, group, *id, first);
            first
        })
    }

    fn hide(&mut self, popping: &mut Popping<'_>, queue: &GroupQueue, start: i64, offsets: &[i64]) {
        popping.wanted -= offsets.len();
        popping.starts.push(format!("{} {} {start}", queue.marker(), queue.id));
        popping.offsets.push(format!("{} {} {}", queue.marker(), queue.id, joined(offsets)));
        if popping.is_ordered {
            return self.block(popping, queue, offsets);
        }
        self.brokers[popping.at.broker].pop.is_revival_stuck |=
            !self.settings.pop_kv_service && queue.topic == retry_topic(&queue.group);
        let checkpoint = popping.checkpoint(start);
        for offset in offsets {
            let hidden = self.hidden(queue, *offset, checkpoint);
            self.brokers[popping.at.broker].pop.hidden.insert(hidden, false);
        }
    }
}

impl Popping<'_> {
    fn checkpoint(&self, start: i64) -> Checkpoint {
        let Popping { pop_ms, invisible_ms, revive_queue, .. } = *self;
        Checkpoint { start, pop_ms, invisible_ms, revive_queue }
    }

    /// The first engine serves a retry under the ordinary topic's name, with its receipt in a property.
    fn disguised_retry(&self, record: &Record<'_>, queue: &GroupQueue, start: i64, broker: &str) -> Vec<u8> {
        let (mut message, head) = (Message::of(record), record.head);
        let Popping { pop_ms, invisible_ms, revive_queue, .. } = self;
        let (marker, id, offset) = (queue.marker(), queue.id, head.queue_offset);
        let receipt =
            format!("{start} {pop_ms} {invisible_ms} {revive_queue} {marker} {broker} {id} {offset}");
        if message.property("POP_CK").is_none() {
            message.set("POP_CK", &receipt);
        }
        let place = Receipt { position: head.commit_log_offset, offset };
        message.encode(socket_address(head.store_host), self.topic, id, place, head.store_ms)
    }
}
