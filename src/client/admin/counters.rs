//! Keeps each master's counters for a while. A 5.x broker walks its whole timer wheel to tell them, so they are not
//! asked for at every look at every group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::machine::Address;
use crate::time::Time;
use crate::wire::reports::Counters;

const KEPT: Duration = Duration::from_secs(30);
/// A rate needs a second reading.
const FIRST_KEPT: Duration = Duration::from_secs(1);
/// A master that no look has concerned for so long may be gone.
const FORGOTTEN: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Reading {
    pub time: Time,
    /// Empty if the master did not tell.
    pub counters: Arc<Counters>,
}

/// Each master's last reading, and when the next is due.
#[derive(Default)]
pub(super) struct KeptCounters(BTreeMap<Address, (Reading, Time)>);

impl KeptCounters {
    /// Whether the caller is to ask the master. While it does, others make do with the last reading.
    pub fn claim(&mut self, master: &str, now: Time) -> bool {
        let Some((_, due)) = self.0.get_mut(master) else { return true };
        let is_due = now >= *due;
        if is_due {
            *due = now + KEPT;
        }
        is_due
    }

    pub fn store(&mut self, master: &str, counters: Counters, now: Time) {
        let due = self.0.get(master).map_or(now + FIRST_KEPT, |(_, due)| *due);
        self.0.insert(master.into(), (Reading { time: now, counters: counters.into() }, due));
        self.0.retain(|_, (reading, _)| now < reading.time + FORGOTTEN);
    }

    pub fn get(&self, master: &str) -> Option<Reading> {
        self.0.get(master).map(|(reading, _)| reading.clone())
    }
}

#[cfg(test)]
#[test]
fn a_master_is_asked_twice_at_first_and_then_every_half_minute() {
    let (mut kept, mut asked) = (KeptCounters::default(), Vec::new());
    for second in (0..70).step_by(2) {
        let now = Time::from_unix(Duration::from_secs(second));
        for _group in 0..3 {
            if kept.claim("a:1", now) {
                kept.store("a:1", Counters::default(), now);
                asked.push(second);
            }
        }
    }
    assert_eq!(asked, [0, 2, 32, 62]);
    kept.store("b:1", Counters::default(), Time::from_unix(FORGOTTEN * 2));
    assert!(kept.get("a:1").is_none());
}
