//! Takes parcels from their lanes to brokers, and probes the brokers that are avoided.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::broker::{Broker, Standing};
use super::lane::{LaneId, Seats};
use super::parcel::{Destination, Kind};
use super::topic::TEMPLATE;
use super::topic_type::TopicType;
use super::{Flight, Request, Sender};
use crate::address::{is_proxied, split_proxied};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::bodies::Heartbeat;
use crate::wire::codes::request;
use crate::wire::{Frame, offsets, transaction};

/// The ordinal of 5.0.0. Older brokers ignore timers and deliver at once.
const FIRST_VERSION_WITH_TIMERS: i32 = crate::wire::codes::VERSION_5;
/// Finding what has expired reads every waiting parcel.
const EXPIRY_SPACING: Duration = ms(20);
/// How long one-way messages go without a request that shows whether the broker still reads.
const ONE_WAY_CHECK_AFTER: Duration = ms(100);
const SHARED_MAX_MESSAGES: usize = 256;

impl Sender {
    /// Zero unless batches linger.
    pub(super) fn batch_max_bytes(&self) -> usize {
        let options = &self.options;
        options.send_linger_ms.map_or(0, |_| options.send_batch_max_bytes.min(options.message_max_bytes))
    }

    /// Gives each lane one request in turn, until none can go on.
    pub(super) fn dispatch(&mut self, timer: &mut Timer) {
        let mut held = VecDeque::new();
        while let Some(id) = self.turns.pop_front() {
            match self.next_stop(&id, timer) {
                Ok(Some((address, queue))) => self.launch(&id, address, queue, timer.now),
                Ok(None) if self.lanes[&id].is_unused() => {
                    self.lanes.remove(&id);
                    continue;
                }
                Ok(None) => {
                    held.push_back(id);
                    continue;
                }
                Err(error) => {
                    self.refresh_route(&id.topic);
                    self.fail_lane(&id, &error);
                }
            }
            self.turns.push_back(id);
        }
        self.turns = held;
    }

    /// Where the lane's first parcel goes, if it can go now.
    fn next_stop(&mut self, id: &LaneId, timer: &mut Timer) -> Result<Option<(Address, Arc<Queue>)>> {
        let (lane, batch_bytes, options, now) =
            (&self.lanes[id], self.batch_max_bytes(), &self.options, timer.now);
        let topic = self.topics.get_mut(&id.topic).filter(|topic| topic.routed);
        let (Some(parcel), Some(topic)) = (lane.front(), topic) else { return Ok(None) };
        let is_request = parcel.kind == Kind::Request;
        let route_of_request = topic.route.as_ref().filter(|_| is_request).map(|(route, _)| route.clone());
        let (address, queue) = match &id.queue {
            Some(queue) => (topic.address_of(queue)?, queue),
            None => topic.next_queue(|master, address| {
                let broker = &self.brokers[address];
                let unknown = broker.version.is_none() && broker.probe_error.is_some();
                let unfit = match parcel.kind {
                    Kind::Timed { .. } => lacks_timers(broker) || unknown,
                    Kind::Request => self.registration.is_overdue(address, options, now),
                    Kind::Plain | Kind::Delayed | Kind::Half => false,
                };
                (unfit, parcel.tried().contains(address), broker.standing(options, now), master.remote)
            })?,
        };
        let lingers = parcel.mergeable && lane.bytes() < batch_bytes && parcel.accepted > lane.hurry_through;
        let linger =
            options.send_linger_ms.filter(|_| lingers).map_or(Time::ZERO, |linger| parcel.accepted + linger);
        // A parcel whose time is up is left to `expire`.
        if lane.must_wait(parcel) || !timer.due(lane.paused_until.max(linger)) || parcel.deadline <= now {
            return Ok(None);
        }
        if let Some(route) = route_of_request.filter(|_| !is_proxied(address)) {
            self.registration.await_replies(&route, address, &mut self.cluster.routes, now);
            if !self.registration.can_receive_replies(address, options, timer) {
                return Ok(None);
            }
        }
        let broker = self.brokers.get_mut(address).expect("every master in a route is tracked");
        if parcel.kind.is_timed() && broker.version.is_none() {
            broker.wants_version = true;
            return Ok(None);
        }
        // A frozen broker's messages would fill the buffer that the other brokers' need.
        if let Some(error) =
            broker.probe_error.as_ref().filter(|_| id.queue.is_some() && !broker.has_room(options))
        {
            return Err(error.clone());
        }
        // Waiting for room, instead of passing the broker over, keeps the queues even.
        if !broker.has_room(options) {
            timer.due(broker.stalls_at(options));
            return Ok(None);
        }
        Ok(Some((address.clone(), queue.clone())))
    }

    fn launch(&mut self, id: &LaneId, address: Address, queue: Arc<Queue>, now: Time) {
        let batch_bytes = self.batch_max_bytes();
        let (Some(lane), Some(topic), Some(broker)) =
            (self.lanes.get_mut(id), self.topics.get_mut(&id.topic), self.brokers.get_mut(&address))
        else {
            unreachable!("`next_stop` has just seen all three")
        };
        if lane.front().is_some_and(|parcel| parcel.is_too_late(self.options.send_slow_ms, now))
            && let Some(parcel) = lane.pop_front()
        {
            let error = not_ready(now - parcel.accepted);
            return self.fail_in_order(id, parcel, error);
        }
        // A batch has one key at most in its header, so on a FIFO topic it must not mix keys.
        let may_be_fifo = id.queue.is_some() && topic.topic_type != TopicType::Normal && is_proxied(&address);
        let Some(mut parcel) = lane.pop_batch(if may_be_fifo { 0 } else { batch_bytes }) else { return };
        if let Some(why) = unsupported(parcel.kind, broker, &address) {
            return self.fail_in_order(id, parcel, Error::new(ErrorCode::Unsupported, why));
        }
        let pass = topic.passes.get(&address).filter(|pass| pass.admits(&parcel));
        if parcel.is_shared() && pass.is_none() {
            return lane.push_front_apart(parcel);
        }
        let keeps_order = id.queue.is_some();
        if keeps_order {
            lane.hold_keys(&parcel);
        }
        if let Some(pass) = pass.filter(|_| batch_bytes == 0) {
            let allowance =
                if keeps_order { usize::MAX } else { topic.rota.allowance(1 + lane.waiting(), now) };
            let most_bytes = self.options.send_batch_max_bytes.min(self.options.message_max_bytes);
            let seats = Seats {
                messages: allowance.min(SHARED_MAX_MESSAGES),
                bytes: broker.sharing_bytes().min(most_bytes),
                keeps_order,
            };
            let companions = lane.pop_companions(&parcel, pass, &seats);
            if !companions.is_empty() {
                parcel = parcel.share_with(companions, &pass.stamp, &self.meter);
            }
        }
        if !keeps_order {
            topic.rota.take(1 + parcel.passengers(), now);
        }
        let earlier_deadline = parcel.deadline;
        parcel.deadline = parcel.deadline.min(now + self.options.send_timeout_ms);
        let retries_left = parcel.retries(&self.options).saturating_sub(parcel.tried().len() as u32);
        // Giving up early helps only if there is a better place to go.
        let doubted = broker.standing(&self.options, now) != Standing::Good;
        let has_elsewhere = id.queue.is_none()
            && topic
                .addresses()
                .any(|other| *other != address && (doubted || !parcel.tried().contains(other)));
        let left = parcel.deadline - now;
        let timeout = match self.options.send_attempt_timeout_ms {
            _ if !has_elsewhere || retries_left == 0 => left,
            Duration::ZERO => left / (retries_left.min(2) + 1),
            limit => left.min(limit),
        };
        // With itself as the template, a topic that was deleted is not created again.
        let template = if self.options.auto_create_topics { TEMPLATE } else { &topic.wire_name };
        // Only a reply can tell whether a proxy takes the key under this name, so until then even a one-way send gets one.
        let topic_type = topic.topic_type;
        let tries_type =
            topic_type == TopicType::Unknown && is_proxied(&address) && parcel.has_sharding_key();
        let mut marks = String::new();
        match parcel.kind {
            Kind::Half => transaction::mark_half(&mut marks, &self.group),
            Kind::Request => {
                self.requests.mark(&mut marks, parcel.entries[0].id, self.registration.client_id(), now)
            }
            Kind::Plain | Kind::Delayed | Kind::Timed { .. } => {}
        }
        let to = Destination { group: &self.group, topic: &topic.wire_name, template, queue_id: queue.id };
        let mut frame = parcel.request(&to, topic_type, &marks);
        if parcel.is_one_way() && !tries_type {
            frame.header.set_one_way();
        }
        broker.begin(parcel.encoded.len(), parcel.passengers(), now);
        let flight = self.flights.insert(Flight {
            parcel,
            lane: id.clone(),
            queue,
            sent: now,
            earlier_deadline,
            topic_type,
            tries_type,
        });
        self.cluster.request_within(&address, frame, timeout, Request::Send(flight), now);
    }

    /// Asks with a heartbeat that names no group: it changes nothing, and needs no permission.
    pub(super) fn probe(&mut self, timer: &mut Timer) {
        for (address, broker) in self.brokers.iter_mut().filter(|(_, broker)| !broker.probing) {
            let due = match (broker.unconfirmed.is_empty(), self.flushes.is_empty()) {
                _ if broker.wants_version => Time::ZERO,
                (false, false) => Time::ZERO,
                (false, true) => broker.unconfirmed_since + ONE_WAY_CHECK_AFTER,
                (true, _) if self.options.send_fault_avoidance => broker.probe_at(),
                (true, _) => Time::NEVER,
            };
            if timer.due(due) {
                broker.probing = true;
                broker.wants_version = false;
                let frame = match split_proxied(address).filter(|_| broker.unconfirmed.is_empty()) {
                    // A proxy answers a heartbeat itself, which shows nothing of the broker. So this asks about
                    // the topic that every broker has under its own name.
                    Some((_, name)) => offsets::queue_end(&Queue::new(name, name, 0)),
                    None => {
                        let heartbeat = Heartbeat { client_id: self.group.clone(), ..Heartbeat::default() };
                        Frame::request(request::HEART_BEAT).json(&heartbeat)
                    }
                };
                let request = Request::Probe(timer.now, std::mem::take(&mut broker.unconfirmed));
                self.cluster.request(address, frame, request, timer.now);
            }
        }
    }

    pub(super) fn expire(&mut self, timer: &mut Timer) {
        let now = timer.now;
        if self.next_expiry > now {
            return;
        }
        let mut next = Time::NEVER;
        for id in self.turns.clone() {
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            let any_expired = lane.parcels().any(|parcel| parcel.deadline <= now);
            let expired = if any_expired { lane.remove(|parcel| parcel.deadline <= now) } else { Vec::new() };
            next = lane.parcels().fold(next, |next, parcel| next.min(parcel.deadline));
            let routed = self.topics.get(&id.topic).is_some_and(|topic| topic.routed);
            let unanswered = self.topics.get(&id.topic).and_then(|topic| {
                topic.addresses().find_map(|address| self.brokers[address].probe_error.clone())
            });
            for mut parcel in expired {
                let waited = (now - parcel.accepted).as_millis();
                let last_error = parcel.history.as_mut().and_then(|history| history.last_error.take());
                // A timed message waits for a probe to show the broker's release, and a request for a heartbeat.
                let awaited = match parcel.kind {
                    Kind::Timed { .. } => unanswered.clone(),
                    Kind::Request => self.registration.problems().next(),
                    Kind::Plain | Kind::Delayed | Kind::Half => None,
                };
                let error = match last_error.or(awaited) {
                    Some(error) => error,
                    None if routed => not_ready(now - parcel.accepted),
                    None => {
                        let servers = self.cluster.name_servers.list().join(", ");
                        let servers = if servers.is_empty() { "the address server" } else { &servers };
                        let why = format!(
                            "no name server is reachable: no route from {servers} within {waited} ms"
                        );
                        Error::new(ErrorCode::NameServerUnreachable, why)
                    }
                };
                self.fail_in_order(&id, parcel, error);
            }
        }
        self.next_expiry = next.max(now + EXPIRY_SPACING);
    }
}

fn not_ready(waited: Duration) -> Error {
    Error::new(ErrorCode::TimedOut, format!("no broker was ready for it within {} ms", waited.as_millis()))
}

fn unsupported(kind: Kind, broker: &Broker, address: &str) -> Option<String> {
    match kind {
        Kind::Timed { .. } if lacks_timers(broker) => {
            Some(format!("timed delivery needs RocketMQ 5, and {address} is older; use a delay level"))
        }
        Kind::Request if is_proxied(address) => {
            Some(format!("a proxy passes no replies on, and {address} is behind one"))
        }
        _ => None,
    }
}

fn lacks_timers(broker: &Broker) -> bool {
    broker.version.is_some_and(|version| version < FIRST_VERSION_WITH_TIMERS)
}
