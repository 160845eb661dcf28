//! The name of a queue.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One queue of a topic on one broker.
///
/// Queues sort as Java's `MessageQueue` does: by topic, broker name, then id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Queue {
    /// The topic.
    pub topic: String,
    /// The broker's name, which its master and slaves share.
    #[serde(rename = "brokerName")]
    pub broker: String,
    /// The queue's number, from 0 on each broker.
    #[serde(rename = "queueId")]
    pub id: i32,
}

impl Queue {
    /// Names a queue.
    pub fn new(topic: impl Into<String>, broker: impl Into<String>, id: i32) -> Queue {
        Queue { topic: topic.into(), broker: broker.into(), id }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}/{}", self.topic, self.broker.escape_debug(), self.id)
    }
}
