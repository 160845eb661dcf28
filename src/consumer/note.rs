//! A member's subscriptions as rows among the group's offsets, which any subscriber may store and read. This is a
//! stored format, which `docs/starting.md` describes.
//!
//! Each member keeps a digest in a row of its own, on every node. While members differ, they also spell their
//! subscriptions out, in rows that the digest leads to.

use super::marks::note_text_queue;
use super::topics::Subscriptions;
use crate::allocate::hash;
use crate::queue::Queue;
use crate::wire::filter::Filter;

/// Brokers never drop a row, and each start of a member has a new id. So ids share this many.
const HOME_ROWS: u64 = 256;
const SIGNATURE_BITS: u32 = 22;
const LENGTH_BITS: u32 = 10;
const HASH_BITS: u32 = 30;
const BYTES_IN_ROW: usize = 7;

/// How many rows a text takes, or 0 if it is too long for them, and a hash of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Digest(u64);

impl Digest {
    fn of(text: &str) -> Digest {
        let rows = Some(text.len().div_ceil(BYTES_IN_ROW) as u64).filter(|rows| *rows < 1 << LENGTH_BITS);
        Digest(rows.unwrap_or(0) << HASH_BITS | hash(text) >> (64 - HASH_BITS))
    }

    pub fn rows(self) -> usize {
        (self.0 >> HASH_BITS) as usize
    }

    pub fn text_queue(self, group: &str, row: usize) -> Queue {
        note_text_queue(group, self.0 + row as u64)
    }

    pub fn encode(self, member: &str) -> i64 {
        (signature(member) << (LENGTH_BITS + HASH_BITS) | self.0) as i64
    }

    /// Gives nothing for what another member has left in the row.
    pub fn decode(value: i64, member: &str) -> Option<Digest> {
        let digest = Digest(value as u64 & ((1 << (LENGTH_BITS + HASH_BITS)) - 1));
        (digest.encode(member) == value).then_some(digest)
    }
}

/// Never 0, which 4.9 says for none.
pub(super) fn signature(member: &str) -> u64 {
    (hash(member) >> 32) % ((1 << SIGNATURE_BITS) - 1) + 1
}

/// Of members whose ids lead to one row, the later ones move up. All work that out from the node's list.
pub(super) fn row_of(member: &str, members: &[String]) -> u64 {
    let own = (hash(member) % HOME_ROWS, member);
    let mut earlier: Vec<_> =
        members.iter().map(|id| (hash(id) % HOME_ROWS, id.as_str())).filter(|other| *other < own).collect();
    earlier.sort_unstable();
    earlier.dedup();
    earlier.iter().fold(0, |free, (home, _)| free.max(*home) + 1).max(own.0)
}

/// A member's subscriptions, as they are stored.
pub(crate) struct Note {
    pub digest: Digest,
    text: String,
}

impl Note {
    pub fn of(subscriptions: &Subscriptions) -> Note {
        let entries = subscriptions.iter().map(|(topic, filter)| {
            let subscription = filter.subscription(topic, 0);
            [subscription.topic, subscription.expression_type, subscription.sub_string]
        });
        let text = serde_json::Value::from_iter(entries).to_string();
        Note { digest: Digest::of(&text), text }
    }

    pub fn text_row(&self, row: usize) -> i64 {
        let (rest, mut bytes) = (&self.text.as_bytes()[row * BYTES_IN_ROW..], [0; 8]);
        let length = rest.len().min(BYTES_IN_ROW);
        bytes[..length].copy_from_slice(&rest[..length]);
        i64::from_le_bytes(bytes)
    }

    /// Gives nothing if the rows are not those of the digest.
    pub fn read(rows: &[i64], digest: Digest) -> Option<Subscriptions> {
        let bytes = rows.iter().flat_map(|row| row.to_le_bytes()).filter(|byte| *byte != 0).collect();
        Note::parse(&String::from_utf8(bytes).ok().filter(|text| Digest::of(text) == digest)?)
    }

    pub fn parse(text: &str) -> Option<Subscriptions> {
        let entries = serde_json::from_str::<Vec<[String; 3]>>(text).ok()?.into_iter();
        let read = |[topic, kind, expression]: [String; 3]| {
            let filter = if kind == "SQL92" { Filter::sql(&expression) } else { Filter::tags(&expression) };
            Some((topic, filter.ok()?))
        };
        entries.map(read).collect()
    }
}

impl Default for Note {
    fn default() -> Note {
        Note::of(&Subscriptions::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::marks::note_queue;
    use crate::wire::offsets;

    #[test]
    fn the_stored_format_never_changes() {
        let note = Note::of(&[("orders".into(), Filter::tags("b||a").unwrap())].into());
        assert_eq!(note.text, r#"[["orders","TAG","a || b"]]"#);
        let stored = [
            note_queue("g", row_of("peer", &[])).id.into(),
            note.digest.encode("peer"),
            note.digest.text_queue("g", 3).id.into(),
            note.text_row(3),
        ];
        assert_eq!(stored, [2_146_959_466, 1_916_728_047_499_829_837, 2_147_246_672, 102_654_590_197_884]);
    }

    #[test]
    fn what_another_member_left_is_no_note() {
        let digest = Note::default().digest;
        assert_eq!([digest.encode("gone"), 0].map(|value| Digest::decode(value, "peer")), [None, None]);
        assert!(offsets::is_offset(Digest((1 << (LENGTH_BITS + HASH_BITS)) - 1).encode("peer")));
    }

    #[test]
    fn listed_members_never_share_a_row() {
        let members: Vec<String> = (0..300).map(|number| format!("member-{number}")).collect();
        let rows: std::collections::BTreeSet<u64> = members.iter().map(|id| row_of(id, &members)).collect();
        assert_eq!(rows.len(), members.len());
        assert!(rows.iter().all(|row| *row < HOME_ROWS + 300));
    }
}
