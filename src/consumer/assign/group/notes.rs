//! How members that may not ask each other tell their subscriptions: by writing and reading [notes](Note).

use std::collections::BTreeMap;
use std::time::Duration;

use crate::consumer::assign::request::Request;
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::context::Context;
use crate::consumer::marks::note_queue;
use crate::consumer::note::{Digest, Note, row_of, signature};
use crate::consumer::topics::Subscriptions;
use crate::error::Result;
use crate::machine::Address;
use crate::time::{Time, back_off, ms};
use crate::wire::{Frame, offsets};

/// A peer that went by an older list of members may have written over the row.
const WRITE_AGAIN: Duration = ms(5000);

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

    /// `is_read` says that some peer may go by notes.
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
            sessions.force_nudge(address, now);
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
        let theirs = if digest == own.0 { Some(own.1.clone()) } else { Note::read(&rows, digest) };
        let Some(theirs) = theirs else { return Finding::Missing };
        self.understood = Some(digest);
        Finding::New(theirs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::filter::Filter;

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
    fn only_a_whole_and_sound_text_is_believed() {
        let theirs = subscriptions(Filter::sql("region = '东\0'\nAND note = '\"'"));
        assert_eq!(read(&Note::of(&theirs), |row| row), Finding::New(theirs.clone()));
        assert_eq!(read(&Note::of(&theirs), |row| row ^ 1), Finding::Missing);
        let too_long = Note::of(&subscriptions(Filter::tags(&"a".repeat(8000))));
        assert_eq!(read(&too_long, |row| row), Finding::Missing);
    }
}
