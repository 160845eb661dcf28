//! Chooses which queues the member reads. It never sees a message.

mod group;
mod member_list;
mod reach;
mod request;
mod sessions;

use std::sync::Arc;

use group::Group;
pub(super) use request::{Effect, Request};
pub(super) use sessions::NodeUse;
use sessions::Sessions;

use super::assignment::{Assignment, Nodes, PeerSubscriptions};
use super::context::{Context, Outgoing};
use super::topics::{PerTopic, Topic, TopicId};
use crate::cluster::{BrokerRoute, Route};
use crate::config::Model;
use crate::error::{Error, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::Frame;

pub(super) struct Assigner {
    sessions: Sessions,
    mode: Mode,
    assignments: PerTopic<Assignment>,
}

enum Mode {
    /// The group's members divide the queues.
    Group(Box<Group>),
    /// Every member reads every queue, or a reader chooses among them. It keeps the route that each topic's assignment was made from.
    Broadcast(PerTopic<Option<Arc<Route>>>),
}

/// How a topic is divided.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub queues: usize,
    pub members: usize,
    pub own_queues: usize,
}

impl Assigner {
    pub fn new(model: Model) -> Assigner {
        let mode = match model {
            Model::Clustering | Model::Pop => Mode::Group(Box::default()),
            Model::Broadcast | Model::Reader => Mode::Broadcast(PerTopic::default()),
        };
        Assigner { sessions: Sessions::new(model), mode, assignments: PerTopic::default() }
    }

    /// Whether failed messages go through the group's retry topic, which the member must then read too.
    pub fn reads_retry_topic(&self) -> bool {
        matches!(self.mode, Mode::Group(_))
    }

    pub fn add_topic(&mut self, topic: TopicId) {
        self.assignments.insert(topic, Assignment::default());
        match &mut self.mode {
            Mode::Group(group) => group.add_topic(topic),
            Mode::Broadcast(routes) => routes.insert(topic, None),
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId, cx: &mut Context<'_>) {
        self.assignments.remove(topic);
        match &mut self.mode {
            Mode::Group(group) => group.remove_topic(topic, cx),
            Mode::Broadcast(routes) => routes.remove(topic),
        }
    }

    pub fn assignment(&self, topic: TopicId) -> &Assignment {
        &self.assignments[topic]
    }

    pub fn division(&self, topic: TopicId) -> Division {
        let own_queues = self.assignments[topic].queues.len();
        match &self.mode {
            Mode::Group(group) => {
                let (queues, members) = group.size_of_plan(topic);
                Division { queues, members, own_queues }
            }
            Mode::Broadcast(_) => Division { queues: own_queues, members: 0, own_queues },
        }
    }

    /// The member's standing with every node, if that has changed since this was last asked.
    pub fn poll_nodes(&mut self) -> Option<Nodes> {
        self.sessions.poll_nodes()
    }

    /// Whether the member is registered on the node that holds the broker's locks and offsets.
    pub fn has_home_on(&self, broker: &BrokerRoute) -> bool {
        self.sessions.home(broker).is_some()
    }

    pub fn peer_subscriptions(&self) -> PeerSubscriptions {
        match &self.mode {
            Mode::Group(group) => group.peer_subscriptions(),
            Mode::Broadcast(_) => PeerSubscriptions::default(),
        }
    }

    /// What keeps the member out of its group on some node.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        let of_group = match &self.mode {
            Mode::Group(group) => group.error(),
            Mode::Broadcast(_) => None,
        };
        of_group.into_iter().chain(self.sessions.errors())
    }

    pub fn is_unregistered(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn advance(&mut self, usage: &NodeUse<'_>, cx: &mut Context<'_>) {
        self.sessions.advance(usage, cx);
        if let Mode::Group(group) = &mut self.mode {
            group.ask_peers(&mut self.sessions, cx);
        }
        for topic in cx.topics.iter() {
            let (is_read, old) = (
                topic.is_subscribed && cx.member.is_in_group() && !self.sessions.is_outside(),
                &self.assignments[topic.id],
            );
            let new = match &mut self.mode {
                Mode::Group(group) if is_read => group.plan(topic, old, &mut self.sessions, cx),
                Mode::Group(group) => {
                    group.drop_plan(topic.id, cx);
                    Some(Assignment::default())
                }
                Mode::Broadcast(routes) => {
                    let route = topic.route.clone().filter(|_| is_read);
                    let is_new = routes[topic.id] != route;
                    routes[topic.id] = route;
                    is_new.then(|| if is_read { every_queue(topic) } else { Assignment::default() })
                }
            };
            if let Some(new) = new {
                self.assign(topic.id, new);
            }
        }
    }

    fn assign(&mut self, topic: TopicId, new: Assignment) {
        if self.assignments[topic] != new {
            self.assignments[topic] = new;
            self.sessions.effects.push(Effect::Assigned(topic));
        }
    }

    /// Takes the application's answer to an allocate event. One that comes too late changes nothing.
    pub fn answer(&mut self, token: u64, share: &[usize]) {
        if let Mode::Group(group) = &mut self.mode
            && let Some((topic, queues)) = group.answer(token, share)
        {
            self.assign(
                topic,
                Assignment { queues: queues.into(), takes_turns: self.assignments[topic].takes_turns },
            );
        }
    }

    pub fn handle_reply(
        &mut self,
        request: Request,
        address: &Address,
        result: Result<Frame>,
        cx: &mut Context<'_>,
    ) {
        let sessions = &mut self.sessions;
        match (request, &mut self.mode) {
            (Request::Heartbeat, _) => sessions.handle_heartbeat_reply(address, result, cx),
            (Request::Reach, _) => sessions.handle_reach_reply(address, result, cx),
            (Request::Publish, _) => {}
            (Request::Unregister, _) => sessions.handle_unregister_reply(address),
            (Request::Members, Mode::Group(group)) => {
                sessions.handle_members_reply(address, result, cx);
                // At once, since the reply to a filtered pull may come next.
                group.follow_member_lists(sessions, cx);
            }
            (Request::Peer(member), Mode::Group(group)) => {
                group.handle_peer_reply(&member, address, result, sessions, cx)
            }
            (Request::ReadNote(member), Mode::Group(group)) => {
                group.handle_note(&member, (address, result), sessions, cx)
            }
            (Request::WriteNote, Mode::Group(group)) => {
                group.handle_note_written((address, result), sessions, cx.now)
            }
            (Request::Mode(topic), Mode::Group(group)) => group.handle_mode_reply(topic, address, result, cx),
            (Request::Traffic { topic, job, index }, Mode::Group(group)) => {
                if let Some(topic) = cx.topics.named(&topic) {
                    group.handle_traffic_reply(topic, (job, index), (address, result), sessions, cx);
                }
            }
            (_, Mode::Broadcast(_)) => {}
        }
    }

    /// Whether peers hear from the member itself when its subscriptions change.
    pub fn asks_peers(&self) -> bool {
        matches!(&self.mode, Mode::Group(group) if group.asks_peers())
    }

    /// A broker says that the group has changed.
    pub fn handle_notice(&mut self, now: Time) {
        self.sessions.doubt_lists(now);
        if let Mode::Group(group) = &mut self.mode {
            group.handle_notice(now);
        }
    }

    /// A peer has asked what we subscribe to, and given a digest of what it does.
    pub fn handle_peer_hint(&mut self, member: &str, digest: u64, cx: &mut Context<'_>) {
        if let Mode::Group(group) = &mut self.mode {
            group.handle_peer_hint(member, digest, &mut self.sessions, cx);
        }
    }

    pub fn handle_lost_connection(&mut self, address: &str, cx: &mut Context<'_>) {
        self.sessions.handle_lost_connection(address, cx);
    }

    /// Another part's request to a broker behind a proxy has failed.
    pub fn handle_proxied_failure(&mut self, address: &str, error: &Error, now: Time) {
        self.sessions.handle_proxied_failure(address, error, now);
    }

    /// Name servers push nothing, so the first member to see a route change tells the others.
    pub fn handle_changed_route(&mut self, topic: &Topic, now: Time) {
        if let Some(route) = topic.route.as_ref().filter(|_| now > self.sessions.noticed_at() + ms(1000)) {
            self.sessions.nudge_on(route, now);
        }
    }

    /// In a group, this leaves [`Effect::PeersChanged`], since peers are compared with the new subscriptions.
    pub fn handle_changed_subscriptions(&mut self, cx: &mut Context<'_>) {
        self.sessions.heartbeat_soon();
        if let Mode::Group(group) = &mut self.mode {
            group.tell_peers(&mut self.sessions, cx);
        }
    }

    pub fn configure(&mut self, cx: &Context<'_>) {
        self.sessions.configure(cx);
    }

    /// Has the broker at `address` send every member a notice.
    pub fn nudge(&mut self, address: &str, now: Time) {
        self.sessions.nudge(address, now);
    }

    pub fn read_members_again(&mut self, address: &str, now: Time) {
        self.sessions.read_list_by(address, now);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.sessions.effects)
    }

    pub fn drain_requests(&mut self) -> impl Iterator<Item = Outgoing<Request>> {
        self.sessions.outbox.drain()
    }
}

fn every_queue(topic: &Topic) -> Assignment {
    let ids = topic.brokers().flat_map(|broker| broker.read_ids().map(|id| (broker.name.as_str(), id)));
    let queues = ids.map(|(broker, id)| Queue::new(&*topic.name, broker, id)).collect();
    Assignment { queues: Arc::new(queues), takes_turns: false }
}
