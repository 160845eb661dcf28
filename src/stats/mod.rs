//! Histograms, and Prometheus text made from a handle's JSON snapshot.

mod histogram;
mod prometheus;

pub(crate) use histogram::Histogram;
pub(crate) use prometheus::{CONSUMER, PRODUCER, render};
