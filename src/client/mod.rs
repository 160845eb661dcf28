//! The handles that users hold.

mod admin;
mod consumer;
mod producer;

pub use admin::{Admin, TopicBroker};
pub use consumer::{Batch, Consumer, Message};
pub use producer::Producer;
