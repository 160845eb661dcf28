//! Sends, send-backs and delayed delivery.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::codes::request::SEND_MESSAGE;
use super::codes::{permission, response};
use super::handling::{Outcome, Request, refuse, success};
use super::state::{CLUSTER_NAME, Health, Replica, TopicConfig};
use super::store::{Delayed, Message, Receipt};
use super::{Cluster, Version};
use crate::names::{check_topic, dead_letter_topic, retry_topic};
use crate::time::{Time, ms};
use crate::wire::properties::{self, MESSAGE_ID, ORIGIN_MESSAGE_ID, RETRY_TOPIC};
use crate::wire::record::{BATCH, NEEDS_UNWRAPPING};

const BODY_MAX_BYTES: usize = 4 << 20;
const PROPERTIES_MAX_BYTES: usize = i16::MAX as usize;
const TIMER_MAX: Duration = Duration::from_secs(3 * 24 * 3600);
const DEFAULT_RETRIES: i32 = 16;
const FIRST_RETRY_LEVEL: i32 = 3;
const DELAY: &str = "DELAY";
const REGION: &str = "DefaultRegion";
const PROTECTED_TOPICS: [&str; 3] = ["SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "SELF_TEST_TOPIC"];

/// The name of a send's field, which is one letter in all but the oldest request.
fn field(request: &Request, letter: &'static str, long: &'static str) -> &'static str {
    if request.frame.header.code == SEND_MESSAGE { long } else { letter }
}

impl Cluster {
    pub(super) fn send(&mut self, at: Replica, request: &Request, now: Time) -> Outcome {
        let version = self.settings.version;
        if at.is_slave() {
            return version.either(
                refuse(response::SERVICE_NOT_AVAILABLE, "a slave stores no sends"),
                refuse(response::SYSTEM_BUSY, "[REJECTREQUEST]a slave stores no sends"),
            );
        }
        let topic = request.text(field(request, "b", "topic"))?;
        let config = self.topic_for_send(at, topic, request)?;
        let mut queue: i32 = request.value(field(request, "e", "queueId"))?;
        if queue >= config.read.max(config.write) {
            return refuse(version.invalid_parameter(), format!("the topic {topic} has no queue {queue}"));
        }
        if queue < 0 {
            queue = (self.next_serial() % config.write.max(1) as u64) as i32;
        }
        let message = Message {
            flag: request.value(field(request, "h", "flag"))?,
            sys_flag: request.value(field(request, "f", "sysFlag"))?,
            born_ms: request.value(field(request, "g", "bornTimestamp"))?,
            reconsume_times: request.optional(field(request, "j", "reconsumeTimes")).unwrap_or(0),
            body: request.frame.body.clone(),
            properties: request
                .frame
                .header
                .fields
                .get(field(request, "i", "properties"))
                .unwrap_or("")
                .into(),
        };
        let is_batch = request.optional(field(request, "m", "batch")) == Some(true);
        if message.body.len() > BODY_MAX_BYTES && is_batch && version == Version::V5 {
            return refuse(response::SYSTEM_ERROR, "java.lang.RuntimeException: message body size exceeded");
        } else if message.body.len() > BODY_MAX_BYTES {
            return refuse(response::MESSAGE_ILLEGAL, format!("the body exceeds {BODY_MAX_BYTES} bytes"));
        }
        if message.body.is_empty() && version == Version::V5 {
            return refuse(response::SYSTEM_ERROR, "the body is empty");
        }
        let reply = if is_batch {
            self.send_batch(at, topic, queue, message, now)?
        } else {
            self.send_one(at, request, topic, queue, message, now)?
        };
        Ok(reply.text("MSG_REGION", REGION).text("TRACE_ON", "true"))
    }

    fn topic_for_send(&mut self, at: Replica, topic: &str, request: &Request) -> Outcome<TopicConfig> {
        let broker = &mut self.brokers[at.broker];
        if let Some(config) = broker.topics.get(topic) {
            return Ok(*config);
        }
        if let Err(why) = check_topic(topic) {
            return refuse(self.settings.version.invalid_parameter(), why.message());
        }
        if PROTECTED_TOPICS.contains(&topic) {
            return refuse(response::NO_PERMISSION, format!("the topic {topic} takes no sends"));
        }
        let template = request.frame.header.fields.get(field(request, "c", "defaultTopic"));
        let config = match template.and_then(|name| broker.topics.get(name)) {
            Some(template) if template.perm & permission::INHERIT != 0 => {
                let wanted: i32 = request.value(field(request, "d", "defaultTopicQueueNums"))?;
                TopicConfig::with_queues(wanted.min(template.write).max(0))
            }
            _ if group_of_retry_topic(topic).is_some() => TopicConfig::with_queues(1),
            _ => return refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist")),
        };
        broker.set_topic(topic, config);
        Ok(config)
    }

    fn send_one(
        &mut self,
        at: Replica,
        request: &Request,
        topic: &str,
        queue: i32,
        mut message: Message,
        now: Time,
    ) -> Outcome {
        let is_compacted = self.brokers[at.broker].attribute(topic, "cleanup.policy") == Some("COMPACTION");
        if is_compacted && message.property(properties::KEYS).is_none_or(|keys| keys.trim().is_empty()) {
            return refuse(response::MESSAGE_ILLEGAL, "a compacted topic takes no message without keys");
        }
        let mut reply = success();
        message.set("CLUSTER", CLUSTER_NAME);
        if self.settings.version == Version::V5 {
            if message.property(MESSAGE_ID).is_none() {
                message.set(MESSAGE_ID, &format!("{:032X}", self.next_serial()));
            }
            message.set("MSG_REGION", REGION);
            message.set("TRACE_ON", "true");
            reply = reply.text("transactionId", message.property(MESSAGE_ID).unwrap_or_default());
        }
        let mut dead_in = None;
        if let Some(group) = group_of_retry_topic(topic) {
            self.ensure_group(at, group)?;
            let limit = request.optional(field(request, "l", "maxReconsumeTimes")).unwrap_or(DEFAULT_RETRIES);
            let dead = match self.settings.version {
                Version::V4 => message.reconsume_times >= limit,
                Version::V5 => message.reconsume_times > limit || self.holds_locks(at, group, now),
            };
            dead_in = dead.then_some(group);
        }
        let (queue, receipt) = match dead_in {
            Some(group) => (0, self.dead_letter(at, group, message, now)?),
            None if message.property(properties::IS_HALF) == Some("true") => {
                message.set(properties::REAL_TOPIC, topic);
                message.set("REAL_QID", &queue.to_string());
                check_properties(&message)?;
                (queue, self.store_half(at.broker, message, now))
            }
            None => {
                let delay = self.requested_delay(&message, now)?;
                if let Some(handle) = self.recall_handle(at, topic, &message, delay, now) {
                    reply = reply.text("recallHandle", &handle);
                }
                (queue, self.put(at, topic, queue, message, delay, now)?)
            }
        };
        let id = self.brokers[at.broker].store.message_id(receipt.position);
        let offset = receipt.offset + self.present_delta(topic, queue);
        Ok(reply.text("msgId", &id).number("queueId", queue).number("queueOffset", offset))
    }

    fn send_batch(&mut self, at: Replica, topic: &str, queue: i32, batch: Message, now: Time) -> Outcome {
        if group_of_retry_topic(topic).is_some() || !self.requested_delay(&batch, now)?.is_zero() {
            return refuse(response::MESSAGE_ILLEGAL, "a batch cannot be delayed or go to a retry topic");
        }
        let (mut rest, mut messages) = (batch.body.clone(), Vec::new());
        while !rest.is_empty() || messages.is_empty() {
            let Some(mut message) = batch_entry(&mut rest, &batch) else {
                return refuse(response::SYSTEM_ERROR, "the batch is malformed");
            };
            if self.settings.version == Version::V4 {
                properties::iter(&batch.properties).for_each(|(name, value)| message.push(name, value));
                message.push(b"CLUSTER", CLUSTER_NAME.as_bytes());
            }
            check_properties(&message)?;
            messages.push(message);
        }
        let broker = &self.brokers[at.broker];
        let first_offset = broker.store.queue(topic, queue).max() + self.present_delta(topic, queue);
        let mut width = 1;
        if broker.attribute(topic, "queue.type") == Some("BatchCQ") && batch.property(MESSAGE_ID).is_some() {
            width = messages.len();
            messages = vec![Message { sys_flag: batch.sys_flag | BATCH | NEEDS_UNWRAPPING, ..batch }];
        }
        let mut ids = Vec::with_capacity(messages.len());
        for message in messages {
            let receipt = self.store(at.broker, topic, queue, message, now);
            self.brokers[at.broker].store.widen_newest(topic, queue, width);
            ids.push(self.brokers[at.broker].store.message_id(receipt.position));
        }
        Ok(success()
            .text("msgId", &ids.join(","))
            .number("queueId", queue)
            .number("queueOffset", first_offset))
    }

    fn requested_delay(&self, message: &Message, now: Time) -> Outcome<Duration> {
        let number = |name| message.property(name).and_then(|text| text.parse::<i64>().ok());
        if let Some(level @ 1..) = number(DELAY) {
            return Ok(self.settings.delay_of(i32::try_from(level).unwrap_or(i32::MAX)));
        }
        if self.settings.version == Version::V4 {
            return Ok(Duration::ZERO);
        }
        let delay_ms = (number("TIMER_DELAY_SEC").map(|seconds| seconds.saturating_mul(1000)))
            .or_else(|| number("TIMER_DELAY_MS"))
            .or_else(|| number("TIMER_DELIVER_MS").map(|at| at.saturating_sub(now.unix_ms())));
        match ms(delay_ms.unwrap_or(0).max(0) as u64) {
            _ if delay_ms.is_some() && !self.settings.timer_wheel => refuse(
                response::SYSTEM_ERROR,
                "accurate timer message is not enabled, timerWheelEnable is false",
            ),
            delay if delay > TIMER_MAX => refuse(response::MESSAGE_ILLEGAL, "a timer may run 3 days at most"),
            delay => Ok(delay),
        }
    }

    pub(super) fn send_back(&mut self, at: Replica, request: &Request, now: Time) -> Outcome {
        if at.is_slave() {
            let code = self.settings.version.either(response::SYSTEM_ERROR, response::SYSTEM_BUSY);
            return refuse(code, "a slave takes no message back");
        }
        let (group, position) = (request.text("group")?, request.value("offset")?);
        self.ensure_group(at, group)?;
        let retries = retry_topic(group);
        check_topic(&retries)?;
        let broker = &mut self.brokers[at.broker];
        broker.ensure_topic(&retries);
        let Some(record) = broker.store.at_position(position) else {
            return refuse(
                response::SYSTEM_ERROR,
                // Clients know this refusal by its words.
                format!("look message by offset failed, {position}"),
            );
        };
        if record.head.holds_batch() {
            return refuse(response::SYSTEM_ERROR, "MESSAGE_ILLEGAL");
        }
        let earlier = record.head.reconsume_times;
        let mut message = Message { reconsume_times: earlier.saturating_add(1), ..Message::of(&record) };
        if message.property(RETRY_TOPIC).is_none() {
            message.push(RETRY_TOPIC.as_bytes(), record.topic);
        }
        if message.property(ORIGIN_MESSAGE_ID).is_none() {
            message.set(ORIGIN_MESSAGE_ID, &record.head.offset_message_id());
        }
        let level: i32 = request.value("delayLevel")?;
        if level < 0 || earlier >= request.optional("maxReconsumeTimes").unwrap_or(DEFAULT_RETRIES) {
            // The field is optional, but 5.5.0 throws without it while counting the dead letter.
            if self.settings.version == Version::V5 {
                request.text("originTopic")?;
            }
            self.dead_letter(at, group, message, now)?;
        } else {
            let level = if level == 0 { earlier.saturating_add(FIRST_RETRY_LEVEL) } else { level };
            message.set(DELAY, &level.to_string());
            self.put(at, &retries, 0, message, self.settings.delay_of(level), now)?;
        }
        Ok(success())
    }

    fn dead_letter(&mut self, at: Replica, group: &str, mut message: Message, now: Time) -> Outcome<Receipt> {
        let topic = dead_letter_topic(group);
        self.brokers[at.broker].ensure_topic(&topic);
        message.set(DELAY, "0");
        self.put(at, &topic, 0, message, Duration::ZERO, now)
    }

    fn put(
        &mut self,
        at: Replica,
        topic: &str,
        queue: i32,
        mut message: Message,
        delay: Duration,
        now: Time,
    ) -> Outcome<Receipt> {
        if delay.is_zero() {
            check_properties(&message)?;
            return Ok(self.store(at.broker, topic, queue, message, now));
        }
        message.set("REAL_TOPIC", topic);
        message.set("REAL_QID", &queue.to_string());
        check_properties(&message)?;
        match self.brokers[at.broker].store.park(now + delay, Delayed { topic: topic.into(), queue, message })
        {
            Some(receipt) => Ok(receipt),
            None => refuse(response::SERVICE_NOT_AVAILABLE, "delayed messages fill the mock's retention"),
        }
    }

    pub(super) fn store(
        &mut self,
        broker: usize,
        topic: &str,
        queue: i32,
        mut message: Message,
        now: Time,
    ) -> Receipt {
        if self.settings.version == Version::V4 {
            message.properties.pop_if(|last| *last == properties::VALUE_END);
        }
        let receipt = self.brokers[broker].store.append(topic, queue, &message, now);
        self.wake_held_pulls(broker, topic, queue, now);
        self.wake_held_polls(broker, topic, queue, now);
        receipt
    }

    /// Stores the delayed messages that are due, and returns when the next one is.
    pub(super) fn deliver_delayed(&mut self, broker: usize, now: Time) -> Time {
        if self.nodes[self.brokers[broker].master.0].health != Health::Running {
            return Time::NEVER;
        }
        while let Some(Delayed { topic, queue, message }) = self.brokers[broker].store.take_due(now) {
            self.store(broker, &topic, queue, message, now);
        }
        self.brokers[broker].store.next_due()
    }
}

fn group_of_retry_topic(topic: &str) -> Option<&str> {
    topic.strip_prefix("%RETRY%")
}

fn check_properties(message: &Message) -> Outcome<()> {
    if message.properties.len() > PROPERTIES_MAX_BYTES {
        return refuse(
            response::MESSAGE_ILLEGAL,
            format!("the properties exceed {PROPERTIES_MAX_BYTES} bytes"),
        );
    }
    Ok(())
}

fn batch_entry(rest: &mut Bytes, batch: &Message) -> Option<Message> {
    fn take(rest: &mut Bytes, len: usize) -> Option<Bytes> {
        (len <= rest.len()).then(|| rest.split_to(len))
    }
    let _size_magic_and_crc = take(rest, 12)?;
    let (flag, body_len) = (rest.try_get_i32().ok()?, rest.try_get_u32().ok()?);
    let body = take(rest, body_len as usize)?;
    let properties_len = rest.try_get_u16().ok()?;
    let properties = take(rest, usize::from(properties_len))?.to_vec();
    Some(Message { flag, body, properties, ..*batch })
}
