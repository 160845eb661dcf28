//! A message on its way from a reply to the application.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;

use crate::flow::budget::Charge;
use crate::names::Namespace;
use crate::queue::Queue;
use crate::wire::record::{Glance, Record};

/// Names one delivery of one message. It is never zero, and is void once it has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Token(pub u64);

/// How a message ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was handled.
    Ack,
    /// Deliver it again: after Java's growing delays, or after `retry_pause_ms` with ordering and in
    /// broadcast. After `max_retries` it goes to the dead-letter topic; with ordering, only if that is set.
    Retry,
    /// The same with a chosen delay. A broker rounds it up to one of its levels, of which 2 h is the longest.
    RetryAfter(Duration),
    /// Send it to the dead-letter topic.
    DeadLetter,
    /// It was not looked at. Deliver it again, here or on the queue's next owner, as the same attempt.
    Release,
}

/// Names one assignment of a queue. What carries an older epoch changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct QueueKey {
    pub index: usize,
    pub epoch: u64,
}

/// What the messages of one queue share.
pub(crate) struct QueueInfo {
    /// Without the namespace.
    pub queue: Queue,
    pub is_retry: bool,
    /// The topic that its messages were sent to, if that is another and the same for all.
    pub first_topic: Option<String>,
    pub namespace: Namespace,
    /// The size of the last inflated body, as a guess at the next.
    pub inflated_hint: AtomicUsize,
}

impl QueueInfo {
    pub fn new(queue: Queue, is_retry: bool, namespace: &Namespace) -> Arc<QueueInfo> {
        Arc::new(QueueInfo {
            queue,
            is_retry,
            first_topic: None,
            namespace: namespace.clone(),
            inflated_hint: 0.into(),
        })
    }

    /// For messages that are known to have been sent to `topic`, wherever they lie.
    pub fn of_topic(queue: Queue, topic: &str, namespace: &Namespace) -> Arc<QueueInfo> {
        let first_topic = (queue.topic != topic).then(|| topic.into());
        Arc::new(QueueInfo {
            queue,
            is_retry: false,
            first_topic,
            namespace: namespace.clone(),
            inflated_hint: 0.into(),
        })
    }
}

/// The body of a pull reply, which counts against the budget until the last view of it is gone.
pub(crate) struct Chunk {
    pub bytes: Bytes,
    pub info: Arc<QueueInfo>,
    pub _charge: Charge,
}

/// One record of a chunk.
#[derive(Clone)]
pub(crate) struct Stored {
    pub chunk: Arc<Chunk>,
    pub start: usize,
}

impl Stored {
    // Most callers want one field, and the rest then costs nothing.
    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        Record::parse(&self.chunk.bytes[self.start..]).expect("it was parsed when it arrived")
    }

    #[inline]
    pub fn glance(&self) -> Glance<'_> {
        Glance(&self.chunk.bytes[self.start..])
    }
}

pub(crate) struct Delivery {
    pub token: Token,
    pub stored: Stored,
    /// Retries in place, which the record knows nothing of.
    pub retries: u32,
    /// Room for the inflated body, if an earlier try found none.
    pub room: Option<Box<Charge>>,
}

impl Delivery {
    /// For a record that came in no pull, and is known to parse.
    pub fn of_lone_record(record: Bytes, queue: Queue, token: Token, charge: Charge) -> Delivery {
        let info = QueueInfo::new(queue, false, &Namespace::new(""));
        let stored = Stored { chunk: Arc::new(Chunk { bytes: record, info, _charge: charge }), start: 0 };
        Delivery { token, stored, retries: 0, room: None }
    }
}
