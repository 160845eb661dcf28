//! Each group's arrivals by the minute, and their stored form, which `docs/operating.md` describes.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::arrivals::DAY;

const FORMAT: &str = "ullage-history";
const VERSION: u32 = 1;
pub const GROUPS_MAX: usize = 128;
const MINUTES_MAX: i64 = 8 * DAY as i64;
pub(super) const FILE_MAX_BYTES: u64 = 32 << 20;
const MINUTE_MS: i64 = 60_000;
/// Over a longer time a mean says little about each minute.
const STRETCH_MAX_MS: i64 = 60 * MINUTE_MS;

pub type Histories = BTreeMap<String, History>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Messages a second for one member, when that was last measured.
    pub member_capacity: Option<f64>,
    /// In minutes since 1970.
    last_minute: u32,
    /// Messages a second, oldest first.
    pub arrivals: Vec<Option<f32>>,
    /// How much of the last minute has been seen.
    #[serde(skip)]
    seen_ms: i64,
}

impl History {
    pub fn record(&mut self, from_ms: i64, to_ms: i64, per_second: f64) {
        let mut at_ms = if to_ms - from_ms > STRETCH_MAX_MS { to_ms } else { from_ms };
        while at_ms < to_ms {
            self.move_to(at_ms);
            let part_ms = to_ms.min((at_ms / MINUTE_MS + 1) * MINUTE_MS) - at_ms;
            self.seen_ms += part_ms;
            if let Some(last) = self.arrivals.last_mut() {
                let mean = f64::from(last.unwrap_or(0.0));
                *last = Some((mean + (per_second - mean) * part_ms as f64 / self.seen_ms as f64) as f32);
            }
            at_ms += part_ms;
        }
    }

    /// Makes this time's minute the last. If the clock has gone back, the minutes after it are dropped.
    pub fn move_to(&mut self, time_ms: i64) {
        let minute = (time_ms / MINUTE_MS) as u32;
        let step = i64::from(minute) - i64::from(self.last_minute);
        if step == 0 && !self.arrivals.is_empty() {
            return;
        }
        self.arrivals.resize((self.arrivals.len() as i64 + step.min(MINUTES_MAX)).max(1) as usize, None);
        let (last, expired) =
            (self.arrivals.len() - 1, self.arrivals.len().saturating_sub(MINUTES_MAX as usize));
        self.arrivals.drain(..(expired..last).find(|at| self.arrivals[*at].is_some()).unwrap_or(last));
        self.last_minute = minute;
        self.seen_ms = 0;
    }

    fn is_sound(&self) -> bool {
        self.arrivals.len() as i64 <= MINUTES_MAX
            && self.arrivals.iter().flatten().all(|rate| rate.is_finite() && *rate >= 0.0)
            && self.member_capacity.is_none_or(|capacity| capacity > 0.0)
    }
}

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    format: String,
    version: u32,
    groups: T,
}

pub(super) fn parse(text: &str) -> io::Result<Histories> {
    if text.len() as u64 > FILE_MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {FILE_MAX_BYTES} bytes")));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.is_empty() {
        return Ok(Histories::new());
    }
    let Contents::<Option<serde::de::IgnoredAny>> { format, version, .. } = serde_json::from_str(text)?;
    if (&*format, version) != (FORMAT, VERSION) {
        return Err(io::Error::other(format!(
            "it is {format} {version}, and this release reads {FORMAT} {VERSION}"
        )));
    }
    let Contents::<Histories> { groups, .. } = serde_json::from_str(text)?;
    match groups.iter().find(|(_, history)| !history.is_sound()) {
        Some((group, _)) => Err(io::Error::other(format!("the history of {group} is damaged"))),
        None => Ok(groups),
    }
}

/// Keeps the groups that were seen last.
pub(super) fn encode(histories: &Histories) -> io::Result<Vec<u8>> {
    let mut groups = Vec::from_iter(histories);
    groups.sort_by_key(|(_, history)| std::cmp::Reverse(history.last_minute));
    let groups: BTreeMap<_, _> = groups.into_iter().take(GROUPS_MAX).collect();
    Ok(serde_json::to_vec(&Contents { format: FORMAT.into(), version: VERSION, groups })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_MS: i64 = 30_000_000 * MINUTE_MS;

    #[test]
    fn minutes_are_means_and_a_gap_stays_a_gap() {
        let mut history = History::default();
        history.record(START_MS, START_MS + 15_000, 100.0);
        history.record(START_MS + 15_000, START_MS + 90_000, 20.0);
        history.record(START_MS + 180_000, START_MS + 190_000, 7.0);
        assert_eq!(history.arrivals, [Some(40.0), Some(20.0), None, Some(7.0)]);
    }

    #[test]
    fn it_stays_bounded_whatever_the_clock_does() {
        let mut history = History::default();
        for hour in 0..24 * 9 {
            history.record(START_MS + hour * STRETCH_MAX_MS, START_MS + (hour + 1) * STRETCH_MAX_MS, 1.0);
        }
        assert_eq!(history.arrivals.len() as i64, MINUTES_MAX);
        for time_ms in [START_MS * 2, START_MS, 0] {
            history.record(time_ms, time_ms + 1000, 2.0);
            assert_eq!(history.arrivals, [Some(2.0)]);
        }
    }
}
