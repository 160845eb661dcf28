//! Decides whose a popped message is, and when the broker may be left to filter.
//!
//! A broker filters for the whole group: what one member's filter rejects, no member gets. So a member pops unfiltered
//! while a peer may want more than it does, and gives back what is not its own.

use crate::consumer::assignment::PeerSubscriptions;
use crate::consumer::topics::Topic;
use crate::wire::filter::Filter;
use crate::wire::properties;
use crate::wire::record::Record;
use crate::wire::sql::Condition;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Deliver,
    /// It is given back: a peer may want it, or it is for the broker's filter to say.
    Leave,
    /// Nobody wants it.
    PassOver,
}

pub(super) struct Judge<'a> {
    pub peers: &'a PeerSubscriptions,
    /// A peer may be missing from `peers`, or may not have told its filters.
    pub is_in_doubt: bool,
}

fn tag_passes(filter: &Filter, record: &Record<'_>) -> bool {
    filter.accepts(|| properties::get(record.properties, properties::TAGS))
}

/// None for a filter that only a broker can read.
fn passes(filter: &Filter, record: &Record<'_>) -> Option<bool> {
    match filter {
        Filter::Sql(expression) => Some(Condition::parse(expression).ok()?.holds(record.properties)),
        Filter::All | Filter::Tags(_) => Some(tag_passes(filter, record)),
    }
}

/// Whether a member can apply the filter itself.
pub(super) fn can_apply(filter: &Filter) -> bool {
    !matches!(filter, Filter::Sql(expression) if Condition::parse(expression).is_err())
}

impl Judge<'_> {
    fn filters_on<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Filter> {
        self.peers.different.iter().filter_map(move |theirs| theirs.get(topic))
    }

    pub fn lets_broker_filter(&self, topic: &Topic) -> bool {
        topic.filter != Filter::All
            && !self.is_in_doubt
            && self.filters_on(&topic.name).all(|theirs| topic.filter.covers(theirs))
    }

    /// For a record of the `topic` or of its POP retry topic, which the broker may have filtered already.
    pub fn of_message(&self, record: &Record<'_>, topic: &Topic, was_filtered: bool) -> Verdict {
        let is_ours = match was_filtered {
            true => tag_passes(&topic.filter, record),
            false => passes(&topic.filter, record) == Some(true),
        };
        // Only a broker's word on SQL92 is enough to drop a message.
        let is_uncertain = self.is_in_doubt || matches!(topic.filter, Filter::Sql(_));
        if is_ours {
            Verdict::Deliver
        } else if is_uncertain || self.filters_on(&topic.name).any(|theirs| tag_passes(theirs, record)) {
            Verdict::Leave
        } else {
            Verdict::PassOver
        }
    }
}
