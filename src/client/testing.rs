//! Messages for testing an application: made by hand, or taken from the mock cluster.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use super::consumer::Message;
use crate::consumer::Token;
use crate::error::{Error, ErrorCode, Result};
use crate::names::check_topic;
use crate::producer::{check_property, limit_properties, push_checked};
use crate::queue::Queue;
use crate::wire::properties::{self, KEYS, MESSAGE_ID, SHARDING_KEY, TAGS};
use crate::wire::record::NewRecord;

/// What the lengths in a record can state.
const PROPERTIES_MAX_BYTES: usize = i16::MAX as usize;
const BODY_MAX_BYTES: usize = 1 << 30;

/// Far from the tokens of deliveries and of replies, so that settling one changes nothing.
fn unused_token() -> Token {
    static NEXT: AtomicU64 = AtomicU64::new(3 << 62);
    Token(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Makes a [`Message`] by hand, for a test that calls a handler. An empty text is the same as none.
///
/// ```
/// # use ullage::{Batch, Message, Outcome};
/// # fn handle(batch: &mut Batch) { batch.set_outcome(0, Outcome::DeadLetter) }
/// let mut batch = Batch::from(Message::builder("orders", "not JSON").attempt(3).build()?);
/// handle(&mut batch);
/// assert_eq!(batch.outcome(0), Some(Outcome::DeadLetter));
/// # Ok::<(), ullage::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MessageBuilder<'a> {
    topic: &'a str,
    body: &'a [u8],
    tags: &'a str,
    keys: &'a str,
    sharding_key: &'a str,
    properties: Vec<(&'a str, &'a str)>,
    id: &'a str,
    broker: &'a str,
    queue_id: i32,
    offset: i64,
    attempt: u32,
    flag: i32,
    born_ms: Option<i64>,
}

impl Message {
    /// Begins a message that belongs to no consumer, for a test.
    pub fn builder<'a>(topic: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> MessageBuilder<'a> {
        MessageBuilder {
            topic,
            body: body.as_ref(),
            tags: "",
            keys: "",
            sharding_key: "",
            properties: Vec::new(),
            id: "",
            broker: "",
            queue_id: 0,
            offset: 0,
            attempt: 1,
            flag: 0,
            born_ms: None,
        }
    }
}

impl<'a> MessageBuilder<'a> {
    /// Its tag.
    pub fn tags(self, tags: &'a str) -> Self {
        MessageBuilder { tags, ..self }
    }

    /// Its keys, separated by spaces.
    pub fn keys(self, keys: &'a str) -> Self {
        MessageBuilder { keys, ..self }
    }

    /// The key that its order was kept by.
    pub fn sharding_key(self, sharding_key: &'a str) -> Self {
        MessageBuilder { sharding_key, ..self }
    }

    /// Adds a property, under the rules of a send.
    pub fn property(mut self, name: &'a str, value: &'a str) -> Self {
        self.properties.push((name, value));
        self
    }

    /// Its id. By default each message gets another.
    pub fn id(self, id: &'a str) -> Self {
        MessageBuilder { id, ..self }
    }

    /// Its queue of the topic. The default is queue 0 of `broker-a`.
    pub fn queue(self, broker: &'a str, id: i32) -> Self {
        MessageBuilder { broker, queue_id: id, ..self }
    }

    /// Its place in that queue. The default is 0.
    pub fn offset(self, offset: i64) -> Self {
        MessageBuilder { offset, ..self }
    }

    /// Which delivery this is, from 1.
    pub fn attempt(self, attempt: u32) -> Self {
        MessageBuilder { attempt, ..self }
    }

    /// The number that its sender gave it.
    pub fn flag(self, flag: i32) -> Self {
        MessageBuilder { flag, ..self }
    }

    /// When it was sent and stored, in Unix milliseconds. The default is now.
    pub fn born_ms(self, born_ms: i64) -> Self {
        MessageBuilder { born_ms: Some(born_ms), ..self }
    }

    /// Fails for a message that no broker could deliver.
    pub fn build(&self) -> Result<Message> {
        check_topic(self.topic)?;
        let attempt = i32::try_from(self.attempt).ok().filter(|attempt| *attempt > 0);
        let attempt = attempt.ok_or_else(|| invalid(format!("there is no attempt {}", self.attempt)))?;
        if self.queue_id < 0 || self.offset < 0 {
            return Err(invalid("a queue's number and an offset cannot be negative".into()));
        } else if self.body.len() > BODY_MAX_BYTES {
            return Err(invalid(format!("the body has {} bytes; the limit is 1 GiB", self.body.len())));
        }
        let (token, host) = (unused_token(), SocketAddr::from(([127, 0, 0, 1], 0)));
        let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let born_ms = self.born_ms.unwrap_or_else(now_ms);
        let properties = self.encode_properties(token)?;
        let record = NewRecord {
            topic: self.topic,
            queue_id: self.queue_id,
            queue_offset: self.offset,
            // So that each has its own offset id.
            commit_log_offset: i64::from(token.0 as u32),
            flag: self.flag,
            sys_flag: 0,
            born_ms,
            born_host: host,
            store_ms: born_ms,
            store_host: host,
            reconsume_times: attempt - 1,
            body: self.body,
            properties: properties.as_bytes(),
        };
        let broker = if self.broker.is_empty() { "broker-a" } else { self.broker };
        let queue = Queue::new(self.topic, broker, self.queue_id);
        Message::of_lone_record(record.encode().into(), queue, token, BODY_MAX_BYTES)
    }

    fn encode_properties(&self, token: Token) -> Result<String> {
        let mut encoded = String::new();
        for (name, value) in &self.properties {
            check_property(name, value)?;
            properties::push(&mut encoded, name, value);
        }
        let id = if self.id.is_empty() { &format!("{:032X}", token.0) } else { self.id };
        let own = [(TAGS, self.tags), (KEYS, self.keys), (SHARDING_KEY, self.sharding_key), (MESSAGE_ID, id)];
        for (name, value) in own {
            push_checked(&mut encoded, name, value)?;
        }
        limit_properties(encoded, PROPERTIES_MAX_BYTES)
    }
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidMessage, why)
}

#[cfg(feature = "mock")]
mod of_mock {
    use bytes::Bytes;

    use super::{BODY_MAX_BYTES, unused_token};
    use crate::client::consumer::{Batch, Message};
    use crate::error::Result;
    use crate::mock::MockCluster;
    use crate::wire::flatten::flatten;

    impl MockCluster {
        /// The messages that [`MockCluster::message_count`] counts, in the order in which they were stored. They belong
        /// to no consumer. It makes no request, so stopped brokers and scripted faults play no part.
        pub fn sent(&self, topic: &str) -> Result<Batch> {
            let mut messages = Vec::new();
            for (queue, stored) in self.records(topic)? {
                // One record may hold a whole batch.
                let mut next = Some(0);
                while let Some(first) = next {
                    let one = flatten(&stored, first, 1, 0)?;
                    let record = Bytes::from(one.records);
                    messages.push(Message::of_lone_record(
                        record,
                        queue.clone(),
                        unused_token(),
                        BODY_MAX_BYTES,
                    )?);
                    next = one.cut_at;
                }
            }
            messages.sort_by_key(|message| (message.stored_ms(), message.head().commit_log_offset));
            Ok(messages.into_iter().collect())
        }
    }
}
