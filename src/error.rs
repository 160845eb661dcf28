//! What can go wrong, as a number for programs and a sentence for people.

/// The kind of an [`Error`]. The numbers are those of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[non_exhaustive]
pub enum ErrorCode {
    /// An argument is null, out of range or of the wrong form.
    InvalidArgument = 1,
    /// An option is unknown, missing, out of range, or cannot change while running.
    InvalidOption = 2,
    /// A group's name is not one that brokers accept.
    InvalidGroup = 3,
    /// A topic's name is not one that brokers accept.
    InvalidTopic = 4,
    /// A filter is malformed, or the broker does not serve its kind.
    InvalidFilter = 5,
    /// A message is too large, empty, or has a property that cannot be sent.
    InvalidMessage = 6,
    /// The call does not fit what the handle is doing.
    InvalidState = 7,
    /// The handle is closed.
    Closed = 8,
    /// The handle belongs to the process that this one was forked from.
    Forked = 9,
    /// The deadline passed.
    TimedOut = 10,
    /// No name server answered.
    NameServerUnreachable = 11,
    /// A broker did not answer, or is missing from the route.
    BrokerUnreachable = 12,
    /// The topic does not exist.
    TopicNotFound = 13,
    /// The group does not exist, and the broker does not create groups.
    GroupNotFound = 14,
    /// The broker refused the credentials or the operation.
    PermissionDenied = 15,
    /// The broker is overloaded or shutting down.
    BrokerBusy = 16,
    /// The broker reported another failure.
    BrokerError = 17,
    /// A server sent something that is not the protocol.
    Protocol = 18,
    /// A record failed its checksum or could not be inflated, and goes to the dead-letter topic.
    CorruptMessage = 19,
    /// A stored offset lay outside its queue and was corrected.
    OffsetOutOfRange = 20,
    /// A message was not settled within `consume_timeout_ms`, and is retried.
    ConsumeTimeout = 21,
    /// A queue was taken without its lock, so some messages may repeat.
    Unfenced = 22,
    /// A queue was given up with work unfinished, so some messages may repeat.
    DrainTimeout = 23,
    /// Members of the group disagree, or there are more of them than queues.
    GroupMisconfigured = 24,
    /// The member made no progress and left its group.
    Stalled = 25,
    /// A file, thread or descriptor could not be used.
    Io = 26,
    /// A fault in this library.
    Internal = 27,
    /// The send buffer had no room in time. Nothing was sent.
    BufferFull = 28,
    /// The broker's release or settings lack the feature.
    Unsupported = 29,
    /// A certificate is not trusted, or the two sides do not agree on TLS.
    Tls = 30,
    /// A handler threw or panicked. If it had messages, they are retried.
    HandlerFailed = 31,
    /// A message was given up on, and is in the dead-letter topic.
    DeadLettered = 32,
    /// A message cannot be finished or stored for retry, and holds up its queue or key.
    MessageHeld = 33,
    /// A topic's queues have changed under a producer, so its sharding keys now go to other queues.
    KeysMoved = 34,
}

/// A failure, with its cause in words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: String,
    possibly_stored: bool,
    /// False where the client has itself given up the request.
    is_worth_reporting: bool,
}

/// The result of any call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(code: ErrorCode, message: impl AsRef<str>) -> Error {
        Error { code, message: printable(message.as_ref()), possibly_stored: false, is_worth_reporting: true }
    }

    /// Says what was being done when this happened.
    pub(crate) fn during(self, what: impl std::fmt::Display) -> Error {
        Error { message: printable(&format!("{what}: {}", self.message)), ..self }
    }

    pub(crate) fn with_possibly_stored(self, possibly_stored: bool) -> Error {
        Error { possibly_stored, ..self }
    }

    pub(crate) fn not_worth_reporting(self) -> Error {
        Error { is_worth_reporting: false, ..self }
    }

    pub(crate) fn is_worth_reporting(&self) -> bool {
        self.is_worth_reporting
    }

    /// The kind of failure.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The cause, on one line and free of control characters.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the same call may succeed later without a change on the caller's side.
    pub fn is_retriable(&self) -> bool {
        use ErrorCode::*;
        matches!(
            self.code,
            TimedOut
                | NameServerUnreachable
                | BrokerUnreachable
                | BrokerBusy
                | BrokerError
                | Protocol
                | BufferFull
        )
    }

    /// Whether a broker may have stored the message although the send failed.
    pub fn possibly_stored(&self) -> bool {
        self.possibly_stored
    }
}

/// What a caught panic said.
pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason was given")
}

/// Messages quote users and brokers, and end up in terminals and C strings.
pub(crate) fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 2000;
    let mut line = String::with_capacity(text.len().min(MAX_CHARS));
    let mut chars = text.chars();
    for next in chars.by_ref().take(MAX_CHARS) {
        if next.is_control() {
            line.extend(next.escape_default());
        } else {
            line.push(next);
        }
    }
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_drive_a_terminal_or_end_a_c_string() {
        let error = Error::new(ErrorCode::BrokerError, "a\x1b[2Jb\0\n订单");
        assert_eq!(error.message(), "a\\u{1b}[2Jb\\u{0}\\n订单");
    }
}
