//! Faults in who is in a group, and in who reads what.

use std::collections::{BTreeMap, BTreeSet};

use ullage::{GroupStatus, MemberStatus, QueueStatus};

use super::finding::{Finding, allocates_by_traffic, label, lasting, listed};
use crate::table::{short_id, whole};
use crate::watch::{Watch, is_retry, name_of};

/// The busiest member may have this many times the mean number of queues.
const UNEVEN: f64 = 1.1;

pub(super) fn examine(watch: &Watch) -> Vec<Finding> {
    if watch.samples().all(|status| status.members.is_empty()) {
        return vec![Finding::new(
            "no_members",
            format!("no member is running, and the lag is {}", whole(watch.last().lag)),
            "Start one. If one is running, check its group's name, namespace and name servers.",
        )];
    }
    let mut findings: Vec<_> = [silent_members(watch), repeated_ids(watch)].into_iter().flatten().collect();
    let differences = different_subscriptions(watch);
    let forbidden = forbidden_queues(watch);
    // With either, a member is idle for a reason that more queues would not change.
    let divides_evenly = differences.is_empty() && forbidden.is_none();
    findings.extend(differences.into_iter().chain(forbidden));
    if !watch.last().broadcast {
        findings.extend([unowned_queues(watch), doubly_owned_queues(watch)].into_iter().flatten());
        if divides_evenly {
            findings.extend(idle_members(watch));
            findings.extend(uneven_member_counts(watch));
        }
    }
    findings
}

/// The members that are such in every sample, if there are any.
fn members(watch: &Watch, are: impl Fn(&GroupStatus, &MemberStatus) -> bool) -> Option<Vec<&MemberStatus>> {
    let found = lasting(watch, |status| {
        status
            .members
            .iter()
            .filter(|member| are(status, member))
            .map(|member| (&member.id, member))
            .collect()
    });
    (!found.is_empty()).then(|| found.into_values().collect())
}

fn queues(watch: &Watch, are: impl Fn(&GroupStatus, &QueueStatus) -> bool) -> Option<Vec<&QueueStatus>> {
    let found = lasting(watch, |status| {
        status.queues.iter().filter(|queue| are(status, queue)).map(|queue| (name_of(queue), queue)).collect()
    });
    (!found.is_empty()).then(|| found.into_values().collect())
}

fn ids(members: &[&MemberStatus]) -> String {
    listed(members.iter().map(|member| short_id(&member.id)))
}

fn labels(queues: &[&QueueStatus]) -> String {
    listed(queues.iter().map(|queue| label(queue)))
}

fn silent_members(watch: &Watch) -> Option<Finding> {
    let silent = members(watch, |_, member| member.error.is_some())?;
    Some(Finding::new(
        "silent_member",
        format!("no description comes from {}: {}", ids(&silent), silent[0].error.as_ref()?),
        "A frozen process keeps its queues until the broker drops it: restart it. Until every member answers, \
                 unowned queues cannot be found.",
    ))
}

fn repeated_ids(watch: &Watch) -> Option<Finding> {
    Some(Finding::new(
        "repeated_id",
        format!("several clients use the id {}", ids(&members(watch, |_, member| member.connections > 1)?)),
        "They read the same queues and leave others unread. Give each its own instance name.",
    ))
}

fn different_subscriptions(watch: &Watch) -> Vec<Finding> {
    let differing = lasting(watch, |status| {
        let described = || status.members.iter().filter(|member| member.error.is_none());
        let topics: BTreeSet<_> =
            described().flat_map(|member| &member.topics).map(|it| &*it.topic).collect();
        let camps_of = |topic: &str| {
            let mut camps = BTreeMap::<_, Vec<_>>::new();
            described().for_each(|member| camps.entry(subscription(member, topic)).or_default().push(member));
            camps
        };
        let camps = topics.into_iter().filter(|topic| !is_retry(topic)).map(|topic| (topic, camps_of(topic)));
        camps.filter(|(_, camps)| camps.len() > 1).collect()
    });
    let finding = |(topic, camps): (&str, BTreeMap<String, Vec<&MemberStatus>>)| {
        let camps: Vec<_> =
            camps.iter().map(|(filter, members)| format!("{filter} at {}", ids(members))).collect();
        Finding::new(
            "different_subscriptions",
            format!("members differ on {topic}: {}", camps.join("; ")),
            "Members of this library then leave queues to a peer or hold them, and other clients skip messages. \
                     Give every member the same subscriptions, or use two groups.",
        )
    };
    differing.into_iter().map(finding).collect()
}

/// Tags in another order, or with other spaces, are the same filter.
fn subscription(member: &MemberStatus, topic: &str) -> String {
    match member.topics.iter().find(|it| it.topic == topic) {
        None => "no subscription".into(),
        Some(it) if it.filter_type == "SQL92" => format!("SQL92 `{}`", it.filter.trim()),
        Some(it) => {
            let tags: BTreeSet<_> =
                it.filter.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
            format!("`{}`", if tags.is_empty() { "*".into() } else { Vec::from_iter(tags).join(" || ") })
        }
    }
}

fn forbidden_queues(watch: &Watch) -> Option<Finding> {
    Some(Finding::new(
        "forbidden_queue",
        format!("no member may read {}", labels(&queues(watch, |_, queue| queue.forbidden)?)),
        "The topic or its broker has lost its read permission. Give it back with `mqadmin updateTopicPerm -p 6`, \
                 or in the broker's brokerPermission.",
    ))
}

fn unowned_queues(watch: &Watch) -> Option<Finding> {
    // Java's members find a new retry topic only at their next look at the routes.
    let unowned = queues(watch, |status, queue| {
        let all_answer = status.members.iter().all(|member| member.error.is_none());
        all_answer
            && !queue.forbidden
            && !queue.pop
            && queue.pop_retries_of.is_none()
            && queue.owners.is_empty()
            && (queue.lag > 0 || !is_retry(&queue.topic))
    })?;
    Some(Finding::new(
        "unowned_queue",
        format!("no member reads {}", labels(&unowned)),
        "Give every member the same allocation strategy and subscriptions, and check that each reaches that \
                 broker. An ordered group also waits up to 60 s for the lock of a member that crashed.",
    ))
}

fn doubly_owned_queues(watch: &Watch) -> Option<Finding> {
    let shared = queues(watch, |_, queue| queue.owners.len() > 1)?;
    let owners = listed(shared.iter().flat_map(|queue| &queue.owners).map(|id| short_id(id)));
    Some(Finding::new(
        "doubly_owned_queue",
        format!("several of {owners} read {}", labels(&shared)),
        "Each message there is handled twice. Give every member the same allocation strategy, zones and name \
                 servers, and let no fixed queues overlap.",
    ))
}

fn idle_members(watch: &Watch) -> Option<Finding> {
    let idle = members(watch, |status, member| {
        let owns = |queue: &QueueStatus| !is_retry(&queue.topic) && queue.owners.contains(&member.id);
        let pops = member.topics.iter().any(|topic| topic.pop);
        status.complete && member.error.is_none() && !pops && !status.queues.iter().any(owns)
    })?;
    Some(Finding::new(
        "idle_member",
        format!("no queue is read by {}", ids(&idle)),
        "A queue has one reader. Add queues with `ullage topic resize`, or run fewer members.",
    ))
}

fn uneven_member_counts(watch: &Watch) -> Vec<Finding> {
    let uneven = lasting(watch, |status| {
        let mut counts = BTreeMap::<&str, (usize, usize)>::new();
        for queue in status.queues.iter().filter(|queue| !is_retry(&queue.topic) && !queue.pop) {
            counts.entry(&queue.topic).or_insert((0, status.members.len())).0 += 1;
        }
        let applies = status.complete && !allocates_by_traffic(status);
        counts.retain(|_, &mut (queues, members)| applies && members < queues && !is_even(queues, members));
        counts
    });
    let finding = |(topic, (queues, members)): (&str, (usize, usize))| {
        let even = |count: &usize| is_even(queues, *count);
        let (fewer, more) =
            ((1..members).rfind(even).unwrap_or(1), (members..queues).find(even).unwrap_or(queues));
        Finding::new(
            "uneven_member_count",
            format!(
                "{members} members do not divide the {queues} queues of {topic}: some get {} and some {}",
                queues / members,
                queues.div_ceil(members)
            ),
            format!(
                "Run {fewer} or {more} members, or give the topic a multiple of {members} queues in all."
            ),
        )
    };
    uneven.into_iter().map(finding).collect()
}

fn is_even(queues: usize, members: usize) -> bool {
    (queues.div_ceil(members.max(1)) * members) as f64 <= queues as f64 * UNEVEN
}
