//! Finds the first message of a queue that was stored at or after a time.
//!
//! It bisects with pulls of one message. The broker's own search needs a permission that a plain
//! subscriber lacks under ACL 2.0, and 4.9 answers with the nearest message, which may be an earlier one.

use super::probe::{Probe, Target};
use crate::error::{Error, ErrorCode, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Search {
    time_ms: i64,
    /// The answer lies from `low` to `high`, both included.
    low: i64,
    high: Option<i64>,
    tried_the_end: bool,
    min_offset: i64,
}

impl Search {
    pub const FIRST: i64 = i64::MIN;
    pub const LAST: i64 = i64::MAX;

    pub fn new(time_ms: i64) -> Search {
        Search { time_ms, low: 0, high: None, tried_the_end: false, min_offset: 0 }
    }

    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// How many of the queue's messages lie before the answer.
    pub fn passed_over(&self) -> i64 {
        self.answer().map_or(0, |answer| answer - self.min_offset)
    }

    /// The same search from its beginning, for another node.
    pub fn again(self) -> Search {
        Search::new(self.time_ms)
    }

    /// Until it does, only a probe's `min_offset` and `max_offset` count.
    fn knows_the_ends(&self) -> bool {
        self.high.is_some()
    }

    pub fn question(&self) -> Target<'static> {
        if self.knows_the_ends() { Target::Record(self.next_probe()) } else { Target::Ends }
    }

    pub fn answer(&self) -> Option<i64> {
        let high = self.high?;
        match self.time_ms {
            Search::FIRST => Some(self.low),
            Search::LAST => Some(high),
            _ => (self.low >= high).then_some(self.low),
        }
    }

    fn next_probe(&self) -> i64 {
        match self.high {
            None => 0,
            // The usual answer is the queue's end.
            Some(high) if !self.tried_the_end => high - 1,
            Some(high) => self.low + (high - self.low) / 2,
        }
    }

    /// For one who cannot wait for a better answer.
    pub fn narrow(&mut self, probe: &Probe) -> Result<()> {
        match self.learn(probe) {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorCode::BrokerError, "the broker does not show a message that it has"))
            }
        }
    }

    /// Returns whether the probe narrowed the search.
    pub fn learn(&mut self, probe: &Probe) -> bool {
        let (probed, before) = (self.next_probe(), (self.low, self.high));
        self.tried_the_end = self.high.is_some();
        // What arrives during the search is new, whatever the clocks say.
        let mut high = self.high.map_or(probe.max_offset, |high| high.min(probe.max_offset));
        match probe.found {
            _ if !self.knows_the_ends() => {}
            Some(found) if found.store_ms < self.time_ms => {
                self.low = self.low.max(found.bookmark.offset + 1)
            }
            Some(_) => high = high.min(probed),
            // The broker has stepped over records whose files are gone.
            None if probe.next_offset > probed => self.low = self.low.max(probe.next_offset),
            None => {}
        }
        self.min_offset = probe.min_offset;
        self.low = self.low.max(probe.min_offset);
        self.high = Some(high.max(self.low));
        (self.low, self.high) != before
    }
}

#[cfg(test)]
#[test]
fn the_search_finds_the_first_message_at_or_after_any_time() {
    use super::probe::Found;
    use crate::consumer::marks::Bookmark;

    let stored = [5, 5, 6, 8, 8, 8, 9, 20];
    for (min, max) in (0..=stored.len()).flat_map(|max| (0..=max).map(move |min| (min, max))) {
        for time in (0..22).chain([Search::FIRST, Search::LAST]) {
            let mut search = Search::new(time);
            while search.answer().is_none() {
                let at = search.next_probe() as usize;
                let bookmark = Bookmark { offset: at as i64, fingerprint: 1 };
                let found = || Found { bookmark, commit_log_offset: 0, store_ms: stored[at], size: 0 };
                let found = (min..max).contains(&at).then(found);
                let next_offset = (at + 1).clamp(min, max) as i64;
                assert!(search.learn(&Probe {
                    min_offset: min as i64,
                    max_offset: max as i64,
                    next_offset,
                    found
                }));
            }
            let expected = min + stored[min..max].partition_point(|stored| *stored < time);
            assert_eq!(search.answer(), Some(expected as i64), "{time} in {min}..{max}");
        }
    }
}
