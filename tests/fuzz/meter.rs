//! Counts what each thread allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The allocator that a program needs for memory to be checked.
pub struct Meter;

#[cfg(test)]
#[global_allocator]
static METER: Meter = Meter;

thread_local! {
    /// Bytes held now, and at most.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(change: isize) {
    let (now, peak) = HELD.get();
    HELD.set((now + change, peak.max(now + change)));
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The result, and the most bytes that making it held at once.
pub(super) fn with_peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set((0, 0));
    (work(), HELD.get().1 as usize)
}
