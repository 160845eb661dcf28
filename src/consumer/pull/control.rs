//! What the application or an administrator asks of queues: pauses, seeks, resets and skips.

use super::Pulls;
use super::orders::Order;
use crate::consumer::context::Context;
use crate::consumer::memory::Memory;
use crate::consumer::scope::{Scope, not_assigned};
use crate::consumer::search::Search;
use crate::consumer::topics::TopicId;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::wire::offsets::is_offset;
use crate::wire::reports::{Place, Skipping};

/// Where to seek to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that the broker still has.
    First,
    /// The end of the queue.
    Last,
    /// This offset.
    Offset(i64),
    /// The first message stored at or after this time, in Unix milliseconds.
    Time(i64),
}

impl Position {
    pub(crate) fn check(self) -> Result<()> {
        match self {
            Position::Offset(offset) if !is_offset(offset) => {
                Err(Error::new(ErrorCode::InvalidArgument, format!("{offset} is not an offset")))
            }
            _ => Ok(()),
        }
    }

    /// The time to search for; or the offset, which needs no search.
    pub(crate) fn time_ms(self) -> std::result::Result<i64, i64> {
        match self {
            Position::First => Ok(Search::FIRST),
            Position::Last => Ok(Search::LAST),
            Position::Time(time_ms) => Ok(time_ms),
            Position::Offset(offset) => Err(offset),
        }
    }
}

impl Pulls {
    /// Takes up the live options.
    pub fn configure(&mut self, memory: &mut Memory, cx: &Context<'_>) {
        self.update(self.all(), memory, |queue, _| queue.configure(cx));
    }

    pub fn set_paused(&mut self, shown: &Queue, is_paused: bool, cx: &Context<'_>) -> Result<()> {
        let queue = cx.member.on_the_wire(shown);
        if is_paused || !self.paused_queues.remove(&queue) {
            self.assigned_queue(shown, cx)?;
        }
        if let Some(index) = self.find(&queue, cx) {
            self.queues[index].set_paused(is_paused);
            self.order(vec![index], Order::FollowPause);
        }
        self.paused_queues.extend(is_paused.then_some(queue));
        Ok(())
    }

    /// Orders every queue to take up the pauses of the consumer and of its topics.
    pub fn follow_pauses(&mut self) {
        self.order(self.all(), Order::FollowPause);
    }

    fn assigned_queue(&self, shown: &Queue, cx: &Context<'_>) -> Result<usize> {
        let index =
            self.find(&cx.member.on_the_wire(shown), cx).filter(|index| self.queues[*index].is_announced());
        index.ok_or_else(|| not_assigned(shown))
    }

    /// Those of one topic, or of all of the application's.
    fn assigned_queues(&self, topic: Option<TopicId>) -> Result<Vec<usize>> {
        let mut indexes = topic.map_or_else(|| self.all(), |topic| self.all_of(topic));
        indexes.retain(|index| self.queues[*index].is_announced() && !self.queues[*index].info().is_retry);
        match indexes.is_empty() {
            true => Err(Error::new(ErrorCode::InvalidState, "no such queue is assigned to this member yet")),
            false => Ok(indexes),
        }
    }

    /// Orders the queues in `scope` to move.
    pub fn seek(&mut self, scope: Scope<'_>, position: Position, cx: &Context<'_>) -> Result<()> {
        position.check()?;
        let indexes = match scope {
            Scope::All => self.assigned_queues(None)?,
            Scope::Topic(shown) => {
                self.assigned_queues(Some(cx.topics.subscribed(shown, cx.member.namespace())?))?
            }
            Scope::Queue(queue) => vec![self.assigned_queue(queue, cx)?],
        };
        self.order(indexes, Order::Seek(position));
        Ok(())
    }

    /// An administrator has moved the group.
    pub(super) fn obey_reset(
        &mut self,
        shown: &Queue,
        offset: i64,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        if let Some(index) =
            self.find(&cx.member.on_the_wire(shown), cx).filter(|index| self.queues[*index].can_seek())
        {
            let (queue, mut env) = self.open(index, memory);
            return queue.obey_reset(offset, &mut env, cx);
        }
        let what = format_args!(
            "an administrator reset the offset to {offset} while it changed hands; check that the reset took effect"
        );
        cx.events.about(shown, ErrorCode::OffsetOutOfRange, what);
    }

    /// `queue` is as brokers know it.
    pub fn skip(
        &mut self,
        queue: &Queue,
        offset: i64,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> Skipping {
        let Some(index) = self.find(queue, cx).filter(|index| self.queues[*index].is_announced()) else {
            return Skipping::NotOwner;
        };
        let (queue, mut env) = self.open(index, memory);
        queue.skip(offset, &mut env, cx)
    }

    /// 4.9 leaves a reset to the members, and sends each of them the new offsets of all queues.
    pub fn obey_offset_table(&mut self, table: Vec<(Queue, i64)>, memory: &mut Memory, cx: &mut Context<'_>) {
        for (queue, offset) in table.into_iter().filter(|(_, offset)| is_offset(*offset)) {
            if let Some(index) = self.find(&queue, cx) {
                let shown = self.queues[index].info().queue.clone();
                self.obey_reset(&shown, offset, memory, cx);
            }
        }
    }

    /// Has a topic's queues look whether their offsets have been reset, and returns where they stand.
    pub fn look_for_reset(&mut self, topic: &str, memory: &mut Memory, cx: &Context<'_>) -> Vec<Place> {
        let mut places = Vec::new();
        if let Some(topic) = cx.topics.named(topic).filter(|_| self.shared.brokers.store.needs_broker()) {
            self.update(self.all_of(topic.id), memory, |queue, env| {
                places.extend(queue.look_for_reset(env, cx))
            });
        }
        places
    }
}
