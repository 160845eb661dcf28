//! Holds the parts, takes each call and reply to the one that it is for, and passes their effects on.

mod calls;

use std::sync::Arc;

use super::assign::{self, Assigner, NodeUse};
use super::context::{Common, Outgoing};
use super::dispatch::{Dispatcher, QueueShare};
use super::effect::Effect;
use super::member::{Identity, Return, State};
use super::memory::Memory;
use super::pop::{self, Pops, Surroundings};
use super::presence::{Presence, Verdict};
use super::pull::{self, OffsetTable, Pulls};
use super::report::Report;
use super::sampler::Sampler;
use super::sources::Sources;
use super::topics::{RouteNews, TopicId};
use crate::address::is_proxied;
use crate::cluster::{Cluster, ClusterEvent};
use crate::config::{Config, Model};
use crate::error::{Error, ErrorCode, Result};
use crate::flow::budget::Budget;
use crate::machine::{Address, Input, Machine, Output};
use crate::queue::Queue;
use crate::time::{Time, Timer};
use crate::wire::bodies::offset_table;
use crate::wire::codes::{request, response};
use crate::wire::filter::Filter;
use crate::wire::reports::{Skipping, asking};
use crate::wire::{Frame, Header};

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
                    self.cluster.disconnect(&address, now);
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
        self.deadline
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.cluster.poll_output()
    }

    fn is_finished(&self) -> bool {
        matches!(self.common.member.state(), State::Closed(_))
    }
}
