//! Offsets of groups and of queues.

use serde_json::json;

use super::codes::request::{GET_MAX_OFFSET, GET_MIN_OFFSET, RESET_CONSUMER_CLIENT_OFFSET};
use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::state::{Health, QUEUES_MAX, Replica, Role};
use super::store::QueueLog;
use super::{Cluster, NodeId, Version};
use crate::wire::Frame;

impl Cluster {
    pub(super) fn query_offset(&self, at: Replica, request: &Request) -> Outcome {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let (queue, node, broker) =
            (request.value("queueId")?, &self.nodes[at.node], &self.brokers[at.broker]);
        let stored = node.resets.get(topic, group, queue).or_else(|| node.offsets.get(topic, group, queue));
        let log = broker.store.queue(topic, queue);
        let young = log.min == 0
            && match self.settings.version {
                Version::V4 => log.max() == 0 || !broker.from_disk,
                Version::V5 => {
                    log.max() > 0 && !broker.from_disk && request.optional("setZeroIfNotFound") != Some(false)
                }
            };
        match stored.filter(|offset| *offset >= 0).or(young.then_some(0i64)) {
            Some(offset) => Ok(success().number("offset", offset)),
            None => refuse(response::QUERY_NOT_FOUND, "the group has no offset on this queue"),
        }
    }

    pub(super) fn update_offset(&mut self, at: Replica, request: &Request) -> Outcome {
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let (queue, offset) = (request.value("queueId")?, request.value("commitOffset")?);
        if self.settings.version == Version::V5 {
            self.check_group_and_topic(at, group, topic)?;
        }
        let node = &mut self.nodes[at.node];
        if node.resets.get(topic, group, queue).is_some() {
            return Ok(success().remark("Offset has been previously reset"));
        }
        node.offsets.set(topic, group, queue, offset);
        Ok(success())
    }

    fn check_group_and_topic(&self, at: Replica, group: &str, topic: &str) -> Outcome<()> {
        let broker = &self.brokers[at.broker];
        if !broker.known_groups.contains_key(group) {
            return refuse(
                response::SUBSCRIPTION_GROUP_NOT_EXIST,
                format!("the group {group} does not exist"),
            );
        }
        if !broker.topics.contains_key(topic) {
            return refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist"));
        }
        Ok(())
    }

    pub(super) fn queue_offset(&self, at: Replica, request: &Request) -> Outcome {
        let (broker, topic, queue) =
            (&self.brokers[at.broker], request.text("topic")?, request.value("queueId")?);
        let log = broker.store.queue(topic, queue);
        let offset = match request.frame.header.code {
            GET_MAX_OFFSET => match broker.slave_ends.get(topic).filter(|_| at.is_slave()) {
                Some(ends) => ends.get(&queue).copied().unwrap_or(0),
                None => log.max() + self.present_delta(topic, queue),
            },
            GET_MIN_OFFSET => log.min,
            _ => self.search(log, request.value("timestamp")?),
        };
        Ok(success().number("offset", offset))
    }

    /// 4.9 names the nearest message. 5.x names the next one, or the end of the queue.
    fn search(&self, log: &QueueLog, unix_ms: i64) -> i64 {
        let first = log.first_since(unix_ms);
        let distance = |offset| Some((log.records[log.index(offset)?].store_ms.abs_diff(unix_ms), offset));
        let nearest = [first - 1, first].into_iter().filter_map(distance).min();
        self.settings.version.either(nearest.map_or(first, |nearest| nearest.1), first)
    }

    /// 5.x stores the new offsets and reports them to pulls. 4.9 only tells the members.
    pub(super) fn reset_offsets(&mut self, at: Replica, request: &Request) -> Outcome {
        let (group, topic) = (request.text("group")?, request.text("topic")?);
        let timestamp: i64 = request.value("timestamp")?;
        let on_server = self.settings.version == Version::V5;
        let Some(config) = self.brokers[at.broker].topics.get(topic) else {
            let code = self.settings.version.either(response::SYSTEM_ERROR, response::TOPIC_NOT_EXIST);
            return refuse(code, format!("the topic {topic} does not exist"));
        };
        if on_server {
            self.check_group_and_topic(at, group, topic)?;
        }
        let only_queue = request.optional::<i32>("queueId").filter(|queue| on_server && *queue >= 0);
        let given = only_queue.and(request.optional::<i64>("offset")).filter(|offset| *offset != -1);
        let count = self.settings.version.either(config.write, config.read).min(QUEUES_MAX as i32);
        let mut rows = Vec::new();
        for queue in (0..count).filter(|queue| only_queue.is_none_or(|only| only == *queue)) {
            let broker = &self.brokers[at.broker];
            let log = broker.store.queue(topic, queue);
            let mut target =
                given.unwrap_or(if timestamp == -1 { log.max() } else { self.search(log, timestamp) });
            let node = &mut self.nodes[at.node];
            if on_server {
                node.resets.set(topic, group, queue, target);
                node.offsets.set(topic, group, queue, target);
                if self.settings.pop_kv_service {
                    node.pull_offsets.remove_reader(topic, group);
                }
            } else {
                let Some(stored) = node.offsets.get(topic, group, queue) else {
                    return refuse(
                        response::SYSTEM_ERROR,
                        format!("the group has no offset on queue {queue}"),
                    );
                };
                if request.optional("isForce") != Some(true) {
                    target = target.min(stored);
                }
            }
            rows.push(format!(
                "{}:{target}",
                json!({"brokerName": broker.name, "queueId": queue, "topic": topic})
            ));
        }
        let table = format!(r#"{{"offsetTable":{{{}}}}}"#, rows.join(","));
        if !on_server {
            let Some(online) = self.nodes[at.node].groups.get(group) else {
                return refuse(response::CONSUMER_NOT_ONLINE, format!("the group {group} has no members"));
            };
            let order =
                Frame::request(RESET_CONSUMER_CLIENT_OFFSET).text("topic", topic).text("group", group);
            let order = order.number("timestamp", timestamp).text("isForce", "false").body(table.clone());
            for link in online.members.keys().copied().collect::<Vec<_>>() {
                self.tell(link, order.clone());
            }
        }
        Ok(success().body(table))
    }

    /// A 5.5.0 slave tries this too, and always fails.
    pub(super) fn copy_offsets_to_slave(&mut self, node: NodeId) {
        if self.settings.version == Version::V4
            && let Role::Broker(at) = self.nodes[node.0].role
            && let Ok([slave, master]) =
                self.nodes.get_disjoint_mut([node.0, self.brokers[at.broker].master.0])
            && master.health == Health::Running
        {
            slave.offsets.copy_from(&master.offsets);
        }
    }
}
