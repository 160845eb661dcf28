//! SIGINT and SIGTERM: the first asks a command to finish, and the second ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::{Failure, Result};

/// The longest that a command waits before it looks for a signal again.
pub const TICK: Duration = Duration::from_millis(25);

pub struct Signals {
    received: Arc<AtomicUsize>,
}

impl Signals {
    pub fn catch() -> Result<Signals> {
        let (received, had_one) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            // These run in the order of their registration.
            flag::register_conditional_shutdown(signal, 128 + signal, had_one.clone())
                .and_then(|_| flag::register(signal, had_one.clone()))
                .and_then(|_| flag::register_usize(signal, received.clone(), signal as usize))
                .map_err(|cause| Failure::new(cause).during("cannot catch signals"))?;
        }
        Ok(Signals { received })
    }

    /// Returns false as soon as a signal has come.
    pub fn sleep_until(&self, time: Instant) -> bool {
        while self.received().is_none() {
            let Some(left) = time.checked_duration_since(Instant::now()) else { return true };
            std::thread::sleep(left.min(TICK));
        }
        false
    }

    pub fn received(&self) -> Option<i32> {
        Some(self.received.load(Ordering::Relaxed) as i32).filter(|signal| *signal != 0)
    }
}
