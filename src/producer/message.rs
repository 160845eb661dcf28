//! A message as its sender describes it, and the checks that it passes before anything is sent.

use std::sync::Arc;
use std::time::Duration;

use super::ids::MessageId;
use super::parcel::{Contents, Kind, Target};
use super::sharing::Sharing;
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::names::{Namespace, check_topic};
use crate::queue::Queue;
use crate::wire::codec::Codec;
use crate::wire::properties::{
    self, DELAY_LEVEL, DELAY_MS, DELIVER_AT_MS, KEYS, MESSAGE_ID, NAME_END, SHARDING_KEY, TAGS, VALUE_END,
};

/// The protocol allows 32767 bytes, which must also hold what the broker adds.
const PROPERTIES_MAX_BYTES: usize = 32_000;
const DELAY_LEVEL_MAX: u32 = 18;
/// These change what a broker does with the message, so they are set only by the calls made for them.
const RESERVED: [&str; 10] = [
    TAGS,
    KEYS,
    MESSAGE_ID,
    SHARDING_KEY,
    DELAY_LEVEL,
    DELAY_MS,
    DELIVER_AT_MS,
    "TIMER_DELAY_SEC",
    "TIMER_OUT_MS",
    properties::IS_HALF,
];

type Chooser<'a> = &'a (dyn Fn(&[Queue]) -> usize + Sync);

/// A message to send. It borrows its parts; a send copies them before it returns.
///
/// An empty text is the same as none.
#[derive(Clone)]
#[must_use]
pub struct OutgoingMessage<'a> {
    pub(crate) topic: &'a str,
    pub(crate) body: &'a [u8],
    pub(crate) tags: &'a str,
    pub(crate) keys: &'a str,
    sharding_key: &'a str,
    properties: Vec<(&'a str, &'a str)>,
    /// All the properties of the received message that it is a copy of, as stored.
    inherited: &'a [u8],
    flag: i32,
    place: Place<'a>,
    due: Due,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Open,
    Named(&'a str, i32),
    Chosen(Chooser<'a>),
}

#[derive(Clone, Copy, PartialEq)]
enum Due {
    Now,
    Level(u32),
    After(Duration),
    AtUnixMs(i64),
}

impl<'a> OutgoingMessage<'a> {
    /// A message for the next queue of `topic` in turn. The body cannot be empty.
    pub fn new(topic: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        OutgoingMessage {
            topic,
            body: body.as_ref(),
            tags: "",
            keys: "",
            sharding_key: "",
            properties: Vec::new(),
            inherited: &[],
            flag: 0,
            place: Place::Open,
            due: Due::Now,
        }
    }

    /// Takes over what may be sent on of a received message's properties.
    pub(crate) fn inheriting(self, stored: &'a [u8]) -> Self {
        // Properties that are not UTF-8 are refused by the send.
        let text =
            |value: Option<&'a [u8]>| value.and_then(|value| str::from_utf8(value).ok()).unwrap_or_default();
        OutgoingMessage {
            tags: text(properties::get(stored, TAGS)),
            keys: text(properties::get(stored, KEYS)),
            sharding_key: text(properties::sharding_key(stored)),
            inherited: stored,
            ..self
        }
    }

    /// The one tag that subscriptions filter by.
    pub fn tags(self, tags: &'a str) -> Self {
        OutgoingMessage { tags, ..self }
    }

    /// Keys to look the message up by, separated by spaces. They play no part in choosing its queue.
    pub fn keys(self, keys: &'a str) -> Self {
        OutgoingMessage { keys, ..self }
    }

    /// Adds a property. Neither part may be empty or contain the bytes 1 or 2.
    pub fn property(mut self, name: &'a str, value: &'a str) -> Self {
        self.properties.push((name, value));
        self
    }

    /// A number that brokers store and do not read.
    pub fn flag(self, flag: i32) -> Self {
        OutgoingMessage { flag, ..self }
    }

    /// Messages of one sharding key are stored in the order of their sends. Unless a queue is named or
    /// chosen, they go to the queue that Java's `SelectMessageQueueByHash` picks for this string.
    pub fn sharding_key(self, sharding_key: &'a str) -> Self {
        OutgoingMessage { sharding_key, ..self }
    }

    /// Sends to this queue and no other, in order.
    pub fn queue(self, broker: &'a str, id: i32) -> Self {
        OutgoingMessage { place: Place::Named(broker, id), ..self }
    }

    /// Like [`queue`](Self::queue), with the index that `choose` returns into
    /// [`Producer::queues`](crate::Producer::queues). It runs on the thread that sends.
    pub fn choose_queue(self, choose: &'a (dyn Fn(&[Queue]) -> usize + Sync)) -> Self {
        OutgoingMessage { place: Place::Chosen(choose), ..self }
    }

    /// Delays delivery by one of the broker's levels, from 1 to 18; 0 is no delay.
    pub fn delay_level(self, level: u32) -> Self {
        OutgoingMessage { due: if level == 0 { Due::Now } else { Due::Level(level) }, ..self }
    }

    /// Delays delivery by this long on the broker's clock. It needs RocketMQ 5.
    pub fn delay(self, delay: Duration) -> Self {
        OutgoingMessage { due: if delay.is_zero() { Due::Now } else { Due::After(delay) }, ..self }
    }

    /// Delivers at this time, in milliseconds since 1970. It needs RocketMQ 5.
    pub fn deliver_at_ms(self, unix_ms: i64) -> Self {
        OutgoingMessage { due: Due::AtUnixMs(unix_ms), ..self }
    }

    fn target(&self, queues: impl FnOnce(&str) -> Result<Arc<[Queue]>>) -> Result<Target> {
        Ok(match self.place {
            Place::Open if self.sharding_key.is_empty() => Target::Any,
            Place::Open => Target::Hashed(crate::wire::java_hash(self.sharding_key)),
            Place::Named(broker, id) => Target::Named(broker.into(), id),
            Place::Chosen(choose) => {
                let queues = queues(self.topic)?;
                let index = choose(&queues);
                let queue = queues.get(index).ok_or_else(|| {
                    let why = format!("the function chose index {index} of {} queues", queues.len());
                    Error::new(ErrorCode::InvalidArgument, why)
                })?;
                Target::Named(queue.broker.clone(), queue.id)
            }
        })
    }

    fn encode_own_properties(&self) -> Result<String> {
        let mut encoded = String::with_capacity(128);
        let mut push = |name: &str, value: &str| push_checked(&mut encoded, name, value);
        let is_replaced = |name: &[u8]| self.properties.iter().any(|own| own.0.as_bytes() == name);
        for (name, value) in properties::iter(self.inherited) {
            match (str::from_utf8(name), str::from_utf8(value)) {
                _ if !properties::is_users(name) || is_replaced(name) => {}
                (Ok(name), Ok(value)) => push(name, value)?,
                _ => return Err(invalid("a property of the message that is copied is not UTF-8".into())),
            }
        }
        for &(name, value) in &self.properties {
            check_name(name, value)?;
            push(name, value)?;
        }
        Ok(encoded)
    }

    /// Adds RocketMQ's properties to the sender's own, and ends with room for the message id.
    fn complete_properties(&self, mut encoded: String) -> Result<String> {
        let mut push = |name: &str, value: &str| push_checked(&mut encoded, name, value);
        push(TAGS, self.tags)?;
        push(KEYS, self.keys)?;
        push(SHARDING_KEY, self.sharding_key)?;
        let mut digits = itoa::Buffer::new();
        match self.due {
            Due::Now => {}
            Due::Level(level @ ..=DELAY_LEVEL_MAX) => push(DELAY_LEVEL, digits.format(level))?,
            Due::Level(level) => {
                return Err(invalid(format!("the delay level {level} is not from 0 to {DELAY_LEVEL_MAX}")));
            }
            // The broker adds its clock to this, and would deliver at once if the sum overflowed.
            Due::After(delay) => push(DELAY_MS, digits.format(delay.as_millis().min(1 << 60)))?,
            Due::AtUnixMs(time) => push(DELIVER_AT_MS, digits.format(time))?,
        }
        properties::push(&mut encoded, MESSAGE_ID, MessageId::BLANK.as_str());
        limit_properties(encoded, PROPERTIES_MAX_BYTES)
    }
}

/// Checks, compresses and copies messages. This is the costly part of a send, and takes no lock.
pub(crate) struct Packer {
    namespace: Namespace,
    codec: Option<Codec>,
    compression_min_bytes: usize,
    message_max_bytes: usize,
}

impl Packer {
    pub fn new(options: &Options) -> Packer {
        Packer {
            namespace: Namespace::new(&options.namespace),
            codec: options.compression,
            compression_min_bytes: options.compression_min_bytes,
            message_max_bytes: options.message_max_bytes,
        }
    }

    /// Returns the topic without its namespace, if both forms are legal.
    pub fn check_topic<'a>(&self, topic: &'a str) -> Result<&'a str> {
        check_topic(topic)?;
        self.namespace.check_topic(topic)?;
        Ok(self.namespace.strip(topic))
    }

    /// Packs what goes out as one request. `queues` is asked only for a message that chooses its queue.
    pub fn pack<'a>(
        &self,
        messages: &[OutgoingMessage<'a>],
        queues: impl Fn(&str) -> Result<Arc<[Queue]>>,
    ) -> Result<(&'a str, Contents)> {
        let first = messages.first().ok_or_else(|| invalid("the batch is empty".into()))?;
        let topic = self.check_topic(first.topic)?;
        let mut contents = Contents::new(first.target(&queues)?);
        if let [message] = messages {
            contents.kind = match message.due {
                Due::Now => Kind::Plain,
                Due::Level(_) => Kind::Delayed,
                Due::After(_) => Kind::Timed { is_relative: true },
                Due::AtUnixMs(_) => Kind::Timed { is_relative: false },
            };
            self.check_size("body", message.body.len())?;
            let compressed = self.compress(message.body)?;
            contents.sys_flag = compressed.as_ref().and(self.codec).map_or(0, Codec::sys_flag);
            contents.mergeable = message.due == Due::Now && compressed.is_none() && takes_batches(topic);
            let body = compressed.as_deref().unwrap_or(message.body);
            let own = message.encode_own_properties()?;
            if contents.mergeable {
                contents.sharing = Sharing::of(own.as_bytes(), message.keys);
            }
            contents.push(message.flag, body, &message.complete_properties(own)?, message.sharding_key);
            return Ok((topic, contents));
        }
        for (index, message) in messages.iter().enumerate() {
            let mut add = || {
                if message.topic != first.topic || message.target(&queues)? != contents.target {
                    return Err(invalid("a batch has one topic, and one sharding key or queue".into()));
                } else if message.due != Due::Now || !takes_batches(topic) {
                    return Err(invalid("a batch cannot be delayed or go to a retry topic".into()));
                }
                self.check_size("body", message.body.len())?;
                contents.push(
                    message.flag,
                    message.body,
                    &message.complete_properties(message.encode_own_properties()?)?,
                    message.sharding_key,
                );
                self.check_size("batch up to here", contents.len())
            };
            add().map_err(|error| error.during(format_args!("message {index} of the batch")))?;
        }
        Ok((topic, contents))
    }

    /// Packs a half message, a request or a reply.
    pub fn pack_as<'a>(
        &self,
        kind: Kind,
        message: &OutgoingMessage<'a>,
        queues: impl Fn(&str) -> Result<Arc<[Queue]>>,
    ) -> Result<(&'a str, Contents)> {
        // A broker would accept a delayed half message, and never deliver it.
        if message.due != Due::Now {
            return Err(invalid(
                "the message of a transaction, a request or a reply cannot be delayed".into(),
            ));
        }
        if kind == Kind::Half && message.properties.iter().any(|own| own.0 == properties::CHECK_IMMUNITY) {
            let why = "makes brokers refuse a late commit, and give up on it unasked; answer checks with unknown instead";
            return Err(invalid(format!("the property {} {why}", properties::CHECK_IMMUNITY)));
        }
        let (topic, mut contents) = self.pack(std::slice::from_ref(message), queues)?;
        contents.kind = kind;
        contents.mergeable = false;
        contents.sharing = Sharing::Never;
        Ok((topic, contents))
    }

    fn check_size(&self, what: &str, len: usize) -> Result<()> {
        match len {
            // 4.9 would store it, and 5.x fail.
            0 => Err(invalid(format!("the {what} is empty"))),
            _ if len <= self.message_max_bytes => Ok(()),
            _ => Err(invalid(format!(
                "the {what} has {len} bytes; message_max_bytes is {}",
                self.message_max_bytes
            ))),
        }
    }

    fn compress(&self, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(codec) = self.codec.filter(|_| body.len() >= self.compression_min_bytes) else {
            return Ok(None);
        };
        let compressed = codec
            .compress(body)
            .map_err(|cause| Error::new(ErrorCode::Internal, format!("cannot compress: {cause}")))?;
        Ok((compressed.len() < body.len()).then_some(compressed))
    }
}

pub(crate) fn check_property(name: &str, value: &str) -> Result<()> {
    check_name(name, value).and_then(|()| check_separators(name, value))
}

/// For RocketMQ's own properties, whose names a sender may not use. An empty value is left out.
pub(crate) fn push_checked(encoded: &mut String, name: &str, value: &str) -> Result<()> {
    if !value.is_empty() {
        check_separators(name, value)?;
        properties::push(encoded, name, value);
    }
    Ok(())
}

pub(crate) fn limit_properties(encoded: String, max_bytes: usize) -> Result<String> {
    match encoded.len() {
        len if len <= max_bytes => Ok(encoded),
        len => Err(invalid(format!("the properties take {len} bytes; the limit is {max_bytes}"))),
    }
}

fn check_name(name: &str, value: &str) -> Result<()> {
    if name.is_empty() || value.is_empty() {
        Err(invalid(format!("the property {name:?} has an empty name or value")))
    } else if RESERVED.contains(&name) {
        let advice = "to send a received message on, use its copy_to or its user_properties";
        Err(invalid(format!("the property name {name} is reserved; {advice}")))
    } else {
        Ok(())
    }
}

fn check_separators(name: &str, value: &str) -> Result<()> {
    if [name, value].iter().any(|text| memchr::memchr2(NAME_END, VALUE_END, text.as_bytes()).is_some()) {
        return Err(invalid(format!("the property {name:?} contains a separator, the byte 1 or 2")));
    }
    Ok(())
}

fn takes_batches(topic: &str) -> bool {
    !topic.starts_with(crate::names::RETRY_PREFIX)
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidMessage, why)
}
