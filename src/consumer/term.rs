//! Tells whether a broker can have lost messages since a group that pops was placed there.
//!
//! Under POP the broker moves the offset, and a bookmark follows only later. If the broker loses its newest messages,
//! no record vouches for what lies in between. But it loses them only by a restart or by a change of master, and either
//! ends its *term*. So members leave the term on the broker, and in another one go back to the bookmark.

use std::time::Duration;

use crate::allocate::hash;
use crate::consumer::marks::{Stamp, term_queue};
use crate::error::Result;
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::codes::{request, response};
use crate::wire::reports::{Counters, Epochs};
use crate::wire::{Frame, fastjson, offsets};

/// Is stored where a broker does not tell its term, and equals none.
const UNKNOWN: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TermQuestion {
    /// Their version is new at each start, and at each change of them.
    Settings,
    /// They have the time of the start, and need no permission. But a broker walks its whole timer wheel for them.
    Counters,
    /// A controller changes a node's role without a restart.
    Epoch,
    Stored,
}

impl TermQuestion {
    /// The least time that it is waited for.
    pub fn patience(self) -> Duration {
        match self {
            // An ordinary read, which peers may be waiting for.
            TermQuestion::Stored => Duration::ZERO,
            // Asking again would add to the work of a broker that is behind with these.
            _ => ms(20_000),
        }
    }

    /// Of `queue`, only the topic and the broker count.
    pub fn request(self, group: &str, queue: &Queue) -> Frame {
        match self {
            TermQuestion::Settings => Frame::request(request::GET_BROKER_CONFIG),
            TermQuestion::Counters => Frame::request(request::GET_BROKER_RUNTIME_INFO),
            TermQuestion::Epoch => Frame::request(request::GET_BROKER_EPOCH_CACHE),
            TermQuestion::Stored => offsets::query(group, &term_queue(group, &queue.topic, &queue.broker)),
        }
    }
}

/// The answers so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Term {
    pub next_question: Option<TermQuestion>,
    /// A hash of what tells one start of the broker from another.
    start: Option<u64>,
    epoch: i64,
    stored: Option<i64>,
}

impl Term {
    pub const UNREAD: Term =
        Term { next_question: Some(TermQuestion::Settings), start: None, epoch: 0, stored: None };
    /// For a broker that cannot be asked.
    pub const IN_DOUBT: Term = Term { next_question: None, stored: Some(UNKNOWN), ..Term::UNREAD };

    /// Takes the reply to the next question. A refusal is an answer too: at worst it makes the term look new.
    pub fn learn(&mut self, reply: Frame, address: &str) -> Result<()> {
        if reply.header.code == response::SYSTEM_BUSY {
            return Err(reply.refusal(address));
        }
        let body = (reply.header.code == response::SUCCESS).then_some(&reply.body[..]);
        self.next_question = match self.next_question {
            Some(TermQuestion::Settings) => {
                self.start = body.and(reply.header.fields.get("version")).map(hash);
                Some(if self.start.is_some() { TermQuestion::Epoch } else { TermQuestion::Counters })
            }
            Some(TermQuestion::Counters) => {
                let counters: Counters = body.map(fastjson::from_slice).transpose()?.unwrap_or_default();
                self.start = counters.table.get("bootTimestamp").map(|time| hash(time));
                Some(TermQuestion::Epoch)
            }
            Some(TermQuestion::Epoch) => {
                let epochs: Epochs = body.map(fastjson::from_slice).transpose()?.unwrap_or_default();
                self.epoch = epochs.epoch_list.iter().map(|entry| entry.epoch).max().unwrap_or(0);
                Some(TermQuestion::Stored)
            }
            Some(TermQuestion::Stored) | None => {
                self.stored = offsets::stored(reply, address)?;
                None
            }
        };
        Ok(())
    }

    /// The stamp is part of it, since a placement under another one counts for nothing.
    fn present(&self, stamp: Stamp) -> Option<i64> {
        Some((hash(&format!("{} {} {stamp}", self.start?, self.epoch)) >> 3) as i64 + UNKNOWN + 1)
    }

    /// Whether the group has been placed in this term.
    pub fn is_stored(&self, stamp: Stamp) -> bool {
        self.stored.is_some() && self.stored == self.present(stamp)
    }

    /// Whether it was last placed in another.
    pub fn is_new(&self, stamp: Stamp) -> bool {
        self.stored.is_some() && !self.is_stored(stamp)
    }

    pub fn store(&self, group: &str, queue: &Queue, stamp: Stamp) -> Frame {
        let place = term_queue(group, &queue.topic, &queue.broker);
        offsets::update(group, &place, self.present(stamp).unwrap_or(UNKNOWN))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The broker tells its `start` in answer to one of the questions, and refuses the other.
    fn read(telling: TermQuestion, start: &str, epoch: i64, stored: i64) -> Term {
        let (mut term, success) = (Term::UNREAD, || Frame::response(response::SUCCESS, 0));
        while let Some(question) = term.next_question {
            assert!(term.learn(Frame::response(response::SYSTEM_BUSY, 0), "broker").is_err());
            let reply = match question {
                TermQuestion::Epoch => {
                    success().json(&json!({"epochList": [{"epoch": 1}, {"epoch": epoch}]}))
                }
                TermQuestion::Stored => success().number("offset", stored),
                _ if question != telling => Frame::response(response::NO_PERMISSION, 0),
                TermQuestion::Settings => success().text("version", start),
                TermQuestion::Counters => success().json(&json!({"table": {"bootTimestamp": start}})),
            };
            term.learn(reply, "broker").unwrap();
        }
        term
    }

    #[test]
    fn a_restart_a_change_of_master_and_a_refusal_each_end_the_term() {
        for telling in [TermQuestion::Settings, TermQuestion::Counters] {
            let stored = read(telling, "500", 2, 0).present(Stamp::PLAIN).unwrap();
            let is_new = |telling, start, epoch| read(telling, start, epoch, stored).is_new(Stamp::PLAIN);
            assert!(!is_new(telling, "500", 2));
            assert!(is_new(telling, "900", 2) && is_new(telling, "500", 4));
            assert!(is_new(TermQuestion::Stored, "500", 2));
        }
        assert!(Term::IN_DOUBT.is_new(Stamp::PLAIN));
    }
}
