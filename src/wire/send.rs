//! The header that every kind of send has, and what a broker adds to the message.

use super::Frame;
use super::properties::{self, CLUSTER, NAME_END, REGION, TRACE_ON, VALUE_END};

/// How many queues a send gives a topic that it creates.
pub(crate) const CREATED_QUEUES: i32 = 4;

/// The ordinal of the snapshots of 5.3.4, from which `MessageExtEncoder` stores a batch's entries as they come.
const FIRST_VERSION_WITH_BARE_BATCHES: i32 = 480;
/// Three such values fit beside the longest properties that a send accepts.
const ADDED_VALUE_MAX_BYTES: usize = 200;

/// What the broker that answered a single send has added to it, and would not add to the entries of a batch.
/// None if the reply does not tell.
pub(crate) fn properties_that_a_batch_misses(reply: &Frame, cluster: &str) -> Option<String> {
    let (fields, mut missed) = (&reply.header.fields, String::new());
    if reply.header.version < FIRST_VERSION_WITH_BARE_BATCHES {
        return Some(missed);
    }
    for (name, value) in
        [(CLUSTER, cluster), (REGION, fields.get(REGION)?), (TRACE_ON, fields.get(TRACE_ON)?)]
    {
        let has_separator = memchr::memchr2(NAME_END, VALUE_END, value.as_bytes()).is_some();
        if value.is_empty() || value.len() > ADDED_VALUE_MAX_BYTES || has_separator {
            return None;
        }
        properties::push(&mut missed, name, value);
    }
    Some(missed)
}

pub(crate) struct SendHeader<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// The broker creates a missing topic from this one, if that exists.
    pub template: &'a str,
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_ms: i64,
}

impl SendHeader<'_> {
    /// The caller adds the flag, the properties and the body.
    #[inline]
    pub fn frame(&self, code: i32) -> Frame {
        Frame::request(code)
            .text("a", self.group)
            .text("b", self.topic)
            .text("c", self.template)
            .number("d", CREATED_QUEUES)
            .number("e", self.queue_id)
            .number("f", self.sys_flag)
            .number("g", self.born_ms)
            .text("j", "0")
    }
}
