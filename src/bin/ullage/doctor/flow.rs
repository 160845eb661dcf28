//! Faults in how messages move.

use std::collections::BTreeMap;

use ullage::{GroupStatus, MemberStatus, QueueStatus};

use super::finding::{Finding, allocates_by_traffic, label, lasting, listed};
use crate::skip;
use crate::table::{rounded, short_id, short_ids, span, whole};
use crate::watch::{Change, QueueName, Watch, changes, is_retry, position, unfinished};

/// A hot queue gets this many times the mean of its topic's other queues,
const HOT: f64 = 3.0;
/// by more than this many standard deviations of chance, and more than a batch or two.
const HOT_DEVIATIONS: f64 = 4.0;
const HOT_MESSAGES_MIN: f64 = 100.0;
/// A held pull does not wake for messages that its filter drops, so the offset rests until the pull ends.
const FILTERED_REST_MS: u64 = 60_000;
/// Members pass on only the text of an error. These words are those of `MessageHeld`.
const HELD_WORDS: &str = " holds up ";

pub(super) fn examine(watch: &Watch, slow_pull_ms: f64) -> Vec<Finding> {
    let mut findings = Vec::from_iter(slow_pulls(watch, slow_pull_ms));
    findings.extend(hot_queues(watch));
    findings.extend(stuck_offsets(watch));
    findings
}

fn slow_pulls(watch: &Watch, threshold_ms: f64) -> Option<Finding> {
    let slow = lasting(watch, |status| {
        let topics =
            status.members.iter().flat_map(|member| member.topics.iter().map(move |it| (member, it)));
        topics
            .filter(|(member, it)| it.pull_ms >= threshold_ms && times_only_pulls(status, member, &it.topic))
            .map(|(member, it)| ((&member.id, &it.topic), it.pull_ms))
            .collect()
    });
    let describe = |((id, topic), ms): (&(&String, &String), &f64)| {
        format!("{} ms for {topic} at {}", rounded(*ms), short_id(id))
    };
    (!slow.is_empty()).then(|| Finding::new("slow_pulls", format!("a pull takes {}", listed(slow.iter().map(describe))), "Look at the network between member and broker, and at the broker's disk: old messages are read from it. \
                 `zone` keeps members near their brokers."))
}

/// Java's figure includes the wait for a message, unless more are always there to be pulled.
fn times_only_pulls(status: &GroupStatus, member: &MemberStatus, topic: &str) -> bool {
    let own =
        || status.queues.iter().filter(|queue| queue.topic == topic && queue.owners.contains(&member.id));
    own().next().is_some()
        && (own().any(|queue| queue.state.is_some())
            || own().all(|queue| unfinished(queue) > queue.held_messages))
}

fn hot_queues(watch: &Watch) -> Vec<Finding> {
    let steps: Vec<_> = watch.steps().map(|(before, after)| hot_in(before, after)).collect();
    let mut lasting = steps.last().cloned().unwrap_or_default();
    lasting.retain(|name, _| steps.iter().all(|step| step.contains_key(name)));
    let advice = "Its owner carries more than the others. Choose a sharding key with more values. Under \
                  `allocation=traffic` that owner gets fewer other queues, and `ordering=key` runs its keys side by side.";
    let finding = |(queue, share): (&QueueStatus, f64)| {
        let problem = format!("{} gets {:.0}% of its topic's messages", label(queue), share * 100.0);
        Finding::new("hot_queue", problem, advice)
    };
    lasting.into_values().map(finding).collect()
}

/// With each one's share of its topic.
fn hot_in<'a>(
    before: &'a GroupStatus,
    after: &'a GroupStatus,
) -> BTreeMap<QueueName<'a>, (&'a QueueStatus, f64)> {
    let changes = Vec::from_iter(changes(before, after));
    let mut hot = BTreeMap::new();
    for topic in changes.chunk_by(|a, b| a.0.0 == b.0.0).filter(|it| it.len() > 1 && !is_retry(it[0].0.0)) {
        let total: f64 = topic.iter().map(|(_, change)| change.arrived() as f64).sum();
        for (name, change) in topic {
            let arrived = change.arrived() as f64;
            let others = (total - arrived) / (topic.len() - 1) as f64;
            let stands_out = arrived >= HOT_MESSAGES_MIN.max(HOT * others + HOT_DEVIATIONS * arrived.sqrt());
            // Allocation by traffic makes up for any queue that is within one member's share.
            let is_made_up_for = allocates_by_traffic(after) && arrived * after.members.len() as f64 <= total;
            if stands_out && !is_made_up_for && !change.after.pop {
                hot.insert(*name, (change.after, arrived / total));
            }
        }
    }
    hot
}

fn stuck_offsets(watch: &Watch) -> Vec<Finding> {
    let status = watch.last();
    let is_stuck = |change: &Change| {
        let queue = change.after;
        let is_filtered = status
            .members
            .iter()
            .flat_map(|member| &member.topics)
            .any(|it| it.topic == queue.topic && it.filter != "*");
        let may_rest =
            is_filtered && queue.held_messages == 0 && queue.lag_ms.unwrap_or(0) < FILTERED_REST_MS;
        change.is_stalled()
            && !queue.pop
            && !change.before.owners.is_empty()
            && !queue.owners.is_empty()
            && !may_rest
    };
    let mut by_cause = BTreeMap::<String, (Vec<String>, Vec<String>)>::new();
    for Change { after: queue, .. } in changes(watch.first(), status).into_values().filter(is_stuck) {
        let age = queue.lag_ms.map(|age| format!(", {} old", span(age))).unwrap_or_default();
        let (owners, lag) = (short_ids(&queue.owners), whole(unfinished(queue)));
        let (mut advice, is_unfinished) = cause(queue);
        // Only our own members tell a state, and only they can skip.
        let can_skip = is_unfinished && queue.state.is_some() && !status.broadcast;
        if can_skip {
            advice += " To give up on that one message, look at it with `ullage peek`, and move it to the dead letters:";
        }
        let (places, commands) = by_cause.entry(advice).or_default();
        places.push(format!("{} at offset {} ({lag} waiting{age}; {owners})", label(queue), position(queue)));
        commands.extend(can_skip.then(|| skip::line(&status.group, queue, position(queue))));
    }
    let finding = |(advice, (places, commands))| Finding {
        commands,
        ..Finding::new("stuck_offset", format!("no progress in {}", listed(places)), advice)
    };
    by_cause.into_iter().map(finding).collect()
}

/// With whether it is the message itself that holds the queue up.
fn cause(queue: &QueueStatus) -> (String, bool) {
    let limit = queue.limit.as_deref();
    let other = match (queue.state.as_deref(), &queue.error, limit) {
        (_, Some(error), _) if error.contains(HELD_WORDS) => return (format!("The owner reports: {error}."), true),
        (_, Some(error), _) => format!("The owner's requests fail: {error}"),
        (Some("paused"), ..) => "The owner has paused it. Resume it there.".into(),
        (.., Some(limit)) if limit.contains("rate_limit") || limit == "memory_budget_bytes" => {
            format!("The owner is held back by `{limit}`. Raise it.")
        }
        _ if queue.held_messages > 0 => {
            let rest = limit.map(|limit| format!("; the rest waits for `{limit}`")).unwrap_or_default();
            let advice = format!(
                "The owner has the message at that offset, and has not finished it{rest}. Look for a handler that hangs or \
                 keeps failing; `consume_timeout_ms` and `max_retries` bound those."
            );
            return (advice, true);
        }
        _ => "The owner pulls nothing. Check its log, its connection to that broker, and that it is not suspended.".into(),
    };
    (other, false)
}
