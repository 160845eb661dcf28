//! A parcel's bytes, which count against the send buffer.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

/// Counts encoded bytes until their last view is freed, which may be one that a stalled socket holds.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// They can grow until the first attempt shares them with a socket.
pub(super) struct Encoded {
    growing: Option<Counted>,
    shared: Bytes,
}

struct Counted {
    bytes: Vec<u8>,
    charge: usize,
    meter: Meter,
}

impl Encoded {
    pub fn new(bytes: Vec<u8>, charge: usize, meter: &Meter) -> Encoded {
        meter.0.fetch_add(charge, Ordering::Relaxed);
        Encoded { growing: Some(Counted { bytes, charge, meter: meter.clone() }), shared: Bytes::new() }
    }

    /// Zero once they have been given to a socket.
    pub fn charge(&self) -> usize {
        self.growing.as_ref().map_or(0, |counted| counted.charge)
    }

    /// A view, which keeps the whole counted.
    pub fn part(&mut self, range: Range<usize>) -> Encoded {
        Encoded { growing: None, shared: self.share().slice(range) }
    }

    pub fn extend(&mut self, more: &[u8]) {
        let counted = self.growing.as_mut().expect("a parcel that has been sent is not mergeable");
        counted.bytes.extend_from_slice(more);
        counted.charge += more.len();
        counted.meter.0.fetch_add(more.len(), Ordering::Relaxed);
    }

    /// Spare room is not counted, so only the last parcel of a lane may keep any.
    pub fn set_capacity(&mut self, capacity: usize) {
        if let Some(Counted { bytes, .. }) = &mut self.growing {
            bytes.reserve_exact(capacity.saturating_sub(bytes.len()));
            // A full batch keeps its size, so that the allocator can give the block to a later one.
            if bytes.capacity() - bytes.len() > bytes.len() / 32 {
                bytes.shrink_to(capacity);
            }
        }
    }

    pub fn share(&mut self) -> Bytes {
        self.set_capacity(0);
        if let Some(counted) = self.growing.take() {
            self.shared = Bytes::from_owner(counted);
        }
        self.shared.clone()
    }
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.growing.as_ref().map_or(&self.shared, |counted| &counted.bytes)
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.charge, Ordering::Relaxed);
    }
}
