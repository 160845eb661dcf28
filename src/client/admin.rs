//! The handle that manages topics and groups.

mod dead_letters;
mod exchange;
mod reset;
mod resize;
mod status;
mod survey;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar};
use std::time::Duration;

pub use dead_letters::DeadLetter;
use exchange::Exchange;
pub use reset::QueueOffset;
pub use resize::{Resize, Unread};
use serde::de::DeserializeOwned;
pub use status::{BrokerStatus, GroupStatus, MemberStatus, MemberTopic, QueueStatus};

use crate::cluster::{BrokerRoute, Cluster, Route, parse_route_reply, summarize_look_up};
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::names::{Namespace, check_group, check_topic};
use crate::runtime::{Driver, random_seed};
use crate::time::{Time, back_off, ms};
use crate::wire::bodies::{BrokerData, ClusterInfo, MASTER_ID};
use crate::wire::codes::{VERSION_5, permission, request, response};
use crate::wire::{Frame, fastjson};

const DEFAULT_QUEUES: u32 = 4;
const QUEUES_MAX: u32 = 1024;
/// A broker registers a change at once, but does not wait for that before it answers.
const REGISTRATION_TIMEOUT: Duration = ms(15_000);
/// Brokers queue only so many requests of administrators.
const REQUESTS_AT_ONCE: usize = 256;

/// One broker in a topic's route.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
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

/// Manages topics and groups. Every call blocks, and any number of threads may use one admin at once.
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
            namespace: Namespace::new(&options.namespace),
        })
    }

    /// Creates or enlarges a topic with `queues` queues, by default 4, on every master.
    /// Returns once every name server that answers shows them. Only [`Admin::resize_topic`] removes queues.
    pub fn create_topic(&self, topic: &str, queues: Option<u32>) -> Result<()> {
        let (name, queues) = (self.wire_name(topic)?, queues.unwrap_or(DEFAULT_QUEUES));
        check_queue_count(queues)?;
        let create = || {
            let (masters, servers) = self.masters()?;
            self.refuse_to_shrink(&name, queues as i32)?;
            let frame =
                topic_request(&name, queues as i32, queues as i32, permission::READ | permission::WRITE);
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
    /// Groups read a later topic of that name from its start, or as new groups.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        let name = self.wire_name(topic)?;
        let delete = || {
            let masters: Vec<_> = self.masters()?.0.into_values().collect();
            let queues = self.queue_data(&name)?.iter().map(|it| it.read_queue_nums).max().unwrap_or(0);
            let frame = Frame::request(request::DELETE_TOPIC_IN_BROKER).text("topic", &name);
            for (master, reply) in masters.iter().zip(self.ask(&masters, &frame)?) {
                let reply = reply?;
                let keeps_offsets = reply.header.version < VERSION_5;
                // With its timers off, 5.x deletes the topic and then trips over their missing counters.
                if !reply.header.remark().contains("getTimerMessageStore()") {
                    reply.success(master).map_err(needing("Delete"))?;
                }
                // A new topic of this name would be read from the old offsets on, and its first messages skipped.
                if keeps_offsets {
                    for group in self.readers(&name, std::slice::from_ref(master))? {
                        self.store_offsets(
                            master,
                            &group,
                            &name,
                            (0..queues.min(QUEUES_MAX as i32)).map(|id| (id, 0)),
                        )?;
                    }
                }
            }
            let frame = Frame::request(request::DELETE_TOPIC_IN_NAMESRV).text("topic", &name);
            self.tell(&self.name_servers, &frame).map_err(|error| summarize_look_up(&[error]))
        };
        self.call(delete).map_err(|error| error.during(format_args!("delete the topic {topic}")))
    }

    /// The brokers that have the topic, sorted by name.
    pub fn route(&self, topic: &str) -> Result<Vec<TopicBroker>> {
        let name = self.wire_name(topic)?;
        self.call(|| self.describe(self.look_up(&name)?.0))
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

    fn wire_group(&self, group: &str) -> Result<String> {
        check_group(group)?;
        Ok(self.namespace.wrap(group))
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

    /// The route from the first name server that has one, and the reply that it came in.
    fn look_up(&self, topic: &str) -> Result<(Route, Frame)> {
        let (frame, mut errors) =
            (Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic), Vec::new());
        for server in &self.name_servers {
            let reply = self.ask_one(server, frame.clone());
            match reply.and_then(|reply| Ok((parse_route_reply(reply.clone(), topic, server)?, reply))) {
                Ok(found) => return Ok(found),
                Err(error) => errors.push(error),
            }
        }
        Err(summarize_look_up(&errors))
    }

    /// Every broker that any name server knows, by name, and the name servers that know one.
    fn brokers(&self) -> Result<(BTreeMap<String, BrokerData>, Vec<Address>)> {
        let (mut brokers, mut servers, mut errors) =
            (BTreeMap::<_, BrokerData>::new(), Vec::new(), Vec::new());
        let replies = self.ask(&self.name_servers, &Frame::request(request::GET_BROKER_CLUSTER_INFO))?;
        for (server, reply) in self.name_servers.iter().zip(replies) {
            match body::<ClusterInfo>(reply, server) {
                Ok(info) if info.broker_addr_table.is_empty() => {}
                Ok(info) => {
                    servers.push(server.clone());
                    for (name, broker) in info.broker_addr_table {
                        if broker.master().is_some() || !brokers.contains_key(&name) {
                            brokers.insert(name, broker);
                        }
                    }
                }
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == self.name_servers.len() {
            return Err(summarize_look_up(&errors));
        } else if brokers.values().all(|broker| broker.master().is_none()) {
            let why = format!("no master is registered with {}", self.name_servers.join(", "));
            return Err(Error::new(ErrorCode::BrokerUnreachable, why));
        }
        Ok((brokers, servers))
    }

    fn masters(&self) -> Result<(BTreeMap<String, Address>, Vec<Address>)> {
        let (brokers, servers) = self.brokers()?;
        let masters = brokers.into_iter().filter_map(|(name, broker)| Some((name, broker.master()?.into())));
        Ok((masters.collect(), servers))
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

    fn ask(&self, servers: &[Address], frame: &Frame) -> Result<Vec<Result<Frame>>> {
        self.ask_each(servers.iter().map(|server| (server.clone(), frame.clone())))
    }

    fn ask_one(&self, server: &Address, frame: Frame) -> Result<Frame> {
        self.ask_together(&[(server.clone(), frame)])?.remove(0)
    }

    /// The field `offset` of each reply, or 0 where the group has none.
    fn ask_offsets(&self, server: &Address, frames: impl Iterator<Item = Frame>) -> Result<Vec<i64>> {
        let offset = |reply: Result<Frame>| match reply? {
            reply if reply.header.code == response::QUERY_NOT_FOUND => Ok(0),
            reply => Ok(reply.success(server)?.header.fields.parse::<i64>("offset")?.max(0)),
        };
        self.ask_each(frames.map(|frame| (server.clone(), frame)))?.into_iter().map(offset).collect()
    }

    fn ask_each(&self, questions: impl Iterator<Item = (Address, Frame)>) -> Result<Vec<Result<Frame>>> {
        let mut replies = Vec::new();
        for questions in questions.collect::<Vec<_>>().chunks(REQUESTS_AT_ONCE) {
            replies.extend(self.ask_together(questions)?);
        }
        Ok(replies)
    }

    /// Asks all at once, and waits until each has been answered or has timed out.
    fn ask_together(&self, questions: &[(Address, Frame)]) -> Result<Vec<Result<Frame>>> {
        let mut exchange = self.driver.lock()?;
        let requests = exchange.last_request..exchange.last_request + questions.len() as u64;
        exchange.last_request = requests.end;
        if !exchange.closed {
            for ((server, frame), request) in questions.iter().zip(requests.clone()) {
                exchange.cluster.request(server, frame.clone(), request, self.driver.now());
            }
            self.driver.wake();
        }
        while !exchange.closed {
            if exchange.replies.range(requests.clone()).count() == questions.len() {
                return Ok(requests.filter_map(|request| exchange.replies.remove(&request)).collect());
            }
            exchange = self.driver.wait(&self.answered, exchange, Time::NEVER)?;
        }
        Err(closed())
    }
}

fn check_queue_count(queues: u32) -> Result<()> {
    if (1..=QUEUES_MAX).contains(&queues) {
        return Ok(());
    }
    let why = format!("a topic has from 1 to {QUEUES_MAX} queues on each master, not {queues}");
    Err(Error::new(ErrorCode::InvalidArgument, why))
}

fn topic_request(topic: &str, read_queues: i32, write_queues: i32, permissions: i32) -> Frame {
    Frame::request(request::UPDATE_AND_CREATE_TOPIC)
        .text("topic", topic)
        .text("defaultTopic", "TBW102")
        .number("readQueueNums", read_queues)
        .number("writeQueueNums", write_queues)
        .number("perm", permissions)
        .text("topicFilterType", "SINGLE_TAG")
        .number("topicSysFlag", 0)
        .text("order", "false")
}

fn about_queue(code: i32, topic: &str, queue: i32) -> Frame {
    Frame::request(code).text("topic", topic).number("queueId", queue)
}

fn about_offset(code: i32, group: &str, topic: &str, queue: i32) -> Frame {
    about_queue(code, topic, queue).text("consumerGroup", group)
}

fn body<T: DeserializeOwned>(reply: Result<Frame>, server: &str) -> Result<T> {
    fastjson::from_slice(&reply?.success(server)?.body)
}

fn master_of(broker: &BrokerRoute) -> Result<&Address> {
    broker.master().ok_or_else(|| no_master(&broker.name))
}

fn no_master(broker: &str) -> Error {
    Error::new(ErrorCode::BrokerUnreachable, format!("{broker} has no master"))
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
