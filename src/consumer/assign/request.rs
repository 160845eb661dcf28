//! What this part asks of brokers, and of the root.

use std::sync::Arc;

use crate::consumer::topics::TopicId;
use crate::machine::Address;

/// What a request was for.
pub(in crate::consumer) enum Request {
    Heartbeat,
    Members,
    Unregister,
    /// Whether a broker behind a proxy answers.
    Reach,
    /// Leaves the member's subscriptions with a proxy, for its peers to read.
    Publish,
    Peer(String),
    /// A row of this peer's note.
    ReadNote(String),
    WriteNote,
    /// Whether the broker has Java members pop this topic.
    Mode(Arc<str>),
    /// The request at `index` of the numbered job.
    Traffic {
        topic: Arc<str>,
        job: u64,
        index: usize,
    },
}

pub(in crate::consumer) enum Effect {
    /// The topic's assignment has changed.
    Assigned(TopicId),
    PeersChanged,
    /// The member has stepped outside its group, or is about to join.
    Standing,
    /// A member has vanished from a master's list, and may have left locks there.
    Vanished {
        member: String,
        broker: String,
        address: Address,
    },
    Disconnect(Address),
    /// A node may have gone or moved, so all routes should be read soon, and often for a while.
    RoutesInDoubt,
    /// The member has joined on this broker, which makes the retry topic there.
    Joined(String),
}
