//! Moves a group's offsets.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Admin, about_offset, about_queue, master_of, needing};
use crate::cluster::BrokerRoute;
use crate::consumer::Position;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::wire::Frame;
use crate::wire::bodies::offset_table;
use crate::wire::codes::{VERSION_5, request, response};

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
    ) -> Result<BTreeMap<i32, i64>> {
        let master = master_of(broker)?;
        let order = Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
            .text("topic", topic)
            .text("group", group)
            .number("timestamp", time_ms)
            .text("isForce", "true");
        let version = self.ask_one(master, about_queue(request::GET_MIN_OFFSET, topic, 0))?.header.version;
        // 4.9 stores nothing. It tells whichever members are connected, and only of the queues that take sends.
        let mut offsets = self.search(broker, topic, time_ms)?;
        if version < VERSION_5 {
            self.store_offsets(master, group, topic, offsets.clone().into_iter())?;
        }
        // The ACL of 5.x may refuse the order and yet allow commits, so there the order goes first.
        let reply = self.ask_one(master, order)?;
        let mut untold = offsets.clone();
        if reply.header.code != response::CONSUMER_NOT_ONLINE {
            for (queue, offset) in offset_table(&reply.success(master).map_err(needing("Update"))?.body)? {
                untold.remove(&queue.id);
                offsets.insert(queue.id, offset);
            }
        }
        // With `useServerSideResetOffset` off, it does as 4.9 does.
        if version >= VERSION_5 {
            self.store_offsets(master, group, topic, untold.into_iter())?;
        }
        Ok(offsets)
    }

    fn search(&self, broker: &BrokerRoute, topic: &str, time_ms: i64) -> Result<BTreeMap<i32, i64>> {
        let question = |id| match time_ms {
            0 => about_queue(request::GET_MIN_OFFSET, topic, id),
            END => about_queue(request::GET_MAX_OFFSET, topic, id),
            _ => about_queue(request::SEARCH_OFFSET_BY_TIMESTAMP, topic, id).number("timestamp", time_ms),
        };
        Ok((0..).zip(self.ask_offsets(master_of(broker)?, (0..broker.read_queues).map(question))?).collect())
    }

    pub(super) fn store_offsets(
        &self,
        master: &Address,
        group: &str,
        topic: &str,
        offsets: impl Iterator<Item = (i32, i64)>,
    ) -> Result<()> {
        let updates = offsets.map(|(id, offset)| {
            let update = about_offset(request::UPDATE_CONSUMER_OFFSET, group, topic, id);
            (master.clone(), update.number("commitOffset", offset))
        });
        self.ask_each(updates)?.into_iter().try_for_each(|reply| reply?.success(master).map(drop))
    }
}
