//! Connections as state, and the requests in flight on them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::proxy;
use crate::address::{connection_of, split_proxied};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::{Address, ConnectionId, Input, Output};
use crate::time::{Time, Timer, back_off, ms};
use crate::wire::codes::{request, response};
use crate::wire::{Frame, FrameReader, Header, HeaderFormat, Inbound, Outbound, Signer};

const RECONNECT_FIRST: Duration = ms(50);
const RECONNECT_LONGEST: Duration = ms(1000);
const CONNECT_TIMEOUT: Duration = ms(10_000);
/// A connection is taken for half-open once a request has timed out and nothing at all has come for this
/// long. Closing it ends our membership on that broker, so a pause for garbage collection must not suffice.
const SILENCE_LIMIT: Duration = ms(10_000);
/// How long an unused address keeps its count of failures.
const FORGET_AFTER: Duration = ms(60_000);

pub(crate) enum LinkEvent<T> {
    /// Each request ends in exactly one of these. An error says whether the server may have got it.
    Reply { tag: T, address: Address, result: Result<Frame> },
    /// The server asks. Unless the request is one-way, it waits for [`Links::respond`].
    Request { address: Address, frame: Frame },
    /// A connection ended or did not open. This precedes the errors of its requests.
    Lost { address: Address },
}

pub(crate) struct Links<T> {
    /// By the connection's name, which is mostly its node's.
    links: BTreeMap<Address, Link>,
    addresses: FxHashMap<ConnectionId, Address>,
    pending: FxHashMap<i32, Pending<T>>,
    deadlines: BTreeSet<(Time, i32)>,
    last_opaque: i32,
    last_connection: u64,
    format: HeaderFormat,
    /// The option `namespace_v2`.
    instance: String,
    signer: Option<Arc<Signer>>,
    random: fastrand::Rng,
    output: VecDeque<Output>,
    events: VecDeque<LinkEvent<T>>,
}

struct Pending<T> {
    tag: T,
    address: Address,
    /// The name of its connection.
    link: Address,
    made: Time,
    deadline: Time,
    /// The broker passes it on to a member, so a missing answer says nothing of the broker.
    is_relayed: bool,
    /// The request, while it waits for its connection to open.
    unsent: Option<Frame>,
}

#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    /// Requests made while no connection was open, in order.
    waiting: Vec<i32>,
    failures: u32,
    retry_at: Time,
}

struct Connection {
    id: ConnectionId,
    open: bool,
    reader: FrameReader,
    heard: Time,
    /// When to close it, unless it opens or speaks first.
    give_up_at: Time,
}

impl<T> Links<T> {
    pub fn new(format: HeaderFormat, instance: &str, seed: u64) -> Links<T> {
        Links {
            links: BTreeMap::new(),
            addresses: FxHashMap::default(),
            pending: FxHashMap::default(),
            deadlines: BTreeSet::new(),
            last_opaque: 0,
            last_connection: 0,
            format,
            instance: instance.into(),
            signer: None,
            random: fastrand::Rng::with_seed(seed),
            output: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    /// Requests are signed with it from now on.
    pub fn set_signer(&mut self, signer: Option<Signer>) {
        self.signer = signer.map(Arc::new);
    }

    pub fn signer(&self) -> Option<&Signer> {
        self.signer.as_deref()
    }

    /// Sends a request, connecting first if need be. The timeout covers both.
    /// A one-way request ends with an empty reply once it is written.
    pub fn request(&mut self, address: &Address, mut frame: Frame, timeout: Duration, tag: T, now: Time) {
        let opaque = self.next_opaque();
        frame.header.opaque = opaque;
        if !self.instance.is_empty() {
            frame = frame.text("nsd", "true").text("ns", &self.instance);
        }
        let is_relayed = frame.header.code == request::GET_CONSUMER_RUNNING_INFO;
        let link = self.link_for(address, &frame);
        let unsent = match self.open_connection(&link) {
            Some(id) if frame.header.is_one_way() => {
                self.write(id, frame);
                let result = Ok(Frame::default());
                return self.events.push_back(LinkEvent::Reply { tag, address: address.clone(), result });
            }
            Some(id) => {
                self.write(id, frame);
                None
            }
            None => {
                self.links.entry(link.clone()).or_default().waiting.push(opaque);
                Some(frame)
            }
        };
        let deadline = now + timeout;
        self.deadlines.insert((deadline, opaque));
        self.pending.insert(
            opaque,
            Pending { tag, address: address.clone(), link, made: now, deadline, is_relayed, unsent },
        );
    }

    fn link_for(&self, address: &Address, request: &Frame) -> Address {
        let Some((shared, _)) = split_proxied(address) else { return address.clone() };
        let in_flight = |link: &str| self.pending.values().filter(|pending| *pending.link == *link).count();
        proxy::connection_for(shared, request, in_flight)
    }

    pub fn respond(&mut self, address: &str, frame: Frame) {
        if let Some(id) = self.open_connection(address) {
            self.write(id, frame);
        }
    }

    /// Answers a server's request that the caller does not serve, so that the asker need not time out.
    pub fn decline(&mut self, address: &str, request: &Header) {
        if !request.is_one_way() {
            self.respond(address, Frame::response(response::REQUEST_CODE_NOT_SUPPORTED, request.opaque));
        }
    }

    /// Whether the last attempt to reach `address` failed.
    pub fn is_failing(&self, address: &str) -> bool {
        self.links.get(connection_of(address)).is_some_and(|link| link.failures > 0)
    }

    pub fn disconnect(&mut self, address: &str, cause: Error, now: Time) {
        self.drop_connection(connection_of(address), cause, now);
    }

    /// Takes what the driver saw. `admit` is shown each reply's tag, header and body length, and says how
    /// many bytes of the body to keep.
    pub fn handle_input(
        &mut self,
        input: Input<'_>,
        now: Time,
        admit: impl FnMut(&mut T, &Header, usize) -> usize,
    ) {
        let (Input::Opened(id)
        | Input::Received(id, ..)
        | Input::Copied(id, _)
        | Input::Closed(id, _)
        | Input::TlsRefused(id, _)) = input
        else {
            return;
        };
        let Some(address) = self.addresses.get(&id).cloned() else { return };
        match input {
            Input::NameServers(_) => {}
            Input::Opened(_) => self.opened(&address, now),
            Input::Closed(_, why) => {
                self.drop_connection(&address, Error::new(ErrorCode::BrokerUnreachable, why), now)
            }
            Input::TlsRefused(_, why) => self.drop_connection(&address, Error::new(ErrorCode::Tls, why), now),
            Input::Received(_, bytes, inbound) => *inbound = self.skim(&address, bytes, now, admit),
            Input::Copied(_, inbound) => {
                if let Err(error) = self.receive(&address, inbound) {
                    self.drop_connection(&address, error.during("malformed frame"), now);
                }
            }
        }
    }

    /// Times requests out and makes connections. Call it after the last new request.
    pub fn advance(&mut self, timer: &mut Timer) {
        while let Some(&(_, opaque)) = self.deadlines.first().filter(|first| timer.due(first.0)) {
            self.time_out(opaque, timer.now);
        }
        let mut silent = Vec::new();
        self.links.retain(|address, link| {
            if link.connection.is_none() && !link.waiting.is_empty() && timer.due(link.retry_at) {
                self.last_connection += 1;
                let id = ConnectionId(self.last_connection);
                let (reader, give_up_at) = (FrameReader::default(), timer.now + CONNECT_TIMEOUT);
                link.connection = Some(Connection { id, open: false, reader, heard: timer.now, give_up_at });
                self.addresses.insert(id, address.clone());
                self.output.push_back(Output::Connect(id, address.clone()));
            }
            if link.connection.as_ref().is_some_and(|connection| timer.due(connection.give_up_at)) {
                silent.push(address.clone());
            }
            link.connection.is_some() || !link.waiting.is_empty() || timer.now < link.retry_at + FORGET_AFTER
        });
        for address in silent {
            self.drop_connection(
                &address,
                Error::new(ErrorCode::BrokerUnreachable, "it has gone silent"),
                timer.now,
            );
        }
    }

    pub fn poll_event(&mut self) -> Option<LinkEvent<T>> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.output.pop_front()
    }

    fn next_opaque(&mut self) -> i32 {
        loop {
            self.last_opaque = self.last_opaque.wrapping_add(1);
            if !self.pending.contains_key(&self.last_opaque) {
                return self.last_opaque;
            }
        }
    }

    fn open_connection(&self, address: &str) -> Option<ConnectionId> {
        self.links.get(address)?.connection.as_ref().filter(|connection| connection.open).map(|open| open.id)
    }

    fn write(&mut self, id: ConnectionId, frame: Frame) {
        let signer = self.signer.clone().filter(|_| !frame.header.is_response());
        self.output.push_back(Output::Write(id, Outbound { frame, format: self.format, signer }));
    }

    fn opened(&mut self, address: &Address, now: Time) {
        let Some(Link { connection: Some(connection), waiting, .. }) = self.links.get_mut(address) else {
            return;
        };
        connection.open = true;
        connection.heard = now;
        connection.give_up_at = Time::NEVER;
        let id = connection.id;
        for opaque in std::mem::take(waiting) {
            if let Some(frame) = self.pending.get_mut(&opaque).and_then(|pending| pending.unsent.take()) {
                if frame.header.is_one_way()
                    && let Some(Pending { tag, address, deadline, .. }) = self.pending.remove(&opaque)
                {
                    self.deadlines.remove(&(deadline, opaque));
                    self.events.push_back(LinkEvent::Reply { tag, address, result: Ok(Frame::default()) });
                }
                self.write(id, frame);
            }
        }
    }

    fn skim(
        &mut self,
        address: &Address,
        bytes: &[u8],
        now: Time,
        mut admit: impl FnMut(&mut T, &Header, usize) -> usize,
    ) -> Inbound {
        let Some(Link { connection: Some(connection), .. }) = self.links.get_mut(address) else {
            return Inbound::default();
        };
        connection.heard = now;
        connection.give_up_at = Time::NEVER;
        connection.reader.skim(bytes, |header, body_len| {
            if !header.is_response() {
                return body_len;
            }
            let pending = self.pending.get_mut(&header.opaque).filter(|pending| pending.link == *address);
            pending.map_or(0, |pending| admit(&mut pending.tag, header, body_len))
        })
    }

    fn receive(&mut self, address: &Address, inbound: Inbound) -> Result<()> {
        let Some(Link { connection: Some(connection), failures, .. }) = self.links.get_mut(address) else {
            return Ok(());
        };
        connection.reader.finish(inbound, |frame| {
            if !frame.header.is_response() {
                return self.events.push_back(LinkEvent::Request { address: address.clone(), frame });
            }
            *failures = 0;
            let opaque = frame.header.opaque;
            if self.pending.get(&opaque).is_some_and(|pending| pending.link == *address)
                && let Some(Pending { tag, address, deadline, .. }) = self.pending.remove(&opaque)
            {
                self.deadlines.remove(&(deadline, opaque));
                self.events.push_back(LinkEvent::Reply { tag, address, result: Ok(frame) });
            }
        })
    }

    fn time_out(&mut self, opaque: i32, now: Time) {
        let Some(pending) = self.pending.get(&opaque) else { return };
        if let Some(link) = self.links.get_mut(&pending.link) {
            link.failures += u32::from(!pending.is_relayed || pending.unsent.is_some());
            if pending.unsent.is_some() {
                link.waiting.retain(|waiting| *waiting != opaque);
            } else if let Some(connection) = &mut link.connection {
                // The room that was kept for this reply goes with its tag.
                if connection
                    .reader
                    .current()
                    .is_some_and(|header| header.is_response() && header.opaque == opaque)
                {
                    connection.reader.keep(0);
                }
                if !pending.is_relayed {
                    let silent_since = pending.made.max(connection.heard);
                    connection.give_up_at = connection.give_up_at.min(silent_since + SILENCE_LIMIT);
                }
            }
        }
        let what = if pending.unsent.is_some() { "no connection to" } else { "no answer from" };
        let why = format!("{what} {} within {} ms", pending.address, (now - pending.made).as_millis());
        self.fail(opaque, Error::new(ErrorCode::TimedOut, why));
    }

    fn fail(&mut self, opaque: i32, error: Error) {
        if let Some(Pending { tag, address, deadline, unsent, .. }) = self.pending.remove(&opaque) {
            self.deadlines.remove(&(deadline, opaque));
            let may_have_arrived = unsent.is_none() && error.code() != ErrorCode::Tls;
            let result = Err(error.with_possibly_stored(may_have_arrived));
            self.events.push_back(LinkEvent::Reply { tag, address, result });
        }
    }

    fn drop_connection(&mut self, address: &str, cause: Error, now: Time) {
        let Some(link) = self.links.get_mut(address) else { return };
        let Some(connection) = link.connection.take() else { return };
        link.waiting.clear();
        link.failures += 1;
        let pause = back_off(link.failures, RECONNECT_FIRST, RECONNECT_LONGEST);
        link.retry_at = now + pause.mul_f64(0.5 + self.random.f64() / 2.0);
        self.output.push_back(Output::Close(connection.id));
        if let Some(address) = self.addresses.remove(&connection.id) {
            self.events.push_back(LinkEvent::Lost { address });
        }
        let what = if connection.open && cause.code() != ErrorCode::Tls {
            "lost the connection to"
        } else {
            "cannot connect to"
        };
        let error = cause.during(format_args!("{what} {address}"));
        let mut failed: Vec<i32> =
            self.pending.iter().filter(|entry| *entry.1.link == *address).map(|entry| *entry.0).collect();
        failed.sort_unstable();
        failed.into_iter().for_each(|opaque| self.fail(opaque, error.clone()));
    }
}

#[cfg(test)]
#[test]
fn a_silent_member_is_not_taken_for_a_silent_broker() {
    for (code, is_blamed) in [(request::GET_CONSUMER_RUNNING_INFO, false), (request::HEART_BEAT, true)] {
        let (mut links, broker) = (Links::new(HeaderFormat::Binary, "", 0), Address::from("broker:1"));
        links.request(&broker, Frame::request(code), ms(3000), (), Time::ZERO);
        links.advance(&mut Timer::new(Time::ZERO));
        links.handle_input(Input::Opened(ConnectionId(1)), Time::ZERO, |_, _, _| 0);
        links.advance(&mut Timer::new(Time::ZERO + SILENCE_LIMIT));
        assert_eq!(
            (links.is_failing(&broker), links.open_connection(&broker).is_none()),
            (is_blamed, is_blamed)
        );
    }
}

#[cfg(test)]
#[test]
fn each_request_names_the_instance_of_namespace_v2() {
    let mut links = Links::new(HeaderFormat::Binary, "rmq-1", 0);
    links.request(
        &Address::from("proxy:1/broker-a"),
        Frame::request(request::HEART_BEAT),
        ms(3000),
        (),
        Time::ZERO,
    );
    links.advance(&mut Timer::new(Time::ZERO));
    links.handle_input(Input::Opened(ConnectionId(1)), Time::ZERO, |_, _, _| 0);
    let Some(Output::Write(_, Outbound { frame, .. })) = links.output.pop_back() else {
        panic!("nothing is written")
    };
    assert_eq!(["nsd", "ns"].map(|name| frame.header.fields.get(name)), [Some("true"), Some("rmq-1")]);
}
