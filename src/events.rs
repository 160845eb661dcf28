//! What a client tells its application, apart from messages and the results of sends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::error::{Error, ErrorCode, Result, printable};
use crate::queue::Queue;
use crate::time::{Time, ms};

const EVENTS_MAX: usize = 4096;
/// A lasting trouble is reported again after this long.
pub(crate) const REPEAT_AFTER: Duration = ms(10_000);

/// The kind of an [`Event`]. The numbers are those of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[non_exhaustive]
pub enum EventKind {
    /// The member now reads these queues; under `confirm_assign`, once this is answered.
    Assigned = 1,
    /// These queues are drained and about to be committed and handed over.
    Revoked = 2,
    /// These queues are gone without a last commit, and results for their messages are ignored.
    Lost = 3,
    /// A limit holds a queue back.
    Throttled = 4,
    /// Something failed. The client goes on, and retries what can be retried.
    Error = 5,
    /// A line for the log.
    Log = 6,
    /// Under `allocation=custom`: choose this member's share of a topic's queues.
    Allocate = 7,
}

/// Something that happened to a consumer or a producer. A producer's are errors and log lines.
#[derive(Clone, Debug)]
pub struct Event {
    kind: EventKind,
    text: String,
    error: Option<Error>,
    queues: Vec<Queue>,
    members: Vec<String>,
    own_position: usize,
    token: Option<u64>,
    share: Option<Vec<usize>>,
}

impl Event {
    pub(crate) fn new(kind: EventKind, text: &str, queues: Vec<Queue>) -> Event {
        Event {
            kind,
            text: printable(text),
            error: None,
            queues,
            members: Vec::new(),
            own_position: 0,
            token: None,
            share: None,
        }
    }

    pub(crate) fn among(self, members: Vec<String>, own_position: usize) -> Event {
        Event { members, own_position, ..self }
    }

    pub(crate) fn awaiting(self, token: Option<u64>) -> Event {
        Event { token, ..self }
    }

    /// What kind of thing happened.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The event in words, on one line and free of control characters.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The failure, for [`EventKind::Error`].
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The queues concerned. For [`EventKind::Allocate`], all of the topic's, sorted.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }

    /// For [`EventKind::Allocate`], the group's client ids, sorted.
    pub fn members(&self) -> &[String] {
        &self.members
    }

    /// For [`EventKind::Allocate`], where this member stands in [`Event::members`].
    pub fn own_position(&self) -> usize {
        self.own_position
    }

    /// Whether the consumer waits for this event to be answered.
    pub fn needs_answer(&self) -> bool {
        self.token.is_some()
    }

    /// For [`EventKind::Allocate`], chooses this member's share, as indexes into [`Event::queues`].
    pub fn choose(&mut self, share: &[usize]) -> Result<()> {
        let fails = |why: String| Err(Error::new(ErrorCode::InvalidArgument, why));
        if self.kind != EventKind::Allocate {
            return fails("only an allocate event takes a share".into());
        }
        if let Some(bad) = share.iter().find(|at| **at >= self.queues.len()) {
            return fails(format!("the index {bad} is not among the event's {} queues", self.queues.len()));
        }
        self.share = Some(share.to_vec());
        Ok(())
    }

    /// The token and the chosen share, if the consumer waits for them.
    pub(crate) fn answer(&self) -> Result<Option<(u64, &[usize])>> {
        if self.kind == EventKind::Allocate && self.share.is_none() {
            return Err(Error::new(ErrorCode::InvalidState, "no share was chosen for the allocate event"));
        }
        Ok(self.token.map(|token| (token, self.share.as_deref().unwrap_or_default())))
    }
}

#[derive(Default)]
pub(crate) struct Events {
    waiting: VecDeque<Event>,
    questions: usize,
    reported: BTreeMap<(i32, String), Time>,
    last_token: u64,
    /// How many errors there have been, reported or not, by their codes' numbers.
    errors: BTreeMap<i32, ErrorCount>,
    pub dropped: u64,
    has_reported_fault: bool,
}

#[derive(Clone, Copy, serde::Serialize)]
pub(crate) struct ErrorCount {
    #[serde(serialize_with = "crate::health::by_name")]
    pub cause: ErrorCode,
    pub count: u64,
}

impl Events {
    pub fn error_counts(&self) -> Vec<ErrorCount> {
        self.errors.values().copied().collect()
    }

    fn count(&mut self, cause: ErrorCode) {
        self.errors.entry(cause as i32).or_insert(ErrorCount { cause, count: 0 }).count += 1;
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.remove(0)
    }

    /// For a client that `fault` has stopped. The fault is itself the last event, and the error after that.
    pub fn pop_after_fault(&mut self, fault: Error) -> Result<Event> {
        if !std::mem::replace(&mut self.has_reported_fault, true) {
            self.error(fault.clone(), None);
        }
        // Nothing would take an answer any more.
        std::iter::from_fn(|| self.pop()).find(|event| !event.needs_answer()).ok_or(fault)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// For an event that needs an answer.
    pub fn new_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    /// Whether an event that needs an answer has not been fetched.
    pub fn has_question(&self) -> bool {
        self.questions > 0
    }

    /// When full, it drops the oldest event that is only news.
    pub(crate) fn push(&mut self, event: Event) {
        if self.waiting.len() >= EVENTS_MAX {
            let is_news =
                |old: &Event| matches!(old.kind, EventKind::Throttled | EventKind::Error | EventKind::Log);
            self.remove(self.waiting.iter().position(is_news).unwrap_or(0));
            self.dropped += 1;
        }
        self.questions += usize::from(event.token.is_some());
        self.waiting.push_back(event);
    }

    /// Takes back a question that is no longer open, so that it stops cutting polls short.
    pub(crate) fn withdraw(&mut self, token: u64) {
        if let Some(event) = self.waiting.iter_mut().find(|event| event.token == Some(token)) {
            event.token = None;
            self.questions -= 1;
        }
    }

    /// Drops a question that nobody has fetched.
    pub(crate) fn discard(&mut self, token: u64) {
        if let Some(at) = self.waiting.iter().position(|event| event.token == Some(token)) {
            self.remove(at);
        }
    }

    pub(crate) fn log(&mut self, text: &str) {
        self.push(Event::new(EventKind::Log, text, Vec::new()));
    }

    pub fn error(&mut self, error: Error, queue: Option<&Queue>) {
        self.count(error.code());
        let event = Event::new(EventKind::Error, error.message(), queue.into_iter().cloned().collect());
        self.push(Event { error: Some(error), ..event });
    }

    pub(crate) fn about(&mut self, queue: &Queue, code: ErrorCode, what: impl std::fmt::Display) {
        self.error(Error::new(code, format!("{queue}: {what}")), Some(queue));
    }

    /// Reports a failure that is being retried, unless its kind was lately reported of the same `subject`.
    pub(crate) fn recurring(&mut self, subject: &str, error: Error, now: Time) {
        if error.is_worth_reporting() && self.note_recurrence(subject, error.code(), now) {
            self.error(error, None);
        }
    }

    /// The same where the subject is a queue.
    pub(crate) fn recurring_about(&mut self, queue: &Queue, error: Error, now: Time) {
        if error.is_worth_reporting() && self.note_recurrence(&queue.to_string(), error.code(), now) {
            self.error(error, Some(queue));
        }
    }

    /// Returns whether it is news. One that is not is only counted.
    fn note_recurrence(&mut self, subject: &str, code: ErrorCode, now: Time) -> bool {
        let key = (code as i32, subject.to_string());
        let is_news = self.reported.get(&key).is_none_or(|last| now >= *last + REPEAT_AFTER);
        if is_news {
            self.reported.retain(|_, last| now < *last + REPEAT_AFTER);
            self.reported.insert(key, now);
        } else {
            self.count(code);
        }
        is_news
    }

    fn remove(&mut self, at: usize) -> Option<Event> {
        let event = self.waiting.remove(at)?;
        self.questions -= usize::from(event.token.is_some());
        Some(event)
    }
}

#[cfg(test)]
#[test]
fn a_flood_of_news_does_not_push_out_an_assignment() {
    let mut events = Events::default();
    events.push(Event::new(EventKind::Assigned, "", Vec::new()));
    (0..2 * EVENTS_MAX).for_each(|_| events.log("news"));
    assert_eq!(events.waiting.len(), EVENTS_MAX);
    assert_eq!(events.pop().unwrap().kind(), EventKind::Assigned);
}
