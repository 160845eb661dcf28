//! The handles that users hold.

mod admin;
mod producer;

pub use admin::{Admin, TopicBroker};
pub use producer::Producer;
