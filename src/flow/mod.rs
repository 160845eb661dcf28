//! Limits on memory, rate and concurrency. Nothing here reads a clock.

pub(crate) mod adaptive;
pub(crate) mod budget;
pub(crate) mod rate;
