//! The judge. It knows only what was sent, what handlers saw, and which faults there were.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::consumer::Outcome;
use crate::queue::Queue;
use crate::time::{Time, ms};

/// How long a member may take to notice a fault, during which it and another can read the same queue.
pub const UNNOTICED: Duration = ms(20_000);

/// Whom a message must reach.
#[derive(Debug, PartialEq)]
pub enum Debt {
    /// It was stored before the group's first subscription, or its broker has lost it.
    Nobody,
    /// The group, if each of its subscriptions wants it. Otherwise one of these members, each with a count of its
    /// changes, if any of them stays as it was.
    Group { wanted_by: Vec<(usize, u32)> },
}

pub struct Sent {
    pub queue: Queue,
    pub offset: i64,
    pub body_len: usize,
    pub tag: &'static str,
    pub debt: Debt,
    /// The message before it that it must not overtake.
    follows: Option<usize>,
    pub deliveries: Vec<(Time, usize)>,
    /// Handlers that have it, by member.
    running: Vec<usize>,
    /// Members that popped it, or moved the queue's committed offset back over it.
    pub touched_by: Vec<usize>,
    first_popped: Option<Time>,
    /// How often a handler has asked for a retry.
    pub failures: u32,
    /// A handler has acknowledged it or given it up for dead.
    pub is_ended: bool,
    pub is_acknowledged: bool,
}

impl Sent {
    pub fn was_delivered(&self) -> bool {
        !self.deliveries.is_empty()
    }
}

/// Something that may repeat messages. What is left out applies to all.
#[derive(Debug)]
pub struct Excuse {
    pub at: Time,
    pub member: Option<usize>,
    pub broker: Option<String>,
    pub queue: Option<Queue>,
    /// Whether it goes on for longer than it takes to notice, as an unfenced take does.
    pub lasts: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub sent: Vec<Sent>,
    last_of_lane: BTreeMap<(Queue, u8), usize>,
    last_commits: BTreeMap<Queue, i64>,
    pub excuses: Vec<Excuse>,
    pub timed_out: Vec<Queue>,
    pub fault: Option<String>,
    pub has_filters: bool,
    /// When the group last turned out to have begun earlier.
    pub went_back_at: Option<Time>,
}

impl Ledger {
    pub fn fail(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
    }

    /// Messages of one queue and `lane` must keep their order.
    pub fn send(
        &mut self,
        (queue, offset): (Queue, i64),
        body_len: usize,
        tag: &'static str,
        lane: Option<u8>,
        debt: Debt,
    ) {
        let follows = lane.and_then(|lane| self.last_of_lane.insert((queue.clone(), lane), self.sent.len()));
        let (deliveries, running, touched_by) = Default::default();
        self.sent.push(Sent {
            queue,
            offset,
            body_len,
            tag,
            debt,
            follows,
            deliveries,
            running,
            touched_by,
            first_popped: None,
            failures: 0,
            is_ended: false,
            is_acknowledged: false,
        });
    }

    pub fn destroy(&mut self, is_lost: impl Fn(&Sent) -> bool) {
        self.sent.iter_mut().filter(|sent| is_lost(sent)).for_each(|sent| sent.debt = Debt::Nobody);
    }

    /// `batch` holds the messages that came before it in the same batch.
    pub fn deliver(&mut self, id: usize, member: usize, batch: &[usize], now: Time) {
        self.sent[id].deliveries.push((now, member));
        let sent = &self.sent[id];
        let name = format_args!("{} at {}", sent.queue, sent.offset);
        let mut fault = None;
        if (sent.is_ended || !sent.running.is_empty()) && !self.is_excused(id) {
            fault = Some(format!("{name} was repeated for no reason: {:?}", sent.deliveries));
        }
        if let Some(earlier) = sent.follows.filter(|earlier| !batch.contains(earlier)) {
            let is_overlapped = !self.sent[earlier].running.is_empty() && !self.is_excused(earlier);
            // Under a filter, the earlier one may never come. If it does, it is too late.
            // Even one that has failed is passed over by a narrower member, once those that wanted it have left.
            let is_passed =
                self.last_commits.get(&sent.queue).is_some_and(|at| *at > self.sent[earlier].offset);
            let is_due = !self.has_filters
                || (self.sent[earlier].tag == sent.tag
                    && !self.sent[earlier].deliveries.is_empty()
                    && !is_passed);
            if (is_due && !self.sent[earlier].is_ended) || is_overlapped {
                fault = Some(format!("{name} overtook offset {}", self.sent[earlier].offset));
            }
        }
        // A member whose clock is behind may take a young group back to messages from before its beginning.
        let is_first = sent.deliveries.len() == 1 && sent.debt != Debt::Nobody;
        let mut later = self.sent[id + 1..].iter().filter(|_| self.has_filters && is_first);
        // A later one that has only failed comes again after this, which a narrower filter had passed over.
        // So does one from before the group went back to its beginning.
        let is_undone = |later: &Sent| {
            self.went_back_at
                .is_some_and(|at| later.deliveries.last().is_some_and(|last| last.0 < at + UNNOTICED))
        };
        let has_had_effect =
            |later: &Sent| (later.is_ended || !later.running.is_empty()) && !is_undone(later);
        if let Some(later) = later.find(|later| later.follows == Some(id) && has_had_effect(later)) {
            fault = Some(format!("{name} came after offset {}", later.offset));
        }
        self.sent[id].running.push(member);
        fault.into_iter().for_each(|fault| self.fail(fault));
    }

    pub fn end(&mut self, id: usize, member: usize, outcome: Outcome) {
        let sent = &mut self.sent[id];
        if let Some(at) = sent.running.iter().position(|running| *running == member) {
            sent.running.remove(at);
        }
        sent.failures += u32::from(matches!(outcome, Outcome::Retry | Outcome::RetryAfter(_)));
        sent.is_acknowledged |= outcome == Outcome::Ack;
        sent.is_ended |= matches!(outcome, Outcome::Ack | Outcome::DeadLetter);
    }

    /// The members whose handlers have a message of the queue.
    pub fn handling(&self, queue: &Queue) -> impl Iterator<Item = usize> {
        let running = self.sent.iter().filter(move |sent| !sent.running.is_empty() && sent.queue == *queue);
        running.flat_map(|sent| sent.running.iter().copied())
    }

    pub fn commit(&mut self, member: usize, queue: &Queue, offset: i64) {
        let undone = offset..self.last_commits.insert(queue.clone(), offset).unwrap_or(offset);
        for sent in self.sent.iter_mut().filter(|sent| undone.contains(&sent.offset) && sent.queue == *queue)
        {
            sent.touched_by.push(member);
        }
    }

    pub fn note_popped(&mut self, id: usize, member: usize, now: Time) {
        self.sent[id].touched_by.push(member);
        self.sent[id].first_popped.get_or_insert(now);
    }

    pub fn check_commit(&mut self, queue: &Queue, offset: i64) {
        let is_skipped =
            |sent: &&Sent| sent.offset < offset && sent.deliveries.is_empty() && sent.queue == *queue;
        if let Some(skipped) = self.sent.iter().find(is_skipped) {
            self.fail(format!("{queue} was committed past {}, which no handler has seen", skipped.offset));
        }
    }

    pub fn is_excused(&self, id: usize) -> bool {
        let sent = &self.sent[id];
        let had_a_part = |member| {
            sent.deliveries.iter().any(|delivery| delivery.1 == member) || sent.touched_by.contains(&member)
        };
        // After a move to POP, a message may have been delivered before it was first popped.
        let first_delivered = sent.deliveries.first().map(|delivery| delivery.0);
        let first_taken = sent.first_popped.into_iter().chain(first_delivered).min();
        self.excuses.iter().any(|excuse| {
            let is_its_queue = |queue: &Queue| *queue == sent.queue || queue.topic.starts_with('%');
            (excuse.lasts || first_taken.is_some_and(|taken| excuse.at + UNNOTICED >= taken))
                && excuse.member.is_none_or(had_a_part)
                && excuse.broker.as_ref().is_none_or(|broker| *broker == sent.queue.broker)
                && excuse.queue.as_ref().is_none_or(is_its_queue)
        })
    }
}

#[test]
fn a_repeat_is_traced_to_a_cut_member_that_committed_behind_its_peer() {
    for commits_behind in [false, true] {
        let (mut ledger, queue, now) = (Ledger::default(), Queue::new("A", "broker-a", 0), Time::ZERO);
        ledger.send((queue.clone(), 0), 8, "a", None, Debt::Nobody);
        ledger.excuses.push(Excuse { at: now, member: Some(1), broker: None, queue: None, lasts: false });
        ledger.deliver(0, 0, &[], now);
        ledger.end(0, 0, Outcome::Ack);
        ledger.commit(0, &queue, 1);
        if commits_behind {
            ledger.commit(1, &queue, 0);
        }
        ledger.deliver(0, 2, &[], now);
        assert_eq!(ledger.fault.is_none(), commits_behind);
    }
}
