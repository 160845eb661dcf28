//! A client for Apache RocketMQ with hard flow control and repeat-free rebalancing.
#![allow(dead_code)]

mod allocate;
mod flow;
mod queue;
mod time;

pub use queue::Queue;
