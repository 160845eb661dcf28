//! Faults of a group that pops, or once did.

use std::collections::BTreeMap;

use ullage::{GroupStatus, MemberTopic, QueueStatus};

use super::finding::{Finding, label, lasting, listed};
use crate::table::{short_id, whole};
use crate::watch::{Change, Watch, changes, is_retry, name_of, unfinished};

/// Only some of the requests of members read a POP retry topic.
const RETRY_REST_MS: u64 = 30_000;

pub(super) fn examine(watch: &Watch) -> Vec<Finding> {
    let changes = Vec::from_iter(changes(watch.first(), watch.last()).into_values());
    let topics = changes.chunk_by(|a, b| a.after.topic == b.after.topic);
    let mut findings = mixed_models(watch);
    findings.extend(unread_retries(&changes));
    findings.extend(topics.filter_map(|topic| stuck_topic(watch, topic)));
    findings
}

/// Java's members choose for each topic.
fn mixed_models(watch: &Watch) -> Vec<Finding> {
    let mixed = lasting(watch, |status| {
        let mut pulling = BTreeMap::<&str, Vec<&String>>::new();
        for queue in status.queues.iter().filter(|it| it.pop && !it.owners.is_empty()) {
            pulling.entry(&queue.topic).or_default().extend(&queue.owners);
        }
        pulling
    });
    let finding = |(topic, pulling): (&str, Vec<&String>)| {
        let pulling = listed(pulling.into_iter().map(|id| short_id(id)));
        Finding::new(
            "mixed_models",
            format!("some members pop {topic}, and it is pulled by {pulling}"),
            "The two kinds overwrite each other's offsets, so messages are skipped and repeated. Stop one kind now, and \
             give every member the same `model`.",
        )
    };
    mixed.into_iter().map(finding).collect()
}

fn unread_retries(changes: &[Change<'_>]) -> Option<Finding> {
    let is_unread = |it: &&Change<'_>| it.after.pop_retries_of.is_some() && !it.after.pop && it.is_stalled();
    let unread: Vec<_> = changes.iter().filter(is_unread).map(|change| waiting_in(change.after)).collect();
    (!unread.is_empty()).then(|| {
        Finding::new(
            "unread_pop_retries",
            format!("no member reads {}", listed(unread)),
            "These messages were popped and never acknowledged. Start a POP member on their topic, or restart a pull \
             member of this library, which takes them over. Java's pull members never do.",
        )
    })
}

/// Members pop from whichever queue the broker chooses, so one that rests is stuck only if they have no other work.
fn stuck_topic(watch: &Watch, queues: &[Change<'_>]) -> Option<Finding> {
    let (stalled, moving): (Vec<&Change<'_>>, Vec<_>) =
        queues.iter().filter(|it| it.before.pop && it.after.pop).partition(|it| it.is_stalled());
    let was_ever_empty = |change: &&Change<'_>| {
        let mut rows = watch.samples().flat_map(|status| &status.queues);
        rows.any(|row| name_of(row) == name_of(change.after) && unfinished(row) == 0)
    };
    let queue = stalled.first().filter(|_| moving.iter().all(was_ever_empty))?.after;
    let readers = readers_of(watch.last(), queue);
    let in_flight: u64 = readers.iter().map(|it| it.in_flight).sum();
    let may_rest = if is_retry(&queue.topic) {
        stalled.iter().all(|it| it.after.lag_ms.unwrap_or(0) < RETRY_REST_MS)
    } else {
        // A broker wakes no member for messages that its filter drops.
        in_flight == 0 && readers.iter().any(|it| it.filter != "*")
    };
    let advice = known_cause(&readers).or_else(|| (!may_rest).then(|| likely_cause(in_flight)))?;
    let places = listed(stalled.iter().map(|change| waiting_in(change.after)));
    Some(Finding::new("stuck_offset", format!("no progress in {places}"), advice))
}

fn readers_of<'a>(status: &'a GroupStatus, queue: &QueueStatus) -> Vec<&'a MemberTopic> {
    let topic = queue.pop_retries_of.as_ref().unwrap_or(&queue.topic);
    status
        .members
        .iter()
        .flat_map(|member| &member.topics)
        .filter(|it| it.pop && it.topic == *topic)
        .collect()
}

fn known_cause(readers: &[&MemberTopic]) -> Option<String> {
    let is_configured = |limit: &&str| limit.contains("rate_limit") || *limit == "memory_budget_bytes";
    if let Some(error) = readers.iter().find_map(|it| it.error.as_ref()) {
        Some(format!("A member reports: {error}"))
    } else if readers.iter().all(|it| it.state.as_deref() == Some("paused")) {
        Some("Every member has paused it. Resume it there.".into())
    } else {
        let limit = readers.iter().filter_map(|it| it.limit.as_deref()).find(is_configured)?;
        Some(format!("The members are held back by `{limit}`. Raise it."))
    }
}

fn likely_cause(in_flight: u64) -> String {
    match in_flight {
        0 => "The members pop nothing. Check their logs and their connections to that broker. Under ordered POP a queue \
              also waits for a message that has failed."
            .into(),
        _ => format!(
            "The members hold {} and take no more. Look for handlers that hang or keep failing; `consume_timeout_ms` \
             and `max_retries` bound those.",
            whole(in_flight)
        ),
    }
}

fn waiting_in(queue: &QueueStatus) -> String {
    format!("{} ({} waiting)", label(queue), whole(unfinished(queue)))
}
