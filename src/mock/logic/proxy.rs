//! RocketMQ 5's proxy in cluster mode, at its remoting port.

use std::time::Duration;

use super::codes::request::*;
use super::codes::response;
use super::handling::{Outcome, Refusal, Request, refuse, success};
use super::state::{Health, Role};
use super::{Cluster, Event, NodeId};
use crate::time::{Time, ms};
use crate::wire::bodies::{Heartbeat, LockRequest};
use crate::wire::{Frame, properties};

const BROKER_PATIENCE: Duration = ms(3000);

pub(super) enum Proxied {
    Reply(Frame),
    Forward(NodeId),
    /// It is neither passed on nor answered.
    Ignored,
    /// The broker is frozen.
    Unanswered {
        refusal: Refusal,
        after: Duration,
    },
}

impl Cluster {
    pub(super) fn run_on_proxy(&mut self, proxy: NodeId, request: &Request, now: Time) -> Outcome<Proxied> {
        let reply = match request.frame.header.code {
            GET_ROUTEINFO_BY_TOPIC => self.route(NodeId(0), Some(self.address(proxy)), request, now)?,
            HEART_BEAT => {
                let Heartbeat { client_id, consumer_data_set, producer_data_set } = request.json()?;
                self.nodes[proxy.0].producers.register(request.link, &client_id, producer_data_set);
                for consumer in consumer_data_set {
                    self.register(proxy.0, &client_id, consumer, request, now);
                }
                success()
            }
            UNREGISTER_CLIENT => self.unregister(proxy.0, request),
            GET_CONSUMER_LIST_BY_GROUP => self.member_list(proxy.0, request)?,
            GET_CONSUMER_CONNECTION_LIST => self.group_connections(proxy.0, request)?,
            POP_MESSAGE => {
                return refuse(
                    response::SYSTEM_ERROR,
                    "the proxy takes a POP for a pull, which lacks sysFlag",
                );
            }
            ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => return Ok(Proxied::Ignored),
            CHECK_CLIENT_CONFIG => success(),
            END_TRANSACTION => self.end_through_proxy(proxy, request, now)?,
            LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => match request.json::<LockRequest>()?.mq_set.first() {
                Some(queue) => return self.forward(&queue.broker),
                None => success(),
            },
            SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => {
                if self.check_type(request)? == "TRANSACTION" {
                    self.nodes[proxy.0].producers.announced.insert(request.text("a")?.into());
                }
                return self.forward(broker_name(request, "n")?);
            }
            PULL_MESSAGE
            | QUERY_CONSUMER_OFFSET
            | UPDATE_CONSUMER_OFFSET
            | CONSUMER_SEND_MSG_BACK
            | SEARCH_OFFSET_BY_TIMESTAMP
            | RECALL_MESSAGE
            | GET_MAX_OFFSET
            | GET_MIN_OFFSET => {
                return self.forward(broker_name(request, "bname")?);
            }
            code => {
                return refuse(
                    response::REQUEST_CODE_NOT_SUPPORTED,
                    format!("a proxy does not serve request {code}"),
                );
            }
        };
        Ok(Proxied::Reply(reply))
    }

    /// Clients know these failures by their first words.
    fn forward(&self, broker: &str) -> Outcome<Proxied> {
        let master = self.brokers[self.broker(broker)?].master;
        let address = self.address(master);
        match self.nodes[master.0].health {
            Health::Running => Ok(Proxied::Forward(master)),
            Health::Stopped => refuse(response::SYSTEM_ERROR, format!("connect to {address} failed")),
            Health::FrozenSince(_) => {
                let remark = format!("wait response on the channel <{address}> timeout");
                Ok(Proxied::Unanswered {
                    refusal: Refusal { code: response::SYSTEM_ERROR, remark },
                    after: BROKER_PATIENCE,
                })
            }
        }
    }

    /// Returns the message's type.
    fn check_type(&self, request: &Request) -> Outcome<&'static str> {
        let topic = request.text("b")?;
        if topic.starts_with("%RETRY%") || topic.starts_with("%DLQ%") {
            return Ok("NORMAL");
        }
        let has = |name| properties::get(request.text("i").unwrap_or_default().as_bytes(), name).is_some();
        let actual =
            match ["DELAY", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"].into_iter().any(has) {
                _ if has(properties::IS_HALF) => "TRANSACTION",
                true => "DELAY",
                false if has(properties::SHARDING_KEY) => "FIFO",
                false => "NORMAL",
            };
        let broker = self.brokers.iter().find(|broker| broker.topics.contains_key(topic));
        match broker
            .map_or("UNSPECIFIED", |broker| broker.attribute(topic, "message.type").unwrap_or("NORMAL"))
        {
            expected if expected == actual => Ok(actual),
            // Clients learn the topic's type from these words.
            expected => refuse(
                response::MESSAGE_ILLEGAL,
                format!("the expected type is {expected}, but actual type is {actual}"),
            ),
        }
    }

    /// The pulls that a stopped master held for a proxy fail now.
    pub(super) fn wake_proxied_pulls(&mut self, stopped: NodeId) {
        let Role::Broker(at) = self.nodes[stopped.0].role else { return };
        let proxied = self.links(|open| self.nodes[open.node.0].role == Role::Proxy);
        let queues = self.brokers[at.broker].held.values_mut().flat_map(|queues| queues.values_mut());
        let is_proxied = |link| !at.is_slave() && proxied.contains(&link);
        let woken: Vec<_> =
            queues.flat_map(|held| held.extract_if(.., |pull| is_proxied(pull.request.link))).collect();
        woken.into_iter().for_each(|pull| self.schedule(Time::ZERO, Event::Request(pull.request)));
    }
}

fn broker_name<'a>(request: &'a Request, field: &str) -> Outcome<&'a str> {
    request.text(field).or_else(|why| refuse(response::VERSION_NOT_SUPPORTED, why.remark))
}
