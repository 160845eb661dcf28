//! Which of a consumer's queues a call is about.

use crate::error::{Error, ErrorCode};
use crate::queue::Queue;

/// What to pause, resume or seek.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// Every topic.
    All,
    /// Every queue of one topic.
    Topic(&'a str),
    /// One queue.
    Queue(&'a Queue),
}

pub(super) fn not_assigned(shown: &Queue) -> Error {
    Error::new(ErrorCode::InvalidState, format!("{shown} is not assigned to this member"))
}
