//! How members that may not ask each other tell their subscriptions: by notes among the group's offsets, which any
//! subscriber may store and read. This is a stored format, which `docs/starting.md` describes.
//!
//! Each member keeps a digest in a row of its own, on every node. While members differ, they also spell their
//! subscriptions out, in rows that the digest leads to.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::allocate::hash;
use crate::consumer::assign::request::Request;
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::context::Context;
use crate::consumer::marks::{note_queue, note_text_queue};
use crate::consumer::topics::Subscriptions;
use crate::error::Result;
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::filter::Filter;
use crate::wire::{Frame, offsets};

/// Brokers never drop a row, and each start of a member has a new id. So ids share this many.
const HOME_ROWS: u64 = 256;
const SIGNATURE_BITS: u32 = 22;
const LENGTH_BITS: u32 = 10;
const HASH_BITS: u32 = 30;
const BYTES_IN_ROW: usize = 7;
/// A peer that went by an older list of members may have written over the row.
const WRITE_AGAIN: Duration = ms(5000);

/// How many rows a text takes, or 0 if it is too long for them, and a hash of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Digest(u64);

impl Digest {
    fn of(text: &str) -> Digest {
        let rows = Some(text.len().div_ceil(BYTES_IN_ROW) as u64).filter(|rows| *rows < 1 << LENGTH_BITS);
        Digest(rows.unwrap_or(0) << HASH_BITS | hash(text) >> (64 - HASH_BITS))
    }

    fn rows(self) -> usize {
        (self.0 >> HASH_BITS) as usize
    }

    fn text_queue(self, group: &str, row: usize) -> Queue {
        note_text_queue(group, self.0 + row as u64)
    }

    fn encode(self, member: &str) -> i64 {
        (signature(member) << (LENGTH_BITS + HASH_BITS) | self.0) as i64
    }

    /// Gives nothing for what another member has left in the row.
    fn decode(value: i64, member: &str) -> Option<Digest> {
        let digest = Digest(value as u64 & ((1 << (LENGTH_BITS + HASH_BITS)) - 1));
        (digest.encode(member) == value).then_some(digest)
    }
}

/// Never 0, which 4.9 says for none.
fn signature(member: &str) -> u64 {
    (hash(member) >> 32) % ((1 << SIGNATURE_BITS) - 1) + 1
}

/// Of members whose ids lead to one row, the later ones move up. All work that out from the node's list.
fn row_of(member: &str, members: &[String]) -> u64 {
    let own = (hash(member) % HOME_ROWS, member);
    let mut earlier: Vec<_> =
        members.iter().map(|id| (hash(id) % HOME_ROWS, id.as_str())).filter(|other| *other < own).collect();
    earlier.sort_unstable();
    earlier.dedup();
    earlier.iter().fold(0, |free, (home, _)| free.max(*home) + 1).max(own.0)
}

/// A member's subscriptions, as they are stored.
pub(super) struct Note {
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

    fn text_row(&self, row: usize) -> i64 {
        let (rest, mut bytes) = (&self.text.as_bytes()[row * BYTES_IN_ROW..], [0; 8]);
        let length = rest.len().min(BYTES_IN_ROW);
        bytes[..length].copy_from_slice(&rest[..length]);
        i64::from_le_bytes(bytes)
    }
}

impl Default for Note {
    fn default() -> Note {
        Note::of(&Subscriptions::new())
    }
}

/// Gives nothing if the rows are not those of the digest.
fn parse(rows: &[i64], digest: Digest) -> Option<Subscriptions> {
    let bytes = rows.iter().flat_map(|row| row.to_le_bytes()).filter(|byte| *byte != 0).collect();
    let text = String::from_utf8(bytes).ok().filter(|text| Digest::of(text) == digest)?;
    let entries = serde_json::from_str::<Vec<[String; 3]>>(&text).ok()?.into_iter();
    let read = |[topic, kind, expression]: [String; 3]| {
        let filter = if kind == "SQL92" { Filter::sql(&expression) } else { Filter::tags(&expression) };
        Some((topic, filter.ok()?))
    };
    entries.map(read).collect()
}

/// Keeps the member's own note on every node that lists it.
#[derive(Default)]
pub(super) struct Writer {
    nodes: BTreeMap<Address, Writing>,
}

#[derive(Clone, Copy, PartialEq)]
struct Contents {
    row: u64,
    digest: Digest,
    signature: u64,
    text_rows: usize,
}

#[derive(Default)]
struct Writing {
    contents: Option<Contents>,
    /// The write to make next: 0 for the digest, and then each row of the text.
    step: usize,
    /// One at a time, so that an old digest cannot overtake a new one.
    in_flight: Option<Contents>,
    due: Time,
    failures: u32,
    /// The digest replaces another, and peers have yet to hear of that.
    is_news: bool,
}

impl Writer {
    pub fn advance(&mut self, note: &Note, spells_out: bool, sessions: &mut Sessions, cx: &mut Context<'_>) {
        let (group, member) = (cx.member.group(), cx.member.client_id());
        let rows: BTreeMap<Address, u64> = (sessions.lists())
            .filter(|_| cx.member.is_in_group() && !sessions.is_outside())
            .map(|(address, members)| (address.clone(), row_of(member, members)))
            .collect();
        // A node that returns may have lost the note.
        self.nodes.retain(|address, node| rows.contains_key(address) || node.in_flight.is_some());
        let (digest, text_rows) = (note.digest, if spells_out { note.digest.rows() } else { 0 });
        for (address, row) in rows {
            let node = self.nodes.entry(address.clone()).or_default();
            let contents = Contents { row, digest, signature: signature(member), text_rows };
            if let Some(old) = node.contents.replace(contents).filter(|old| *old != contents) {
                node.is_news |= old.digest != digest;
                (node.step, node.due) = (0, cx.now);
            }
            if node.in_flight.is_none() && cx.is_due(node.due) {
                node.in_flight = Some(contents);
                let frame = match node.step.checked_sub(1) {
                    None => offsets::update(group, &note_queue(group, row), digest.encode(member)),
                    Some(row) => offsets::update(group, &digest.text_queue(group, row), note.text_row(row)),
                };
                sessions.outbox.send(&address, frame, Request::WriteNote);
            }
        }
    }

    /// `is_read` says that peers are known to go by notes.
    pub fn handle_reply(
        &mut self,
        (address, result): (&str, Result<Frame>),
        is_read: bool,
        sessions: &mut Sessions,
        now: Time,
    ) {
        let Some(node) = self.nodes.get_mut(address) else { return };
        let Some(written) = node.in_flight.take().filter(|sent| node.contents == Some(*sent)) else { return };
        if result.and_then(|reply| reply.success(address)).is_err() {
            node.failures = node.failures.saturating_add(1);
            let longest = if is_read { ms(1000) } else { ms(30_000) };
            (node.step, node.due) = (0, now + back_off(node.failures, ms(50), longest));
            return;
        }
        if node.step == 0 && std::mem::take(&mut node.is_news) && is_read {
            sessions.nudge(address, now);
        }
        node.step += 1;
        if node.step > written.text_rows {
            (node.step, node.failures) = (0, 0);
            node.due = if is_read { now + WRITE_AGAIN } else { Time::NEVER };
        }
    }

    pub fn write_again(&mut self, now: Time) {
        self.nodes.values_mut().for_each(|node| node.due = now);
    }
}

/// Reads one peer's note, a row at a time.
#[derive(Default)]
pub(super) struct Reader {
    /// What the peer's row last held.
    pub digest: Option<Digest>,
    /// That of the subscriptions which were last made out.
    understood: Option<Digest>,
    /// The rows so far, while the text is being read.
    text: Option<Vec<i64>>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    /// The row is empty or another member's, or the text is not all there.
    Missing,
    /// There is another row to read.
    Partial,
    Unchanged,
    New(Subscriptions),
}

impl Reader {
    /// The peer has left a digest, but what that stands for is not known.
    pub fn is_puzzled(&self) -> bool {
        self.digest != self.understood
    }

    pub fn question(&self, group: &str, member: &str, members: &[String]) -> Frame {
        let queue = match self.digest.zip(self.text.as_ref()) {
            Some((digest, rows)) => digest.text_queue(group, rows.len()),
            None => note_queue(group, row_of(member, members)),
        };
        offsets::query(group, &queue)
    }

    pub fn take_answer(
        &mut self,
        value: Option<i64>,
        member: &str,
        own: (Digest, &Subscriptions),
    ) -> Finding {
        let (text, Some(value)) = (self.text.take(), value) else { return Finding::Missing };
        let (digest, rows) = match (self.digest.zip(text), Digest::decode(value, member)) {
            (Some((digest, mut rows)), _) => {
                rows.push(value);
                (digest, rows)
            }
            (None, Some(digest)) => (*self.digest.insert(digest), Vec::new()),
            (None, None) => return Finding::Missing,
        };
        if !self.is_puzzled() {
            return Finding::Unchanged;
        }
        if digest != own.0 && rows.len() < digest.rows() {
            self.text = Some(rows);
            return Finding::Partial;
        }
        let theirs = if digest == own.0 { Some(own.1.clone()) } else { parse(&rows, digest) };
        let Some(theirs) = theirs else { return Finding::Missing };
        self.understood = Some(digest);
        Finding::New(theirs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscriptions(filter: Result<Filter>) -> Subscriptions {
        [("orders".into(), filter.unwrap())].into()
    }

    /// As a member with no subscriptions.
    fn read(note: &Note, spoil: impl Fn(i64) -> i64) -> Finding {
        let (mut reader, own) = (Reader::default(), (Note::default().digest, &Subscriptions::new()));
        let mut finding = reader.take_answer(Some(note.digest.encode("peer")), "peer", own);
        for row in 0..note.digest.rows() {
            assert_eq!(finding, Finding::Partial);
            finding = reader.take_answer(Some(spoil(note.text_row(row))), "peer", own);
        }
        assert_eq!(reader.is_puzzled(), finding == Finding::Missing);
        finding
    }

    #[test]
    fn the_stored_format_never_changes() {
        let note = Note::of(&subscriptions(Filter::tags("b||a")));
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
    fn only_a_whole_and_sound_text_is_believed() {
        let theirs = subscriptions(Filter::sql("region = '东\0'\nAND note = '\"'"));
        assert_eq!(read(&Note::of(&theirs), |row| row), Finding::New(theirs.clone()));
        assert_eq!(read(&Note::of(&theirs), |row| row ^ 1), Finding::Missing);
        let too_long = Note::of(&subscriptions(Filter::tags(&"a".repeat(8000))));
        assert_eq!(read(&too_long, |row| row), Finding::Missing);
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
