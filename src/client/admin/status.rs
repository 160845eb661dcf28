//! What is known of a group at one moment. `docs/admin.md` shows the same as JSON.

use serde::Serialize;

/// A group as its brokers and members describe it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name.
    pub group: String,
    /// When the offsets were read, in Unix milliseconds.
    pub time_ms: i64,
    /// The sum of the queues' lags, retries included.
    pub lag: u64,
    /// The largest of the queues' lags in time.
    pub lag_ms: u64,
    /// False if a broker did not answer. Its queues are then missing, and the true lag may be higher.
    pub complete: bool,
    /// Whether every member reads every queue. The offsets are then those of the slowest member.
    pub broadcast: bool,
    /// Whether this was learnt through a proxy, which cannot tell who reads which queue, nor members' own figures.
    pub proxied: bool,
    /// Whether any running member pops.
    pub pop: bool,
    /// The messages that POP members hold. Brokers count those as read, so they are not part of the lag.
    pub in_flight: u64,
    /// Sorted by topic, broker and number.
    pub queues: Vec<QueueStatus>,
    /// Sorted by id, and empty for an offline group.
    pub members: Vec<MemberStatus>,
    /// Sorted by name.
    pub brokers: Vec<BrokerStatus>,
}

impl GroupStatus {
    /// Fills in what follows from the queues, and leaves the rest at its defaults.
    pub(super) fn of_queues(group: &str, time_ms: i64, mut queues: Vec<QueueStatus>) -> GroupStatus {
        queues.sort_by(|a, b| (&a.topic, &a.broker, a.queue).cmp(&(&b.topic, &b.broker, b.queue)));
        GroupStatus {
            group: group.into(),
            time_ms,
            lag: sum(queues.iter().map(|queue| queue.lag)),
            lag_ms: queues.iter().filter_map(|queue| queue.lag_ms).max().unwrap_or(0),
            queues,
            ..GroupStatus::default()
        }
    }
}

pub(super) fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// How far a group has read one queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The topic, which may be the group's retry topic.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's number.
    pub queue: i32,
    /// The offset that the next message will get.
    pub max_offset: i64,
    /// The group's stored offset, or 0 if it has none.
    pub committed_offset: i64,
    /// The offset that the owner would commit now.
    pub owner_offset: Option<i64>,
    /// The messages from the stored offset to the end.
    pub lag: u64,
    /// The age of the oldest of them, if the broker tells it.
    pub lag_ms: Option<u64>,
    /// Whether the topic has no read permission on this broker, so that no member can take the queue.
    pub forbidden: bool,
    /// Whether running members pop it. It then needs no owner.
    pub pop: bool,
    /// For a POP retry topic, the topic whose messages come back through it.
    pub pop_retries_of: Option<String>,
    /// The ids of the members that say that they read it.
    pub owners: Vec<String>,
    /// The unfinished messages in their memory.
    pub held_messages: u64,
    /// What an owner that runs this library is doing with it, such as `flowing` or `throttled`.
    pub state: Option<String>,
    /// What holds it back there, such as `rate_limit_messages`.
    pub limit: Option<String>,
    /// Its last failure there, until it gets over it.
    pub error: Option<String>,
}

/// One member of a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its client id.
    pub id: String,
    /// Its `host:port`, as a broker sees it.
    pub address: String,
    /// Such as `JAVA`.
    pub language: String,
    /// How many clients use this id. More than one is a mistake.
    pub connections: u32,
    /// Whether it keeps messages in order.
    pub ordered: bool,
    /// Its subscriptions, sorted by topic.
    pub topics: Vec<MemberTopic>,
    /// Why it did not describe itself. Its topics and queues are then unknown.
    pub error: Option<String>,
}

/// A member's subscription, and its own figures for the recent past.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MemberTopic {
    /// The topic.
    pub topic: String,
    /// The tags or the SQL92 expression; `*` for all messages.
    pub filter: String,
    /// `TAG` or `SQL92`.
    pub filter_type: String,
    /// The mean time of a pull. Java's includes the wait for a message.
    pub pull_ms: f64,
    /// The mean time of a handler.
    pub consume_ms: f64,
    /// Messages handled with success.
    pub succeeded_per_second: f64,
    /// Messages whose handler failed.
    pub failed_per_second: f64,
    /// Whether it pops the topic. The other fields are only for that; a pull member has them for each queue.
    pub pop: bool,
    /// The messages that it has popped and not yet acknowledged.
    pub in_flight: u64,
    /// What a member of this library is doing with the topic, such as `flowing` or `paused`.
    pub state: Option<String>,
    /// What holds it back.
    pub limit: Option<String>,
    /// Its last failure, until it gets over it.
    pub error: Option<String>,
}

/// A broker that serves a group. The counters cover all its topics, since it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BrokerStatus {
    /// The name that its master and slaves share.
    pub name: String,
    /// The master's `host:port`, unless it is down.
    pub address: Option<String>,
    /// Such as `V5_5_0`.
    pub version: Option<String>,
    /// When the counters were read, in Unix milliseconds. An admin keeps them for up to 30 s.
    pub counted_ms: Option<i64>,
    /// Messages stored.
    pub put_messages: Option<u64>,
    /// Bytes stored.
    pub put_bytes: Option<u64>,
    /// Messages that it failed to store.
    pub put_failures: Option<u64>,
    /// Messages handed to consumers.
    pub pulled_messages: Option<u64>,
    /// Bytes that are stored but not yet visible in their queues.
    pub dispatch_behind_bytes: Option<u64>,
    /// Why it did not tell the group's offsets.
    pub error: Option<String>,
}
