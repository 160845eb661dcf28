//! What this part's requests were for. Each is handed back with its reply.

use super::acks::Finished;
use super::placement::Question;
use crate::consumer::delivery::QueueKey;
use crate::consumer::memory::Usage;
use crate::consumer::send_back::StoreWay;
use crate::flow::budget::Charge;
use crate::time::Time;

pub(in crate::consumer) struct Request {
    pub(super) key: QueueKey,
    pub(super) purpose: Purpose,
}

pub(super) enum Purpose {
    /// Of the placement with this number.
    Placing(u64, Question),
    Pop(PopRequest),
    Notification {
        sent: Time,
    },
    Acknowledge(Vec<Finished>),
    /// Of the message with this number.
    Renew {
        number: u64,
        expires_at: Time,
    },
    GiveBack,
    Store {
        number: u64,
        way: StoreWay,
    },
    /// A write that is not waited for.
    Mark,
    /// A write of the steward's mark.
    Claim,
}

pub(super) struct PopRequest {
    pub sent: Time,
    pub expires_at: Time,
    pub expected: Usage,
    /// What pays for the body.
    pub charge: Charge,
    /// The body's length, if there was no room for it.
    pub refused_len: Option<usize>,
    /// The version of the subscription that the broker was to filter by.
    pub filtered_by: Option<i64>,
    /// By that, or by one filter for the whole group.
    pub is_filtered: bool,
}
