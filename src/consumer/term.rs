//! Tells whether a broker can have lost messages since a group that pops was placed there.
//!
//! Under POP the broker moves the offset, and a bookmark follows only later. If the broker loses its newest messages,
//! no record vouches for what lies in between. But it loses them only by a restart or by a change of master, and either
//! ends its *term*. So members leave the term on the broker, and in another one go back to the bookmark.

use crate::allocate::hash;
use crate::consumer::marks::{Stamp, term_queue};
use crate::error::Result;
use crate::queue::Queue;
use crate::wire::codes::{request, response};
use crate::wire::reports::{Counters, Epochs};
use crate::wire::{Frame, fastjson, offsets};

/// Is stored where a broker does not tell its term, and equals none.
const UNKNOWN: i64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TermQuestion {
    Boot,
    /// A controller changes a node's role without a restart.
    Epoch,
    Stored,
}

impl TermQuestion {
    pub const ALL: [TermQuestion; 3] = [TermQuestion::Boot, TermQuestion::Epoch, TermQuestion::Stored];

    /// Of `queue`, only the topic and the broker count.
    pub fn request(self, group: &str, queue: &Queue) -> Frame {
        match self {
            TermQuestion::Boot => Frame::request(request::GET_BROKER_RUNTIME_INFO),
            TermQuestion::Epoch => Frame::request(request::GET_BROKER_EPOCH_CACHE),
            TermQuestion::Stored => offsets::query(group, &term_queue(group, &queue.topic, &queue.broker)),
        }
    }
}

/// The answers so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Term {
    boot_ms: Option<Option<i64>>,
    epoch: Option<i64>,
    stored: Option<Option<i64>>,
}

impl Term {
    /// For a broker that cannot be asked.
    pub const IN_DOUBT: Term = Term { boot_ms: Some(None), epoch: Some(0), stored: Some(Some(UNKNOWN)) };

    /// A refusal is an answer too: at worst it makes the term look new.
    pub fn learn(&mut self, question: TermQuestion, reply: Frame, address: &str) -> Result<()> {
        let body = (reply.header.code == response::SUCCESS).then_some(&reply.body[..]);
        match question {
            TermQuestion::Boot => {
                let counters: Counters = body.map(fastjson::from_slice).transpose()?.unwrap_or_default();
                self.boot_ms = Some(counters.table.get("bootTimestamp").and_then(|text| text.parse().ok()));
            }
            TermQuestion::Epoch => {
                let epochs: Epochs = body.map(fastjson::from_slice).transpose()?.unwrap_or_default();
                self.epoch = Some(epochs.epoch_list.iter().map(|entry| entry.epoch).max().unwrap_or(0));
            }
            TermQuestion::Stored => self.stored = Some(offsets::stored(reply, address)?),
        }
        Ok(())
    }

    pub fn is_read(&self) -> bool {
        self.boot_ms.is_some() && self.epoch.is_some() && self.stored.is_some()
    }

    /// The stamp is part of it, since a placement under another one counts for nothing.
    fn present(&self, stamp: Stamp) -> Option<i64> {
        let (boot_ms, epoch) = (self.boot_ms??, self.epoch?);
        Some((hash(&format!("{boot_ms} {epoch} {stamp}")) >> 3) as i64 + UNKNOWN + 1)
    }

    /// Whether the group has been placed in this term.
    pub fn is_stored(&self, stamp: Stamp) -> bool {
        self.present(stamp).is_some_and(|present| self.stored == Some(Some(present)))
    }

    /// Whether it was last placed in another.
    pub fn is_new(&self, stamp: Stamp) -> bool {
        self.stored.flatten().is_some() && !self.is_stored(stamp)
    }

    pub fn store(&self, group: &str, queue: &Queue, stamp: Stamp) -> Frame {
        let place = term_queue(group, &queue.topic, &queue.broker);
        offsets::update(group, &place, self.present(stamp).unwrap_or(UNKNOWN))
    }
}

#[cfg(test)]
#[test]
fn a_restart_a_change_of_master_and_a_refusal_each_end_the_term() {
    use serde_json::json;

    let read = |boot: Option<&str>, epoch: i64, stored: i64| {
        let (mut term, success) = (Term::default(), || Frame::response(response::SUCCESS, 0));
        let replies = [
            boot.map_or(Frame::response(response::NO_PERMISSION, 0), |boot| {
                success().json(&json!({"table": {"bootTimestamp": boot}}))
            }),
            success().json(&json!({"epochList": [{"epoch": 1}, {"epoch": epoch}]})),
            success().number("offset", stored),
        ];
        for (question, reply) in TermQuestion::ALL.into_iter().zip(replies) {
            term.learn(question, reply, "broker").unwrap();
        }
        term
    };
    let stored = read(Some("500"), 2, 0).present(Stamp::PLAIN).unwrap();
    let is_new = |boot, epoch| read(boot, epoch, stored).is_new(Stamp::PLAIN);
    assert!(!is_new(Some("500"), 2));
    assert!(is_new(Some("900"), 2) && is_new(Some("500"), 4) && is_new(None, 2));
    assert!(Term::IN_DOUBT.is_new(Stamp::PLAIN));
}
