//! Asks the queue's node about single records, to check that the position still means what it did.

use super::ProcessQueue;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::marks::Bookmark;
use crate::consumer::probe::{Found, Probe, Target};
use crate::consumer::pull::brokers::{FETCH_TIMEOUT, load_of};
use crate::consumer::pull::landmark::{Landmark, Verdict, judge};
use crate::consumer::pull::request::{ProbePurpose, ProbeRequest, Request};
use crate::consumer::pull::rivals::Gaps;
use crate::consumer::pull::shared::Env;
use crate::consumer::search::Search;
use crate::error::{ErrorCode, Result};
use crate::time::Time;

/// A record to look for, before the queue is pulled again.
#[derive(Clone, Copy)]
pub(super) enum Check {
    /// That of the bookmark that was read with this offset.
    Stored { offset: Option<i64>, bookmark: Bookmark },
    /// The one before a new position, which becomes the landmark. If a search for a time gave the position, the
    /// record must be older.
    Previous { searched_ms: Option<i64>, stored: Option<Bookmark> },
    /// That of the stored bookmark once more, which shows that the new landmark is from the same queue.
    StoredAgain(Bookmark),
    /// The one at this offset, the last that the filter has passed over.
    Passed(i64),
    /// The one at this offset, which becomes the landmark of a queue that has none.
    FirstLandmark(i64),
    /// The newest one that was seen. If it is still there, what `Passed` has found is from the same queue.
    Landmark { passed: Option<(Bookmark, Option<Found>)> },
}

impl Check {
    pub const LANDMARK: Check = Check::Landmark { passed: None };
    pub const PREVIOUS: Check = Check::Previous { searched_ms: None, stored: None };
}

impl ProcessQueue {
    /// Sends a probe, unless a question is in flight or has to wait. Returns whether it did.
    pub(super) fn probe(
        &mut self,
        target: Target<'_>,
        purpose: ProbePurpose,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(address) = self.home.as_ref().map(|home| home.address.clone()) else { return false };
        if self.contact.question.is_some()
            || !cx.is_due(self.contact.question_backoff.until)
            || !self.may_fetch(&address, true, env)
        {
            return false;
        }
        let number = env.shared.agenda.next_number();
        self.contact.question = Some(number);
        let load = load_of(if matches!(target, Target::Ends) { Some(0) } else { env.topic.message_bytes });
        let request = ProbeRequest {
            key: self.key,
            info: self.info.clone(),
            number,
            offset: target.offset(),
            purpose,
            load,
        };
        let (brokers, frame) = (&mut env.shared.brokers, target.request(cx.member.group(), &self.queue));
        brokers.begin_fetch(&address, load);
        brokers.outbox.send_within(&address, frame, FETCH_TIMEOUT, Request::Probe(request));
        true
    }

    pub fn forget_question(&mut self, number: u64) {
        self.contact.question.take_if(|asked| *asked == number);
    }

    pub fn handle_probe_reply(
        &mut self,
        request: &ProbeRequest,
        result: Result<Probe>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        if self.contact.question.take_if(|number| *number == request.number).is_none() {
            return;
        }
        let probe = match result {
            Ok(probe) => probe,
            Err(error) => return self.ask_again(error, "finding the group's place in", env, cx),
        };
        env.topic.message_bytes = env.topic.message_bytes.or(probe.found.map(|found| found.size));
        match (request.purpose, self.contact.check) {
            (ProbePurpose::Check, Some(check)) => self.finish_check(check, &probe, env, cx),
            (ProbePurpose::Search, None) => self.narrow_search(&probe, env, cx),
            (ProbePurpose::Gap, None) if request.offset == self.pipeline.next => {
                self.learn_of_gap(&probe, env, cx)
            }
            _ => {}
        }
    }

    /// The queue's node may have lost its newest messages since the position was reached.
    pub(super) fn doubt_position(&mut self) {
        let Some(landmark) = self.pipeline.landmark else {
            if self.window.first_unfinished().is_none() {
                self.pipeline.next = self.vouched_offset();
                self.contact.check = Some(Check::PREVIOUS);
            }
            return;
        };
        self.contact.check = Some(Check::LANDMARK);
        // No record vouches for what a filter passed over after the landmark, and scanning that again repeats nothing.
        self.pipeline.next = self.pipeline.next.min(landmark.bookmark.offset + 1);
        self.gaps = Gaps::default();
    }

    /// Only its check shows that a new position is not from a queue that has since been made again. So one whose check
    /// is cut short is found anew.
    pub(super) fn drop_unchecked_position(&mut self) {
        match self.contact.check {
            Some(Check::Previous { searched_ms: Some(time_ms), .. }) => {
                self.search = Some(Search::new(time_ms))
            }
            Some(Check::Previous { stored: Some(_), .. } | Check::StoredAgain(_)) => {}
            _ => return,
        }
        self.start = None;
    }

    /// A slave that lacks the landmark may become master, and put another record in its place.
    pub(super) fn doubt_landmark(&mut self, now: Time) {
        self.pipeline.landmark =
            self.pipeline.landmark.map(|landmark| Landmark::unseen(landmark.bookmark, now));
    }

    /// Works on the queue's check. Returns whether it has none.
    pub(super) fn check_continuity(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let offset = self.contact.check.and_then(|check| match check {
            Check::Stored { bookmark, .. } | Check::StoredAgain(bookmark) => Some(bookmark.offset),
            Check::Previous { .. } => Some(self.pipeline.next - 1).filter(|offset| *offset >= 0),
            Check::Passed(offset) | Check::FirstLandmark(offset) => Some(offset),
            Check::Landmark { .. } => self.pipeline.landmark.map(|landmark| landmark.bookmark.offset),
        });
        let Some(offset) = offset else {
            if let Some(Check::Landmark { passed }) = self.contact.check.take() {
                self.bookmark_passed(passed, cx.now);
                self.take_due_replies_or_fail(env, cx);
            }
            return self.contact.check.is_none();
        };
        if self.probe(Target::Record(offset), ProbePurpose::Check, env, cx) {
            self.pipeline.cover_early_replies();
        }
        false
    }

    fn finish_check(&mut self, check: Check, probe: &Probe, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let bookmark = match check {
            Check::Stored { bookmark, .. } | Check::StoredAgain(bookmark) => bookmark,
            Check::Landmark { .. } => {
                self.pipeline.landmark.map_or(Bookmark::NONE, |landmark| landmark.bookmark)
            }
            Check::Passed(offset) => {
                let passed = probe.bookmark_at(offset, self.is_on_master());
                self.contact.check = Some(Check::Landmark { passed });
                return;
            }
            Check::FirstLandmark(offset) => {
                let landmark = match probe.found.filter(|found| found.bookmark.offset == offset) {
                    Some(found) => Landmark::new(found, probe.max_offset, cx.now),
                    None => Landmark::unseen(Bookmark { offset, fingerprint: 0 }, cx.now),
                };
                self.pipeline.landmark = Some(landmark);
                self.contact.check = None;
                self.contact.question_backoff = Backoff::default();
                return;
            }
            Check::Previous { searched_ms, stored } => {
                self.contact.check = stored.map(Check::StoredAgain);
                self.contact.question_backoff = Backoff::default();
                return self.take_previous((searched_ms, stored), probe, env, cx);
            }
        };
        let verdict = judge(bookmark, probe, self.is_on_master());
        // A slave that lacks the bookmarked record cannot vouch for an offset before it, which may be from a queue
        // that has since been made again. Little is held up: by the bookmark, all that the slave has is finished.
        let is_unvouched = verdict == Verdict::Holds
            && bookmark.offset >= probe.max_offset
            && matches!(check, Check::Stored { offset: Some(offset), .. } if (1..=probe.max_offset).contains(&offset));
        if verdict == Verdict::AskAgain || is_unvouched {
            return self.contact.question_backoff.fail(cx.now);
        }
        self.contact.check = None;
        self.contact.question_backoff = Backoff::default();
        match (check, verdict) {
            (Check::Stored { offset, .. }, Verdict::Holds) => {
                self.trust_stored(offset, bookmark, probe, env, cx)
            }
            (Check::Stored { .. }, _) => self.distrust_stored(env, cx),
            (_, Verdict::Holds) => {
                match (&mut self.pipeline.landmark, probe.found) {
                    (Some(landmark), Some(found)) if found.bookmark == bookmark => landmark.confirm(cx.now),
                    _ => self.doubt_landmark(cx.now),
                }
                if let Check::Landmark { passed } = check {
                    self.bookmark_passed(passed, cx.now);
                }
                self.take_due_replies_or_fail(env, cx);
            }
            _ => {
                // The record that was just seen is from the new queue, so its time means nothing.
                self.pipeline.last_stored_ms.take_if(|_| matches!(check, Check::StoredAgain(_)));
                self.go_back(&format!("the message that was at offset {} is gone", bookmark.offset), env, cx);
            }
        }
    }

    fn trust_stored(
        &mut self,
        offset: Option<i64>,
        bookmark: Bookmark,
        probe: &Probe,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        self.take_up(offset.or(Some(bookmark.offset + 1)), env, cx);
        self.commit.note_stored_offset(offset);
        match &mut self.contact.check {
            Some(Check::Previous { .. }) if self.pipeline.next == bookmark.offset + 1 => {
                self.contact.check = None;
                let found = probe.found.filter(|found| found.bookmark == bookmark);
                self.start_after(bookmark, found, probe.max_offset, cx.now);
            }
            Some(Check::Previous { stored, .. }) => *stored = Some(bookmark),
            _ => {}
        }
    }

    fn distrust_stored(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.commit.note_void();
        if self.start.is_none() && self.search.is_none() {
            let what = "the stored offset is void: the topic was made again, its broker lost messages, or the group \
                        began earlier than was known; going on from where the group began";
            cx.events.about(&self.info.queue, ErrorCode::OffsetOutOfRange, what);
        }
        self.take_up(None, env, cx);
    }

    fn take_previous(
        &mut self,
        (searched_ms, stored): (Option<i64>, Option<Bookmark>),
        probe: &Probe,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        match (probe.bookmark_at(self.pipeline.next - 1, self.is_on_master()), searched_ms) {
            // The topic was made again during the search.
            (Some((_, Some(found))), Some(time_ms)) if found.store_ms >= time_ms => {
                self.seek_time(time_ms, env, cx)
            }
            (Some((bookmark, found)), _) => self.start_after(bookmark, found, probe.max_offset, cx.now),
            // By the first pull, new messages could have filled the queue up to the position.
            (None, _) if self.is_on_master() && self.pipeline.next > probe.max_offset => match searched_ms {
                Some(time_ms) => self.seek_time(time_ms, env, cx),
                None => self.return_from_past_end(probe.max_offset, env, cx),
            },
            // A slave that lags has nothing to show, so the stored bookmark is looked for later.
            (None, _) => {
                let unseen = stored.map(|bookmark| Landmark::unseen(bookmark, cx.now));
                self.pipeline.landmark = self.pipeline.landmark.or(unseen);
            }
        }
    }

    /// Whether all is finished, and yet the offset cannot be committed past what the filter has left out.
    pub(super) fn lacks_bookmark(&self) -> bool {
        self.window.first_unfinished().is_none() && self.vouched_offset() < self.pipeline.next
    }

    /// Asks for a record that lets the commit catch up with the position. That costs two probes, so unless it
    /// `is_urgent`, it waits a commit interval for a message that the filter lets through.
    pub(super) fn seek_bookmark(&mut self, is_urgent: bool, cx: &mut Context<'_>) {
        if !self.lacks_bookmark() || self.contact.check.is_some() || self.contact.question.is_some() {
            return;
        }
        let vouched = self.vouched_offset();
        self.contact.unvouched_since.take_if(|(offset, _)| *offset != vouched);
        let (_, since) = *self.contact.unvouched_since.get_or_insert((vouched, cx.now));
        if is_urgent || cx.is_due(since + cx.options.commit_interval_ms) {
            self.contact.unvouched_since = None;
            self.contact.check = Some(Check::Passed(self.pipeline.next - 1));
        }
    }

    fn bookmark_passed(&mut self, passed: Option<(Bookmark, Option<Found>)>, now: Time) {
        let Some((bookmark, found)) = passed else { return };
        if (self.vouched_offset()..self.commit_point()).contains(&bookmark.offset) {
            self.start_after(bookmark, found, bookmark.offset + 1, now);
            self.commit.make_due(now);
        }
    }

    /// Takes the record before the position as the landmark. It is not `found` if the node does not have it.
    fn start_after(&mut self, bookmark: Bookmark, found: Option<Found>, end: i64, now: Time) {
        self.window.last_finished = Some(bookmark);
        self.pipeline.last_stored_ms = found.map(|found| found.store_ms);
        self.pipeline.landmark =
            Some(found.map_or(Landmark::unseen(bookmark, now), |found| Landmark::new(found, end, now)));
    }
}
