//! What a queue tells the reports.

use std::collections::BTreeMap;
use std::time::Duration;

use super::limit::Limit;
use super::memory::Usage;
use super::topics::TopicId;
use crate::error::Error;
use crate::queue::Queue;
use crate::time::Time;

/// A view of one queue; or under POP, of a topic's queues on one broker.
pub(super) struct QueueStatus<'a> {
    pub index: usize,
    pub topic: TopicId,
    /// As brokers know it.
    pub queue: &'a Queue,
    pub is_announced: bool,
    /// What it is doing if it is not flowing, in the words of the statistics.
    pub other_state: Option<&'static str>,
    pub is_paused: bool,
    /// It holds messages or has a backlog.
    pub is_active: bool,
    pub waits_for_filter_check: bool,
    pub trouble: Option<&'a Error>,
    /// The topic whose limits its next message has to pass; or what keeps the queue from having one.
    pub next_message: Result<TopicId, Option<Limit>>,
    pub has_waiting_message: bool,
    pub may_deliver: bool,
    pub waits_for_peer: bool,
    /// What stops its pulls, and since when.
    pub pull_limit: Option<(Limit, Time)>,
    pub throttled: &'a BTreeMap<Limit, Duration>,
    pub is_unfenced: bool,
    pub locked_at: Option<Time>,
    pub lock_trusted_until: Time,
    pub position: Option<i64>,
    pub committed: Option<i64>,
    /// The messages from the position to the end.
    pub lag: Option<i64>,
    pub first_unfinished: Option<i64>,
    pub last_held: Option<i64>,
    pub first_stored_ms: Option<i64>,
    pub first_since: Time,
    pub pulled_at: Time,
    pub delivered_at: Time,
    pub held: Usage,
    pub in_flight: u32,
    pub span: i64,
}
