//! The producer as a state machine.
//!
//! A message is packed on its sender's thread and accepted into a lane: its queue's, or its topic's if any
//! queue will do. `dispatch` takes parcels from the lanes in turn, as far as brokers have room. `replies` ends
//! each attempt with results, or puts the parcel back at the front of its lane. Messages that wait together leave as
//! one parcel, where `sharing` allows it.
//!
//! `transactions` and `requests` follow their messages after the send. `registration` keeps the producer known to the
//! brokers that must reach it for those two.

mod broker;
mod calls;
mod dispatch;
mod encoded;
mod health;
mod idle;
mod ids;
mod lane;
mod message;
mod metrics;
mod order;
mod parcel;
mod receipt;
mod registration;
mod replies;
mod requests;
mod rota;
mod routing;
mod sharing;
mod stats;
mod topic;
mod topic_type;
mod trace_writer;
mod traces;
mod transactions;

#[cfg(all(test, feature = "mock"))]
mod health_tests;
#[cfg(all(test, feature = "mock"))]
mod key_tests;
#[cfg(all(test, feature = "mock"))]
pub(crate) mod rig;
#[cfg(all(test, feature = "mock"))]
mod sharing_tests;
#[cfg(all(test, feature = "mock"))]
mod tests;
#[cfg(all(test, feature = "mock"))]
mod transaction_tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use broker::Broker;
pub(crate) use calls::Master;
use encoded::Meter;
pub(crate) use ids::MessageIds;
use lane::{Lane, LaneId};
pub use message::OutgoingMessage;
pub(crate) use message::{Packer, check_property, limit_properties, push_checked};
use parcel::Parcel;
pub(crate) use parcel::{Contents, Kind, Recipient};
pub use receipt::{SendReceipt, SendStatus};
use registration::Registration;
use requests::Requests;
use rustc_hash::FxHashMap;
use slab::Slab;
pub(crate) use stats::Stats;
use topic::Topic;
use topic_type::TopicType;
pub(crate) use trace_writer::TraceWriter;
pub(crate) use transactions::PendingCheck;
pub use transactions::TransactionState;
use transactions::{Ending, Transactions};

use crate::address::connection_of;
use crate::cluster::{Cluster, ClusterEvent};
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::events::Events;
use crate::machine::{Address, Input, Machine, Output};
use crate::names::Namespace;
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::Frame;
use crate::wire::codes::request;
use crate::wire::reply::Pushed;
use crate::wire::trace::Trace;

/// What a message costs beside its own bytes, from its acceptance until its result is collected.
const BOOKKEEPING_BYTES: usize = 640;
const DEFAULT_GROUP: &str = "ullage_producer";
/// With fewer requests in flight, a rest would gather too few replies to pay for itself.
const REST_MIN_FLIGHTS: usize = 16;
const REST_LONGEST: Duration = ms(1);
/// The part of a round trip that a rest may add to it.
const REST_SHARE: u32 = 8;

pub(crate) enum Report {
    /// Each accepted message ends in exactly one of these, unless it is one-way or a request.
    Finished(Recipient, Result<SendReceipt>),
    /// Each request ends in exactly one of these.
    Replied(Recipient, Result<(SendReceipt, Box<Pushed>)>),
    /// The answer to the [`Sender::call`] with this number.
    Called(u64, Result<Box<Frame>>),
    /// The answer to the [`Sender::ask_queues`] with this number.
    Queues(u64, Result<Arc<[Queue]>>),
}

enum Request {
    /// An index into the flights.
    Send(usize),
    /// When it was made, and the one-way messages written before it.
    Probe(Time, Vec<u64>),
    /// A topic whose order configuration is read.
    Order(Arc<str>),
    Registration(registration::Step),
    End(Box<Ending>),
    /// The caller's number, and its place among all that was accepted.
    Call(u64, u64),
}

struct Flight {
    parcel: Parcel,
    lane: LaneId,
    queue: Arc<Queue>,
    sent: Time,
    /// The parcel's, before this attempt shortened it.
    earlier_deadline: Time,
    /// What the topic's type was taken to be.
    topic_type: TopicType,
    /// Its reply will tell the topic's type.
    tries_type: bool,
}

pub(crate) struct Sender {
    cluster: Cluster<Request>,
    options: Options,
    namespace: Namespace,
    group: String,
    random: fastrand::Rng,
    ids: MessageIds,
    meter: Meter,
    /// The time of the latest call.
    now: Time,
    /// Those in use, whose routes are kept fresh.
    topics: FxHashMap<Arc<str>, Topic>,
    /// Those that have not been used for a while. They are remembered so that their keys stay in place.
    dormant: FxHashMap<Arc<str>, Topic>,
    /// Topics that are in use again, and how long each may wait for a fresh route.
    waking: VecDeque<(Time, Arc<str>)>,
    next_sweep: Time,
    troubles: health::Troubles,
    events: Events,
    /// Topics whose order configuration the next `advance` asks for.
    orders_to_read: Vec<Arc<str>>,
    brokers: BTreeMap<Address, Broker>,
    lanes: FxHashMap<LaneId, Lane>,
    /// Every lane, the one that has waited longest first.
    turns: VecDeque<LaneId>,
    flights: Slab<Flight>,
    /// The shortest round trip that ended in the last `advance`.
    round_trip: Option<Duration>,
    /// No waiting parcel expires before this.
    next_expiry: Time,
    queue_askers: Vec<(Arc<str>, u64)>,
    registration: Registration,
    transactions: Transactions,
    requests: Requests,
    /// Those that the host has yet to take.
    traces: Vec<Trace>,
    accepted: u64,
    /// For each flush, the messages accepted before it and how many of them are unfinished.
    flushes: Slab<(u64, u64)>,
    counts: stats::Counts,
    broker_counts: BTreeMap<String, stats::BrokerCounts>,
    reports: VecDeque<Report>,
    stopped: bool,
}

impl Sender {
    pub fn new(options: &Options, ids: MessageIds, seed: u64) -> Sender {
        let namespace = Namespace::new(&options.namespace);
        Sender {
            cluster: Cluster::new(options, seed),
            options: options.clone(),
            group: namespace.wrap(if options.group.is_empty() { DEFAULT_GROUP } else { &options.group }),
            namespace,
            random: fastrand::Rng::with_seed(seed),
            registration: Registration::new(ids.client_id()),
            transactions: Transactions::new(seed),
            requests: Requests::default(),
            traces: Vec::new(),
            ids,
            meter: Meter::default(),
            now: Time::ZERO,
            topics: FxHashMap::default(),
            dormant: FxHashMap::default(),
            waking: VecDeque::new(),
            next_sweep: Time::ZERO,
            troubles: health::Troubles::default(),
            events: Events::default(),
            orders_to_read: Vec::new(),
            brokers: BTreeMap::new(),
            lanes: FxHashMap::default(),
            turns: VecDeque::new(),
            flights: Slab::new(),
            round_trip: None,
            next_expiry: Time::NEVER,
            queue_askers: Vec::new(),
            accepted: 0,
            flushes: Slab::new(),
            counts: stats::Counts::default(),
            broker_counts: BTreeMap::new(),
            reports: VecDeque::new(),
            stopped: false,
        }
    }

    /// Takes up the live options.
    pub fn configure(&mut self, options: &Options) {
        self.cluster.configure(options);
        let expects_others = self.options.expected_brokers != options.expected_brokers;
        self.options = options.clone();
        if expects_others {
            let names: Vec<_> = self.topics.keys().cloned().collect();
            names.iter().for_each(|name| self.lay_out(name));
        }
    }

    /// Takes messages that the caller has found room for. They fail if they are unfinished at `deadline`.
    /// Returns whether `advance` has anything new to do.
    pub fn accept(
        &mut self,
        topic: &str,
        contents: Contents,
        recipient: Recipient,
        deadline: Time,
        now: Time,
    ) -> bool {
        self.now = now;
        let mut parcel = Parcel::new(contents, recipient, self.accepted, &mut self.ids, &self.meter, now);
        parcel.deadline = deadline;
        match parcel.kind {
            Kind::Half => {
                self.transactions.begin(parcel.entries[0].id.as_str(), self.namespace.wrap(topic), now)
            }
            Kind::Request => self.requests.begin(&parcel),
            Kind::Plain | Kind::Delayed | Kind::Timed { .. } => {}
        }
        self.accepted += parcel.entries.len() as u64;
        self.counts.unfinished += parcel.entries.len() as u64;
        let expires_first = deadline < self.next_expiry;
        self.next_expiry = self.next_expiry.min(deadline);
        self.place(topic, parcel) || expires_first
    }

    /// Starts a flush of all that has been accepted, and returns its number.
    pub fn begin_flush(&mut self, now: Time) -> usize {
        self.lanes.values_mut().for_each(|lane| lane.hurry_through = now);
        self.flushes.insert((self.accepted, self.counts.unfinished))
    }

    /// How many messages a flush still waits for.
    pub fn unflushed(&self, flush: usize) -> u64 {
        self.flushes[flush].1
    }

    pub fn end_flush(&mut self, flush: usize) -> u64 {
        self.flushes.remove(flush).1
    }

    pub fn has_finished_flush(&self) -> bool {
        self.flushes.iter().any(|(_, flush)| flush.1 == 0)
    }

    /// Fails whatever is unfinished, for good.
    pub fn stop(&mut self, error: &Error) {
        // A flush under way is left with the count of what was cut short.
        self.flushes.iter_mut().for_each(|(_, flush)| flush.0 = 0);
        for Flight { mut parcel, lane, .. } in std::mem::take(&mut self.flights).drain() {
            parcel.history.get_or_insert_default().possibly_stored = true;
            self.fail(&lane.topic, parcel, error.clone());
        }
        for id in std::mem::take(&mut self.turns) {
            self.fail_lane(&id, error);
        }
        self.fail_requests(error);
        let askers = self.queue_askers.drain(..);
        self.reports.extend(askers.map(|(_, asker)| Report::Queues(asker, Err(error.clone()))));
        self.counts.unfinished = 0;
        self.stopped = true;
    }

    pub fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// The next report, if it is a result for `recipient`. Those of one batch follow each other.
    pub fn poll_result_of(&mut self, recipient: Recipient) -> Option<Result<SendReceipt>> {
        match self.reports.pop_front()? {
            Report::Finished(to, result) if to == recipient => Some(result),
            other => {
                self.reports.push_front(other);
                None
            }
        }
    }

    pub fn take_traces(&mut self) -> Vec<Trace> {
        std::mem::take(&mut self.traces)
    }

    pub fn report_trace_failure(&mut self, failure: Error) {
        self.events.recurring("traces", failure, self.now);
    }

    pub fn events(&mut self) -> &mut Events {
        &mut self.events
    }

    /// The part of the send buffer in use, given how many reported results have not been collected.
    pub fn buffered_bytes(&self, uncollected: usize) -> usize {
        let waiting = self.reports.len() + uncollected + self.open_transactions();
        let messages = self.counts.unfinished as usize + waiting;
        self.meter.bytes() + messages * BOOKKEEPING_BYTES
    }

    pub fn unfinished(&self) -> u64 {
        self.counts.unfinished
    }

    /// How long replies may be left to gather. A broker writes each on its own, and waking for one costs more
    /// than all the rest of its send.
    pub fn rest(&self) -> Duration {
        let round_trip = self.round_trip.filter(|_| self.flights.len() >= REST_MIN_FLIGHTS);
        (round_trip.unwrap_or_default() / REST_SHARE).min(REST_LONGEST)
    }

    fn lane(&mut self, id: LaneId) -> &mut Lane {
        self.lanes.entry(id).or_insert_with_key(|id| {
            self.turns.push_back(id.clone());
            Lane::default()
        })
    }

    /// Has flushes wait for something other than a send. Returns its place among all that was accepted.
    fn count_begun(&mut self) -> u64 {
        self.counts.unfinished += 1;
        self.accepted += 1;
        self.accepted - 1
    }

    fn count_finished(&mut self, sequence: u64) {
        self.counts.unfinished -= 1;
        for (_, (before, unfinished)) in &mut self.flushes {
            *unfinished -= u64::from(sequence < *before);
        }
    }

    fn succeed(&mut self, topic: &str, parcel: Parcel, receipts: impl IntoIterator<Item = SendReceipt>) {
        self.troubles.note_stored(topic);
        for (entry, receipt) in parcel.entries.iter().zip(receipts) {
            self.counts.stored += 1;
            if parcel.kind == Kind::Request {
                return self.end_sending_request(&parcel, topic, Ok(receipt));
            }
            self.count_finished(entry.sequence);
            if entry.recipient != Recipient::Nobody {
                self.reports.push_back(Report::Finished(entry.recipient, Ok(receipt)));
            }
        }
    }

    fn fail(&mut self, topic: &str, mut parcel: Parcel, error: Error) {
        let history = parcel.history.take().unwrap_or_default();
        if !history.receipts.is_empty() {
            return self.succeed(topic, parcel, history.receipts);
        }
        let error = match history.tried.len() {
            0 | 1 => error.during(format_args!("send to {topic}")),
            attempts => error.during(format_args!("send to {topic}, attempt {attempts}")),
        };
        let error = error.with_possibly_stored(history.possibly_stored);
        // A fault is reported once, as the last event.
        if error.code() != ErrorCode::Internal {
            self.events.recurring(topic, error.clone(), self.now);
        }
        if let Some(topic) = self.topics.get(topic) {
            self.troubles.note_failed_send(&topic.name, &error, self.now);
        }
        self.counts.failed += parcel.entries.len() as u64;
        match parcel.kind {
            Kind::Half => self.abandon_transaction(parcel.entries[0].id.as_str()),
            Kind::Request => return self.end_sending_request(&parcel, topic, Err(error)),
            Kind::Plain | Kind::Delayed | Kind::Timed { .. } => {}
        }
        for entry in &parcel.entries {
            self.count_finished(entry.sequence);
            if entry.recipient != Recipient::Nobody {
                self.reports.push_back(Report::Finished(entry.recipient, Err(error.clone())));
            }
        }
    }

    fn fail_lane(&mut self, id: &LaneId, error: &Error) {
        while let Some(parcel) = self.lanes.get_mut(id).and_then(Lane::pop_front) {
            self.fail(&id.topic, parcel, error.clone());
        }
    }
}

impl Machine for Sender {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.cluster.handle_input(input, now, |_, _, _| 0);
    }

    fn advance(&mut self, now: Time) -> Time {
        let mut timer = Timer::new(now);
        self.now = now;
        self.round_trip = None;
        if self.stopped {
            return timer.next;
        }
        while let Some(event) = self.cluster.poll_event(now) {
            match event {
                ClusterEvent::Reply { tag: Request::Send(flight), address, result } => {
                    self.handle_send_reply(flight, address, result, now);
                }
                ClusterEvent::Reply { tag: Request::Probe(sent, one_way), address, result } => {
                    self.handle_probe_reply(&address, sent, one_way, result, now);
                }
                ClusterEvent::Reply { tag: Request::Order(topic), address, result } => {
                    self.handle_order_reply(&topic, &address, result);
                }
                ClusterEvent::Reply { tag: Request::Registration(step), address, result } => {
                    self.handle_registration_reply(step, &address, result);
                }
                ClusterEvent::Reply { tag: Request::End(ending), address, result } => {
                    self.finish_ending(*ending, result.and_then(|reply| reply.success(&address)).map(drop));
                }
                ClusterEvent::Reply { tag: Request::Call(caller, sequence), result, .. } => {
                    self.count_finished(sequence);
                    self.reports.push_back(Report::Called(caller, result.map(Box::new)));
                }
                ClusterEvent::Request { address, frame } => match frame.header.code {
                    request::CHECK_TRANSACTION_STATE => self.handle_check(&address, &frame),
                    request::PUSH_REPLY_MESSAGE_TO_CLIENT => self.handle_pushed_reply(&address, frame),
                    _ => self.cluster.decline(&address, &frame.header),
                },
                ClusterEvent::Lost { address } => {
                    self.registration.handle_lost_connection(&address, now);
                    self.transactions.handle_lost_connection(&address);
                    // It may come back as another release.
                    let cut_off =
                        self.brokers.iter_mut().filter(|(node, _)| connection_of(node) == &*address);
                    cut_off.for_each(|(_, broker)| broker.version = None);
                }
                ClusterEvent::Route { topic, changed } => self.handle_route(&topic, changed),
            }
        }
        // Nothing may close a connection between the last event and this.
        self.send_endings();
        self.ask_order_configs(now);
        self.expire_requests(&mut timer);
        self.end_waking(&mut timer);
        self.retire_idle_topics(&mut timer);
        self.expire(&mut timer);
        self.dispatch(&mut timer);
        self.probe(&mut timer);
        self.send_heartbeats(&mut timer);
        if self.transactions.has_endings() {
            timer.wake_at(now);
        }
        timer.wake_at(self.next_expiry);
        self.cluster.advance(&mut timer);
        timer.next
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.cluster.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.stopped
    }
}
