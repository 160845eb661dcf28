//! Raw requests for the mock's tests, and a blocking connection to send them on.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BufMut;
use serde_json::json;

use super::codes::pull_flag;
use super::codes::request::*;
use crate::wire::record::Record;
use crate::wire::{Frame, FrameReader, HeaderFormat, Step};

pub fn create_topic(topic: &str, read: i32, write: i32, perm: i32) -> Frame {
    Frame::request(UPDATE_AND_CREATE_TOPIC)
        .text("topic", topic)
        .text("defaultTopic", "TBW102")
        .number("readQueueNums", read)
        .number("writeQueueNums", write)
        .number("perm", perm)
        .text("topicFilterType", "SINGLE_TAG")
        .text("order", "false")
}

pub fn send(topic: &str, queue: i32, properties: &str, body: &[u8]) -> Frame {
    let frame = Frame::request(SEND_MESSAGE_V2).text("a", "producers").text("b", topic).text("c", "TBW102");
    let frame = frame.number("d", 4).number("e", queue).number("f", 0).number("g", 1).number("h", 0);
    frame.text("i", &properties.replace('=', "\u{1}").replace(';', "\u{2}")).body(body.to_vec())
}

pub fn send_batch(topic: &str, queue: i32, count: usize, body: &[u8]) -> Frame {
    let mut entry = Vec::new();
    [22 + body.len() as i32, 0, 0, 0, body.len() as i32].into_iter().for_each(|number| entry.put_i32(number));
    entry.put_slice(body);
    entry.put_u16(0);
    let mut frame = send(topic, queue, "WAIT=true;", &entry.repeat(count)).text("m", "true");
    frame.header.code = SEND_BATCH_MESSAGE;
    frame
}

pub fn about_queue(code: i32, group: &str, topic: &str, queue: i32) -> Frame {
    Frame::request(code).text("consumerGroup", group).text("topic", topic).number("queueId", queue)
}

pub fn commit(group: &str, topic: &str, queue: i32, offset: i64) -> Frame {
    about_queue(UPDATE_CONSUMER_OFFSET, group, topic, queue).number("commitOffset", offset)
}

#[derive(Clone, Copy)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: i32,
    pub count: i32,
    /// None leaves the filter to the group's heartbeat.
    pub filter: Option<&'a str>,
    pub kind: &'a str,
    pub hold_ms: u64,
}

impl<'a> Pull<'a> {
    pub fn new(group: &'a str, topic: &'a str) -> Pull<'a> {
        Pull { group, topic, queue: 0, count: 64, filter: Some("*"), kind: "TAG", hold_ms: 0 }
    }

    pub fn at(self, offset: i64) -> Frame {
        let own = if self.filter.is_some() { pull_flag::OWN_SUBSCRIPTION } else { 0 };
        about_queue(PULL_MESSAGE, self.group, self.topic, self.queue)
            .number("queueOffset", offset)
            .number("maxMsgNums", self.count)
            .number("sysFlag", own | if self.hold_ms > 0 { pull_flag::MAY_HOLD } else { 0 })
            .number("commitOffset", 0)
            .number("suspendTimeoutMillis", self.hold_ms)
            .number("subVersion", 1)
            .text("subscription", self.filter.unwrap_or_default())
            .text("expressionType", self.kind)
    }
}

/// A POP of all queues that is not held. `fields` take the place of the usual ones.
pub fn pop(group: &str, topic: &str, fields: &[(&str, &str)]) -> Frame {
    let usual = [
        ("queueId", "-1"),
        ("maxMsgNums", "32"),
        ("invisibleTime", "60000"),
        ("pollTime", "0"),
        ("bornTime", "0"),
        ("initMode", "0"),
    ];
    let all: BTreeMap<_, _> = usual.iter().chain(fields).copied().collect();
    let frame = Frame::request(POP_MESSAGE).text("consumerGroup", group).text("topic", topic);
    all.into_iter().fold(frame, |frame, (name, value)| frame.text(name, value))
}

pub fn notification(group: &str, topic: &str, hold_ms: u64) -> Frame {
    about_queue(NOTIFICATION, group, topic, -1).number("pollTime", hold_ms).number("bornTime", 0)
}

/// An acknowledgement or a change for a message of queue 0, with the receipt from the reply to a POP or to a change.
pub fn with_receipt(code: i32, group: &str, topic: &str, offset: i64, reply: &Frame) -> Frame {
    let fields = &reply.header.fields;
    let start = fields
        .get("startOffsetInfo")
        .map_or(offset.to_string(), |info| info.rsplit(' ').next().unwrap().into());
    let shared = ["popTime", "invisibleTime", "reviveQid"].map(|name| fields.get(name).unwrap()).join(" ");
    let receipt = format!("{start} {shared} 0 broker-a 0 {offset}");
    about_queue(code, group, topic, 0).number("offset", offset).text("extraInfo", &receipt)
}

/// Acknowledges the messages of queue 0 whose bits are set, counted from `start`.
pub fn batch_ack(group: &str, topic: &str, start: i64, bits: u8, reply: &Frame) -> Frame {
    let [pop_ms, invisible_ms, revive_queue] =
        ["popTime", "invisibleTime", "reviveQid"].map(|name| reply.header.fields.parse::<i64>(name).unwrap());
    let ack = json!({
        "c": group, "t": topic, "r": "0", "q": 0, "so": start, "b": STANDARD.encode([bits]),
        "pt": pop_ms, "it": invisible_ms, "rq": revive_queue,
    });
    Frame::request(BATCH_ACK_MESSAGE).json(&json!({"brokerName": "broker-a", "acks": [ack]}))
}

pub fn query(topic: &str, key: &str, begin_ms: i64, end_ms: i64) -> Frame {
    let frame = Frame::request(QUERY_MESSAGE).text("topic", topic).text("key", key).number("maxNum", 100);
    frame.number("beginTimestamp", begin_ms).number("endTimestamp", end_ms)
}

pub fn heartbeat(client: &str, group: &str, topics: &[&str]) -> Frame {
    let subscription =
        |topic| json!({"topic": topic, "subString": "*", "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": topics.iter().map(subscription).collect::<Vec<_>>(),
    });
    Frame::request(HEART_BEAT).json(&json!({"clientID": client, "consumerDataSet": [consumer]}))
}

pub fn locking(code: i32, client: &str, group: &str, topic: &str) -> Frame {
    let queue = json!({"topic": topic, "brokerName": "broker-a", "queueId": 0});
    Frame::request(code).json(&json!({"consumerGroup": group, "clientId": client, "mqSet": [queue]}))
}

pub fn send_back(group: &str, position: i64, level: i32) -> Frame {
    Frame::request(CONSUMER_SEND_MSG_BACK)
        .text("group", group)
        .number("offset", position)
        .number("delayLevel", level)
}

pub fn reset(group: &str, topic: &str, timestamp: i64) -> Frame {
    let frame = Frame::request(INVOKE_BROKER_TO_RESET_OFFSET).text("group", group).text("topic", topic);
    frame.number("timestamp", timestamp).text("isForce", "true")
}

pub fn records(reply: &Frame) -> Vec<Record<'_>> {
    let mut rest = &reply.body[..];
    std::iter::from_fn(|| Record::parse(rest).inspect(|record| rest = &rest[record.head.size..])).collect()
}

pub struct Wire {
    stream: TcpStream,
    opaque: i32,
    /// The server's own requests that came while a reply was awaited.
    pub told: Vec<Frame>,
    /// Of the latest frame.
    pub format: u8,
}

impl Wire {
    pub fn connect(address: &str) -> Wire {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Wire { stream, opaque: 0, told: Vec::new(), format: 0 }
    }

    pub fn post(&mut self, mut frame: Frame) {
        self.opaque += 1;
        frame.header.opaque = self.opaque;
        self.stream.write_all(&[frame.encode_head(HeaderFormat::Binary), frame.body].concat()).unwrap();
    }

    pub fn read(&mut self) -> std::io::Result<Frame> {
        let mut bytes = vec![0; 4];
        self.stream.read_exact(&mut bytes)?;
        bytes.resize(4 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
        self.stream.read_exact(&mut bytes[4..])?;
        self.format = bytes[4];
        let (mut reader, mut input) = (FrameReader::default(), &bytes[..]);
        loop {
            if let Step::Frame(frame) = reader.read(&mut input).unwrap() {
                return Ok(frame);
            }
        }
    }

    pub fn reply(&mut self) -> Frame {
        loop {
            match self.read().unwrap() {
                frame if frame.header.is_response() => return frame,
                frame => self.told.push(frame),
            }
        }
    }

    pub fn call(&mut self, frame: Frame) -> Frame {
        self.post(frame);
        self.reply()
    }

    /// Waits for the server's next request of its own.
    pub fn next_told(&mut self) -> Frame {
        if self.told.is_empty() { self.read().unwrap() } else { self.told.remove(0) }
    }
}
