//! What becomes of a popped message: it is acknowledged, its time is changed, or it returns as a retry.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::{GroupQueue, retry_topics};
use crate::mock::logic::Cluster;
use crate::mock::logic::codes::response;
use crate::mock::logic::handling::{Outcome, Request, refuse, success};
use crate::mock::logic::state::{Health, Replica};
use crate::mock::logic::store::Message;
use crate::names::RETRY_PREFIX;
use crate::time::{Time, ms};

pub(super) const ORDERED_REVIVE_QUEUE: i32 = 999;
pub(super) const ORIGIN_GROUP: &str = "ORIGIN_GROUP";
const FIRST_POP_TIME: &str = "1ST_POP_TIME";
/// Far enough ahead for any test, and near enough for a `Time`.
const VISIBLE_MAX_MS: i64 = 1 << 43;

/// What the receipts of one queue in one reply have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Checkpoint {
    pub start: i64,
    pub pop_ms: i64,
    pub invisible_ms: i64,
    pub revive_queue: i32,
}

impl Checkpoint {
    fn parse(receipt: &str) -> Option<Checkpoint> {
        let parts: Vec<_> = receipt.split(' ').collect();
        let [start, pop_ms, invisible_ms, revive_queue, _marker, _broker, ..] = parts[..] else {
            return None;
        };
        Some(Checkpoint {
            start: start.parse().ok()?,
            pop_ms: pop_ms.parse().ok()?,
            invisible_ms: invisible_ms.parse().ok()?,
            revive_queue: revive_queue.parse().ok()?,
        })
    }
}

/// A message that is out, by all that an acknowledgement must get right. The first to return sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hidden {
    visible_ms: i64,
    queue: GroupQueue,
    offset: i64,
    /// The second engine does without it.
    checkpoint: Option<Checkpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BatchAck {
    #[serde(rename = "c")]
    group: String,
    #[serde(rename = "t")]
    topic: String,
    #[serde(rename = "r")]
    marker: String,
    #[serde(rename = "q")]
    queue: i32,
    #[serde(rename = "so")]
    start: i64,
    #[serde(rename = "pt")]
    pop_ms: i64,
    #[serde(rename = "it")]
    invisible_ms: i64,
    #[serde(rename = "rq")]
    revive_queue: i32,
    #[serde(rename = "b")]
    bits: String,
}

impl Cluster {
    pub(super) fn hidden(&self, queue: &GroupQueue, offset: i64, checkpoint: Checkpoint) -> Hidden {
        Hidden {
            visible_ms: checkpoint.pop_ms.saturating_add(checkpoint.invisible_ms).clamp(0, VISIBLE_MAX_MS),
            queue: queue.clone(),
            offset,
            checkpoint: Some(checkpoint).filter(|_| !self.settings.pop_kv_service),
        }
    }

    /// The message that a single acknowledgement or a change is about.
    fn receipt_in(&self, at: Replica, request: &Request) -> Outcome<(GroupQueue, i64, Checkpoint)> {
        let (broker, topic) = (&self.brokers[at.broker], request.text("topic")?);
        let queue = GroupQueue::new(topic, request.text("consumerGroup")?, request.value("queueId")?);
        let Some(config) = broker.topics.get(topic) else {
            return refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist"));
        };
        let (offset, log) = (request.value("offset")?, broker.store.queue(topic, queue.id));
        if !(0..config.read).contains(&queue.id) {
            return refuse(response::MESSAGE_ILLEGAL, format!("the topic {topic} has no queue {}", queue.id));
        } else if log.index(offset).is_none() {
            return refuse(response::NO_MESSAGE, format!("the queue has no offset {offset}"));
        }
        match Checkpoint::parse(request.text("extraInfo")?) {
            Some(checkpoint) => Ok((queue, offset, checkpoint)),
            None => refuse(response::SYSTEM_ERROR, "the receipt is malformed"),
        }
    }

    /// A stale receipt does nothing, and is answered like any other.
    fn acknowledge(
        &mut self,
        at: Replica,
        queue: &GroupQueue,
        offset: i64,
        checkpoint: Checkpoint,
        now: Time,
    ) -> Outcome<()> {
        if checkpoint.revive_queue == ORDERED_REVIVE_QUEUE {
            return self.acknowledge_ordered(at, queue, offset, checkpoint, now);
        }
        let hidden = self.hidden(queue, offset, checkpoint);
        self.brokers[at.broker].pop.hidden.remove(&hidden);
        Ok(())
    }

    pub(in crate::mock::logic) fn acknowledge_one(
        &mut self,
        at: Replica,
        request: &Request,
        now: Time,
    ) -> Outcome {
        let (queue, offset, checkpoint) = self.receipt_in(at, request)?;
        self.acknowledge(at, &queue, offset, checkpoint, now).map(|()| success())
    }

    pub(in crate::mock::logic) fn acknowledge_batch(
        &mut self,
        at: Replica,
        request: &Request,
        now: Time,
    ) -> Outcome {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Body {
            acks: Vec<BatchAck>,
        }
        let acks = if request.frame.body.is_empty() { Vec::new() } else { request.json::<Body>()?.acks };
        let mut outcome = if acks.is_empty() {
            refuse(response::NO_MESSAGE, "there is nothing to acknowledge")
        } else {
            Ok(())
        };
        for ack in acks {
            let [older, newer] = retry_topics(&ack.group, &ack.topic);
            let (topic, bits) = match (ack.marker.as_str(), STANDARD.decode(&ack.bits)) {
                ("0", Ok(bits)) => (ack.topic, bits),
                ("1", Ok(bits)) => (older, bits),
                ("2", Ok(bits)) => (newer, bits),
                _ => return refuse(response::SYSTEM_ERROR, "an entry's marker or bit set is malformed"),
            };
            let BatchAck { start, pop_ms, invisible_ms, revive_queue, .. } = ack;
            let checkpoint = Checkpoint { start, pop_ms, invisible_ms, revive_queue };
            let queue = GroupQueue::new(&topic, &ack.group, ack.queue);
            for bit in (0..bits.len() * 8).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1) {
                let offset = start.saturating_add(bit as i64);
                if self.brokers[at.broker].store.queue(&topic, queue.id).index(offset).is_some() {
                    outcome = outcome.and(self.acknowledge(at, &queue, offset, checkpoint, now));
                }
            }
        }
        outcome.map(|()| success())
    }

    /// A broker hides the message anew and then acknowledges the receipt, without a look at whether that still held.
    /// So a stale receipt makes a copy, and a change that yields the same receipt again loses the message.
    pub(in crate::mock::logic) fn change_invisible_time(
        &mut self,
        at: Replica,
        request: &Request,
        now: Time,
    ) -> Outcome {
        let (queue, offset, old) = self.receipt_in(at, request)?;
        let (pop_ms, invisible_ms) = (now.unix_ms(), request.value("invisibleTime")?);
        if old.revive_queue == ORDERED_REVIVE_QUEUE {
            return self.change_ordered(at, &queue, offset, old, pop_ms.saturating_add(invisible_ms));
        }
        let hidden = self.hidden(&queue, offset, Checkpoint { start: offset, pop_ms, invisible_ms, ..old });
        // The first engine matches acknowledgements without the invisible time, among what is due about then.
        let is_confused = !self.settings.pop_kv_service
            && (old.start, old.pop_ms) == (offset, pop_ms)
            && old.invisible_ms.abs_diff(invisible_ms) <= 1000;
        if !is_confused {
            self.brokers[at.broker].pop.hidden.insert(hidden, request.optional("suspend") == Some(true));
        }
        self.acknowledge(at, &queue, offset, old, now)?;
        Ok(success()
            .number("popTime", pop_ms)
            .number("invisibleTime", invisible_ms)
            .number("reviveQid", old.revive_queue))
    }

    /// The first engine is 1 to 3 s late, and the second half a second at most.
    fn revival_time(&self, hidden: &Hidden) -> Time {
        let (least_ms, period_ms) = if self.settings.pop_kv_service { (50, 450) } else { (1000, 2000) };
        Time::from_unix(ms((hidden.visible_ms as u64 + least_ms).next_multiple_of(period_ms)))
    }

    /// When the next message returns.
    pub(super) fn next_revival(&self, broker: usize) -> Time {
        let broker = &self.brokers[broker];
        let first = broker.pop.hidden.keys().next().filter(|_| {
            self.nodes[broker.master.0].health == Health::Running && !broker.pop.is_revival_stuck
        });
        first.map_or(Time::NEVER, |first| self.revival_time(first))
    }

    /// Stores a retry of each message whose time is up.
    pub(in crate::mock::logic) fn revive(&mut self, broker: usize, now: Time) {
        while self.next_revival(broker) <= now
            && let Some((hidden, is_free)) = self.brokers[broker].pop.hidden.pop_first()
        {
            self.store_retry(broker, hidden, is_free, now);
        }
    }

    fn store_retry(&mut self, broker: usize, hidden: Hidden, is_free: bool, now: Time) {
        let GroupQueue { topic, group, id } = hidden.queue;
        let log = self.brokers[broker].store.queue(&topic, id);
        let Some(record) = log.index(hidden.offset).and_then(|index| log.records[index].record()) else {
            return;
        };
        let mut message = Message::of(&record);
        if message.reconsume_times == 0 || message.property(FIRST_POP_TIME).is_none() {
            let pop_ms = hidden.checkpoint.map_or(hidden.visible_ms, |checkpoint| checkpoint.pop_ms);
            message.set(FIRST_POP_TIME, &pop_ms.to_string());
        }
        message.set(ORIGIN_GROUP, &group);
        message.reconsume_times = message.reconsume_times.saturating_add(i32::from(!is_free));
        let names = retry_topics(&group, &topic);
        let retries = if topic.starts_with(RETRY_PREFIX) {
            &topic
        } else {
            &names[usize::from(self.settings.retry_topic_v2)]
        };
        if !self.brokers[broker].topics.contains_key(retries) {
            self.brokers[broker].ensure_topic(retries);
            let offsets = &mut self.nodes[self.brokers[broker].master.0].offsets;
            offsets.set(retries, &group, 0, offsets.get(retries, &group, 0).unwrap_or(0));
        }
        self.store(broker, retries, 0, message, now);
    }

    /// How many of a group's messages are popped, and neither acknowledged nor back.
    pub fn hidden_count(&self, group: &str) -> usize {
        let hidden = self.brokers.iter().flat_map(|broker| broker.pop.hidden.keys());
        hidden.filter(|hidden| hidden.queue.group == group).count()
    }
}
