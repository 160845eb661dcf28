//! A client for Apache RocketMQ with hard flow control and repeat-free rebalancing.
#![allow(dead_code, unused_imports)]

mod allocate;
mod cluster;
mod config;
mod error;
mod flow;
mod machine;
#[cfg(feature = "mock")]
pub mod mock;
mod names;
mod queue;
mod runtime;
mod time;
mod wire;

pub use config::Config;
pub use error::{Error, ErrorCode, Result};
pub use queue::Queue;
