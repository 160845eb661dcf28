//! Gets the queue's lock, keeps it and gives it back.

use std::time::Duration;

use super::{Phase, ProcessQueue};
use crate::consumer::assignment::Home;
use crate::consumer::context::Context;
use crate::consumer::effect::Effect;
use crate::consumer::pull::lock::{LockKind, NUDGE_AFTER, Refusal};
use crate::consumer::pull::locker::DRAIN_SIGN_INTERVAL;
use crate::consumer::pull::request::LockRequest;
use crate::consumer::pull::shared::Env;
use crate::error::{Error, ErrorCode};
use crate::time::Time;

/// What a request to lock or unlock means for one of its queues.
pub(in crate::consumer::pull) enum LockAnswer<'a> {
    /// It is to be made again under another name.
    Void,
    Failed(&'a Error),
    Unlocked,
    Locked {
        is_granted: bool,
    },
}

impl ProcessQueue {
    /// Works towards the lock. Returns whether the queue may be taken.
    pub(super) fn pass_fence(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let Some(home) = self.home.clone() else { return false };
        if self.lock.kind() == LockKind::None || self.lock.granted_at().is_some() {
            return true;
        }
        if !home.is_master {
            return self.go_on_without_master(cx);
        }
        let since = self.lock.begin_waiting(cx.now);
        self.keep_locking(env, cx);
        // A rival's turn lasts until a message comes that only this member wants.
        if env.topic.assignment.takes_turns {
            return false;
        }
        if self.lock.refused().is_some() && cx.is_due(since + NUDGE_AFTER) && self.lock.take_nudge() {
            env.shared.agenda.emit(Effect::Nudge(home.address.clone()));
            env.shared.agenda.emit(Effect::RefreshRoute(self.topic));
        }
        self.keep_drain_sign(since, env, cx);
        let Some(reason) = self.reason_to_stop_waiting(&home, since, env, cx) else { return false };
        self.lock.go_unfenced();
        cx.meters.totals.unfenced_takes += 1;
        let what = format_args!("taken unfenced, so messages may repeat: {reason}");
        cx.events.about(&self.info.queue, ErrorCode::Unfenced, what);
        true
    }

    /// A slave grants no locks. Returns whether the queue is read from it all the same.
    fn go_on_without_master(&mut self, cx: &mut Context<'_>) -> bool {
        let goes_on = self.lock.kind() == LockKind::Fence;
        let (code, what) = match goes_on {
            true => (ErrorCode::Unfenced, "its queues are read from a slave, unfenced, and retried in place"),
            false => (ErrorCode::BrokerUnreachable, "its ordered queues wait for it"),
        };
        let error =
            Error::new(code, format!("the master of {} is not in the route: {what}", self.queue.broker));
        cx.events.recurring(&self.queue.broker, error, cx.now);
        if goes_on {
            self.lock.go_unfenced();
        }
        goes_on
    }

    fn reason_to_stop_waiting(
        &self,
        home: &Home,
        since: Time,
        env: &Env<'_>,
        cx: &mut Context<'_>,
    ) -> Option<String> {
        let (locker, options) = (&env.shared.locker, cx.options);
        let was_alone =
            |(first, last)| locker.was_alone_between(&home.address, first, last, &env.shared.brokers);
        if self.lock.kind() == LockKind::Lease {
            return None;
        } else if self.lock.refused().is_some_and(was_alone) {
            return Some("its lock was left behind by a member that is gone".into());
        }
        let patience = NUDGE_AFTER
            + options.rebalance_damping_ms
            + options.drain_timeout_ms
            + options.request_timeout_ms;
        let is_over = cx.is_due(since.max(locker.drain_seen_at(&home.address)) + patience);
        is_over.then(|| format!("its lock was not granted within {} ms", patience.as_millis()))
    }

    /// Writes or reads the sign of a long close, once a drain or a wait that began at `since` has gone on a while.
    pub(super) fn keep_drain_sign(&self, since: Time, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let is_writer = self.phase == Phase::Flowing;
        if let Some(home) = &self.home
            && self.lock.kind() == LockKind::Fence
            && is_writer != cx.member.is_open()
            && cx.is_due(since + DRAIN_SIGN_INTERVAL)
        {
            env.shared.locker.keep_drain_sign(&home.address, &self.queue.broker, &mut env.shared.brokers, cx);
        }
    }

    /// Asks for the lock, or renews it, when that is due.
    pub(super) fn keep_locking(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if let Some(master) = self.home.as_ref().filter(|home| home.is_master)
            && cx.is_due(self.lock.lock_due())
        {
            self.lock.note_sent();
            env.shared.locker.ask(&master.address, false, self.key, &self.queue);
        }
    }

    /// Works towards giving the lock back. Returns whether nothing more can be done.
    pub(super) fn unlock(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let Some(master) = self.home.as_ref().filter(|home| home.is_master) else { return true };
        if cx.is_due(self.lock.unlock_due()) {
            self.lock.note_sent();
            env.shared.locker.ask(&master.address, true, self.key, &self.queue);
        }
        self.lock.is_released()
    }

    /// Time spent waiting for a rival's turn does not count towards taking the queue unfenced.
    pub fn restart_lock_wait(&mut self) {
        self.lock.restart_waiting();
    }

    /// Returns whether the queue waits for its lock.
    pub fn retry_lock(&mut self) -> bool {
        self.lock.retry_at_once()
    }

    pub fn handle_lock_answer(
        &mut self,
        request: &LockRequest,
        address: &str,
        answer: LockAnswer<'_>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        match answer {
            LockAnswer::Void => self.lock.note_void(),
            LockAnswer::Failed(error) => {
                self.lock.note_failure(error.possibly_stored(), cx.now);
                self.report_failure(
                    error.clone(),
                    if request.unlocks { "unlocking" } else { "locking" },
                    env,
                    cx,
                );
            }
            LockAnswer::Unlocked => self.lock.note_unlocked(),
            LockAnswer::Locked { is_granted } => {
                self.lock.note_answer(is_granted);
                // An answer from before a reconnection proves nothing: the broker may have restarted since.
                let is_timely = |home: &Home| *home.address == *address && home.since <= request.sent;
                match self.home.clone().filter(is_timely) {
                    Some(_) if is_granted => {
                        // The last holder's final commit may have set the offset back.
                        if self.lock.is_unfenced() {
                            self.commit.doubt_stored();
                        }
                        self.lock.accept_grant(request.sent);
                    }
                    Some(home) => self.handle_refusal(home, request.sent, env, cx),
                    None => {}
                }
            }
        }
    }

    fn handle_refusal(&mut self, home: Home, sent: Time, env: &mut Env<'_>, cx: &mut Context<'_>) {
        let eager_for = if self.phase == Phase::Locking {
            cx.options.drain_timeout_ms + NUDGE_AFTER
        } else {
            Duration::ZERO
        };
        match self.lock.accept_refusal(sent, eager_for, cx.now) {
            Refusal::Lost => self.suspend("another member holds its lock", env, cx),
            Refusal::First => env.shared.agenda.emit(Effect::ReadMembers(home.address)),
            Refusal::Again => {}
        }
    }
}
