//! The member's standing with each master and slave: it registers, reads their lists of members, and unregisters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::member_list::MemberList;
use super::reach::Reach;
use super::request::{Effect, Request};
use crate::address::{connection_of, is_proxied};
use crate::allocate;
use crate::cluster::{BrokerRoute, Route};
use crate::config::{Model, Start};
use crate::consumer::assignment::{Home, Node, Nodes, pop_refusal};
use crate::consumer::context::{Backoff, Context, Outbox};
use crate::consumer::topics::Topic;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::bodies::{ConsumerData, Heartbeat, MASTER_ID};
use crate::wire::codes::{VERSION_5, request};
use crate::wire::{Frame, group, offsets, send_back};

/// After a reconnection the broker may have restarted, and its list takes this long to fill.
const SETTLING: Duration = ms(3000);
/// How long the list of the lowest-named broker is awaited before another's is used.
const LIST_PATIENCE: Duration = ms(300);
/// Connections that are lost within this time of each other count as flapping.
const FLAP_WINDOW: Duration = ms(60_000);
const NUDGE_SPACING: Duration = ms(3000);
const UNREGISTER_PATIENCE: Duration = ms(1000);
/// A proxy sends no notices, so one session on it reads the list this often.
const PROXY_LIST_INTERVAL: Duration = ms(500);
/// Nor does a broker to a member that stays outside.
const OUTSIDE_LIST_INTERVAL: Duration = ms(500);

pub(super) struct Sessions {
    sessions: BTreeMap<Address, Session>,
    /// A broadcast member has no use for the lists.
    reads_lists: bool,
    /// The member reads the lists, and registers nowhere.
    is_outside: bool,
    /// It is not yet known whether the member may read beside the others.
    pub hides_homes: bool,
    noticed_at: Time,
    /// Brokers whose master left the routes. One that returns has restarted, and its list must fill.
    departed: BTreeSet<String>,
    /// Every node that some route names.
    routed: BTreeSet<Address>,
    /// The version of the routes that it was taken from, and whether the member was in its group then.
    routed_as_of: Option<(u64, bool)>,
    /// What [`Sessions::poll_nodes`] last gave.
    published: Nodes,
    pub outbox: Outbox<Request>,
    pub effects: Vec<Effect>,
}

/// What the member's queues and connections say about the nodes that it could do without.
pub(in crate::consumer) struct NodeUse<'a> {
    pub has_queues: bool,
    pub is_home_of_queue: &'a dyn Fn(&Address) -> bool,
    pub is_unreachable: &'a dyn Fn(&Address) -> bool,
}

#[derive(Default)]
struct Session {
    broker: Arc<str>,
    is_master: bool,
    created_at: Time,
    registered_at: Option<Time>,
    /// A heartbeat may have reached the broker over the present connection.
    may_be_registered: bool,
    /// Whether the broker has listed us since we registered.
    is_listed: bool,
    /// Whether the list has been read from outside.
    is_watched: bool,
    heartbeat_due: Time,
    /// A heartbeat or the request to unregister.
    in_flight: bool,
    backoff: Backoff,
    wants_nudge: bool,
    nudged_at: Time,
    list: MemberList,
    /// Only for a broker behind a proxy.
    reach: Option<Reach>,
    /// The topics that the node's ACL has refused heartbeats for, each with when it is next tried.
    refused_topics: BTreeMap<Arc<str>, Time>,
    is_5: bool,
    losses: u32,
    lost_at: Time,
    /// Since when the member has wanted to unregister.
    unneeded_since: Option<Time>,
    /// Why the member is not registered, or cannot read the list.
    error: Option<Error>,
}

impl Session {
    /// One forbidden topic has the whole heartbeat refused, which would keep the member from the others. Returns
    /// whether the `error` names such a topic, and another is left.
    fn leave_out_refused_topic(&mut self, error: &Error, cx: &mut Context<'_>) -> bool {
        let words = || error.message().split(|next: char| next.is_whitespace() || ",()".contains(next));
        let is_blamed = |topic: &&Topic| {
            words().any(|word| {
                ["topic:", "Topic:"].iter().any(|kind| word.strip_prefix(kind) == Some(&topic.name))
            })
        };
        let named = cx.topics.iter().filter(|topic| topic.is_subscribed && !topic.is_retry);
        let (blamed, others): (Vec<_>, Vec<_>) =
            named.filter(|topic| !self.refused_topics.contains_key(&topic.name)).partition(is_blamed);
        let Some(topic) =
            blamed.first().filter(|_| error.code() == ErrorCode::PermissionDenied && !others.is_empty())
        else {
            return false;
        };
        self.refused_topics.insert(topic.name.clone(), cx.now + cx.options.heartbeat_interval_ms);
        self.heartbeat_due = cx.now;
        let error = error.clone().during(format_args!("subscribing to {} on {}", topic.shown, self.broker));
        cx.events.recurring(&topic.name, error, cx.now);
        true
    }

    fn home(&self, address: &Address) -> Option<Home> {
        let since = self.registered_at.filter(|_| self.is_listed)?;
        let since = self.reach.as_ref().map_or(Some(since), |reach| Some(since.max(reach.since()?)))?;
        Some(Home { address: address.clone(), is_master: self.is_master, is_5: self.is_5, since })
    }

    fn report(&mut self, address: &str, error: Error, cx: &mut Context<'_>) {
        self.error = Some(error.clone());
        cx.events.recurring(address, error, cx.now);
    }

    fn register(&mut self, now: Time) {
        self.registered_at = Some(now);
        self.list.due = now;
        if self.losses > 0 {
            self.list.settled_at = now + SETTLING;
        }
    }

    /// Returns how long the member holds back its return, if its connection is flapping.
    fn lose(&mut self, now: Time) -> Option<Duration> {
        self.is_listed = false;
        self.is_watched = false;
        self.may_be_registered = false;
        self.registered_at.take()?;
        self.losses = if now < self.lost_at + FLAP_WINDOW { self.losses + 1 } else { 1 };
        self.lost_at = now;
        // Alone, it has nobody's queues to drag back and forth.
        let is_flapping = self.losses > 1 && self.list.members.len() > 1;
        let hold = is_flapping.then(|| back_off(self.losses - 1, ms(2000), ms(30_000)));
        self.backoff.until = now + hold.unwrap_or_default();
        self.heartbeat_due = now;
        hold
    }
}

impl Sessions {
    pub fn new(model: Model) -> Sessions {
        Sessions {
            sessions: BTreeMap::new(),
            reads_lists: matches!(model, Model::Clustering | Model::Pop),
            // Members that pull would deal queues to one that pops, so it looks before it joins.
            is_outside: model == Model::Pop,
            hides_homes: false,
            noticed_at: Time::ZERO,
            departed: BTreeSet::new(),
            routed: BTreeSet::new(),
            routed_as_of: None,
            published: Nodes::default(),
            outbox: Outbox::default(),
            effects: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.sessions.values().filter_map(|session| session.error.as_ref())
    }

    pub fn is_outside(&self) -> bool {
        self.is_outside
    }

    /// Has the member unregister and only watch, or join again.
    pub fn set_outside(&mut self, is_outside: bool, now: Time) {
        if std::mem::replace(&mut self.is_outside, is_outside) != is_outside {
            for session in self.sessions.values_mut() {
                session.is_watched = std::mem::take(&mut session.is_listed);
                session.registered_at = None;
                session.heartbeat_due = now;
                session.list.due = now + OUTSIDE_LIST_INTERVAL;
            }
            self.effects.push(Effect::Standing);
        }
    }

    /// Whether, from outside, each node has listed the members or been waited for long enough.
    pub fn has_looked(&self, cx: &mut Context<'_>) -> bool {
        let mut unheard =
            self.sessions.values().filter(|session| !session.is_watched && session.list.failures == 0);
        unheard.all(|session| cx.is_due(session.created_at + LIST_PATIENCE))
    }

    /// Why none of the nodes that have listed the members can be popped from.
    pub fn pop_refusal(&self) -> Option<Error> {
        let heard = self.sessions.iter().filter(|(_, session)| session.is_listed || session.is_watched);
        let refusals: Option<Vec<_>> =
            heard.map(|(address, session)| pop_refusal(session.is_5, is_proxied(address))).collect();
        refusals?.pop()
    }

    pub fn noticed_at(&self) -> Time {
        self.noticed_at
    }

    /// The standing with every node, if that has changed since this was last asked.
    pub fn poll_nodes(&mut self) -> Option<Nodes> {
        let present =
            || self.sessions.iter().map(|(address, session)| (address, self.describe(address, session)));
        if present().eq(self.published.0.iter().map(|(address, node)| (address, node.clone()))) {
            return None;
        }
        self.published = Nodes(present().map(|(address, node)| (address.clone(), node)).collect());
        Some(self.published.clone())
    }

    fn describe(&self, address: &Address, session: &Session) -> Node {
        let list = &session.list;
        let is_list_stale = self.reads_lists && list.read.0 < self.noticed_at;
        let is_alone = list.members.len() == 1 && list.settled_at <= list.read.0 && !is_list_stale;
        Node {
            broker: session.broker.clone(),
            home: session.home(address).filter(|_| !self.hides_homes),
            pop_members: list.pop_members.clone(),
            is_list_stale,
            alone: is_alone.then_some(list.read),
        }
    }

    /// The broker's master, or its first slave if the route has none; while the member is registered there.
    pub fn home(&self, broker: &BrokerRoute) -> Option<Home> {
        let (id, address) = broker.nodes.first()?;
        Some(Home { is_master: *id == MASTER_ID, ..self.sessions.get(address)?.home(address)? })
    }

    /// Each node that lists us and answers, with its members. A list that could not be read again may name members
    /// that have left, but it is better than none.
    pub fn lists(&self) -> impl Iterator<Item = (&Address, &[String])> {
        let listed = self.sessions.iter().filter(|(_, session)| session.is_listed || session.is_watched);
        let has_fresh_list = listed.clone().any(|(_, session)| session.list.failures == 0);
        let sound = listed.filter(move |(_, session)| session.list.failures == 0 || !has_fresh_list);
        sound.map(|(address, session)| (address, &session.list.members[..]))
    }

    /// The list to divide a topic by. Members must agree, so it is that of the lowest-named broker that is
    /// in good order.
    pub fn members_for(&self, route: &Route, cx: &mut Context<'_>) -> Option<&[String]> {
        let mut doubtful = None;
        for session in route.brokers.iter().filter_map(|broker| self.sessions.get(&broker.nodes.first()?.1)) {
            let list = &session.list;
            if !session.is_listed {
                if session.backoff.failures == 0 && !cx.is_due(session.created_at + LIST_PATIENCE) {
                    return None;
                }
                continue;
            }
            let is_late = list.asked_at.is_some_and(|asked| cx.is_due(asked + LIST_PATIENCE));
            if !is_late && list.failures == 0 && cx.is_due(list.settled_at) {
                return Some(&list.members);
            }
            doubtful = doubtful.or(Some(&list.members[..]));
        }
        doubtful
    }

    pub fn advance(&mut self, usage: &NodeUse<'_>, cx: &mut Context<'_>) {
        self.follow_routes(cx);
        // Peers take a leaving member's queues when it unregisters, so that comes after the last unlock.
        let needs_any = cx.member.is_in_group() || usage.has_queues;
        let is_needed = |address: &Address| {
            needs_any && (self.routed.contains(address) || (usage.is_home_of_queue)(address))
        };
        let (needed, unneeded): (Vec<_>, Vec<_>) = self.sessions.keys().cloned().partition(is_needed);
        for sharers in needed.chunk_by(|a, b| connection_of(a) == connection_of(b)) {
            for address in sharers {
                match self.is_outside {
                    true => self.watch(address, cx),
                    false => self.keep_registered(address, *address == sharers[0], cx),
                }
            }
        }
        for address in unneeded {
            // A proxy knows the member once for all its brokers.
            if needed.iter().any(|other| connection_of(other) == connection_of(&address)) {
                self.sessions.remove(&address);
            } else {
                self.unregister(&address, (usage.is_unreachable)(&address), cx);
            }
        }
    }

    fn follow_routes(&mut self, cx: &Context<'_>) {
        let as_of = (cx.topics.routes_version(), cx.member.is_in_group());
        if self.routed_as_of.replace(as_of) == Some(as_of) {
            return;
        }
        self.routed.clear();
        for broker in cx.topics.iter().flat_map(|topic| topic.brokers()) {
            for (id, address) in &broker.nodes {
                self.routed.insert(address.clone());
                // Slaves get a session too, so that they know us when their master dies.
                if cx.member.is_in_group() {
                    self.open(address, &broker.name, *id == MASTER_ID, cx.now);
                }
            }
        }
    }

    fn open(&mut self, address: &Address, broker: &str, is_master: bool, now: Time) {
        let new = || {
            let losses = u32::from(is_master && self.departed.remove(broker));
            let reach = is_proxied(address).then(Reach::default);
            Session { broker: broker.into(), created_at: now, losses, reach, ..Session::default() }
        };
        self.sessions.entry(address.clone()).or_insert_with(new).is_master = is_master;
    }

    /// Of the sessions that share the connection to a proxy, the first does what is needed only once.
    fn keep_registered(&mut self, address: &Address, is_first: bool, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        session.unneeded_since = None;
        let leads_proxy = is_first && session.reach.is_some();
        if session.reach.as_mut().is_some_and(|reach| reach.begin_asking(cx)) {
            // A heartbeat stops at the proxy. This makes the group and its retry topic, which holds the marks.
            let frame = match self.reads_lists {
                true => send_back::creating_request(cx.member.group()),
                false => harmless_request(&session.broker),
            };
            self.outbox.send(address, frame, Request::Reach);
        }
        let (list, is_registered) = (&mut session.list, session.registered_at.is_some());
        if is_registered && self.reads_lists && list.asked_at.is_none() && cx.is_due(list.due) {
            list.asked_at = Some(cx.now);
            let longest = if leads_proxy { PROXY_LIST_INTERVAL } else { Duration::MAX };
            list.due = cx.now + cx.options.rebalance_interval_ms.min(longest);
            cx.wake_at(list.due);
            self.outbox.send(address, group::list_members(cx.member.group()), Request::Members);
        }
        let may_register = cx.member.is_in_group() || is_registered;
        if may_register && !session.in_flight && cx.is_due(session.heartbeat_due.max(session.backoff.until)) {
            session.in_flight = true;
            if cx.options.model == Model::Reader {
                session.heartbeat_due = cx.now + cx.options.heartbeat_interval_ms;
                return self.outbox.send(address, harmless_request(&session.broker), Request::Heartbeat);
            }
            session.may_be_registered = true;
            // A broker sends notices when the set of topics changes. Pulls carry their own subscription, so
            // the retry topic can be left out for a moment.
            let nudges = std::mem::take(&mut session.wants_nudge);
            session.heartbeat_due = if nudges { cx.now } else { cx.now + cx.options.heartbeat_interval_ms };
            session.refused_topics.retain(|_, until| cx.now < *until);
            let is_named = |topic: &Topic| !session.refused_topics.contains_key(&topic.name);
            if leads_proxy && self.reads_lists {
                let own_group = group::of_member_alone(cx.member.client_id());
                let frame = heartbeat(&own_group, |topic| !topic.is_retry && is_named(topic), cx);
                self.outbox.send(address, frame, Request::Publish);
            }
            let frame =
                heartbeat(cx.member.group(), |topic| !(topic.is_retry && nudges) && is_named(topic), cx);
            self.outbox.send(address, frame, Request::Heartbeat);
        }
    }

    /// Reads the list of members without being one.
    fn watch(&mut self, address: &Address, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        session.unneeded_since = None;
        if session.may_be_registered && !session.in_flight {
            session.in_flight = true;
            session.may_be_registered = false;
            self.outbox.send(
                address,
                group::unregister(cx.member.group(), cx.member.client_id()),
                Request::Unregister,
            );
        }
        if session.list.asked_at.is_none() && cx.is_due(session.list.due) {
            // Two members that found each other and both left must not return in step.
            let spread = ms(allocate::hash(cx.member.client_id()) % 200);
            session.list.asked_at = Some(cx.now);
            session.list.due = cx.now + OUTSIDE_LIST_INTERVAL + spread;
            self.outbox.send(address, group::list_members(cx.member.group()), Request::Members);
        }
    }

    fn unregister(&mut self, address: &Address, is_unreachable: bool, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        // A heartbeat that the broker ran after this would revive the member. But closing the connection
        // ends it too, so a broker that does not answer is not waited for.
        let is_late = cx.is_due(*session.unneeded_since.get_or_insert(cx.now) + UNREGISTER_PATIENCE);
        if is_unreachable || is_late || !(session.in_flight || session.may_be_registered) {
            if session.is_master && cx.member.is_in_group() {
                self.departed.insert(session.broker.to_string());
            }
            self.sessions.remove(address);
            self.effects.push(Effect::Disconnect(address.clone()));
        } else if !session.in_flight {
            session.in_flight = true;
            session.may_be_registered = false;
            session.registered_at = None;
            session.is_listed = false;
            session.heartbeat_due = cx.now;
            let frame = group::unregister(cx.member.group(), cx.member.client_id());
            self.outbox.send(address, frame, Request::Unregister);
        }
    }

    pub fn heartbeat_soon(&mut self) {
        self.sessions.values_mut().for_each(|session| session.heartbeat_due = Time::ZERO);
    }

    /// Takes up the live options.
    pub fn configure(&mut self, cx: &Context<'_>) {
        for session in self.sessions.values_mut() {
            session.heartbeat_due = session.heartbeat_due.min(cx.now + cx.options.heartbeat_interval_ms);
            session.list.due = session.list.due.min(cx.now + cx.options.rebalance_interval_ms);
        }
    }

    /// The group may have changed. Any broker's notice counts for all, since the others' may be lost.
    pub fn doubt_lists(&mut self, now: Time) {
        self.noticed_at = now;
        self.sessions.values_mut().for_each(|session| session.list.due = now);
    }

    pub fn read_list_by(&mut self, address: &str, time: Time) {
        if let Some(session) = self.sessions.get_mut(address) {
            session.list.due = session.list.due.min(time);
        }
    }

    /// Makes the broker send every member a notice, on which ours read the list and the routes again.
    /// Other clients would gain nothing, and could have a pull refused.
    pub fn nudge(&mut self, address: &str, now: Time) {
        let is_worth_it = |session: &Session| {
            session.list.members.iter().all(|member| allocate::is_ours(member))
                && now >= session.nudged_at + NUDGE_SPACING
        };
        if self.sessions.get(address).is_some_and(is_worth_it) {
            self.force_nudge(address, now);
        }
    }

    /// The same, for news without which peers would pass over messages.
    pub fn force_nudge(&mut self, address: &str, now: Time) {
        if let Some(session) = self.sessions.get_mut(address)
            && session.reach.is_none()
            && session.list.members.len() > 1
        {
            session.wants_nudge = true;
            session.nudged_at = now;
            session.heartbeat_due = now;
        }
    }

    /// The same through the first of a route's brokers that lists us.
    pub fn nudge_on(&mut self, route: &Route, now: Time) {
        let mut addresses =
            route.brokers.iter().filter_map(|broker| broker.nodes.first()).map(|node| &node.1);
        if let Some(address) =
            addresses.find(|at| self.sessions.get(*at).is_some_and(|session| session.is_listed))
        {
            self.nudge(address, now);
        }
    }

    pub fn handle_heartbeat_reply(&mut self, address: &Address, result: Result<Frame>, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        session.in_flight = false;
        // A reader wants to know only that the node answers.
        let is_reader = cx.options.model == Model::Reader;
        match result.and_then(|reply| if is_reader { Ok(reply) } else { reply.success(address) }) {
            _ if self.is_outside => {}
            Ok(_) if session.registered_at.is_some() => {
                session.backoff.failures = 0;
                session.error.take_if(|_| session.list.failures == 0);
            }
            Ok(reply) => {
                session.is_5 = reply.header.version >= VERSION_5;
                session.register(cx.now);
                session.is_listed = !self.reads_lists;
                session.error.take_if(|_| session.is_listed);
            }
            Err(error) if session.leave_out_refused_topic(&error, cx) => {}
            Err(error) => {
                let held_back_until = session.backoff.until;
                session.backoff.fail(cx.now);
                session.backoff.until = session.backoff.until.max(held_back_until);
                session.heartbeat_due = cx.now;
                session.report(address, error.during(joining(&session.broker, cx)), cx);
                // Other failures are left to the route's own timer, which is short while a node is missing.
                if session.backoff.failures % 4 == 1 {
                    self.effects.push(Effect::RoutesInDoubt);
                }
            }
        }
    }

    pub fn handle_members_reply(&mut self, address: &Address, result: Result<Frame>, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        let is_awaited = |asked_at: &Time| {
            self.is_outside || session.registered_at.is_some_and(|since| since <= *asked_at)
        };
        let Some(asked_at) = session.list.asked_at.take().filter(is_awaited) else { return };
        if let Some(reply) = result.as_ref().ok().filter(|_| self.is_outside) {
            session.is_5 = reply.header.version >= VERSION_5;
        }
        let members = match result.and_then(|reply| group::members(reply, address)) {
            Ok(members) if self.is_outside => {
                session.list.update(members, asked_at, cx.now);
                session.is_watched = true;
                session.error = None;
                return;
            }
            Ok(members) if members.iter().any(|member| member == cx.member.client_id()) => members,
            Ok(_) => return self.handle_absence(address, cx),
            Err(error) => {
                session.list.failures += 1;
                session.list.due = cx.now + back_off(session.list.failures, ms(100), ms(2000));
                let what = format!("reading the members of {} on {}", cx.options.group, session.broker);
                return session.report(address, error.during(what), cx);
            }
        };
        session.backoff.failures = 0;
        session.error.take_if(|_| session.reach.as_ref().is_none_or(|reach| reach.since().is_some()));
        let old = session.list.members.clone();
        let vanished = session.list.update(members, asked_at, cx.now);
        for member in session.list.whose_locks_to_free(vanished, cx).into_iter().filter(|_| session.is_master)
        {
            self.effects.push(Effect::Vanished {
                member,
                broker: session.broker.to_string(),
                address: address.clone(),
            });
        }
        if !std::mem::replace(&mut session.is_listed, true) {
            cx.events
                .log(&format!("joined the group {} on {} ({address})", cx.options.group, session.broker));
            self.effects.push(Effect::Joined(session.broker.to_string()));
        } else if session.reach.is_some() && session.list.members != old {
            // It stands in for the notice that the proxy does not send.
            let members = session.list.members.clone();
            let behind = self.sessions.values_mut().filter(|other| other.list.members != members);
            behind.for_each(|other| other.list.due = cx.now);
        }
    }

    pub fn handle_reach_reply(&mut self, address: &str, result: Result<Frame>, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        match session.reach.as_mut().map_or(Ok(()), |reach| reach.handle_answer(address, result, cx.now)) {
            Ok(()) => {
                session.error.take_if(|_| session.is_listed);
                self.effects.push(Effect::Joined(session.broker.to_string()));
            }
            Err(error) => session.report(address, error.during(joining(&session.broker, cx)), cx),
        }
    }

    pub fn handle_proxied_failure(&mut self, address: &str, error: &Error, now: Time) {
        let reach = self.sessions.get_mut(address).and_then(|session| session.reach.as_mut());
        if reach.is_some_and(|reach| reach.handle_failure(error, now)) {
            self.effects.push(Effect::RoutesInDoubt);
        }
    }

    /// The broker has forgotten us; or, on 5.x, it answered a heartbeat for a group that it will not create.
    fn handle_absence(&mut self, address: &Address, cx: &mut Context<'_>) {
        let Some(session) = self.sessions.get_mut(address) else { return };
        let was_listed = std::mem::take(&mut session.is_listed);
        session.registered_at = None;
        session.heartbeat_due = cx.now;
        session.backoff.fail(cx.now);
        if !was_listed && session.backoff.failures > 2 {
            let why = format!(
                "{} ({address}) does not register members of {}: create the group, or set autoCreateSubscriptionGroup",
                session.broker, cx.options.group
            );
            session.report(address, Error::new(ErrorCode::GroupNotFound, why), cx);
        }
    }

    pub fn handle_unregister_reply(&mut self, address: &str) {
        if let Some(session) = self.sessions.get_mut(address) {
            session.in_flight = false;
        }
    }

    pub fn handle_lost_connection(&mut self, connection: &str, cx: &mut Context<'_>) {
        for (address, session) in
            self.sessions.iter_mut().filter(|(node, _)| connection_of(node) == connection)
        {
            if session.registered_at.is_some() {
                self.effects.push(Effect::RoutesInDoubt);
            }
            if let Some(hold) = session.lose(cx.now) {
                let hold_ms = hold.as_millis();
                cx.events.log(&format!(
                    "the connection to {address} is flapping; rejoining there in {hold_ms} ms"
                ));
            }
        }
    }
}

fn joining(broker: &str, cx: &Context<'_>) -> String {
    match cx.options.model {
        Model::Reader => format!("reaching {broker}"),
        _ => format!("joining the group {} on {broker}", cx.options.group),
    }
}

/// Every broker has a topic of its own name.
fn harmless_request(broker: &str) -> Frame {
    offsets::queue_end(&Queue::new(broker, broker, 0))
}

fn heartbeat(group: &str, is_named: impl Fn(&Topic) -> bool, cx: &Context<'_>) -> Frame {
    let topics = cx.topics.iter().filter(|topic| topic.is_subscribed && is_named(topic));
    let consumer = ConsumerData {
        group_name: group.into(),
        consume_type: "CONSUME_PASSIVELY".into(),
        message_model: match cx.options.model {
            Model::Clustering | Model::Pop => "CLUSTERING",
            Model::Broadcast | Model::Reader => "BROADCASTING",
        }
        .into(),
        consume_from_where: match cx.options.from {
            Start::First => "CONSUME_FROM_FIRST_OFFSET",
            Start::Last => "CONSUME_FROM_LAST_OFFSET",
            Start::UnixMs(_) => "CONSUME_FROM_TIMESTAMP",
        }
        .into(),
        subscription_data_set: topics.map(|topic| topic.subscription.clone()).collect(),
        unit_mode: false,
    };
    let body = Heartbeat {
        client_id: cx.member.client_id().into(),
        consumer_data_set: vec![consumer],
        ..Heartbeat::default()
    };
    Frame::request(request::HEART_BEAT).json(&body)
}

#[cfg(test)]
#[test]
fn nobody_is_taken_for_gone_while_the_list_of_a_returning_master_fills() {
    let (mut sessions, address, start) =
        (Sessions::new(Model::Clustering), Address::from("master:1"), Time::ZERO + ms(1));
    sessions.departed.insert("broker-a".into());
    sessions.open(&address, "broker-a", true, start);
    let session = sessions.sessions.get_mut(&address).unwrap();
    session.register(start);
    let mut read = |members: &[&str], now| {
        session.list.update(members.iter().map(|id| id.to_string()).collect(), now, now)
    };
    assert!(read(&["me", "peer"], start).is_empty());
    assert!(read(&["me"], start + SETTLING / 2).is_empty());
    assert_eq!(read(&["me"], start + SETTLING), ["peer"]);
}

#[cfg(test)]
#[test]
fn a_member_is_not_alone_by_a_list_from_before_a_notice() {
    let (mut sessions, address, start) =
        (Sessions::new(Model::Clustering), Address::from("master:1"), Time::ZERO + ms(1));
    sessions.open(&address, "broker-a", true, start);
    sessions.sessions.get_mut(&address).unwrap().list.update(vec!["me".into()], start, start);
    let alone = |sessions: &Sessions| sessions.describe(&address, &sessions.sessions[&address]).alone;
    assert_eq!(alone(&sessions), Some((start, start)));
    sessions.noticed_at = start + ms(1);
    assert_eq!(alone(&sessions), None);
}
