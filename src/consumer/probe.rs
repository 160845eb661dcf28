//! A pull of one message, made to learn where a queue ends or which record lies at an offset.
//!
//! Brokers have requests for those, but ACL 2.0 keeps them from a plain subscriber.

use crate::config::Model;
use crate::consumer::context::Context;
use crate::consumer::marks::Bookmark;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::wire::codes::response;
use crate::wire::filter::Filter;
use crate::wire::pull::{PullReply, PullRequest};
use crate::wire::record::Head;
use crate::wire::{FRAME_MAX_BYTES, Frame};

/// A probe that asks only for the ends filters by this, so that its reply has no body.
const NO_TAG: &str = "ullage-matches-no-message";

/// What to ask.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Ends,
    Record(i64),
    /// The first message from the offset on that passes the filter.
    Match(i64, &'a Filter),
}

/// What the answer tells.
pub(crate) struct Probe {
    pub min_offset: i64,
    pub max_offset: i64,
    pub next_offset: i64,
    pub found: Option<Found>,
}

/// The record that a probe brought.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub bookmark: Bookmark,
    pub commit_log_offset: i64,
    pub store_ms: i64,
    pub size: usize,
}

impl Target<'_> {
    pub fn offset(self) -> i64 {
        match self {
            Target::Ends => 0,
            Target::Record(offset) | Target::Match(offset, _) => offset,
        }
    }

    pub fn request(self, group: &str, queue: &Queue) -> Frame {
        let subscription = match self {
            Target::Ends => Filter::Tags(vec![NO_TAG.into()]).subscription(&queue.topic, 0),
            Target::Record(_) => Filter::All.subscription(&queue.topic, 0),
            Target::Match(_, filter) => filter.subscription(&queue.topic, 0),
        };
        PullRequest {
            group,
            queue,
            subscription: &subscription,
            offset: self.offset(),
            count: 1,
            is_long_poll: false,
        }
        .frame()
    }
}

/// The group that a member's searches name. On a broker's second POP engine, a pull under the member's own would move
/// the place that its peers pop from, and they would skip messages. Without `Get` on the cluster, the engine is unknown.
pub(super) fn searching_group<'a>(cx: &Context<'a>) -> &'a str {
    if cx.options.model == Model::Pop { &cx.options.reader_group } else { cx.member.group() }
}

/// Says what to do if a broker refuses the name that a POP member searches under.
pub(super) fn check_searching_group(reply: &Frame, address: &str, cx: &Context<'_>) -> Result<()> {
    if cx.options.model != Model::Pop {
        return Ok(());
    }
    let refusal = reply.refusal(address);
    if !matches!(refusal.code(), ErrorCode::PermissionDenied | ErrorCode::GroupNotFound) {
        return Ok(());
    }
    let group = searching_group(cx);
    Err(refusal.during(format_args!(
        "model=pop needs Sub on the topic and on the group {group}, or a reader_group that is allowed"
    )))
}

impl Found {
    #[inline]
    pub fn of(head: &Head<'_>, offset: i64) -> Found {
        Found {
            bookmark: Bookmark { offset, fingerprint: Bookmark::fingerprint(head) },
            commit_log_offset: head.commit_log_offset,
            store_ms: head.store_ms,
            size: head.size.min(FRAME_MAX_BYTES),
        }
    }
}

impl Probe {
    /// The bookmark for an offset that was asked for, with its record unless that is out of the node's sight.
    pub fn bookmark_at(&self, offset: i64, is_from_master: bool) -> Option<(Bookmark, Option<Found>)> {
        let is_out_of_sight = offset < self.min_offset || (!is_from_master && offset < self.max_offset);
        match self.found.filter(|found| found.bookmark.offset == offset) {
            Some(found) => Some((found.bookmark, Some(found))),
            // No record matches this bookmark, so one that turns up there shows a new queue.
            None => is_out_of_sight.then_some((Bookmark { offset, fingerprint: 0 }, None)),
        }
    }

    /// `asked` is the offset of the request.
    pub fn parse(frame: &Frame, asked: i64, address: &str) -> Result<Probe> {
        let PullReply { mut next, min, max, is_reset } = PullReply::parse(frame, address)?;
        if is_reset {
            return Err(Error::new(ErrorCode::BrokerError, "the broker answered with a reset of the offset"));
        }
        let head = (frame.header.code == response::SUCCESS).then(|| Head::parse(&frame.body)).transpose()?;
        if let Some(batch) = head.filter(Head::holds_batch) {
            next = next.min(asked.max(batch.queue_offset).saturating_add(1));
        }
        // The record itself may state another offset than its place.
        let found = head.map(|head| Found::of(&head, next - 1));
        Ok(Probe { min_offset: min, max_offset: max, next_offset: next, found })
    }
}
