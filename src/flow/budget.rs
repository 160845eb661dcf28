//! The memory budget: a count of bytes that threads, and several consumers, take from and give back to.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// From this size a body gets pages of its own. An allocator would keep it in the arena of each thread that
/// ever inflated one, outside the budget.
pub(crate) const MAPPED_BYTES: usize = 128 << 10;

pub(crate) type Wake = dyn Fn() + Send + Sync;

#[derive(Default)]
pub(crate) struct Budget {
    limit: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
    inflated_bodies: AtomicUsize,
    inflated_bytes: AtomicUsize,
    /// The most that was held beside inflated bodies. The allocator keeps that much after it is freed.
    heap_peak: AtomicUsize,
    claims: AtomicUsize,
    watched: AtomicBool,
    users: Mutex<Vec<Weak<Wake>>>,
}

/// Bytes that count as used until this is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    inflated: bool,
}

/// While one exists, users take nothing more and drop what they have fetched ahead, so that a message
/// which has waited too long gets its room.
pub(crate) struct Claim(Arc<Budget>);

impl Budget {
    pub fn new(limit: usize) -> Arc<Budget> {
        Arc::new(Budget { limit: limit.into(), ..Budget::default() })
    }

    /// `wake` is called, on any thread, when the limit or the claims change and after [`Budget::watch`].
    pub fn add_user(&self, wake: &Arc<Wake>) {
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.retain(|user| user.strong_count() > 0);
        users.push(Arc::downgrade(wake));
    }

    /// Has the users woken when bytes are next given back. Look for room after this, not before.
    pub fn watch(&self) {
        self.watched.store(true, SeqCst);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, SeqCst);
        self.forget_heap_peak();
        self.wake_users();
    }

    pub fn forget_heap_peak(&self) {
        self.heap_peak.store(0, SeqCst);
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }

    pub fn has_inflated_bodies(&self) -> bool {
        self.inflated_bodies.load(SeqCst) > 0
    }

    pub fn is_claimed(&self) -> bool {
        self.claims.load(SeqCst) > 0
    }

    pub fn claim(self: &Arc<Budget>) -> Claim {
        self.claims.fetch_add(1, SeqCst);
        self.wake_users();
        Claim(self.clone())
    }

    pub fn nothing(self: &Arc<Budget>) -> Charge {
        Charge { budget: self.clone(), bytes: 0, inflated: false }
    }

    /// Room for an inflated body. An eighth stays free for other topics' replies, unless this is the only one.
    pub fn charge_inflated(self: &Arc<Budget>, bytes: usize) -> Option<Charge> {
        let heap = self.used().saturating_sub(self.inflated_bytes.load(SeqCst));
        let kept_by_allocator =
            self.heap_peak.fetch_max(heap, SeqCst).min(self.limit() / 4 * 3).saturating_sub(heap);
        let keep_free = match self.has_inflated_bodies() {
            true => (self.limit() / 8).max(if bytes < MAPPED_BYTES { 0 } else { kept_by_allocator }),
            false => 0,
        };
        let mut charge = self.nothing();
        charge.grow_to(bytes, keep_free).then(|| charge.into_inflated())
    }

    /// Room for an inflated body that cannot fit, which the caller lets through alone.
    pub fn overdraw_inflated(self: &Arc<Budget>, bytes: usize) -> Charge {
        self.peak.fetch_max(self.used.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Charge { budget: self.clone(), bytes, inflated: false }.into_inflated()
    }

    fn wake_users(&self) {
        let users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.iter().filter_map(Weak::upgrade).for_each(|wake| wake());
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn limit(&self) -> usize {
        self.budget.limit()
    }

    /// Moves all of it into a new charge.
    pub fn take(&mut self) -> Charge {
        std::mem::replace(self, self.budget.nothing())
    }

    /// Grows if `keep_free` bytes would remain, or if nothing else at all is charged.
    pub fn grow_to(&mut self, bytes: usize, keep_free: usize) -> bool {
        let Some(more) = bytes.checked_sub(self.bytes).filter(|more| *more > 0) else { return true };
        let limit = self.budget.limit();
        let fits =
            |used: usize| (used == self.bytes || used + more + keep_free <= limit).then_some(used + more);
        let Ok(before) = self.budget.used.fetch_update(SeqCst, SeqCst, fits) else { return false };
        self.budget.peak.fetch_max(before + more, SeqCst);
        self.bytes = bytes;
        true
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let Some(less) = self.bytes.checked_sub(bytes).filter(|less| *less > 0) else { return };
        self.bytes = bytes;
        self.budget.used.fetch_sub(less, SeqCst);
        if self.inflated {
            self.budget.inflated_bytes.fetch_sub(less, SeqCst);
        }
        if self.budget.watched.load(SeqCst) && self.budget.watched.swap(false, SeqCst) {
            self.budget.wake_users();
        }
    }

    /// Moves up to `bytes` over from another charge on the same budget.
    pub fn take_from(&mut self, other: &mut Charge, bytes: usize) {
        let moved = bytes.min(other.bytes);
        other.bytes -= moved;
        self.bytes += moved;
    }

    fn into_inflated(mut self) -> Charge {
        self.budget.inflated_bodies.fetch_add(1, SeqCst);
        self.budget.inflated_bytes.fetch_add(self.bytes, SeqCst);
        self.inflated = true;
        self
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.inflated {
            self.budget.inflated_bodies.fetch_sub(1, SeqCst);
        }
        self.shrink_to(0);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.claims.fetch_sub(1, SeqCst);
        self.0.wake_users();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_charge_that_is_alone_passes_the_limit() {
        let budget = Budget::new(100);
        let (mut small, mut large) = (budget.nothing(), budget.nothing());
        assert!(small.grow_to(10, 0));
        assert!(!large.grow_to(91, 0));
        assert!(!large.grow_to(80, 11));
        drop(small);
        assert!(large.grow_to(500, 0));
        assert!(!budget.nothing().grow_to(1, 0));
        drop(large);
        assert_eq!((budget.used(), budget.peak()), (0, 500));
    }

    #[test]
    fn large_bodies_leave_room_for_what_the_allocator_keeps() {
        let budget = Budget::new(64 << 20);
        let at_once = || std::iter::from_fn(|| budget.charge_inflated(4 << 20)).collect::<Vec<_>>().len();
        assert_eq!(at_once(), 14);
        let mut replies = budget.nothing();
        replies.grow_to(40 << 20, 0);
        assert_eq!(at_once(), 4);
        drop(replies);
        assert_eq!(at_once(), 6);
    }

    #[test]
    fn a_watcher_is_woken_once_by_the_next_release() {
        let (budget, wakes) = (Budget::new(100), Arc::new(AtomicUsize::new(0)));
        let counter = wakes.clone();
        let wake: Arc<Wake> = Arc::new(move || _ = counter.fetch_add(1, SeqCst));
        budget.add_user(&wake);
        let mut charge = budget.nothing();
        charge.grow_to(50, 0);
        charge.shrink_to(40);
        budget.watch();
        charge.shrink_to(30);
        charge.shrink_to(20);
        assert_eq!(wakes.load(SeqCst), 1);
    }
}
