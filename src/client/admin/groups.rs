//! Creates, describes and deletes consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::{Admin, body, needing};
use crate::cluster::node_address;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::names::{RETRY_PREFIX, dead_letter_topic, is_system_group, popped_topic, retry_topic};
use crate::wire::bodies::MASTER_ID;
use crate::wire::codes::{request, response};
use crate::wire::reports::{AllGroupSettings, Connections, GroupSettings, Progress};
use crate::wire::{Frame, group, offsets};

/// What brokers hold about a group. [`Admin::group_status`] tells how far it has read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its name.
    pub group: String,
    /// The ids of its running members, sorted.
    pub members: Vec<String>,
    /// The topics that they subscribe to, or on which a stopped group has offsets. Retry topics are left out.
    pub topics: Vec<String>,
    /// The masters that have it, sorted by name.
    pub brokers: Vec<GroupBroker>,
}

/// A group's settings on one master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupBroker {
    /// The broker's name.
    pub name: String,
    /// Whether the group may read at all.
    pub may_consume: bool,
    /// Whether it may read as a broadcast group.
    pub may_broadcast: bool,
    /// The queues of its retry topic. With 0, the broker discards retries.
    pub retry_queues: i32,
    /// The broker's limit, for clients that name none of their own.
    pub max_retries: i32,
}

/// What shows on the masters of a group's use, under the names that they know.
#[derive(Default)]
struct Usage {
    members: BTreeSet<String>,
    topics: BTreeSet<String>,
}

impl Admin {
    /// Creates a group with default settings on every master that lacks it. Others keep the settings that they have.
    /// Only brokers that do not create groups by themselves need this.
    pub fn create_group(&self, group: &str) -> Result<()> {
        let name = self.wire_group(group)?;
        let create = || self.masters()?.0.values().try_for_each(|master| self.ensure_group(master, &name));
        self.call(create).map_err(|error| error.during(format_args!("create the group {group}")))
    }

    /// Fails with [`ErrorCode::GroupNotFound`] for a group that no master knows, and never creates it.
    pub fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        let name = self.wire_group(group)?;
        let describe = || {
            let (masters, mut brokers) = (self.masters()?.0, Vec::new());
            for (broker, master) in &masters {
                brokers.extend(self.group_settings(master)?.get(&name).map(|settings| GroupBroker {
                    name: broker.clone(),
                    may_consume: settings.consume_enable,
                    may_broadcast: settings.consume_broadcast_enable,
                    retry_queues: settings.retry_queue_nums,
                    max_retries: settings.retry_max_times,
                }));
            }
            let Usage { members, topics } = self.usage(&name, masters.values())?;
            if brokers.is_empty() && members.is_empty() && topics.is_empty() {
                return Err(Error::new(ErrorCode::GroupNotFound, "no broker knows it"));
            }
            let topics = topics.iter().filter(|topic| !topic.starts_with(RETRY_PREFIX));
            Ok(GroupDescription {
                group: group.into(),
                members: members.into_iter().collect(),
                topics: topics.map(|topic| self.namespace.strip(topic).into()).collect(),
                brokers,
            })
        };
        self.call(describe).map_err(|error| error.during(format_args!("describe the group {group}")))
    }

    /// Deletes a stopped group with its offsets, retries and dead letters. One that does not exist is no error.
    /// A retry or dead-letter topic stays if another group reads it. After a failure, call it again.
    pub fn delete_group(&self, group: &str) -> Result<()> {
        let name = self.wire_group(group)?;
        if is_system_group(&name) {
            return Err(Error::new(
                ErrorCode::InvalidGroup,
                format!("{group} is one of the brokers' own groups"),
            ));
        }
        let delete = || {
            let brokers = self.brokers()?.0;
            if let Some((broker, _)) = brokers.iter().find(|(_, broker)| broker.master().is_none()) {
                let why = format!("{broker} has no master, which would keep the group's offsets and retries");
                return Err(Error::new(ErrorCode::BrokerUnreachable, why));
            }
            let masters = Vec::from_iter(brokers.values().filter_map(|it| it.master()).map(node_address));
            let usage = self.usage(&name, masters.iter())?;
            if let Some(member) = usage.members.first() {
                let why = format!("stop its members first, or they would create it again; one is {member}");
                return Err(Error::new(ErrorCode::InvalidState, why));
            }
            // The topics go first, since only the group's offsets tell which POP retry topics are its own.
            let popped = usage.topics.into_iter().filter(|topic| popped_topic(&name, topic).is_some());
            for topic in popped.chain([retry_topic(&name), dead_letter_topic(&name)]) {
                if !self.is_shared(&topic, &name, &masters)? {
                    self.remove_topic(&topic).map_err(|error| error.during(&topic))?;
                }
            }
            // 5.x and 4.9 have their own words for the same thing.
            let order = Frame::request(request::DELETE_SUBSCRIPTIONGROUP)
                .text("groupName", &name)
                .text("cleanOffset", "true")
                .text("removeOffset", "true");
            self.tell(&masters, &order).map_err(needing("Delete"))?;
            // Members copy their offsets to replicas, where a new group of this name would find them.
            let nodes = brokers.into_values().flat_map(|broker| broker.broker_addrs);
            let replicas =
                nodes.filter(|(id, _)| *id != MASTER_ID).map(|(_, address)| node_address(&address));
            self.ask(&Vec::from_iter(replicas), &order).map(drop)
        };
        self.call(delete).map_err(|error| error.during(format_args!("delete the group {group}")))
    }

    /// A request for one group would create it, so all are read.
    pub(super) fn group_settings(&self, master: &Address) -> Result<BTreeMap<String, GroupSettings>> {
        let reply = self.ask_one(master, Frame::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG));
        Ok(body::<AllGroupSettings>(reply, master)?.subscription_group_table)
    }

    pub(super) fn ensure_group(&self, master: &Address, group: &str) -> Result<()> {
        if self.group_settings(master)?.contains_key(group) {
            return Ok(());
        }
        let order =
            Frame::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).json(&json!({"groupName": group}));
        self.tell(std::slice::from_ref(master), &order).map_err(needing("Create"))
    }

    pub(super) fn connections(&self, master: &Address, group: &str) -> Result<Connections> {
        match self.ask_one(master, group::connections(group))? {
            reply if reply.header.code == response::CONSUMER_NOT_ONLINE => Ok(Connections::default()),
            reply => body(Ok(reply), master),
        }
    }

    fn usage<'a>(&self, group: &str, masters: impl Iterator<Item = &'a Address>) -> Result<Usage> {
        let mut usage = Usage::default();
        for master in masters {
            let connections = self.connections(master, group)?;
            usage.members.extend(connections.connection_set.into_iter().map(|it| it.client_id));
            usage.topics.extend(connections.subscription_table.into_keys());
            let progress: Progress = body(self.ask_one(master, offsets::progress(group)), master)?;
            usage.topics.extend(progress.offset_table.into_keys().map(|queue| queue.topic));
        }
        Ok(usage)
    }

    /// Names collide: the POP retries of the group `a` on the topic `b` are in the retry topic of the group `a_b`.
    fn is_shared(&self, topic: &str, group: &str, masters: &[Address]) -> Result<bool> {
        Ok(self.readers(topic, masters)?.iter().any(|reader| reader != group))
    }
}
