//! The records of RocketMQ's own traces, as `mqadmin` and the dashboard read them.
//!
//! Readers tell versions apart by the count of values, and drop empty values at the end. So none is ever empty.

use std::fmt::{Display, Write};
use std::time::Duration;

pub(crate) const DEFAULT_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
const DEFAULT_REGION: &str = "DefaultRegion";
pub(super) const VALUE_END: char = '\u{1}';
pub(super) const RECORD_END: char = '\u{2}';
/// Users' keys are cut to this, so that they fit the properties of a trace message.
const VALUE_MAX_CHARS: usize = 1000;

/// One record, and the words that it is looked up by.
pub(crate) struct Trace {
    pub line: String,
    pub index: String,
}

/// The message that a record is about.
#[derive(Clone, Default)]
pub(crate) struct Traced {
    pub region: String,
    pub topic: String,
    pub id: String,
    pub tags: String,
    pub keys: String,
}

#[derive(Clone, Copy)]
pub(crate) enum MessageType {
    Normal = 0,
    Half = 1,
    Committed = 2,
    Delayed = 3,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AttemptResult {
    Success = 0,
    TimedOut = 1,
    Failed = 4,
}

/// A send that a broker has stored.
pub(crate) struct Publication<'a> {
    pub began_ms: i64,
    pub took: Duration,
    pub address: &'a str,
    pub body_len: usize,
    pub message_type: MessageType,
    pub offset_id: &'a str,
    pub is_safe: bool,
}

impl Traced {
    pub fn published(&self, group: &str, send: &Publication<'_>) -> Trace {
        let Traced { topic, id, tags, keys, .. } = self;
        self.record(&[
            &"Pub",
            &send.began_ms,
            &self.region(),
            &group,
            topic,
            id,
            tags,
            keys,
            &send.address,
            &send.body_len,
            &send.took.as_millis(),
            &(send.message_type as u8),
            &send.offset_id,
            &send.is_safe,
        ])
    }

    /// `attempt_id` pairs it with its end, and `retries` counts the attempts before it.
    pub fn attempt_began(&self, group: &str, attempt_id: &str, retries: u32, now_ms: i64) -> Trace {
        self.record(&[
            &"SubBefore",
            &now_ms,
            &self.region(),
            &group,
            &attempt_id,
            &self.id,
            &retries,
            &self.keys,
        ])
    }

    pub fn attempt_ended(
        &self,
        group: &str,
        attempt_id: &str,
        (took, result): (Duration, AttemptResult),
        now_ms: i64,
    ) -> Trace {
        let (took, succeeded) = (took.as_millis(), result == AttemptResult::Success);
        self.record(&[
            &"SubAfter",
            &attempt_id,
            &self.id,
            &took,
            &succeeded,
            &self.keys,
            &(result as u8),
            &now_ms,
            &group,
        ])
    }

    pub fn transaction_ended(
        &self,
        group: &str,
        address: &str,
        commits: bool,
        answers_check: bool,
        now_ms: i64,
    ) -> Trace {
        let Traced { topic, id, tags, keys, .. } = self;
        self.record(&[
            &"EndTransaction",
            &now_ms,
            &self.region(),
            &group,
            topic,
            id,
            tags,
            keys,
            &address,
            &(MessageType::Committed as u8),
            id,
            &if commits { "COMMIT_MESSAGE" } else { "ROLLBACK_MESSAGE" },
            &answers_check,
        ])
    }

    pub fn recalled(&self, group: &str, succeeded: bool, now_ms: i64) -> Trace {
        self.record(&[&"Recall", &now_ms, &self.region(), &group, &self.topic, &self.id, &succeeded])
    }

    fn region(&self) -> &str {
        if self.region.is_empty() { DEFAULT_REGION } else { &self.region }
    }

    fn record(&self, values: &[&dyn Display]) -> Trace {
        let (mut line, mut text) = (String::with_capacity(256), String::new());
        for value in values {
            text.clear();
            let _ = write!(text, "{value}");
            push_clean(&mut line, if text.is_empty() { "null" } else { &text });
            line.push(VALUE_END);
        }
        line.pop();
        line.push(RECORD_END);
        let mut index = String::new();
        push_clean(&mut index, &self.id);
        index.push(' ');
        push_clean(&mut index, &self.keys);
        Trace { line, index }
    }
}

fn push_clean(out: &mut String, value: &str) {
    out.extend(value.chars().take(VALUE_MAX_CHARS).map(|next| if next.is_control() { '?' } else { next }));
}

#[cfg(test)]
#[test]
fn a_record_has_no_empty_value_and_no_stray_separator() {
    let message = Traced { id: "a\u{1}b\u{2}".into(), ..Traced::default() };
    let line =
        message.attempt_began("billing", "7", 0, 5).line.replace(VALUE_END, ",").replace(RECORD_END, ";");
    assert_eq!(line, "SubBefore,5,DefaultRegion,billing,7,a?b?,0,null;");
}
