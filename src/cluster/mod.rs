//! What consumers, producers and admins share: connections, requests with deadlines, and routes.

mod links;
mod name_servers;
mod proxy;
mod route;
mod routes;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use links::{LinkEvent, Links};
use name_servers::NameServers;
pub(crate) use route::{BrokerRoute, Route, node_address};
pub(crate) use routes::{Routes, parse_route_reply, summarize_look_up};

use crate::address::split_proxied;
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::{Address, Input, Output};
use crate::time::{Time, Timer};
use crate::wire::codes::request;
use crate::wire::{Frame, Header, HeaderFormat, Signer};

pub(crate) enum ClusterEvent<T> {
    /// Each request ends in exactly one of these. An error says whether the server may have got it.
    Reply { tag: T, address: Address, result: Result<Frame> },
    /// A broker asks. Answer it, or [`Cluster::decline`].
    Request { address: Address, frame: Frame },
    /// A connection ended or did not open. This precedes the errors of its requests. Several nodes may have
    /// [shared](crate::address::connection_of) it.
    Lost { address: Address },
    /// A look-up of a watched topic ended: with whether the route changed, or with why it failed.
    Route { topic: Arc<str>, changed: Result<bool> },
}

enum Tag<T> {
    Route(Arc<str>),
    Owner(T),
}

/// Its owner tags each request with a `T`, and gets that back with the reply.
pub(crate) struct Cluster<T> {
    links: Links<Tag<T>>,
    pub routes: Routes,
    pub name_servers: NameServers,
    wants_finding: bool,
    /// Look-ups that fail for want of a name server.
    unserved: VecDeque<Arc<str>>,
    request_timeout: Duration,
}

fn signer_of(options: &Options) -> Option<Signer> {
    let Options { access_key, secret_key, security_token, .. } = options;
    (!access_key.is_empty()).then(|| Signer::new(access_key, secret_key, security_token))
}

impl<T> Cluster<T> {
    /// `options` must name a name server.
    pub fn new(options: &Options, seed: u64) -> Cluster<T> {
        let format = if options.json_headers { HeaderFormat::Json } else { HeaderFormat::Binary };
        let mut links = Links::new(format, &options.namespace_v2, seed);
        links.set_signer(signer_of(options));
        Cluster {
            links,
            routes: Routes::new(options.route_refresh_interval_ms, seed),
            name_servers: NameServers::new(options),
            wants_finding: false,
            unserved: VecDeque::new(),
            request_timeout: options.request_timeout_ms,
        }
    }

    /// Takes up the live options.
    pub fn configure(&mut self, options: &Options) {
        self.routes.set_interval(options.route_refresh_interval_ms);
        self.request_timeout = options.request_timeout_ms;
        self.links.set_signer(signer_of(options));
    }

    pub fn request(&mut self, address: &Address, frame: Frame, tag: T, now: Time) {
        self.request_within(address, frame, self.request_timeout, tag, now);
    }

    pub fn request_within(&mut self, address: &Address, frame: Frame, timeout: Duration, tag: T, now: Time) {
        let frame = match split_proxied(address) {
            Some((_, broker)) => proxy::address_to(broker, frame),
            None => frame,
        };
        self.links.request(address, frame, timeout, Tag::Owner(tag), now);
    }

    pub fn respond(&mut self, address: &str, reply: Frame) {
        self.links.respond(address, reply);
    }

    pub fn decline(&mut self, address: &str, request: &Header) {
        self.links.decline(address, request);
    }

    pub fn is_failing(&self, address: &str) -> bool {
        self.links.is_failing(address)
    }

    /// Requests in flight fail with `cause`.
    pub fn disconnect(&mut self, address: &str, cause: Error, now: Time) {
        self.links.disconnect(address, cause, now);
    }

    /// Takes what the driver saw. `admit` is shown each reply's tag, header and body length, and says how
    /// many bytes of the body to keep.
    pub fn handle_input(
        &mut self,
        input: Input<'_>,
        now: Time,
        mut admit: impl FnMut(&mut T, &Header, usize) -> usize,
    ) {
        if let Input::NameServers(found) = input {
            return self.name_servers.handle_found(found, now);
        }
        self.links.handle_input(input, now, |tag, header, body_len| match tag {
            Tag::Route(_) => body_len,
            Tag::Owner(tag) => admit(tag, header, body_len),
        });
    }

    /// Looks routes up, makes connections and times requests out. Call it after the last new request;
    /// if it leaves events, the timer is due at once.
    pub fn advance(&mut self, timer: &mut Timer) {
        let now = timer.now;
        if !self.routes.is_empty() {
            self.find_name_servers(timer);
        }
        let servers = self.name_servers.list();
        if !servers.is_empty() || self.name_servers.absence().is_some() {
            self.routes.advance(servers, timer, |server, topic| {
                let Some(server) = server else { return self.unserved.push_back(topic.clone()) };
                let frame = Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic);
                self.links.request(server, frame, self.request_timeout, Tag::Route(topic.clone()), now);
            });
        }
        self.links.advance(timer);
        if self.links.has_events() || !self.unserved.is_empty() {
            timer.wake_at(now);
        }
    }

    /// Has the list of name servers renewed, if that is due. Watching a route does this by itself.
    pub fn find_name_servers(&mut self, timer: &mut Timer) {
        self.wants_finding |= self.name_servers.begin_finding(timer);
    }

    fn end_look_up(
        &mut self,
        topic: Arc<str>,
        server: &str,
        result: Result<Frame>,
        now: Time,
    ) -> Option<ClusterEvent<T>> {
        let changed = self.routes.handle_reply(&topic, (self.name_servers.list(), server), result, now)?;
        if changed.as_ref().is_err_and(|error| error.is_retriable()) {
            self.name_servers.doubt();
        }
        Some(ClusterEvent::Route { topic, changed })
    }

    pub fn poll_event(&mut self, now: Time) -> Option<ClusterEvent<T>> {
        while let Some(topic) = self.unserved.pop_front() {
            let absence = self.name_servers.absence();
            let error =
                absence.unwrap_or_else(|| Error::new(ErrorCode::NameServerUnreachable, "none was known"));
            if let Some(event) = self.end_look_up(topic, "", Err(error), now) {
                return Some(event);
            }
        }
        loop {
            return Some(match self.links.poll_event()? {
                LinkEvent::Request { address, frame } => ClusterEvent::Request { address, frame },
                LinkEvent::Lost { address } => ClusterEvent::Lost { address },
                LinkEvent::Reply { tag: Tag::Owner(tag), address, mut result } => {
                    if let (Some(signer), Ok(reply)) = (self.links.signer(), &mut result) {
                        signer.redact(&mut reply.header);
                    }
                    if let Some((_, broker)) = split_proxied(&address) {
                        result = result.and_then(|reply| proxy::read_reply(&address, broker, reply));
                    }
                    ClusterEvent::Reply { tag, address, result }
                }
                LinkEvent::Reply { tag: Tag::Route(topic), address, result } => {
                    match self.end_look_up(topic, &address, result, now) {
                        Some(event) => event,
                        None => continue,
                    }
                }
            });
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        if std::mem::take(&mut self.wants_finding) {
            return Some(Output::FindNameServers(self.name_servers.list().to_vec()));
        }
        self.links.poll_output()
    }
}
