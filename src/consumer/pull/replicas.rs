//! Copies a queue's commits to the other nodes of its broker, any of which may be its next master.
//!
//! Brokers should do that themselves, but 5.5.0 never does and others take up to a minute. A copy is never past the
//! replica's own end, where a new master would put other messages.

use std::time::Duration;

use super::brokers::Brokers;
use super::request::{CopiedCommit, CopyRequest, CopyStep, QueueRequest, Request};
use crate::consumer::assignment::Home;
use crate::consumer::context::Context;
use crate::consumer::delivery::QueueKey;
use crate::consumer::marks::Bookmark;
use crate::error::{ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::{Frame, offsets};

const COPY_INTERVAL: Duration = ms(2000);
/// How long a queue that is given up waits for its last copy.
const LAST_COPY_PATIENCE: Duration = ms(500);

type Answer = std::result::Result<Option<i64>, ErrorCode>;

#[derive(Default)]
pub(super) struct Replicas(Vec<Replica>);

struct Replica {
    /// What the member knew before its present registration, the node may have lost.
    node: Home,
    /// The commit that the last copy was made of, and whether the replica took all of it.
    tried: Option<(CopiedCommit, bool)>,
    /// A commit that lay past the replica's end. It is tried again, since newer ones may always lie past it too.
    awaited: Option<CopiedCommit>,
    /// When the copy that is under way began.
    began: Option<Time>,
    /// That copy ends with its next reply.
    is_called_off: bool,
    due: Time,
    /// Whether the replica has the bookmark of some message. None until it has been asked.
    has_bookmark: Option<bool>,
    /// The offset that it is known to hold.
    offset: Option<i64>,
}

/// What follows a step of a copy.
#[derive(Debug, PartialEq)]
enum After {
    Step(CopyStep),
    Done { is_whole: bool },
}

impl Replicas {
    /// Keeps copies on these nodes from now on.
    pub fn follow(&mut self, nodes: Vec<Home>) {
        self.0.retain(|replica| nodes.contains(&replica.node));
        for node in nodes {
            if !self.0.iter().any(|replica| replica.node == node) {
                self.0.push(Replica::new(node));
            }
        }
    }

    /// Ends any copy to a node.
    pub fn forget(&mut self, address: &str) {
        self.0.retain(|replica| *replica.node.address != *address);
    }

    /// Holds copies back for a while. A replica may have become the master, and have newer commits by now.
    pub fn hold_back(&mut self, now: Time) {
        for replica in &mut self.0 {
            replica.is_called_off = replica.began.is_some();
            replica.due = now + COPY_INTERVAL;
        }
    }

    /// Copies a commit where that is due, or if it `is_last`. Returns whether no copy is worth waiting for.
    pub fn copy(
        &mut self,
        (key, queue): (QueueKey, &Queue),
        commit: CopiedCommit,
        is_last: bool,
        brokers: &mut Brokers,
        cx: &mut Context<'_>,
    ) -> bool {
        let mut is_done = true;
        for replica in &mut self.0 {
            replica.awaited.take_if(|old| is_last || old.offset > commit.offset || old.stamp != commit.stamp);
            let commit = replica.awaited.unwrap_or(commit);
            let is_wanted = match replica.tried {
                _ if replica.began.is_some() => false,
                Some((tried, true)) if tried == commit => false,
                Some((tried, _)) if commit.offset < tried.offset || (is_last && tried != commit) => true,
                _ => cx.is_due(replica.due),
            };
            if is_wanted {
                replica.began = Some(cx.now);
                let step = replica.has_bookmark.map_or(CopyStep::ReadBookmark, |_| CopyStep::ReadEnd);
                replica.send((key, queue), commit, step, brokers, cx);
            }
            is_done &= !is_last || replica.began.is_none_or(|began| cx.is_due(began + LAST_COPY_PATIENCE));
        }
        is_done
    }

    pub fn handle_reply(
        &mut self,
        (key, queue): (QueueKey, &Queue),
        request: CopyRequest,
        (address, result): (&Address, Result<Frame>),
        brokers: &mut Brokers,
        cx: &Context<'_>,
    ) {
        let is_asked =
            |replica: &&mut Replica| replica.node.address == *address && replica.node.since == request.since;
        let Some(replica) = self.0.iter_mut().find(is_asked) else { return };
        let answer = result.and_then(|reply| match request.step {
            CopyStep::ReadBookmark | CopyStep::ReadOffset => offsets::stored(reply, address),
            CopyStep::ReadEnd => offsets::answer(reply, address).map(Some),
            _ => reply.success(address).map(|_| None),
        });
        let is_called_off = std::mem::take(&mut replica.is_called_off);
        match replica.after(&request, &queue.topic, answer.map_err(|error| error.code())) {
            After::Step(step) if !is_called_off => {
                replica.send((key, queue), request.commit, step, brokers, cx)
            }
            after => {
                replica.tried = Some((request.commit, after == After::Done { is_whole: true }));
                replica.began = None;
                replica.due = cx.now + COPY_INTERVAL;
            }
        }
    }
}

impl Replica {
    fn new(node: Home) -> Replica {
        Replica {
            node,
            tried: None,
            awaited: None,
            began: None,
            is_called_off: false,
            due: Time::ZERO,
            has_bookmark: None,
            offset: None,
        }
    }

    fn send(
        &self,
        (key, queue): (QueueKey, &Queue),
        commit: CopiedCommit,
        step: CopyStep,
        brokers: &mut Brokers,
        cx: &Context<'_>,
    ) {
        let request =
            Request::Queue(key, QueueRequest::Copy(CopyRequest { since: self.node.since, commit, step }));
        let (address, place) = (&self.node.address, Bookmark::queue(cx.member.group(), queue));
        match step {
            CopyStep::ReadBookmark => brokers.query_offset(address, &place, request, cx),
            CopyStep::ReadOffset => brokers.query_offset(address, queue, request, cx),
            CopyStep::ReadEnd => brokers.outbox.send(address, offsets::queue_end(queue), request),
            CopyStep::WriteOffset { offset, .. } => {
                brokers.update_offset(address, queue, offset, request, cx)
            }
            CopyStep::WriteBookmarkFirst { .. } | CopyStep::WriteBookmark { .. } => {
                let value = commit.bookmark.unwrap_or(Bookmark::NONE).encode(&queue.topic, commit.stamp);
                brokers.update_offset(address, &place, value, request, cx);
            }
        }
    }

    /// `answer` has the number that the step asked for.
    fn after(&mut self, request: &CopyRequest, topic: &str, answer: Answer) -> After {
        let commit = request.commit;
        let is_real = |bookmark: Option<Bookmark>| bookmark.is_some_and(|it| it != Bookmark::NONE);
        let lies_before = |offset| commit.bookmark.is_some_and(|bookmark| bookmark.offset < offset);
        if let CopyStep::WriteOffset { offset, .. } = request.step {
            self.offset = answer.is_ok().then_some(offset);
        }
        match (request.step, answer) {
            (CopyStep::ReadBookmark, Ok(value)) => {
                let bookmark = value.and_then(|value| Bookmark::decode(value, topic, commit.stamp));
                self.has_bookmark = Some(is_real(bookmark));
                After::Step(if is_real(bookmark) { CopyStep::ReadOffset } else { CopyStep::ReadEnd })
            }
            (CopyStep::ReadOffset, stored) => {
                self.offset = stored.ok().map(|offset| offset.unwrap_or(0));
                After::Step(CopyStep::ReadEnd)
            }
            (CopyStep::ReadEnd, end) => match self.offset_to_copy(commit, end) {
                Some(offset)
                    if is_real(commit.bookmark)
                        && lies_before(offset)
                        && self.offset.is_some_and(|old| old <= offset) =>
                {
                    After::Step(CopyStep::WriteBookmarkFirst { offset })
                }
                Some(offset) if offset == 0 || self.has_bookmark == Some(true) => {
                    After::Step(CopyStep::WriteOffset { offset, has_bookmark: false })
                }
                Some(offset) if is_real(commit.bookmark) => {
                    After::Step(CopyStep::WriteBookmarkFirst { offset })
                }
                _ => After::Done { is_whole: false },
            },
            (CopyStep::WriteBookmarkFirst { offset }, Ok(_)) => {
                self.has_bookmark = Some(true);
                After::Step(CopyStep::WriteOffset { offset, has_bookmark: true })
            }
            // A 5.x slave takes no offset in the minute before it learns of a topic, but the bookmark serves as one.
            (
                CopyStep::WriteOffset { offset, has_bookmark: false },
                Ok(_) | Err(ErrorCode::TopicNotFound),
            ) if lies_before(offset) => {
                self.has_bookmark = self.has_bookmark.map(|had| had && is_real(commit.bookmark));
                After::Step(CopyStep::WriteBookmark { has_offset: answer.is_ok() })
            }
            (CopyStep::WriteOffset { offset, .. }, Ok(_)) => {
                After::Done { is_whole: offset == commit.offset }
            }
            (CopyStep::WriteBookmark { has_offset }, Ok(_)) => After::Done { is_whole: has_offset },
            (_, Err(_)) => After::Done { is_whole: false },
        }
    }

    fn offset_to_copy(&mut self, commit: CopiedCommit, end: Answer) -> Option<i64> {
        let is_new = self.tried.is_none_or(|(tried, _)| tried != commit);
        let vouched = commit.bookmark.map(|bookmark| bookmark.offset + 1);
        self.awaited =
            matches!(end, Ok(Some(end)) if vouched.is_some_and(|vouched| end < vouched)).then_some(commit);
        let may_move_on = |end| self.has_bookmark == Some(true) && self.offset.is_none_or(|old| old < end);
        match end {
            // Its end has no bookmark, and the older one would vouch for it even after the replica lost messages.
            Ok(Some(end)) if self.awaited.is_some() && may_move_on(end) => None,
            Ok(Some(end)) if is_new => Some(commit.offset.min(end)),
            // A replica that grows while the commit stands may be taking sends as the new master. The bookmark would
            // show that.
            Ok(Some(end)) => vouched.filter(|vouched| *vouched <= end),
            // ACL 2.0 keeps the end from us.
            Err(ErrorCode::PermissionDenied) => vouched,
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CopyStep::*;
    use super::*;
    use crate::consumer::marks::Stamp;

    /// The writes of a first copy of offset 10 to a replica that has `stored` and ends at `end`.
    fn writes(stored: Option<Bookmark>, bookmark: Option<Bookmark>, end: i64) -> Vec<CopyStep> {
        let node = Home { address: "replica".into(), since: Time::ZERO, is_master: false, is_5: true };
        let mut replica = Replica::new(node);
        let commit = CopiedCommit { offset: 10, bookmark, stamp: Stamp::PLAIN };
        let (mut after, mut steps) = (After::Step(ReadBookmark), Vec::new());
        while let After::Step(step) = after {
            let answer = match step {
                ReadBookmark => stored.map(|stored| stored.encode("orders", Stamp::PLAIN)),
                ReadOffset => stored.map(|stored| stored.offset + 1),
                _ => Some(end),
            };
            after = replica.after(&CopyRequest { since: Time::ZERO, commit, step }, "orders", Ok(answer));
            steps.push(step);
        }
        steps.retain(|step| step.writes());
        steps
    }

    fn at(offset: i64) -> Option<Bookmark> {
        Some(Bookmark { offset, fingerprint: 1 })
    }

    #[test]
    fn a_replica_never_has_an_offset_without_a_bookmark() {
        for stored in [None, Some(Bookmark::NONE)] {
            assert_eq!(
                writes(stored, at(9), 10)[..2],
                [WriteBookmarkFirst { offset: 10 }, WriteOffset { offset: 10, has_bookmark: true }]
            );
            assert_eq!(
                writes(stored, at(9), 4),
                [WriteBookmarkFirst { offset: 4 }, WriteOffset { offset: 4, has_bookmark: true }]
            );
            assert_eq!(writes(stored, None, 10), []);
        }
    }

    #[test]
    fn a_bookmark_goes_ahead_where_the_offset_only_moves_on() {
        assert_eq!(writes(at(2), at(9), 10)[0], WriteBookmarkFirst { offset: 10 });
        assert_eq!(writes(at(599), at(9), 10)[0], WriteOffset { offset: 10, has_bookmark: false });
    }

    #[test]
    fn a_replica_that_lags_keeps_the_offset_that_its_bookmark_vouches_for() {
        assert_eq!(writes(at(2), at(9), 6), []);
    }

    #[test]
    fn an_old_bookmark_stays_until_its_offset_is_replaced() {
        assert_eq!(
            writes(at(599), at(9), 10),
            [WriteOffset { offset: 10, has_bookmark: false }, WriteBookmark { has_offset: true }]
        );
        assert_eq!(writes(at(599), at(9), 4), [WriteOffset { offset: 4, has_bookmark: false }]);
    }
}
