//! What a broker tells an administrator.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::state::{CLUSTER_NAME, QUEUES_MAX, Replica};
use super::{Cluster, Link, Output, Version};
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::{Frame, HeaderFormat};

/// Past this, the oldest question to a silent member is forgotten.
const RELAYED_MAX: usize = 1024;

impl Cluster {
    pub(super) fn progress(&self, at: Replica, request: &Request) -> Outcome {
        let (group, node, broker) =
            (request.text("consumerGroup")?, &self.nodes[at.node], &self.brokers[at.broker]);
        let topics: Vec<&str> = match request.frame.header.fields.get("topic") {
            Some(topic) => vec![topic],
            None => {
                node.offsets.readers().filter(|pair| pair.1 == group).map(|pair| pair.0.as_str()).collect()
            }
        };
        let mut rows = Vec::new();
        for topic in topics {
            if node.groups.get(group).is_some_and(|online| !online.subscriptions.contains_key(topic)) {
                continue;
            }
            for id in 0..broker.topics.get(topic).map_or(0, |config| config.read.min(QUEUES_MAX as i32)) {
                let stored = node.offsets.get(topic, group, id).unwrap_or(0);
                let mut offsets =
                    json!({"brokerOffset": broker.store.queue(topic, id).max(), "consumerOffset": stored});
                if self.settings.version == Version::V5 {
                    offsets["pullOffset"] =
                        stored.max(node.pull_offsets.get(topic, group, id).unwrap_or(0)).into();
                }
                rows.push(format!("{}:{offsets}", json!(Queue::new(topic, &broker.name, id))));
            }
        }
        Ok(success().body(format!(r#"{{"offsetTable":{{{}}}}}"#, rows.join(","))))
    }

    pub(super) fn time_spans(&self, at: Replica, request: &Request, now: Time) -> Outcome {
        let (group, topic, broker) =
            (request.text("group")?, request.text("topic")?, &self.brokers[at.broker]);
        let Some(config) = broker.topics.get(topic) else {
            return refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist"));
        };
        let span = |id| {
            let log = broker.store.queue(topic, id);
            let stored_ms = |offset| log.index(offset).map_or(-1, |index| log.records[index].store_ms);
            let offset = self.nodes[at.node].offsets.get(topic, group, id).unwrap_or(-1);
            json!({
                "messageQueue": Queue::new(topic, &broker.name, id),
                "minTimeStamp": stored_ms(log.min),
                "delayTime": if offset < log.max() { now.unix_ms() - stored_ms(offset) } else { 0 },
            })
        };
        let spans: Value = (0..config.write.min(QUEUES_MAX as i32)).map(span).collect();
        Ok(success().json(&json!({"consumeTimeSpanSet": spans})))
    }

    pub(super) fn readers(&self, at: Replica, request: &Request) -> Outcome {
        let (topic, node) = (request.text("topic")?, &self.nodes[at.node]);
        let online = node.groups.iter().filter(|group| group.1.subscriptions.contains_key(topic));
        let stored = node.offsets.readers().filter(|pair| pair.0 == topic).map(|pair| pair.1);
        let groups: BTreeSet<&String> = online.map(|group| group.0).chain(stored).collect();
        Ok(success().json(&json!({"groupList": groups})))
    }

    pub(super) fn counters(&self, at: Replica) -> Frame {
        let store = &self.brokers[at.broker].store;
        success().json(&json!({"table": {
            "brokerVersionDesc": self.settings.version.either("V4_9_5", "V5_5_0"),
            "msgPutTotalTodayNow": store.appended.to_string(),
            "putMessageSizeTotal": store.next_position.to_string(),
            "dispatchBehindBytes": "0",
            "bootTimestamp": self.start_of(at),
        }}))
    }

    /// As the text of a Java properties file.
    pub(super) fn broker_config(&self, at: Replica) -> Frame {
        let settings = &self.settings;
        let mut switches = vec![
            ("autoCreateTopicEnable", true),
            ("autoCreateSubscriptionGroup", settings.auto_create_groups),
            ("enablePropertyFilter", settings.sql_filters),
            ("slaveReadEnable", settings.slave_read),
        ];
        if settings.version == Version::V5 {
            switches.extend([
                ("timerWheelEnable", settings.timer_wheel),
                ("popConsumerKVServiceEnable", settings.pop_kv_service),
                ("enableRetryTopicV2", settings.retry_topic_v2),
                ("useServerSideResetOffset", true),
            ]);
        }
        let mut text =
            format!("brokerClusterName={CLUSTER_NAME}\nbrokerName={}\n", self.brokers[at.broker].name);
        text.extend(switches.iter().map(|(name, is_on)| format!("{name}={is_on}\n")));
        success().text("version", &self.start_of(at)).body(text)
    }

    /// Stands in for the time at which the node last started, which no other start shares.
    fn start_of(&self, at: Replica) -> String {
        (self.nodes[at.node].restarts as usize * self.nodes.len() + at.node).to_string()
    }

    pub(super) fn find_member(&self, at: Replica, request: &Request) -> Outcome<Link> {
        let (group, id) = (request.text("consumerGroup")?, request.text("clientId")?);
        let mut members = self.nodes[at.node].groups.get(group).into_iter().flat_map(|group| &group.members);
        match members.find(|(_, member)| member.id == id) {
            Some((link, _)) => Ok(*link),
            None => refuse(response::SYSTEM_ERROR, format!("{id} is not online in {group}")),
        }
    }

    /// Sends a client `frame`, and has its reply answer the request.
    pub(super) fn relay(&mut self, member: Link, mut frame: Frame, request: Request) {
        frame.header.opaque = self.next_serial() as i32;
        frame.header.version = self.settings.version.ordinal();
        if self.relayed.len() >= RELAYED_MAX
            && let Some(oldest) = self.relayed.keys().min_by_key(|key| key.1).copied()
        {
            self.relayed.remove(&oldest);
        }
        self.relayed.insert((member, frame.header.opaque), request);
        self.outputs.push_back(Output::Frame(member, frame, HeaderFormat::Json));
    }
}
