//! Where a queue starts, and committing how far it has got.

use std::sync::Arc;
use std::time::Duration;

use super::delivery::Source;
use super::fetches::load_of;
use super::owned::{Phase, QueueKey, Retry};
use super::pull::{FETCH_TIMEOUT, PullReply, pull_request};
use super::search::{Probe, Search};
use super::window::Window;
use super::{Core, Tag};
use crate::config::Start;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::time::{Time, Timer, ms};
use crate::wire::bodies::offset_table;
use crate::wire::codes::{request, response};
use crate::wire::filter::Filter;
use crate::wire::record::Head;
use crate::wire::{FRAME_MAX_BYTES, Frame};

/// Twice the time in which a 5.x slave should copy offsets.
const STALE_OFFSETS_LAST: Duration = ms(120_000);
/// A probe that asks only where the queue begins and ends filters by this, so that its reply has no body.
const NO_TAG: &str = "ullage-matches-no-message";

#[derive(Default)]
pub(super) struct Commit {
    /// The offset that the store is known to hold.
    pub confirmed: Option<i64>,
    /// The offset being written, and the window's base at the time. Brokers run writes in any order, so
    /// there is one at most.
    pub in_flight: Option<(i64, u64)>,
    pub due: Option<Time>,
    pub retry: Retry,
    /// The position was set on purpose and is not stored yet, so it overrules what is.
    pub overrules: bool,
    /// The start rests on this guess at when the group began, and must not be stored before that is certain.
    pub guessed_origin: Option<i64>,
    /// Finished messages that no longer count against the span, though the guess keeps them from being committed.
    pub withheld: u64,
}

impl Commit {
    /// Whether no write is in flight or waiting to be repeated.
    pub fn is_at_rest(&self) -> bool {
        self.in_flight.is_none() && self.retry.failures == 0
    }
}

pub(super) struct ProbeTag {
    key: QueueKey,
    source: Arc<Source>,
    number: u64,
    load: u32,
}

pub(super) fn slave_begins_late(min: i64) -> Error {
    let why = format!("the slave has nothing before offset {min}, so the queue waits for its master");
    Error::new(ErrorCode::BrokerUnreachable, why)
}

pub(super) fn query_request(group: &str, queue: &Queue) -> Frame {
    about(request::QUERY_CONSUMER_OFFSET, group, queue).text("setZeroIfNotFound", "false")
}

pub(super) fn update_request(group: &str, queue: &Queue, offset: i64) -> Frame {
    about(request::UPDATE_CONSUMER_OFFSET, group, queue).number("commitOffset", offset)
}

pub(super) fn about(code: i32, group: &str, queue: &Queue) -> Frame {
    Frame::request(code).text("consumerGroup", group).text("topic", &queue.topic).number("queueId", queue.id)
}

pub(super) fn stored_offset(reply: Frame, address: &str) -> Result<Option<i64>> {
    if reply.header.code == response::QUERY_NOT_FOUND {
        return Ok(None);
    }
    offset_field(&reply.success(address)?, "offset").map(Some)
}

/// Bounded, so that no sum of offsets can overflow.
pub(super) fn offset_field(reply: &Frame, name: &str) -> Result<i64> {
    let offset = reply.header.fields.parse(name)?;
    match is_offset(offset) {
        true => Ok(offset),
        false => Err(Error::new(ErrorCode::Protocol, format!("the field {name} cannot be {offset}"))),
    }
}

pub(crate) fn is_offset(offset: i64) -> bool {
    (0..1 << 62).contains(&offset)
}

impl Core {
    pub(super) fn read_offset(&mut self, index: usize, timer: &mut Timer) {
        let (key, number) = (self.key(index), self.next_number());
        let owned = &mut self.queues[index];
        if let Some(local) = &self.local_offsets {
            let stored = local.get(&owned.queue);
            return self.take_up(index, stored, timer.now);
        }
        // A write from before a lost connection would make the answer ambiguous.
        if let Some(home) = &owned.home
            && owned.asking.is_none()
            && owned.commit.in_flight.is_none()
            && timer.due(owned.retry.at)
        {
            owned.asking = Some(number);
            self.cluster.request(
                &home.address,
                query_request(&self.group, &owned.queue),
                Tag::Offset(key, number),
                timer.now,
            );
        }
    }

    pub(super) fn handle_offset_reply(
        &mut self,
        key: QueueKey,
        number: u64,
        address: &str,
        result: Result<Frame>,
        now: Time,
    ) {
        if self.was_asking(key, number) {
            match result.and_then(|reply| stored_offset(reply, address)) {
                Ok(stored) => self.take_up(key.index, stored, now),
                Err(error) => self.ask_again(key.index, error, "reading the offset of", now),
            }
        }
    }

    /// Decides where to go on from, now that the queue is ours and its stored offset is known.
    fn take_up(&mut self, index: usize, stored: Option<i64>, now: Time) {
        let owned = &mut self.queues[index];
        (owned.retry, owned.commit.confirmed) = (Retry::default(), stored);
        let knows_better = |stored: i64| {
            let is_stale = owned.sought_back.is_some_and(|(before, until)| stored <= before && now < until);
            let is_behind =
                owned.commit.guessed_origin.is_some() || (stored > owned.commit_point() && !is_stale);
            !owned.commit.overrules && (!owned.positioned || is_behind)
        };
        match stored.filter(|stored| knows_better(*stored)) {
            Some(stored) => {
                if owned.announced {
                    self.announce_lost(index, "another member read it meanwhile");
                }
                self.restart(index, stored, now);
                self.queues[index].commit.confirmed = Some(stored);
            }
            None if owned.positioned || owned.search.is_some() => {}
            None if owned.source.is_retry => owned.search = Some(Search::new(Search::FIRST)),
            None => match self.config.options.from {
                Start::First => owned.search = Some(Search::new(Search::FIRST)),
                Start::UnixMs(time) => owned.search = Some(Search::new(time)),
                Start::Last => return owned.phase = Phase::AwaitingOrigin,
            },
        }
        self.queues[index].phase = Phase::Searching;
    }

    pub(super) fn start_from_origin(&mut self, index: usize) {
        let owned = &mut self.queues[index];
        let origin = &self.topics[owned.topic].origin;
        if origin.is_usable {
            owned.commit.guessed_origin = Some(origin.began_ms);
            (owned.search, owned.phase) = (Some(Search::new(origin.began_ms)), Phase::Searching);
        }
    }

    /// Confirms a guessed start, or goes back if the group turns out to have begun earlier.
    pub(super) fn check_guess(&mut self, index: usize, now: Time) {
        let owned = &mut self.queues[index];
        let origin = &self.topics[owned.topic].origin;
        // A slave may not have copied the group's offset yet.
        let is_certain = origin.is_certain && owned.is_on_master();
        if let Some(guess) = owned.commit.guessed_origin.take_if(|_| is_certain)
            && origin.began_ms < guess
        {
            let began_ms = origin.began_ms;
            self.seek_time(index, began_ms, now);
        }
    }

    /// Returns whether the position is known.
    pub(super) fn search(&mut self, index: usize, timer: &mut Timer) -> bool {
        let (key, number) = (self.key(index), self.next_number());
        let owned = &mut self.queues[index];
        let Some(search) = owned.search else { return true };
        if let Some(offset) = search.answer() {
            let (guess, overrules) = (owned.commit.guessed_origin, owned.commit.overrules);
            self.restart(index, offset, timer.now);
            let commit = &mut self.queues[index].commit;
            (commit.guessed_origin, commit.overrules) = (guess, overrules);
            return true;
        }
        if let Some(address) = owned.home.as_ref().map(|home| home.address.clone())
            && owned.asking.is_none()
            && timer.due(owned.retry.at)
            && self.may_fetch(index, &address, true)
        {
            let owned = &mut self.queues[index];
            owned.asking = Some(number);
            let (filter, reply_bytes) = match search.knows_the_ends() {
                true => (Filter::All, self.topics[owned.topic].room.message_bytes),
                false => (Filter::Tags(vec![NO_TAG.into()]), Some(0)),
            };
            let wanted = filter.subscription(&owned.queue.topic, 0);
            let frame = pull_request(&self.group, &owned.queue, &wanted, search.next_probe(), 1, false);
            let tag = ProbeTag { key, source: owned.source.clone(), number, load: load_of(reply_bytes) };
            self.begin_fetch(&address, tag.load);
            let timeout = FETCH_TIMEOUT.max(self.config.options.request_timeout_ms);
            self.cluster.request_within(&address, frame, timeout, Tag::Probe(tag), timer.now);
        }
        false
    }

    pub(super) fn handle_probe_reply(
        &mut self,
        tag: ProbeTag,
        address: &str,
        result: Result<Frame>,
        now: Time,
    ) {
        self.end_fetch(address, tag.load);
        let (index, was_asking) = (tag.key.index, self.was_asking(tag.key, tag.number));
        let probe = result.and_then(|frame| {
            let reply = PullReply::parse(&frame, address)?;
            let head =
                (frame.header.code == response::SUCCESS).then(|| Head::parse(&frame.body)).transpose()?;
            let head = head.filter(|head| is_offset(head.queue_offset));
            Ok((
                head.map(|head| ((head.queue_offset, head.store_ms), head.size.min(FRAME_MAX_BYTES))).unzip(),
                reply,
            ))
        });
        match probe {
            Ok((_, reply)) if reply.is_reset => self.obey_reset(&tag.source.queue, reply.next, now),
            _ if !was_asking => {}
            Ok(((found, size), PullReply { min, max, next, .. })) => {
                let owned = &mut self.queues[index];
                let is_on_slave = owned.is_on_slave();
                let Some(search) = &mut owned.search else { return };
                let room = &mut self.topics[owned.topic].room;
                room.message_bytes = room.message_bytes.or(size);
                if !search.learn(Probe { min_offset: min, max_offset: max, next_offset: next, found }) {
                    owned.retry.failed(now);
                } else if is_on_slave && min > 0 && search.answer() == Some(min) {
                    *search = search.again();
                    self.ask_again(index, slave_begins_late(min), "finding the start of", now);
                }
            }
            Err(error) => self.ask_again(index, error, "finding the start of", now),
        }
    }

    fn was_asking(&mut self, key: QueueKey, number: u64) -> bool {
        self.touched(key).is_some_and(|owned| owned.asking.take_if(|asking| *asking == number).is_some())
    }

    fn ask_again(&mut self, index: usize, error: Error, doing: &str, now: Time) {
        self.queues[index].retry.failed(now);
        self.report_failure(index, error, doing, now);
    }

    /// Forgets all that is held, voids its tokens, and goes on from `offset`.
    pub(super) fn restart(&mut self, index: usize, offset: i64, now: Time) {
        self.cancel_flights(index, now);
        let owned = &mut self.queues[index];
        owned.window = Window::new(self.config.options.ordering, self.budget.nothing(), owned.window.end());
        owned.shed();
        (owned.pipeline.next, owned.pipeline.max_offset, owned.pulling.exact_bytes) = (offset, None, None);
        (owned.positioned, owned.search, owned.asking, owned.pipeline.last_stored_ms) =
            (true, None, None, None);
        owned.commit = Commit { in_flight: owned.commit.in_flight, due: Some(now), ..Commit::default() };
        self.account(index);
    }

    pub(super) fn seek_offset(&mut self, index: usize, offset: i64, now: Time) {
        let owned = &mut self.queues[index];
        let before = owned.sought_back.filter(|(_, until)| now < *until).map_or(0, |(before, _)| before);
        owned.sought_back = Some((before.max(owned.commit_point()), now + STALE_OFFSETS_LAST));
        self.restart(index, offset, now);
        let owned = &mut self.queues[index];
        owned.commit.overrules = true;
        if matches!(owned.phase, Phase::ReadingOffset | Phase::AwaitingOrigin) {
            owned.phase = Phase::ReadingOffset;
        }
        self.touch(index);
    }

    pub(super) fn seek_time(&mut self, index: usize, time_ms: i64, now: Time) {
        self.seek_offset(index, 0, now);
        let owned = &mut self.queues[index];
        (owned.positioned, owned.search) = (false, Some(Search::new(time_ms)));
        if owned.phase == Phase::Flowing {
            owned.phase = Phase::Searching;
        }
    }

    /// An administrator has moved the group. `shown` lacks the namespace.
    pub(super) fn obey_reset(&mut self, shown: &Queue, offset: i64, now: Time) {
        let what = format!("an administrator reset the offset to {offset}");
        let queue = Queue::new(self.namespace.wrap(&shown.topic), &shown.broker, shown.id);
        match self.find_queue(&queue).filter(|index| self.queues[*index].phase != Phase::Unlocking) {
            Some(index) => {
                self.events.log(&format!("{shown}: {what}"));
                self.seek_offset(index, offset, now);
            }
            None => {
                let what = format_args!("{what} while it changed hands; check that the reset took effect");
                self.events.about(shown, ErrorCode::OffsetOutOfRange, what);
            }
        }
    }

    /// 4.9 leaves a reset to the members.
    pub(super) fn handle_reset_request(&mut self, request: &Frame, now: Time) {
        match offset_table(&request.body) {
            Ok(table) => {
                for (queue, offset) in table.into_iter().filter(|entry| is_offset(entry.1)) {
                    if let Some(index) = self.find_queue(&queue) {
                        self.obey_reset(&self.queues[index].source.queue.clone(), offset, now);
                    }
                }
            }
            Err(error) => self.events.error(error.during("reading a request to reset offsets"), None),
        }
    }

    /// Commits when it is time, or `at_once`. Returns whether nothing is left to commit.
    pub(super) fn commit(&mut self, index: usize, at_once: bool, timer: &mut Timer) -> bool {
        let key = self.key(index);
        let (owned, options) = (&mut self.queues[index], &self.config.options);
        let offset = owned.commit_point();
        let commit = &mut owned.commit;
        if commit.in_flight.is_some() {
            return false;
        }
        if !owned.positioned || commit.guessed_origin.is_some() || commit.confirmed == Some(offset) {
            if commit.guessed_origin.is_some() {
                commit.withheld += owned.window.base - owned.window.committed;
            }
            (owned.window.committed, commit.due, commit.retry) = (owned.window.base, None, Retry::default());
            return true;
        }
        let due = *commit.due.get_or_insert(timer.now + options.commit_interval_ms);
        // A group's first offset is stored at once, so that the queue's next owner starts at the same place.
        let is_urgent =
            at_once || commit.confirmed.is_none() || owned.window.wants_commit(options.queue_max_span);
        if (is_urgent || timer.due(due)) && timer.due(commit.retry.at) {
            match (&mut self.local_offsets, &owned.home) {
                (Some(local), _) => local.commit(key, &owned.queue, offset),
                (None, Some(home)) => {
                    let frame = update_request(&self.group, &owned.queue, offset);
                    self.cluster.request(&home.address, frame, Tag::Commit(key), timer.now);
                }
                (None, None) => return false,
            }
            (commit.in_flight, commit.due) = (Some((offset, owned.window.base)), None);
        }
        false
    }

    pub(super) fn handle_commit_reply(&mut self, key: QueueKey, result: Result<()>, now: Time) {
        let Some(owned) = self.touched(key) else { return };
        let Some((offset, base)) = owned.commit.in_flight.take() else { return };
        match result {
            Ok(()) => {
                (owned.commit.confirmed, owned.commit.retry) = (Some(offset), Retry::default());
                owned.commit.withheld = 0;
                owned.trouble.take_if(|_| owned.pulling.retry.failures == 0);
                // A write from before a seek says nothing of the new position.
                if base >= owned.window.committed && owned.positioned && offset <= owned.commit_point() {
                    (owned.window.committed, owned.commit.overrules) = (base, false);
                }
            }
            Err(error) => {
                owned.commit.confirmed = None;
                owned.commit.retry.failed(now);
                self.report_failure(key.index, error, "committing", now);
            }
        }
    }
}
