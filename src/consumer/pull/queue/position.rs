//! Where the queue goes on from: its stored offset, the start that `from` gives, a seek or a reset.

use std::time::Duration;

use super::continuity::Check;
use super::{Phase, ProcessQueue};
use crate::address::is_proxied;
use crate::config;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::marks::{Bookmark, Mark, Stamp, term_queue};
use crate::consumer::probe::Probe;
use crate::consumer::pull::request::{ProbePurpose, QueueRequest, ReadPart, Request};
use crate::consumer::pull::rivals::Gaps;
use crate::consumer::pull::shared::Env;
use crate::consumer::pull::window::Window;
use crate::consumer::pull::{Position, Stretch};
use crate::consumer::search::Search;
use crate::consumer::term::Term;
use crate::error::{Error, ErrorCode, Result};
use crate::time::ms;
use crate::wire::reports::Place;
use crate::wire::{Frame, offsets};

/// Twice the time in which a 5.x slave should copy offsets.
const STALE_OFFSETS_LAST: Duration = ms(120_000);

/// Where the queue was last started.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub offset: i64,
    /// Tells this start from an earlier one at the same offset.
    serial: u64,
    /// A user named the offset, so it may lie past the end.
    pub is_given: bool,
}

/// The answers so far to a read of the queue's offset and its bookmark.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reading {
    /// Of the question that they answer.
    number: u64,
    offset: Option<Option<i64>>,
    /// The offset is a 0 that may mean none.
    is_doubtful: bool,
    bookmark: Option<Option<i64>>,
    /// Is asked if the offset has no bookmark: a broker pops an added queue before members hear of it.
    was_popped: Option<bool>,
    /// Is asked for if members may have popped past their last bookmark.
    term: Option<Term>,
}

impl Reading {
    fn learn(&mut self, part: ReadPart, reply: Frame, address: &str) -> Result<()> {
        match part {
            ReadPart::Offset => {
                self.is_doubtful = offsets::may_mean_none(&reply);
                self.offset = Some(offsets::stored(reply, address)?);
            }
            ReadPart::Bookmark => self.bookmark = Some(offsets::stored(reply, address)?),
            ReadPart::WasPopped => {
                self.was_popped = Some(offsets::stored(reply, address)?.is_some_and(|term| term > 0))
            }
            ReadPart::Term => self.term.get_or_insert(Term::UNREAD).learn(reply, address)?,
        }
        Ok(())
    }

    fn must_ask_if_popped(&self, topic: &str) -> bool {
        let is_missing = |value: Option<i64>| {
            value.and_then(|value| Bookmark::decode(value, topic, Stamp::PLAIN)).is_none()
        };
        self.was_popped.is_none() && self.offset.flatten() > Some(0) && self.bookmark.is_some_and(is_missing)
    }

    fn is_past_popped_bookmark(&self, topic: &str) -> bool {
        let value = self.bookmark.flatten().filter(|value| Bookmark::is_popped(*value, topic));
        let bookmark = value.and_then(|value| Bookmark::decode(value, topic, Stamp::PLAIN));
        bookmark.zip(self.offset.flatten()).is_some_and(|(bookmark, offset)| offset > bookmark.offset + 1)
    }
}

pub(super) fn slave_begins_late(min: i64) -> Error {
    let why = format!("the slave has nothing before offset {min}, so the queue waits for its master");
    Error::new(ErrorCode::BrokerUnreachable, why)
}

impl ProcessQueue {
    /// Whether the node that keeps the queue's offset has the topic's mark.
    pub(super) fn knows_origin(&self, env: &Env<'_>) -> bool {
        let origin = &env.topic.origin;
        let Some((keeper, since)) = self.offset_keeper(env) else { return false };
        // A member that is leaving keeps no marks up, and goes by those that it knows.
        let is_ready = origin.is_ready_at(&keeper, since) || self.is_leaving();
        self.info.is_retry
            || env.topic.reading.is_some()
            || (is_ready && origin.mark_of(&self.queue.broker).is_some())
    }

    /// Gives up the position if the group turns out to have begun earlier. Returns whether the origin has changed.
    pub(super) fn follow_origin(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let mark = env.topic.origin.mark_of(&self.queue.broker);
        let Some(stamp) = mark.map(Mark::stamp).filter(|stamp| *stamp != self.stamp) else { return false };
        self.stamp = stamp;
        if self.start.is_some() || self.search.is_some() {
            cx.events.log(&format!("{}: the group began earlier than was known", self.info.queue));
            self.restart(0, false, env, cx);
            self.start = None;
        }
        self.contact.question = None;
        self.contact.check = None;
        true
    }

    /// Returns whether the offset and its bookmark have been read.
    pub(super) fn read_offset(&mut self, reading: Reading, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if let Reading { offset: Some(offset), is_doubtful, bookmark: Some(bookmark), term, .. } = reading
            && !reading.must_ask_if_popped(&self.queue.topic)
            && term.is_none_or(|term| term.next_question.is_none())
        {
            self.contact.question = None;
            self.contact.question_backoff = Backoff::default();
            let bookmark = bookmark.and_then(|value| Bookmark::decode(value, &self.queue.topic, self.stamp));
            self.commit.note_stored_bookmark(bookmark);
            let is_unvouched = term.is_some_and(|term| term.is_new(self.stamp));
            if is_unvouched {
                self.commit.note_void();
            }
            self.weigh_stored(offset.filter(|_| !is_unvouched), is_doubtful, bookmark, env, cx);
            return true;
        }
        // A write from before a lost connection would make the answer ambiguous.
        if let Some((keeper, _)) = self.offset_keeper(env)
            && self.contact.question.is_none()
            && !self.commit.is_writing()
            && cx.is_due(self.contact.question_backoff.until)
        {
            let number = env.shared.agenda.next_number();
            self.contact.question = Some(number);
            let bookmark = Bookmark::queue(cx.member.group(), &self.queue);
            for (place, part) in [(&self.queue, ReadPart::Offset), (&bookmark, ReadPart::Bookmark)] {
                let request = Request::Queue(self.key, QueueRequest::Read(number, part));
                env.shared.brokers.query_offset(&keeper, place, request, cx);
            }
        }
        false
    }

    pub fn handle_read_reply(
        &mut self,
        (number, part): (u64, ReadPart),
        (address, result): (&str, Result<Frame>),
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        let Phase::ReadingOffset(reading) = &mut self.phase else { return };
        if self.contact.question != Some(number) {
            return;
        }
        if reading.number != number {
            *reading = Reading { number, ..Reading::default() };
        }
        if let Err(error) = result.and_then(|reply| reading.learn(part, reply, address)) {
            return self.ask_again(error, "reading the offset of", env, cx);
        }
        if reading.must_ask_if_popped(&self.queue.topic) {
            let place = term_queue(cx.member.group(), &self.queue.topic, &self.queue.broker);
            let request = Request::Queue(self.key, QueueRequest::Read(number, ReadPart::WasPopped));
            env.shared.brokers.query_offset(&address.into(), &place, request, cx);
        } else if reading.was_popped == Some(true) || reading.is_past_popped_bookmark(&self.queue.topic) {
            let unread = if is_proxied(address) { Term::IN_DOUBT } else { Term::UNREAD };
            let Some(question) = reading.term.get_or_insert(unread).next_question else { return };
            let frame = question.request(cx.member.group(), &self.queue);
            let request = Request::Queue(self.key, QueueRequest::Read(number, ReadPart::Term));
            env.shared.brokers.outbox.send_within(&address.into(), frame, question.patience(), request);
        }
    }

    pub(super) fn ask_again(&mut self, error: Error, doing: &str, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.contact.question = None;
        self.contact.question_backoff.fail(cx.now);
        self.report_failure(error, doing, env, cx);
    }

    fn weigh_stored(
        &mut self,
        offset: Option<i64>,
        is_doubtful: bool,
        bookmark: Option<Bookmark>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        match bookmark {
            Some(Bookmark::NONE) => self.take_up(offset, env, cx),
            Some(bookmark) => self.contact.check = Some(Check::Stored { offset, bookmark }),
            // Only where the group had offsets before it had marks may another client have stored this 0.
            None if is_doubtful && self.began_ms(env) != Mark::BEGINNING => self.take_up(None, env, cx),
            None => self.take_up(offset, env, cx),
        }
        // Storing it makes the broker list the group among the topic's readers.
        if is_doubtful {
            self.commit.note_stored_offset(None);
        }
    }

    /// Decides where to go on from, now that the queue is ours and its stored offset is known to be sound.
    pub(super) fn take_up(&mut self, stored: Option<i64>, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let is_better = |stored: &i64| {
            let is_stale =
                self.sought_back.is_some_and(|(before, until)| *stored <= before && cx.now < until);
            !self.commit.overrules() && (self.start.is_none() || (*stored > self.commit_point() && !is_stale))
        };
        match stored.filter(is_better) {
            Some(stored) => {
                if self.is_announced && self.start.is_some() {
                    self.announce_lost("another member read it meanwhile", env, cx);
                }
                self.restart(stored, false, env, cx);
            }
            None if self.search.is_some() => {}
            None if self.start.is_some() => self.doubt_position(),
            None if self.stretch.is_some() => self.follow_stretch(env, cx),
            None => self.search = Some(Search::new(self.start_ms(env, cx))),
        }
        self.commit.note_stored_offset(stored);
    }

    /// Has a reader drop what it was reading of the queue.
    pub fn read_anew(&mut self, stretch: Stretch, env: &mut Env<'_>, cx: &Context<'_>) {
        self.seek_time(Search::FIRST, env, cx);
        self.search = None;
        self.stretch = Some(stretch);
        self.follow_stretch(env, cx);
    }

    /// Finds where a reader stops, and then where it starts.
    fn follow_stretch(&mut self, env: &mut Env<'_>, cx: &Context<'_>) {
        let Some(Stretch { from, until }) = self.stretch else { return };
        match until.map_or(Err(i64::MAX), Position::time_ms) {
            Ok(time_ms) => self.search = Some(Search::new(time_ms)),
            Err(offset) => {
                self.stretch = None;
                self.stop_offset = offset;
                self.seek(from, env, cx);
            }
        }
    }

    fn began_ms(&self, env: &Env<'_>) -> i64 {
        env.topic.origin.mark_of(&self.queue.broker).map_or(Mark::BEGINNING, |mark| mark.began_ms)
    }

    /// The store time at which the queue starts if it has no offset.
    fn start_ms(&self, env: &Env<'_>, cx: &Context<'_>) -> i64 {
        match cx.options.from {
            _ if self.info.is_retry => Search::FIRST,
            config::Start::UnixMs(time_ms) => time_ms,
            config::Start::Last if self.began_ms(env) > Mark::BEGINNING => self.began_ms(env),
            config::Start::Last | config::Start::First => Search::FIRST,
        }
    }

    /// Returns whether the position is known.
    pub(super) fn find_position(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if !self.check_continuity(env, cx) {
            return false;
        }
        let Some(search) = self.search else { return true };
        let Some(offset) = search.answer() else {
            self.probe(search.question(), ProbePurpose::Search, env, cx);
            return false;
        };
        if let Some(stretch) = &mut self.stretch {
            stretch.until = Some(Position::Offset(offset));
            self.search = None;
            self.follow_stretch(env, cx);
            return self.find_position(env, cx);
        }
        let (is_sought, count) = (self.commit.overrules(), search.passed_over());
        if !is_sought && count > 0 {
            let queue = &self.info.queue;
            cx.events
                .log(&format!("{queue}: the group has no offset here, and passes over {count} messages"));
            cx.meters.totals.passed_over += count as u64;
        }
        self.restart(offset, is_sought, env, cx);
        self.contact.check = Some(Check::Previous { searched_ms: Some(search.time_ms()), stored: None });
        self.check_continuity(env, cx)
    }

    pub(super) fn narrow_search(&mut self, probe: &Probe, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let routed = cx.topics[self.topic].broker(&self.queue.broker);
        let may_be_slave =
            !self.is_on_master() || routed.is_some_and(|broker| broker.may_have_acting_master());
        let Some(search) = &mut self.search else { return };
        if !search.learn(probe) {
            self.contact.question_backoff.fail(cx.now);
        } else if may_be_slave && probe.min_offset > 0 && search.answer() == Some(probe.min_offset) {
            *search = search.again();
            self.ask_again(slave_begins_late(probe.min_offset), "finding the start of", env, cx);
        }
    }

    /// When the first unfinished message was stored.
    pub(super) fn first_stored_ms(&self) -> Option<i64> {
        Some(self.window.stored(self.window.base)?.record().head.store_ms)
    }

    /// All that was stored before this time is finished.
    pub(super) fn reached_ms(&self) -> Option<i64> {
        self.first_stored_ms().or(self.pipeline.last_stored_ms)
    }

    /// The queue no longer holds what the position was counted in. `what` is the sign of that.
    pub(super) fn go_back(&mut self, what: &str, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let (time_ms, place) = match self.reached_ms() {
            Some(time_ms) => (time_ms, "the time that it had reached"),
            None => (self.start_ms(env, cx), "where the group began"),
        };
        let what = format_args!(
            "{what}: the topic was made again, or its broker lost messages; going on from {place}"
        );
        cx.events.about(&self.info.queue, ErrorCode::OffsetOutOfRange, what);
        self.seek_time(time_ms, env, cx);
    }

    /// Forgets all that is held, voids its tokens, and goes on from `offset`. A position that `is_sought` overrules
    /// the stored one.
    fn restart(&mut self, offset: i64, is_sought: bool, env: &mut Env<'_>, cx: &Context<'_>) {
        self.void_deliveries(env, cx);
        self.start = Some(Start { offset, serial: env.shared.agenda.next_number(), is_given: false });
        self.search = None;
        self.window = Window::new(cx.options.ordering, env.memory.empty_charge(), self.window.end());
        self.window.last_finished = (offset == 0).then_some(Bookmark::NONE);
        self.pipeline.restart(offset);
        self.gaps = Gaps::default();
        self.skips.forget_outcomes();
        self.commit.restart(is_sought, cx.now);
        self.contact.question = None;
        self.contact.check = Some(Check::PREVIOUS);
        self.update_account(env.memory, cx);
    }

    pub fn seek(&mut self, position: Position, env: &mut Env<'_>, cx: &Context<'_>) {
        match position.time_ms() {
            Ok(time_ms) => self.seek_time(time_ms, env, cx),
            Err(offset) => self.seek_offset(offset, env, cx),
        }
    }

    pub fn seek_offset(&mut self, offset: i64, env: &mut Env<'_>, cx: &Context<'_>) {
        let before = self.sought_back.filter(|(_, until)| cx.now < *until).map_or(0, |(before, _)| before);
        self.sought_back = Some((before.max(self.commit_point()), cx.now + STALE_OFFSETS_LAST));
        self.restart(offset, true, env, cx);
        self.start = self.start.map(|start| Start { is_given: true, ..start });
        env.shared.agenda.touch(self.key.index);
    }

    pub fn seek_time(&mut self, time_ms: i64, env: &mut Env<'_>, cx: &Context<'_>) {
        self.seek_offset(0, env, cx);
        self.start = None;
        self.search = Some(Search::new(time_ms));
    }

    /// An administrator has moved the group.
    pub fn obey_reset(&mut self, offset: i64, env: &mut Env<'_>, cx: &mut Context<'_>) {
        cx.events.log(&format!("{}: an administrator reset the offset to {offset}", self.info.queue));
        self.seek_offset(offset, env, cx);
    }

    /// An administrator is resetting the topic, and the broker may have told another member in place of this one. So
    /// the stored offset is read again. Returns where the queue stands, if it is this member's.
    pub fn look_for_reset(&mut self, env: &mut Env<'_>, cx: &Context<'_>) -> Option<Place> {
        if matches!(self.phase, Phase::Locking | Phase::Unlocking) {
            return None;
        }
        if let Some((keeper, _)) = self.offset_keeper(env)
            && self.phase == Phase::Flowing
            && self.commit.begin_rereading()
        {
            let request = Request::Queue(self.key, QueueRequest::Reread);
            env.shared.brokers.query_offset(&keeper, &self.queue, request, cx);
        }
        Some(Place {
            queue: self.queue.clone(),
            started_at: self.start.map(|start| start.offset),
            serial: self.start.map_or(0, |start| start.serial),
            position: self.commit_point(),
        })
    }

    pub fn handle_reread_reply(
        &mut self,
        address: &str,
        result: Result<Frame>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        let stored = result.and_then(|reply| offsets::stored(reply, address)).ok().flatten();
        if let Some(offset) = self.commit.end_rereading(stored).filter(|_| self.can_seek()) {
            self.obey_reset(offset, env, cx);
        }
    }
}
