//! The handles that users hold.

mod admin;
mod callback;
pub(crate) mod consumer;
mod metrics;
mod producer;
mod reader;
mod testing;
mod tracer;

pub use admin::{
    AbandonedTransaction, Admin, BrokerStatus, DeadLetter, FoundMessage, GroupBroker, GroupDescription,
    GroupStatus, Lookup, MemberStatus, MemberTopic, MessageState, QueueOffset, QueueStatus, Resize,
    TopicBroker, TopicType, TraceStep, Unread, Unsearched, Waiting,
};
pub use consumer::{Batch, Consumer, Message};
pub use metrics::metrics;
pub use producer::{Producer, SendResult, Sending, Sent, Transaction};
pub use reader::Reader;
pub use testing::MessageBuilder;
