//! Decides when to pull a queue, and how much.

use std::sync::Arc;
use std::time::Duration;

use super::delivery::Source;
use super::events::REPEAT_AFTER;
use super::fetches::{REPLY_BYTES, load_of};
use super::offsets::{about, offset_field};
use super::owned::{QueueKey, Retry};
use super::pipeline::Pull;
use super::status::Limit;
use super::topic::Usage;
use super::window::OVERHEAD_BYTES;
use super::{Core, Tag};
use crate::error::Result;
use crate::flow::budget::Charge;
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::Frame;
use crate::wire::bodies::Subscription;
use crate::wire::codes::{pull_flag, request, response};
use crate::wire::filter::Filter;

const HOLD_MS: u64 = 15_000;
/// Brokers look for expired holds only every 5 s.
const HELD_TIMEOUT: Duration = ms(HOLD_MS + 10_000);
/// A broker itself gives up on a pull that has queued for 5 s.
pub(super) const FETCH_TIMEOUT: Duration = ms(10_000);

#[derive(Default)]
pub(super) struct Pulling {
    pub retry: Retry,
    pub not_before: Time,
    pub message_bytes: Option<usize>,
    /// The size of the next message, once a reply has been discarded for want of room.
    pub exact_bytes: Option<usize>,
    /// The node that the broker suggests, and until when a slave that failed is avoided.
    pub suggested: i64,
    pub master_until: Time,
    pub limit: Option<(Limit, Time)>,
    /// Look for room again at this many unfinished messages, or at this base of the window.
    pub resume_at: Option<(u32, u64)>,
    /// While messages are finishing, room is left to add up to a whole pull.
    pub is_finishing: bool,
    pub waits_for_room: bool,
    pub waits_to_fetch: bool,
}

pub(super) struct PullTag {
    pub key: QueueKey,
    pub source: Arc<Source>,
    pub id: u64,
    pub is_held: bool,
    pub load: u32,
    /// What pays for the body, once it has been let in. Otherwise only its first bytes are kept.
    pub admitted: Option<Charge>,
}

pub(super) struct PullReply {
    pub next: i64,
    pub min: i64,
    pub max: i64,
    pub is_reset: bool,
}

impl PullReply {
    pub fn parse(frame: &Frame, address: &str) -> Result<PullReply> {
        use response::*;
        if !matches!(frame.header.code, SUCCESS | PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY | PULL_OFFSET_MOVED)
        {
            return Err(frame.refusal(address));
        }
        Ok(PullReply {
            next: offset_field(frame, "nextBeginOffset")?,
            // 5.x says -1 for a queue that has no file yet.
            min: offset_field(frame, "minOffset").unwrap_or(0),
            max: offset_field(frame, "maxOffset")?,
            is_reset: frame.header.remark() == "OFFSET_RESET",
        })
    }
}

/// The pull carries its own filter, so no other member's subscription can make it skip messages. It carries
/// no offset to commit, since a held pull could store that long after a newer one.
pub(super) fn pull_request(
    group: &str,
    queue: &Queue,
    wanted: &Subscription,
    offset: i64,
    count: u32,
    holds: bool,
) -> Frame {
    about(request::PULL_MESSAGE, group, queue)
        .number("queueOffset", offset)
        .number("maxMsgNums", count)
        .number("sysFlag", pull_flag::OWN_SUBSCRIPTION | if holds { pull_flag::MAY_HOLD } else { 0 })
        .number("commitOffset", 0)
        .number("suspendTimeoutMillis", if holds { HOLD_MS } else { 0 })
        .text("subscription", &wanted.sub_string)
        .number("subVersion", wanted.sub_version)
        .text("expressionType", &wanted.expression_type)
}

struct Plan {
    offset: i64,
    count: u32,
    expected: Usage,
    is_head: bool,
    is_held: bool,
}

impl Core {
    pub(super) fn pull(&mut self, index: usize, timer: &mut Timer) {
        let before = self.queues[index].pulling.limit.take();
        self.queues[index].pulling.resume_at = None;
        let limit = loop {
            self.account(index);
            match self.plan_pull(index, timer) {
                Ok(Some(plan)) => match self.send_pull(index, plan, timer.now) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(limit) => break limit,
                },
                Ok(None) => return,
                Err(limit) => break limit,
            }
        };
        let owned = &mut self.queues[index];
        let step = owned.window.fresh().div_ceil(2).clamp(1, self.config.options.pull_batch_size);
        owned.pulling.resume_at =
            Some((owned.window.unfinished.saturating_sub(step), owned.window.base + u64::from(step)));
        owned.pulling.limit =
            Some((limit, before.filter(|old| old.0 == limit).map_or(timer.now, |old| old.1)));
        // The span is news only once all that lies within it has been offered.
        if owned.pipeline.in_flight.is_empty() && !(limit == Limit::Span && owned.window.has_waiting()) {
            self.report_throttling(index, limit, timer.now);
            timer.wake_at(timer.now + REPEAT_AFTER);
        }
    }

    /// The next pull as far as the queue's own state and limits go.
    fn plan_pull(&self, index: usize, timer: &mut Timer) -> std::result::Result<Option<Plan>, Limit> {
        let (owned, options) = (&self.queues[index], &self.config.options);
        let (topic, pipeline, pulling, window) =
            (&self.topics[owned.topic], &owned.pipeline, &owned.pulling, &owned.window);
        if self.is_paused(index)
            || !topic.filter_check.has_passed
            || !timer.due(pulling.not_before.max(pulling.retry.at))
        {
            return Ok(None);
        }
        let gap = pipeline.gap();
        let is_head = gap.offset == pipeline.next;
        let may_speculate = self.may_speculate
            && topic.filter == Filter::All
            && options.pull_interval_ms.is_zero()
            && pipeline.stride.is_some()
            && pulling.exact_bytes.is_none()
            && pipeline.in_flight.len() < options.pulls_in_flight as usize
            && pipeline.max_offset.is_some_and(|max| gap.offset < max);
        if !is_head && !may_speculate {
            return Ok(None);
        }
        let is_held = pipeline.max_offset.is_some() && !pipeline.has_backlog();
        let message_bytes =
            pulling.exact_bytes.or(pulling.message_bytes).or(topic.room.message_bytes).unwrap_or(0);
        let count_of = |bytes: usize| u32::try_from(bytes.div_ceil(message_bytes.max(1))).unwrap_or(u32::MAX);
        let most = if pulling.exact_bytes.is_some() {
            1
        } else {
            options.pull_batch_size.min(gap.len.unwrap_or(u32::MAX))
        };
        let whole = most.min(pipeline.stride.unwrap_or(count_of(REPLY_BYTES)));

        // What came early must not keep out the hole before it.
        let held = Usage::new(window.unfinished, window.unfinished_bytes);
        let held = if is_head { held } else { held + pipeline.expected() };
        let own = Usage::new(options.queue_max_messages, options.queue_max_bytes) - held;
        let span = (owned.commit_point() + i64::from(options.queue_max_span) - gap.offset).max(0) as u32;
        // Fetching ahead is held to an even share of what the queues have in common.
        let (share, least) =
            (self.share_of_topic(owned.topic) - held, u32::from(is_head && window.fresh() == 0));
        let memory =
            self.share_of_budget().saturating_sub(held.bytes + held.messages as usize * OVERHEAD_BYTES);
        let memory = u32::try_from(memory / (message_bytes + OVERHEAD_BYTES)).unwrap_or(u32::MAX);
        let rooms = [
            (own.messages, Limit::QueueMessages),
            (count_of(own.bytes), Limit::QueueBytes),
            (span, Limit::Span),
            (share.messages.max(least), Limit::TopicMessages),
            (count_of(share.bytes).max(least), Limit::TopicBytes),
            (memory.max(least), Limit::Memory),
        ];
        let (room, limit) = rooms.into_iter().min_by_key(|room| room.0).unwrap_or(rooms[0]);
        let takes_part = is_head && (is_held || !pulling.is_finishing || room >= window.fresh());
        if room == 0 || (room < whole && !takes_part) {
            return Err(limit);
        }
        let messages = if is_held { 0 } else { room.min(whole) };
        let expected = Usage::new(messages, messages as usize * message_bytes);
        Ok(Some(Plan { offset: gap.offset, count: room.min(most), expected, is_head, is_held }))
    }

    /// Returns false if the pull waits for the broker rather than for a limit.
    fn send_pull(&mut self, index: usize, mut plan: Plan, now: Time) -> std::result::Result<bool, Limit> {
        let (key, id) = (self.key(index), self.next_number());
        let Some(address) = self.pull_address(index, plan.is_held, now) else { return Ok(false) };
        let (mut reserved, mut load) = (self.budget.nothing(), 0);
        if !plan.is_held {
            if !self.may_fetch(index, &address, plan.is_head) {
                return Ok(false);
            }
            let granted = self.reserve(index, plan.expected, plan.is_head, &mut reserved, now)?;
            if granted.messages < plan.expected.messages {
                (plan.count, plan.expected) = (granted.messages, granted);
            }
            load = load_of(Some(plan.expected.bytes).filter(|bytes| *bytes > 0));
            self.begin_fetch(&address, load);
        }
        let Plan { offset, count, expected, is_head, is_held } = plan;
        let owned = &mut self.queues[index];
        let frame = pull_request(
            &self.group,
            &owned.queue,
            &self.topics[owned.topic].subscription,
            offset,
            count,
            is_held,
        );
        owned.pipeline.in_flight.push(Pull {
            id,
            offset,
            asked: count,
            expected,
            is_head,
            sent: now,
            reserved,
        });
        owned.pulling.is_finishing = false;
        let timeout =
            if is_held { HELD_TIMEOUT } else { FETCH_TIMEOUT }.max(self.config.options.request_timeout_ms);
        self.cluster.request_within(
            &address,
            frame,
            timeout,
            Tag::Pull(PullTag { key, source: owned.source.clone(), id, is_held, load, admitted: None }),
            now,
        );
        Ok(true)
    }

    /// A broker sends a reader that is far behind to a slave.
    fn pull_address(&self, index: usize, is_held: bool, now: Time) -> Option<Address> {
        let owned = &self.queues[index];
        let suggested = || {
            let broker = self.topics[owned.topic].route.as_ref()?.broker(&owned.queue.broker)?;
            let slave = broker.nodes.iter().find(|node| node.0 >= owned.pulling.suggested)?;
            self.membership.home_at(&slave.1).map(|home| home.address)
        };
        let follows = owned.pulling.suggested > 0 && !is_held && now >= owned.pulling.master_until;
        follows.then(suggested).flatten().or_else(|| Some(owned.home.as_ref()?.address.clone()))
    }
}
