//! A descriptor for the host's own event loop.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::Errand;
use crate::system::{Descriptor, Pipe};

/// Readable for as long as it is raised.
pub(crate) struct Readiness {
    flag: Arc<Flag>,
    is_raised: bool,
}

struct Flag {
    pipe: Pipe,
    has_byte: Mutex<bool>,
}

impl Readiness {
    pub fn new() -> io::Result<Readiness> {
        let flag = Arc::new(Flag { pipe: Pipe::new()?, has_byte: Mutex::new(false) });
        Ok(Readiness { flag, is_raised: false })
    }

    pub fn descriptor(&self) -> Descriptor {
        self.flag.pipe.descriptor()
    }

    /// Returns the errand that makes the descriptor follow. Each errand only flips it, so they may run in any order.
    #[inline]
    #[must_use]
    pub fn set(&mut self, is_raised: bool) -> Option<Errand> {
        if std::mem::replace(&mut self.is_raised, is_raised) == is_raised {
            return None;
        }
        let flag = self.flag.clone();
        Some(Box::new(move || flag.flip()))
    }
}

impl Flag {
    fn flip(&self) {
        let mut has_byte = self.has_byte.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = if *has_byte { self.pipe.take() } else { self.pipe.put() };
        *has_byte = !*has_byte;
    }
}

#[cfg(test)]
#[test]
fn errands_in_any_order_leave_the_last_state() {
    let mut readiness = Readiness::new().unwrap();
    let errands: Vec<_> = [true, true, false, true].into_iter().filter_map(|it| readiness.set(it)).collect();
    errands.into_iter().rev().for_each(|errand| errand());
    let pipe = &readiness.flag.pipe;
    assert_eq!((pipe.take().is_ok(), pipe.take().is_ok()), (true, false));
}
