//! Threads that wait for the I/O thread's answer to their call.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::runtime::Errand;

/// Set once, to the answer or to None. The mutex only lets the caller take that out.
///
/// Each synchronous send needs one. A channel would cost it several allocations and locks more, and would spin before it
/// sleeps, which is wasted on a round trip to a broker.
type Slot<T> = Arc<OnceLock<Mutex<Option<T>>>>;

/// The caller's end.
pub(super) struct Awaited<T>(Slot<T>);

impl<T> Awaited<T> {
    pub fn is_pending(&self) -> bool {
        self.0.get().is_none()
    }

    /// None if no answer will ever come.
    pub fn wait(self) -> Option<T> {
        self.0.wait().lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// The other end. Dropping it ends the wait too.
struct Owed<T>(Slot<T>);

impl<T> Owed<T> {
    fn end_wait(&self, answer: Option<T>) {
        self.0.get_or_init(|| Mutex::new(answer));
    }
}

impl<T> Drop for Owed<T> {
    fn drop(&mut self) {
        self.end_wait(None);
    }
}

/// Those that wait for an answer of one kind, by the numbers of their calls.
pub(super) struct Callers<T> {
    waiting: FxHashMap<u64, Owed<T>>,
    last_call: u64,
}

impl<T> Default for Callers<T> {
    fn default() -> Callers<T> {
        Callers { waiting: FxHashMap::default(), last_call: 0 }
    }
}

impl<T: Send + 'static> Callers<T> {
    /// Returns the number of a new call, and where its answer will come.
    pub fn expect(&mut self) -> (u64, Awaited<T>) {
        let slot = Slot::default();
        self.last_call += 1;
        self.waiting.insert(self.last_call, Owed(slot.clone()));
        (self.last_call, Awaited(slot))
    }

    /// It is given once the lock is free, which the thread that it wakes will soon want.
    pub fn answer(&mut self, call: u64, answer: T) -> Option<Errand> {
        let caller = self.waiting.remove(&call)?;
        Some(Box::new(move || caller.end_wait(Some(answer))))
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Ends every wait without an answer.
    pub fn hang_up(&mut self) {
        self.waiting.clear();
    }
}

#[cfg(test)]
#[test]
fn a_wait_ends_with_its_own_answer_or_with_none() {
    let mut callers = Callers::default();
    let [(answered, first), (lost, second), (_, third)] = [(); 3].map(|()| callers.expect());
    let errand = callers.answer(answered, "stored").unwrap();
    assert!(first.is_pending() && callers.answer(answered, "again").is_none());
    let waiting = std::thread::spawn(|| [first, second, third].map(Awaited::wait));
    errand();
    drop(callers.answer(lost, "never given"));
    callers.hang_up();
    assert_eq!(waiting.join().unwrap(), [Some("stored"), None, None]);
}
