//! What a user of the consumer sees, through the public API alone.
//!
//! Each scenario runs on the mock as 4.9 and as 5.x or, if `ULLAGE_TEST_CLUSTER` names the directory of a
//! real cluster of two masters, on that. Those in `mock_only` need faults that only the mock can script.
#![cfg(feature = "mock")]

mod allocation;
mod bans;
mod batch_queues;
mod broadcast;
mod callback;
mod closing;
mod control;
mod dispatch;
mod filters;
mod handover;
mod memory;
mod messages;
mod mock_only;
mod ordering;
mod own_offsets;
mod polling;
mod pop;
mod rates;
mod reader;
mod setup;
mod skipping;
mod starting;
mod support;
mod thresholds;
