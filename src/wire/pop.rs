//! POP: a broker hands out messages, hides them for a time, and brings back those that are not acknowledged.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bodies::Subscription;
use super::codes::{request, response};
use super::{Frame, fastjson, malformed, offsets};
use crate::error::Result;
use crate::names::{RETRY_PREFIX, pop_retry_topics};
use crate::queue::Queue;

/// The queue id that stands for all of a topic's queues on a broker.
pub(crate) const ALL_QUEUES: i32 = -1;
/// A broker refuses to give more at once.
pub(crate) const MESSAGES_MAX: u32 = 32;
/// How long a broker holds a notification. It wakes one waiter for each message, so this is also how long a
/// message can lie unnoticed after it woke a member that had no room.
pub(crate) const HOLD: Duration = Duration::from_secs(5);
/// A broker turns away a request that its own clock says is late. This time is never.
const FAR_FUTURE_MS: i64 = 1 << 50;
/// A queue that has no offset is read from its beginning.
const FROM_MINIMUM: i32 = 0;
/// Brokers scan far less for one reply. It bounds the bit set of an acknowledgement.
const SPAN_MAX: i64 = 1 << 20;
const ORDERED_REVIVE_QUEUE: i32 = 999;
/// A change is taken to reach its broker within this time.
const SAFETY_MARGIN: Duration = Duration::from_millis(400);

/// What a member wants of a topic.
pub(crate) struct Wish<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// What it rejects is gone for the whole group.
    pub filter: Option<&'a Subscription>,
    pub is_ordered: bool,
}

/// Where a popped message lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shelf {
    /// The topic that was asked for.
    Asked,
    /// One of its two [retry topics](pop_retry_topics).
    Retries(usize),
}

/// Stands for one hiding of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Receipt {
    pub shelf: Shelf,
    pub queue_id: i32,
    /// Where the broker began to read for the reply.
    start: i64,
    pub pop_ms: i64,
    invisible_ms: i64,
    revive_queue: i32,
    pub offset: i64,
}

pub(crate) struct PopReply {
    /// One for each record, in their order.
    pub receipts: Vec<Receipt>,
    /// How many messages the broker has left for the group.
    pub rest: i64,
}

impl Wish<'_> {
    /// It is never held: a held POP cannot be called off, and would take messages whatever has changed since. An
    /// ordered one that repeats an `attempt` gets that one's messages again.
    pub fn pop(&self, queue_id: i32, count: u32, invisible: Duration, attempt: u64) -> Frame {
        let frame = self
            .request(request::POP_MESSAGE, queue_id)
            .number("maxMsgNums", count)
            .number("invisibleTime", invisible.as_millis() as u64)
            .number("initMode", FROM_MINIMUM)
            .number("pollTime", 0)
            .number("bornTime", FAR_FUTURE_MS);
        if self.is_ordered { frame.number("attemptId", attempt) } else { frame }
    }

    /// Waits for a message, and takes none.
    pub fn notification(&self) -> Frame {
        self.request(request::NOTIFICATION, ALL_QUEUES)
            .number("pollTime", HOLD.as_millis() as u64)
            // The broker puts in its own time.
            .number("bornTime", 0)
    }

    fn request(&self, code: i32, queue_id: i32) -> Frame {
        let frame = Frame::request(code)
            .text("consumerGroup", self.group)
            .text("topic", self.topic)
            .number("queueId", queue_id)
            .text("order", if self.is_ordered { "true" } else { "false" });
        match self.filter {
            Some(filter) => frame.text("expType", &filter.expression_type).text("exp", &filter.sub_string),
            None => frame,
        }
    }
}

/// The answer to [`Wish::notification`].
pub(crate) fn has_message(reply: Frame, address: &str) -> Result<bool> {
    Ok(reply.success(address)?.header.fields.get("hasMsg") == Some("true"))
}

/// Asks whether the broker has a group's Java members pull or pop a topic. It says so only beside the queues that it
/// assigns, and a broadcasting member is assigned all of them, whoever is in the group.
pub(crate) fn request_mode(group: &str, topic: &str, member: &str) -> Frame {
    Frame::request(request::QUERY_ASSIGNMENT).json(&json!({
        "consumerGroup": group, "topic": topic, "clientId": member, "messageModel": "BROADCASTING", "strategyName": "AVG",
    }))
}

/// The answer to [`request_mode`].
pub(crate) fn is_pop_mode(reply: Frame, address: &str) -> Result<bool> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Assignments {
        message_queue_assignments: Vec<Assignment>,
    }
    #[derive(Deserialize)]
    struct Assignment {
        mode: String,
    }

    let assignments: Assignments = fastjson::from_slice(&reply.success(address)?.body)?;
    Ok(assignments.message_queue_assignments.iter().any(|assignment| assignment.mode == "POP"))
}

/// Splits `<marker> <queue id> <value>;...`.
fn entries<'a>(reply: &'a Frame, field: &str) -> impl Iterator<Item = Option<(&'a str, i32, &'a str)>> {
    let entries = reply.header.fields.get(field).unwrap_or_default().split_terminator(';');
    entries.map(|entry| {
        let mut parts = entry.splitn(3, ' ');
        Some((parts.next()?, parts.next()?.parse().ok()?, parts.next()?))
    })
}

impl PopReply {
    /// It needs only the header. `topic` is the one that was asked for.
    pub fn parse(reply: &Frame, topic: &str, address: &str) -> Result<PopReply> {
        let fields = &reply.header.fields;
        let rest = fields.parse::<i64>("restNum").unwrap_or(0).max(0);
        match reply.header.code {
            response::SUCCESS => {}
            response::POLLING_TIMEOUT | response::POLLING_FULL => {
                return Ok(PopReply { receipts: Vec::new(), rest });
            }
            _ => return Err(reply.refusal(address)),
        }
        let (pop_ms, invisible_ms) = (fields.parse("popTime")?, fields.parse("invisibleTime")?);
        let (revive_queue, mut receipts) = (fields.parse("reviveQid")?, Vec::new());
        let read_offset = |text: &str| text.parse().ok().filter(|offset| offsets::is_offset(*offset));
        for (start, listed) in entries(reply, "startOffsetInfo").zip(entries(reply, "msgOffsetInfo")) {
            let mut read_entry = || {
                let (marker, queue_id, start) = start?;
                let (_, _, listed) = listed.filter(|listed| (listed.0, listed.1) == (marker, queue_id))?;
                let shelf = match marker {
                    // The marker only describes the name, and a retry topic has none of its own.
                    _ if topic.starts_with(RETRY_PREFIX) => Shelf::Asked,
                    "0" => Shelf::Asked,
                    "1" => Shelf::Retries(0),
                    "2" => Shelf::Retries(1),
                    _ => return None,
                };
                let start = read_offset(start)?;
                for offset in listed.split(',') {
                    let offset = read_offset(offset).filter(|_| receipts.len() < MESSAGES_MAX as usize)?;
                    receipts.push(Receipt {
                        shelf,
                        queue_id,
                        start,
                        pop_ms,
                        invisible_ms,
                        revive_queue,
                        offset,
                    });
                }
                Some(())
            };
            read_entry().ok_or_else(|| malformed("the offsets in a POP reply are malformed"))?;
        }
        Ok(PopReply { receipts, rest })
    }
}

impl Shelf {
    /// `asked` is the topic of the POP.
    pub fn topic(self, group: &str, asked: &str) -> String {
        match self {
            Shelf::Asked => asked.into(),
            Shelf::Retries(form) => std::mem::take(&mut pop_retry_topics(group, asked)[form]),
        }
    }
}

impl Receipt {
    /// Whether [`acknowledge_all`] can name it. It cannot if the broker has corrected the group's offset for the
    /// reply, and still counts from the old one.
    pub fn fits_batch(&self) -> bool {
        (0..SPAN_MAX).contains(&(self.offset - self.start))
    }

    /// `asked` is the topic and the broker of the POP.
    pub fn acknowledge(&self, group: &str, asked: &Queue) -> Frame {
        self.request(request::ACK_MESSAGE, group, asked)
    }

    /// Hides the message for a time from now. If this `is_free`, brokers from 5.5 do not count its return as an attempt.
    pub fn change(&self, group: &str, asked: &Queue, invisible: Duration, is_free: bool) -> Frame {
        self.request(request::CHANGE_MESSAGE_INVISIBLETIME, group, asked)
            .number("invisibleTime", invisible.as_millis() as u64)
            .text("suspend", if is_free { "true" } else { "false" })
    }

    /// The time to ask for in place of `wanted`, with so much of the present one `left`.
    ///
    /// The second engine knows a hiding by when it ends. It stores the new one and then deletes the old, so a change
    /// that ends in the same millisecond loses the message.
    pub fn safe_time(&self, wanted: Duration, left: Duration) -> Duration {
        let may_coincide = wanted + SAFETY_MARGIN >= left && self.revive_queue != ORDERED_REVIVE_QUEUE;
        let present = Duration::from_millis(self.invisible_ms.max(0) as u64);
        if may_coincide { wanted.max(present) } else { wanted }
    }

    /// The receipt that takes this one's place, from the answer to [`Receipt::change`].
    pub fn renewed(&self, reply: &Frame) -> Result<Receipt> {
        // An ordered one stays good, and a broker that has passed the message answers with zeros.
        if self.revive_queue == ORDERED_REVIVE_QUEUE {
            return Ok(*self);
        }
        let fields = &reply.header.fields;
        Ok(Receipt {
            start: self.offset,
            pop_ms: fields.parse("popTime")?,
            invisible_ms: fields.parse("invisibleTime")?,
            revive_queue: fields.parse("reviveQid")?,
            ..*self
        })
    }

    fn request(&self, code: i32, group: &str, asked: &Queue) -> Frame {
        let Receipt { shelf, queue_id, start, pop_ms, invisible_ms, revive_queue, offset } = *self;
        let (topic, broker) = (shelf.topic(group, &asked.topic), &asked.broker);
        let marker = match topic.starts_with(RETRY_PREFIX) {
            true => 1 + u8::from(topic.contains('+')),
            false => 0,
        };
        let text =
            format!("{start} {pop_ms} {invisible_ms} {revive_queue} {marker} {broker} {queue_id} {offset}");
        offsets::about(code, group, &Queue::new(topic, broker, queue_id))
            .number("offset", offset)
            .text("extraInfo", &text)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Acknowledgements<'a> {
    broker_name: &'a str,
    acks: Vec<Entry<'a>>,
}

/// The messages of one queue in one reply.
#[derive(Serialize)]
struct Entry<'a> {
    #[serde(rename = "c")]
    group: &'a str,
    #[serde(rename = "t")]
    topic: String,
    /// With "0" the broker takes the topic as it stands.
    #[serde(rename = "r")]
    marker: &'static str,
    #[serde(rename = "q")]
    queue_id: i32,
    #[serde(rename = "so")]
    start: i64,
    #[serde(rename = "pt")]
    pop_ms: i64,
    #[serde(rename = "it")]
    invisible_ms: i64,
    #[serde(rename = "rq")]
    revive_queue: i32,
    /// In Base64, a bit for each offset from the start.
    #[serde(rename = "b")]
    bits: String,
}

/// Each receipt must [fit](Receipt::fits_batch).
pub(crate) fn acknowledge_all(group: &str, asked: &Queue, receipts: impl Iterator<Item = Receipt>) -> Frame {
    let mut bit_sets: BTreeMap<Receipt, Vec<u8>> = BTreeMap::new();
    for receipt in receipts {
        let (bits, bit) = (
            bit_sets.entry(Receipt { offset: 0, ..receipt }).or_default(),
            (receipt.offset - receipt.start) as usize,
        );
        bits.resize(bits.len().max(bit / 8 + 1), 0);
        bits[bit / 8] |= 1 << (bit % 8);
    }
    let entry = |(Receipt { shelf, queue_id, start, pop_ms, invisible_ms, revive_queue, .. }, bits)| Entry {
        group,
        topic: shelf.topic(group, &asked.topic),
        marker: "0",
        queue_id,
        start,
        pop_ms,
        invisible_ms,
        revive_queue,
        bits: STANDARD.encode::<Vec<u8>>(bits),
    };
    let body =
        Acknowledgements { broker_name: &asked.broker, acks: bit_sets.into_iter().map(entry).collect() };
    Frame::request(request::BATCH_ACK_MESSAGE).json(&body)
}

/// Whether a broker's answer to GET_BROKER_CONFIG says that it runs its second POP engine.
pub(crate) fn has_second_engine(reply: &Frame) -> bool {
    String::from_utf8_lossy(&reply.body).lines().any(|line| line.trim() == "popConsumerKVServiceEnable=true")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(starts: &str, listed: &str) -> Frame {
        (Frame::response(response::SUCCESS, 0).number("popTime", 70).number("invisibleTime", 9))
            .number("reviveQid", 3)
            .text("startOffsetInfo", starts)
            .text("msgOffsetInfo", listed)
    }

    #[test]
    fn a_filtered_reply_is_acknowledged_by_bits_from_its_start_and_a_retry_under_its_own_topic() {
        let receipts = PopReply::parse(&reply("0 1 4;2 0 7", "0 1 4,6;2 0 7"), "T", "").unwrap().receipts;
        let asked = Queue::new("T", "a", ALL_QUEUES);
        let body = acknowledge_all("G", &asked, receipts.iter().copied()).body;
        let acks = &serde_json::from_slice::<serde_json::Value>(&body).unwrap()["acks"];
        assert_eq!((&acks[0]["b"], &acks[0]["so"]), (&STANDARD.encode([0b101]).into(), &4.into()));
        assert_eq!(acks[1]["t"], "%RETRY%G+T");
        let single = receipts[2].acknowledge("G", &asked);
        assert_eq!(single.header.fields.get("extraInfo"), Some("7 70 9 3 2 a 0 7"));
    }

    #[test]
    fn a_change_never_aims_at_the_end_of_the_time_that_it_replaces() {
        let receipt = PopReply::parse(&reply("0 1 4", "0 1 4"), "T", "").unwrap().receipts[0];
        let (receipt, ms) = (Receipt { invisible_ms: 10_000, ..receipt }, Duration::from_millis);
        let asked = [1, 4900, 5000, 9999, 30_000].map(|wanted| receipt.safe_time(ms(wanted), ms(5000)));
        assert_eq!(asked, [1, 10_000, 10_000, 10_000, 30_000].map(ms));
    }

    #[test]
    fn malformed_offsets_are_refused() {
        let too_many = format!("0 0 {}", ["1"; 33].join(","));
        for (starts, listed) in
            [("0 1 4", "0 2 4"), ("0 1 x", "0 1 4"), ("7 1 4", "7 1 4"), ("0 0 1", &too_many)]
        {
            assert!(PopReply::parse(&reply(starts, listed), "T", "").is_err(), "{starts} {listed}");
        }
    }
}
