//! What is particular to groups that pop: their plans, moves between POP and pulls, and counting attempts.

use std::time::Duration;

use super::ledger::{Excuse, UNNOTICED};
use super::member::Held;
use super::plan::{Plan, Weather, pick};
use super::upheaval::Upheaval;
use super::world::{GROUP, Happening, World};
use crate::consumer::Outcome;
use crate::mock::{Fault, Version};
use crate::names::pop_retry_topics;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::Frame;
use crate::wire::codes::request::*;
use crate::wire::codes::response::SYSTEM_BUSY;

/// One message in so many fails at every attempt.
const POISON_EVERY: usize = 61;
/// A member waits for 10 s, less the time that its requests are on their way.
const TURN_GIVEN_UP_AFTER: Duration = ms(9000);
const QUIET_SECONDS: u64 = 6;
/// For each member, topic and broker.
const IDLE_REQUESTS_PER_SECOND: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct PopPlan {
    pub has_second_engine: bool,
    pub has_retry_topic_v2: bool,
    /// An ACL refuses the lock by which members take turns at placing the group.
    pub refuses_turns: bool,
    /// With this, some messages always fail.
    pub max_retries: Option<u32>,
    /// Some handlers take up to this long, which is several invisible times.
    pub longest_handler_ms: u64,
}

/// Whether it takes or ends a turn at placing the group.
pub fn is_about_turn(frame: &Frame) -> bool {
    String::from_utf8_lossy(&frame.body).contains("_placing")
}

impl Plan {
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.options.retain(|option| option.0 != name);
        self.options.push((name, value.to_string()));
    }

    pub fn patience_to_close(&self) -> Duration {
        ms(10_000 + self.pop.map_or(0, |pop| pop.longest_handler_ms))
    }

    fn popping(mut self) -> Plan {
        let random = &mut self.random;
        self.pop = Some(PopPlan {
            has_second_engine: random.bool(),
            has_retry_topic_v2: random.u8(..4) == 0,
            refuses_turns: random.u8(..4) == 0,
            ..PopPlan::default()
        });
        self.version = Version::V5;
        if self.ordering == "key" {
            self.ordering = "none";
        }
        self.set("ordering", self.ordering);
        self
    }

    pub fn of_pop(seed: u64, weather: Weather) -> Plan {
        let mut plan = Plan::of_group(seed, weather).popping();
        let random = &mut plan.random;
        // A request and its reply can each take 300 ms, and a renewal must be back within half the time.
        let (invisible_ms, max_retries) = (pick(random, &[3000, 10_000]), random.u32(..4));
        let longest_handler_ms = pick(random, &[0, 5 * 3000]);
        plan.pop = plan.pop.map(|pop| PopPlan { max_retries: Some(max_retries), longest_handler_ms, ..pop });
        plan.set("invisible_time_ms", invisible_ms);
        plan.set("max_retries", max_retries);
        plan.set("drain_timeout_ms", 20_000);
        plan
    }

    pub fn of_pop_flow(seed: u64) -> Plan {
        Plan::of_flow(seed).popping()
    }

    pub fn of_pop_upheavals(seed: u64) -> Plan {
        Plan::of_upheavals(seed).popping()
    }

    pub fn of_moves(seed: u64) -> Plan {
        let weather = if seed.is_multiple_of(4) { Weather::Stormy } else { Weather::Calm };
        let mut plan = Plan::of_group(seed, weather).popping();
        plan.upheavals = vec![Upheaval::Move];
        plan.options = vec![("ordering", plan.ordering.into())];
        plan.slowest_handler_ms = 40;
        plan.messages /= 2;
        plan
    }
}

impl World {
    /// As the manual says: the new members start and wait, and then the old ones stop.
    pub fn move_group(&mut self) {
        self.pops = !self.pops;
        for old in (0..self.members.len()).filter(|at| self.members[*at].host.is_some()).collect::<Vec<_>>() {
            self.start_member();
            self.schedule_within(2500, Happening::Retire(old));
        }
    }

    /// The member does nothing for a time, and its connections stay open.
    pub fn freeze(&mut self, member: usize) {
        let lasting = ms(self.plan.random.u64(..20_000));
        self.trace(format_args!("{member} freezes for {lasting:?}"));
        self.members[member].backlog = Some(Vec::new());
        self.is_shaken = true;
        self.excuse(Some(member), None);
        self.schedule(lasting, Happening::Thaw(member));
    }

    pub fn thaw(&mut self, member: usize) {
        self.trace(format_args!("{member} thaws"));
        self.excuse(Some(member), None);
        self.members[member].deadline = self.now;
        // Its handlers may go on before its I/O thread has seen the time.
        self.members[member].backlog.take().into_iter().flatten().for_each(|missed| self.happen(missed));
    }

    pub fn pause_queue(&mut self, member: usize, lasting_ms: u64) {
        let queues = self.members[member].core().map(|core| core.assignment()).unwrap_or_default();
        if let Some(queue) = self.plan.random.choice(queues) {
            self.trace(format_args!("{member} pauses {queue}"));
            self.note_pause(member, lasting_ms);
            self.set_queue_paused(member, &queue, true);
            self.schedule(ms(lasting_ms), Happening::ResumeQueue(member, queue));
        }
    }

    /// A member cannot fill the holes of a paused queue that it pulls, and reports them with its last commit. Under POP that
    /// is the retry queue.
    pub fn note_pause(&mut self, member: usize, lasting_ms: u64) {
        let drain_ms = 1000 + self.plan.pop.map_or(0, |pop| pop.longest_handler_ms);
        let until = &mut self.members[member].may_leave_holes_until;
        *until = (*until).max(self.now + ms(lasting_ms + drain_ms));
    }

    pub fn set_queue_paused(&mut self, member: usize, queue: &Queue, is_paused: bool) {
        self.call(member, |core, now| core.set_paused(crate::consumer::Scope::Queue(queue), is_paused, now));
    }

    /// The second engine stores a queue's offset one reply late. That reply comes again if the next member finds no
    /// peer that is still popping the queue, or pulls.
    pub fn excuse_last_replies(&mut self, leaving: usize) {
        let popped_by = |at: usize| {
            let core = self.members[at].core().filter(|_| self.members[at].pops);
            core.map(|core| core.assignment()).unwrap_or_default()
        };
        // One that has rejoined may still be draining what it had before.
        let peers =
            self.live_members().into_iter().filter(|at| *at != leaving && self.members[*at].changes == 0);
        let still_popped: Vec<_> = peers.flat_map(popped_by).collect();
        if self.plan.pop.is_some_and(|pop| pop.has_second_engine)
            && self.members[leaving].pops
            && (still_popped.is_empty()
                || popped_by(leaving).iter().any(|queue| !still_popped.contains(queue)))
        {
            self.excuse(None, None);
        }
    }

    pub fn note_turn(&mut self, frame: &Frame) {
        if !is_about_turn(frame) {
            return;
        }
        let asked_at = *self.turns_asked_at.entry(frame.body.clone()).or_insert(self.now);
        if frame.header.code == UNLOCK_BATCH_MQ {
            self.turns_asked_at.remove(&frame.body);
        } else if self.plan.weather == Weather::Stormy && self.now >= asked_at + TURN_GIVEN_UP_AFTER {
            self.turn_given_up_at = self.now;
        }
    }

    /// Without turns, or once a fault has made them give up waiting, members that start on a topic together may each
    /// place the group, and the slower one takes back what the other has popped. On the second engine, so does one whose
    /// peers missed the notice that the steward has gone. That excuses only the messages that were popped about then.
    pub fn excuse_placing(&mut self, member: usize) {
        let Some(pop) = self.plan.pop.filter(|_| self.members[member].pops) else { return };
        self.members[member].probed_at = self.now;
        let is_joint = self.members.iter().filter(|any| self.now < any.probed_at + ms(5000)).count() > 1;
        let may_be_unheard =
            self.plan.weather == Weather::Stormy && self.members.iter().any(|any| any.changes > 0);
        let has_no_turns = pop.refuses_turns || self.now < self.turn_given_up_at + UNNOTICED;
        if (has_no_turns && is_joint) || (pop.has_second_engine && may_be_unheard) {
            let at = Time::from_unix((self.now - Time::ZERO) - UNNOTICED + ms(700));
            self.ledger.excuses.push(Excuse { at, member: None, broker: None, queue: None, lasts: false });
        }
    }

    /// Without a fault, nothing but a failure costs a message an attempt.
    pub fn check_attempt(&mut self, held: &Held) {
        let sent = &self.ledger.sent[held.id];
        let is_counted = self.plan.pop.is_some() && self.plan.ordering == "none" && self.is_calm();
        if is_counted && !self.ledger.is_excused(held.id) && held.attempt() != sent.failures + 1 {
            let (queue, offset, attempt) = (&sent.queue, sent.offset, held.attempt());
            self.ledger.fail(format!(
                "{queue} at {offset} came as attempt {attempt} after {} failures",
                sent.failures
            ));
        }
    }

    /// A handler that has timed out at the last attempt has no more say.
    pub fn note_timed_out_dead_letters(&mut self) {
        for id in self.dead_letters() {
            let sent = &mut self.ledger.sent[id];
            sent.is_ended |= sent.was_delivered();
        }
    }

    pub fn is_poison(&self, id: usize) -> bool {
        self.plan.pop.is_some_and(|pop| pop.max_retries.is_some()) && id % POISON_EVERY == POISON_EVERY - 1
    }

    /// What a handler's word must come to.
    pub fn effect_of(&self, outcome: Outcome, held: &Held) -> Outcome {
        let is_last = self.plan.pop.and_then(|pop| pop.max_retries).is_some_and(|most| held.attempt() > most);
        match outcome {
            Outcome::Retry | Outcome::RetryAfter(_) if is_last => Outcome::DeadLetter,
            _ => outcome,
        }
    }

    /// Whether no message is out or waits in a POP retry topic, so that none can come again.
    pub fn is_nothing_popped(&self) -> bool {
        let topics = self.subscriptions.last().unwrap().keys();
        let mut retries = topics
            .flat_map(|topic| pop_retry_topics(GROUP, topic))
            .flat_map(|name| self.cluster.messages(&name));
        self.cluster.hidden_count(GROUP) == 0
            && retries
                .all(|retry| self.cluster.committed_offset(GROUP, &retry.queue).unwrap() > Some(retry.offset))
    }

    /// A broker is too busy for the next few requests of one kind.
    pub fn refuse_next(&mut self, broker: &str) {
        let random = &mut self.plan.random;
        let code =
            pick(random, &[POP_MESSAGE, BATCH_ACK_MESSAGE, CHANGE_MESSAGE_INVISIBLETIME, NOTIFICATION]);
        let (count, fault) = (random.u32(1..4), Fault::Fail { code: SYSTEM_BUSY, remark: "busy".into() });
        self.trace(format_args!("{broker} refuses [{code}] {count} times"));
        self.cluster.script(broker, code, count, fault).unwrap();
        self.ledger.excuses.push(Excuse {
            at: self.now,
            member: None,
            broker: Some(broker.into()),
            queue: None,
            lasts: true,
        });
    }

    /// Members that have nothing to do must leave the brokers in peace.
    pub fn check_quiet(&mut self) -> Result<(), String> {
        let popped =
            |world: &World| world.ledger.sent.iter().map(|sent| sent.touched_by.len()).sum::<usize>();
        let delivered =
            |world: &World| world.ledger.sent.iter().map(|sent| sent.deliveries.len()).sum::<usize>();
        let is_paused = |due: &Happening| matches!(due, Happening::ResumeQueue(..));
        self.run_until("the last pause", |world| !world.agenda.values().any(is_paused))?;
        let doubt_ends = self.now + if self.plan.weather == Weather::Calm { ms(0) } else { UNNOTICED };
        loop {
            let (start, requests) = (self.now, self.pop_request_count());
            let (popped_before, delivered_before) = (popped(self), delivered(self));
            self.run_until("a quiet time", |world| world.now >= start + ms(QUIET_SECONDS * 1000))?;
            // The repeats after a failover may come late. And messages go round until a lost question to a peer is asked again.
            if delivered(self) > delivered_before || (start < doubt_ends && popped(self) > popped_before) {
                continue;
            }
            let readers =
                self.live_members().len() * self.plan.brokers as usize * (self.plan.topics.len() + 1);
            return match self.pop_request_count() - requests {
                count if count > readers as u64 * QUIET_SECONDS * IDLE_REQUESTS_PER_SECOND => {
                    Err(format!("idle members made {count} requests"))
                }
                _ => Ok(()),
            };
        }
    }

    fn pop_request_count(&self) -> u64 {
        let count = |node: &String| {
            [POP_MESSAGE, NOTIFICATION]
                .map(|code| self.cluster.request_count(node, code).unwrap())
                .iter()
                .sum::<u64>()
        };
        self.node_names().iter().map(count).sum()
    }
}
