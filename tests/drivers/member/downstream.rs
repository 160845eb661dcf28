//! A simulated service that works on so many calls at once, while the others wait their turn.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Downstream {
    /// When each of its workers has finished the calls booked so far. With none, calls never wait.
    free_at: Vec<Instant>,
}

impl Downstream {
    /// Calls that are booked keep their times.
    pub fn set_capacity(&mut self, workers: usize) {
        self.free_at.sort_by(|a, b| b.cmp(a));
        self.free_at.resize(workers, Instant::now());
    }

    /// Books a call, and returns how long it takes with its wait.
    pub fn call(&mut self, work: Duration) -> Duration {
        let Some(free_at) = self.free_at.iter_mut().min() else { return work };
        let now = Instant::now();
        *free_at = now.max(*free_at) + work.mul_f64(0.8 + 0.4 * fastrand::f64());
        *free_at - now
    }
}
