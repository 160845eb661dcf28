//! Name servers and brokers as one state machine, with no socket, thread or clock.
//!
//! After any input or control call, and when its deadline comes, the driver calls [`Cluster::advance`] and
//! then empties [`Cluster::poll_output`]. Equal calls give equal outputs.

mod codes;
mod control;
mod dispatch;
mod faults;
mod group_settings;
mod groups;
mod handling;
mod look_ups;
mod membership;
mod offsets;
mod pop;
mod proxy;
mod pull;
mod recall;
mod replies;
mod reports;
mod selector;
mod send;
mod settings;
mod state;
mod static_topics;
mod store;
mod topics;
mod transactions;

#[cfg(test)]
mod failover;
#[cfg(test)]
mod fidelity;
#[cfg(test)]
pub(super) mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
pub use control::StoredMessage;
pub use faults::Fault;
use handling::Request;
pub use settings::Version;
pub(crate) use settings::{Layout, Settings};
pub(crate) use state::TopicConfig;
use state::{Broker, Health, Node, StaticTopic};
pub use store::Damage;

use crate::time::{Time, Timer};
use crate::wire::{Frame, FrameReader, HeaderFormat, Step};

const FRAME_MAX_BYTES: usize = 16 << 20;
/// Where in a frame the header's format is.
const FORMAT_AT: usize = 4;
const SCAN_INTERVAL: Duration = Duration::from_secs(10);
/// How long a connection may be silent, a member may go without a heartbeat, and a broker without
/// registering.
const SILENCE_MAX: Duration = Duration::from_secs(120);

/// A name server, master or slave, numbered from 0 in the order of creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub usize);

/// An accepted connection. A number is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Link(pub u64);

#[derive(Debug)]
pub(crate) enum Output {
    /// A reply, or a broker's own one-way request.
    Frame(Link, Frame, HeaderFormat),
    /// Bytes that are no frame.
    Garbage(Link, Bytes),
    /// Nothing more is yielded for the connection, and its input is ignored.
    Close(Link),
}

impl Output {
    pub fn link(&self) -> Link {
        match self {
            Output::Frame(link, ..) | Output::Garbage(link, _) | Output::Close(link) => *link,
        }
    }

    /// What goes on the wire, in order. Either part may be empty.
    pub fn chunks(&self) -> [Bytes; 2] {
        match self {
            Output::Frame(_, frame, format) => [frame.encode_head(*format), frame.body.clone()],
            Output::Garbage(_, bytes) => [bytes.clone(), Bytes::new()],
            Output::Close(_) => Default::default(),
        }
    }
}

struct Connection {
    node: NodeId,
    reader: FrameReader,
    /// How much of the current frame has been read.
    frame_bytes: usize,
    format: HeaderFormat,
    last_traffic: Time,
}

/// Work for a node, which waits while that is frozen.
enum Event {
    Request(Request),
    LateReply(Link, Frame, HeaderFormat),
    Closed(Link),
}

pub(crate) struct Cluster {
    settings: Settings,
    nodes: Vec<Node>,
    brokers: Vec<Broker>,
    static_topics: BTreeMap<String, StaticTopic>,
    connections: BTreeMap<Link, Connection>,
    /// Woken pulls and late replies, by their time and then their order.
    agenda: BTreeMap<(Time, u64), Event>,
    /// Requests that were passed on to a client and that it is yet to answer, by its connection and the number sent to it.
    relayed: BTreeMap<(Link, i32), Request>,
    outputs: VecDeque<Output>,
    next_scan: Time,
    next_hold_check: Time,
    next_transaction_check: Time,
    /// The source of every number that must be unique.
    serial: u64,
}

impl Cluster {
    /// Opens a connection, unless the node is stopped.
    pub fn accept(&mut self, node: NodeId, now: Time) -> Option<Link> {
        if self.nodes[node.0].health == Health::Stopped {
            return None;
        }
        let (link, reader) = (Link(self.next_serial()), FrameReader::default());
        let format = HeaderFormat::Json;
        self.connections.insert(link, Connection { node, reader, frame_bytes: 0, format, last_traffic: now });
        self.next_scan = self.next_scan.min(now + SCAN_INTERVAL);
        Some(link)
    }

    /// Runs the requests that `bytes` complete. A malformed or oversized frame closes the connection.
    pub fn receive(&mut self, link: Link, mut bytes: &[u8], now: Time) {
        while let Some(connection) = self.connections.get_mut(&link) {
            if let Some(&format) = FORMAT_AT.checked_sub(connection.frame_bytes).and_then(|at| bytes.get(at))
            {
                connection.format = if format == 0 { HeaderFormat::Json } else { HeaderFormat::Binary };
            }
            let unread = bytes.len();
            let step = connection.reader.read(&mut bytes);
            connection.frame_bytes += unread - bytes.len();
            match step {
                Ok(Step::NeedMore) => return,
                Ok(Step::Header { body_len }) if connection.frame_bytes + body_len <= FRAME_MAX_BYTES => {}
                Ok(Step::Frame(frame)) => {
                    connection.frame_bytes = 0;
                    let format = connection.format;
                    self.handle(link, frame, format, now);
                }
                Ok(Step::Header { .. }) | Err(_) => self.close(link),
            }
        }
    }

    /// Runs one decoded request, as if it had arrived with a header of that format.
    pub fn handle(&mut self, link: Link, frame: Frame, format: HeaderFormat, now: Time) {
        let Some(connection) = self.connections.get_mut(&link) else { return };
        connection.last_traffic = now;
        if !frame.header.is_response() {
            let request = Request { link, frame, format, woken: false, poll_end_ms: None, fault: None };
            self.perform(Event::Request(request), now);
        } else if let Some(request) = self.relayed.remove(&(link, frame.header.opaque)) {
            self.answer(request, Ok(frame), now);
        }
    }

    /// The client has closed the connection.
    pub fn closed(&mut self, link: Link) {
        if self.defer(link, Event::Closed(link)).is_some() {
            self.forget(link);
        }
    }

    /// Closes a connection from the server's side.
    pub fn close(&mut self, link: Link) {
        if self.connections.contains_key(&link) {
            self.outputs.push_back(Output::Close(link));
            self.forget(link);
        }
    }

    /// Does all that is due, and returns the next deadline.
    pub fn advance(&mut self, now: Time) -> Time {
        if self.next_scan <= now {
            self.scan(now);
        }
        if self.next_transaction_check <= now {
            self.check_transactions(transactions::IMMUNITY, now);
        }
        let mut timer = Timer::new(now);
        timer.wake_at(self.next_transaction_check);
        for broker in 0..self.brokers.len() {
            timer.wake_at(self.deliver_delayed(broker, now));
            self.revive(broker, now);
            self.expire_held_polls(broker, now);
        }
        if self.next_hold_check <= now {
            self.expire_held_pulls(now);
        }
        while let Some(entry) = self.agenda.first_entry().filter(|entry| timer.due(entry.key().0)) {
            let event = entry.remove();
            self.perform(event, now);
        }
        // What ran just now may have been held again, or have hidden a message.
        for broker in 0..self.brokers.len() {
            timer.wake_at(self.next_pop_deadline(broker));
        }
        timer.next.min(self.next_scan).min(self.next_hold_check)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn schedule(&mut self, at: Time, event: Event) {
        let order = self.next_serial();
        self.agenda.insert((at, order), event);
    }

    /// Gives the event back if its connection is open and its node can act on it now.
    fn defer(&mut self, link: Link, event: Event) -> Option<(NodeId, Event)> {
        let node = self.connections.get(&link)?.node;
        if self.is_frozen(node) {
            self.nodes[node.0].backlog.push_back(event);
            return None;
        }
        Some((node, event))
    }

    fn perform(&mut self, event: Event, now: Time) {
        let (Event::Request(Request { link, .. }) | Event::LateReply(link, ..) | Event::Closed(link)) = event;
        match self.defer(link, event) {
            Some((node, Event::Request(request))) => self.run(node, request, now),
            Some((_, Event::LateReply(link, frame, format))) => self.write(link, frame, format, now),
            Some((_, Event::Closed(link))) => self.forget(link),
            None => {}
        }
    }

    fn write(&mut self, link: Link, frame: Frame, format: HeaderFormat, now: Time) {
        if let Some(connection) = self.connections.get_mut(&link) {
            connection.last_traffic = now;
            self.outputs.push_back(Output::Frame(link, frame, format));
        }
    }

    /// Sends a one-way request of a broker's own.
    fn tell(&mut self, link: Link, mut frame: Frame) {
        frame.header.set_one_way();
        frame.header.opaque = self.next_serial() as i32;
        frame.header.version = self.settings.version.ordinal();
        if self.connections.contains_key(&link) {
            self.outputs.push_back(Output::Frame(link, frame, HeaderFormat::Json));
        }
    }

    fn forget(&mut self, link: Link) {
        if let Some(connection) = self.connections.remove(&link) {
            self.relayed.retain(|(member, _), request| *member != link && request.link != link);
            self.drop_held_pulls(connection.node, link);
            for broker in &mut self.brokers {
                broker.pop.polls.retain(|poll| poll.request.link != link);
            }
            self.leave_all_groups(connection.node, link);
            self.nodes[connection.node.0].producers.forget(link);
        }
    }

    fn links(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<Link> {
        self.connections.iter().filter(|entry| wanted(entry.1)).map(|entry| *entry.0).collect()
    }

    fn scan(&mut self, now: Time) {
        for node in (0..self.nodes.len()).map(NodeId) {
            if self.nodes[node.0].health == Health::Running {
                self.expire_members_and_locks(node, now);
                self.copy_offsets_to_slave(node);
            }
        }
        for link in self.links(|open| now - open.last_traffic > SILENCE_MAX && !self.is_frozen(open.node)) {
            self.close(link);
        }
        self.next_scan = if self.connections.is_empty() { Time::NEVER } else { now + SCAN_INTERVAL };
    }
}
