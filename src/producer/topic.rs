//! A topic's writable queues, and which of them a message goes to.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::order::StoredOrder;
use super::parcel::Target;
use super::rota::Rota;
use super::sharing::{Passes, Sharing};
use super::topic_type::TopicType;
use crate::address::is_proxied;
use crate::cluster::Route;
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::Frame;
use crate::wire::order_config::OrderConfig;

/// The topic that brokers copy when a send creates one.
pub(super) const TEMPLATE: &str = "TBW102";

pub(super) struct Topic {
    /// Without the namespace.
    pub name: Arc<str>,
    pub wire_name: Arc<str>,
    /// The last route, which may be the template's, and the most queues to use on each of its brokers.
    pub route: Option<(Arc<Route>, i32)>,
    /// The route is from before the topic was dormant, so sends wait a moment for a fresh one.
    pub is_route_stale: bool,
    /// It does not exist yet, and a send may create it.
    pub follows_template: bool,
    /// Why the last look-up failed, while an earlier route serves.
    pub route_error: Option<Error>,
    pub last_used: Time,
    pub stored_order: StoredOrder,
    /// Why the order configuration is ignored.
    pub order_error: Option<Error>,
    /// Whether its queues have been worked out.
    pub routed: bool,
    /// Sorted by name. One that goes missing keeps its place, so that no key moves.
    pub masters: Vec<Master>,
    /// Every queue by broker and id, or a static topic's by id, with the index of its master.
    queues: Vec<(usize, Arc<Queue>)>,
    /// What keys are hashed over: the same, unless the route dictates a list.
    pub key_queues: Vec<Arc<Queue>>,
    /// Those as callers see them.
    listed: Arc<[Queue]>,
    pub has_keys: bool,
    pub topic_type: TopicType,
    /// How often `key_queues` has changed under keys.
    pub key_moves: u64,
    pub rota: Rota,
    pub passes: Passes,
}

pub(super) struct Master {
    pub name: String,
    /// None while it is missing or takes no sends.
    pub address: Option<Address>,
    pub remote: bool,
    queues: i32,
    /// Whether a route has listed it, so that `queues` is its own count.
    was_routed: bool,
    /// Whether the order configuration or `expected_brokers` names it.
    is_expected: bool,
}

impl Topic {
    pub fn new(name: Arc<str>, wire_name: Arc<str>, turn: u32) -> Topic {
        Topic {
            name,
            wire_name,
            route: None,
            is_route_stale: false,
            follows_template: false,
            route_error: None,
            last_used: Time::ZERO,
            stored_order: StoredOrder::default(),
            order_error: None,
            routed: false,
            masters: Vec::new(),
            queues: Vec::new(),
            key_queues: Vec::new(),
            listed: Arc::default(),
            has_keys: false,
            topic_type: TopicType::Unknown,
            key_moves: 0,
            rota: Rota::new(turn as usize),
            passes: Passes::default(),
        }
    }

    /// Works the queues out, once both the route and the order configuration are known.
    pub fn lay_out(&mut self, options: &Options) {
        let Some((route, most_queues)) = self.route.clone() else { return };
        // The template's configuration says nothing of this topic.
        let in_route = route.order_config.as_ref().filter(|_| most_queues == i32::MAX);
        if self.is_route_stale || (in_route.is_none() && !self.stored_order.is_settled) {
            return;
        }
        let parsed = in_route.or(self.stored_order.text.as_ref()).map(|text| OrderConfig::parse(text));
        self.order_error = parsed.clone().and_then(Result::err);
        let order = parsed.and_then(Result::ok).unwrap_or_default();

        self.list_masters(&route, &order, options);
        self.queues.clear();
        for (at, master) in self.masters.iter_mut().enumerate() {
            master.queues = master.queues.min(most_queues);
            let logical_ids = route.broker(&master.name).and_then(|broker| broker.logical_ids.as_ref());
            match &route.logical_broker {
                // Under this name a queue stays the same when it moves, and so do its keys and their order.
                Some(name) => {
                    let queue = |id: &i32| (at, Arc::new(Queue::new(&*self.name, name, *id)));
                    self.queues.extend(logical_ids.into_iter().flatten().map(queue));
                }
                None => self
                    .queues
                    .extend(queues_of(&self.name, &master.name, master.queues).map(|queue| (at, queue))),
            }
        }
        self.queues.sort_by(|a, b| a.1.cmp(&b.1));
        self.rota.set_queue_count(self.queues.len());
        self.passes
            .retain(|address| self.masters.iter().any(|master| master.address.as_ref() == Some(address)));
        // Java follows the configuration's own order only when it comes in the route, and keys must agree.
        let key_queues: Vec<_> = if in_route.is_some() && !order.brokers.is_empty() {
            order.brokers.iter().flat_map(|(broker, count)| queues_of(&self.name, broker, *count)).collect()
        } else if let Some(name) = &route.logical_broker {
            // A queue whose broker is down keeps its keys.
            queues_of(&self.name, name, route.logical_count).collect()
        } else {
            self.queues.iter().map(|(_, queue)| queue.clone()).collect()
        };
        let had_keys = self.has_keys && !self.key_queues.is_empty();
        self.key_moves += u64::from(had_keys && key_queues != self.key_queues);
        self.listed = key_queues.iter().map(|queue| Queue::clone(queue)).collect();
        self.key_queues = key_queues;
        self.routed = true;
    }

    /// The brokers that take sends, and those that take none for now but keep their keys.
    fn list_masters(&mut self, route: &Route, order: &OrderConfig, options: &Options) {
        let mut expected = expected_brokers(&options.expected_brokers, &self.name);
        expected.extend(order.brokers.iter().map(|(name, _)| name.as_str()));

        // One that left the route is awaited, unless it was expected and has been struck off.
        self.masters.retain_mut(|master| {
            let was_expected = std::mem::replace(&mut master.is_expected, expected.contains(&*master.name));
            master.address = None;
            master.was_routed && route.broker(&master.name).is_none() && (master.is_expected || !was_expected)
        });
        for broker in &route.brokers {
            let (is_writable, is_expected) = (broker.write_queues > 0, expected.contains(&*broker.name));
            if is_writable || (broker.configured_write_queues > 0 && (is_expected || broker.slave_may_act)) {
                self.masters.push(Master {
                    name: broker.name.clone(),
                    address: broker.master().filter(|_| is_writable).cloned(),
                    remote: !options.zone.is_empty()
                        && !broker.zone(&options.broker_zones).eq_ignore_ascii_case(&options.zone),
                    queues: broker.configured_write_queues,
                    was_routed: true,
                    is_expected,
                });
            }
        }
        let usual_count = route.brokers.iter().map(|broker| broker.configured_write_queues).max();
        for name in expected {
            if route.broker(name).is_none() && self.masters.iter().all(|master| master.name != name) {
                self.masters.push(Master {
                    name: name.into(),
                    address: None,
                    remote: false,
                    queues: order.count_of(name).or(usual_count).unwrap_or(0),
                    was_routed: false,
                    is_expected: true,
                });
            }
        }
        self.masters.sort_by(|a, b| a.name.cmp(&b.name));
    }

    pub fn queues(&self) -> Result<Arc<[Queue]>> {
        if self.listed.is_empty() {
            return Err(self.no_master());
        }
        Ok(self.listed.clone())
    }

    /// The one queue that a message may go to, if it is not free to choose.
    pub fn pin(&self, target: &Target) -> Result<Option<Arc<Queue>>> {
        match target {
            Target::Any => Ok(None),
            Target::Hashed(hash) => {
                let index = (hash.unsigned_abs() as usize).checked_rem(self.key_queues.len());
                Ok(Some(self.key_queues[index.ok_or_else(|| self.no_master())?].clone()))
            }
            Target::Named(..) if self.queues.is_empty() => Err(self.no_master()),
            Target::Named(_, id) if self.is_static() => match self.key_queues.get(*id as usize) {
                Some(queue) => Ok(Some(queue.clone())),
                None => {
                    Err(Error::new(ErrorCode::InvalidArgument, format!("the static topic has no queue {id}")))
                }
            },
            Target::Named(broker, id) => self
                .queues
                .binary_search_by(|(_, queue)| (&queue.broker, queue.id).cmp(&(broker, *id)))
                .map(|index| Some(self.queues[index].1.clone()))
                .map_err(|_| {
                    // This producer may have started while that broker was down.
                    let known = self.masters.iter().any(|master| master.name == *broker);
                    let code = if known { ErrorCode::InvalidArgument } else { ErrorCode::BrokerUnreachable };
                    Error::new(code, format!("the route has no writable queue {id} on the broker {broker:?}"))
                }),
        }
    }

    fn is_static(&self) -> bool {
        self.route.as_ref().is_some_and(|(route, _)| route.logical_broker.is_some())
    }

    pub fn address_of(&self, queue: &Queue) -> Result<&Address> {
        if self.is_static() {
            let found = self.queues.binary_search_by_key(&queue.id, |(_, queue)| queue.id).ok();
            let address = found.and_then(|index| self.masters[self.queues[index].0].address.as_ref());
            let why = || format!("no master takes sends for {queue}, and no other queue may stand in");
            return address.ok_or_else(|| Error::new(ErrorCode::BrokerUnreachable, why()));
        }
        let master = self.masters.iter().find(|master| master.name == queue.broker);
        let why = match master {
            Some(Master { address: Some(address), queues, .. }) if queue.id < *queues => return Ok(address),
            Some(Master { address: Some(_), queues, .. }) => {
                format!("{queue} takes no sends, since its broker has {queues} writable queues")
            }
            Some(Master { is_expected: true, .. }) => format!(
                "the master of {queue} is missing from the route or read-only, but the topic's order \
                 configuration or expected_brokers names it"
            ),
            _ => format!("the master of {queue} is missing from the route or read-only"),
        };
        Err(Error::new(ErrorCode::BrokerUnreachable, format!("{why}, and no other queue may stand in")))
    }

    /// Moves on to the next queue of a master with the lowest `rank`. It stays next until [`Rota::take`].
    pub fn next_queue<R: Ord>(
        &mut self,
        rank: impl Fn(&Master, &Address) -> R,
    ) -> Result<(&Address, &Arc<Queue>)> {
        let rank_of = |master: &Master| master.address.as_ref().map(|address| rank(master, address));
        let best = self.masters.iter().filter_map(rank_of).min();
        let mut known_best = None;
        while best.is_some() {
            let (at, queue) = &self.queues[self.rota.current()];
            let master = &self.masters[*at];
            match &master.address {
                Some(address) if known_best == Some(at) || rank_of(master) == best => {
                    if !self.rota.sits_out() {
                        return Ok((address, queue));
                    }
                    known_best = Some(at);
                }
                _ if self.is_static() => self.rota.pass_over(1),
                _ => self.rota.pass_over((master.queues - queue.id) as usize),
            }
        }
        Err(self.no_master())
    }

    /// Takes note that a master has stored a message that came alone.
    pub fn note_stored_alone(&mut self, reply: &Frame, address: &Address, sharing: Sharing, now: Time) {
        let cluster = || {
            let (route, _) = self.route.as_ref()?;
            Some(&*route.brokers.iter().find(|broker| broker.master() == Some(address))?.cluster)
        };
        // A proxy puts its own settings into the reply, which then does not tell what the broker has added.
        if !is_proxied(address) {
            self.passes.grant((reply, address), sharing, cluster, now);
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.masters.iter().filter_map(|master| master.address.as_ref())
    }

    /// Those that keep their keys but take no sends now.
    pub fn missing_masters(&self) -> impl Iterator<Item = &str> {
        self.masters.iter().filter(|master| master.address.is_none()).map(|master| master.name.as_str())
    }

    pub fn ignored_order(&self) -> Option<Error> {
        let error = self.order_error.clone()?;
        Some(error.during(format_args!("the order configuration of {} is ignored", self.name)))
    }

    /// Its masters and their queues, for the log.
    pub fn layout(&self) -> String {
        let describe = |Master { name, address, queues, .. }: &Master| match address {
            Some(address) => format!("{queues} on {name} at {address}"),
            None => format!("{queues} on {name}, which takes no sends"),
        };
        self.masters.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    pub fn no_master(&self) -> Error {
        Error::new(ErrorCode::BrokerUnreachable, "no master in the topic's route takes sends")
    }
}

fn queues_of(topic: &str, broker: &str, count: i32) -> impl Iterator<Item = Arc<Queue>> {
    (0..count).map(move |id| Arc::new(Queue::new(topic, broker, id)))
}

/// The option's entries `TOPIC=BROKER` for this topic, or else those that name no topic.
fn expected_brokers<'a>(entries: &'a [String], topic: &str) -> BTreeSet<&'a str> {
    let own: BTreeSet<_> =
        entries.iter().filter_map(|it| it.strip_prefix(topic)?.strip_prefix('=')).collect();
    if own.is_empty() {
        entries.iter().map(String::as_str).filter(|it| !it.contains('=')).collect()
    } else {
        own
    }
}
