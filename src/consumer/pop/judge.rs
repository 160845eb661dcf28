//! Decides whose a popped message is, and when the broker may be left to filter.
//!
//! A broker filters for the whole group: what one member's filter rejects, no member gets. So a member pops unfiltered
//! while a peer may want more than it does, and gives back what is not its own. It does not drop a message on its own
//! reading of SQL92, so with such filters it has the broker apply one that unites them all.

use std::collections::BTreeSet;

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

/// A broker goes from left to right, and rejects the message at the first property of a wrong type. So only the last
/// part may be one that can meet such a property.
fn unite<'a>(filters: impl Iterator<Item = &'a Filter>) -> Option<Filter> {
    let (mut tags, mut parts, mut fallible) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for filter in filters {
        match filter {
            Filter::All => return None,
            Filter::Tags(more) => {
                tags.extend(more.iter().map(|tag| format!("'{}'", tag.replace('\'', "''"))))
            }
            Filter::Sql(expression) => {
                let set =
                    if Condition::parse(expression).ok()?.can_fail() { &mut fallible } else { &mut parts };
                set.insert(format!("({expression})"));
            }
        }
    }
    if fallible.len() > 1 || (parts.is_empty() && fallible.is_empty()) {
        return None;
    }
    if !tags.is_empty() {
        parts.insert(format!("{} IN ({})", properties::TAGS, Vec::from_iter(tags).join(", ")));
    }
    let united = Vec::from_iter(parts.into_iter().chain(fallible)).join(" OR ");
    Filter::sql(&united).ok().filter(can_apply)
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

    /// Whether a peer wants all that this member does, and more.
    pub fn has_wider_peer(&self, topic: &Topic) -> bool {
        self.filters_on(&topic.name)
            .any(|theirs| theirs.covers(&topic.filter) && !topic.filter.covers(theirs))
    }

    /// An SQL92 filter that passes just what some member wants, for a group that has such filters.
    pub fn united_filter(&self, topic: &Topic) -> Option<Filter> {
        let filters = std::iter::once(&topic.filter).chain(self.filters_on(&topic.name));
        if self.is_in_doubt { None } else { unite(filters) }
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

#[cfg(test)]
#[test]
fn filters_are_united_only_if_none_can_keep_a_message_from_another() {
    let (sql, tags) = (|text| Filter::sql(text).unwrap(), |text| Filter::tags(text).unwrap());
    let unite = |filters: &[Filter]| unite(filters.iter());
    assert_eq!(
        unite(&[
            sql("price > 5"),
            tags("b || it's"),
            sql("zone = 'x' OR zone IS NULL"),
            tags("a || b"),
            sql("price > 5")
        ]),
        Some(sql("(zone = 'x' OR zone IS NULL) OR TAGS IN ('a', 'b', 'it''s') OR (price > 5)"))
    );
    assert_eq!(unite(&[sql("price > 5"), sql("zone = 'x' AND NOT (size BETWEEN 1 AND 2)")]), None);
    assert_eq!(unite(&[sql("price > 5"), Filter::All]), None);
    assert_eq!(unite(&[sql("price >"), tags("a")]), None);
    assert_eq!(unite(&[tags("a"), tags("b")]), None);
}
