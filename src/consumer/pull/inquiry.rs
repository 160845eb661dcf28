//! Decides which [mark](Mark) the nodes get that have none.
//!
//! Any trace that the group has read the topic makes all of their messages the group's to read. Only without one
//! is it a first subscription, and under `from=last` that begins after each broker's newest message.
//!
//! Members that start together each make an inquiry. They need no lock: each reads the marks again before it
//! decides, keeps the lower of two times, and marks every node before it seals any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::brokers::Brokers;
use super::request::{InquiryRequest, Question, Request, TopicRequest};
use crate::address::is_proxied;
use crate::cluster::BrokerRoute;
use crate::config::{Model, Start};
use crate::consumer::context::Context;
use crate::consumer::marks::{FIRST_START_QUEUE_ID, Mark, OriginId};
use crate::consumer::probe::{Probe, Target, check_searching_group, searching_group};
use crate::consumer::search::Search;
use crate::consumer::topics::Topic;
use crate::error::Result;
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::codes::response;
use crate::wire::reports::Progress;
use crate::wire::{Frame, fastjson, offsets};

const IN_FLIGHT_MAX: usize = 64;
/// What a probe counts for among the pulls that a broker is given at once.
pub(super) const PROBE_LOAD: u32 = 2;
/// A member's clock that is further than this behind a stored message would replay too much to be of use.
const CLOCK_TOLERANCE: Duration = ms(1000);
const BUSY_BROKER_PAUSE: Duration = ms(10);

/// The application's call to subscribe.
#[derive(Clone, Copy)]
pub(super) struct Subscribed {
    pub at: Time,
    /// The topic did not exist at some time since then.
    pub was_missing: bool,
}

/// The first subscription that other nodes tell of.
#[derive(Clone, Copy)]
pub(super) struct Earlier {
    pub origin: OriginId,
    /// It began no earlier than this.
    pub began_ms: i64,
}

/// How an inquiry has ended.
#[derive(Default)]
pub(super) struct Finding {
    /// By broker.
    pub marks: Vec<(String, Mark)>,
    /// The nodes that may be given their brokers' marks. The others need another inquiry.
    pub examined: Vec<Address>,
    pub has_failed: bool,
}

pub(super) struct Inquiry {
    number: u64,
    step: Step,
    /// The nodes that it is about, with their brokers' names.
    nodes: BTreeMap<Address, String>,
    earlier: Option<Earlier>,
    /// Until then a first subscription starts over rather than leave a node out.
    patient_until: Time,
    unsent: VecDeque<InquiryRequest>,
    in_flight: usize,
    failed: BTreeSet<Address>,
    has_failed: bool,
    /// Brokers on which the group has left offsets.
    traced: BTreeSet<String>,
    /// How early the group may have left them.
    traced_ms: Option<i64>,
    /// When each broker stored its newest message; in the end, the newest of those that the group passes over.
    newest_ms: BTreeMap<String, i64>,
    marks: Vec<(String, Mark)>,
    pub has_probed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Traces,
    StoreTimes,
    /// Where messages have come since the call to subscribe, the last one before it is looked for. So members agree on
    /// the beginning unless a message lies between their calls.
    Searching,
    Marks,
    Proposing,
}

impl Inquiry {
    pub fn new(
        number: u64,
        topic: &Topic,
        nodes: BTreeMap<Address, String>,
        earlier: Option<Earlier>,
        patient_until: Time,
        brokers: &Brokers,
    ) -> Inquiry {
        let mut inquiry = Inquiry {
            number,
            step: Step::Traces,
            nodes,
            earlier,
            patient_until,
            unsent: VecDeque::new(),
            in_flight: 0,
            failed: BTreeSet::new(),
            has_failed: false,
            traced: BTreeSet::new(),
            traced_ms: None,
            newest_ms: BTreeMap::new(),
            marks: Vec::new(),
            has_probed: false,
        };
        match brokers.store.file() {
            // A file is never away, so all that it knows is known at once.
            Some(file) if earlier.is_none() && file.has_topic(&topic.name) => {
                inquiry.traced.extend(inquiry.nodes.values().cloned());
            }
            Some(_) => {}
            None => inquiry.ask_every_node(|broker| {
                // A static topic takes no offset under an id that is none of its queues'.
                let first_start = (!topic.is_static()).then_some(Question::FirstStart);
                topic.queue_ids_on(broker).map(Question::Offset).chain(first_start).collect()
            }),
        }
        inquiry
    }

    fn ask_every_node(&mut self, mut questions: impl FnMut(&str) -> Vec<Question>) {
        for (node, broker) in &self.nodes {
            let request = |question| InquiryRequest {
                number: self.number,
                node: node.clone(),
                broker: broker.clone(),
                question,
            };
            self.unsent.extend(questions(broker).into_iter().map(request));
        }
    }

    /// Sends what can be sent, and returns the finding once there is one. `known` are the marks that are adopted.
    pub fn pursue(
        &mut self,
        topic: &Topic,
        subscribed: Subscribed,
        known: &BTreeMap<String, Mark>,
        brokers: &mut Brokers,
        cx: &mut Context<'_>,
    ) -> Option<Finding> {
        while self.in_flight < IN_FLIGHT_MAX {
            match self.unsent.pop_front() {
                Some(request) if self.failed.contains(&request.node) => {}
                Some(request) => self.send(topic, request, brokers, cx)?,
                None if self.in_flight > 0 => break,
                None => {
                    if let Some(finding) = self.end_step(topic, subscribed, known, cx) {
                        return Some(finding);
                    }
                }
            }
        }
        None
    }

    /// Gives nothing if the question has to wait for a busy broker.
    fn send(
        &mut self,
        topic: &Topic,
        request: InquiryRequest,
        brokers: &mut Brokers,
        cx: &mut Context<'_>,
    ) -> Option<()> {
        let question = request.question;
        let address = match topic.broker(&request.broker).and_then(|broker| brokers.nodes().home(broker)) {
            _ if !question.is_probe() => request.node.clone(),
            Some(home) if brokers.has_room(&home.address, true) => home.address,
            Some(_) => {
                self.unsent.push_front(request);
                cx.wake_at(cx.now + BUSY_BROKER_PAUSE);
                return None;
            }
            None => {
                self.failed.insert(request.node);
                return Some(());
            }
        };
        self.in_flight += 1;
        let (group, broker) = (cx.member.group(), request.broker.clone());
        let (queue, mark_queue) =
            (|id| Queue::new(&*topic.name, &broker, id), Mark::queue(group, &topic.name, &broker));
        let group = if question.is_probe() { searching_group(cx) } else { group };
        let request = Request::Topic(topic.name.clone(), TopicRequest::Inquiry(request));
        match question {
            Question::FirstStart => brokers.query_offset(&address, &queue(FIRST_START_QUEUE_ID), request, cx),
            Question::Offset(id) => brokers.query_offset(&address, &queue(id), request, cx),
            Question::Mark => brokers.query_offset(&address, &mark_queue, request, cx),
            Question::Propose(mark) => {
                brokers.update_offset(&address, &mark_queue, mark.encode(), request, cx)
            }
            Question::Progress => brokers.outbox.send(&address, offsets::progress(group), request),
            Question::Ends(id) => {
                brokers.outbox.send(&address, Target::Ends.request(group, &queue(id)), request)
            }
            Question::Before(id, search) => {
                brokers.outbox.send(&address, search.question().request(group, &queue(id)), request)
            }
            Question::StoreTime(id, offset) => {
                brokers.outbox.send(&address, Target::Record(offset).request(group, &queue(id)), request)
            }
        }
        if question.is_probe() {
            brokers.begin_fetch(&address, PROBE_LOAD);
            self.has_probed = true;
        }
        Some(())
    }

    pub fn handle_reply(
        &mut self,
        topic: &Topic,
        request: &InquiryRequest,
        (address, result): (&str, Result<Frame>),
        cx: &Context<'_>,
    ) -> Result<()> {
        if request.number != self.number {
            return Ok(());
        }
        self.in_flight -= 1;
        match result.and_then(|reply| self.learn(topic, request, (address, reply), cx)) {
            Ok(follow_up) => {
                let (number, node, broker) = (self.number, request.node.clone(), request.broker.clone());
                if let Some(question) = follow_up {
                    self.unsent.push_front(InquiryRequest { number, node, broker, question });
                }
                Ok(())
            }
            Err(error) => {
                self.failed.insert(request.node.clone());
                Err(error)
            }
        }
    }

    /// Returns the question that the answer leads to.
    fn learn(
        &mut self,
        topic: &Topic,
        request: &InquiryRequest,
        (address, reply): (&str, Frame),
        cx: &Context<'_>,
    ) -> Result<Option<Question>> {
        if request.question.is_probe() {
            check_searching_group(&reply, address, cx)?;
        }
        let (broker, is_doubtful) = (request.broker.clone(), offsets::may_mean_none(&reply));
        match request.question {
            Question::FirstStart if is_doubtful => return Ok(Some(Question::Progress)),
            Question::FirstStart => {
                if let Some(time_ms @ 1..) = offsets::stored(reply, address)? {
                    self.traced.insert(broker);
                    self.note_trace_time(time_ms);
                }
            }
            Question::Offset(_) => {
                if !is_doubtful && offsets::stored(reply, address)?.is_some() {
                    self.traced.insert(broker);
                }
            }
            // A proxy in front of 4.9 cannot tell, and in doubt the group has been here.
            Question::Progress if reply.header.code == response::REQUEST_CODE_NOT_SUPPORTED => {
                self.traced.insert(broker);
            }
            Question::Progress => {
                let progress: Progress = fastjson::from_slice(&reply.success(address)?.body)?;
                if progress.offset_table.keys().any(|queue| *queue.topic == *topic.name) {
                    self.traced.insert(broker);
                }
            }
            Question::Ends(id) => {
                let Probe { min_offset, max_offset, .. } = Probe::parse(&reply, 0, address)?;
                let offset = if self.earlier.is_some() { min_offset } else { max_offset - 1 };
                return Ok((min_offset < max_offset).then_some(Question::StoreTime(id, offset)));
            }
            Question::StoreTime(_, offset) => match Probe::parse(&reply, offset, address)?.found {
                Some(found) if self.earlier.is_some() => self.note_trace_time(found.store_ms),
                Some(found) => self.note_store_time(broker, found.store_ms),
                None => {}
            },
            Question::Before(id, mut search) => {
                let probe = Probe::parse(&reply, search.question().offset(), address)?;
                if let Some(found) = probe.found.filter(|found| found.store_ms < search.time_ms()) {
                    self.note_store_time(broker, found.store_ms);
                }
                search.narrow(&probe)?;
                return Ok(search.answer().is_none().then_some(Question::Before(id, search)));
            }
            Question::Mark => {
                let mark = offsets::stored(reply, address)?.and_then(Mark::decode);
                self.marks.extend(mark.map(|mark| (broker, mark)));
            }
            // A node that refuses marks is reported when its mark is sealed.
            Question::Propose(_) => {}
        }
        Ok(None)
    }

    fn note_store_time(&mut self, broker: String, time_ms: i64) {
        let newest_ms = self.newest_ms.entry(broker).or_default();
        *newest_ms = time_ms.max(*newest_ms);
    }

    fn note_trace_time(&mut self, time_ms: i64) {
        self.traced_ms = Some(self.traced_ms.map_or(time_ms, |earlier| earlier.min(time_ms)));
    }

    /// What another member has proposed for the broker.
    fn proposed_ms(&self, broker: &str) -> Option<i64> {
        self.marks.iter().filter(|found| found.0 == broker).map(|found| found.1.began_ms).min()
    }

    fn end_step(
        &mut self,
        topic: &Topic,
        subscribed: Subscribed,
        known: &BTreeMap<String, Mark>,
        cx: &Context<'_>,
    ) -> Option<Finding> {
        if !self.failed.is_empty() {
            self.has_failed = true;
            let failed = std::mem::take(&mut self.failed);
            let brokers: Vec<_> = failed.iter().filter_map(|node| self.nodes.remove(node)).collect();
            // Store times are asked of one node for all of its broker's.
            let is_probing = matches!(self.step, Step::StoreTimes | Step::Searching);
            self.nodes.retain(|_, broker| !(is_probing && brokers.contains(broker)));
            if self.nodes.is_empty() || (self.earlier.is_none() && cx.now < self.patient_until) {
                return Some(Finding { has_failed: true, ..Finding::default() });
            }
        }
        match self.step {
            Step::Traces => {
                self.step = Step::StoreTimes;
                let mut unasked = match self.earlier {
                    // A pull would move the place that the group is popping from.
                    Some(_) if cx.options.model == Model::Pop => BTreeSet::new(),
                    Some(_) => self.traced.clone(),
                    None if self.traced.is_empty() && cx.options.from == Start::Last => {
                        self.nodes.values().cloned().collect()
                    }
                    None => BTreeSet::new(),
                };
                self.ask_every_node(|broker| match unasked.remove(broker) {
                    true => topic.queue_ids_on(broker).map(Question::Ends).collect(),
                    false => Vec::new(),
                });
                None
            }
            Step::StoreTimes => {
                self.step = Step::Searching;
                let mut searches = BTreeMap::new();
                self.newest_ms.retain(|broker, newest_ms| {
                    let time_ms = began_ms(*newest_ms, subscribed, cx.now);
                    searches.extend((time_ms <= *newest_ms).then(|| (broker.clone(), Search::new(time_ms))));
                    time_ms > *newest_ms
                });
                self.ask_every_node(|broker| match searches.remove(broker) {
                    Some(search) => {
                        topic.queue_ids_on(broker).map(|id| Question::Before(id, search)).collect()
                    }
                    None => Vec::new(),
                });
                None
            }
            Step::Searching => {
                self.step = Step::Marks;
                self.ask_every_node(|_| vec![Question::Mark]);
                None
            }
            Step::Marks => self.decide(topic, known, cx),
            Step::Proposing => Some(self.conclude(self.marks.clone())),
        }
    }

    fn decide(&mut self, topic: &Topic, known: &BTreeMap<String, Mark>, cx: &Context<'_>) -> Option<Finding> {
        // Offsets beside a proposal were stored after it, so some member has sealed it.
        let is_sealed = |found: &&(String, Mark)| found.1.is_sealed || self.traced.contains(&found.0);
        let mut marks: Vec<_> = self.marks.iter().filter(is_sealed).cloned().collect();
        if self.earlier.is_none() && !(known.is_empty() && marks.is_empty()) {
            // A node that was read before another was sealed may have a proposal by now, so all starts again.
            return Some(Finding { marks, ..Finding::default() });
        }
        let (origin, began_ms) = match (self.earlier, cx.options.from) {
            (Some(earlier), _) if !self.has_older_trace_than(earlier) => (earlier.origin, Mark::BEGINNING),
            (None, Start::Last) if self.traced.is_empty() => return self.propose(topic),
            (None, Start::UnixMs(time_ms)) if self.traced.is_empty() => {
                (OriginId::PLAIN, time_ms.max(Mark::BEGINNING))
            }
            _ => (OriginId::PLAIN, Mark::BEGINNING),
        };
        let follows_earlier = self.earlier.is_some_and(|earlier| earlier.origin == origin);
        for broker in self.nodes.values() {
            let is_marked = known.contains_key(broker) || marks.iter().any(|(name, _)| name == broker);
            if !(follows_earlier && is_marked) {
                // A proposal of another origin is from a member that could not see the earlier subscription.
                let is_akin = |found: &&(String, Mark)| found.0 == *broker && found.1.origin == origin;
                let proposed_ms = self.marks.iter().filter(is_akin).map(|found| found.1.began_ms).min();
                let began_ms = proposed_ms.filter(|_| follows_earlier).unwrap_or(began_ms);
                marks.push((broker.clone(), Mark { origin, began_ms, is_sealed: true }));
            }
        }
        Some(self.conclude(marks))
    }

    /// Offsets on a broker that joined later are no sign of a subscription before the `earlier` one. Nor are those on
    /// a broker whose mark could not be read, which a later inquiry looks at.
    fn has_older_trace_than(&self, earlier: Earlier) -> bool {
        self.traced_ms.is_some_and(|traced_ms| traced_ms < earlier.began_ms)
            && (self.nodes.values())
                .any(|broker| self.traced.contains(broker) && self.proposed_ms(broker).is_none())
    }

    /// The group starts at the end of every queue. There is a finding only if that cannot be proposed.
    fn propose(&mut self, topic: &Topic) -> Option<Finding> {
        let covered = topic.brokers().filter(|broker| self.nodes.values().any(|name| *name == broker.name));
        // Which proxy a member goes through says nothing of the master behind it.
        let master_of = |at: &BrokerRoute| {
            let (_, address) = at.nodes.first()?;
            Some(format!("{};", if is_proxied(address) { &*at.name } else { &**address }))
        };
        let masters: String = covered.filter_map(master_of).collect();
        if masters.is_empty() {
            return Some(Finding { has_failed: true, ..Finding::default() });
        }
        let began_on = |broker: &String| {
            let own_ms = self
                .newest_ms
                .get(broker)
                .map_or(Mark::BEGINNING, |newest| newest.saturating_add(1).max(Mark::BEGINNING));
            own_ms.min(self.proposed_ms(broker).unwrap_or(i64::MAX))
        };
        // Then members agree even if they know the masters by different addresses.
        let passes_over_nothing = self.nodes.values().all(|broker| began_on(broker) == Mark::BEGINNING);
        let origin = if passes_over_nothing { OriginId::PLAIN } else { OriginId::of(&masters) };
        let mark_for =
            |broker: &String| (broker.clone(), Mark { origin, began_ms: began_on(broker), is_sealed: false });
        let marks: BTreeMap<_, _> = self.nodes.values().map(mark_for).collect();
        self.step = Step::Proposing;
        self.ask_every_node(|broker| vec![Question::Propose(marks[broker])]);
        self.marks = marks.into_iter().collect();
        None
    }

    fn conclude(&self, marks: Vec<(String, Mark)>) -> Finding {
        Finding { marks, examined: self.nodes.keys().cloned().collect(), has_failed: self.has_failed }
    }
}

/// Where a first subscription begins on a broker whose newest message was stored at `newest_ms`.
///
/// It is never later than just after that message, so the member's clock cannot make it skip one that comes. That
/// clock only lets in what was sent between the call to subscribe and now.
pub(super) fn began_ms(newest_ms: i64, subscribed: Subscribed, now: Time) -> i64 {
    let began_ms = if subscribed.was_missing {
        // The broker's clock had come at least this far at the subscription.
        newest_ms.saturating_sub((now - subscribed.at).as_millis() as i64 + 1)
    } else if newest_ms > (now + CLOCK_TOLERANCE).unix_ms() {
        i64::MAX
    } else {
        // What was stored in the subscription's own millisecond may well have been sent before.
        subscribed.at.unix_ms() + 1
    };
    began_ms.min(newest_ms.saturating_add(1)).max(Mark::BEGINNING)
}

#[cfg(test)]
#[test]
fn a_wrong_clock_neither_skips_what_comes_nor_replays() {
    let begin = |subscribed_ms, was_missing| {
        let subscribed_at = Time::from_unix(ms(subscribed_ms));
        began_ms(500_000, Subscribed { at: subscribed_at, was_missing }, subscribed_at + ms(99))
    };
    assert_eq!(begin(499_950, false), 499_951, "right, with messages since");
    assert_eq!(begin(800_000, false), 500_001, "ahead");
    assert_eq!(begin(200_000, false), 500_001, "behind");
    assert_eq!(begin(800_000, true), 499_900, "ahead, and the topic is newer than the subscription");
}

#[cfg(test)]
#[test]
fn a_broker_that_joined_later_is_read_whole_whatever_another_subscription_proposed_for_it() {
    use super::offsets::OffsetStore;
    use crate::consumer::context::Common;
    use crate::consumer::topics::Topics;
    use crate::wire::filter::Filter;

    let (mut common, mut topics, origin) = (Common::for_test(), Topics::default(), OriginId::of("a;"));
    let id = topics.add("orders", "orders", false, Filter::All, Time::ZERO);
    for (proposer, expected_ms) in [(origin, 500), (origin.successor(), Mark::BEGINNING)] {
        let (nodes, earlier) = ([("b:1".into(), "b".into())].into(), Some(Earlier { origin, began_ms: 400 }));
        let mut inquiry =
            Inquiry::new(0, &topics[id], nodes, earlier, Time::ZERO, &Brokers::new(OffsetStore::Broker));
        inquiry.marks.push(("b".into(), Mark { origin: proposer, began_ms: 500, is_sealed: false }));
        let finding = inquiry.decide(&topics[id], &BTreeMap::new(), &common.context(Time::ZERO));
        assert_eq!(
            finding.unwrap().marks,
            [("b".into(), Mark { origin, began_ms: expected_ms, is_sealed: true })]
        );
    }
}
