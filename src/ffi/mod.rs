//! The C ABI. `header_tests.rs` makes the headers from these files, and their doc comments are the headers' text.
//!
//! Every export trusts its caller for what the header asks, and for nothing else: that a pointer which is
//! not null is valid, and that the rules on threads are kept. That is the safety argument of each.
#![allow(non_camel_case_types, unsafe_op_in_unsafe_fn)]

mod admin;
mod batch;
mod boundary;
mod common;
mod config;
mod constants;
mod consumer;
mod control;
mod event;
#[cfg(test)]
mod header_tests;
mod hook;
mod metrics;
#[cfg(feature = "mock")]
mod mock;
mod on_call;
mod producer;
mod queues;
mod reader;
mod request;
mod results;
mod table;
mod testing;
#[cfg(test)]
mod tests;
mod transaction;
