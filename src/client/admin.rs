//! The handle that manages topics and groups.

mod asking;
mod counters;
mod create;
mod dead_letters;
mod discovery;
mod exchange;
mod find;
mod groups;
mod index;
mod lists;
mod piles;
mod pop_survey;
mod positions;
mod proxied_survey;
mod reset;
mod reset_plan;
mod resize;
mod settings;
mod skip;
mod states;
mod status;
mod survey;
mod traces;
mod transactions;
mod waiting;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use asking::{about_offset, about_queue, body};
pub use create::TopicType;
pub use dead_letters::DeadLetter;
use discovery::{broker_of, master_of, no_master};
use exchange::Exchange;
pub use find::{FoundMessage, Lookup};
pub use groups::{GroupBroker, GroupDescription};
pub(super) use positions::no_such_queue;
pub use reset_plan::QueueOffset;
pub use resize::{Resize, Unread};
pub use states::MessageState;
pub use status::{BrokerStatus, GroupStatus, MemberStatus, MemberTopic, QueueStatus};
pub use traces::TraceStep;
pub use transactions::AbandonedTransaction;
pub use waiting::{Unsearched, Waiting};

use crate::address::plain;
use crate::cluster::{Cluster, Route, summarize_look_up};
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::names::{Namespace, check_group, check_topic};
use crate::runtime::{Driver, random_seed};
use crate::wire::Frame;
use crate::wire::bodies::MASTER_ID;
use crate::wire::codes::{VERSION_5, request};

const QUEUES_MAX: u32 = 1024;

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
    namespace: Namespace,
}

impl Admin {
    /// Starts the I/O thread. No server is contacted before the first call.
    pub fn new(config: &Config) -> Result<Admin> {
        let config = &config.for_role(None)?;
        let (options, answered) = (&config.options, Arc::new(Condvar::new()));
        let exchange = Exchange {
            cluster: Cluster::new(options, random_seed()),
            config: config.clone(),
            replies: BTreeMap::new(),
            counters: Default::default(),
            last_request: 0,
            answered: answered.clone(),
            calls: 0,
            closing: false,
            closed: false,
        };
        Ok(Admin {
            driver: Driver::start(options, |_, _| Ok(exchange))?,
            answered,
            namespace: Namespace::new(&options.namespace),
        })
    }

    /// Deletes a topic from every master and name server. One that does not exist is no error.
    /// Groups read a later topic of that name from its start, or as new groups.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        let name = self.wire_name(topic)?;
        self.call(|| self.remove_topic(&name))
            .map_err(|error| error.during(format_args!("delete the topic {topic}")))
    }

    fn remove_topic(&self, name: &str) -> Result<()> {
        let masters: Vec<_> = self.masters()?.0.into_values().collect();
        let queues = self.queue_data(name)?.iter().map(|it| it.read_queue_nums).max().unwrap_or(0);
        let frame = Frame::request(request::DELETE_TOPIC_IN_BROKER).text("topic", name);
        let mut refusal = None;
        for (master, reply) in masters.iter().zip(self.ask(&masters, &frame)?) {
            let reply = reply?;
            let keeps_offsets = reply.header.version < VERSION_5;
            // With its timers off, 5.x deletes the topic and then trips over their missing counters.
            if !reply.header.remark().contains("getTimerMessageStore()") {
                reply.success(master).map_err(needing("Delete"))?;
            }
            // A new topic of this name would be read from the old offsets on, and its first messages skipped.
            if keeps_offsets {
                for group in self.readers(name, std::slice::from_ref(master))? {
                    let zeros = (0..queues.min(QUEUES_MAX as i32)).map(|id| (id, 0));
                    match self.store_offsets(master, &group, name, zeros) {
                        // After any other failure the route stays, so that another call finds the queues.
                        Err(error) if error.code() == ErrorCode::PermissionDenied => {
                            refusal = Some(error.during(format_args!(
                                    "it is gone, but {group} keeps its offsets; reset them if the topic is made again"
                                )));
                        }
                        result => result?,
                    }
                }
            }
        }
        let frame = Frame::request(request::DELETE_TOPIC_IN_NAMESRV).text("topic", name);
        self.tell(&self.name_servers()?, &frame).map_err(|error| summarize_look_up(&[error]))?;
        refusal.map_or(Ok(()), Err)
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
            master: broker.master().map(|address| plain(address).into()),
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
}

fn check_queue_count(queues: u32) -> Result<()> {
    if (1..=QUEUES_MAX).contains(&queues) {
        return Ok(());
    }
    let why = format!("a topic has from 1 to {QUEUES_MAX} queues on each master, not {queues}");
    Err(Error::new(ErrorCode::InvalidArgument, why))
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
