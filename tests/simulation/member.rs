//! A consumer and its application, which always has a thread waiting for messages. The real host decides when that
//! and the I/O thread are woken, so a missed wake-up shows as a stall.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::ledger::Excuse;
use super::plan::{SMALLEST_BUDGET, Weather, pick};
use super::upheaval::{Subscription, wants};
use super::world::{GROUP, Happening, World};
use crate::client::consumer::host::{Awaited, Host};
use crate::config::Config;
use crate::consumer::{Core, Delivery, Identity, Inflated, Outcome, Unpacked, unpack};
use crate::error::ErrorCode;
use crate::events::EventKind;
use crate::flow::budget::{Budget, Wake};
use crate::machine::{ConnectionId, Input, Machine};
use crate::runtime::Hosted;
use crate::time::{Time, ms};
use crate::wire::filter::Filter;

pub struct Member {
    /// None once it has closed or crashed.
    pub host: Option<Host>,
    pub is_leaving: bool,
    pub pops: bool,
    pub hears_notices: bool,
    /// While it is frozen, what it has missed.
    pub backlog: Option<Vec<Happening>>,
    /// Each that it has had, the present one last.
    pub subscriptions: Vec<Subscription>,
    /// Counts the times that it has left the group or changed its subscription.
    pub changes: u32,
    /// From when on its peers must know of it, by node.
    pub known_from: BTreeMap<String, Time>,
    pub may_leave_holes_until: Time,
    /// When it last pulled from a topic that it pops.
    pub probed_at: Time,
    /// How far its clock is ahead.
    skew_ms: i64,
    pub deadline: Time,
    pub closed_ids: Vec<ConnectionId>,
    pub is_woken: Arc<AtomicBool>,
    pub budget: Arc<Budget>,
    last_used: usize,
}

/// A message in a handler.
pub struct Held {
    pub id: usize,
    delivery: Delivery,
    _inflated: Option<Box<Inflated>>,
}

impl Held {
    pub fn attempt(&self) -> u32 {
        self.delivery.stored.record().failed_attempts() + self.delivery.retries + 1
    }
}

impl Member {
    pub fn core(&self) -> Option<&Core> {
        self.host.as_ref().map(|host| &host.core)
    }

    pub fn core_mut(&mut self) -> Option<&mut Core> {
        self.host.as_mut().map(|host| &mut host.core)
    }
}

fn shift(time: Time, by_ms: i64) -> Time {
    match ms(by_ms.unsigned_abs()) {
        _ if time == Time::NEVER => time,
        ahead if by_ms >= 0 => time + ahead,
        behind => Time::from_unix((time - Time::ZERO).saturating_sub(behind)),
    }
}

impl World {
    /// The time by a member's clock.
    pub fn clock(&self, member: usize) -> Time {
        shift(self.now, self.members[member].skew_ms)
    }

    pub fn start_member(&mut self) {
        let mut config = Config::new();
        config.set("name_servers", &self.cluster.name_servers()).unwrap();
        config.set("group", GROUP).unwrap();
        for (name, value) in &self.plan.options {
            config.set(name, value).unwrap();
        }
        if self.pops {
            config.set("model", "pop").unwrap();
        }
        let shared =
            self.members.first().filter(|_| self.plan.shares_budget).map(|first| first.budget.clone());
        let budget = shared.unwrap_or_else(|| Budget::new(config.options.memory_budget_bytes));
        let is_woken = Arc::new(AtomicBool::new(true));
        let flag = is_woken.clone();
        let wake: Arc<Wake> = Arc::new(move || flag.store(true, SeqCst));
        let identity =
            Identity { ip: [127, 0, 0, 1].into(), instance: "1".into(), random: self.plan.random.fork() };
        let skews = [0, 0, 3000, 300_000, 8 * 3_600_000, -3000, -300_000];
        let skew_ms = if self.plan.skews_clocks { pick(&mut self.plan.random, &skews) } else { 0 };
        let (now, subscription) = (shift(self.now, skew_ms), self.subscriptions.last().unwrap().clone());
        let mut core = Core::new(config, identity, budget.clone(), None, now);
        subscription.iter().for_each(|(topic, filter)| core.subscribe(topic, filter.clone(), now).unwrap());
        self.trace(format_args!(
            "{} starts as {}, {skew_ms} ms ahead, with {subscription:?}",
            self.members.len(),
            core.client_id()
        ));
        // A member that pops asks for one batch at a time, unless it knows of a callback's workers.
        if self.pops && self.plan.random.bool() {
            core.note_callback(now);
        }
        let mut host = Host::new(core, wake);
        host.begin_waiting(Awaited::Messages);
        self.members.push(Member {
            host: Some(host),
            is_leaving: false,
            pops: self.pops,
            hears_notices: true,
            backlog: None,
            subscriptions: vec![subscription],
            changes: 0,
            known_from: BTreeMap::new(),
            may_leave_holes_until: Time::ZERO,
            probed_at: Time::ZERO,
            skew_ms,
            deadline: self.now,
            closed_ids: Vec::new(),
            is_woken,
            last_used: budget.used(),
            budget,
        });
    }

    /// Gives a running member the group's present subscription.
    pub fn resubscribe(&mut self, member: usize) {
        let new = self.subscriptions.last().unwrap().clone();
        let old = self.members[member].subscriptions.last().unwrap().clone();
        self.trace(format_args!("{member} changes to {new:?}"));
        self.members[member].subscriptions.push(new.clone());
        self.members[member].changes += 1;
        // No broker tells its peers, so that takes a few slow round trips.
        self.members[member].known_from.values_mut().for_each(|time| *time = self.now + ms(2000));
        self.call(member, |core, now| {
            new.iter().for_each(|(topic, filter)| core.subscribe(topic, filter.clone(), now).unwrap());
            old.keys()
                .filter(|topic| !new.contains_key(*topic))
                .for_each(|topic| core.unsubscribe(topic, now).unwrap());
        });
    }

    pub fn retire(&mut self, member: usize, crashes: bool) {
        self.trace(format_args!("{member} {}", if crashes { "crashes" } else { "closes" }));
        self.members[member].is_leaving = true;
        self.members[member].changes += 1;
        self.excuse_last_replies(member);
        if crashes {
            self.excuse(Some(member), None);
            self.is_shaken = true;
            self.stop_member(member);
        }
        let patience = self.plan.patience_to_close();
        self.call(member, |core, now| core.close(patience, now));
    }

    pub fn feed(&mut self, member: usize, input: Input<'_>) {
        let now = self.clock(member);
        if let Some(host) = &mut self.members[member].host {
            host.handle_input(input, now);
            self.members[member].deadline = self.now;
            self.check_budget();
        }
    }

    /// A call from the application's side.
    pub fn call<T>(&mut self, member: usize, call: impl FnOnce(&mut Core, Time) -> T) -> Option<T> {
        let now = self.clock(member);
        let result = call(self.members[member].core_mut()?, now);
        self.end_call(member);
        self.serve_application(member);
        Some(result)
    }

    fn end_call(&mut self, member: usize) {
        let (now, Member { host, deadline, .. }) = (self.clock(member), &mut self.members[member]);
        if host.as_mut().is_some_and(|host| host.end_call(now)) {
            *deadline = self.now;
        }
    }

    /// One turn of the I/O thread.
    pub fn advance_member(&mut self, member: usize) {
        let now = self.clock(member);
        let Member { host: Some(host), deadline, is_woken, skew_ms, .. } = &mut self.members[member] else {
            return;
        };
        is_woken.store(false, SeqCst);
        *deadline = shift(host.advance(now), -*skew_ms);
        let outputs: Vec<_> = std::iter::from_fn(|| host.poll_output()).collect();
        host.notify(now);
        let is_finished = host.is_finished();
        outputs.into_iter().for_each(|output| self.carry_out(member, output));
        self.serve_application(member);
        if is_finished {
            self.stop_member(member);
        }
    }

    pub fn stop_member(&mut self, member: usize) {
        self.members[member].host = None;
        let links: Vec<_> =
            self.wires.iter().filter(|(_, wire)| wire.member == member).map(|(link, _)| *link).collect();
        links.into_iter().for_each(|link| self.hang_up(link));
    }

    /// Runs the threads that the host has woken.
    fn serve_application(&mut self, member: usize) {
        self.check_budget();
        self.read_events(member);
        while let Some(host) = self.members[member].host.as_mut().filter(|host| host.is_waking) {
            // Another thread takes the place of the one that wakes.
            host.end_waiting(Awaited::Messages);
            if host.begin_waiting(Awaited::Messages) {
                self.members[member].deadline = self.now;
            }
            self.poll(member);
        }
        self.read_events(member);
    }

    fn poll(&mut self, member: usize) {
        let (mut deliveries, now) = (Vec::new(), self.clock(member));
        let has_batch =
            self.members[member].host.as_mut().is_some_and(|host| host.take(&mut deliveries, now));
        self.end_call(member);
        if has_batch {
            let batch = self.unpack_all(member, deliveries);
            self.end_call(member);
            self.check_budget();
            self.handle(member, batch);
        }
    }

    fn read_events(&mut self, member: usize) {
        while let Some(event) = self.members[member].core_mut().and_then(|core| core.events_mut().pop()) {
            self.trace(format_args!("{member} {:?}: {}", event.kind(), event.text()));
            if event.kind() == EventKind::Assigned {
                self.begun.extend(event.queues().iter().map(|queue| queue.topic.clone()));
            }
            if event.needs_answer() {
                let delay = ms(self.plan.random.u64(..30));
                self.schedule(delay, Happening::Answer(member, event));
                continue;
            }
            let code = event.error().map(|error| error.code());
            if matches!(code, Some(ErrorCode::Unfenced | ErrorCode::DrainTimeout | ErrorCode::ConsumeTimeout))
            {
                let (queue, lasts) = (event.queues().first().cloned(), code == Some(ErrorCode::Unfenced));
                self.ledger.excuses.push(Excuse {
                    at: self.now,
                    member: Some(member),
                    broker: None,
                    queue,
                    lasts,
                });
            }
            if code == Some(ErrorCode::ConsumeTimeout) {
                self.ledger.timed_out.extend(event.queues().iter().cloned());
            }
            if code == Some(ErrorCode::DeadLettered)
                && self.plan.pop.is_some_and(|pop| pop.max_retries.is_some())
                && !self.ledger.timed_out.is_empty()
            {
                self.note_timed_out_dead_letters();
            }
            // Under default options, five failures of one key outlast a drain.
            if code == Some(ErrorCode::DrainTimeout)
                && !self.plan.upheavals.is_empty()
                && self.plan.ordering != "none"
            {
                self.shake();
            }
            // A pause or a tight limit may keep a drain from ending.
            let is_expected = matches!(
                code,
                Some(ErrorCode::GroupMisconfigured | ErrorCode::DeadLettered | ErrorCode::MessageHeld)
            ) || (self.plan.changes_limits
                && matches!(code, Some(ErrorCode::DrainTimeout | ErrorCode::Unfenced)))
                || (code == Some(ErrorCode::DrainTimeout)
                    && self.now < self.members[member].may_leave_holes_until);
            if self.is_calm() && matches!(event.kind(), EventKind::Error | EventKind::Lost) && !is_expected {
                self.ledger.fail(format!("with no fault, member {member} reported: {}", event.text()));
            }
        }
    }

    fn unpack_all(&mut self, member: usize, deliveries: Vec<Delivery>) -> Vec<Held> {
        let now = self.clock(member);
        let Member { host: Some(Host { core, .. }), budget, .. } = &mut self.members[member] else {
            unreachable!()
        };
        let (mut batch, mut deliveries) = (Vec::new(), deliveries.into_iter());
        while let Some(mut delivery) = deliveries.next() {
            match unpack(&mut delivery, budget, 1 << 20) {
                Unpacked::Ready(_) | Unpacked::Unreadable(_) if self.plan.weather == Weather::Garbled => {
                    core.settle(
                        delivery.token,
                        pick(&mut self.plan.random, &[Outcome::Ack, Outcome::Ack, Outcome::Retry]),
                        now,
                    );
                }
                Unpacked::Ready(inflated) => {
                    let body =
                        inflated.as_ref().map_or(delivery.stored.record().body, |inflated| inflated.body());
                    let id = usize::from_le_bytes(*body.first_chunk().unwrap());
                    assert_eq!(body.len(), self.ledger.sent[id].body_len);
                    batch.push(Held { id, delivery, _inflated: inflated });
                }
                Unpacked::NeedsRoom(bytes) => {
                    core.take_back(delivery.token, bytes, now);
                    deliveries.by_ref().for_each(|later| core.take_back(later.token, 0, now));
                }
                Unpacked::Unreadable(why) => panic!("a message {why}"),
            }
        }
        batch
    }

    fn handle(&mut self, member: usize, batch: Vec<Held>) {
        let ids: Vec<usize> = batch.iter().map(|held| held.id).collect();
        for (at, id) in ids.iter().enumerate() {
            let queue = batch[at].delivery.stored.chunk.info.queue.clone();
            self.trace(format_args!(
                "{member} gets {queue} at {}",
                batch[at].delivery.stored.record().head.queue_offset
            ));
            if self.members[member].pops && self.plan.ordering != "none" {
                let stored = self.cluster.committed_offset(GROUP, &queue).unwrap();
                stored.into_iter().for_each(|offset| self.ledger.commit(member, &queue, offset));
            }
            self.ledger.deliver(
                *id,
                member,
                if self.plan.ordering == "queue" { &ids[..at] } else { &[] },
                self.now,
            );
            self.check_wanted(member, *id, queue.topic.starts_with('%'));
            self.check_attempt(&batch[at]);
            if self.plan.ordering != "none" && !self.members[member].pops {
                self.check_lock(member, &queue);
            }
        }
        let random = &mut self.plan.random;
        let hangs = self.has_faults && self.plan.weather == Weather::Stormy && random.u16(..300) == 0;
        let is_slow = self.has_faults && self.plan.pop.is_some() && random.u8(..40) == 0;
        let slow_ms = self.plan.pop.filter(|_| is_slow).map_or(0, |pop| pop.longest_handler_ms);
        let longest = if hangs { 30_000 } else { self.plan.slowest_handler_ms.max(slow_ms) };
        // Without ordering, the messages of a batch end one by one, in any order.
        let parts = if self.plan.ordering == "queue" {
            vec![batch]
        } else {
            batch.into_iter().map(|held| vec![held]).collect()
        };
        for part in parts {
            let took = ms(self.plan.random.u64(..=longest));
            self.schedule(took, Happening::Handled(member, part));
        }
    }

    pub fn finish(&mut self, member: usize, batch: Vec<Held>) {
        let outcome = match self.plan.random.u8(..100) {
            _ if self.members[member].host.is_none() => Outcome::Release,
            _ if batch.iter().any(|held| self.is_poison(held.id)) => Outcome::Retry,
            0..3 => Outcome::Retry,
            3 => Outcome::RetryAfter(ms(10)),
            4 => Outcome::Release,
            5 => Outcome::DeadLetter,
            _ => Outcome::Ack,
        };
        let tokens: Vec<_> = batch.iter().map(|held| held.delivery.token).collect();
        for held in batch {
            self.trace(format_args!(
                "{member} {outcome:?} {} at {}",
                self.ledger.sent[held.id].queue, self.ledger.sent[held.id].offset
            ));
            self.ledger.end(held.id, member, self.effect_of(outcome, &held));
        }
        let (now, Some(core)) = (self.clock(member), self.members[member].core_mut()) else { return };
        tokens.into_iter().for_each(|token| _ = core.settle(token, outcome, now));
        // A callback's thread settles and polls in one turn at the lock. Any other thread only settles.
        match self.plan.random.bool() {
            true => self.poll(member),
            false => self.end_call(member),
        }
        self.serve_application(member);
    }

    fn check_wanted(&mut self, member: usize, id: usize, is_retry: bool) {
        let (sent, subscriptions) = (&self.ledger.sent[id], &self.members[member].subscriptions);
        let is_wanted = |subscription: &Subscription| {
            let is_beyond_filter =
                is_retry && matches!(subscription.get(&*sent.queue.topic), Some(Filter::Sql(_)));
            is_beyond_filter || wants(subscription, &sent.queue.topic, sent.tag)
        };
        let name = format!("{} at {}", sent.queue, sent.offset);
        if !subscriptions.iter().any(is_wanted) {
            self.ledger.fail(format!("member {member} got {name}, which it does not subscribe to"));
        } else if id < self.history && self.is_calm() && !self.plan.skews_clocks {
            self.ledger.fail(format!("{name} was replayed from before the first subscription"));
        }
    }

    fn check_lock(&mut self, member: usize, queue: &crate::queue::Queue) {
        let holders = self.cluster.lock_holders(&queue.broker, GROUP, self.now).unwrap();
        let holder = holders.iter().find(|held| held.0 == *queue).map(|held| &held.1);
        let lost_its_locks =
            self.restarts.iter().any(|(node, at)| *node == queue.broker && self.now < *at + ms(30_000));
        if holder.map(String::as_str) != self.members[member].core().map(Core::client_id) && !lost_its_locks {
            self.ledger.fail(format!(
                "member {member} delivered from {queue} without its lock, which {holder:?} holds"
            ));
        }
        // A handler that timed out counts as dead, and so does one of a member that has ended.
        // One that pops holds no lock, so nothing shows it to members that pull once it is cut off.
        let is_cut_off = |other: usize| {
            self.members[other].pops && self.ledger.excuses.iter().any(|excuse| excuse.member == Some(other))
        };
        let is_present =
            |other: usize| other != member && self.members[other].host.is_some() && !is_cut_off(other);
        let is_excused = self.ledger.timed_out.contains(queue)
            || self.restarts.iter().any(|(node, _)| *node == queue.broker);
        let overlapped = self.ledger.handling(queue).find(|other| is_present(*other) && !is_excused);
        if let Some(other) = overlapped {
            self.ledger
                .fail(format!("member {member} delivered from {queue} beside a handler of member {other}"));
        }
    }

    /// Use may stand above the limit after that was lowered, but only one large message may raise it there.
    fn check_budget(&mut self) {
        let largest = self.plan.largest_body;
        // What waits behind a key cannot be dropped, and may leave even a small body no room to inflate.
        let always_fits =
            largest <= SMALLEST_BUDGET / 10 && !(self.plan.compresses && self.plan.ordering == "key");
        let allowance = if always_fits { 0 } else { largest * 9 / 8 + 1024 };
        for member in &mut self.members {
            let (used, limit) = (member.budget.used(), member.budget.limit());
            let before = std::mem::replace(&mut member.last_used, used);
            if used > before && used > limit.max(before) + allowance {
                self.ledger.fail(format!("memory rose from {before} to {used}, past the budget of {limit}"));
            }
        }
    }
}
