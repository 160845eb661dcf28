//! What comes before the first POP: finding the master, refusing what cannot work, and placing the group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Kind, Landmarks, PopQueue};
use crate::address::is_proxied;
use crate::config::Model;
use crate::consumer::assignment::{Home, pop_refusal};
use crate::consumer::context::{Backoff, Context};
use crate::consumer::marks::{Bookmark, Mark, Steward};
use crate::consumer::pop::placement::{self, Placement, Question, Setting};
use crate::consumer::pop::request::{Purpose, Request};
use crate::consumer::pop::{Shared, Surroundings, turn};
use crate::error::{Error, ErrorCode, Result};
use crate::names::RETRY_PREFIX;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::{Frame, offsets};

/// Within this time after members that pull were last seen, a placement allows for their held pulls.
const PULLS_LINGER: Duration = ms(30_000);
/// A topic may be made again with another type.
const REFUSAL_LASTS: Duration = ms(30_000);
const SCOUTING_PAUSE_LEAST: Duration = ms(5000);
const SCOUTING_PAUSE_MOST: Duration = ms(600_000);

pub(super) enum Phase {
    /// It waits for its master, or for the topic's mark there.
    Connecting {
        has_new_origin: bool,
    },
    Placing(Box<Placement>, Backoff),
    /// A member that pulls asks whether its group has ever popped the topic.
    Scouting {
        number: u64,
        in_flight: u8,
        has_failed: bool,
        has_trace: bool,
    },
    /// It has not. It asks again at this time, since what Java's POP members left hidden shows only once it is back.
    Dormant(Time),
    /// It starts again at this time.
    Refused(Time),
    Flowing {
        /// The POP members when this one last left its name in the steward's mark.
        claimed_among: Arc<[Steward]>,
        /// The queues whose landmarks are not stored yet, and when they will be.
        unstored: BTreeSet<i32>,
        store_at: Time,
    },
}

impl Phase {
    pub fn is_flowing(&self) -> bool {
        matches!(self, Phase::Flowing { .. })
    }

    fn flowing(claimed_among: Arc<[Steward]>) -> Phase {
        Phase::Flowing { claimed_among, unstored: BTreeSet::new(), store_at: Time::ZERO }
    }

    /// Whether the group has turned out to begin earlier, and is not placed there yet.
    fn has_new_origin(&self) -> bool {
        match self {
            Phase::Connecting { has_new_origin } => *has_new_origin,
            Phase::Placing(placement, _) => placement.has_new_origin,
            _ => false,
        }
    }
}

/// The requests in flight by which a placement moves the group. They may outlast it, and must not overtake the next.
#[derive(Default)]
pub(super) struct PlacingWrites {
    placement: u64,
    pub count: usize,
}

/// What a queue leaves to the next one on its broker, which may come back without its last messages.
pub(in crate::consumer::pop) struct Legacy {
    beginning: Option<Mark>,
    landmarks: Landmarks,
    has_new_origin: bool,
}

impl PopQueue {
    pub fn bequeath(&mut self) -> Legacy {
        Legacy {
            beginning: self.beginning,
            landmarks: std::mem::take(&mut self.landmarks),
            has_new_origin: self.phase.has_new_origin(),
        }
    }

    pub fn inherit(&mut self, legacy: Legacy) {
        self.beginning = legacy.beginning;
        self.landmarks = legacy.landmarks;
        self.phase = Phase::Connecting { has_new_origin: legacy.has_new_origin };
    }

    pub(super) fn open(
        &mut self,
        surroundings: &Surroundings<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let broker = cx.topics[self.topic].broker(&self.whole.broker);
        // A slave cannot note what it has handed out.
        let home = broker.and_then(|broker| shared.nodes.home(broker)).filter(|home| home.is_master);
        if home != self.home {
            self.phase = Phase::Connecting { has_new_origin: self.phase.has_new_origin() };
            self.address = home.as_ref().map(|home| home.address.clone()).or(self.address.take());
            self.home = home;
        }
        let Some(home) = self.home.clone().filter(|_| self.leaves_at.is_none()) else { return };
        if let Phase::Refused(until) | Phase::Dormant(until) = self.phase
            && cx.is_due(until)
        {
            self.phase = Phase::Connecting { has_new_origin: false };
        }
        if self.kind == Kind::Topic && !self.follow_beginning(&home, surroundings, shared, cx) {
            return;
        }
        if let Phase::Connecting { .. } = self.phase {
            self.begin_opening(shared, cx);
        }
        self.pursue_placement(shared, cx);
        self.stay_steward(&home, shared, cx);
    }

    pub(super) fn refuse(&mut self, error: Error, shared: &mut Shared, cx: &mut Context<'_>) {
        self.report_failure(error, "reading", shared, cx);
        self.phase = Phase::Refused(cx.now + REFUSAL_LASTS);
        cx.wake_at(cx.now + REFUSAL_LASTS);
    }

    /// Returns whether the topic can be popped, and it is known where the group began.
    fn follow_beginning(
        &mut self,
        home: &Home,
        surroundings: &Surroundings<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> bool {
        let topic = &cx.topics[self.topic];
        let refusal = pop_refusal(home.is_5, is_proxied(&home.address)).or_else(|| {
            let kind = match topic.name.starts_with(RETRY_PREFIX) {
                true => "retry",
                false => topic.is_static().then_some("static")?,
            };
            Some(Error::new(ErrorCode::Unsupported, format!("model=pop cannot read a {kind} topic")))
        });
        if let Some(error) = refusal {
            if !matches!(self.phase, Phase::Refused(_)) {
                self.refuse(error, shared, cx);
            }
            return false;
        }
        let new = match (surroundings.beginning)(self.topic, &self.whole.broker, home) {
            Ok(Some(mark)) => mark,
            Err(error) if !self.phase.is_flowing() => {
                self.gauges.trouble = Some(error);
                return false;
            }
            _ => return false,
        };
        if let Some(old) = self.beginning.replace(new).filter(|old| *old != new) {
            let has_new_origin = self.phase.has_new_origin() || old.stamp() != new.stamp();
            self.phase = Phase::Connecting { has_new_origin };
        }
        true
    }

    fn begin_opening(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        let (number, group) = (shared.random.u64(..), cx.member.group());
        self.fetching.try_again();
        self.phase = match self.kind {
            Kind::Leftovers if cx.options.model == Model::Pop => Phase::flowing(Arc::default()),
            Kind::Leftovers => {
                // A broker gives the group an offset on a POP retry topic as it makes one.
                let steward = Steward::queue(group, &cx.topics[self.topic].name, &self.whole.broker);
                for (question, place) in [
                    (Question::Steward, steward),
                    (Question::Queue(0), Queue { id: 0, ..self.whole.clone() }),
                ] {
                    self.send(offsets::query(group, &place), Purpose::Placing(number, question), shared);
                }
                Phase::Scouting { number, in_flight: 2, has_failed: false, has_trace: false }
            }
            Kind::Topic => {
                let pulled_until = shared.peers.pop.pulled_until;
                let follows_pulls = pulled_until.is_some_and(|until| cx.now < until + PULLS_LINGER);
                Phase::Placing(
                    Box::new(Placement::new(number, self.phase.has_new_origin(), follows_pulls, cx.now)),
                    Backoff::default(),
                )
            }
        };
    }

    /// Runs `work` on the placement, if there is one.
    fn with_placement<T>(
        &mut self,
        shared: &Shared,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Placement, &mut Backoff, &Setting<'_>, &mut Context<'_>) -> T,
    ) -> Option<T> {
        if !matches!(self.phase, Phase::Placing(..)) {
            return None;
        }
        let setting = Setting {
            whole: &self.whole,
            ids: self.ids(cx),
            node: shared.nodes.0.get(&self.home.as_ref()?.address)?,
            beginning: self.beginning,
            landmarks: &self.landmarks,
            has_foreign_poppers: shared.peers.pop.has_foreign_poppers,
        };
        let Phase::Placing(placement, backoff) = &mut self.phase else { return None };
        Some(work(placement, backoff, &setting, cx))
    }

    fn pursue_placement(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        let writer = (self.placing_writes.count > 0).then_some(self.placing_writes.placement);
        let pursued = self.with_placement(shared, cx, |placement, backoff, setting, cx| {
            let may_ask = writer.is_none_or(|number| number == placement.number) && cx.is_due(backoff.until);
            let requests = if may_ask { placement.pursue(setting, cx) } else { Vec::new() };
            let done_among = placement.is_done().then(|| setting.node.pop_members.clone());
            (placement.number, requests, placement.is_writing(), done_among)
        });
        let Some((number, requests, is_writing, done_among)) = pursued else { return };
        if is_writing {
            self.placing_writes.placement = number;
            self.placing_writes.count += requests.len();
        }
        for (question, frame, timeout) in requests {
            self.send_within(frame, timeout, Purpose::Placing(number, question), shared);
        }
        if let Some(members) = done_among {
            self.phase = Phase::flowing(members);
            self.landmarks.clear();
            self.gauges.trouble = None;
        }
    }

    /// Ends the turn, however the placement has ended.
    pub(super) fn follow_turn(&mut self, shared: &mut Shared, cx: &Context<'_>) {
        let is_placing = matches!(&self.phase, Phase::Placing(placement, _) if placement.may_have_turn());
        if is_placing && self.leaves_at.is_none() {
            self.turn_at.clone_from(&self.address);
        } else if let Some(address) = self.turn_at.take_if(|_| self.placing_writes.count == 0) {
            let request = Request { key: self.key, purpose: Purpose::Mark };
            shared.outbox.send(&address, turn::end(&self.whole, cx), request);
        }
    }

    pub(super) fn handle_placing_reply(
        &mut self,
        (number, question): (u64, Question),
        (address, result): (&str, Result<Frame>),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        if self.placing_writes.placement == number {
            self.placing_writes.count = self.placing_writes.count.saturating_sub(1);
        }
        if matches!(self.phase, Phase::Scouting { number: own, .. } if own == number) {
            return self.handle_scouting_reply(question, (address, result), shared, cx);
        }
        if let Phase::Placing(placement, _) = &self.phase
            && placement.number == number
            && result.is_ok()
            && placement.has_overslept(question, cx)
        {
            return self.begin_opening(shared, cx);
        }
        let failure = self.with_placement(shared, cx, |placement, backoff, setting, cx| {
            let reply = (placement.number == number).then_some((address, result))?;
            let error = placement.handle_reply(question, reply, setting, cx).err()?;
            backoff.fail(cx.now);
            Some((error, placement.is_refused))
        });
        match failure.flatten() {
            Some((error, true)) => self.refuse(error, shared, cx),
            // The offsets that were read may be out of date by the time that the broker answers again.
            Some((error, false)) if matches!(question, Question::Queue(_)) => {
                self.report_failure(error, "finding the start of", shared, cx);
                self.begin_opening(shared, cx);
                if let Phase::Placing(_, backoff) = &mut self.phase {
                    backoff.until = cx.now + ms(500);
                }
            }
            Some((error, false)) => self.report_failure(error, "finding the start of", shared, cx),
            None => {}
        }
    }

    fn handle_scouting_reply(
        &mut self,
        question: Question,
        (address, result): (&str, Result<Frame>),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let Phase::Scouting { in_flight, has_failed, has_trace, .. } = &mut self.phase else { return };
        *in_flight -= 1;
        let stored = result.and_then(|reply| offsets::stored(reply, address));
        *has_failed |= stored.as_ref().is_err_and(Error::is_retriable);
        let stored = stored.ok().flatten();
        *has_trace |= stored.is_some();
        match (*in_flight, *has_trace, *has_failed) {
            (0, true, _) => self.phase = Phase::flowing(Arc::default()),
            (0, false, true) => self.phase = Phase::Refused(cx.now + ms(1000)),
            (0, false, false) => {
                self.vain_scoutings += 1;
                let pause = back_off(self.vain_scoutings, SCOUTING_PAUSE_LEAST, SCOUTING_PAUSE_MOST);
                self.phase = Phase::Dormant(cx.now + pause);
            }
            _ => {}
        }
        if question == Question::Steward && matches!(Steward::decode(stored), Steward::Member(_)) {
            let place = Queue::new(&*cx.topics[self.topic].name, &self.whole.broker, 0);
            self.claim(&place, shared, cx);
        }
    }

    /// The member that the steward's mark names may be the one that has left.
    fn stay_steward(&mut self, home: &Home, shared: &mut Shared, cx: &Context<'_>) {
        let (Phase::Flowing { claimed_among, .. }, Some(node)) =
            (&mut self.phase, shared.nodes.0.get(&home.address))
        else {
            return;
        };
        let has_lost_member = claimed_among.iter().any(|member| !node.pop_members.contains(member));
        *claimed_among = node.pop_members.clone();
        if has_lost_member && self.kind != Kind::Leftovers {
            self.claim(&self.whole.clone(), shared, cx);
        }
    }

    fn claim(&mut self, place: &Queue, shared: &mut Shared, cx: &Context<'_>) {
        self.claiming += 1;
        self.send(placement::claim(place, cx), Purpose::Claim, shared);
    }

    /// A broker moves the offset of a new queue past what a filter rejects, with no record to leave a bookmark at.
    /// Members that pull would believe an offset without one.
    pub(super) fn mark_added_queues(&self, shared: &mut Shared, cx: &Context<'_>) {
        let Some(last) = self.announced.last() else { return };
        for id in self.ids(cx).into_iter().filter(|id| *id > last.id && !self.landmarks.contains_key(id)) {
            let frame = placement::store_bookmark(
                &Queue { id, ..self.whole.clone() },
                Bookmark::NONE,
                self.beginning,
                cx,
            );
            self.send(frame, Purpose::Mark, shared);
        }
    }

    /// Keeps a sign on the broker by which the next placement can tell that the offsets still mean what they did.
    pub(super) fn store_bookmarks(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        let Phase::Flowing { unstored, store_at, .. } = &mut self.phase else { return };
        if unstored.is_empty() || !(self.leaves_at.is_some() || cx.is_due(*store_at)) {
            return;
        }
        *store_at = cx.now + cx.options.commit_interval_ms;
        for id in std::mem::take(unstored) {
            let (queue, bookmark) = (Queue { id, ..self.whole.clone() }, self.landmarks[&id].bookmark);
            self.send(placement::store_bookmark(&queue, bookmark, self.beginning, cx), Purpose::Mark, shared);
        }
    }
}
