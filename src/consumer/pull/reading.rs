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
    /// The topic's queues as brokers know them, with those of brokers that have left the route since.
    routed: Arc<BTreeSet<Queue>>,
    whole: Option<Stretch>,
    /// When the reading of the whole topic was asked for.
    asked_ms: i64,
    /// The queues that the topic had when the reading of all of them began.
    first_queues: Option<Arc<BTreeSet<Queue>>>,
    single: BTreeMap<Queue, Stretch>,
}

impl Reading {
    pub fn stretch_of(&self, queue: &Queue) -> Option<Stretch> {
        let is_new = self.first_queues.as_ref().is_some_and(|queues| !queues.contains(queue));
        self.single.get(queue).copied().or(self.whole.map(|whole| match whole.from {
            // The queue may be new, or its broker may have been away.
            Position::Last if is_new => Stretch { from: Position::Time(self.asked_ms), ..whole },
            Position::Offset(_) if is_new => Stretch { from: Position::First, ..whole },
            _ => whole,
        }))
    }

    /// Takes the topic's queues, and returns those that are read.
    pub fn choose_from(&mut self, routed: &Assignment, topic: TopicId, cx: &Context<'_>) -> Assignment {
        // Only the queue itself knows its position, so it waits for its broker. A static topic's queue moves instead.
        let waits = cx.member.is_in_group() && !cx.topics[topic].is_static();
        let brokers: BTreeSet<&str> = routed.queues.iter().map(|queue| &*queue.broker).collect();
        let away = self.routed.iter().filter(|queue| waits && !brokers.contains(&*queue.broker));
        self.routed = Arc::new(routed.queues.iter().chain(away).cloned().collect());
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
            None => {
                *reading = Reading { whole: Some(stretch), asked_ms: cx.now.unix_ms(), ..Reading::default() }
            }
        }
        self.set_assignment(topic, &routed, cx);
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
