//! Follows routes, and puts each accepted parcel into its lane.

use std::sync::Arc;

use super::lane::LaneId;
use super::parcel::{Parcel, Recipient, Target};
use super::topic::{TEMPLATE, Topic};
use super::{Report, Request, Sender};
use crate::address::is_proxied;
use crate::cluster::Cluster;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::send::CREATED_QUEUES;

impl Sender {
    /// Has the topic's queues reported to `asker`, at once if they are known.
    pub fn ask_queues(&mut self, topic: &str, asker: u64, now: Time) {
        self.now = now;
        // The caller may choose among them by a key of its own.
        self.topic(topic).has_keys = true;
        self.ask_route(topic, asker, now);
    }

    /// The same for one who only waits until the route is known.
    pub fn ask_route(&mut self, topic: &str, asker: u64, now: Time) {
        self.now = now;
        let topic = self.topic(topic);
        if topic.routed {
            let queues = topic.queues();
            self.reports.push_back(Report::Queues(asker, queues));
        } else {
            let name = topic.name.clone();
            self.queue_askers.push((name, asker));
        }
    }

    /// Returns whether `advance` has anything new to do.
    pub(super) fn place(&mut self, topic: &str, parcel: Parcel) -> bool {
        let topic = self.topic(topic);
        let (name, routed) = (topic.name.clone(), topic.routed);
        topic.has_keys |= matches!(parcel.target, Target::Hashed(_));
        let pinned = if routed { topic.pin(&parcel.target) } else { Ok(None) };
        let queue = match pinned {
            Ok(queue) => queue,
            Err(error) => {
                self.refresh_route(&name);
                self.fail(&name, parcel, error);
                return true;
            }
        };
        let batch_bytes = self.batch_max_bytes();
        let joins = batch_bytes > 0 && routed && queue.is_none();
        let lane = self.lane(LaneId { topic: name, queue });
        let awaited = matches!(parcel.entries[0].recipient, Recipient::Caller(_));
        if awaited {
            lane.hurry_through = parcel.accepted;
        }
        let before = lane.bytes();
        match joins {
            true => lane.join_back(parcel, batch_bytes),
            false => lane.push_back(parcel),
        }
        // Whatever holds up the parcels ahead has its own wake-up.
        awaited || before == 0 || (before < batch_bytes && lane.bytes() >= batch_bytes)
    }

    pub fn refresh_route(&mut self, topic: &str) {
        if let Some(topic) = self.topics.get(topic) {
            self.cluster.routes.refresh(&topic.wire_name);
        }
    }

    pub(super) fn handle_route(&mut self, wire_name: &str, changed: Result<bool>) {
        self.follow_kept_route(wire_name, &changed);
        let own = self.topics.values().find(|topic| *topic.wire_name == *wire_name);
        match own.map(|topic| topic.name.clone()) {
            Some(name) => self.handle_own_route(&name, changed.clone()),
            None if self.troubles.note_look_up(wire_name, &changed, &self.options)
                && wire_name != TEMPLATE =>
            {
                self.cluster.routes.forget(wire_name);
            }
            None => {}
        }
        if wire_name == TEMPLATE && changed.is_ok() && self.options.auto_create_topics {
            let creatable = self.troubles.note_template();
            self.stop_watching(&creatable);
        }
        if wire_name == TEMPLATE && changed != Ok(false) {
            let followers = self.topics.values().filter(|topic| topic.follows_template);
            for name in followers.map(|topic| topic.name.clone()).collect::<Vec<_>>() {
                match &changed {
                    Ok(_) => self.take_route(&name, TEMPLATE, CREATED_QUEUES),
                    Err(error) if self.topics[&name].route.is_none() => self.give_up_topic(&name, error),
                    Err(_) => {}
                }
            }
        }
        if changed != Ok(false) {
            self.forget_unused_brokers();
        }
    }

    fn handle_own_route(&mut self, name: &Arc<str>, changed: Result<bool>) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        // The order configuration is read as often as the route.
        self.orders_to_read.push(name.clone());
        let (wire_name, was_stale) = (topic.wire_name.clone(), std::mem::take(&mut topic.is_route_stale));
        topic.route_error = None;
        let may_create = self.options.auto_create_topics
            && *wire_name != *TEMPLATE
            && (topic.route.is_none() || topic.follows_template);
        match changed {
            Ok(false) => {}
            // The first send has created it on one broker only, and the others are yet to have their turn.
            Ok(true) if topic.follows_template && is_half_created(&self.cluster, &wire_name) => {}
            Ok(true) => {
                topic.follows_template = false;
                return self.take_route(name, &wire_name, i32::MAX);
            }
            Err(error) if may_create && error.code() == ErrorCode::TopicNotFound => {
                topic.follows_template = true;
                self.cluster.routes.watch(&TEMPLATE.into());
                self.take_route(name, TEMPLATE, CREATED_QUEUES);
            }
            Err(error) if topic.route.is_none() => return self.give_up_topic(name, &error),
            Err(error) => {
                // A dead name server is one piece of news, however many topics there are.
                let subject = if error.code() == ErrorCode::TopicNotFound { &*wire_name } else { "" };
                let error = error.during(format_args!("sends to {name} follow its last route"));
                self.events.recurring(subject, error.clone(), self.now);
                topic.route_error = Some(error);
            }
        }
        if was_stale {
            self.lay_out(name);
        }
    }

    /// Gives a topic the route of `source`, if that has been read.
    fn take_route(&mut self, name: &Arc<str>, source: &str, most_queues: i32) {
        if let Some((topic, route)) = self.topics.get_mut(name).zip(self.cluster.routes.get(source)) {
            topic.route = Some((route.clone(), most_queues));
            self.troubles.note_routed(&topic.wire_name);
            self.lay_out(name);
        }
    }

    /// Ends the look-ups of these names, but for those of topics in use.
    pub(super) fn stop_watching(&mut self, wire_names: &[Arc<str>]) {
        for name in
            wire_names.iter().filter(|name| self.topics.values().all(|topic| topic.wire_name != **name))
        {
            self.cluster.routes.forget(name);
        }
    }

    pub(super) fn forget_unused_brokers(&mut self) {
        for counts in self.broker_counts.values_mut() {
            if let Some(broker) = self.brokers.get(&counts.address) {
                counts.was_healthy = !broker.is_avoided(&self.options, self.now)
                    && self
                        .topics
                        .values()
                        .chain(self.dormant.values())
                        .flat_map(Topic::addresses)
                        .any(|it| *it == counts.address);
            }
        }
        self.brokers.retain(|address, broker| {
            !broker.is_idle() || self.topics.values().flat_map(Topic::addresses).any(|used| used == address)
        });
    }

    /// Works a topic's queues out anew. The first time, that releases whatever has waited for them.
    pub(super) fn lay_out(&mut self, name: &Arc<str>) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let (was_routed, old_layout, old_moves) = (topic.routed, topic.layout(), topic.key_moves);
        let old_order_error = topic.order_error.clone();
        let old_masters: Vec<_> =
            topic.masters.iter().map(|it| (it.name.clone(), it.address.clone())).collect();
        topic.lay_out(&self.options);
        // A master that was replaced while it was frozen may wake, acknowledge what it has queued, and lose that.
        for (broker, old) in old_masters {
            let present = topic.route.as_ref().and_then(|(route, _)| route.broker(&broker)?.master());
            if let Some(old) =
                old.filter(|old| present.is_some_and(|present| present != old) && !is_proxied(old))
            {
                let cause = Error::new(ErrorCode::BrokerUnreachable, "another master has taken its place");
                self.cluster.disconnect(&old, cause, self.now);
            }
        }
        for address in topic.addresses() {
            self.brokers.entry(address.clone()).or_default();
        }
        let layout = topic.layout();
        if layout != old_layout {
            let queues = if layout.is_empty() { "none" } else { &layout };
            self.events.log(&format!("the writable queues of {name} are: {queues}"));
        }
        if topic.key_moves > old_moves {
            self.counts.key_moves += 1;
            let why = format!(
                "the sharding keys of {name} now spread over {} queues in another way, so a key's new messages \
                 can be read before its old ones",
                topic.key_queues.len()
            );
            self.events.error(Error::new(ErrorCode::KeysMoved, why), None);
        }
        if let Some(error) = topic.ignored_order().filter(|_| topic.order_error != old_order_error) {
            self.events.error(error, None);
        }
        if was_routed || !topic.routed {
            return;
        }
        let queues = topic.queues();
        self.answer_askers(name, &queues);
        let unplaced = self.lanes.get_mut(&LaneId { topic: name.clone(), queue: None });
        let (hurry, parcels) = unplaced.map(|lane| (lane.hurry_through, lane.remove(|_| true))).unzip();
        for parcel in parcels.into_iter().flatten() {
            self.place(name, parcel);
        }
        for (_, lane) in self.lanes.iter_mut().filter(|(id, _)| id.topic == *name) {
            lane.hurry_through = lane.hurry_through.max(hurry.unwrap_or_default());
        }
    }

    /// Forgets a topic that has no route, so that the next send asks afresh.
    fn give_up_topic(&mut self, name: &Arc<str>, error: &Error) {
        let Some(topic) = self.topics.remove(name) else { return };
        // Its look-ups go on for a while, so that health recovers without a send.
        if !self.troubles.note_unrouted(&topic.wire_name, error, self.now) {
            self.cluster.routes.forget(&topic.wire_name);
        }
        if self.queue_askers.iter().any(|asker| asker.0 == *name) {
            self.events.recurring(name, error.clone(), self.now);
        }
        self.answer_askers(name, &Err(error.clone()));
        self.fail_lane(&LaneId { topic: name.clone(), queue: None }, error);
    }

    fn answer_askers(&mut self, topic: &Arc<str>, queues: &Result<Arc<[Queue]>>) {
        for (_, asker) in self.queue_askers.extract_if(.., |asker| asker.0 == *topic) {
            self.reports.push_back(Report::Queues(asker, queues.clone()));
        }
    }

    #[inline]
    pub(super) fn topic(&mut self, name: &str) -> &mut Topic {
        if !self.topics.contains_key(name) {
            let topic = self.wake_topic(name).unwrap_or_else(|| {
                let (wire_name, turn) = (self.namespace.wrap(name).into(), self.random.u32(..));
                Topic::new(name.into(), wire_name, turn)
            });
            // It may still be watched since a failure, and then the next look-up is not yet due.
            self.cluster.routes.forget(&topic.wire_name);
            self.cluster.routes.watch(&topic.wire_name);
            self.orders_to_read.push(topic.name.clone());
            self.topics.insert(topic.name.clone(), topic);
        }
        let topic = self.topics.get_mut(name).expect("it was just added");
        topic.last_used = self.now;
        topic
    }
}

/// Whether a topic looks as sends make it, and some broker that would create it has not yet.
fn is_half_created(cluster: &Cluster<Request>, topic: &str) -> bool {
    let Some((own, template)) = cluster.routes.get(topic).zip(cluster.routes.get(TEMPLATE)) else {
        return false;
    };
    own.brokers
        .iter()
        .all(|broker| broker.write_queues == CREATED_QUEUES && template.broker(&broker.name).is_some())
        && template.brokers.iter().any(|broker| broker.write_queues > 0 && own.broker(&broker.name).is_none())
}
