//! Building a cluster, changing it from outside, and looking into it. Nodes are given by name.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;

use super::codes::permission;
use super::faults::{Fault, Script};
use super::group_settings::built_in_groups;
use super::state::{
    Broker, CLUSTER_NAME, Health, Node, QUEUES_MAX, Replica, Role, TEMPLATE_TOPIC, TopicConfig,
};
use super::store::{Damage, Message, Store};
use super::{Cluster, Layout, NodeId, Settings};
use crate::error::{Error, ErrorCode, Result};
use crate::names::check_topic;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::bodies::MASTER_ID;
use crate::wire::reply::reply_topic;
use crate::wire::{properties, trace};

/// A message as a broker holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMessage {
    /// Its queue.
    pub queue: Queue,
    /// Its offset in the queue.
    pub offset: i64,
    /// As stored, so perhaps compressed.
    pub body: Vec<u8>,
    /// The broker's own included.
    pub properties: BTreeMap<String, String>,
    /// How often it has been sent back.
    pub reconsume_times: i32,
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidArgument, why)
}

impl Cluster {
    /// A cluster for a simulation, whose addresses nothing listens on.
    #[cfg(test)]
    pub fn new(settings: Settings, layout: Layout) -> Cluster {
        let mut ports = 10_000..;
        let address = || Ok(SocketAddr::from(([127, 0, 0, 1], ports.next().unwrap())));
        Cluster::at_addresses(settings, layout, address).unwrap()
    }

    /// Asks for each node's address in the order of their ids, name servers first.
    pub fn at_addresses(
        settings: Settings,
        layout: Layout,
        mut address: impl FnMut() -> Result<SocketAddr>,
    ) -> Result<Cluster> {
        let mut cluster = Cluster {
            settings,
            nodes: Vec::new(),
            brokers: Vec::new(),
            static_topics: BTreeMap::new(),
            connections: BTreeMap::new(),
            agenda: BTreeMap::new(),
            relayed: BTreeMap::new(),
            outputs: Default::default(),
            next_scan: Time::NEVER,
            next_hold_check: Time::NEVER,
            next_transaction_check: Time::NEVER,
            serial: 0,
        };
        for number in 1..=layout.name_servers {
            cluster.add_node(format!("name-server-{number}"), address()?, Role::NameServer);
        }
        for (broker, letter) in ('a'..='z').take(layout.brokers as usize).enumerate() {
            cluster.add_broker(&format!("broker-{letter}"), address()?)?;
            for id in 1..=i64::from(layout.slaves) {
                let role = Role::Broker(Replica { node: cluster.nodes.len(), broker, id });
                let suffix = if id == 1 { String::new() } else { format!("-{id}") };
                cluster.add_node(format!("broker-{letter}-slave{suffix}"), address()?, role);
            }
        }
        if cluster.settings.has_proxy {
            cluster.add_node("proxy".into(), address()?, Role::Proxy);
        }
        Ok(cluster)
    }

    fn add_node(&mut self, name: String, address: SocketAddr, role: Role) {
        self.nodes.push(Node {
            name,
            address,
            role,
            health: Health::Running,
            restarts: 0,
            backlog: Default::default(),
            scripts: Vec::new(),
            request_counts: BTreeMap::new(),
            groups: BTreeMap::new(),
            producers: Default::default(),
            locks: BTreeMap::new(),
            offsets: Default::default(),
            resets: Default::default(),
            pull_offsets: Default::default(),
            values: BTreeMap::new(),
            routes_carry_order: false,
        });
    }

    /// Adds a master that has no topics yet.
    pub fn add_broker(&mut self, name: &str, address: SocketAddr) -> Result<NodeId> {
        if self.nodes.iter().any(|node| node.name == name) {
            return Err(invalid(format!("the mock cluster already has a node {name:?}")));
        }
        let at = Replica { node: self.nodes.len(), broker: self.brokers.len(), id: MASTER_ID };
        let mut broker = Broker {
            name: name.into(),
            master: NodeId(at.node),
            topics: BTreeMap::new(),
            topic_flags: BTreeMap::new(),
            routed: BTreeMap::new(),
            known_groups: built_in_groups(self.settings.version),
            bans: Default::default(),
            store: Store::new(address, self.settings.retention_bytes),
            open_halves: Default::default(),
            held: BTreeMap::new(),
            pop: Default::default(),
            from_disk: false,
            slave_ends: BTreeMap::new(),
        };
        let mut template = TopicConfig::with_queues(8);
        template.perm |= permission::INHERIT;
        broker.set_topic(TEMPLATE_TOPIC, template);
        broker.ensure_topic(&reply_topic(CLUSTER_NAME));
        broker.ensure_topic(CLUSTER_NAME);
        broker.ensure_topic(name);
        broker.ensure_topic(trace::DEFAULT_TOPIC);
        self.brokers.push(broker);
        self.add_node(name.into(), address, Role::Broker(at));
        Ok(NodeId(at.node))
    }

    pub fn node(&self, name: &str) -> Result<NodeId> {
        self.nodes.iter().position(|node| node.name == name).map(NodeId).ok_or_else(|| {
            let names: Vec<_> = self.nodes.iter().map(|node| node.name.as_str()).collect();
            invalid(format!("the mock cluster has no node {name:?}; it has {}", names.join(", ")))
        })
    }

    #[cfg(test)]
    pub fn node_at(&self, address: &str) -> Option<NodeId> {
        let address: SocketAddr = address.parse().ok()?;
        self.nodes.iter().position(|node| node.address == address).map(NodeId)
    }

    pub fn address(&self, node: NodeId) -> SocketAddr {
        self.nodes[node.0].address
    }

    /// The addresses, joined by `;`. A proxy stands in for them.
    pub fn name_servers(&self) -> String {
        let role = if self.settings.has_proxy { Role::Proxy } else { Role::NameServer };
        let name_servers = self.nodes.iter().filter(|node| node.role == role);
        name_servers.map(|node| node.address.to_string()).collect::<Vec<_>>().join(";")
    }

    pub(super) fn broker(&self, name: &str) -> Result<usize> {
        let found = self.brokers.iter().position(|broker| broker.name == name);
        found.ok_or_else(|| invalid(format!("the mock cluster has no broker {name:?}")))
    }

    fn broker_of(&self, queue: &Queue) -> Result<usize> {
        let broker = self.broker(&queue.broker)?;
        match self.brokers[broker].topics.get(&queue.topic) {
            Some(config) if (0..config.read.max(config.write)).contains(&queue.id) => Ok(broker),
            _ => Err(invalid(format!("the mock cluster has no queue {queue}"))),
        }
    }

    /// Creates or resizes a topic on every broker.
    pub fn create_topic(&mut self, topic: &str, queues: u32) -> Result<()> {
        check_topic(topic)?;
        if !(1..=QUEUES_MAX).contains(&queues) {
            return Err(invalid(format!(
                "a topic has 1 to {QUEUES_MAX} queues on each broker, not {queues}"
            )));
        }
        let config = TopicConfig::with_queues(queues as i32);
        self.brokers.iter_mut().for_each(|broker| broker.set_topic(topic, config));
        Ok(())
    }

    pub fn set_topic(&mut self, broker: &str, topic: &str, config: TopicConfig) -> Result<()> {
        check_topic(topic)?;
        let broker = self.broker(broker)?;
        self.brokers[broker].set_topic(topic, config);
        Ok(())
    }

    /// Stores a topic's order configuration on one name server, which may put it into routes too.
    #[cfg(test)]
    pub fn set_order_config(&mut self, server: &str, topic: &str, text: &str, in_routes: bool) -> Result<()> {
        let server = self.node(server)?;
        let node = &mut self.nodes[server.0];
        node.values.insert((crate::wire::order_config::NAMESPACE.into(), topic.into()), text.into());
        node.routes_carry_order = in_routes;
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &str) -> Result<()> {
        if !self.brokers.iter().any(|broker| broker.topics.contains_key(topic)) {
            return Err(Error::new(
                ErrorCode::TopicNotFound,
                format!("the mock cluster has no topic {topic:?}"),
            ));
        }
        self.static_topics.remove(topic);
        for broker in 0..self.brokers.len() {
            self.remove_topic(broker, topic);
            self.remove_offsets(broker, topic);
            self.brokers[broker].routed.remove(topic);
        }
        Ok(())
    }

    pub fn set_from_disk(&mut self, broker: &str, from_disk: bool) -> Result<()> {
        let broker = self.broker(broker)?;
        self.brokers[broker].from_disk = from_disk;
        Ok(())
    }

    /// Loses members and locks, keeps messages and offsets, and leaves the routes.
    pub fn stop(&mut self, name: &str) -> Result<()> {
        let id = self.node(name)?;
        let node = &mut self.nodes[id.0];
        node.health = Health::Stopped;
        node.restarts += 1;
        node.backlog.clear();
        node.groups.clear();
        node.locks.clear();
        node.resets = Default::default();
        node.pull_offsets = Default::default();
        self.wake_proxied_pulls(id);
        self.drop_pulls_held_by(id);
        self.cut_connections(name)
    }

    /// What reaches the node waits until [`Cluster::start`]. After two minutes a broker leaves the routes.
    pub fn freeze(&mut self, name: &str, now: Time) -> Result<()> {
        let node = self.node(name)?;
        match self.nodes[node.0].health {
            Health::Running => self.nodes[node.0].health = Health::FrozenSince(now),
            Health::FrozenSince(_) => {}
            Health::Stopped => {
                return Err(Error::new(
                    ErrorCode::InvalidState,
                    format!("{name} is stopped, so it cannot freeze"),
                ));
            }
        }
        Ok(())
    }

    /// Ends a stop or a freeze.
    pub fn start(&mut self, name: &str, now: Time) -> Result<()> {
        let node = self.node(name)?;
        self.nodes[node.0].health = Health::Running;
        for event in std::mem::take(&mut self.nodes[node.0].backlog) {
            self.perform(event, now);
        }
        Ok(())
    }

    pub fn is_frozen(&self, node: NodeId) -> bool {
        matches!(self.nodes[node.0].health, Health::FrozenSince(_))
    }

    /// Scripts for one code apply in the order given. The three codes of a send count as one.
    pub fn script(&mut self, node: &str, code: i32, count: u32, fault: Fault) -> Result<()> {
        let node = self.node(node)?;
        if count == 0 {
            return Err(Error::new(ErrorCode::InvalidArgument, "a fault must apply to at least 1 request"));
        }
        self.nodes[node.0].scripts.push(Script { code, left: count, fault });
        Ok(())
    }

    pub fn clear_faults(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.scripts.clear());
    }

    pub fn cut_connections(&mut self, name: &str) -> Result<()> {
        let node = self.node(name)?;
        self.links(|open| open.node == node).into_iter().for_each(|link| self.close(link));
        Ok(())
    }

    /// Stores a message as it is given, even on a stopped broker, and returns its offset.
    pub fn append(
        &mut self,
        queue: &Queue,
        body: &[u8],
        properties: &[(&str, &str)],
        now: Time,
    ) -> Result<i64> {
        self.append_flagged(queue, body, properties, 0, now)
    }

    /// The same with a `sysFlag`, which says how the body is compressed.
    pub fn append_flagged(
        &mut self,
        queue: &Queue,
        body: &[u8],
        properties: &[(&str, &str)],
        sys_flag: i32,
        now: Time,
    ) -> Result<i64> {
        let broker = self.broker_of(queue)?;
        let mut message = Message {
            sys_flag,
            born_ms: now.unix_ms(),
            body: Bytes::copy_from_slice(body),
            ..Message::default()
        };
        properties.iter().for_each(|(name, value)| message.push(name.as_bytes(), value.as_bytes()));
        Ok(self.store(broker, &queue.topic, queue.id, message, now).offset)
    }

    pub fn expire(&mut self, queue: &Queue, below: i64) -> Result<()> {
        let broker = self.broker_of(queue)?;
        if let Some(log) = self.brokers[broker].store.queue_mut(&queue.topic, queue.id) {
            log.expire(below);
        }
        Ok(())
    }

    /// As a master does that crashes before it has flushed.
    pub fn lose_newest(&mut self, queue: &Queue, from: i64) -> Result<()> {
        let broker = self.broker_of(queue)?;
        if let Some(log) = self.brokers[broker].store.queue_mut(&queue.topic, queue.id) {
            log.records.truncate((from - log.min).max(0) as usize);
        }
        Ok(())
    }

    pub fn corrupt(&mut self, queue: &Queue, offset: i64, damage: Damage) -> Result<()> {
        let broker = self.broker_of(queue)?;
        let log = self.brokers[broker].store.queue_mut(&queue.topic, queue.id);
        let stored = log.and_then(|log| log.index(offset).map(|index| &mut log.records[index]));
        stored.ok_or_else(|| invalid(format!("{queue} has no message at {offset}")))?.damage(damage);
        Ok(())
    }

    /// On the queue's master. The queue's id need not exist.
    pub fn committed_offset(&self, group: &str, queue: &Queue) -> Result<Option<i64>> {
        let master = self.brokers[self.broker(&queue.broker)?].master;
        Ok(self.nodes[master.0].offsets.get(&queue.topic, group, queue.id))
    }

    /// The ids that a node lists, with repeats.
    pub fn members(&self, node: &str, group: &str) -> Result<Vec<String>> {
        let group = self.nodes[self.node(node)?.0].groups.get(group);
        Ok(group.iter().flat_map(|group| group.members.values()).map(|member| member.id.clone()).collect())
    }

    /// The unexpired locks that a node has granted under a group's name.
    pub fn lock_holders(&self, node: &str, group: &str, now: Time) -> Result<Vec<(Queue, String)>> {
        let leases = self.nodes[self.node(node)?.0].locks.get(group).into_iter().flatten();
        let live = leases.filter(|(_, lease)| lease.is_live(now));
        Ok(live.map(|(queue, lease)| (queue.clone(), lease.holder.clone())).collect())
    }

    pub fn request_count(&self, node: &str, code: i32) -> Result<u64> {
        Ok(self.nodes[self.node(node)?.0].request_counts.get(&code).copied().unwrap_or(0))
    }

    pub fn message_count(&self, topic: &str) -> u64 {
        let queues = self.brokers.iter().flat_map(|broker| broker.store.queues(topic));
        queues.map(|(_, log)| log.records.len() as u64).sum()
    }

    /// Copies of a topic's records, as a pull would get them.
    pub fn records(&self, topic: &str) -> Vec<(Queue, Box<[u8]>)> {
        let mut records = Vec::new();
        for broker in &self.brokers {
            for (id, log) in broker.store.queues(topic) {
                let whole = log.records.iter().filter(|stored| !stored.continues_batch());
                records
                    .extend(whole.map(|stored| (Queue::new(topic, &broker.name, *id), stored.bytes.clone())));
            }
        }
        records
    }

    /// By broker, queue and offset.
    pub fn messages(&self, topic: &str) -> Vec<StoredMessage> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut messages = Vec::new();
        for broker in &self.brokers {
            for (id, log) in broker.store.queues(topic) {
                messages.extend(log.records.iter().filter_map(|stored| stored.record()).map(|record| {
                    StoredMessage {
                        queue: Queue::new(topic, &broker.name, *id),
                        offset: record.head.queue_offset,
                        body: record.body.into(),
                        properties: properties::iter(record.properties)
                            .map(|(name, value)| (text(name), text(value)))
                            .collect(),
                        reconsume_times: record.head.reconsume_times,
                    }
                }));
            }
        }
        messages
    }
}
