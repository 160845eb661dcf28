//! Each group's arrivals by the minute, and the file that keeps them. `docs/operating.md` gives its format.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::arrivals::DAY;
use crate::failure::{Failure, Result};

const FORMAT: &str = "ullage-history";
const VERSION: u32 = 1;
pub const GROUPS_MAX: usize = 128;
const MINUTES_MAX: i64 = 8 * DAY as i64;
const FILE_MAX_BYTES: u64 = 32 << 20;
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

pub fn read(path: &Path) -> Result<Histories> {
    let load = || parse(&io::read_to_string(File::open(path)?.take(FILE_MAX_BYTES + 1))?);
    load().map_err(|cause| failure("read", path, cause))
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

fn failure(action: &str, path: &Path, cause: io::Error) -> Failure {
    Failure::new(format_args!("cannot {action} the history file {}: {cause}", path.display()))
}

/// The one writer of a file.
pub struct HistoryFile {
    path: PathBuf,
    /// The file itself is replaced at each write, so the lock is on another beside it.
    _lock: File,
}

impl HistoryFile {
    /// A file that cannot be read is left as it is. One that cannot be written is refused now, and not in a minute.
    pub fn open(path: &Path) -> Result<(HistoryFile, Histories)> {
        let path = fs::canonicalize(path).unwrap_or(path.into());
        let failed = |cause| failure("open", &path, cause);
        let exists = path.try_exists().map_err(failed)?;
        if exists && !path.is_file() {
            return Err(failed(io::Error::other("it is not a plain file")));
        }
        let lock = File::create(beside(&path, ".lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(cause) => failed(cause),
            TryLockError::WouldBlock => failed(io::Error::other("another exporter is using it")),
        })?;
        let histories = if exists { read(&path)? } else { Histories::new() };
        let file = HistoryFile { path, _lock: lock };
        file.save(&histories)?;
        Ok((file, histories))
    }

    /// Keeps the groups that were seen last. Whenever this stops, the file is whole: either the old one or the new.
    pub fn save(&self, histories: &Histories) -> Result<()> {
        let mut groups = Vec::from_iter(histories);
        groups.sort_by_key(|(_, history)| std::cmp::Reverse(history.last_minute));
        let groups: BTreeMap<_, _> = groups.into_iter().take(GROUPS_MAX).collect();
        let replace = || {
            let draft = beside(&self.path, ".new");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(&Contents {
                format: FORMAT.into(),
                version: VERSION,
                groups,
            })?)?;
            file.sync_all()?;
            fs::rename(draft, &self.path)
        };
        replace().map_err(|cause| failure("write", &self.path, cause))
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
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

    #[test]
    fn version_1_is_read_and_written_as_documented() {
        let text = r#"{"format":"ullage-history","version":1,"groups":{"billing":{"member_capacity":250.0,"last_minute":30000000,"arrivals":[10.5,null,12.0]}}}"#;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.json");
        fs::write(&path, text).unwrap();
        let (_file, histories) = HistoryFile::open(&path).unwrap();
        assert_eq!(histories["billing"].arrivals, [Some(10.5), None, Some(12.0)]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}
