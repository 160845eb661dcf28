//! Limits on memory, rate and concurrency. Nothing here reads a clock.
