//! Histograms, and Prometheus text made from a handle's JSON snapshot.

mod histogram;
mod prometheus;

pub(crate) use histogram::Histogram;
pub(crate) use prometheus::{CONSUMER, PRODUCER, render};
#[cfg(feature = "cli")]
pub(crate) use prometheus::{GROUP, render_all};
