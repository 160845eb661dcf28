//! When the group began to read a topic.
//!
//! Under `from=last`, a queue without an offset starts at the first message stored since then: at the end
//! of an old queue, and at the beginning of one that was added later. Each broker keeps the time as the
//! group's offset on a queue that does not exist, and the earliest one counts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::offsets::{query_request, stored_offset, update_request};
use super::owned::Retry;
use super::{Core, Tag};
use crate::error::Result;
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::Frame;

/// A stored format.
pub(crate) const ORIGIN_QUEUE_ID: i32 = i32::MAX;
/// How long other brokers' queues wait for one that does not answer. They then start from what is known,
/// and commit nothing until it does.
const PATIENCE: Duration = ms(500);

pub(super) struct Origin {
    pub began_ms: i64,
    /// Every broker of the route has been heard.
    pub is_certain: bool,
    pub is_usable: bool,
    uncertain_since: Option<Time>,
    brokers: BTreeMap<String, Mark>,
}

#[derive(Default)]
struct Mark {
    state: State,
    in_flight: bool,
    retry: Retry,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unread,
    MissingOnSlave,
    Missing,
    Stored,
}

pub(super) struct OriginRequest {
    topic: std::sync::Arc<str>,
    broker: String,
    writes: bool,
    to_master: bool,
}

impl Origin {
    pub fn new(now: Time) -> Origin {
        // What was stored in this same millisecond may well have been sent before.
        let began_ms = now.unix_ms() + 1;
        Origin {
            began_ms,
            is_certain: false,
            is_usable: false,
            uncertain_since: None,
            brokers: BTreeMap::new(),
        }
    }
}

impl Core {
    pub(super) fn advance_origin(&mut self, index: usize, timer: &mut Timer) {
        let topic = &mut self.topics[index];
        let Some(route) = topic.route.clone().filter(|_| topic.subscribed && !topic.is_retry) else { return };
        let origin = &mut topic.origin;
        let before = (origin.is_usable, origin.is_certain);
        if let Some(local) = &mut self.local_offsets {
            origin.began_ms = local.origin(&topic.name, origin.began_ms);
            (origin.is_usable, origin.is_certain) = (true, true);
            return;
        }
        let is_heard =
            |name: &String| origin.brokers.get(name).is_some_and(|mark| mark.state != State::Unread);
        origin.is_certain = route.brokers.iter().all(|broker| is_heard(&broker.name));
        origin.uncertain_since = (!origin.is_certain).then(|| origin.uncertain_since.unwrap_or(timer.now));
        origin.is_usable = origin.uncertain_since.is_none_or(|since| timer.due(since + PATIENCE));
        for broker in &route.brokers {
            let Some(home) = self.membership.home(broker) else { continue };
            let mark = origin.brokers.entry(broker.name.clone()).or_default();
            let writes = match mark.state {
                State::Unread => false,
                State::MissingOnSlave if home.is_master => false,
                State::Missing if home.is_master && origin.is_usable => true,
                _ => continue,
            };
            if !mark.in_flight && timer.due(mark.retry.at) {
                mark.in_flight = true;
                let queue = Queue::new(&*topic.name, &broker.name, ORIGIN_QUEUE_ID);
                let frame = match writes {
                    true => update_request(&self.group, &queue, origin.began_ms),
                    false => query_request(&self.group, &queue),
                };
                let request = OriginRequest {
                    topic: topic.name.clone(),
                    broker: queue.broker,
                    writes,
                    to_master: home.is_master,
                };
                self.cluster.request(&home.address, frame, Tag::Origin(request), timer.now);
            }
        }
        if before != (origin.is_usable, origin.is_certain) {
            self.touch_topic(index);
        }
    }

    pub(super) fn handle_origin_reply(
        &mut self,
        request: OriginRequest,
        address: &str,
        result: Result<Frame>,
        now: Time,
    ) {
        let Some(&index) = self.topic_indexes.get(&request.topic) else { return };
        let origin = &mut self.topics[index].origin;
        let Some(mark) = origin.brokers.get_mut(&request.broker) else { return };
        mark.in_flight = false;
        let stored = result.and_then(|reply| match request.writes {
            true => reply.success(address).map(|_| Some(origin.began_ms)),
            false => stored_offset(reply, address),
        });
        match stored {
            // 4.9 says 0 for none.
            Ok(Some(time)) if time > 0 => {
                (mark.state, origin.began_ms) = (State::Stored, origin.began_ms.min(time))
            }
            Ok(_) => mark.state = if request.to_master { State::Missing } else { State::MissingOnSlave },
            // Leaving closes the connection under the request.
            Err(_) if !self.presence.is_member() => {}
            Err(error) => {
                mark.retry.failed(now);
                let what = format!("finding when the group began on {}", request.topic);
                self.events.recurring(&request.broker, error.during(what), now);
            }
        }
        self.touch_topic(index);
    }
}
