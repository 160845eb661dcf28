//! Topics on brokers, and what name servers say of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde_json::json;

use super::codes::request::{DELETE_KV_CONFIG, PUT_KV_CONFIG};
use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::pop::retry_topics;
use super::state::{CLUSTER_NAME, Health, Node, Replica, Role, TEMPLATE_TOPIC, TopicConfig, TopicFlags};
use super::{Cluster, NodeId, SILENCE_MAX, Version};
use crate::names::check_topic;
use crate::time::Time;
use crate::wire::bodies::{AllTopicSettings, TopicSettings};
use crate::wire::codes::system_topic;
use crate::wire::reply::reply_topic;
use crate::wire::{Frame, order_config, trace};

/// Clients from 4.9.4 on get routes as standard JSON.
const STANDARD_JSON_SINCE: i32 = 401;

fn is_registered(node: &Node, now: Time) -> bool {
    match node.health {
        Health::Running => true,
        Health::FrozenSince(since) => now - since <= SILENCE_MAX,
        Health::Stopped => false,
    }
}

fn order_config_of<'a>(server: &'a Node, topic: &str) -> Option<&'a String> {
    server.values.get(&(order_config::NAMESPACE.into(), topic.into()))
}

impl Cluster {
    /// A broker's entry in a route or in the cluster's description, unless all its nodes are gone.
    fn broker_data(
        &self,
        broker: usize,
        proxy: Option<SocketAddr>,
        quote_keys: bool,
        now: Time,
    ) -> Option<String> {
        let quote = if quote_keys { "\"" } else { "" };
        let address = |node: &Node| match node.role {
            Role::Broker(at) if at.broker == broker && is_registered(node, now) => {
                Some(format!(r#"{quote}{}{quote}:"{}""#, at.id, proxy.unwrap_or(node.address)))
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

    pub(super) fn route(
        &self,
        server: NodeId,
        proxy: Option<SocketAddr>,
        request: &Request,
        now: Time,
    ) -> Outcome {
        let topic = request.text("topic")?;
        let standard = request.frame.header.version >= STANDARD_JSON_SINCE
            || request.optional("acceptStandardJsonOnly") == Some(true);
        let (mut brokers, mut queues) = (Vec::new(), Vec::new());
        for (index, broker) in self.brokers.iter().enumerate() {
            if let Some(TopicConfig { read, write, perm }) = broker.routed.get(topic)
                && let Some(data) = self.broker_data(index, proxy, standard, now)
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
        let server = &self.nodes[server.0];
        let order = order_config_of(server, topic).filter(|_| server.routes_carry_order);
        let order = order.map(|text| format!(r#""orderTopicConf":{},"#, json!(text))).unwrap_or_default();
        let mappings = self.queue_mappings(topic).filter(|_| proxy.is_none());
        let mappings =
            mappings.map(|it| format!(r#""topicQueueMappingByBroker":{},"#, json!(it))).unwrap_or_default();
        Ok(success().body(format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},{order}{mappings}"queueDatas":[{queues}]}}"#
        )))
    }

    /// Each name server has a store of its own.
    pub(super) fn key_value(&mut self, server: NodeId, request: &Request) -> Outcome {
        let values = &mut self.nodes[server.0].values;
        let key = (request.text("namespace")?.into(), request.text("key")?.into());
        match request.frame.header.code {
            PUT_KV_CONFIG => drop(values.insert(key, request.text("value")?.into())),
            DELETE_KV_CONFIG => drop(values.remove(&key)),
            _ => {
                return match values.get(&key) {
                    Some(value) => Ok(success().text("value", value)),
                    None => refuse(response::QUERY_NOT_FOUND, format!("there is no value for {key:?}")),
                };
            }
        }
        Ok(success())
    }

    pub(super) fn cluster_info(&self, now: Time) -> Frame {
        let (mut names, mut entries) = (Vec::new(), Vec::new());
        for (index, broker) in self.brokers.iter().enumerate() {
            if let Some(data) = self.broker_data(index, None, false, now) {
                entries.push(format!("{}:{data}", json!(broker.name)));
                names.push(&broker.name);
            }
        }
        let (entries, clusters) = (entries.join(","), json!({ CLUSTER_NAME: names }));
        success().body(format!(r#"{{"brokerAddrTable":{{{entries}}},"clusterAddrTable":{clusters}}}"#))
    }

    pub(super) fn all_routed_topics(&self) -> Frame {
        let topics: BTreeSet<_> = self.brokers.iter().flat_map(|broker| broker.routed.keys()).collect();
        success().json(&json!({"topicList": topics}))
    }

    /// A broker names itself, but not the other brokers.
    pub(super) fn system_topics(&self, at: Replica) -> Frame {
        success().json(&json!({"topicList": [
            TEMPLATE_TOPIC,
            CLUSTER_NAME,
            self.brokers[at.broker].name,
            reply_topic(CLUSTER_NAME),
            trace::DEFAULT_TOPIC,
            system_topic::DELAY_LEVELS,
            system_topic::HALF_MESSAGES,
            system_topic::ENDED_TRANSACTIONS,
            system_topic::ABANDONED_TRANSACTIONS,
            "BenchmarkTest",
            "OFFSET_MOVED_EVENT",
            "SELF_TEST_TOPIC",
        ]}))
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
        // 4.9 ignores the request's `order`. Both lines set it if a name server has an order configuration.
        let flags = TopicFlags {
            order: self.settings.version == Version::V5 && request.optional("order") == Some(true)
                || self.nodes.iter().any(|server| order_config_of(server, topic).is_some()),
            multi_tag: request.text("topicFilterType")? == "MULTI_TAG",
            sys_flag: request.optional("topicSysFlag").unwrap_or(0),
            attributes: self.changed_attributes(at, topic, request),
        };
        let (read, write) = (request.value("readQueueNums")?, request.value("writeQueueNums")?);
        self.brokers[at.broker].set_topic(topic, TopicConfig { read, write, perm: request.value("perm")? });
        self.brokers[at.broker].topic_flags.insert(topic.into(), flags);
        Ok(success())
    }

    /// A request names only the changes, as `+name=value` or `-name`. 4.9 ignores them.
    fn changed_attributes(&self, at: Replica, topic: &str, request: &Request) -> BTreeMap<String, String> {
        let flags = self.brokers[at.broker].topic_flags.get(topic);
        let mut attributes = flags.map(|flags| flags.attributes.clone()).unwrap_or_default();
        let changes =
            request.frame.header.fields.get("attributes").filter(|_| self.settings.version == Version::V5);
        for change in changes.unwrap_or_default().split(',') {
            match change.strip_prefix('+').and_then(|added| added.split_once('=')) {
                Some((name, value)) => attributes.insert(name.into(), value.into()),
                None => attributes.remove(change.trim_start_matches('-')),
            };
        }
        attributes
    }

    fn topic_settings(&self, at: Replica, topic: &str) -> Option<TopicSettings> {
        let broker = &self.brokers[at.broker];
        let config = broker.topics.get(topic)?;
        let flags = broker.topic_flags.get(topic).cloned().unwrap_or_default();
        Some(TopicSettings {
            perm: config.perm,
            read_queue_nums: config.read,
            write_queue_nums: config.write,
            order: flags.order,
            topic_filter_type: Some(if flags.multi_tag { "MULTI_TAG" } else { "SINGLE_TAG" }.into()),
            topic_sys_flag: flags.sys_flag,
            attributes: flags.attributes,
        })
    }

    pub(super) fn one_topic_settings(&self, at: Replica, request: &Request) -> Outcome {
        let topic = request.text("topic")?;
        match self.topic_settings(at, topic) {
            Some(settings) => Ok(success().json(&settings)),
            None => refuse(response::TOPIC_NOT_EXIST, format!("this broker has no topic {topic}")),
        }
    }

    pub(super) fn all_topic_settings(&self, at: Replica) -> Frame {
        let topics = self.brokers[at.broker].topics.keys();
        let table = topics.filter_map(|topic| Some((topic.clone(), self.topic_settings(at, topic)?)));
        success().json(&AllTopicSettings { topic_config_table: table.collect() })
    }

    /// 4.9 keeps the groups' offsets, and so do the slaves of 5.x. The topic's POP retry topics go with it.
    pub(super) fn remove_topic(&mut self, broker: usize, topic: &str) {
        let readers =
            self.nodes[self.brokers[broker].master.0].offsets.readers().filter(|pair| pair.0 == topic);
        for retries in readers.flat_map(|pair| retry_topics(pair.1, topic)).collect::<Vec<_>>() {
            if self.brokers[broker].topics.contains_key(&retries) {
                self.remove_topic(broker, &retries);
                self.brokers[broker].routed.remove(&retries);
            }
        }
        self.brokers[broker].topics.remove(topic);
        self.brokers[broker].topic_flags.remove(topic);
        self.brokers[broker].store.remove_topic(topic);
        if self.settings.version == Version::V5 {
            self.nodes[self.brokers[broker].master.0].remove_offsets(topic);
        }
    }

    pub(super) fn remove_offsets(&mut self, broker: usize, topic: &str) {
        for node in &mut self.nodes {
            if matches!(node.role, Role::Broker(at) if at.broker == broker) {
                node.remove_offsets(topic);
            }
        }
    }
}
