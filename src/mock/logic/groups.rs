//! Members of groups, and locks on queues.

use serde_json::json;

use super::codes::request::NOTIFY_CONSUMER_IDS_CHANGED;
use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::membership::{Lease, Member};
use super::state::{Replica, Role};
use super::{Cluster, Link, NodeId, SILENCE_MAX, Version};
use crate::names::retry_topic;
use crate::time::Time;
use crate::wire::Frame;
use crate::wire::bodies::{ConsumerData, Heartbeat, LockReply, LockRequest, MemberList};

impl Cluster {
    pub(super) fn heartbeat(&mut self, at: Replica, request: &Request, now: Time) -> Outcome {
        let Heartbeat { client_id, consumer_data_set, producer_data_set } = request.json()?;
        self.nodes[at.node].producers.register(request.link, &client_id, producer_data_set);
        for consumer in consumer_data_set {
            if self.ensure_group(at, &consumer.group_name).is_ok() {
                self.brokers[at.broker].ensure_topic(&retry_topic(&consumer.group_name));
                self.register(at.node, &client_id, consumer, request, now);
            }
        }
        Ok(match self.settings.version {
            Version::V4 => success(),
            Version::V5 => success().text("IS_SUPPORT_HEART_BEAT_V2", "true").text("IS_SUB_CHANGE", "true"),
        })
    }

    pub(super) fn register(
        &mut self,
        node: usize,
        id: &str,
        mut consumer: ConsumerData,
        request: &Request,
        now: Time,
    ) {
        let name = std::mem::take(&mut consumer.group_name);
        let group = self.nodes[node].groups.entry(name.clone()).or_default();
        let member = Member { id: id.into(), version: request.frame.header.version, last_heartbeat: now };
        let joined = group.members.insert(request.link, member).is_none();
        let topics_changed = group.subscribe(std::mem::take(&mut consumer.subscription_data_set));
        group.described = consumer;
        if joined || topics_changed {
            self.announce_change(node, &name);
        }
    }

    /// Tells the members of a change, or drops the group if there are none. A proxy tells nobody.
    fn announce_change(&mut self, node: usize, name: &str) {
        let Some(group) = self.nodes[node].groups.get(name) else { return };
        if group.members.is_empty() {
            self.nodes[node].groups.remove(name);
        } else if self.nodes[node].role != Role::Proxy
            && (self.settings.version == Version::V4 || group.described.message_model != "BROADCASTING")
        {
            for link in group.members.keys().copied().collect::<Vec<_>>() {
                self.tell(link, Frame::request(NOTIFY_CONSUMER_IDS_CHANGED).text("consumerGroup", name));
            }
        }
    }

    /// The connection says who leaves; the id in the request is not looked at.
    pub(super) fn unregister(&mut self, node: usize, request: &Request) -> Frame {
        if let (Ok(id), Ok(group)) = (request.text("clientID"), request.text("producerGroup")) {
            self.nodes[node].producers.unregister(request.link, id, group);
        }
        if let Some(name) = request.frame.header.fields.get("consumerGroup")
            && let Some(group) = self.nodes[node].groups.get_mut(name)
        {
            group.members.remove(&request.link);
            self.announce_change(node, name);
        }
        success()
    }

    pub(super) fn leave_all_groups(&mut self, node: NodeId, link: Link) {
        let groups = self.nodes[node.0].groups.iter_mut();
        let left: Vec<_> =
            groups.filter_map(|(name, group)| group.members.remove(&link).map(|_| name.clone())).collect();
        left.iter().for_each(|name| self.announce_change(node.0, name));
    }

    /// A silent member is removed before its connection is closed, so its group is told nothing.
    pub(super) fn expire_members_and_locks(&mut self, node: NodeId, now: Time) {
        let (node, mut silent) = (&mut self.nodes[node.0], Vec::new());
        node.groups.retain(|_, group| {
            group.members.retain(|link, member| {
                let alive = now - member.last_heartbeat <= SILENCE_MAX;
                silent.extend((!alive).then_some(*link));
                alive
            });
            !group.members.is_empty()
        });
        node.locks.retain(|_, leases| {
            leases.retain(|_, lease| lease.is_live(now));
            !leases.is_empty()
        });
        silent.into_iter().for_each(|link| self.close(link));
    }

    pub(super) fn member_list(&self, node: usize, request: &Request) -> Outcome {
        let name = request.text("consumerGroup")?;
        let Some(group) = self.nodes[node].groups.get(name) else {
            return refuse(response::SYSTEM_ERROR, format!("no consumer for this group, {name}"));
        };
        let consumer_id_list = group.members.values().map(|member| member.id.clone()).collect();
        Ok(success().json(&MemberList { consumer_id_list }))
    }

    pub(super) fn group_connections(&self, node: usize, request: &Request) -> Outcome {
        let name = request.text("consumerGroup")?;
        let Some(group) = self.nodes[node].groups.get(name) else {
            return refuse(response::CONSUMER_NOT_ONLINE, format!("the group {name} has no members"));
        };
        let connection = |(link, member): (&Link, &Member)| {
            let address = format!("127.0.0.1:{}", link.0 as u16);
            json!({"clientAddr": address, "clientId": member.id, "language": "OTHER", "version": member.version})
        };
        Ok(success().json(&json!({
            "connectionSet": group.members.iter().map(connection).collect::<Vec<_>>(),
            "consumeFromWhere": group.described.consume_from_where,
            "consumeType": group.described.consume_type,
            "messageModel": group.described.message_model,
            "subscriptionTable": group.subscriptions,
        })))
    }

    /// Neither the group nor the queues need exist.
    pub(super) fn lock(&mut self, at: Replica, request: &Request, now: Time) -> Outcome {
        let LockRequest { consumer_group, client_id, mq_set: mut granted } = request.json()?;
        let leases = self.nodes[at.node].locks.entry(consumer_group).or_default();
        granted.retain(|queue| {
            let free = leases.get(queue).is_none_or(|lease| lease.holder == client_id || !lease.is_live(now));
            if free {
                leases.insert(queue.clone(), Lease { holder: client_id.clone(), renewed: now });
            }
            free
        });
        Ok(success().json(&LockReply { granted }))
    }

    pub(super) fn unlock(&mut self, at: Replica, request: &Request) -> Outcome {
        let LockRequest { consumer_group, client_id, mq_set } = request.json()?;
        if let Some(leases) = self.nodes[at.node].locks.get_mut(&consumer_group) {
            for queue in &mq_set {
                if leases.get(queue).is_some_and(|lease| lease.holder == client_id) {
                    leases.remove(queue);
                }
            }
        }
        Ok(success())
    }

    pub(super) fn holds_locks(&self, at: Replica, group: &str, now: Time) -> bool {
        self.nodes[at.node].locks.get(group).is_some_and(|leases| leases.values().any(|it| it.is_live(now)))
    }
}
