//! Keeps a topic's [marks](Mark) the same on every node, so that any of them can tell where the group began.
//!
//! A node without a mark is not written until an [inquiry](Inquiry) has looked at what else it holds. If
//! nodes tell of different first subscriptions, the earliest counts, and the other one's queues go back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::brokers::Brokers;
use super::inquiry::{Earlier, Finding, Inquiry, Subscribed, began_ms};
use super::request::{InquiryRequest, Request, TopicRequest};
use crate::config::Start;
use crate::consumer::assignment::Home;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::marks::{Mark, OriginId};
use crate::consumer::topics::Topic;
use crate::error::{Error, Result};
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::{Frame, offsets};

/// Marks are read more often while the group is young, since a member that subscribed earlier may yet lower them.
const READ_AGAIN_LEAST: Duration = ms(1000);
const READ_AGAIN_MOST: Duration = ms(60_000);
/// How long a first subscription waits for a node of the route. A broker that it leaves out is later read from its
/// beginning, which under `from=last` is worth a long wait.
const PATIENCE_FROM_LAST: Duration = ms(10_000);
const PATIENCE: Duration = ms(500);

pub(super) struct Origin {
    subscribed: Subscribed,
    nodes: BTreeMap<Address, Node>,
    /// What each broker's nodes should hold, by its name.
    adopted: BTreeMap<String, Mark>,
    /// For each origin that has been seen, the time before which it cannot have begun.
    beginnings: BTreeMap<OriginId, i64>,
    inquiry: Option<Inquiry>,
    last_inquiry: u64,
    has_probed: bool,
    inquiry_backoff: Backoff,
    /// When the member stops waiting for nodes that do not answer.
    patient_until: Option<Time>,
    /// The last failure on each broker, until a request succeeds there.
    errors: BTreeMap<String, Error>,
    /// Something has changed that the topic's queues may be waiting for.
    has_news: bool,
}

struct Node {
    broker: String,
    /// When the member registered there. What it knew before that, the node may have lost.
    since: Time,
    holds: Holds,
    /// Its queues may be read: it has the mark, or has refused it.
    is_ready: bool,
    /// What it holds beside the mark has been taken into account.
    is_examined: bool,
    in_flight: bool,
    read_due: Time,
    backoff: Backoff,
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Unknown,
    NoMark,
    Sealed(Mark),
}

/// The nodes that keep the group's offsets, with their brokers' names, and since when each has been in reach.
fn offset_keepers(topic: &Topic, brokers: &Brokers) -> Vec<(Address, String, Option<Time>)> {
    match brokers.store.file() {
        Some(file) => {
            let mut names = file.marked_brokers();
            names.extend(topic.brokers().map(|broker| broker.name.as_str()));
            names.into_iter().map(|name| (name.into(), name.into(), Some(Time::ZERO))).collect()
        }
        None => (brokers.nodes().0.iter())
            .map(|(address, node)| {
                (address.clone(), node.broker.to_string(), node.home.as_ref().map(|home| home.since))
            })
            .collect(),
    }
}

fn earliest(began: &BTreeMap<OriginId, i64>) -> Option<Earlier> {
    let (began_ms, origin) = began.iter().map(|(origin, began_ms)| (*began_ms, *origin)).min()?;
    Some(Earlier { origin, began_ms })
}

impl Origin {
    /// `first_number` keeps replies to an earlier subscription of the same topic from being taken for this one's.
    pub fn new(now: Time, first_number: u64) -> Origin {
        Origin {
            subscribed: Subscribed { at: now, was_missing: false },
            nodes: BTreeMap::new(),
            adopted: BTreeMap::new(),
            beginnings: BTreeMap::new(),
            inquiry: None,
            last_inquiry: first_number,
            has_probed: false,
            inquiry_backoff: Backoff::default(),
            patient_until: None,
            errors: BTreeMap::new(),
            has_news: false,
        }
    }

    pub fn note_missing_topic(&mut self) {
        self.subscribed.was_missing = true;
    }

    pub fn mark_of(&self, broker: &str) -> Option<Mark> {
        self.adopted.get(broker).copied()
    }

    /// Gives nothing while the node lacks the mark, or a search may yet find that the group began earlier.
    pub fn beginning_at(&self, broker: &str, home: &Home) -> Option<Mark> {
        let is_searching = self.inquiry.as_ref().is_some_and(|inquiry| inquiry.has_probed);
        self.mark_of(broker).filter(|_| self.is_ready_at(&home.address, home.since) && !is_searching)
    }

    pub fn error_on(&self, broker: &str) -> Option<&Error> {
        self.errors.get(broker)
    }

    pub fn is_ready_at(&self, node: &str, since: Time) -> bool {
        self.nodes.get(node).is_some_and(|node| node.is_ready && node.since == since)
    }

    pub fn read_again(&mut self) {
        self.nodes.values_mut().for_each(|node| node.read_due = Time::ZERO);
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Of members that start a group together, one that subscribed later may have been quicker to leave its mark.
    fn adopt_found(&mut self, marks: impl IntoIterator<Item = (String, Mark)>, cx: &Context<'_>) {
        let lower = |(broker, mut mark): (String, Mark)| {
            let has_time = self.mark_of(&broker).is_some_and(|known| known.began_ms > Mark::BEGINNING);
            if cx.options.from == Start::Last && mark.origin != OriginId::PLAIN && !has_time {
                let subscribed = Subscribed { was_missing: false, ..self.subscribed };
                mark.began_ms = began_ms(mark.began_ms - 1, subscribed, cx.now);
            }
            (broker, mark)
        };
        let marks: Vec<_> = marks.into_iter().map(lower).collect();
        self.adopt(marks);
    }

    /// Takes marks that were found or decided on. An origin that began later than another takes that one's time,
    /// and a new id that voids its offsets.
    fn adopt(&mut self, marks: impl IntoIterator<Item = (String, Mark)>) {
        let old = std::mem::take(&mut self.adopted);
        let all: Vec<_> = old.clone().into_iter().chain(marks).collect();
        for (_, mark) in &all {
            let began_ms = self.beginnings.entry(mark.origin).or_insert(mark.began_ms);
            *began_ms = mark.began_ms.max(*began_ms);
        }
        let began = &self.beginnings;
        let Some(first) = earliest(began) else { return };
        for (broker, mark) in all {
            // The later origin gets an id of its own. A node that is down may hold bookmarks under the earlier one's.
            let mut origin = mark.origin;
            while began.get(&origin).is_some_and(|began_ms| *began_ms > first.began_ms) {
                origin = origin.successor();
            }
            let began_ms = mark.began_ms.min(first.began_ms);
            let adopted = self.adopted.entry(broker).or_insert(Mark { origin, began_ms, is_sealed: true });
            // A member that knew only a new replica has made up its mark, which must not void the master's bookmarks.
            let is_made_up = adopted.origin == origin && adopted.began_ms.min(began_ms) == Mark::BEGINNING;
            adopted.origin = adopted.origin.min(origin);
            adopted.began_ms = match is_made_up {
                true => adopted.began_ms.max(began_ms).min(first.began_ms),
                false => adopted.began_ms.min(began_ms),
            };
        }
        self.has_news |= self.adopted != old;
    }

    fn follow(&mut self, address: &Address, broker: &str, since: Time) -> &mut Node {
        let old = self.nodes.get(address);
        if old.is_none_or(|old| old.since != since) {
            let node = Node {
                broker: broker.into(),
                since,
                holds: Holds::Unknown,
                is_ready: false,
                is_examined: old.is_some_and(|old| old.is_examined && old.broker == broker),
                in_flight: false,
                read_due: Time::ZERO,
                backoff: Backoff::default(),
            };
            self.nodes.insert(address.clone(), node);
        }
        self.nodes.get_mut(address).expect("it is there by now")
    }

    pub fn advance(&mut self, topic: &Topic, brokers: &mut Brokers, cx: &mut Context<'_>) {
        if topic.is_retry || topic.route.is_none() {
            return;
        }
        self.pursue_inquiry(topic, brokers, cx);
        let keepers = offset_keepers(topic, brokers);
        self.nodes.retain(|address, _| keepers.iter().any(|keeper| keeper.0 == *address));
        // The retry topic's route may name brokers that know the group and no longer have this topic.
        let retry_topic = cx.topics.named(cx.member.retry_topic());
        let has_routes = retry_topic.is_none_or(|topic| topic.route.is_some() || topic.is_missing);
        let (mut unmarked, mut unheard) = (BTreeMap::new(), Vec::new());
        for (address, broker, since) in keepers {
            let Some(since) = since else {
                unheard.push(broker);
                continue;
            };
            let node = self.follow(&address, &broker, since);
            unheard.extend((node.holds == Holds::Unknown).then(|| broker.clone()));
            if node.holds == Holds::NoMark && !node.is_examined {
                unmarked.insert(address, broker);
            } else {
                self.keep_mark(topic, &address, brokers, cx);
            }
        }
        if self.inquiry.is_some() || unmarked.is_empty() {
            return;
        }
        let patience = if cx.options.from == Start::Last { PATIENCE_FROM_LAST } else { PATIENCE };
        let patient_until = *self.patient_until.get_or_insert(cx.now + patience);
        let earlier = earliest(&self.beginnings);
        let has_heard_enough = match earlier {
            // A new replica gets its master's mark, if that can be had.
            Some(_) => {
                unmarked.values().all(|name| self.adopted.contains_key(name) || !unheard.contains(name))
            }
            None => has_routes && unheard.is_empty(),
        };
        if (has_heard_enough || cx.is_due(patient_until)) && cx.is_due(self.inquiry_backoff.until) {
            self.last_inquiry += 1;
            self.inquiry =
                Some(Inquiry::new(self.last_inquiry, topic, unmarked, earlier, patient_until, brokers));
            cx.wake_at(cx.now);
        }
    }

    /// Reads one node's mark, or writes it, when that is due.
    fn keep_mark(&mut self, topic: &Topic, address: &Address, brokers: &mut Brokers, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(address) else { return };
        if node.in_flight || !cx.is_due(node.backoff.until) {
            return;
        }
        let written = match self.adopted.get(&node.broker) {
            _ if cx.is_due(node.read_due) => None,
            Some(mark) if node.holds != Holds::Sealed(*mark) => Some(*mark),
            _ => return,
        };
        node.in_flight = true;
        let queue = Mark::queue(cx.member.group(), &topic.name, &node.broker);
        let request = Request::Topic(topic.name.clone(), TopicRequest::Mark { since: node.since, written });
        match written {
            Some(mark) => brokers.update_offset(address, &queue, mark.encode(), request, cx),
            None => brokers.query_offset(address, &queue, request, cx),
        }
    }

    fn pursue_inquiry(&mut self, topic: &Topic, brokers: &mut Brokers, cx: &mut Context<'_>) {
        let Some(inquiry) = &mut self.inquiry else { return };
        let Some(finding) = inquiry.pursue(topic, self.subscribed, &self.adopted, brokers, cx) else {
            return;
        };
        let Finding { marks, examined, has_failed } = finding;
        self.has_probed |= inquiry.has_probed;
        self.has_news |= inquiry.has_probed;
        self.inquiry = None;
        if has_failed {
            self.inquiry_backoff.fail(cx.now);
        }
        self.adopt_found(marks, cx);
        for (_, node) in self.nodes.iter_mut().filter(|(address, _)| examined.contains(address)) {
            node.is_examined = true;
        }
    }

    pub fn handle_inquiry_reply(
        &mut self,
        topic: &Topic,
        request: &InquiryRequest,
        (address, result): (&str, Result<Frame>),
        cx: &mut Context<'_>,
    ) {
        if let Some(inquiry) = &mut self.inquiry
            && let Err(error) = inquiry.handle_reply(topic, request, (address, result), cx)
        {
            self.report_failure(topic, &request.broker, error, cx);
        }
    }

    /// The reply is to a read of the node's mark, or to the write of `written`.
    pub fn handle_mark_reply(
        &mut self,
        topic: &Topic,
        (since, written): (Time, Option<Mark>),
        (address, result): (&str, Result<Frame>),
        cx: &mut Context<'_>,
    ) {
        let Some(node) = self.nodes.get_mut(address).filter(|node| node.since == since) else { return };
        let (broker, was_ready) = (node.broker.clone(), node.is_ready);
        node.in_flight = false;
        // A node that will not take the mark must not stop its queues.
        node.is_ready |= written.is_some() && result.is_ok();
        let held = result.and_then(|reply| match written {
            Some(mark) => reply.success(address).map(|_| Some(mark)),
            None => Ok(offsets::stored(reply, address)?.and_then(Mark::decode).filter(|mark| mark.is_sealed)),
        });
        match &held {
            Ok(mark) => {
                node.holds = mark.map_or(Holds::NoMark, Holds::Sealed);
                node.is_examined |= mark.is_some();
                node.is_ready |= mark.is_some();
                node.backoff = Backoff::default();
                let age = ms(cx.now.unix_ms().abs_diff(mark.map_or(0, |mark| mark.began_ms)));
                let age = if self.has_probed { age.min(cx.now - self.subscribed.at) } else { age };
                node.read_due = cx.now + age.clamp(READ_AGAIN_LEAST, READ_AGAIN_MOST);
            }
            Err(_) => node.backoff.fail(cx.now),
        }
        self.has_news |= node.is_ready != was_ready;
        match held {
            Ok(mark) => {
                self.errors.remove(&broker);
                self.adopt_found(mark.map(|mark| (broker, mark)), cx);
            }
            Err(error) => self.report_failure(topic, &broker, error, cx),
        }
    }

    fn report_failure(&mut self, topic: &Topic, broker: &str, error: Error, cx: &mut Context<'_>) {
        // A member that has left needs no answer.
        if cx.member.is_in_group() {
            let error = error.during(format_args!(
                "reading the offsets that tell where the group began on {}",
                topic.shown
            ));
            self.errors.insert(broker.into(), error.clone());
            cx.events.recurring(broker, error, cx.now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(masters: &str, began_ms: i64) -> Mark {
        Mark { origin: OriginId::of(masters), began_ms, is_sealed: true }
    }

    fn voided(masters: &str, began_ms: i64) -> Mark {
        Mark { origin: OriginId::of(masters).successor(), ..mark(masters, began_ms) }
    }

    #[test]
    fn an_origin_that_only_seemed_earlier_is_voided_when_its_true_beginning_shows() {
        let mut origin = Origin::new(Time::ZERO, 0);
        origin.adopt([("a".into(), mark("first", 100)), ("b".into(), mark("second", Mark::BEGINNING))]);
        let mut later_member = Origin::new(Time::ZERO, 0);
        later_member.adopt([("a".into(), origin.mark_of("a").unwrap()), ("a".into(), mark("second", 900))]);
        assert_ne!(later_member.mark_of("a").unwrap().origin, OriginId::of("second"));
    }

    #[test]
    fn of_two_first_subscriptions_the_earlier_counts_on_every_broker() {
        let mut origin = Origin::new(Time::ZERO, 0);
        origin.adopt([("c".into(), mark("cd", 900)), ("d".into(), mark("cd", 5))]);
        origin.adopt([("a".into(), mark("ab", 100)), ("b".into(), mark("ab", 120))]);
        let adopted = ["a", "b", "c", "d"].map(|broker| origin.mark_of(broker).unwrap());
        assert_eq!(adopted, [mark("ab", 100), mark("ab", 120), voided("cd", 120), voided("cd", 5)]);
    }

    #[test]
    fn an_origin_that_has_given_way_does_not_come_back_through_a_replica() {
        for (first, second) in [("a", "b"), ("b", "a")] {
            let mut origin = Origin::new(Time::ZERO, 0);
            origin.adopt([(second.into(), mark(second, 900)), (first.into(), mark(first, 100))]);
            origin.adopt([(first.into(), mark(second, Mark::BEGINNING))]);
            assert_eq!(origin.mark_of(second), Some(voided(second, 100)));
        }
    }

    #[test]
    fn a_mark_that_was_made_up_for_a_new_replica_gives_way_to_its_masters() {
        for times in [[Mark::BEGINNING, 120], [120, Mark::BEGINNING]] {
            let mut origin = Origin::new(Time::ZERO, 0);
            origin.adopt([("a".into(), mark("ab", 100))]);
            times.into_iter().for_each(|time| origin.adopt([("b".into(), mark("ab", time))]));
            assert_eq!(origin.mark_of("b"), Some(mark("ab", 120)));
        }
    }

    #[test]
    fn two_that_passed_over_nothing_both_stand() {
        let mut origin = Origin::new(Time::ZERO, 0);
        for broker in ["a", "b"] {
            origin.adopt([(broker.into(), mark(broker, Mark::BEGINNING))]);
        }
        for broker in ["a", "b"] {
            assert_eq!(origin.mark_of(broker), Some(mark(broker, Mark::BEGINNING)));
        }
    }
}
