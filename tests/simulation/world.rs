//! One run: traffic and changes for a while, then quiet, in which everything must come right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;

use super::beginnings::Beginnings;
use super::ledger::{Debt, Excuse, Ledger, Sent};
use super::member::{Held, Member};
use super::network::{Plant, Wire};
use super::plan::{Plan, Weather, pick, random_limit};
use super::receipts::Receipts;
use super::upheaval::{Sequel, Subscription, TAGS, Upheaval, wants};
use crate::consumer::Scope;
use crate::events::Event;
use crate::machine::{Address, ConnectionId, Input};
use crate::mock::logic::{Cluster, Layout, Link, Settings, TopicConfig};
use crate::names::dead_letter_topic;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::codec::Codec;
use crate::wire::codes::request;
use crate::wire::filter::Filter;
use crate::wire::properties::{self, SHARDING_KEY};
use crate::wire::{Frame, HeaderFormat, Inbound};

pub const GROUP: &str = "g";
const START: Duration = ms(1_800_000_000_000);
const BUSY_MS: u64 = 12_000;
/// Longer than a dead member's locks, and its place in the list, can last.
const PATIENCE: Duration = ms(400_000);
const STEPS_AT_ONE_TIME_MAX: u32 = 20_000;

pub enum Happening {
    Connect(usize, ConnectionId, Address),
    Request(Link, Frame),
    Reply(Link, Frame),
    Bytes(usize, ConnectionId, Bytes),
    HungUp(Link),
    Cut(usize, ConnectionId),
    Handled(usize, Vec<Held>),
    Answer(usize, Event),
    /// So many messages to one queue.
    Produce(u32),
    Change,
    Join,
    Rejoin(usize),
    Resume(usize, Option<&'static str>),
    ResumeQueue(usize, Queue),
    Thaw(usize),
    Restart(String),
    Retire(usize),
    Sequel(Sequel),
}

pub struct World {
    pub plan: Plan,
    pub plant: Plant,
    pub now: Time,
    pub has_faults: bool,
    pub cluster: Cluster,
    pub cluster_deadline: Time,
    pub members: Vec<Member>,
    pub wires: BTreeMap<Link, Wire>,
    pub ledger: Ledger,
    pub receipts: Receipts,
    /// Whether the members that start now pop.
    pub pops: bool,
    pub restarts: Vec<(String, Time)>,
    /// Each topic's queues on each broker.
    pub topics: BTreeMap<(&'static str, String), TopicConfig>,
    /// Each that members have been given, the present one last.
    pub subscriptions: Vec<Subscription>,
    /// The topics of which some member has had a queue.
    pub begun: BTreeSet<String>,
    pub beginnings: Beginnings,
    /// How many messages were sent before the first member started.
    pub history: usize,
    pub is_shaken: bool,
    pub is_failing_over: bool,
    /// Since when each turn at placing the group has been waited for, by the body of the request for it.
    pub turns_asked_at: BTreeMap<Bytes, Time>,
    pub turn_given_up_at: Time,
    pub agenda: BTreeMap<(Time, u64), Happening>,
    scheduled: u64,
    is_traced: bool,
}

impl Happening {
    fn changes_group(&self) -> bool {
        use Happening::*;
        matches!(self, Join | Rejoin(_) | Retire(_) | Thaw(_) | Restart(_) | Sequel(_))
    }

    /// The member in whose process it happens.
    fn member(&self) -> Option<usize> {
        use Happening::*;
        match self {
            Connect(member, ..)
            | Bytes(member, ..)
            | Cut(member, _)
            | Handled(member, _)
            | Answer(member, _) => Some(*member),
            Rejoin(member) | Resume(member, _) | ResumeQueue(member, _) | Retire(member) => Some(*member),
            _ => None,
        }
    }
}

/// A message's key is its place in the ledger.
pub fn id_in(key: &str) -> usize {
    key.parse().unwrap()
}

impl World {
    pub fn new(mut plan: Plan, plant: Plant, is_traced: bool) -> World {
        let pop = plan.pop.unwrap_or_default();
        let settings = Settings {
            version: plan.version,
            delay_levels: vec![ms(100)],
            pop_kv_service: pop.has_second_engine,
            retry_topic_v2: pop.has_retry_topic_v2,
            ..Settings::default()
        };
        let slaves = plan.upheavals.contains(&Upheaval::Failover).into();
        World {
            cluster: Cluster::new(settings, Layout { brokers: plan.brokers, slaves, ..Layout::default() }),
            subscriptions: vec![plan.topics.iter().map(|topic| (*topic, Filter::All)).collect()],
            begun: BTreeSet::new(),
            beginnings: Beginnings::default(),
            history: 0,
            receipts: Receipts::default(),
            pops: plan.pop.is_some() && (!plan.upheavals.contains(&Upheaval::Move) || plan.random.bool()),
            is_shaken: false,
            is_failing_over: false,
            turns_asked_at: BTreeMap::new(),
            turn_given_up_at: Time::ZERO,
            plan,
            plant,
            now: Time::from_unix(START),
            has_faults: true,
            cluster_deadline: Time::NEVER,
            members: Vec::new(),
            wires: BTreeMap::new(),
            ledger: Ledger::default(),
            restarts: Vec::new(),
            topics: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            is_traced,
        }
    }

    pub fn run(mut self) -> Result<(), String> {
        self.trace(format_args!("{:?}", self.plan));
        self.set_up();
        let end = self.now + ms(BUSY_MS);
        self.run_until("the changes to end", |world| world.now >= end)?;
        if self.plan.weather == Weather::Garbled {
            return Ok(());
        }
        self.has_faults = false;
        self.run_until("the last upheaval", |world| !world.agenda.values().any(Happening::changes_group))?;
        if self.live_members().is_empty() {
            self.start_member();
        }
        self.run_until("every message to end", World::all_have_ended)
            .map_err(|stall| self.name_skipped(stall))?;
        for member in self.outdated_members() {
            self.start_member();
            self.retire(member, false);
        }
        self.run_until("every queue to have its owners", World::are_queues_owned)?;
        self.subscribed_queues().into_iter().for_each(|queue| self.produce(&queue));
        self.run_until("every queue to flow", World::all_have_ended)
            .map_err(|stall| self.name_skipped(stall))?;
        self.run_until("every queue to be committed", World::is_committed)?;
        // A message whose dead letter could not be stored comes again, and may be waiting for a retry.
        self.run_until("the dead letters", |world| world.dead_letter_fault().is_none())
            .map_err(|fault| self.dead_letter_fault().unwrap_or(fault))?;
        if self.plan.pop.is_some() {
            self.check_quiet()?;
        }
        self.live_members()
            .into_iter()
            .for_each(|member| _ = self.call(member, |core, now| core.close(ms(10_000), now)));
        self.run_until("the members to close", |world| {
            world.members.iter().all(|member| member.host.is_none())
        })?;
        self.agenda.clear();
        match self.members.iter().find(|member| member.budget.used() > 0 || member.budget.is_claimed()) {
            Some(member) => {
                Err(format!("{} bytes of the budget were never given back", member.budget.used()))
            }
            None => Ok(()),
        }
    }

    pub fn set_up(&mut self) {
        let first_brokers =
            if self.plan.upheavals.contains(&Upheaval::ReplaceBroker) { 1 } else { self.plan.brokers };
        for topic in self.plan.topics.clone() {
            for broker in &self.broker_names()[..first_brokers as usize] {
                self.resize(topic, broker, TopicConfig::with_queues(self.plan.queues));
                self.cluster.set_from_disk(broker, self.plan.random.u8(..4) == 0).unwrap();
            }
        }
        if !self.plan.upheavals.is_empty() {
            self.set_up_upheavals();
        }
        let mut unsent = self.plan.messages;
        while unsent > 0 {
            let count = pick(&mut self.plan.random, &[1, 1, 1, 3, 10, 80]).min(unsent);
            self.schedule_within(BUSY_MS, Happening::Produce(count));
            unsent -= count;
        }
        (0..self.plan.members).for_each(|_| self.schedule_within(1000, Happening::Join));
        (0..self.plan.random.u8(..12)).for_each(|_| self.schedule_within(BUSY_MS, Happening::Change));
        self.schedule(ms(BUSY_MS), Happening::Produce(1));
    }

    /// For a test that starts and stops the members itself.
    pub fn set_up_traffic(&mut self) {
        self.set_up();
        self.agenda.retain(|_, due| matches!(due, Happening::Produce(_)));
    }

    /// For one that sends the messages too.
    pub fn set_up_topics(&mut self) {
        self.set_up();
        self.agenda.clear();
    }

    fn set_up_upheavals(&mut self) {
        self.ledger.has_filters = true;
        if self.plan.random.bool() {
            self.subscriptions = vec![self.random_subscription()];
        }
        for queue in self.queues(|config| config.write) {
            (0..self.plan.random.u8(..4)).for_each(|_| self.produce(&queue));
        }
        self.history = self.ledger.sent.len();
        self.now += ms(1000);
        // This replica knows nothing of the group when it is promoted.
        if self.plan.upheavals.contains(&Upheaval::Failover) && self.plan.random.bool() {
            self.stop_node("broker-a-slave".into(), 2 * BUSY_MS);
        }
        for _ in 0..self.plan.random.u8(1..5) {
            let upheaval = pick(&mut self.plan.random, &self.plan.upheavals);
            self.schedule_within(BUSY_MS, Happening::Sequel(Sequel::Upheaval(upheaval)));
        }
    }

    /// Stops only in a lull, since most conditions are too slow to test at each step.
    pub fn run_until(&mut self, what: &str, is_over: impl Fn(&World) -> bool) -> Result<(), String> {
        self.run_steps(what, |world, next| next > world.now + ms(5) && is_over(world))
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_steps("a time", |_, next| next > end).unwrap();
        self.now = end;
    }

    /// Runs until such a thing is about to happen, and puts off the one that was scheduled last.
    pub fn put_off(&mut self, delay: Duration, is_chosen: impl Fn(&Happening) -> bool) {
        self.run_steps("something to put off", |world, _| world.agenda.values().any(&is_chosen)).unwrap();
        let chosen = self.agenda.iter().filter(|(_, due)| is_chosen(due)).map(|(key, _)| *key);
        let last = chosen.max_by_key(|(_, scheduled)| *scheduled).unwrap();
        let happening = self.agenda.remove(&last).unwrap();
        self.schedule(delay, happening);
    }

    /// `is_over` is given the time of the next step.
    fn run_steps(&mut self, what: &str, is_over: impl Fn(&World, Time) -> bool) -> Result<(), String> {
        let (deadline, mut steps_now) = (self.now + PATIENCE, 0);
        loop {
            if let Some(fault) = self.ledger.fault.take().filter(|_| self.plan.weather != Weather::Garbled) {
                return Err(fault);
            }
            let due = |member: &Member| {
                if member.is_woken.load(SeqCst) { self.now } else { member.deadline.max(self.now) }
            };
            let members = self
                .members
                .iter()
                .enumerate()
                .filter(|(_, member)| member.host.is_some() && member.backlog.is_none());
            let (member_due, member) =
                members.map(|(at, member)| (due(member), at)).min().unwrap_or((Time::NEVER, 0));
            let happening_due = self.agenda.first_key_value().map_or(Time::NEVER, |first| first.0.0);
            let next = member_due.min(happening_due).min(self.cluster_deadline).max(self.now);
            if is_over(self, next) {
                return Ok(());
            }
            steps_now = if next == self.now { steps_now + 1 } else { 0 };
            if next > deadline || steps_now > STEPS_AT_ONE_TIME_MAX {
                self.trace_state();
                return Err(format!(
                    "{} waiting for {what}",
                    if next > deadline { "stalled" } else { "spun" }
                ));
            }
            self.now = next;
            if happening_due <= next {
                let (_, happening) = self.agenda.pop_first().unwrap();
                self.happen(happening);
            } else if member_due <= next {
                self.advance_member(member);
            } else {
                self.drain_cluster();
            }
        }
    }

    pub fn happen(&mut self, happening: Happening) {
        if let Some(backlog) = happening.member().and_then(|member| self.members[member].backlog.as_mut()) {
            return backlog.push(happening);
        }
        match happening {
            Happening::Reply(link, frame) => return self.send_down(link, frame),
            Happening::Bytes(member, id, bytes) => {
                let mut inbound = Inbound::default();
                self.feed(member, Input::Received(id, &bytes, &mut inbound));
                inbound.copy(&bytes);
                return self.feed(member, Input::Copied(id, inbound));
            }
            Happening::Handled(member, batch) => return self.finish(member, batch),
            Happening::Connect(member, id, address) => self.connect(member, id, &address),
            Happening::Request(link, frame) => {
                self.trace_request(link, &frame);
                if let Some(wire) = self.wires.get(&link).filter(|_| frame.header.code == request::HEART_BEAT)
                {
                    // The broker's notice takes this long at most.
                    self.members[wire.member]
                        .known_from
                        .entry(wire.node.clone())
                        .or_insert(self.now + ms(310));
                }
                self.cluster.handle(link, frame, HeaderFormat::Binary, self.now);
            }
            Happening::HungUp(link) => self.cluster.closed(link),
            Happening::Cut(member, id) => self.feed(member, Input::Closed(id, "reset".into())),
            Happening::Answer(member, event) => _ = self.call(member, |core, _| core.answer(&event).unwrap()),
            Happening::Produce(count) => {
                let queues = self.queues(|config| config.write);
                if let Some(queue) = self.plan.random.choice(queues) {
                    (0..count).for_each(|_| self.produce(&queue));
                }
            }
            Happening::Change => self.change(),
            Happening::Join => self.start_member(),
            Happening::Rejoin(member) => {
                self.call(member, |core, _| core.rejoin());
                // A deploy may have closed it meanwhile.
                self.members[member].is_leaving =
                    self.members[member].core().is_none_or(|core| core.check_open().is_err());
                self.members[member].known_from.clear();
            }
            Happening::Retire(member) => self.retire(member, false),
            Happening::Sequel(sequel) => self.follow_up(sequel),
            Happening::Resume(member, topic) => {
                self.call(member, |core, now| {
                    core.set_paused(topic.map_or(Scope::All, Scope::Topic), false, now)
                });
            }
            Happening::ResumeQueue(member, queue) => self.set_queue_paused(member, &queue, false),
            Happening::Thaw(member) => self.thaw(member),
            Happening::Restart(node) => {
                self.cluster.start(&node, self.now).unwrap();
                self.restarts.push((node.clone(), self.now));
                self.excuse(None, Some(node));
            }
        }
        self.drain_cluster();
    }

    fn change(&mut self) {
        let live = self.live_members();
        let Some(member) = self.plan.random.choice(live.iter().copied()) else { return };
        let (nodes, topic) = (self.node_names(), pick(&mut self.plan.random, &self.plan.topics));
        let (broker, random) = (self.random_broker(), &mut self.plan.random);
        let (node, lasting) = (pick(random, &nodes), random.u64(1..4000));
        let link = random.choice(self.wires.keys().copied());
        if self.plan.changes_limits && random.u8(..3) > 0 {
            let ((name, value), topic) = (random_limit(random), random.bool().then_some(topic));
            let pauses = random.u8(..5) == 0;
            self.trace(format_args!("{member} sets {name}={value}"));
            self.call(member, |core, now| core.set(name, &value, now).unwrap());
            if pauses {
                self.pause(member, topic, lasting);
            }
            return;
        }
        if self.plan.pop.is_some() && random.u8(..4) == 0 {
            return match random.u8(..if self.plan.weather == Weather::Stormy { 6 } else { 2 }) {
                0 => self.pause_queue(member, lasting),
                1 => self.pause(member, Some(topic), lasting),
                2 => self.refuse_next(&broker),
                _ => self.freeze(member),
            };
        }
        let change = random.u8(..if self.plan.weather == Weather::Stormy { 12 } else { 6 });
        self.trace(format_args!("change {change}: member {member}, {node}, {topic} on {broker}, {link:?}"));
        match (change, link) {
            (0, _) => self.start_member(),
            (1..=3 | 6, _) => {
                if change == 3 {
                    self.members[member].is_leaving = true;
                    self.members[member].changes += 1;
                    self.excuse_last_replies(member);
                    self.call(member, |core, _| core.leave());
                    return self.schedule(ms(lasting), Happening::Rejoin(member));
                }
                self.retire(member, change == 6);
                if live.len() == 1 || change != 1 {
                    self.schedule(ms(lasting / 4), Happening::Join);
                }
            }
            (4 | 5, _) => {
                // A queue stays readable once it is no longer written, or its messages would be out of reach.
                let Some(&old) = self.topics.get(&(topic, broker.clone())) else { return };
                let write = if change == 4 { old.read + 1 } else { (old.write - 1).max(1) };
                self.resize(topic, &broker, TopicConfig { read: old.read.max(write), write, ..old });
            }
            (7 | 8, Some(link)) => self.cut(link),
            (9, Some(link)) => {
                let wire = self.wires.get_mut(&link).unwrap();
                wire.is_dead = true;
                self.receipts.note_loss(link);
                let (member, broker) = (Some(wire.member), Some(wire.node.clone()));
                self.ledger.excuses.push(Excuse { at: self.now, member, broker, queue: None, lasts: true });
            }
            (10, _) => {
                self.cluster.stop(&node).unwrap();
                // Queues may then be read on a slave, or a first subscription may leave the broker out.
                if !self.plan.upheavals.is_empty() {
                    self.shake();
                }
                self.restarts.push((node.clone(), self.now));
                self.excuse(None, Some(node.clone()));
                self.schedule(ms(lasting), Happening::Restart(node));
            }
            _ => self.members[member].is_woken.store(true, SeqCst),
        }
    }

    fn pause(&mut self, member: usize, topic: Option<&'static str>, lasting_ms: u64) {
        self.trace(format_args!("{member} pauses {topic:?}"));
        self.note_pause(member, lasting_ms);
        self.call(member, |core, now| core.set_paused(topic.map_or(Scope::All, Scope::Topic), true, now));
        self.schedule(ms(lasting_ms), Happening::Resume(member, topic));
    }

    pub fn resize(&mut self, topic: &'static str, broker: &str, config: TopicConfig) {
        self.cluster.set_topic(broker, topic, config).unwrap();
        self.topics.insert((topic, broker.into()), config);
    }

    pub fn produce(&mut self, queue: &Queue) {
        let (random, largest) = (&mut self.plan.random, self.plan.largest_body);
        let largest = if random.u8(..10) == 0 { largest } else { largest / 10 };
        let mut body = self.ledger.sent.len().to_le_bytes().to_vec();
        body.resize(random.usize(..=largest).max(body.len()), 0);
        // A third of the messages have one hot key.
        let (key, body_len) = (random.u8(..9).saturating_sub(2), body.len());
        let codec = (self.plan.compresses && random.bool())
            .then(|| pick(random, &[Codec::Zlib, Codec::Lz4, Codec::Zstd]));
        let body = codec.map_or(body.clone(), |codec| codec.compress(&body).unwrap());
        let (tag, sys_flag) = (pick(random, &TAGS), codec.map_or(0, Codec::sys_flag));
        let (key_text, id) = (key.to_string(), self.ledger.sent.len().to_string());
        let properties = [(SHARDING_KEY, &*key_text), (properties::TAGS, tag), (properties::KEYS, &id)];
        let offset = self.cluster.append_flagged(queue, &body, &properties, sys_flag, self.now).unwrap();
        self.beginnings.note_message(self.now);
        let lane = match self.plan.ordering {
            "none" => None,
            "queue" => Some(0),
            _ => Some(key),
        };
        self.ledger.send((queue.clone(), offset), body_len, tag, lane, self.debt_for(queue, tag));
        self.cluster_deadline = self.now;
    }

    fn debt_for(&self, queue: &Queue, tag: &str) -> Debt {
        if !self.plan.upheavals.is_empty() && !self.begun.contains(&queue.topic) {
            return Debt::Nobody;
        }
        let is_wanted = |member: &Member| {
            member.known_from.get(&queue.broker).is_some_and(|time| *time <= self.now)
                && wants(member.subscriptions.last().unwrap(), &queue.topic, tag)
        };
        let wanting = self.live_members().into_iter().filter(|at| is_wanted(&self.members[*at]));
        Debt::Group { wanted_by: wanting.map(|at| (at, self.members[at].changes)).collect() }
    }

    fn is_owed(&self, sent: &Sent) -> bool {
        let Debt::Group { wanted_by } = &sent.debt else { return false };
        // A member that is cut off from a broker is no member there.
        self.subscriptions.iter().all(|subscription| wants(subscription, &sent.queue.topic, sent.tag))
            || (self.is_calm() && wanted_by.iter().any(|(at, changes)| self.members[*at].changes == *changes))
    }

    fn name_skipped(&self, stall: String) -> String {
        let is_skipped = |sent: &&Sent| stall.starts_with("stalled") && !sent.is_ended && self.is_owed(sent);
        let skipped = self.ledger.sent.iter().find(is_skipped);
        skipped
            .map_or(stall.clone(), |sent| format!("{} at {} was skipped: {stall}", sent.queue, sent.offset))
    }

    fn subscribed_queues(&self) -> Vec<Queue> {
        let mut queues = self.queues(|config| config.read);
        queues.retain(|queue| self.subscriptions.last().unwrap().contains_key(&*queue.topic));
        queues
    }

    pub fn queues(&self, count: impl Fn(&TopicConfig) -> i32) -> Vec<Queue> {
        let of_broker = |((topic, broker), config): (&(&'static str, String), _)| {
            (0..count(config)).map(|id| Queue::new(*topic, broker, id)).collect::<Vec<_>>()
        };
        self.topics.iter().flat_map(of_broker).collect()
    }

    pub fn live_members(&self) -> Vec<usize> {
        (0..self.members.len())
            .filter(|at| self.members[*at].host.is_some() && !self.members[*at].is_leaving)
            .filter(|at| self.members[*at].backlog.is_none())
            .collect()
    }

    pub fn all_have_ended(&self) -> bool {
        self.ledger.sent.iter().rev().all(|sent| sent.is_ended || !self.is_owed(sent))
    }

    fn are_queues_owned(&self) -> bool {
        let cores = self.members.iter().filter_map(|member| member.core());
        if self.pops {
            return cores
                .map(|core| BTreeSet::from_iter(core.assignment()))
                .all(|all| all.into_iter().eq(self.subscribed_queues()));
        }
        let mut owned: Vec<Queue> = cores.flat_map(|core| core.assignment()).collect();
        owned.sort();
        owned == self.subscribed_queues()
    }

    fn is_committed(&self) -> bool {
        let is_past = |queue, offset| {
            self.cluster.committed_offset(GROUP, queue).unwrap().is_some_and(|at| at > offset)
        };
        let retries = self.cluster.messages(&crate::names::retry_topic(GROUP));
        self.ledger.sent.iter().rev().all(|sent| !self.is_owed(sent) || is_past(&sent.queue, sent.offset))
            && retries.iter().all(|retry| is_past(&retry.queue, retry.offset))
            && self.is_nothing_popped()
    }

    pub fn dead_letters(&self) -> BTreeSet<usize> {
        let letters = self.cluster.messages(&dead_letter_topic(GROUP));
        letters.iter().map(|dead| id_in(&dead.properties[properties::KEYS])).collect()
    }

    fn dead_letter_fault(&self) -> Option<String> {
        let dead = self.dead_letters();
        let is_exact = self.is_calm() && self.plan.upheavals.is_empty() && self.ledger.excuses.is_empty();
        let is_wrong = |(id, sent): &(usize, &Sent)| match dead.contains(id) {
            true => is_exact && sent.is_acknowledged,
            false => sent.is_ended && !sent.is_acknowledged && self.is_owed(sent),
        };
        let (id, sent) = self.ledger.sent.iter().enumerate().find(is_wrong)?;
        let what = if dead.contains(&id) { "was acknowledged, and is a" } else { "was given up, and is no" };
        Some(format!("{} at {} {what} dead letter", sent.queue, sent.offset))
    }

    fn broker_names(&self) -> Vec<String> {
        ["broker-a", "broker-b"][..self.plan.brokers as usize].iter().map(|name| name.to_string()).collect()
    }

    pub fn random_broker(&mut self) -> String {
        let names = self.broker_names();
        pick(&mut self.plan.random, &names)
    }

    pub fn node_names(&self) -> Vec<String> {
        let brokers = self.broker_names().into_iter().flat_map(|broker| self.cluster.nodes_of(&broker));
        std::iter::once("name-server-1".into()).chain(brokers).collect()
    }

    pub fn excuse(&mut self, member: Option<usize>, broker: Option<String>) {
        self.ledger.excuses.push(Excuse { at: self.now, member, broker, queue: None, lasts: false });
    }

    pub fn schedule(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), happening);
    }

    pub fn schedule_within(&mut self, longest_ms: u64, happening: Happening) {
        let delay = ms(self.plan.random.u64(..longest_ms));
        self.schedule(delay, happening);
    }

    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:10.4} {what}", (self.now - Time::from_unix(START)).as_secs_f64());
        }
    }

    fn trace_request(&self, link: Link, frame: &Frame) {
        if let Some(wire) = self.wires.get(&link).filter(|_| self.is_traced) {
            let values: Vec<_> = frame.header.fields.iter().map(|field| field.1).take(6).collect();
            let body = String::from_utf8_lossy(&frame.body);
            self.trace(format_args!(
                "{} asks {} [{}] {values:?} {body:.300}",
                wire.member, wire.node, frame.header.code
            ));
        }
    }

    fn trace_state(&mut self) {
        for at in 0..self.members.len() {
            let now = self.clock(at);
            if let Some(stats) =
                self.members[at].core_mut().map(|core| serde_json::json!(core.stats(now).summed()))
            {
                self.trace(format_args!("{at}: {stats}"));
            }
        }
    }
}
