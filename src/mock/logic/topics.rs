//! Topics on brokers, and what name servers say of them.

use serde_json::json;

use super::codes::response;
use super::dispatch::{Outcome, Request, refuse, success};
use super::state::{CLUSTER_NAME, Health, Node, Replica, Role, TEMPLATE_TOPIC, TopicConfig};
use super::{Cluster, SILENCE_MAX, Version};
use crate::names::check_topic;
use crate::time::Time;
use crate::wire::Frame;

/// Clients from 4.9.4 on get routes as standard JSON.
const STANDARD_JSON_SINCE: i32 = 401;

fn is_registered(node: &Node, now: Time) -> bool {
    match node.health {
        Health::Running => true,
        Health::FrozenSince(since) => now - since <= SILENCE_MAX,
        Health::Stopped => false,
    }
}

impl Cluster {
    /// A broker's entry in a route or in the cluster's description, unless all its nodes are gone.
    fn broker_data(&self, broker: usize, quote_keys: bool, now: Time) -> Option<String> {
        let quote = if quote_keys { "\"" } else { "" };
        let address = |node: &Node| match node.role {
            Role::Broker(at) if at.broker == broker && is_registered(node, now) => {
                Some(format!(r#"{quote}{}{quote}:"{}""#, at.id, node.address))
            }
            _ => None,
        };
        let addresses = self.nodes.iter().filter_map(address).collect::<Vec<_>>().join(",");
        let name = json!(self.brokers[broker].name);
        let extra = self.settings.version.either("", r#","enableActingMaster":false"#);
        (!addresses.is_empty()).then(|| {
            format!(
                r#"{{"brokerAddrs":{{{addresses}}},"brokerName":{name},"cluster":"{CLUSTER_NAME}"{extra}}}"#
            )
        })
    }

    pub(super) fn route(&self, request: &Request, now: Time) -> Outcome {
        let topic = request.text("topic")?;
        let standard = request.frame.header.version >= STANDARD_JSON_SINCE
            || request.optional("acceptStandardJsonOnly") == Some(true);
        let (mut brokers, mut queues) = (Vec::new(), Vec::new());
        for (index, broker) in self.brokers.iter().enumerate() {
            if let Some(TopicConfig { read, write, perm }) = broker.routed.get(topic)
                && let Some(data) = self.broker_data(index, standard, now)
            {
                brokers.push(data);
                queues.push(format!(
                    r#"{{"brokerName":{},"perm":{perm},"readQueueNums":{read},"topicSysFlag":0,"writeQueueNums":{write}}}"#,
                    json!(broker.name)
                ));
            }
        }
        if brokers.is_empty() {
            return refuse(response::TOPIC_NOT_EXIST, format!("there is no route for the topic {topic}"));
        }
        let (brokers, queues) = (brokers.join(","), queues.join(","));
        Ok(success().body(format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},"queueDatas":[{queues}]}}"#
        )))
    }

    pub(super) fn cluster_info(&self, now: Time) -> Frame {
        let (mut names, mut entries) = (Vec::new(), Vec::new());
        for (index, broker) in self.brokers.iter().enumerate() {
            if let Some(data) = self.broker_data(index, false, now) {
                entries.push(format!("{}:{data}", json!(broker.name)));
                names.push(&broker.name);
            }
        }
        let (entries, clusters) = (entries.join(","), json!({ CLUSTER_NAME: names }));
        success().body(format!(r#"{{"brokerAddrTable":{{{entries}}},"clusterAddrTable":{clusters}}}"#))
    }

    pub(super) fn delete_route(&mut self, request: &Request) -> Outcome {
        let topic = request.text("topic")?;
        for broker in &mut self.brokers {
            broker.routed.remove(topic);
        }
        Ok(success())
    }

    pub(super) fn update_topic(&mut self, at: Replica, request: &Request) -> Outcome {
        let (topic, invalid) = (request.text("topic")?, self.settings.version.invalid_parameter());
        check_topic(topic).or_else(|why| refuse(invalid, why.message()))?;
        if topic == TEMPLATE_TOPIC || topic.starts_with("rmq_sys_") {
            return refuse(invalid, format!("{topic} is the name of a system topic"));
        }
        request.text("topicFilterType")?;
        let (read, write) = (request.value("readQueueNums")?, request.value("writeQueueNums")?);
        self.brokers[at.broker].set_topic(topic, TopicConfig { read, write, perm: request.value("perm")? });
        Ok(success())
    }

    /// 4.9 keeps the groups' offsets.
    pub(super) fn remove_topic(&mut self, broker: usize, topic: &str) {
        self.brokers[broker].topics.remove(topic);
        self.brokers[broker].store.remove_topic(topic);
        if self.settings.version == Version::V5 {
            self.remove_offsets(broker, topic);
        }
    }

    pub(super) fn remove_offsets(&mut self, broker: usize, topic: &str) {
        for node in &mut self.nodes {
            if matches!(node.role, Role::Broker(at) if at.broker == broker) {
                node.offsets.remove_topic(topic);
                node.resets.remove_topic(topic);
            }
        }
    }
}
