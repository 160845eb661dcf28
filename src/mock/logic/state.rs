//! What nodes and brokers remember.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;

use serde_json::Value;

use super::codes::permission;
use super::faults::Script;
use super::handling::Request;
use super::membership::{Group, Lease, Producers};
use super::pop::PopState;
use super::selector::Selector;
use super::store::Store;
use super::{Event, NodeId};
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::bodies::MASTER_ID;

pub(super) const CLUSTER_NAME: &str = "DefaultCluster";
/// The template of topics that a send creates.
pub(super) const TEMPLATE_TOPIC: &str = "TBW102";
/// For each topic on each broker.
pub(super) const QUEUES_MAX: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicConfig {
    pub read: i32,
    pub write: i32,
    pub perm: i32,
}

impl TopicConfig {
    pub fn with_queues(count: i32) -> TopicConfig {
        TopicConfig { read: count, write: count, perm: permission::READ | permission::WRITE }
    }
}

/// What an update of a topic sets beside its [`TopicConfig`].
#[derive(Clone, Debug, Default)]
pub(super) struct TopicFlags {
    pub order: bool,
    pub multi_tag: bool,
    pub sys_flag: i32,
    /// Only on 5.x.
    pub attributes: BTreeMap<String, String>,
}

/// For each logical queue, where it has been, oldest first.
pub(super) type StaticTopic = Vec<Vec<Segment>>;

/// A stretch of a static topic's queue, in the physical queue of the same id on one broker.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub broker: usize,
    /// Its first logical offset.
    pub start: i64,
    /// From physical to logical offsets.
    pub delta: i64,
    /// The logical offset after its last message, once the queue has moved on.
    pub end: Option<i64>,
}

/// What a master and its slaves share.
pub(super) struct Broker {
    pub name: String,
    pub master: NodeId,
    pub topics: BTreeMap<String, TopicConfig>,
    pub topic_flags: BTreeMap<String, TopicFlags>,
    /// The topics as name servers know them: deleting one takes a request to each side.
    pub routed: BTreeMap<String, TopicConfig>,
    /// Each with its settings, as they go on the wire.
    pub known_groups: BTreeMap<String, Value>,
    /// Groups, each with a topic that it may not read.
    pub bans: BTreeSet<(String, String)>,
    pub store: Store,
    /// The queue offsets of the half messages that have neither ended nor been copied by a check.
    pub open_halves: BTreeSet<i64>,
    pub held: BTreeMap<String, BTreeMap<i32, Vec<HeldPull>>>,
    pub pop: PopState,
    pub from_disk: bool,
    /// Where the slaves' queues end, by topic and queue id, for the topics that they no longer copy.
    pub slave_ends: BTreeMap<String, BTreeMap<i32, i64>>,
}

impl Broker {
    pub fn set_topic(&mut self, topic: &str, config: TopicConfig) {
        self.topics.insert(topic.into(), config);
        self.routed.insert(topic.into(), config);
    }

    pub fn attribute(&self, topic: &str, name: &str) -> Option<&str> {
        self.topic_flags.get(topic)?.attributes.get(name).map(String::as_str)
    }

    /// Whether a switch in a group's settings is off.
    pub fn forbids(&self, group: &str, switch: &str) -> bool {
        self.known_groups.get(group).is_some_and(|settings| settings[switch] == false)
    }

    /// Creates a group's retry or dead-letter topic, unless it exists.
    pub fn ensure_topic(&mut self, topic: &str) {
        if !self.topics.contains_key(topic) {
            self.set_topic(topic, TopicConfig::with_queues(1));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    NameServer,
    Proxy,
    Broker(Replica),
}

/// A master or slave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Replica {
    pub node: usize,
    pub broker: usize,
    pub id: i64,
}

impl Replica {
    pub fn is_slave(self) -> bool {
        self.id != MASTER_ID
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Running,
    FrozenSince(Time),
    Stopped,
}

pub(super) struct Node {
    pub name: String,
    pub address: SocketAddr,
    pub role: Role,
    pub health: Health,
    pub restarts: u32,
    /// What reached the node while it was frozen.
    pub backlog: VecDeque<Event>,
    pub scripts: Vec<Script>,
    pub request_counts: BTreeMap<i32, u64>,
    pub groups: BTreeMap<String, Group>,
    pub producers: Producers,
    pub locks: BTreeMap<String, BTreeMap<Queue, Lease>>,
    pub offsets: OffsetTable,
    /// Resets on 5.x that no pull has reported yet.
    pub resets: OffsetTable,
    /// On 5.x, where each group's latest pull ended. It is kept in memory only.
    pub pull_offsets: OffsetTable,
    /// A name server's key-value store, by namespace and key.
    pub values: BTreeMap<(String, String), String>,
    /// A name server's `orderMessageEnable`.
    pub routes_carry_order: bool,
}

impl Node {
    pub fn remove_offsets(&mut self, topic: &str) {
        self.offsets.remove_topic(topic);
        self.resets.remove_topic(topic);
        self.pull_offsets.remove_topic(topic);
    }

    pub fn remove_offsets_of_group(&mut self, group: &str) {
        for table in [&mut self.offsets, &mut self.resets, &mut self.pull_offsets] {
            table.0.values_mut().for_each(|groups| drop(groups.remove(group)));
        }
    }
}

/// Offsets by topic, group and queue id.
#[derive(Default)]
pub(super) struct OffsetTable(BTreeMap<String, BTreeMap<String, BTreeMap<i32, i64>>>);

impl OffsetTable {
    pub fn get(&self, topic: &str, group: &str, queue: i32) -> Option<i64> {
        self.0.get(topic)?.get(group)?.get(&queue).copied()
    }

    pub fn set(&mut self, topic: &str, group: &str, queue: i32, offset: i64) {
        self.0.entry(topic.into()).or_default().entry(group.into()).or_default().insert(queue, offset);
    }

    pub fn take(&mut self, topic: &str, group: &str, queue: i32) -> Option<i64> {
        self.0.get_mut(topic)?.get_mut(group)?.remove(&queue)
    }

    /// Each topic and group that has an offset.
    pub fn readers(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|(topic, groups)| groups.keys().map(move |group| (topic, group)))
    }

    pub fn remove_topic(&mut self, topic: &str) {
        self.0.remove(topic);
    }

    pub fn remove_reader(&mut self, topic: &str, group: &str) {
        self.0.get_mut(topic).and_then(|groups| groups.remove(group));
    }

    /// A slave takes its master's offsets whole for each topic and group, even older ones.
    pub fn copy_from(&mut self, master: &OffsetTable) {
        for (topic, groups) in &master.0 {
            self.0.entry(topic.clone()).or_default().extend(groups.clone());
        }
    }
}

/// A long poll that waits for a message.
pub(super) struct HeldPull {
    pub at: Replica,
    pub request: Request,
    pub selector: Selector,
    pub until: Time,
}
