//! Stores the queue's progress, on its node and on that one's replicas.

use super::ProcessQueue;
use crate::consumer::context::Context;
use crate::consumer::marks::Bookmark;
use crate::consumer::pull::commit::{Next, Progress};
use crate::consumer::pull::request::{CopiedCommit, CopyRequest, QueueRequest, Request};
use crate::consumer::pull::shared::Env;
use crate::error::Result;
use crate::machine::Address;
use crate::time::Time;
use crate::wire::Frame;

impl ProcessQueue {
    /// The next offset that the group has to read.
    pub(super) fn commit_point(&self) -> i64 {
        self.window.first_unfinished().unwrap_or(self.pipeline.next)
    }

    pub(super) fn offset_keeper(&self, env: &Env<'_>) -> Option<(Address, Time)> {
        env.shared.brokers.offset_keeper(&self.queue.broker, self.home.as_ref())
    }

    fn progress(&self) -> Option<Progress> {
        let (base, bookmark) = (self.window.base, self.window.last_finished);
        self.start.map(|_| Progress { offset: self.vouched_offset(), base, bookmark })
    }

    /// The commit point, unless a filter has passed over messages since the bookmark. A master may lose those and
    /// store others in their place, which only a later bookmark would show. Scanning them again repeats nothing.
    pub(super) fn vouched_offset(&self) -> i64 {
        match self.window.last_finished.filter(|_| self.pipeline.was_filtered) {
            Some(bookmark) => self.commit_point().min(bookmark.offset + 1),
            None => self.commit_point(),
        }
    }

    /// Commits when it is time, or at once if it `is_last`. Returns whether nothing is left to commit.
    pub(super) fn commit(&mut self, is_last: bool, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let Some((keeper, _)) = self.offset_keeper(env) else { return false };
        let progress = self.progress();
        if !self.commit.is_writing() && progress.is_none_or(|it| self.commit.confirmed() == Some(it.offset)) {
            self.window.committed = self.window.base;
        }
        let is_urgent = is_last || self.window.wants_commit(cx.options.queue_max_span);
        match self.commit.next(progress, is_urgent, cx.options.commit_interval_ms, cx.now) {
            Next::Rest => return true,
            Next::WaitUntil(time) => cx.wake_at(time),
            Next::WriteBookmark(bookmark) => {
                let place = Bookmark::queue(cx.member.group(), &self.queue);
                let value = bookmark.encode(&self.queue.topic, self.stamp);
                let request = Request::Queue(self.key, QueueRequest::Bookmark);
                env.shared.brokers.update_offset(&keeper, &place, value, request, cx);
            }
            Next::WriteOffset(offset) => {
                let request = Request::Queue(self.key, QueueRequest::Commit);
                env.shared.brokers.update_offset(&keeper, &self.queue, offset, request, cx);
            }
        }
        false
    }

    pub fn handle_commit_reply(&mut self, result: Result<Frame>, env: &mut Env<'_>, cx: &mut Context<'_>) {
        if let Err(error) = result {
            self.commit.handle_failure(cx.now);
            return self.report_failure(error, "committing", env, cx);
        }
        let Some(stored) = self.commit.handle_stored() else { return };
        self.gauges.trouble.take_if(|_| self.contact.pull_backoff.failures == 0);
        // A write from before a seek says nothing of the new position.
        if self.start.is_some()
            && stored.base >= self.window.committed
            && stored.offset <= self.commit_point()
        {
            self.window.committed = stored.base;
            self.commit.note_caught_up();
        }
    }

    pub fn handle_bookmark_reply(
        &mut self,
        address: &str,
        result: Result<Frame>,
        env: &mut Env<'_>,
        cx: &mut Context<'_>,
    ) {
        match result {
            Ok(reply) => {
                self.commit.handle_bookmark_answer();
                if let Err(error) = reply.success(address) {
                    cx.events.recurring(&self.queue.broker, error.during("storing a bookmark"), cx.now);
                    // An administrator may have deleted the retry topic, and the marks with it.
                    env.topic.origin.read_again();
                    env.shared.topics_due = Time::ZERO;
                }
            }
            Err(error) => {
                self.commit.handle_bookmark_failure(cx.now);
                self.report_failure(error, "committing", env, cx);
            }
        }
    }

    /// Copies the stored offset where that is due, or if it `is_last`. Returns whether no copy is worth waiting for.
    pub(super) fn copy_commit(&mut self, is_last: bool, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        if self.leaving.is_some_and(|leaving| leaving.was_frozen) {
            return true;
        }
        let brokers = &mut env.shared.brokers;
        let broker = cx.topics[self.topic].broker(&self.queue.broker);
        let broker = broker.filter(|broker| broker.nodes.len() > 1 && brokers.store.needs_broker());
        let (Some(broker), Some(home), Some((offset, bookmark))) =
            (broker, &self.home, self.commit.copyable())
        else {
            return true;
        };
        let others = broker.nodes.iter().filter(|(_, address)| *address != home.address);
        let in_reach = others.filter_map(|(_, address)| brokers.nodes().home_at(address));
        // Offsets on a node without the mark would look like those of an earlier subscription.
        let marked = in_reach
            .filter(|node| self.info.is_retry || env.topic.origin.is_ready_at(&node.address, node.since));
        self.replicas.follow(marked.cloned().collect());
        let commit = CopiedCommit { offset, bookmark, stamp: self.stamp };
        self.replicas.copy((self.key, &self.queue), commit, is_last, brokers, cx)
    }

    pub fn handle_copy_reply(
        &mut self,
        request: CopyRequest,
        reply: (&Address, Result<Frame>),
        env: &mut Env<'_>,
        cx: &Context<'_>,
    ) {
        // The replica has taken over meanwhile, and may have run this write after a newer commit.
        if request.step.writes() && self.home.as_ref().is_some_and(|home| home.address == *reply.0) {
            self.commit.doubt_stored();
        }
        self.replicas.handle_reply((self.key, &self.queue), request, reply, &mut env.shared.brokers, cx);
    }
}
