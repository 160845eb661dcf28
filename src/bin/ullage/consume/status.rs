//! What the consumer's statistics say of its progress.

use serde::Deserialize;
use ullage::Consumer;

use crate::failure::{Failure, Result};
use crate::watch::is_named;

#[derive(Deserialize)]
pub struct Status {
    topics: Vec<TopicStatus>,
    queues: Vec<QueueStatus>,
}

#[derive(Deserialize)]
struct TopicStatus {
    topic: String,
    members: u64,
}

#[derive(Deserialize)]
struct QueueStatus {
    topic: String,
    state: String,
    error: Option<String>,
    lag: Option<i64>,
    held_messages: u64,
}

impl Status {
    pub fn read(consumer: &Consumer) -> Result<Status> {
        serde_json::from_str(&consumer.stats()?).map_err(|cause| Failure::new(cause).during("statistics"))
    }

    /// Whether a broker serves one of this member's queues of the topic, or its share is known to be empty.
    pub fn is_served(&self, topic: &str) -> bool {
        let is_it = |name: &str| is_named(topic, name);
        let mut queues = self.queues.iter().filter(|queue| is_it(&queue.topic)).peekable();
        match queues.peek() {
            None => self.topics.iter().any(|known| is_it(&known.topic) && known.members > 0),
            Some(_) => queues.any(|it| it.error.is_none() && !matches!(&*it.state, "connecting" | "failing")),
        }
    }

    /// Whether the member has its queues, and has finished all that their brokers hold.
    pub fn is_caught_up(&self, topics: &[&str]) -> bool {
        let is_done = |it: &QueueStatus| it.state == "flowing" && it.lag == Some(0) && it.held_messages == 0;
        topics.iter().all(|topic| self.is_served(topic)) && self.queues.iter().all(is_done)
    }
}
