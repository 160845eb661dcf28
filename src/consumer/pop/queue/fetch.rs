//! Waits for messages, pops them, and takes the replies in.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::leases::SOON;
use super::opening::Phase;
use super::{Kind, PopQueue};
use crate::consumer::context::{Backoff, Context};
use crate::consumer::delivery::{Chunk, QueueInfo, Stored};
use crate::consumer::limit::Limit;
use crate::consumer::memory::{Memory, OVERHEAD_BYTES, Usage};
use crate::consumer::pop::Shared;
use crate::consumer::pop::held::{End, Lease, Popped, State};
use crate::consumer::pop::judge::{self, Judge, Verdict};
use crate::consumer::pop::placement::{self, Question};
use crate::consumer::pop::request::{PopRequest, Purpose};
use crate::consumer::probe::Found;
use crate::error::{Error, ErrorCode, Result};
use crate::flow::budget::Charge;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::bodies::Subscription;
use crate::wire::filter::Filter;
use crate::wire::pop::{self, ALL_QUEUES, MESSAGES_MAX, PopReply, Receipt, Shelf, Wish};
use crate::wire::record::{HEAD_MAX_BYTES, Record};
use crate::wire::{Frame, properties};

/// A reply that comes after its timeout costs each of its messages an attempt.
const POP_TIMEOUT: Duration = ms(10_000);
const POPS_IN_FLIGHT_MAX: usize = 4;
/// Each message that is given back is a write on the broker, and must not crowd out acknowledgements and renewals.
const RETURNING_MAX: u32 = 128;
/// A message may need many rounds to meet the one member that wants it.
const RETURN_PAUSE_MOST: Duration = ms(1500);
/// A request that has taken this many horizons, or a message that has waited as long, no longer keeps the demand from
/// other queues.
const HORIZONS_OF_PATIENCE: u32 = 8;
/// Brokers wake no waiter for a retry topic, or for some of a topic's queues.
const RETRIES_INTERVAL: Duration = ms(1000);
const SELECTION_INTERVAL: Duration = ms(200);
const ROOM_INTERVAL: Duration = ms(20);
/// How long the size of a reply that found no room is allowed for. Its messages are back within this time.
const SIZE_REMEMBERED: Duration = ms(5000);
const FIRST_GUESS_BYTES: usize = 1024;

pub(super) struct Fetching {
    /// From when the broker is taken to have messages; never, while a notification is awaited.
    pop_at: Time,
    notify_at: Time,
    is_notified: bool,
    /// When each POP in flight was sent, and what it may bring.
    in_flight: Vec<(Time, Usage)>,
    /// Replies in a row that brought nothing.
    empty_replies: u32,
    /// The last reply with messages has not been followed by a POP yet.
    owes_pop: bool,
    /// Counts through the selection.
    pops: usize,
    /// The most that the next POP asks for. It starts low, since only the count bounds a reply.
    window: u32,
    message_bytes: usize,
    remembers_size_until: Time,
    attempt: u64,
    backoff: Backoff,
    /// What the broker last said that it has left.
    pub rest: Option<i64>,
}

/// A reply's body, which counts against the budget until the last view of it is gone.
struct ChargedBody(Bytes, #[expect(dead_code, reason = "it is kept until it is dropped")] Charge);

impl AsRef<[u8]> for ChargedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Fetching {
    /// `attempt` must be random.
    pub fn new(attempt: u64) -> Fetching {
        Fetching {
            pop_at: Time::ZERO,
            notify_at: Time::ZERO,
            is_notified: false,
            in_flight: Vec::new(),
            empty_replies: 0,
            owes_pop: false,
            pops: 0,
            window: 1,
            message_bytes: FIRST_GUESS_BYTES,
            remembers_size_until: Time::ZERO,
            attempt,
            backoff: Backoff::default(),
            rest: None,
        }
    }

    pub fn try_again(&mut self) {
        self.pop_at = Time::ZERO;
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        self.rest.is_some() && self.empty_replies == 0
    }

    pub fn expected(&self) -> Usage {
        self.in_flight.iter().fold(Usage::default(), |sum, pop| sum + pop.1)
    }

    fn note_size(&mut self, mean: usize, now: Time) {
        let old = self.message_bytes;
        self.message_bytes = mean.max(if now < self.remembers_size_until { old } else { old / 2 });
        self.window = (self.window * 4).min(MESSAGES_MAX);
    }
}

impl PopQueue {
    pub fn message_bytes(&self) -> usize {
        self.fetching.message_bytes
    }

    /// Whether it would pop now, if there were demand.
    pub fn is_eager(&self, cx: &Context<'_>) -> bool {
        let most = if self.is_ordered { 1 } else { POPS_IN_FLIGHT_MAX };
        let fetching = &self.fetching;
        self.phase.is_flowing()
            && fetching.pop_at.max(fetching.backoff.until) <= cx.now
            && fetching.in_flight.len() < if fetching.empty_replies > 0 { 1 } else { most }
            && !self.should_stop(cx)
            && !self.acks.is_failing()
            && self.returning < RETURNING_MAX
    }

    /// As with pulls, the members with the wider filter get the whole topic. Otherwise a message that only they want
    /// could go round the others for minutes.
    pub fn yields_to_peer(&self, shared: &Shared, cx: &Context<'_>) -> bool {
        self.kind == Kind::Topic && self.judge(shared, cx.now).has_wider_peer(&cx.topics[self.topic])
    }

    /// Whether a reply can be expected soon.
    pub fn is_popping(&self, horizon: Duration, now: Time) -> bool {
        self.fetching.in_flight.iter().any(|(sent, _)| now < *sent + horizon * HORIZONS_OF_PATIENCE)
    }

    /// What it has ready or on its way: messages; or with ordering, queues. For another queue's request, what is
    /// overdue does not count, since it is held up by its own broker or its own topic's limits.
    pub fn supply(&self, is_own_request: bool, horizon: Duration, cx: &mut Context<'_>) -> u32 {
        let mut counts = |since: Time| is_own_request || !cx.is_due(since + horizon * HORIZONS_OF_PATIENCE);
        let asked = self.fetching.in_flight.iter().filter(|(sent, _)| counts(*sent));
        let asked: u32 = asked.map(|(_, expected)| if self.is_ordered { 1 } else { expected.messages }).sum();
        asked
            + match self.held.first_waiting().map(|(_, message)| message.state()) {
                _ if self.is_ordered => self.held.next_in_order(None).count() as u32,
                Some(State::Waiting { since }) if counts(since) => self.held.waiting(),
                _ => 0,
            }
    }

    fn judge<'a>(&self, shared: &'a Shared, now: Time) -> Judge<'a> {
        let node = self.home.as_ref().and_then(|home| shared.nodes.0.get(&home.address));
        let peers = &shared.peers;
        let is_in_doubt = peers.is_incomplete
            || now < peers.pop.doubted_until
            || node.is_none_or(|node| node.is_list_stale);
        Judge { peers, is_in_doubt }
    }

    /// What the broker is to filter by: the member's own subscription, or one for the whole group.
    fn filter<'a>(&self, shared: &Shared, cx: &Context<'a>) -> Option<Cow<'a, Subscription>> {
        let (judge, topic) = (self.judge(shared, cx.now), &cx.topics[self.topic]);
        match judge.lets_broker_filter(topic) {
            true => Some(Cow::Borrowed(&topic.subscription)),
            false => Some(Cow::Owned(judge.united_filter(topic)?.subscription(&topic.name, 0))),
        }
    }

    fn wish<'a>(&'a self, filter: Option<&'a Subscription>, cx: &'a Context<'_>) -> Wish<'a> {
        Wish { group: cx.member.group(), topic: &self.whole.topic, filter, is_ordered: self.is_ordered }
    }

    /// Asks for up to `count` messages. Returns false if it could not.
    pub fn pop(
        &mut self,
        count: u32,
        shared: &mut Shared,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) -> bool {
        let topic = &cx.topics[self.topic];
        let is_filtered = self.judge(shared, cx.now).lets_broker_filter(topic);
        // A peer is about to tell its filter, or this member's is one that only a broker can apply.
        let is_list_stale =
            self.home.as_ref().is_some_and(|home| shared.nodes.0[&home.address].is_list_stale);
        let awaits_peers =
            is_list_stale || (shared.peers.is_incomplete && cx.now < shared.peers.pop.answers_awaited_until);
        if !is_filtered && topic.filter != Filter::All && (awaits_peers || !judge::can_apply(&topic.filter)) {
            self.note_limit(Some(Limit::Subscription), cx);
            cx.wake_at(cx.now + SELECTION_INTERVAL);
            return false;
        }
        let mut charge = memory.empty_charge();
        let expected = match self.reserve(count.min(self.fetching.window), &mut charge, memory, cx.now) {
            Ok(expected) => expected,
            Err(limit) => {
                self.note_limit(Some(limit), cx);
                shared.awaits_demand = true;
                cx.wake_at(cx.now + ROOM_INTERVAL);
                return false;
            }
        };
        let queue_id = self.selection.as_ref().map_or(ALL_QUEUES, |ids| ids[self.fetching.pops % ids.len()]);
        let invisible = cx.options.invisible_time_ms;
        let filter = self.filter(shared, cx);
        let frame = self.wish(filter.as_deref(), cx).pop(
            queue_id,
            expected.messages,
            invisible,
            self.fetching.attempt,
        );
        let filtered_by = is_filtered.then_some(topic.subscription.sub_version);
        let request = PopRequest {
            sent: cx.now,
            expires_at: cx.now + invisible,
            expected,
            charge,
            refused_len: None,
            filtered_by,
            is_filtered: filter.is_some(),
        };
        self.send_within(frame, POP_TIMEOUT, Purpose::Pop(request), shared);
        self.fetching.in_flight.push((cx.now, expected));
        self.fetching.pops += 1;
        self.fetching.owes_pop = false;
        self.fetching.backoff.until = cx.now + cx.options.pull_interval_ms;
        self.turn += f64::from(expected.messages) / f64::from(cx.options.topic_weight.of(&topic.shown));
        self.update_account(memory, cx);
        true
    }

    fn reserve(
        &mut self,
        mut count: u32,
        charge: &mut Charge,
        memory: &mut Memory,
        now: Time,
    ) -> std::result::Result<Usage, Limit> {
        loop {
            let wanted = Usage::new(count, count as usize * self.fetching.message_bytes);
            match memory.reserve(&mut self.account, wanted, false, charge, now) {
                Err(Limit::Memory) if count > 1 => count /= 2,
                granted => return granted,
            }
        }
    }

    /// How many bytes of a reply's body are kept.
    pub fn admit(&self, purpose: &mut Purpose, body_len: usize, memory: &Memory) -> usize {
        let request = match purpose {
            Purpose::Pop(request) => request,
            Purpose::Placing(_, Question::Queue(_)) => return HEAD_MAX_BYTES,
            _ => return body_len,
        };
        let needed = body_len + request.expected.messages as usize * OVERHEAD_BYTES;
        // Only a lone message may be larger than the whole budget.
        let may_fit = needed <= request.charge.limit() || request.expected.messages == 1;
        if needed <= request.charge.bytes()
            || (may_fit && memory.admit(self.topic, &mut request.charge, needed, request.expected, false))
        {
            request.charge.shrink_to(needed);
            return body_len;
        }
        request.refused_len = Some(body_len);
        0
    }

    pub(super) fn handle_pop_reply(
        &mut self,
        request: PopRequest,
        (address, result): (&str, Result<Frame>),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        if let Some(place) =
            self.fetching.in_flight.iter().position(|pop| *pop == (request.sent, request.expected))
        {
            self.fetching.in_flight.remove(place);
        }
        let parsed =
            result.and_then(|frame| Ok((PopReply::parse(&frame, &self.whole.topic, address)?, frame.body)));
        let (reply, body) = match parsed {
            Ok(parsed) => parsed,
            Err(error) => return self.handle_pop_failure(error, shared, cx),
        };
        // An ordered POP whose reply was lost keeps its id, and gets the same messages again.
        self.fetching.attempt = self.fetching.attempt.wrapping_add(1);
        self.fetching.backoff.failures = 0;
        self.fetching.rest = Some(reply.rest);
        self.gauges.trouble = None;
        self.gauges.popped_at = cx.now;
        shared.pace.note_round_trip(cx.now - request.sent);
        cx.meters.topics[self.topic].now.pull_latency.observe(cx.now - request.sent);
        if reply.receipts.is_empty() {
            return self.note_empty_reply(request.is_filtered && reply.rest > 0, cx);
        }
        self.fetching.empty_replies = 0;
        self.fetching.owes_pop = true;
        self.fetching.try_again();
        if let Some(body_len) = request.refused_len {
            self.fetching.message_bytes = body_len.div_ceil(reply.receipts.len());
            self.fetching.remembers_size_until = cx.now + SIZE_REMEMBERED;
            self.fetching.window = (request.expected.messages / 2).max(1);
            return self.give_back_unseen(&reply.receipts, request.expires_at, cx);
        }
        self.fetching.note_size(body.len().div_ceil(reply.receipts.len()), cx.now);
        match record_starts(&body, reply.receipts.len()) {
            Ok(starts) => self.take_in(request, body, reply.receipts.into_iter().zip(starts), shared, cx),
            Err(error) => {
                self.give_back_unseen(&reply.receipts, request.expires_at, cx);
                match error.code() {
                    ErrorCode::Unsupported => self.refuse(error, shared, cx),
                    _ => self.handle_pop_failure(error, shared, cx),
                }
            }
        }
    }

    fn handle_pop_failure(&mut self, error: Error, shared: &mut Shared, cx: &mut Context<'_>) {
        let fetching = &mut self.fetching;
        // The reply may have been too large for the connection.
        fetching.window = 1;
        fetching.backoff.fail(cx.now);
        // A broker makes a POP retry topic only when it has a message for it.
        if self.kind == Kind::Leftovers && error.code() == ErrorCode::TopicNotFound {
            fetching.backoff.until = cx.now + back_off(fetching.backoff.failures, ms(1000), ms(30_000));
        } else if self.leaves_at.is_none() {
            self.report_failure(error, "popping", shared, cx);
        }
    }

    /// Popping goes on until a reply is empty, since only then has the second engine stored the offsets.
    fn note_empty_reply(&mut self, is_scanning: bool, cx: &Context<'_>) {
        let fetching = &mut self.fetching;
        // This reply was overtaken, and may tell of a time before those messages came.
        if fetching.owes_pop {
            return;
        }
        fetching.empty_replies += 1;
        fetching.pop_at = match (&self.selection, self.kind) {
            (Some(ids), _) if !(fetching.empty_replies as usize).is_multiple_of(ids.len().max(1)) => {
                Time::ZERO
            }
            (Some(_), Kind::Topic) => cx.now + SELECTION_INTERVAL,
            (None, Kind::Topic) => Time::NEVER,
            (_, Kind::Leftovers) => cx.now + RETRIES_INTERVAL,
        };
        // A broker may keep saying that it has messages which it does not give, as when others hold their queues.
        let longest = if is_scanning { ms(2) } else { ms(200) };
        let pause = back_off(fetching.empty_replies.saturating_sub(2), ms(1), longest);
        fetching.notify_at = if fetching.empty_replies > 2 { cx.now + pause } else { cx.now };
    }

    pub(super) fn wait_for_messages(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        if !self.phase.is_flowing() || self.should_stop(cx) {
            return;
        }
        let fetching = &self.fetching;
        if fetching.pop_at != Time::NEVER {
            cx.is_due(fetching.pop_at.max(fetching.backoff.until));
        } else if !fetching.is_notified && cx.is_due(fetching.notify_at) {
            let filter = self.filter(shared, cx);
            let (frame, timeout) = (self.wish(filter.as_deref(), cx).notification(), pop::HOLD + POP_TIMEOUT);
            self.send_within(frame, timeout, Purpose::Notification { sent: cx.now }, shared);
            self.fetching.is_notified = true;
        }
    }

    /// A failure is left for the next POP to meet and report.
    pub(super) fn handle_notification(
        &mut self,
        sent: Time,
        (address, result): (&str, Result<Frame>),
        cx: &Context<'_>,
    ) {
        let fetching = &mut self.fetching;
        fetching.is_notified = false;
        let was_held = cx.now - sent > ms(50);
        if was_held {
            fetching.empty_replies = fetching.empty_replies.min(1);
        }
        // Without a POP, the offsets would not pass over what a filter rejects.
        let is_filtered = cx.topics[self.topic].filter != Filter::All;
        match result.and_then(|reply| pop::has_message(reply, address)) {
            Ok(false) if was_held && !is_filtered => {}
            Ok(has_message) if has_message || was_held => fetching.try_again(),
            Ok(_) | Err(_) => fetching.pop_at = fetching.pop_at.min(cx.now + SELECTION_INTERVAL),
        }
    }

    fn take_in(
        &mut self,
        request: PopRequest,
        body: Bytes,
        records: impl Iterator<Item = (Receipt, usize)>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let PopRequest { mut charge, expires_at, filtered_by, .. } = request;
        let (topic, judge) = (&cx.topics[self.topic], self.judge(shared, cx.now));
        let body = Bytes::from_owner(ChargedBody(body, charge.take()));
        let (mut last_chunk, mut left_queues) = (None::<((Shelf, i32), Arc<Chunk>)>, Vec::new());
        let mut all_go_round = true;
        for (receipt, start) in records {
            let record = Record::parse(&body[start..]).expect("it was parsed when it arrived");
            let verdict = if self.is_anothers_retry(receipt.shelf, &record, cx) {
                Verdict::PassOver
            } else if left_queues.contains(&receipt.queue_id) {
                Verdict::Leave
            } else {
                judge.of_message(&record, topic, filtered_by == Some(topic.subscription.sub_version))
            };
            let state = match verdict {
                Verdict::Deliver => State::Waiting { since: cx.now },
                Verdict::Leave => self.leave_for_peer(&record, &mut left_queues, cx),
                Verdict::PassOver => State::Ending(End::Acknowledge),
            };
            cx.meters.topics[self.topic].now.pulled += u64::from(verdict == Verdict::Deliver);
            all_go_round &= verdict == Verdict::Leave && receipt.shelf != Shelf::Asked;
            self.note_landmark(receipt, &record);
            let place = (receipt.shelf, receipt.queue_id);
            last_chunk.take_if(|last| last.0 != place);
            let (_, chunk) = last_chunk.get_or_insert_with(|| {
                let info = self.describe(receipt, cx);
                (place, Arc::new(Chunk { bytes: body.clone(), info, _charge: charge.take() }))
            });
            let lease = Lease::new(receipt, expires_at, cx.now);
            self.leases_due = self.leases_due.min(lease.renew_at);
            self.held.push(Popped::new(Stored { chunk: chunk.clone(), start }, lease, state));
        }
        // Otherwise this member would take them by the dozen from one that wants them, and asks for few.
        if all_go_round {
            self.fetching.window = 1;
        }
    }

    /// A message that keeps coming back comes less and less often. With ordering, the rest of its queue goes with it, and
    /// this member holds back so that another is first.
    fn leave_for_peer(
        &mut self,
        record: &Record<'_>,
        left_queues: &mut Vec<i32>,
        cx: &mut Context<'_>,
    ) -> State {
        // The time of the first POP tells no age, since brokers write it anew until an attempt has been counted.
        let age_ms = match properties::get(record.properties, properties::FIRST_POP_TIME) {
            Some(_) => record.head.store_ms.saturating_sub(record.head.born_ms).max(0),
            None => 0,
        };
        if self.is_ordered {
            left_queues.push(record.head.queue_id);
            self.fetching.backoff.until = cx.now + SELECTION_INTERVAL;
        }
        State::Ending(End::GiveBack {
            after: ms(age_ms as u64 / 8).clamp(SOON, RETURN_PAUSE_MOST),
            is_free: true,
        })
    }

    /// The group `a_b` on the topic `c` shares its POP retry topic with the group `a` on `b_c`, and each reads all of it.
    fn is_anothers_retry(&self, shelf: Shelf, record: &Record<'_>, cx: &Context<'_>) -> bool {
        (shelf != Shelf::Asked || self.kind == Kind::Leftovers)
            && properties::get(record.properties, properties::ORIGIN_GROUP)
                .is_some_and(|group| group != cx.member.group().as_bytes())
    }

    fn note_landmark(&mut self, receipt: Receipt, record: &Record<'_>) {
        let is_new =
            self.landmarks.get(&receipt.queue_id).is_none_or(|old| old.bookmark.offset < receipt.offset);
        if let Phase::Flowing { unstored, .. } = &mut self.phase
            && receipt.shelf == Shelf::Asked
            && self.kind != Kind::Leftovers
            && is_new
        {
            self.landmarks.insert(receipt.queue_id, Found::of(&record.head, receipt.offset));
            unstored.insert(receipt.queue_id);
        }
    }

    fn describe(&self, receipt: Receipt, cx: &Context<'_>) -> Arc<QueueInfo> {
        let namespace = cx.member.namespace();
        let name = receipt.shelf.topic(cx.member.group(), &self.whole.topic);
        let queue = Queue::new(namespace.strip(&name), &self.whole.broker, receipt.queue_id);
        QueueInfo::of_topic(queue, &cx.topics[self.topic].shown, namespace)
    }
}

/// Where each of a reply's records begins.
fn record_starts(body: &[u8], count: usize) -> Result<Vec<usize>> {
    let (mut starts, mut start) = (Vec::with_capacity(count), 0);
    while let Some(record) = Record::parse(&body[start..]) {
        if record.head.holds_batch() {
            return Err(placement::batch_refusal());
        }
        starts.push(start);
        start += record.head.size;
    }
    match start == body.len() && starts.len() == count {
        true => Ok(starts),
        false => Err(Error::new(ErrorCode::Protocol, "the reply's records do not match its offsets")),
    }
}
