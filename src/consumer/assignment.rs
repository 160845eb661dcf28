//! What the part that chooses queues tells the part that reads them. It is plain data, which the root carries over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::marks::Steward;
use super::topics::Subscriptions;
use crate::cluster::BrokerRoute;
use crate::error::{Error, ErrorCode};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::bodies::MASTER_ID;

/// The queues of one topic that the member should read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Assignment {
    pub queues: Arc<BTreeSet<Queue>>,
    /// A member with another subscription wants each of them too, and the lock decides whose turn it is.
    pub takes_turns: bool,
}

/// The node that holds a queue's lock and offset, while the member is registered there.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Home {
    pub address: Address,
    pub is_master: bool,
    /// Whether it runs RocketMQ 5 or later.
    pub is_5: bool,
    /// When this registration began.
    pub since: Time,
}

/// The member's standing with one master or slave.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub broker: Arc<str>,
    pub home: Option<Home>,
    /// The group may have changed since the node last listed its members.
    pub is_list_stale: bool,
    /// When that list was asked for and when it came, if it showed no other member and is not stale.
    pub alone: Option<(Time, Time)>,
    /// The members on that list that run this library and pop.
    pub pop_members: Arc<[Steward]>,
}

/// Every node of the routes, by address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Nodes(pub BTreeMap<Address, Node>);

/// What the group's other members want.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PeerSubscriptions {
    /// Each that is not this member's own, once.
    pub different: Vec<Subscriptions>,
    /// Some peer is yet to tell.
    pub is_incomplete: bool,
    pub pop: PopPeers,
}

/// What only a member that pops needs to know of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PopPeers {
    /// Some run another client, and pop.
    pub has_foreign_poppers: bool,
    /// Until when a new peer's filters are waited for.
    pub answers_awaited_until: Time,
    /// Until when a peer whose filters cannot be known is taken to have other ones.
    pub doubted_until: Time,
    /// When members last pulled the topics, as far as this one has seen.
    pub pulled_until: Option<Time>,
}

/// Why a node cannot be popped from.
pub(super) fn pop_refusal(is_5: bool, is_proxied: bool) -> Option<Error> {
    let why = match (is_5, is_proxied) {
        (_, true) => "model=pop needs a direct connection to the brokers, since a proxy passes no POP on",
        (false, _) => "model=pop needs RocketMQ 5, and the broker is older",
        (true, false) => return None,
    };
    Some(Error::new(ErrorCode::Unsupported, why))
}

impl Nodes {
    /// The master; or, if the route has none, the first slave.
    pub fn home(&self, broker: &BrokerRoute) -> Option<Home> {
        let (id, address) = broker.nodes.first()?;
        self.home_at(address).map(|home| Home { is_master: *id == MASTER_ID, ..home.clone() })
    }

    pub fn home_at(&self, address: &str) -> Option<&Home> {
        self.0.get(address)?.home.as_ref()
    }
}
