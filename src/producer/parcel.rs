//! The messages of one request, from their acceptance to their results.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use rustc_hash::FxBuildHasher;

use super::encoded::{Encoded, Meter};
use super::ids::{MessageId, MessageIds};
use super::receipt::SendReceipt;
use super::sharing::Sharing;
use super::topic_type::{TopicType, key_alone, with_key_renamed};
use crate::config::Options;
use crate::error::Error;
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::codes::request;
use crate::wire::send::SendHeader;
use crate::wire::{Frame, transaction};

/// A batch entry's size, two unused numbers, flag and body length.
const ENTRY_HEAD_BYTES: usize = 20;
/// Keeps the reply, which lists an id for each message, small.
const BATCH_MAX_MESSAGES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    Any,
    /// Java's hash of the sharding key.
    Hashed(i32),
    Named(String, i32),
}

/// What a broker does with a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Plain,
    /// By a level.
    Delayed,
    /// Needs the timers of RocketMQ 5. A relative time counts from when the broker stores it.
    Timed {
        is_relative: bool,
    },
    /// It waits for the end of its transaction.
    Half,
    Request,
}

impl Kind {
    pub(super) fn is_timed(self) -> bool {
        matches!(self, Kind::Timed { .. })
    }
}

/// Who gets a message's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Recipient {
    /// An asynchronous send. The messages of a batch count up from this tag.
    Tag(u64),
    /// A thread that waits.
    Caller(u64),
    /// A one-way send.
    Nobody,
}

pub(super) struct Entry {
    pub id: MessageId,
    pub recipient: Recipient,
    /// The place among all the messages that the producer accepted.
    pub sequence: u64,
    /// Messages for one queue that have the same number here keep their order.
    pub order_key: u64,
    /// Where the entry ends in the encoded bytes.
    end: usize,
}

/// Messages encoded as a batch body, of which a single send uses parts.
pub(crate) struct Contents {
    encoded: Vec<u8>,
    entries: Vec<Entry>,
    /// What a request's header copies.
    header_bytes: usize,
    pub(super) target: Target,
    pub(super) sys_flag: i32,
    pub(super) kind: Kind,
    /// May join a batch that lingers.
    pub(super) mergeable: bool,
    pub(super) sharing: Sharing,
}

impl Contents {
    pub(super) fn new(target: Target) -> Contents {
        let (encoded, entries) = (Vec::new(), Vec::with_capacity(1));
        Contents {
            encoded,
            entries,
            header_bytes: 0,
            target,
            sys_flag: 0,
            kind: Kind::Plain,
            mergeable: false,
            sharing: Sharing::Never,
        }
    }

    pub(super) fn push(&mut self, flag: i32, body: &[u8], properties: &str, sharding_key: &str) {
        let size = ENTRY_HEAD_BYTES + body.len() + 2 + properties.len();
        self.encoded.reserve(size);
        self.encoded.put_u32(size as u32);
        self.encoded.put_u64(0);
        self.encoded.put_i32(flag);
        self.encoded.put_u32(body.len() as u32);
        self.encoded.put_slice(body);
        self.encoded.put_u16(properties.len() as u16);
        self.encoded.put_slice(properties.as_bytes());
        self.header_bytes = properties.len();
        self.entries.push(Entry {
            id: MessageId::BLANK,
            recipient: Recipient::Nobody,
            sequence: 0,
            order_key: FxBuildHasher.hash_one(sharding_key),
            end: self.encoded.len(),
        });
    }

    pub(super) fn len(&self) -> usize {
        self.encoded.len()
    }

    /// What these messages take of the send buffer.
    pub fn cost(&self) -> usize {
        self.encoded.len() + self.header_bytes + self.entries.len() * super::BOOKKEEPING_BYTES
    }
}

pub(super) struct Parcel {
    pub encoded: Encoded,
    pub entries: Vec<Entry>,
    pub target: Target,
    sys_flag: i32,
    pub kind: Kind,
    pub mergeable: bool,
    pub sharing: Sharing,
    /// Its messages were sent one by one, and not as a batch.
    is_joined: bool,
    /// Only for messages that share a request: what was added to the properties of each.
    pub stamp: Option<Arc<str>>,
    pub accepted: Time,
    pub deadline: Time,
    /// None until the first attempt ends, which keeps the usual parcel small.
    pub history: Option<Box<History>>,
}

/// See [`SendHeader`].
pub(super) struct Destination<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub template: &'a str,
    pub queue_id: i32,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// One for each attempt.
    pub tried: Vec<Address>,
    pub last_error: Option<Error>,
    pub possibly_stored: bool,
    /// Stored without its flush or replica, and sent again for that reason.
    pub receipts: Vec<SendReceipt>,
}

impl Parcel {
    pub fn new(
        contents: Contents,
        recipient: Recipient,
        first_sequence: u64,
        ids: &mut MessageIds,
        meter: &Meter,
        now: Time,
    ) -> Parcel {
        let Contents { mut encoded, mut entries, header_bytes, target, sys_flag, kind, mergeable, sharing } =
            contents;
        for (index, entry) in (0..).zip(&mut entries) {
            entry.id = ids.next(now);
            entry.sequence = first_sequence + index;
            entry.recipient = match recipient {
                Recipient::Tag(first) => Recipient::Tag(first.wrapping_add(index)),
                other => other,
            };
            // The id is the last property, and only its separator follows.
            encoded[entry.end - 1 - MessageId::LEN..entry.end - 1].copy_from_slice(entry.id.as_bytes());
        }
        encoded.shrink_to_fit();
        let charge = encoded.len() + header_bytes;
        Parcel {
            encoded: Encoded::new(encoded, charge, meter),
            entries,
            target,
            sys_flag,
            kind,
            mergeable: mergeable && recipient != Recipient::Nobody,
            sharing: if recipient == Recipient::Nobody { Sharing::Never } else { sharing },
            is_joined: false,
            stamp: None,
            accepted: now,
            deadline: Time::NEVER,
            history: None,
        }
    }

    pub fn is_one_way(&self) -> bool {
        self.entries[0].recipient == Recipient::Nobody
    }

    /// How many attempts it gets after the first.
    pub fn retries(&self, options: &Options) -> u32 {
        let is_async = matches!(self.entries[0].recipient, Recipient::Tag(_));
        options.send_async_retries.filter(|_| is_async).unwrap_or(options.send_retries)
    }

    pub fn tried(&self) -> &[Address] {
        self.history.as_ref().map_or(&[], |history| &history.tried)
    }

    /// Whether an asynchronous send has spent nearly all its time in the buffer. An attempt that is cut short
    /// would leave it possibly stored, and count against a sound broker.
    pub fn is_too_late(&self, slow_send: Duration, now: Time) -> bool {
        matches!(self.entries[0].recipient, Recipient::Tag(_))
            && self.history.is_none()
            && self.deadline - now < slow_send.min((now - self.accepted) / 4)
    }

    /// Whether a batch of `max_bytes` has room for both.
    pub fn can_absorb(&self, other: &Parcel, max_bytes: usize) -> bool {
        self.mergeable
            && other.mergeable
            && self.encoded.len() + other.encoded.len() <= max_bytes
            && self.entries.len() + other.entries.len() <= BATCH_MAX_MESSAGES
    }

    pub fn absorb(&mut self, mut other: Parcel) {
        other.entries.iter_mut().for_each(|entry| entry.end += self.encoded.len());
        self.encoded.extend(&other.encoded);
        self.entries.append(&mut other.entries);
        self.deadline = self.deadline.min(other.deadline);
        self.sharing = Sharing::Never;
        self.is_joined = true;
    }

    pub fn is_shared(&self) -> bool {
        self.stamp.is_some()
    }

    /// How many of its messages would each have had a request, beside the first.
    pub fn passengers(&self) -> usize {
        if self.is_shared() { self.entries.len() - 1 } else { 0 }
    }

    /// Whether both have yet to be tried, and have one time of birth, one deadline and the same retries.
    pub fn is_in_step_with(&self, other: &Parcel) -> bool {
        self.history.is_none()
            && other.history.is_none()
            && self.accepted.unix_ms() == other.accepted.unix_ms()
            && self.deadline.max(other.deadline) - self.deadline.min(other.deadline) <= ms(1)
            && discriminant(&self.entries[0].recipient) == discriminant(&other.entries[0].recipient)
    }

    /// Makes one request of this message and others that are in step with it. Each gets `stamp` after its properties.
    pub fn share_with(self, others: Vec<Parcel>, stamp: &Arc<str>, meter: &Meter) -> Parcel {
        let all = || std::iter::once(&self).chain(&others);
        let len = all().map(|parcel| parcel.encoded.len() + stamp.len()).sum();
        // What was accepted into a full buffer must not overfill it now.
        let charge = all().map(|parcel| parcel.encoded.charge()).sum::<usize>().min(len);
        let (mut encoded, mut entries) = (Vec::with_capacity(len), Vec::with_capacity(1 + others.len()));
        let (mut sharing, mut deadline) = (self.sharing, self.deadline);
        for parcel in all() {
            let (up_to_properties, properties) = parcel.encoded.split_at(body_end(&parcel.encoded));
            encoded.put_u32((parcel.encoded.len() + stamp.len()) as u32);
            encoded.put_slice(&up_to_properties[4..]);
            encoded.put_u16((properties.len() - 2 + stamp.len()) as u16);
            encoded.put_slice(&properties[2..]);
            encoded.put_slice(stamp.as_bytes());
            entries.push(Entry { end: encoded.len(), ..parcel.entries[0] });
            sharing = sharing.max(parcel.sharing);
            deadline = deadline.max(parcel.deadline);
        }
        let (encoded, stamp) = (Encoded::new(encoded, charge, meter), Some(stamp.clone()));
        Parcel { encoded, entries, sharing, is_joined: true, stamp, deadline, ..self }
    }

    /// Takes a shared request apart, into messages that go alone from now on.
    pub fn into_singles(mut self) -> Vec<Parcel> {
        let (stamp_len, mut start) = (self.stamp.as_ref().map_or(0, |stamp| stamp.len()), 0);
        let mut history = self.history.take();
        let mut receipts = history.as_mut().map(|it| std::mem::take(&mut it.receipts)).into_iter().flatten();
        let single = |entry: Entry| {
            // Its sizes still count the stamp, but only a batch would carry those.
            let encoded = self.encoded.part(std::mem::replace(&mut start, entry.end)..entry.end - stamp_len);
            let mut history = history.clone();
            history.iter_mut().for_each(|history| history.receipts.extend(receipts.next()));
            Parcel {
                entries: vec![Entry { end: encoded.len(), ..entry }],
                encoded,
                target: self.target.clone(),
                sharing: Sharing::Never,
                is_joined: false,
                stamp: None,
                history,
                ..self
            }
        };
        self.entries.into_iter().map(single).collect()
    }

    /// `marks` are more properties, for a single message.
    pub fn request(&mut self, to: &Destination<'_>, topic_type: TopicType, marks: &str) -> Frame {
        let (batch, encoded) = (self.entries.len() > 1, self.encoded.share());
        let header = SendHeader {
            group: to.group,
            topic: to.topic,
            template: to.template,
            queue_id: to.queue_id,
            sys_flag: self.sys_flag | if self.kind == Kind::Half { transaction::PREPARED } else { 0 },
            born_ms: self.accepted.unix_ms(),
        };
        // The field `m` makes it a batch under either code, but the ACL of 4.9 and 5.0 checks only a single send's.
        let code =
            if batch && !self.is_joined { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 };
        let frame = header.frame(code);
        let (flag, body_end, properties) = self.first_entry();
        let frame = match (batch, topic_type) {
            (false, TopicType::Normal) => frame.text("i", &(with_key_renamed(properties) + marks)),
            (false, _) if marks.is_empty() => frame.text("i", properties),
            (false, _) => frame.text("i", &[properties, marks].concat()),
            (true, TopicType::Fifo) => frame.text("i", &key_alone(properties).unwrap_or_default()),
            (true, _) => frame,
        };
        match batch {
            true => frame.text("h", "0").text("m", "true").body(encoded),
            false => frame.number("h", flag).body(encoded.slice(ENTRY_HEAD_BYTES..body_end)),
        }
    }

    pub fn has_sharding_key(&self) -> bool {
        key_alone(self.first_entry().2).is_some()
    }

    /// The size of each message's body, and its properties.
    pub fn messages(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut start = 0;
        self.entries.iter().map(move |entry| {
            let entry = &self.encoded[std::mem::replace(&mut start, entry.end)..entry.end];
            (body_end(entry) - ENTRY_HEAD_BYTES, &entry[body_end(entry) + 2..])
        })
    }

    /// The first message's flag, where its body ends, and its properties.
    fn first_entry(&self) -> (i32, usize, &str) {
        let (flag, body_end) = ((&self.encoded[ENTRY_HEAD_BYTES - 8..]).get_i32(), body_end(&self.encoded));
        let properties = &self.encoded[body_end + 2..self.entries[0].end];
        (flag, body_end, str::from_utf8(properties).expect("properties were text"))
    }
}

fn body_end(entry: &[u8]) -> usize {
    ENTRY_HEAD_BYTES + (&entry[ENTRY_HEAD_BYTES - 4..]).get_u32() as usize
}
