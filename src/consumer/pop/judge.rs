//! Decides whose a popped message is, and when the broker may be left to filter.
//!
//! A broker filters for the whole group: what one member's filter rejects, no member gets. So a member pops unfiltered
//! while a peer may want more than it does, and gives back what is not its own.

use std::time::Duration;

use crate::consumer::assignment::PeerSubscriptions;
use crate::consumer::context::Context;
use crate::consumer::topics::{Subscriptions, Topic, TopicId};
use crate::names::{DEAD_LETTER_PREFIX, pop_retry_topics};
use crate::time::ms;
use crate::wire::filter::Filter;
use crate::wire::properties;
use crate::wire::record::Record;
use crate::wire::sql::Condition;

/// After its own subscriptions change, how long a member keeps a retry that nobody wants. It may be about to
/// subscribe to that topic too.
const UNWANTED_RETRY_GRACE: Duration = ms(10_000);

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With the topic that it counts against.
    Deliver(TopicId),
    /// It is given back: a peer may want it, or it is for the broker's filter to say.
    Leave,
    /// Nobody wants it.
    PassOver,
    /// It is a retry that nobody wants any more.
    Unwanted,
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
            Verdict::Deliver(topic.id)
        } else if is_uncertain || self.filters_on(&topic.name).any(|theirs| tag_passes(theirs, record)) {
            Verdict::Leave
        } else {
            Verdict::PassOver
        }
    }

    /// For a record of the group's retry topic, which all topics share.
    pub fn of_retry(&self, record: &Record<'_>, retries: TopicId, cx: &Context<'_>) -> Verdict {
        // A record without an original topic was sent straight to the retry topic, and is for any member.
        let Some(name) = properties::text(record.properties, properties::RETRY_TOPIC) else {
            return Verdict::Deliver(retries);
        };
        let (own, name) = (cx.topics.subscriptions(), first_topic(&name, cx));
        let is_contested =
            self.filters_on(name).any(|theirs| Some(theirs) != own.get(name) && tag_passes(theirs, record));
        let is_ours = own.get(name).is_some_and(|filter| match is_contested {
            true => passes(filter, record).unwrap_or(true),
            false => tag_passes(filter, record),
        });
        // If no member's SQL92 filter passes it, it would go round for ever.
        let is_wanted_elsewhere =
            || self.filters_on(name).any(|theirs| passes(theirs, record) != Some(false));
        if is_ours {
            Verdict::Deliver(cx.topics.named(name).map_or(retries, |topic| topic.id))
        } else if is_contested && is_wanted_elsewhere() {
            Verdict::Leave
        } else if reads_dead_letters(own) {
            Verdict::Deliver(retries)
        } else if self.is_in_doubt || cx.now < cx.topics.subscriptions_changed_at() + UNWANTED_RETRY_GRACE {
            Verdict::Leave
        } else {
            Verdict::Unwanted
        }
    }
}

/// When a broker copies another group's dead letter, the copy still names the topic that it was sent to.
fn reads_dead_letters(subscriptions: &Subscriptions) -> bool {
    subscriptions.keys().any(|topic| topic.starts_with(DEAD_LETTER_PREFIX))
}

/// A broker's own copy of a record from a POP retry topic names that topic, and not the application's.
fn first_topic<'a>(named: &'a str, cx: &Context<'_>) -> &'a str {
    let prefixes = pop_retry_topics(cx.member.group(), "");
    prefixes.iter().find_map(|prefix| named.strip_prefix(prefix)).unwrap_or(named)
}
