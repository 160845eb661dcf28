//! One queue, from the moment that the member wants it until it has let it go.
//!
//! Every change of its [`Phase`] is made in this file. The files below it do the work within a phase.

mod commits;
mod continuity;
mod fence;
mod fetch;
mod intake;
mod messages;
mod position;
mod rivalry;
mod send_back;
mod skip;
mod status;

use std::sync::Arc;
use std::time::Duration;

use continuity::Check;
pub(super) use fence::LockAnswer;
use fetch::Pacing;
use position::{Reading, Start};
use skip::Skips;
use status::Gauges;

use super::commit::Commit;
use super::lock::{LOCK_LASTS, Lock, LockKind};
use super::pipeline::Pipeline;
use super::reading::Stretch;
use super::replicas::Replicas;
use super::rivals::Gaps;
use super::shared::Env;
use super::window::Window;
use crate::consumer::assignment::Home;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::delivery::{QueueInfo, QueueKey, Token};
use crate::consumer::effect::Effect;
use crate::consumer::marks::Stamp;
use crate::consumer::memory::{Account, Memory, Usage};
use crate::consumer::search::Search;
use crate::consumer::topics::{Topic, TopicId};
use crate::error::{Error, ErrorCode};
use crate::events::REPEAT_AFTER;
use crate::queue::Queue;
use crate::time::{Time, ms};

/// How long after it settled a message the application is still expected to ask for the next.
const IDLE_AFTER: Duration = ms(500);
/// Until when in a drain a bookmark is waited for. Without it, the next owner only scans a little more.
const BOOKMARK_PATIENCE: Duration = ms(1000);

/// The steps of taking a queue and of giving it up, in their order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Waiting for the broker and the lock. A queue that lost either comes back here.
    Locking,
    /// Waiting to hear where the group began on the topic.
    AwaitingOrigin,
    ReadingOffset(Reading),
    /// Checking the offset, or searching for a time.
    Searching,
    /// It is draining too, if it is leaving.
    Flowing,
    /// Waiting for the answer to the revoked event with this token.
    Revoking(u64),
    Committing,
    Unlocking,
    Gone,
}

pub(super) struct ProcessQueue {
    key: QueueKey,
    topic: TopicId,
    /// As brokers know it.
    queue: Queue,
    info: Arc<QueueInfo>,
    phase: Phase,
    /// Whether the application has been told that the queue is assigned.
    is_announced: bool,
    /// The token of that event while the queue waits for its answer, and when to tell it again.
    unconfirmed: Option<(u64, Time)>,
    is_paused: bool,
    leaving: Option<Leaving>,
    home: Option<Home>,
    contact: Contact,
    lock: Lock,

    /// The first subscription that the position goes back to.
    stamp: Stamp,
    /// What a reader has been told to read, until both of its ends have been found.
    stretch: Option<Stretch>,
    /// The first offset that a reader leaves unread.
    stop_offset: i64,
    /// None until the position is known.
    start: Option<Start>,
    search: Option<Search>,
    /// The position before a seek back, and until when a broker may still give that as the stored offset.
    sought_back: Option<(i64, Time)>,
    commit: Commit,
    replicas: Replicas,

    pipeline: Pipeline,
    pacing: Pacing,
    gaps: Gaps,
    window: Window,
    account: Account,
    /// Nothing is delivered from this time on.
    deliver_until: Time,
    stragglers: Stragglers,
    skips: Skips,
    gauges: Gauges,
}

#[derive(Clone, Copy)]
struct Leaving {
    asked_at: Time,
    /// The end of the drain.
    deadline: Time,
    /// The queue is still assigned, but its next message is for a rival.
    passes_turn: bool,
    has_sought_bookmark: bool,
    /// The drain was ended by a pause, and not by its deadline.
    was_paused: bool,
    /// The process has stood still since, so the last copy is left to the next owner, who may have begun.
    was_frozen: bool,
}

/// All that rests on the present connection to the queue's node. Losing that replaces it whole.
#[derive(Default)]
struct Contact {
    /// The offset read or probe that is in flight, by its number.
    question: Option<u64>,
    question_backoff: Backoff,
    check: Option<Check>,
    /// The offset at which the commit waits for a bookmark, and since when.
    unvouched_since: Option<(i64, Time)>,
    pull_backoff: Backoff,
    /// The id of the node that the broker wants the next pull sent to.
    suggested_node: i64,
    waits_for_busy_node: bool,
}

/// The voided tokens of an ordered queue whose handlers may still be running.
#[derive(Default)]
struct Stragglers {
    tokens: Vec<Token>,
    awaited_until: Time,
}

impl Stragglers {
    fn hold_delivery_until(&self) -> Time {
        if self.tokens.is_empty() { Time::ZERO } else { self.awaited_until }
    }
}

impl ProcessQueue {
    pub fn new(
        key: QueueKey,
        topic: &Topic,
        queue: Queue,
        lock: LockKind,
        memory: &Memory,
        cx: &Context<'_>,
    ) -> ProcessQueue {
        let shown = Queue::new(&topic.shown, &queue.broker, queue.id);
        ProcessQueue {
            key,
            topic: topic.id,
            queue,
            info: QueueInfo::new(shown, topic.is_retry, cx.member.namespace()),
            phase: Phase::Locking,
            is_announced: false,
            unconfirmed: None,
            is_paused: false,
            leaving: None,
            home: None,
            contact: Contact::default(),
            lock: Lock::new(lock),
            stamp: Stamp::default(),
            stretch: None,
            stop_offset: i64::MAX,
            start: None,
            search: None,
            sought_back: None,
            commit: Commit::default(),
            replicas: Replicas::default(),
            pipeline: Pipeline::default(),
            pacing: Pacing::default(),
            gaps: Gaps::default(),
            window: Window::new(cx.options.ordering, memory.empty_charge(), 0),
            account: Account::new(topic.id, key.index),
            deliver_until: Time::ZERO,
            stragglers: Stragglers::default(),
            skips: Skips::default(),
            gauges: Gauges::new(cx),
        }
    }

    pub fn key(&self) -> QueueKey {
        self.key
    }

    pub fn topic(&self) -> TopicId {
        self.topic
    }

    /// As brokers know it.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn info(&self) -> &QueueInfo {
        &self.info
    }

    pub fn is_announced(&self) -> bool {
        self.is_announced
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    /// Whether a new position would still be committed.
    pub fn can_seek(&self) -> bool {
        !matches!(self.phase, Phase::Unlocking | Phase::Gone)
    }

    fn is_flowing(&self) -> bool {
        self.phase == Phase::Flowing && self.search.is_none()
    }

    pub fn set_stretch(&mut self, stretch: Stretch) {
        self.stretch = Some(stretch);
    }

    /// Whether a reader has delivered all that it was told to.
    pub fn is_at_end(&self) -> bool {
        self.start.is_some() && self.commit_point() >= self.stop_offset && !self.is_leaving()
    }

    pub fn is_gone(&self) -> bool {
        self.phase == Phase::Gone
    }

    pub fn has_home_at(&self, address: &str) -> bool {
        self.home.as_ref().is_some_and(|home| *home.address == *address)
    }

    fn is_on_master(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.is_master)
    }

    #[inline]
    pub fn is_paused(&self, cx: &Context<'_>) -> bool {
        self.is_paused || cx.topics.is_paused() || cx.topics[self.topic].is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Takes up a pause of any scope.
    pub fn follow_pause(&mut self, env: &mut Env<'_>, cx: &Context<'_>) {
        if self.is_paused(cx) {
            // What it has fetched ahead would hold on to the budget for as long as the pause lasts.
            self.stop_offering(env);
            env.memory.stop_inflating(self.topic);
        }
    }

    /// Takes up the live options.
    pub fn configure(&mut self, cx: &Context<'_>) {
        self.pacing.hasten(cx.now + cx.options.pull_interval_ms);
        self.commit.hasten(cx.now + cx.options.commit_interval_ms);
    }

    /// Begins the drain, or brings its end forward.
    pub fn start_leaving(&mut self, deadline: Time, env: &mut Env<'_>, cx: &Context<'_>) {
        let leaving = self.leaving.get_or_insert(Leaving {
            asked_at: cx.now,
            deadline,
            passes_turn: false,
            has_sought_bookmark: false,
            was_paused: false,
            was_frozen: false,
        });
        leaving.deadline = leaving.deadline.min(deadline);
        self.stop_offering(env);
        env.shared.agenda.touch(self.key.index);
    }

    /// Gives a drain that is under way until `deadline`, even if that is later.
    pub fn extend_drain(&mut self, deadline: Time) {
        if let Some(leaving) = self.leaving.as_mut().filter(|_| self.phase == Phase::Flowing) {
            leaving.deadline = deadline;
        }
    }

    /// Calls off a drain, if nobody has been told of it yet. Returns whether it did.
    pub fn stay(&mut self) -> bool {
        self.leaving.take_if(|leaving| self.phase == Phase::Flowing && !leaving.passes_turn).is_some()
    }

    /// Does all that is due.
    pub fn serve(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.follow_home(env, cx);
        if matches!(self.phase, Phase::ReadingOffset(_) | Phase::Searching | Phase::Flowing)
            && self.follow_origin(env, cx)
        {
            self.enter(Phase::AwaitingOrigin, env, cx);
        }
        loop {
            let phase = self.phase;
            if let Some(next) = self.step(env, cx) {
                self.enter(next, env, cx);
            }
            if self.phase == phase {
                break;
            }
        }
        if self.is_gone() {
            return;
        }
        let may_deliver = cx.is_due(self.stragglers.hold_delivery_until()) && self.phase == Phase::Flowing;
        self.deliver_until = if may_deliver { self.lock.allows_until() } else { Time::ZERO };
        self.update_account(env.memory, cx);
        if self.is_ready() {
            env.shared.agenda.emit(Effect::Ready { topic: self.topic, queue: self.key.index });
        }
    }

    fn enter(&mut self, phase: Phase, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if let Phase::Revoking(token) = self.phase {
            env.shared.announcer.stop_waiting(token, self.key.index, cx.events);
        }
        self.phase = phase;
        if phase != Phase::Flowing {
            self.deliver_until = Time::ZERO;
        }
        if phase == Phase::Unlocking {
            self.lock.forget_failures();
        }
        if phase == Phase::Gone {
            self.stop_awaiting_confirmation(env);
            self.void_deliveries(env, cx);
            env.memory.close(&mut self.account);
            env.shared.agenda.emit(Effect::Gone { topic: self.topic, queue: self.key.index });
        }
    }

    /// Works on the present phase, and returns the next if it is over.
    fn step(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Option<Phase> {
        let drain_end = self.leaving.map_or(Time::NEVER, |leaving| leaving.deadline);
        let commit_end = drain_end + cx.options.request_timeout_ms;
        let is_taking = matches!(
            self.phase,
            Phase::Locking | Phase::AwaitingOrigin | Phase::ReadingOffset(_) | Phase::Searching
        );
        if is_taking && self.is_leaving() {
            // A suspended queue can still be handed over in good order, if it is ours when the broker answers.
            let is_hopeless = self.home.is_none() || self.lock.refused().is_some();
            if !self.is_announced || is_hopeless || cx.is_due(drain_end) {
                return Some(self.abandon(env, cx));
            }
        }
        if !matches!(self.phase, Phase::Locking | Phase::Unlocking | Phase::Gone) {
            self.keep_locking(env, cx);
        }
        match self.phase {
            Phase::Locking => self.pass_fence(env, cx).then_some(Phase::AwaitingOrigin),
            Phase::AwaitingOrigin => {
                self.follow_origin(env, cx);
                self.knows_origin(env).then_some(Phase::ReadingOffset(Reading::default()))
            }
            Phase::ReadingOffset(reading) => self.read_offset(reading, env, cx).then_some(Phase::Searching),
            Phase::Searching => self.find_position(env, cx).then(|| self.begin_flowing(env, cx)),
            Phase::Flowing if self.search.is_some() => Some(Phase::Searching),
            Phase::Flowing => self.flow(env, cx),
            Phase::Revoking(token) => {
                (env.shared.announcer.is_answered(token) || cx.is_due(drain_end)).then_some(Phase::Committing)
            }
            Phase::Committing => self.commit_last(commit_end, env, cx).then_some(Phase::Unlocking),
            // The next owner must not overlap a running handler, so the lock stays until that returns.
            Phase::Unlocking if self.lock.may_be_held() && !self.stragglers.tokens.is_empty() => {
                self.await_stragglers(commit_end, env, cx).then_some(Phase::Gone)
            }
            Phase::Unlocking => {
                let is_copied = self.copy_commit(true, env, cx);
                let is_done = self.unlock(env, cx) && is_copied;
                (is_done || cx.is_due(commit_end + cx.options.request_timeout_ms)).then_some(Phase::Gone)
            }
            Phase::Gone => None,
        }
    }

    /// A member that lost its connection may have been replaced, so it starts over from the lock.
    fn follow_home(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let nodes = env.shared.brokers.nodes();
        let home = match cx.topics[self.topic].broker(&self.queue.broker) {
            Some(broker) => nodes.home(broker),
            // The topic has left a broker that may well be up, and take the last commit.
            None => self.home.as_ref().and_then(|old| nodes.home_at(&old.address)).cloned(),
        };
        let needs_lock = !matches!(self.phase, Phase::Locking | Phase::Unlocking);
        if home != self.home {
            // A copy that is under way there would overwrite newer commits.
            home.iter().for_each(|home| self.replicas.forget(&home.address));
            self.replicas.hold_back(cx.now);
            self.home = home;
            self.suspend("the connection to its broker was lost", env, cx);
        } else if needs_lock && cx.is_due(self.lock.allows_until()) {
            self.suspend("its lock could not be renewed", env, cx);
        }
    }

    /// The process has stood still. Where no lock kept peers out meanwhile, a commit would set their offset back.
    pub fn handle_thaw(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.replicas.hold_back(cx.now);
        let has_lapsed = self.lock.granted_at().is_some_and(|granted| granted + LOCK_LASTS <= cx.now);
        let was_unfenced = self.lock.is_unfenced();
        if has_lapsed || was_unfenced {
            self.suspend("the process stood still while no lock kept others out", env, cx);
        }
        // It has waited for the lock once, and only reads the offset again.
        if was_unfenced && self.phase == Phase::Locking {
            self.lock.go_unfenced();
            self.enter(Phase::AwaitingOrigin, env, cx);
        }
        self.leaving.iter_mut().for_each(|leaving| leaving.was_frozen = true);
    }

    /// Stops delivering and committing until the lock is held again. Results still count meanwhile.
    fn suspend(&mut self, why: &str, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if self.phase == Phase::Flowing {
            cx.events.log(&format!("{} is suspended: {why}", self.info.queue));
        }
        self.stop_offering(env);
        self.lock.reset();
        self.drop_unchecked_position();
        self.contact = Contact::default();
        self.pipeline.max_offset = None;
        self.search = self.search.map(Search::again);
        match self.phase {
            Phase::Revoking(_) | Phase::Committing if env.shared.brokers.store.needs_broker() => {
                self.report_leftovers(why, cx);
                self.enter(Phase::Unlocking, env, cx);
            }
            Phase::Revoking(_) | Phase::Committing | Phase::Unlocking | Phase::Gone => {}
            _ => self.enter(Phase::Locking, env, cx),
        }
    }

    fn begin_flowing(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Phase {
        self.gauges.delivered_at = cx.now;
        self.gauges.trouble = None;
        if !std::mem::replace(&mut self.is_announced, true) {
            cx.meters.totals.queues_assigned += 1;
            if !self.info.is_retry {
                let token = cx.options.confirm_assign.then(|| {
                    env.shared.announcer.await_confirmation(self.key.index, &self.info.queue, cx.events)
                });
                self.unconfirmed = token.map(|token| (token, cx.now + REPEAT_AFTER));
                env.shared.announcer.assigned(&self.info.queue, token, cx.events);
                env.shared.agenda.emit(Effect::Moved);
            }
        }
        Phase::Flowing
    }

    fn flow(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Option<Phase> {
        self.carry_out_skips(env, cx);
        self.retry_due_messages(env, cx);
        if let Some(leaving) = self.leaving {
            if self.has_drained(leaving, env, cx) && self.has_last_bookmark(leaving, env, cx) {
                let was_paused = self.is_drain_paused(cx) && self.window.unsettled() == 0;
                self.leaving = self.leaving.map(|leaving| Leaving { was_paused, ..leaving });
                return Some(self.revoke(env, cx));
            }
            if !cx.member.is_open() {
                self.keep_drain_sign(leaving.asked_at, env, cx);
            }
        }
        if !self.is_leaving() && self.is_confirmed(env, cx) {
            self.seek_bookmark(false, cx);
            if self.check_continuity(env, cx) && self.may_pass_gaps(env, cx) {
                self.pull(env, cx);
            }
        }
        self.commit(false, env, cx);
        self.copy_commit(false, env, cx);
        None
    }

    /// Whether the application has had its say on where the queue starts. Until then nothing is pulled.
    fn is_confirmed(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if self.unconfirmed.is_some_and(|(token, _)| env.shared.announcer.is_answered(token)) {
            self.stop_awaiting_confirmation(env);
        }
        let Some((token, due)) = self.unconfirmed else { return true };
        if cx.is_due(due) {
            self.unconfirmed = Some((token, cx.now + REPEAT_AFTER));
            cx.wake_at(cx.now + REPEAT_AFTER);
            let why =
                "confirm_assign: an assigned event has not been answered, so its queues wait; it comes again";
            cx.events.recurring("confirm_assign", Error::new(ErrorCode::TimedOut, why), cx.now);
            env.shared.announcer.tell_again(token);
        }
        false
    }

    fn stop_awaiting_confirmation(&mut self, env: &mut Env<'_>) {
        if let Some((token, _)) = self.unconfirmed.take() {
            env.shared.announcer.stop_confirming(token, self.key.index);
        }
    }

    /// Tries once to get the last commit past what the filter has left out. Returns whether that is over.
    fn has_last_bookmark(&mut self, leaving: Leaving, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if !self.lacks_bookmark() || cx.is_due(leaving.deadline.min(leaving.asked_at + BOOKMARK_PATIENCE)) {
            return true;
        }
        if !leaving.has_sought_bookmark && self.contact.check.is_none() && self.contact.question.is_none() {
            self.leaving = Some(Leaving { has_sought_bookmark: true, ..leaving });
            self.seek_bookmark(true, cx);
        }
        self.check_continuity(env, cx) && self.contact.question.is_none()
    }

    fn has_drained(&self, leaving: Leaving, env: &Env<'_>, cx: &mut Context<'_>) -> bool {
        if self.window.unsettled() > 0 {
            return cx.is_due(leaving.deadline);
        }
        // A long close waits for running handlers, but not for a message that keeps failing or that nobody polls.
        let idle_end =
            (leaving.asked_at + cx.options.drain_timeout_ms).max(env.shared.worked_at + IDLE_AFTER);
        self.window.is_drained() || self.is_drain_paused(cx) || cx.is_due(leaving.deadline.min(idle_end))
    }

    /// In the retry queue, the message that holds up the commit may belong to a paused topic.
    fn is_drain_paused(&self, cx: &Context<'_>) -> bool {
        let first = self.window.first_unfinished().and_then(|offset| self.window.find(offset));
        self.is_paused(cx)
            || first.is_some_and(|number| cx.topics[self.topic_of_message(number, cx)].is_paused)
    }

    fn revoke(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Phase {
        self.void_deliveries(env, cx);
        self.is_announced = false;
        cx.meters.totals.queues_revoked += 1;
        if self.info.is_retry {
            return Phase::Committing;
        }
        env.shared.announcer.revoked(&self.info.queue);
        env.shared.agenda.emit(Effect::Moved);
        match cx.options.confirm_revoke || cx.application.answers_events {
            true => Phase::Revoking(env.shared.announcer.await_answer(self.key.index, cx.events)),
            false => Phase::Committing,
        }
    }

    /// Makes the last commit, and reports what that leaves out. Returns whether it is over.
    fn commit_last(&mut self, deadline: Time, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let is_committed = self.commit(true, env, cx);
        if !is_committed && !cx.is_due(deadline) {
            return false;
        }
        let why = match is_committed && self.leaving.is_some_and(|leaving| leaving.was_paused) {
            true => "it was given up while paused, and a paused queue does not drain",
            false => "its drain or last commit ran out of time",
        };
        self.report_leftovers(why, cx);
        true
    }

    /// Lets go of a queue that is not flowing, with no last commit on the broker.
    fn abandon(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> Phase {
        if self.is_announced && !env.shared.brokers.store.needs_broker() {
            return self.revoke(env, cx);
        }
        if self.is_announced {
            self.announce_lost("its broker or its lock is out of reach", env, cx);
            self.report_leftovers("it was lost", cx);
        }
        self.void_deliveries(env, cx);
        // Another member may own the queue by now, and its copies on the replicas are the newer ones.
        self.commit.note_stored_offset(None);
        self.contact.question = None;
        Phase::Unlocking
    }

    /// Ends the hand-over where it stands.
    pub fn drop_now(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if self.is_announced {
            self.announce_lost("the deadline passed", env, cx);
        }
        if self.phase != Phase::Unlocking {
            self.report_leftovers("the deadline passed", cx);
        }
        self.enter(Phase::Gone, env, cx);
    }

    /// Keeps an ordered queue locked for handlers that have outlasted its drain. Returns whether to stop waiting,
    /// and leave the lock to expire.
    fn await_stragglers(&mut self, since: Time, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if !cx.member.is_in_group() {
            return cx.is_due(since);
        }
        if cx.handler_time_limit().is_some_and(|limit| cx.is_due(since + limit.max(LOCK_LASTS))) {
            return true;
        }
        self.keep_locking(env, cx);
        if cx.is_due(since + REPEAT_AFTER) {
            let queue = &self.info.queue;
            let why = format!("{queue} stays locked until the message that outlasted its drain is settled");
            cx.events.recurring_about(queue, Error::new(ErrorCode::MessageHeld, why), cx.now);
            cx.wake_at(cx.now + REPEAT_AFTER);
        }
        false
    }

    /// Returns whether the token was a straggler's.
    pub fn forget_token(&mut self, token: Token, now: Time) -> bool {
        let Some(at) = self.stragglers.tokens.iter().position(|other| *other == token) else { return false };
        self.stragglers.tokens.swap_remove(at);
        // The unlock gets its full time from here.
        if let Some(leaving) = self.leaving.as_mut().filter(|_| self.phase == Phase::Unlocking) {
            leaving.deadline = leaving.deadline.max(now);
        }
        true
    }

    /// Voids the tokens before the window is dropped. Its messages stay unfinished.
    fn void_deliveries(&mut self, env: &mut Env<'_>, cx: &Context<'_>) {
        // Messages still unsettled when an earlier seek stopped waiting were most likely dropped by the application.
        if cx.now >= self.stragglers.awaited_until {
            self.stragglers.tokens.clear();
        }
        let tokens = self.window.abandon();
        self.void_tokens(tokens, env, cx);
    }

    /// An ordered queue waits a while for their handlers.
    fn void_tokens(&mut self, tokens: Vec<Token>, env: &mut Env<'_>, cx: &Context<'_>) {
        if tokens.is_empty() {
            return;
        }
        if cx.is_ordered() {
            self.stragglers.tokens.extend(&tokens);
            self.stragglers.awaited_until = cx.now + cx.options.drain_timeout_ms;
            self.deliver_until = Time::ZERO;
        }
        env.shared.agenda.emit(Effect::Void { topic: self.topic, tokens });
    }

    /// Takes back all that the application has not seen yet.
    fn stop_offering(&mut self, env: &mut Env<'_>) {
        if self.window.out > 0 {
            env.shared.agenda.emit(Effect::Recall { topic: self.topic, queue: self.key.index });
        }
        self.shed();
    }

    fn update_account(&mut self, memory: &mut Memory, cx: &Context<'_>) {
        let (usage, is_paused) = (self.held() + self.pipeline.expected(), self.is_paused(cx));
        memory.update(&mut self.account, usage, self.pipeline.has_backlog(), is_paused);
    }

    fn held(&self) -> Usage {
        Usage::new(self.window.unfinished, self.window.unfinished_bytes)
    }

    fn announce_lost(&mut self, why: &'static str, env: &mut Env<'_>, cx: &mut Context<'_>) {
        self.is_announced = false;
        self.stop_awaiting_confirmation(env);
        cx.meters.totals.queues_lost += 1;
        env.shared.agenda.emit(Effect::Moved);
        if !self.info.is_retry {
            env.shared.announcer.lost(&self.info.queue, why);
        }
    }

    fn report_leftovers(&self, why: &str, cx: &mut Context<'_>) {
        let unsettled = self.window.unsettled();
        let uncommitted = u64::from(self.window.done_early()) + self.window.base - self.window.committed;
        if unsettled > 0 || uncommitted > 0 {
            cx.meters.totals.left_unsettled += u64::from(unsettled);
            cx.meters.totals.left_uncommitted += uncommitted;
            let what = format_args!(
                "{why}; {unsettled} unsettled and {uncommitted} finished messages may be delivered again"
            );
            cx.events.about(&self.info.queue, ErrorCode::DrainTimeout, what);
        }
    }

    /// Reports a request that failed and will be repeated, and looks into what may have caused it.
    fn report_failure(&mut self, mut error: Error, doing: &str, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if error.code() == ErrorCode::BrokerBusy && self.home.is_some() && !self.is_on_master() {
            error = error.during("a 5.x slave serves pulls only with slaveReadEnable=true");
        }
        let may_have_moved = cx.topics[self.topic].is_static();
        if may_have_moved
            || matches!(error.code(), ErrorCode::TopicNotFound | ErrorCode::BrokerError | ErrorCode::TimedOut)
        {
            env.shared.agenda.emit(Effect::RefreshRoute(self.topic));
        }
        let subject = format!("{doing} {} on {}", self.queue.topic, self.queue.broker);
        let error = error.during(format_args!("{doing} {}", self.info.queue));
        self.gauges.trouble = Some(error.clone());
        cx.events.recurring(&subject, error, cx.now);
    }
}
