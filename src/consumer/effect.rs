//! What has happened to queues that other parts must hear of.

use super::delivery::Token;
use super::topics::TopicId;
use crate::machine::Address;

/// For the root to pass on, in this order.
pub(super) enum Effect {
    /// The queue may have a message to deliver.
    Ready {
        topic: TopicId,
        queue: usize,
    },
    /// The queue's messages must leave any batch that is still filling.
    Recall {
        topic: TopicId,
        queue: usize,
    },
    /// These deliveries can no longer be settled.
    Void {
        topic: TopicId,
        tokens: Vec<Token>,
    },
    Gone {
        topic: TopicId,
        queue: usize,
    },
    /// A queue has been assigned or revoked.
    Moved,
    /// Room has been found for the message that dispatch was waiting to inflate.
    RoomFound,
    RefreshRoute(TopicId),
    /// There is news of where the group began on some topic.
    OriginKnown,
    /// The holder of a lock at this node may not have heard that it should let go.
    Nudge(Address),
    /// The holder of a lock at this node may be gone.
    ReadMembers(Address),
}
