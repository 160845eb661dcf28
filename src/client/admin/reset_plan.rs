//! Works out where a reset would put a group, and where the group stands.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Admin, about_queue, broker_of, master_of};
use crate::cluster::BrokerRoute;
use crate::consumer::{Position, Scope};
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::wire::codes::request;
use crate::wire::offsets;

/// Where a group goes on in one queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct QueueOffset {
    /// The topic.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's number.
    pub queue: i32,
    /// The next message to be delivered.
    pub offset: i64,
    /// The offset that was stored before, if there was one. [`Admin::reset_queues`] can restore it.
    pub previous: Option<i64>,
}

/// A reset's part on one broker. Both maps are by queue id.
pub(super) struct Plan {
    pub topic: String,
    pub broker: BrokerRoute,
    /// Whether the group has a member or an offset on the topic there.
    pub has_started: bool,
    pub offsets: BTreeMap<i32, i64>,
    previous: BTreeMap<i32, i64>,
}

impl Admin {
    /// What [`Admin::reset_offsets`] would return for a topic, or [`Admin::reset_queues`] for a queue. It changes
    /// nothing.
    pub fn preview_reset(&self, group: &str, scope: Scope<'_>, to: Position) -> Result<Vec<QueueOffset>> {
        let name = self.wire_group(group)?;
        let plans = self.call(|| match scope {
            Scope::Topic(topic) => self.plan_topic(&name, &self.wire_name(topic)?, to),
            Scope::Queue(queue) => self.plan_queues(&name, &[(queue.clone(), to)]),
            _ => Err(Error::new(ErrorCode::InvalidArgument, "a reset is of one topic, or of one queue")),
        });
        Ok(self.rows_of(&plans.map_err(|error| error.during(format_args!("plan a reset of {group}")))?))
    }

    pub(super) fn plan_topic(&self, group: &str, topic: &str, to: Position) -> Result<Vec<Plan>> {
        if !matches!(to, Position::First | Position::Last | Position::Time(0..)) {
            let why = "a whole topic is reset to the first message, the end, or a time since 1970; an offset needs a queue";
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        self.refuse_static(topic)?;
        let readable = self.look_up(topic)?.0.brokers.into_iter().filter(|broker| broker.read_queues > 0);
        let plan = |broker: BrokerRoute| {
            let moves = (0..broker.read_queues).map(|id| (id, to)).collect();
            self.plan(group, topic, broker, &moves)
        };
        let plans = readable.map(plan).collect::<Result<Vec<_>>>()?;
        match plans.is_empty() {
            true => Err(Error::new(ErrorCode::PermissionDenied, "no broker permits reading the topic")),
            false => Ok(plans),
        }
    }

    /// The queues have the names that the user knows.
    pub(super) fn plan_queues(&self, group: &str, moves: &[(Queue, Position)]) -> Result<Vec<Plan>> {
        let mut by_topic = BTreeMap::<String, Vec<_>>::new();
        for (queue, to) in moves {
            by_topic.entry(self.wire_name(&queue.topic)?).or_default().push((queue, *to));
        }
        let mut plans = Vec::new();
        for (topic, moves) in by_topic {
            self.refuse_static(&topic)?;
            let (route, mut by_broker) = (self.look_up(&topic)?.0, BTreeMap::new());
            for (queue, to) in moves {
                let broker = broker_of(&route, queue)?;
                let (_, moves) = by_broker.entry(&broker.name).or_insert((broker, BTreeMap::new()));
                if moves.insert(queue.id, to).is_some() {
                    return Err(Error::new(ErrorCode::InvalidArgument, format!("{queue} is named twice")));
                }
            }
            for (broker, moves) in by_broker.into_values() {
                plans.push(self.plan(group, &topic, broker.clone(), &moves)?);
            }
        }
        Ok(plans)
    }

    fn plan(
        &self,
        group: &str,
        topic: &str,
        broker: BrokerRoute,
        moves: &BTreeMap<i32, Position>,
    ) -> Result<Plan> {
        let master = master_of(&broker)?;
        let question = |(id, to): (&i32, &Position)| match to {
            Position::First | Position::Time(0) | Position::Offset(_) => {
                about_queue(request::GET_MIN_OFFSET, topic, *id)
            }
            Position::Last => about_queue(request::GET_MAX_OFFSET, topic, *id),
            Position::Time(time_ms) => {
                about_queue(request::SEARCH_OFFSET_BY_TIMESTAMP, topic, *id).number("timestamp", *time_ms)
            }
        };
        let mut planned = BTreeMap::new();
        for ((id, to), found) in moves.iter().zip(self.ask_offsets(master, moves.iter().map(question))?) {
            let queue = Queue::new(topic, &broker.name, *id);
            planned.insert(
                *id,
                match *to {
                    Position::Time(..0) => return Err(invalid("a time is one since 1970".into())),
                    Position::Offset(offset) => {
                        let end = offsets::answer(self.ask_one(master, offsets::queue_end(&queue))?, master)?;
                        if !(0..=end).contains(&offset) {
                            return Err(invalid(format!("{queue} has no offset {offset}; it ends at {end}")));
                        }
                        // What lay before the oldest message has expired.
                        offset.max(found)
                    }
                    _ => found,
                },
            );
        }
        // 4.9 says 0 for a group that has no offset, so it is asked only about one that it lists.
        let has_started = self.readers(topic, std::slice::from_ref(master))?.iter().any(|it| it == group);
        let stored =
            |id: &i32| (master.clone(), offsets::query(group, &Queue::new(topic, &broker.name, *id)));
        let mut previous = BTreeMap::new();
        for (id, reply) in moves.keys().zip(self.ask_each(moves.keys().filter(|_| has_started).map(stored))?)
        {
            previous.extend(offsets::stored(reply?, master)?.map(|offset| (*id, offset)));
        }
        Ok(Plan { topic: topic.into(), broker, has_started, offsets: planned, previous })
    }

    pub(super) fn rows_of(&self, plans: &[Plan]) -> Vec<QueueOffset> {
        let mut rows = Vec::new();
        for plan in plans {
            rows.extend(plan.offsets.iter().map(|(id, offset)| QueueOffset {
                topic: self.namespace.strip(&plan.topic).into(),
                broker: plan.broker.name.clone(),
                queue: *id,
                offset: *offset,
                previous: plan.previous.get(id).copied(),
            }));
        }
        rows
    }
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidArgument, why)
}
