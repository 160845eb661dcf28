//! Gathers one client's trace records into messages, and sends them with a producer of its own.
//!
//! No call waits or fails: what does not fit, or cannot be sent, is dropped and counted.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::MessageId;
use super::{MessageIds, OutgoingMessage, Packer, Recipient, Report, Sender};
use crate::config::Options;
use crate::error::{Error, ErrorCode};
use crate::machine::{Input, Machine, Output};
use crate::stats::TraceCounts;
use crate::time::{Time, ms};
use crate::wire::trace::{AttemptResult, DEFAULT_TOPIC, Trace, Traced};

/// How long a record waits for others. An attempt that runs for longer is shown before it ends.
const LINGER: Duration = ms(500);
const BODY_FULL_BYTES: usize = 64 << 10;
/// The words that a trace message is looked up by must fit its properties.
const INDEX_FULL_BYTES: usize = 16 << 10;
const ATTEMPT_OVERHEAD_BYTES: usize = 256;
const SEND_TIMEOUT: Duration = ms(10_000);

/// A message that is with the application.
struct Attempt {
    message: Traced,
    id: MessageId,
    retries: u32,
    began: Time,
    is_shown: bool,
}

impl Attempt {
    fn cost(&self) -> usize {
        ATTEMPT_OVERHEAD_BYTES + self.message.id.len() + self.message.keys.len() + self.message.region.len()
    }
}

#[derive(Default)]
struct Gathered {
    body: String,
    index: FxHashSet<String>,
    index_bytes: usize,
    records: u64,
}

pub(crate) struct TraceWriter {
    sender: Sender,
    packer: Packer,
    /// Those of the client that is traced.
    options: Options,
    gathered: Gathered,
    /// By token.
    attempts: FxHashMap<u64, Attempt>,
    attempt_bytes: usize,
    due: Time,
    counts: TraceCounts,
}

/// The traced client's way to the cluster, without its namespace and all that would cost time.
fn sender_options(traced: &Options) -> Options {
    Options {
        group: "_INNER_TRACE_PRODUCER".into(),
        namespace: String::new(),
        trace: false,
        compression: None,
        send_linger_ms: None,
        send_batch_max_bytes: 1,
        send_retry_on_status: false,
        message_max_bytes: Options::default().message_max_bytes,
        expected_brokers: Vec::new(),
        ..traced.clone()
    }
}

impl TraceWriter {
    pub fn new(options: &Options, ids: MessageIds, seed: u64) -> TraceWriter {
        let own = sender_options(options);
        TraceWriter {
            sender: Sender::new(&own, ids, seed),
            packer: Packer::new(&own),
            options: options.clone(),
            gathered: Gathered::default(),
            attempts: FxHashMap::default(),
            attempt_bytes: 0,
            due: Time::NEVER,
            counts: TraceCounts::default(),
        }
    }

    pub fn topic(options: &Options) -> &str {
        if options.trace_topic.is_empty() { DEFAULT_TOPIC } else { &options.trace_topic }
    }

    pub fn configure(&mut self, options: &Options) {
        self.sender.configure(&sender_options(options));
        self.options = options.clone();
    }

    pub fn counts(&self) -> TraceCounts {
        self.counts
    }

    /// When `advance` is next needed.
    pub fn due(&self) -> Time {
        self.due
    }

    pub fn write(&mut self, trace: Trace, now: Time) {
        if !self.has_room(trace.line.len() + trace.index.len(), now) {
            self.counts.dropped += 1;
            return;
        }
        let gathered = &mut self.gathered;
        gathered.body.push_str(&trace.line);
        gathered.records += 1;
        for word in trace.index.split(' ').filter(|word| !word.is_empty()) {
            if !gathered.index.contains(word) {
                gathered.index.insert(word.into());
                gathered.index_bytes += word.len() + 1;
            }
        }
        self.due = self.due.min(now + LINGER);
        if gathered.body.len() >= BODY_FULL_BYTES || gathered.index_bytes >= INDEX_FULL_BYTES {
            self.send(now);
            self.due = now;
        }
    }

    /// Nothing is written yet, since the message may be released unseen.
    pub fn begin_attempt(&mut self, token: u64, message: Traced, retries: u32, now: Time) {
        let attempt =
            Attempt { message, id: self.sender.ids.next(now), retries, began: now, is_shown: false };
        // Tokens that were voided are never settled, and must leave room for records.
        if self.attempt_bytes < self.options.trace_buffer_bytes / 2 && self.has_room(attempt.cost(), now) {
            self.attempt_bytes += attempt.cost();
            self.attempts.insert(token, attempt);
            self.due = self.due.min(now + LINGER);
        } else {
            self.counts.dropped += 2;
        }
    }

    /// Without a result, it was no attempt.
    pub fn end_attempt(&mut self, token: u64, result: Option<AttemptResult>, now: Time) {
        let Some(mut attempt) = self.attempts.remove(&token) else { return };
        self.attempt_bytes -= attempt.cost();
        let Some(result) = result else { return };
        if let Some(beginning) = show(&mut attempt, &self.options.group) {
            self.write(beginning, now);
        }
        let (id, took) = (attempt.id.as_str(), now - attempt.began);
        self.write(
            attempt.message.attempt_ended(&self.options.group, id, (took, result), now.unix_ms()),
            now,
        );
    }

    /// Sends what has gathered.
    pub fn send(&mut self, now: Time) {
        let Gathered { body, index, records, .. } = std::mem::take(&mut self.gathered);
        if records == 0 {
            return;
        }
        let keys = Vec::from_iter(index).join(" ");
        let message = OutgoingMessage::new(TraceWriter::topic(&self.options), &body).keys(&keys);
        match self.packer.pack(&[message], |_| unreachable!("it chooses no queue")) {
            Ok((topic, contents)) => {
                self.sender.accept(topic, contents, Recipient::Tag(records), now + SEND_TIMEOUT, now);
            }
            Err(error) => {
                self.counts.dropped += records;
                self.sender.events.recurring("", error, now);
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sender.unfinished() == 0
    }

    pub fn stop(&mut self) {
        self.sender.stop(&Error::new(ErrorCode::Closed, "the client closed first"));
        self.count_results();
    }

    /// Why records were dropped. A lasting trouble comes up every few seconds.
    pub fn poll_failure(&mut self) -> Option<Error> {
        let failure =
            std::iter::from_fn(|| self.sender.events.pop()).find_map(|event| event.error().cloned())?;
        Some(failure.with_possibly_stored(false).during("writing traces"))
    }

    fn has_room(&mut self, bytes: usize, now: Time) -> bool {
        let gathered = self.gathered.body.len() + self.gathered.index_bytes;
        let used = self.sender.buffered_bytes(0) + gathered + self.attempt_bytes;
        let has_room = used + bytes <= self.options.trace_buffer_bytes && !self.sender.stopped;
        if !has_room {
            self.sender.events.recurring(
                "",
                Error::new(ErrorCode::BufferFull, "trace_buffer_bytes is used up"),
                now,
            );
        }
        has_room
    }

    fn review_attempts(&mut self, now: Time) {
        let running = self.attempts.values_mut().filter(|attempt| now >= attempt.began + LINGER);
        let beginnings: Vec<_> = running.filter_map(|attempt| show(attempt, &self.options.group)).collect();
        beginnings.into_iter().for_each(|beginning| self.write(beginning, now));
        let is_late = |attempt: &Attempt| now >= attempt.began + self.options.consume_timeout_ms;
        let late: Vec<_> =
            self.attempts.iter().filter(|entry| is_late(entry.1)).map(|entry| *entry.0).collect();
        late.into_iter().for_each(|token| self.end_attempt(token, Some(AttemptResult::TimedOut), now));
    }

    fn count_results(&mut self) {
        while let Some(Report::Finished(Recipient::Tag(records), result)) = self.sender.poll_report() {
            match result {
                Ok(_) => self.counts.stored += records,
                Err(_) => self.counts.dropped += records,
            }
        }
    }
}

/// The record of an attempt's beginning, once.
fn show(attempt: &mut Attempt, group: &str) -> Option<Trace> {
    let is_new = !std::mem::replace(&mut attempt.is_shown, true);
    is_new.then(|| {
        attempt.message.attempt_began(group, attempt.id.as_str(), attempt.retries, attempt.began.unix_ms())
    })
}

impl Machine for TraceWriter {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.sender.handle_input(input, now);
    }

    fn advance(&mut self, now: Time) -> Time {
        if self.due <= now {
            self.review_attempts(now);
            self.send(now);
            self.due = if self.attempts.is_empty() { Time::NEVER } else { now + LINGER };
        }
        let next = self.sender.advance(now);
        self.count_results();
        next.min(self.due)
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.sender.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.sender.is_finished()
    }
}
