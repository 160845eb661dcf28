//! A finding, and what every examination uses to make one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use ullage::{GroupStatus, QueueStatus};

use crate::watch::Watch;

pub const NAMES_SHOWN: usize = 8;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub problem: String,
    pub advice: String,
    /// Commands that the advice speaks of.
    pub commands: Vec<String>,
}

impl Finding {
    pub fn new(kind: &'static str, problem: String, advice: impl Into<String>) -> Finding {
        Finding { kind, problem, advice: advice.into(), commands: Vec::new() }
    }
}

/// What `find` finds in every sample, with its last value. A rebalance under way is no fault.
pub fn lasting<'a, K: Ord, V>(
    watch: &'a Watch,
    find: impl Fn(&'a GroupStatus) -> BTreeMap<K, V>,
) -> BTreeMap<K, V> {
    let keep_common = |earlier: BTreeMap<K, V>, mut later: BTreeMap<K, V>| {
        later.retain(|key, _| earlier.contains_key(key));
        later
    };
    watch.samples().map(find).reduce(keep_common).unwrap_or_default()
}

pub fn label(queue: &QueueStatus) -> String {
    format!("{}/{}/{}", queue.topic, queue.broker, queue.queue)
}

/// Such as `a, b and 3 more`.
pub fn listed(names: impl IntoIterator<Item = String>) -> String {
    let names: Vec<_> = names.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Such a group evens out messages, so its numbers of queues are uneven on purpose.
pub fn allocates_by_traffic(status: &GroupStatus) -> bool {
    let names_it = |id: &str| {
        id.rsplit_once("@ullage").is_some_and(|(_, rest)| rest.split('.').nth(1) == Some("traffic"))
    };
    status.members.iter().all(|member| names_it(&member.id))
}
