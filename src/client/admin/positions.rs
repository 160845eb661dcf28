//! What a reader asks about queues. Like a member, it asks by pulling, which any subscriber may do.

use super::Admin;
use crate::consumer::{Position, Probe, Search};
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;

impl Admin {
    /// The queues that can be read, sorted.
    pub(in crate::client) fn readable_queues(&self, topic: &str) -> Result<Vec<Queue>> {
        let name = self.wire_name(topic)?;
        let (route, _) = self.call(|| self.look_up(&name))?;
        let of_brokers =
            route.brokers.iter().flat_map(|at| at.read_ids().map(|id| Queue::new(topic, &at.name, id)));
        let mut queues: Vec<Queue> = of_brokers.collect();
        queues.sort();
        Ok(queues)
    }

    pub(in crate::client) fn offset_at(&self, group: &str, shown: &Queue, position: Position) -> Result<i64> {
        let mut search = match position.time_ms() {
            Ok(time_ms) => Search::new(time_ms),
            Err(offset) => return Ok(offset),
        };
        let queue = Queue { topic: self.wire_name(&shown.topic)?, ..shown.clone() };
        self.call(|| {
            let (route, _) = self.look_up(&queue.topic)?;
            let broker =
                route.broker(&queue.broker).filter(|broker| broker.read_ids().any(|id| id == queue.id));
            let (_, node) =
                broker.and_then(|broker| broker.nodes.first()).ok_or_else(|| no_such_queue(shown))?;
            loop {
                if let Some(offset) = search.answer() {
                    return Ok(offset);
                }
                let question = search.question();
                let reply = self.ask_one(node, question.request(group, &queue))?;
                if !search.learn(&Probe::parse(&reply, question.offset(), node)?) {
                    return Err(Error::new(
                        ErrorCode::BrokerError,
                        "the broker does not show a message that it has",
                    ));
                }
            }
        })
    }
}

pub(in crate::client) fn no_such_queue(queue: &Queue) -> Error {
    Error::new(ErrorCode::InvalidArgument, format!("the topic has no queue {queue} that can be read"))
}
