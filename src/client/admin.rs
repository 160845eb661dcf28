//! The handle that creates, deletes and describes topics.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use crate::cluster::{Cluster, ClusterEvent, Route, parse_route_reply, summarize_look_up};
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::{Address, Input, Machine, Output};
use crate::names::{Namespace, check_topic};
use crate::runtime::{Driver, Hosted, random_seed};
use crate::time::{Time, Timer, back_off, ms};
use crate::wire::bodies::{ClusterInfo, MASTER_ID};
use crate::wire::codes::{permission, request};
use crate::wire::{Frame, fastjson};

const DEFAULT_QUEUES: u32 = 4;
const QUEUES_MAX: u32 = 1024;
/// A broker registers a change at once, but does not wait for that before it answers.
const REGISTRATION_TIMEOUT: Duration = ms(15_000);

/// One broker in a topic's route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicBroker {
    /// The name that its master and slaves share.
    pub name: String,
    /// Its cluster's name.
    pub cluster: String,
    /// Its data centre, or an empty text.
    pub zone: String,
    /// The master's `host:port`, unless it is down.
    pub master: Option<String>,
    /// Each slave's `host:port`.
    pub slaves: Vec<String>,
    /// Queues that can be read.
    pub read_queues: u32,
    /// Queues that take sends.
    pub write_queues: u32,
}

/// Manages topics. Every call blocks, and any number of threads may use one admin at once.
pub struct Admin {
    driver: Driver<Exchange>,
    answered: Arc<Condvar>,
    name_servers: Vec<Address>,
    namespace: Namespace,
}

impl Admin {
    /// Starts the I/O thread. No server is contacted before the first call.
    pub fn new(config: &Config) -> Result<Admin> {
        config.require("name_servers")?;
        let (options, answered) = (&config.options, Arc::new(Condvar::new()));
        let exchange = Exchange {
            cluster: Cluster::new(options, random_seed()),
            config: config.clone(),
            replies: BTreeMap::new(),
            last_request: 0,
            answered: answered.clone(),
            calls: 0,
            closing: false,
            closed: false,
        };
        Ok(Admin {
            driver: Driver::start(options, |_, _| Ok(exchange))?,
            answered,
            name_servers: options.name_servers.iter().map(|address| address.as_str().into()).collect(),
            namespace: Namespace::new(options),
        })
    }

    /// Creates or resizes a topic with `queues` queues, by default 4, on every master.
    /// Returns once every name server that answers shows them.
    pub fn create_topic(&self, topic: &str, queues: Option<u32>) -> Result<()> {
        let (name, queues) = (self.wire_name(topic)?, queues.unwrap_or(DEFAULT_QUEUES));
        if !(1..=QUEUES_MAX).contains(&queues) {
            let why = format!("a topic has from 1 to {QUEUES_MAX} queues on each master, not {queues}");
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        let create = || {
            let (masters, servers) = self.masters()?;
            let frame = Frame::request(request::UPDATE_AND_CREATE_TOPIC)
                .text("topic", &name)
                .text("defaultTopic", "TBW102")
                .number("readQueueNums", queues)
                .number("writeQueueNums", queues)
                .number("perm", permission::READ | permission::WRITE)
                .text("topicFilterType", "SINGLE_TAG")
                .number("topicSysFlag", 0)
                .text("order", "false");
            self.tell(&masters.values().cloned().collect::<Vec<_>>(), &frame).map_err(needing("Create"))?;
            self.await_routes(&servers, &name, |route| {
                let shown =
                    |name: &String| route.broker(name).is_some_and(|it| it.read_queues == queues as i32);
                masters.keys().all(shown)
            })
        };
        self.call(create).map_err(|error| error.during(format_args!("create the topic {topic}")))
    }

    /// Deletes a topic from every master and name server. One that does not exist is no error.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        let name = self.wire_name(topic)?;
        let delete = || {
            let masters: Vec<_> = self.masters()?.0.into_values().collect();
            let frame = Frame::request(request::DELETE_TOPIC_IN_BROKER).text("topic", &name);
            for (master, reply) in masters.iter().zip(self.ask(&masters, &frame)?) {
                let reply = reply?;
                // With its timers off, 5.x deletes the topic and then trips over their missing counters.
                if !reply.header.remark().contains("getTimerMessageStore()") {
                    reply.success(master).map_err(needing("Delete"))?;
                }
            }
            let frame = Frame::request(request::DELETE_TOPIC_IN_NAMESRV).text("topic", &name);
            self.tell(&self.name_servers, &frame).map_err(|error| summarize_look_up(&[error]))
        };
        self.call(delete).map_err(|error| error.during(format_args!("delete the topic {topic}")))
    }

    /// The brokers that have the topic, sorted by name.
    pub fn route(&self, topic: &str) -> Result<Vec<TopicBroker>> {
        let (name, mut errors) = (self.wire_name(topic)?, Vec::new());
        self.call(|| {
            for server in self.name_servers.chunks(1) {
                match self.routes(server, &name)?.remove(0) {
                    Ok(route) => return self.describe(route),
                    Err(error) => errors.push(error),
                }
            }
            Err(summarize_look_up(&errors))
        })
    }

    /// Changes a live option.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let exchange = &mut *self.driver.lock()?;
        exchange.config.set_live(name, value)?;
        exchange.cluster.configure(&exchange.config.options);
        Ok(())
    }

    /// Refuses new calls, waits up to `timeout` for those under way, and disconnects. Calls that are left
    /// end with [`ErrorCode::Closed`], and this one with [`ErrorCode::TimedOut`]. It may be called again.
    pub fn close(&self, timeout: Duration) -> Result<()> {
        let (mut exchange, deadline) = (self.driver.lock()?, self.driver.now() + timeout);
        exchange.closing = true;
        while exchange.calls > 0 && self.driver.now() < deadline {
            exchange = self.driver.wait(&self.answered, exchange, deadline)?;
        }
        exchange.closed = true;
        self.driver.wake();
        match exchange.calls {
            0 => Ok(()),
            calls => Err(Error::new(
                ErrorCode::TimedOut,
                format!("{calls} calls were unfinished after {timeout:?}"),
            )),
        }
    }

    fn call<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &mut *self.driver.lock()? {
            exchange if exchange.closing => return Err(closed()),
            exchange => exchange.calls += 1,
        }
        let result = work();
        self.driver.lock()?.calls -= 1;
        self.answered.notify_all();
        result
    }

    fn wire_name(&self, topic: &str) -> Result<String> {
        check_topic(topic)?;
        self.namespace.check_topic(topic)?;
        Ok(self.namespace.wrap(topic))
    }

    fn describe(&self, route: Route) -> Result<Vec<TopicBroker>> {
        let exchange = self.driver.lock()?;
        let brokers = route.brokers.iter().map(|broker| TopicBroker {
            name: broker.name.clone(),
            cluster: broker.cluster.clone(),
            zone: broker.zone(&exchange.config.options.broker_zones).into(),
            master: broker.master().map(ToString::to_string),
            slaves: broker
                .nodes
                .iter()
                .filter(|node| node.0 != MASTER_ID)
                .map(|node| node.1.to_string())
                .collect(),
            read_queues: broker.read_queues as u32,
            write_queues: broker.write_queues as u32,
        });
        Ok(brokers.collect())
    }

    /// Every master that any name server knows, by name, and the name servers that know one.
    fn masters(&self) -> Result<(BTreeMap<String, Address>, Vec<Address>)> {
        let (mut masters, mut servers, mut errors) = (BTreeMap::new(), Vec::new(), Vec::new());
        let replies = self.ask(&self.name_servers, &Frame::request(request::GET_BROKER_CLUSTER_INFO))?;
        for (server, reply) in self.name_servers.iter().zip(replies) {
            match reply.and_then(|reply| fastjson::from_slice::<ClusterInfo>(&reply.success(server)?.body)) {
                Ok(info) if info.broker_addr_table.is_empty() => {}
                Ok(info) => {
                    servers.push(server.clone());
                    let brokers = info.broker_addr_table.into_iter();
                    masters
                        .extend(brokers.filter_map(|(name, broker)| Some((name, broker.master()?.into()))));
                }
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == self.name_servers.len() {
            return Err(summarize_look_up(&errors));
        } else if masters.is_empty() {
            let why = format!("no master is registered with {}", self.name_servers.join(", "));
            return Err(Error::new(ErrorCode::BrokerUnreachable, why));
        }
        Ok((masters, servers))
    }

    fn await_routes(
        &self,
        servers: &[Address],
        topic: &str,
        complete: impl Fn(&Route) -> bool,
    ) -> Result<()> {
        let (deadline, mut round) = (self.driver.now() + REGISTRATION_TIMEOUT, 0);
        loop {
            let routes = self.routes(servers, topic)?;
            let Some((server, _)) =
                servers.iter().zip(routes).find(|(_, route)| !route.as_ref().is_ok_and(&complete))
            else {
                return Ok(());
            };
            if self.driver.now() >= deadline {
                let why = format!(
                    "the brokers agreed, but {server} does not show every queue after {REGISTRATION_TIMEOUT:?}"
                );
                return Err(Error::new(ErrorCode::TimedOut, why));
            }
            round += 1;
            let next_round = self.driver.now() + back_off(round, ms(10), ms(500));
            drop(self.driver.wait(&self.answered, self.driver.lock()?, next_round)?);
        }
    }

    fn routes(&self, servers: &[Address], topic: &str) -> Result<Vec<Result<Route>>> {
        let replies =
            self.ask(servers, &Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic))?;
        Ok(servers
            .iter()
            .zip(replies)
            .map(|(server, reply)| parse_route_reply(reply?, topic, server))
            .collect())
    }

    fn tell(&self, servers: &[Address], frame: &Frame) -> Result<()> {
        servers
            .iter()
            .zip(self.ask(servers, frame)?)
            .try_for_each(|(server, reply)| reply?.success(server).map(drop))
    }

    /// Asks all servers at once, and waits until each has answered or timed out.
    fn ask(&self, servers: &[Address], frame: &Frame) -> Result<Vec<Result<Frame>>> {
        let mut exchange = self.driver.lock()?;
        let requests = exchange.last_request..exchange.last_request + servers.len() as u64;
        exchange.last_request = requests.end;
        if !exchange.closed {
            for (server, request) in servers.iter().zip(requests.clone()) {
                exchange.cluster.request(server, frame.clone(), request, self.driver.now());
            }
            self.driver.wake();
        }
        while !exchange.closed {
            if exchange.replies.range(requests.clone()).count() == servers.len() {
                return Ok(requests.filter_map(|request| exchange.replies.remove(&request)).collect());
            }
            exchange = self.driver.wait(&self.answered, exchange, Time::NEVER)?;
        }
        Err(closed())
    }
}

fn needing(action: &str) -> impl Fn(Error) -> Error {
    move |error| match error.code() {
        ErrorCode::PermissionDenied => {
            error.during(format_args!("it needs an admin account on 4.9, or the action {action} on 5.x"))
        }
        _ => error,
    }
}

fn closed() -> Error {
    Error::new(ErrorCode::Closed, "the admin is closed")
}

/// Carries requests out and replies back; the calling threads hold all the logic.
struct Exchange {
    cluster: Cluster<u64>,
    config: Config,
    replies: BTreeMap<u64, Result<Frame>>,
    last_request: u64,
    answered: Arc<Condvar>,
    calls: usize,
    closing: bool,
    closed: bool,
}

impl Machine for Exchange {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.cluster.handle_input(input, now, |_, _, body_len| body_len);
    }

    fn advance(&mut self, now: Time) -> Time {
        while let Some(event) = self.cluster.poll_event(now) {
            match event {
                ClusterEvent::Reply { tag, result, .. } => {
                    self.replies.insert(tag, result.map_err(|error| error.with_possibly_stored(false)));
                }
                ClusterEvent::Request { address, frame } => self.cluster.decline(&address, &frame.header),
                ClusterEvent::Lost { .. } | ClusterEvent::Route { .. } => {}
            }
        }
        let mut timer = Timer::new(now);
        self.cluster.advance(&mut timer);
        timer.next
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.cluster.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.closed
    }
}

impl Hosted for Exchange {
    fn notify(&mut self, _: Time) {
        if !self.replies.is_empty() {
            self.answered.notify_all();
        }
    }

    fn stopped(&mut self) {
        self.answered.notify_all();
    }
}
