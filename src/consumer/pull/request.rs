//! What this part's requests were for. Each is handed back with its reply.

use std::sync::Arc;

use crate::consumer::delivery::{QueueInfo, QueueKey};
use crate::consumer::marks::{Bookmark, Mark, Stamp};
use crate::consumer::search::Search;
use crate::consumer::send_back::StoreWay;
use crate::flow::budget::Charge;
use crate::machine::Address;
use crate::time::Time;

pub(in crate::consumer) enum Request {
    Pull(PullRequest),
    Probe(ProbeRequest),
    Queue(QueueKey, QueueRequest),
    Topic(Arc<str>, TopicRequest),
    Lock(LockRequest),
    UnlockForOther,
    DrainSign,
}

impl Request {
    pub fn is_pull(&self) -> bool {
        matches!(self, Request::Pull(_))
    }
}

/// About one assignment of a queue. After that has ended, the reply changes nothing.
pub(in crate::consumer) enum QueueRequest {
    /// Part of the numbered read of the offset and its bookmark.
    Read(u64, ReadPart),
    Reread,
    Commit,
    Bookmark,
    Copy(CopyRequest),
    Store(StoreRequest),
    /// Where the queue ends, for the gauges.
    End,
}

pub(in crate::consumer) enum TopicRequest {
    /// Of the subscription with this version.
    CheckFilter(i64),
    /// By a pull of this queue.
    CheckBan(Arc<QueueInfo>),
    /// Reads a node's mark, or writes it. The time is that of the member's registration there.
    Mark {
        since: Time,
        written: Option<Mark>,
    },
    Inquiry(InquiryRequest),
}

pub(in crate::consumer) struct PullRequest {
    pub key: QueueKey,
    pub info: Arc<QueueInfo>,
    pub id: u64,
    pub is_long_poll: bool,
    pub load: u32,
    /// What pays for the body, once it has been let in. Otherwise only its first bytes are kept.
    pub admitted: Option<Charge>,
}

pub(in crate::consumer) struct ProbeRequest {
    pub key: QueueKey,
    pub info: Arc<QueueInfo>,
    pub number: u64,
    pub offset: i64,
    pub purpose: ProbePurpose,
    pub load: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::consumer) enum ProbePurpose {
    Check,
    Search,
    Gap,
}

#[derive(Clone, Copy)]
pub(in crate::consumer) enum ReadPart {
    Offset,
    Bookmark,
    /// Whether the group has ever popped here. Only for an offset without a bookmark.
    WasPopped,
    /// Only for an offset that members may have popped past their last bookmark.
    Term,
}

pub(in crate::consumer) struct LockRequest {
    pub keys: Vec<QueueKey>,
    pub unlocks: bool,
    pub name: LockName,
    pub spans_topics: bool,
    pub sent: Time,
}

/// What a member locks.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::consumer) enum LockName {
    /// The queue under the group's name, as Java's orderly consumers do.
    Plain,
    /// Under another group's name, since 5.x dead-letters the sends to the retry topic of a group with locks.
    OtherGroup,
    /// Under another broker's name, where the ACL refuses the other group.
    OtherBroker,
}

#[derive(Clone, Copy)]
pub(in crate::consumer) struct CopyRequest {
    /// When the member registered on the replica.
    pub since: Time,
    pub commit: CopiedCommit,
    pub step: CopyStep,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::consumer) struct CopiedCommit {
    pub offset: i64,
    pub bookmark: Option<Bookmark>,
    pub stamp: Stamp,
}

/// The requests of one copy, in their order. An offset that is lower than the commit's is the replica's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::consumer) enum CopyStep {
    ReadBookmark,
    ReadOffset,
    ReadEnd,
    /// An offset past its bookmark would be believed whatever the queue holds there, so the bookmark goes ahead.
    WriteBookmarkFirst {
        offset: i64,
    },
    WriteOffset {
        offset: i64,
        has_bookmark: bool,
    },
    /// It follows where the replica may hold a higher offset, which a new bookmark would vouch for.
    WriteBookmark {
        has_offset: bool,
    },
}

impl CopyStep {
    pub fn writes(self) -> bool {
        !matches!(self, CopyStep::ReadBookmark | CopyStep::ReadOffset | CopyStep::ReadEnd)
    }
}

#[derive(Clone, Copy)]
pub(in crate::consumer) struct StoreRequest {
    /// Of the message, in its queue's window.
    pub number: u64,
    pub way: StoreWay,
    pub next_way: Option<StoreWay>,
}

pub(in crate::consumer) struct InquiryRequest {
    pub number: u64,
    /// The node that it is about. A probe may go to another node of the same broker.
    pub node: Address,
    pub broker: String,
    pub question: Question,
}

#[derive(Clone, Copy)]
pub(in crate::consumer) enum Question {
    FirstStart,
    Offset(i32),
    /// Whether the group has any offset on the topic, since 4.9 says 0 for none.
    Progress,
    Ends(i32),
    StoreTime(i32, i64),
    /// The next step towards the last message before a time.
    Before(i32, Search),
    Mark,
    Propose(Mark),
}

impl Question {
    pub fn is_probe(self) -> bool {
        matches!(self, Question::Ends(_) | Question::StoreTime(..) | Question::Before(..))
    }
}
