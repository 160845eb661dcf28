//! Takes each reply to the queue or topic that asked.

use std::collections::BTreeSet;

use super::inquiry::PROBE_LOAD;
use super::queue::{LockAnswer, ProcessQueue};
use super::request::{LockRequest, QueueRequest, Request, TopicRequest};
use super::shared::Env;
use super::{Pulls, filter_check};
use crate::consumer::context::Context;
use crate::consumer::delivery::QueueKey;
use crate::consumer::memory::Memory;
use crate::consumer::probe::Probe;
use crate::error::Result;
use crate::machine::Address;
use crate::time::Time;
use crate::wire::pull::PullReply;
use crate::wire::record::HEAD_MAX_BYTES;
use crate::wire::{Frame, group, offsets};

impl Pulls {
    /// How many bytes of a reply's body are kept.
    pub fn admit(&mut self, request: &mut Request, body_len: usize, memory: &Memory) -> usize {
        match request {
            Request::Pull(pull) if self.is_current(pull.key) => {
                self.queues[pull.key.index].admit(pull, body_len, memory)
            }
            Request::Pull(_) => 0,
            Request::Probe(_) => HEAD_MAX_BYTES,
            Request::Topic(_, TopicRequest::Inquiry(inquiry)) if inquiry.question.is_probe() => {
                HEAD_MAX_BYTES
            }
            Request::Topic(_, TopicRequest::CheckBan(_)) => 0,
            Request::Topic(_, TopicRequest::CheckFilter(_)) => filter_check::REPLY_MAX_BYTES,
            _ => body_len,
        }
    }

    pub(super) fn take_file_replies(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        while let Some((request, keeper, result)) =
            self.shared.brokers.store.file_mut().and_then(|file| file.poll_reply())
        {
            self.handle_reply(request, &keeper, result, memory, cx);
        }
    }

    pub fn handle_reply(
        &mut self,
        request: Request,
        address: &Address,
        result: Result<Frame>,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        match request {
            Request::Pull(pull) => {
                self.shared.brokers.end_fetch(address, pull.load);
                let result = result.and_then(|frame| Ok((PullReply::parse(&frame, address)?, frame)));
                // The broker tells a reset to one pull only, even one whose queue has changed hands since.
                if let Some((reset, _)) = result.as_ref().ok().filter(|(reply, _)| reply.is_reset) {
                    self.obey_reset(&pull.info.queue, reset.next, memory, cx);
                } else if let Some((queue, mut env)) = self.wake(pull.key, memory) {
                    queue.handle_pull_reply(pull, address, result, &mut env, cx);
                }
            }
            Request::Probe(probe) => {
                self.shared.brokers.end_fetch(address, probe.load);
                let reply = result.as_ref().ok().and_then(|frame| PullReply::parse(frame, address).ok());
                if let Some((queue, mut env)) = self.wake(probe.key, memory) {
                    match reply.as_ref().is_some_and(|reply| reply.is_reset) {
                        true => queue.forget_question(probe.number),
                        false => {
                            let result = result.and_then(|frame| Probe::parse(&frame, probe.offset, address));
                            queue.handle_probe_reply(&probe, result, &mut env, cx);
                        }
                    }
                }
                if let Some(reset) = reply.filter(|reply| reply.is_reset) {
                    self.obey_reset(&probe.info.queue, reset.next, memory, cx);
                }
            }
            Request::Queue(key, request) => {
                if let Some((queue, mut env)) = self.wake(key, memory) {
                    handle_queue_reply(queue, request, (address, result), &mut env, cx);
                }
            }
            Request::Topic(name, request) => {
                if let (TopicRequest::CheckBan(info), Ok(frame)) = (&request, &result)
                    && let Ok(PullReply { is_reset: true, next, .. }) = PullReply::parse(frame, address)
                {
                    self.obey_reset(&info.queue, next, memory, cx);
                }
                self.handle_topic_reply(&name, request, (address, result), cx);
            }
            Request::Lock(request) => self.handle_lock_reply(request, address, result, memory, cx),
            Request::UnlockForOther => {
                self.shared.locker.handle_unlock_for_other(address, cx.now);
                for (index, queue) in &mut self.queues {
                    if queue.retry_lock() {
                        self.shared.agenda.touch(index);
                    }
                }
            }
            Request::DrainSign => self.shared.locker.handle_drain_sign(address, result, cx.now),
        }
    }

    /// The queue that a reply is about, if that assignment still stands. It is looked at in the next pass.
    fn wake<'a>(
        &'a mut self,
        key: QueueKey,
        memory: &'a mut Memory,
    ) -> Option<(&'a mut ProcessQueue, Env<'a>)> {
        self.is_current(key).then(|| {
            self.shared.agenda.touch(key.index);
            self.open(key.index, memory)
        })
    }

    fn handle_topic_reply(
        &mut self,
        name: &str,
        request: TopicRequest,
        (address, result): (&str, Result<Frame>),
        cx: &mut Context<'_>,
    ) {
        let is_probe = matches!(&request, TopicRequest::Inquiry(inquiry) if inquiry.question.is_probe());
        if is_probe {
            self.shared.brokers.end_fetch(address, PROBE_LOAD);
        }
        let Some(topic) = cx.topics.named(name) else { return };
        let state = &mut self.topics[topic.id];
        self.answered_topics.insert(topic.id);
        if is_probe {
            // Any topic's probe may have been waiting for the room that this one took.
            self.shared.topics_due = Time::ZERO;
        }
        match request {
            TopicRequest::CheckFilter(version) if version == topic.subscription.sub_version => {
                state.filter_check.handle_reply(topic, address, result, cx);
                self.touch_topic(topic.id);
            }
            TopicRequest::CheckFilter(_) => {}
            TopicRequest::CheckBan(info) => {
                let what = format!("{} on {}", topic.shown, info.queue.broker);
                let ban = state.bans.entry(info.queue.broker.clone()).or_default();
                if ban.handle_reply(&what, address, result, cx) {
                    self.touch_topic(topic.id);
                }
            }
            TopicRequest::Mark { since, written } => {
                state.origin.handle_mark_reply(topic, (since, written), (address, result), cx);
            }
            TopicRequest::Inquiry(request) => {
                state.origin.handle_inquiry_reply(topic, &request, (address, result), cx)
            }
        }
    }

    fn handle_lock_reply(
        &mut self,
        request: LockRequest,
        address: &str,
        result: Result<Frame>,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        let granted = result.and_then(|reply| match request.unlocks {
            true => reply.success(address).map(|_| Vec::new()),
            false => group::granted(reply, address),
        });
        // The broker's name in the answer is the one that was locked under.
        let granted: Result<BTreeSet<_>> =
            granted.map(|queues| queues.into_iter().map(|it| (it.topic, it.id)).collect());
        let locker = &mut self.shared.locker;
        let is_void =
            granted.as_ref().is_err_and(|error| locker.change_refused_form(&request, error, address, cx));
        for key in &request.keys {
            let Some((queue, mut env)) = self.wake(*key, memory) else { continue };
            let answer = match &granted {
                Err(_) if is_void => LockAnswer::Void,
                Err(error) => LockAnswer::Failed(error),
                Ok(_) if request.unlocks => LockAnswer::Unlocked,
                Ok(granted) => LockAnswer::Locked {
                    is_granted: granted.contains(&(queue.queue().topic.clone(), queue.queue().id)),
                },
            };
            queue.handle_lock_answer(&request, address, answer, &mut env, cx);
        }
    }
}

fn handle_queue_reply(
    queue: &mut ProcessQueue,
    request: QueueRequest,
    (address, result): (&Address, Result<Frame>),
    env: &mut Env<'_>,
    cx: &mut Context<'_>,
) {
    match request {
        QueueRequest::Read(number, part) => {
            queue.handle_read_reply((number, part), (address, result), env, cx)
        }
        QueueRequest::Reread => queue.handle_reread_reply(address, result, env, cx),
        QueueRequest::Commit => {
            queue.handle_commit_reply(result.and_then(|reply| reply.success(address)), env, cx)
        }
        QueueRequest::Bookmark => queue.handle_bookmark_reply(address, result, env, cx),
        QueueRequest::Copy(request) => queue.handle_copy_reply(request, (address, result), env, cx),
        QueueRequest::Store(request) => queue.handle_store_reply(request, (address, result), env, cx),
        QueueRequest::End => queue.note_end(result.and_then(|reply| offsets::answer(reply, address)).ok()),
    }
}
