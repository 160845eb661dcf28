//! Keeps a member from passing over messages that another one wants, while their subscriptions differ.
//!
//! A rival is a member that wants something of a topic that this one does not. A queue stops at each message that
//! only a rival wants, and is held or handed over there. Nothing is sent again, so order and the count of attempts
//! stay as they are.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::consumer::assignment::PeerSubscriptions;
use crate::consumer::context::Context;
use crate::consumer::probe::Probe;
use crate::consumer::topics::{Subscriptions, Topic};
use crate::names::DEAD_LETTER_PREFIX;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::filter::Filter;
use crate::wire::properties;
use crate::wire::record::Record;

/// After its own subscriptions change, how long a member keeps a retry that nobody wants. It may be about to
/// subscribe to that topic too.
const UNWANTED_RETRY_GRACE: Duration = ms(10_000);
const UNDECIDED_PAUSE: Duration = ms(100);

/// A topic's rivals.
#[derive(Default)]
pub(super) struct Rivals {
    /// The retry topic has none, since its messages are judged one by one.
    filters: Vec<Filter>,
    passed_turns: BTreeMap<Queue, PassedTurn>,
}

struct PassedTurn {
    offset: i64,
    /// How often in a row the turn was passed at that offset.
    count: u32,
    wait_until: Time,
}

/// What a queue knows of the messages that its member does not want.
#[derive(Default)]
pub(super) struct Gaps {
    /// No rival wants any of those before this offset.
    clear_until: i64,
    stop: Option<Stop>,
    /// The offset of the retry that last passed the member's SQL92 filter.
    passed_filter: Option<i64>,
}

/// Why a queue stands at its position.
enum Stop {
    /// The broker is asked, with each rival's filter in turn, where that one's next message is.
    Asking {
        rival: usize,
        clear_until: i64,
    },
    /// The broker is asked whether the retry there passes this filter of the member's own.
    Filtering(Filter),
    WantedByRival,
    /// It is not known yet who wants the retry there.
    Undecided {
        until: Time,
    },
}

#[derive(Debug, PartialEq)]
pub(super) enum RetryClaim {
    Ours,
    Nobody,
    /// The queue has stopped at it.
    Wait,
}

impl Rivals {
    /// Returns whether they have changed.
    pub fn update(&mut self, topic: &Topic, peers: &PeerSubscriptions) -> bool {
        let mut filters: Vec<Filter> = Vec::new();
        for theirs in peers.different.iter().filter_map(|theirs| theirs.get(&*topic.name)) {
            if !topic.filter.covers(theirs) && !filters.contains(theirs) {
                filters.push(theirs.clone());
            }
        }
        let has_changed = topic.is_retry || filters != self.filters;
        if has_changed {
            self.filters = filters;
            self.passed_turns.clear();
        }
        has_changed
    }

    pub fn exist(&self) -> bool {
        !self.filters.is_empty()
    }

    /// The member lets a rival have the queue. If that happens again at the same offset, it waits longer.
    pub fn pass_turn(&mut self, queue: &Queue, offset: i64, now: Time) {
        let earlier = self.passed_turns.get(queue).filter(|passed| passed.offset == offset);
        let count = earlier.map_or(1, |passed| passed.count + 1);
        let wait_until = now + back_off(count, ms(20), ms(2000));
        self.passed_turns.insert(queue.clone(), PassedTurn { offset, count, wait_until });
    }

    /// When a queue whose turn was passed may be asked for again.
    pub fn wait_until(&self, queue: &Queue) -> Time {
        self.passed_turns.get(queue).map_or(Time::ZERO, |passed| passed.wait_until)
    }
}

/// Only a broker can apply an SQL92 filter, so here every retry of the topic passes one.
fn wants_retry(subscriptions: &Subscriptions, record: &Record<'_>) -> bool {
    // A record without an original topic was sent straight to the retry topic, and is for any member.
    let Some(topic) = properties::retried_topic(record.properties) else { return true };
    let filter = subscriptions.get(&*String::from_utf8_lossy(topic));
    filter.is_some_and(|filter| filter.accepts(|| properties::get(record.properties, properties::TAGS)))
}

impl Gaps {
    pub fn is_stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub fn is_wanted_by_rival(&self) -> bool {
        matches!(self.stop, Some(Stop::WantedByRival))
    }

    /// The position has moved back, so what stopped the queue lies ahead again.
    pub fn resume(&mut self) {
        self.stop = None;
    }

    /// How far a queue may move from `from` towards `to`, over messages that the member does not want. If that falls
    /// short, the queue stops to ask.
    #[inline]
    pub fn pass_over(&mut self, rivals: &Rivals, from: i64, to: i64) -> i64 {
        if !rivals.exist() || to <= from.max(self.clear_until) {
            return to;
        }
        self.stop = Some(Stop::Asking { rival: 0, clear_until: i64::MAX });
        from.max(self.clear_until)
    }

    /// Says whose a retry is. `may_give_up` is false while a peer may be unknown, or the queue cannot do so yet.
    pub fn claim_retry(
        &mut self,
        (record, offset): (&Record<'_>, i64),
        peers: &PeerSubscriptions,
        may_give_up: bool,
        cx: &Context<'_>,
    ) -> RetryClaim {
        let (own, topic) = (cx.topics.subscriptions(), String::from_utf8_lossy(record.first_topic()));
        let own_filter = own.get(&*topic);
        let is_contested = (peers.different.iter())
            .any(|theirs| theirs.get(&*topic) != own_filter && wants_retry(theirs, record));
        let grace_end = cx.topics.subscriptions_changed_at() + UNWANTED_RETRY_GRACE;
        self.stop = Some(match own_filter {
            Some(sql @ Filter::Sql(_)) if is_contested && self.passed_filter != Some(offset) => {
                Stop::Filtering(sql.clone())
            }
            _ if wants_retry(own, record) => return RetryClaim::Ours,
            _ if is_contested => Stop::WantedByRival,
            // When a broker copies another group's dead letter, the copy still names the topic that it was sent to.
            _ if own.keys().any(|topic| topic.starts_with(DEAD_LETTER_PREFIX)) => return RetryClaim::Ours,
            _ if may_give_up && cx.now >= grace_end => return RetryClaim::Nobody,
            _ => Stop::Undecided { until: grace_end.max(cx.now + UNDECIDED_PAUSE) },
        });
        RetryClaim::Wait
    }

    pub fn advance(&mut self, cx: &mut Context<'_>) {
        self.stop.take_if(|stop| matches!(stop, Stop::Undecided { until } if cx.is_due(*until)));
    }

    /// The filter with which to ask the broker about the position at which the queue stands.
    pub fn filter_to_try<'a>(&'a self, rivals: &'a Rivals) -> Option<&'a Filter> {
        match self.stop.as_ref()? {
            Stop::Asking { rival, .. } => Some(&rivals.filters[*rival]),
            Stop::Filtering(filter) => Some(filter),
            Stop::WantedByRival | Stop::Undecided { .. } => None,
        }
    }

    /// Takes the answer. Returns false if the position is not in the queue, which only a pull can correct.
    pub fn learn(&mut self, rivals: &Rivals, position: i64, probe: &Probe) -> bool {
        let next_match = probe.found.map_or(probe.next_offset, |found| found.bookmark.offset);
        let is_match = probe.found.is_some() && next_match <= position;
        self.stop = match self.stop.take() {
            Some(Stop::Filtering(_)) if is_match => {
                self.passed_filter = Some(position);
                None
            }
            Some(Stop::Filtering(_)) => Some(Stop::WantedByRival),
            Some(Stop::Asking { .. }) if is_match => Some(Stop::WantedByRival),
            Some(Stop::Asking { .. }) if next_match <= position => return false,
            Some(Stop::Asking { rival, clear_until }) if rival + 1 < rivals.filters.len() => {
                Some(Stop::Asking { rival: rival + 1, clear_until: clear_until.min(next_match) })
            }
            Some(Stop::Asking { clear_until, .. }) => {
                self.clear_until = clear_until.min(next_match);
                None
            }
            other => other,
        };
        true
    }
}

#[cfg(test)]
#[test]
fn a_queue_passes_over_messages_only_up_to_the_first_that_any_rival_wants() {
    use crate::consumer::marks::Bookmark;
    use crate::consumer::probe::Found;

    let next_at = |offset| {
        let found = Found {
            bookmark: Bookmark { offset, fingerprint: 1 },
            commit_log_offset: 0,
            store_ms: 0,
            size: 0,
        };
        Probe { min_offset: 0, max_offset: 100, next_offset: offset + 1, found: Some(found) }
    };
    let filters = ["b", "c"].map(|tag| Filter::tags(tag).unwrap()).into();
    let (rivals, mut gaps) = (Rivals { filters, ..Rivals::default() }, Gaps::default());
    assert_eq!(gaps.pass_over(&rivals, 10, 50), 10);
    assert!(gaps.learn(&rivals, 10, &next_at(40)) && gaps.is_stopped());
    assert!(gaps.learn(&rivals, 10, &next_at(30)) && !gaps.is_stopped());
    assert_eq!(gaps.pass_over(&rivals, 10, 50), 30);
    gaps.learn(&rivals, 30, &next_at(40));
    gaps.learn(&rivals, 30, &next_at(30));
    assert!(gaps.is_wanted_by_rival());
}
