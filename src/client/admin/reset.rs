//! Moves a group's offsets.

use serde::Serialize;

use super::{Admin, about_offset, about_queue, master_of};
use crate::cluster::BrokerRoute;
use crate::consumer::Position;
use crate::error::{Error, ErrorCode, Result};
use crate::wire::Frame;
use crate::wire::bodies::offset_table;
use crate::wire::codes::{request, response};

/// The time that brokers take for the end of a queue.
const END: i64 = -1;

/// Where a group goes on in one queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct QueueOffset {
    /// The broker's name.
    pub broker: String,
    /// The queue's number.
    pub queue: i32,
    /// The next message to be delivered.
    pub offset: i64,
}

impl Admin {
    /// Moves a group, running or offline, to a position in every queue of a topic. [`Position::Offset`] is
    /// refused. For a time, a 4.9 broker picks the nearest message, which may be the one before.
    ///
    /// Nothing changes unless every master answers first. After a later failure, call it again.
    pub fn reset_offsets(&self, group: &str, topic: &str, to: Position) -> Result<Vec<QueueOffset>> {
        let (wire_group, wire_topic) = (self.wire_group(group)?, self.wire_name(topic)?);
        let time_ms = match to {
            Position::First => 0,
            Position::Last => END,
            Position::Time(time_ms @ 0..) => time_ms,
            _ => {
                let why = "a group is reset to the first message, the end, or a time since 1970";
                return Err(Error::new(ErrorCode::InvalidArgument, why));
            }
        };
        let reset = || {
            let mut brokers = self.look_up(&wire_topic)?.0.brokers;
            brokers.retain(|broker| broker.read_queues > 0);
            let masters = brokers.iter().map(|it| master_of(it).cloned()).collect::<Result<Vec<_>>>()?;
            if !self.readers(&wire_topic, &masters)?.contains(&wire_group) {
                return Err(Error::new(ErrorCode::GroupNotFound, "the group has no member or offset there"));
            }
            let mut offsets = Vec::new();
            for broker in &brokers {
                let moved = self.reset_on(broker, &wire_group, &wire_topic, time_ms);
                for (queue, offset) in moved.map_err(|error| error.during(&broker.name))? {
                    offsets.push(QueueOffset { broker: broker.name.clone(), queue, offset });
                }
            }
            offsets.sort();
            Ok(offsets)
        };
        self.call(reset).map_err(|error| error.during(format_args!("reset {group} on {topic}")))
    }

    fn reset_on(
        &self,
        broker: &BrokerRoute,
        group: &str,
        topic: &str,
        time_ms: i64,
    ) -> Result<Vec<(i32, i64)>> {
        let master = master_of(broker)?;
        let order = Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
            .text("topic", topic)
            .text("group", group)
            .number("timestamp", time_ms)
            .text("isForce", "true");
        let mut reply = self.ask_one(master, order.clone())?;
        // 4.9 only tells the members, and refuses if there is none or if a queue has no offset yet.
        let lacks_offset =
            reply.header.code == response::SYSTEM_ERROR && reply.header.remark().contains("group");
        if lacks_offset || reply.header.code == response::CONSUMER_NOT_ONLINE {
            let stored = self.store_offsets(broker, group, topic, time_ms)?;
            reply = self.ask_one(master, order)?;
            if reply.header.code == response::CONSUMER_NOT_ONLINE {
                return Ok(stored);
            }
        }
        let table = offset_table(&reply.success(master)?.body)?;
        Ok(table.into_iter().map(|(queue, offset)| (queue.id, offset)).collect())
    }

    fn store_offsets(
        &self,
        broker: &BrokerRoute,
        group: &str,
        topic: &str,
        time_ms: i64,
    ) -> Result<Vec<(i32, i64)>> {
        let (master, ids) = (master_of(broker)?, 0..broker.read_queues);
        let search = |id| match time_ms {
            0 => about_queue(request::GET_MIN_OFFSET, topic, id),
            END => about_queue(request::GET_MAX_OFFSET, topic, id),
            _ => about_queue(request::SEARCH_OFFSET_BY_TIMESTAMP, topic, id).number("timestamp", time_ms),
        };
        let targets: Vec<_> = ids.clone().zip(self.ask_offsets(master, ids.map(search))?).collect();
        let updates = targets.iter().map(|&(id, offset)| {
            let update = about_offset(request::UPDATE_CONSUMER_OFFSET, group, topic, id);
            (master.clone(), update.number("commitOffset", offset))
        });
        for reply in self.ask_each(updates)? {
            reply?.success(master)?;
        }
        Ok(targets)
    }
}
