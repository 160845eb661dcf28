//! What a reader, which has no group to go by, has been told to read of each topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::orders::Order;
use super::shared::TopicState;
use super::{Position, Pulls};
use crate::consumer::assignment::Assignment;
use crate::consumer::context::Context;
use crate::consumer::topics::TopicId;
use crate::queue::Queue;

/// A part of a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stretch {
    pub from: Position,
    /// The first message that is not read. With none, the reader follows the queue.
    pub until: Option<Position>,
}

#[derive(Default)]
pub(super) struct Reading {
    /// The topic's queues, as brokers know them.
    routed: Arc<BTreeSet<Queue>>,
    whole: Option<Stretch>,
    /// The queues that the topic had when the reading of all of them began.
    first_queues: Option<Arc<BTreeSet<Queue>>>,
    single: BTreeMap<Queue, Stretch>,
}

impl Reading {
    pub fn stretch_of(&self, queue: &Queue) -> Option<Stretch> {
        let is_new = self.first_queues.as_ref().is_some_and(|queues| !queues.contains(queue));
        self.single.get(queue).copied().or(self.whole.map(|whole| match whole.from {
            // All that a later queue holds came after the call.
            Position::Last | Position::Offset(_) if is_new => Stretch { from: Position::First, ..whole },
            _ => whole,
        }))
    }

    /// Takes the topic's queues, and returns those that are read.
    pub fn choose_from(&mut self, routed: &Assignment) -> Assignment {
        self.routed = routed.queues.clone();
        if self.whole.is_some() && !self.routed.is_empty() {
            self.first_queues.get_or_insert_with(|| self.routed.clone());
        }
        let chosen = self.routed.iter().filter(|queue| self.stretch_of(queue).is_some());
        Assignment { queues: Arc::new(chosen.cloned().collect()), takes_turns: false }
    }

    /// Whether something has been asked for that the route does not show.
    fn awaits_route(&self) -> bool {
        self.routed.is_empty() || self.single.keys().any(|queue| !self.routed.contains(queue))
    }
}

impl Pulls {
    /// Has a reader read a stretch of one of a topic's queues, as brokers know it, or of all. What it was reading there is
    /// given up.
    pub fn read(&mut self, topic: TopicId, queue: Option<Queue>, stretch: Stretch, cx: &Context<'_>) {
        let earlier = match &queue {
            Some(queue) => self.find(queue, cx).into_iter().collect(),
            None => self.all_of(topic),
        };
        self.order(earlier, Order::Read(stretch));
        let reading = self.topics[topic].reading.get_or_insert_default();
        let routed = Assignment { queues: reading.routed.clone(), takes_turns: false };
        match queue {
            Some(queue) => drop(reading.single.insert(queue, stretch)),
            None => *reading = Reading { whole: Some(stretch), ..Reading::default() },
        }
        self.set_assignment(topic, &routed);
    }

    /// Whether a reader has delivered all that it was told to.
    pub fn is_at_end(&self) -> bool {
        let is_covered = |(topic, state): (TopicId, &TopicState)| {
            state.reading.as_ref().is_some_and(|reading| !reading.awaits_route())
                && state.assignment.queues.len() == self.indexes[topic].len()
        };
        !self.queues.is_empty()
            && !self.has_orders()
            && self.queues.iter().all(|(_, queue)| queue.is_at_end())
            && self.topics.iter().all(is_covered)
    }
}
