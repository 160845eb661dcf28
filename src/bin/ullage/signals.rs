//! SIGINT and SIGTERM: the first asks a command to finish, and the second ends the process.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use ullage::for_command_line::console;

use crate::failure::{Failure, Result};

/// How often a command looks at what nothing announces, such as a consumer's statistics.
pub const TICK: Duration = Duration::from_millis(25);

pub struct Signals {
    received: Arc<AtomicUsize>,
    arrival: Receiver<Infallible>,
}

impl Signals {
    pub fn catch() -> Result<Signals> {
        let received = Arc::new(AtomicUsize::new(0));
        let (announcer, arrival) = crossbeam_channel::bounded(0);
        console::catch_signals(received.clone(), move || drop(announcer))
            .map_err(|cause| Failure::new(cause).during("cannot catch signals"))?;
        Ok(Signals { received, arrival })
    }

    /// For `select!`. It disconnects at the first signal, and so is ready from then on.
    pub fn arrival(&self) -> &Receiver<Infallible> {
        &self.arrival
    }

    /// Returns false as soon as a signal has come.
    pub fn sleep_until(&self, time: Instant) -> bool {
        let _ = self.arrival.recv_deadline(time);
        self.received().is_none()
    }

    pub fn received(&self) -> Option<i32> {
        Some(self.received.load(Ordering::Relaxed) as i32).filter(|signal| *signal != 0)
    }
}
