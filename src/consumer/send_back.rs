//! How a failed message is stored again, in the group's retry topic or as a dead letter, whether it was pulled or popped.

use super::delivery::Stored;
use crate::error::{Error, ErrorCode};
use crate::wire::codes::response;
use crate::wire::{Frame, send_back};

/// Why a message goes back to the broker. All but a retry become dead letters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Retry {
        level: u8,
    },
    /// It has used up `max_retries`.
    Exhausted,
    /// Its handler gave it up.
    Rejected,
    Unreadable,
    /// It is a retry that no member subscribes to any more.
    Unwanted,
    /// An administrator gave it up.
    Skipped,
}

impl Fate {
    pub fn retry_level(self) -> Option<u8> {
        if let Fate::Retry { level } = self { Some(level) } else { None }
    }

    /// The end of "the message ...", for one that has become a dead letter at this attempt.
    pub fn obituary(self, attempt: u32) -> Option<String> {
        let why = match self {
            Fate::Retry { .. } => return None,
            Fate::Exhausted => &format!("it failed {attempt} times"),
            Fate::Rejected => "its handler said so",
            Fate::Unwanted => "it is a retry that no member subscribes to any more",
            Fate::Unreadable => "it cannot be read",
            Fate::Skipped => "an administrator skipped it",
        };
        Some(format!("is now a dead letter: {why}"))
    }
}

/// The requests that have a broker store it. A send and a send-back each work in cases where the other is refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoreWay {
    /// An ordinary send to the retry topic, which can name the topic and the count of attempts.
    Send,
    /// The broker copies its own record. A read-only broker refuses this.
    SendBack,
    /// The broker has accepted a send-back, and this asks whether it really stores them.
    CheckSendBack,
}

/// What a broker's reply comes to.
pub(super) enum Answer {
    Stored,
    NeedsCheck,
    Refused(Error),
}

impl StoreWay {
    /// Only a send states the `topic` and the `attempts`.
    pub fn request(self, group: &str, stored: &Stored, fate: Fate, topic: &[u8], attempts: u32) -> Frame {
        let (record, level) = (stored.record(), fate.retry_level());
        match self {
            StoreWay::Send => send_back::send_request(group, &record, topic, level, attempts)
                .body(stored.chunk.bytes.slice_ref(record.body)),
            StoreWay::SendBack => send_back::request(group, &record, level),
            StoreWay::CheckSendBack => send_back::check_request(group, &record),
        }
    }

    pub fn answer(self, reply: &Frame, address: &str) -> Answer {
        match (self, reply.header.code) {
            (
                StoreWay::Send,
                response::SUCCESS | response::FLUSH_DISK_TIMEOUT..=response::FLUSH_SLAVE_TIMEOUT,
            ) => Answer::Stored,
            (StoreWay::SendBack, response::SUCCESS) => Answer::NeedsCheck,
            (StoreWay::CheckSendBack, response::SUCCESS) => {
                let why = "the group's retryQueueNums is 0, so the broker discards what is sent back";
                Answer::Refused(Error::new(ErrorCode::GroupMisconfigured, why))
            }
            (StoreWay::CheckSendBack, _) if send_back::found_no_record(reply) => Answer::Stored,
            _ => Answer::Refused(reply.refusal(address)),
        }
    }
}
