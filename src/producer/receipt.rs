//! What a sender gets back.

use std::sync::Arc;

use super::ids::MessageId;
use crate::error::Result;
use crate::queue::Queue;

/// How safely a stored message is kept. The numbers are those of the C ABI and never change.
///
/// With each of these the master has appended the message, so sending it again makes a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[non_exhaustive]
pub enum SendStatus {
    /// Flushed and replicated as the broker's settings require.
    Ok = 0,
    /// The synchronous flush to disk did not finish in time.
    FlushDiskTimeout = 1,
    /// The synchronous copy to a slave did not finish in time.
    FlushSlaveTimeout = 2,
    /// No slave was there to take the synchronous copy.
    SlaveNotAvailable = 3,
}

/// A broker's word that it has stored a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendReceipt {
    pub(super) status: SendStatus,
    pub(super) id: MessageId,
    pub(super) offset_id: Box<str>,
    pub(super) queue: Arc<Queue>,
    pub(super) offset: i64,
    pub(super) attempts: u32,
}

impl SendReceipt {
    /// Whether the flush and the replica were confirmed too.
    pub fn status(&self) -> SendStatus {
        self.status
    }

    /// The id that consumers see. It is the same in every attempt.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The broker's id, which says where the record lies.
    pub fn offset_id(&self) -> &str {
        &self.offset_id
    }

    /// The queue that took the message.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The message's offset in that queue. For a delayed message, that of the copy in a system topic.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// How often the message was sent, from 1. An earlier attempt may have stored it as well.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}

/// The end of an asynchronous send.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SendResult {
    /// The number given with the send.
    pub tag: u64,
    /// Stored; or else not stored, unless [`Error::possibly_stored`](crate::Error::possibly_stored).
    pub result: Result<SendReceipt>,
}
