//! The cluster that a scenario runs on, and members that remember what they saw.

mod member;
mod site;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

pub use member::{Member, number, numbers, tokens, wait_for_shares};
pub use serde_json::{Value, json};
pub use site::{
    Site, behind_mock_proxy, everywhere, on_both_pop_engines, on_mock_5, on_mocks, on_mocks_with,
};
pub use ullage::{ErrorCode, EventKind, Outcome, OutgoingMessage, Position, Queue, Scope};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(ms(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()))
}

/// A Unix time after all that has been stored, and before all that will be.
pub fn time_between_messages() -> i64 {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let time = now() + 2;
    wait_until("the clock to move", || now() > time + 1);
    time
}

pub fn list(numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
    numbers.into_iter().collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: ullage::Result<T>, code: ErrorCode, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.code() == code && error.message().contains(words),
        "not {code:?} with {words:?}: {error:?}"
    );
}

/// Holds handlers back until it is opened.
#[derive(Clone, Default)]
pub struct Latch(Arc<AtomicBool>);

impl Latch {
    pub fn open(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub fn wait(&self) {
        wait_until("the latch", || self.is_open());
    }
}
