//! Answers what peers, `mqadmin` and consoles ask of a member through its broker.

use serde_json::{Value, json};

use super::Report;
use crate::config::Model;
use crate::consumer::source::is_popped;
use crate::consumer::status::QueueStatus;
use crate::consumer::topics::Topic;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::bodies::Subscription;

/// fastjson2 takes a queue as a key only if it is bare, which no JSON writer can do.
fn keyed_by_queue<'a>(entries: impl Iterator<Item = (&'a Queue, Value)>) -> String {
    let entries: Vec<String> = entries.map(|(queue, value)| format!("{}:{value}", json!(queue))).collect();
    format!("{{{}}}", entries.join(","))
}

impl<'a> Report<'a> {
    /// Where the member stands in its queues of a topic.
    pub fn offset_table(&self, topic: &str) -> String {
        let of_topic = self.queues().filter(|queue| queue.is_announced && queue.queue.topic == topic);
        let table = keyed_by_queue(of_topic.filter_map(|queue| Some((queue.queue, queue.position?.into()))));
        format!(r#"{{"messageQueueTable":{table}}}"#)
    }

    /// All that a peer needs.
    pub fn subscriptions(&self) -> Value {
        let own = self.cx.topics.subscriptions().iter().map(|(topic, filter)| filter.subscription(topic, 0));
        let is_pulling =
            self.cx.topics.iter().any(|topic| !topic.is_retry && self.sources.pulls.has_queue_of(topic.id));
        json!({
            "subscriptionSet": own.collect::<Vec<_>>(),
            "ullageFollowsSubscriptions": true,
            "ullageIsPulling": is_pulling,
            "ullageAsks": self.assigner.asks_peers(),
        })
    }

    pub fn running_info(&self, started_at: Time) -> String {
        let topics = || self.cx.topics.iter().filter(|topic| topic.is_subscribed);
        // `consumerStatus` takes subscriptions for different if only the times at which they were made are.
        let subscriptions =
            topics().map(|topic| Subscription { sub_version: 0, ..topic.subscription.clone() });
        let statuses = topics().map(|topic| (topic.name.to_string(), self.consume_status(topic)));
        let others = json!({
            "properties": {
                "PROP_CONSUME_TYPE": "CONSUME_PASSIVELY",
                "PROP_CONSUMER_START_TIMESTAMP": started_at.unix_ms().to_string(),
                "PROP_CONSUMEORDERLY": self.cx.is_ordered().to_string(),
                "PROP_THREADPOOL_CORE_SIZE": self.concurrency().unwrap_or(0).to_string(),
                "PROP_NAMESERVER_ADDR": self.cx.options.name_servers.join(";"),
                "PROP_CLIENT_VERSION": concat!("ullage-", env!("CARGO_PKG_VERSION")),
            },
            "subscriptionSet": subscriptions.collect::<Vec<_>>(),
            "statusTable": statuses.collect::<serde_json::Map<_, _>>(),
        });
        let pulled = self.queues().filter(|queue| queue.is_announced && !is_popped(queue.index));
        let pulled = keyed_by_queue(pulled.map(|queue| (queue.queue, self.process_queue_info(&queue))));
        // A member that only finishes its group's leftovers is not one that pops.
        let popped =
            self.queues().filter(|queue| self.cx.options.model == Model::Pop && is_popped(queue.index));
        let popped = keyed_by_queue(popped.map(|queue| (queue.queue, self.pop_queue_info(&queue))));
        format!(r#"{{"mqTable":{pulled},"mqPopTable":{popped},{}"#, &others.to_string()[1..])
    }

    fn pop_queue_info(&self, queue: &QueueStatus<'a>) -> Value {
        let stats = self.queue_stats(queue);
        json!({
            "waitAckCount": queue.held.messages,
            "droped": queue.other_state.is_some(),
            "lastPopTimestamp": queue.pulled_at.unix_ms(),
            "ullageState": stats.state,
            "ullageLimit": stats.limit,
            "ullageError": stats.error,
        })
    }

    fn consume_status(&self, topic: &Topic) -> Value {
        let meters = &self.cx.meters.topics[topic.id];
        let ((span, then), readings) = (meters.recent(self.cx.now), &meters.now);
        let rate = |count: u64| count as f64 / span.as_secs_f64().max(0.001);
        json!({
            "pullRT": readings.pull_latency.mean_ms_since(&then.pull_latency),
            "pullTPS": rate(readings.pulled - then.pulled),
            "consumeRT": readings.consume_latency.mean_ms_since(&then.consume_latency),
            "consumeOKTPS": rate(readings.succeeded - then.succeeded),
            "consumeFailedTPS": rate(readings.failed - then.failed),
            "consumeFailedMsgs": readings.failed,
        })
    }

    fn process_queue_info(&self, queue: &QueueStatus<'a>) -> Value {
        let stats = self.queue_stats(queue);
        json!({
            "commitOffset": queue.position.unwrap_or(0),
            "cachedMsgMinOffset": queue.first_unfinished.unwrap_or(0),
            "cachedMsgMaxOffset": queue.last_held.unwrap_or(0),
            "cachedMsgCount": queue.held.messages,
            "cachedMsgSizeInMiB": queue.held.bytes >> 20,
            "locked": queue.lock_trusted_until > self.cx.now,
            "lastLockTimestamp": queue.locked_at.map_or(0, Time::unix_ms),
            "droped": queue.other_state.is_some(),
            "lastPullTimestamp": queue.pulled_at.unix_ms(),
            "lastConsumeTimestamp": queue.delivered_at.unix_ms(),
            // For our own tools. Java's pass over what they do not know.
            "ullageState": stats.state,
            "ullageLimit": stats.limit,
            "ullageError": stats.error,
        })
    }
}
