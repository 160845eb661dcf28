//! Takes pull replies into the queue's window.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::ProcessQueue;
use super::continuity::Check;
use super::position::slave_begins_late;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::delivery::Chunk;
use crate::consumer::memory::{OVERHEAD_BYTES, Usage};
use crate::consumer::probe::Found;
use crate::consumer::pull::landmark::Landmark;
use crate::consumer::pull::pipeline::{Fetched, Pull};
use crate::consumer::pull::records::{malformed_record, ordering_key, states_true_offsets};
use crate::consumer::pull::request::PullRequest;
use crate::consumer::pull::rivals::RetryClaim;
use crate::consumer::pull::shared::Env;
use crate::consumer::pull::window::{Slot, State};
use crate::error::{Error, ErrorCode, Result};
use crate::flow::budget::Charge;
use crate::time::{Time, ms};
use crate::wire::codes::response;
use crate::wire::filter::Filter;
use crate::wire::flatten::{Flattened, flatten};
use crate::wire::pull::PullReply;
use crate::wire::record::{self, Head, Record};
use crate::wire::{FRAME_MAX_BYTES, Frame, properties};

const SLAVE_AVOIDED: Duration = ms(10_000);
/// The pause after a reply that neither brought anything nor was held.
pub(super) const FRUITLESS_PAUSE: Duration = ms(100);
const LAGGING_SLAVE_PAUSE: Duration = ms(1000);

impl ProcessQueue {
    pub fn handle_pull_reply(
        &mut self,
        request: PullRequest,
        address: &str,
        result: Result<(PullReply, Frame)>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        let Some(pull) = self.pipeline.remove(request.id) else { return };
        let is_from_home = self.has_home_at(address);
        let taken = match result {
            // Only the queue's own node is believed when it says that there is nothing.
            Ok((_, frame)) if !is_from_home && frame.header.code != response::SUCCESS => {
                self.pacing.master_until = cx.now + SLAVE_AVOIDED;
                return;
            }
            Ok((reply, frame)) => self.take_reply(pull, request, reply, frame, env, cx),
            Err(error) => Err(error),
        };
        let Err(error) = taken else {
            self.contact.pull_backoff = Backoff::default();
            self.gauges.trouble = None;
            return;
        };
        self.pipeline.abandon();
        match is_from_home {
            true => self.contact.pull_backoff.fail(cx.now),
            false => self.pacing.master_until = cx.now + SLAVE_AVOIDED,
        }
        // A topic that is made again numbers its messages from zero.
        let is_deleted = error.code() == ErrorCode::TopicNotFound && cx.topics[self.topic].is_missing;
        if is_deleted && is_from_home && self.is_on_master() && self.pipeline.next > 0 {
            self.seek_offset(0, env, cx);
        }
        self.report_failure(error, "pulling", env, cx);
    }

    fn take_reply(
        &mut self,
        pull: Pull,
        request: PullRequest,
        mut reply: PullReply,
        mut frame: Frame,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        // The filter may have left out what a new member wants, so the same is pulled again once that is known.
        if self.is_doubting(env, cx) {
            return Ok(());
        }
        let is_at_position = pull.is_head && pull.offset == self.pipeline.next;
        // Replies come in any order, and only the head's may show that the queue has shrunk.
        let known_end = if is_at_position { 0 } else { self.pipeline.max_offset.unwrap_or(0) };
        self.pipeline.max_offset = Some(reply.max.max(known_end));
        self.gauges.end = self.pipeline.max_offset;
        self.gauges.end_heard_at = cx.now;
        if !request.is_long_poll {
            let round_trip = cx.now - pull.sent;
            cx.meters.topics[self.topic].now.pull_latency.observe(round_trip);
            self.pipeline.patience = round_trip * 2;
            env.shared.brokers.note_round_trip(round_trip);
        }
        self.contact.suggested_node = frame.header.fields.parse("suggestWhichBrokerId").unwrap_or(0);
        self.pacing.not_before = cx.now + cx.options.pull_interval_ms;
        if frame.header.code == response::SUCCESS {
            if reply.next <= pull.offset {
                return Err(Error::new(
                    ErrorCode::Protocol,
                    "a reply with messages does not advance the offset",
                ));
            } else if !env.topic.filter_check.vouches_for(&self.queue, pull.offset) {
                env.shared.topics_due = Time::ZERO;
                return Ok(());
            }
            match request.admitted {
                Some(charge) => {
                    make_ordinary(&pull, &mut reply, &mut frame)?;
                    self.learn_reach(&pull, &reply, cx);
                    if reply.next < reply.max {
                        let given = match cx.topics[self.topic].filter {
                            Filter::All => covered_by(&pull, &reply),
                            _ => record::stated_offsets(&frame.body).count() as u32,
                        };
                        self.pipeline.appetite.learn(pull.asked, given);
                    }
                    self.pipeline.exact_bytes = None;
                    self.take_messages(&pull, reply, frame.body, charge, env);
                }
                None if is_at_position => {
                    let first_size = frame.body.first_chunk().map_or(0, |size| u32::from_be_bytes(*size));
                    self.pipeline.exact_bytes = Some((first_size as usize).min(FRAME_MAX_BYTES));
                }
                None => self.pipeline.stop_guessing(),
            }
        } else {
            let has_scanned = frame.header.code == response::PULL_RETRY_IMMEDIATELY
                && reply.next > pull.offset
                && cx.topics[self.topic].filter != Filter::All;
            if has_scanned {
                self.learn_reach(&pull, &reply, cx);
            }
            match is_at_position {
                true => {
                    self.take_empty_reply(&pull, request.is_long_poll, frame.header.code, reply, env, cx)?
                }
                false if has_scanned && !pull.is_head => {
                    self.take_messages(&pull, reply, Bytes::new(), env.memory.empty_charge(), env)
                }
                false => self.pipeline.stop_guessing(),
            }
            if self.pipeline.landmark.is_some_and(|landmark| landmark.is_due_for_idle_check(cx.now)) {
                self.contact.check.get_or_insert(Check::LANDMARK);
            }
        }
        self.take_due_replies(env, cx)
    }

    fn take_empty_reply(
        &mut self,
        pull: &Pull,
        is_long_poll: bool,
        code: i32,
        reply: PullReply,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let position = self.pipeline.next;
        match code {
            response::PULL_OFFSET_MOVED => return self.correct_offset(reply, env, cx),
            // All that the broker looked at was filtered out. Only with a landmark from before the scan can it be
            // shown later that the queue was the same throughout, so the first scan is made twice.
            _ if reply.next > position
                && self.pipeline.landmark.is_none()
                && self.window.first_unfinished().is_none() =>
            {
                self.contact.check.get_or_insert(Check::FirstLandmark(reply.next - 1));
            }
            _ if reply.next > position => {
                self.pipeline.next = self.gaps.pass_over(&env.topic.rivals, position, reply.next);
            }
            // An empty queue says 0 whatever was asked.
            _ if reply.max < position || position < reply.min => return self.correct_offset(reply, env, cx),
            response::PULL_NOT_FOUND if !is_long_poll && !self.pipeline.has_backlog() => {}
            response::PULL_NOT_FOUND if is_long_poll && cx.now >= pull.sent + FRUITLESS_PAUSE => {}
            _ => self.pacing.pause_until(cx.now + FRUITLESS_PAUSE),
        }
        Ok(())
    }

    fn correct_offset(&mut self, reply: PullReply, env: &mut Env<'_>, cx: &mut Context<'_>) -> Result<()> {
        let (old, PullReply { min, max, .. }) = (self.pipeline.next, &reply);
        if old < *min {
            // A slave, even one acting as master, does not move the offset: its master may still have the messages.
            if reply.next < *min {
                return Err(slave_begins_late(*min));
            }
            let what =
                format_args!("offsets {old} to {} have expired on the broker; going on from {min}", min - 1);
            cx.events.about(&self.info.queue, ErrorCode::OffsetOutOfRange, what);
            self.pipeline.next = *min;
        } else if old > *max && self.is_on_master() {
            self.return_from_past_end(*max, env, cx);
        } else {
            self.doubt_landmark(cx.now);
            self.pacing.pause_until(cx.now + LAGGING_SLAVE_PAUSE);
        }
        Ok(())
    }

    pub(super) fn return_from_past_end(&mut self, end: i64, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let what = format!("offset {} is past the queue's end, {end}", self.pipeline.next);
        if self.start.is_some_and(|start| start.is_given) && self.reached_ms().is_none() {
            let what = format_args!("{what}; going on from there");
            cx.events.about(&self.info.queue, ErrorCode::OffsetOutOfRange, what);
            self.seek_offset(end, env, cx);
        } else {
            self.go_back(&what, env, cx);
        }
    }

    /// Notes how far a pull goes where the queue has more than the broker will give.
    fn learn_reach(&mut self, pull: &Pull, reply: &PullReply, cx: &Context<'_>) {
        let (covered, batch) = (covered_by(pull, reply), self.whole_count(cx));
        match cx.topics[self.topic].filter {
            _ if reply.next >= reply.max => {}
            Filter::All if covered < pull.asked || pull.asked == batch => {
                self.pipeline.stride = Some(covered.min(batch))
            }
            Filter::Tags(_) | Filter::Sql(_) if pull.asked == batch => self.pipeline.note_scan(covered),
            _ => {}
        }
    }

    fn take_messages(
        &mut self,
        pull: &Pull,
        reply: PullReply,
        body: Bytes,
        mut charge: Charge,
        env: &Env<'_>,
    ) {
        let messages = if body.is_empty() { 0 } else { covered_by(pull, &reply).min(pull.asked) };
        let (mut overhead, overhead_bytes) =
            (env.memory.empty_charge(), charge.bytes().saturating_sub(body.len()));
        overhead.take_from(&mut charge, overhead_bytes);
        let chunk = Arc::new(Chunk { bytes: body, info: self.info.clone(), _charge: charge });
        let (offset, next, max) = (pull.offset, reply.next, reply.max);
        self.pipeline.arrived(Fetched { offset, next, max, messages, is_checked: false, chunk, overhead });
    }

    pub(super) fn take_due_replies_or_fail(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if let Err(error) = self.take_due_replies(env, cx) {
            self.pipeline.abandon();
            self.contact.pull_backoff.fail(cx.now);
            self.report_failure(error, "pulling", env, cx);
        }
    }

    fn take_due_replies(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Result<()> {
        while self.contact.check.is_none()
            && let Some(fetched) = self.pipeline.poll_due()
        {
            if self.gaps.is_stopped() || self.is_doubting(env, cx) {
                self.pipeline.abandon();
                break;
            }
            if fetched.messages == 0 {
                let (position, end) = (self.pipeline.next, self.pipeline.next.max(fetched.next));
                self.pipeline.next = self.gaps.pass_over(&env.topic.rivals, position, end);
                continue;
            }
            let Some(first) = Record::parse(&fetched.chunk.bytes) else { return Err(malformed_record()) };
            let first = Found::of(&first.head, fetched.offset);
            if !fetched.is_checked
                && self.pipeline.landmark.is_some_and(|it| it.may_precede_new_queue(&first))
            {
                self.contact.check = Some(Check::LANDMARK);
                self.pipeline.arrived(fetched);
                break;
            }
            self.update_account(env.memory, cx);
            let old_end = self.window.end();
            let filled = self.fill_window(fetched, env, cx);
            cx.meters.topics[self.topic].now.pulled += self.window.end() - old_end;
            self.update_account(env.memory, cx);
            filled?;
        }
        Ok(())
    }

    /// Moves a reply's records in, as far as the limits go. The rest is pulled again.
    fn fill_window(&mut self, mut fetched: Fetched, env: &mut Env<'_>, cx: &mut Context<'_>) -> Result<()> {
        let (topic, options) = (&cx.topics[self.topic], cx.options);
        let own = Usage::new(options.queue_max_messages, options.queue_max_bytes) - self.held();
        let common = env.memory.left_of_topic(self.topic, self.pipeline.expected());
        let mut room = Usage::new(own.messages.min(common.messages), own.bytes.min(common.bytes));
        if self.window.unfinished == 0 {
            self.gauges.first_since = cx.now;
            self.gauges.delivered_at = cx.now;
        }
        let knows_all_peers = topic.is_retry && !self.may_have_unknown_peer(env);
        let is_in_place = states_true_offsets(&fetched.chunk.bytes, fetched.offset..fetched.next);
        let is_exact = is_in_place || topic.filter == Filter::All;
        // Without true offsets, nothing tells which records of an overlap are new.
        if !is_exact && fetched.offset < self.pipeline.next {
            self.pipeline.stop_guessing();
            return Ok(());
        }
        let (bytes, mut start, mut records, mut last) = (&fetched.chunk.bytes, 0, 0, None);
        while start < bytes.len() {
            let Some(record) = Record::parse(&bytes[start..]) else { return Err(malformed_record()) };
            // Counting from the reply's start never gives too high an offset, so a commit skips nothing.
            let offset = if is_in_place { record.head.queue_offset } else { fetched.offset + records as i64 };
            if record.head.holds_batch() || offset >= self.stop_offset {
                // Only a reply that begins with a batch is flattened, so the next pull begins here.
                fetched.next = offset;
                break;
            }
            let (size, found) = (record.head.size, Found::of(&record.head, offset));
            if offset >= self.pipeline.next {
                let is_wanted = topic.filter.accepts(|| properties::get(record.properties, properties::TAGS));
                let passed_until = offset + i64::from(!is_wanted);
                self.pipeline.next = self.gaps.pass_over(&env.topic.rivals, self.pipeline.next, passed_until);
                if self.pipeline.next < passed_until {
                    fetched.next = self.pipeline.next;
                    break;
                }
                if is_wanted {
                    let claim = match topic.is_retry {
                        true => self.claim_retry((&bytes[start..], offset), knows_all_peers, env, cx),
                        false => RetryClaim::Ours,
                    };
                    let is_full =
                        room.messages == 0 || room.bytes == 0 || fetched.overhead.bytes() < OVERHEAD_BYTES;
                    if is_full || claim == RetryClaim::Wait {
                        fetched.next = offset;
                        break;
                    }
                    room = room - Usage::new(1, size);
                    let slot = Slot {
                        offset,
                        place: self.window.hold(&fetched.chunk, start),
                        key: ordering_key(record.properties, options),
                        fingerprint: if is_exact { found.bookmark.fingerprint } else { 0 },
                        size: size as u32,
                        body_len: record.body.len() as u32,
                        inflated_len: 0,
                        retries: 0,
                        state: State::Waiting,
                    };
                    self.window.push(slot, &mut fetched.overhead);
                    if claim == RetryClaim::Nobody {
                        self.window.return_unwanted(cx.now);
                    }
                }
                self.pipeline.next = offset + 1;
                self.pipeline.last_stored_ms = Some(record.head.store_ms);
            }
            start += size;
            records += 1;
            last = Some(found);
        }
        if let Some(last) = last.filter(|last| self.pipeline.landmark.is_none_or(|old| old.is_before(last))) {
            self.pipeline.landmark = is_exact.then(|| Landmark::new(last, fetched.max, cx.now));
        }
        let end = self.pipeline.next.max(fetched.next);
        self.pipeline.next = self.gaps.pass_over(&env.topic.rivals, self.pipeline.next, end);
        if let Some(mean) = start.checked_div(records) {
            self.pacing.message_bytes = Some(mean + 1);
            env.topic.message_bytes = Some(mean + 1);
        }
        Ok(())
    }

    /// It parses the record again, so that the loop over all other records need not keep every field.
    #[inline(never)]
    fn claim_retry(
        &mut self,
        (bytes, offset): (&[u8], i64),
        knows_all_peers: bool,
        env: &Env<'_>,
        cx: &Context<'_>,
    ) -> RetryClaim {
        let record = Record::parse(bytes).expect("the caller has parsed it");
        let may_give_up = knows_all_peers && self.window.fresh() == 0;
        self.gaps.claim_retry((&record, offset), &env.shared.peers, may_give_up, cx)
    }
}

/// How many offsets.
fn covered_by(pull: &Pull, reply: &PullReply) -> u32 {
    u32::try_from(reply.next - pull.offset).unwrap_or(u32::MAX)
}

fn make_ordinary(pull: &Pull, reply: &mut PullReply, frame: &mut Frame) -> Result<()> {
    let delta = frame.header.fields.get("offsetDelta").and_then(|delta| delta.parse().ok()).unwrap_or(0);
    if delta == 0 && !Head::parse(&frame.body).is_ok_and(|head| head.holds_batch()) {
        return Ok(());
    }
    let Flattened { records, cut_at } = flatten(&frame.body, pull.offset, pull.asked, delta)?;
    if records.is_empty() || cut_at.is_some_and(|offset| !(pull.offset + 1..reply.next).contains(&offset)) {
        return Err(Error::new(ErrorCode::Protocol, "a stored batch does not lie where it was pulled"));
    }
    frame.body = records.into();
    reply.next = cut_at.unwrap_or(reply.next);
    Ok(())
}
