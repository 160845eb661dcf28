//! Which member of a group reads which queue.
//!
//! There is no coordinator: every member runs [`plan`] on the same queues and ids and keeps its own share.
//! Members of different releases must agree, so the id's suffix (`id`), the rules for choosing a strategy
//! (here) and the sticky method (`sticky`) are a stored format, described in `docs/allocation.md`.

mod id;
mod java;
mod mistake;
#[cfg(feature = "cli")]
pub(crate) mod preview;
mod sticky;
mod traffic;

use std::collections::BTreeSet;

use crate::queue::Queue;
use id::Kind;
pub(crate) use id::{client_id, is_popping, popping_id};
pub(crate) use mistake::Mistake;
pub(crate) use sticky::hash;
pub(crate) use traffic::{Tally, WEIGHT_BITS, WEIGHT_MAX, weights_of};

/// A way of dividing a topic's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    Auto,
    Sticky,
    Averagely,
    Circle,
    ConsistentHash,
    Fixed,
    MachineRoom,
    Nearby,
    Custom,
    Traffic,
}

impl Strategy {
    #[cfg(test)]
    pub const ALL: [Strategy; 10] = [
        Strategy::Auto,
        Strategy::Sticky,
        Strategy::Averagely,
        Strategy::Circle,
        Strategy::ConsistentHash,
        Strategy::Fixed,
        Strategy::MachineRoom,
        Strategy::Nearby,
        Strategy::Custom,
        Strategy::Traffic,
    ];

    #[cfg(test)]
    pub fn from_name(name: &str) -> Option<Strategy> {
        Strategy::ALL.into_iter().find(|strategy| strategy.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Strategy::Auto => "auto",
            Strategy::Sticky => "sticky",
            Strategy::Averagely => "averagely",
            Strategy::Circle => "circle",
            Strategy::ConsistentHash => "consistent_hash",
            Strategy::Fixed => "fixed",
            Strategy::MachineRoom => "machine_room",
            Strategy::Nearby => "nearby",
            Strategy::Custom => "custom",
            Strategy::Traffic => "traffic",
        }
    }
}

/// One member's allocation options.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub strategy: Strategy,
    /// At most 32 of `[A-Za-z0-9_-]`, or empty. Letter case does not count.
    pub zone: String,
    /// From 1 to 1000.
    pub weight: u32,
    /// Points for each member on the ring of `consistent_hash`.
    pub virtual_nodes: u32,
    /// Broker names and queue ids. Only those in the route count.
    pub fixed_queues: Vec<(String, i32)>,
    pub machine_rooms: Vec<String>,
    /// Client id prefixes and their zones, for `nearby` beside members whose ids carry none.
    pub member_zones: Vec<(String, String)>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            strategy: Strategy::Auto,
            zone: String::new(),
            weight: 100,
            virtual_nodes: 10,
            fixed_queues: Vec::new(),
            machine_rooms: Vec::new(),
            member_zones: Vec::new(),
        }
    }
}

/// A readable queue of the route.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Offered {
    pub queue: Queue,
    /// False for a queue that is only being emptied.
    pub writable: bool,
    /// Its broker's zone, or empty.
    pub zone: String,
    /// Its published weight under `traffic`, or zero.
    pub traffic: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    /// Indexes into the offered queues, ascending.
    Queues(Vec<usize>),
    /// The user's function decides.
    AskUser,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Plan {
    pub share: Share,
    /// The ids as they were used: in Java's order, and with their repeats if another client is among them.
    pub members: Vec<String>,
    /// The strategy in effect, which is never `Auto`.
    pub strategy: Strategy,
    pub mistakes: Vec<Mistake>,
}

/// Whether a client id is that of a member that runs this library.
pub(crate) fn is_ours(member: &str) -> bool {
    id::read(member) != Kind::Foreign
}

/// Works out the share of `me` in one topic's `queues`, given the `members` as a broker lists them.
///
/// As in Java, a member that is not listed gets nothing, unless its queues are fixed.
pub(crate) fn plan(me: &str, settings: &Settings, queues: &[Offered], members: &[String]) -> Plan {
    let mut members = members.to_vec();
    members.sort_by(|a, b| java::compare(a, b));
    let foreign = members.iter().find(|id| id::read(id) == Kind::Foreign).cloned();

    let mut mistakes = Vec::new();
    let mut distinct = 0;
    for run in members.chunk_by(|a, b| a == b) {
        distinct += 1;
        if run.len() > 1 {
            mistakes.push(Mistake::RepeatedId { id: run[0].clone(), times: run.len() });
        }
    }
    // Java counts repeats, so beside it we must too.
    if foreign.is_none() {
        members.dedup();
    }

    let strategy = agree(me, settings, &members, foreign.as_deref(), &mut mistakes);
    let is_users_topic =
        queues.first().is_some_and(|first| !first.queue.topic.starts_with(crate::names::RETRY_PREFIX));
    // Users choose among their own topics' queues, and would leave the retries unread.
    let is_users_choice = matches!(strategy, Strategy::Fixed | Strategy::Custom);
    let strategy =
        if is_users_choice && !is_users_topic && !queues.is_empty() { Strategy::Averagely } else { strategy };
    let share = divide(strategy, me, settings, queues, &members, &mut mistakes);

    // A retry topic has one queue on each broker by design.
    if is_users_topic && distinct > queues.len() {
        let topic = queues[0].queue.topic.clone();
        mistakes.push(Mistake::MoreMembersThanQueues { topic, members: distinct, queues: queues.len() });
    }
    Plan { share, members, strategy, mistakes }
}

/// Picks the strategy from the ids alone, so that every member picks the same one.
///
/// Any doubt ends in `averagely`, which every release and every other client can compute.
fn agree(
    me: &str,
    settings: &Settings,
    members: &[String],
    foreign: Option<&str>,
    mistakes: &mut Vec<Mistake>,
) -> Strategy {
    let mine = id::strategy_field(settings);
    let mut named = BTreeSet::from([mine.as_str()]);
    for member in members.iter().filter(|member| *member != me) {
        match id::read(member) {
            Kind::Ours(suffix) => named.extend([suffix.strategy]),
            Kind::Foreign => {}
            Kind::Unreadable => {
                mistakes.push(Mistake::UnreadableId { id: member.clone() });
                return Strategy::Averagely;
            }
        }
    }

    let automatic = if foreign.is_some() { Strategy::Averagely } else { Strategy::Sticky };
    let meaning = |name| if matches!(name, "auto" | "sticky") { automatic.name() } else { name };
    if named.iter().any(|name| meaning(name) != meaning(&mine)) {
        mistakes.push(Mistake::DifferentStrategies { names: named.into_iter().map(String::from).collect() });
        return Strategy::Averagely;
    }
    if let (Strategy::Sticky | Strategy::Traffic, Some(id)) = (settings.strategy, foreign) {
        mistakes.push(Mistake::StickyBesideOtherClient { id: id.to_owned() });
    }
    match settings.strategy {
        Strategy::Auto | Strategy::Sticky => automatic,
        Strategy::Traffic if foreign.is_some() => automatic,
        explicit => explicit,
    }
}

/// `Queue` sorts by UTF-8, which is not quite Java's order.
fn java_order(queues: &[Offered]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..queues.len()).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (&queues[a].queue, &queues[b].queue);
        java::compare(&a.broker, &b.broker).then(a.id.cmp(&b.id))
    });
    order
}

/// Without weights nothing moves, and these are the sticky shares.
fn weighed_owners(sorted: &[&Offered], members: &[String]) -> Vec<Option<usize>> {
    let mut owners = sticky::owners(sorted, members);
    traffic::balance(&mut owners, &sorted.iter().map(|offered| offered.traffic).collect::<Vec<_>>(), members);
    owners
}

/// What the busiest of these sorted `members` would carry under `traffic`, if the queues got these `arrivals`.
pub(crate) fn heaviest_load(queues: &[Offered], members: &[String], arrivals: &[u64]) -> u64 {
    let (sorted, arrivals): (Vec<_>, Vec<_>) =
        java_order(queues).into_iter().map(|at| (&queues[at], arrivals[at])).unzip();
    traffic::heaviest(&weighed_owners(&sorted, members), &arrivals, members)
}

fn divide(
    strategy: Strategy,
    me: &str,
    settings: &Settings,
    queues: &[Offered],
    members: &[String],
    mistakes: &mut Vec<Mistake>,
) -> Share {
    let order = java_order(queues);
    let sorted: Vec<&Offered> = order.iter().map(|&index| &queues[index]).collect();

    let positions = match (strategy, members.iter().position(|member| member == me)) {
        (Strategy::Fixed, _) => java::fixed(&sorted, &settings.fixed_queues),
        (_, None) => Vec::new(),
        (Strategy::Custom, _) => return Share::AskUser,
        (Strategy::Auto | Strategy::Sticky | Strategy::Traffic, Some(place)) => {
            let owners = weighed_owners(&sorted, members);
            (0..sorted.len()).filter(|&position| owners[position] == Some(place)).collect()
        }
        (Strategy::Averagely, Some(place)) => java::averagely(sorted.len(), members.len(), place).collect(),
        (Strategy::Circle, Some(place)) => (place..sorted.len()).step_by(members.len()).collect(),
        (Strategy::ConsistentHash, _) => java::consistent_hash(&sorted, members, me, settings.virtual_nodes),
        (Strategy::MachineRoom, Some(place)) => {
            java::machine_room(&sorted, members.len(), place, &settings.machine_rooms)
        }
        (Strategy::Nearby, Some(place)) => {
            let zones: Vec<&str> = members.iter().map(|id| id::zone(id, &settings.member_zones)).collect();
            if let Some(lost) = zones.iter().position(|zone| zone.is_empty()) {
                mistakes.push(Mistake::MemberWithoutZone { id: members[lost].clone() });
            }
            java::nearby(&sorted, &zones, place)
        }
    };
    let mut indexes: Vec<usize> = positions.into_iter().map(|position| order[position]).collect();
    indexes.sort_unstable();
    Share::Queues(indexes)
}

#[cfg(test)]
mod tests;
