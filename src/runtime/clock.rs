//! The real time.

use std::time::{Duration, Instant, SystemTime};

use crate::time::Time;

pub(super) struct Clock {
    started: Instant,
    unix_at_start: Duration,
}

impl Clock {
    pub fn new() -> Clock {
        Clock { started: Instant::now(), unix_at_start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    pub fn now(&self) -> Time {
        Time::from_unix(self.unix_at_start + self.started.elapsed())
    }
}
