//! Reads topics by POP: the broker hands each message to one member, and hides it from the others for a time.
//!
//! The group's own retry topic is [never popped](Context::pops). A member that pulls has this part too, for the messages that its group left in POP's retry topics.

mod acks;
mod held;
mod judge;
mod pace;
mod placement;
mod queue;
mod request;
mod sharing;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pace::Pace;
use queue::{Kind, Legacy, PopQueue};
pub(super) use request::Request;
use slab::Slab;

use super::assignment::{Assignment, Home, Nodes, PeerSubscriptions};
use super::context::{Context, Outbox, Outgoing};
use super::delivery::{QueueKey, Token};
use super::effect::Effect;
use super::limit::Limit;
use super::marks::Mark;
use super::memory::Memory;
use super::scope::not_assigned;
use super::source::{Candidate, Demand, Ending, MessageKey, NextTurn, POPPED, Source, Taken};
use super::status::QueueStatus;
use super::topics::{Topic, TopicId};
use crate::address::is_proxied;
use crate::config::Model;
use crate::error::{Error, Result};
use crate::machine::Address;
use crate::names::pop_retry_topics;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::Frame;
use crate::wire::pop::ALL_QUEUES;

pub(super) struct Pops {
    queues: Slab<PopQueue>,
    /// By the topic that their messages count against, and then by what is popped.
    indexes: BTreeMap<(TopicId, Queue), usize>,
    assignments: BTreeMap<TopicId, Assignment>,
    /// The queues may differ from what the assignments, the routes and the nodes call for.
    needs_review: bool,
    shared: Shared,
    /// Single queues, as brokers know them.
    paused_queues: BTreeSet<Queue>,
    legacies: BTreeMap<(TopicId, Queue), Legacy>,
}

/// All that one of the queues can touch beside itself.
struct Shared {
    nodes: Nodes,
    peers: PeerSubscriptions,
    pace: Pace,
    outbox: Outbox<Request>,
    effects: Vec<Effect>,
    random: fastrand::Rng,
    /// When the queues next need a look.
    due: Time,
    /// Some queue would pop if there were demand.
    awaits_demand: bool,
}

type BeginningOf<'a> = dyn Fn(TopicId, &str, &Home) -> Result<Option<Mark>> + 'a;
/// For one topic or for all, within a time, and with messages of a size.
type DemandOf<'a> = dyn Fn(Option<TopicId>, Duration, usize, &Context<'_>) -> Demand + 'a;

/// What the root finds out from the other parts.
pub(super) struct Surroundings<'a> {
    /// Where the group began on a topic's broker, once the node at this home has its mark; or what hinders that.
    pub beginning: &'a BeginningOf<'a>,
    pub demand: &'a DemandOf<'a>,
}

impl Pops {
    pub fn new(seed: u64) -> Pops {
        Pops {
            queues: Slab::new(),
            indexes: BTreeMap::new(),
            assignments: BTreeMap::new(),
            needs_review: false,
            shared: Shared {
                nodes: Nodes::default(),
                peers: PeerSubscriptions::default(),
                pace: Pace::default(),
                outbox: Outbox::default(),
                effects: Vec::new(),
                random: fastrand::Rng::with_seed(seed),
                due: Time::NEVER,
                awaits_demand: false,
            },
            paused_queues: BTreeSet::new(),
            legacies: BTreeMap::new(),
        }
    }

    /// Something has changed that any queue may depend on.
    pub fn review(&mut self) {
        self.needs_review = true;
        self.shared.due = Time::ZERO;
    }

    pub fn set_assignment(&mut self, topic: TopicId, assignment: &Assignment) {
        self.assignments.insert(topic, assignment.clone());
        self.review();
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.assignments.remove(&topic);
        self.legacies.retain(|(other, _), _| *other != topic);
    }

    pub fn set_nodes(&mut self, nodes: Nodes) {
        self.shared.nodes = nodes;
        self.review();
    }

    pub fn set_peers(&mut self, peers: PeerSubscriptions) {
        self.shared.peers = peers;
        self.review();
    }

    /// A pause outlasts the member's absence from its group.
    pub fn set_paused(&mut self, shown: &Queue, is_paused: bool, cx: &Context<'_>) -> Result<()> {
        let queue = cx.member.on_the_wire(shown);
        if is_paused || !self.paused_queues.remove(&queue) {
            let mut announced =
                cx.topics.named(&queue.topic).into_iter().flat_map(|topic| self.announced(topic.id));
            announced.find(|other| *other == shown).ok_or_else(|| not_assigned(shown))?;
        }
        self.paused_queues.extend(is_paused.then_some(queue));
        self.review();
        Ok(())
    }

    /// The application may be able to take more than before.
    #[inline]
    pub fn note_demand(&mut self) {
        if self.shared.awaits_demand {
            self.shared.due = Time::ZERO;
        }
    }

    /// What a topic should be popped as on each broker, with the ids of the queues that may be read there.
    fn wanted_of(&self, topic: &Topic, cx: &Context<'_>) -> BTreeMap<Queue, (Kind, Vec<i32>)> {
        let mut wanted = BTreeMap::new();
        if !(topic.is_subscribed && cx.member.is_in_group()) {
            return wanted;
        }
        for queue in self.assignments.get(&topic.id).iter().flat_map(|assignment| assignment.queues.iter()) {
            let whole = Queue::new(&*topic.name, &queue.broker, ALL_QUEUES);
            let (_, ids) = wanted.entry(whole).or_insert((Kind::Topic, Vec::new()));
            ids.extend((!self.paused_queues.contains(queue)).then_some(queue.id));
        }
        // Only an unordered POP of a topic reads its retry topics too.
        let may_have_leftovers = match cx.options.model {
            Model::Clustering => true,
            Model::Pop => cx.is_ordered(),
            Model::Broadcast | Model::Reader => false,
        };
        for broker in topic.brokers().filter(|_| may_have_leftovers && !topic.is_retry && !topic.is_static())
        {
            let home = self.shared.nodes.home(broker);
            let has_pop = home.is_some_and(|home| home.is_5 && !is_proxied(&home.address));
            for name in pop_retry_topics(cx.member.group(), &topic.name) {
                let whole = Queue::new(name, &broker.name, ALL_QUEUES);
                if has_pop || self.indexes.contains_key(&(topic.id, whole.clone())) {
                    wanted.insert(whole, (Kind::Leftovers, Vec::new()));
                }
            }
        }
        wanted
    }

    fn follow_assignments(&mut self, cx: &mut Context<'_>) {
        for topic in cx.topics.iter() {
            let mut wanted = self.wanted_of(topic, cx);
            for index in self.all_of(topic.id).collect::<Vec<_>>() {
                let queue = &mut self.queues[index];
                match wanted.remove(queue.whole()) {
                    Some((_, ids)) => queue.select(ids, cx),
                    None => queue.start_leaving(cx.now + cx.options.drain_timeout_ms, false),
                }
            }
            for (whole, (kind, ids)) in wanted {
                let key = QueueKey { index: self.queues.vacant_key(), epoch: self.shared.random.u64(..) };
                let mut queue = PopQueue::new(key, topic.id, whole.clone(), kind, cx);
                if let Some(legacy) = self.legacies.remove(&(topic.id, whole.clone())) {
                    queue.inherit(legacy);
                }
                queue.select(ids, cx);
                self.queues.insert(queue);
                self.indexes.insert((topic.id, whole), key.index);
            }
        }
    }

    /// Has every queue leave. If it `extends`, a drain that is under way lasts until the deadline too.
    pub fn give_up_all(&mut self, deadline: Time, extends: bool) {
        self.queues.iter_mut().for_each(|(_, queue)| queue.start_leaving(deadline, extends));
        self.review();
    }

    /// Ends every drain where it stands.
    pub fn drop_all(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        for index in self.indexes.values().copied().collect::<Vec<_>>() {
            self.end_queue(index, memory, cx);
        }
    }

    fn end_queue(&mut self, index: usize, memory: &mut Memory, cx: &mut Context<'_>) {
        let mut queue = self.queues.remove(index);
        let name = (queue.topic(), queue.whole().clone());
        self.indexes.remove(&name);
        if self.assignments.contains_key(&name.0) {
            self.legacies.insert(name, queue.bequeath());
        }
        queue.end(&mut self.shared, memory, cx);
    }

    /// Does all that is due.
    #[inline]
    pub fn advance(&mut self, surroundings: &Surroundings<'_>, memory: &mut Memory, cx: &mut Context<'_>) {
        if self.shared.due <= cx.now {
            self.shared.due = cx.timed(|cx| self.serve_all(surroundings, memory, cx));
        }
    }

    fn serve_all(&mut self, surroundings: &Surroundings<'_>, memory: &mut Memory, cx: &mut Context<'_>) {
        if std::mem::take(&mut self.needs_review) {
            self.follow_assignments(cx);
        }
        for index in self.queues.iter().map(|(index, _)| index).collect::<Vec<_>>() {
            let queue = &mut self.queues[index];
            queue.serve(surroundings, &mut self.shared, memory, cx);
            if queue.has_left() {
                self.end_queue(index, memory, cx);
                // It may be wanted again by now.
                self.needs_review = true;
                cx.wake_at(cx.now);
            }
        }
        self.share_demand(surroundings, memory, cx);
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.shared.due
    }

    /// How many bytes of a reply's body are kept.
    pub fn admit(&mut self, request: &mut Request, body_len: usize, memory: &Memory) -> usize {
        match self.queues.get(request.key.index).filter(|queue| queue.key() == request.key) {
            Some(queue) => queue.admit(&mut request.purpose, body_len, memory),
            None => 0,
        }
    }

    pub fn handle_reply(
        &mut self,
        request: Request,
        address: &Address,
        result: Result<Frame>,
        cx: &mut Context<'_>,
    ) {
        if let Some(queue) = self.queues.get_mut(request.key.index).filter(|queue| queue.key() == request.key)
        {
            queue.handle_reply(request.purpose, (address, result), &mut self.shared, cx);
            self.shared.due = Time::ZERO;
        }
    }

    pub fn drain_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.shared.effects.drain(..)
    }

    pub fn drain_requests(&mut self) -> impl Iterator<Item = Outgoing<Request>> {
        self.shared.outbox.drain()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn has_queue_of(&self, topic: TopicId) -> bool {
        self.all_of(topic).next().is_some()
    }

    pub fn has_queue_at(&self, address: &str) -> bool {
        self.queues.iter().any(|(_, queue)| queue.is_busy_at(address))
    }

    pub fn has_paused_queues(&self) -> bool {
        !self.paused_queues.is_empty()
    }

    /// Those of one topic that the application has been told are its own.
    pub fn announced(&self, topic: TopicId) -> impl Iterator<Item = &Queue> {
        self.all_of(topic).flat_map(|index| self.queues[index].announced())
    }

    fn all_of(&self, topic: TopicId) -> impl Iterator<Item = usize> {
        let start = (topic, Queue::new("", "", i32::MIN));
        self.indexes.range(start..).take_while(move |row| row.0.0 == topic).map(|(_, index)| *index)
    }

    /// The indexes that dispatch and the reports know a topic's queues by, less those that have nothing to show.
    pub fn indexes_of(&self, topic: TopicId) -> impl Iterator<Item = usize> {
        self.all_of(topic).filter(|index| self.queues[*index].is_worth_showing()).map(|index| index | POPPED)
    }

    pub fn status(&self, index: usize, cx: &Context<'_>) -> QueueStatus<'_> {
        self.queues[index & !POPPED].status(cx)
    }

    pub fn trouble(&self, index: usize) -> Option<&Error> {
        self.queues[index & !POPPED].trouble()
    }

    pub fn take_sample(&mut self, index: usize, limit: Option<Limit>, elapsed: Duration) {
        self.queues[index & !POPPED].take_sample(limit, elapsed);
    }

    /// Dispatch has taken or settled a message. More are asked for once those that wait run low.
    fn note_progress(&mut self, queue: usize) {
        if self.queues[queue & !POPPED].waiting() <= self.shared.pace.lookahead() / 2 {
            self.note_demand();
        }
    }
}

impl Source for Pops {
    fn candidate(&mut self, queue: usize, batch: u64, cx: &mut Context<'_>) -> Option<Candidate> {
        self.queues[queue & !POPPED].candidate(batch, cx)
    }

    fn take(&mut self, message: MessageKey, token: Token, batch: u64, cx: &Context<'_>) -> Taken {
        let taken = self.queues[message.queue & !POPPED].take(message.number, token, batch, cx.now);
        self.note_progress(message.queue);
        taken
    }

    fn next_turn(&self, queue: usize, _: &Context<'_>) -> NextTurn {
        if self.queues[queue & !POPPED].waiting() > 0 { NextTurn::Last } else { NextTurn::None }
    }

    fn settle(
        &mut self,
        message: MessageKey,
        token: Token,
        ending: Ending<'_>,
        _: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(queue) = self.queues.get_mut(message.queue & !POPPED) else { return false };
        let due = queue.settle(message.number, token, ending, cx);
        let has_more = queue.waiting() > 0;
        self.shared.due = self.shared.due.min(due);
        self.note_progress(message.queue);
        has_more
    }

    fn forget_token(&mut self, _: Token, _: &Context<'_>) {}

    fn report_slow(&mut self, message: MessageKey, cx: &mut Context<'_>) {
        let why = "has long been with the application; set consume_timeout_ms to retry such messages";
        self.queues[message.queue & !POPPED].report_held(message.number, why, cx);
    }

    fn report_throttling(&mut self, queue: usize, limit: Limit, cx: &mut Context<'_>) {
        self.queues[queue & !POPPED].report_throttling(limit, cx);
    }
}
