//! A client for Apache RocketMQ with hard flow control and repeat-free rebalancing.
#![warn(missing_docs)]

mod address;
mod allocate;
mod client;
mod cluster;
mod config;
mod consumer;
mod error;
mod events;
mod ffi;
mod flow;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod for_command_line;
#[cfg(any(fuzzing, all(test, feature = "mock")))]
#[doc(hidden)]
#[path = "../tests/fuzz/mod.rs"]
pub mod fuzz;
mod health;
mod machine;
#[cfg(feature = "mock")]
pub mod mock;
mod names;
mod producer;
mod queue;
mod runtime;
#[cfg(all(test, feature = "mock"))]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
mod stats;
mod system;
mod time;
mod wire;

pub use client::{
    AbandonedTransaction, Admin, Batch, BrokerStatus, Consumer, DeadLetter, FoundMessage, GroupBroker,
    GroupDescription, GroupStatus, Lookup, MemberStatus, MemberTopic, Message, MessageState, Producer,
    QueueOffset, QueueStatus, Resize, SendResult, Sending, Sent, TopicBroker, TopicType, TraceStep,
    Transaction, Unread, Unsearched, Waiting, metrics,
};
pub use client::{MessageBuilder, Reader};
pub use config::Config;
pub use consumer::{Outcome, Position, Scope, Token};
pub use error::{Error, ErrorCode, Result};
pub use events::{Event, EventKind};
pub use health::{Health, Problem};
pub use producer::{OutgoingMessage, SendReceipt, SendStatus, TransactionState};
pub use queue::Queue;
pub use system::Descriptor;
