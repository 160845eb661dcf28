//! Describes a group through a proxy, which serves only the requests that consumers themselves make.

use std::collections::{BTreeMap, BTreeSet};

use super::piles::READER;
use super::{Admin, BrokerStatus, GroupStatus, MemberStatus, MemberTopic, QueueStatus, master_of};
use crate::address::plain;
use crate::cluster::BrokerRoute;
use crate::consumer::{Probe, Target};
use crate::error::{Error, ErrorCode, Result};
use crate::names::retry_topic;
use crate::queue::Queue;
use crate::wire::offsets;
use crate::wire::reports::Connections;

/// Each answer brings a whole message.
const AGES_AT_ONCE: usize = 8;

impl Admin {
    pub(super) fn survey_through_proxy(&self, group: &str) -> Result<GroupStatus> {
        let connections = self.proxied_connections(group)?;
        let given = self.driver.lock()?.config.options.lag_topics.clone();
        let mut topics = given.iter().map(|topic| self.wire_name(topic)).collect::<Result<BTreeSet<_>>>()?;
        topics.extend(connections.subscription_table.keys().cloned());
        if topics.is_empty() {
            let why =
                "no member is running, and a proxy cannot tell the group's topics: name them in lag_topics";
            return Err(Error::new(ErrorCode::Unsupported, why));
        } else if connections.message_model == "BROADCASTING" {
            let why = "broadcast members keep their own offsets, and a proxy passes no question on to them";
            return Err(Error::new(ErrorCode::Unsupported, why));
        }
        let (time_ms, retries) = (self.driver.now().unix_ms(), retry_topic(group));
        topics.insert(retries.clone());

        let (mut queues, mut brokers, mut has_offsets) = (Vec::new(), BTreeMap::new(), false);
        for topic in &topics {
            let route = match self.look_up(topic) {
                Err(error) if error.code() == ErrorCode::TopicNotFound && *topic == retries => continue,
                found => found?.0,
            };
            for broker in &route.brokers {
                let status = brokers.entry(broker.name.clone()).or_insert_with(|| BrokerStatus {
                    name: broker.name.clone(),
                    address: broker.master().map(|address| plain(address).into()),
                    ..BrokerStatus::default()
                });
                match self.read_queues(group, topic, broker, &mut has_offsets) {
                    Ok(read) => queues.extend(read),
                    Err(error) => status.error = Some(error.to_string()),
                }
            }
        }
        let complete = brokers.values().all(|broker| broker.error.is_none());
        if complete && !has_offsets && connections.connection_set.is_empty() {
            return Err(Error::new(
                ErrorCode::GroupNotFound,
                "it has no member, and no offset on those topics",
            ));
        }
        Ok(GroupStatus {
            complete,
            proxied: true,
            members: self.proxied_members(&connections),
            brokers: brokers.into_values().collect(),
            ..GroupStatus::of_queues(group, time_ms, queues)
        })
    }

    /// Proxies share their lists of members, so the first that answers will do.
    fn proxied_connections(&self, group: &str) -> Result<Connections> {
        let mut outcome = Ok(Connections::default());
        for proxy in self.name_servers()? {
            outcome = self.connections(&proxy, group);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Each is shown with the subscriptions of the group's latest heartbeat.
    fn proxied_members(&self, connections: &Connections) -> Vec<MemberStatus> {
        let topics = connections.subscription_table.values().map(|subscription| MemberTopic {
            topic: self.namespace.strip(&subscription.topic).into(),
            filter: subscription.sub_string.clone(),
            filter_type: subscription.expression_type.clone(),
            ..MemberTopic::default()
        });
        let mut members = BTreeMap::new();
        for connection in &connections.connection_set {
            let member = members.entry(&connection.client_id).or_insert_with(|| MemberStatus {
                id: connection.client_id.clone(),
                address: connection.client_addr.clone(),
                language: connection.language.clone(),
                topics: topics.clone().collect(),
                ..MemberStatus::default()
            });
            member.connections += 1;
        }
        members.into_values().collect()
    }

    fn read_queues(
        &self,
        group: &str,
        topic: &str,
        broker: &BrokerRoute,
        has_offsets: &mut bool,
    ) -> Result<Vec<QueueStatus>> {
        let node = master_of(broker)?;
        let queues: Vec<_> =
            (0..broker.configured_read_queues).map(|id| Queue::new(topic, &broker.name, id)).collect();
        let stored =
            self.ask_each(queues.iter().map(|queue| (node.clone(), offsets::query(group, queue))))?;
        let ends = self.ask_each(queues.iter().map(|queue| (node.clone(), offsets::queue_end(queue))))?;
        let mut read = Vec::new();
        for ((queue, stored), end) in queues.iter().zip(stored).zip(ends) {
            let (stored, max_offset) = (offsets::stored(stored?, node)?, offsets::answer(end?, node)?);
            *has_offsets |= stored.is_some();
            let lag = (max_offset - stored.unwrap_or(0)).max(0) as u64;
            read.push(QueueStatus {
                topic: self.namespace.strip(topic).into(),
                broker: broker.name.clone(),
                queue: queue.id,
                max_offset,
                committed_offset: stored.unwrap_or(0),
                lag,
                lag_ms: (lag == 0).then_some(0),
                forbidden: broker.forbids_reading(),
                ..QueueStatus::default()
            });
        }
        let mut behind: Vec<_> = queues.iter().zip(&mut read).filter(|(_, status)| status.lag > 0).collect();
        for some in behind.chunks_mut(AGES_AT_ONCE) {
            let question = |(queue, status): &(&Queue, &mut QueueStatus)| {
                (node.clone(), Target::Record(status.committed_offset).request(READER, queue))
            };
            let replies = self.ask_each(some.iter().map(question))?;
            for ((_, status), reply) in some.iter_mut().zip(replies) {
                let probe = reply.and_then(|reply| Probe::parse(&reply, status.committed_offset, node));
                let store_ms = probe.ok().and_then(|probe| probe.found).map(|found| found.store_ms);
                status.lag_ms =
                    store_ms.map(|at| self.driver.now().unix_ms().saturating_sub(at).max(0) as u64);
            }
        }
        Ok(read)
    }
}
