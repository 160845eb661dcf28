//! What the queues have in common. This is all that one of them can touch beside itself.

use std::collections::BTreeMap;

use super::agenda::Agenda;
use super::announcer::Announcer;
use super::ban::Ban;
use super::brokers::Brokers;
use super::filter_check::FilterCheck;
use super::locker::Locker;
use super::origin::Origin;
use super::reading::Reading;
use super::rivals::Rivals;
use crate::consumer::assignment::{Assignment, PeerSubscriptions};
use crate::consumer::limit::Limit;
use crate::consumer::memory::Memory;
use crate::time::Time;

/// Of all queues.
pub(super) struct Shared {
    pub brokers: Brokers,
    pub locker: Locker,
    pub announcer: Announcer,
    pub agenda: Agenda,
    pub peers: PeerSubscriptions,
    /// False while a queue that has waited in line tries for room.
    pub may_pull_ahead: bool,
    /// When the application last took or settled a message.
    pub worked_at: Time,
    /// When the topics' marks and filters next need work.
    pub topics_due: Time,
}

/// Of one topic's queues.
pub(super) struct TopicState {
    pub assignment: Assignment,
    /// Each assigned queue is being taken or read, and each other one is leaving.
    pub matches_assignment: bool,
    /// Only a reader has this.
    pub reading: Option<Reading>,
    pub origin: Origin,
    pub rivals: Rivals,
    pub filter_check: FilterCheck,
    /// By broker.
    pub bans: BTreeMap<String, Ban>,
    /// The mean size of the records that came last.
    pub message_bytes: Option<usize>,
    /// When each limit may next be reported.
    pub reports_due: BTreeMap<Limit, Time>,
}

/// What a queue is given to work with.
pub(super) struct Env<'a> {
    pub shared: &'a mut Shared,
    pub topic: &'a mut TopicState,
    pub memory: &'a mut Memory,
}
