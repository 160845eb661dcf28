//! How many messages could start, for a source that should take no more than that.

use std::time::Duration;

use super::Dispatcher;
use crate::consumer::context::Context;
use crate::consumer::limit::{Limit, Throttle};
use crate::consumer::source::Demand;
use crate::consumer::topics::TopicId;

impl Dispatcher {
    /// By the limits of one `topic`, or of the whole consumer. Rates count up to the `horizon`.
    pub fn demand(
        &self,
        topic: Option<TopicId>,
        horizon: Duration,
        message_bytes: usize,
        cx: &Context<'_>,
    ) -> Demand {
        let (concurrency, application) = (self.concurrency(cx.options), cx.application);
        let (workers, running, gate, in_flight) = match topic.map(|topic| &self.turns[topic]) {
            Some(turn) if self.has_several_topics => {
                ((concurrency - 1).max(1), turn.running, &turn.gate, turn.in_flight)
            }
            Some(turn) => (concurrency, turn.running, &turn.gate, turn.in_flight),
            None => (concurrency, self.running, &self.gate, self.flights.count()),
        };
        let mut batches = workers.saturating_sub(running);
        if !application.has_callback {
            batches = batches.min(application.waiting_polls.max(application.wants_messages.into()));
        }
        let turns = self.turns.iter().filter(|(id, _)| topic.is_none_or(|topic| topic == *id));
        let filling: usize = turns.filter_map(|(_, turn)| turn.open.as_ref()).map(|open| open.1.len()).sum();
        let room = gate.room(in_flight);
        let free = batches.saturating_mul(cx.options.batch_size).saturating_sub(filling as u32).min(room);
        let (allowed, throttle) = match self.check_workers(cx) {
            Err(throttle) if throttle.limit == Limit::BackOff && throttle.until > cx.now + horizon => {
                (0, Some(throttle))
            }
            _ => (gate.allowance(cx.now, horizon, message_bytes), gate.check(in_flight, cx.now).err()),
        };
        let busy = (running >= workers).then_some(Throttle::indefinite(Limit::Concurrency));
        Demand { free, allowed, running, throttle: throttle.or(busy) }
    }
}
