//! What members keep on brokers beside offsets. These are stored formats, which `docs/starting.md` describes.
//!
//! A broker stores one number for each group, topic and queue id, and checks no queue id. So a mark is the group's
//! offset on a queue that does not exist. Marks are kept under the retry topic, which outlives the other topics.

use std::fmt;

use crate::allocate::hash;
use crate::names::retry_topic;
use crate::queue::Queue;
use crate::wire::record::Head;

/// On a topic itself, where members that know no [`Mark`] keep the time at which their group began to read it.
pub(crate) const FIRST_START_QUEUE_ID: i32 = i32::MAX;

const BOOKMARK_QUEUE_IDS: std::ops::Range<u64> = 1 << 20..1 << 30;
const TERM_QUEUE_IDS: std::ops::Range<u64> = 1 << 30..5 << 28;
const STEWARD_QUEUE_IDS: std::ops::Range<u64> = 5 << 28..3 << 29;
const MARK_QUEUE_IDS: std::ops::Range<u64> = 3 << 29..(1 << 31) - (1 << 20);
const NOTE_QUEUE_IDS: std::ops::Range<u64> = (1 << 31) - (1 << 19)..(1 << 31) - (1 << 18);
const NOTE_TEXT_QUEUE_IDS: std::ops::Range<u64> = NOTE_QUEUE_IDS.end..NOTE_QUEUE_IDS.end + (1 << 16);

const ORIGIN_BITS: u32 = 19;
const TIME_BITS: u32 = 42;
const OFFSET_BITS: u32 = 36;
const FINGERPRINT_BITS: u32 = 18;
const TOPIC_BITS: u32 = 8;

fn low_bits(value: u64, count: u32) -> u64 {
    value & ((1 << count) - 1)
}

fn spare_queue(group: &str, broker: &str, ids: std::ops::Range<u64>, number: u64) -> Queue {
    Queue::new(retry_topic(group), broker, (ids.start + number % (ids.end - ids.start)) as i32)
}

/// Where a closing member shows that it is still draining.
pub(super) fn drain_sign_queue(group: &str, broker: &str) -> Queue {
    Queue::new(retry_topic(group), broker, MARK_QUEUE_IDS.end as i32)
}

/// Where a member leaves a digest of its subscriptions, on any node.
pub(crate) fn note_queue(group: &str, row: u64) -> Queue {
    spare_queue(group, "", NOTE_QUEUE_IDS, row)
}

/// Where it leaves a piece of their text.
pub(super) fn note_text_queue(group: &str, row: u64) -> Queue {
    spare_queue(group, "", NOTE_TEXT_QUEUE_IDS, row)
}

/// Where members that pop leave the broker's [term](super::term).
pub(super) fn term_queue(group: &str, topic: &str, broker: &str) -> Queue {
    spare_queue(group, broker, TERM_QUEUE_IDS, hash(topic))
}

/// Tells one first subscription of a group from another. There are two if the second could not see the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OriginId(u32);

impl OriginId {
    /// Of a group that had offsets before it had marks, that did not start at the end, or whose topic was empty.
    pub const PLAIN: OriginId = OriginId(0);

    pub fn successor(self) -> OriginId {
        OriginId(self.0 % ((1 << ORIGIN_BITS) - 1) + 1)
    }

    /// Members that subscribe together see the same masters, and so agree.
    pub fn of(masters: &str) -> OriginId {
        OriginId((hash(masters) % ((1 << ORIGIN_BITS) - 1)) as u32 + 1)
    }
}

/// Ties a bookmark to the mark that it was made under. If the group turns out to have begun earlier, it is void.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stamp(u32);

impl Stamp {
    /// Of the [plain](OriginId::PLAIN) origin, and of the retry topic, which has no mark.
    pub const PLAIN: Stamp = Stamp(0);

    pub fn of(mark: Option<Mark>) -> Stamp {
        mark.map_or(Stamp::PLAIN, Mark::stamp)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Says that the group reads a topic, and where it began on one broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mark {
    pub origin: OriginId,
    /// What the broker stored from this time on, by its own clock, is the group's to read.
    pub began_ms: i64,
    /// A first subscription marks every broker before it seals any. So once one is sealed, a broker without a
    /// mark was not part of it.
    pub is_sealed: bool,
}

impl Mark {
    /// As `began_ms`: all that the broker has.
    pub const BEGINNING: i64 = 1;

    pub fn queue(group: &str, topic: &str, broker: &str) -> Queue {
        spare_queue(group, broker, MARK_QUEUE_IDS, hash(topic))
    }

    pub fn is_mark_queue(queue: &Queue) -> bool {
        MARK_QUEUE_IDS.contains(&(queue.id as u64))
    }

    pub fn stamp(self) -> Stamp {
        match self.origin {
            OriginId::PLAIN => Stamp::PLAIN,
            _ => Stamp(hash(itoa::Buffer::new().format(Mark { is_sealed: true, ..self }.encode())) as u32),
        }
    }

    pub fn encode(self) -> i64 {
        let began_ms = self.began_ms.clamp(Mark::BEGINNING, (1 << TIME_BITS) - 1);
        (began_ms << ORIGIN_BITS | i64::from(self.origin.0)) << 1 | i64::from(self.is_sealed)
    }

    /// 4.9 says 0 for none.
    pub fn decode(value: i64) -> Option<Mark> {
        let origin = OriginId(low_bits(value as u64 >> 1, ORIGIN_BITS) as u32);
        let began_ms = value >> (1 + ORIGIN_BITS);
        (began_ms > 0).then_some(Mark { origin, began_ms, is_sealed: value & 1 == 1 })
    }
}

/// Who vouches that a broker will pop a topic from the right place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Steward {
    None,
    /// Nobody, since the group has pulled.
    Pulled,
    /// By a hash of its id.
    Member(i64),
}

impl Steward {
    pub fn of(member: &str) -> Steward {
        Steward::Member((hash(member) >> 3) as i64 + 2)
    }

    pub fn queue(group: &str, topic: &str, broker: &str) -> Queue {
        spare_queue(group, broker, STEWARD_QUEUE_IDS, hash(topic))
    }

    pub fn encode(self) -> i64 {
        match self {
            Steward::None => 0,
            Steward::Pulled => 1,
            Steward::Member(tag) => tag,
        }
    }

    pub fn decode(value: Option<i64>) -> Steward {
        match value {
            None | Some(..=0) => Steward::None,
            Some(1) => Steward::Pulled,
            Some(tag) => Steward::Member(tag),
        }
    }
}

/// A message that the group has finished, or popped. While the queue still has it, the group's offset means what it did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bookmark {
    pub offset: i64,
    pub fingerprint: u32,
}

impl Bookmark {
    /// Stands before the first offset, where no message can be checked.
    pub const NONE: Bookmark = Bookmark { offset: -1, fingerprint: 0 };

    /// Replicas hold the same bytes, and a broker never stores two records at one place in the same millisecond.
    #[inline]
    pub fn fingerprint(head: &Head<'_>) -> u32 {
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        let mixed =
            ((head.commit_log_offset as u64).wrapping_mul(ODD) ^ head.store_ms as u64).wrapping_mul(ODD);
        ((mixed >> (64 - FINGERPRINT_BITS)) as u32).max(1)
    }

    pub fn queue(group: &str, queue: &Queue) -> Queue {
        spare_queue(group, &queue.broker, BOOKMARK_QUEUE_IDS, (hash(&queue.topic) >> 1) + queue.id as u64)
    }

    pub fn encode(self, topic: &str, stamp: Stamp) -> i64 {
        self.encode_with(topic_tag(topic), stamp)
    }

    /// For a queue whose offset the broker moves, and so may be past its bookmark.
    pub fn encode_popped(self, topic: &str, stamp: Stamp) -> i64 {
        self.encode_with(popped_tag(topic), stamp)
    }

    fn encode_with(self, tag: u64, stamp: Stamp) -> i64 {
        let place = if self.offset + 1 < 1 << OFFSET_BITS { (self.offset + 1) as u64 } else { 0 };
        let fingerprint = if place == 0 { 0 } else { self.fingerprint ^ stamp.0 };
        let fingerprint = low_bits(fingerprint.into(), FINGERPRINT_BITS);
        ((place << FINGERPRINT_BITS | fingerprint) << TOPIC_BITS | tag) as i64
    }

    pub fn is_popped(value: i64, topic: &str) -> bool {
        low_bits(value as u64, TOPIC_BITS) == popped_tag(topic)
    }

    /// Gives nothing for the bookmark of another topic whose queue id is the same.
    pub fn decode(value: i64, topic: &str, stamp: Stamp) -> Option<Bookmark> {
        let tags = [topic_tag(topic), popped_tag(topic)];
        let value = Some(value as u64).filter(|value| tags.contains(&low_bits(*value, TOPIC_BITS)))?;
        let fingerprint = low_bits(value >> TOPIC_BITS ^ u64::from(stamp.0), FINGERPRINT_BITS) as u32;
        Some(match value >> (TOPIC_BITS + FINGERPRINT_BITS) {
            0 => Bookmark::NONE,
            place => Bookmark { offset: place as i64 - 1, fingerprint },
        })
    }
}

/// Never 0, which 4.9 says for none.
fn topic_tag(topic: &str) -> u64 {
    (hash(topic) >> 32) % ((1 << TOPIC_BITS) - 1) + 1
}

fn popped_tag(topic: &str) -> u64 {
    topic_tag(topic) % ((1 << TOPIC_BITS) - 1) + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::offsets::is_offset;

    #[test]
    fn the_stored_formats_never_change() {
        let (origin, queue) = (OriginId::of("10.0.0.1:10911;"), Queue::new("orders", "broker-a", 3));
        let mark = Mark { origin, began_ms: 1_800_000_000_000, is_sealed: true };
        let bookmark = Bookmark { offset: 41, fingerprint: 77 };
        let stored = [
            Mark::queue("g", "orders", "broker-a").id.into(),
            mark.encode(),
            Bookmark::queue("g", &queue).id.into(),
            bookmark.encode("orders", mark.stamp()),
            bookmark.encode_popped("orders", Stamp::PLAIN),
            term_queue("g", "orders", "broker-a").id.into(),
        ];
        assert_eq!(
            stored,
            [
                1_700_557_353,
                1_887_436_800_001_045_915,
                623_786_263,
                2_821_134_951,
                2_818_592_104,
                1_224_503_849
            ]
        );
        assert_eq!(Mark::decode(stored[1]), Some(mark));
        assert_eq!(Bookmark::decode(stored[3], "orders", mark.stamp()), Some(bookmark));
        assert_eq!(Bookmark::decode(stored[4], "orders", Stamp::PLAIN), Some(bookmark));
        assert_eq!([3, 4].map(|at| Bookmark::is_popped(stored[at], "orders")), [false, true]);
    }

    #[test]
    fn a_bookmark_holds_only_for_its_topic_and_beginning() {
        let bookmark = Bookmark { offset: 41, fingerprint: 77 };
        let stamp =
            |masters, began_ms| Mark { origin: OriginId::of(masters), began_ms, is_sealed: true }.stamp();
        let value = bookmark.encode("orders", stamp("a", 500));
        for other in [Stamp::PLAIN, stamp("b", 500), stamp("a", 499)] {
            assert_ne!(Bookmark::decode(value, "orders", other), Some(bookmark));
        }
        assert_eq!(Bookmark::decode(value, "refunds", stamp("a", 500)), None);
        assert_eq!(Bookmark::decode(0, "orders", Stamp::PLAIN), None);
    }

    #[test]
    fn the_largest_values_are_still_offsets() {
        let origin = OriginId((1 << ORIGIN_BITS) - 1);
        assert!(is_offset(Mark { origin, began_ms: i64::MAX, is_sealed: true }.encode()));
        for offset in [(1 << OFFSET_BITS) - 2, 1 << 61] {
            assert!(is_offset(Bookmark { offset, fingerprint: u32::MAX }.encode("orders", Stamp(u32::MAX))));
        }
    }
}
