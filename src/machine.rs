//! The contract between a state machine and whatever moves its bytes: sockets or a simulation.

use std::sync::Arc;

use bytes::Bytes;

use crate::time::Time;

/// One connection. A number is never used twice by a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConnectionId(pub u64);

/// A server's `host:port`.
pub(crate) type Address = Arc<str>;

#[derive(Debug)]
pub(crate) enum Input<'a> {
    Opened(ConnectionId),
    Received(ConnectionId, &'a [u8]),
    /// The connection ended or never opened, for the reason given.
    Closed(ConnectionId, String),
    /// The same, where TLS was never agreed and so no request was read.
    TlsRefused(ConnectionId, String),
}

#[derive(Debug)]
pub(crate) enum Output {
    Connect(ConnectionId, Address),
    Write(ConnectionId, Bytes),
    /// Nothing more is reported of the connection.
    Close(ConnectionId),
}

/// Logic with no I/O and no clock.
///
/// After any input or command, and when its deadline comes, the driver calls `advance` and then empties
/// `poll_output`.
pub(crate) trait Machine {
    fn handle_input(&mut self, input: Input<'_>, now: Time);

    /// Does all that is due, and returns the next deadline.
    fn advance(&mut self, now: Time) -> Time;

    fn poll_output(&mut self) -> Option<Output>;

    /// Whether the driver may close every connection and stop.
    fn is_finished(&self) -> bool;
}
