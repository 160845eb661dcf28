//! Messages as the application sees them.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;

use bytes::Bytes;

use crate::consumer::{Delivery, Inflated, Outcome, Stored, Token, Unpacked, unpack};
use crate::error::{Error, ErrorCode, Result};
use crate::flow::budget::Budget;
use crate::producer::OutgoingMessage;
use crate::queue::Queue;
use crate::wire::properties;
use crate::wire::record::{Head, socket_address};

/// A message that was received.
///
/// It is a view of the reply that it came in, which counts against the memory budget until every message of
/// it has been dropped. Dropping a message does not settle it.
///
/// A reply to a request, and the half message of a check, have this form too. They belong to no consumer.
pub struct Message {
    pub(super) token: Token,
    pub(super) stored: Stored,
    pub(super) retries: u32,
    pub(super) inflated: Option<Box<Inflated>>,
    pub(super) outcome: Option<Outcome>,
}

impl Message {
    /// A check or a reply, which no budget counts.
    pub(in crate::client) fn of_lone_record(
        record: Bytes,
        queue: Queue,
        token: Token,
        inflated_max_bytes: usize,
    ) -> Result<Message> {
        let budget = Budget::new(usize::MAX / 2);
        let mut delivery = Delivery::of_lone_record(record, queue, token, budget.nothing());
        match unpack(&mut delivery, &budget, inflated_max_bytes) {
            Unpacked::Ready(inflated) => {
                Ok(Message { token, stored: delivery.stored, retries: 0, inflated, outcome: None })
            }
            Unpacked::NeedsRoom(bytes) => {
                Err(Error::new(ErrorCode::Io, format!("there is no memory for a body of {bytes} bytes")))
            }
            Unpacked::Unreadable(why) => {
                Err(Error::new(ErrorCode::CorruptMessage, format!("the message {why}")))
            }
        }
    }

    /// What settles this delivery, or answers this check.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The body, inflated if it was compressed.
    #[inline]
    pub fn body(&self) -> &[u8] {
        match &self.inflated {
            Some(inflated) => inflated.body(),
            None => self.stored.glance().body(),
        }
    }

    /// The topic that it was sent to, also when it comes as a retry.
    pub fn topic(&self) -> &str {
        let source = &self.stored.chunk.info;
        let first_topic = || str::from_utf8(properties::retried_topic(self.raw_properties())?).ok();
        source
            .is_retry
            .then(first_topic)
            .flatten()
            .map_or(source.first_topic.as_ref().unwrap_or(&source.queue.topic), |name| {
                source.namespace.strip(name)
            })
    }

    /// The queue that it was read from. For a retry through the broker, that is one of the retry topic.
    pub fn queue(&self) -> &Queue {
        &self.stored.chunk.info.queue
    }

    /// Its place in [`Message::queue`].
    #[inline]
    pub fn offset(&self) -> i64 {
        self.stored.glance().queue_offset()
    }

    /// The id that its sender gave it, or else the one that says where it was first stored. Retries keep it.
    pub fn id(&self) -> Cow<'_, str> {
        let given =
            self.property(properties::MESSAGE_ID).or_else(|| self.property(properties::ORIGIN_MESSAGE_ID));
        given.unwrap_or_else(|| self.stored.record().head.offset_message_id().into())
    }

    /// Its tag.
    pub fn tags(&self) -> Option<Cow<'_, str>> {
        self.property(properties::TAGS)
    }

    /// Its keys, joined by spaces.
    pub fn keys(&self) -> Option<Cow<'_, str>> {
        self.property(properties::KEYS)
    }

    /// One property.
    pub fn property(&self, name: &str) -> Option<Cow<'_, str>> {
        self.raw_property(name).map(String::from_utf8_lossy)
    }

    /// All properties by name and value, RocketMQ's own included.
    pub fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        properties::iter(self.raw_properties())
            .map(|(name, value)| (String::from_utf8_lossy(name), String::from_utf8_lossy(value)))
    }

    /// Those that its sender chose, which can be given to another message. `docs/messages.md` lists the others.
    pub fn user_properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        self.properties().filter(|(name, _)| properties::is_users(name.as_bytes()))
    }

    /// The key that its order was kept by.
    pub fn sharding_key(&self) -> Option<Cow<'_, str>> {
        properties::sharding_key(self.raw_properties()).map(String::from_utf8_lossy)
    }

    /// A new message for `topic`, with this one's body, tag, keys, sharding key, flag and user properties.
    /// Its id, its delay, and all that makes it a retry, a transaction or a request are left behind.
    pub fn copy_to<'a>(&'a self, topic: &'a str) -> OutgoingMessage<'a> {
        OutgoingMessage::new(topic, self.body()).flag(self.flag()).inheriting(self.raw_properties())
    }

    /// Where the broker saw it come from.
    pub fn born_host(&self) -> SocketAddr {
        socket_address(self.head().born_host)
    }

    /// The broker that stored it.
    pub fn store_host(&self) -> SocketAddr {
        socket_address(self.head().store_host)
    }

    /// The broker's id, which says where this record lies. Each retry through the broker has another.
    pub fn offset_id(&self) -> String {
        self.head().offset_message_id()
    }

    /// The bytes of its record, in which the body may be compressed.
    pub fn stored_size(&self) -> usize {
        self.head().size
    }

    /// 1 at the first delivery, and one more with each retry.
    pub fn attempt(&self) -> u32 {
        self.stored.record().failed_attempts().saturating_add(self.retries).saturating_add(1)
    }

    /// The number that its sender gave it.
    pub fn flag(&self) -> i32 {
        self.stored.record().head.flag
    }

    /// When it was sent, in Unix milliseconds by the sender's clock.
    pub fn born_ms(&self) -> i64 {
        self.stored.record().head.born_ms
    }

    /// When it was stored, in Unix milliseconds by the broker's clock.
    pub fn stored_ms(&self) -> i64 {
        self.stored.record().head.store_ms
    }

    #[inline]
    pub(crate) fn head(&self) -> Head<'_> {
        self.stored.record().head
    }

    pub(crate) fn raw_properties(&self) -> &[u8] {
        self.stored.record().properties
    }

    pub(crate) fn raw_property(&self, name: &str) -> Option<&[u8]> {
        properties::get(self.raw_properties(), name)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "Message({} at {}, attempt {}, {} bytes)",
            self.queue(),
            self.offset(),
            self.attempt(),
            self.body().len()
        )
    }
}

/// Messages that were delivered together. Dropping a batch settles none of them.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) messages: Vec<Message>,
}

impl Batch {
    /// Gives one message an outcome of its own, in place of the one that the callback returns or that
    /// [`Consumer::settle_batch`](crate::Consumer::settle_batch) is given.
    ///
    /// # Panics
    /// If there is no message at `index`.
    pub fn set_outcome(&mut self, index: usize, outcome: Outcome) {
        self.messages[index].outcome = Some(outcome);
    }

    /// What [`Batch::set_outcome`] gave the message at `index`, if anything.
    pub fn outcome(&self, index: usize) -> Option<Outcome> {
        self.messages.get(index)?.outcome
    }

    pub(super) fn outcomes(&self, others: Outcome) -> impl Iterator<Item = (Token, Outcome)> {
        self.messages.iter().map(move |message| (message.token, message.outcome.unwrap_or(others)))
    }
}

impl From<Message> for Batch {
    fn from(message: Message) -> Batch {
        Batch { messages: vec![message] }
    }
}

impl FromIterator<Message> for Batch {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Batch {
        Batch { messages: messages.into_iter().collect() }
    }
}

impl Deref for Batch {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.messages
    }
}

impl IntoIterator for Batch {
    type Item = Message;
    type IntoIter = std::vec::IntoIter<Message>;

    fn into_iter(self) -> Self::IntoIter {
        self.messages.into_iter()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Message;
    type IntoIter = std::slice::Iter<'a, Message>;

    fn into_iter(self) -> Self::IntoIter {
        self.messages.iter()
    }
}
