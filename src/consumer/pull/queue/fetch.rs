//! Decides when to pull the queue, and how much.

use std::time::Duration;

use super::ProcessQueue;
use crate::address::is_proxied;
use crate::consumer::context::Context;
use crate::consumer::limit::Limit;
use crate::consumer::memory::{Account, Memory, OVERHEAD_BYTES, PATIENCE, Usage};
use crate::consumer::pull::brokers::{FETCH_TIMEOUT, REPLY_BYTES, load_of};
use crate::consumer::pull::pipeline::Pull;
use crate::consumer::pull::request::{PullRequest, Request, TopicRequest};
use crate::consumer::pull::shared::Env;
use crate::events::REPEAT_AFTER;
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::filter::Filter;
use crate::wire::{pull, record};

/// Brokers look for expired holds only every 5 s.
const LONG_POLL_TIMEOUT: Duration = ms(pull::HOLD_MS + 10_000);

/// Held pulls share one connection to a proxy, which drops replies while a larger one than this is being written.
const PROXIED_HELD_REPLY_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Pacing {
    pub not_before: Time,
    /// The mean size of the records that came last.
    pub message_bytes: Option<usize>,
    /// Until when a slave that failed is avoided.
    pub master_until: Time,
    /// What stops the next pull, and since when.
    pub limit: Option<(Limit, Time)>,
    pub resume: Option<Resume>,
    /// While messages are finishing, room is left to add up to a whole pull.
    pub is_finishing: bool,
    /// Until then the broker need not be asked about bans.
    permitted_until: Time,
}

/// When a queue that has run into a limit looks for room again: as soon as either is reached.
#[derive(Clone, Copy)]
pub(super) struct Resume {
    pub at_unfinished: u32,
    pub at_base: u64,
}

struct Plan {
    offset: i64,
    count: u32,
    expected: Usage,
    /// It is at the queue's position, as against ahead of it.
    is_head: bool,
    is_long_poll: bool,
}

impl Pacing {
    pub fn pause_until(&mut self, time: Time) {
        self.not_before = self.not_before.max(time);
    }

    pub fn hasten(&mut self, latest: Time) {
        self.not_before = self.not_before.min(latest);
    }
}

impl ProcessQueue {
    /// Sends as many pulls as may be in flight.
    pub(super) fn pull(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let before = self.pacing.limit.take();
        self.pacing.resume = None;
        if cx.now >= self.pacing.permitted_until && !self.is_permitted(env, cx) {
            return self.update_account(env.memory, cx);
        }
        let limit = loop {
            self.update_account(env.memory, cx);
            let sent = self
                .plan_pull(env, cx)
                .and_then(|plan| plan.map_or(Ok(false), |plan| self.send_pull(plan, env, cx)));
            match sent {
                Ok(true) => {}
                Ok(false) => return,
                Err(limit) => break limit,
            }
        };
        let step = self.window.fresh().div_ceil(2).clamp(1, self.whole_count(cx));
        self.pacing.resume = Some(Resume {
            at_unfinished: self.window.unfinished.saturating_sub(step),
            at_base: self.window.base + u64::from(step),
        });
        self.pacing.limit = before.filter(|old| old.0 == limit).or(Some((limit, cx.now)));
        // The span is news only once all that lies within it has been offered.
        if self.pipeline.in_flight.is_empty() && !(limit == Limit::Span && self.window.has_waiting()) {
            self.report_throttling(limit, env.topic, cx);
            cx.wake_at(cx.now + REPEAT_AFTER);
        }
    }

    /// How many messages a whole pull asks for.
    pub(super) fn whole_count(&self, cx: &Context<'_>) -> u32 {
        self.pipeline.appetite.up_to(cx.options.pull_batch_size)
    }

    /// Whether no operator has banned the group from the topic. The broker is asked if that is due.
    fn is_permitted(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        // A proxy adds a subscription to every pull, so no ban holds behind it.
        let node = self.home.as_ref().filter(|home| !is_proxied(&home.address));
        let Some(node) =
            node.filter(|_| !self.info.is_retry && !self.is_paused(cx) && env.topic.reading.is_none())
        else {
            return true;
        };
        let ban = env.topic.bans.entry(self.queue.broker.clone()).or_default();
        if ban.begin_check(cx) {
            let offset = self.pipeline.max_offset.unwrap_or(self.pipeline.next);
            let frame = pull::permission_check(cx.member.group(), &self.queue, offset);
            let request = TopicRequest::CheckBan(self.info.clone());
            let request = Request::Topic(cx.topics[self.topic].name.clone(), request);
            env.shared.brokers.outbox.send(&node.address, frame, request);
        }
        ban.permitted_until().inspect(|until| self.pacing.permitted_until = *until).is_some()
    }

    /// The next pull as far as the queue's own state and limits go.
    fn plan_pull(&self, env: &Env<'_>, cx: &mut Context<'_>) -> Result<Option<Plan>, Limit> {
        let (pipeline, window, options) = (&self.pipeline, &self.window, cx.options);
        let not_before = self.pacing.not_before.max(self.contact.pull_backoff.until);
        if self.is_paused(cx) || !env.topic.filter_check.has_passed() || !cx.is_due(not_before) {
            return Ok(None);
        }
        let gap = pipeline.gap();
        let is_head = gap.offset == pipeline.next;
        if gap.offset >= self.stop_offset || (!is_head && !self.may_pull_ahead(gap.offset, env, cx)) {
            return Ok(None);
        }
        let is_long_poll = pipeline.max_offset.is_some() && !pipeline.has_backlog();
        let message_bytes =
            pipeline.exact_bytes.or(self.pacing.message_bytes).or(env.topic.message_bytes).unwrap_or(0);
        let count_of = |bytes: usize| u32::try_from(bytes.div_ceil(message_bytes.max(1))).unwrap_or(u32::MAX);
        let most = match pipeline.exact_bytes {
            Some(_) => 1,
            None if is_long_poll && self.home.as_ref().is_some_and(|home| is_proxied(&home.address)) => {
                (count_of(PROXIED_HELD_REPLY_BYTES) - 1).clamp(1, self.whole_count(cx))
            }
            None => self.whole_count(cx).min(gap.len.unwrap_or(u32::MAX)),
        };
        let whole = most.min(pipeline.stride.unwrap_or(count_of(REPLY_BYTES)));

        // What came early must not keep out the hole before it.
        let held = if is_head { self.held() } else { self.held() + pipeline.expected() };
        let own = Usage::new(options.queue_max_messages, options.queue_max_bytes) - held;
        let span = (self.commit_point() + i64::from(options.queue_max_span) - gap.offset).max(0) as u32;
        // Fetching ahead is held to an even share of what the queues have in common.
        let share = env.memory.share_of_topic(self.topic) - held;
        let budget =
            env.memory.share_of_budget().saturating_sub(held.cost()) / (message_bytes + OVERHEAD_BYTES);
        let least = u32::from(is_head && window.fresh() == 0);
        let rooms = [
            (own.messages, Limit::QueueMessages),
            (count_of(own.bytes), Limit::QueueBytes),
            (span, Limit::Span),
            (share.messages.max(least), Limit::TopicMessages),
            (count_of(share.bytes).max(least), Limit::TopicBytes),
            (u32::try_from(budget).unwrap_or(u32::MAX).max(least), Limit::Memory),
        ];
        let (room, limit) = rooms.into_iter().min_by_key(|room| room.0).unwrap_or(rooms[0]);
        let takes_part = is_head && (is_long_poll || !self.pacing.is_finishing || room >= window.fresh());
        if room == 0 || (room < whole && !takes_part) {
            return Err(limit);
        }
        let messages = if is_long_poll { 0 } else { room.min(whole) };
        let expected = Usage::new(messages, messages as usize * message_bytes);
        Ok(Some(Plan { offset: gap.offset, count: room.min(most), expected, is_head, is_long_poll }))
    }

    fn may_pull_ahead(&self, offset: i64, env: &Env<'_>, cx: &Context<'_>) -> bool {
        let pipeline = &self.pipeline;
        // A queue stops wherever a rival may want a message, and passes nothing over before it has a landmark.
        let can_guess = match cx.topics[self.topic].filter {
            Filter::All => pipeline.stride.is_some(),
            _ => pipeline.scan.is_some() && pipeline.landmark.is_some() && !env.topic.rivals.exist(),
        };
        env.shared.may_pull_ahead
            && cx.options.pull_interval_ms.is_zero()
            && can_guess
            && pipeline.exact_bytes.is_none()
            && pipeline.in_flight.len() < cx.options.pulls_in_flight as usize
            && pipeline.max_offset.is_some_and(|max| offset < max)
    }

    /// Returns false if the pull waits for the broker rather than for a limit.
    fn send_pull(&mut self, mut plan: Plan, env: &mut Env<'_>, cx: &Context<'_>) -> Result<bool, Limit> {
        let Some(address) = self.pull_address(plan.is_long_poll, env, cx) else { return Ok(false) };
        let (mut reserved, mut load) = (env.memory.empty_charge(), 0);
        if !plan.is_long_poll {
            if !self.may_fetch(&address, plan.is_head, env) {
                return Ok(false);
            }
            let granted =
                env.memory.reserve(&mut self.account, plan.expected, plan.is_head, &mut reserved, cx.now);
            // What lies ahead of a hole must not keep the room that the hole needs.
            if granted.is_err() && plan.is_head {
                self.pipeline.abandon();
            }
            let granted = granted?;
            if granted.messages < plan.expected.messages {
                plan.count = granted.messages;
                plan.expected = granted;
            }
            load = load_of(Some(plan.expected.bytes).filter(|bytes| *bytes > 0));
            env.shared.brokers.begin_fetch(&address, load);
        }
        let (Plan { offset, count, expected, is_head, is_long_poll }, id) =
            (plan, env.shared.agenda.next_number());
        self.pipeline.in_flight.push(Pull {
            id,
            offset,
            asked: count,
            expected,
            reach: self.reach_of(count, expected, cx),
            is_head,
            sent: cx.now,
            reserved,
        });
        self.pipeline.was_filtered |= cx.topics[self.topic].filter != Filter::All;
        self.pacing.is_finishing = false;
        let (group, topic) = (cx.member.group(), &cx.topics[self.topic]);
        let everything =
            env.topic.filter_check.pulls_everything().then(|| Filter::All.subscription(&topic.name, 0));
        let subscription = everything.as_ref().unwrap_or(&topic.subscription);
        let frame =
            pull::PullRequest { group, queue: &self.queue, subscription, offset, count, is_long_poll }
                .frame();
        let request =
            PullRequest { key: self.key, info: self.info.clone(), id, is_long_poll, load, admitted: None };
        let timeout = if is_long_poll { LONG_POLL_TIMEOUT } else { FETCH_TIMEOUT };
        env.shared.brokers.outbox.send_within(&address, frame, timeout, Request::Pull(request));
        Ok(true)
    }

    fn reach_of(&self, count: u32, expected: Usage, cx: &Context<'_>) -> u32 {
        let scan = self.pipeline.scan.filter(|_| expected.messages > 0).unwrap_or(0.0);
        ((scan * count as f32 / self.whole_count(cx) as f32) as u32).max(expected.messages)
    }

    /// A broker sends a reader that is far behind to a slave.
    fn pull_address(&self, is_long_poll: bool, env: &Env<'_>, cx: &Context<'_>) -> Option<Address> {
        let suggested = || {
            let broker = cx.topics[self.topic].broker(&self.queue.broker)?;
            let (_, slave) = broker.nodes.iter().find(|(id, _)| *id >= self.contact.suggested_node)?;
            env.shared.brokers.nodes().home_at(slave)
        };
        let follows = self.contact.suggested_node > 0 && !is_long_poll && cx.now >= self.pacing.master_until;
        follows.then(suggested).flatten().or(self.home.as_ref()).map(|node| node.address.clone())
    }

    /// Whether the node can take another pull. If not, a queue for which one `is_needed` waits in line.
    pub(super) fn may_fetch(&mut self, address: &str, is_needed: bool, env: &mut Env<'_>) -> bool {
        let has_room = env.shared.brokers.has_room(address, is_needed);
        if !has_room && is_needed && !self.contact.waits_for_busy_node {
            self.contact.waits_for_busy_node = env.shared.brokers.join_line(address, self.key);
        }
        has_room
    }

    pub fn leave_line_for_node(&mut self) {
        self.contact.waits_for_busy_node = false;
    }

    pub fn account_mut(&mut self) -> &mut Account {
        &mut self.account
    }

    /// Decides, from its length alone, whether a reply's body is kept. Returns how many of its bytes are.
    pub fn admit(&mut self, request: &mut PullRequest, body_len: usize, memory: &Memory) -> usize {
        let is_alone = self.pipeline.in_flight.len() == 1;
        let Some(pull) = self.pipeline.find(request.id).filter(|_| body_len > 0) else { return 0 };
        let messages = (pull.asked as usize).min(body_len / record::MIN_BYTES);
        let needed = body_len + messages * OVERHEAD_BYTES;
        // Only one message, with nothing beside it, may exceed the budget.
        let may_fit = needed <= pull.reserved.limit() || (messages == 1 && is_alone);
        let has_room = needed <= pull.reserved.bytes()
            || (may_fit
                && memory.admit(self.topic, &mut pull.reserved, needed, pull.expected, request.is_long_poll));
        if !has_room {
            // The first record's size tells how much room the next try needs.
            return size_of::<u32>();
        }
        pull.reserved.shrink_to(needed);
        pull.expected.bytes = body_len;
        request.admitted = Some(pull.reserved.take());
        body_len
    }

    /// Drops what was fetched and never offered. It will be pulled again.
    pub(super) fn shed(&mut self) {
        let reached_ms = self.reached_ms();
        if let Some(offset) = self.window.shed() {
            self.pipeline.next = offset;
            self.pipeline.last_stored_ms = reached_ms;
            self.pipeline.exact_bytes = None;
            self.gaps.resume();
        }
        self.pipeline.abandon();
    }

    /// A held pull would not tell whether the brokers have deleted the topic too.
    pub fn abandon_pulls(&mut self) {
        self.pipeline.abandon();
    }

    /// Frees what it has fetched ahead for someone who needs the room.
    pub fn give_way(&mut self, env: &mut Env<'_>, cx: &Context<'_>) {
        if self.account.usage().messages > 0 {
            self.shed();
            self.update_account(env.memory, cx);
            env.shared.agenda.touch(self.key.index);
        }
    }

    /// A queue may have taken all the room while it was alone. If it or its broker then stands still, none would come free.
    pub fn give_way_if_stuck(&mut self, env: &mut Env<'_>, cx: &Context<'_>) {
        let bounds = self.bounds(u64::MAX, cx);
        let is_stuck = self.gauges.first_since + PATIENCE <= cx.now
            && self.window.peek(bounds).is_err()
            && self.window.fresh() > 0;
        if is_stuck && env.memory.is_above_share(&self.account) {
            self.give_way(env, cx);
        } else if self.pipeline.stop_expecting(PATIENCE, cx.now) {
            self.update_account(env.memory, cx);
            env.shared.agenda.touch(self.key.index);
        }
    }
}
