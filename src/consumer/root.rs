//! Holds the parts, takes each call and reply to the one that it is for, and passes their effects on.

use std::sync::Arc;
use std::time::Duration;

use super::assign::{self, Assigner, NodeUse};
use super::context::{Application, Common, Outgoing};
use super::delivery::{Delivery, Outcome, Token};
use super::dispatch::{Dispatcher, QueueShare};
use super::effect::Effect;
use super::member::{Identity, Return, State};
use super::memory::Memory;
use super::pop::{self, Pops, Surroundings};
use super::presence::{Drain, Presence, Verdict};
use super::pull::{self, OffsetTable, Position, Pulls, Save, Stretch};
use super::report::{Report, Stats};
use super::sampler::Sampler;
use super::scope::Scope;
use super::source::Ending;
use super::sources::Sources;
use super::topics::{RouteNews, TopicId};
use crate::address::is_proxied;
use crate::cluster::{Cluster, ClusterEvent};
use crate::config::{Config, Model};
use crate::error::{Error, ErrorCode, Result};
use crate::events::{Event, Events};
use crate::flow::budget::Budget;
use crate::health::Health;
use crate::machine::{Address, Input, Machine, Output};
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::bodies::offset_table;
use crate::wire::codes::{request, response};
use crate::wire::filter::Filter;
use crate::wire::reports::{Skipping, asking};
use crate::wire::{Frame, Header};

/// A pass that comes this much later than it was asked for shows that the process has stood still.
const FROZEN_AFTER: Duration = ms(1000);

/// Whose request it was.
enum Tag {
    Assign(assign::Request),
    Pull(pull::Request),
    Pop(pop::Request),
}

pub(crate) struct Core {
    common: Common,
    cluster: Cluster<Tag>,
    assigner: Assigner,
    sources: Sources,
    dispatcher: Dispatcher,
    memory: Memory,
    presence: Presence,
    sampler: Sampler,
    /// Empty between calls, and kept for its allocation.
    effects: Vec<Effect>,
    /// When the group and the assignment next need work.
    group_due: Time,
    /// By when the host will call `advance`.
    deadline: Time,
    /// The same as the last pass left it. A call may set `deadline` into the past.
    expected_pass: Time,
    started_at: Time,
    /// How many waiting polls `pops` has allowed for. One that was woken in vain and waits again is no new demand.
    known_polls: u32,
}

impl Core {
    /// `config` must name a group and a name server. `offsets` are a broadcast member's.
    pub fn new(
        config: Config,
        mut identity: Identity,
        budget: Arc<Budget>,
        offsets: Option<OffsetTable>,
        now: Time,
    ) -> Core {
        let (options, random) = (&config.options, &mut identity.random);
        Core {
            cluster: Cluster::new(options, random.u64(..)),
            assigner: Assigner::new(options.model),
            sources: Sources {
                pulls: Pulls::new(options, offsets, random.u64(..)),
                pops: Pops::new(random.clone().u64(..)),
            },
            dispatcher: Dispatcher::new(options, random.u64(..)),
            memory: Memory::new(budget),
            presence: Presence::new(now),
            sampler: Sampler::new(now),
            common: Common::new(config, identity),
            effects: Vec::new(),
            group_due: now,
            deadline: now,
            expected_pass: Time::NEVER,
            started_at: now,
            known_polls: 0,
        }
    }

    fn handle_event(&mut self, event: ClusterEvent<Tag>, now: Time) {
        let cx = &mut self.common.context(now);
        match event {
            ClusterEvent::Reply { tag: Tag::Pull(request), address, result } => {
                // A pull that timed out may only have had its reply dropped by the proxy.
                let is_break = |error: &&Error| !(request.is_pull() && error.code() == ErrorCode::TimedOut);
                let failure =
                    result.as_ref().err().filter(is_break).filter(|_| is_proxied(&address)).cloned();
                self.sources.pulls.handle_reply(request, &address, result, &mut self.memory, cx);
                let Some(failure) = failure else { return };
                self.assigner.handle_proxied_failure(&address, &failure, now);
            }
            ClusterEvent::Reply { tag: Tag::Pop(request), address, result } => {
                return self.sources.pops.handle_reply(request, &address, result, cx);
            }
            ClusterEvent::Route { topic, changed } => return self.handle_route(&topic, changed, now),
            ClusterEvent::Reply { tag: Tag::Assign(request), address, result } => {
                self.assigner.handle_reply(request, &address, result, cx);
            }
            ClusterEvent::Lost { address } => self.assigner.handle_lost_connection(&address, cx),
            ClusterEvent::Request { address, frame } => self.handle_request(address, frame, now),
        }
        // At once, since the next event may be a reply that the news makes void.
        self.follow_assigner(now);
        self.group_due = Time::ZERO;
    }

    fn handle_route(&mut self, name: &str, changed: Result<bool>, now: Time) {
        let Some(id) = self.common.topics.named(name).map(|topic| topic.id) else { return };
        let changed = changed.map(|is_changed| self.cluster.routes.get(name).filter(|_| is_changed).cloned());
        match self.common.topics.note_look_up(id, changed, &mut self.common.events, now) {
            RouteNews::None => return,
            RouteNews::Missing => return self.sources.pulls.handle_missing_topic(id, &mut self.memory),
            RouteNews::Changed => self.assigner.handle_changed_route(&self.common.topics[id], now),
            RouteNews::First => {}
        }
        self.sources.pulls.handle_changed_route(id);
        self.sources.pops.review();
        self.group_due = Time::ZERO;
    }

    /// Handles what a broker asks of the member.
    fn handle_request(&mut self, address: Address, frame: Frame, now: Time) {
        let (fields, reply) = (&frame.header.fields, Frame::response(response::SUCCESS, frame.header.opaque));
        let (started_at, cx) = (self.started_at, &mut self.common.context(now));
        let reply = match frame.header.code {
            request::NOTIFY_CONSUMER_IDS_CHANGED => {
                self.assigner.handle_notice(now);
                return self.cluster.routes.recheck_all(now);
            }
            request::RESET_CONSUMER_CLIENT_OFFSET => {
                return match offset_table(&frame.body) {
                    Ok(table) => self.sources.pulls.obey_offset_table(table, &mut self.memory, cx),
                    Err(error) => cx.events.error(error.during("reading a request to reset offsets"), None),
                };
            }
            request::CONSUME_MESSAGE_DIRECTLY => return self.dispatcher.accept_direct(address, frame, &self.memory, cx),
            request::GET_CONSUMER_STATUS_FROM_CLIENT => {
                reply.body(self.report(now, |report| report.offset_table(fields.get("topic").unwrap_or_default())))
            }
            request::GET_CONSUMER_RUNNING_INFO if fields.get(asking::SKIP_OFFSET).is_some() => {
                let skipping = self.skip(&frame.header, now);
                reply.json(&skipping.unwrap_or_else(|error| Skipping::Refused(error.to_string())))
            }
            request::GET_CONSUMER_RUNNING_INFO => match (fields.get(asking::PEER), fields.get(asking::RESET)) {
                (Some(peer), _) => {
                    self.assigner.handle_peer_hint(peer, fields.parse(asking::DIGEST).unwrap_or(0), cx);
                    reply.json(&self.report(now, |report| report.subscriptions()))
                }
                (None, Some(topic)) => {
                    reply.json(&serde_json::json!({"ullagePlaces": self.sources.pulls.look_for_reset(topic, &mut self.memory, cx)}))
                }
                (None, None) => reply.body(self.report(now, |report| report.running_info(started_at))),
            },
            _ => return self.cluster.decline(&address, &frame.header),
        };
        self.cluster.respond(&address, reply);
    }

    fn skip(&mut self, Header { fields, .. }: &Header, now: Time) -> Result<Skipping> {
        let cx = &mut self.common.context(now);
        if cx.options.model != Model::Clustering {
            return Err(Error::new(
                ErrorCode::Unsupported,
                "only a member of a group that divides its queues can skip",
            ));
        }
        let (topic, broker): (String, String) =
            (fields.parse(asking::SKIP_TOPIC)?, fields.parse(asking::SKIP_BROKER)?);
        let queue = Queue::new(topic, broker, fields.parse(asking::SKIP_QUEUE)?);
        Ok(self.sources.pulls.skip(&queue, fields.parse(asking::SKIP_OFFSET)?, &mut self.memory, cx))
    }

    fn report<T>(&mut self, now: Time, read: impl FnOnce(&Report<'_>) -> T) -> T {
        let cx = &self.common.context(now);
        read(&Report {
            assigner: &self.assigner,
            sources: &self.sources,
            dispatcher: &self.dispatcher,
            memory: &self.memory,
            cx,
        })
    }

    /// Passes on what the assigner has decided or learnt.
    fn follow_assigner(&mut self, now: Time) {
        if let Some(nodes) = self.assigner.poll_nodes() {
            self.sources.pops.set_nodes(nodes.clone());
            self.sources.pulls.set_nodes(nodes);
        }
        for effect in self.assigner.take_effects() {
            let cx = &self.common.context(now);
            match effect {
                assign::Effect::Assigned(topic) if cx.pops(&cx.topics[topic]) => {
                    self.sources.pops.set_assignment(topic, self.assigner.assignment(topic))
                }
                assign::Effect::Assigned(topic) => {
                    self.sources.pulls.set_assignment(topic, self.assigner.assignment(topic), cx)
                }
                assign::Effect::PeersChanged => {
                    let peers = self.assigner.peer_subscriptions();
                    self.sources.pops.set_peers(peers.clone());
                    self.sources.pulls.set_peers(peers, &mut self.memory, cx)
                }
                assign::Effect::Standing => self.group_due = Time::ZERO,
                assign::Effect::Vanished { member, broker, address } => {
                    self.sources.pulls.unlock_for(&member, &broker, &address, cx)
                }
                assign::Effect::Disconnect(address) => {
                    // A request that went out later would open the connection again.
                    self.send_requests(now);
                    let cause = Error::new(ErrorCode::BrokerUnreachable, "the member has left this node");
                    self.cluster.disconnect(&address, cause.not_worth_reporting(), now);
                }
                assign::Effect::RoutesInDoubt => {
                    cx.topics.iter().for_each(|topic| self.cluster.routes.refresh(&topic.name))
                }
                assign::Effect::Joined(broker) => {
                    let retries = cx.topics.named(cx.member.retry_topic());
                    if let Some(retries) = retries.filter(|topic| topic.broker(&broker).is_none()) {
                        self.cluster.routes.refresh(&retries.name);
                    }
                }
            }
        }
    }

    /// Passes on what has happened to queues. It must run before dispatch next looks at one.
    fn follow_queues(&mut self, now: Time) {
        self.sources.pulls.swap_effects(&mut self.effects);
        self.effects.extend(self.sources.pops.drain_effects());
        let (cx, dispatcher) = (&mut self.common.context(now), &mut self.dispatcher);
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Ready { topic, queue } => dispatcher.offer(topic, queue),
                Effect::Recall { topic, queue } => {
                    dispatcher.recall(topic, queue, &mut self.sources, &mut self.memory, cx)
                }
                Effect::Void { topic, tokens } => {
                    dispatcher.void(topic, &tokens, &mut self.sources, &mut self.memory, cx)
                }
                Effect::RoomFound => dispatcher.look_again(),
                Effect::RefreshRoute(topic) => self.cluster.routes.refresh(&cx.topics[topic].name),
                Effect::OriginKnown => self.sources.pops.review(),
                Effect::Moved => self.group_due = Time::ZERO,
                Effect::Gone { topic, queue } => {
                    dispatcher.forget_queue(topic, queue);
                    self.group_due = Time::ZERO;
                }
                Effect::Nudge(address) => {
                    self.assigner.nudge(&address, now);
                    self.group_due = Time::ZERO;
                }
                Effect::ReadMembers(address) => {
                    self.assigner.read_members_again(&address, now);
                    self.group_due = Time::ZERO;
                }
            }
        }
    }

    fn send_requests(&mut self, now: Time) {
        let least = self.common.config.options.request_timeout_ms;
        let mut send = |Outgoing { address, frame, timeout, tag }| {
            self.cluster.request_within(&address, frame, least.max(timeout), tag, now);
        };
        self.assigner.drain_requests().for_each(|request| send(request.retag(Tag::Assign)));
        self.sources.pulls.drain_requests().for_each(|request| send(request.retag(Tag::Pull)));
        self.sources.pops.drain_requests().for_each(|request| send(request.retag(Tag::Pop)));
        self.dispatcher.drain_replies().for_each(|(address, reply)| self.cluster.respond(&address, reply));
    }

    fn advance_group(&mut self, now: Time) {
        let usage = NodeUse {
            has_queues: !self.sources.is_empty(),
            is_home_of_queue: &|address| self.sources.has_queue_at(address),
            is_unreachable: &|address| self.cluster.is_failing(address),
        };
        self.group_due = self.common.context(now).timed(|cx| self.assigner.advance(&usage, cx));
        self.follow_assigner(now);
        let due =
            self.common.context(now).timed(|cx| self.sources.pulls.follow_assignments(&mut self.memory, cx));
        self.group_due = self.group_due.min(due);
        self.follow_queues(now);
        self.forget_unsubscribed(now);
        self.advance_presence(now);
        self.configure_limits(now);
        self.sources.pops.review();
        self.common.meters.time_rebalance(self.sources.pulls.is_moving(), now);
    }

    fn advance_pops(&mut self, now: Time) {
        self.known_polls = self.common.application.waiting_polls;
        let Sources { pulls, pops } = &mut self.sources;
        let surroundings = Surroundings {
            beginning: &|topic, broker, home| pulls.beginning(topic, broker, home),
            demand: &|topic, horizon, message_bytes, cx| {
                self.dispatcher.demand(topic, horizon, message_bytes, cx)
            },
        };
        pops.advance(&surroundings, &mut self.memory, &mut self.common.context(now));
    }

    /// Takes up the limits, which depend on the options, the topics and the member's share of the queues.
    fn configure_limits(&mut self, now: Time) {
        let cx = &self.common.context(now);
        let share_of = |topic| QueueShare {
            own: self.sources.announced_count(topic),
            all: self.assigner.division(topic).queues,
        };
        self.dispatcher.configure(share_of, cx);
        self.memory.configure(cx);
    }

    fn advance_presence(&mut self, now: Time) {
        let activity = self.report(now, |report| report.activity());
        let Common { member, config, events, .. } = &mut self.common;
        match self.presence.advance(activity, member, &config.options, events, now) {
            Verdict::LookAgainAt(due) => self.group_due = self.group_due.min(due),
            Verdict::EndClose => {
                self.sources.pulls.drop_all(&mut self.memory, &mut self.common.context(now));
                self.sources.pops.drop_all(&mut self.memory, &mut self.common.context(now));
                self.follow_queues(now);
                self.common.member.finish_closing(self.common.meters.leftovers());
            }
        }
    }

    /// Counts the time that queues are held back. Returns when to do that next.
    fn sample_queues(&mut self, now: Time) -> Time {
        if !self.report(now, |report| report.is_worth_sampling()) {
            self.sampler.rest(now);
            return Time::NEVER;
        }
        if let Some(sample) = self.sampler.poll(self.sources.pulls.queue_count(), now) {
            for (queue, limit) in self.report(now, |report| report.busy_queues(sample)) {
                self.sources.take_sample(queue, limit, sample.elapsed, now);
            }
        }
        self.sampler.next_deadline()
    }

    /// Tells every part of a new topic, or changes the filter of one that they know.
    fn add_topic(&mut self, name: &str, is_retry: bool, filter: Filter, now: Time) -> TopicId {
        let topics = &mut self.common.topics;
        if let Some(id) = topics.named(name).map(|topic| topic.id) {
            if topics.renew(id, filter, now) {
                self.sources.pulls.handle_changed_filter(&topics[id], &mut self.memory);
            }
            return id;
        }
        let id = topics.add(name, self.common.member.namespace().strip(name), is_retry, filter, now);
        self.cluster.routes.watch(&topics[id].name);
        self.common.meters.add_topic(id, now);
        self.assigner.add_topic(id);
        self.sources.pulls.add_topic(&topics[id], now);
        self.dispatcher.add_topic(id);
        self.memory.add_topic(id);
        id
    }

    fn publish_subscription(&mut self, topic: TopicId, now: Time) {
        if self.common.topics.publish(topic, now) {
            let cx = &mut self.common.context(now);
            self.assigner.handle_changed_subscriptions(cx);
            self.sources.pulls.handle_changed_subscriptions(&mut self.memory, cx);
            self.follow_assigner(now);
            self.follow_queues(now);
            self.group_due = Time::ZERO;
        }
    }

    /// Has every part forget the topics that have drained.
    fn forget_unsubscribed(&mut self, now: Time) {
        let unsubscribed =
            self.common.topics.iter().filter(|topic| !topic.is_subscribed).map(|topic| topic.id);
        let drained =
            unsubscribed.filter(|id| !self.sources.has_queue_of(*id) && self.dispatcher.is_idle(*id));
        for id in drained.collect::<Vec<_>>() {
            self.assigner.remove_topic(id, &mut self.common.context(now));
            self.sources.pulls.remove_topic(id);
            self.sources.pops.remove_topic(id);
            self.dispatcher.remove_topic(id);
            self.memory.remove_topic(id);
            self.common.meters.remove_topic(id);
            self.cluster.routes.forget(&self.common.topics.remove(id));
            self.group_due = Time::ZERO;
        }
        if self.common.topics.unsubscribe_lone_retry_topic() {
            self.group_due = Time::ZERO;
        }
    }

    #[inline]
    fn show_life(&mut self, sign: Return) {
        if self.common.member.recall(sign) {
            self.group_due = Time::ZERO;
        }
    }
}

/// The calls of the application and of the host.
impl Core {
    pub fn config(&self) -> &Config {
        &self.common.config
    }

    pub fn client_id(&self) -> &str {
        self.common.member.client_id()
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.memory.budget()
    }

    pub fn events(&self) -> &Events {
        &self.common.events
    }

    pub fn events_mut(&mut self) -> &mut Events {
        &mut self.common.events
    }

    pub fn application(&self) -> Application {
        self.common.application
    }

    pub fn note_callback(&mut self, now: Time) {
        self.common.application.has_callback = true;
        self.configure_limits(now);
        self.sources.pops.note_demand();
    }

    /// An application that waits on the readiness descriptor polls only once a message is there.
    pub fn note_descriptor(&mut self) {
        self.common.application.has_descriptor = true;
        self.common.application.wants_messages = true;
        self.sources.pops.note_demand();
    }

    pub fn set_waiting_polls(&mut self, count: u32) {
        if std::mem::replace(&mut self.common.application.waiting_polls, count) < count
            && count > self.known_polls
        {
            self.sources.pops.note_demand();
        }
    }

    /// A call to `poll` has ended.
    pub fn note_poll(&mut self, has_found_messages: bool) {
        if has_found_messages {
            self.known_polls = 0;
        }
        let application = &mut self.common.application;
        let wants_messages = application.has_descriptor || !has_found_messages;
        if !std::mem::replace(&mut application.wants_messages, wants_messages) && wants_messages {
            self.sources.pops.note_demand();
        }
    }

    pub fn note_event_callback(&mut self) {
        self.common.application.answers_events = true;
    }

    #[inline]
    pub fn set_lacks_worker(&mut self, lacks_worker: bool) {
        self.common.application.lacks_worker = lacks_worker;
    }

    /// Subscribes, or changes the filter.
    pub fn subscribe(&mut self, shown: &str, filter: Filter, now: Time) -> Result<()> {
        self.check_open()?;
        let name = self.common.member.name_to_subscribe(shown)?;
        let topic = self.add_topic(&name, false, filter, now);
        if self.assigner.reads_retry_topic() {
            let retry_topic = self.common.member.retry_topic().to_string();
            self.add_topic(&retry_topic, true, Filter::All, now);
        }
        self.publish_subscription(topic, now);
        self.configure_limits(now);
        Ok(())
    }

    /// Has a reader read one of a topic's queues, or all.
    pub fn read(
        &mut self,
        shown: &str,
        queue: Option<&Queue>,
        filter: Filter,
        stretch: Stretch,
        now: Time,
    ) -> Result<()> {
        self.subscribe(shown, filter, now)?;
        let cx = &self.common.context(now);
        let topic = cx.topics.subscribed(shown, cx.member.namespace())?;
        self.sources.pulls.read(topic, queue.map(|queue| cx.member.on_the_wire(queue)), stretch, cx);
        // The caller has just seen the queues in a route that may be newer.
        self.cluster.routes.refresh(&cx.topics[topic].name);
        self.continue_calls(now);
        self.group_due = Time::ZERO;
        Ok(())
    }

    /// Whether a reader has delivered all that it was told to.
    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.common.config.options.model == Model::Reader && self.sources.pulls.is_at_end()
    }

    pub fn unsubscribe(&mut self, shown: &str, now: Time) -> Result<()> {
        self.check_open()?;
        let topic = self.common.topics.subscribed(shown, self.common.member.namespace())?;
        self.common.topics.unsubscribe(topic);
        self.sources.pulls.give_up_topic(topic, &self.common.context(now));
        self.continue_calls(now);
        self.publish_subscription(topic, now);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str, now: Time) -> Result<()> {
        self.check_open()?;
        let option = self.common.config.set_live(name, value)?;
        let cx = &self.common.context(now);
        match option {
            "memory_budget_bytes" => self.memory.budget().set_limit(cx.options.memory_budget_bytes),
            "leave_when_stalled_ms" => self.presence.restart_stall_timer(now),
            _ => {}
        }
        self.cluster.configure(cx.options);
        self.assigner.configure(cx);
        self.sources.pulls.configure(&mut self.memory, cx);
        self.dispatcher.review_timeouts();
        self.configure_limits(now);
        self.group_due = Time::ZERO;
        Ok(())
    }

    /// The three scopes are independent: a queue flows only if none of them is paused.
    pub fn set_paused(&mut self, scope: Scope<'_>, is_paused: bool, now: Time) -> Result<()> {
        self.check_open()?;
        let topic = match scope {
            Scope::Topic(shown) => {
                Some(self.common.topics.subscribed(shown, self.common.member.namespace())?)
            }
            Scope::All | Scope::Queue(_) => None,
        };
        if let Scope::Queue(queue) = scope {
            let cx = &self.common.context(now);
            match cx.options.model {
                Model::Pop => self.sources.pops.set_paused(queue, is_paused, cx)?,
                Model::Clustering | Model::Broadcast | Model::Reader => {
                    self.sources.pulls.set_paused(queue, is_paused, cx)?
                }
            }
        } else {
            if self.common.topics.set_paused(topic, is_paused) {
                self.dispatcher.warm_up(topic, &self.common.context(now));
            }
            self.sources.pulls.follow_pauses();
            self.sources.pops.review();
        }
        self.dispatcher.look_again();
        self.continue_calls(now);
        Ok(())
    }

    pub fn seek(&mut self, scope: Scope<'_>, position: Position, now: Time) -> Result<()> {
        self.check_open()?;
        if self.common.config.options.model == Model::Pop {
            let why =
                "under model=pop the broker decides what comes next; reset the group instead of seeking";
            return Err(Error::new(ErrorCode::Unsupported, why));
        }
        self.sources.pulls.seek(scope, position, &self.common.context(now))?;
        self.continue_calls(now);
        Ok(())
    }

    pub fn leave(&mut self) -> Result<()> {
        self.check_open()?;
        self.common.member.leave(Return::Rejoin);
        self.group_due = Time::ZERO;
        Ok(())
    }

    pub fn is_leaving(&self) -> bool {
        !(self.common.member.is_in_group() || (self.sources.is_empty() && self.assigner.is_unregistered()))
    }

    pub fn rejoin(&mut self) -> Result<()> {
        self.check_open()?;
        if self.common.member.recall_now() {
            self.group_due = Time::ZERO;
        }
        Ok(())
    }

    /// A second call can only bring the deadline forward.
    pub fn close(&mut self, timeout: Duration, now: Time) {
        let drain = Drain::of_close(timeout, &self.common.member, &self.common.config);
        self.sources.pulls.give_up_all(now + drain.span, drain.extends);
        self.sources.pops.give_up_all(now + drain.span, drain.extends);
        self.common.member.begin_closing(timeout, self.common.meters.leftovers(), now);
        self.continue_calls(now);
        self.group_due = Time::ZERO;
    }

    /// How the close went, once it has ended.
    pub fn closed(&self) -> Option<Result<()>> {
        self.common.member.close_result()
    }

    pub fn check_open(&self) -> Result<()> {
        self.common.member.check_open()
    }

    /// Whether a call to unsubscribe, pause, seek or close has met more queues than fit in one turn at the lock.
    /// Its caller must then go on with [`Core::continue_calls`].
    pub fn has_unfinished_calls(&self) -> bool {
        self.sources.pulls.has_orders()
    }

    pub fn continue_calls(&mut self, now: Time) {
        self.sources.pulls.carry_out_orders(&mut self.memory, &self.common.context(now));
        self.follow_queues(now);
    }

    /// The queues that the application has been told are its own.
    pub fn assignment(&self) -> Vec<Queue> {
        let mut queues = self.sources.pulls.announced();
        queues.extend(
            self.common.topics.iter().flat_map(|topic| self.sources.pops.announced(topic.id)).cloned(),
        );
        queues
    }

    /// Takes the application's answer to an event. One that comes too late changes nothing.
    pub fn answer(&mut self, event: &Event) -> Result<()> {
        if let Some((token, share)) = event.answer()? {
            // An assigned event may have been told again while the application was at work on it.
            self.common.events.discard(token);
            self.sources.pulls.answer(token);
            self.assigner.answer(token, share);
            self.group_due = Time::ZERO;
        }
        Ok(())
    }

    pub fn health(&mut self, now: Time) -> Health {
        self.report(now, |report| report.health())
    }

    /// Unless the result is complete, go on with [`Core::continue_stats`].
    pub fn stats(&mut self, now: Time) -> Stats {
        self.common.meters.note_shown();
        self.report(now, |report| report.stats())
    }

    pub fn continue_stats(&mut self, stats: &mut Stats, now: Time) {
        self.report(now, |report| report.add_queues(stats));
    }

    /// Whether [`Core::take`] is worth calling. It is never false when that would give a batch.
    #[inline]
    pub fn may_deliver(&mut self, now: Time) -> bool {
        self.dispatcher.may_deliver(&mut self.sources, &mut self.common.context(now))
    }

    /// Fills the empty `out` with a batch, if one may run now.
    #[inline]
    pub fn take(&mut self, out: &mut Vec<Delivery>, now: Time) -> bool {
        self.show_life(Return::Polling);
        self.dispatcher.take(out, &mut self.sources, &mut self.memory, &mut self.common.context(now))
    }

    /// Returns false, and changes nothing, if the token is used up or its queue has been given up.
    #[inline]
    pub fn settle(&mut self, token: Token, outcome: Outcome, now: Time) -> bool {
        self.show_life(Return::Settling);
        let cx = &mut self.common.context(now);
        self.dispatcher.settle(token, outcome, &mut self.sources, &mut self.memory, cx)
    }

    /// Dead-letters a message that cannot be read.
    pub fn reject(&mut self, token: Token, why: &str, now: Time) {
        let cx = &mut self.common.context(now);
        self.dispatcher.withdraw(token, Ending::Unreadable(why), &mut self.sources, &mut self.memory, cx);
    }

    /// Takes back a message that the application has not seen. It needs `inflated_len` bytes, if that is not zero.
    pub fn take_back(&mut self, token: Token, inflated_len: usize, now: Time) {
        let (cx, ending) = (&mut self.common.context(now), Ending::Unseen { inflated_len });
        self.dispatcher.withdraw(token, ending, &mut self.sources, &mut self.memory, cx);
    }

    /// Whether the callback that is running will be back for the waiting messages sooner than another thread could start.
    #[inline]
    pub fn is_about_to_return(&mut self, now: Time) -> bool {
        self.dispatcher.is_about_to_return(now)
    }

    /// How many batches may be with the application at once.
    pub fn concurrency(&self) -> u32 {
        self.dispatcher.concurrency(&self.common.config.options)
    }

    /// How long the I/O thread may let replies gather before it reads them.
    pub fn gathering_time(&self) -> Duration {
        self.sources.pulls.gathering_time()
    }

    pub fn has_unsaved_offsets(&self) -> bool {
        self.sources.pulls.has_unsaved_offsets()
    }

    pub fn poll_save(&mut self) -> Option<Save> {
        self.sources.pulls.poll_save()
    }

    pub fn handle_saved(&mut self, save: Save, result: Result<()>) {
        self.sources.pulls.handle_saved(save, result);
    }

    /// Whether a call has left work that cannot wait for the deadline that `advance` last gave.
    #[inline]
    pub fn take_wish_to_advance(&mut self) -> bool {
        let due = self.group_due.min(self.dispatcher.next_deadline()).min(self.sources.pops.next_deadline());
        let is_sooner = due < self.deadline;
        self.deadline = self.deadline.min(due);
        self.sources.pulls.take_wish_for_pass() | is_sooner
    }
}

impl Machine for Core {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.cluster.handle_input(input, now, |tag, _, body_len| match tag {
            Tag::Pull(request) => self.sources.pulls.admit(request, body_len, &self.memory),
            Tag::Pop(request) => self.sources.pops.admit(request, body_len, &self.memory),
            Tag::Assign(_) => body_len,
        });
    }

    fn advance(&mut self, now: Time) -> Time {
        let mut timer = Timer::new(now);
        if self.expected_pass + FROZEN_AFTER < now {
            self.sources.pulls.handle_thaw(&mut self.memory, &mut self.common.context(now));
            self.follow_queues(now);
        }
        while let Some(event) = self.cluster.poll_event(now) {
            self.handle_event(event, now);
        }
        self.follow_queues(now);
        if self.group_due <= now {
            self.advance_group(now);
        }
        let cx = &mut self.common.context(now);
        self.dispatcher.time_out_flights(&mut self.sources, &mut self.memory, cx);
        self.sources.pulls.advance(&mut self.memory, cx);
        self.follow_queues(now);
        self.advance_pops(now);
        self.follow_queues(now);

        let cx = &mut self.common.context(now);
        self.sources.pulls.share_room(|topic| self.dispatcher.deliveries(topic), &mut self.memory, cx);
        self.sources.pulls.end_pass(cx);
        timer.wake_at(cx.next_deadline);
        self.follow_queues(now);

        timer.wake_at(self.sample_queues(now));
        timer.wake_at(self.common.meters.advance(now));
        timer.wake_at(self.common.context(now).timed(|cx| self.dispatcher.advance(&mut self.sources, cx)));
        self.send_requests(now);
        self.cluster.advance(&mut timer);
        self.sources.pulls.take_wish_for_pass();
        let parts_due =
            self.group_due.min(self.sources.pulls.next_deadline(now)).min(self.dispatcher.next_deadline());
        self.deadline = timer.next.min(parts_due).min(self.sources.pops.next_deadline());
        self.expected_pass = self.deadline.max(now);
        self.deadline
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.cluster.poll_output()
    }

    fn is_finished(&self) -> bool {
        matches!(self.common.member.state(), State::Closed(_))
    }
}
