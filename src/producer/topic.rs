//! A topic's writable queues, and which of them a message goes to.

use std::sync::Arc;

use super::parcel::Target;
use crate::cluster::Route;
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;

/// The topic that brokers copy when a send creates one.
pub(super) const TEMPLATE: &str = "TBW102";
pub(super) const CREATED_QUEUES: i32 = 4;

pub(super) struct Topic {
    /// Without the namespace.
    pub name: Arc<str>,
    pub wire_name: Arc<str>,
    /// Whether a route has been read. It may be the template's.
    pub routed: bool,
    /// Sorted by name. One that goes missing keeps its place, so that no key moves.
    pub masters: Vec<Master>,
    /// Every queue in Java's order, with the index of its master.
    queues: Vec<(usize, Arc<Queue>)>,
    /// The same as callers see them.
    listed: Arc<[Queue]>,
    turn: usize,
}

pub(super) struct Master {
    name: String,
    /// None while it is missing.
    pub address: Option<Address>,
    last_address: Option<Address>,
    pub remote: bool,
    queues: i32,
}

impl Topic {
    pub fn new(name: Arc<str>, wire_name: Arc<str>, turn: u32) -> Topic {
        Topic {
            name,
            wire_name,
            routed: false,
            masters: Vec::new(),
            queues: Vec::new(),
            listed: Arc::default(),
            turn: turn as usize,
        }
    }

    pub fn follow(&mut self, route: &Route, most_queues: i32, options: &Options) {
        let mut missing = std::mem::take(&mut self.masters);
        for broker in &route.brokers {
            let before = missing
                .iter()
                .position(|master| master.name == broker.name)
                .map(|at| missing.swap_remove(at));
            let address = broker.master().cloned();
            if broker.write_queues > 0 {
                self.masters.push(Master {
                    name: broker.name.clone(),
                    last_address: address.clone().or(before.and_then(|before| before.last_address)),
                    address,
                    remote: !options.zone.is_empty()
                        && !broker.zone(&options.broker_zones).eq_ignore_ascii_case(&options.zone),
                    queues: broker.write_queues.min(most_queues),
                });
            } else if let Some(before) = before.filter(|before| before.last_address != address) {
                // A slave that acts for its dead master is read-only too, but nobody has retired the broker.
                self.masters.push(Master { address: None, ..before });
            }
        }
        self.masters.extend(missing.into_iter().map(|master| Master { address: None, ..master }));
        self.masters.sort_by(|a, b| a.name.cmp(&b.name));
        self.queues.clear();
        for (at, master) in self.masters.iter().enumerate() {
            let queue = |id| (at, Arc::new(Queue::new(&*self.name, &master.name, id)));
            self.queues.extend((0..master.queues).map(queue));
        }
        self.listed = self.queues.iter().map(|(_, queue)| Queue::clone(queue)).collect();
        self.routed = true;
    }

    pub fn queues(&self) -> Result<Arc<[Queue]>> {
        if self.queues.is_empty() {
            return Err(self.no_master());
        }
        Ok(self.listed.clone())
    }

    /// The one queue that a message may go to, if it is not free to choose.
    pub fn pin(&self, target: &Target) -> Result<Option<Arc<Queue>>> {
        let index = match target {
            Target::Any => return Ok(None),
            _ if self.queues.is_empty() => return Err(self.no_master()),
            Target::Hashed(hash) => hash.unsigned_abs() as usize % self.queues.len(),
            Target::Named(broker, id) => self
                .queues
                .binary_search_by(|(_, queue)| (&queue.broker, queue.id).cmp(&(broker, *id)))
                .map_err(|_| {
                    // This producer may have started while that broker was down.
                    let known = self.masters.iter().any(|master| master.name == *broker);
                    let code = if known { ErrorCode::InvalidArgument } else { ErrorCode::BrokerUnreachable };
                    Error::new(code, format!("the route has no writable queue {id} on the broker {broker:?}"))
                })?,
        };
        Ok(Some(self.queues[index].1.clone()))
    }

    pub fn address_of(&self, queue: &Queue) -> Result<&Address> {
        let master =
            self.masters.iter().find(|master| master.name == queue.broker && queue.id < master.queues);
        master.and_then(|master| master.address.as_ref()).ok_or_else(|| {
            let why =
                format!("the master of {queue} is missing from the route, and no other queue may stand in");
            Error::new(ErrorCode::BrokerUnreachable, why)
        })
    }

    /// Moves on to the next queue of a master with the lowest `rank`. It stays next until [`Topic::take_turn`].
    pub fn next_queue<R: Ord>(
        &mut self,
        rank: impl Fn(&Master, &Address) -> R,
    ) -> Result<(&Address, &Arc<Queue>)> {
        let rank_of = |master: &Master| master.address.as_ref().map(|address| rank(master, address));
        let best = self.masters.iter().filter_map(rank_of).min();
        while best.is_some() {
            self.turn %= self.queues.len();
            let (at, queue) = &self.queues[self.turn];
            let master = &self.masters[*at];
            match &master.address {
                Some(address) if rank_of(master) == best => return Ok((address, queue)),
                _ => self.turn += (master.queues - queue.id) as usize,
            }
        }
        Err(self.no_master())
    }

    pub fn take_turn(&mut self) {
        self.turn += 1;
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.masters.iter().filter_map(|master| master.address.as_ref())
    }

    fn no_master(&self) -> Error {
        Error::new(ErrorCode::BrokerUnreachable, "no master in the topic's route takes sends")
    }
}
