//! What the name servers know of brokers and routes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Admin, body};
use crate::cluster::{BrokerRoute, Route, node_address, parse_route_reply, summarize_look_up};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Timer, back_off, ms};
use crate::wire::Frame;
use crate::wire::bodies::{BrokerData, ClusterInfo};
use crate::wire::codes::request;

/// A broker registers a change at once, but does not wait for that before it answers.
const REGISTRATION_TIMEOUT: Duration = ms(15_000);

impl Admin {
    /// With a list that is due to be renewed, it waits for that as for any request.
    pub(super) fn name_servers(&self) -> Result<Vec<Address>> {
        let (mut exchange, now) = (self.driver.lock()?, self.driver.now());
        let deadline = now + exchange.config.options.request_timeout_ms;
        exchange.cluster.find_name_servers(&mut Timer::new(now));
        while exchange.cluster.name_servers.is_finding() && !exchange.closed && self.driver.now() < deadline {
            self.driver.wake();
            exchange = self.driver.wait(&self.answered, exchange, deadline)?;
        }
        let servers = &exchange.cluster.name_servers;
        if servers.list().is_empty() {
            let late = || Error::new(ErrorCode::NameServerUnreachable, "the address server has not answered");
            return Err(servers.absence().unwrap_or_else(late));
        }
        Ok(servers.list().to_vec())
    }

    /// The route from the first name server that has one, and the reply that it came in.
    pub(super) fn look_up(&self, topic: &str) -> Result<(Route, Frame)> {
        let (frame, mut errors) =
            (Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic), Vec::new());
        for server in &self.name_servers()? {
            let reply = self.ask_one(server, frame.clone());
            match reply.and_then(|reply| Ok((parse_route_reply(reply.clone(), topic, server)?, reply))) {
                Ok(found) => return Ok(found),
                Err(error) => errors.push(error),
            }
        }
        Err(summarize_look_up(&errors))
    }

    pub(super) fn route_if_any(&self, topic: &str) -> Result<Option<Route>> {
        match self.look_up(topic) {
            Err(error) if error.code() == ErrorCode::TopicNotFound => Ok(None),
            found => Ok(Some(found?.0)),
        }
    }

    /// Requests about a static topic's queues would name physical ones, which are not those that groups read.
    pub(super) fn refuse_static(&self, topic: &str) -> Result<()> {
        match self.look_up(topic) {
            Ok((Route { logical_broker: Some(_), .. }, _)) => {
                Err(Error::new(ErrorCode::Unsupported, "it is a static topic, which only mqadmin can manage"))
            }
            _ => Ok(()),
        }
    }

    /// Every broker that any name server knows, by name, and the name servers that know one.
    pub(super) fn brokers(&self) -> Result<(BTreeMap<String, BrokerData>, Vec<Address>)> {
        let (mut brokers, mut servers, mut errors) =
            (BTreeMap::<_, BrokerData>::new(), Vec::new(), Vec::new());
        let all = self.name_servers()?;
        let replies = self.ask(&all, &Frame::request(request::GET_BROKER_CLUSTER_INFO))?;
        for (server, reply) in all.iter().zip(replies) {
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
        if errors.len() == all.len() {
            return Err(summarize_look_up(&errors));
        } else if brokers.values().all(|broker| broker.master().is_none()) {
            let why = format!("no master is registered with {}", all.join(", "));
            return Err(Error::new(ErrorCode::BrokerUnreachable, why));
        }
        Ok((brokers, servers))
    }

    pub(super) fn masters(&self) -> Result<(BTreeMap<String, Address>, Vec<Address>)> {
        let (brokers, servers) = self.brokers()?;
        let masters =
            brokers.into_iter().filter_map(|(name, broker)| Some((name, node_address(broker.master()?))));
        Ok((masters.collect(), servers))
    }

    pub(super) fn await_routes(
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

    pub(super) fn routes(&self, servers: &[Address], topic: &str) -> Result<Vec<Result<Route>>> {
        let replies =
            self.ask(servers, &Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic))?;
        Ok(servers
            .iter()
            .zip(replies)
            .map(|(server, reply)| parse_route_reply(reply?, topic, server))
            .collect())
    }
}

/// Fails for a queue that the route does not have, and says which it has.
pub(super) fn broker_of<'a>(route: &'a Route, queue: &Queue) -> Result<&'a BrokerRoute> {
    let has_it = |broker: &&BrokerRoute| (0..broker.configured_read_queues).contains(&queue.id);
    route.broker(&queue.broker).filter(has_it).ok_or_else(|| {
        let counts = route.brokers.iter().map(|it| format!("{} on {}", it.configured_read_queues, it.name));
        let counts = Vec::from_iter(counts).join(", ");
        let why = format!("there is no queue {queue}; the topic has {counts}, numbered from 0");
        Error::new(ErrorCode::InvalidArgument, why)
    })
}

pub(super) fn master_of(broker: &BrokerRoute) -> Result<&Address> {
    broker.master().ok_or_else(|| no_master(&broker.name))
}

pub(super) fn no_master(broker: &str) -> Error {
    Error::new(ErrorCode::BrokerUnreachable, format!("{broker} has no master"))
}
