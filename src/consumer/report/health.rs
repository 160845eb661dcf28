//! Whether the member can do its job.

use super::Report;
use crate::consumer::member::{Return, State};
use crate::consumer::topics::Topic;
use crate::error::{Error, ErrorCode};
use crate::health::{Health, PROBLEMS_MAX, Problem};

impl Report<'_> {
    pub fn health(&self) -> Health {
        let absence = match self.cx.member.state() {
            State::InGroup => None,
            State::Away(Return::Settling | Return::Polling) => Some(Error::new(
                ErrorCode::Stalled,
                "the member has left its group, since its messages were not settled",
            )),
            State::Away(_) => Some(Error::new(ErrorCode::InvalidState, "the member has left its group")),
            State::Closing { .. } => Some(Error::new(ErrorCode::Closed, "the consumer is closing")),
            State::Closed(_) => {
                return Health::ended(Error::new(ErrorCode::Closed, "the consumer is closed"));
            }
        };
        let topics = || self.cx.topics.iter().filter(|topic| topic.is_subscribed && !topic.is_retry);
        let is_served = |topic: &Topic| {
            !topic.is_missing
                && topic.brokers().any(|at| !at.forbids_reading() && self.assigner.has_home_on(at))
        };
        let troubles =
            |topic: &Topic| self.sources.indexes_of(topic.id, None).map(|index| self.sources.trouble(index));
        // A message that its handler keeps failing is no reason to take the member out of service.
        let mut works = (self.cx.topics.iter().filter(|topic| !topic.is_retry).flat_map(troubles))
            .map(|trouble| trouble.is_none_or(|error| error.code() == ErrorCode::MessageHeld))
            .peekable();
        let has_working_queue = works.peek().is_none() || works.any(|works| works);
        let problems = (absence.iter())
            .chain(topics().filter_map(|topic| topic.route_error.as_ref()))
            .chain(self.assigner.errors())
            .chain(self.cx.topics.iter().flat_map(troubles).flatten());
        Health {
            live: true,
            ready: absence.is_none()
                && topics().next().is_some()
                && topics().all(is_served)
                && has_working_queue,
            problems: problems.take(PROBLEMS_MAX).map(Problem::of).collect(),
        }
    }
}
