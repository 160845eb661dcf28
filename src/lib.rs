//! A client for Apache RocketMQ with hard flow control and repeat-free rebalancing.
#![allow(dead_code, unused_imports)]

mod allocate;
mod error;
mod flow;
mod machine;
mod names;
mod queue;
mod time;
mod wire;

pub use error::{Error, ErrorCode, Result};
pub use queue::Queue;
