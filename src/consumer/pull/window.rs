//! The messages held for one queue: which may run next, and how far the queue may be committed.
//!
//! Each message gets a sequence number as it arrives. Unlike offsets, these have no gaps.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::chunks::{Chunks, Place};
use crate::config::Ordering;
use crate::consumer::delivery::{Chunk, Stored, Token};
use crate::consumer::marks::Bookmark;
use crate::consumer::memory::OVERHEAD_BYTES;
use crate::consumer::send_back::Fate;
use crate::consumer::source::Accepted;
use crate::error::Error;
use crate::flow::budget::Charge;
use crate::time::Time;

/// How many messages a report looks at for one whose key is free.
const FORESEEN_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Waiting,
    /// Delivered.
    Out(HeldToken),
    /// To be retried in place.
    Pausing,
    /// Being sent back to the broker.
    Returning,
    /// Acknowledged ahead of an earlier message of its ordered batch. That counts only if the earlier one ends too.
    Provisional,
    /// Its token was voided, and the window is about to be dropped.
    Abandoned,
    Done,
}

/// A token that needs less alignment, which keeps a slot small.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, packed(4))]
pub(super) struct HeldToken(pub Token);

// A window may have room for three times its slots.
const _: () = assert!(3 * size_of::<Slot>() <= OVERHEAD_BYTES);

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub offset: i64,
    /// Void once it is done.
    pub place: Place,
    pub key: u64,
    /// Of the record, or 0 if its offset is not exact.
    pub fingerprint: u32,
    pub size: u32,
    pub body_len: u32,
    /// Known only if inflating found no room.
    pub inflated_len: u32,
    pub retries: u32,
    pub state: State,
}

/// A failed message that a broker is yet to store again.
#[derive(Clone, Copy)]
pub(super) struct Returning {
    pub fate: Fate,
    /// When it is delivered in place, if no broker has taken it by then.
    pub deliver_at: Time,
    pub refusals: u32,
}

impl Returning {
    pub fn new(fate: Fate, deliver_at: Time) -> Returning {
        Returning { fate, deliver_at, refusals: 0 }
    }
}

/// Why a window has nothing to deliver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Block {
    Empty,
    /// An earlier message of an ordered queue is unfinished.
    Order,
    HotKey,
    Span,
    /// The span is used up by finished messages whose commit is not confirmed.
    Commit,
}

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub span: u32,
    /// How many messages may wait behind one key while later ones pass them.
    pub run_ahead: usize,
    pub draining: bool,
    /// The batch being filled, which may take several messages of an ordered queue.
    pub batch: u64,
}

pub(super) struct Window {
    ordering: Ordering,
    slots: VecDeque<Slot>,
    chunks: Chunks,
    overhead: Charge,
    /// The first slot's number. That slot is never done.
    pub base: u64,
    /// All before this is behind the offset that is known to be stored.
    pub committed: u64,
    /// The last message before the commit point, if that is known.
    pub last_finished: Option<Bookmark>,
    /// All before this has been delivered or put in a lane.
    cursor: u64,
    /// Nothing from here on is out or done.
    delivered_end: u64,
    /// Messages before the cursor that may run now.
    again: BTreeSet<u64>,
    later: BTreeSet<(Time, u64)>,
    /// For each key with a message under way, those that wait behind it.
    lanes: FxHashMap<u64, VecDeque<u64>>,
    returns: BTreeMap<u64, Returning>,
    /// The first message that was reported as holding others up, and the report.
    held: Option<(u64, Error)>,
    last_batch: u64,
    pub out: u32,
    pausing: u32,
    returning: u32,
    pub unfinished: u32,
    pub unfinished_bytes: usize,
}

impl Window {
    pub fn new(ordering: Ordering, overhead: Charge, base: u64) -> Window {
        Window {
            ordering,
            slots: VecDeque::new(),
            chunks: Chunks::default(),
            overhead,
            base,
            committed: base,
            last_finished: None,
            cursor: base,
            delivered_end: base,
            again: BTreeSet::new(),
            later: BTreeSet::new(),
            lanes: FxHashMap::default(),
            returns: BTreeMap::new(),
            held: None,
            last_batch: 0,
            out: 0,
            pausing: 0,
            returning: 0,
            unfinished: 0,
            unfinished_bytes: 0,
        }
    }

    pub fn end(&self) -> u64 {
        self.base + self.slots.len() as u64
    }

    pub fn first_unfinished(&self) -> Option<i64> {
        self.slots.front().map(|slot| slot.offset)
    }

    pub fn get(&self, number: u64) -> Option<&Slot> {
        self.slots.get(number.checked_sub(self.base)? as usize)
    }

    #[inline]
    pub fn slot(&mut self, number: u64) -> &mut Slot {
        &mut self.slots[(number - self.base) as usize]
    }

    /// None once the message is done.
    #[inline]
    pub fn stored(&self, number: u64) -> Option<Stored> {
        self.get(number)
            .filter(|slot| !matches!(slot.state, State::Done))
            .and_then(|slot| self.chunks.stored(slot.place))
    }

    /// The number of the attempt that is under way, or that comes next.
    pub fn attempt(&self, number: u64) -> u32 {
        let before = self.stored(number).map_or(0, |stored| stored.record().failed_attempts());
        before.saturating_add(self.get(number).map_or(0, |slot| slot.retries)).saturating_add(1)
    }

    /// For the slot that is pushed next.
    #[inline]
    pub fn hold(&mut self, chunk: &Arc<Chunk>, start: usize) -> Place {
        self.chunks.hold(chunk, start)
    }

    /// Voids the deliveries, and returns their tokens.
    pub fn abandon(&mut self) -> Vec<Token> {
        let mut tokens = Vec::with_capacity(self.out as usize);
        for slot in &mut self.slots {
            if let State::Out(HeldToken(token)) = slot.state {
                tokens.push(token);
                slot.state = State::Abandoned;
            }
        }
        tokens
    }

    /// The offset of the newest message that it holds or has finished.
    pub fn last_offset(&self) -> Option<i64> {
        self.slots.back().map(|slot| slot.offset).or(self.last_finished.map(|finished| finished.offset))
    }

    /// Messages that have never been offered.
    pub fn fresh(&self) -> u32 {
        (self.end() - self.cursor) as u32
    }

    pub fn has_waiting(&self) -> bool {
        self.fresh() > 0 || !self.again.is_empty()
    }

    /// Whether messages lie in lanes, behind others of their key.
    pub fn is_waiting_for_keys(&self) -> bool {
        self.lanes.values().any(|lane| !lane.is_empty())
    }

    /// From the first unfinished offset to the last that was delivered.
    pub fn span(&self) -> i64 {
        let last = self.delivered_end.checked_sub(1).and_then(|last| self.get(last));
        last.zip(self.slots.front()).map_or(0, |(last, first)| last.offset - first.offset + 1)
    }

    /// Finished messages that a commit could not cover, since an earlier one is unfinished.
    pub fn done_early(&self) -> u32 {
        self.slots.len() as u32 - self.unfinished
    }

    /// Messages with the application or on their way back to the broker.
    pub fn unsettled(&self) -> u32 {
        self.out + self.returning
    }

    /// Whether a commit now would repeat nothing.
    pub fn is_drained(&self) -> bool {
        self.unsettled() == 0 && self.done_early() == 0
    }

    /// Whether so much is finished that the commit should not wait for its timer.
    pub fn wants_commit(&self, span: u32) -> bool {
        let finished = self.base - self.committed;
        finished > 0 && (finished >= u64::from(span / 4) || self.cursor - self.committed >= u64::from(span))
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot, paid: &mut Charge) {
        self.overhead.take_from(paid, OVERHEAD_BYTES);
        self.unfinished += 1;
        self.unfinished_bytes += slot.size as usize;
        self.slots.push_back(slot);
    }

    /// The message to deliver next. On the way it moves those whose keys are busy into their lanes.
    #[inline(always)]
    pub fn peek(&mut self, bounds: Bounds) -> Result<u64, Block> {
        if bounds.draining {
            self.trim_delivered_end();
        }
        loop {
            let number = self.candidate(bounds)?;
            if self.ordering != Ordering::Key || number != self.cursor {
                return Ok(number);
            }
            let Some(lane) = self.lanes.get_mut(&self.slots[(number - self.base) as usize].key) else {
                return Ok(number);
            };
            lane.push_back(number);
            self.cursor += 1;
        }
    }

    /// The message that [`Window::peek`] looks at next, or what stops it.
    #[inline(always)]
    fn candidate(&self, bounds: Bounds) -> Result<u64, Block> {
        let is_busy = self.unsettled() + self.pausing > 0;
        if self.ordering == Ordering::Queue && is_busy && self.last_batch != bounds.batch {
            return Err(if self.has_waiting() { Block::Order } else { Block::Empty });
        }
        if bounds.draining {
            return self
                .again
                .first()
                .copied()
                .filter(|number| *number < self.delivered_end)
                .ok_or(Block::Empty);
        }
        if let Some(number) = self.again.first() {
            return Ok(*number);
        }
        let slot = self.slots.get((self.cursor - self.base) as usize).ok_or(Block::Empty)?;
        check_span(bounds.span, slot.offset - self.slots[0].offset, self.cursor - self.committed)?;
        match self.lanes.get(&slot.key) {
            Some(lane) if lane.len() >= bounds.run_ahead => Err(Block::HotKey),
            _ => Ok(self.cursor),
        }
    }

    /// What [`Window::peek`] would most likely say, without moving anything.
    pub fn foresee(&self, bounds: Bounds) -> Result<u64, Block> {
        let number = self.candidate(bounds)?;
        let is_free = |later: &u64| self.get(*later).is_some_and(|slot| !self.lanes.contains_key(&slot.key));
        if number == self.cursor {
            (number..self.end()).take(FORESEEN_MAX).find(is_free).ok_or(Block::Order)
        } else {
            Ok(number)
        }
    }

    /// Marks the message that `peek` named as delivered.
    #[inline]
    pub fn take(&mut self, number: u64, token: Token, batch: u64) {
        if number == self.cursor {
            self.cursor += 1;
            self.prefetch_next();
            if self.ordering == Ordering::Key {
                let key = self.slot(number).key;
                self.lanes.insert(key, VecDeque::new());
            }
        } else {
            self.again.remove(&number);
        }
        self.delivered_end = self.delivered_end.max(number + 1);
        self.last_batch = batch;
        self.set_state(number, State::Out(HeldToken(token)));
    }

    /// Goes on from [`Window::take`] in the same batch, outside a drain. It takes what `peek` would name, but only
    /// while that is simply the next fresh message.
    #[inline]
    pub fn take_run(&mut self, span: u32, mut accept: impl FnMut(u64, &Slot, Stored) -> Accepted) {
        let is_simple = self.ordering != Ordering::Key && self.again.is_empty();
        let Some(first_offset) = self.first_unfinished().filter(|_| is_simple) else { return };
        for slot in self.slots.range_mut((self.cursor - self.base) as usize..) {
            if check_span(span, slot.offset - first_offset, self.cursor - self.committed).is_err() {
                break;
            }
            debug_assert_eq!((slot.state, slot.inflated_len), (State::Waiting, 0));
            let stored = self.chunks.stored(slot.place).expect("only a finished slot lacks its record");
            let Accepted { token, wants_more } = accept(self.cursor, slot, stored);
            slot.state = State::Out(HeldToken(token));
            self.out += 1;
            self.cursor += 1;
            self.delivered_end = self.delivered_end.max(self.cursor);
            if !wants_more {
                break;
            }
        }
        self.prefetch_next();
    }

    /// Queues take turns, so the processor cannot guess what this one's next turn will read.
    #[inline]
    fn prefetch_next(&self) {
        let next = (self.cursor - self.base) as usize;
        if let Some(slot) = self.slots.get(next) {
            self.chunks.prefetch(slot.place);
        }
        if let Some(after_next) = self.slots.get(next + 2) {
            prefetch_index::prefetch_index(std::slice::from_ref(after_next), 0);
        }
    }

    /// Gives up the only fresh message, without delivering it.
    pub fn return_unwanted(&mut self, now: Time) {
        let number = self.cursor;
        // Under its own key, finishing it would let the next message of that key start.
        self.slot(number).key = u64::MAX;
        self.cursor = number + 1;
        self.delivered_end = number + 1;
        self.start_returning(number, Returning::new(Fate::Unwanted, Time::NEVER), now);
    }

    /// The number of the message at an offset.
    pub fn find(&self, offset: i64) -> Option<u64> {
        self.slots.binary_search_by_key(&offset, |slot| slot.offset).ok().map(|at| self.base + at as u64)
    }

    /// Takes a waiting message without delivering it. Returns false if others must come first.
    pub fn take_out_of_turn(&mut self, number: u64) -> bool {
        let is_next = self.again.contains(&number) || (number == self.cursor && number == self.base);
        if is_next {
            self.take(number, Token(0), 0);
        }
        is_next
    }

    /// Calls off the timer of a pausing message.
    pub fn end_pause(&mut self, number: u64) {
        self.later.retain(|(_, other)| *other != number);
    }

    /// Sets the message that `peek` named aside until `due`. Only without ordering.
    pub fn step_over(&mut self, number: u64, due: Time) {
        self.cursor += u64::from(number == self.cursor);
        self.again.remove(&number);
        self.defer(number, State::Pausing, due);
    }

    /// Returns the message's stored size.
    #[inline]
    pub fn finish(&mut self, number: u64) -> usize {
        let &mut Slot { key, size, state, place, .. } = self.slot(number);
        self.chunks.release(place);
        let size = size as usize;
        self.count(state, -1);
        self.unfinished -= 1;
        self.unfinished_bytes -= size;
        if !self.returns.is_empty() {
            self.returns.remove(&number);
        }
        self.held.take_if(|held| held.0 == number);
        if self.ordering == Ordering::Key
            && let Entry::Occupied(mut lane) = self.lanes.entry(key)
        {
            match lane.get_mut().pop_front() {
                Some(next) => drop(self.again.insert(next)),
                None => drop(lane.remove()),
            }
        }
        if number == self.base {
            self.drop_first();
            while self.slots.front().is_some_and(|first| matches!(first.state, State::Done)) {
                self.drop_first();
            }
        } else {
            self.slot(number).state = State::Done;
        }
        if self.slots.is_empty() || self.overhead.bytes() >= (self.slots.len() + 32) * OVERHEAD_BYTES {
            self.release_overhead();
        }
        size
    }

    #[inline(always)]
    fn drop_first(&mut self) {
        let Some(Slot { offset, fingerprint, .. }) = self.slots.pop_front() else { return };
        if fingerprint != 0 {
            self.last_finished = Some(Bookmark { offset, fingerprint });
        }
        self.base += 1;
    }

    pub fn put_back(&mut self, number: u64) {
        self.set_state(number, State::Waiting);
        self.again.insert(number);
        self.returns.remove(&number);
    }

    /// Takes an acknowledgement, and returns whether the message can be finished. In an ordered queue it cannot
    /// while an earlier one may still run again, since that must then be followed by this one.
    #[inline]
    pub fn acknowledge(&mut self, number: u64) -> bool {
        if self.ordering != Ordering::Queue || number == self.base {
            return true;
        }
        let mut earlier = self.slots.range(..(number - self.base) as usize).rev();
        match earlier.find(|slot| !matches!(slot.state, State::Done | State::Out(_) | State::Returning)) {
            Some(slot) if slot.state != State::Provisional => self.put_back(number),
            _ => drop(self.set_state(number, State::Provisional)),
        }
        false
    }

    /// A message that was acknowledged early, and has none before it any more.
    #[inline]
    pub fn first_provisional(&self) -> Option<u64> {
        self.slots.front().filter(|slot| matches!(slot.state, State::Provisional)).map(|_| self.base)
    }

    /// If this message is to run again, voids the early acknowledgements of those after it.
    pub fn redo_after(&mut self, number: u64) {
        if self.ordering == Ordering::Queue
            && matches!(self.slot(number).state, State::Waiting | State::Pausing)
        {
            for later in number + 1..self.delivered_end {
                if self.slot(later).state == State::Provisional {
                    self.put_back(later);
                }
            }
        }
    }

    pub fn start_returning(&mut self, number: u64, returning: Returning, now: Time) {
        self.returns.insert(number, returning);
        self.defer(number, State::Returning, now);
    }

    pub fn returning(&mut self, number: u64) -> Option<&mut Returning> {
        self.returns.get_mut(&number)
    }

    pub fn note_held(&mut self, number: u64, report: Error) {
        if self.held.as_ref().is_none_or(|held| number <= held.0) {
            self.held = Some((number, report));
        }
    }

    /// What was last reported of a message that holds others up, until it is finished.
    pub fn held(&self) -> Option<&Error> {
        self.held.as_ref().map(|held| &held.1)
    }

    /// Makes the message pausing or returning, and has `pop_due` name it at `due`.
    pub fn defer(&mut self, number: u64, state: State, due: Time) {
        self.set_state(number, state);
        self.later.insert((due, number));
    }

    pub fn next_due(&self) -> Time {
        self.later.first().map_or(Time::NEVER, |first| first.0)
    }

    pub fn pop_due(&mut self) -> Option<u64> {
        self.later.pop_first().map(|first| first.1)
    }

    /// Drops the fresh messages, and returns the offset to pull again from.
    pub fn shed(&mut self) -> Option<i64> {
        let from = (self.cursor - self.base) as usize;
        let offset = self.slots.get(from)?.offset;
        for slot in self.slots.drain(from..) {
            self.chunks.release(slot.place);
            self.unfinished -= 1;
            self.unfinished_bytes -= slot.size as usize;
        }
        self.release_overhead();
        Some(offset)
    }

    fn release_overhead(&mut self) {
        self.overhead.shrink_to(self.slots.len() * OVERHEAD_BYTES);
        if self.slots.capacity() > 3 * self.slots.len() + 32 {
            self.slots.shrink_to(2 * self.slots.len());
            self.chunks.shrink();
        }
    }

    /// A failed or released message with nothing delivered after it can be left to the next owner.
    fn trim_delivered_end(&mut self) {
        let is_idle = |slot: &Slot| matches!(slot.state, State::Waiting | State::Pausing);
        while self.delivered_end > self.base && self.get(self.delivered_end - 1).is_some_and(is_idle) {
            self.delivered_end -= 1;
        }
    }

    #[inline(always)]
    pub fn set_state(&mut self, number: u64, state: State) -> &mut Slot {
        let before = std::mem::replace(&mut self.slot(number).state, state);
        self.count(before, -1);
        self.count(state, 1);
        self.slot(number)
    }

    #[inline(always)]
    fn count(&mut self, state: State, change: i32) {
        if matches!(state, State::Out(_) | State::Abandoned) {
            self.out = self.out.wrapping_add_signed(change);
        } else if state == State::Pausing {
            self.pausing = self.pausing.wrapping_add_signed(change);
        } else if state == State::Returning {
            self.returning = self.returning.wrapping_add_signed(change);
        }
    }
}

/// Whether a fresh message may be delivered. It lies `offsets_ahead` of the first unfinished message, and
/// `messages_ahead` of the confirmed commit.
#[inline(always)]
fn check_span(span: u32, offsets_ahead: i64, messages_ahead: u64) -> Result<(), Block> {
    if offsets_ahead >= i64::from(span) {
        Err(Block::Span)
    } else if messages_ahead >= u64::from(span) {
        Err(Block::Commit)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::delivery::QueueInfo;
    use crate::flow::budget::Budget;

    const BOUNDS: Bounds = Bounds { span: 100, run_ahead: 2, draining: false, batch: u64::MAX };

    fn window(ordering: Ordering, keys: &[u64]) -> Window {
        let budget = Budget::new(1 << 20);
        let mut window = Window::new(ordering, budget.nothing(), 0);
        let info = QueueInfo::new(crate::Queue::new("T", "a", 0), false, &crate::names::Namespace::new(""));
        let chunk = Arc::new(Chunk { bytes: "x".into(), info, _charge: budget.nothing() });
        for (at, &key) in keys.iter().enumerate() {
            let (offset, state) = (10 + at as i64, State::Waiting);
            let slot = Slot {
                offset,
                place: window.hold(&chunk, 0),
                key,
                fingerprint: 1,
                size: 1,
                body_len: 1,
                inflated_len: 0,
                retries: 0,
                state,
            };
            window.push(slot, &mut budget.nothing());
        }
        window
    }

    fn take_all(window: &mut Window, bounds: Bounds) -> (Vec<u64>, Block) {
        let mut taken = Vec::new();
        loop {
            match window.peek(bounds) {
                Ok(number) => taken.push(number),
                Err(block) => return (taken, block),
            }
            window.take(taken[taken.len() - 1], Token(1), 0);
        }
    }

    #[test]
    fn the_commit_point_is_the_lowest_unfinished_offset() {
        let mut window = window(Ordering::None, &[0; 5]);
        take_all(&mut window, BOUNDS);
        for (finished, expected) in [(1, Some(10)), (4, Some(10)), (2, Some(10)), (0, Some(13)), (3, None)] {
            window.finish(finished);
            assert_eq!(window.first_unfinished(), expected);
        }
    }

    #[test]
    fn finished_messages_use_up_the_span_until_their_commit_is_confirmed() {
        let (mut window, bounds) = (window(Ordering::None, &[0; 5]), Bounds { span: 2, ..BOUNDS });
        assert_eq!(take_all(&mut window, bounds), (vec![0, 1], Block::Span));
        window.finish(0);
        assert_eq!(window.peek(bounds), Err(Block::Commit));
        window.committed = window.base;
        assert_eq!(take_all(&mut window, bounds), (vec![2], Block::Span));
    }

    #[test]
    fn a_run_stops_at_the_span_and_passes_no_message_that_must_run_again() {
        let run = |window: &mut Window, span, last| {
            let mut taken = Vec::new();
            window.take_run(span, |number, _, _| {
                taken.push(number);
                Accepted { token: Token(1), wants_more: number < last }
            });
            taken
        };
        let mut window = window(Ordering::None, &[0; 8]);
        window.take(0, Token(1), 0);
        assert_eq!(run(&mut window, 4, 2), [1, 2]);
        assert_eq!(run(&mut window, 4, 7), [3]);
        assert_eq!((window.out, window.span()), (4, 4));
        window.finish(0);
        assert!(run(&mut window, 4, 7).is_empty(), "the commit is not confirmed");
        window.put_back(1);
        assert!(run(&mut window, 100, 7).is_empty());
        window.take(1, Token(1), 0);
        assert_eq!(run(&mut window, 100, 100), [4, 5, 6, 7]);
    }

    #[test]
    fn other_keys_pass_a_hot_one_only_so_far() {
        let mut window = window(Ordering::Key, &[7, 7, 8, 7, 9, 7, 6]);
        assert_eq!(take_all(&mut window, BOUNDS), (vec![0, 2, 4], Block::HotKey));
        window.finish(0);
        assert_eq!(take_all(&mut window, BOUNDS), (vec![1, 6], Block::Empty));
    }

    #[test]
    fn in_an_ordered_batch_what_follows_a_failure_runs_again_whenever_it_was_acknowledged() {
        let (mut window, bounds) = (window(Ordering::Queue, &[0; 4]), Bounds { batch: 0, ..BOUNDS });
        take_all(&mut window, bounds);
        assert!(!window.acknowledge(2));
        window.put_back(1);
        window.redo_after(1);
        assert!(!window.acknowledge(3));
        assert!(window.acknowledge(0));
        window.finish(0);
        assert_eq!(window.first_provisional(), None);
        assert_eq!(take_all(&mut window, bounds).0, [1, 2, 3]);
    }

    #[test]
    fn a_drain_delivers_only_what_lies_below_delivered_work() {
        let mut window = window(Ordering::Key, &[7, 7, 8, 7]);
        take_all(&mut window, BOUNDS);
        let draining = Bounds { draining: true, ..BOUNDS };
        window.finish(0);
        window.finish(2);
        assert_eq!(take_all(&mut window, draining).0, [1]);
        window.finish(1);
        assert!(take_all(&mut window, draining).0.is_empty());
        assert!(window.is_drained());
        assert_eq!(window.first_unfinished(), Some(13));
    }
}
